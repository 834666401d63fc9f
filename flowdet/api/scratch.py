"""Running with no run folder."""

import tempfile
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from flowdet.api.run_folder import disk_budget_for
from flowdet.engine.scheduling.progress import Checkpoint
from flowdet.files.text import some
from flowdet.graph.plan import NodePlan, Plan, Port


def without_files(plan: Plan, wanted: Collection[Port]) -> Plan:
    """Leaves out the nodes that write files, but for those whose outputs are read or wanted."""
    needed = {port.node for port in wanted}
    kept: dict[str, NodePlan] = {}
    for name, node in reversed(list(plan.nodes.items())):
        if name in needed or not node.traits.writes_files:
            kept[name] = node.with_options(node.traits.no_files_options)
            needed.update(port.node for ports in node.inputs.values() for port in ports)
    return replace(plan, nodes=dict(reversed(kept.items()))).agreed_again()


class _NoJournal:
    def record(self, checkpoint: Checkpoint) -> None: ...
    def commit(self, checkpoint: Checkpoint) -> None: ...
    def tick(self, now: float) -> None: ...


class ScratchFolder:
    """Stands in for a RunFolder and records nothing. A node that writes anyway does so in a temporary one."""

    recorder = _NoJournal()

    def __init__(self, plan: Plan, note: Callable[[str], None]) -> None:
        self.start = Checkpoint()
        self.notes: list[str] = []
        self._note = note
        self._temporary = tempfile.TemporaryDirectory(prefix="flowdet-scratch-", ignore_cleanup_errors=True)
        self.path = self.shown = Path(self._temporary.name)
        self.disk_budget = disk_budget_for(plan, self.path)
        self._warned = False

    def write_report(self, report: dict[str, Any], last: bool) -> None:
        """Writes nothing, and says so if a node has."""
        if not self._warned and (written := sorted(path.name for path in self.path.glob("*"))):
            self._warned = True
            self._note(
                f"a node writes {some(written)} in its out_dir, which is deleted when the pipeline closes. "
                "Give out= to keep it, or give the node traits = flowdet.Traits(writes_files=True) to leave "
                "it out."
            )

    def close(self) -> None:
        self._temporary.cleanup()
