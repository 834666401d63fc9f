"""What a reader's paths turn out to be: generated scenes, images, video clips or cameras."""

import difflib
import os
from collections.abc import Iterable, Mapping
from urllib.parse import unquote

from flowdet.errors import FlowdetError
from flowdet.media.image.suffixes import IMAGES
from flowdet.media.inputs.listing import suffix
from flowdet.media.inputs.pairing import PairedFiles, find_pairs
from flowdet.media.video.clips import Clip
from flowdet.media.video.reader import device_of, url_file_name
from flowdet.media.video.suffixes import VIDEOS
from flowdet.redaction import hide_url
from flowdet.urls import is_url

SYNTHETIC = "synthetic"


class ResolvedInputs:
    def __init__(
        self, paths: Mapping[str, str], split: str, camera: bool | None, pair_map: str | None
    ) -> None:
        """`camera` settles whether a web address is an endless stream or a file."""
        paths = {port: unquote(at[7:]) if at.startswith("file:///") else at for port, at in paths.items()}
        self.pairs = PairedFiles(tuple(paths))
        self.clips: list[Clip] = []
        kinds = {port: _kind(place, camera) for port, place in paths.items()}
        self.kind = next(iter(kinds.values()))
        if len(set(kinds.values())) > 1:
            if unset := [port for port, kind in kinds.items() if kind == SYNTHETIC]:
                given = next(port for port in paths if port not in unset)
                is_mistyped = difflib.get_close_matches(paths[given].lower(), [SYNTHETIC], cutoff=0.8)
                if is_mistyped and not os.path.exists(paths[given]):
                    raise FlowdetError(f'"{paths[given]}" does not exist. Did you mean "{SYNTHETIC}"?')
                raise FlowdetError(f'"{given}" is given but "{unset[0]}" is not. Add {unset[0]}=PATH.')
            mixed = " and ".join(hide_url(place) for place in paths.values())
            raise FlowdetError(f"{mixed} cannot be paired: give cameras for all ports, or files for all.")
        if self.kind == "files" and any(map(is_url, paths.values())):
            first = next(iter(paths.values()))
            name = url_file_name(first) if is_url(first) else os.path.basename(first)
            self.kind, self.clips = "clips", [(os.path.splitext(name)[0] or "clip", paths)]
        elif self.kind == "files":
            self._list(paths, split, pair_map)
        if pair_map and not self.pairs:
            raise FlowdetError(f"the pair map {pair_map} needs folders to look in. Give one for each port.")

    def _list(self, paths: Mapping[str, str], split: str, pair_map: str | None) -> None:
        self.pairs = find_pairs(paths, split, pair_map)
        first = self.pairs.rows[0][1:]
        are_videos = set(map(_is_video, first))
        if len(are_videos) > 1:
            raise FlowdetError(f"{' and '.join(first)} cannot be paired: one is a video and one an image.")
        self.kind = "clips" if True in are_videos else "images"
        if self.kind == "clips":
            self.clips = [(name, dict(zip(paths, files, strict=True))) for name, *files in self.pairs.rows]


def _kind(place: str, camera: bool | None) -> str:
    if place == SYNTHETIC:
        return SYNTHETIC
    if not is_url(place):
        return "cameras" if device_of(place) else "files"
    return "cameras" if (not url_file_name(place) if camera is None else camera) else "files"


def _is_video(path: str) -> bool:
    """By its extension or, where that is unknown, by whether it starts like an image."""
    if suffix(path) in IMAGES | VIDEOS:
        return suffix(path) in VIDEOS
    import cv2

    return os.path.isfile(path) and not cv2.haveImageReader(os.fsencode(path))  # type: ignore[arg-type]


def device_trouble(places: Iterable[str]) -> str | None:
    """Why one of these local cameras cannot be opened at present."""
    for device in filter(None, map(device_of, places)):
        if not os.path.exists(device):
            return f"there is no camera {device}. `ls /dev/video*` shows those that are plugged in."
        if not os.access(device, os.R_OK | os.W_OK):
            return f'the camera {device} may not be used. Add this user to the group "video".'
    return None
