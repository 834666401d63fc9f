import json
from typing import TYPE_CHECKING, Any

from flowdet.cli.arguments import AsJson
from flowdet.cli.model.options import FactSettings, ModelName, printing_notes
from flowdet.errors import OptionError

if TYPE_CHECKING:
    from flowdet.model.facts import Facts


def inspect(model: ModelName, settings: FactSettings = None, as_json: AsJson = False) -> None:
    """Say what kind of detector a file is, and how flowdet will run it."""
    from flowdet.model.backends.rknn_host import stored_recipe
    from flowdet.model.files import is_compiled
    from flowdet.model.signature import signature_of
    from flowdet.workshop.graph_inputs import stated_detector

    with printing_notes():
        detector = stated_detector(model, settings or (), only_facts=True)
        facts, ports = detector.facts, signature_of(detector.file)
        try:
            classes = facts.with_anchors().classes or len(facts.names or ()) or None
        except OptionError:  # the anchors, which are asked for below, settle it
            classes = None
    if as_json:
        print(json.dumps(_document(facts, classes), indent=1))
        return
    lines = {
        "file": f"{detector.file.path} ({detector.file.path.stat().st_size / 1e6:.1f} MB, {facts.precision})",
        "family": f"{facts.exported_as} ({facts.exported.description})",
        "inputs": "; ".join(map(str, ports.inputs)),
        "outputs": "; ".join(map(str, ports.outputs)),
        "pictures": str(facts.feed),
        "size": _size(facts),
        "classes": f"{classes or 'an unknown number'}: " + ", ".join(facts.names or ["no names; set names="]),
        **facts.decoder.details(),
        **({"tail": "read before the Detect tail, which is cut off"} if facts.has_tail else {}),
        "nms": _nms(facts),
        "run it": f"flowdet run {facts.graph} model={model}",
    }
    if is_compiled(model):
        recipe = stored_recipe(detector.file.path)
        lines = {"compiled": f"{model} ({recipe.precision} for the {recipe.chip}), from this file:", **lines}
        lines["run it"] += " npu.backend=rknn"
    print("\n".join(f"{topic:<10}{text}" for topic, text in lines.items()))


def _size(facts: "Facts") -> str:
    known = facts.size or facts.feed.size
    size = f"{known[1]}x{known[0]}" if known else "not stated (set size=, or 640 is assumed)"
    return (
        f"{size}, fixed" if facts.fixed else f"{size}, dynamic, so padded only to a stride of {facts.stride}"
    )


def _nms(facts: "Facts") -> str:
    if facts.nms_inside is None:
        return "by the nms node" if facts.decoder.needs_nms else "not needed"
    return "inside the model" + "".join(f", {name} {value:g}" for name, value in facts.nms_inside.items())


def _document(facts: "Facts", classes: int | None) -> dict[str, Any]:
    own = {key: value for key, value in vars(facts).items() if key not in ("decoder", "exported")}
    of_some = {"depth": 0, "axes": "nchw", "anchors_per_cell": None, "anchors": None}
    summary = {"classes": classes, "graph": facts.graph, "feed": vars(facts.feed)}
    return {"version": 1, **own, **of_some, **vars(facts.decoder), **summary}
