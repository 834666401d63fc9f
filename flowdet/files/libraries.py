"""Tells the files of installed libraries from the user's own."""

import site
import sysconfig
from pathlib import Path

_FOLDERS = (
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
    str(Path(__file__).parents[1]),
)
_PREFIXES = ("<frozen ", *(str(Path(folder) / "_")[:-1] for folder in _FOLDERS))


def is_library(file: str) -> bool:
    """Python's own modules and flowdet count as libraries."""
    return file.startswith(_PREFIXES)
