from hypothesis import given
from hypothesis import strategies as st

from flowdet.media.video.sync import Synchroniser
from flowdet.media.video.timing import StreamClock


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
