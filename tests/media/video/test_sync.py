from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowdet.media.video.sync import Synchroniser
from flowdet.media.video.timing import StreamClock, WallClock


def matched(streams, tolerance):
    sync, pairs = Synchroniser(streams, tolerance), []
    events = sorted((time, port) for port, times in streams.items() for time in times)
    for time, port in [*events, *((None, port) for port in streams)]:
        sync.end(port) if time is None else sync.add(port, time, time)
        while match := sync.take():
            pairs.append(tuple(match.values()))
    return pairs, sync.unmatched


def test_each_9_hz_frame_gets_the_nearest_30_hz_frame():
    rgb, ir = [n / 30 for n in range(300)], [0.004 + n / 9 for n in range(90)]
    pairs, unmatched = matched({"rgb": rgb, "ir": ir}, 0.05)
    assert pairs == [(min(rgb, key=lambda time: abs(time - slow)), slow) for slow in ir]
    assert unmatched == {"rgb": 210}


TIMES = st.lists(st.integers(0, 300), unique=True, max_size=40).map(sorted)


@given(streams=st.lists(TIMES, min_size=1, max_size=3), tolerance=st.integers(0, 20))
def test_every_frame_is_paired_once_within_the_tolerance_or_counted(streams, tolerance):
    pairs, unmatched = matched(dict(zip("abc", streams, strict=False)), tolerance)
    assert all(max(pair) - min(pair) <= tolerance for pair in pairs)
    for place, times in enumerate(streams):
        used = [pair[place] for pair in pairs]
        assert used == sorted(set(used)) and len(used) + unmatched["abc"[place]] == len(times)
    exact = set.intersection(*map(set, streams))
    assert len(streams) == 3 or exact <= {pair[0] for pair in pairs if len(set(pair)) == 1}


def test_a_pair_goes_out_as_soon_as_no_better_one_can_come():
    sync = Synchroniser(["rgb", "ir"], 50)
    sync.add("ir", 0, "slow")
    sync.add("rgb", 10, "fast")
    assert sync.take(now=15) is None
    assert sync.take(now=20) == {"rgb": "fast", "ir": "slow"}
    sync.add("ir", 111, "slow")
    sync.add("rgb", 121, "fast")
    assert sync.take(now=121), "the slow camera's next frame is a whole period away"


@pytest.mark.parametrize("rate", [1, 5, 8])
@pytest.mark.parametrize("phase", [0.3, 0.5, 0.7])
def test_slow_cameras_pair_however_far_out_of_phase_unless_the_tolerance_is_set(rate, phase):
    def pairs(least_tolerance):
        sync, found = Synchroniser(["rgb", "ir"], 0.01), []
        for number in range(100):
            for port, late in (("rgb", 0), ("ir", phase + number % 3 * 0.005)):
                sync.follow_rates(least_tolerance, 1)
                sync.add(port, (number + late) / rate, number + late)
                found += iter(lambda now=(number + late) / rate: sync.take(now), None)
        return found

    assert len(pairs(0.01)) >= 97 and all(abs(pair["rgb"] - pair["ir"]) < 0.53 for pair in pairs(0.01))
    assert not pairs(None)


def test_frames_do_not_pile_up_behind_a_silent_camera():
    sync = Synchroniser(["rgb", "ir"], 1, max_wait=10)
    for time in range(100):
        sync.add("rgb", time, time)
    assert sync.unmatched["rgb"] == 89
    assert sync.take(without=["ir"]) == {"rgb": 89}


def test_the_clock_removes_jitter_follows_drift_and_shows_a_backlog():
    clock = StreamClock()
    for frame in range(36_000):
        true = 500 + frame / 10
        clock.observe(frame / 10 * 1.0002, true + frame % 7 * 0.01)
        assert abs(clock.place(frame / 10 * 1.0002) - true) < 0.002
    assert clock.lag < 0.1
    for late in range(100):
        clock.observe((frame + late) / 10 * 1.0002, true + late / 5)
    assert clock.lag > 2


JUMPS = {
    "one ahead": lambda frame: 36_000 * (frame == 50),
    "one behind": lambda frame: -36_000 * (frame == 50),
    "a few ahead": lambda frame: 9 * (50 <= frame < 54),
    "back": lambda frame: -20 * (frame >= 50),
    "forward": lambda frame: 3600 * (frame >= 50),
    "back again and again": lambda frame: -4 * (frame // 20),
}


@pytest.mark.parametrize("b_frames", [False, True])
@pytest.mark.parametrize("jump", JUMPS)
def test_a_jump_of_the_stamps_moves_no_frame_and_is_no_backlog(jump, b_frames):
    clock, stamps = StreamClock(), []
    for sent in range(150):
        shown = sent + (2, -1, -1)[sent % 3] * b_frames
        stamps.append((shown, shown / 10 + JUMPS[jump](sent)))
        clock.observe(stamps[-1][1], 500 + sent / 10 + sent % 4 * 0.01, b_frames)
        for frame, stamp in stamps[-2:] if sent > 3 else ():  # a decoder gives a frame a little later
            error = clock.place(stamp) - (500 + frame / 10 - 0.2 * b_frames)
            assert abs(error) < (0.35 if b_frames else 0.04)
        assert clock.lag < 0.4


def test_stamps_that_stand_still_give_way_to_the_arrivals():
    clock = StreamClock()
    for frame in range(100):
        clock.observe(7, frame / 10)
        assert clock.place(7) == pytest.approx(frame / 10)


@pytest.mark.parametrize("step", [86_400, -3600, 0.5])
def test_the_wall_clock_is_followed_through_a_step(monkeypatch, step):
    clocks = SimpleNamespace(time=lambda: 1000, monotonic=lambda: 10)
    monkeypatch.setattr("flowdet.media.video.timing.time", clocks)
    wall = WallClock()
    clocks.time = lambda: 1000.01
    assert wall.at(9) == 999
    clocks.time = lambda: 1000 + step
    assert wall.at(9) == 999 + step
