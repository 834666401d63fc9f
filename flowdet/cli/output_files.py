"""The files that commands write with -o. None replaces a file that is there, unless the user says so."""

import os
from pathlib import Path
from typing import Annotated

import typer

from flowdet.errors import FlowdetError, RunError
from flowdet.files import write_whole

Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what is there already.")]


def check_output(output: Path, overwrite: bool, data: bytes | None = None) -> None:
    """Call it before the work, which may be long. A file that holds just `data` loses nothing, and passes."""
    if output.is_dir():
        raise FlowdetError(f"{output} is a folder. Name a file with -o.")
    if output.is_file() and not overwrite and (data is None or output.read_bytes() != data):
        raise FlowdetError(f"{output} is there already. Give another -o, or --overwrite to replace it.")
    folder = next(parent for parent in output.absolute().parents if parent.exists())
    if not _is_stream(output) and not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise FlowdetError(f"cannot write {output}: {folder} is not a folder that you may write to.")


def save(path: Path, data: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if _is_stream(path):
            path.write_bytes(data)
        else:
            write_whole(path.resolve(), data)  # a link stays, and its target gets the data
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror}.") from None


def _is_stream(path: Path) -> bool:
    """Such as /dev/stdout or a named pipe, which is written to and never replaced."""
    return path.exists() and not path.is_file()
