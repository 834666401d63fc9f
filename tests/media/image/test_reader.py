import io
import struct
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from flowdet import BadFrame
from flowdet.media.image import png
from flowdet.media.image.orientation import from_exif
from flowdet.media.image.pixels import PortFormat
from flowdet.media.image.reader import read_image, read_picture
from tests.media.films import film
from tests.media.pictures import listening, picture, save

pillow_heif.register_heif_opener()  # to write the files

FORMATS = [".jpg", ".png", ".bmp", ".tif", ".webp", ".ppm", ".pam", ".jp2", ".ras", ".gif", ".avif"]


def close(a, b, within=1):
    return a.shape == b.shape and np.abs(a.astype(int) - b).max() <= within


@pytest.mark.parametrize("extension", FORMATS)
def test_every_format_reads_as_opencv_reads_it(tmp_path, extension):
    path = save(tmp_path / f"a{extension}")
    assert np.array_equal(read_image(path), cv2.imread(str(path)))
    assert read_image(path, 1).shape == (48, 64)


@pytest.mark.parametrize("extension", [*FORMATS, ".hdr", ".pfm"])
def test_the_pixel_limit_holds_in_every_format(tmp_path, extension):
    path = save(tmp_path / f"a{extension}")
    assert read_picture(path, PortFormat(max_pixels=64 * 48)).pixels.shape == (48, 64, 3)
    with pytest.raises(BadFrame, match="64x48 pixels, over the limit"):
        read_picture(path, PortFormat(max_pixels=64 * 48 - 1))


def test_a_huge_image_is_refused_from_its_header_alone(tmp_path):
    header = b"IHDR" + struct.pack(">IIBBBBB", 60000, 60000, 8, 2, 0, 0, 0)
    (tmp_path / "a.png").write_bytes(png.SIGNATURE + struct.pack(">I17sI", 13, header, zlib.crc32(header)))
    jpeg = save(tmp_path / "a.jpg").read_bytes()
    (tmp_path / "a.jpg").write_bytes(
        jpeg.replace(struct.pack(">HH", 48, 64), struct.pack(">HH", 60000, 60000), 1)
    )
    for name in ("a.png", "a.jpg"):
        with pytest.raises(BadFrame, match="60000x60000"):
            read_image(tmp_path / name)


@settings(max_examples=40)
@given(height=st.integers(1, 300), width=st.integers(1, 700), grey=st.booleans())
def test_the_png_short_cut_is_exact(tmp_path_factory, height, width, grey):
    image = np.random.default_rng(0).integers(
        0, 256, (height, width) if grey else (height, width, 3), np.uint8
    )
    path = save(tmp_path_factory.getbasetemp() / "exact.png", image)
    assert width == 1 or png.filtered_rows(png.chunks_of(path.read_bytes())) is not None
    assert np.array_equal(read_image(path), cv2.imread(str(path)))
    assert np.array_equal(read_image(path, 1), image if grey else cv2.cvtColor(image, cv2.COLOR_BGR2GRAY))


def test_real_files_decode_as_in_opencv(data):
    for pattern in (
        "M3FD/Vis/*",
        "M3FD/Ir/*",
        "MSRS/vi/*",
        "MSRS/ir/*",
        "LLVIP/visible/*/*",
        "FLIR/*/*.jpeg",
    ):
        path = min((data / "layouts").glob(pattern))
        assert np.array_equal(read_image(path), cv2.imread(str(path)))
        assert close(read_image(path, 1), cv2.imread(str(path), cv2.IMREAD_GRAYSCALE))


@pytest.mark.parametrize("extension", [".jpg", ".png", ".bmp", ".tif", ".webp"])
def test_a_truncated_image_fails_by_name(tmp_path, extension):
    path = save(tmp_path / f"cut{extension}", picture(200, 200))
    whole = path.read_bytes()
    for kept in (0, 5, 30, len(whole) // 2):
        path.write_bytes(whole[:kept])
        with pytest.raises(BadFrame, match=f"cut{extension} cannot be read"):
            read_image(path)


def test_a_truncated_jpeg_with_its_end_marker_is_not_filled_with_grey(tmp_path):
    path = save(tmp_path / "a.jpg", picture(200, 200))
    path.write_bytes(path.read_bytes()[:2000] + b"\xff\xd9")
    with pytest.raises(BadFrame, match="cut short"):
        read_image(path)


def with_stray_bytes(jpeg, marker):
    assert marker in jpeg
    return jpeg.replace(marker, b"\1" * 20 + marker, 1)


@pytest.mark.parametrize("kind", [cv2.IMWRITE_JPEG_PROGRESSIVE, cv2.IMWRITE_JPEG_RST_INTERVAL])
@pytest.mark.parametrize("marker", [b"\xff\xdb", b"\xff\xc4", b"\xff\xda"])
def test_stray_bytes_in_a_jpeg_hide_no_damage(tmp_path, marker, kind):
    sound = cv2.imencode(".jpg", picture(200, 200), [kind, 4])[1].tobytes()
    path, middle = tmp_path / "a.jpg", len(sound) * 2 // 3
    stray = with_stray_bytes(sound, marker)
    path.write_bytes(stray)
    with listening() as heard:
        assert np.array_equal(read_image(path), cv2.imdecode(np.frombuffer(sound, np.uint8), 1))
    assert not heard.notes
    for damaged in (stray[:middle], stray[:middle] + b"\xff\xd9", stray[:middle] + stray[middle + 700 :]):
        path.write_bytes(damaged)
        with pytest.raises(BadFrame, match=r"a\.jpg .* damaged or cut short"):
            read_image(path)


def test_padding_within_a_jpegs_pixels_does_not_hide_that_it_is_cut_short(tmp_path):
    sound = cv2.imencode(".jpg", picture(200, 200), [cv2.IMWRITE_JPEG_RST_INTERVAL, 4])[1].tobytes()
    (tmp_path / "a.jpg").write_bytes(with_stray_bytes(sound, b"\xff\xd0")[:-2000] + b"\xff\xd9")
    with pytest.raises(BadFrame, match="cut short"):
        read_image(tmp_path / "a.jpg")


def test_damage_that_leaves_bytes_over_fails_or_is_told(tmp_path):
    sound, rng, outcomes = (
        save(tmp_path / "a.jpg", picture(200, 200)).read_bytes(),
        np.random.default_rng(0),
        [],
    )
    for at in range(1000, 5000, 200):
        (tmp_path / "a.jpg").write_bytes(sound[:at] + bytes(rng.integers(0, 255, 300, np.uint8)) + sound[at:])
        with listening() as heard:
            try:
                read_image(tmp_path / "a.jpg")
                outcomes.append("a.jpg is read, but may be damaged" in heard.text)
            except BadFrame:
                outcomes.append("failed")
    assert all(outcomes) and "failed" in outcomes


@pytest.mark.parametrize("extension", [".gif", ".png", ".webp", ".avif", ".heic", ".mpo", ".tif"])
def test_frames_that_are_not_read_are_named(tmp_path, extension):
    first, *others = (Image.fromarray(picture(seed=seed)) for seed in range(3))
    first.save(path := tmp_path / f"a{extension}", save_all=True, append_images=others)
    with listening() as heard:
        assert np.abs(read_image(path)[..., ::-1].astype(int) - picture()).mean() < 8
    assert heard.notes == [f"{path} holds 3 pages or frames, of which only one is read."]


def test_jpegs_one_after_another_are_named_but_a_preview_is_not(tmp_path):
    jpeg, preview = (save(tmp_path / "a.jpg", picture(side, side)).read_bytes() for side in (64, 16))
    for tail, told in ((preview, False), (jpeg, True)):
        (tmp_path / "a.jpg").write_bytes(jpeg + tail)
        with listening() as heard:
            read_image(tmp_path / "a.jpg")
        assert ("holds 2 pages" in heard.text) == told


@pytest.mark.parametrize("extension", [".avif", ".heic", ".webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_phone_formats_are_turned_once(tmp_path, orientation, extension):
    stored = Image.fromarray(picture(96, 130))
    stored.getexif()[274] = orientation
    shown = np.asarray(ImageOps.exif_transpose(stored))[..., ::-1]
    stored.save(path := tmp_path / f"a{extension}", exif=stored.getexif().tobytes(), quality=90)
    found = read_image(path)
    assert found.shape == shown.shape and np.abs(found.astype(int) - shown).mean() < 4


def test_a_tiled_heic_is_joined_and_checked_whole(tmp_path):
    Image.fromarray(picture(150, 200)).save(path := tmp_path / "a.heic", tile_size=64, quality=90)
    assert b"grid" in path.read_bytes()
    assert np.abs(read_image(path)[..., ::-1].astype(int) - picture(150, 200)).mean() < 4
    with pytest.raises(BadFrame, match="200x150 pixels, over the limit"):
        read_picture(path, PortFormat(max_pixels=10_000))
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(BadFrame, match=r"a\.heic .* cut short"):
        read_image(path)


def test_harmless_oddities_are_read(tmp_path):
    jpeg = save(tmp_path / "a.jpg").read_bytes()
    expected = read_image(tmp_path / "a.jpg")
    for name, data in {
        "is.png": jpeg,
        "stray.jpg": jpeg[:-2] + b"\1" * 40 + jpeg[-2:],
        "more.jpg": jpeg + b"x",
    }.items():
        (tmp_path / name).write_bytes(data)
        assert np.array_equal(read_image(tmp_path / name), expected)


def test_what_is_no_image_fails_by_name(tmp_path):
    (tmp_path / "page.jpg").write_text("<html>404</html>")
    with pytest.raises(BadFrame, match=r"page\.jpg .* not an image"):
        read_image(tmp_path / "page.jpg")
    with pytest.raises(BadFrame, match=r"gone\.jpg .* No such file"):
        read_image(tmp_path / "gone.jpg")


@pytest.mark.parametrize("extension", [".jpg", ".png", ".tif", ".bmp", ".webp"])
def test_damaged_bytes_give_a_picture_or_a_bad_frame(tmp_path, extension):
    path = save(tmp_path / f"a{extension}")
    whole, rng, failed = path.read_bytes(), np.random.default_rng(0), 0
    for _ in range(80):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[rng.integers(min(len(whole), rng.choice([40, 700])), size=3)] = rng.integers(256, size=3)
        path.write_bytes(damaged)
        try:
            assert read_picture(path, PortFormat(max_pixels=10**6)).pixels.shape[2] == 3
        except BadFrame:
            failed += 1
    assert failed


@pytest.mark.parametrize("extension", [".jpg", ".png"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_picture_is_turned_as_viewers_show_it(tmp_path, orientation, extension):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(picture()).save(path := tmp_path / f"a{extension}", exif=exif)
    shown = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(path.read_bytes()))))
    assert close(read_image(path), shown[..., ::-1], 2)


@pytest.mark.parametrize("extension", [".jpg", ".webp"])
def test_a_picture_with_broken_exif_is_still_read(tmp_path, extension):
    exif = Image.Exif()
    exif[274], exif[271] = 3, "A camera's maker"
    Image.fromarray(picture()).save(path := tmp_path / f"a{extension}", exif=exif)
    whole, tags = path.read_bytes(), exif.tobytes().removeprefix(b"Exif\0\0")
    start = whole.index(tags)
    for place in range(start, start + len(tags)):
        for byte in (b"\0", b"\2", b"\5", b"\x2b", b"\xff"):
            path.write_bytes(whole[:place] + byte + whole[place + 1 :])
            assert read_image(path).size == picture().size


def test_a_mistake_in_reading_exif_is_not_taken_for_an_upright_picture():
    with pytest.raises(TypeError):
        from_exif(lambda: Image.open(unknown_argument=True))


@pytest.mark.parametrize(
    ("mode", "extension"),
    [("P", ".png"), ("RGBA", ".png"), ("LA", ".png"), ("1", ".png"), ("CMYK", ".jpg"), ("L", ".jpg")],
)
def test_palettes_alpha_and_inks_are_read(tmp_path, mode, extension):
    Image.fromarray(picture()).convert(mode).save(path := tmp_path / f"a{extension}")
    with Image.open(path) as image:
        assert close(read_image(path), np.asarray(image.convert("RGB"))[..., ::-1], 2)
        assert close(read_image(path, 1), np.asarray(image.convert("RGB").convert("L")), 2)


@pytest.mark.parametrize(
    ("dtype", "extension"),
    [("uint16", ".png"), ("uint16", ".tif"), ("int16", ".tif"), ("float32", ".tif"), ("float64", ".tif")],
)
def test_deep_thermal_pictures_fill_the_range(tmp_path, dtype, extension):
    raw = np.tile(np.linspace(7000, 7400, 201), (20, 1)).astype(dtype)
    raw[0, 0] = 30000  # a hot pixel must not flatten the rest
    path = save(tmp_path / f"a{extension}", raw)
    assert close(read_image(path, 1)[5], np.linspace(0, 255, 201), 2)
    assert close(read_picture(path, PortFormat(1, levels=(7000, 7800))).pixels[5], np.linspace(0, 127.5, 201))
    assert np.array_equal(read_picture(path, PortFormat(1, keep_depth=True)).pixels, raw)


def test_flat_and_missing_values_do_not_upset_the_mapping(tmp_path):
    raw = np.full((50, 50), 20, np.float32)
    assert not read_image(save(tmp_path / "flat.tif", raw), 1).any()
    raw[0, :3] = np.nan, np.inf, 37
    assert read_image(save(tmp_path / "spot.tif", raw), 1)[0, :4].tolist() == [0, 255, 255, 0]


@pytest.mark.parametrize("bits", [12, 16])
def test_deep_colour_keeps_its_exposure(tmp_path, bits):
    deep = (picture() * ((2**bits - 1) / 255)).round().astype(np.uint16)
    assert close(read_image(save(tmp_path / "a.png", deep)), picture())


def test_a_video_among_images_is_called_a_video(tmp_path):
    with pytest.raises(BadFrame, match="it is a video"):
        read_image(film(tmp_path / "clip.mp4", 1))


def test_an_avifs_crop_is_named(tmp_path):
    Image.fromarray(picture()).save(path := tmp_path / "cropped.avif")
    with listening() as heard:
        read_image(path)
        assert not heard.notes
        data = path.read_bytes()
        path.write_bytes(with_crop(data))
        assert read_image(path).shape == (48, 64, 3)
    assert "states a crop" in heard.text


def with_crop(avif):
    """Adds a clap box as the fifth property of the one picture in a file from Pillow."""
    clap = struct.pack(">I4s8i", 40, b"clap", 32, 1, 24, 1, 0, 1, 0, 1)
    data = bytearray(avif)
    at = {name: data.index(name) for name in (b"meta", b"iloc", b"iprp", b"ipco", b"ipma")}
    sizes = [(at[b"meta"] - 4, 41), (at[b"iprp"] - 4, 41), (at[b"ipco"] - 4, 40), (at[b"ipma"] - 4, 1)]
    for place, more in [*sizes, (at[b"iloc"] + 18, 41), (at[b"ipma"] + 11, 1)]:  # and the offset, the count
        struct.pack_into(">I", data, place, struct.unpack_from(">I", data, place)[0] + more)
    start, end = at[b"ipma"] - 4, data.index(b"mdat") - 4
    return data[:start] + clap + data[start:end] + b"\x85" + data[end:]
