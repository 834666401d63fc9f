import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from flowdet import BadFrame
from flowdet.media.image.pixels import PortFormat
from flowdet.media.image.reader import read_image, read_picture
from flowdet.testing import run_node
from tests.media.pictures import listening, picture, read_all

BANDS = np.repeat([0, 85, 170, 255], 12)[:, None].repeat(64, axis=1)
COUNTS = (7200 + BANDS // 85 * 100).astype(np.uint16)


def written(path, image, **tags):
    path.parent.mkdir(exist_ok=True)
    tifffile.imwrite(path, image, **tags)
    return path


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"bigtiff": True, "byteorder": ">"},
        {"compression": "lzw", "predictor": True},
        {"compression": "zlib", "tile": (32, 32)},
        {"compression": "packbits", "rowsperstrip": 5},
        {"compression": "zstd"},
    ],
    ids=str,
)
@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_every_layout_gives_the_stored_values(tmp_path, layout, planar, dtype):
    colour, grey, alpha = picture().astype(dtype), BANDS.astype(dtype), np.full((48, 64), 128, dtype)
    for image, bands, tags in (
        (colour, colour[..., ::-1], {"photometric": "rgb"}),
        (
            colour,
            np.dstack([colour[..., ::-1], alpha]),
            {"photometric": "rgb", "extrasamples": ["unassalpha"]},
        ),
        (grey, np.dstack([grey, alpha]), {"photometric": "minisblack", "extrasamples": ["unassalpha"]}),
    ):
        bands, order = (np.moveaxis(bands, 2, 0), "separate") if planar else (bands, "contig")
        path = written(tmp_path / "a.tif", bands, planarconfig=order, **tags, **layout)
        with listening() as heard:
            found = read_picture(path, PortFormat(3 if image.ndim == 3 else 1, keep_depth=True)).pixels
        assert found.dtype == dtype and np.array_equal(found, image) and not heard.notes


@pytest.mark.parametrize(
    ("mode", "compression"),
    [
        ("P", "tiff_lzw"),
        ("1", "tiff_ccitt"),
        ("1", "group3"),
        ("1", "group4"),
        ("CMYK", "tiff_lzw"),
        ("RGB", "jpeg"),
        ("YCbCr", "jpeg"),
        ("LA", "raw"),
    ],
)
@pytest.mark.parametrize("orientation", [1, 6])
def test_other_colours_read_as_pillow_shows_them(tmp_path, mode, compression, orientation):
    stored = Image.fromarray(picture()).convert(mode)
    stored.save(path := tmp_path / "a.tif", compression=compression, tiffinfo={274: orientation})
    shown = np.rot90(np.asarray(stored.convert("RGB"))[..., ::-1], -(orientation == 6))
    assert np.abs(read_image(path).astype(int) - shown).mean() < (7 if compression == "jpeg" else 1)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_the_orientation_tag_is_applied(tmp_path, orientation):
    stored = Image.fromarray(picture())
    stored.getexif()[274] = orientation
    path = written(tmp_path / "a.tif", picture(), extratags=[(274, "H", 1, orientation)])
    assert np.array_equal(read_image(path)[..., ::-1], ImageOps.exif_transpose(stored))


def test_white_as_zero_is_inverted(tmp_path):
    for image, tags in (
        ((255 - BANDS).astype(np.uint8), {"photometric": "miniswhite"}),
        (65535 - COUNTS, {"photometric": "miniswhite"}),
    ):
        assert np.array_equal(read_image(written(tmp_path / "a.tif", image, **tags), 1), BANDS)


@pytest.mark.parametrize(
    ("dtype", "stated", "stored"),
    [
        ("float32", "-9999", -9999),
        ("float32", "-3.4e38", np.finfo("float32").min),
        ("float64", "-1.7976931348623157e+308", np.finfo("float64").min),
        ("float32", "nan", np.nan),
        ("int16", "-32768", -32768),
        ("uint16", "0", 0),
        ("uint16", "65535", 65535),
    ],
)
def test_pixels_without_data_are_black_and_set_no_level(tmp_path, dtype, stated, stored):
    image = COUNTS.astype(dtype)
    image[:, :10] = stored
    path = written(tmp_path / "a.tif", image, extratags=[(42113, "s", 0, stated)])
    for wanted in (PortFormat(1), PortFormat(1, levels=(7200, 7500))):
        found = read_picture(path, wanted).pixels
        assert not found[:, :10].any() and np.array_equal(found[:, 10:], BANDS[:, 10:])


def test_transparent_pixels_set_no_level(tmp_path):
    bands = np.dstack([COUNTS, np.full_like(COUNTS, 65535)])
    bands[:, :10] = 0
    path = written(tmp_path / "a.tif", bands, photometric="minisblack", extrasamples=["unassalpha"])
    assert np.array_equal(read_image(path, 1)[:, 10:], BANDS[:, 10:])


def test_bands_that_are_left_out_are_named(tmp_path):
    path = written(
        tmp_path / "a.tif", np.dstack([COUNTS] * 5), photometric="minisblack", planarconfig="contig"
    )
    with listening() as heard:
        assert np.array_equal(read_image(path, 1), BANDS)
    assert "a.tif has 5 bands" in heard.text


def stack(path, pages, **tags):
    return written(path, np.arange(pages, dtype=np.uint8)[:, None, None] + np.zeros((6, 8), np.uint8), **tags)


def values(frames):
    return {name: [int(image.max()) for image in ports.values()] for name, ports in frames.items()}


@pytest.mark.parametrize(
    "tags", [{}, {"imagej": True}, {"ome": True}, {"compression": "lzw", "bigtiff": True}]
)
def test_each_page_of_a_stack_is_a_frame(tmp_path, tags):
    stack(tmp_path / "1.tif", 1, **tags)
    stack(tmp_path / "2.tif", 5, **tags)
    with listening() as heard:
        assert values(read_all({"ir": tmp_path})) == {"1": [0]} | {f"2_{n:06d}": [n] for n in range(5)}
    assert not heard.notes


def test_stacks_pair_page_by_page_and_spare_pages_are_counted(tmp_path):
    with listening() as heard:
        frames = read_all({"rgb": stack(tmp_path / "a.tif", 2), "ir": stack(tmp_path / "b.tif", 5)})
    assert values(frames) == {"a_000000": [0, 0], "a_000001": [1, 1]}
    assert "3 of the 5 pages of" in heard.text and heard.counts == {"unmatched ir": 3}


def test_a_stack_beyond_the_sampled_frames_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("flowdet.media.image.stacks._SAMPLED_FRAMES", 1)
    stack(tmp_path / "1.tif", 1)
    stack(tmp_path / "2.tif", 2)
    with listening() as heard:
        assert list(read_all({"ir": tmp_path})) == ["1", "2"]
    assert "2.tif holds 2 pages" in heard.text
    stack(tmp_path / "1.tif", 2)
    assert len(read_all({"ir": tmp_path})) == 4


def test_a_preview_is_no_page(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(COUNTS[::4, ::4], subfiletype=1, metadata=None)
        file.write(COUNTS, metadata=None)
    with listening() as heard:
        assert np.array_equal(read_all({"ir": tmp_path})["a"]["ir"], BANDS) and not heard.notes


def test_pages_that_cannot_be_reached_are_named(tmp_path):
    path = stack(tmp_path / "a.tif", 5, imagej=True, truncate=True)
    with listening() as heard:
        assert list(read_all({"ir": path})) == ["a"] and "holds 5 pages" in heard.text
        with tifffile.TiffFile(stack(path, 5, compression="lzw")) as file:
            fourth = file.pages[3].offset
        path.write_bytes(path.read_bytes()[:fourth])
        assert len(read_all({"ir": path})) == 3 and "cut short after page 3" in heard.text


@pytest.mark.parametrize("compression", [None, "lzw", "jpeg"])
def test_pixels_cut_off_after_a_whole_header_fail_by_name(tmp_path, compression):
    path = written(tmp_path / "a.tif", picture(), compression=compression)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(BadFrame, match=r"a\.tif .* cut short"):
        read_image(path)


def test_an_8_bit_no_data_value_is_black_too(tmp_path):
    image = np.full((8, 8), 90, np.uint8)
    image[:2] = 255
    tifffile.imwrite(tmp_path / "a.tif", image, extratags=[(42113, "s", 0, "255", True)])
    (frame,) = run_node("reader", options={"paths": {"ir": str(tmp_path / "a.tif")}})
    assert frame["ir"][:, 0].tolist() == [0, 0, 90, 90, 90, 90, 90, 90]


def test_channels_stored_as_pages_are_named(tmp_path, caplog):
    tifffile.imwrite(
        tmp_path / "a.tif", np.zeros((2, 8, 8), np.uint8), imagej=True, metadata={"mode": "composite"}
    )
    assert len(run_node("reader", options={"paths": {"ir": str(tmp_path / "a.tif")}})) == 2
    assert "keeps its channels as pages" in caplog.text
