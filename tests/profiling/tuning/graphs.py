"""Plans and timings for the simulator, which need no real nodes."""

from flowdet.graph.plan import NodePlan, Plan, Port
from flowdet.profiling.simulation.timings import Timings


def line(*names, window=None, devices=None, **keys):
    """A chain from a listing. A keyword gives one node's keys: `line("read", "a", a={"replicas": 2})`."""
    nodes = {}
    for before, name in zip((None, *names), names, strict=False):
        place = {"inputs": {"value": (Port(before, "value"),)}} if before else {"kind": "listing"}
        nodes[name] = NodePlan(name, outputs=("value",), **{"stateless": True} | place | keys.get(name, {}))
    return Plan(nodes, window=window, devices=devices or {})


def table(cores=64, copies=(), signal_ms=0, **nodes):
    return Timings.model_validate({"cores": cores, "nodes": nodes, "copies": copies, "signal_ms": signal_ms})


def asleep(ms, **more):
    return {"ms": ms, "cpu_ms": 0, **more}
