"""Finds the class behind a node's `type`."""

import sys
import traceback
from pathlib import Path
from typing import Any

from flowdet.errors import FlowdetError, did_you_mean
from flowdet.graph.parse.shipped import label_of, shipped_parts
from flowdet.node.classes import module_of
from flowdet.node.user_files import file_of
from flowdet.nodes import BUILT_IN

ENTRY_POINTS = "flowdet.nodes"


def plugins() -> dict[str, str]:
    """Node types that installed packages offer."""
    from importlib.metadata import entry_points

    return {point.name: point.value for point in entry_points(group=ENTRY_POINTS)}


def absolute_type(written: str, folder: Path) -> str:
    """The type, spelled so that it means the same from any working directory."""
    home, _, name = written.rpartition(":")
    if home.endswith(".py"):
        return f"{(folder / Path(home).expanduser()).resolve()}:{name}"
    if home and str(folder) not in sys.path:
        sys.path.append(str(folder))
    return written


def import_path_of(kind: str) -> str:
    """Where an absolute type is imported from. Only a built-in's or a plugin's name needs looking up."""
    if kind.endswith(".py"):
        raise FlowdetError(f'"{kind}" names a file but nothing in it. Write {kind}:NAME.')
    if ":" in kind:
        return kind
    known = BUILT_IN if kind in BUILT_IN else BUILT_IN | plugins()
    if kind not in known:
        advice = did_you_mean(kind, [*known, *shipped_parts()])
        raise FlowdetError(f'there is no node type "{kind}". {advice} For your own, write FILE.py:NAME.')
    return known[kind]


def find_target(kind: str) -> Any:
    """The class or function that an absolute type names."""
    kind = import_path_of(kind)
    home, _, name = kind.rpartition(":")
    if path := file_of(kind):
        _check_readable(path)
    try:
        module = module_of(kind)
    except FlowdetError:
        raise
    except (Exception, SystemExit) as error:
        raise FlowdetError(f"{label_of(path) if path else home} fails to import: {describe(error)}") from None
    if not hasattr(module, name):
        own = [
            key for key, value in vars(module).items() if getattr(value, "__module__", 0) == module.__name__
        ]
        raise FlowdetError(f'{path.name if path else home} has no "{name}". {did_you_mean(name, own)}')
    return getattr(module, name)


def _check_readable(path: Path) -> None:
    try:
        path.open("rb").close()
    except OSError as error:
        raise FlowdetError(
            f"cannot read {label_of(path)}: {error.strerror}. "
            "A node file is looked for beside the graph file."
        ) from None


def describe(error: BaseException) -> str:
    """An exception in a user's code as one line, with the place that raised it."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{label_of(Path(error.filename))}:{error.lineno}: SyntaxError: {error.msg}"
    package = str(Path(__file__).parent.parent)
    theirs = [
        step
        for step in traceback.extract_tb(error.__traceback__)
        if not step.filename.startswith((package, "<", sys.prefix, sys.base_prefix))
    ]
    where = f"{label_of(Path(theirs[-1].filename))}:{theirs[-1].lineno}: " if theirs else ""
    advice = ". Install it, or correct the name." if isinstance(error, ModuleNotFoundError) else ""
    return f"{where}{type(error).__name__}: {error}{advice}"
