"""What must be the same for --resume to give the outputs of an unbroken run.

Replicas, threads, devices, the window and time limits are left out: they change speed, not results.
"""

import contextlib
import dataclasses
import functools
import hashlib
import inspect
import json
import os
import re
from collections.abc import Iterator, Sequence
from enum import Enum
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from flowdet.engine.source_files import source_of
from flowdet.engine.wire.values import pack_value
from flowdet.graph.plan import NodePlan, Plan
from flowdet.node import callables
from flowdet.node.listing import Listing
from flowdet.node.user_files import file_of
from flowdet.redaction import Variable, hide_secrets, without_credentials, without_secrets
from flowdet.version import __version__

_READ_BYTES = 64 << 20  # of a larger file, such as a video, the two ends

CODE = "the code"
MAP = 'the key "map"'
FAULT = "the fault"  # why an earlier release's results would not match today's; only an upgrade states it
ITEMS = "the number of input items"
REDUCED_TO = "the long side of the pictures"  # stated only for a source that may reduce its pictures


def fingerprint(plan: Plan) -> dict[str, Any]:
    """Each node's facts, under the words that name them in a refusal. Side branches may come and go."""
    code_of = functools.cache(_code)  # many nodes may have one type
    facts = {
        name: _facts(node, plan) | {CODE: code_of(node.import_path, node.target)}
        for name, node in plan.as_stated().nodes.items()
        if name not in plan.side_nodes
    }
    return dict(json.loads(json.dumps({"flowdet": __version__, "nodes": facts})))


def _facts(node: NodePlan, plan: Plan) -> dict[str, Any]:
    facts: dict[str, Any] = {"the type": node.type, "the inputs": node.inputs, **node.traits.identity}
    options = node.as_shown(node.options if node.first_options is None else node.first_options)
    for name, value in without_credentials(options).items():
        facts[f'the option "{name}"'] = _concealed(value, plan.environment)
    if node.per_source and len(plan.sources_of[node.name]) > 1:
        facts['the key "per_source"'] = True
    if isinstance(node.target, callables.Held):
        facts["the digest of the values held by the callable"] = _held_digest(node.target.callable)
    if node.reduced_to:
        facts[REDUCED_TO] = node.reduced_to
    facts[MAP] = sorted(node.map)
    code = file_of(node.type)
    listing = _listings(plan).get(node.name)
    files = [*([str(code)] if code else []), *(node.reads if listing is None else ())]
    facts |= {f"the file {path}": digest for path in files if (digest := _digest(path))}
    if listing is not None and listing.whole_length is not None:
        facts[ITEMS] = listing.whole_length
    elif node.seekable:
        facts[ITEMS] = None  # marks it as a source of files, though it has no snapshot
    return facts


def _concealed(value: Any, environment: Sequence[Variable]) -> Any:
    """A value that may hold a secret is stored as a digest, so that a change of it is still noticed."""
    variables = [Variable(one.name, *without_credentials([one.text, one.value])) for one in environment]
    shown = without_secrets(value, variables)
    return value if shown == value else f"{shown}{_mark_of(json.dumps(value))}"


@functools.cache
def _mark_of(text: str) -> str:
    """The digest is short and slow to make, so that it is of little use for guessing the text."""
    return f" (digest {hashlib.pbkdf2_hmac('sha256', text.encode(), b'flowdet', 20_000).hex()[:6]})"


def _is_same_value(was: Any, is_now: Any) -> bool:
    """Whether two facts that differ stand for one value, as when it has moved into the environment."""
    facts = (was, is_now)
    marks = [re.search(r" \(digest \w{6}\)\Z", str(fact)) for fact in facts]
    if not any(marks):
        return False
    before, now = (
        mark[0] if mark else _mark_of(json.dumps(fact)) for mark, fact in zip(marks, facts, strict=True)
    )
    return before == now


def _listings(plan: Plan) -> dict[str, Listing]:
    """A seekable source counts as the stream that it is with one replica, as a resume may have any number."""
    return {name: listing for name, listing in plan.listings.items() if not plan.nodes[name].seekable}


def _code(import_path: str, target: Any) -> dict[str, str | None]:
    """A digest of each module that the node is made of, under a name that a move does not change."""
    module = import_path.rpartition(":")[0]
    source = source_of(import_path)
    if source is None or module.partition(".")[0] == "numpy":
        return {}
    code = {str(file.relative_to(source.root)): _digest(str(file)) for file in sorted(source.files())}
    if module == "__main__" or file_of(import_path):  # a FILE.py is among the node's files already
        del code[str(source.file.relative_to(source.root))]
    if module == "__main__":  # a script is edited to resume, so only the node's own text counts
        with contextlib.suppress(OSError, TypeError):
            written = _definition(target.callable) if isinstance(target, callables.Held) else target
            code[written.__name__] = hashlib.sha256(inspect.getsource(written).encode()).hexdigest()[:12]
    return code


def _definition(target: Any) -> Any:
    owner = callables.owner_of(target)
    return callables.innermost(target) if owner is None else type(owner)


def _held_digest(target: Any) -> str:
    """Covers a partial's arguments, and an object's public attributes or weights."""
    owner = callables.owner_of(target)
    attributes = {name: value for name, value in getattr(owner, "__dict__", {}).items() if name[0] != "_"}
    digest = hashlib.sha256()
    for part in _lasting_parts([callables.bound_values(target), owner, attributes]):
        digest.update(b"%d:" % len(part) + part)
    return digest.hexdigest()[:12]


def _lasting_parts(value: Any, depth: int = 8) -> Iterator[bytes]:
    """What is the same of a value in every process. Of an unknown object, that is only its class."""
    yield type(value).__qualname__.encode()
    if value is None or isinstance(value, int | float | str | bytes | PurePath | Enum | np.generic):
        yield repr(value).encode()
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield from (f"{value.dtype} {value.shape}".encode(), value.tobytes())
    elif callables.is_torch(value, "Tensor"):
        with contextlib.suppress(RuntimeError, TypeError):  # numpy cannot hold a sparse or quantised tensor
            yield from _lasting_parts(
                (value.float() if value.is_floating_point() else value).numpy(force=True)
            )
    elif callables.is_torch(value, "Module"):
        yield from _lasting_parts(value.state_dict())
    elif isinstance(value, set | frozenset):
        yield from sorted(b" ".join(_lasting_parts(inner, depth - 1)) for inner in value)
    elif isinstance(value, dict | list | tuple) and depth > 0:
        for inner in value.items() if isinstance(value, dict) else value:
            yield from _lasting_parts(inner, depth - 1)
    elif callable(value):
        yield callables.name_of(value).rpartition(":")[2].encode()


def _digest(path: str) -> str | None:
    if not os.path.isfile(path):
        return None
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            digest = hashlib.sha256(file.read(_READ_BYTES if size <= _READ_BYTES else 1 << 20))
            if size > _READ_BYTES:
                file.seek(-(1 << 20), os.SEEK_END)
                digest.update(file.read())
    except OSError:
        return None
    return f"{size} bytes, {digest.hexdigest()[:12]}"


def differences(before: dict[str, Any], now: dict[str, Any]) -> Iterator[str]:
    old, new = before.get("nodes", {}), now["nodes"]
    yield from (f'node "{name}" is gone' for name in old if name not in new)
    for name, facts in new.items():
        if name not in old:
            yield f'node "{name}" is new'
            continue
        for fact in {**old[name], **facts}:
            was, is_now = old[name].get(fact), facts.get(fact)
            if fact == ITEMS and None in (was, is_now):
                continue  # The length is not known on one side.
            if fact == FAULT:
                yield was
            elif fact == CODE:
                changed = (file for file in {**was, **is_now} if was.get(file) != is_now.get(file))
                yield from (f'the code of node "{name}" changed in {file}' for file in changed)
            elif json.dumps(was) != json.dumps(is_now) and not _is_same_value(was, is_now):
                if fact == "the inputs":
                    was, is_now = _as_written(was), _as_written(is_now)
                was, is_now = hide_secrets(str(was)), hide_secrets(str(is_now))
                yield f'{fact} of node "{name}" changed from {was:.200} to {is_now:.200}'


def _as_written(inputs: dict[str, list[list[str]]]) -> str:
    ports = (f"{port}: [{', '.join(map('.'.join, outputs))}]" for port, outputs in inputs.items())
    return f"{{{', '.join(ports)}}}"


class InputDigests:
    """A running digest of each listing's items, with the size and date of the files that they name."""

    def __init__(self, plan: Plan) -> None:
        self.listings = _listings(plan)
        self.digests = {name: hashlib.sha256() for name in self.listings}
        self.positions = dict.fromkeys(self.listings, 0)

    def up_to(self, positions: dict[str, int]) -> dict[str, str]:
        for name, listing in self.listings.items():
            end = min(positions.get(name, 0), len(listing))
            entries = [_comparable(list(listing[index])) for index in range(self.positions[name], end)]
            for entry in entries:
                self.digests[name].update(pack_value([entry, list(_stamps(entry[2]))]))
            self.positions[name] += len(entries)
        return {
            name: digest.hexdigest()[:16] for name, digest in self.digests.items() if self.positions[name]
        }


def _comparable(item: Any) -> Any:
    """An item as a plain value that is the same in every run. An object counts by its fields, or its text."""
    if isinstance(item, dict):
        return {_comparable(key): _comparable(value) for key, value in item.items()}
    for container in (list, tuple, set, frozenset):
        if isinstance(item, container):
            return container(map(_comparable, item))
    if isinstance(item, PurePath):
        return Path(item)
    if isinstance(item, Enum):
        return _comparable(item.value)
    if item is None or type(item) in (bool, int, float, str, bytes) or isinstance(item, np.generic):
        return item
    if isinstance(item, np.ndarray):
        return _comparable(item.tolist()) if item.dtype.hasobject else np.asarray(item)
    if dataclasses.is_dataclass(item):
        return tuple(_comparable(getattr(item, field.name)) for field in dataclasses.fields(item))
    return re.sub(r" at 0x\w+", "", str(item))


def _stamps(item: Any) -> Iterator[list[int]]:
    for path in paths_in(item):
        try:
            status = path.stat()
            yield [status.st_size, status.st_mtime_ns]
        except OSError:
            yield []


def paths_in(item: Any) -> Iterator[Path]:
    if isinstance(item, Path):
        yield item
    elif isinstance(item, dict | list | tuple):
        for inner in item.values() if isinstance(item, dict) else item:
            yield from paths_in(inner)
