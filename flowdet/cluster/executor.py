"""What `--executor ray` adds to a run. Light to import; Ray itself is imported once the graph is accepted."""

import contextlib
import functools
import importlib.util
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flowdet import machine
from flowdet.engine.workers.launch import ForkServer
from flowdet.errors import GraphError

if TYPE_CHECKING:
    from flowdet.engine.scheduling.ledger import Cut
    from flowdet.engine.supervisor import Supervisor
    from flowdet.graph.plan import Plan


class RayServer(ForkServer):
    """Forks the workers of the nodes that stay on the driver, and holds the connection to the cluster."""

    def __init__(self) -> None:
        if importlib.util.find_spec("ray") is None:
            raise GraphError('the executor "ray" needs Ray. Install it with: pip install ray')
        self._connection = contextlib.ExitStack()
        super().__init__()

    def accept(self, plan: "Plan") -> None:
        """Raises GraphError if the graph cannot be sharded, or a machine cannot reach its input."""
        from flowdet.cluster.split import Split

        split = Split(plan)
        split.check()

        from flowdet.cluster.actors import ActorPool
        from flowdet.cluster.connection import connected

        self.actors = ActorPool(split, self._connection.enter_context(connected()))

    def supervisor(
        self, out_dir: Path, note: Callable[[str], None], start: "Cut", trace: bool
    ) -> "Supervisor":
        from flowdet.cluster.driver import ReplayCrew
        from flowdet.cluster.split import as_replayed
        from flowdet.engine.scheduling.layout import threads_for
        from flowdet.engine.supervisor import Supervisor

        split, nodes = self.actors.split, {}
        for name, node in split.plan.nodes.items():
            # Fixed now, since the scheduler's cores will be the whole cluster's.
            node = replace(node, threads=threads_for(split.plan, node, machine.cores()))
            nodes[name] = as_replayed(node) if name in split.remote else node
        crew = functools.partial(ReplayCrew, self.actors)
        return Supervisor(replace(split.plan, nodes=nodes), out_dir, self, note, start, trace, crew=crew)

    def machines(self) -> list[dict[str, Any]]:
        """For the report."""
        return [
            {"address": one.address, "cores": one.cores, "frames": one.frames, "lost": one.state == "lost"}
            for one in self.actors.machines.values()
        ]

    def close(self) -> None:
        super().close()
        self._connection.close()
