"""The annotated view: a lossy side branch that draws a frame now and then, and only while someone looks.

It runs on a thread of the supervisor, so its pictures reach the server without another hop. Between pictures
it stays busy on purpose: the scheduler then skips it, which costs less than sending it frames to ignore.
"""

import itertools
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from flowdet.api.plans import NodePlan, Plan, Port
from flowdet.node import LONG_SIDE, ORIGINAL_SIZE, WANTED_BY, WHEN_MOVING, Frame, Node, Traits

if TYPE_CHECKING:
    from flowdet.detection.zone_shapes import Zone

HEIGHT = 480
HEIGHT_IN_A_GRID = 320
STILL_EVERY_S = 0.5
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
        self.zones: list[Zone] = []
        self.cores = FULL_SHARE  # how much of one it may use
        self._pictures: dict[str, Preview] = {}
        self._changed = threading.Condition()
        self._drawn = 0
        self._wanted_until = 0.0
        self._due: dict[str, float] = {}

    def allow(self, cores: int, used: float) -> None:
        self.cores = FULL_SHARE * cores + max(0.0, 0.8 * cores - used) / 4

    def picture_after(self, shown: Mapping[str, float], wait_s: float) -> Preview | None:
        """`shown` is the number of the picture that a page has of each source. Gives a newer one for the
        source that has waited longest, so that even a slow page takes them in turn."""
        in_turn = sorted(shown, key=shown.__getitem__)

        def following() -> Preview | None:
            pictures = (self._pictures.get(source) for source in in_turn)
            return next((one for one in pictures if one and one.number != shown[one.source]), None)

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
            jpeg = _jpeg(source, inputs, self.zones, HEIGHT if len(self.sources) <= 4 else HEIGHT_IN_A_GRID)
            cost = time.thread_time() - began if self._drawn else 0.0  # the first pays for imports
            gap = len(self.sources) * max(1 / MAX_FPS, cost / self.cores)
            self._due[source] = now + min(gap, LONGEST_GAP_S)
            with self._changed:
                self._drawn += 1
                caption = _caption(frame, inputs["detections"])
                self._pictures[source] = Preview(self._drawn, source, jpeg, caption, now)
                self._changed.notify_all()
        return min(self._due.get(one, now) for one in (source, *self.awaited)) - time.monotonic()


def _jpeg(source: str, inputs: Mapping[str, Any], zones: Sequence["Zone"], height: int) -> bytes:
    import simplejpeg

    from flowdet.detection.drawing import annotate
    from flowdet.detection.zone_shapes import zones_on

    geometry = inputs.get("geometry")
    picture = annotate(
        [image for port in _PICTURES if (image := inputs.get(port)) is not None],
        inputs["detections"],
        trails=inputs.get("trails"),
        zones=zones_on(source, zones, inputs.get("zones")),
        max_height=height,
        box_width=geometry.get("width") if isinstance(geometry, Mapping) else None,
    )
    return bytes(simplejpeg.encode_jpeg(picture, QUALITY, "BGR", "420", fastdct=True))


def _caption(frame: Frame, detections: Any) -> str:
    count = len(detections["box"])
    return f"{frame.source}: {frame.name[:200]}, {count} detection{'s' * (count != 1)}"


def with_view(plan: Plan, viewer: Viewer, inline: bool) -> Plan:
    """The plan as it is, if it has no detections to show or no pictures to show them on."""
    inputs = _inputs(plan)
    if len(inputs) < 2:
        return plan
    viewer.zones, own_zones = _zones(plan)
    inputs |= own_zones

    pictures = [port for port in _PICTURES if port in inputs]

    class View(Node):
        def input_needs(self) -> dict[str, Any]:
            # It draws on a picture of any size, so watching a run never stops a reader from reducing them.
            # Of a still scene it asks only for a picture now and then. No change exceeds this contrast.
            test = {"every_s": STILL_EVERY_S, "linger_s": 0, "contrast": 255}
            return {port: {LONG_SIDE: 0, WHEN_MOVING: {self.node_name: test}} for port in pictures}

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
    optional = tuple(dict.fromkeys([*inputs, "geometry"]))
    node = NodePlan(name, "flowdet.dashboard:view", View, inputs=inputs, optional=optional, stateless=True)
    traits = Traits(hosted=True, fact_inputs={"geometry": ORIGINAL_SIZE})
    watched = replace(
        plan,
        nodes={**plan.nodes, name: replace(node, traits=traits, lossy=True, on_error="skip")},
    )
    viewer.sources = sorted(set().union(*(plan.sources_of[port.node] for port in inputs["detections"])))
    offers = (facts for node in plan.nodes.values() for facts in node.traits.fact_outputs.values())
    # A source that leaves pictures out has to learn that the view wants some.
    return watched.agreed_again() if any(WANTED_BY in facts for facts in offers) else watched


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
        fact_outputs = node.traits.fact_outputs
        not_pictures = {"size", *(output for facts in fact_outputs.values() for output in facts.values())}
        ports = [
            port for port in node.outputs if port in _PICTURES or (is_reader and port not in not_pictures)
        ]
        for slot, port in zip(_PICTURES, ports, strict=False):
            pictures[slot] = (*pictures.get(slot, ()), Port(source, port))
        # The boxes are in the original pixels of the first picture, which may have been reduced.
        size = fact_outputs.get(ports[0], {}).get(ORIGINAL_SIZE, "size") if ports else None
        if size in node.outputs:
            pictures["geometry"] = (*pictures.get("geometry", ()), Port(source, size))
    return {"detections": tuple(found), **pictures} if found else {}


def _zones(plan: Plan) -> tuple[list["Zone"], dict[str, tuple[Port, ...]]]:
    """The draw node's zones, or else another node's; and its input for each camera's own."""
    for node in sorted(plan.nodes.values(), key=lambda node: node.traits.role != "draw"):
        if node.traits.zones:
            from flowdet.detection.zone_shapes import read_zones

            own = node.inputs.get("zones") if plan.side_nodes.isdisjoint(node.upstream) else None
            return read_zones(node.traits.zones), {"zones": own} if own else {}
    return [], {}
