"""Stores what a release writes and accepts in tests/released/VERSION, for later code to be tested against.

    RELEASE/.venv/bin/python tools/store_release

RELEASE is a checkout of the release, installed there in editable mode with the extra `train`. The
hand-written files in `user/` are those of the newest stored release.
"""

import contextlib
import json
import lzma
import os
import re
import shutil
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

import flowdet

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT))  # The release has `tests` and `tools` too, and this checkout's are meant.

from tests.released import observe  # noqa: E402
from tests.released.observe import cli  # noqa: E402
from tools.store_release import generated, sites  # noqa: E402

sys.path.remove(str(ROOT))  # Workers inherit the path, and must find the release's `flowdet`.

# A journal holds a digest of its input files' full paths, which no placeholder can mend. This path is the
# same in every copy of the folder.
PHOTOS = "/proc/self/cwd/inputs/photos"
TINY = "model=models/yolov5.onnx draw=false"
INLINE = "--executor inline"
FORMATS = "formats=jsonl,csv,coco,yolo,board"
DOD = "model=dod-n size=256 draw=false"

# name: the command, and after how many frames it is stopped. None is a kill, with the writer ahead.
HALF_DONE = {
    "dod": (f"run dod {DOD} read.count=4 {FORMATS}", 2),
    "single": (f"run single source={PHOTOS} {TINY} {FORMATS} {INLINE}", 2),
    "pairs": (f"run early-fusion rgb={PHOTOS} ir={PHOTOS}-ir model=models/fused.onnx draw=false {INLINE}", 2),
    "own-node": (f"run own-node {DOD} read.count=4 {INLINE}", 2),
    "clip": (f"run user/clip.yaml {INLINE}", 3),
    "moves-after": (f"run user/one-source.yaml {INLINE}", 3),
    "moves-before": (f"run user/one-source.yaml source=MovesBefore {INLINE}", 3),
    "moves-after-killed": ("run user/one-source.yaml", None),
    "moves-before-killed": ("run user/one-source.yaml source=MovesBefore", None),
    "rotated": (f"run user/one-source.yaml write.rotate_mb=0.0003 write.formats=jsonl {INLINE}", 5),
    "listed": (f"run user/one-source.yaml source=Listed {INLINE}", 3),
    "two-sources": (f"run user/two-sources.yaml {INLINE}", 3),
    "two-sources-killed": ("run user/two-sources.yaml", None),
    "tiled": (f"run tiled source={PHOTOS} {TINY} tile=32 nms.max_boxes=2 {INLINE}", 2),
    "cascade": (
        f"run cascade source={PHOTOS} {TINY} classifier=models/classifier.onnx kinds=r,g,b {INLINE}",
        2,
    ),
    "two-cameras": (f"run two-cameras {DOD} read.count=2 {INLINE}", 1),
    "windows": (f"run user/windows.yaml {INLINE}", 4),
    "shared-process": ("run user/windows.yaml", 4),
}
INTERLEAVED = ("two-cameras", "windows", "shared-process")  # Their sources share a writer.
LIVE = {
    "camera": "run user/one-source.yaml source=Camera",
    "live": f"run live {DOD} read.count=100 window=16 --frames 3",
}
NEEDED = {"cascade": "classifier=models/classifier.onnx", "early-fusion": "model=models/fused.onnx"}
TRAIN = (
    "model train --rgb inputs/photos --ir inputs/photos-ir --labels inputs/labels.json"
    " --batch 2 --crop 64 --image-size 96 --device cpu"
)
QUOTE = '"'
RATES = ("fps", "bottleneck", "bottleneck_kind")
FACTS = ("family", "inputs", "size", "strides", "anchors", "names")
# The share by which numbers may differ, where it is more than float rounding: training takes bfloat16 on some
# CPUs, and the simulator draws random times.
LOOSER = {
    "rig file": 0.01,
    "timings": 0.03,
    "int8": 0.03,
    "checkpoint, trained on": 0.05,
    "trained model, tuned": 0.05,
}
CALLABLES = (
    *("Frame", "Frame.empty", "Tensor", "function", "note", "tally", "run", "stream", "testing.run_node"),
    *("Graph", "Graph.add", "Graph.change", "Graph.remove", "OptionError", "Source.next_frame"),
    *("Traits", "Pipeline", "Pipeline.submit", "Pipeline.call", "Pipeline.map", "Pipeline.close"),
)


def half_done_runs():
    for name, (command, frames) in HALF_DONE.items():
        status = int("Listed" in command)
        cli(f"{command} --out whole/{name}", status=status)
        if frames is None:
            kill_part_way(command, Path("half", name), Path("whole", name))
        else:
            cli(f"{command} --out half/{name} --frames {frames}", status=status)
        frames = json.loads(Path("whole", name, "report.json").read_text())["frames"]
        for file in ("report.json", "journal.jsonl", "graph.yaml", ".writer-last", ".writer-files"):
            Path("whole", name, file).unlink(missing_ok=True)
        yield (
            name,
            {"command": command, "status": status, "frames": frames, "interleaved": name in INTERLEAVED},
        )
    corner = observe.detections(f"single source=inputs/photos {TINY} pad=corner {INLINE}")
    centred = observe.rows("whole/single/detections.jsonl")
    assert all(one != other for one, other in zip(centred, corner, strict=True)), "the padding must matter"
    shutil.rmtree("out")
    for name, command in LIVE.items():
        cli(f"{command} --out half/{name}")


def kill_part_way(command, half, whole):
    results = half / "detections.jsonl"
    with observe.running(f"{command} --out {half} -q", env=os.environ | {"STALL": "1"}):
        while not results.exists() or results.stat().st_size < (whole / results.name).stat().st_size:
            time.sleep(0.1)
        time.sleep(1)  # for the journal
    (half / "report.json").unlink(missing_ok=True)


def stored_files():
    """Writes each kind of file, and yields the ways to open it again."""
    photos = f"source=inputs/photos draw=false {INLINE}"
    corner = f"single {photos} pad=corner"
    cli(f"run {corner} {TINY} --frames 2 --record npu.heads --record pre.geometry --out recorded")
    yield "recording", ("detections", "user/replay.yaml " + INLINE)
    yield "a run's graph", ("detections", "recorded/graph.yaml " + INLINE)

    cli("model prepare models/yolov5.onnx names=fox,hare -o models/prepared.onnx")
    yield "prepared model", ("detections", f"{corner} model=models/prepared.onnx")
    for precision in ("int8", "int16"):  # with a reduced range, a CPU without VNNI does not saturate
        made = f"models/{precision}.onnx"
        how = f"--precision {precision} --reduce-range"
        cli(f"model quantize models/yolov5.onnx --rgb inputs/photos {how} -o {made}")
        Path(made).with_suffix(".layers.svg").unlink()
        # The best two only: fainter boxes score so alike that one rounding could swap them.
        yield f"{precision} model", ("detections", f"{corner} model={made} nms.max_boxes=2 --frames 1")
    yield "cascade", ("detections", f"cascade {photos} pad=corner {TINY} {NEEDED['cascade']} kinds=r,g,b")

    cli("align --rgb inputs/rig-rgb --ir inputs/rig-ir -o rig.yaml")
    Path("rig.preview.png").unlink()
    yield "rig file", ("detections", f"user/aligned.yaml {INLINE}")

    generated.labels("inputs/labels.json", observe.rows("whole/single/detections.jsonl"))
    evaluate = f"eval single {TINY} source={PHOTOS} --labels inputs/labels.json {INLINE} --out scored"
    cli(f"{evaluate} nms.max_boxes=6")
    Path("scored/precision-recall.svg").unlink()
    yield "metrics", ("metrics", f"{evaluate} nms.max_boxes=6 --resume", "scored")

    cli("profile user/slow.yaml --out profiled")
    for file in ("profile.html", "trace.json"):  # for browsers, and never read back
        Path("profiled", file).unlink()
    yield "profile", ("printed", "profile profiled --compare recorded --json")
    yield "report", ("printed", "profile recorded --json")
    simulate = "simulate user/slow.yaml --cores 8 --json --timings"
    yield "timings", ("printed", f"{simulate} profiled/timings.yaml", *RATES)
    yield "timings of a profile", ("printed", f"{simulate} profiled hold.replicas=2", *RATES)
    yield "timings of a report", ("printed", f"{simulate} profiled/report.json", *RATES)
    yield "timings of the board", ("printed", "simulate board-3-pipelined --timings 100tai --json", *RATES)
    cli("tune user/slow.yaml --seconds 0.5 -o tuned.yaml")
    yield "tuned graph", ("flat_graph", "tuned.yaml")

    generated.sparse_dod(Path(flowdet.__file__).parent / "model/weights/dod-n.onnx", "sparse.onnx")
    cli(f"{TRAIN} --from sparse.onnx --steps 2 --out trained")
    Path("sparse.onnx").unlink()
    yield "checkpoint", ("trained", f"{TRAIN} --rate 0.001 --steps 2 --resume --out trained", "trained")
    yield (
        "checkpoint, trained on",
        ("trained", f"{TRAIN} --rate 0.001 --steps 3 --resume --out trained", "trained"),
    )
    yield (
        "trained model, tuned",
        ("trained", f"{TRAIN} --from trained/model.onnx --steps 1 --rate 1e-9 --out more", "more"),
    )
    yield "trained model's facts", ("printed", "model inspect trained/model.onnx --json", *FACTS)


def surface():
    yield "program", ("program",)
    yield "program with a pipeline", ("program", "user/service.py")
    yield "included detector", ("detections", f"user/included.yaml {INLINE}")
    yield "message", ("published",)
    yield "dashboard", ("dashboard",)
    profile = "profile user/slow.yaml read.repeat=3 --out new"
    yield "keys of a report and a profile", ("keys_written", profile, "new/report.json", "new/profile.json")
    for name in CALLABLES:
        yield f"parameters of {name}", ("parameters", name)
    commands = [f"{group}{name}" for group in ("", "model ") for name in listed(cli(f"{group}--help"))]
    for command in ("", *commands):
        yield f"flags of flowdet {command}".strip(), ("flags", command)
    kinds = [line.split()[0] for line in cli("nodes").splitlines()[1:] if "A sub-graph." not in line]
    for kind in kinds:
        yield f"options of {kind}", ("node_options", kind)

    shutil.copytree(observe.SHIPPED_GRAPHS, "graphs", ignore=shutil.ignore_patterns("__pycache__"))
    for name in (line.split()[0] for line in cli("graphs").splitlines()[1:]):
        yield f"graph {name}", ("flat_graph", f"{name} {NEEDED.get(name, '')}")
        yield f"graph {name}, copied", ("flat_graph", f"graphs/{name}.yaml {NEEDED.get(name, '')}")
    for name in ("extends-dod", "parts", "windows", "each-value", "farm", "colour"):
        yield f"graph {name}", ("flat_graph", f"user/{name}.yaml")
    defaults = [
        f"{kind}.{option}={default.strip(QUOTE)}"
        for kind in kinds
        for option, default in observe.node_options(kind).items()
        if default not in ("required", "null", '""')
    ]
    yield "graph of every node and option", ("checked", "user/every-node.yaml", *defaults)
    settings = {
        "dod": "pre_rgb.replicas=2 'make_*.threads=2' npu.batch.wait_ms=5 npu.batch.size=2 "
        "devices.npu.slots=2 nms.iou=0.5 detpost.conf=0.1 pre_ir.stride=64 read.paths.rgb=synthetic "
        "window=5 memory=1GiB model=dod-n conf=0.3 formats=csv pad=centre "
        "size=320 names=a,b,c family=yolov5-raw",
        "single": f"{TINY} pre.replicas=2 make.device=ps npu.at_once=2 nms.classes=cat iou=0.6"
        " anchors=1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18",
        "two-cameras": "'pre_*.replicas=2' '*.retries=4' conf=0.4",
        "late-fusion": "'nms_*.max_boxes=7' 'npu_*.replicas=1' fuse.iou=0.7",
    }
    for name, text in settings.items():
        yield f"graph {name}, with settings", ("flat_graph", f"{name} {text}")


def listed(text):
    return re.findall(r"(?m)^  (\w+)", text.partition("Commands:")[2])


def answered(questions):
    """Asks each in a copy, so that the stored files stay as they were written."""
    for name, (function, *arguments) in questions:
        here = Path.cwd()
        kept = shutil.copytree(here, here.with_name("kept"))
        answer = getattr(observe, function)(*arguments)
        for path in here.iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        shutil.copytree(kept, here, dirs_exist_ok=True)
        shutil.rmtree(kept)
        within = next(({"within": share} for start, share in LOOSER.items() if name.startswith(start)), {})
        yield name, {"ask": [function, *arguments], **within, "answer": answer}


def write_index(name, entries):
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries)
    Path(name).write_text("{\n" + ",\n".join(lines) + "\n}\n")


def store(target):
    for entry in Path(os.environ["XDG_CACHE_HOME"]).glob("flowdet/models/*"):
        if entry.stat().st_size < 50_000:
            Path("cache/flowdet/models").mkdir(parents=True, exist_ok=True)
            shutil.copy(entry, "cache/flowdet/models")
    files = [path for path in Path().rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    contents = {path: portable(path) for path in files}  # before the target goes, which holds `user/`
    shutil.rmtree(target, ignore_errors=True)
    for path, content in contents.items():
        if len(content) > 1e6:
            path, content = Path(f"{path}.xz"), lzma.compress(content)
        (target / path).parent.mkdir(parents=True, exist_ok=True)
        (target / path).write_bytes(content)


def portable(path):
    """The file's content, without the paths of this machine."""
    content = path.read_bytes()
    code_folders = [str(observe.SHIPPED_GRAPHS.parent), sys.prefix, sysconfig.get_path("stdlib")]
    if path.suffix in (".json", ".jsonl", ".yaml"):
        for placeholder, place in observe.placeholders().items():
            content = content.replace(place.encode(), placeholder.encode())
        for folder in code_folders:  # A profile names the file of each function, and never opens it.
            content = content.replace(f"{folder}/".encode(), b"")
    for folder in (str(Path.cwd().parent), *code_folders):
        assert folder.encode() not in content, f"{path} names {folder}"
    return content


def main():
    releases = ROOT / "tests/released"
    newest = max(releases.glob("*/user"), key=lambda user: [*map(int, user.parent.name.split("."))])
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = f"{scratch}/cache"
        shutil.copytree(newest, f"{scratch}/here/user")
        with contextlib.chdir(f"{scratch}/here"):
            generated.inputs_and_models()
            write_index("resume.json", list(half_done_runs()))
            write_index("live.json", LIVE.items())
            write_index("site.json", list(sites.half_done_sites()))
            write_index("files.json", list(answered(stored_files())))
            write_index("surface.json", list(answered(surface())))
            store(releases / flowdet.__version__)


if __name__ == "__main__":
    main()
