"""The bundled weights do what the model card says. None of this needs torch."""

import numpy as np
import onnxruntime
import pytest

import flowdet
from flowdet.media.labels import ImageLabels, LabelledBox, Labels
from flowdet.media.synthetic.scenes import NAMES
from flowdet.model.files import find
from flowdet.workshop.training.dataset import LabelledSet, labelled_set, scene_samples
from flowdet.workshop.training.validation import validate
from tests.support import read_lines


def map50(model, held_out, blank=None):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(find(model).path, options)

    def heads(rgb, ir):
        return session.run(None, {"rgb": rgb, "ir": ir} | ({blank: np.zeros_like(rgb)} if blank else {}))

    return validate(held_out, 640, heads)["map50"]


@pytest.mark.parametrize("blank", [None, "rgb", "ir"])
@pytest.mark.parametrize("model", ["dod-t", "dod-n"])
def test_it_finds_the_objects_in_scenes_it_never_saw_also_with_one_camera(model, blank):
    samples = scene_samples(8, seed=0)
    truths = {
        sample.name: ImageLabels(
            [LabelledBox(NAMES[int(kind)], tuple(box)) for kind, *box in sample.read().labels.tolist()]
        )
        for sample in samples
    }
    assert map50(model, LabelledSet(samples, NAMES, Labels("scenes", truths)), blank) > 0.95


@pytest.mark.parametrize(("model", "stated"), [("dod-t", 0.610), ("dod-n", 0.550)])
def test_it_has_the_model_cards_accuracy_on_real_pairs(data, model, stated):
    description = data / "street/data.yaml"
    held_out = labelled_set(description, description, description, NAMES, "val")
    assert map50(model, held_out) == pytest.approx(stated, abs=0.005)


def test_a_few_people_close_together_are_not_flooded_with_boxes(data, tmp_path):
    clips = {"rgb": data / "video/visible/0111_1716.mp4", "ir": data / "video/infrared/0111_1716.mp4"}
    settings = [f"{port}={path}" for port, path in clips.items()]
    flowdet.run("dod", settings=[*settings, "draw=false"], frames=1, out=tmp_path, executor="inline")
    (frame,) = read_lines(tmp_path / "detections.jsonl")
    assert 5 <= len(frame["detections"]) <= 16
