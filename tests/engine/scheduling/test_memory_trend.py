import random

import pytest

from flowdet.engine.scheduling.meter import MemoryTrend

MB = 1e6


def followed(megabytes, frames):
    """A worker of ten frames a second, sampled at each."""
    trend, noise = MemoryTrend(), random.Random(0)
    for frame in range(frames):
        trend.add(frame / 10, frame, int((60 + megabytes(frame) + noise.random()) * MB))
    return trend.use


@pytest.mark.parametrize("frames", [60, 500, 20_000])
@pytest.mark.parametrize("garbage", [0, 4])
def test_steady_growth_is_a_leak_and_has_its_rate(frames, garbage):
    use = followed(lambda frame: frame + garbage * (frame % 3), frames)
    assert use.leaking
    assert use.bytes_per_s == pytest.approx(10 * MB, rel=0.2)


def test_quick_growth_is_a_leak_even_in_a_short_run():
    assert followed(lambda frame: frame / 2, 20).leaking
    assert not followed(lambda frame: frame / 20, 20).leaking


@pytest.mark.parametrize(
    "megabytes",
    [
        pytest.param(lambda frame: 0, id="level"),
        pytest.param(lambda frame: 5 * min(frame, 300), id="a buffer that fills"),
        pytest.param(lambda frame: 400 * (frame > 280), id="one step"),
        pytest.param(lambda frame: 10 * (frame % 50), id="garbage"),
        pytest.param(lambda frame: frame / 100, id="a few megabytes"),
    ],
)
def test_these_are_no_leaks(megabytes):
    assert not followed(megabytes, 500).leaking
