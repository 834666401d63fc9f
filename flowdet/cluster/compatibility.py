"""Whether a machine can take part: the same flowdet, and the input at the same path."""

import os
from collections.abc import Iterator
from pathlib import Path

from flowdet.cluster.split import Split
from flowdet.engine.resume.fingerprint import paths_in
from flowdet.version import __version__

SAMPLE = 50  # items checked in each listing; a million would delay the start by minutes
FOLDER = -1

Sizes = dict[str, int]


def input_sizes(split: Split) -> Sizes:
    """The sizes that the driver sees. A file that it lacks is left out, since that fails only one frame."""
    return {path: size for path in _paths(split) if (size := _size(path)) is not None}


def _paths(split: Split) -> Iterator[str]:
    for name, node in split.remote.items():
        for path in node.reads:
            if os.path.isabs(path) and (node.is_source or os.path.isdir(path)):  # other files are sent
                yield path
        if listing := split.plan.listings.get(name):
            for index in sorted({step * (len(listing) - 1) // SAMPLE for step in range(SAMPLE + 1)}):
                item = listing[index].item
                yield from map(str, paths_in(Path(item) if isinstance(item, str) and "/" in item else item))


def _size(path: str) -> int | None:
    try:
        if os.access(path, os.R_OK):
            return FOLDER if os.path.isdir(path) else os.path.getsize(path)
    except (OSError, ValueError):
        pass
    return None


def incompatibility(version: str, sizes: Sizes) -> str | None:
    """Runs on the machine. Gives the rest of a sentence that starts "the machine X", or None."""
    if version != __version__:
        return f"has flowdet {__version__}, but the driver has {version}. Install the same on every machine."
    for path, size in sizes.items():
        if (found := _size(path)) != size:
            trouble = "cannot read" if found is None else "has another file than the driver's at"
            return f"{trouble} {path}. Mount or copy the input to the same path on every machine."
    return None
