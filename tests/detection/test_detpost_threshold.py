import pytest

from flowdet.graph.load import load_plan
from flowdet.media.synthetic.scenes import scene
from flowdet.testing import run_node


def cells(plan, heads):
    (outputs,) = run_node(plan.nodes["detpost"].build(), heads)
    return sum(part.shape[2] for part in outputs["records"])


@pytest.fixture(scope="module")
def heads():
    nodes = load_plan("single").nodes
    (resized,) = run_node(nodes["pre"].build(), {"image": scene(0, 0).rgb})
    (made,) = run_node(nodes["make"].build(), {"image": resized["image"]})
    return run_node(nodes["npu"].build(), {"image": made["tensor"]})[0]


def test_detpost_drops_cells_at_the_threshold_of_nms_unless_another_node_reads_them(heads):
    low, usual, high = (cells(load_plan("single", [f"conf={conf}"]), heads) for conf in (0.01, 0.25, 0.6))
    assert low > usual > high
    keep = {"keep": {"type": "record", "inputs": {"value": "detpost.records"}}}
    assert cells(load_plan({"extends": "single", "nodes": keep}, ["conf=0.6"]), heads) == usual
