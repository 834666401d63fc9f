"""The detection loss, for heads that decode as YOLOv5's do.

A box is learnt by every anchor within a factor of four of its size, in its own cell and the two
nearest. That fixed, dense assignment converges in far fewer steps than a learnt one.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torch.nn.functional import one_hot

from flowdet.model.families.grids import STRIDES
from flowdet.model.families.yolov5_raw import ANCHORS
from flowdet.workshop.training.samples import IGNORED

BOX_GAIN = 0.05
CLASS_GAIN = 0.12
OBJECT_GAINS = (4.0, 1.0, 0.4)
LARGEST_ANCHOR_RATIO = 4.0


def detection_loss(heads: list[Tensor], targets: Tensor) -> Tensor:
    """The box, objectness and class terms. A target is: image, class, x1, y1, x2, y2 in pixels."""
    ignored = targets[targets[:, 1] == IGNORED]
    targets = targets[targets[:, 1] != IGNORED]
    box_term = object_term = class_term = heads[0].new_zeros((), dtype=torch.float32)
    for head, stride, sizes, gain in zip(heads, STRIDES, ANCHORS, OBJECT_GAINS, strict=True):
        count, _, height, width = head.shape
        logits = head.float().permute(0, 2, 3, 1).reshape(count, height, width, 3, -1)
        anchors = targets.new_tensor(sizes).view(3, 2) / stride
        centres = (targets[:, 2:4] + targets[:, 4:6]) / (2 * stride)
        extents = (targets[:, 4:6] - targets[:, 2:4]) / stride
        target, anchor, cell = assign(centres, extents, anchors, width, height)
        where = (targets[target, 0].long(), cell[:, 1], cell[:, 0], anchor)

        quality = logits.new_zeros(count, height, width, 3)
        weight = _outside(ignored, stride, quality)
        if len(target):
            chosen = logits[where]
            doubled = 2 * chosen[:, :4].sigmoid()
            overlap = complete_iou(
                doubled[:, :2] - 0.5 + cell,
                doubled[:, 2:] ** 2 * anchors[anchor],
                centres[target],
                extents[target],
            )
            box_term = box_term + BOX_GAIN * (1 - overlap).mean()
            wanted = one_hot(targets[target, 1].long(), chosen.shape[1] - 5).float()
            class_term = class_term + CLASS_GAIN * cross_entropy(chosen[:, 5:], wanted)
            # Objectness learns how good its box is, so that NMS keeps the best one.
            flat = ((where[0] * height + where[1]) * width + where[2]) * 3 + anchor
            quality.view(-1).scatter_reduce_(0, flat, overlap.detach(), "amax")
            weight[where] = 1
        object_term = object_term + gain * cross_entropy(logits[..., 4], quality, weight)
    return torch.stack([box_term, object_term, class_term])


def assign(
    centres: Tensor, extents: Tensor, anchors: Tensor, width: int, height: int
) -> tuple[Tensor, Tensor, Tensor]:
    """For each match, its target, its anchor and its cell (x, y). Lengths are in cells."""
    ratio = extents[:, None] / anchors
    fits = torch.maximum(ratio, 1 / ratio).amax(2) < LARGEST_ANCHOR_RATIO
    target, anchor = fits.nonzero(as_tuple=True)
    own = centres[target].floor()
    nearer = torch.where(centres[target] - own < 0.5, -1, 1)
    across, down = own.new_tensor([1, 0]), own.new_tensor([0, 1])
    cell = torch.cat([own, own + nearer * across, own + nearer * down]).long()
    inside = ((cell >= 0) & (cell < cell.new_tensor([width, height]))).all(1)
    return target.repeat(3)[inside], anchor.repeat(3)[inside], cell[inside]


def complete_iou(centre_a: Tensor, size_a: Tensor, centre_b: Tensor, size_b: Tensor) -> Tensor:
    """IoU less penalties for distance and shape (Zheng et al. 2020), row by row."""
    tiny = 1e-7
    low_a, high_a = centre_a - size_a / 2, centre_a + size_a / 2
    low_b, high_b = centre_b - size_b / 2, centre_b + size_b / 2
    shared = (torch.minimum(high_a, high_b) - torch.maximum(low_a, low_b)).clamp(min=0).prod(1)
    iou = shared / (size_a.prod(1) + size_b.prod(1) - shared + tiny)
    hull = torch.maximum(high_a, high_b) - torch.minimum(low_a, low_b)
    distance = (centre_a - centre_b).square().sum(1) / (hull.square().sum(1) + tiny)
    slant_a, slant_b = (torch.atan(size[:, 0] / (size[:, 1] + tiny)) for size in (size_a, size_b))
    shape = (2 / math.pi * (slant_a - slant_b)).square()
    return iou - distance - shape * (shape / (1 - iou + shape + tiny)).detach()


def _outside(ignored: Tensor, stride: int, like: Tensor) -> Tensor:
    """1 for the cells that no ignored box touches, and 0 for the rest."""
    weight = torch.ones_like(like)
    for image, _, *box in ignored.tolist():
        left, top, right, bottom = (max(edge / stride, 0) for edge in box)
        weight[int(image), int(top) : math.ceil(bottom), int(left) : math.ceil(right)] = 0
    return weight
