import numpy as np
import pytest

from flowdet.detection.decode import Thresholds, finish, passing
from flowdet.detection.letterbox import fit
from flowdet.model.families.grids import STRIDES
from flowdet.model.families.yolov5_raw import YoloV5Raw
from tests.support import need

need("torch")

import torch  # noqa: E402

from flowdet.workshop.training.loss import complete_iou, detection_loss  # noqa: E402
from flowdet.workshop.training.muon import orthogonalised  # noqa: E402
from flowdet.workshop.training.samples import IGNORED  # noqa: E402

torch.set_num_threads(1)


def flat_heads():
    return [torch.zeros(1, 21, 96 // stride, 128 // stride, requires_grad=True) for stride in STRIDES]


def test_the_loss_is_least_where_the_graphs_decoding_gives_the_labels():
    targets = torch.tensor([[0, 0, 10, 20, 30, 70], [0, 1, 50, 5, 126, 61.0]])
    heads = flat_heads()
    optimiser = torch.optim.Adam(heads, 0.1)
    for _ in range(150):
        optimiser.zero_grad()
        detection_loss(heads, targets).sum().backward()
        optimiser.step()
    decoder, rule = YoloV5Raw.dod(2), Thresholds(conf=0.5)
    records = decoder.select([head[0].detach().numpy() for head in heads], rule.conf)
    found = finish(passing(decoder.decode(records, (96, 128)), rule), fit(96, 128, 128, stride=32), rule)
    assert sorted(found.kind) == [0, 1]
    np.testing.assert_allclose(found.box[np.argsort(found.kind)], targets[:, 2:], atol=2)


def test_an_ignored_box_is_neither_object_nor_background():
    heads = flat_heads()
    detection_loss(heads, torch.tensor([[0, IGNORED, 16, 8, 48, 24.0]])).sum().backward()
    pushed_down = heads[0].grad[0, 4] > 0
    assert not heads[0].grad[0, :, 1:3, 2:6].any()
    assert pushed_down.sum() == pushed_down.numel() - 8


def test_a_batch_without_objects_teaches_only_background():
    box, objectness, kind = detection_loss(flat_heads(), torch.zeros(0, 6)).tolist()
    assert box == kind == 0 < objectness


def test_complete_iou_is_one_for_equal_boxes_and_falls_with_distance():
    centres, sizes = torch.tensor([[0.0, 0], [1, 0], [4, 0]]), torch.full((3, 2), 2.0)
    scores = complete_iou(centres, sizes, torch.zeros(3, 2), sizes)
    assert scores.tolist() == pytest.approx([1, 1 / 3 - 1 / 13, -16 / 40])


@pytest.mark.parametrize("shape", [(16, 48), (48, 16)])
def test_an_update_has_all_singular_values_near_one(shape):
    torch.manual_seed(0)
    matrices = torch.randn(2, *shape) * torch.tensor([1e-4, 50]).view(2, 1, 1)
    assert (torch.linalg.svdvals(orthogonalised(matrices)) - 1).abs().max() < 0.35
