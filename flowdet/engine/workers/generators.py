"""Finds the random generators that a node can draw from, and reads and sets their states.

It knows those of `random`, NumPy and torch, and imports neither of the last two.
"""

import functools
import gc
import hashlib
import itertools
import json
import logging
import operator
import random
import re
import sys
import types
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from flowdet.files.libraries import is_library

# Each library's global generator, by its module.
GLOBALS = {"random": "_inst", "numpy.random": "mtrand._rand", "torch": "default_generator"}

_MOST_OBJECTS, _MOST_ITEMS = 50_000, 1000  # a search must stay quick in a node that holds a dataset
_LEAVES = (str, bytes, int, float, type(None), logging.Logger)
_TORCH_DRAWS = re.compile(r"(?i)rand|normal_?$|uniform|bernoulli|multinomial|dropout|jitter")


class Found(NamedTuple):
    generators: dict[str, Any]  # by the path to each, which is the same in every process
    has_own_code: bool  # whether the search met any code but that of libraries


def global_generators() -> dict[str, Any]:
    loaded = (name for name in GLOBALS if sys.modules.get(name))
    return {name: operator.attrgetter(GLOBALS[name])(sys.modules[name]) for name in loaded}


def state_of(generator: Any) -> str:
    if isinstance(generator, random.Random):
        return json.dumps(generator.getstate())
    if hasattr(generator, "manual_seed"):
        return bytes(generator.get_state().tolist()).hex()
    state = generator.get_state(legacy=False) if hasattr(generator, "get_state") else generator.state
    return json.dumps(state, default=lambda array: array.tolist())


def set_state(generator: Any, state: str) -> None:
    if isinstance(generator, random.Random):
        version, words, spare = json.loads(state)
        generator.setstate((version, tuple(words), spare))
    elif hasattr(generator, "manual_seed"):
        torch = sys.modules["torch"]
        generator.set_state(torch.frombuffer(bytearray.fromhex(state), dtype=torch.uint8))
    elif hasattr(generator, "set_state"):
        generator.set_state(json.loads(state))
    else:
        generator.state = json.loads(state)


def seed_from(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:16], "big")


def branch(generator: Any, name: str) -> None:
    """Moves the generator to a stream of its own, which depends only on its state and on `name`."""
    seed = seed_from(f"{name} {state_of(generator)}")
    if isinstance(generator, random.Random):
        generator.seed(seed)
    elif hasattr(generator, "manual_seed"):
        generator.manual_seed(seed >> 65)
    elif hasattr(generator, "set_state"):
        generator.set_state(type(generator._bit_generator)(seed).state)
    else:
        generator.state = type(generator)(seed).state


def _kinds() -> tuple[type, ...]:
    kinds: list[type] = [random.Random]
    if numpy_random := sys.modules.get("numpy.random"):
        kinds += [numpy_random.RandomState, numpy_random.Generator, numpy_random.BitGenerator]
    if torch := sys.modules.get("torch"):
        kinds.append(torch.Generator)
    return tuple(kinds)


def _with_states(generators: dict[str, Any]) -> dict[str, Any]:
    """NumPy's Generator keeps its state in a BitGenerator, and SystemRandom has none."""
    return {
        path: getattr(generator, "bit_generator", generator)
        for path, generator in generators.items()
        if not isinstance(generator, random.SystemRandom)
    }


def all_generators() -> list[Any]:
    """Those that the garbage collector knows, however deep in a library. It does not know torch's."""
    kinds, things = _kinds(), gc.get_objects()
    present = {kind for kind in set(map(type, things)) if issubclass(kind, kinds)}
    found = {str(id(thing)): thing for thing in things if type(thing) in present}
    return [*_with_states(found).values(), *global_generators().values()]


def search(*roots: Any) -> Found:
    """Follows attributes, items, closures, and the names that the user's own code mentions."""
    kinds, generators, has_own_code = _kinds(), {}, False
    queue = deque((str(number), root) for number, root in enumerate(roots))
    seen: dict[int, Any] = {}
    while queue and len(seen) < _MOST_OBJECTS:
        path, thing = queue.popleft()
        if id(thing) in seen or issubclass(type(thing), _LEAVES):
            continue
        seen[id(thing)] = thing
        if issubclass(type(thing), kinds):
            generators[path] = thing
            continue
        if _draws_from_torch(thing):
            generators["torch"] = sys.modules["torch"].default_generator
        has_own_code |= type(thing) is types.FunctionType and not is_library(thing.__code__.co_filename)
        queue.extend((f"{path}/{name}", part) for name, part in _parts(thing))
    return Found(_with_states(generators), has_own_code)


def _draws_from_torch(thing: Any) -> bool:
    """Its functions are not methods of its global generator, so only their names tell."""
    is_named = issubclass(type(thing), type | types.FunctionType | types.BuiltinFunctionType)
    named = thing if is_named else type(thing)
    return (
        "torch" in sys.modules
        and str(named.__module__).startswith("torch")
        and bool(_TORCH_DRAWS.search(named.__name__))
    )


def _parts(thing: Any) -> Iterator[tuple[Any, Any]]:
    kind = type(thing)
    if kind is types.FunctionType:
        yield from _parts_of_function(thing)
    elif kind in (types.MethodType, types.BuiltinMethodType):
        yield from (("self", thing.__self__), ("function", getattr(thing, "__func__", None)))
    elif kind in (staticmethod, classmethod):
        yield "function", thing.__func__
    elif issubclass(kind, functools.partial):
        yield from enumerate((thing.func, thing.args, thing.keywords))
    elif issubclass(kind, type):
        module = sys.modules.get(thing.__module__)
        if thing.__module__ != "builtins" and not is_library(getattr(module, "__file__", None) or ""):
            yield from (*vars(thing).items(), *enumerate(thing.__bases__))
    elif issubclass(kind, dict):
        items = enumerate(list(itertools.islice(dict.items(thing), _MOST_ITEMS)))
        yield from ((key if type(key) is str else number, value) for number, (key, value) in items)
    elif kind in (list, tuple, deque) or issubclass(kind, tuple):
        yield from enumerate(list(itertools.islice(thing, _MOST_ITEMS)))
    elif not issubclass(kind, types.ModuleType):
        yield "class", kind
        # Unlike getattr, these run none of the object's own code.
        for base in kind.__mro__:
            for name in ("__dict__", *_slots_of(base)):
                slot = vars(base).get(name)
                if isinstance(slot, types.GetSetDescriptorType | types.MemberDescriptorType):
                    try:
                        yield name, slot.__get__(thing)
                    except AttributeError:  # the slot is empty
                        continue


def _slots_of(cls: type) -> tuple[str, ...]:
    slots = vars(cls).get("__slots__", ())
    return (slots,) if isinstance(slots, str) else tuple(slots)


def _parts_of_function(function: types.FunctionType) -> Iterator[tuple[Any, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        yield from ((name, contents) for contents in gc.get_referents(cell))  # a cell may be empty
    if is_library(function.__code__.co_filename):
        return
    yield from enumerate((function.__defaults__, function.__kwdefaults__, vars(function)))
    names = sorted(_names_in(function.__code__))
    imported = {name: sys.modules[name] for name in names if name in sys.modules}
    scopes, modules = deque([("", imported | function.__globals__)]), set()
    while scopes:
        prefix, scope = scopes.popleft()
        for name in filter(scope.__contains__, names):
            if not issubclass(type(value := scope[name]), types.ModuleType):
                yield prefix + name, value
            elif id(value) not in modules:
                modules.add(id(value))
                scopes.append((f"{value.__name__}.", vars(value)))


def _names_in(code: types.CodeType) -> set[str]:
    inner = (_names_in(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return set(code.co_names).union(*inner)
