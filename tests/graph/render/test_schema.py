import jsonschema
import pytest

from flowdet.files.yaml_tree import read_file
from flowdet.graph.load import load_plan
from flowdet.graph.parse.shipped import shipped_graphs, shipped_parts
from flowdet.graph.render.schema import json_schema


@pytest.fixture(scope="module")
def validator():
    jsonschema.Draft202012Validator.check_schema(schema := json_schema())
    return jsonschema.Draft202012Validator(schema)


def test_it_accepts_every_graph_that_ships_and_one_as_it_ran(validator, tmp_path):
    (tmp_path / "graph.yaml").write_text(load_plan("live", ["npu.batch=2", "memory=1GiB"]).to_yaml())
    for path in [*shipped_graphs().values(), *shipped_parts().values(), tmp_path / "graph.yaml"]:
        assert [error.message for error in validator.iter_errors(read_file(path, []).plain())] == []


@pytest.mark.parametrize(
    ("kind", "right", "wrong"),
    [
        ("delay", {"replicas": "auto"}, {"replicas": "two"}),
        ("delay", {"replicas": "${n}"}, {"replicas": 0}),
        ("delay", {"inputs": {"value": ["a", "b"]}}, {"input": {}}),
        ("delay", {"batch": {"size": "${n}"}}, {"batch": {"sise": 2}}),
        ("delay", {"options": {"ms": "${ms}"}}, {"options": {"ms": "long"}}),
        ("delay", {"options": {"ms": None}}, {"options": {"sm": 1}}),
        ("writer", {"options": {"formats": ["csv", "${f}"]}}, {"options": {"formats": ["xls"]}}),
        ("crop", {"options": {"size": [64, "${w}"]}}, {"options": {"size": [64, 0]}}),
        ("crop", {"options": {"size": 64}}, {"options": {"size": [64]}}),
    ],
)
def test_it_takes_a_param_for_any_value_and_refuses_mistakes(validator, kind, right, wrong):
    assert validator.is_valid({"nodes": {"one": {"type": kind, **right}}})
    assert not validator.is_valid({"nodes": {"one": {"type": kind, **wrong}}})


def nested_branches(schema):
    inner = schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ()
    return (isinstance(schema, dict) and "anyOf" in schema) + max(map(nested_branches, inner), default=0)


def test_no_branch_holds_branches(validator):
    assert nested_branches(validator.schema) == 1
