"""What `flowdet doctor` looks at."""

import base64
import contextlib
import csv
import hashlib
import os
import platform
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from flowdet.errors import FlowdetError, OptionError
from flowdet.model.backends import plug_ins
from flowdet.model.backends.onnxruntime import short_name
from flowdet.platform import machine
from flowdet.version import __version__

OPENCV_WHEELS = [f"opencv{extra}-python{head}" for extra in ("", "-contrib") for head in ("", "-headless")]
RUNTIME_WHEELS = [f"onnxruntime{kind}" for kind in ("", "-gpu", "-openvino", "-directml", "-rocm", "-qnn")]
EXTRAS = {
    "train": "torch",
    "openvino": "openvino",
    "ray": "ray",
    "hub": "huggingface-hub",
    "mqtt": "paho-mqtt",
    "parquet": "pyarrow",
}
LITTLE_MEMORY = 512 << 20


class Diagnosis(NamedTuple):
    topic: str
    text: str
    problem: bool = False


def _installed(names: list[str]) -> dict[str, str]:
    return {name: found.version for name in names for found in list(metadata.distributions(name=name))[:1]}


def _wheels(topic: str, required: str, variants: list[str]) -> Diagnosis:
    """Variants share one folder. `pip check` wants the required one, and another works if laid over it."""
    found = _installed(variants)
    text = ", ".join(f"{name} {version}" for name, version in found.items())
    others = [name for name in found if name != required]
    if not found or (len(others) < 2 and _is_whole(chosen := (others or [required])[0], len(found) > 1)):
        return Diagnosis(
            topic, f"{text}; {chosen} is in use" if len(found) > 1 else text or "not from a wheel"
        )
    steps = [f"pip uninstall -y {' '.join(found)}", f"pip install {required}"]
    steps += [f"pip install {name}=={found[name]}" for name in others[:1]]
    return Diagnosis(topic, f"{text}: files are overwritten or missing. Run {', then '.join(steps)}.", True)


def _is_whole(name: str, compare: bool) -> bool:
    """Whether a wheel's files are all there and, with `compare`, still its own."""
    distribution = metadata.distribution(name)
    # Distribution.files would pass over the missing ones.
    if (record := distribution.read_text("RECORD")) is None:
        return not compare
    for file, digest, _ in filter(None, csv.reader(record.splitlines())):
        path, (algorithm, _, expected) = Path(str(distribution.locate_file(file))), digest.partition("=")
        if not expected or file.startswith(".."):  # compiled Python, or a script
            continue
        if not path.is_file():
            return False
        if compare:
            actual = base64.urlsafe_b64encode(hashlib.new(algorithm, path.read_bytes()).digest())
            if actual.decode().rstrip("=") != expected:
                return False
    return True


def _imports() -> Iterator[Diagnosis]:
    try:
        import cv2  # noqa: F401
    except Exception as error:
        yield Diagnosis("OpenCV", f"fails to import: {error}. Install opencv-python-headless alone.", True)
    try:
        import onnxruntime

        yield Diagnosis("providers", ", ".join(onnxruntime.get_available_providers()))
    except Exception as error:
        yield Diagnosis("providers", f"onnxruntime fails to import: {error}. Install it again.", True)


def _plug_ins() -> Iterator[Diagnosis]:
    for package in plug_ins.installed():
        try:
            devices = plug_ins.devices_of(package)
        except OptionError as error:
            yield Diagnosis("plug-in", error.message, True)
            continue
        provider = short_name(plug_ins.registered(package).get_ep_name())
        kind = plug_ins.kind_of(devices[0]) if devices else None
        found = {None: "no device", "CPU": "only the CPU"}.get(kind, f"{len(devices)} {kind}(s)")
        version = "".join(_installed([package]).values())
        yield Diagnosis("plug-in", f"{package} {version} gives provider={provider}, and finds {found}")


def _workers() -> Diagnosis:
    import select

    from flowdet.engine.workers.launcher import Launcher

    try:
        with contextlib.closing(Launcher()) as launcher:
            if not select.select([launcher.control], [], [], 60)[0]:
                raise FlowdetError("the process that starts the workers does not answer.")
            launcher.receive()
    except (FlowdetError, OSError) as error:
        return Diagnosis("workers", str(error), True)
    return Diagnosis("workers", f"can start; tensors go through {launcher.arena.kind}")


def diagnose() -> Iterator[Diagnosis]:
    yield Diagnosis("flowdet", f"{__version__} on Python {platform.python_version()}, {platform.platform()}")
    allowed = len(machine.allowed_cpus())
    yield Diagnosis(
        "CPUs", f"{machine.cores()} usable ({os.cpu_count()} in the machine, {allowed} in the affinity mask)"
    )
    memory = machine.memory()
    advice = "; that is too little for most models, so free some" if memory < LITTLE_MEMORY else ""
    yield Diagnosis(
        "memory", f"{memory / (1 << 30):.1f} GiB available, half of it for tensors{advice}", bool(advice)
    )
    yield _workers()
    yield _wheels("OpenCV", "opencv-python-headless", OPENCV_WHEELS)
    # From its version 2, onnxruntime-qnn is a plug-in, and has a folder of its own.
    builds = [name for name in RUNTIME_WHEELS if name.replace("-", "_") not in plug_ins.installed()]
    yield _wheels("onnxruntime", "onnxruntime", builds)
    yield from _imports()
    yield from _plug_ins()
    found = _installed(list(EXTRAS.values()))
    yield Diagnosis(
        "extras", "; ".join(f"{extra}: {found.get(name, 'not installed')}" for extra, name in EXTRAS.items())
    )
