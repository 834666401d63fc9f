"""The built-in nodes: `from flowdet.nodes import Nms`. Each is imported on first use, as some are heavy."""

import importlib
import sys
from typing import Any

BUILT_IN = {
    "reader": "flowdet.nodes.inputs.reader:Reader",
    "preprocess": "flowdet.nodes.detection.preprocess:Preprocess",
    "imgmake": "flowdet.nodes.detection.imgmake:ImgMake",
    "npu": "flowdet.nodes.detection.npu:Npu",
    "detpost": "flowdet.nodes.detection.detpost:DetPost",
    "nms": "flowdet.nodes.detection.nms:Nms",
    "writer": "flowdet.nodes.outputs.writer:Writer",
    "draw": "flowdet.nodes.outputs.draw:Draw",
    "video": "flowdet.nodes.outputs.video:Video",
    "publish": "flowdet.nodes.outputs.publish:Publish",
    "record": "flowdet.nodes.outputs.record:Record",
    "replay": "flowdet.nodes.outputs.record:Replay",
    "clahe": "flowdet.nodes.detection.clahe:Clahe",
    "stack": "flowdet.nodes.detection.stack:Stack",
    "fuse": "flowdet.nodes.detection.fuse:Fuse",
    "tile": "flowdet.nodes.detection.tiles:Tile",
    "merge": "flowdet.nodes.detection.tiles:Merge",
    "crop": "flowdet.nodes.analytics.crop:Crop",
    "onnx": "flowdet.nodes.detection.onnx:Onnx",
    "classify": "flowdet.nodes.analytics.classify:Classify",
    "track": "flowdet.nodes.analytics.track:Track",
    "zones": "flowdet.nodes.analytics.zones:Zones",
    "camera": "flowdet.nodes.inputs.camera:Camera",
    "motion": "flowdet.nodes.analytics.motion:Motion",
    "hold": "flowdet.nodes.analytics.motion:Hold",
    "clips": "flowdet.nodes.outputs.clips:Clips",
    "notify": "flowdet.nodes.outputs.notify:Notify",
    "delay": "flowdet.nodes.delay:Delay",
}

_MODULE_OF = {cls: module for module, _, cls in (path.partition(":") for path in BUILT_IN.values())}
__all__ = list(_MODULE_OF)

# Programs also import the built-ins as `flowdet.nodes.nms:Nms`. Each such module is this package itself.
_ALIASES = (  # noqa: SIM905
    "clahe classify crop detpost draw fuse imgmake nms npu onnx preprocess publish reader record stack tiles "
    "video writer"
).split()
sys.modules.update({f"{__name__}.{alias}": sys.modules[__name__] for alias in _ALIASES})


def __getattr__(name: str) -> Any:
    if name in _ALIASES:
        return sys.modules[__name__]
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULE_OF[name]), name)
