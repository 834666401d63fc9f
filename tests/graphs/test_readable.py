"""What makes the shipped graphs easy to read and to copy. They repeat each other, so they must not drift."""

import shutil

import pytest
import yaml

from flowdet.files.yaml_tree import read_file
from flowdet.graph.load import load_plan
from flowdet.graph.parse.shipped import FOLDER, shipped_graphs, shipped_parts
from tests import zoo
from tests.test_docs import PAGES, blocks

FILES = shipped_graphs() | shipped_parts()
PAIR_NODES = ["pre_rgb", "make_rgb", "pre_ir", "make_ir", "npu", "detpost", "nms"]


def files_named_in(name):
    graph = yaml.safe_load(FILES[name].read_text())
    types = {node.get("type") for node in graph["nodes"].values()}
    return {graph.get("extends"), *graph.get("include", ()), *(types & FILES.keys())} - {None}


@pytest.mark.parametrize("name", FILES)
def test_a_graph_and_one_part_are_all_that_one_opens(name):
    named = files_named_in(name)
    assert len(named) <= 1 and named <= shipped_parts().keys()
    assert not any(map(files_named_in, named))


def test_another_parser_reads_the_same_from_every_shipped_file():
    files = sorted(FOLDER.rglob("*.yaml"))
    assert len(files) > len(FILES)
    for file in files:
        assert yaml.safe_load(file.read_text()) == read_file(file, []).plain(), file


def test_another_parser_loads_every_example_in_the_docs():
    examples = [body for page in PAGES for language, body in blocks(page) if language == "yaml"]
    assert examples
    for example in examples:
        assert yaml.safe_load(example), example


@pytest.mark.parametrize("name", shipped_graphs())
def test_a_copy_plans_as_the_original_does(name, tmp_path):
    params = {}
    if name == "cascade":
        params["classifier"] = zoo.classifier(tmp_path / "c.onnx", "n")
    if name == "early-fusion":
        params["model"] = zoo.detector(tmp_path / "m.onnx", "v8", channels=(4,))
    for file in (FILES[name], *FOLDER.glob("*.py")):
        shutil.copy(file, tmp_path)
    original, copy = (load_plan(graph, params=params) for graph in (name, tmp_path / FILES[name].name))
    assert copy.to_yaml().replace(str(tmp_path), "") == (
        original.to_yaml().replace(str(tmp_path), "").replace(str(FOLDER), "")
    )


@pytest.mark.parametrize("name", ["own-node", "live", "site", "two-cameras", "board-4-imagemake"])
def test_the_pair_graphs_detect_as_dod_does(name):
    def detector(graph):
        nodes = load_plan(graph).nodes
        nodes["npu"].options.pop("fill_in", None)  # which changes no result
        return [(nodes[one].type, nodes[one].options, nodes[one].device) for one in PAIR_NODES]

    assert detector(name) == detector("dod")


def test_the_parts_together_are_dod():
    pictures = {"rgb": "read.rgb", "ir": "read.ir"}
    results = {"detections": "nms", "geometry": "pre_rgb.geometry", **pictures}
    dod = yaml.safe_load(FILES["dod"].read_text())
    graph = {
        "params": {"rgb": "synthetic", "ir": "synthetic"},
        "include": {"pair-detector": pictures, "results": results},
        "nodes": {"read": dod["nodes"]["read"]},
    }
    assert load_plan(graph).nodes == load_plan("dod").nodes
