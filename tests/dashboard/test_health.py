"""Whether a source counts as down or stuck, at moments that the test chooses."""

from collections import defaultdict
from types import SimpleNamespace as Stub

import pytest

from flowdet.dashboard.health import SourceWatch
from flowdet.engine.scheduling.collect import _why_down
from flowdet.graph.load import load_plan


@pytest.mark.parametrize(
    ("fps", "silence_s", "is_well"), [(0.02, 49, True), (0.02, 70, False), (5, 49, False)]
)
def test_the_gap_that_fps_asks_for_is_no_silence(fps, silence_s, is_well):
    plan = load_plan(
        {"nodes": {"a": {"type": "camera", "options": {"rgb": "rtsp://127.0.0.1/a", "fps": fps}}}}
    )
    source = Stub(station=Stub(node=plan.nodes["a"]), frames_read=1, next_index=1, last_read_at=0, done=1)
    source.complete = source.ended = source.down = None
    scheduler = Stub(meter=Stub(first_read=0), admission=Stub(asked_until=silence_s, limit=9))
    assert (_why_down(source, scheduler) is None) == is_well

    nodes = defaultdict(lambda: Stub(total=Stub(frames=1), tallies={}))
    whole = Stub(plan=plan, sources={"a": source}, nodes=nodes, latency=Stub(percentile=lambda _: 0))
    watch = SourceWatch()
    states = [watch.check(whole, None, None, now)["a"].state for now in (0, silence_s)]
    assert states == ["running", "running" if is_well else "stuck"]
