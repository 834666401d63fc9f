"""From a family's name to its class. Only the family that is asked for gets imported."""

import inspect
import pkgutil
import zlib
from functools import cache

from flowdet.errors import OptionError, did_you_mean
from flowdet.model.families.base import Family

ENTRY_POINTS = "flowdet.families"
BUILT_IN = {
    name: f"flowdet.model.families.{place}"
    for name, place in {
        "yolov5": "yolov5:YoloV5",
        "yolov5-raw": "yolov5_raw:YoloV5Raw",
        "yolov5-sigmoid": "yolov5_raw:YoloV5Sigmoid",
        "yolov7-end2end": "yolov7_end2end:YoloV7EndToEnd",
        "yolov8": "yolov8:YoloV8",
        "yolov8-raw": "yolov8_raw:YoloV8Raw",
        "yolov10": "yolov10:YoloV10",
        "yolo-nas": "yolo_nas:YoloNas",
        "yolo-nas-batch": "yolo_nas:YoloNasBatch",
        "yolo-nas-flat": "yolo_nas:YoloNasFlat",
        "yolo-world": "yolo_nas:YoloWorld",
        "yolox": "yolox:YoloX",
        "yolox-decoded": "yolox:YoloXDecoded",
        "deepstream": "deepstream:DeepStream",
        "detr": "detr:Detr",
        "detr-imagenet": "detr:DetrImageNet",
        "picodet": "picodet:PicoDet",
        "nanodet": "nanodet:NanoDet",
        "tensorflow": "tensorflow:TensorFlow",
        "mmdet": "mmdet:MmDet",
        "mmdet-rtmdet": "mmdet:MmDetRtmDet",
        "mmdet-yolox": "mmdet:MmDetYoloX",
        "mmyolo": "mmdet:MmYolo",
    }.items()
}


@cache
def installed() -> dict[str, str]:
    """The families that other packages announce."""
    from importlib.metadata import entry_points

    return {
        point.name: point.value for point in entry_points(group=ENTRY_POINTS) if point.name not in BUILT_IN
    }


def is_registered(name: str) -> bool:
    return name in BUILT_IN or name in installed()


def family_class(name: str) -> type[Family]:
    place = name if ":" in name else BUILT_IN.get(name) or installed().get(name)
    if not place:
        hint = did_you_mean(name, [*BUILT_IN, *installed()])
        raise OptionError("family", f'there is no family "{name}". {hint} Or give package.module:Class.')
    try:
        found = pkgutil.resolve_name(place)
    except Exception as error:  # importing runs the user's module
        is_missing = isinstance(error, ModuleNotFoundError)
        advice = " Install it, or put its folder on PYTHONPATH." if is_missing else ""
        raise OptionError(
            "family", f'"{place}" cannot be imported: {type(error).__name__}: {error}.{advice}'
        ) from None
    if not (isinstance(found, type) and issubclass(found, Family)):
        raise OptionError("family", f'"{place}" is not a subclass of flowdet.model.families.Family.')
    return found


def name_of(decoder: Family) -> str:
    place = f"{type(decoder).__module__}:{type(decoder).__qualname__}"
    return next((name for name, own in BUILT_IN.items() if own == place), place)


def cache_tag(name: str) -> str:
    """Part of a file name. It changes when a user edits their family, so that its facts are learnt again."""
    if name in BUILT_IN:
        return name
    try:
        with open(inspect.getfile(family_class(name)), "rb") as file:
            source = file.read()
    except (OSError, TypeError):
        source = b""
    return f"own{zlib.crc32(name.encode() + source):08x}"
