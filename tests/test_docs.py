"""The manual's commands and Python examples are run as written, each page in a folder of its own."""

import itertools
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cv2
import pytest

from flowdet.media.synthetic.scenes import scene
from flowdet.model.files import WEIGHTS
from tests import zoo
from tests.support import ROOT, cli, need
from tools import node_reference

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"(?ms)^( *)```(\w*)\n(.*?)^ *```")


def blocks(page):
    for indent, language, body in BLOCK.findall(page.read_text()):
        yield language, re.sub(rf"(?m)^{indent}", "", body)


def commands(body):
    for line in body.replace("\\\n", " ").splitlines():
        if line.startswith(("flowdet ", ".venv/bin/flowdet ")):
            yield line.partition("flowdet ")[2]


def follow(page, folder, adapt=str):
    ran = 0
    for language, body in blocks(page):
        if named := re.match(r"# (\S+\.(?:py|yaml))\n", body):
            (folder / named[1]).write_text(body)
        elif language == "python" and "flowdet" in body:
            subprocess.run([sys.executable, "-c", body], cwd=folder, check=True)
            ran += 1
        for command in commands(body) if language == "sh" else ():
            cli(*shlex.split(adapt(command), comments=True), cwd=folder)
            ran += 1
    return ran


SELF_CONTAINED = [
    "start/tutorial.md",
    "start/concepts.md",
    "guides/topologies.md",
    "guides/embedding.md",
    "guides/ordinary-python.md",
    "reference/python.md",
    "guides/reliability.md",
]


@pytest.mark.parametrize("name", SELF_CONTAINED)
def test_pages_that_need_no_data_run_as_written(tmp_path, name):
    assert follow(ROOT / "docs" / name, tmp_path) > 0


def named_example(name, folder):
    bodies = (body for page in PAGES for _, body in blocks(page))
    (folder / name).write_text(next(body for body in bodies if body.startswith(f"# {name}\n")))
    return folder / name


def test_the_web_service_answers_pictures_and_survives_what_is_none(tmp_path, monkeypatch):
    from fastapi.testclient import TestClient

    monkeypatch.chdir(tmp_path)
    app = runpy.run_path(named_example("service.py", tmp_path))["app"]
    picture = scene(0).rgb
    rgba = cv2.cvtColor(picture, cv2.COLOR_BGR2BGRA)
    uploads = [b"", b"no picture", *(cv2.imencode(".png", one)[1].tobytes() for one in (picture, rgba))]
    with TestClient(app) as client:
        replies = [client.post("/detect", content=upload) for upload in uploads]
    assert [reply.status_code for reply in replies] == [422, 422, 200, 200]
    assert replies[2].json()["boxes"] and replies[2].json() == replies[3].json()
    assert [path.name for path in tmp_path.iterdir()] == ["service.py"]


def test_the_training_loop_learns(tmp_path):
    need("torch")
    (tmp_path / "photos").mkdir()
    picture = scene(0).rgb
    for number in range(40):
        cv2.imwrite(tmp_path / f"photos/{number}.jpg", picture[number:])
    printed = subprocess.check_output([sys.executable, named_example("train.py", tmp_path)], cwd=tmp_path)
    first, _, last = map(float, re.findall(rb"loss (\S+)", printed))
    assert last < first


@pytest.fixture
def slow_service():
    """Squares numbers once 20 requests wait together. It refuses 7, and never answers 13."""
    together, finished = threading.Barrier(20), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            key = int(self.path[1:])
            if key < together.parties:
                together.wait(timeout=30)
            if key == 13:
                finished.wait()
                return
            self.send_response(500 if key == 7 else 200)
            self.end_headers()
            self.wfile.write(b"%d" % key**2)

    class Server(ThreadingHTTPServer):
        request_queue_size = together.parties

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        finished.set()
        together.abort()
        server.shutdown()


def test_the_slow_service_is_called_concurrently_and_only_bad_requests_fail(
    tmp_path, slow_service, monkeypatch
):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    command = [sys.executable, named_example("lookup.py", tmp_path), slow_service]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert printed.splitlines() == [f"{key} {'failed' if key in (7, 13) else key**2}" for key in range(40)]


def test_supervision_draws_the_confident_detections(tmp_path):
    need("supervision")
    assert follow(ROOT / "docs/guides/recipes.md", tmp_path) == 1
    cli("run", "boxes.yaml", "--frames", 4, "annotate.least=2", "annotate.folder=bare", cwd=tmp_path)
    for number in range(4):
        drawn, bare = (cv2.imread(tmp_path / folder / f"{number}.png") for folder in ("annotated", "bare"))
        assert 0 < (drawn != bare).mean() < 0.5


@pytest.fixture
def stand_ins(tmp_path, data):
    """Small versions of the files that the pages name."""
    links = {
        "M3FD": data / "layouts/M3FD",
        "LLVIP": data / "layouts/LLVIP",
        "photos": data / "layouts/MSRS/vi",
        "visible.mp4": data / "video/visible/0111_1716.mp4",
        "infrared.mp4": data / "video/infrared/0111_1716.mp4",
        "yolov5n.onnx": data / "models/yolov5n.onnx",
        "best.onnx": WEIGHTS / "dod-n.onnx",
    }
    for name, target in links.items():
        (tmp_path / name).symlink_to(target)
    for part, kind in itertools.product(("train", "val"), ("rgb", "ir", "labels")):
        (folder := tmp_path / "street" / kind / part).mkdir(parents=True)
        for file in sorted((data / "street" / kind / part).iterdir())[:3]:
            shutil.copy(file, folder)
    listing = (data / "street/data.yaml").read_text()
    (tmp_path / "street/data.yaml").write_text(listing)
    (tmp_path / "data.yaml").write_text(re.sub(r": (rgb|ir)/", r": street/\1/", listing))
    (tmp_path / "mine.yaml").write_text("extends: dod\n")
    zoo.detector(tmp_path / "fused.onnx", "v8", channels=(4,))
    return tmp_path


def shortened(command):
    """The same command with less to do, and no fixed port."""
    command = command.partition("  #")[0].replace("--dashboard 8080", "--dashboard 0")
    command = command.replace("--minutes 20", "--steps 1 --batch 2")
    if command.startswith("run"):
        return f"{command} --frames 2"
    return f"{command} --seconds 0.3 size=160 draw=false" if command.startswith("tune") else command


# The cluster's page has its commands run by tests/cluster, inside network namespaces.
WITH_DATA = [
    page
    for page in PAGES
    if not any(map(page.match, [*SELF_CONTAINED, "recipes.md", "cluster.md"]))
    and any(list(commands(body)) for language, body in blocks(page) if language == "sh")
]


@pytest.mark.timeout(400)
@pytest.mark.parametrize("page", WITH_DATA, ids=lambda page: page.name)
def test_the_other_pages_commands_run_on_small_data(page, stand_ins):
    for extra, word in (("torch", "flowdet model train data.yaml"), ("openvino", "dod backend=openvino")):
        if word in page.read_text():
            need(extra)
    assert follow(page, stand_ins, shortened) > 0


def test_the_node_reference_is_current():
    assert node_reference.PAGE.read_text() == node_reference.page(), "run: python -m tools.node_reference"


def test_what_the_architecture_page_cites_exists():
    tables = re.findall(
        r"\| Held by \|\n((?:\|.*\n)+)", (ROOT / "docs/internals/architecture.md").read_text()
    )
    cited = " ".join(row.split("|")[2] for table in tables for row in table.splitlines())
    files = list((ROOT / "tests").rglob("test_*.py"))
    tests = [name for file in files for name in (file.stem, *re.findall(r"def (test_\w+)", file.read_text()))]
    contracts = re.findall(r'name = (".*")', (ROOT / "pyproject.toml").read_text())
    names, known = re.findall(r'`(\w+)`|(".*?")', cited), " ".join(tests + contracts)
    assert names and [name for name in map("".join, names) if name not in known] == []


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", BLOCK.sub("", page.read_text()))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
    assert page == PAGES[0] or str(page.relative_to(ROOT)) in PAGES[0].read_text()
