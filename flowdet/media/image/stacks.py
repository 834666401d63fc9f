"""Listing each page of a TIFF stack as a frame. The stacks of a pair go together page by page."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from flowdet.media.image.suffixes import TIFFS
from flowdet.media.video.frames import frame_name
from flowdet.node import note, tally

PAGES = "page offsets"  # a key of a stack's items, beside the ports: {port: offset}

_SAMPLED_FRAMES = 1000


def with_pages(frames: Sequence[tuple[str, Mapping[str, Path]]]) -> Sequence[tuple[str, Mapping[str, Any]]]:
    """Opening every file of a large data set would delay the start, so its first frames decide.

    A stack that comes after those has its first page read, and a note for the others.
    """
    opened = ((name, paths, _pages(paths)) for name, paths in frames)
    sample = list(itertools.islice(opened, _SAMPLED_FRAMES))
    if all(len(offsets) == 1 for _, _, pages in sample for offsets in pages.values()):
        return frames
    listed: list[tuple[str, Mapping[str, Any]]] = []
    for name, paths, pages in itertools.chain(sample, opened):
        counts = {port: len(offsets) for port, offsets in pages.items()}
        if max(counts.values()) == 1:
            listed.append((name, paths))
            continue
        for number, offsets in enumerate(zip(*pages.values(), strict=False)):
            listed.append(
                (frame_name(name, number), {**paths, PAGES: dict(zip(pages, offsets, strict=True))})
            )
        for port, count in counts.items():
            if spare := count - min(counts.values()):
                note(f"{spare} of the {count} pages of {paths[port]} have no partner, and are left out.")
                tally(f"unmatched {port}", spare)
    return listed


def _pages(paths: Mapping[str, Path]) -> dict[str, Sequence[int | None]]:
    """None stands for a file that is read whole."""
    pages: dict[str, Sequence[int | None]] = dict.fromkeys(paths, (None,))
    for port, path in paths.items():
        if path.suffix.lower() in TIFFS:
            from flowdet.media.image.tiff import page_offsets

            pages[port] = page_offsets(path) or (None,)
    return pages
