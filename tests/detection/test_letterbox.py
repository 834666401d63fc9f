import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowdet.detection.letterbox import fit, letterbox, to_original
from tests.zoo import picture


@pytest.mark.parametrize(
    ("shape", "options", "resized", "corner", "padded"),
    [
        ((768, 1024), {}, (480, 640), (80, 0), (640, 640)),
        ((768, 1024), {"centre": False}, (480, 640), (0, 0), (640, 640)),
        ((768, 1024), {"stride": 32}, (480, 640), (0, 0), (480, 640)),
        ((1080, 1920), {"stride": 32}, (360, 640), (12, 0), (384, 640)),
        ((100, 33), {}, (640, 211), (0, 214), (640, 640)),
        ((1, 5000), {"stride": 32}, (1, 640), (15, 0), (32, 640)),
    ],
)
def test_long_side_is_scaled_and_the_rest_padded(shape, options, resized, corner, padded):
    g = fit(*shape, 640, **options)
    assert (g["resized_height"], g["resized_width"]) == resized
    assert (g["top"], g["left"]) == corner
    assert (g["padded_height"], g["padded_width"]) == padded


@settings(max_examples=60)
@given(st.integers(1, 150), st.integers(1, 150), st.sampled_from([0, 32]), st.booleans(), st.booleans())
def test_pixels_are_those_of_resize_then_border(height, width, stride, centre, grey):
    image = picture(height, height, width, grey)
    g = fit(height, width, 96, stride=stride, centre=centre)
    small = cv2.resize(image, (g["resized_width"], g["resized_height"]))
    below = g["padded_height"] - g["top"] - g["resized_height"]
    beside = g["padded_width"] - g["left"] - g["resized_width"]
    rgb = np.dstack([small] * 3) if grey else small[..., ::-1]
    expected = np.pad(rgb, [(g["top"], below), (g["left"], beside), (0, 0)], constant_values=114)
    assert np.array_equal(letterbox(image, g), expected)
    inside = [g["left"], g["top"], g["left"] + g["resized_width"], g["top"] + g["resized_height"]]
    assert np.allclose(to_original(np.array([inside]), g), [[0, 0, width, height]])


@pytest.mark.parametrize(("channels", "expected"), [(4, [2, 1, 0, 3]), (6, [2, 1, 0, 5, 4, 3])])
def test_stacked_pictures_swap_red_and_blue_only(channels, expected):
    image = np.broadcast_to(np.arange(channels, dtype=np.uint8), (20, 10, channels)).copy()
    out = letterbox(image, fit(20, 10, 32), np.empty((32, 32, channels), np.uint8))
    assert out[16, 16].tolist() == expected
    assert (out[16, 0] == 114).all()


def test_boxes_that_reach_into_the_padding_are_clipped():
    assert to_original(np.array([[-5, 0, 700, 320]]), fit(768, 1024)).tolist() == [[0, 0, 1024, 384]]
