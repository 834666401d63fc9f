"""Video files, every frame of them, paired by frame number or by time.

A resume decodes its way back to where it was. Seeking would be quicker, but is exact in few containers.
"""

import contextlib
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from flowdet.errors import FlowdetError, hide_passwords
from flowdet.media.video.reader import FrameSet, TimedImage, VideoOptions, open_video, reason
from flowdet.media.video.sync import Synchroniser
from flowdet.node import note, tally

Clip = tuple[str, Mapping[str, str]]  # a name, and a file for each port

_SAME_RATE = 1e-4  # 29.97 and 30 drift a frame apart in half a minute, so they are not the same
_POLL_FRAMES = 50


class _ClipReader:
    def __init__(self, place: str, settings: VideoOptions) -> None:
        import av

        self.place = hide_passwords(place)
        try:
            self._container, self._stream = open_video(place, settings)
        except (av.FFmpegError, OSError, ValueError) as error:
            raise FlowdetError(f"{self.place} cannot be read as video: {reason(error)}.") from None
        self.rate = float(self._stream.average_rate or self._stream.guessed_rate or 25)
        self.length = int(self._stream.frames)  # 0 where the container does not say
        self.read = 0

    def images(self) -> Iterator[TimedImage]:
        """Times start at 0 and only rise, whatever the file's stamps do."""
        shift, last = None, -1 / self.rate
        for stamp, image in self._decoded():
            if stamp is not None and (shift is None or stamp + shift <= last):
                shift = last + 1 / self.rate - stamp
            last = last + 1 / self.rate if stamp is None or shift is None else stamp + shift
            self.read += 1
            yield TimedImage(self.read - 1, round(last, 6) + 0.0, image)

    def _decoded(self) -> Iterator[tuple[float | None, Any]]:
        import av

        packets = 0
        try:
            for packet in self._container.demux(self._stream):
                packets += packet.size > 0
                try:
                    frames = packet.decode()
                except av.FFmpegError as error:
                    yield None, f"{self.place} is damaged here: {reason(error)}."
                    continue
                for frame in frames:
                    yield frame.time, f"{self.place} is damaged here." if frame.is_corrupt else frame
        except (av.FFmpegError, OSError) as error:
            yield None, f"{self.place} cannot be read past here: {reason(error)}."
            return
        if packets < self.length and "mp4" in self._container.format.name:  # only its count is reliable
            yield None, f"{self.place} is cut short: it holds {packets} of its {self.length} frames."
        elif not self.read:
            yield None, f"{self.place} holds no frames."

    def close(self) -> None:
        self._container.close()


@contextlib.contextmanager
def _opened(places: Mapping[str, str], settings: VideoOptions) -> Iterator[dict[str, _ClipReader]]:
    with contextlib.ExitStack() as stack:
        yield {
            port: stack.enter_context(contextlib.closing(_ClipReader(at, settings)))
            for port, at in places.items()
        }


def _by_frame(tracks: Mapping[str, _ClipReader], settings: VideoOptions) -> bool:
    rates = [track.rate for track in tracks.values()]
    alike = max(rates) / min(rates) - 1 < _SAME_RATE and not settings.offset_s
    return settings.pair == "frame" or (settings.pair == "auto" and alike)


def count_frames(clips: Sequence[Clip], settings: VideoOptions) -> int | None:
    """Reads the headers and says what differs. Gives the number of frames to expect, where it is known."""
    counts = []
    for name, places in clips:
        try:
            with _opened(places, settings) as tracks:
                lengths, by_frame = [track.length for track in tracks.values()], _by_frame(tracks, settings)
                if len({round(track.rate, 2) for track in tracks.values()}) > 1:
                    rates = " and ".join(f"{track.rate:.4g} ({port})" for port, track in tracks.items())
                    how = "frame number" if by_frame else "nearest time"
                    note(
                        f'The clips "{name}" have different rates, {rates} frames/s, and are paired by {how}.'
                    )
                counts.append((max if settings.carry_on else min)(lengths) if all(lengths) else 0)
        except FlowdetError:
            if len(clips) == 1:
                raise
            counts.append(1)  # it will fail as one frame
    return sum(counts) if all(counts) else None


def play(
    clips: Sequence[Clip], settings: VideoOptions, start: tuple[int, int] = (0, 0)
) -> Iterator[FrameSet | None]:
    """One clip after another. None stands for "not yet", while frames are passed over."""
    for number in range(start[0], len(clips)):
        name, places = clips[number]
        done, count = start[1] if number == start[0] else 0, 0
        for match in _matches(name, places, settings):
            count += match is not None
            if match is None or count <= done:
                if match is None or count % _POLL_FRAMES == 0:
                    yield None
                continue
            lead = match.get(settings.lead) or next(iter(match.values()))
            images = {port: timed.image for port, timed in match.items()}
            yield FrameSet(f"{name}_{lead.number:06d}", lead.time, images, (number, count))


def _matches(
    name: str, places: Mapping[str, str], settings: VideoOptions
) -> Iterator[dict[str, TimedImage] | None]:
    try:
        with _opened(places, settings) as tracks:
            by_frame = _by_frame(tracks, settings)
            sync = Synchroniser(tracks, 0.5 if by_frame else settings.tolerance_s)
            images = {port: track.images() for port, track in tracks.items()}
            for turn in itertools.count(1):
                while match := sync.take(without=sync.spent() if settings.carry_on else ()):
                    yield match
                behind = min(sync.latest, key=sync.latest.__getitem__)
                if sync.latest[behind] == math.inf:
                    break
                if (timed := next(images[behind], None)) is None:
                    sync.end(behind)
                else:
                    sync.add(
                        behind, timed.number if by_frame else timed.time + settings.offset(behind), timed
                    )
                if turn % _POLL_FRAMES == 0 and sync.spent():
                    yield None
    except FlowdetError as error:
        yield {settings.lead: TimedImage(0, 0, str(error))}
        return
    for port, count in sync.unmatched.items():
        tally(f"unmatched {port}", count)
        lengths = ", ".join(f"{other} has {track.read}" for other, track in tracks.items())
        note(f'{count} {port} frames of "{name}" had no partner and were left out: {lengths} frames.')
