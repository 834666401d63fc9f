"""Imports a user's FILE.py as a module that any other process can import too.

A process pool sends a function to its processes by the name of the function's module. That name therefore
holds the file's path, and is a submodule of this module, so importing it first installs the finder below.
"""

import hashlib
import importlib
import os
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from urllib.parse import quote, unquote

__path__: list[str] = []  # Python looks for submodules only under a package

# On a cluster's machine, the folder under which the driver's files lie. A module has the same name there
# as on the driver, so that an object of one of its classes can travel between the two.
ROOT_VARIABLE = "FLOWDET_FILES_ROOT"

importing: list[Path] = []  # node files being imported, which must not start a run of their own


def file_of(node_type: str) -> Path | None:
    home = node_type.rpartition(":")[0]
    return Path(home) if home.endswith(".py") else None


def import_file(path: Path) -> ModuleType:
    main = sys.modules.get("__main__")
    if main and Path(getattr(main, "__file__", None) or "").resolve() == path:
        return main  # importing the running script again would start the run again
    content, root = path.read_bytes(), os.environ.get(ROOT_VARIABLE)
    if root and path.is_relative_to(root):
        path = "/" / path.relative_to(root)
    # Named after its content too, so that a notebook sees the file's latest edit.
    digest = hashlib.sha256(bytes(path) + content).hexdigest()[:12]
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
        sent = f"{os.environ.get(ROOT_VARIABLE, '')}{path}.py"
        spec = ModuleSpec(name, self, origin=sent if os.path.exists(sent) else f"{path}.py")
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
