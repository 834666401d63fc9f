"""Checks one node by itself: its class, keys, options, ports, `preflight` and listing."""

import contextlib
import inspect
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from flowdet.errors import FlowdetError, NotSeekable, OptionError, did_you_mean
from flowdet.files.yaml_tree import Item
from flowdet.graph import classes
from flowdet.graph.parse.keys import NODE_KEYS, BatchKeys, NodeKeys, names_of
from flowdet.graph.parse.values import mapping_of, members, read_keys, read_options
from flowdet.graph.plan import NodePlan
from flowdet.node import ORIGINAL_SIZE, Node, Source, Tensor, Traits, defines, listener
from flowdet.node.callables import Held, name_of
from flowdet.node.classes import module_of, node_class
from flowdet.node.functions import CallableNode
from flowdet.node.listing import Listing
from flowdet.node.options import InputPath, options_of


@dataclass
class Findings:
    """What the checks of a whole graph have found."""

    problems: list[str] = field(default_factory=list)
    notes: dict[str, None] = field(default_factory=dict)
    tallies: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    refusals: set[str] = field(default_factory=set)  # the messages of the errors that nodes have raised


class NodeSpec:
    """A node's entry in the graph file, and what the checks have learned of it. `plan` is the result."""

    def __init__(self, name: str, entry: Item, findings: Findings, group: str | None = None) -> None:
        self.name = name
        self.entry = entry
        self.findings = findings
        self.plan = NodePlan(name, group=group)
        self.cls: type[Node] | None = None
        self.node: Node | None = None
        # The ports are None until known, so that a faulty node does not make its neighbours look wrong.
        self.inputs: tuple[str, ...] | None = None
        self.outputs: tuple[str, ...] | None = None
        self.accepts: dict[str, list[Tensor | str]] = {}
        self.gives: dict[str, list[Tensor | str]] = {}
        self.listing: Listing | None = None
        self.length: int | None = None
        self.per_source: bool | None = None  # the graph's key, which overrides the class

    def note(self, text: str) -> None:
        self.findings.notes[text] = None

    def tally(self, name: str, amount: int) -> None:
        self.findings.tallies[self.name][name] += amount

    def trouble(self, node: str, source: str, reason: str | None) -> None:
        """The instance that is checked does not run, so no trouble of it can stand."""
        if reason:
            self.note(reason)

    def complain(self, message: str, key: str | None = None) -> None:
        place = self.entry.value.get(key, self.entry).place
        self.findings.problems.append(f'{place.label}: node "{self.name}"{message}')

    def section(self, key: str) -> dict[str, Item]:
        return mapping_of(self.entry.value.get(key), f'"{key}"', self.findings.problems)

    @contextlib.contextmanager
    def reporting_errors(self, key: str | None = None) -> Iterator[None]:
        """Runs the node's own code, and turns an exception into a problem at the line that caused it."""
        token = listener.set(self)
        try:
            yield
        except (Exception, SystemExit) as error:
            self.node = None
            if str(error) in self.findings.refusals and key is None:
                return  # one missing model is one mistake, however many nodes ask for it
            self.findings.refusals.add(str(error))
            if isinstance(error, OptionError):
                option = self.section("options").get(error.option, self.entry)
                option = _part_of(option, error.within)
                place = (_param_named_in(error, option) or option).place
                self.findings.problems.append(f'{place.label}: node "{self.name}", {error}')
            elif isinstance(error, FlowdetError) and (
                param := _param_named_in(error, self.entry.value.get("options"))
            ):
                self.findings.problems.append(f'{param.place.label}: node "{self.name}": {error}')
            else:
                self.complain(
                    f": {error if isinstance(error, FlowdetError) else classes.describe(error)}", key
                )
        finally:
            listener.reset(token)

    def find_class(self) -> None:
        kind = self.entry.value.get("type")
        if kind is None or kind.value is None:
            self.complain(' has no "type". Add one; "flowdet nodes" lists the built-in types.')
            return
        with self.reporting_errors("type"):
            if isinstance(kind.value, str):
                name = classes.absolute_type(kind.value, kind.place.folder)
                if ":" not in name:
                    self.plan = replace(self.plan, registered=classes.import_path_of(name))
                target = classes.find_target(self.plan.registered or name)
                homes = (module_of(self.plan.registered or name).__name__, name_of(target).partition(":")[0])
                findable = "__main__" not in homes
            elif callable(kind.value) or isinstance(kind.value, Node):
                target, name, findable = kind.value, name_of(kind.value), False
            else:
                raise FlowdetError('"type" must be a built-in\'s name, FILE.py:NAME or package.module:NAME.')
            inputs = self.entry.value.get("inputs")
            self.cls = node_class(target, has_inputs=bool(inputs and inputs.value))
            if not inspect.isclass(target) and not inspect.isfunction(target):
                target = Held(target)
            self.plan = replace(self.plan, type=name, target=None if findable else target)

    def read_keys(self) -> None:
        keys, problems, subject = self.entry.value, self.findings.problems, f'node "{self.name}"'
        given = {key: item for key, item in keys.items() if key in names_of(NodeKeys)}
        read = read_keys(NodeKeys, given, self.entry, subject, problems)
        self.per_source = read.pop("per_source")
        read["map"] = (read["map"],) if isinstance(read["map"], str) else tuple(read["map"] or ())
        self.plan = replace(self.plan, **read)
        if batch := keys.get("batch"):
            given = batch.value if isinstance(batch.value, dict) else {"size": batch}
            read = read_keys(BatchKeys, given, batch, f"{subject}, batch", problems)
            self.plan = replace(self.plan, batch=read["size"], batch_wait_ms=read["wait_ms"])

    def build(self, limit: int | None) -> None:
        if (cls := self.cls) is None:
            return
        if self.plan.group and not issubclass(cls, Source):
            self.complain(f' has "each", but {cls.__name__} is no source. Put "each" on the source.', "type")
            return
        if "each" in self.entry.value:
            self.complain(' has no "each" to set. Add that key in the graph, on the source.', "each")
        # The parameters of a partial or of a library's object are not the user's to rename.
        can_rename = not issubclass(cls, CallableNode) or cls.is_plain_function
        for name in sorted(options_of(cls).keys() & set(NODE_KEYS)) if can_rename else ():
            self.complain(f': {cls.__name__} has an option "{name}", which is a node key. Rename it.', "type")
        subject = f'node "{self.name}"'
        options = read_options(cls, self.section("options"), self.entry, subject, self.findings.problems)
        if options is not None:
            self.plan = replace(self.plan, options=options)
            with self.reporting_errors():
                self.node = cls(**options)
                self.node.node_name = self.name
                self.node.preflight()
                self.read_ports(self.node)
                self.read_contract(self.node, limit)
        if self.node is None and self.outputs is None:
            self.read_class_ports(cls)

    def read_class_ports(self, cls: type[Node]) -> None:
        """Ports that do not depend on the options can be checked even though the options are wrong."""
        if cls.__init__ is Node.__init__:
            if isinstance(cls.inputs, tuple) and isinstance(cls.optional, tuple):
                self.inputs = tuple(dict.fromkeys(cls.inputs + cls.optional))
                self.plan = replace(self.plan, optional=cls.optional)
            if isinstance(cls.outputs, tuple):
                self.outputs = cls.outputs

    def read_ports(self, node: Node) -> None:
        inputs, outputs, optional = (port_names(node, side) for side in ("inputs", "outputs", "optional"))
        self.inputs, self.outputs = tuple(dict.fromkeys(inputs + optional)), outputs
        self.accepts, self.gives = as_choices(node.accepts), as_choices(node.gives)
        self.plan = replace(
            self.plan, outputs=outputs, described_outputs=tuple(self.gives), optional=optional
        )

    def read_contract(self, node: Node, limit: int | None) -> None:
        cls = type(node)
        saves, restores = defines(node, "snapshot"), defines(node, "restore")
        if saves != restores:
            raise FlowdetError(f"{cls.__name__} defines only one of snapshot() and restore(). Add the other.")
        if not isinstance(traits := node.traits, Traits):
            raise FlowdetError(f"{cls.__name__}.traits must be a flowdet.Traits. Rename that attribute.")
        self.check_trait_ports(traits)
        kind: Any = "node"
        stateless, live = bool(node.stateless), False
        if isinstance(node, CallableNode) and node.state_unknown and not self.per_source:
            stateless = self.plan.is_spread
        if isinstance(node, Source):
            if self.inputs:
                raise FlowdetError(f"{cls.__name__} is a Source, so it cannot have inputs. Make it a Node.")
            items = list_items(node)
            if items is None and type(node).frames is Source.frames:
                raise FlowdetError(f"{cls.__name__} gives no frames. Define frames(), or items() and load().")
            if items is None and self.plan.replicas != 1 and not node.live:
                items = self.list_seekable_items(node, limit)
            if items is not None and type(node).load is Source.load:
                method = "seekable_items" if self.plan.seekable else "items"
                raise FlowdetError(f"{cls.__name__} defines {method}() but no load(frame, item). Add it.")
            self.listing = None if items is None else Listing(items, limit)
            length = node.length() if self.listing is None else len(self.listing)
            self.length = min((n for n in (length, limit) if n is not None), default=None)
            kind, stateless = ("stream", False) if items is None else ("listing", True)
            live = bool(node.live) and items is None
        elif not self.inputs:
            raise FlowdetError(
                f"{cls.__name__} has no inputs. Declare some, or derive it from flowdet.Source."
            )
        elif cls.process is Node.process and not defines(node, "process_batch"):
            raise FlowdetError(f"{cls.__name__} defines no process(self, frame, {', '.join(self.inputs)}).")
        else:
            _check_signature(node, self.inputs)
        self.plan = replace(
            self.plan,
            kind=kind,
            stateless=stateless,
            live=live,
            snapshots=(saves or traits.nothing_to_save) and not stateless and not live,
            multithreaded=bool(node.multithreaded),
            can_batch=kind == "node" and defines(node, "process_batch"),
            defines_seeking=isinstance(node, Source)
            and type(node).seekable_items is not Source.seekable_items,
            traits=traits,
            reads=tuple(_input_paths(node, self.plan.options)),
            closes=kind == "node" and defines(node, "on_source_end"),
        )
        self.read_per_source(node)
        self.read_map(cls)
        self.check_keys_fit(cls)

    def list_seekable_items(self, source: Source, limit: int | None) -> Iterable[Any] | None:
        try:
            items = source.seekable_items(limit)
        except NotSeekable as reason:
            if self.plan.replicas != "auto":
                self.note(f'node "{self.name}" has one replica, not {self.plan.replicas}: {reason}.')
            self.plan = replace(self.plan, replicas=1, why_not_seekable=str(reason))
            return None
        self.plan = replace(self.plan, seekable=items is not None)
        return items

    def check_trait_ports(self, traits: Traits) -> None:
        carriers = [
            output
            for facts in traits.fact_outputs.values()
            for fact, output in facts.items()
            if fact != ORIGINAL_SIZE or self.inputs  # A source's output for this fact can be added later.
        ]
        for trait, named, side, ports in (
            ("passes_on", traits.passes_on, "inputs", self.inputs),
            ("passes_on", traits.passes_on.values(), "outputs", self.outputs),
            ("fact_outputs", [*traits.fact_outputs, *carriers], "outputs", self.outputs),
            ("fact_inputs", traits.fact_inputs, "optional inputs", self.plan.optional),
        ):
            for port in named:
                if port not in (ports or ()):
                    advice = did_you_mean(port, ports or ())
                    raise FlowdetError(
                        f'its trait "{trait}" names "{port}", which is not among its {side}. {advice}'
                    )

    def read_traits_again(self, node: Node) -> None:
        """Traits may depend on the facts at the inputs, as the labels of `nms` do on the model."""
        if isinstance(inspect.getattr_static(type(node), "traits"), cached_property):
            vars(node).pop("traits", None)
        self.plan = replace(self.plan, traits=node.traits)

    def read_per_source(self, node: Node) -> None:
        plan = self.plan
        by_class = bool(node.per_source) and not plan.is_source
        self.plan = plan = replace(plan, per_source_by_class=by_class)
        if self.per_source and plan.is_source:
            self.complain(' is a source, so it cannot be "per_source". For many, use "each".', "per_source")
        elif by_class if self.per_source is None else self.per_source:
            # A class that keeps no state can still be started afresh when its worker dies.
            retries = plan.max_retries if plan.stateless else plan.retries
            self.plan = replace(plan, per_source=True, stateless=False, retries=retries)

    def read_map(self, cls: type[Node]) -> None:
        plan = self.plan
        if plan.map and (plan.is_source or not plan.stateless):
            self.complain(
                f' has "map", but {cls.__name__} {"is a source" if plan.is_source else "keeps state"}, and '
                'items run in any order. Take "map" off or, if it keeps nothing, set stateless = True.',
                "map",
            )
        for port in plan.map if not plan.is_source else ():
            if port not in (self.inputs or ()):
                self.complain(
                    f' has no input "{port}" to map. {did_you_mean(port, self.inputs or ())}', "map"
                )
            elif port not in self.section("inputs"):
                self.complain(f' maps "{port}", which reads nothing. Connect it, or take it out.', "map")

    def check_keys_fit(self, cls: type[Node]) -> None:
        plan = self.plan
        if plan.closes and plan.stateless:
            self.complain(
                f": {cls.__name__} has on_source_end(), but is stateless, so it has nothing left to give. "
                "Remove one of the two.",
                "type",
            )
        needs_one_replica = not plan.stateless and not plan.per_source
        if needs_one_replica and plan.replicas == "auto":
            self.plan = replace(plan, replicas=1)
        elif needs_one_replica and plan.replicas != 1:
            remedy = "define items() and load()" if plan.is_source else "set stateless = True on the class"
            self.complain(
                f" cannot have {plan.replicas} replicas, as {cls.__name__} takes its frames one by one, in "
                f"order. Use one replica or, if it keeps nothing between frames, {remedy}.",
                "replicas",
            )
        if plan.concurrency > 1 and (plan.kind == "stream" or plan.seekable):
            self.complain(
                f' has "concurrency", but {cls.__name__} yields its frames one by one. Take "concurrency" '
                "off, or define items() and load().",
                "concurrency",
            )
        elif plan.concurrency > 1 and not plan.stateless:
            reason = 'is "per_source"' if plan.per_source else "keeps state"
            remedy = 'take "per_source" off' if plan.per_source else "set stateless = True"
            self.complain(
                f' has "concurrency", but {cls.__name__} {reason}, so it takes its frames one by one. Take '
                f'"concurrency" off or, if it keeps nothing between frames, {remedy}.',
                "concurrency",
            )
        if plan.is_source and plan.lossy:
            self.complain(' is a source, so it cannot be "lossy". Set live = True on its class.', "lossy")
        if plan.batch > 1 and not plan.can_batch:
            self.complain(f' has a "batch", but {cls.__name__} has no process_batch(). Remove it.', "batch")


def _part_of(item: Item, path: Iterable[str | int]) -> Item:
    """The part of an option's value at `path`, or the nearest part above it that exists."""
    for step in path:
        parts = dict(enumerate(item.value)) if isinstance(item.value, list) else item.value
        if not isinstance(parts, dict) or step not in parts:
            break
        item = parts[step]
    return item


def _param_named_in(error: Exception, options: Item | None) -> Item | None:
    """The param whose value the error quotes, so that the problem points to the line that set it."""
    if options is None:
        return None
    if isinstance(options.value, dict | list):
        inner = options.value.values() if isinstance(options.value, dict) else options.value
        named = filter(None, (_param_named_in(error, item) for item in inner))
        return max(named, key=lambda item: len(item.value), default=None)
    if not options.param or not isinstance(options.value, str):
        return None
    tail = re.escape(options.value.lstrip("~./").rstrip("/"))  # a path is quoted in full
    return options if tail and re.search(rf"(?<![\w-]){tail}(?![\w/-])", str(error)) else None


def port_names(node: Node, attribute: str) -> tuple[str, ...]:
    names = getattr(node, attribute)
    names = (names,) if isinstance(names, str) else tuple(names)  # ("image") means ("image",)
    if not all(isinstance(name, str) and name and name != "frame" for name in names):
        raise FlowdetError(f'{type(node).__name__}.{attribute} must be names, and none may be "frame".')
    left_out = () if attribute == "outputs" else _optional_inputs_left_out(node)
    return tuple(name for name in names if name not in left_out)


def _optional_inputs_left_out(node: Node) -> list[str]:
    """Those of a base class that a subclass's process() does not take. So a base class can gain one."""
    process, optional = (
        next(place for place, cls in enumerate(type(node).__mro__) if name in vars(cls))
        for name in ("process", "optional")
    )
    if process >= optional or "optional" in vars(node) or not isinstance(node.optional, tuple):
        return []
    taken = inspect.signature(node.process).parameters
    if any(one.kind is one.VAR_KEYWORD for one in taken.values()):
        return []
    return [name for name in node.optional if name not in taken]


def list_items(source: Source) -> Iterable[Any] | None:
    try:
        return source.items()
    except AttributeError as error:
        if error.obj is not source:
            raise
        raise FlowdetError(
            f"{classes.describe(error)}. items() runs before setup(), so it can use only the options."
        ) from None


def _check_signature(node: Node, inputs: tuple[str, ...]) -> None:
    try:
        inspect.signature(node.process).bind(None, **dict.fromkeys(inputs))
    except TypeError:
        wanted = ", ".join(("self", "frame", *inputs))
        raise FlowdetError(
            f"{type(node).__name__}.process() does not fit its inputs. Write process({wanted})."
        ) from None


def as_choices(declared: Mapping[str, Any]) -> dict[str, list[Tensor | str]]:
    listed = {port: [one] if isinstance(one, Tensor | str) else list(one) for port, one in declared.items()}
    for tensors in listed.values():
        for tensor in tensors:
            if not isinstance(tensor, Tensor | str):
                raise FlowdetError('"accepts" and "gives" map each port to a flowdet.Tensor, or to a name.')
            str(tensor)  # refuses a dtype that numpy does not know
    return listed


def _input_paths(node: Node, given: Mapping[str, Any]) -> Iterator[str]:
    """The paths among the node's options that it reads."""
    # A plain Path option of a sink or a stateful node may name its output, which --resume must not compare.
    reads_only = (node.stateless and node.outputs) or isinstance(node, Source)
    for name, option in options_of(type(node)).items():
        kinds = list(members(option.annotation))
        kinds += [inner for kind in kinds for inner in getattr(kind, "__args__", ())]
        if name in given and (InputPath in kinds or (reads_only and Path in kinds)):
            value = given[name]
            values = (
                value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
            )
            yield from (str(path) for path in values if isinstance(path, str | Path))
