"""The default mapping of deep grey: outliers are set aside, and video does not flicker."""

import cv2
import numpy as np
import pytest

from flowdet.media.image.levels import PERCENTILES, SteadyLevels, levels_of

ROWS, COLUMNS = np.mgrid[:120, :160]


def street():
    """In hundredths of a kelvin."""
    coarse = np.random.default_rng(0).uniform(28_800, 30_000, (30, 40))
    return cv2.resize(coarse, (160, 120)).astype(np.uint16)


def with_block(value, rows, columns=160):
    return np.where((rows > ROWS) & (columns > COLUMNS), value, street()).astype(np.uint16)


@pytest.mark.parametrize(
    "spoilt",
    [
        pytest.param(with_block(57_300, 12, 16), id="fire"),
        pytest.param(with_block(57_300, 24), id="large fire"),
        pytest.param(with_block(35_000, 12, 16), id="engine"),
        pytest.param(with_block(0, 24), id="blank border"),
        pytest.param(with_block(np.random.default_rng(0).integers(0, 2**16, ROWS.shape), 4), id="telemetry"),
        pytest.param(np.where(COLUMNS % 40, with_block(65_535, 3), 0), id="dead columns and hot rows"),
        pytest.param(with_block(57_300, 12, 16).astype(np.float32) / 100 - 273, id="degrees"),
    ],
)
def test_outliers_leave_the_levels_where_they_were(spoilt):
    levels = np.array(levels_of(spoilt, PERCENTILES))
    levels = (levels + 273) * 100 if spoilt.dtype.kind == "f" else levels
    assert levels == pytest.approx(np.percentile(street(), PERCENTILES), abs=30)


def test_a_glow_without_an_edge_leaves_the_scene_much_of_its_contrast():
    glowing = street() + 28_000 * np.exp(-((ROWS - 30) ** 2 + (COLUMNS - 30) ** 2) / 50)
    assert np.ptp(levels_of(glowing.astype(np.uint16), PERCENTILES)) < 2 * np.ptp(street())


def test_people_and_stated_percentiles_are_no_outliers():
    warm = with_block(31_000, 20, 10)
    assert levels_of(warm, PERCENTILES) == pytest.approx(np.percentile(warm, PERCENTILES))
    assert levels_of(with_block(57_300, 12, 16), (0, 100))[1] == 57_300


def test_video_follows_warm_things_slowly_and_the_whole_picture_at_once():
    steady, warm = SteadyLevels(), with_block(31_000, 20, 10)
    coming_and_going = np.array([steady.next(frame) for frame in [street(), warm] * 5])
    assert np.abs(np.diff(coming_and_going, axis=0)).max() < np.ptp(street()) / 150
    settled = [steady.next(warm) for _ in range(200)][-1]
    assert settled == pytest.approx(levels_of(warm, PERCENTILES), abs=10)
    assert steady.next(warm + 200) == pytest.approx(np.add(settled, 200), abs=1)
    for cut in (street() // 20, street() * 2):
        assert steady.next(cut) == levels_of(cut, PERCENTILES)
