"""Facts go down the ports and needs go up, and each node's workers know what the check found."""

import dataclasses
import json
import math
import re
import subprocess
import sys

import cv2
import numpy as np
import pytest

import flowdet
from flowdet import LONG_SIDE, MIN_SCORE, Fact, GraphError, Need, Node
from flowdet.engine.wire.values import pack_value, unpack_value
from flowdet.graph.load import load_plan
from flowdet.graph.plan import NodePlan, Port
from flowdet.media.synthetic.scenes import scene
from flowdet.testing import run_node
from tests import zoo
from tests.support import ROOT

UNIT, DIGITS = Fact("unit"), Need("digits", max)


class Gauge(flowdet.Source):
    outputs = ("value",)
    unit: str = "m"

    def output_facts(self, source):
        return {"value": {UNIT: self.unit}}

    def items(self):
        return [0]

    def load(self, frame, item):
        return {"value": self.need_at("value", DIGITS, unread=0) or "all"}


class Show(Node):
    inputs, outputs, stateless = ("value",), ("shown",), True
    digits: int = 2

    def input_needs(self):
        return {"value": {DIGITS: self.digits}}

    def process(self, frame, value):
        return {"shown": [value, self.facts_at("value", UNIT)[frame.source]]}


def same(value):
    return value


def reads(kind, value, **options):
    return {"type": kind, "inputs": {"value": value}, "options": options}


def gauges(**nodes):
    return {"nodes": {"a": {"type": Gauge}, "b": {"type": Gauge, "options": {"unit": "ft"}}, **nodes}}


def digits(plan, name):
    return plan.nodes[name].build().need_at("value", DIGITS, unread="unread")


def test_workers_know_each_sources_facts_and_the_combined_needs(tmp_path):
    graph = gauges(both=reads(Show, ["a", "b"]), fine=reads(Show, "b", digits=5))
    with flowdet.stream(graph, results=["both.shown"], out=tmp_path / "run") as results:
        assert sorted(result["both.shown"] for result in results) == [[2, "m"], [5, "ft"]]


@pytest.mark.parametrize(("between", "needed"), [("delay", 2), (same, None)])
def test_a_silent_node_passes_facts_on_and_needs_everything(between, needed):
    plan = load_plan(gauges(between=reads(between, "a"), show=reads(Show, "between")))
    assert plan.nodes["show"].build().facts_at("value", UNIT) == {"a": "m"}
    assert (digits(plan, "a"), digits(plan, "b")) == (needed, "unread")


class StatesNeeds:
    def input_needs(self):
        return {"value": {LONG_SIDE: 64, DIGITS: 2}}


class Thumbnail(StatesNeeds, Show):
    def input_needs(self):
        return super().input_needs()


@pytest.mark.parametrize(
    ("bases", "members", "side"),
    [
        ((Thumbnail,), {}, 64),
        ((Thumbnail,), {"process": lambda self, frame, value: None}, None),
        ((Thumbnail,), {"process_batch": lambda self, frames, value: None}, None),
        (
            (Thumbnail,),
            {"process": lambda self, frame, value: None, "input_needs": Thumbnail.input_needs},
            64,
        ),
        ((StatesNeeds, Show), {"process": lambda self, frame, value: None}, 64),
    ],
)
def test_a_subclass_with_its_own_process_inherits_no_lossy_need(bases, members, side):
    plan = load_plan(gauges(show=reads(type("Mine", bases, {"__module__": __name__, **members}), "a")))
    assert (plan.nodes["a"].build().need_at("value", LONG_SIDE), digits(plan, "a")) == (side, 2)


def test_a_reader_that_is_added_to_a_plan_needs_everything():
    plan = load_plan(gauges(show=reads(Show, "a")))
    added = NodePlan("added", "results:same", same, inputs={"value": (Port("a", "value"),)})
    assert digits(dataclasses.replace(plan, nodes={**plan.nodes, "added": added}).agreed_again(), "a") is None


def test_the_manuals_example_runs():
    (example,) = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/reference/traits.md").read_text())
    subprocess.run([sys.executable, "-c", example], check=True)


def test_options_laid_over_a_plan_are_agreed_on_again():
    plan = load_plan(gauges(show=reads(Show, "a")))
    changed = {
        "a": plan.nodes["a"].with_options({"unit": "km"}),
        "show": plan.nodes["show"].with_options({"digits": 7}),
    }
    plan = dataclasses.replace(plan, nodes={**plan.nodes, **changed}).agreed_again()
    assert (digits(plan, "a"), plan.nodes["show"].build().facts_at("value", UNIT)) == (7, {"a": "km"})


def test_run_node_takes_facts_and_needs():
    assert run_node(Show, {"value": 1}, facts={"value": {UNIT: "kg"}}) == [{"shown": [1, "kg"]}]
    assert run_node(Gauge, needs={"value": {DIGITS: 3}}) == [{"value": 3}]


@pytest.mark.parametrize(
    ("stated", "words"),
    [
        ({"valu": {DIGITS: 1}}, 'Did you mean "value"'),
        ({"value": {"digits": 1}}, "flowdet.Need"),
        ({"value": {DIGITS: object()}}, "no worker can be sent"),
    ],
)
def test_a_wrong_statement_is_refused(stated, words):
    class Wrong(Show):
        def input_needs(self):
            return stated

    with pytest.raises(GraphError, match=words):
        load_plan(gauges(show=reads(Wrong, "a")))


def detector(model="dod-n-rgb", source="synthetic", suffix=""):
    read, pre, make, npu = (name + suffix for name in ("read", "pre", "make", "npu"))
    return {
        read: {"type": "reader", "options": {"paths": {"image": source}, "count": 1}},
        pre: {"type": "preprocess", "inputs": {"image": read}, "options": {"model": model}},
        make: {"type": "imgmake", "inputs": {"image": f"{pre}.image"}},
        npu: {"type": "npu", "inputs": {"image": make}, "options": {"model": model}},
    }


def decoding(heads="npu", records="detpost", geometry="pre.geometry"):
    return {
        "detpost": {"type": "detpost", "inputs": {"heads": heads}},
        "nms": {"type": "nms", "inputs": {"records": records, "geometry": geometry}},
    }


def test_the_model_and_the_threshold_cross_functions_that_know_nothing_of_them():
    own = {"one": reads(same, "npu"), "two": reads(same, "detpost")}
    plan = load_plan({"nodes": detector() | own | decoding("one", "two")}, ["nms.conf=0.02"])
    assert "person" in plan.nodes["nms"].traits.classes
    assert plan.nodes["detpost"].build().need_at("records", MIN_SCORE) == 0.02
    for node in plan.agreed_again().nodes.values():
        assert unpack_value(pack_value(node.agreed)) == plan.nodes[node.name].agreed


def test_a_model_that_is_unknown_or_differs_by_source_is_refused(tmp_path):
    with pytest.raises(GraphError, match="no node before this one says which model") as refusal:
        load_plan({"nodes": detector() | {"npu": reads(same, "make")} | decoding()})
    assert len(refusal.value.problems) == 1
    other = detector(str(zoo.detector(tmp_path / "v8.onnx", "v8")), suffix="2")
    merged = decoding(["npu", "npu2"], geometry=["pre.geometry", "pre2.geometry"])
    with pytest.raises(GraphError, match="a detpost and an nms of its own"):
        load_plan({"nodes": detector() | other | merged})


def lines(folder):
    return [json.loads(line) for line in (folder / "detections.jsonl").read_text().splitlines()]


def test_a_low_threshold_on_nms_alone_finds_what_it_finds_on_both(tmp_path):
    write = {"write": {"type": "writer", "inputs": {"detections": "nms"}}}
    graph = {"nodes": detector() | decoding() | write}
    flowdet.run(graph, ["nms.conf=0.002"], out=tmp_path / "one")
    flowdet.run(graph, ["nms.conf=0.002", "detpost.conf=0.002"], out=tmp_path / "both")
    (frame,) = lines(tmp_path / "one")
    assert [frame] == lines(tmp_path / "both")
    assert min(box["score"] for box in frame["detections"]) < 0.25


@pytest.fixture
def photo(tmp_path):
    cv2.imwrite(str(tmp_path / "big.jpg"), cv2.resize(scene(0, 0).rgb, (2560, 1920)))
    return str(tmp_path / "big.jpg")


def test_a_reduced_picture_gives_the_files_own_sizes_and_is_drawn_right(photo, tmp_path):
    def run(name, *settings):
        flowdet.run("single", [f"source={photo}", *settings], out=tmp_path / name)
        (frame,), (drawn,) = lines(tmp_path / name), (tmp_path / name / "pictures").iterdir()
        return frame, cv2.imread(str(drawn))

    (full, _), (reduced, drawn) = run("full"), run("reduced", "read.reduce_to=640")
    assert (reduced["width"], reduced["height"], drawn.shape) == (2560, 1920, (480, 640, 3))
    box = reduced["detections"][0]["box"]
    assert any(one["box"] == pytest.approx(box, abs=20) for one in full["detections"])
    left, _, right, bottom = (round(side / 4) for side in box)
    plain = cv2.resize(cv2.imread(photo), (640, 480), interpolation=cv2.INTER_AREA)
    edge = np.s_[min(bottom, 479), left:right]
    assert np.abs(drawn[edge].astype(int) - plain[edge]).mean() > 20


@pytest.mark.parametrize(
    ("between", "output", "width"),
    [
        ({"type": "clahe", "inputs": {"image": "read"}}, "between", 640),
        (reads(same, "read"), "between", 2560),
        ({"type": "tile", "inputs": {"image": "read"}}, "between.tiles", 2560),
    ],
)
def test_only_nodes_that_allow_it_get_a_reduced_picture(photo, between, output, width):
    nodes = detector(source=photo) | {"between": between}
    nodes["pre"]["inputs"]["image"] = output
    plan = load_plan({"nodes": nodes}, ["read.reduce_to=640"])
    reader = plan.nodes["read"].build()
    assert run_node(reader)[0]["image"].shape[1] == width
    assert reader.need_at("image", LONG_SIDE) == (math.inf if width == 640 else None)
    assert ("original" in plan.nodes["pre"].inputs) == (width == 640)


def test_a_functions_parameters_may_have_the_names_of_a_nodes_attributes():
    def names(self, out_dir="crops", setup=1, traits=2, node_name=3, outputs=4, _own=5):
        return [self, out_dir, setup, traits, node_name, outputs, _own]

    assert run_node(names, {"self": 0}, options={"setup": 9}) == [{"value": [0, "crops", 9, 2, 3, 4, 5]}]


@pytest.mark.parametrize("name", ["out_dir", "node_name", "source_name"])
def test_an_option_that_the_engine_would_overwrite_is_refused(name):
    clash = type("Clash", (Show,), {"__annotations__": {name: str}, name: "mine"})
    with pytest.raises(GraphError, match=f'has an option "{name}"'):
        load_plan(gauges(show=reads(clash, "a")))
