"""The half of the `icraft` backend that runs in flowdet's own interpreter: its settings, and its records."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from flowdet.errors import FlowdetError, OptionError, did_you_mean
from flowdet.model.backends import Arrays, Backend
from flowdet.model.backends.icraft import DEFAULTS
from flowdet.model.detector import Detector
from flowdet.model.facts import Facts
from flowdet.model.families.yolov5_raw import YoloV5Raw
from flowdet.model.records import dequantised, record_length
from flowdet.node import note
from flowdet.platform.disk import lock_folder

COMPILED = "compiled"  # the compiler's folder, beside the exported model


def checked_settings(detector: Detector, given: Mapping[str, Any]) -> dict[str, Any]:
    facts, model = detector.facts, detector.file.path
    note("The icraft backend has never run on a board. Compare its boxes with those of a run on the CPU.")
    if not (type(facts.decoder) is YoloV5Raw and facts.fixed and facts.batch == 1) or facts.decoder.scales:
        raise OptionError(
            "model", f"icraft cannot run {facts.name}. Give the file that `flowdet model export` wrote of it."
        )
    for key in given.keys() - DEFAULTS.keys():
        raise OptionError("settings", f'icraft has no setting "{key}". {did_you_mean(key, DEFAULTS)}')
    settings = {**DEFAULTS, "network": model.parent / COMPILED / f"{model.stem}_BY.json", **given}
    network = Path(str(settings["network"])).absolute()
    for file in (network, network.with_suffix(".raw")):
        if not file.is_file():
            raise OptionError(
                "settings", f"there is no {file}. Compile the export, or set `network` to its _BY.json."
            )
    bases = settings["imagemake"]
    try:
        bases = [int(str(base), 0) for base in (bases if isinstance(bases, list) else str(bases).split(","))]
        timeout_s = float(settings["timeout_s"])
    except (TypeError, ValueError):
        raise OptionError("settings", "give `imagemake` as addresses, and `timeout_s` as a number.") from None
    return settings | {"network": str(network), "imagemake": bases, "timeout_s": timeout_s}


def claim(network: str) -> int:
    """A descriptor to hold while it runs. Two sessions would lay their tensors over each other's."""
    try:
        return lock_folder(Path(network).parent)
    except BlockingIOError:
        raise FlowdetError(
            f"{network} is running already, and the board has one NPU. Set npu.replicas=1, or end "
            "the other run."
        ) from None


class RecordRunner:
    """Gives what the `detpost` node would, as the board's DetPost has run already.

    The records go on as floats, since their scales are the compiler's and `nms` cannot know them.
    """

    def __init__(self, backend: Backend, facts: Facts) -> None:
        self._backend, self._facts = backend, facts

    def __call__(self, inputs: Arrays, *_: Any) -> dict[str, list[NDArray[Any]]]:
        pictures = ([tensor[n : n + 1] for tensor in inputs] for n in range(len(inputs[0])))
        return {"records": [head for picture in pictures for head in self._records(picture)]}

    def _records(self, picture: Arrays) -> list[NDArray[Any]]:
        *heads, scales = self._backend.run(picture)
        decoder = self._facts.decoder
        fields = 5 + decoder.classes
        if not len(heads) == len(scales) == len(decoder.heads) or not all(
            head.dtype.kind == "i"
            and head.ndim == 4
            and head.shape[3] == record_length(fields, head.itemsize)
            for head in heads
        ):
            found = ", ".join(f"{head.dtype} {list(head.shape)}" for head in heads)
            raise FlowdetError(
                f"the board gave {found}, which are not DetPost's records for {self._facts.name}. Give the "
                "model that the network was compiled from."
            )
        return [dequantised(head, fields, scale) for head, scale in zip(heads, scales, strict=True)]
