import random

from hypothesis import given, settings
from hypothesis import strategies as st

from flowdet.engine.resume.delta import difference, patched
from flowdet.engine.resume.journal import Journal, read_journal
from flowdet.engine.scheduling.progress import Checkpoint
from flowdet.engine.statistics import FrameCounts

PARTS = [random.Random(size).randbytes(size) for size in (0, 1, 31, 32, 100, 700, 20_000)] + [bytes(200)]
SNAPSHOTS = st.lists(st.sampled_from(PARTS), max_size=8).map(b"".join)


@settings(max_examples=60)
@given(old=SNAPSHOTS, new=SNAPSHOTS)
def test_a_difference_gives_the_new_bytes_back(old, new):
    assert patched(old, difference(old, new)) == new


def bytes_a_frame(path, cameras):
    """One node keeps all the cameras' states, and two of them change from one checkpoint to the next."""
    chance, journal, checkpoint = random.Random(0), Journal(path, {"nodes": {}}, synced=False), Checkpoint()
    states = {f"camera{number}": chance.randbytes(900) for number in range(cameras)}
    checkpoint.account.sources = {name: FrameCounts() for name in states}
    checkpoint.positions = dict.fromkeys(states, 0)
    sizes = []
    for _ in range(41):
        for name in chance.sample(list(states), 2):
            states[name] = chance.randbytes(chance.randrange(800, 1000))
            checkpoint.positions[name] += 1
            checkpoint.account.sources[name].done += 1
            checkpoint.node_positions.setdefault("zones", {})["file"] = len(sizes)
        checkpoint.snapshots["zones"] = b"".join(states.values())
        journal.write(checkpoint, {})
        sizes.append(path.stat().st_size)
    assert read_journal(path).checkpoint == checkpoint
    return (sizes[-1] - sizes[0]) / 40


def test_a_frame_adds_about_as_much_however_many_cameras_there_are(tmp_path):
    assert bytes_a_frame(tmp_path / "many", 100) < 1.6 * bytes_a_frame(tmp_path / "few", 2)
