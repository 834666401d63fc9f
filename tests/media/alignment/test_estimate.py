import cv2
import numpy as np
import pytest

from flowdet.media.alignment.edges import Pyramid
from flowdet.media.alignment.estimate import FINEST_SIDE, Pair, Undetermined, estimate
from tests.rigs import as_taken, pixels_off, rig_matrix, scene, taken_pairs


def estimated(pairs):
    return estimate([Pair(Pyramid(rgb, FINEST_SIDE), Pyramid(ir, FINEST_SIDE)) for rgb, ir in pairs])


@pytest.mark.parametrize(
    ("scale", "turn", "shift", "ir_size"),
    [(0.6, 5, (96, -72), (640, 360)), (1.6, -5, (-96, 72), (320, 256)), (1, 0, (20, 0), (160, 120))],
)
def test_the_ends_of_the_range_are_found_at_any_thermal_size(scale, turn, shift, ir_size):
    true = rig_matrix(scale, turn, shift, ir_size)
    found = estimated(taken_pairs(true, ir_size))
    assert pixels_off(found.homography, true) < 2 and found.confidence > 0.6


def test_perspective_is_found_in_black_hot_pictures_and_blank_pairs_are_passed_over():
    true = rig_matrix(1.1) @ [[1, 0, 0], [0, 1, 0], [1e-4, -5e-5, 1]]
    pairs = [(rgb, 255 - ir) for rgb, ir in taken_pairs(true)]
    found = estimated([(pairs[0][0] * 0, pairs[0][1]), *pairs])
    assert pixels_off(found.homography, true) < 1.5 and len(found.pairs) == 3


def test_real_night_pairs_are_aligned(data):
    true = rig_matrix(0.8, -4, (-60, 40), (384, 288))
    pairs = [
        (cv2.imread(file), as_taken(cv2.imread(data / "street/ir/val" / file.name, 0), true, (384, 288)))
        for file in sorted(data.glob("street/rgb/val/*N.jpg"))[::7]
    ]
    assert pixels_off(estimated(pairs).homography, true) < 10  # the published pairs are several off


def noise(seed, level, spread):
    return np.random.default_rng(seed).normal(level, spread, (480, 640)).clip(0, 255).astype(np.uint8)


def stripes(seed):
    return np.repeat(noise(seed, 128, 60)[:60, :1], 8, axis=0).repeat(640, axis=1)


def only_a_clock(seed):
    picture = noise(seed, 60, 2)
    return cv2.putText(picture, "2031-04-05 23:10", (20, 50), cv2.FONT_HERSHEY_SIMPLEX, 1, 255, 2)


@pytest.mark.parametrize(
    ("pair", "reason"),
    [
        (lambda n: (scene(n).rgb, np.full((480, 640), 90, np.uint8)), "thermal pictures are blank"),
        (lambda n: (noise(n, 4, 3), scene(n).ir), "colour pictures are blank or too dark"),
        (lambda n: (scene(n).rgb, scene(n + 2).ir), "no alignment fits"),
        (lambda n: (scene(n).rgb, scene(n).ir[::-1]), "no alignment fits"),
        (lambda n: (stripes(n), stripes(n)), "no alignment fits"),
        (lambda n: (only_a_clock(n), only_a_clock(n + 2)), "one small part|no alignment fits"),
        (lambda n: (noise(n, 128, 60)[:3, :300], noise(n, 128, 60)[:7, :2]), "no alignment fits"),
    ],
    ids=["blank", "dark", "unrelated", "upside down", "stripes", "overlay", "slivers"],
)
def test_pairs_that_do_not_determine_it_are_refused(pair, reason):
    with pytest.raises(Undetermined, match=reason):
        estimated([pair(0), pair(1)])
