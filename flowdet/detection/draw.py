import math
import time
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, Literal

import simplejpeg
from numpy.typing import NDArray
from pydantic import Field

from flowdet.detection.detections import Detections
from flowdet.detection.drawing import annotate
from flowdet.detection.writer import Subfolder
from flowdet.detection.zone_shapes import Zone, check_names, read_zones, zones_on
from flowdet.errors import FlowdetError
from flowdet.files import write_whole, writing
from flowdet.files.rotation import pattern_in
from flowdet.files.storage import safe_name, safe_name_between
from flowdet.media.image.fed import as_read
from flowdet.node import LONG_SIDE, ORIGINAL_SIZE, Frame, Node, Tensor, Traits

_PICTURES = ("image", "rgb", "ir")
_NO_PICTURE = 'There is nothing to draw on: connect the input "image", "rgb" or "ir".'
_JPEG_MOST_ROWS = 16_000  # four panels of any usual shape then stay within JPEG's 65,500 columns


class Draw(Node):
    """Draws the detections on the pictures, colour and thermal side by side, and saves them.

    Masks are tinted in their boxes' colours.
    Stills are saved as pictures/SOURCE.INDEX.NAME.jpg. A frame of video or from a camera would fill the
    disk that way, so it goes to the output `picture`, which a `video` node makes into an MP4.
    Where the reader reduces pictures, `geometry` is connected for you. Tracked boxes get their id, and a
    colour each; for their paths, set `trail_s` on the `track` node and connect its `trails`. The input
    `zones` takes each `camera`'s own.

    draw:
      type: draw
      inputs: {detections: nms, rgb: read.rgb, ir: read.ir}
      replicas: auto
    """

    inputs = ("detections", "rgb", "ir", "image", "geometry", "trails", "zones")
    optional = ("rgb", "ir", "image", "geometry", "trails", "zones")
    outputs = ("picture",)
    accepts = dict.fromkeys(_PICTURES, Tensor()) | {port: port for port in inputs if port not in _PICTURES}
    stateless = True

    save: Literal["stills", "all", "none"] = "stills"
    """Which frames become JPEG files. Under "stills", video only refreshes SOURCE.latest.jpg each second."""
    folder: Subfolder = "pictures"
    """Where they go, inside the run folder."""
    quality: Annotated[int, Field(ge=1, le=100)] = 85
    """JPEG quality."""
    max_height: Annotated[int, Field(ge=16, le=_JPEG_MOST_ROWS)] = _JPEG_MOST_ROWS
    """Taller pictures are scaled down to this."""
    zones: dict[str, Any] = {}
    """Zones to outline, as the `zones` node takes them. The input `zones` takes each `camera`'s own."""

    _refreshed: dict[str, float] | None = None

    @cached_property
    def _zones(self) -> list[Zone]:
        return read_zones(self.zones)

    @cached_property
    def traits(self) -> Traits:
        return Traits(
            from_feed=dict.fromkeys(_PICTURES, as_read),
            role="draw",
            zones=self.zones,
            writes_files=True,
            no_files_options={"save": "none"},
            kept_files=[pattern_in(self.folder, "*.jpg")],
            fact_inputs={"geometry": ORIGINAL_SIZE},
            preload=("cv2",),
        )

    def input_needs(self) -> dict[str, Any]:
        # It wants every pixel, but can draw on a picture that the user has chosen to reduce.
        return {port: {LONG_SIDE: math.inf} for port in _PICTURES}

    def preflight(self) -> None:
        _ = self._zones

    def preflight_sources(self, labels: Mapping[str, Sequence[str] | None]) -> None:
        check_names(self._zones, dict.fromkeys(labels))

    def preflight_inputs(self, connected: Collection[str]) -> None:
        if not any(port in connected for port in _PICTURES):
            raise FlowdetError(_NO_PICTURE)

    def process(
        self,
        frame: Frame,
        detections: Detections,
        geometry: Any = None,
        trails: NDArray[Any] | None = None,
        zones: Mapping[str, Any] | None = None,
        **images: NDArray[Any] | None,
    ) -> dict[str, Any]:
        shown = [image for port in _PICTURES if (image := images.get(port)) is not None]
        if not shown:
            raise FlowdetError(_NO_PICTURE)
        picture = annotate(
            shown,
            detections,
            trails=trails,
            zones=zones_on(frame.source, self._zones, zones),
            max_height=self.max_height,
            box_width=geometry and geometry["width"],
            allocate=frame.empty,
        )
        if self.save == "all" or (self.save == "stills" and frame.time is None):
            # Source and index make the name unique without the replicas having to agree.
            self._save(picture, frame, f"{frame.index:06d}.", frame.name)
        elif self.save == "stills" and self._stale(frame.source):
            self._save(picture, frame, "", "latest")
        return {"picture": picture}

    def _stale(self, source: str) -> bool:
        self._refreshed = self._refreshed or {}
        if stale := time.monotonic() - self._refreshed.get(source, -1) >= 1:
            self._refreshed[source] = time.monotonic()
        return stale

    def _save(self, picture: NDArray[Any], frame: Frame, number: str, name: str) -> None:
        own = "" if self.node_name in ("draw", "node") else f".{safe_name(self.node_name, 32)}"
        start = f"{safe_name(frame.source, 128)}.{number}"
        path = self.out_dir / self.folder / safe_name_between(start, name, f"{own}.jpg")
        data = simplejpeg.encode_jpeg(picture, self.quality, "BGR", "420")
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(path, data, tag=str(frame.index))
