"""Imports a user's FILE.py as a module that any other process can import too.

A process pool sends a function to its processes by the name of the function's module. That name therefore
holds the file's path, and is a submodule of this module, so importing it first installs the finder below.
"""

import hashlib
import importlib
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from urllib.parse import quote, unquote

__path__: list[str] = []  # Python looks for submodules only under a package

importing: list[Path] = []  # node files being imported, which must not start a run of their own


def file_of(node_type: str) -> Path | None:
    home = node_type.rpartition(":")[0]
    return Path(home) if home.endswith(".py") else None


def import_file(path: Path) -> ModuleType:
    main = sys.modules.get("__main__")
    if main and Path(getattr(main, "__file__", None) or "").resolve() == path:
        return main  # importing the running script again would start the run again
    # Named after its content too, so that a notebook sees the file's latest edit.
    digest = hashlib.sha256(bytes(path) + path.read_bytes()).hexdigest()[:12]
    without_dots = quote(bytes(path.with_suffix(""))).replace(".", "%2E")
    module = importlib.import_module(f"{__name__}.{without_dots}@{digest}")
    # A stored snapshot may hold a pickle that the node made, with the module's name in an earlier release.
    sys.modules[f"flowdet_user_{digest}"] = sys.modules[f"flowdet.node_files.{without_dots}@{digest}"] = (
        module
    )
    return module


class _NodeFileImporter(MetaPathFinder, Loader):
    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        package, _dot, file = name.rpartition(".")
        if package != __name__ or "@" not in file:
            return None
        path = unquote(file.rpartition("@")[0], errors="surrogateescape")
        spec = ModuleSpec(name, self, origin=f"{path}.py")
        spec.has_location = True
        return spec

    def exec_module(self, module: ModuleType) -> None:
        """From the source each time: cached bytecode misses an edit made within the same second."""
        path = Path(str(module.__file__))
        module.__package__, module.__spec__ = "", None  # as in a script, it has no package to import from
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        importing.append(path)
        try:
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
        finally:
            importing.pop()


sys.meta_path.append(_NodeFileImporter())
