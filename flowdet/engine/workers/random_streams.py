"""Gives each worker random numbers of its own, and one replica those of a plain loop.

Each generator of the calling program is lent to one node: the first whose code is seen to use it. That node
goes on from the program's state, and every other node branches off. After `setup`, which thus draws the same
weights in each replica, every worker but a node's first branches off again. When the run ends, a generator
that was drawn from moves on in the program too, so the next run does not repeat this one.
"""

import collections
import functools
import importlib
import itertools
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from flowdet.engine.workers import generators
from flowdet.engine.workers.config import NodeConfig
from flowdet.engine.workers.generators import branch, global_generators, seed_from, set_state, state_of
from flowdet.graph.plan import NodePlan
from flowdet.node.classes import module_of

_runs = itertools.count()
_open_loans: collections.Counter[int] = collections.Counter()  # by the generator's id, over all runs


def _search(node: NodePlan | NodeConfig) -> generators.Found:
    return generators.search(target_of(node), dict(node.options))


def target_of(node: NodePlan | NodeConfig) -> Any:
    """The node's class or function, whose module is imported if need be."""
    if node.target is not None:
        return node.target
    return getattr(module_of(node.import_path), node.import_path.rpartition(":")[2])


@dataclass
class _Loan:
    generator: Any
    state: str  # when the run began
    earlier: int  # how many other runs had the generator then
    holder: str | None = None  # the node that goes on from `state`
    seen_in_use: bool = False
    drawn_from: bool = False
    final_state: str | None = None  # the holder's


class Lender:
    """The calling program's side, for one run."""

    def __init__(self, nodes: Iterable[NodePlan]) -> None:
        self._run = next(_runs)
        self._loans: dict[int, _Loan] = {}
        self._by_path: dict[str, dict[str, _Loan]] = {}  # for each node
        self._unreported: collections.Counter[str] = collections.Counter()  # the workers of each node
        shared = {name: self._lend(generator) for name, generator in global_generators().items()}
        own_nodes = []
        for node in nodes:
            found = _search(node)
            used = {path: self._lend(generator) for path, generator in found.generators.items()}
            for loan in used.values():
                loan.holder, loan.seen_in_use = loan.holder or node.name, True
            self._by_path[node.name] = shared | used
            if found.has_own_code or node.target is not None:
                own_nodes.append(node)
        # A library may draw for a node unseen, and more likely for a step than for a source.
        if likeliest := min(own_nodes, key=lambda node: node.kind != "node", default=None):
            for loan in shared.values():
                loan.holder = loan.holder or likeliest.name

    def _lend(self, generator: Any) -> _Loan:
        key = id(generator)
        if key not in self._loans:
            self._loans[key] = _Loan(generator, state_of(generator), _open_loans[key])
            _open_loans[key] += 1
        return self._loans[key]

    def terms_for(self, node: str) -> dict[str, Any]:
        """For `NodeConfig.randomness`, once for each worker."""
        self._unreported[node] += 1
        loans = self._by_path[node]
        states, branches = {}, {}
        for path, loan in loans.items():
            states[path] = loan.state
            if loan.earlier or loan.holder != node:
                branches[path] = f"{node} {self._run if loan.earlier else ''}"
        held = (path for path, loan in loans.items() if loan.seen_in_use and loan.holder == node)
        imports = [path for path in held if path in generators.GLOBALS]
        return {"states": states, "branches": branches, "imports": imports, "run": self._run}

    def take_back(self, node: str, states: dict[str, str], is_first: bool) -> None:
        """`states` are those of the generators that one of the node's workers has drawn from."""
        self._unreported[node] -= 1
        for path, state in states.items():
            loan = self._by_path[node][path]
            loan.drawn_from = True
            if is_first and loan.holder == node and not loan.earlier:
                loan.final_state = state

    def close(self) -> None:
        for key, loan in self._loans.items():
            _open_loans[key] -= 1
            if not _open_loans[key]:
                del _open_loans[key]
            if loan.final_state and state_of(loan.generator) == loan.state:
                set_state(loan.generator, loan.final_state)
            elif loan.drawn_from or (loan.seen_in_use and self._unreported[loan.holder or ""]):
                branch(loan.generator, "after a run")


class Borrower:
    """A worker's side. `identity` is empty in a node's first worker, and differs between all its others."""

    def __init__(self, nodes: list[NodeConfig], identity: str) -> None:
        self._identity = identity
        self._borrowed = [self._find(node) for node in nodes]
        self._kept: dict[int, Any] = {}  # by id, the generators that must not branch off
        self._branched: dict[int, tuple[Any, str, str]] = {}  # by id, each with its state before and after
        loans = [
            (generator, node.randomness["states"][path], node.randomness["branches"].get(path))
            for node, borrowed in zip(nodes, self._borrowed, strict=True)
            for path, generator in borrowed.items()
        ]
        # Nodes of one process may share a generator, and then its holder has the last word.
        for generator, state, name in sorted(loans, key=lambda loan: loan[2] is None):
            set_state(generator, state)
            if name is not None:
                branch(generator, name)
        self._undrawn = {id(generator): state_of(generator) for generator, _, _ in loans}
        self._name = f"{nodes[0].name} {nodes[0].randomness['run']}"
        _seed_opencv(self._name)
        _seed_gpus()

    @staticmethod
    def _find(node: NodeConfig) -> dict[str, Any]:
        for module in node.randomness["imports"]:  # the node will, and must then find the program's state
            importlib.import_module(module)
        found = global_generators() | _search(node).generators
        return {path: found[path] for path in node.randomness["states"] if path in found}

    def before_setup(self) -> None:
        """Undoes the branching for an earlier object of this worker, so that `setup` draws alike in all."""
        for generator, before, after in self._branched.values():
            if state_of(generator) == after:
                self._move(generator, functools.partial(set_state, generator, before))
            else:  # restore() has set it, or it is in use
                self._kept[id(generator)] = generator
        self._branched.clear()

    def after_setup(self, config: NodeConfig, node: Any) -> None:
        if not self._identity:
            return
        held = generators.search(node, target_of(config)).generators.values()
        found = {id(generator): generator for generator in (*held, *generators.all_generators())}
        if config.kind == "stream" and config.snapshots:  # it is replayed, and must give the same frames
            self._kept |= found
            return
        # A RandomState has a BitGenerator inside, which must not branch off a second time.
        inner = {id(getattr(generator, "_bit_generator", None)) for generator in found.values()}
        for key in found.keys() - self._kept.keys() - inner:
            generator, before = found[key], state_of(found[key])
            self._move(generator, functools.partial(branch, generator, self._identity))
            self._branched[key] = (generator, before, state_of(generator))
        _seed_opencv(f"{self._name} {self._identity}")
        _seed_gpus()

    def _move(self, generator: Any, move: "functools.partial[None]") -> None:
        """Changes a generator's state in a way that does not count as a draw."""
        undrawn = self._undrawn.get(id(generator)) == state_of(generator)
        move()
        if undrawn:
            self._undrawn[id(generator)] = state_of(generator)

    def drawn_states(self) -> list[dict[str, str]]:
        """For each node, the states of the program's generators that have been drawn from."""
        return [
            {path: state for path, one in found.items() if (state := state_of(one)) != self._undrawn[id(one)]}
            for found in self._borrowed
        ]


# Only a worker's process has one. Nodes in the program's own process share its generators.
process_borrower: list[Borrower] = []


def _seed_opencv(name: str) -> None:
    """OpenCV starts from the same state in every process, and does not let it be read."""
    if cv2 := sys.modules.get("cv2"):
        cv2.setRNGSeed(seed_from(name) >> 97)


def _seed_gpus() -> None:
    """As torch.manual_seed does. Torch waits with it until a GPU is used."""
    if torch := sys.modules.get("torch"):
        torch.cuda.manual_seed_all(torch.initial_seed())
