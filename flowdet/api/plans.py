"""The plan, as the tools outside the core get it: to read, to change before a run, and to draw."""

from flowdet.graph.load import load_plan
from flowdet.graph.plan import NodePlan, Plan, Port, writable
from flowdet.graph.render.drawing import svg, with_groups_folded

__all__ = ["NodePlan", "Plan", "Port", "load_plan", "svg", "with_groups_folded", "writable"]
