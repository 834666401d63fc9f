"""What would stop a run at its start or its first frame is refused by `check`, at its line."""

import pytest

from flowdet import GraphError
from flowdet.graph.load import load_plan

TWO_SOURCES = """\
nodes:
  a: {type: reader, options: {paths: {image: synthetic}}}
  b: {type: reader, options: {paths: {image: synthetic}}}
  found: {type: delay, inputs: {value: [a, b]}}
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def with_nodes(*entries):
        (tmp_path / "g.yaml").write_text(TWO_SOURCES + "".join(f"  {entry}\n" for entry in entries))
        return load_plan("g.yaml")

    return with_nodes


def pair(kind, port, first, second):
    return [
        f"{name}: {{type: {kind}, inputs: {{{port}: found}}, options: {{{options}}}}}"
        for name, options in (("one", first), ("two", second))
    ]


def delays(*replicas):
    return [f"d{n}: {{type: delay, inputs: {{value: a}}, replicas: {r}}}" for n, r in enumerate(replicas)]


@pytest.mark.parametrize(
    ("entries", "line", "words"),
    [
        (["d: {type: draw, inputs: {detections: found, image: a}}"], 5, '"b": There is nothing to draw on'),
        (
            ["w: {type: writer, inputs: {detections: found, image: b}, options: {formats: [yolo]}}"],
            5,
            '"a": The yolo format needs',
        ),
        (pair("writer", "detections", "", "folder: ./"), 6, 'the folder "." for results, as "one" does'),
        (pair("record", "value", "", "name: one"), 6, "recordings/one.rec"),
        (pair("publish", "detections", "", "address: 5555"), 6, "tcp://127.0.0.1:5555"),
        (pair("video", "picture", "fps: 5", "fps: 9, folder: video/"), 6, 'the video of "a", as "one" does'),
        (delays(510, *[512] * 7), 6, "4,097 in all"),
    ],
)
def test_refused(load, entries, line, words):
    with pytest.raises(GraphError) as refusal:
        load(*entries)
    (problem,) = refusal.value.problems
    assert problem.startswith(f"g.yaml:{line}: ")
    assert words in problem


@pytest.mark.parametrize(
    "entries",
    [
        ["d: {type: draw, inputs: {detections: found, image: a, rgb: b}}"],
        ["w: {type: writer, inputs: {detections: found, image: b}}"],
        pair("writer", "detections", "", "folder: other"),
        pair("record", "value", "", ""),
        pair("publish", "detections", "", "address: 5556"),
        pair("video", "picture", "fps: 5", "fps: 5, folder: other"),
        pair("video", "picture", "", ""),  # stills make no video
        [f"v{s}: {{type: video, inputs: {{picture: {s}}}, options: {{fps: 5}}}}" for s in "ab"],
        delays(509, *[512] * 7),
    ],
)
def test_the_nearest_right_graph_is_accepted(load, entries):
    assert len(load(*entries).nodes) == 3 + len(entries)
