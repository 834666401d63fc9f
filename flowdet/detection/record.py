from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from flowdet.detection import recording
from flowdet.errors import FlowdetError, OptionError
from flowdet.files import writing
from flowdet.files.storage import GrowingFile, safe_name
from flowdet.node import Frame, InputPath, Node, Source, Traits, note
from flowdet.node.facts import VALUE_CLASS


class Record(Node):
    """Stores whatever an edge carries, exactly, in recordings/NAME.rec, for `replay`.

    Nothing is pickled, so it takes only plain values and arrays. Any other value, such as a dataclass, an
    enum or a tensor, is refused by name: by `check`, where a function's return annotation shows it.

    heads:
      type: record
      inputs: {value: npu.heads}
    """

    inputs = ("value",)
    traits = Traits(writes_files=True, kept_files=["recordings/*"])

    name: str | None = None
    """The file's name without .rec. The node's own name by default."""

    @property
    def _path(self) -> Path:
        return Path("recordings", f"{safe_name(self.name or self.node_name)}.rec")

    def exclusive_resources(self) -> list[str]:
        return [f'the file "{self._path}"']

    def preflight_inputs(self, connected: Collection[str]) -> None:
        for name in filter(None, self.facts_at("value", VALUE_CLASS).values()):
            raise FlowdetError(f"its input is a {name}, which cannot be recorded. {recording.ADVICE}")

    def setup(self) -> None:
        path = self.out_dir / self._path
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = GrowingFile(path)
        self._whole = not self._file.stored()  # what is there already must be restored or left alone

    def process(self, frame: Frame, value: Any) -> None:
        self._whole = False
        self._add(recording.entry(frame, value))
        self._whole = True

    def _add(self, data: bytes) -> None:
        with writing(self._file.path):
            if not self._file.size:  # not in setup, since restore may follow that
                self._file.rewind(0)
                self._file.add(recording.HEADER)
            try:
                self._file.add(data)
            except OSError:
                self._file.rewind(self._file.size)
                raise

    def snapshot(self) -> int:
        if not self._file.size and self._file.stored() and not self._whole:
            raise FlowdetError(f'{self._file.path} holds an earlier recording. Give this one another "name".')
        return self._file.size

    def restore(self, state: int) -> None:
        self._whole = False
        with writing(self._file.path):
            self._file.rewind(state)
        self._whole = True

    def close(self) -> None:
        try:
            if self._whole:
                self._add(recording.ending())
        finally:
            self._file.close()


class Replay(Source):
    """Plays recordings back, with an output for each key of `paths` and the frames' own names and times.

    Recordings of one run are joined frame by frame. An incomplete one says so and gives what it has.

    replay:
      type: replay
      options:
        paths: {heads: runs/board/recordings/npu.heads.rec}
    """

    paths: Annotated[dict[str, InputPath], Field(min_length=1)]
    """A recording for each port."""
    repeat: Annotated[int, Field(ge=1, le=10**6)] = 1
    """Plays them this many times over, for profiling."""

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(self.paths)

    def items(self) -> list[dict[str, Any]]:
        frames: dict[tuple[str, int], dict[str, Any]] = {}
        for port, path in self.paths.items():
            try:
                contents = recording.contents(path)
            except FlowdetError as error:
                raise OptionError("paths", str(error)) from None
            if not contents.complete:
                note(
                    f"The recording {path} is incomplete: it breaks off after {len(contents.frames)} frames."
                )
            for key, head in contents.frames.items():
                item = frames.setdefault(key, {"name": head["name"], "time": head["time"], "places": {}})
                if item["name"] != head["name"]:
                    raise OptionError(
                        "paths",
                        f'frame {key[1]} is "{head["name"]}" in {path} but "{item["name"]}" in another'
                        " recording. Use recordings of one run.",
                    )
                item["places"][port] = (Path(path), head["offset"])
        return [frames[key] for key in sorted(frames)] * self.repeat

    def load(self, frame: Frame, item: dict[str, Any]) -> dict[str, Any]:
        return {
            port: recording.value_at(str(path), offset) for port, (path, offset) in item["places"].items()
        }
