"""The built-in nodes: `from flowdet.nodes import Nms`. Each is imported on first use, as some are heavy."""

import importlib
from typing import Any

BUILT_IN = {
    "reader": "flowdet.detection.reader:Reader",
    "preprocess": "flowdet.detection.preprocess:Preprocess",
    "imgmake": "flowdet.detection.imgmake:ImgMake",
    "npu": "flowdet.detection.npu:Npu",
    "detpost": "flowdet.detection.detpost:DetPost",
    "nms": "flowdet.detection.nms:Nms",
    "writer": "flowdet.detection.writer:Writer",
    "draw": "flowdet.detection.draw:Draw",
    "video": "flowdet.detection.video:Video",
    "publish": "flowdet.detection.publish:Publish",
    "record": "flowdet.detection.record:Record",
    "replay": "flowdet.detection.record:Replay",
    "clahe": "flowdet.detection.clahe:Clahe",
    "stack": "flowdet.detection.stack:Stack",
    "fuse": "flowdet.detection.fuse:Fuse",
    "tile": "flowdet.detection.tiles:Tile",
    "merge": "flowdet.detection.tiles:Merge",
    "crop": "flowdet.detection.crop:Crop",
    "onnx": "flowdet.detection.onnx:Onnx",
    "classify": "flowdet.detection.classify:Classify",
    "track": "flowdet.site.track:Track",
    "zones": "flowdet.site.zones:Zones",
    "camera": "flowdet.site.camera:Camera",
    "motion": "flowdet.site.motion:Motion",
    "hold": "flowdet.site.hold:Hold",
    "clips": "flowdet.site.clips:Clips",
    "notify": "flowdet.site.notify:Notify",
    "delay": "flowdet.detection.delay:Delay",
}

_MODULE_OF = {cls: module for module, _, cls in (path.partition(":") for path in BUILT_IN.values())}
__all__ = list(_MODULE_OF)


def upgrades() -> Any:
    """The module that knows what these nodes stored in earlier releases. The core cannot import it."""
    return importlib.import_module("flowdet.detection.upgrade")


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULE_OF[name]), name)
