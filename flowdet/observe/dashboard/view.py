"""The annotated view: a lossy side branch that draws a frame now and then, and only while someone looks.

It runs on a thread of the supervisor, so its pictures reach the server without another hop. Between pictures
it stays busy on purpose: the scheduler then skips it, which costs less than sending it frames to ignore.
"""

import itertools
import threading
import time
from dataclasses import replace
from typing import Any, NamedTuple

from flowdet.graph.plan import NodePlan, Plan, Port
from flowdet.node import Frame, Node, Traits

HEIGHT = 480
HEIGHT_IN_A_GRID = 320
QUALITY = 75
MAX_FPS = 15  # over all sources
LONGEST_GAP_S = 8.0  # between a source's pictures, whatever they cost
FULL_SHARE = 0.006  # of the machine's cores, that the view may take even when none is idle
WANTED_S = 3.0  # after the last request
REST_S = 0.2  # the longest that it holds a frame, and so delays the end of a run
_PICTURES = ("image", "rgb", "ir")


class Preview(NamedTuple):
    number: int
    source: str
    jpeg: bytes
    caption: str
    drawn_at: float


class Viewer:
    """Holds each source's newest preview, which the view node draws and the server hands out."""

    def __init__(self) -> None:
        self.sources: list[str] = []
        self.awaited: list[str] = []  # those that deliver frames at present
        self.zones: dict[str, Any] = {}  # those that the graph's own draw node outlines
        self.cores = FULL_SHARE  # how much of one it may use
        self._pictures: dict[str, Preview] = {}
        self._changed = threading.Condition()
        self._drawn = 0
        self._wanted_until = 0.0
        self._due: dict[str, float] = {}

    def allow(self, cores: int, used: float) -> None:
        self.cores = FULL_SHARE * cores + max(0.0, 0.8 * cores - used) / 4

    def picture_after(self, sources: list[str], number: float, wait_s: float) -> Preview | None:
        """The first of these sources' pictures that is newer than `number`, waiting a little for one."""
        after = number if number <= self._drawn else 0  # a later number is from an earlier run

        def following() -> Preview | None:
            pictures = (self._pictures.get(source) for source in sources)
            return min((one for one in pictures if one and one.number > after), default=None)

        self._wanted_until = time.monotonic() + wait_s + WANTED_S
        with self._changed:
            return self._changed.wait_for(following, wait_s)

    def offer(self, frame: Frame, inputs: dict[str, Any]) -> float:
        """Draws the frame if its source is due a picture. Returns how long until any source will be."""
        now, source = time.monotonic(), frame.source
        if now > self._wanted_until:
            return REST_S
        if now >= self._due.get(source, 0.0):
            began = time.thread_time()
            jpeg = _jpeg(frame, inputs, self.zones, HEIGHT if len(self.sources) <= 4 else HEIGHT_IN_A_GRID)
            cost = time.thread_time() - began if self._drawn else 0.0  # the first pays for imports
            gap = len(self.sources) * max(1 / MAX_FPS, cost / self.cores)
            self._due[source] = now + min(gap, LONGEST_GAP_S)
            with self._changed:
                self._drawn += 1
                caption = _caption(frame, inputs["detections"])
                self._pictures[source] = Preview(self._drawn, source, jpeg, caption, now)
                self._changed.notify_all()
        return min(self._due.get(one, now) for one in (source, *self.awaited)) - time.monotonic()


def _jpeg(frame: Frame, inputs: dict[str, Any], zones: dict[str, Any], height: int) -> bytes:
    import simplejpeg

    from flowdet.nodes.outputs.draw import Draw

    draw = Draw(save="none", max_height=height, zones=zones)
    picture = draw.process(Frame(frame.source), **inputs)["picture"]
    return bytes(simplejpeg.encode_jpeg(picture, QUALITY, "BGR", "420", fastdct=True))


def _caption(frame: Frame, detections: Any) -> str:
    count = len(detections["box"])
    return f"{frame.source}: {frame.name[:200]}, {count} detection{'s' * (count != 1)}"


def with_view(plan: Plan, viewer: Viewer, inline: bool) -> Plan:
    """The plan as it is, if it has no detections to show or no pictures to show them on."""
    inputs = _inputs(plan)
    if len(inputs) < 2:
        return plan

    class View(Node):
        def setup(self) -> None:
            if not inline:  # OpenCV's own threads would not be counted against the view's share
                import cv2

                cv2.setNumThreads(1)

        def process(self, frame: Frame, **values: Any) -> None:
            shown = values["detections"] is not None and any(
                values.get(port) is not None for port in _PICTURES
            )
            rest = viewer.offer(frame, values) if shown else 0.0
            if not inline and rest > 0:
                time.sleep(min(rest, REST_S))

    name = next(name for n in itertools.count() if (name := "dashboard" + "_" * n) not in plan.nodes)
    node = NodePlan(
        name, "flowdet.dashboard:view", View, inputs=inputs, optional=tuple(inputs), stateless=True
    )
    watched = replace(
        plan,
        nodes={**plan.nodes, name: replace(node, traits=Traits(hosted=True), lossy=True, on_error="skip")},
    )
    viewer.sources = sorted(set().union(*(plan.sources_of[port.node] for port in inputs["detections"])))
    draws = (node for node in plan.nodes.values() if node.traits.role == "draw")
    viewer.zones = next((dict(node.options.get("zones", {})) for node in draws), {})
    return watched


def _inputs(plan: Plan) -> dict[str, tuple[Port, ...]]:
    """As the graph's own draw node has them; or else the last detections, on the sources' pictures."""
    for node in reversed(list(plan.nodes.values())):
        if node.traits.role == "draw" and plan.side_nodes.isdisjoint(node.upstream):
            return {port: outputs for port, outputs in node.inputs.items() if outputs}
    found: list[Port] = []
    sources: set[str] = set()
    for name, node in reversed(list(plan.nodes.items())):
        if (
            "detections" in node.outputs
            and name not in plan.side_nodes
            and not plan.sources_of[name] & sources
        ):
            found.append(Port(name, "detections"))
            sources |= plan.sources_of[name]
    pictures: dict[str, tuple[Port, ...]] = {}
    for source in sorted(sources):
        node = plan.nodes[source]
        is_reader = node.traits.role == "reader"
        ports = [port for port in node.outputs if port in _PICTURES or (is_reader and port != "size")]
        for slot, port in zip(_PICTURES, ports, strict=False):
            pictures[slot] = (*pictures.get(slot, ()), Port(source, port))
        if is_reader and "size" in node.outputs:  # the pictures are smaller than the boxes assume
            pictures["geometry"] = (*pictures.get("geometry", ()), Port(source, "size"))
    return {"detections": tuple(found), **pictures} if found else {}
