import pytest

import flowdet
from flowdet.api.run_folder import RunFolder
from flowdet.graph.load import load_plan


@pytest.fixture(scope="module")
def plan():
    return load_plan("site", ["write.formats=[mot]", "write.folder=mine"])


def put(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("the user's")


@pytest.mark.parametrize(
    "name", ["mine/mot/gate.txt", "mine/detections.csv", "events.jsonl", "trace.json", "precision-recall.svg"]
)
def test_a_folder_is_refused_if_the_run_could_replace_a_file_in_it(tmp_path, plan, name):
    put(tmp_path / name)
    with pytest.raises(flowdet.GraphError, match=f"already holds {name}"):
        RunFolder(plan, tmp_path, resume=False)
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["the user's"]


def test_files_that_no_node_writes_are_no_hindrance(tmp_path, plan):
    for name in ("notes.txt", "mot/gate.txt", "mine/notes.txt"):
        put(tmp_path / name)
    RunFolder(plan, tmp_path, resume=False).close()
