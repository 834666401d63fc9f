"""Inputs far larger than the network's, where the host's work outweighs the network's.

flowdet has its default settings, and reads one file, which holds a clip once for each core. The limit is
`programs/limit.py`, whose processes read that clip once each.
"""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from tools.benchmark import enlarged
from tools.benchmark.contest import Contest, Entrant, Setup, Target, ratio
from tools.benchmark.launch import Program
from tools.benchmark.suites.detection import GRAPH, ULTRALYTICS

LIMIT = Program("limit")
CLIP = "0111_1716.mp4"  # of M3SVD (Tang et al.); the photos are LLVIP's (Jia et al., 2021)
ACCELERATOR_MS = 1
PHOTOS = 4


def against_limit(title: str, ours: dict[str, Any], limit: dict[str, Any], percent: float) -> Contest:
    entrants = [Entrant("flowdet", GRAPH, ours), Entrant("the limit", LIMIT, limit)]
    share = Target(
        "flowdet / the limit",
        lambda median: 100 * median("flowdet") / median("the limit"),
        at_least=percent,
        unit="%",
    )
    return Contest(title, {}, entrants, [share], also=["boxes"] if limit["model"] else [])


def for_every_core(setup: Setup, clip: Path) -> Path:
    return enlarged.looped(clip, clip.with_stem(f"all-{clip.stem}"), setup.cores)


def behind_an_accelerator(setup: Setup, clip: Path) -> Contest:
    nodes = {
        "read": {"type": "reader", "options": {"paths": {"image": str(for_every_core(setup, clip))}}},
        "pre": {"type": "preprocess", "inputs": {"image": "read.image"}, "options": {"model": "auto"}},
        "make": {"type": "imgmake", "inputs": {"image": "pre.image"}},
        "npu": {"type": "delay", "inputs": {"value": "make.tensor"}, "options": {"ms": ACCELERATOR_MS}},
    }
    for name in ("read", "pre", "make"):
        nodes[name]["replicas"] = "auto"  # as in the graphs that ship
    nodes["npu"]["replicas"] = setup.cores  # as each of the limit's processes has an accelerator to itself
    graph = clip.with_name("accelerator.yaml")
    graph.write_text(yaml.safe_dump({"version": 1, "nodes": nodes}, sort_keys=False))
    return against_limit(
        f"One 1080p H.264 file, preprocess, imgmake and an emulated accelerator of {ACCELERATOR_MS} ms",
        {"graph": str(graph), "settings": []},
        {"clips": [str(clip)], "cores": setup.cores, "model": None, "sleep_ms": ACCELERATOR_MS},
        80,
    )


def bare_pair(setup: Setup, what: str, rgb: Path, ir: Path, percent: float) -> Contest:
    inputs = [f"rgb={for_every_core(setup, rgb)}", f"ir={for_every_core(setup, ir)}"]
    return against_limit(
        f"dod, {what}, no drawing",
        {"graph": "dod", "settings": [*inputs, "draw=false"]},
        {"clips": [str(rgb), str(ir)], "cores": setup.cores, "model": "auto"},
        percent,
    )


def against_ultralytics(setup: Setup, clip: Path) -> Contest:
    model = setup.data / "models/yolov5n.onnx"
    forms = [{"torch_threads": threads} for threads in sorted({1, setup.cores})]
    job = {"graph": "single", "settings": [f"source={clip}", f"model={model}", "draw=false"]}
    return Contest(
        "single, yolov5n.onnx on 1080p, no drawing",
        job | {"video": str(clip), "model": str(model)},
        [Entrant("flowdet", GRAPH), Entrant("Ultralytics", ULTRALYTICS, forms=forms)],
        [ratio("flowdet", "Ultralytics", at_least=2)],
        also=["boxes"],
    )


def hd(setup: Setup) -> Iterator[Contest]:
    """1080p video and 12-megapixel photos, against a bare program that only decodes, resizes and infers."""
    small_rgb, small_ir = (setup.data / "video" / camera / CLIP for camera in ("visible", "infrared"))
    frames, pair = setup.sized(120, 8), "1080p with 640x360 thermal"
    with tempfile.TemporaryDirectory(prefix="bench") as folder:
        rgb = enlarged.clip(small_rgb, Path(folder, "rgb.mp4"), 1920, 1080, frames)
        ir = enlarged.clip(small_ir, Path(folder, "ir.mp4"), 640, 360, frames)
        photos = enlarged.photos(setup.data / "layouts/LLVIP/visible/train", Path(folder, "photos"), PHOTOS)

        def longer(clip: Path, name: str, times: int) -> Path:
            """Long enough that filling and draining the pipeline is a small part of a run."""
            return enlarged.looped(clip, Path(folder, f"{name}.mp4"), setup.sized(times, 1))

        yield behind_an_accelerator(setup, longer(rgb, "alone", 8))
        yield bare_pair(setup, pair, longer(rgb, "large", 3), longer(ir, "thermal", 3), 85)
        yield Contest(
            f"dod, {pair}, with annotated video",
            {"graph": "dod", "settings": [f"rgb={rgb}", f"ir={ir}"]},
            [Entrant("flowdet", replace(GRAPH, weighed="run/video/*.mp4"))],
            [],
            also=["megabytes", "boxes"],
        )
        small = longer(small_rgb, "visible", 3), longer(small_ir, "infrared", 3)
        yield bare_pair(setup, "a 640x480 pair", *small, 93)
        yield against_ultralytics(setup, rgb)
        repeat = setup.sized(10 * setup.cores, 1)
        yield Contest(
            "single, 12-megapixel JPEGs, no drawing",
            {
                "graph": "single",
                "settings": [f"source={photos}", "model=dod-n-rgb", "draw=false", f"read.repeat={repeat}"],
            },
            [Entrant("flowdet", GRAPH)],
            [],
            also=["boxes"],
        )
