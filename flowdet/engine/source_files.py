"""Finds a node's source code: its own file, and the modules that this imports from beside it."""

import ast
import importlib.util
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from flowdet.node import user_files

_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())


class NodeSource(NamedTuple):
    file: Path
    root: Path  # the folder in sys.path that it is imported from
    installed: bool = False  # as a library

    def files(self) -> set[Path]:
        """Beside an installed module lie all the other libraries, so only its own package's folder counts."""
        name = ".".join(self.file.relative_to(self.root).with_suffix("").parts)
        found, to_read = set(), [self.file, *_module_files(self.root, name)]
        while to_read:
            if (path := to_read.pop()) not in found and self._is_beside(path):
                found.add(path)
                imported = _imports(path, self.root)
                to_read += [file for name in imported for file in _module_files(self.root, name)]
        return found

    def _is_beside(self, path: Path) -> bool:
        in_package = self.file.parent != self.root and path.is_relative_to(self.file.parent)
        return path == self.file or in_package or not self.installed


def source_of(import_path: str) -> NodeSource | None:
    """None for flowdet's own nodes, and for those that are in no file. The module must have been imported."""
    if file := user_files.file_of(import_path):
        return NodeSource(file, file.parent)
    module = import_path.rpartition(":")[0]
    origin = getattr(sys.modules.get(module), "__file__", None)
    if not origin or not origin.endswith(".py") or not os.path.isfile(origin):
        return None
    file = Path(origin).absolute()
    if module.startswith(f"{user_files.__name__}."):  # a class that was taken from a FILE.py
        return NodeSource(file, file.parent)
    if module.partition(".")[0] == "flowdet":
        return None
    root = file.parents[module.count(".") + (file.name == "__init__.py")]
    return NodeSource(file, root, _is_installed(file, root))


def _is_installed(file: Path, root: Path) -> bool:
    """A library may also be reached by PYTHONPATH or a .pth file. Its installer has then listed its files."""
    if any(map(file.is_relative_to, _LIBRARIES)):
        return True
    line = f"\n{file.relative_to(root).as_posix()},".encode()
    return any(line in b"\n" + record.read_bytes() for record in root.glob("*.dist-info/RECORD"))


def _imports(path: Path, root: Path) -> Iterator[str]:
    """Read from the text, so that an import inside setup() counts too."""
    package = ".".join(path.parent.relative_to(root).parts)
    try:
        statements = list(ast.walk(ast.parse(path.read_bytes())))
    except (OSError, SyntaxError, ValueError):
        return
    for statement in statements:
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom) and statement.level <= package.count(".") + bool(package):
            home = importlib.util.resolve_name("." * statement.level + (statement.module or ""), package)
            yield from (f"{home}.{alias.name}" for alias in statement.names)


def _module_files(root: Path, name: str) -> Iterator[Path]:
    parts = name.split(".")
    for length in range(1, len(parts) + 1) if parts[0] != "flowdet" else ():
        stem = root.joinpath(*parts[:length])
        yield from filter(Path.is_file, (stem.with_name(f"{stem.name}.py"), stem / "__init__.py"))
