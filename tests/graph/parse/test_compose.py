"""What a right graph means."""

import contextlib
import os
import random
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowdet import GraphError
from flowdet.graph.load import load_plan
from flowdet.graph.plan import Port
from tests.runs import CAST

TYPED = """
from pathlib import Path
from typing import Any
import flowdet

class Typed(flowdet.Source):
    outputs = ("image",)
    text: str = ""
    number: float = 0
    whole: int = 7
    flag: bool = True
    anything: Any = None
    names: list[str] = []
    size: int | tuple[int, int] | None = None
    folder: Path = Path()
    paths: dict[str, flowdet.InputPath] = {}
    def frames(self):
        yield {}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "graphs").mkdir()
    (tmp_path / "graphs" / "typed.py").write_text(TYPED)
    (tmp_path / "graphs" / "cast.py").write_text(CAST.read_text())
    monkeypatch.chdir(tmp_path)
    return tmp_path / "graphs"


def load(folder, text, *given, name="g.yaml"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_plan(folder / name, given)


def options(folder, written="", *given):
    text = f"params: {{p: x}}\nnodes:\n  s:\n    type: typed.py:Typed\n    options:\n      {written}\n"
    return dict(load(folder, text, *given).nodes["s"].options)


@pytest.mark.parametrize(
    ("option", "spelled", "value"),
    [
        ("number", "1e-3", 0.001),
        ("anything", "no", "no"),
        ("anything", "010001", 10001),
        ("anything", "1:30", "1:30"),
        ("anything", "2024-01-02", "2024-01-02"),
        ("text", "010", "010"),
        ("text", "1.10", "1.10"),
        ("text", "true", "true"),
        ("flag", "false", False),
        ("names", "[010, no, car]", ["010", "no", "car"]),
        ("names", "person, 1", ["person", "1"]),
        ("names", "7", ["7"]),
        ("size", "320", 320),
        ("size", "320,256", [320, 256]),
        ("size", "null", None),
    ],
)
def test_a_value_is_read_as_the_type_that_it_sets(folder, option, spelled, value):
    assert options(folder, f"{option}: {spelled}") == {option: value}
    assert options(folder, "", f"s.{option}={spelled}") == {option: value}
    assert options(folder, f"{option}: ${{p}}", f"p={spelled}") == {option: value}


def test_command_line_text_is_not_yaml(folder):
    for text in ("a #1: b", "[old] frames", "[2024]", "${p}", "*.png", "", "null"):
        assert options(folder, "", f"s.text={text}") == {"text": text}


def test_relative_paths_follow_where_they_were_written(folder):
    (folder.parent / "010").mkdir()
    assert options(folder, "folder: 010") == {"folder": folder / "010"}
    assert options(folder, "folder: ${p}", "p=010") == {"folder": folder.parent / "010"}
    assert options(folder, "folder: ${p}/in", "p=010") == {"folder": folder.parent / "010/in"}
    written = "paths: {a: m.onnx, b: dod-n, c: 'rtsp://h/1', d: 0}"
    assert options(folder, written, "s.paths.e=010")["paths"] == {
        "a": str(folder / "m.onnx"),
        "b": "dod-n",
        "c": "rtsp://h/1",
        "d": "0",
        "e": str(folder.parent / "010"),
    }


def test_references_read_the_environment_and_can_be_escaped(folder, monkeypatch):
    monkeypatch.setenv("AMOUNT", "12")
    assert options(folder, "whole: ${env:AMOUNT}") == {"whole": 12}
    assert options(folder, "text: a${env:AMOUNT}-${p}-$${p}") == {"text": "a12-x-${p}"}


CHAIN = """\
devices: {npu: {slots: 1}}
params: {amount: 1, logging: true}
nodes:
  log: {type: cast.py:Log, inputs: {image: add_b}, when: "${logging}"}
  read: {type: cast.py:Ramp}
  add_a: &add   # caf\u00e9
    type: cast.py:Add
    inputs: {image: read}
    options: {amount: "${amount}"}
  add_b:
    <<: *add
    inputs: {image: add_a}
"""


@pytest.mark.parametrize(
    "saved",
    [
        CHAIN.encode("utf-8-sig"),
        CHAIN.encode("utf-16"),
        CHAIN.replace("\n", "\r\n").encode(),
        CHAIN.replace("nodes:\n", "\t\nnodes:\t\n\t# note\n").encode(),
        f"---\n{CHAIN}---\n".encode(),
        CHAIN.rstrip().encode(),
    ],
    ids=["bom", "utf-16", "crlf", "tabs", "document marks", "no last newline"],
)
def test_files_read_as_people_save_them(folder, saved):
    assert load(folder, saved).to_yaml() == load(folder, CHAIN).to_yaml()


def test_a_plan_is_in_order_and_frozen(folder):
    plan = load(folder, CHAIN)
    assert list(plan.nodes) == ["read", "add_a", "add_b", "log"]
    with pytest.raises(TypeError):
        plan.nodes["read"] = None
    with pytest.raises(AttributeError):
        plan.nodes["read"].replicas = 2


def test_settings_reach_keys_options_and_devices_by_glob(folder):
    plan = load(
        folder, CHAIN, "add_*.replicas=3", "*.amount=5", "devices.npu.slots=2", "add_b.device=npu", "window=9"
    )
    assert [(n.replicas, n.options.get("amount")) for n in plan.nodes.values()] == [
        (1, None),
        (3, 5),
        (3, 5),
        (1, None),
    ]
    assert (plan.devices["npu"].slots, plan.nodes["add_b"].device, plan.window) == (2, "npu", 9)


def test_devices_need_not_be_declared(folder):
    plan = load(folder, "nodes: {s: {type: typed.py:Typed, device: npu}}", "devices.npu.slots=2")
    assert plan.devices["npu"].slots == 2


def test_when_leaves_a_node_out_with_all_that_needs_it(folder):
    assert list(load(folder, CHAIN, "logging=false").nodes) == ["read", "add_a", "add_b"]
    assert list(load(folder, CHAIN, "add_a.when=false").nodes) == ["read"]


def test_extends_adds_changes_and_removes(folder):
    load(folder, CHAIN, name="base.yaml")
    (folder / "below").mkdir()
    child = "extends: ../base.yaml\nparams: {amount: 4}\nnodes:\n  add_a: null\n"
    child += "  add_b: {inputs: {image: hold}, replicas: 2}\n"
    plan = load(folder, child + "  hold: {type: delay, inputs: {value: read}}\n", name="below/child.yaml")
    assert list(plan.nodes) == ["read", "hold", "add_b", "log"]
    changed = plan.nodes["add_b"]
    assert (changed.type, changed.replicas, changed.options) == (
        str(folder / "cast.py:Add"),
        2,
        {"amount": 4},
    )


def test_a_rewired_node_loses_the_inputs_that_it_inherited_from_a_removed_one(folder):
    base = "nodes:\n  a: {type: camera, options: {rgb: synthetic}}\n"
    base += "  pre: {type: preprocess, inputs: {image: a.rgb}}\n"
    load(folder, base + "  look: {type: motion, inputs: {rgb: a.rgb, ir: pre.image}}\n", name="base.yaml")
    removing = "extends: base.yaml\nnodes:\n  pre: null\n"
    plan = load(folder, removing + "  look: {inputs: {rgb: a.rgb}}\n")
    assert "rgb" in plan.nodes["look"].inputs and "ir" not in plan.nodes["look"].inputs
    with pytest.raises(GraphError, match='there is no node "pre"'):
        load(folder, removing)


def test_sub_graphs_nest_with_their_own_params(folder):
    (folder / "twice.yaml").write_text(
        "params: {by: 1}\ninputs: [image]\noutputs: {sum: two}\nnodes:\n"
        "  one: {type: cast.py:Add, inputs: {image: inputs.image}, options: {amount: '${by}'}}\n"
        "  two: {type: cast.py:Add, inputs: {image: one}}\n"
    )
    (folder / "outer.yaml").write_text(
        "params: {n: 2}\ninputs: [x]\noutputs: {y: in.sum}\n"
        "nodes: {in: {type: twice.yaml, inputs: {image: inputs.x}, options: {by: '${n}'}}}"
    )
    plan = load(
        folder,
        "nodes:\n  read: {type: cast.py:Ramp}\n  a: {type: twice.yaml, inputs: {image: read}, replicas: 2}\n"
        "  b: {type: outer.yaml, inputs: {x: a}, options: {n: 9}}\n  log: "
        "{type: cast.py:Log, inputs: {image: b.y}}",
    )
    assert list(plan.nodes) == ["read", "one_a", "two_a", "one_in_b", "two_in_b", "log"]
    assert [node.replicas for node in plan.nodes.values()] == [1, 2, 2, 1, 1, 1]
    assert plan.nodes["one_in_b"].options == {"amount": 9}
    assert plan.nodes["one_in_b"].inputs == {"image": (Port("two_a", "image"),)}
    assert plan.nodes["log"].inputs == {"image": (Port("two_in_b", "image"),)}


def test_a_graph_that_extends_can_change_or_remove_a_sub_graphs_inner_node(folder):
    plan = load(
        folder,
        "extends: dod\nnodes:\n  clahe: {type: clahe, inputs: {image: read.ir}}\n"
        "  pre_ir: {inputs: {image: clahe}, replicas: 2}\n  make_rgb: null\n"
        "  mine: {type: imgmake, inputs: {image: pre_rgb.image}}\n  npu: {inputs: {rgb: mine}}",
    )
    changed = plan.nodes["pre_ir"]
    assert (changed.type, changed.replicas, changed.inputs) == (
        "preprocess",
        2,
        {"image": (Port("clahe", "image"),)},
    )
    assert "make_rgb" not in plan.nodes
    with pytest.raises(GraphError, match=r'no such node to remove\. Did you mean "make_rgb"'):
        load(folder, "extends: dod\nnodes: {mak_rgb: null}")


def test_a_setting_on_a_sub_graph_reaches_its_nodes_params_and_inputs(folder):
    text = "extends: dod\nnodes: {pre_rgb: {replicas: 5}}"
    nodes = load(folder, text, "rgb.replicas=2", "make_rgb.replicas=3", "ir.pad=corner").nodes
    assert [nodes[name].replicas for name in ("pre_rgb", "make_rgb", "pre_ir")] == [2, 3, "auto"]
    assert [nodes[name].options.get("pad") for name in ("pre_rgb", "pre_ir")] == [None, "corner"]
    rewired = load(folder, text, "ir.inputs.image=read.rgb").nodes["pre_ir"]
    assert rewired.inputs == {"image": (Port("read", "rgb"),)}
    with pytest.raises(GraphError, match=r'sub-graph "rgb" has no key "sise"\. Did you mean "size"'):
        load(folder, text, "rgb.sise=3")


def test_a_param_that_is_a_list_of_numbers_is_set_with_commas_wherever_it_is_used(folder):
    text = "params: {p: [1, 2]}\nnodes: {s: {type: typed.py:Typed, options: {anything: {a: '${p}'}}}}"
    assert load(folder, text, "p=3,0.5").nodes["s"].options == {"anything": {"a": [3, 0.5]}}


def test_the_graph_as_it_ran_reads_back_the_same_from_anywhere(folder):
    plan = load(
        folder,
        "nodes: {s: {type: typed.py:Typed}}",
        "s.anything=[1e3, '1e3', '089', 'no', '${x}']",
        "s.folder=a",
    )
    assert load(folder.parent, plan.to_yaml()).nodes == plan.nodes


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://me:s3cret@cam/1",
        "rtsp://me:s3@cret@cam:554/a@b",
        "http://me:s3/cret@cam",
        "http://cam/?user=me&password=s3cret&a=1",
    ],
)
def test_passwords_reach_neither_the_saved_graph_nor_an_error(folder, url):
    assert "cret" not in load(folder, "nodes: {s: {type: typed.py:Typed}}", f"s.paths.rgb={url}").to_yaml()
    with pytest.raises(GraphError) as caught:
        load_plan(folder / "g.yaml", [f"s.whole={url}"])
    assert "cret" not in str(caught.value)
    assert "cam" in str(caught.value)


def test_an_installed_package_offers_node_types(folder, monkeypatch):
    info = folder / "acme_nodes-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme-nodes\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[flowdet.nodes]\nacme = acme_nodes:Typed\n")
    (folder / "acme_nodes.py").write_text(TYPED)
    monkeypatch.syspath_prepend(folder)
    assert load(folder, "nodes: {s: {type: acme}, t: {type: 'acme_nodes:Typed'}}").nodes["s"].outputs == (
        "image",
    )


SCRAPS = [
    *"{}[]:,-&*!|>'\"%@`#\t\n \0",
    "null",
    "${",
    "${amount}",
    "<<",
    "1e999",
    "9" * 5000,
    "inputs",
    "type",
    "\n  ",
    "? ",
]
SCRAPS += [
    "[[]]",
    "{a: {}}",
    "*add",
    "when",
    "batch: [1]",
    "extends: 7\n",
    "devices: 3\n",
    "outputs: 1\n",
    "\u2028",
]


@settings(max_examples=400)
@given(seed=st.integers(0, 2**32))
def test_a_mangled_graph_is_a_plan_or_a_clear_error(tmp_path_factory, seed):
    rng, text = random.Random(seed), CHAIN.replace("cast.py", os.fspath(CAST))
    for _ in range(rng.randint(1, 3)):
        at = rng.choice(
            [n + 2 for n in range(len(text)) if text[n : n + 2] == ": "] + [rng.randrange(len(text))] * 20
        )
        end = next((n for n in range(at, len(text)) if text[n] in ",}\n"), at)
        text = text[:at] + rng.choice(SCRAPS) + text[rng.choice([at, end]) :]
    path = Path(tmp_path_factory.getbasetemp(), "mangled.yaml")
    path.write_text(text, "utf-8")
    with contextlib.suppress(GraphError):
        plan = load_plan(
            path,
            [f"{rng.choice(['amount', 'log.inputs', 'add_a.batch', '*.options'])}={rng.choice(SCRAPS)}"][
                : seed % 2
            ],
        )
        assert plan.to_yaml()
