"""Files that stateless nodes write, such as pictures, on their way from a machine to the run folder."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from flowdet.errors import FlowdetError
from flowdet.files import write_whole, writing
from flowdet.platform.counters import open_files

MARK = "graph.yaml"  # written anew at each start, so its date tells this folder from one of the same name


def folder_stamp(folder: Path) -> int | None:
    try:
        return (folder / MARK).stat().st_mtime_ns if os.access(folder, os.W_OK) else None
    except OSError:
        return None


class Outbox:
    """Stands in for the run folder on a machine that cannot reach it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.held: set[Path] = set()
        folder.mkdir()

    def _files(self) -> set[Path]:
        return {Path(folder, name) for folder, _, names in os.walk(self.folder) for name in names}

    def hold_present(self) -> None:
        """Holds back the files that setup() made until the run ends, since a node may still need them."""
        self.held = self._files()

    def take(self, writers: Iterable[int] | None) -> dict[str, bytes]:
        """Removes and returns the files that these processes have finished; with None, all of them."""
        ready = self._files()
        if writers is not None:
            ready = {path for path in ready - self.held if not path.name.startswith(".")}
            ready -= {path for pid in writers if ready for path in open_files(pid)}
        taken = {}
        for path in ready:
            with contextlib.suppress(FileNotFoundError):  # its node has renamed it
                taken[str(path.relative_to(self.folder))] = path.read_bytes()
                path.unlink()
        return taken


def deliver(files: dict[str, bytes], folder: Path) -> list[str]:
    """Writes the files on the driver, and returns the names of those that replaced another file."""
    replaced = []
    for name, content in files.items():
        path = folder / name
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise FlowdetError(f"a machine sent the file {name}, which lies outside the run folder.")
        with writing(path):
            if path.exists() and path.read_bytes() != content:
                replaced.append(name)
            path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(path, content)
    return replaced
