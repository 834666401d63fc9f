"""Models named hf://OWNER/REPO/FILE, from a mock hub on loopback and from the real one."""

import hashlib
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import numpy as np
import onnx
import pytest

import flowdet
from flowdet import FlowdetError, Frame
from flowdet.cluster import job
from flowdet.cluster.split import Split
from flowdet.graph.load import load_plan
from flowdet.model import hub
from flowdet.model.files import find
from flowdet.nodes import Fuse, Onnx
from tests import zoo
from tests.support import cli, lacking, need, read_lines

need("huggingface_hub")
from huggingface_hub import constants  # noqa: E402

NAME = "hf://acme/finder/onnx/m.onnx"
FIRST, SECOND = "1" * 40, "2" * 40


class Handler(BaseHTTPRequestHandler):
    """The Hub's /OWNER/REPO/resolve/REVISION/FILE."""

    def do_GET(self):
        self.server.requests.append((self.path, self.headers["User-Agent"]))
        status, headers, body = self.answer(*map(unquote, self.path.split("/", 5)[2:]))
        self.send_response(status)
        for header in {**headers, "Content-Length": len(body)}.items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def answer(self, repo, _, revision, file):
        commit = self.server.refs.get(revision, revision)
        if repo != "finder":
            status, code = {"gated": (401, "GatedRepo"), "barred": (403, "")}.get(repo, (401, "RepoNotFound"))
            return status, {"X-Error-Code": code}, b""
        if commit not in self.server.commits:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        if (body := self.server.commits[commit].get(file)) is None:
            return 404, {"X-Error-Code": "EntryNotFound"}, b""
        return 200, {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha256(body).hexdigest()}"'}, body

    def log_message(self, *_):
        pass


def detector_files(folder, names):
    """A detector whose weights lie in a second file."""
    (folder / "onnx").mkdir(parents=True)
    whole = onnx.load(zoo.detector(folder / "whole.onnx", names=names))
    onnx.save(whole, folder / "onnx/m.onnx", save_as_external_data=True, location="m.onnx_data")
    return {name: (folder / name).read_bytes() for name in ("onnx/m.onnx", "onnx/m.onnx_data")}


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    """The library reads its variables on import, so this process needs its constants set too."""
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    hub.resolve.cache_clear()


@pytest.fixture
def mock(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.refs = [], {"main": FIRST, "refs/pr/1": SECOND, "v2": SECOND}
        server.commits = {
            FIRST: detector_files(tmp_path / "first", "['a', 'b', 'c']"),
            SECOND: detector_files(tmp_path / "second", "['x', 'y', 'z']"),
        }
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setenv("HF_ENDPOINT", address)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "folder"),
    [
        (NAME, "first"),
        (f"{NAME}@v2", "second"),
        (f"{NAME}@refs/pr/1", "second"),
        (f"{NAME}@{SECOND}", "second"),
        ("hf://acme/finder@v2/onnx/m.onnx", "second"),
    ],
)
def test_a_model_comes_with_its_weights_and_without_telemetry(mock, tmp_path, name, folder):
    assert find(name).key == find(tmp_path / folder / "onnx/m.onnx").key
    assert not [agent for path, agent in mock.requests if "/resolve/" not in path or "torch" in agent]


def test_a_model_in_the_cache_serves_offline(mock, monkeypatch):
    key = find(NAME).key
    hub.resolve.cache_clear()
    mock.requests.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert find(NAME).key == key
    with pytest.raises(FlowdetError, match="not in the cache, and HF_HUB_OFFLINE is set"):
        find(f"{NAME}@v2")
    assert not mock.requests


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("hf://acme/finder", "Write hf://OWNER/REPO/FILE"),
        ("hf://acme/finder/../m.onnx", "Write hf://OWNER/REPO/FILE"),
        ("hf://acme/finder/m.onnx", 'has no file "m.onnx"'),
        (f"{NAME}@v3", 'no branch, tag or commit "v3"'),
        ("hf://acme/other/m.onnx", "no repository acme/other, or it is private"),
        ("hf://acme/gated/m.onnx", "has to grant access"),
        ("hf://acme/barred/m.onnx", "refused it with HTTP 403"),
    ],
)
def test_what_cannot_be_had_is_explained(mock, name, words):
    with pytest.raises(FlowdetError, match=words):
        find(name)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(FlowdetError, match="pip install huggingface_hub"):
        find(NAME)


def test_a_run_keeps_its_commit_through_resumes_although_the_branch_moves(mock, tmp_path):
    settings = {"source": "synthetic", "read.count": 3, "draw": False, "conf": 0.01, "nms.max_boxes": 3}
    whole, out = tmp_path / "whole", tmp_path / "out"
    flowdet.run("single", settings | {"model": tmp_path / "first/onnx/m.onnx"}, out=whole, executor="inline")
    settings["model"] = NAME
    flowdet.run("single", settings, out=out, frames=1, executor="inline")
    mock.refs["main"] = SECOND
    hub.resolve.cache_clear()
    flowdet.run("single", settings, out=out, frames=2, resume=True, executor="inline")
    with pytest.raises(flowdet.GraphError, match='the option "model" of node "npu" changed'):
        flowdet.run("single", settings | {"model": f"{NAME}@v2"}, out=out, resume=True, executor="inline")
    cli("run", "single", *(f"{key}={value}" for key, value in settings.items()), "--out", out, "--resume")
    rows = read_lines(out / "detections.jsonl")
    assert rows == read_lines(whole / "detections.jsonl")
    assert len(rows) == 3 and all(row["detections"] for row in rows)


def test_a_worker_that_starts_late_gets_the_commit_of_the_check_and_asks_nothing(mock):
    plan = load_plan("single", [f"model={NAME}"])
    key = find(NAME).key
    mock.refs["main"] = SECOND
    hub.resolve.cache_clear()
    mock.requests.clear()
    assert {find(plan.nodes[name].worker_options["model"]).key for name in ("pre", "npu")} == {key}
    assert not mock.requests


def test_a_list_of_models_keeps_each_commit(mock):
    traits = Fuse(weights={"a": 1, "b": 1}, models=[NAME, "dod-t-ir", f"{NAME}@v2"]).traits
    expected = [f"{NAME}@main={FIRST}", "dod-t-ir", f"{NAME}@v2={SECOND}"]
    assert traits.resume_options(traits.identity) == {"models": expected}


def test_a_cluster_is_sent_the_files(mock, tmp_path):
    packed = job.pack(Split(load_plan("single", [f"model={NAME}"])))
    there = find(job.unpack(packed, tmp_path / "there").nodes["npu"].options["model"])
    assert there.key == find(NAME).key and there.path.is_relative_to(tmp_path / "there")


def test_a_real_model_from_the_hub_runs():
    name = "hf://Xenova/all-MiniLM-L6-v2/onnx/model_quantized.onnx"
    try:
        find(name)
    except FlowdetError as error:
        lacking(f"needs the Hugging Face Hub: {error}")
    # [CLS] WORD [SEP] in BERT's vocabulary, for "dog", "puppy" and "car".
    tokens = np.array([[101, word, 102] for word in (3899, 17022, 2482)])
    given = {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": tokens * 0}
    node = Onnx(model=name, stacked=False)
    node.setup()
    [states] = node.process(Frame(), **given).values()
    dog, puppy, car = (one / np.linalg.norm(one) for one in states.mean(axis=1))
    assert dog @ puppy > dog @ car + 0.1
