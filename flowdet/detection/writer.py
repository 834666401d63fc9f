import importlib.util
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import PurePath
from typing import TYPE_CHECKING, Annotated, Any, Literal

from numpy.typing import NDArray
from pydantic import AfterValidator, Field

from flowdet.detection import upgrade
from flowdet.detection.formats import FORMATS, FrameResult, rows_of
from flowdet.detection.parquet_parts import parts_pattern
from flowdet.detection.results import CocoIds, ResultFiles, file_patterns
from flowdet.errors import FlowdetError, OptionError
from flowdet.files.rotation import Rotation, part_pattern, pattern_in
from flowdet.media.image.fed import as_read
from flowdet.node import LONG_SIDE, ORIGINAL_SIZE, Frame, InputPath, Node, Tensor, Traits


def _inside(folder: str) -> str:
    if PurePath(folder).is_absolute() or ".." in PurePath(folder).parts:
        raise ValueError("should lie inside the run folder")
    return folder


if TYPE_CHECKING:
    _Format = str
else:
    _Format = Literal[tuple(FORMATS)]
Subfolder = Annotated[str, AfterValidator(_inside)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
PartsKept = Annotated[int, Field(ge=2)]


class ResultSink(Node):
    """Puts out each frame's detections, with the size of its picture where that is connected."""

    inputs = ("detections", "geometry", "image")
    optional = ("geometry", "image")
    accepts = {"detections": "detections", "geometry": "geometry", "image": Tensor()}

    def input_needs(self) -> dict[str, Any]:
        # Only the size is used. A subclass with other traits may not be told the original size.
        return {"image": {LONG_SIDE: 0}} if "geometry" in self.traits.fact_inputs else {}

    def process(
        self,
        frame: Frame,
        detections: Mapping[str, Any],
        geometry: Mapping[str, Any] | None = None,
        image: NDArray[Any] | None = None,
    ) -> None:
        height, width = (None, None) if image is None else image.shape[:2]
        if geometry is not None:
            height, width = int(geometry["height"]), int(geometry["width"])
        rows = rows_of(detections, (height, width) if height and width else None)
        self._output_result(FrameResult(frame, width, height, rows))

    def _output_result(self, result: FrameResult) -> None:
        raise NotImplementedError


class Writer(ResultSink):
    """Writes each frame's detections to the run folder, once and in order.

    Connect `geometry` or `image` so that it knows the picture's size. Columns that another node added,
    such as a track id, are written too. After a crash or --resume the files are those of an unbroken run.

    write:
      type: writer
      inputs: {detections: nms, geometry: pre.geometry}
      options: {formats: [jsonl, csv]}
    """

    formats: Annotated[list[_Format], Field(min_length=1)] = ["jsonl"]
    """detections.jsonl; labels/NAME.txt; board/NAME.txt; detections.coco.json; detections.csv;
    mot/SOURCE.txt; detections.parquet, which needs the extra `parquet`."""
    folder: Subfolder = ""
    """A folder inside the run folder, which a second writer needs."""
    by_source: bool = False
    """Gives each source a folder of its own under labels/ and board/."""
    annotations: InputPath | None = None
    """A COCO annotation file whose image and category ids the COCO results should use."""
    rotate_mb: Positive | None = None
    """Starts new, numbered files once one has this many megabytes."""
    rotate_s: Positive | None = None
    """Starts new, numbered files after this many seconds of the frames' own time."""
    keep: PartsKept | None = None
    """How many of the numbered files to keep; older ones are deleted. All by default."""

    @cached_property
    def traits(self) -> Traits:
        formats = list(dict.fromkeys(["jsonl", *self.formats]))
        expendable = [part_pattern(self.folder, "detections", ".*")]
        # Parquet always has parts, but results that do not rotate are never deleted.
        if self.rotate_mb or self.rotate_s:
            expendable.append(parts_pattern(self.folder))
        return Traits(
            role="writer",
            fact_inputs={"geometry": ORIGINAL_SIZE},
            from_feed={"image": as_read},
            writes_files=True,
            expendable=expendable,
            kept_files=[pattern_in(self.folder, pattern) for pattern in file_patterns(self.formats)],
            accuracy_options={"formats": formats, "rotate_mb": None, "rotate_s": None},
            results_file=PurePath(self.folder, "detections.jsonl").as_posix(),
        )

    def preflight(self) -> None:
        if "parquet" in self.formats and not importlib.util.find_spec("pyarrow"):
            raise OptionError(
                "formats", "parquet needs the package pyarrow. Install it: pip install 'flowdet[parquet]'"
            )
        self._coco_ids()

    def preflight_inputs(self, connected: Collection[str]) -> None:
        if "yolo" in self.formats and "geometry" not in connected and "image" not in connected:
            raise FlowdetError('The yolo format needs the image\'s size: connect "geometry" or "image".')

    def exclusive_resources(self) -> list[str]:
        return [f'the folder "{PurePath(self.folder)}" for results']

    def _coco_ids(self) -> CocoIds | None:
        if self.annotations is None:
            return None
        from flowdet.media.labels.coco import ids_of

        return CocoIds(*ids_of(self.annotations))

    def setup(self) -> None:
        rotation = Rotation(self.rotate_mb, self.rotate_s, self.keep)
        self._files = ResultFiles(
            self.out_dir / self.folder,
            self.formats,
            rotation,
            by_source=self.by_source,
            coco=self._coco_ids(),
        )

    def _output_result(self, result: FrameResult) -> None:
        self._files.write(result)

    @cached_property
    def _layout(self) -> list[Any]:
        return [self.folder, sorted(self.formats), bool(self.rotate_mb or self.rotate_s)]

    def snapshot(self) -> dict[str, Any]:
        return self._files.state() | {"layout": self._layout}

    def restore(self, state: Mapping[str, Any]) -> None:
        state = upgrade.writer_state(state, self._layout)
        # A live run may go on with other options. The old files then stay as they are, beside new ones.
        if state["layout"] == self._layout:
            self._files.rewind(state)

    def close(self) -> None:
        self._files.close()
