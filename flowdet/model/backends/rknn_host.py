"""The half of the `rknn` backend that runs in flowdet's own interpreter: an export's files, and the settings.

Beside NAME.rknn an export has NAME.onnx, the float model that it was compiled from, which states how its
heads are read, and NAME.rknn.json, the recipe from which the simulator builds it again.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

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
CALIBRATION_LIST = "calibration.txt"
_SETTINGS = {"core": REPLICA, "chip": "rk3588"}


class Recipe(BaseModel):
    version: Literal[1] = 1
    chip: str
    precision: Literal["int8", "float16"]


def recipe_file(model: Path) -> Path:
    return model.with_suffix(f"{RKNN}.json")


def known_chip(name: object) -> str:
    if (chip := str(name).lower()) not in CORES:
        raise FlowdetError(f'Rockchip\'s toolkit knows no chip "{name}". {did_you_mean(chip, CORES)}')
    return chip


def check_fits(facts: Facts) -> None:
    if facts.packed or facts.channels_last or facts.uint8 or set(facts.channels) != {3}:
        raise OptionError(
            "model",
            f"{facts.name} does not take float NCHW pictures of three channels, as rknn needs. If `flowdet "
            "model prepare` wrote it, give the original.",
        )
    if facts.one_by_one or facts.batch not in (None, 1):
        raise OptionError("model", f"rknn needs a model of one picture without NMS. Export {facts.name} so.")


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
    recipe = _stored_recipe(model) if compiled.is_file() else Recipe(chip=chip, precision="float16")
    if "chip" in given and chip != recipe.chip:
        raise OptionError("settings", f"{compiled.name} is for the {recipe.chip}. Export it for the {chip}.")
    if for_replica(chosen["core"], 0) not in ("auto", *range(CORES[recipe.chip])):
        raise OptionError(
            "settings", f'the {recipe.chip} has no core "{chosen["core"]}". Count from 0, or give auto.'
        )
    return building_settings(detector.facts, recipe, model.parent) | {
        "compiled": str(compiled) if compiled.is_file() else None,
        "cores": CORES[recipe.chip],
        "core": chosen["core"],
    }


def _stored_recipe(model: Path) -> Recipe:
    file = recipe_file(model)
    try:
        recipe = Recipe.model_validate(json.loads(file.read_bytes()))
        return recipe.model_copy(update={"chip": known_chip(recipe.chip)})
    except OSError as error:
        trouble = f"cannot be read: {error.strerror}"
    except (ValueError, ValidationError):
        trouble = "is not a recipe of version 1"
    raise OptionError(
        "model", f"{file} {trouble}. Copy the whole exported folder, or export the model again."
    )
