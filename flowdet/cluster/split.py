"""Where a graph is cut between the machines and the driver, or why it cannot be."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from flowdet.errors import GraphError
from flowdet.graph.plan import NodePlan, Plan, Port
from flowdet.node import Tensor

OTHERWISE = "or run it on one machine, without --executor ray."


@dataclass(frozen=True)
class Split:
    plan: Plan

    @cached_property
    def remote(self) -> dict[str, NodePlan]:
        """The listing sources, and the stateless nodes that read only from other remote nodes."""
        remote: dict[str, NodePlan] = {}
        for name, node in self.plan.nodes.items():
            fed = all(before in remote for before in node.upstream)
            # What a lossy node skips depends on its load, so it is decided in one place.
            if fed and (node.stateless or self._is_idle(node)) and not node.hosted and not node.lossy:
                remote[name] = replace(node, stateless=True, snapshots=False, per_source=False, process=None)
        return remote

    def _is_idle(self, node: NodePlan) -> bool:
        """Whether the node ignores stills, as `video` does, and all its sources give stills."""
        sources = (self.plan.nodes[name] for name in self.plan.sources_of[node.name])
        stills = all(source.reads_stills for source in sources)
        return stills and node.traits.skips_stills

    @cached_property
    def crossing(self) -> dict[Port, str]:
        """The outputs that travel to the driver, and a node that reads each."""
        return {
            output: reader.node
            for output, reader in self.plan.edges()
            if output.node in self.remote and reader.node not in self.remote
        }

    def check(self) -> None:
        reasons = (
            [*self._unshardable_sources()] or [*self._work_left_to_driver()] or [*self._pixels_crossing()]
        )
        if reasons:
            raise GraphError(*(f"this graph cannot be sharded: {reason}, {OTHERWISE}" for reason in reasons))

    def _unshardable_sources(self) -> Iterator[str]:
        for name, node in self.plan.nodes.items():
            if node.live:
                yield f'"{name}" is a live source, whose frames exist on one machine only. Read files'
            elif node.why_not_seekable:
                yield f'"{name}" cannot be divided, as {node.why_not_seekable}. Encode it again as H.264'
            elif node.is_source and name not in self.remote:
                yield (
                    f'"{name}" gives its frames one after another, so there is no listing to divide. Set '
                    f"{name}.replicas=auto on a reader of video, or give the source items() and load()"
                )

    def _work_left_to_driver(self) -> Iterator[str]:
        only_reading = all(node.is_source for node in self.remote.values())
        for name, node in self.plan.nodes.items():
            if name in self.remote or name in self.plan.side_nodes or not node.stateless:
                continue
            if only_reading or node.multithreaded or node.replicas not in (1, "auto"):
                holder = self._kept_on_driver_by(node)
                yield (
                    f'the stateful node "{holder}" comes before "{name}", which would then work on the '
                    f'driver alone. Move "{holder}" after it, set stateless = True if it keeps nothing '
                    "between frames"
                )
                return

    def _kept_on_driver_by(self, node: NodePlan) -> str:
        if not node.stateless or node.hosted or node.lossy:
            return node.name
        before = next(name for name in node.upstream if name not in self.remote)
        return self._kept_on_driver_by(self.plan.nodes[before])

    def _pixels_crossing(self) -> Iterator[str]:
        for output, to in self.plan.edges():
            if (
                to.name in self.plan.nodes[to.node].map
                and output.node in self.remote
                and to.node not in self.remote
            ):
                yield f'"{to.node}" is on the driver, and cannot map the remote {output}. Take "map" off'
        for output, reader in self.crossing.items():
            node = self.plan.nodes[reader]
            if node.traits.role == "video" or _is_picture(self.remote[output.node], output.name):
                holder = self.plan.nodes[self._kept_on_driver_by(node)]
                nature = "lossy" if holder.lossy else "stateful"
                why = f"is {nature}" if holder is node else f'follows the {nature} "{holder.name}"'
                yield (
                    f'"{reader}" {why}, so it runs on the driver, and the raw pixels of {output} would cross '
                    f"the network. Leave that out{' with draw=false' * (node.traits.role == 'draw')}"
                )


def _is_picture(node: NodePlan, output: str) -> bool:
    """Goes by what the node declares. An undeclared output is sent, with a note if it is large."""
    declared = node.build().gives.get(output, ())
    return any(
        len(tensor.shape or ()) >= 2 and (tensor.dtype is None or np.dtype(tensor.dtype).itemsize == 1)
        for tensor in ([declared] if isinstance(declared, Tensor | str) else declared)
        if isinstance(tensor, Tensor)
    )


def as_replayed(node: NodePlan) -> NodePlan:
    """A remote node as the driver schedules it: the machines have done its batching and timing out."""
    return replace(node, replicas=1, concurrency=1, batch=1, map=(), timeout_s=None, seekable=False)
