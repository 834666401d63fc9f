"""Every graph that ships, in the real engine, against the plain implementation."""

import cv2
import numpy as np
import pytest

import flowdet
from flowdet.graph.parse.shipped import shipped_graphs
from flowdet.media.synthetic.scenes import scene
from flowdet.model.files import WEIGHTS
from tests import dense, zoo
from tests.dense import Dense, assert_same_boxes
from tests.support import cli, read_lines

SIZES = [(90, 140), (200, 120), (96, 128), (90, 140), (33, 300)]


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    """Pairs of changing size, as files and as arrays."""
    root = tmp_path_factory.mktemp("pairs")
    images = [(zoo.picture(n, *size), zoo.picture(9 + n, *size, grey=True)) for n, size in enumerate(SIZES)]
    for port, column in zip(("rgb", "ir"), zip(*images, strict=True), strict=True):
        (root / port).mkdir()
        for number, image in enumerate(column):
            cv2.imwrite(root / port / f"{number}.png", image)
    return {"rgb": str(root / "rgb"), "ir": str(root / "ir")}, images


@pytest.fixture
def run(tmp_path):
    def results(graph, params, *settings, **options):
        out = tmp_path / f"run{len(list(tmp_path.glob('run*')))}"
        report = flowdet.run(graph, params={"draw": False, **params}, settings=settings, out=out, **options)
        assert report["frames"]["failed"] == 0
        return read_lines(out / "detections.jsonl")

    return results


def agree(lines, expected):
    assert sum(map(len, expected)) >= len(expected)
    for line, boxes in zip(lines, expected, strict=True):
        assert_same_boxes(line["detections"], boxes)


def test_dod_gives_the_dense_boxes_in_every_executor_and_at_any_replica_count(run):
    scenes, plain = [scene(number) for number in range(3)], Dense(WEIGHTS / "dod-n.onnx")
    inline = run("dod", {"model": "dod-n"}, frames=3, executor="inline")
    agree(inline, [plain(made.rgb, made.ir) for made in scenes])
    for settings in (
        ["read.replicas=1", "npu.replicas=1"],
        ["npu.replicas=3", "pre_*.replicas=2", "nms.replicas=2"],
    ):
        assert run("dod", {"model": "dod-n"}, "npu.threads=1", *settings, frames=3) == inline


@pytest.mark.parametrize("graph", ["dod", "single", "late-fusion", "tiled", "two-cameras", "own-node"])
def test_it_runs_with_no_arguments_and_finds_what_is_in_the_scene(graph, tmp_path):
    report = flowdet.run(graph, frames=1, out=tmp_path / "run")
    assert any("synthetic" in text for text in report["notes"])
    assert list((tmp_path / "run/pictures").glob("*.jpg"))
    line = next(line for line in read_lines(tmp_path / "run/detections.jsonl") if line["source"] != "right")
    assert (line["width"], line["height"]) == (640, 480)
    hits = [max(dense.iou_of(box, one["box"]) for one in line["detections"]) > 0.5 for box in scene(0).boxes]
    assert np.mean(hits) >= (0.1 if graph in ("single", "tiled") else 0.5)  # those two see RGB alone


@pytest.mark.parametrize(
    ("graph", "advice"), [("early-fusion", "model=VALUE"), ("cascade", "classifier=VALUE")]
)
def test_a_graph_that_needs_a_model_of_yours_names_the_param(graph, advice):
    with pytest.raises(flowdet.GraphError, match=advice):
        flowdet.run(graph)


def test_each_is_described_in_a_line():
    listed = cli("graphs").stdout
    for name, file in shipped_graphs().items():
        assert name in listed
        assert "\ndescription: " in file.read_text()


@pytest.mark.parametrize("layout", ["v5", "v8"])
def test_dod_takes_a_two_input_export_as_it_is(run, pairs, tmp_path, layout):
    model = zoo.detector(tmp_path / "m.onnx", layout, channels=(3, 3), size=None, batch="n")
    lines = run("dod", {**pairs[0], "model": model}, "size=160", "names=cat,dog", "npu.batch=3")
    agree(lines, [Dense(model, layout, 160)(*pair) for pair in pairs[1]])
    assert {one["label"] for line in lines for one in line["detections"]} <= {"cat", "dog"}


def test_single_takes_anchors_and_padding_from_the_command_line(run, pairs, tmp_path):
    model, anchors = zoo.detector(tmp_path / "m.onnx", "nhwc"), np.array(dense.ANCHORS) / 2
    text = ",".join(map(str, anchors.ravel()))
    lines = run(
        "single", {"source": pairs[0]["rgb"], "model": model}, f"anchors={text}", "pad=centre", "conf=0.3"
    )
    agree(lines, [Dense(model, "nhwc", anchors=anchors, centre=True)(rgb, conf=0.3) for rgb, _ in pairs[1]])


@pytest.mark.parametrize("channels", [4, 6])
def test_early_fusion(run, pairs, tmp_path, channels):
    model = zoo.detector(tmp_path / "m.onnx", "v8", channels=(channels,))
    agree(run("early-fusion", {**pairs[0], "model": model}), [Dense(model, "v8")(*pair) for pair in pairs[1]])


def test_late_fusion_of_two_alike_detectors_is_that_detector(run, pairs, tmp_path):
    model, grey = zoo.detector(tmp_path / "m.onnx", "v5"), pairs[0]["ir"]
    lines = run(
        "late-fusion", {"rgb": grey, "ir": grey, "rgb_model": model, "ir_model": model}, "fuse.iou=0.99"
    )
    assert any(line["detections"] for line in lines)
    for line, (_, ir) in zip(lines, pairs[1], strict=True):
        solid = [
            [one for one in boxes if dense.iou_of(one["box"], one["box"])]
            for boxes in (line["detections"], Dense(model, "v5")(ir))
        ]
        assert_same_boxes(*solid)


def test_tiles_find_objects_that_the_whole_picture_loses(run, tmp_path):
    made, image = scene(0), np.full((2400, 3200, 3), 90, np.uint8)
    image[700:1180, 900:1540] = made.rgb
    cv2.imwrite(tmp_path / "large.png", image[:1400])
    params = {"source": tmp_path / "large.png", "tile": 800}

    def found(line):
        objects = np.array(made.boxes) + [900, 700] * 2
        return [sum(dense.iou_of(box, one["box"]) > 0.6 for one in line["detections"]) for box in objects]

    (tiled,) = run("tiled", params, "size=640")
    (whole,) = run("single", {"source": params["source"]}, executor="inline")
    assert (tiled["width"], tiled["height"]) == (3200, 1400)
    assert max(found(tiled)) == 1
    assert sum(found(tiled)) > sum(found(whole))


def test_two_cameras_keep_their_own_frames(run, pairs, tmp_path):
    model, (places, images) = zoo.detector(tmp_path / "m.onnx", channels=(3, 3)), pairs
    params = {
        "left_rgb": places["rgb"],
        "left_ir": places["ir"],
        "right_rgb": places["ir"],
        "right_ir": places["ir"],
    }
    lines = run("two-cameras", {**params, "model": model}, "pre_*.replicas=2")
    agree([line for line in lines if line["source"] == "left"], [Dense(model)(*pair) for pair in images])
    agree([line for line in lines if line["source"] == "right"], [Dense(model)(ir, ir) for _, ir in images])


@pytest.mark.parametrize("batch", [1, "n"])
def test_cascade_classifies_every_box_and_passes_frames_without_any(run, pairs, tmp_path, batch):
    for number, (rgb, _) in enumerate(pairs[1][:2]):
        cv2.imwrite(tmp_path / f"{number}.png", rgb // 2 + np.uint8([[0, 0, 127], [127, 0, 0]][number]))
    cv2.imwrite(tmp_path / "2.png", np.full((96, 128, 3), 114, np.uint8))
    model, classifier = zoo.detector(tmp_path / "m.onnx", "v8"), zoo.classifier(tmp_path / "c.onnx", batch)
    params = {"source": tmp_path / "*.png", "model": model, "classifier": classifier}
    lines = run("cascade", params, "kinds=red,green,blue", "conf=0.2")
    assert [{one["kind"] for one in line["detections"]} for line in lines] == [{"red"}, {"blue"}, set()]


def test_own_node_adds_its_column(run):
    (line,) = run("own-node", {}, "zone=0,0,0.5,1", frames=1, executor="inline")
    assert line["detections"]
    for one in line["detections"]:
        assert one["inside"] == (one["box"][0] + one["box"][2] <= 640)


def test_clahe_joins_the_thermal_branch_in_a_few_lines(run, pairs, tmp_path):
    (tmp_path / "g.yaml").write_text(
        "extends: dod\nnodes:\n  clahe: {type: clahe, inputs: {image: read.ir}}\n"
        "  ir: {inputs: {image: clahe}}\n"
    )
    model, clahe = zoo.detector(tmp_path / "m.onnx", channels=(3, 3)), cv2.createCLAHE(2, (8, 8))
    lines = run(tmp_path / "g.yaml", {**pairs[0], "model": model}, executor="inline")
    agree(lines, [Dense(model)(rgb, clahe.apply(ir)) for rgb, ir in pairs[1]])


@pytest.mark.parametrize(
    ("graph", "channels", "advice"),
    [("dod", (3,), "single"), ("single", (3, 3), "dod"), ("early-fusion", (3,), "single")],
)
def test_a_model_of_another_kind_is_refused_with_the_graph_that_runs_it(tmp_path, graph, channels, advice):
    with pytest.raises(flowdet.GraphError, match=f"Run it with the graph {advice}"):
        flowdet.run(graph, params={"model": zoo.detector(tmp_path / "m.onnx", channels=channels)})


def test_check_refuses_a_reader_that_does_not_give_the_models_channels(tmp_path):
    model = zoo.detector(tmp_path / "m.onnx", "v8", channels=(4,))
    assert "[?,?,4]" in cli("check", "single", f"model={model}", status=2).stderr


def test_a_corrupt_model_is_one_message_for_the_whole_graph(tmp_path):
    (tmp_path / "m.onnx").write_bytes((WEIGHTS / "dod-n.onnx").read_bytes()[:99999])
    (line,) = cli("run", "dod", f"model={tmp_path}/m.onnx", status=2).stderr.splitlines()
    assert "m.onnx is not an ONNX model" in line


def test_mapped_tiles_give_the_boxes_of_the_whole_stack(run, pairs, tmp_path):
    params = {"source": pairs[0]["rgb"], "model": zoo.detector(tmp_path / "m.onnx", "v8"), "tile": 64}
    mapped = run("tiled", params, executor="inline")
    assert any(line["detections"] for line in mapped)
    assert mapped == run("tiled", params, "npu.map=null", executor="inline")
