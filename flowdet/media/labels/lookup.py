"""How a frame's name finds its labels, which tools and data sets spell in ways of their own."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from urllib.parse import unquote

from flowdet.errors import FlowdetError
from flowdet.files.text import some
from flowdet.media.image.suffixes import IMAGES
from flowdet.media.inputs import dji, modality
from flowdet.media.inputs.listing import suffix
from flowdet.media.video.frames import split_frame_name

_KIND_FOLDER = re.compile(r"(?<![^/])(?:(?:annotation|label)[^/]*|(?:jpeg)?images)/")
_UPLOAD_PREFIX = re.compile(r"(?:.*/)?([0-9a-f]{8})(?:(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})?(?:-|__)(?=[^/]+$)")
_Spelling = Callable[[str], str]


def bare(name: str) -> str:
    """A name without an image's extension."""
    return modality.composed(name[: -len(suffix(name))] if suffix(name) in IMAGES else name)


def plain(name: str) -> str:
    """A name without what only says which kind of file it is."""
    return _KIND_FOLDER.sub("", modality.split(bare(name))[0].casefold())


class LabelIndex:
    """Tries ever looser spellings. Either side may have more folders in front."""

    def __init__(self, keys: Collection[str], of_video: bool) -> None:
        self._tables = [_SpellingTable(keys, *spellings) for spellings in _spellings(keys)]
        self._video_frames: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
        for key in keys if of_video else ():
            if found := _clip_and_number(bare(key)):
                clip, number = found
                self._video_frames[number].append((clip, key))

    def find(self, name: str) -> str | None:
        keys = next(filter(None, (table.find(name) for table in self._tables)), None) or self._by_number(name)
        if len(keys) > 1:
            raise FlowdetError(
                f'The frame "{name}" could have any of the labels {some(keys, 4)}.'
                " Point at the labels of just these images."
            )
        return keys[0] if keys else None

    def _by_number(self, name: str) -> list[str]:
        """CVAT calls a video's frames frame_000042, where the reader says CLIP_000042."""
        if not (found := _clip_and_number(name)):
            return []
        clip, number = found
        labelled = self._video_frames.get(number, ())
        return [key for other, key in labelled if clip == other or "frame" in (clip, other)]


def _clip_and_number(name: str) -> tuple[str, str] | None:
    """Of a video's frame. The clip is spelled plainly, and without its folders."""
    if not (found := split_frame_name(name)):
        return None
    clip, number = found
    return plain(clip.rpartition("/")[2]), number


def _spellings(keys: Collection[str]) -> Iterator[tuple[_Spelling, _Spelling]]:
    """Pairs of a spelling for the labels' keys and one for the frames' names."""
    for spell in (bare, plain, lambda name: plain(name).replace("/", "_")):
        yield spell, spell
    if any("dji_" in key.lower() for key in keys):
        shot_name = dji.ShotNames()

        def by_shot(name: str) -> str:
            folder, slash, stem = plain(name).rpartition("/")
            return folder + slash + shot_name(stem)

        yield by_shot, by_shot
    # Eight digits may be a date, but not among uploads, nor where others have letters.
    prefixes = filter(None, map(_UPLOAD_PREFIX.match, keys))
    if any("upload/" in prefix[0] or not prefix[1].isdigit() for prefix in prefixes):
        for spell in (bare, plain):
            yield _before_upload(spell)


def _before_upload(spell: _Spelling) -> tuple[_Spelling, _Spelling]:
    """Label Studio puts eight hex digits before an uploaded file's name, and drops its odd characters."""

    def of_frame(name: str) -> str:
        return re.sub(r"[^-\w./]", "", spell(name).replace(" ", "_"))

    def of_key(key: str) -> str:
        return of_frame(unquote(key[found.end() :] if (found := _UPLOAD_PREFIX.match(key)) else key))

    return of_key, of_frame


class _SpellingTable:
    def __init__(self, keys: Collection[str], of_key: _Spelling, of_frame: _Spelling) -> None:
        self._of_frame = of_frame
        self._whole: defaultdict[str, list[str]] = defaultdict(list)
        self._tails: defaultdict[str, list[str]] = defaultdict(list)
        for key in keys:
            whole, *shorter = _tails(of_key(key))
            self._whole[whole].append(key)
            for tail in shorter:
                self._tails[tail].append(key)

    def find(self, name: str) -> list[str] | None:
        whole, *shorter = _tails(self._of_frame(name))
        options = [self._whole.get(whole), self._tails.get(whole), *map(self._whole.get, shorter)]
        return next(filter(None, options), None)


def _tails(key: str) -> list[str]:
    return [key, *(key[slash.end() :] for slash in re.finditer("/", key))]
