"""Rockchip's NPUs: on a board through RKNNLite, and elsewhere in the toolkit's simulator.

It has never run on a board. `rknn_host` works out its settings.
"""

from __future__ import annotations

import contextlib
import importlib.util
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from flowdet.errors import FlowdetError, OptionError
from flowdet.model.backends import Arrays
from flowdet.model.backends.cpu import is_cpu
from flowdet.model.backends.native_output import captured_output
from flowdet.model.backends.per_shape import PerShape
from flowdet.node import note
from flowdet.platform.machine import board_names

INSTALL_TOOLKIT = "python3.11 -m venv rknn && rknn/bin/pip install rknn-toolkit2 'setuptools<81'"
_ERROR_LINE = re.compile(r"^E (?!.*(?:Traceback|version))(.*)", re.MULTILINE)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class Rknn:
    input_layout = "nhwc"

    def __init__(self, model: bytes, *, threads: int, provider: str, settings: Mapping[str, Any]) -> None:
        self.check_settings(settings)
        self._runtime: _Context | PerShape
        if settings.get("save_to"):
            self._runtime = _built(model, settings, settings["shapes"])
        elif _has("rknnlite"):
            self._runtime = _on_the_board(settings)
        else:
            note("This is no Rockchip board, so the simulator runs the model. It shows results, not speed.")
            if not settings["compiled"]:
                note("The model has not been exported, so it runs in float16. An export runs in int8.")
            # The simulator refuses a saved file, so the model is built again, as the export built it.
            self._runtime = PerShape(lambda shapes: _built(model, settings, shapes))
            if settings["shapes"]:
                self._runtime.prepare([tuple(shape) for shape in settings["shapes"]])

    @staticmethod
    def check(provider: str) -> None:
        if not is_cpu(provider):
            raise OptionError("provider", "rknn has no providers. Leave it out.")

    @staticmethod
    def check_settings(settings: Mapping[str, Any]) -> None:
        """An export, a board and the simulator each need other packages and files."""
        if settings.get("save_to"):
            _check_toolkit()
        elif _has("rknnlite"):
            if not settings["compiled"]:
                raise OptionError(
                    "model", "a board runs only the file that `flowdet model export --target rknn` compiled."
                )
        elif any(name.startswith("rockchip,") for name in board_names()):
            raise OptionError("backend", "Rockchip's runtime is missing. Run: pip install rknn-toolkit-lite2")
        else:
            _check_toolkit()
            if settings["calibration"]:
                _check_calibration(Path(settings["calibration"]))

    def run(self, inputs: Arrays, outputs: Arrays | None = None) -> Arrays:
        return self._runtime.run(inputs)

    def close(self) -> None:
        self._runtime.close()


class _Context:
    """An RKNN or an RKNNLite with a model in it."""

    def __init__(self, api: Any, is_noisy: bool) -> None:
        self._api, self._hushed = api, _hushed if is_noisy else contextlib.nullcontext

    def run(self, inputs: Arrays, outputs: Arrays | None = None) -> Arrays:
        with self._hushed():
            heads = self._api.inference(inputs=list(inputs), data_format=["nhwc"] * len(inputs))
        if heads is None:
            raise FlowdetError("Rockchip's runtime gave no result. See what it printed, and `dmesg`.")
        return list(heads)

    def close(self) -> None:
        self._api.release()


def _check_toolkit() -> None:
    if not _has("rknn"):
        raise OptionError(
            "backend",
            "Rockchip's toolkit is missing. It needs a Python of its own, so run\n"
            f"    {INSTALL_TOOLKIT}\n"
            "and give rknn/bin/python as npu.python, or as --python to the export.",
        )
    if not _has("pkg_resources"):
        raise OptionError("backend", "Rockchip's toolkit lacks a module. Run: pip install 'setuptools<81'")


def _check_calibration(listing: Path) -> None:
    names = listing.read_text(errors="replace").split() if listing.is_file() else []
    for file in [listing.parent / name for name in names] or [listing]:
        if not file.is_file() or not file.stat().st_size:
            raise OptionError(
                "model",
                f"{file} is missing or empty, and the simulator calibrates the model again from it. Copy the "
                "whole exported folder.",
            )


def _on_the_board(settings: Mapping[str, Any]) -> _Context:
    from rknnlite.api import RKNNLite

    api, compiled, core = RKNNLite(), settings["compiled"], settings["core"]
    # Chips of one core refuse any mask but 0, which leaves the choice to the driver.
    mask = 0 if core == "auto" or settings["cores"] == 1 else 1 << int(core) % settings["cores"]
    if api.load_rknn(compiled) != 0 or api.init_runtime(core_mask=mask) != 0:
        api.release()
        raise FlowdetError(
            f"Rockchip's runtime cannot start {compiled}, which is for the {settings['chip']}. Export it for "
            "this board's chip, and use a librknnrt.so that is as new as the toolkit."
        )
    return _Context(api, is_noisy=False)


def _built(model: bytes, settings: Mapping[str, Any], shapes: Sequence[Sequence[int]]) -> _Context:
    import onnx

    names = [port.name for port in onnx.load_from_string(model).graph.input]
    sizes = [[count, channels, height, width] for count, height, width, channels in shapes]
    each = {f"{key}_values": [settings[key]] * len(names) for key in ("mean", "std")}
    # Ctrl-C kills this interpreter. An export's own folder is then still cleared away.
    within = Path(settings["save_to"]).parent if settings.get("save_to") else None
    with tempfile.TemporaryDirectory(prefix="flowdet-rknn", dir=within) as folder, _hushed():
        from rknn.api import RKNN

        (file := Path(folder, "model.onnx")).write_bytes(model)
        api, calibration = RKNN(verbose=False), settings["calibration"]
        _succeed(api.config(target_platform=settings["chip"], **each))
        _succeed(api.load_onnx(str(file), inputs=names, input_size_list=sizes))
        _succeed(api.build(do_quantization=bool(calibration), dataset=calibration))
        if settings.get("save_to"):
            _succeed(api.export_rknn(settings["save_to"]))
        _succeed(api.init_runtime())
    return _Context(api, is_noisy=True)


def _succeed(status: int) -> None:
    if status != 0:
        raise ValueError(f"it returned {status}")


@contextlib.contextmanager
def _hushed() -> Iterator[None]:
    """Keeps the toolkit's pages of progress off the terminal, and makes an error of its complaint."""
    with captured_output() as log:
        try:
            yield
        except Exception as error:
            log.seek(0)
            told = _ERROR_LINE.findall(_COLOUR.sub("", log.read().decode(errors="replace")))
            reason = (told[0] if told else str(error).strip().rpartition("\n")[2]).rstrip(".!")
            raise FlowdetError(f"Rockchip's toolkit cannot take the model: {reason}.") from None


def _has(package: str) -> bool:
    return importlib.util.find_spec(package) is not None
