"""`npu.python`, with a real Python 3.8 that has only numpy and an onnxruntime of its time."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import flowdet
from flowdet import BadFrame, FlowdetError, Frame, OptionError
from flowdet.detection.npu import Npu
from flowdet.model.backends.bridge import Bridge
from flowdet.model.packing import pack
from tests import zoo
from tests.runs import Running, until
from tests.support import linux_only, read_lines, read_report

# Wraps the real backend. It logs each run, and at the run `at` it does `fault`, once.
WATCHED = """
import ctypes, json, mmap, os, sys
import flowdet
from flowdet.model.backends.onnxruntime import OnnxRuntime

class Watched(OnnxRuntime):
    def __init__(self, model, *, settings, **rest):
        super().__init__(model, **rest)
        self.settings, self.runs = settings, 0
        print("chatter on stdout")
        flowdet.note("this is Python %d.%d" % sys.version_info[:2])

    def run(self, inputs, outputs=None):
        self.runs += 1
        shared = [isinstance(one.base, mmap.mmap) for one in [*inputs, *(outputs or ())]]
        with open("runs.jsonl", "a") as log:
            print(json.dumps(shared), file=log)
        if self.runs == self.settings.get("at") and not os.path.exists("fault"):
            with open("fault", "w") as mark:
                mark.write(str(os.getpid()))
            if self.settings["fault"] == "crash":
                ctypes.string_at(0)
            if self.settings["fault"] == "hang":
                ctypes.PyDLL(None).sleep(600)  # with the GIL held
            raise flowdet.BadFrame("too dark")
        return super().run(inputs, outputs)

    def close(self):
        open("closed", "w").close()
"""
SMALL = ["model=dod-n-int8", "size=160", "draw=false", "npu.replicas=1"]


@pytest.fixture
def watched(tmp_path, monkeypatch, python38):
    monkeypatch.chdir(tmp_path)
    Path("watched.py").write_text(WATCHED)
    return [*SMALL, f"npu.python={python38}", "npu.backend=watched:Watched", "--frames", 6, "--out", "out"]


def pair(seed):
    return {port: pack(zoo.picture(seed + n, 64, 96))[None] for n, port in enumerate(("rgb", "ir"))}


@pytest.mark.parametrize(("model", "steps"), [("dod-t", 1e-3), ("dod-t-int8", 2)])
def test_the_heads_are_those_of_this_interpreter(python38, model, steps):
    here, there = Npu(model=model), Npu(model=model, python=python38)
    for inputs in (pair(0), pair(2)):
        ours, theirs = (node.process(Frame(), **inputs)["heads"] for node in (here, there))
        for head, other in zip(ours, theirs, strict=True):
            assert head.dtype == other.dtype
            np.testing.assert_allclose(other.astype(float), head, atol=steps)
    there.close()


@linux_only
@pytest.mark.parametrize(("portable", "batch"), [("0", 1), ("1", 2)])
def test_tensors_stay_in_shared_memory_and_a_crash_loses_no_frame(watched, portable, batch):
    fault = ["npu.settings.at=2", "npu.settings.fault=crash", f"npu.batch={batch}"]
    with Running("dod", *watched, *fault, env={"FLOWDET_PORTABLE": portable}) as run:
        printed = run.finish(0)
    assert "this is Python 3.8" in printed and "SIGSEGV" in printed and Path("closed").exists()
    report = read_report("out")
    assert report["frames"]["done"] == 6 and report["nodes"]["npu"]["restarts"] == 1
    runs = read_lines("runs.jsonl")
    assert all(map(all, runs)) and len(runs[-1]) == 5

    flowdet.run("dod", settings=SMALL, frames=6, out="here", executor="inline")
    here, there = (
        [[box["label"] for box in row["detections"]] for row in read_lines(f"{folder}/detections.jsonl")]
        for folder in ("here", "out")
    )
    assert there == here and any(here)


@linux_only
@pytest.mark.parametrize("executor", ["process", "inline"])
def test_a_kill_leaves_no_interpreter_even_one_that_hangs(watched, executor):
    with Running(
        "dod", *watched, "npu.settings.at=1", "npu.settings.fault=hang", "--executor", executor
    ) as run:
        until(lambda: Path("fault").exists() and Path("fault").read_text())
        assert int(Path("fault").read_text()) in run.processes()
        run.kill()
        run.finish(-signal.SIGKILL)


@linux_only
@pytest.mark.parametrize(
    ("fault", "error", "text"), [("dark", BadFrame, "too dark"), ("crash", FlowdetError, "killed by SIGSEGV")]
)
def test_outside_a_worker_a_fault_is_an_exception(watched, python38, fault, error, text):
    node = Npu(model="dod-n", python=python38, backend="watched:Watched", settings={"at": 1, "fault": fault})
    with pytest.raises(error, match=text):
        node.process(Frame(), **pair(0))
    node.close()


def test_a_model_that_the_old_runtime_cannot_load_names_the_interpreter(python38):
    with pytest.raises(Exception, match=r"python\S* raised .*protobuf"):
        Bridge(python38, "onnxruntime", b"no model", threads=1, provider="cpu", settings={})


@linux_only
def test_what_is_missing_is_refused_by_name(tmp_path, python38):
    def refusal(python, **options):
        with pytest.raises(OptionError) as caught:
            Npu(model="dod-n", python=str(python), **options).preflight()
        assert str(python) in str(caught.value)
        return str(caught.value)

    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    assert "there is no program" in refusal(tmp_path / "python")
    assert "exited with status 1 before it answered" in refusal("false")
    assert "No module named 'onnxruntime'" in refusal(tmp_path / "bare/bin/python")
    assert "pip install rknn-toolkit2" in refusal(tmp_path / "bare/bin/python", backend="rknn")
    assert "No module named 'vendor'" in refusal(python38, backend="vendor.runtime:Npu")
    assert "OpenVINO is not installed" in refusal(python38, backend="openvino")
    assert 'no provider "cuda"' in refusal(python38, provider="cuda")


@linux_only
def test_a_wrapper_script_may_print_and_this_pythons_packages_stay_out(tmp_path, monkeypatch, python38):
    wrapper = tmp_path / "vendor python"
    wrapper.write_text(f'#!/bin/sh\necho Welcome\nexec {json.dumps(python38)} "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("PYTHONPATH", os.path.dirname(np.__path__[0]))
    node = Npu(model="dod-n", python=str(wrapper))
    assert len(node.process(Frame(), **pair(0))["heads"]) == 3
    node.close()
