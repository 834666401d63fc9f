"""Radiometric JPEGs, FLIR's recordings and headerless captures, written here to their layouts."""

import struct

import av
import cv2
import imagecodecs
import numpy as np
import pytest

from flowdet import BadFrame, Frame, NotSeekable, OptionError
from flowdet.media.image.pixels import PortFormat
from flowdet.media.image.reader import read_image, read_picture
from tests.media.films import encode, pulled
from tests.media.pictures import listening, picture, reader

COUNTS = (15_000 + 11 * np.add.outer(np.arange(24), np.arange(32))).astype(np.uint16)
FRAMES = [COUNTS + 50 * number for number in range(4)]
AS_STORED = PortFormat(1, keep_depth=True, radiometric=True)
CODINGS = {
    "bare": lambda counts, order: counts.astype(f"{order}u2").tobytes(),
    "png": lambda counts, _: cv2.imencode(".png", counts)[1].tobytes(),
    "swapped png": lambda counts, _: cv2.imencode(".png", counts.byteswap())[1].tobytes(),
    "jpeg-ls": lambda counts, _: bytes(imagecodecs.jpegls_encode(counts)),
}


def container(counts, coding="bare", order="<", milliseconds=0):
    camera = bytearray(struct.pack(f"{order}H", 2).ljust(1200, b"\0"))
    struct.pack_into(f"{order}2I", camera, 900, 1_700_000_000, milliseconds)
    sensor = struct.pack(f"{order}3H26x", 2, *counts.shape[::-1]) + CODINGS[coding](counts, order)
    entries = [(32, 160, len(camera)), (0, 0, 0), (1, 160 + len(camera), len(sensor))]
    index = b"".join(struct.pack(f"{order}H10x2I12x", *entry) for entry in entries)
    return struct.pack(f"{order}20s3I32x", b"FFF", 101, 64, 3) + index + camera + sensor


def write_jpeg(path, marker, bodies):
    """Its rendering is twice the sensor's size."""
    shown = cv2.imencode(".jpg", picture())[1].tobytes()
    segments = b"".join(struct.pack(">2BH", 255, marker, len(body) + 2) + body for body in bodies)
    path.write_bytes(shown[:2] + segments + shown[2:])
    return path


def write_flir_jpeg(path, data):
    halves = enumerate([data[:900], data[900:]])
    return write_jpeg(path, 0xE1, [b"FLIR\0\1" + bytes([number, 1]) + half for number, half in halves])


def played(path, **options):
    frames = filter(None, pulled(reader({"ir": path}, **options)))
    return [(frame.time, None if isinstance(out, BadFrame) else out["ir"].tolist()) for frame, out in frames]


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("coding", CODINGS)
def test_flirs_stills_give_their_counts(tmp_path, coding, order):
    (tmp_path / "a.fff").write_bytes(data := container(COUNTS, coding, order))
    for path in (tmp_path / "a.fff", write_flir_jpeg(tmp_path / "a.jpg", data)):
        assert np.array_equal(read_picture(path, AS_STORED).pixels, COUNTS)
    with pytest.raises(BadFrame, match="cut short"):
        read_image(write_flir_jpeg(tmp_path / "a.jpg", data[:-9]), 1)


def test_djis_jpegs_give_their_counts_and_other_app3_data_is_passed_over(tmp_path):
    data = COUNTS.astype("<u2").tobytes()
    path = write_jpeg(tmp_path / "a.jpg", 0xE3, [data[:1000], data[1000:]])
    assert np.array_equal(read_picture(path, AS_STORED).pixels, COUNTS)
    assert read_picture(write_jpeg(path, 0xE3, [data[:1000]]), AS_STORED).pixels.dtype == np.uint8


@pytest.mark.parametrize(("port", "has_counts"), [("ir", True), ("image", True), ("rgb", False)])
def test_only_a_colour_port_gives_the_rendering_and_all_have_its_size(tmp_path, port, has_counts):
    path = write_flir_jpeg(tmp_path / "a.jpg", container(COUNTS))
    node = reader({port: path})
    image = np.atleast_3d(node.load(Frame(index=0), node.items()[0][1])[port])[..., 0]
    assert image.shape == (48, 64)
    assert (np.corrcoef(image.ravel(), cv2.resize(COUNTS, (64, 48)).ravel())[0, 1] > 0.99) == has_counts


@pytest.mark.parametrize(("name", "coding"), [("a.seq", "bare"), ("a.csq", "jpeg-ls")])
def test_flirs_recordings_give_every_frame_and_fail_only_the_damaged(tmp_path, name, coding):
    parts = [container(counts, coding, milliseconds=200 * n) + bytes(7) for n, counts in enumerate(FRAMES)]
    (tmp_path / name).write_bytes(b"".join(parts))
    wanted = [(number / 5, counts.tolist()) for number, counts in enumerate(FRAMES)]
    assert played(tmp_path, keep_depth=True) == wanted
    (tmp_path / name).write_bytes(parts[0] + bytes(len(parts[1])) + parts[2] + parts[3][:-20])
    assert played(tmp_path, keep_depth=True) == [wanted[0], (0.2, None), wanted[2], (0.6, None)]


@pytest.mark.parametrize("name", ["a.raw", "a.y16", "a.bin"])
def test_a_headerless_capture_gives_every_frame(tmp_path, name):
    (path := tmp_path / name).write_bytes(np.array(FRAMES, "<u2").tobytes())
    libav = {"video_size": "32x24", "pixel_format": "gray16le", "framerate": 10}
    wanted = [(number / 10, counts.tolist()) for number, counts in enumerate(FRAMES)]
    assert played(path, keep_depth=True, libav=libav) == wanted
    with listening() as heard:
        played(path, libav={"video_size": "32x25", "pixel_format": "gray16le"})
    assert "ends within a frame" in heard.text and "states no frame rate" in heard.text


def test_a_headerless_capture_asks_for_its_size(tmp_path):
    (path := tmp_path / "a.raw").write_bytes(COUNTS.tobytes())
    with pytest.raises(OptionError, match=r"libav\.ir\.video_size=640x512"):
        reader({"ir": path}).length()


def test_deep_video_is_steady_and_the_same_when_resumed_or_thinned(tmp_path):
    frames = [COUNTS.copy() for _ in range(50)]
    for counts in frames[3:]:
        counts[:4, :4] = 16_200
    frames = [av.VideoFrame.from_ndarray(counts, "gray16le") for counts in frames]
    path = encode(tmp_path / "a.mkv", frames, "ffv1", "gray16le")
    whole = played(path)
    background = np.array([image[12][16] for _, image in whole])
    assert np.abs(np.diff(background)).max() <= 1 < background[0] - background[-1]
    assert all(frame in whole for frame in played(path, fps=5))
    resumed = reader({"ir": path})
    resumed.restore((0, 20))
    assert [out["ir"].tolist() for _, out in filter(None, pulled(resumed))] == [one for _, one in whole[20:]]
    with pytest.raises(NotSeekable, match="deep grey"):
        reader({"ir": path}).seekable_items(None)
    assert len(reader({"ir": path}, levels=(15_000, 16_000)).seekable_items(None)) == 50
