"""What a node logs reaches the program that runs the graph, and a breakpoint says how to debug."""

import json
import logging
import os
import subprocess
import sys
import threading
from fractions import Fraction

import pytest

import flowdet
from flowdet.errors import RunError
from tests.support import cli


def run(target, count=1, executor="process", **keys):
    graph = flowdet.Graph()
    graph.add("look", target, inputs={"number": "feed"}, **keys)
    return list(flowdet.stream(graph, range(count), executor=executor))


@pytest.mark.parametrize("executor", ["process", "inline"])
def test_records_arrive_at_the_programs_levels_with_the_nodes_name(caplog, executor):
    class Look(flowdet.Node):
        inputs, outputs = ("number",), ("value",)

        def setup(self):
            logging.getLogger("gate").info("set up")

        def process(self, frame, number):
            logging.getLogger("gate").debug("hidden")
            logging.getLogger("other").info("hidden")
            try:
                raise KeyError("lost")
            except KeyError:
                extra = {"share": Fraction(1, 3), "lock": threading.Lock()}
                logging.getLogger("gate").exception("frame %d", number, extra=extra)
            return {"value": number}

        def close(self):
            logging.getLogger("gate").info("closed")

    caplog.set_level(logging.INFO, "gate")
    run(Look, executor=executor)
    assert caplog.messages == ["set up", "frame 0", "closed"]
    assert {record.node for record in caplog.records} == {"look"}
    assert caplog.records[1].share == Fraction(1, 3)
    assert "KeyError: 'lost'" in caplog.text


def test_a_threads_last_line_before_a_crash_arrives(caplog):
    def crash(number):
        thread = threading.Thread(target=logging.getLogger("gate").warning, args=("last words",))
        thread.start()
        thread.join()
        os._exit(1)

    run(crash, retries=0)
    assert caplog.messages.count("last words") == 1


NODES = """
import logging
log = logging.getLogger("gate")
log.addHandler(logging.FileHandler("gate.log"))
log.warning("imported")

def numbers():
    yield 1

def look(number) -> None:
    log.info("opening rtsp://me:secret@camera/1")
    log.debug("hidden")
    library = logging.getLogger("library")
    for level in (logging.INFO, logging.WARNING):
        if library.isEnabledFor(level):
            library.handle(library.makeRecord("library", level, logging.__file__, 1, "remark", (), None))
"""


@pytest.mark.parametrize("executor", ["process", "inline"])
def test_the_command_formats_each_record_once(tmp_path, executor):
    (tmp_path / "own.py").write_text(NODES)
    nodes = {
        "read": {"type": "own.py:numbers"},
        "look": {"type": "own.py:look", "inputs": {"number": "read"}},
    }
    (tmp_path / "mine.yaml").write_text(json.dumps({"nodes": nodes}))
    said = cli("run", "mine.yaml", "--log-format", "json", "--executor", executor, cwd=tmp_path).stderr
    lines = [line for line in map(json.loads, said.splitlines()) if "node" in line]
    assert [(line["node"], line["logger"], line["level"]) for line in lines] == [
        ("look", "gate", "info"),
        ("look", "library", "warning"),
    ]
    assert "secret" not in said
    assert [line.split()[0] for line in (tmp_path / "gate.log").read_text().splitlines()] == [
        "imported",
        "opening",
    ]


DISABLED = """
import logging, flowdet
logging.basicConfig(level=logging.INFO, format="%(message)s")
logging.disable(logging.WARNING)

def look(number):
    logging.warning("hidden")
    logging.error("shown")
    return number

graph = flowdet.Graph()
graph.add("look", look, inputs={"number": "feed"})
list(flowdet.stream(graph, [1]))
"""


def test_logging_disable_holds_in_a_worker(tmp_path):
    done = subprocess.run([sys.executable, "-c", DISABLED], cwd=tmp_path, capture_output=True, text=True)
    assert done.stderr == "shown\n"


@pytest.mark.parametrize("code", ["breakpoint()", "import pdb; pdb.set_trace()"])
def test_a_breakpoint_says_how_to_debug(code):
    with pytest.raises(RunError, match=r'--executor inline.*executor="inline"'):
        run(lambda number: exec(code))
