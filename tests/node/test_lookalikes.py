"""A user's subclass or wrapper of each built-in, under another name, is treated as the built-in is."""

import contextlib
import json
import sys
from pathlib import Path

import numpy as np
import pytest

import flowdet
from flowdet.api.running import Run
from flowdet.cluster import job
from flowdet.cluster.split import Split
from flowdet.dashboard.view import Viewer, with_view
from flowdet.engine.executors.inline import InlineExecutor
from flowdet.graph.load import load_plan
from flowdet.media.synthetic.scenes import NAMES, scene
from flowdet.nodes import BUILT_IN
from flowdet.profiling.simulation.timing_files import timings_for
from flowdet.profiling.tuning.profiled_run import Profiling
from flowdet.workshop.evaluation.scored_run import Evaluation
from flowdet.workshop.graph_inputs import GraphFrames
from tests import zoo
from tests.cluster.namespaces import Machine
from tests.media.pictures import save
from tests.support import need

LOOKALIKES = Path(__file__).with_name("lookalikes.py")
KINDS = ("Subclassed", "Wrapped")
# name: (type, inputs, options)
NODES = {
    "read": ("reader", {}, {"paths": {"day": "data.yaml"}, "split": "test", "reduce_to": 640}),
    "grey": ("clahe", {"image": "read.day"}, {}),
    "both": ("stack", {"rgb": "read.day", "ir": "grey"}, {}),
    "cut": ("tile", {"image": "read.day"}, {}),
    "pre": ("preprocess", {"image": "cut.tiles"}, {"model": "dod-n-rgb", "size": 320}),
    "make": ("imgmake", {"image": "pre.image"}, {}),
    "net": ("npu", {"image": "make"}, {"model": "dod-n-rgb"}),
    "cells": ("detpost", {"heads": "net"}, {"model": "dod-n-rgb"}),
    "boxes": (
        "nms",
        {"records": "cells", "geometry": "pre.geometry"},
        {"model": "dod-n-rgb", "names": ["names.txt"]},
    ),
    "whole": ("merge", {"detections": "boxes", "places": "cut.places"}, {}),
    "fused": ("fuse", {"rgb": "whole"}, {}),
    "crops": ("crop", {"image": "read.day", "detections": "fused"}, {"model": "kinds.onnx"}),
    "scores": ("onnx", {"input": "crops"}, {"model": "kinds.onnx"}),
    "kinds": ("classify", {"detections": "fused", "scores": "scores"}, {}),
    "save": (
        "writer",
        {"detections": "kinds", "geometry": "cut.size"},
        {"folder": "found", "formats": ["csv"]},
    ),
    "follow": ("track", {"detections": "kinds"}, {}),
    "watch": (
        "zones",
        {"detections": "follow", "geometry": "cut.size"},
        {"zones": {"a": {"line": [0, 0, 1, 1]}}},
    ),
    "send": ("publish", {"detections": "kinds"}, {"address": "ipc://published"}),
    "paint": ("draw", {"detections": "fused", "rgb": "read.day"}, {}),
    "film": ("video", {"picture": "paint"}, {}),
    "again": ("replay", {}, {"paths": {"value": "taped/recordings/tape.rec"}}),
    "hold": ("delay", {"value": "again"}, {"ms": 3}),
    "tape": ("record", {"value": "hold"}, {}),
}

# The others, by their names in the graph site.
SITE = {"read": "camera", "motion": "motion", "hold": "hold", "clips": "clips", "notify": "notify"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two labelled pictures, and the graph as built-in.yaml, Subclassed.yaml and Wrapped.yaml."""
    folder = tmp_path_factory.mktemp("lookalikes")
    for number in range(2):
        made = scene(2 * number)
        save(folder / f"images/{number}.png", made.rgb)
        boxes = np.hstack(
            [(made.boxes[:, :2] + made.boxes[:, 2:]) / 2, made.boxes[:, 2:] - made.boxes[:, :2]]
        )
        np.savetxt(folder / f"images/{number}.txt", np.column_stack([made.classes, boxes / ([640, 480] * 2)]))
    (folder / "data.yaml").write_text(f"test: images\nnames: {list(NAMES)}")
    (folder / "names.txt").write_text("\n".join(NAMES))
    zoo.classifier(folder / "kinds.onnx")

    def numbers():
        yield from range(2)

    taping = flowdet.Graph()
    taping.add("numbers", numbers)
    taping.add("tape", "record", inputs={"value": "numbers"})
    flowdet.run(taping, out=folder / "taped", executor="inline")
    for kind in ("built-in", *KINDS):
        nodes = {
            name: {"type": type_of(kind, built_in), "inputs": inputs, "options": options}
            for name, (built_in, inputs, options) in NODES.items()
        }
        (folder / f"{kind}.yaml").write_text(json.dumps({"version": 1, "nodes": nodes}, indent=1))
    return folder


def type_of(kind, built_in):
    return built_in if kind == "built-in" else f"{LOOKALIKES}:{kind}{BUILT_IN[built_in].partition(':')[2]}"


@pytest.fixture(autouse=True)
def in_the_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


def alike(observe):
    """What is observed of the built-in graph, once it has been seen of the other two as well."""
    expected = observe("built-in")
    for kind in KINDS:
        assert observe(kind) == expected, kind
    return expected


def test_the_graph_has_every_built_in():
    assert {built_in for built_in, _, _ in NODES.values()} | set(SITE.values()) == set(BUILT_IN)


def test_a_site(tmp_path):
    def written(kind):
        nodes = {name: {"type": type_of(kind, built_in)} for name, built_in in SITE.items()}
        nodes["read"]["options"] = {"ir": "synthetic", "count": 18}  # a new type drops the old one's
        settings = ["read.each={gate: {}}", "notify.url=null"]
        flowdet.run(
            {"extends": "site", "nodes": nodes}, settings=settings, out=tmp_path / kind, executor="inline"
        )
        return sorted(path.name for path in (tmp_path / kind).glob("clips/*"))

    assert len(alike(written)) == 4


def test_eval(tmp_path):
    def metrics(kind):
        evaluation = Evaluation(load_plan(f"{kind}.yaml"), [], "data.yaml")
        report = Run(evaluation.plan, InlineExecutor(), tmp_path / kind).execute()
        return evaluation.finish(tmp_path / kind, report) | {"fps": None, "ran": list(report["nodes"])}

    found = alike(metrics)
    assert found["map50"] > 0 and found["thresholds"].keys() == {"cells", "boxes", "fused"}
    assert set(NODES) - set(found["ran"]) == {"paint", "film"}


@pytest.mark.parametrize(
    ("settings", "shown"), [([], "rgb"), (["paint.when=false", "film.when=false"], "geometry")]
)
def test_the_dashboards_view(settings, shown):
    def inputs(kind):
        return with_view(load_plan(f"{kind}.yaml", settings), Viewer(), True).nodes["dashboard"].inputs

    assert shown in alike(inputs)


def test_the_profile_and_timings(tmp_path):
    (tmp_path / "times.yaml").write_text(json.dumps({"nodes": {name: 1 for name in NODES if name != "hold"}}))

    def profile(kind):
        plan, profiling = load_plan(f"{kind}.yaml"), Profiling()
        run = Run(plan, InlineExecutor(), tmp_path / kind, trace=True)
        report = run.execute([profiling])
        assert profiling.summary(run)["nodes"].keys() == NODES.keys()
        edges = {(edge["from"], edge["to"]): edge["frames"] for edge in report["edges"]}
        batching = [name for name, node in plan.nodes.items() if node.can_batch]
        return edges, batching, timings_for(plan, [str(tmp_path / "times.yaml")])[0].nodes["hold"].ms

    edges, batching, held_ms = alike(profile)
    assert set(edges.values()) == {2} and "net" in batching and held_ms == 3


def test_the_model_commands():
    def tensors(kind):
        with contextlib.closing(GraphFrames(load_plan(f"{kind}.yaml"))) as frames:
            return [sample.tensors[0].tobytes() for sample in frames]

    assert len(set(alike(tensors))) == 2


def test_what_a_cluster_is_sent(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])

    def sent(kind):
        plan = job.unpack(job.pack(Split(load_plan(f"{kind}.yaml"))), tmp_path)
        return {name: node.options for name, node in plan.nodes.items()}

    options = alike(sent)
    assert set(NODES) - set(options) == {"save", "follow", "watch", "send", "tape"} and options["boxes"][
        "names"
    ] == list(NAMES)


ON_RAY = """
import sys, flowdet
from flowdet.cluster.connection import connected

with connected():
    for kind in sys.argv[1:]:
        flowdet.run(f"{kind}.yaml", settings=["*.threads=1"], out=f"ray-{kind}", executor="ray")
"""


@pytest.mark.xdist_group("ray")
def test_a_ray_run(folder, tmp_path):
    need("ray")
    with contextlib.ExitStack() as stack:
        machine = Machine(tmp_path / "home")
        stack.callback(machine.kill)
        del machine.environment["RAY_AUTH_TOKEN"]
        machine.run(sys.executable, "-c", ON_RAY, *KINDS, cwd=folder)
    flowdet.run("built-in.yaml", settings=["*.threads=1"], out="ray-built-in", executor="inline")

    def written(kind):
        out = Path(f"ray-{kind}")
        return (out / "found/detections.csv").read_text(), sorted(p.name for p in out.glob("pictures/*"))

    rows, pictures = alike(written)
    assert len(rows.splitlines()) > 2 and len(pictures) == 2
