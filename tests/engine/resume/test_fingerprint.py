"""A resume notices a change to a node's own code, and to no other."""

import subprocess
import sys

import pytest

from flowdet.engine import source_files
from flowdet.engine.resume.fingerprint import differences, fingerprint
from flowdet.graph.load import load_plan
from tests.runs import chain, node, saved

FILES = {
    "shop/__init__.py": "",
    "shop/nodes.py": "from . import parts\nimport numpy\ndef use(image):\n    import lazy\n",
    "shop/parts.py": "from .deep.screws import SIZE",
    "shop/deep/screws.py": "SIZE = 1",
    "shop/unused.py": "",
    "lazy.py": "",
    "own.py": "import lazy\ndef use(image): pass",
}


@pytest.fixture
def changes(tmp_path, monkeypatch):
    """What a resume would object to, after a file is edited."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)

    def after_editing(file, node_type="shop.nodes:use"):
        graph = saved(tmp_path, chain(node("Listed"), {"type": node_type}))
        before = fingerprint(load_plan(graph))
        (tmp_path / file).write_text(f"{FILES[file]}\nMORE = 1")
        return list(differences(before, fingerprint(load_plan(graph))))

    yield after_editing
    for module in [name for name in sys.modules if name.partition(".")[0] in ("shop", "lazy")]:
        del sys.modules[module]


@pytest.mark.parametrize("file", [name for name in FILES if name not in ("shop/unused.py", "own.py")])
def test_a_module_and_what_it_imports_from_beside_it_count(changes, file):
    assert changes(file) == [f'the code of node "log" changed in {file}']


def test_a_helper_beside_a_node_file_counts_and_the_file_is_named_once(changes):
    assert changes("lazy.py", "own.py:use") == ['the code of node "log" changed in lazy.py']
    assert len(changes("own.py", "own.py:use")) == 1


def test_a_module_that_is_not_imported_does_not_count(changes):
    assert not changes("shop/unused.py")


def test_an_installed_package_counts_but_not_the_libraries_beside_it(changes, tmp_path, monkeypatch):
    monkeypatch.setattr(source_files, "_LIBRARIES", [tmp_path])
    assert not changes("lazy.py")
    assert changes("shop/parts.py")


@pytest.mark.parametrize(("listed", "counts"), [("shop/", False), ("other/", True)])
def test_a_library_on_the_search_path_is_known_by_its_installers_record(changes, tmp_path, listed, counts):
    (tmp_path / "some-1.dist-info").mkdir()
    lines = [f"{listed}{path.name},,\n" for path in (tmp_path / "shop").glob("*.py")]
    (tmp_path / "some-1.dist-info/RECORD").write_text("".join(lines))
    assert bool(changes("lazy.py")) == counts


def test_no_file_of_flowdet_counts():
    assert not any(facts["the code"] for facts in fingerprint(load_plan("dod"))["nodes"].values())


SCRIPT = """
import flowdet
def use(image):
    return {factor} * image
graph = flowdet.Graph()
graph.add("read", "reader", options=dict(paths=dict(image="synthetic"), count=2))
graph.add("use", use, inputs=dict(image="read"))
flowdet.run(graph, out="out", executor="inline", resume={resume})
"""


def test_a_script_may_change_but_not_the_node_in_it(tmp_path):
    def run(factor, resume):
        (tmp_path / "script.py").write_text(SCRIPT.format(factor=factor, resume=resume))
        return subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)

    assert run(2, False).returncode == run(2, True).returncode == 0
    assert 'the code of node "use" changed in use' in run(3, True).stderr
