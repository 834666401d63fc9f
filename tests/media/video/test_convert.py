"""What a video states about its pictures: orientation, pixel aspect, depth, colour matrix and range."""

from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from flowdet import BadFrame
from tests.media.films import encode, ffmpeg, pulled
from tests.media.pictures import listening, picture, reader, save


def first(port, path, **options):
    outputs = next(pulled(reader({port: path}, **options)))[1]
    return outputs if isinstance(outputs, BadFrame) else outputs[port]


def apart(found, wanted):
    assert found.shape == wanted.shape
    return np.abs(found.astype(int) - wanted).mean()


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_rotations_and_flips_are_applied(tmp_path, turns, mirrored):
    def prepare(stream):
        stream.set_display_rotation(90 * turns, hflip=mirrored)

    shown = np.rot90(picture(), turns)[:, :: -1 if mirrored else 1]
    assert apart(first("rgb", encode(tmp_path / "a.mp4", [picture()], prepare=prepare, crf="5")), shown) < 5


@pytest.mark.parametrize(
    ("stating", "width"),
    [
        ("-vf setsar=2 b.mp4", 128),
        ("-vf setsar=3/4 b.h264", 48),
        ("-c copy -aspect 2 b.mkv", 96),  # in the container alone
        ("-vf setsar=100/101:max=200 b.mp4", 64),
    ],
)
def test_pixels_are_made_square(tmp_path, stating, width):
    encode(tmp_path / "a.mp4", [picture()], crf="5")
    ffmpeg(tmp_path, f"-i a.mp4 {stating}")
    assert apart(first("rgb", tmp_path / stating.split()[-1]), cv2.resize(picture(), (width, 48))) < 8


def test_pixel_aspect_comes_before_rotation_and_within_the_pixel_limit(tmp_path):
    def prepare(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)
        stream.set_display_rotation(90)

    path = encode(tmp_path / "a.mp4", [picture()], prepare=prepare)
    assert first("rgb", path).shape == (128, 48, 3)
    assert "128x48 pixels, over the limit" in str(first("rgb", path, max_pixels=5000))


def planar_frame(layout, *planes):
    frame = av.VideoFrame(planes[0].shape[1], planes[0].shape[0], layout)
    for plane, values in zip(frame.planes, planes, strict=True):
        rows = np.zeros((plane.height, plane.line_size // values.itemsize), values.dtype)
        rows[:, : plane.width] = values
        plane.update(rows)
    return frame


@pytest.mark.parametrize(
    ("name", "codec", "bits", "order", "lossless"),
    [
        ("a.mkv", "ffv1", 10, "le", {}),
        ("a.avi", "ffv1", 12, "le", {}),
        ("a.nut", "rawvideo", 14, "be", {}),
        ("a.nut", "rawvideo", 16, "be", {}),
        ("a.mp4", "libx264", 10, "le", {"qp": "0"}),
        # With B-frames allowed, x265 gives a lone frame any decoding time, which the muxer may refuse.
        ("a.mp4", "libx265", 12, "le", {"x265-params": "lossless=1:bframes=0:log-level=none"}),
    ],
)
def test_deep_grey_keeps_its_counts(tmp_path, name, codec, bits, order, lossless):
    shown = np.repeat([0, 85, 170, 255], 12)[:, None].repeat(70, axis=1)
    counts, layout = 500 + shown // 85 * 100, f"gray{bits}{order}"
    frame = planar_frame(layout, counts.astype(">u2" if order == "be" else "<u2"))
    path = encode(tmp_path / name, [frame], codec, layout, **lossless)
    assert np.array_equal(first("ir", path, keep_depth=True), counts)
    assert np.array_equal(first("ir", path, levels=(500, 800)), shown)


@pytest.mark.parametrize("levels", ["tv", "pc"])
@pytest.mark.parametrize(
    ("matrix", "tag", "coding"),
    [
        ("bt709", "bt709", "-pix_fmt yuv444p a.mp4"),
        ("bt601", "smpte170m", "-pix_fmt yuv444p a.h264"),
        ("bt2020", "bt2020nc", "-pix_fmt yuv444p10le -c:v ffv1 a.mkv"),
        ("bt2020", "bt2020c", "-pix_fmt yuv444p -c:v ffv1 a.mkv"),
    ],
)
def test_the_colour_matrix_and_range_are_applied(tmp_path, matrix, tag, coding, levels):
    save(tmp_path / "a.png")
    scale = f"scale=out_color_matrix={matrix}:out_range={levels}"
    ffmpeg(tmp_path, f"-i a.png -vf {scale} -colorspace {tag} -color_range {levels} -qp 0 {coding}")
    with listening() as heard:
        assert apart(first("rgb", tmp_path / coding.split()[-1]), picture()) < 1.2
    assert ("colours may be off" in heard.text) == (tag == "bt2020c")


def test_grey_from_ordinary_video_has_the_values_that_libav_gives(tmp_path):
    frame = av.VideoFrame.from_ndarray(np.tile(np.arange(258).astype(np.uint8), (6, 1)), "yuv420p")
    wanted = frame.to_ndarray(format="gray", dst_color_range="JPEG")
    assert np.array_equal(first("ir", encode(tmp_path / "a.mkv", [frame], "ffv1")), wanted)


def test_ycgco_is_converted(tmp_path):
    def prepare(stream):
        stream.codec_context.colorspace, stream.codec_context.color_range = 8, 2

    blue, green, red = np.moveaxis(picture() / 4, 2, 0)
    planes = (red + 2 * green + blue, 2 * green - red - blue + 128, 2 * (red - blue) + 128)
    frame = planar_frame("yuv444p", *(np.rint(plane).clip(0, 255).astype(np.uint8) for plane in planes))
    path = encode(tmp_path / "a.mkv", [frame], "ffv1", "yuv444p", prepare=prepare)
    assert apart(first("rgb", path), picture()) < 1
