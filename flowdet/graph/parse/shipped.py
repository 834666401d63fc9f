"""Finds graph files: the user's by path, and those that ship with flowdet by name."""

from pathlib import Path

from flowdet.errors import GraphError, did_you_mean
from flowdet.files.yaml_tree import read_file

_PACKAGE = Path(__file__).parents[2]
FOLDER = _PACKAGE / "_graphs" if (_PACKAGE / "_graphs").is_dir() else _PACKAGE.parent / "graphs"


def shipped_graphs() -> dict[str, Path]:
    return {path.stem: path for path in sorted(FOLDER.glob("*.yaml"), key=lambda path: path.stem)}


def shipped_parts() -> dict[str, Path]:
    """Sub-graphs that any graph can use as a node type."""
    return {path.stem: path for path in sorted(FOLDER.glob("parts/*.yaml"))}


def description_of(path: Path) -> str:
    description = read_file(path, []).value.get("description")
    return " ".join(str(description.value).split()) if description else ""


def find_graph(name: str, folder: Path = Path(), unless: Path | None = None) -> Path:
    """The file `unless` is never returned, so that a user's own dod.yaml can say `extends: dod`."""
    shipped = shipped_graphs()
    candidates = [folder / name, shipped.get(name), folder / f"{name}.yaml", folder / f"{name}.yml"]
    for path in filter(None, candidates):
        try:
            if path.exists() and not path.is_dir() and (unless is None or path.resolve() != unless.resolve()):
                return path
        except (OSError, ValueError):
            continue
    raise GraphError(
        f'"{name}" is neither a graph file nor a graph that ships. {did_you_mean(name, shipped)}'
    )


def find_sub_graph(name: str, folder: Path) -> Path | None:
    """The file of a node type that is a sub-graph, or None for any other type."""
    if name.endswith((".yaml", ".yml")) and "\0" not in name:
        return (folder / name).resolve()
    return shipped_parts().get(name)


def label_of(path: Path) -> str:
    """A short name for messages."""
    for base in (Path.cwd(), FOLDER.parent):
        if path.absolute().is_relative_to(base):
            return str(path.absolute().relative_to(base)).removeprefix("_")
    return str(path)
