"""The graphs, each with the verdict that it must get on a machine of two cores."""

from pathlib import Path
from typing import Any, NamedTuple

NODES = Path(__file__).with_name("nodes.py")
KEYS = ("replicas", "concurrency", "process", "device", "map", "batch", "on_error", "each")


class Case(NamedTuple):
    name: str
    graph: dict[str, Any]
    cause: str
    detail: str
    nodes: str  # the verdict must name one of these
    computes: bool = False
    rivals: int = 0  # busy programs that run beside the first profile

    def is_named_by(self, summary: dict[str, Any]) -> bool:
        verdict = summary["verdict"]
        named = not self.nodes or summary["bottleneck"] in self.nodes.split()
        return named and (verdict["cause"], verdict["detail"]) == (self.cause, self.detail)


def node(kind: str = "Work", **given: Any) -> dict[str, Any]:
    keys = {key: given.pop(key) for key in KEYS if key in given}
    return {"type": f"{NODES}:{kind}", **keys, "options": given}


def chain(
    source: dict[str, Any] | None = None, keys: dict[str, Any] | None = None, **nodes: Any
) -> dict[str, Any]:
    wired, before = {"read": source or node("Frames")}, "read"
    for name, entry in nodes.items():
        wired[name], before = {"inputs": {"value": before}} | entry, name
    return {"nodes": wired, **(keys or {})}


def waits(ms: float, kind: str = "Work", **given: Any) -> dict[str, Any]:
    return node(kind, wait_ms=ms, **given)


def computes(ms: float, kind: str = "Work", **given: Any) -> dict[str, Any]:
    return node(kind, compute_ms=ms, **given)


def cameras(count: int, **given: Any) -> dict[str, Any]:
    return node("Camera", each={f"c{number}": number for number in range(count)}, **given)


def video(clip: str) -> dict[str, Any]:
    nodes = {
        "read": {"type": "reader", "options": {"paths": {"image": clip}}},
        "pre": {"type": "preprocess", "inputs": {"image": "read.image"}, "options": {"size": 320}},
    }
    return {"nodes": nodes}


def on_a_device(slots: int) -> dict[str, Any]:
    return {"devices": {"npu": {"slots": slots}}}


def cases(h264: str, mpeg2: str) -> list[Case]:
    """The clips are HD. The second cannot be divided."""
    last = waits(10, "InOrder")  # It puts a ceiling on what the advice can gain.
    tiny = {name: node() for name in "abcdef"}
    pinned = {"devices": {"small": {"cpus": [0]}}}
    lists = node("Frames", each_of=6)
    return [
        Case("computing", chain(a=computes(10), b=node()), "node", "computing", "a", True),
        Case(
            "computing, third of four",
            chain(a=node(), b=computes(1), c=computes(20), d=waits(3)),
            "node",
            "computing",
            "c",
            True,
        ),
        Case(
            "computing in order", chain(a=waits(4), b=computes(12, "InOrder")), "node", "computing", "b", True
        ),
        Case(
            "computing in the source",
            chain(computes(10, "Frames"), a=waits(2)),
            "node",
            "computing",
            "read",
            True,
        ),
        Case(
            "computing on few frames",
            chain(a=computes(40, every=4), b=node()),
            "node",
            "computing",
            "a",
            True,
        ),
        Case(
            "computing on every core",
            chain(a=computes(10, replicas=2), b=computes(2)),
            "cores",
            "nodes",
            "a",
            True,
        ),
        Case(
            "more replicas than cores",
            chain(a=computes(3), b=computes(15, replicas=4)),
            "cores",
            "nodes",
            "b",
            True,
        ),
        Case("waiting", chain(a=waits(28), b=last), "node", "waiting", "a"),
        Case("waiting long", chain(a=waits(120), b=last), "node", "waiting", "a"),
        Case("waiting in order", chain(a=computes(2), b=waits(20, "InOrder")), "node", "waiting", "b"),
        Case("waiting in replicas", chain(a=waits(70, replicas=2), b=last), "node", "waiting", "a"),
        Case("waiting in the source", chain(waits(25, "Frames"), a=computes(2)), "node", "waiting", "read"),
        Case("two alike", chain(a=waits(25), b=waits(25), c=last), "node", "mixed", "a b"),
        Case(
            "a device", chain(keys=on_a_device(1), a=waits(20, device="npu", replicas=2)), "device", "", "a"
        ),
        Case(
            "two nodes on a device",
            chain(keys=on_a_device(1), a=waits(6, device="npu"), b=waits(12, device="npu")),
            "device",
            "",
            "b",
        ),
        Case(
            "a device with a slot to spare",
            chain(keys=on_a_device(2), a=waits(30, device="npu")),
            "node",
            "waiting",
            "a",
        ),
        Case(
            "a device of one CPU",
            chain(keys=pinned, a=computes(8, device="small"), b=computes(3, device="small")),
            "device",
            "",
            "a",
            True,
        ),
        Case(
            "a window of one",
            chain(keys={"window": 1}, a=waits(10), b=waits(15), c=waits(10)),
            "window",
            "",
            "b",
        ),
        Case(
            "a window for too few replicas",
            chain(keys={"window": 2}, a=waits(40, replicas=4)),
            "window",
            "",
            "a",
        ),
        Case(
            "a window, computing",
            chain(keys={"window": 1}, a=computes(8), b=computes(6)),
            "window",
            "",
            "a",
            True,
        ),
        Case("the supervisor", chain(**tiny), "supervisor", "", "", True),
        Case("a paced source", chain(node("Paced", fps=30), a=waits(10)), "source", "paced", "read"),
        Case("a paced source held back", chain(node("Paced", fps=20), a=waits(80)), "node", "waiting", "a"),
        Case("a timetable held back", chain(node("Frames", fps=25), a=waits(60)), "node", "waiting", "a"),
        Case("a source that polls", chain(node("Polling", fps=25), a=waits(5)), "source", "paced", "read"),
        Case("a camera", chain(node("Camera", fps=30), a=computes(5)), "source", "cameras", "read"),
        Case("a camera that is dropped", chain(node("Camera", fps=40), a=waits(60)), "node", "waiting", "a"),
        Case("cameras behind a slow node", chain(cameras(4, fps=20), a=waits(30)), "node", "waiting", "a"),
        Case(
            "cameras that fill the cores",
            chain(cameras(4, compute_ms=10), a=computes(3)),
            "cores",
            "cameras",
            "c0 c1 c2 c3",
            True,
        ),
        Case(
            "a camera that fills a core",
            chain(computes(20, "Camera"), a=waits(3)),
            "node",
            "decoding",
            "read",
            True,
        ),
        Case("one video", video(h264), "node", "decoding", "read", True),
        Case("one video that cannot be divided", video(mpeg2), "node", "decoding", "read", True),
        Case(
            "a map that waits",
            chain(lists, a=waits(8, map="value"), b=waits(15, "InOrder")),
            "node",
            "waiting",
            "a",
        ),
        Case(
            "a map that computes",
            chain(lists, a=computes(4, map="value"), b=node()),
            "node",
            "computing",
            "a",
            True,
        ),
        Case(
            "a process that waits",
            chain(a=waits(12, process="p"), b=waits(8, process="p"), c=waits(6, "InOrder")),
            "node",
            "waiting",
            "a",
        ),
        Case(
            "a process that computes",
            chain(a=computes(7, "InOrder", process="p"), b=computes(6, "InOrder", process="p")),
            "node",
            "computing",
            "a",
            True,
        ),
        Case(
            "a process around a slow node",
            chain(
                a=node("InOrder", process="p"), b=waits(30, process="p"), c=waits(9, "InOrder", process="p")
            ),
            "node",
            "waiting",
            "b",
        ),
        Case(
            "a batch that waits",
            chain(a=waits(80, "Batched", batch=4), b=waits(8, "InOrder")),
            "node",
            "waiting",
            "a",
        ),
        Case(
            "a batch that computes", chain(a=computes(30, "Batched", batch=4)), "node", "computing", "a", True
        ),
        Case("too little concurrency", chain(a=waits(120, concurrency=4), b=last), "node", "waiting", "a"),
        Case("ample concurrency", chain(a=waits(60, concurrency=16), b=last), "node", "waiting", "b"),
        Case("every frame fails", chain(a=waits(2), b=node(fault="fail")), "failures", "", "b"),
        Case(
            "half the frames fail",
            chain(a=waits(5), b=node(fault="fail", every=2), c=node(fault="fail", every=3)),
            "failures",
            "",
            "b",
        ),
        Case("an error", chain(a=waits(5), b=node(fault="raise", every=60)), "stopped", "", "b"),
        Case(
            "crashes", chain(a=waits(3), b=node("SlowToStart", fault="crash", every=40)), "crashes", "", "b"
        ),
        Case(
            "a leak of 5 MB a second",
            chain(node("Frames", seconds=1.5), a=waits(20, leak_kb=100)),
            "node",
            "leak",
            "a",
        ),
        Case("a leak while computing", chain(a=computes(10, leak_kb=500)), "node", "leak", "a", True),
        Case("a busy machine", chain(a=computes(10)), "cores", "other programs", "a", True, rivals=4),
        Case(
            "a busy machine, with replicas",
            chain(a=computes(10, replicas=2)),
            "cores",
            "other programs",
            "a",
            True,
            rivals=6,
        ),
        Case(
            "too short to tell",
            chain(node("Frames", seconds=0.1, fps=20), a=waits(15), b=waits(15), c=waits(15), d=waits(15)),
            "unknown",
            "",
            "",
        ),
    ]
