"""Layouts that several makers share, which only the network or its ports' names tell apart."""

from dataclasses import replace

import numpy as np
import pytest

from flowdet import FlowdetError, OptionError
from flowdet.detection.nms import Nms
from flowdet.model.detector import open_detector
from flowdet.model.families import TrialRun
from flowdet.model.families.base import FirstLayer
from flowdet.model.families.detr import Detr, DetrImageNet
from flowdet.model.families.yolo_nas import YoloNasFlat
from flowdet.model.families.yolov7_end2end import YoloV7EndToEnd
from flowdet.model.names import COCO
from flowdet.model.recognition.first_layer import first_layer
from tests import planted as plants
from tests import zoo
from tests.dense import assert_same_boxes
from tests.planted import EXPORTS, PICTURE, expected, planted
from tests.zoo import through_nodes

SIZE = (96, 160)
BGR_255, RGB_255 = (np.array(plants.BGR, float), False), (plants.RGB * 255, True)


@pytest.fixture
def plant(tmp_path, monkeypatch):
    def plant(outputs, feed=plants.YOLO, **options):
        monkeypatch.setitem(EXPORTS, "own", (None, feed, {}, outputs))
        return planted(tmp_path / "model.onnx", "own", size=SIZE, **options)

    return plant


def stem(mean, deviation, then=None, kernel=3, stride=2):
    """A first layer whose batch normalisation has seen pictures of that mean and deviation."""

    def network(b, x):
        weights = b.random.normal(size=(8, 3, kernel, kernel)) / (kernel * deviation)
        bias = 0.1 - mean * weights.sum(axis=(1, 2, 3))
        x = b.op("Relu", b.op("Conv", x, weights, bias, kernel_shape=[kernel] * 2, strides=[stride] * 2))
        return then(b, x) if then else x

    return network


def group_norm(b, x):
    return b.op("InstanceNormalization", x, np.ones(8), np.zeros(8))


UNIT, BYTES, CENTRED = (0.45, 0.25), (114, 60), (-0.2, 1)


def dets_and_labels(scene):
    rows = scene.labelled()[scene.shortlist(20)]
    return [rows[:, :5], rows[:, 5].astype(int)]


def logits_and_boxes(scene):
    return plants.queries(scene, plants.logit(scene.scores), plants.centred(scene.shares()))


def tensorflow(scene):
    rows, order = scene.labelled()[scene.shortlist(20)], scene.shortlist(20)
    return [scene.shares()[order][:, [1, 0, 3, 2]], rows[:, 5] + 1, rows[:, 4], np.array(20.0)]


@pytest.mark.parametrize(
    ("family", "feed", "network"),
    [
        ("mmdet", plants.IMAGENET, stem(*CENTRED)),
        ("mmdet", plants.IMAGENET, stem(*UNIT, kernel=7)),
        ("mmdet-rtmdet", plants.IMAGENET_BGR, stem(*CENTRED, lambda b, x: b.op("HardSigmoid", x))),
        ("mmdet-yolox", BGR_255, stem(*BYTES)),
        ("mmyolo", plants.YOLO, stem(*UNIT)),
    ],
)
def test_mmdetections_models_are_fed_as_their_networks_show(plant, family, feed, network, caplog):
    file = plant(dets_and_labels, feed, network=network)
    assert open_detector(file).facts.family == family
    in_the_corner = plants.SHARES * np.tile(SIZE[::-1], 2) * PICTURE.shape[1] / SIZE[1]
    boxes = expected("v8", size=SIZE)
    if family != "mmyolo":
        boxes = [row | {"box": box} for row, box in zip(boxes, in_the_corner, strict=True)]
    assert_same_boxes(through_nodes(file, PICTURE), boxes, pixels=0.1)
    Nms(model=str(file)).preflight()
    assert f"It looks like family={family}," in caplog.text


def test_mmdetection_is_asked_about_where_its_network_shows_nothing(plant):
    with pytest.raises(OptionError, match=r"(?s)4 ways.*=mmdet:.*=mmdet-rtmdet:.*=mmdet-yolox:.*=mmyolo:"):
        open_detector(plant(dets_and_labels))


@pytest.mark.parametrize("outputs", [logits_and_boxes, lambda s: plants.three_outputs(s, s.shares())])
@pytest.mark.parametrize(
    ("feed", "network"),
    [
        (plants.IMAGENET, stem(*UNIT, kernel=16, stride=16)),  # DINOv3
        (plants.IMAGENET, stem(*UNIT, group_norm)),  # Deformable DETR
        (plants.IMAGENET, stem(*CENTRED)),
        (plants.STRETCHED, stem(*UNIT)),
        # It normalises its pictures itself, before a vision transformer.
        (plants.STRETCHED, lambda b, x: stem(0, 1, kernel=16, stride=16)(b, b.op("Sub", x, 0.45))),
    ],
)
def test_a_detr_is_normalised_as_its_network_shows(plant, outputs, feed, network):
    file = plant(outputs, feed, network=network)
    assert_same_boxes(through_nodes(file, PICTURE), expected("own", size=SIZE), pixels=0.1)


def test_an_rt_detr_is_not_normalised_though_its_backbone_comes_from_imagenet():
    layer, rows = FirstLayer(values="centred"), logits_and_boxes(plants.Scene(SIZE, 3, False))
    trial = TrialRun(size=SIZE, outputs=dict(zip("ab", rows, strict=True)), first_layer=lambda: layer)
    for operators, families in (({"TopK", "GridSample"}, [Detr]), ({"TopK"}, [Detr, DetrImageNet])):
        trial = replace(trial, operators=frozenset(operators))
        assert [cls for cls in (Detr, DetrImageNet) if any(cls.recognise(trial))] == families


def test_a_detr_that_shows_nothing_says_how_it_is_fed(plant, caplog):
    Nms(model=str(plant(logits_and_boxes))).preflight()
    assert "else detr-imagenet" in caplog.text


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("detectors/yolov8n_int8", "0 to 1"),
        ("detectors/deimv2_atto", "0 to 1"),
        ("detectors/nanodet_m_320", "centred"),
        ("detectors/picodet_s_320", "centred"),
        ("models/yolox_nano", "0 to 255"),
    ],
)
def test_a_trained_first_layer_shows_its_pictures_values(data, name, values):
    detector = open_detector(data / f"{name}.onnx")
    assert first_layer(detector.load(), detector.facts, detector.facts.input_size()).values == values


@pytest.mark.parametrize(("spare", "labels"), [(0, "background a b c"), (3, "a b c background")])
def test_rf_detrs_spare_class_is_found_at_either_end(plant, spare, labels):
    def outputs(scene):
        logits, boxes = logits_and_boxes(scene)
        return [boxes, np.insert(logits, spare, -12, axis=1)]

    assert Nms(model=str(plant(outputs)), names=list("abc")).labels == labels.split()


def test_a_spare_class_that_does_not_show_is_asked_about():
    with pytest.raises(OptionError, match='Add the name "background"'):
        Detr(heads=(), classes=3, scores="sigmoid").placed_names(["a", "b"], "model.onnx")


def test_corners_and_scores_apart_are_yolo_nas_only_if_it_takes_0_to_1(plant):
    def outputs(scene):
        return [scene.box, scene.scores]

    file = plant(outputs, network=stem(*UNIT))
    assert_same_boxes(through_nodes(file, PICTURE), expected("own", size=SIZE), pixels=0.1)
    with pytest.raises(FlowdetError, match=r"do:\n  family=yolov8:.*\n  family=yolo-nas:.*$"):
        open_detector(plant(outputs, BGR_255, network=stem(*BYTES)))


def test_yolo_world_is_known_by_its_names(plant):
    file = plant(plants.counted, ports=("num_dets", "boxes", "scores", "labels"), flip=True)
    assert open_detector(file).facts.family == "yolo-world"
    assert_same_boxes(through_nodes(file, PICTURE), expected("own", size=SIZE), pixels=0.1)


def test_yolo_world_with_an_input_for_text_is_told_how_to_export(tmp_path):
    b = zoo.Builder()
    outputs = [b.op("Identity", "images"), b.op("Identity", "txt_feats")]
    file = b.save(tmp_path / "model.onnx", {"images": [1, 3, 64, 64], "txt_feats": [1, 3, 512]}, outputs)
    with pytest.raises(FlowdetError, match="with your classes fixed"):
        open_detector(file)


def test_yolo_nas_flat_rows_have_the_score_before_the_class():
    trial = TrialRun(size=SIZE, outputs={"rows": np.array([[0, 10, 20, 30, 40, 0.75, 2]])})
    (decoder,) = YoloNasFlat.recognise(trial)
    found = decoder.decode(decoder.select([trial.outputs["rows"]], 0.5), SIZE)
    assert (*found.box[0], *found.score, *found.kind) == (10, 20, 30, 40, 0.75, 2)
    for name, family in (("graph2_flat_predictions", YoloNasFlat), ("output", YoloV7EndToEnd)):
        empty = replace(trial, outputs={name: np.empty((0, 7))})
        assert [cls for cls in (YoloNasFlat, YoloV7EndToEnd) if any(cls.recognise(empty))] == [family]


def test_yolov9s_main_branch_is_read_and_not_its_auxiliary_one(plant):
    file = plant(lambda s: [(plants.v8(s) * 0.9).T, plants.v8(s).T])
    assert_same_boxes(through_nodes(file, PICTURE), expected("own", size=SIZE), pixels=0.1)


@pytest.mark.parametrize(
    ("ports", "more"),
    [
        ((), lambda s: []),
        (
            ("detection_boxes:0", "detection_classes:0", "detection_scores:0"),
            lambda s: [s.shares(), s.scores],
        ),
    ],
    ids=["unnamed", "version 2"],
)
def test_tensorflows_boxes_are_turned_and_its_classes_count_from_one(plant, ports, more):
    file = plant(lambda s: tensorflow(s) + more(s), RGB_255, ports=ports, nhwc=True)
    boxes = [row | {"class": row["class"] + 1} for row in expected("own", size=SIZE)]
    assert_same_boxes(through_nodes(file, PICTURE), boxes, pixels=0.1)
    facts = open_detector(file).facts
    assert facts.labels(0, ["cat", "dog"])[1:] == facts.labels(0, ["background", "cat", "dog"])[1:]
    assert [facts.labels(0, COCO)[number] for number in (3, 13, 90)] == ["car", "stop sign", "toothbrush"]


def test_a_wrong_family_is_answered_with_every_one_that_would_work(plant):
    with pytest.raises(OptionError, match=r"(?s)not what a yolox model.*family=detr:.*family=detr-imagenet:"):
        open_detector(plant(logits_and_boxes), "yolox")
