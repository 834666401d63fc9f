"""The half of the `rknn` backend that runs in flowdet's own interpreter: an export's files, and the settings.

Beside NAME.rknn an export has NAME.onnx, the float model that it was compiled from, which states how its
heads are read, and NAME.rknn.json, the recipe from which the simulator builds it again.
"""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from flowdet.errors import FlowdetError, OptionError, did_you_mean
from flowdet.model.backends.replicas import REPLICA, for_replica
from flowdet.model.detector import Detector
from flowdet.model.facts import Facts
from flowdet.model.files import RKNN

CORES = {"rk3588": 3, "rk3576": 2} | dict.fromkeys(
    ("rk3562", "rk3566", "rk3568", "rv1103", "rv1103b", "rv1106", "rv1106b", "rv1126b"), 1
)
"""The chips that the toolkit compiles for, each with the cores of its NPU."""
NEWEST_OPSET = 19  # that it reads
CALIBRATION_LIST, CALIBRATION_PICTURES = "calibration.txt", "calibration"
_COPY_AGAIN = "Copy the whole exported folder, or export the model again."
_SETTINGS = {"core": REPLICA, "chip": "rk3588"}


class Recipe(BaseModel):
    version: Literal[1] = 1
    chip: str
    precision: Literal["int8", "float16"]
    # A board runs the one file and the simulator the other, so neither would notice that they differ.
    onnx_sha256: str | None = None
    rknn_sha256: str | None = None


def recipe_file(model: Path) -> Path:
    return model.with_suffix(f"{RKNN}.json")


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def identity(model: Path) -> dict[str, str]:
    """For --resume. Another calibration or precision gives other results from the same float model."""
    compiled = model.with_suffix(RKNN)
    return {"the compiled model": digest(_read(compiled))[:12]} if compiled.is_file() else {}


def exported_files(model: Path) -> dict[Path, Path]:
    """Those that lie beside the float model, as `Traits.extra_files` takes them."""
    model = model.absolute()
    if not (compiled := model.with_suffix(RKNN)).is_file():
        return {}
    pictures = (model.parent / CALIBRATION_PICTURES).glob("*.png")
    files = [compiled, recipe_file(model), model.with_name(CALIBRATION_LIST), *pictures]
    return {file: file for file in files if file.is_file()}


def known_chip(name: object) -> str:
    if (chip := str(name).lower()) not in CORES:
        raise FlowdetError(f'Rockchip\'s toolkit knows no chip "{name}". {did_you_mean(chip, CORES)}')
    return chip


def check_fits(facts: Facts) -> None:
    if facts.packed:
        trouble = "takes packed tensors. Give the original, or prepare that with --keep-input"
    elif set(facts.channels) != {3}:
        count = next(count for count in facts.channels if count != 3)
        trouble = f"has an input of {count} channel(s). Give a model whose pictures have three"
    elif facts.channels_last or facts.uint8:
        trouble = "does not take float NCHW pictures. Export it to ONNX so that it does"
    elif facts.one_by_one:
        trouble = "has NMS inside. Export it to ONNX without that"
    elif facts.batch not in (None, 1):
        trouble = f"takes {facts.batch} pictures at once. Export it to ONNX with a batch of 1"
    else:
        return
    raise OptionError("model", f"rknn cannot run {facts.name}, which {trouble}.")


def building_settings(facts: Facts, recipe: Recipe, folder: Path) -> dict[str, Any]:
    """What the toolkit is told. It normalises the pixels itself, as (pixel - mean) / std."""
    feed, per_unit = facts.feed, 255 / facts.feed.white
    return {
        "chip": recipe.chip,
        "mean": [per_unit * value for value in feed.mean or (0, 0, 0)],
        "std": [per_unit * value for value in feed.std or (1, 1, 1)],
        "shapes": [(1, *facts.input_size(), 3)] * len(facts.inputs) if facts.fixed else None,
        "calibration": str(folder.absolute() / CALIBRATION_LIST) if recipe.precision == "int8" else None,
    }


def checked_settings(detector: Detector, given: Mapping[str, Any]) -> dict[str, Any]:
    """`core` may still hold {replica}."""
    check_fits(detector.facts)
    for key in given.keys() - _SETTINGS.keys():
        raise OptionError("settings", f'rknn has no setting "{key}". {did_you_mean(key, _SETTINGS)}')
    model, chosen = detector.file.path, {**_SETTINGS, **given}
    compiled = model.with_suffix(RKNN).absolute()
    try:
        chip = known_chip(chosen["chip"])
    except FlowdetError as error:
        raise OptionError("settings", str(error)) from None
    recipe = stored_recipe(model) if compiled.is_file() else Recipe(chip=chip, precision="float16")
    if "chip" in given and chip != recipe.chip:
        raise OptionError("settings", f"{compiled.name} is for the {recipe.chip}. Export it for the {chip}.")
    core = str(for_replica(chosen["core"], 0))
    if core not in ("auto", *map(str, range(CORES[recipe.chip]))):
        raise OptionError(
            "settings", f'the {recipe.chip} has no core "{chosen["core"]}". Count from 0, or give auto.'
        )
    return building_settings(detector.facts, recipe, model.parent) | {
        "compiled": str(compiled) if compiled.is_file() else None,
        "cores": CORES[recipe.chip],
        "core": chosen["core"],
    }


def stored_recipe(model: Path) -> Recipe:
    file = recipe_file(model)
    try:
        recipe = Recipe.model_validate(json.loads(_read(file)))
    except ValueError:
        raise OptionError("model", f"{file} is not a recipe of version 1. {_COPY_AGAIN}") from None
    if recipe.chip not in CORES:
        raise OptionError("model", f'{file} names the unknown chip "{recipe.chip}". {_COPY_AGAIN}')
    for part, stated in ((model, recipe.onnx_sha256), (model.with_suffix(RKNN), recipe.rknn_sha256)):
        if stated and stated != digest(_read(part)):
            raise OptionError("model", f"{part} has changed since it was exported. {_COPY_AGAIN}")
    return recipe


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise OptionError("model", f"{file} cannot be read: {error.strerror}. {_COPY_AGAIN}") from None
