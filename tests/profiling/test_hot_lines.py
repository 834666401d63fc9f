"""Real profiles of nodes with planted slow lines, most of which call nothing."""

import json
import sys
from pathlib import Path

import pytest

from flowdet.engine.wire.messages import Call
from flowdet.profiling.profile.hot_spots import function_of
from tests.runs import saved
from tests.support import cli

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="py-spy is used only on Linux")

NODES = Path(__file__).with_name("slow_lines.py")
KINDS = ("search", "copy", "multiply", "repeat", "compare", "power", "union", "match", "sleep", "coroutine")


def line_with(text):
    return next(n for n, line in enumerate(NODES.read_text().splitlines(), 1) if text in line)


def profile_of(folder, nodes, status=0):
    printed = cli("profile", saved(folder, {"nodes": nodes}), "--out", folder / "run", status=status).stdout
    return json.loads((folder / "run/profile.json").read_text())["nodes"], printed


def node(name, **keys):
    return {"type": f"{NODES}:{name}", "inputs": {"value": "read"}, **keys}


def numbers(count):
    return {"type": f"{NODES.with_name('profiled_nodes.py')}:Numbers", "options": {"count": count}}


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """They share one process, which is sampled the fastest, and for longer than py-spy's first recording."""
    nodes = {name: node(name) for name in (*KINDS, "keep")}
    nodes["first_twin"] = node("Twin")
    nodes["second_twin"] = node("Twin", options={"first": False})
    nodes = {name: keys | {"inputs": {"value": f"read.{name}"}} for name, keys in nodes.items()}
    nodes["read"] = {"type": f"{NODES}:Turns", "options": {"seconds": 8, "ports": list(nodes)}}
    together = {name: keys | {"process": "all"} for name, keys in nodes.items()}
    return profile_of(tmp_path_factory.mktemp("lines"), together)[0]


@pytest.mark.parametrize("name", [*KINDS, "first_twin", "second_twin"])
def test_the_planted_line_is_the_hottest(planted, name):
    hottest = planted[name]["lines"][0]
    assert (hottest["file"], hottest["line"]) == (str(NODES), line_with(f"# hot: {name}"))
    assert planted[name]["why_no_lines"] is None
    assert hottest["share"] > 0.5


def test_freeing_a_nodes_variables_is_not_blamed_on_flowdet(planted):
    assert planted["keep"]["lines"][0]["line"] == line_with("# hot: keep")
    hottest = {one["function"] for one in planted["keep"]["functions"][:2]}
    assert hottest == {"keep", "(freeing its variables on return)"}


def test_a_function_is_placed_at_its_first_line(planted):
    hottest = planted["compare"]["functions"][0]
    assert (hottest["function"], hottest["line"]) == ("compare", line_with("def compare"))


def test_a_method_is_told_from_another_of_its_name():
    call = Call("process", str(NODES), 0, line_with("# hot: second_twin"))
    assert function_of(call).line == line_with("async def process")
    assert function_of(call._replace(file="<a cell>")).line == 0


def test_a_worker_that_replaces_another_is_sampled(tmp_path):
    nodes, _ = profile_of(tmp_path, {"read": numbers(250), "crash": node("crash_once", on_error="skip")}, 1)
    assert nodes["crash"]["restarts"] > 0
    assert nodes["crash"]["lines"][0]["line"] == line_with("# hot: crash_once")


def test_where_py_spy_is_refused_there_are_functions_and_a_reason_but_no_lines(tmp_path):
    nodes, printed = profile_of(tmp_path, {"read": numbers(50), "slow": node("Unreadable")})
    assert nodes["slow"]["lines"] == []
    assert nodes["slow"]["functions"][0]["function"].endswith("process")
    why = nodes["slow"]["why_no_lines"]
    assert "ptrace is forbidden" in why
    assert why in " ".join(printed.split())
    assert why in (tmp_path / "run/profile.html").read_text()
