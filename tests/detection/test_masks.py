"""The column `mask`, from each kind of export to the nodes that pass, draw and write it."""

import json

import numpy as np
import onnx
import pytest
from pycocotools import mask as coco

from flowdet import Frame
from flowdet.detection import nms, recording
from flowdet.detection.detpost import DetPost
from flowdet.detection.draw import Draw
from flowdet.detection.formats import rows_of
from flowdet.detection.fuse import Fuse
from flowdet.detection.letterbox import fit
from flowdet.detection.masks import from_maps
from flowdet.detection.nms import Nms
from flowdet.detection.tiles import Merge
from flowdet.detection.writer import Writer
from flowdet.engine.wire.values import pack_value, unpack_value
from flowdet.model.detector import open_detector
from flowdet.site.hold import Hold
from flowdet.site.track import Track
from flowdet.workshop.exporting.preparation import prepare
from tests import planted as plants
from tests.planted import CUTS, EXPORTS, PICTURE, planted
from tests.support import read_lines
from tests.zoo import through_nodes

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")  # pycocotools'

SIZE, BOX = {"width": 120, "height": 80}, [30, 20, 90, 60]


def ellipse(box, size=(80, 120)):
    y, x = np.indices(size) + 0.5
    x1, y1, x2, y2 = box
    return np.hypot((2 * x - x1 - x2) / (x2 - x1), (2 * y - y1 - y2) / (y2 - y1)) < 1


def under(box, picture):
    x1, y1, x2, y2 = np.round(box).astype(int)
    return picture[y1:y2, x1:x2]


def iou(first, second):
    assert first.shape == second.shape
    return (first & second).sum() / (first | second).sum()


def found(box, mask, score=0.9):
    columns = {"box": np.float32([box]), "score": np.float32([score]), "class": np.array([0]), "label": ["a"]}
    return columns if mask is None else columns | {"mask": [mask]}


WHOLE = ellipse(BOX)
OWN = under(BOX, WHOLE)


def rf_detr(s):
    maps = plants.prototypes(s)[s.scores.argmax(axis=1)]
    return plants.queries(s, plants.centred(s.shares()), plants.logit(s.scores), maps)


def channels_last(s):
    return [plants.v8(s, plants.weights(s)).T, plants.prototypes(s).transpose(1, 2, 0)]


SEGMENTERS = {name: EXPORTS[name] for name in ("v5-seg", "v8-seg", "v26-seg")} | {
    "raw": ("yolov8-raw", plants.YOLO, {}, CUTS["raw-seg"]),
    "channels-last": ("yolov8", plants.YOLO, {}, channels_last),
    "rf-detr": ("detr-imagenet", plants.IMAGENET, {}, rf_detr),
}


@pytest.mark.parametrize("export", SEGMENTERS)
def test_each_box_of_a_segmentation_export_has_its_own_mask(tmp_path, monkeypatch, export):
    monkeypatch.setitem(EXPORTS, export, SEGMENTERS[export])
    file, family = planted(tmp_path / "model.onnx", export, size=(160, 192)), SEGMENTERS[export][0]
    onnx.save(prepare(open_detector(file, family)).model, prepared := tmp_path / "prepared.onnx")
    nothing, seen = through_nodes(file, [PICTURE // 2, PICTURE], family=family)
    assert nothing["mask"] == []
    for own in (seen, through_nodes(prepared, PICTURE)):
        assert len(own["mask"]) == 3
        for box, mask in zip(own["box"], own["mask"], strict=True):
            assert mask.dtype == bool and iou(mask, under(box, ellipse(box, PICTURE.shape[:2]))) > 0.97


def test_only_kept_boxes_get_a_mask_made_and_none_where_only_boxes_are_wanted(tmp_path, monkeypatch):
    file, made = planted(tmp_path / "model.onnx", "v8-seg"), []
    monkeypatch.setattr(nms, "from_maps", lambda *given: made.append(len(given[0])) or from_maps(*given))
    through_nodes(file, PICTURE, conf=0.0001, max_boxes=2)
    assert "mask" not in through_nodes(file, PICTURE, masks=False)
    assert made == [2]
    assert Nms(model=str(file)).traits.accuracy_options["masks"] is False


def test_prototypes_are_not_copied_and_heads_recorded_without_them_give_boxes(tmp_path):
    model = str(planted(tmp_path / "model.onnx", "v8-seg"))
    heads = [head[None] for head in EXPORTS["v8-seg"][3](plants.Scene((160, 160), 3, True))]
    assert np.shares_memory(DetPost(model=model).process(Frame(), heads)["records"][-1], heads[1])
    records = DetPost(model=model).process(Frame(), heads[:1])
    boxes = Nms(model=model).process(Frame(), **records, geometry=fit(150, 300, 160))["detections"]
    assert len(boxes["box"]) == 3 and "mask" not in boxes


@pytest.mark.parametrize(
    ("column", "least"),
    [
        ([OWN], 1),
        ([WHOLE], 1),
        (WHOLE[None].astype(np.uint8) * 255, 1),
        (WHOLE[None, None] * np.float32(0.6) + 0.2, 1),
        ([ellipse(np.multiply(BOX, 0.75), (60, 90))], 0.93),  # of a reduced picture
        ([ellipse([0, 0, 28, 28], (28, 28))], 0.93),  # as Mask R-CNN's head gives it
        ([coco.encode(np.asfortranarray(WHOLE))], 1),
    ],
)
def test_a_users_masks_are_written_as_run_lengths_over_the_picture(tmp_path, column, least):
    writer = Writer(formats=["jsonl", "coco"])
    writer.out_dir = tmp_path
    writer.setup()
    writer.process(Frame(), found(BOX, None) | {"mask": column}, SIZE)
    writer.close()
    runs = read_lines(tmp_path / "detections.jsonl")[0]["detections"][0]["mask"]
    assert iou(coco.decode(runs) > 0, WHOLE) >= least
    assert json.loads((tmp_path / "detections.coco.json").read_text())[0]["segmentation"] == runs


def test_run_lengths_are_pycocotools_own_wherever_the_box_lies():
    random = np.random.default_rng(0)
    for _ in range(300):
        (x1, x2), (y1, y2) = (np.sort(random.integers(-4, side + 5, 2)) for side in (9, 7))
        mask = random.random((y2 - y1, x2 - x1)) < random.choice([0, 0.5, 1])
        whole = np.zeros((15, 17), np.uint8)
        whole[y1 + 4 : y2 + 4, x1 + 4 : x2 + 4] = mask
        if mask.shape != (7, 9):
            (row,) = rows_of(found([x1, y1, x2, y2], mask), (7, 9))
            assert (
                row["mask"]["counts"].encode() == coco.encode(np.asfortranarray(whole[4:-4, 4:-4]))["counts"]
            )


def test_without_the_pictures_size_masks_keep_their_place(caplog):
    assert np.array_equal(coco.decode(rows_of(found(BOX, WHOLE))[0]["mask"]), WHOLE) and not caplog.text
    assert np.array_equal(coco.decode(rows_of(found(BOX, OWN))[0]["mask"]), WHOLE[:60, :90])
    assert "geometry" in caplog.text


@pytest.mark.parametrize("value", [True, "surgical", np.float32([[1, 2], [3, 4], [5, 9]])])
def test_a_column_of_that_name_may_hold_something_else(value):
    assert rows_of(found(BOX, value), (80, 120))[0]["mask"] == np.asarray(value).tolist()
    tile = found(BOX, value)
    tiles, places = (
        [{name: column[:0] for name, column in tile.items()}, tile],
        np.array([[0, 0, 120, 80]] * 2),
    )
    assert Merge().process(Frame(), tiles, places)["detections"]["mask"][0] is value


@pytest.mark.parametrize("mask", [OWN, WHOLE])
@pytest.mark.parametrize("reduced", [1, 2])
def test_masks_are_tinted_on_each_panel(mask, reduced):
    image, draw = np.zeros((80 // reduced, 120 // reduced, 3), np.uint8), Draw(save="none")
    plain, tinted = (
        draw.process(Frame(), {"box": np.array([BOX]), **more}, SIZE, rgb=image, ir=image)["picture"]
        for more in ({}, {"mask": [mask]})
    )
    wanted = np.tile(ellipse(np.divide(BOX, reduced), image.shape[:2]), 2) & ~plain.any(axis=2)
    assert iou((plain != tinted).any(axis=2), wanted) > 0.93


@pytest.mark.parametrize("of_whole_tiles", [False, True])
def test_the_pieces_of_a_mask_on_a_seam_are_joined(of_whole_tiles):
    places, boxes = np.array([[0, 0, 70, 80], [50, 0, 120, 80]]), ([30, 20, 70, 60], [0, 20, 40, 60])
    tiles = [under(place, WHOLE) for place in places]
    pieces = [
        found(box, tile if of_whole_tiles else under(box, tile))
        for box, tile in zip(boxes, tiles, strict=True)
    ]
    merged = Merge().process(Frame(), pieces, places)["detections"]
    assert merged["box"].tolist() == [BOX] and np.array_equal(merged["mask"], [OWN])


@pytest.mark.parametrize("mask", [OWN, WHOLE])
def test_a_fused_box_has_the_mask_of_the_detector_that_gives_one(mask):
    fused = Fuse().process(Frame(), rgb=found(BOX, mask, 0.6), ir=found([34, 16, 94, 60], None))["detections"]
    assert np.array_equal(fused["mask"], [under(fused["box"][0], WHOLE)])
    apart = Fuse().process(Frame(), rgb=found(BOX, mask, 0.6), ir=found([0, 0, 9, 9], None))["detections"]
    assert [row["mask"] is None for row in rows_of(apart, (80, 120))] == [True, False]


def test_masks_stay_with_their_boxes_through_hold_track_and_storage(tmp_path):
    hold, track, still = Hold(), Track(), np.zeros((8, 12), bool)
    hold.setup()
    track.setup()
    hold.process(Frame(), found(BOX, OWN), still, SIZE)
    steady = hold.process(Frame(), found([30, 20, 85, 60], OWN[:, :55]), still, SIZE)["detections"]
    assert steady["box"].tolist() == [BOX] and np.array_equal(steady["mask"], [OWN])

    hold.restore(unpack_value(pack_value(hold.snapshot())))
    held = hold.process(Frame(), None, None, {"width": 240, "height": 160})["detections"]
    (file := tmp_path / "a.rec").write_bytes(
        recording.entry(Frame(), track.process(Frame(), held)["detections"])
    )
    assert np.array_equal(recording.value_at(str(file), 0)["mask"], [OWN.repeat(2, 0).repeat(2, 1)])
