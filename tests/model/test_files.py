"""Models whose weights lie in a second file."""

import os

import onnx
import pytest

import flowdet
from flowdet import FlowdetError
from flowdet.model.files import find
from flowdet.nodes import Npu, Preprocess
from tests import zoo
from tests.dense import Dense, assert_same_boxes


@pytest.fixture
def split(tmp_path):
    file, weights = tmp_path / "m.onnx", tmp_path / "m.onnx.data"
    whole = onnx.load(zoo.detector(tmp_path / "whole.onnx"))
    onnx.save(whole, file, save_as_external_data=True, location=weights.name)
    return file, weights


def as_a_hub_keeps_them(file, weights, folder):
    for number, path in enumerate((file, weights)):
        path.rename(path.with_name(f"blob{number}"))
        (folder / path.name).symlink_to(f"../blob{number}")


def hard_linked(*paths):
    for path in paths[:2]:
        os.link(path, paths[2] / path.name)


def only_the_model_linked(file, weights, folder):
    (folder / file.name).symlink_to(file)


def only_the_weights_linked(file, weights, folder):
    file.rename(folder / file.name)
    (folder / weights.name).symlink_to(weights)


@pytest.mark.parametrize(
    "link", [as_a_hub_keeps_them, hard_linked, only_the_model_linked, only_the_weights_linked]
)
def test_links_are_followed(tmp_path, split, link):
    (folder := tmp_path / "snapshot").mkdir()
    link(*split, folder)
    whole = tmp_path / "whole.onnx"
    assert find(folder / "m.onnx").load() == find(whole).load()
    assert_same_boxes(zoo.through_nodes(folder / "m.onnx", zoo.picture()), Dense(whole)(zoo.picture()))


def test_the_weights_are_part_of_the_key(split):
    file, weights = split
    before = find(file).key
    weights.write_bytes(bytes(4) + weights.read_bytes()[4:])
    assert find(file).key != before


def test_a_rewritten_file_gets_a_new_key_where_ctime_is_the_time_of_creation(split, monkeypatch):
    monkeypatch.setattr(os.stat_result, "st_ctime", 0)
    monkeypatch.setattr(os.stat_result, "st_ctime_ns", 0)
    test_the_weights_are_part_of_the_key(split)


@pytest.mark.parametrize("node", ["npu", "classifier"])
def test_a_run_is_not_resumed_with_other_weights(tmp_path, split, node):
    classifier, weights = tmp_path / "c.onnx", split[1] if node == "npu" else tmp_path / "c.data"
    whole = onnx.load(zoo.classifier(classifier))
    onnx.save(whole, classifier, save_as_external_data=True, location="c.data", size_threshold=0)
    params = {"model": str(split[0]), "classifier": str(classifier), "draw": False}
    flowdet.run("cascade", params, tmp_path / "out", frames=1, executor="inline")
    weights.write_bytes(bytes(4) + weights.read_bytes()[4:])
    with pytest.raises(flowdet.GraphError, match=f'the model of node "{node}" changed'):
        flowdet.run("cascade", params, tmp_path / "out", frames=2, executor="inline", resume=True)


def test_weights_of_a_constant_inside_a_branch_are_read(tmp_path):
    branch = "branch () => (float[1] z) {z = Constant<value = float[1] {0}>()}"
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 13]> g (bool x) => (float[1] y)'
        f"{{y = If<then_branch = {branch}, else_branch = {branch}>(x)}}"
    )
    constant = model.graph.node[0].attribute[0].g.node[0].attribute[0].t
    constant.ClearField("float_data")
    constant.raw_data = b"1234"
    onnx.save(
        model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0, convert_attribute=True
    )
    assert b"1234" not in (tmp_path / "m.onnx").read_bytes()
    assert (
        find(tmp_path / "m.onnx").load().graph.node[0].attribute[0].g.node[0].attribute[0].t.raw_data
        == b"1234"
    )


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (os.unlink, r'"m\.onnx\.data", which is not beside it'),
        (lambda weights: os.truncate(weights, 100), r"m\.onnx\.data does not hold .* cut short"),
        (lambda weights: os.truncate(weights, 2**31), "over 2 GB"),
    ],
)
def test_weights_that_will_not_do_are_named(split, spoil, message):
    spoil(split[1])
    with pytest.raises(FlowdetError, match=message):
        find(split[0]).load()


@pytest.mark.parametrize("absolute", [False, True])
def test_a_model_cannot_name_a_file_outside_its_folder(tmp_path, split, absolute):
    model = onnx.load(split[0], load_external_data=False)
    for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
        if entry.key == "location":
            entry.value = str(split[1]) if absolute else f"../{split[1].name}"
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner/m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(FlowdetError, match="outside its folder"):
        find(tmp_path / "inner/m.onnx")


def test_model_nodes_state_their_separate_weights(tmp_path):
    file = tmp_path / "split.onnx"
    whole = onnx.load(zoo.detector(tmp_path / "whole.onnx"))
    onnx.save(whole, file, save_as_external_data=True, location="split.data", size_threshold=0)
    for node in (Npu, Preprocess):
        assert node(model=str(file)).traits.extra_files == {tmp_path / "split.data": tmp_path / "split.data"}
        assert node(model="auto").traits.extra_files == {}
