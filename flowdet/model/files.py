"""From a model's name to its file, and from the file's content to a key for the cache."""

import contextlib
import hashlib
import os
import time
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from flowdet.errors import FlowdetError
from flowdet.model import hub
from flowdet.model.backends import cpu

if TYPE_CHECKING:
    from flowdet.model.proto import Model

WEIGHTS = Path(__file__).with_name("weights")
RKNN = ".rknn"  # such a file stands for the ONNX model that its export left beside it
AUTO, AUTO_NETWORK = "auto", "dod-t"
# name -> the file, and the one input that is left when the other camera is blank
BUNDLED = {
    "dod-t": ("dod-t.onnx", None),
    "dod-t-int8": ("dod-t-int8.onnx", None),
    "dod-t-rgb": ("dod-t.onnx", 0),
    "dod-t-ir": ("dod-t.onnx", 1),
    "dod-n": ("dod-n.onnx", None),
    "dod-n-int8": ("dod-n-int8.onnx", None),
    "dod-n-rgb": ("dod-n.onnx", 0),
    "dod-n-ir": ("dod-n.onnx", 1),
}
MAX_BYTES = 2**31 - 1  # protobuf's own limit
_CLOCK_TICK_S = 2  # the coarsest file systems stamp two writes this far apart alike
_EXTERNAL_TENSOR = b"\n\x08location"  # a model without these bytes has all its weights inside


@dataclass(frozen=True)
class ModelFile:
    name: str  # for messages
    path: Path
    key: str
    only_input: int | None = None

    @property
    def identity(self) -> dict[str, str]:
        """For --resume, which cannot tell by itself what a name or a second file of weights holds."""
        return {"the model": f"{self.name} ({self.key[:12]})"}

    def load(self) -> "Model":
        """The whole model, tidied."""
        from flowdet.model import proto
        from flowdet.model.prepare import surgery

        data = _read(self.path)
        model = proto.parse(data, self.path)
        for tensor, where in proto.external_tensors(model) if _EXTERNAL_TENSOR in data else ():
            tensor.raw_data = _read_weights(self.path, where)
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")
        if self.only_input is not None:
            surgery.blank_other_input(model, self.only_input)
        proto.tidy(model)
        return model


def fastest_form(network: str, int8: bool | None = None) -> str:
    """A bundled network in int8 or in float. With None, as suits this CPU."""
    return f"{network}-int8" if (cpu.int8_is_faster() if int8 is None else int8) else network


def find(model: str | Path) -> ModelFile:
    """A path, hf://OWNER/REPO/FILE, a bundled model's name, or `auto` for the dod-t that suits this CPU."""
    name = fastest_form(AUTO_NETWORK) if str(model) == AUTO else str(model)
    file, only_input = BUNDLED.get(name, (None, None))
    path = WEIGHTS / file if file else _from_hub(name) if hub.is_on_hub(name) else Path(name).expanduser()
    if is_compiled(path) and path.is_file():
        path = _compiled_from(path)
    try:
        status = path.stat()
    except OSError:
        raise FlowdetError(
            f'There is no model "{name}". Give an ONNX file, hf://OWNER/REPO/FILE, or one of: '
            f"{', '.join(BUNDLED)}."
        ) from None
    if not path.is_file() or status.st_size > MAX_BYTES:
        raise FlowdetError(f"{path} is not an ONNX file of at most 2 GB. Give the path of one.")
    digest = _digest(path.absolute())
    key = digest if only_input is None else f"{digest}-{only_input}"
    return ModelFile(name if file else path.name, path, key, only_input)


def is_compiled(model: str | Path) -> bool:
    return Path(model).suffix == RKNN


def check_not_compiled(model: str) -> None:
    """For work on an ONNX model, which would else be done in silence on the float model beside the file."""
    if is_compiled(model):
        raise FlowdetError(
            f"{model} is compiled for Rockchip's NPU, and only an `npu` node runs it. Here, give an ONNX "
            f"model, such as {Path(model).with_suffix('.onnx')}."
        )


def _compiled_from(compiled: Path) -> Path:
    if not (source := compiled.with_suffix(".onnx")).is_file():
        raise FlowdetError(
            f"{compiled} has no {source.name} beside it, which says how to read its heads. Copy the whole "
            "folder that `flowdet model export --target rknn` wrote."
        )
    return source


def _from_hub(name: str) -> Path:
    """Downloads the model and, from the same commit, the files of weights that it names."""
    file = hub.resolve(name)
    path = hub.download(file)
    for location in _scan(path, _stamp(path))[1] if path.stat().st_size <= MAX_BYTES else ():
        _check_location(path, location)
        hub.download(file.beside(location))
    return path


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise FlowdetError(f"{path} cannot be read: {error.strerror}.") from None


def weights_path(model: Path, location: str) -> Path:
    """A file of weights that a model names. Either may be a link, as in the caches of model hubs.

    The user made any link, so it is followed. The model gives the name, so that may not leave the folder.
    """
    _check_location(model, location)
    for folder in (model.parent, model.resolve().parent):
        if os.path.isfile(folder / location):
            return folder / location
    raise FlowdetError(f'{model} keeps its weights in "{location}", which is not beside it. Copy both.')


def _check_location(model: Path, location: str) -> None:
    if os.path.isabs(location) or ".." in Path(location).parts:
        raise FlowdetError(f'{model} keeps its weights in "{location}", outside its folder. Export it again.')


def weight_files(*models: str | None) -> dict[Path, Path]:
    """The files of weights that the models' names do not name, as `Traits.extra_files` takes them."""
    files = {}
    for model in filter(None, models):
        if model != AUTO and model not in BUNDLED:
            path = find(model).path.absolute()
            if is_compiled(model):
                files[path] = path
            for location in _scan(path, _stamp(path))[1]:
                files[path.parent / location] = weights_path(path, location)
    return files


def _read_weights(model: Path, where: dict[str, str]) -> bytes:
    """onnx's own reader refuses a file that is a symbolic link or has a second hard link."""
    path = weights_path(model, where["location"])
    with contextlib.suppress(ValueError), path.open("rb") as file:
        start, size = int(where.get("offset", 0)), path.stat().st_size
        length = int(where.get("length", size - start))
        if 0 <= start <= start + length <= size:
            file.seek(start)
            return file.read(length)
    raise FlowdetError(
        f"{path} does not hold the weights of {model.name}: it may be cut short. Copy it again."
    )


def _digest(path: Path) -> str:
    digest, locations = _scan(path, _stamp(path))
    files = [weights_path(path, location) for location in locations]
    if sum(file.stat().st_size for file in (path, *files)) > MAX_BYTES:
        raise FlowdetError(f"{path} is over 2 GB with its weights. Give a smaller model.")
    for file in files:
        digest = hashlib.sha256(digest + _scan(file, _stamp(file), is_model=False)[0]).digest()
    return digest.hex()[:32]


def _stamp(path: Path) -> object:
    """Differs whenever the file may have changed."""
    status = path.stat()
    dates = status.st_ctime, status.st_mtime  # on Windows the first is when it was created
    if any(abs(time.time() - date) < _CLOCK_TICK_S for date in dates):
        return object()
    return status.st_size, status.st_ctime_ns, status.st_mtime_ns, status.st_ino


@lru_cache(maxsize=32)
def _scan(path: Path, stamp: object, *, is_model: bool = True) -> tuple[bytes, list[str]]:
    """The file's digest, and the files of weights that it names."""
    data, locations = _read(path), []
    if is_model and _EXTERNAL_TENSOR in data:
        from flowdet.model import proto

        locations = proto.weight_files(proto.parse(data, path))
    return hashlib.sha256(data).digest(), locations
