"""What can be seen of a flowdet from outside.

tools/store_release looks at a release through these functions, and the tests look at today's code through
the same ones. Each works in the current folder, which is a copy of the release's.
"""

import contextlib
import http.server
import inspect
import io
import json
import math
import os
import re
import runpy
import shlex
import signal
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from pathlib import Path
from unittest import mock

import av
import cv2
import numpy as np
import onnxruntime
import yaml
import zmq
from prometheus_client.parser import text_string_to_metric_families

import flowdet

FLOWDET = [sys.executable, "-m", "flowdet"]
SHIPPED_GRAPHS = Path(flowdet.__file__).parent.parent / "graphs"
RECEIVER = "@RECEIVER@"  # stands in a journal for a webhook, whose port differs from run to run
INPUT_DATE = (
    1_700_000_000  # of every input file: a journal knows them by their dates, which git does not keep
)


def placeholders():
    """What stands in stored files for the paths of the machine that wrote them."""
    return {"@HERE@": str(Path.cwd()), "@GRAPHS@": str(SHIPPED_GRAPHS.resolve())}


def cli(command, *more, status=0):
    """Runs `python -m flowdet` in this process, which saves its imports, and gives what it printed."""
    out, errors = io.StringIO(), io.StringIO()
    handler, code = signal.getsignal(signal.SIGTERM), 0
    arguments = mock.patch.object(sys, "argv", ["flowdet", *shlex.split(command), *more])
    imports = mock.patch.object(sys, "path", [*sys.path])  # a graph adds its node files' folder
    with arguments, imports, contextlib.redirect_stdout(out), contextlib.redirect_stderr(errors):
        try:
            runpy.run_module("flowdet", run_name="__main__")
        except SystemExit as end:
            code = end.code or 0
        finally:
            signal.signal(signal.SIGTERM, handler)
    assert code == status, f"flowdet {command}: exit {code}\n{out.getvalue()}\n{errors.getvalue()}"
    return out.getvalue()


def printed(command, *keys):
    whole = json.loads(cli(command))
    return {key: whole[key] for key in keys or whole}


def detections(command):
    cli(f"run {command} --out out")
    return rows("out/detections.jsonl")


def metrics(command, folder):
    cli(command)
    return {key: value for key, value in read_json(f"{folder}/metrics.json").items() if key != "fps"}


def keys_written(command, *files):
    cli(command)
    return {file: types_of(read_json(file)) for file in files}


def read_json(file):
    return json.loads(Path(file).read_text())


def rows(file):
    return [json.loads(line) for line in Path(file).read_text().splitlines()]


def flat_graph(command):
    """The graph.yaml of a run of no frames: each node's name, type, inputs, keys and options."""
    out = Path("flat", str(len(list(Path("flat").glob("*")))))
    cli(f"run {command} --frames 0 --executor inline --out {out}")
    text = (out / "graph.yaml").read_text()
    for placeholder, path in placeholders().items():
        text = text.replace(path, placeholder.strip("@"))
    graph = yaml.safe_load(text)
    for node in graph["nodes"].values():  # null asks for the default, as leaving it out does
        node["options"] = {key: value for key, value in node.get("options", {}).items() if value is not None}
    return {key: value for key, value in graph.items() if key != "description"}


def checked(graph, *settings):
    return "is fine" in cli(f"check {graph}", *settings)


def flags(command):
    """Each flag in a command's help: whether it takes a value, its choices and its default."""
    found = {}
    for entry in re.split(r"\n  (?=-)", cli(f"{command} --help").partition("\nOptions:")[2])[1:]:
        names, _, text = re.sub(r"\s*\n\s*", "  ", re.sub(r"-\n\s*", "-", entry)).partition("  ")
        default = re.search(r"\[default:\s+([^;\]]+)", text)
        choices = re.findall(r"\w+", names.split()[-1]) if "|" in names and "<" in names else []
        for name in re.findall(r"(?<!\S)--?[a-z][\w-]*", names):
            found[name] = {
                "takes a value": not names.split()[-1].startswith("-"),
                "required": "[required]" in text,
                "choices": dict.fromkeys(choices, True),
                **({"default": default[1]} if default else {}),
            }
    return found


def node_options(kind):
    """Each option's default, as `flowdet nodes TYPE` prints it."""
    text = cli(f"nodes {kind}").partition("\noptions:\n")[2].partition("\n\n")[0]
    return dict(re.findall(r"(?m)^  (\w+): (.+)$", text))


def parameters(name):
    """The kind and default of each of a public callable's parameters, and its place if it has one."""
    target = flowdet
    for part in name.split("."):
        target = getattr(target, part)
    return {
        parameter.name: {
            "kind": parameter.kind.name,
            "default": "required" if parameter.default is parameter.empty else repr(parameter.default),
            **({"place": place} if "POSITIONAL" in parameter.kind.name else {}),
        }
        for place, parameter in enumerate(inspect.signature(target).parameters.values())
        if not parameter.name.startswith("_")
    }


def program(file="user/program.py"):
    result = subprocess.run([sys.executable, file], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def types_of(value):
    """The keys of a JSON value, with a type in place of each number or text."""
    if isinstance(value, dict):
        return {key: types_of(inner) for key, inner in value.items() if inner is not None}
    return {bool: "bool", int: "number", float: "number", str: "text", list: "list"}[type(value)]


@contextlib.contextmanager
def running(command, **kwargs):
    with subprocess.Popen([*FLOWDET, *shlex.split(command)], **kwargs) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def receiver(accepted=math.inf):
    """A webhook on loopback. Gives its URL and the events that it took. It refuses all after `accepted`."""
    events = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if len(events) < accepted:
                events.append(event)
                self.send_response(200)
            else:
                self.send_response(503)
            self.end_headers()

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/events", events
        finally:
            server.shutdown()


def published():
    with zmq.Context() as context, context.socket(zmq.SUB) as socket:
        socket.rcvtimeo, socket.linger = 120_000, 0
        socket.subscribe("")
        socket.connect("ipc://feed.socket")
        with running("run user/publish.yaml --executor inline --out published -q") as process:
            messages = [socket.recv_json() for _ in range(2)]
            assert process.wait() == 0
            return messages


def dashboard():
    """Each route's content type, the keys of /state, and each metric's type and labels."""
    command = "run user/watched.yaml --dashboard 127.0.0.1:0 --out watched -q"
    with running(command, stderr=subprocess.PIPE, text=True) as process:
        address = r"(http://[\d.:]+)(?:/\?token=(\w+))?"  # 0.2 printed no token
        url, token = next(found.groups() for line in process.stderr if (found := re.search(address, line)))
        pages = {"/metrics": _get(url + "/metrics", b"flowdet_bottleneck{", b"flowdet_node_events_total{")}
        pages |= {
            route: _get(url + route, token=token)
            for route in ("/", "/state?after=0", "/view.jpg?source=read")
        }
        process.terminate()
        status = process.wait()
    families = text_string_to_metric_families(pages["/metrics"][1].decode())
    return {
        "status after SIGTERM": status,
        "routes": {route: kind for route, (kind, _) in pages.items()},
        "state": dict.fromkeys(json.loads(pages["/state?after=0"][1]), True),
        "metrics": {
            sample.name: {"type": family.type, "labels": dict.fromkeys(sample.labels, True)}
            for family in families
            for sample in family.samples
        },
    }


def _get(url, *awaited, token=None):
    """Asks until the run has started, and the page holds what is awaited."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    if token:
        opener.addheaders.append(("Authorization", f"token {token}"))
    deadline = time.monotonic() + 90
    while time.monotonic() < deadline:
        try:
            with opener.open(url) as reply:
                body = reply.read()
                if reply.status == 200 and all(part in body for part in awaited):
                    return reply.headers.get_content_type(), body
        except urllib.error.HTTPError as error:
            assert error.code == 503, f"{url}: {error}"
        time.sleep(0.1)
    raise AssertionError(f"{url} gave no {awaited or 'page'}")


def video_frames(file):
    """Each frame's time, and its mean brightness."""
    with av.open(os.fspath(file)) as container:
        return [[frame.time, frame.to_ndarray(format="gray").mean()] for frame in container.decode(video=0)]


def site_results(folder):
    """A site's events by id, each clip's frames, and each still's shape."""
    clips = Path(folder, "clips")
    return {
        "events": {event["id"]: event for event in rows(f"{folder}/events.jsonl")},
        "clips": {file.name: video_frames(file) for file in sorted(clips.glob("*.mp4"))},
        "stills": {file.name: list(cv2.imread(str(file)).shape) for file in sorted(clips.glob("*.jpg"))},
    }


def trained(command, folder):
    """The last step of a training, and what its export gives for a grey ramp."""
    cli(command)
    last = rows(f"{folder}/log.jsonl")[-1]
    ramp = np.linspace(0, 1, 3 * 32 * 32, dtype=np.float32).reshape(1, 3, 32, 32)
    session = onnxruntime.InferenceSession(f"{folder}/model.onnx")
    (head,) = session.run(["head32"], {"rgb": ramp, "ir": 1 - ramp})
    names = session.get_modelmeta().custom_metadata_map["names"]
    return {"step": last["step"], "names": names, "head": head.ravel().tolist()}
