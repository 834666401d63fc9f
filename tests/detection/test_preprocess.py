import numpy as np
import pytest

from flowdet import FlowdetError, Frame
from flowdet.detection.preprocess import Preprocess
from tests import zoo

BLUE = np.full((300, 400, 3), (255, 0, 0), np.uint8)


@pytest.mark.parametrize(
    ("options", "shape", "top"),
    [
        ({}, (640, 640, 3), 80),
        ({"pad": "corner", "size": 320}, (320, 320, 3), 0),
        ({"model": "dod-n"}, (480, 640, 3), 0),
        ({"model": "dod-n", "size": 500, "pad": "centre"}, (384, 512, 3), 4),
        ({"model": "dod-n", "stride": 0}, (640, 640, 3), 0),
    ],
)
def test_only_a_dynamic_model_is_padded_just_to_its_stride(options, shape, top):
    result = Preprocess(**options).process(Frame(), image=BLUE)
    assert (result["image"].shape, result["geometry"]["top"]) == (shape, top)
    assert result["image"][top + 1, 100].tolist() == [0, 0, 255]


def test_yolox_keeps_bgr_and_pads_bottom_and_right(tmp_path):
    image = Preprocess(model=str(zoo.detector(tmp_path / "m.onnx", "yolox"))).process(
        Frame(), image=BLUE[:99]
    )
    assert (image["image"][0, 0].tolist(), image["image"][-1, 0].tolist()) == ([255, 0, 0], [114] * 3)


def test_the_result_is_written_into_the_frames_own_memory():
    lent = []
    frame = Frame(_allocate=lambda shape, dtype: lent.append(np.empty(shape, dtype)) or lent[-1])
    assert Preprocess().process(frame, image=BLUE)["image"] is lent[0]


def test_a_picture_decoded_smaller_still_maps_back_to_its_own_size():
    result = Preprocess().process(Frame(), image=BLUE, original={"width": 1600, "height": 1200})
    assert (result["geometry"]["width"], result["geometry"]["resized_width"]) == (1600, 640)


@pytest.mark.parametrize("image", [BLUE.astype("f4"), BLUE[:0], np.zeros((9, 9, 4), "u1"), "a.jpg"], ids=type)
def test_other_things_than_pictures_are_refused(image):
    with pytest.raises(FlowdetError, match=r"must be uint8|takes 3 channels"):
        Preprocess(model="dod-n").process(Frame(), image=image)
