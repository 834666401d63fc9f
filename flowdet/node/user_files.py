"""Imports a user's FILE.py as a module that any other process can import too.

A process pool sends a function to its processes by the name of the function's module. That name therefore
holds the file's path, and is a submodule of this module, so importing it first installs the finder below.

The user's other code may import the same file by its ordinary name. Both names then give one module,
whichever comes first, or each of its classes would exist twice.
"""

import hashlib
import importlib
import os
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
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
        if imported := _imported_by_name(path):
            sys.modules[module.__name__] = imported  # which is what the import then gives
            return
        module.__package__, module.__spec__ = "", None  # as in a script, it has no package to import from
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        if _is_found_by_name(path):
            sys.modules[path.stem] = module
        importing.append(path)
        try:
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
        except BaseException:
            if sys.modules.get(path.stem) is module:
                del sys.modules[path.stem]
            raise
        finally:
            importing.pop()


def _imported_by_name(path: Path) -> ModuleType | None:
    """The module that an ordinary import has made of the file."""
    for name, module in list(sys.modules.items()):
        if name.rpartition(".")[2] == path.stem and getattr(module, "__spec__", None):
            origin = getattr(module.__spec__, "origin", None)
            if origin and Path(origin).resolve() == path:
                return module
    return None


def _is_found_by_name(path: Path) -> bool:
    """Whether an ordinary import of the file's name would find this file, and has found no other."""
    earlier = sys.modules.get(path.stem)
    if path.stem in sys.builtin_module_names or (earlier and getattr(earlier, "__file__", None) != str(path)):
        return False
    spec = PathFinder.find_spec(path.stem)
    return bool(spec and spec.origin and Path(spec.origin).resolve() == path)


sys.meta_path.append(_NodeFileImporter())
