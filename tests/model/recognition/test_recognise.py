"""Each kind of export, through the five nodes, against the plain implementation on the file as it is."""

import cv2
import numpy as np
import onnx
import pytest

from flowdet import FlowdetError, Frame, OptionError
from flowdet.detection.stack import Stack
from flowdet.model.detector import open_detector
from tests import zoo
from tests.dense import Dense, assert_same_boxes
from tests.zoo import picture, through_nodes

OWN_ANCHORS = [[(5, 9), (12.5, 7)], [(20, 31), (40, 22)], [(50, 80), (90, 60)]]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "model.onnx"


def agree(file, layout, *images, size=None, anchors=None, options=None, **tolerance):
    expected = Dense(file, layout, size or 640, anchors or zoo.ANCHORS)(*images)
    assert len(expected) >= 5
    assert_same_boxes(through_nodes(file, *images, size=size, **(options or {})), expected, **tolerance)


@pytest.mark.parametrize("size", [(96, 128), None], ids=["fixed", "dynamic"])
@pytest.mark.parametrize("channels", [(3,), (3, 3)], ids=["one", "two"])
@pytest.mark.parametrize("layout", zoo.LAYOUTS)
def test_every_layout_gives_the_plain_boxes(file, layout, channels, size):
    zoo.detector(file, layout, channels=channels, size=size)
    agree(file, layout, *[picture(0), picture(1, grey=True)][: len(channels)], size=None if size else 160)


@pytest.mark.parametrize("layout", zoo.LAYOUTS)
def test_float16_gives_them_to_its_own_rounding(file, layout):
    zoo.detector(file, layout, dtype="f2")
    assert open_detector(file).facts.precision == "float16"
    agree(file, layout, picture(), pixels=1, score=0.01, spare=2)


@pytest.mark.parametrize(
    "options", [{"batch": 3}, {"batch": "n"}, {"opset": 11}, {"channels": (3, 1)}], ids=str
)
def test_odd_batches_opsets_and_a_grey_input_work(file, options):
    zoo.detector(file, "v5", **options)
    agree(file, "v5", *[picture(0), picture(1, grey=True)][: len(options.get("channels", [3]))])


@pytest.mark.parametrize("channels", [4, 6])
@pytest.mark.parametrize("grey", [True, False])
def test_one_input_of_four_or_six_channels(file, channels, grey):
    zoo.detector(file, "v8", channels=(channels,))
    rgb, ir = picture(0), picture(1, grey=grey)
    stacked = Stack(model=str(file)).process(Frame(), rgb=rgb, ir=ir)["image"]
    ir = cv2.cvtColor(ir, cv2.COLOR_BGR2GRAY) if channels == 4 and not grey else ir
    expected = Dense(file, "v8")(rgb, ir)
    assert expected
    assert_same_boxes(through_nodes(file, stacked), expected)


@pytest.mark.parametrize(
    ("shape", "size", "metadata", "family"),
    [
        ((252, 85), 64, {}, "yolov5"),  # 85 is also the cells of four strides
        ((84, 84), 64, {}, "yolov8"),
        ((25200, 6), 640, {}, "yolov5"),
        ((300, 6), 640, {}, "yolov10"),
        ((300, 6), (192, 320), {}, "yolov10"),  # 300 is also the cells of two strides
        ((1000, 7), 640, {"names": zoo.NAMES}, "yolov5"),
        ((6, 1000), 640, {"names": zoo.NAMES}, "yolov8"),
        ((1000, 7), 640, {}, None),
    ],
)
def test_tables_whose_shape_could_mislead(file, shape, size, metadata, family):
    random = np.random.default_rng(0)
    table = random.uniform(0, 0.1, shape[::-1] if family == "yolov8" else shape)
    table[:, :4] = random.uniform(1, 60, (len(table), 4))
    if family == "yolov10":
        table[:, 2:4], table[:, 5] = table[:, :2] + 9, 1
    b = zoo.Builder()
    nothing = b.op("Mul", b.op("ReduceMean", "x", keepdims=0), 0.0)
    output = b.op("Add", (table.T if family == "yolov8" else table)[None], nothing)
    b.save(file, {"x": [1, 3, *np.broadcast_to(size, 2).tolist()]}, [output], metadata)
    if family:
        assert open_detector(file).facts.family == family
    else:
        with pytest.raises(OptionError, match="can be read in 2 ways"):
            open_detector(file)


def test_heads_may_come_in_any_order(file):
    expected = Dense(zoo.detector(file))(picture())
    model = onnx.load(file)
    model.graph.output.reverse()
    onnx.save(model, file)
    assert_same_boxes(through_nodes(file, picture()), expected)


def test_a_decoded_export_loses_its_tail_and_yields_its_anchors(file, caplog):
    facts = open_detector(zoo.detector(file, "v5", anchors=OWN_ANCHORS)).facts
    assert (facts.exported_as, facts.family) == ("yolov5", "yolov5-raw")
    assert np.array_equal(facts.decoder.anchors, np.reshape(OWN_ANCHORS, (3, 4)))
    agree(file, "v5", picture())
    assert "anchors" not in caplog.text


def test_a_tail_that_decodes_in_another_way_is_kept(file):
    model = onnx.load(zoo.detector(file, "v5"))
    next(op for op in model.graph.node if op.op_type == "Sub").op_type = "Add"
    onnx.save(model, file)
    assert open_detector(file).facts.family == "yolov5"
    agree(file, "v5", picture())


def test_anchors_come_from_metadata_or_the_user_and_defaults_are_announced(tmp_path, caplog):
    stating = zoo.detector(tmp_path / "a.onnx", anchors=OWN_ANCHORS, names=zoo.NAMES)
    with pytest.raises(OptionError, match="states no anchors"):
        through_nodes(stating, picture())
    with pytest.raises(OptionError, match="needs 12 numbers, not 18"):
        through_nodes(stating, picture(), anchors=zoo.ANCHORS)
    agree(stating, "raw", picture(), anchors=OWN_ANCHORS, options={"anchors": OWN_ANCHORS})
    model = onnx.load(stating)
    model.metadata_props.add(key="anchors", value=repr(OWN_ANCHORS))
    onnx.save(model, stating)
    agree(stating, "raw", picture(), anchors=OWN_ANCHORS)
    assert "assumed" not in caplog.text
    through_nodes(zoo.detector(tmp_path / "b.onnx"), picture())
    assert "default anchors are assumed" in caplog.text


@pytest.mark.parametrize("names", [zoo.NAMES, {1: "dog", 0: "cat"}])
def test_names_and_size_come_from_metadata(file, names, caplog):
    zoo.detector(file, "v8", size=None, names=names, imgsz=[160, 160])
    found = through_nodes(file, picture())
    assert found["label"] == [zoo.NAMES[kind] for kind in found["class"]]
    assert_same_boxes(found, Dense(file, "v8", 160)(picture()))
    assert not caplog.text


def test_names_come_from_the_user_or_are_numbers(file, tmp_path, caplog):
    zoo.detector(file, "v8")
    assert set(through_nodes(file, picture(), conf=0.05)["label"]) == {"0", "1"}
    assert "states no class names" in caplog.text
    (tmp_path / "names.txt").write_bytes(b"\xef\xbb\xbfa b\r\nc\r\n")
    (tmp_path / "data.yaml").write_text("names: [a b, c]")
    for names in (["a b", "c"], [str(tmp_path / "names.txt")], [str(tmp_path / "data.yaml")]):
        assert set(through_nodes(file, picture(), conf=0.05, names=names)["label"]) == {"a b", "c"}
    with pytest.raises(OptionError, match="has 2 classes, but 80 names"):
        through_nodes(file, picture(), names=["coco"])


def test_a_layout_that_could_be_two_things_asks_for_the_family(file):
    zoo.detector(file, "yolox-decoded")
    with pytest.raises(OptionError, match="family=yolox-decoded"):
        open_detector(file)
    agree(file, "yolox-decoded", picture(), options={"family": "yolox-decoded"})


def test_models_that_are_no_detectors_are_refused(file):
    with pytest.raises(FlowdetError, match=r"gives \[1,3\], which is no detector"):
        open_detector(zoo.classifier(file))
    with pytest.raises(FlowdetError, match="takes int32"):
        open_detector(zoo.classifier(file, dtype="i4"))
    with pytest.raises(FlowdetError, match='"obb" model'):
        open_detector(zoo.detector(file, "v8", task="obb"))


def test_a_fixed_model_refuses_another_size(file):
    with pytest.raises(OptionError, match="takes only 128x96"):
        through_nodes(zoo.detector(file), picture(), size=320)


@pytest.mark.parametrize(("name", "layout"), [("yolov5n.onnx", "v5"), ("yolox_nano.onnx", "yolox")])
def test_outside_models_give_the_plain_boxes_on_real_pictures(data, name, layout):
    model, total = data / "models" / name, 0
    plain = Dense(model, layout)
    for path in sorted((data / "street/rgb/val").iterdir())[::19]:
        image = cv2.imread(str(path))
        expected = plain(image)
        total += len(expected)
        # yolov5n.onnx rounds its own table to float16: half a pixel.
        assert_same_boxes(through_nodes(model, image), expected, pixels=0.6, score=0.005)
    assert total >= 5
