"""What an upgrade lets through and what it refuses, on copies of the releases' half-done runs."""

import json
import subprocess
from pathlib import Path

import pytest

import flowdet
from tests.released import observe
from tests.released.conftest import RELEASES

HALF = Path("half/single")
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name, indirect=True)


@pytest.fixture
def resume(release):
    release("user", "inputs", "models", "cache", "graphs", HALF)
    command = observe.read_json(release.folder / "resume.json")["single"]["command"]

    def resume(*settings, graph="single", refused=False):
        begun = (HALF / "journal.jsonl").read_bytes()
        words = command.replace("run single", f"run {graph}")
        with observe.running(
            f"{words} {' '.join(settings)} --out {HALF} --resume", stderr=subprocess.PIPE, text=True
        ) as process:
            errors = process.stderr.read()
            assert bool(process.wait()) == refused, errors
        assert ((HALF / "journal.jsonl").read_bytes() == begun) == refused
        return " ".join(errors.split())

    return resume


def as_if_begun_with(node, **options):
    header, *entries = (HALF / "journal.jsonl").read_text().splitlines(keepends=True)
    header = json.loads(header)
    header["graph"]["nodes"][node] |= {f'the option "{name}"': value for name, value in options.items()}
    (HALF / "journal.jsonl").write_text("".join([json.dumps(header), "\n", *entries]))


def test_a_copy_of_the_released_graph_resumes_twice(resume):
    resume("--frames 3", graph="graphs/single.yaml")
    resume(graph="graphs/single.yaml")
    assert len(observe.rows(HALF / "detections.jsonl")) == 4


def test_another_model_or_threshold_is_still_refused(resume):
    with open("models/yolov5.onnx", "ab") as model:
        model.write(b"\x32\x01x")  # a doc_string, so the file is another but still loads
    errors = resume("conf=0.5", refused=True)
    assert 'yolov5.onnx of node "npu" changed' in errors
    assert 'the option "conf" of node "nms" changed from 0.25 to 0.5' in errors


def test_a_run_that_wrote_boxes_in_reduced_pixels_is_refused(resume):
    as_if_begun_with("read", reduce_to=640)
    errors = resume("read.reduce_to=640", refused=True)
    assert 'node "pre" was not given the original size' in errors and "wrong pixels" in errors
    assert "changed from" not in errors


def test_a_run_whose_low_threshold_had_no_effect_is_refused(resume):
    as_if_begun_with("nms", conf=0.1)
    assert "dropped boxes below its conf of 0.25" in resume("nms.conf=0.1", refused=True)


def test_a_run_of_singles_earlier_default_goes_on_with_that_model(release):
    release("user", "inputs", "graphs")
    settings = {"source": "inputs/photos", "draw": False, "size": 64, "conf": 0.001, "nms.max_boxes": 2}
    flowdet.run("single", settings | {"model": "dod-n-rgb"}, out="whole", executor="inline")

    # The release's own half-done run of `single`, as if it had been given no model.
    release(HALF)
    journal = HALF / "journal.jsonl"
    header, first = map(json.loads, journal.read_text().splitlines()[:2])
    today = json.loads(Path("whole/journal.jsonl").read_text().splitlines()[0])["graph"]["nodes"]
    for name, facts in header["graph"]["nodes"].items():
        for fact in list(facts):
            if fact.startswith("the file"):
                del facts[fact]
            elif fact == 'the option "model"':
                facts[fact] = "dod-n-rgb"
            elif fact.startswith(("the option", "the model", "the padding")):
                facts[fact] = today[name].get(fact, facts[fact])
        if name == "detpost":
            facts['the option "conf"'] = settings["conf"]
        facts |= {fact: value for fact, value in today[name].items() if fact.startswith("the option")}
    Path("half-done").mkdir()
    Path("half-done/journal.jsonl").write_text(f"{json.dumps(header)}\n{json.dumps(first)}\n")

    for frames in (2, None):
        flowdet.run("single", settings, out="half-done", frames=frames, resume=True, executor="inline")
    assert observe.rows("half-done/detections.jsonl") == observe.rows("whole/detections.jsonl")
