"""Video files, every frame of them, paired by frame number or by time.

A lone reader that resumes decodes its way back to where it was, since seeking is exact only in some files.
"""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from flowdet.errors import FlowdetError, NotSeekable
from flowdet.media.video.clip_reader import ClipReader
from flowdet.media.video.frames import FrameSet, TimedImage, frame_name
from flowdet.media.video.reader import VideoOptions
from flowdet.media.video.sync import Synchroniser, widened
from flowdet.node import note, tally

Clip = tuple[str, Mapping[str, str]]  # a name, and a file for each port

_SAME_RATE = 1e-4  # 29.97 and 30 drift a frame apart in half a minute, so they are not the same
_GAP_FRAMES = 0.75  # a frame's time is further than this from what its number suggests only after a gap
_LATE_START_FRAMES = 2.5  # B-frames alone delay a start by up to two
_UNRELATED_CLOCKS_S = 10
_POLL_FRAMES = 50


@contextlib.contextmanager
def _opened(
    places: Mapping[str, str], options: VideoOptions, reader: type[ClipReader] = ClipReader
) -> Iterator[dict[str, ClipReader]]:
    with contextlib.ExitStack() as stack:
        yield {
            port: stack.enter_context(contextlib.closing(reader(port, place, options)))
            for port, place in places.items()
        }


def _shared_rate(readers: Mapping[str, ClipReader]) -> float | None:
    for rates in ([one.rate for one in readers.values()], [one.nominal_rate for one in readers.values()]):
        if max(rates) / min(rates) - 1 < _SAME_RATE:
            return rates[0]
    return None


def count_frames(clips: Sequence[Clip], options: VideoOptions) -> int | None:
    """From the headers, where they tell. Also notes what in them is unusual."""
    counts = []
    for name, places in clips:
        try:
            with _opened(places, options) as readers:
                _note_oddities(name, readers, options)
                lengths = [reader.length() for reader in readers.values()]
                counts.append((max if options.carry_on else min)(lengths) if all(lengths) else 0)
        except FlowdetError:
            if len(clips) == 1:
                raise
            counts.append(1)  # it will fail as one frame
    return sum(counts) if all(counts) else None


def _note_oddities(name: str, readers: Mapping[str, ClipReader], options: VideoOptions) -> None:
    for port, reader in readers.items():
        if not reader.rate_known:
            note(
                f"{reader.place} states no frame rate, so {reader.rate:g} a second is assumed. Give the"
                f" true one in the reader's option libav, as in read.libav.{port}.framerate=30."
            )
        if reader.other_videos:
            note(f"{reader.place} holds {reader.other_videos + 1} video streams, of which only one is read.")
    if not _shared_rate(readers):
        rates = " and ".join(f"{reader.rate:.4g} ({port})" for port, reader in readers.items())
        how = "frame number" if options.pair == "frame" else "nearest time"
        note(f'The clips "{name}" have different rates, {rates} frames/s, and are paired by {how}.')
    lead = readers[options.lead]
    for port, reader in readers.items():
        if (late := _late_start(reader, lead, options)) and not _opens_with_gap(reader, lead, options):
            note(
                f'The clips "{name}" are paired from their first frames, though their timestamps start apart.'
                f" If {port} shares its clock with {options.lead},"
                f" set {options.source}.offset_ms={late * 1000:.0f}."
            )


def _late_start(reader: ClipReader, lead: ClipReader, options: VideoOptions) -> float:
    """Seconds by which its stamps start after the lead's, where that may matter. Else 0."""
    late = reader.start - lead.start
    matters = _LATE_START_FRAMES / min(reader.rate, lead.rate) < abs(late) < _UNRELATED_CLOCKS_S
    return late if matters and not options.offset_s else 0


def _opens_with_gap(reader: ClipReader, lead: ClipReader, options: VideoOptions) -> bool:
    """Clips that start apart but end together share a clock, and one of them lacks its first frames."""
    together = abs(reader.end - lead.end) < _GAP_FRAMES / min(reader.rate, lead.rate)
    return together and options.pair == "auto" and bool(_late_start(reader, lead, options))


class Unmatched(NamedTuple):
    """The frames of one file that had no partner."""

    port: str
    frames: int
    text: str

    def tell(self, times: int = 1) -> None:
        tally(f"unmatched {self.port}", self.frames * times)
        note(self.text)


def play(
    clips: Sequence[Clip],
    options: VideoOptions,
    start: Sequence[int] = (0, 0),
    reader: type[ClipReader] = ClipReader,
    on_unmatched: Callable[[Unmatched], None] = Unmatched.tell,
) -> Iterator[FrameSet | None]:
    """One clip after another. None stands for "not yet", while frames are passed over."""
    for number in range(start[0], len(clips)):
        name, places = clips[number]
        done, count = start[1] if number == start[0] else 0, 0
        for match in _matches(name, places, options, reader, on_unmatched):
            count += match is not None
            if match is None or count <= done:
                if match is None or count % _POLL_FRAMES == 0:
                    yield None
                continue
            lead = match.get(options.lead) or next(iter(match.values()))
            images = {port: timed.image for port, timed in match.items()}
            yield FrameSet(frame_name(name, lead.number), lead.time, images, (number, count))


class _Timeline:
    """Places frames for pairing. Clips of one rate go by frame number until one of them shows a gap."""

    def __init__(self, readers: Mapping[str, ClipReader], options: VideoOptions) -> None:
        self._options = options
        self._rate = _shared_rate(readers) if options.pair == "auto" and not options.offset_s else None
        self.tolerance = 0.5 if options.pair == "frame" else options.tolerance_s
        if options.widens_tolerance and options.pair != "frame":
            self.tolerance = widened(self.tolerance, (1 / one.nominal_rate for one in readers.values()))
        if self._rate:  # a frame whose partner fell into a gap must not take that one's neighbour
            self.tolerance = min(self.tolerance, 0.55 / max(one.rate for one in readers.values()))
        lead = readers[options.lead]
        late = {port: one for port, one in readers.items() if _opens_with_gap(one, lead, options)}
        self._starts = {port: one.start - lead.start for port, one in late.items()}
        if late:
            self._rate = None

    def place(self, port: str, image: TimedImage) -> float:
        if self._options.pair == "frame":
            return image.number
        if self._rate and abs(image.time * self._rate - image.number) > _GAP_FRAMES:
            self._rate = None
        if self._rate:
            return image.number / self._rate
        return image.time + self._starts.get(port, self._options.offset(port))


def _matches(
    name: str,
    places: Mapping[str, str],
    options: VideoOptions,
    reader_class: type[ClipReader],
    on_unmatched: Callable[[Unmatched], None],
) -> Iterator[dict[str, TimedImage] | None]:
    try:
        with _opened(places, options, reader_class) as readers:
            _note_oddities(name, readers, options)
            timeline = _Timeline(readers, options)
            sync = Synchroniser(readers, timeline.tolerance)
            images = {port: reader.images() for port, reader in readers.items()}
            for turn in itertools.count(1):
                while match := sync.take(without=sync.exhausted() if options.carry_on else ()):
                    yield match
                behind = min(sync.latest, key=sync.latest.__getitem__)
                if sync.latest[behind] == math.inf:
                    break
                if (image := next(images[behind], None)) is None:
                    sync.end(behind)
                else:
                    sync.add(behind, timeline.place(behind, image), image)
                if turn % _POLL_FRAMES == 0 and sync.exhausted():
                    yield None
    except NotSeekable:
        raise
    except FlowdetError as error:
        yield {options.lead: TimedImage(0, 0, str(error))}
        return
    for port, count in sync.unmatched.items():
        lengths = ", ".join(f"{other} has {reader.frames_read}" for other, reader in readers.items())
        text = f'{count} {port} frames of "{name}" had no partner and were left out: {lengths} frames.'
        on_unmatched(Unmatched(port, count, text))
