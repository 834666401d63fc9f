"""`each`: one source in the file, and one in the plan for every entry."""

import json
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import yaml

import flowdet
from flowdet import GraphError
from flowdet.graph.load import load_plan
from flowdet.graph.plan import Port
from flowdet.graph.render import drawing
from flowdet.graph.render.schema import json_schema
from flowdet.profiling.simulation.timing_files import timings_for
from flowdet.profiling.tuning.rewrite import write_tuned
from tests.runs import CAST
from tests.support import cli, read_lines, read_report

SITE = """\
params:
  cameras:
    gate: {rgb: synthetic, ir: synthetic}
    yard: {rgb: synthetic, ir: synthetic}
nodes:
  read:
    type: reader
    each: ${cameras}
    options: {paths: "${each}", count: 2}
  hold: {type: delay, inputs: {value: read.rgb}}
"""
ODD_NAMES = ["front door", "101", "Tür", "cam.1", "10.0.0.7", "a[1]", "no", "${x}"]


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def written(text, *settings):
        Path("g.yaml").write_text(text)
        return load_plan("g.yaml", settings)

    return written


def cameras(names):
    Path("site.yaml").write_text(json.dumps({name: {"rgb": "synthetic"} for name in names}, indent=1))
    return "cameras=site.yaml"


def test_entries_become_sources_that_the_nodes_name_merges(load):
    plan = load(SITE + "  one: {type: delay, inputs: {value: yard.ir}}\n")
    assert list(plan.nodes) == ["gate", "yard", "hold", "one"]
    assert plan.nodes["hold"].inputs == {"value": (Port("gate", "rgb"), Port("yard", "rgb"))}
    assert plan.sources_of["one"] == {"yard"}


def test_parts_of_an_entry_fill_keys_and_text(load):
    plan = load("""\
params: {entries: {a: {n: 3, on: true}, b: {n: 4, on: true}, c: {n: 5, on: false}}}
nodes:
  read:
    type: reader
    each: ${entries}
    when: ${each.on}
    replicas: ${each.n}
    options: {paths: {image: synthetic}, split: "n${each.n} $${each}"}
  hold: {type: delay, inputs: {value: read}}
""")
    assert [(node.replicas, node.options["split"]) for node in plan.nodes.values() if node.is_source] == [
        (3, "n3 ${each}"),
        (4, "n4 ${each}"),
    ]


def test_each_options_go_over_the_options_that_a_graph_or_its_child_gives(load):
    load("""\
nodes:
  read:
    type: reader
    each: {a: {count: 3}, b: null, c: {seed: 4}}
    options: {paths: {image: synthetic}, count: 2}
    each_options: ${each}
""")
    assert load_plan("g.yaml").lengths == {"a": 3, "b": 2, "c": 2}
    child = {"extends": "g.yaml", "nodes": {"read": {"options": {"count": 5}}}}
    assert load_plan(child).lengths == {"a": 3, "b": 5, "c": 5}
    assert load_plan(child, ["read.count=7"]).lengths == {"a": 7, "b": 7, "c": 7}


def test_an_entry_may_be_all_of_the_options(load):
    text = "nodes: {read: {type: reader, each: {a: {paths: {x: synthetic}, count: 3}}, options: '${each}'}}"
    assert load(text).lengths == {"a": 3}
    jsonschema.validate(yaml.safe_load(text), json_schema())


def test_settings_reach_every_entry_or_the_one_named(load):
    plan = load(SITE, "read.replicas=2", "read.count=5", "yard.count=3", "g*.seed=9")
    assert plan.lengths == {"gate": 5, "yard": 3}
    assert [(plan.nodes[n].replicas, plan.nodes[n].options.get("seed")) for n in plan.lengths] == [
        (2, 9),
        (2, None),
    ]
    assert list(load(SITE, "read.each.dock.rgb=synthetic").lengths) == ["gate", "yard", "dock"]


def test_a_graph_that_extends_two_cameras_changes_or_removes_one(load):
    plan = load("extends: two-cameras\nnodes: {right: null, left: {options: {count: 3}}}", "model=dod-n")
    assert plan.lengths == {"left": 3}
    Path("mine.py").write_text(
        "import flowdet\nclass Mine(flowdet.Source):\n outputs = 'rgb', 'ir'\n def frames(self): yield\n"
    )
    plan = load("extends: two-cameras\nnodes: {left: {type: 'mine.py:Mine'}}", "model=dod-n")
    assert (plan.nodes["left"].options, plan.nodes["right"].options["seed"]) == ({}, 1)


def test_each_works_inside_a_sub_graph_and_into_one(load):
    Path("rig.yaml").write_text(SITE + "outputs: {rgb: read.rgb}\n")
    plan = load(
        "nodes:\n  rig: {type: rig.yaml, options: {cameras: {a: {rgb: synthetic}, b: {rgb: synthetic}}}}\n"
        "  ready: {type: branch, inputs: {image: rig.rgb}, options: {size: 64}}\n",
        "read_rig.count=4",
    )
    assert (plan.sources_of["make_ready"], plan.total) == ({"a", "b"}, 8)


def test_a_file_of_entries_has_its_own_folder_and_keeps_passwords_hidden(load, monkeypatch):
    monkeypatch.setenv("PASSWORD", "hunter2")
    Path("site").mkdir()
    Path("site/scene.jpg").write_bytes((CAST.parents[1] / "docs/images/scene.jpg").read_bytes())
    text = "yard: {rgb: scene.jpg}\ngate: {rgb: 'rtsp://admin:${env:PASSWORD}@127.0.0.1:9/1'}\n"
    Path("site/cameras.yaml").write_text(text)
    plan = load(SITE, "cameras=site/cameras.yaml")
    assert plan.nodes["yard"].options["paths"] == {"rgb": str(Path("site/scene.jpg").absolute())}
    assert "hunter2" in plan.nodes["gate"].options["paths"]["rgb"] and "hunter2" not in plan.to_yaml()


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("each: ${cameras}", "each: {}", 8, "is empty, so give it a line for each source"),
        ("each: ${cameras}", "each:", 8, "is empty"),
        ("each: ${cameras}", "each: [a, b]", 8, "Give each source a name"),
        ("each: ${cameras}", "each: gone.yaml", 8, "gone.yaml"),
        ("    each: ${cameras}\n", "", 8, 'a source that has the key "each"'),
        ("type: delay,", "type: delay, each: {a: 1},", 10, "is no source"),
        ("type: reader", "type: delay", 7, 'node "read" has "each", but Delay is no source'),
        ("yard:", "a/b:", 4, "no valid file name"),
        ("yard:", "'..':", 4, "no valid file name"),
        ("yard:", "'':", 4, "no valid file name"),
        ("yard:", "Gate:", 4, '"gate", at g.yaml:3, differs only by case'),
        ("yard:", "hold:", 4, 'such as "hold-camera"'),
        ("yard:", "read:", 4, 'such as "read-camera"'),
        ("yard:", "gate.2:", 4, 'such as "gate-2"'),
        (
            "  hold:",
            "  yard: {type: reader, options: {paths: {a: synthetic}}}\n  hold:",
            4,
            "a node of that name",
        ),
        ("count: 2", '<<: "${each}"', 9, "write each_options: ${each}"),
        ("params:\n", "params:\n  each: 7\n", 2, "Rename the param"),
        ("type: delay,", "type: delay, each_options: {ms: 1},", 10, 'has no effect on node "hold"'),
        ("count: 2", "cuont: 2", 9, 'node "read", option "cuont"'),
        ("read.rgb", "read.rbg", 10, 'reads "read.rbg", but "read" has no such output'),
        ("yard: {rgb: synthetic,", "yard: {", 10, 'reads "yard.rgb", but "yard" has no such output'),
    ],
)
def test_a_mistake_is_told_once_at_its_line(load, old, new, line, words):
    with pytest.raises(GraphError) as refusal:
        load(SITE.replace(old, new))
    problems = [problem for problem in refusal.value.problems if "no default" not in problem]
    assert len(problems) == 1 and problems[0].startswith(f"g.yaml:{line}: ") and words in problems[0]


def test_a_part_that_an_entry_lacks_is_refused_at_the_entry(load):
    Path("site.yaml").write_text("a: {rgb: synthetic}\nb: {rbg: synthetic}\n")
    with pytest.raises(GraphError) as refusal:
        load(SITE.replace('"${each}"', '{rgb: "${each.rgb}"}'), "cameras=site.yaml")
    assert refusal.value.problems == (
        'site.yaml:2: "b" has no "rgb", which ${each.rgb} at g.yaml:9 asks for. '
        "It has: rbg. Add it, as {rgb: VALUE}.",
    )


def test_odd_names_are_profiled_simulated_tuned_and_run_again(load):
    settings = [cameras(ODD_NAMES), "cam.1.count=3", "a[1].count=1"]
    plan = load(SITE, *settings)
    cli("profile", "g.yaml", *settings, "--out", "first")
    done = {name: source["done"] for name, source in read_report("first")["sources"].items()}
    assert done == dict.fromkeys(ODD_NAMES, 2) | {"cam.1": 3, "a[1]": 1}
    again = load_plan("first/graph.yaml")
    assert (again.lengths, again.groups, again.edges()) == (plan.lengths, plan.groups, plan.edges())

    timings, _ = timings_for(load(SITE, "read.each.added.rgb=synthetic", settings[0]), ["first"])
    assert all(list(timings.of(plan.nodes[name]).outputs) == ["rgb"] for name in ODD_NAMES)

    Path("far").mkdir()
    layout = {"cam.1.replicas": 2, "front door.replicas": 3}
    settings.append("read.seed=4")
    assert write_tuned("g.yaml", settings, load(SITE, *settings), layout, Path("far/t.yaml"), "")
    assert "cameras: ../site.yaml" in Path("far/t.yaml").read_text()
    assert [node.replicas for node in load_plan("far/t.yaml").nodes.values()][:4] == [3, 1, 1, 2]


def test_a_feed_replaces_all_entries(load):
    load(SITE + "  yard: {replicas: 2}\n")
    fed = flowdet.stream("g.yaml", [{"rgb": np.full((2, 2, 3), 7, "uint8")}], executor="inline")
    assert [(result.source, result["hold"].max()) for result in fed] == [("read", 7)]


def test_results_name_the_merged_port_or_a_port_of_the_frames_own_source(load):
    load(SITE)
    for results, key in ((["read.ir"], "read.ir"), (["read"], "ir"), (None, "ir")):
        found = flowdet.stream("g.yaml", results=results, frames=1, executor="inline")
        assert sorted((result.source, result[key].ndim) for result in found) == [("gate", 2), ("yard", 2)]


def test_a_live_run_goes_on_with_a_camera_added(load):
    graph = {
        "params": {"cameras": None},
        "nodes": {
            "read": {"type": f"{CAST}:Camera", "each": "${cameras}"},
            "log": {"type": f"{CAST}:Log", "inputs": {"image": "read.image"}},
        },
    }
    flowdet.run(graph, settings=[cameras(["gate"])], out="out", frames=2, executor="inline")
    report = flowdet.run(
        graph, settings=[cameras(["dock", "gate"])], out="out", frames=4, resume=True, executor="inline"
    )
    assert {name: source["read"] for name, source in report["sources"].items()} == {"dock": 4, "gate": 4}
    assert 'node "dock" is new' in read_lines("out/changes.jsonl")[0]["changes"]


def test_many_cameras_are_drawn_as_one_box_and_the_schema_knows_the_key(load):
    plan = load(SITE, cameras(f"cam{number}" for number in range(64)))
    assert drawing.mermaid(drawing.with_groups_folded(plan)).splitlines()[1:] == [
        '  n0["read<br/>64 sources, each reader"]',
        '  n1["hold<br/>delay"]',
        '  n0 -->|"rgb"| n1',
    ]
    for text in (SITE, plan.to_yaml()):
        jsonschema.validate(yaml.safe_load(text), json_schema())
