"""`include`, and the detectors that ship as sub-graphs."""

from dataclasses import replace

import pytest

from flowdet import GraphError
from flowdet.graph.load import load_plan
from flowdet.graph.plan import Port

READ = "nodes:\n  read: {type: reader, options: {paths: {rgb: synthetic, ir: synthetic}}}\n"
PAIR = "include: {pair-detector: {rgb: read.rgb, ir: read.ir}}\n"
STAGES = ["pre_rgb", "make_rgb", "pre_ir", "make_ir", "npu", "detpost", "nms"]


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def written(text, *settings):
        (tmp_path / "g.yaml").write_text(text)
        return load_plan("g.yaml", settings)

    return written


def models(plan):
    return [node.options["model"] for node in plan.nodes.values() if "model" in node.options]


def test_one_entry_gives_the_nodes_of_dod_and_its_params(load):
    plan = load(f"params: {{model: dod-n}}\n{PAIR}{READ}  npu: {{replicas: 2}}\n", "conf=0.4")
    dod = load_plan("dod", ["model=dod-n", "conf=0.4", "npu.replicas=2"])
    assert list(plan.nodes) == ["read", *STAGES]
    for name in STAGES:  # The needs differ, as only in dod does a node read the detections.
        assert replace(plan.nodes[name], agreed={}) == replace(dod.nodes[name], agreed={})
    assert (models(plan), plan.nodes["nms"].options["conf"]) == (["dod-n"] * 3, 0.4)


def test_a_detector_of_either_kind_is_also_a_type_of_node(load):
    plan = load(
        READ + "  a: {type: pair-detector, inputs: {rgb: read.rgb, ir: read.ir}, options: {model: dod-n}}\n"
        "  b: {type: detector, inputs: {image: read.ir}, options: {model: dod-n-ir}}\n"
        "  out: {type: results, inputs: {detections: a.detections, geometry: b.geometry, ir: read.ir}}\n"
    )
    assert [name for name in plan.nodes if name.endswith("_a")] == [f"{name}_a" for name in STAGES]
    assert models(plan) == ["dod-n"] * 3 + ["dod-n-ir"] * 2
    assert plan.nodes["write_out"].inputs == {
        "detections": (Port("nms_a", "detections"),),
        "geometry": (Port("pre_b", "geometry"),),
    }


def test_a_file_is_included_from_beside_the_graph_and_its_nodes_can_be_removed(load, tmp_path):
    (tmp_path / "two.yaml").write_text(
        "params: {ms: 1}\ninputs: [value]\nnodes:\n"
        "  one: {type: delay, inputs: {value: inputs.value}, options: {ms: '${ms}'}}\n"
        "  two: {type: delay, inputs: {value: one}}\n"
    )
    plan = load(f"include: {{two.yaml: {{value: read.ir}}}}\n{READ}  two: null\n", "ms=7")
    assert (list(plan.nodes), plan.nodes["one"].options) == (["read", "one"], {"ms": 7})


def test_an_include_does_not_reset_what_the_graph_inherits(load, tmp_path):
    (tmp_path / "base.yaml").write_text("params: {conf: 0.7}\n" + READ)
    assert load("extends: base.yaml\n" + PAIR).nodes["nms"].options["conf"] == 0.7


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (PAIR.replace("detector", "detectr"), 'Did you mean "pair-detector"?'),
        (PAIR.replace("ir:", "irr:"), 'Did you mean "ir"?'),
        (PAIR.replace("read.ir", "read.it"), '"read" has no such output'),
        (PAIR.replace("}}", "}, detector: {image: read.ir}}"), 'has a node "npu", and so has this graph'),
        (PAIR.replace(", ir: read.ir", ""), 'node "pre_ir" needs the input "image"'),
        (PAIR.replace("}}", "}, results: {detections: nms}}"), "nothing to draw on"),
        ("include: [detector]\n", "must be a mapping"),
        ("include: {g.yaml: {}}\n", "Is it a circle?"),
    ],
)
def test_a_wrong_include_is_refused_at_its_line(load, text, words):
    with pytest.raises(GraphError) as refusal:
        load(text + READ)
    assert refusal.value.problems[0].startswith("g.yaml:1: ")
    assert words in refusal.value.problems[0]


def test_includes_that_multiply_are_refused(load, tmp_path):
    for level in range(12):
        names = ", ".join(f"{'./' * n}s{level + 1}.yaml: null" for n in range(9))
        (tmp_path / f"s{level}.yaml").write_text(f"include: {{{names}}}")
    (tmp_path / "s12.yaml").write_text("params: {}")
    with pytest.raises(GraphError, match="2000 files"):
        load("include: {s0.yaml: null}")
