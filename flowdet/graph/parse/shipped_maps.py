"""The `map` of a shipped graph only spreads the work, and its node can also take a frame's whole stack.

So it gives way to users who build on that graph: their own nodes and callers send and get stacked arrays.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from flowdet.files.yaml_tree import Item
from flowdet.graph.parse.settings import Setting
from flowdet.graph.parse.shipped import FOLDER

_OPTIONS_FOR_STACKS = {"at_once", "stacked"}


def without_unwanted_maps(
    nodes: Mapping[str, Item], option_settings: list[tuple[Setting, list[str]]], results: Collection[str]
) -> dict[str, Item]:
    """`results` are the nodes or outputs that a caller reads."""
    kept = dict(nodes)
    for name, node in nodes.items():
        if "map" not in node.value or not _is_shipped(node.value["map"]):
            continue
        options = {*_section(node, "options"), *(s.path[-1] for s, named in option_settings if name in named)}
        asked_for = any(result.partition(".")[0] == name for result in results)
        if asked_for or options & _OPTIONS_FOR_STACKS or not _wired_as_shipped(name, nodes):
            own = {k: v for k, v in node.value.items() if k not in ("map", "batch") or not _is_shipped(v)}
            kept[name] = replace(node, value=own)
    return kept


def _wired_as_shipped(name: str, nodes: Mapping[str, Item]) -> bool:
    readers = [
        node for node in nodes.values() if any(one.as_text.partition(".")[0] == name for one in _reads(node))
    ]
    written = (item for node in (nodes[name], *readers) for item in (node.value.get("type"), *_reads(node)))
    return bool(readers) and all(item and _is_shipped(item) for item in written)


def _reads(node: Item) -> Iterator[Item]:
    for item in _section(node, "inputs").values():
        yield from item.value if isinstance(item.value, list) else [item]


def _section(node: Item, key: str) -> dict[str, Item]:
    return node.value[key].value if key in node.value and isinstance(node.value[key].value, dict) else {}


def _is_shipped(item: Item) -> bool:
    return item.place.folder.is_relative_to(FOLDER)
