"""A user's pairs and labels as samples, read by the same code as the graph's reader and `eval`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from flowdet.errors import FlowdetError, did_you_mean
from flowdet.files.text import some
from flowdet.media.image.pixels import align
from flowdet.media.image.reader import read_image
from flowdet.media.inputs.pairing import find_pairs
from flowdet.media.labels import ImageLabels, Labels, load_labels
from flowdet.media.synthetic.scenes import scene
from flowdet.node import note
from flowdet.workshop.evaluation.matching import match_classes, match_frames
from flowdet.workshop.training.samples import IGNORED, Pair, Sample


@dataclass(frozen=True)
class LabelledSet:
    samples: list[Sample]
    names: tuple[str, ...]
    labels: Labels


def labelled_set(
    rgb: str | Path | None,
    ir: str | Path,
    labels: str | Path,
    names: Sequence[str] = (),
    split: str = "train",
) -> LabelledSet:
    """Each place may be a data.yaml. `names` choose and order the classes; by default, all of the labels'."""
    pairs = find_pairs({"ir": ir} if rgb is None else {"rgb": rgb, "ir": ir}, split)
    pairs.left_out.tell()
    truths = load_labels(labels, split=split)
    keys = match_frames(truths, (name for name, _ in pairs))
    if not any(truths.images[key].objects for key in keys.values() if key is not None):
        raise FlowdetError(f"{labels}: none of the {split} images has a box. Check the labels.")
    names = tuple(names or _own_names(truths))
    index = _class_numbers(truths, names, strict=split == "train")
    if bare := [name for name, key in keys.items() if key is None]:
        fate = "left out" if truths.lists_every_image else "taken to show no objects"
        note(f"{len(bare):,} of the {split} images have no labels, and are {fate}: {some(bare, 5)}")

    samples = []
    for name, paths in pairs:
        if (key := keys[name]) is None and truths.lists_every_image:
            continue
        truth = ImageLabels() if key is None else truths.images[key]
        classes = frozenset(index[one.name] for one in truth.objects if one.name in index and not one.crowd)
        samples.append(Sample(name, partial(_read, paths, truth, index), classes, rgb is not None))
    return LabelledSet(samples, names, truths)


def scene_samples(count: int, seed: int) -> list[Sample]:
    def read(index: int) -> Pair:
        drawn = scene(index, seed)
        return Pair(drawn.rgb, drawn.ir, np.column_stack([drawn.classes, drawn.boxes]).astype(np.float32))

    return [
        Sample(f"scene_{index}", partial(read, index), frozenset(scene(index, seed).classes.tolist()))
        for index in range(count)
    ]


def _own_names(labels: Labels) -> list[str]:
    """Classes that have only numbers keep them, so that class 10 does not come before class 2."""
    if labels.numbered:
        return [str(number) for number in range(max(map(int, labels.classes)) + 1)]
    return labels.classes


def _class_numbers(labels: Labels, names: tuple[str, ...], strict: bool) -> dict[str, int]:
    if len({name.casefold() for name in names}) < len(names):
        raise FlowdetError(f"The classes {some(list(names))} repeat a name. Give each once, with --names.")
    for name in names if strict and not labels.numbered else ():
        if name.casefold() not in map(str.casefold, labels.classes):
            raise FlowdetError(f'--names: the labels have no "{name}". {did_you_mean(name, labels.classes)}')
    classes = match_classes(labels, names, {})
    if strict and classes.only_in_labels:
        note(f"These classes are not in --names, and count as background: {some(classes.only_in_labels)}")
    return {label: names.index(classes.scored[place]) for label, place in classes.of_label.items()}


def _read(paths: dict[str, Path], truth: ImageLabels, index: dict[str, int]) -> Pair:
    rgb = read_image(paths["rgb"]) if "rgb" in paths else None
    ir = read_image(paths["ir"], channels=1)
    if rgb is not None and rgb.shape[:2] != ir.shape:
        ir = align(ir, (rgb.shape[1], rgb.shape[0]))
    rows = [
        (IGNORED if one.crowd else index[one.name], *one.box) for one in truth.objects if one.name in index
    ]
    rows += [(IGNORED, *box) for box in truth.ignored]
    labels = np.array(rows, np.float32).reshape(-1, 5)
    size = np.array(ir.shape[::-1] * 2)
    labels[:, 1:] *= truth.scale_to(ir.shape[1], ir.shape[0]) * 2
    labels[:, 1:] = labels[:, 1:].clip(0, size)
    return Pair(rgb, ir, labels)
