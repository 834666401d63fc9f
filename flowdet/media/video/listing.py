"""The frames of video files as items that any replica can load.

They are paired, timed and thinned by the very code that plays the files, which is given each frame's place
instead of its image. So the listing is that of one reader.
"""

import itertools
from array import array
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from flowdet.errors import NotSeekable
from flowdet.media.video.clips import Clip, Unmatched, play
from flowdet.media.video.frames import DecodedFrame, FrameSet, thinned
from flowdet.media.video.reader import VideoOptions
from flowdet.media.video.segments import ClipIndex, Place, Segment, SegmentDecoder
from flowdet.node.listing import LazyList, repeated


def listed_frames(
    clips: Sequence[Clip], options: VideoOptions, repeat: int, limit: int | None
) -> Sequence[dict[str, Any]]:
    """Reads the files' packets, but no further than it takes to see whether a frame follows `limit`."""
    if options.hwaccel:
        raise NotSeekable('"hwaccel" leaves the decoding to one device')
    if options.carry_on and len(clips[0][1]) > 1:
        raise NotSeekable('"carry_on" makes each black picture after the frames before it')
    unmatched: list[Unmatched] = []
    framesets = play(clips, options, reader=ClipIndex, on_unmatched=unmatched.append)
    if options.fps:
        framesets = thinned(framesets, options.fps, (0, 0))
    table = _FrameTable(list(clips[0][1]), options.lead)
    for frameset in itertools.islice(filter(None, framesets), None if limit is None else limit + 1):
        table.add(frameset)
    if not table.has_pictures or table.key_frames * repeat < 2:
        raise NotSeekable("its frames all follow one key frame")
    for one in unmatched:
        one.tell(repeat)
    return repeated(LazyList(len(table.names), table.item), repeat)


class _FrameTable:
    """Kept in columns, as an hour of video has 100,000 frames."""

    def __init__(self, ports: list[str], lead: str) -> None:
        self._lead = lead
        self.names: list[str] = []
        self._times = array("d")
        self._stamps = {port: array("q") for port in ports}
        self._segments: dict[str, list[Segment | None]] = {port: [] for port in ports}
        self._failures: dict[int, str] = {}  # by index: a file that cannot be opened fails as one frame
        self.key_frames = 0

    @property
    def has_pictures(self) -> bool:
        return len(self.names) > len(self._failures)

    def add(self, frameset: FrameSet) -> None:
        index = len(self.names)
        self.names.append(frameset.name)
        self._times.append(frameset.time)
        if isinstance(failure := frameset.images[self._lead], str):
            self._failures[index] = failure
        for port, stamps in self._stamps.items():
            segment, stamp = (None, 0) if index in self._failures else frameset.images[port]
            self._segments[port].append(segment)
            stamps.append(stamp)
        self.key_frames += self._is_key_frame(index)

    def _is_key_frame(self, index: int) -> bool:
        segments = self._segments[self._lead]
        return index == 0 or segments[index] is not segments[index - 1]

    def item(self, index: int) -> dict[str, Any]:
        images: dict[str, Any] = {self._lead: self._failures[index]} if index in self._failures else {}
        for port, segments in self._segments.items():
            if segment := segments[index]:
                images[port] = [*segment, self._stamps[port][index]]
        return {
            "name": self.names[index],
            "time": self._times[index],
            "key_frame": self._is_key_frame(index),
            "images": images,
        }


class Seeker:
    """Decodes the items of `listed_frames`."""

    def __init__(self, ports: Iterable[str], options: VideoOptions) -> None:
        self._decoders = {port: SegmentDecoder(port, options) for port in ports}

    def images(self, item: Mapping[str, Any]) -> dict[str, DecodedFrame | str]:
        """Text says why there is none."""
        return {
            port: place
            if isinstance(place, str)
            else self._decoders[port].image_at(Place(Segment(*place[:-1]), place[-1]))
            for port, place in item["images"].items()
        }

    def close(self) -> None:
        for decoder in self._decoders.values():
            decoder.close()
