import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from flowdet import BadFrame
from flowdet.media.image import png
from flowdet.media.image.pixels import PortFormat
from flowdet.media.image.reader import read_image, read_picture
from tests.media.pictures import picture, save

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
    assert width == 1 or png.filtered_rows(path.read_bytes()) is not None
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
