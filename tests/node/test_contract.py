"""All that flowdet knows of a node is declared in node.py and documented."""

import ast
import dataclasses
import json
import re

import pytest

import flowdet
import flowdet.nodes
from flowdet.graph.load import load_plan
from flowdet.nodes import BUILT_IN
from tests.support import ROOT

PACKAGE = ROOT / "flowdet"


def private_names_of_nodes():
    classes = [flowdet.Source, *(getattr(flowdet.nodes, name) for name in flowdet.nodes.__all__)]
    return {name for cls in classes for name in dir(cls) if re.match("_[^_]", name)}


def breaches(code, private):
    private = private - set(re.findall(r"def (\w+)", code))  # a module's own method may have the same name
    for part in ast.walk(ast.parse(code)):
        match part:
            case ast.Compare(left=ast.Attribute(attr="type"), comparators=[other]) if any(
                getattr(inner, "value", None) in [*BUILT_IN] or getattr(inner, "id", "").isupper()
                for inner in ast.walk(other)
            ):
                yield "tests a type's name", part.lineno
            case ast.Subscript(ast.Attribute(attr="options"), ast.Constant()) | ast.Call(
                ast.Attribute(ast.Attribute(attr="options"), "get"), [ast.Constant(), *_]
            ):
                yield "assumes an option", part.lineno
            case ast.Attribute(owner, name) if name in private and ast.unparse(owner) != "self":
                yield "reads a private attribute", part.lineno
            case ast.Call(ast.Name("getattr" | "hasattr"), [_, ast.Constant(name), *_]) if (
                name in private or name in ("process_batch", "snapshot", "restore")
            ):
                yield "probes a node", part.lineno


@pytest.mark.parametrize(
    "code",
    [
        'node.type == "nms"',
        'node.type not in ("draw", "video")',
        "node.type in ACCURACY",
        'node.options.get("fps")',
        'node.options["paths"]',
        "node._chosen",
        'getattr(node, "_chosen", {})',
        'hasattr(node, "process_batch")',
    ],
)
def test_a_breach_is_noticed(code):
    assert list(breaches(code, {"_chosen"}))


def test_nothing_outside_the_built_ins_knows_them():
    private = private_names_of_nodes()
    found = [
        f"{path.relative_to(ROOT)}:{line} {what}"
        for path in PACKAGE.rglob("*.py")
        if path.parent.name not in ("detection", "site")
        for what, line in breaches(path.read_text(), private)
    ]
    assert found == []


def test_the_whole_contract_is_documented():
    names = {*dir(flowdet.Source), *(field.name for field in dataclasses.fields(flowdet.Traits))}
    pages = "".join((ROOT / f"docs/reference/{page}.md").read_text() for page in ("python", "traits"))
    documented = set(re.findall(r"`(?:self\.)?(\w+)", pages))
    assert {name for name in names if name[0] != "_"} - documented == set()


class Numbers(flowdet.Source):
    outputs = ("value",)

    def items(self):
        return range(6)

    def load(self, frame, item):
        return {"value": item}


def graph_with(target, **keys):
    graph = flowdet.Graph()
    graph.add("numbers", Numbers)
    graph.add("own", target, inputs={"value": "numbers"}, **keys)
    return graph


def test_an_attribute_named_traits_that_is_something_else_is_refused():
    class Own(flowdet.Node):
        inputs = ("value",)
        traits = ("tall",)

        def process(self, frame, value):
            pass

    with pytest.raises(flowdet.GraphError, match=r"Own\.traits must be a flowdet\.Traits"):
        load_plan(graph_with(Own))


def test_optional_methods_may_come_from_a_mixin_or_from_getattr():
    class Saves:
        def snapshot(self):
            return 0

        def restore(self, state):
            pass

    class Plain(flowdet.Node):
        inputs = ("value",)

        def process(self, frame, value):
            pass

    class Mixed(Plain, Saves):
        pass

    class Delegating(Plain):
        def __getattr__(self, name):
            return getattr(Saves(), name)

    found = [load_plan(graph_with(cls)).nodes["own"].snapshots for cls in (Plain, Mixed, Delegating)]
    assert found == [False, True, True]


def test_a_users_node_can_be_hosted(tmp_path):
    seen = []

    class Collect(flowdet.Node):
        inputs, traits = ("value",), flowdet.Traits(hosted=True)

        def process(self, frame, value):
            seen.append(value)

    flowdet.run(graph_with(Collect), out=tmp_path)
    assert seen == [*range(6)]


class Chooser(flowdet.Node):
    """Its automatic choice was "old" while it stated none, and is `today`'s now."""

    inputs, stateless = ("value",), True
    way: str | None = None
    today = None

    @property
    def traits(self):
        if not self.today:
            return flowdet.Traits()
        return flowdet.Traits(
            identity={"the way": self.way or self.today},
            resume_options=lambda before: {"way": self.way or before.get("the way", "old")},
        )

    def process(self, frame, value):
        flowdet.tally(self.way or self.today or "old")


@pytest.mark.parametrize(("first", "kept"), [(None, "old"), ("new", "new")])
def test_a_resumed_run_keeps_the_choice_that_it_began_with(tmp_path, monkeypatch, first, kept):
    for frames, today in ((2, first), (4, "newer"), (6, "newest")):
        monkeypatch.setattr(Chooser, "today", today)
        report = flowdet.run(graph_with(Chooser), out=tmp_path, frames=frames, resume=True, executor="inline")
        assert json.dumps(report["nodes"]["own"]).count(f'"{kept}": 2') == 1
    with pytest.raises(flowdet.GraphError, match='the option "way" of node "own" changed'):
        flowdet.run(
            graph_with(Chooser, options={"way": "newest"}), out=tmp_path, resume=True, executor="inline"
        )


def test_traits_that_set_an_option_which_the_node_lacks_are_refused():
    with pytest.raises(flowdet.GraphError, match='node "own" set the option "conf", which it does not have'):
        load_plan(graph_with(Chooser)).nodes["own"].with_options({"conf": 0.1})
