import json
from typing import TYPE_CHECKING

from flowdet.cli.arguments import AsJson
from flowdet.cli.model.options import FactSettings, ModelName, telling
from flowdet.errors import OptionError

if TYPE_CHECKING:
    from flowdet.model.facts import Facts
    from flowdet.model.signature import Port

_FAMILIES = {
    "yolov5": "YOLOv5 or v7, decoded: rows of cxcywh, objectness, classes",
    "yolov5-raw": "YOLOv5, v7 or DOD, raw heads of logits",
    "yolov5-sigmoid": "YOLOv5 or v7, raw heads with the sigmoid applied",
    "yolov8": "YOLOv8 or 11: columns of cxcywh, classes",
    "yolov10": "YOLOv10 or 26, without NMS: rows of xyxy, score, class",
    "yolox": "YOLOX: rows of offsets, objectness, classes",
    "yolox-decoded": "YOLOX, decoded: rows of cxcywh, objectness, classes",
}


def inspect(model: ModelName, settings: FactSettings = None, as_json: AsJson = False) -> None:
    """Say what kind of detector a file is, and how flowdet will run it."""
    from flowdet.cli.model.graph_inputs import stated_detector
    from flowdet.model.signature import signature_of

    with telling():
        detector = stated_detector(model, settings or (), only_facts=True)
        facts, ports = detector.facts, signature_of(detector.file)
        try:
            classes = facts.head_format().classes or None
        except OptionError:  # the anchors, which are asked for below, settle it
            classes = None
    if as_json:
        print(json.dumps({"version": 1, **vars(facts), "classes": classes, "graph": facts.graph}, indent=1))
        return
    lines = {
        "file": f"{detector.file.path} ({detector.file.path.stat().st_size / 1e6:.1f} MB, {facts.precision})",
        "family": f"{facts.exported_as} ({_FAMILIES[facts.exported_as]})",
        "inputs": "; ".join(map(_port, ports.inputs)),
        "outputs": "; ".join(map(_port, ports.outputs)),
        "pictures": ("BGR, 0 to 255, " if facts.is_yolox else "RGB, 0 to 1, ")
        + ("centred" if facts.is_centred else "padded bottom and right"),
        "size": _size(facts),
        "classes": f"{classes or 'an unknown number'}: " + ", ".join(facts.names or ["no names; set names="]),
        **(_heads(facts) if facts.is_maps else {}),
        "run it": f"flowdet run {facts.graph} model={model}",
    }
    print("\n".join(f"{topic:<10}{text}" for topic, text in lines.items()))


def _port(port: "Port") -> str:
    return f"{port.name} {port.dtype} [{','.join(str(side or '?') for side in port.shape)}]"


def _size(facts: "Facts") -> str:
    size = f"{facts.size[1]}x{facts.size[0]}" if facts.size else "not stated (set size=, or 640 is assumed)"
    return (
        f"{size}, fixed" if facts.fixed else f"{size}, dynamic, so padded only to a stride of {facts.stride}"
    )


def _heads(facts: "Facts") -> dict[str, str]:
    heads = f"strides {', '.join(map(str, facts.strides))}"
    if facts.family != facts.exported_as:
        heads += ", read before the Detect tail"
    if facts.scales:
        heads += f", integers of scales {', '.join(f'{scale:.4g}' for scale in facts.scales)}"
    pairs = (
        [f"{w:g}x{h:g}" for w, h in zip(head[::2], head[1::2], strict=True)] for head in facts.anchors or ()
    )
    return {"heads": heads, "anchors": "; ".join(map(" ".join, pairs)) or "not stated; set anchors="}
