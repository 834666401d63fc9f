"""Any value crosses a port as itself, and none but a plain one is stored."""

import collections
import dataclasses
import datetime
import enum
import fractions
import importlib
import subprocess
import sys
import threading
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
import pydantic
import pytest
from PIL import Image

import flowdet
from flowdet.engine.wire.values import pack_any, pack_value, unpack_any, unpack_value
from tests.support import need

LARGE = np.arange(4000).reshape(40, 100)


@dataclasses.dataclass
class Patch:
    pixels: object
    row: object = 0


class Peak(NamedTuple):
    level: int
    width: int


class State(enum.IntEnum):
    CALM = 0
    ALARM = 1


class Tagged(dict):
    tag = "none"


class Stack(list):
    pass


class Reading(pydantic.BaseModel):
    level: float
    tags: list[str]


def library(name):
    need(name)
    return importlib.import_module(name)


def tagged():
    value = Tagged(a=Stack([1, State.CALM]))
    value.tag = "own"
    return value


def looped():
    value = [1]
    value.append(value)
    return value


def picture(mode):
    return Image.fromarray((LARGE % 251).astype(np.uint8)).convert(mode)


def table():
    columns = {"id": np.arange(500), "score": np.linspace(0, 1, 500), "label": ["a", "b"] * 250}
    frame = library("pandas").DataFrame(columns)
    return frame.assign(kind=frame["label"].astype("category"), at=np.datetime64("2020-01-01"))


def tensors():
    torch = library("torch")
    return [torch.tensor(LARGE).T, torch.tensor(1.5).bfloat16(), torch.ones(2, requires_grad=True)]


def detections():
    boxes = np.arange(400.0).reshape(100, 4)
    return library("supervision").Detections(
        boxes, class_id=np.arange(100), data={"name": np.array(["car"] * 100)}
    )


VALUES = {
    "dataclass": lambda: Patch(LARGE[::2, 1:], Peak(1, 2)),
    "named tuple": lambda: Peak(3, 4),
    "enum": lambda: {State.ALARM: [State.CALM]},
    "subclasses": tagged,
    "pydantic": lambda: Reading(level=0.5, tags=["a"]),
    "library": lambda: [
        datetime.date(2020, 1, 2),
        fractions.Fraction(1, 3),
        2j,
        range(3),
        PurePosixPath("a"),
    ],
    "collections": lambda: [
        collections.Counter("aab"),
        collections.defaultdict(list, a=[1]),
        collections.deque([1], 3),
    ],
    "bytearray": lambda: bytearray(b"ab"),
    "itself": looped,
    "reordered columns": lambda: np.ones(300, [("id", "i4"), ("box", "f4", 4), ("score", "f4")])[
        ["score", "id"]
    ],
    "objects": lambda: np.array([None, "a", LARGE], object),
    "masked": lambda: np.ma.masked_greater(LARGE, 7),
    "record array": lambda: np.ones(300, [("id", "i4"), ("score", "f4")]).view(np.recarray),
    "pillow": lambda: [picture(mode) for mode in ("RGB", "P", "I;16", "1")],
    "torch": tensors,
    "pandas": table,
    "supervision": detections,
}


def described(value):
    """Its type and content, all the way down, in a form that can be compared."""
    if isinstance(value, list) and value and value[-1] is value:
        return "itself"
    if isinstance(value, Image.Image):
        content = (value.mode, value.size, value.getpalette(), value.tobytes())
    elif hasattr(value, "dtypes"):
        content = (repr(value.dtypes), value.to_csv())
    elif hasattr(value, "tolist"):
        content = (str(value.dtype), repr(value.tolist()), getattr(value, "requires_grad", None))
    elif dataclasses.is_dataclass(value):
        content = described(vars(value))
    elif isinstance(value, dict):
        content = ([*map(described, value.items())], getattr(value, "tag", None), repr(value)[:30])
    elif isinstance(value, list | tuple):
        content = [*map(described, value)]
    else:
        content = repr(value)
    return [type(value).__name__, content]


def make(image):
    return VALUES[image]()


def look(value):
    return repr(described(value))


@pytest.fixture(scope="module", params=[None, "one"], ids=["apart", "one process"])
def pipeline(request):
    graph = flowdet.Graph()
    graph.add("make", make, inputs={"image": "feed"}, process=request.param)
    graph.add("on", "delay", inputs={"value": "make"}, process=request.param)
    graph.add("look", look, inputs={"value": "on"}, process=request.param)
    with flowdet.Pipeline(graph, results=["on", "look"]) as warm:
        yield warm


@pytest.mark.parametrize("name", VALUES)
def test_a_value_arrives_as_itself_in_the_next_node_and_at_the_caller(pipeline, name):
    expected = described(make(name))
    result = pipeline.submit(image=name).result()
    assert result["look"] == repr(expected)
    assert described(result["on"]) == expected


@pytest.mark.parametrize(
    "name", ["dataclass", "masked", "record array", "pillow", "torch", "pandas", "supervision"]
)
def test_the_large_arrays_inside_an_object_are_handed_out_and_not_pickled(name):
    shared = []

    def share(array):
        shared.append(array)
        return [len(shared) - 1]

    value = make(name)
    packed = pack_any(value, share)
    assert described(unpack_any(packed, lambda place: shared[place[0]])) == described(value)
    assert max(array.nbytes for array in shared[1:]) >= 2400
    assert shared[0].nbytes < 4500  # the pickle itself, with a frame's strings or a palette


class Refills(flowdet.Node):
    inputs, outputs = ("image",), ("value",)

    def setup(self):
        self.patch = Patch(np.empty(2000, int))

    def process(self, frame, image):
        self.patch.pixels[:] = self.patch.row = image
        return {"value": self.patch}


class Keeps(flowdet.Node):
    inputs, outputs = ("value",), ("seen",)

    def setup(self):
        self.kept = []

    def process(self, frame, value):
        self.kept.append(value)
        assert not value.pixels.flags.writeable
        return {"seen": [(int(one.pixels.max()), one.row) for one in self.kept]}


@pytest.mark.parametrize("process", [None, "one"])
def test_an_objects_arrays_have_the_same_owner_as_any_other(tmp_path, process):
    graph = flowdet.Graph()
    graph.add("make", Refills, inputs={"image": "feed"}, process=process)
    graph.add("keep", Keeps, inputs={"value": "make"}, process=process)
    *_, last = flowdet.stream(graph, range(4), out=tmp_path)
    assert last["keep"] == [(n, n) for n in range(4)]


def test_an_array_from_the_frame_crosses_inside_an_object_without_a_copy(tmp_path, monkeypatch):
    def fill(frame, image):
        pixels = frame.empty(5000, np.uint8)
        pixels[:] = image
        return Patch(pixels)

    monkeypatch.setattr(np, "copyto", None)
    graph = flowdet.Graph()
    graph.add("on", "delay", inputs={"value": graph.add("fill", fill, inputs={"image": "feed"})})
    results = flowdet.stream(graph, range(3), out=tmp_path, executor="inline")
    assert [one["on"].pixels.max() for one in results] == [0, 1, 2]


def test_a_reader_may_change_its_tensor_in_place_and_no_other_sees_that(tmp_path):
    torch = library("torch")
    graph = flowdet.Graph()
    graph.add("make", lambda image: torch.full((5000,), image), inputs={"image": "feed"})
    graph.add("change", lambda value: int(value.add_(10).max()), inputs={"value": "make"})
    graph.add("after", lambda value, changed: int(value.max()), inputs={"value": "make", "changed": "change"})
    results = flowdet.stream(graph, range(2), ["change", "after"], out=tmp_path)
    assert [(one["change"], one["after"]) for one in results] == [(10, 0), (11, 1)]


SCRIPT = """
import dataclasses, enum, pydantic, flowdet

class State(enum.Enum):
    CALM, ALARM = range(2)

class Reading(pydantic.BaseModel):
    state: State

@dataclasses.dataclass
class Report:
    reading: Reading
    def limit(self):
        return LIMIT

def first(image):
    return Report(Reading(state=State(image)))

def second(value):
    return isinstance(value, Report) and value.reading.state is State.ALARM

LIMIT, graph = 1, flowdet.Graph()
graph.add("second", second, inputs={"value": graph.add("first", first, inputs={"image": "feed"})})
results = list(flowdet.stream(graph, [0, 1], ["first", "second"], out="run"))
LIMIT = 2
assert [one["second"] for one in results] == [False, True]
assert results[1]["first"] == first(1) and results[1]["first"].limit() == 2
"""


def test_a_scripts_own_classes_are_the_same_in_every_process_and_stay_untouched(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, check=True)


def test_what_cannot_be_sent_is_named_by_its_place(tmp_path):
    graph = flowdet.Graph()
    graph.add("own", lambda image: {"a": [1, Patch(LARGE, threading.Lock())]}, inputs={"image": "feed"})
    with pytest.raises(
        flowdet.RunError, match=r"""output "value": value\['a'\]\[1\]\.row has the type lock"""
    ):
        list(flowdet.stream(graph, [0], out=tmp_path, executor="inline"))


def test_a_snapshot_that_is_not_plain_is_refused_by_name_before_the_first_frame(tmp_path):
    class Saves(Keeps):
        def snapshot(self):
            return {"last": Peak(1, 2)}

        def restore(self, state):
            pass

    graph = flowdet.Graph()
    graph.add("own", Saves, inputs={"value": "feed"})
    with pytest.raises(flowdet.RunError, match=r"snapshot\(\): value\['last'\] has the type Peak") as caught:
        list(flowdet.stream(graph, [0], out=tmp_path))
    assert caught.value.report["frames"]["read"] == 0


def test_the_standard_containers_are_stored_as_themselves():
    value = [*make("collections"), collections.OrderedDict(b=Path("b"), a=(1,))]
    assert repr(unpack_value(pack_value(value))) == repr(value)


def test_a_stored_value_is_never_unpickled():
    with pytest.raises(flowdet.FlowdetError, match="malformed"):
        unpack_value(pack_any([Peak(1, 2)]))


def test_a_reader_may_edit_its_table_and_no_other_sees_that(tmp_path):
    def edit(value):
        value.loc[value["id"] > 9, "id"] = 0
        return int(value["id"].max())

    need("pandas")
    graph = flowdet.Graph()
    graph.add("edit", edit, inputs={"value": graph.add("make", make, inputs={"image": "feed"})})
    graph.add(
        "after", lambda value, edited: int(value["id"].max()), inputs={"value": "make", "edited": "edit"}
    )
    (result,) = flowdet.stream(graph, ["pandas"], ["edit", "after"], out=tmp_path)
    assert (result["edit"], result["after"]) == (9, 499)


KINDS = """
import enum

class Kind(enum.Enum):
    A = 1

def give(image):
    return Kind.A

def is_a(value):
    return value is Kind.A
"""
IMPORTS_ITS_NODE_FILE = """
import flowdet
{}
graph = flowdet.Graph()
graph.add("give", "kinds.py:give", inputs=dict(image="feed"))
graph.add("sibling", "sibling.py:is_a", inputs=dict(value="give"))
(result,) = flowdet.stream(graph, [0], ["give", "sibling"], out="run")
import kinds
assert result["give"] is kinds.Kind.A and result["sibling"]
graph = flowdet.Graph()
graph.add("is_a", "kinds.py:is_a", inputs=dict(value="feed"))
assert [one["is_a"] for one in flowdet.stream(graph, [kinds.Kind.A], out="fed")] == [True]
"""


@pytest.mark.parametrize("first", ["", "import kinds"])
def test_a_node_file_that_other_code_imports_too_has_each_class_once(tmp_path, first):
    (tmp_path / "kinds.py").write_text(KINDS)
    (tmp_path / "sibling.py").write_text("import kinds\ndef is_a(value):\n    return kinds.is_a(value)\n")
    (tmp_path / "script.py").write_text(IMPORTS_ITS_NODE_FILE.format(first))
    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, check=True)


def test_a_variable_that_keeps_a_node_from_its_worker_is_named(tmp_path):
    client = threading.RLock()
    graph = flowdet.Graph()
    graph.add("own", lambda image: client.acquire(), inputs={"image": "feed"})
    with pytest.raises(flowdet.RunError, match='it uses the variable "client"'):
        list(flowdet.stream(graph, [0], out=tmp_path))


class Side(str, enum.Enum):
    LEFT = "left"
    RIGHT = "right"


def test_an_option_may_be_an_enum_of_strings(tmp_path):
    def is_right(image, side: Side = Side.LEFT):
        return side is Side.RIGHT

    graph = flowdet.Graph()
    graph.add("own", is_right, inputs={"image": "feed"})
    (result,) = flowdet.stream(graph, [0], settings=["own.side=right"], out=tmp_path)
    assert result["own"] is True
