from collections.abc import Mapping
from functools import cached_property
from pathlib import PurePath
from typing import Annotated, Any

from numpy.typing import NDArray
from pydantic import Field

from flowdet.detection import upgrade
from flowdet.detection.writer import PartsKept, Positive, Subfolder
from flowdet.errors import FlowdetError
from flowdet.files import writing
from flowdet.files.rotation import Rotation, free_parts, part_pattern, pattern_in
from flowdet.files.storage import safe_name
from flowdet.media.image.fed import as_read
from flowdet.media.video.frames import CLOCK_TIME
from flowdet.media.video.mp4 import Mp4Writer
from flowdet.node import Frame, Node, Tensor, Traits

LIVE_PART_S = 600
_ENCODING_THREADS = 8  # each takes a slice of the picture, and more slices make a larger file
_OWN = ""  # in a snapshot, the one key that is no source


class Video(Node):
    """Writes pictures as an H.264 MP4 with the source's timing, which plays in a browser even after a kill.

    Each source gets video/SOURCE.mp4. Stills have no time, so they are passed over unless `fps` is set.

    video:
      type: video
      inputs: {picture: draw.picture}
      options: {rotate_s: 600, keep: 6}
    """

    inputs = ("picture",)
    accepts = {"picture": [Tensor("uint8", (None, None, 3)), Tensor("uint8", (None, None))]}

    fps: Positive | None = None
    """The rate at which to show frames that have no time."""
    crf: Annotated[int, Field(ge=1, le=51)] = 26
    """x264's quality: lower is better and larger."""
    folder: Subfolder = "video"
    """Where the files go, inside the run folder."""
    rotate_mb: Positive | None = None
    """Starts a new, numbered file after this many megabytes."""
    rotate_s: Positive | None = None
    """Starts a new, numbered file after this many seconds. With neither set, a camera's is 600."""
    keep: PartsKept | None = None
    """How many of a source's files to keep; older ones are deleted. All by default."""

    @cached_property
    def traits(self) -> Traits:
        parts = [part_pattern(self.folder, "*", ".mp4")]
        return Traits(
            role="video",
            from_feed={"picture": as_read},
            writes_files=True,
            skips_stills=not self.fps,
            useful_threads=_ENCODING_THREADS,
            expendable=parts,
            kept_files=[pattern_in(self.folder, "*.mp4")],
        )

    def exclusive_resources(self) -> list[str]:
        return [f'the folder "{PurePath(self.folder)}" for the video of "{{source}}"']

    def setup(self) -> None:
        self._writers: dict[str, Mp4Writer] = {}
        # Unless a state is restored, the files that are there already are another node's, and stay.
        self._first_parts = free_parts(self.out_dir / self.folder, ".mp4")

    def process(self, frame: Frame, picture: NDArray[Any]) -> None:
        time = frame.index / self.fps if frame.time is None and self.fps else frame.time
        if time is None:
            return
        if picture.dtype != "uint8" or picture.shape[2:] not in ((), (3,)) or picture.ndim < 2:
            raise FlowdetError(
                f"A picture should be uint8 [H,W,3] or [H,W], not {picture.dtype} {[*picture.shape]}."
            )
        with writing(self.out_dir / self.folder):
            if frame.source not in self._writers:
                self._open(frame.source, time)
            self._writers[frame.source].add(picture, time)

    def _open(self, source: str, time: float, state: Any = None) -> None:
        seconds = self.rotate_s or (LIVE_PART_S if time > CLOCK_TIME and not self.rotate_mb else None)
        stem = self.out_dir / self.folder / safe_name(source)
        state = state or {"part": self._first_parts.get(stem.name, 0)}
        self._writers[source] = Mp4Writer(
            stem, Rotation(self.rotate_mb, seconds, self.keep), self.crf, self.threads, state
        )

    def snapshot(self) -> dict[str, Any]:
        states = {source: writer.state() for source, writer in self._writers.items()}
        return states | {_OWN: [self.folder, self._first_parts]}

    def restore(self, state: Mapping[str, Any]) -> None:
        states = upgrade.video_state(state, _OWN, self.folder)
        folder, first_parts = states.pop(_OWN)
        if folder == self.folder:  # a live run may go on with another
            self._first_parts = first_parts
            with writing(self.out_dir / self.folder):
                for source, own in states.items():
                    self._open(source, own["origin"], own)

    def close(self) -> None:
        for writer in self._writers.values():
            writer.close()
