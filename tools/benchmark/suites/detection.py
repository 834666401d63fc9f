"""Whole detectors, on M3FD's PNG pairs (Liu et al., CVPR 2022) read over and over.

A rate runs from the first frame read to the last one written, so nobody's start-up counts. The column
`boxes` shows that the entrants did the same work.
"""

import math
from collections.abc import Iterator
from typing import Any

from flowdet.model.files import find
from tools.benchmark.contest import Contest, Entrant, Setup, Target, ratio
from tools.benchmark.launch import Program

BOARD_FPS = 1000 / 30.45
LONG_ENOUGH = 80  # frames a core, so that filling and draining a pipeline is a small part of a run

GRAPH = Program("graph")
OPENVINO = Program("graph", ("openvino",))
LOOP = Program("dod_loop")
THREADS = Program("dod_threads")
DORA = Program(
    "dod_dora", ("dora", "dora_cli", "onnxruntime"), outside=True, isolated=True, locks_memory=True
)
RAY_DATA = Program("dod_ray_data", ("ray", "pyarrow", "onnxruntime"), outside=True, isolated=True)
ULTRALYTICS = Program("single_ultralytics", ("ultralytics", "onnxruntime"), outside=True, isolated=True)

# The float model, padded to 640x640 as the peers pad it.
SAME_TENSORS = ["model=dod-n", "pre_*.stride=0"]


def pairs_job(setup: Setup, frames: int, graph: str = "dod", quick_frames: int = 8) -> dict[str, Any]:
    rgb, ir = (setup.data / "layouts/M3FD" / camera for camera in ("Vis", "Ir"))
    repeat = math.ceil(setup.sized(frames, quick_frames) / len(list(rgb.iterdir())))
    inputs = [f"source={rgb}"] if graph == "single" else [f"rgb={rgb}", f"ir={ir}"]
    for_peers = {"rgb": str(rgb), "ir": str(ir), "repeat": repeat, "model": str(find("dod-n").path)}
    settings = [*inputs, f"read.repeat={repeat}", *["draw=false"] * (graph != "dod-board")]
    return for_peers | {"cores": setup.cores, "graph": graph, "settings": settings}


def with_dod_n() -> Entrant:
    """Tells the model's part in a gain from the engine's."""
    return Entrant("flowdet, dod-n-int8", GRAPH, {"more": ["model=dod-n-int8"]})


def startup(setup: Setup) -> Iterator[Contest]:
    """`flowdet --help`, and the first result of `flowdet run dod`."""
    run, command = ["run", "dod", "--out", "run", "--frames", "8"], Program("command")
    entrants = [
        Entrant("--help", command, {"arguments": ["--help"], "warm": False}),
        Entrant("first result, cold model cache", command, {"arguments": run, "warm": False}),
        Entrant("first result, warm model cache", command, {"arguments": run, "warm": True}),
    ]
    targets = [
        Target(one.name, lambda median, name=one.name: median(name), at_most=limit, unit=" s")
        for one, limit in zip(entrants, (0.3, 2, 2), strict=True)
    ]
    yield Contest("From typing the command", {}, entrants, targets, figure="seconds", unit="seconds")


def board(setup: Setup) -> Iterator[Contest]:
    """`dod-board`, an emulation of the board's timing, against its one-slot stage."""
    entrants = [Entrant("as shipped", GRAPH)]
    entrants += [Entrant(f"{n} reader(s)", GRAPH, {"more": [f"read.replicas={n}"]}) for n in (1, 2, 4)]
    share = Target(
        f"as shipped / the stage's own {BOARD_FPS:.1f} frames/s",
        lambda median: 100 * median("as shipped") / BOARD_FPS,
        at_least=99.3,
        unit="%",
    )
    job = pairs_job(setup, 80, "dod-board") | {"steady_at": "npu"}
    yield Contest("dod-board (emulated timing), once the pipeline has filled", job, entrants, [share])


def shipped(setup: Setup) -> Iterator[Contest]:
    """`dod` as shipped against a plain loop over the float model, in speed and in mAP50."""

    def ours() -> list[Entrant]:
        return [
            Entrant("flowdet", GRAPH),
            Entrant("flowdet, OpenVINO", OPENVINO, {"more": ["backend=openvino"]}),
        ]

    loop = Entrant("plain loop", LOOP)
    yield Contest(
        "dod as shipped, no drawing, against float dod-n at 640x640",
        pairs_job(setup, 32 * setup.cores),
        [*ours(), with_dod_n(), loop],
        [ratio(one.name, loop.name, at_least=3.5) for one in ours()],
        also=["boxes"],
    )
    street, reference = setup.data / "street", "float dod-n at 640x640"
    settings = [f"rgb={street}/rgb/val", f"ir={street}/ir/val", "draw=false", "conf=0.001", "iou=0.6"]
    yield Contest(
        "What that costs in accuracy, on the street validation pairs (MSRS and FLIR)",
        {
            "graph": "dod",
            "settings": [*settings, "nms.multi_label=true"],
            "labels": str(street / "data.yaml"),
        },
        [*ours(), Entrant(reference, GRAPH, {"more": SAME_TENSORS})],
        [
            Target(
                f"lost by {name}", lambda of, name=name: of(reference) - of(name), at_most=1, unit=" points"
            )
            for name in ("flowdet", "flowdet, OpenVINO")
        ],
        figure="map50",
        unit="mAP50",
        once=True,
    )


def video(setup: Setup) -> Iterator[Contest]:
    """`dod` on a 640x480 clip pair of M3SVD (Tang et al.), bare and with annotated video."""
    rgb, ir = (setup.data / "video" / camera / "0111_1716.mp4" for camera in ("visible", "infrared"))
    for title, draw in (("no drawing", "false"), ("with annotated video", "true")):
        settings = [f"rgb={rgb}", f"ir={ir}", f"draw={draw}", f"read.repeat={setup.sized(2, 1)}"]
        entrants = [Entrant("flowdet", GRAPH), with_dod_n()]
        yield Contest(
            f"A clip pair, {title}",
            {"graph": "dod", "settings": settings},
            entrants,
            [ratio(*(one.name for one in entrants))],
            also=["boxes"],
        )


def same(setup: Setup) -> Iterator[Contest]:
    """The same model and tensors in flowdet, a loop, threads, dora-rs and Ray Data."""
    peers = [
        Entrant("three stages in threads", THREADS, forms=[{"spin": False}, {"spin": True}]),
        Entrant("dora-rs", DORA, forms=[{"lanes": setup.cores}, {"lanes": 1}]),
        Entrant("Ray Data", RAY_DATA),
    ]
    one_thread = {"executor": "inline", "more": [*SAME_TENSORS, "*.threads=1"]}
    inline = Entrant("inline, one thread", GRAPH, pairs_job(setup, 16) | one_thread)
    joined = ["*.device=null", "*.process=all", "write.process=null", f"npu.replicas={setup.cores}"]
    ours = [
        Entrant("flowdet", GRAPH, {"more": SAME_TENSORS}),
        Entrant("flowdet, a process for each core", GRAPH, {"more": [*SAME_TENSORS, *joined]}),
    ]
    limits = [
        Target(
            f"{one.name} / the limit of {setup.cores} times the inline rate",
            lambda median, name=one.name: 100 * median(name) / (setup.cores * median(inline.name)),
            at_least=96,
            unit="%",
        )
        for one in ours
    ]
    yield Contest(
        "The float model at 640x640 on both sides",
        pairs_job(setup, LONG_ENOUGH * setup.cores),
        [*ours, Entrant("plain loop", LOOP), *peers, inline],
        [
            ratio("flowdet", "plain loop", at_least=1.2),
            *(ratio("flowdet", peer.name, at_least=1) for peer in peers),
            *limits,
        ],
        also=["boxes"],
    )


def single(setup: Setup) -> Iterator[Contest]:
    """`single` with yolov5n.onnx against Ultralytics' predict."""
    model = setup.data / "models/yolov5n.onnx"
    forms = [{"torch_threads": threads} for threads in {1, setup.cores}]
    yield Contest(
        "yolov5n.onnx on the RGB pictures",
        pairs_job(setup, LONG_ENOUGH * setup.cores, "single")
        | {"model": str(model), "more": [f"model={model}"]},
        [Entrant("flowdet", GRAPH), Entrant("Ultralytics", ULTRALYTICS, forms=forms)],
        [ratio("flowdet", "Ultralytics", at_least=1.5)],
        also=["boxes"],
    )
