"""Every family, on models that find known boxes and on trained ones."""

import cv2
import numpy as np
import onnx
import pytest

from flowdet import BadFrame, FlowdetError, Frame, OptionError
from flowdet.detection.detpost import DetPost
from flowdet.detection.fuse import Fuse
from flowdet.detection.letterbox import fit
from flowdet.detection.nms import Nms
from flowdet.detection.preprocess import Preprocess
from flowdet.detection.tiles import Merge
from flowdet.model.detector import open_detector
from flowdet.workshop.exporting.preparation import prepare
from tests import planted as plants
from tests.dense import as_rows, assert_same_boxes
from tests.planted import CUTS, EXPORTS, PICTURE, expected, planted
from tests.zoo import through_nodes

SIBLINGS = [
    {},
    {"classes": 1, "size": (128, 192), "batch": "n", "flip": True},
    {"classes": 2, "size": (192, 192), "batch": 2, "nhwc": True},
    {"classes": 80, "size": (128, 160), "flip": True},
]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "model.onnx"


def made(file, export, classes=3, size=(160, 160), **options):
    """Plants the model and returns the boxes that it should give."""
    classes = 1 if export == "v7-one-class" else classes
    planted(file, export, classes=classes, size=size, **options)
    return expected(export, classes, size)


@pytest.mark.parametrize("options", SIBLINGS, ids=lambda options: str(options.get("classes", 3)))
@pytest.mark.parametrize("export", EXPORTS)
def test_each_export_is_recognised_fed_and_decoded(file, export, options):
    boxes = made(file, export, **options)
    assert open_detector(file).facts.family == EXPORTS[export][0]
    assert_same_boxes(through_nodes(file, PICTURE), boxes, pixels=0.1)
    assert not through_nodes(file, PICTURE[..., ::-1].copy())["label"]


@pytest.mark.parametrize("export", EXPORTS)
def test_a_prepared_copy_gives_the_same_boxes(file, export):
    boxes = made(file, export)
    model = prepare(open_detector(file)).model
    onnx.checker.check_model(model)
    onnx.save(model, out := file.with_name("prepared.onnx"))
    assert_same_boxes(through_nodes(out, PICTURE), boxes, pixels=0.1)


@pytest.mark.parametrize("nhwc", [False, True])
@pytest.mark.parametrize("export", ["v8", "v7-end2end", "d-fine"])
def test_a_uint8_input_gets_the_pixels_themselves(file, export, nhwc):
    boxes = made(file, export, uint8=True, nhwc=nhwc)
    assert_same_boxes(through_nodes(file, PICTURE), boxes, pixels=0.1)


@pytest.mark.parametrize("export", ["v8-raw", "v8-raw-hailo", "v8-raw-rknn", "picodet"])
def test_detpost_keeps_only_the_cells_that_can_pass(file, export):
    made(file, export)
    _, _, options, make = EXPORTS[export]
    outputs = make(plants.Scene((160, 160), 3, True, **options))
    by_name = dict(zip((port.name for port in onnx.load(file).graph.output), outputs, strict=True))
    heads = [by_name[name][None] for name in open_detector(file).facts.decoder.heads]
    (records,) = DetPost(model=str(file), conf=0.5).process(Frame(), heads=heads)["records"]
    assert records.shape[2] == 5  # of the six cells that see a box, one scores 0.4


@pytest.mark.parametrize("batch", ["n", 1, 2])
@pytest.mark.parametrize("export", ["nms-inside", "v7-end2end"])
def test_a_model_with_nms_inside_loses_no_boxes_in_a_stack(file, export, batch):
    boxes = made(file, export, batch=batch)
    found = through_nodes(file, [PICTURE, PICTURE // 2, PICTURE], npu={"at_once": 4})
    for own, wanted in zip(found, [boxes, [], boxes], strict=True):
        assert_same_boxes(own, wanted, pixels=0.1)
    assert through_nodes(file, []) == []


def test_thresholds_inside_a_model_are_announced_and_are_those_that_eval_reports(file, caplog):
    made(file, "v7-end2end")
    node = Nms(model=str(file))
    node.preflight()
    assert "baked in at export, conf 0.25, iou 0.45" in caplog.text
    assert node.traits.accuracy_options.items() >= {"conf": 0.25, "iou": 0.45}.items()


@pytest.mark.parametrize("stated", [{}, {"task": "pose", "kpt_shape": [2, 3]}], ids=["unstated", "stated"])
@pytest.mark.parametrize("export", ["v8-pose", "v7-pose", "v26-pose"])
def test_keypoints_are_in_the_pictures_pixels(file, export, stated):
    corners = np.reshape([row["box"] for row in made(file, export, **stated)], (3, 2, 2))
    points = through_nodes(file, PICTURE)["keypoints"]
    assert np.allclose(points, np.insert(corners, 2, 0.8, axis=2), atol=0.1)
    assert through_nodes(file, PICTURE // 2)["keypoints"].shape == (0, 2, 3)


def test_keypoints_follow_their_boxes_through_tiles_and_fusion(file):
    made(file, "v8-pose")
    found = through_nodes(file, [PICTURE // 2, PICTURE])
    places = np.array([[0, 0, 300, 150], [400, 20, 700, 170]])
    merged = Merge().process(Frame(), detections=found, places=places)["detections"]
    fainter = merged | {"score": merged["score"] / 2, "keypoints": merged["keypoints"] + 1}
    fused = Fuse().process(Frame(), rgb=fainter, ir=merged)["detections"]
    for result in (merged, fused):
        assert result["box"].min(axis=0)[0] > 400
        assert np.allclose(result["keypoints"][..., :2].reshape(3, 4), result["box"], atol=0.01)


@pytest.mark.parametrize("classes", [1, 4, 64])
@pytest.mark.parametrize("cut", CUTS)
def test_other_cuts_of_a_yolo_give_the_same_boxes(file, monkeypatch, cut, classes):
    monkeypatch.setitem(EXPORTS, cut, (None, plants.YOLO, {}, CUTS[cut]))
    boxes = made(file, cut, classes, size=(96, 128))
    assert_same_boxes(through_nodes(file, PICTURE), boxes, pixels=0.1)


@pytest.mark.parametrize("classes", [17, 20, 24])
def test_yolov5s_raw_heads_as_deep_as_yolov8s_are_told_apart(file, monkeypatch, classes):
    def heads(scene):
        anchor = np.hstack([scene.box * 0, plants.logit(scene.scores[:, :1]), scene.scores * 0 - 3])
        return scene.maps(np.tile(anchor, 3))

    monkeypatch.setitem(EXPORTS, "voc", (None, plants.YOLO, {}, heads))
    facts = open_detector(planted(file, "voc", classes=classes)).facts
    assert (facts.family, facts.decoder.classes) == ("yolov5-raw", classes)


@pytest.mark.parametrize("classes", [2, 8, 80])
def test_even_distances_are_not_taken_for_yolov5s_anchors(file, monkeypatch, classes):
    def heads(scene):
        return scene.maps(np.hstack([scene.distances(16) * 0, scene.scores * 0 - 5]))

    monkeypatch.setitem(EXPORTS, "even", (None, plants.YOLO, {}, heads))
    facts = open_detector(planted(file, "even", classes=classes)).facts
    assert (facts.family, facts.decoder.classes) == ("yolov8-raw", classes)


def test_several_readings_are_refused_and_listed(file, monkeypatch):
    def table(scene):  # whose empty cells do not show whether the first score is an objectness
        scene.scores[scene.scores < 0.01] = 0
        return [plants.v8(scene)]

    monkeypatch.setitem(EXPORTS, "silent", (None, plants.YOLO, {}, table))
    planted(file, "silent")
    with pytest.raises(OptionError, match=r"(?s)3 ways.*=yolov5:.*=yolov8:.*3 classes.*=yolox-decoded:"):
        open_detector(file)
    assert_same_boxes(through_nodes(file, PICTURE, family="yolov8"), expected("v8"), pixels=0.1)


@pytest.mark.parametrize(
    ("outputs", "fault"),
    [
        (lambda s: [np.hstack([plants.centred(s.box), plants.logit(s.scores)]).T], "scores from -1"),
        (lambda s: [plants.v8(s, plants.weights(s)).T], "scores from -"),  # mask weights are no keypoints
        (lambda s: [plants.v8(s, s.cell[:, :1] / 8 - 0.7).T], "scores from -0.7"),  # an oriented box's angle
        (lambda s: s.maps(np.hstack([s.distances(16), plants.logit(s.scores), s.points()])), "no detector"),
        (lambda s: [s.box, s.scores], "no detector"),  # whose makers differ in how they feed it
        (lambda s: [np.hstack([s.box[:, :2], -s.box[:, 2:], s.scores]).T], "boxes of negative size"),
        (lambda s: [np.hstack([plants.centred(s.box + 999), s.scores]).T], "boxes outside the picture"),
        (
            lambda s: s.maps(np.hstack([s.box * 0 + 0.5, np.tile(plants.logit(s.scores), 9)[:, :26]])),
            "no detector",
        ),
    ],
)
def test_a_reading_that_gives_nonsense_is_refused_with_the_reason(file, monkeypatch, outputs, fault):
    monkeypatch.setitem(EXPORTS, "odd", (None, plants.YOLO, {}, outputs))
    with pytest.raises(FlowdetError, match=fault):
        open_detector(planted(file, "odd"))


@pytest.mark.parametrize(("export", "family"), [("deepstream", "yolov5"), ("v5", "yolov10"), ("v8", "detr")])
def test_a_stated_family_is_checked_too(file, export, family):
    with pytest.raises(OptionError, match=f"not what a {family} model gives"):
        open_detector(planted(file, export), family)


def test_a_score_over_one_fails_the_frame_though_the_test_picture_showed_none(file):
    records = [np.array([[[[9, 9, 5, 5, 0, 193, 0, 0]]]], np.float32)]
    with pytest.raises(BadFrame, match="a score of 193"):
        Nms(model=str(planted(file, "v8"))).process(Frame(), records=records, geometry=fit(160, 160, 160))


def test_detrs_that_may_want_imagenets_mean_are_asked_about(file):
    with pytest.raises(OptionError, match=r"(?s)family=detr:.*family=detr-imagenet:"):
        open_detector(planted(file, "rt-detr", classes=91))


def test_rf_detr_with_masks_gives_its_boxes(file, monkeypatch):
    def outputs(scene):
        boxes, logits = plants.queries(scene, plants.centred(scene.shares()), plants.logit(scene.scores))
        return [boxes, logits, np.ones((len(boxes), 40, 40))]

    monkeypatch.setitem(EXPORTS, "rf-detr-seg", (None, plants.IMAGENET, {}, outputs))
    boxes = made(file, "rf-detr-seg")
    assert_same_boxes(through_nodes(file, PICTURE, family="detr-imagenet"), boxes, pixels=0.1)


def test_cocos_names_are_spread_over_detrs_91_numbers(file):
    labels = Nms(model=str(planted(file, "detr", classes=91)), names=["coco"]).labels
    assert [labels[number] for number in (1, 3, 13, 33, 90)] == [
        "person",
        "car",
        "stop sign",
        "suitcase",
        "toothbrush",
    ]


def test_a_run_from_before_the_padding_was_recorded_resumes_with_the_corner(file):
    traits = Preprocess(model=str(planted(file, "v5"))).traits
    assert traits.identity == {"the padding": "centre"}
    assert traits.resume_options({}) == {"pad": "corner"}
    assert traits.resume_options(traits.identity) == {}
    assert Preprocess(model=str(planted(file, "v8"))).traits.resume_options({}) == {}


TRAINED = {  # a person and a car in one picture, by each model's own decoding
    "yolov8n_int8": [(282, 190, 319, 271, 0.46), (512, 191, 575, 287, 0.77)],
    "yolo11n_int8": [(278, 188, 318, 273, 0.60), (507, 190, 576, 289, 0.55)],
    "yolov8n-seg_int8": [(280, 188, 319, 273, 0.60), (512, 187, 576, 288, 0.69)],
    "yolo26n_int8": [(281, 193, 318, 276, 0.45), (511, 190, 580, 294, 0.70)],
    "deimv2_atto": [(278, 190, 315, 272, 0.60), (510, 187, 577, 289, 0.73)],
    "picodet_s_320": [(273, 188, 322, 273, 0.70), (510, 185, 578, 290, 0.55)],
    "nanodet_m_320": [(273, 189, 318, 273, 0.79), (511, 190, 573, 291, 0.38)],
}


@pytest.mark.parametrize("name", TRAINED)
def test_trained_models_give_their_known_boxes(data, name):
    picture = cv2.imread(str(data / "street/rgb/val/msrs_01535D.jpg"))
    found = as_rows(through_nodes(data / "detectors" / f"{name}.onnx", picture, conf=0.3, iou=0.5))
    # Dynamically quantised models round differently on each kind of CPU.
    pixels, score = (6, 0.12) if "int8" in name else (1, 0.01)
    for kind, (*box, wanted) in zip((0, 2), TRAINED[name], strict=True):
        near = [row for row in found if row["class"] == kind and np.abs(row["box"] - box).max() <= pixels]
        assert [row["score"] for row in near] == pytest.approx([wanted], abs=score)


def test_a_detr_that_sees_only_large_boxes_in_noise_is_still_read_by_its_centres(file, monkeypatch):
    def table(scene):
        rows = np.hstack([plants.centred(scene.shares()), scene.labelled()[:, 4:]])[scene.shortlist(100)]
        rows[len(scene.best) :, :4] = 0.5, 0.5, 0.98, 0.97
        return [rows]

    monkeypatch.setitem(EXPORTS, "large", (None, plants.STRETCHED, {}, table))
    assert_same_boxes(through_nodes(planted(file, "large"), PICTURE), expected("large"), pixels=0.1)
