import pytest

from flowdet.media.video.file_times import timed

EVEN = list(range(40))


def times(stamps):
    """In tenths of a second, as the stamps are."""
    stamped = [(None if stamp is None else 500 + stamp / 10, number) for number, stamp in enumerate(stamps)]
    found = list(timed(stamped, 0.1))
    assert [number for _, number in found] == list(range(len(stamps)))
    return [round(time * 10, 3) for time, _ in found]


@pytest.mark.parametrize("off", [108_000, -108_000, 7, -7])
@pytest.mark.parametrize("wild", [[20], [1], [38], [20, 21, 22], [20, 22]])
def test_wild_stamps_move_no_frame(wild, off):
    assert times([stamp + off * (stamp in wild) for stamp in EVEN]) == EVEN


@pytest.mark.parametrize("off", [108_000, -108_000])
@pytest.mark.parametrize("wild", [0, 39])
def test_nor_does_a_wild_first_or_last_one(wild, off):
    assert times([stamp + off * (stamp == wild) for stamp in EVEN]) == EVEN


@pytest.mark.parametrize("back", [1, 3, 20, 108_000])
def test_time_goes_on_after_a_step_back(back):
    assert times([stamp - back * (stamp >= 20) for stamp in EVEN]) == EVEN


@pytest.mark.parametrize("stamps", [[0, 1, 2, 9000, 9001], [0, 50, 51, 52, 90], [0, 900, 1800, 2700]])
def test_gaps_are_believed(stamps):
    assert times(stamps) == stamps


def test_frames_without_stamps_are_a_period_apart():
    assert times([None, None, 7, None, 9]) == [0, 1, 2, 3, 4]
