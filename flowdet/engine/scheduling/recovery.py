"""What a worker's death means for the frame that it had in hand, and for the run."""

from flowdet.engine.scheduling.state import Stage, Task
from flowdet.graph.plan import NodePlan


def count_try(task: Task, node: NodePlan, cause: str, last: bool = False) -> str | None:
    """Why the frame fails at this node, if that was its last try.

    A shared process gets the frame once more, for its other nodes, with orders to fail it at this one.
    """
    task.deaths += 1
    if not last and task.deaths <= node.max_retries:
        return None
    reason = f"the worker {cause} on " + (
        "its only try" if task.deaths == 1 else f"each of {task.deaths} tries"
    )
    if task.step.stage.fused:
        task.order("failed", task.orders.get("failed", {}) | {node.name: reason})
        task.deaths = 0
    return reason


def why_fatal(stage: Stage, node: NodePlan, cause: str, blamed: Task | None) -> str | None:
    """`node` is the stage's member that was at work."""
    # Room for a few bad frames in a row to use up their retries, and for every replica to be hit.
    if stage.deaths > 5 * (stage.node.max_retries + 1) + 2 * stage.replicas:
        return (
            f'node "{node.name}" died {stage.deaths} times with no frame done in between. '
            f"The last time, it {cause}."
        )
    lost = next((member for member in stage.members if not member.survives_death), None)
    if lost is None or not stage.was_ready:
        return None
    died = f'node "{node.name}" {cause}' + (f' on frame "{blamed.flight.name}"' if blamed else "")
    if lost is not node:
        died += f'. Node "{lost.name}" died with it, as they share a process'
    if lost.is_source:
        return (
            f"{died}, and cannot be replayed: a new one would repeat or skip frames. Give it snapshot() "
            "and restore(), or items() and load()."
        )
    return (
        f"{died}, and what it knew is lost. To carry on after a death, give it snapshot() and restore(), "
        'mark it stateless, or set "retries" to accept a fresh start.'
    )
