"""From a decoded video frame to an array, as a player would display it."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from flowdet.media.image import orientation
from flowdet.media.image.pixels import PortFormat, conform
from flowdet.media.video.frames import DecodedFrame
from flowdet.node import note

_FULL_RANGE = 2
# Colour matrices by their numbers in ITU-T H.273. libswscale applies the first group and refuses the others.
_USUAL_MATRICES = (0, 1, 2, 4, 5, 6, 7, 9)
_BT601_MATRICES = (2, 5, 6)
_YCGCO = 8
_STAND_IN_MATRICES = {"ITU601": 6, "BT2020": 9}
_WIDE_GAMUT_MATRICES = (10, 14)
_YCGCO_TO_BGR = np.array([[1, -1, -1, 256], [1, 1, 0, -128], [1, -1, 1, 0]], np.float32)


class FrameConverter:
    """Serves one port. It keeps libav's scaler, which is slow to set up."""

    def __init__(self, wanted: PortFormat) -> None:
        self._wanted = wanted
        self._scaler: Any = None

    def __call__(self, decoded: DecodedFrame | NDArray[Any]) -> NDArray[Any]:
        if isinstance(decoded, np.ndarray):
            return conform(decoded, self._wanted)
        from av.sidedata.sidedata import SideDataContainer

        frame, pixel_aspect = decoded
        image = self._deep_grey(frame)
        image = conform(self._eight_bits(frame) if image is None else image, self._wanted)
        if pixel_aspect != 1:
            image = cv2.resize(image, (max(1, round(frame.width * pixel_aspect)), frame.height))
        # frame.side_data would tie the frame into a cycle, and its pixels would wait for the collector.
        side_data: Any = SideDataContainer(frame)  # type: ignore[call-arg]
        if (matrix := side_data.get("DISPLAYMATRIX")) is not None:
            image = orientation.upright(image, orientation.from_display_matrix(matrix))
        return image

    def _reformat(self, frame: Any, layout: str, **how: Any) -> Any:
        if self._scaler is None:
            from av.video.reformatter import VideoReformatter

            self._scaler = VideoReformatter()
        return self._scaler.reformat(frame, format=layout, threads=1, **how)

    def _deep_grey(self, frame: Any) -> NDArray[Any] | None:
        """A thermal camera's counts as they are stored: the scaler would stretch 12 bits to 16."""
        layout, wanted = frame.format, self._wanted
        first, *others = (part for part in layout.components if not part.is_alpha)
        if first.bits <= 8 or layout.is_rgb:
            return None
        if layout.name.startswith("grayf"):
            return np.asarray(self._reformat(frame, "grayf32le").to_ndarray())
        if layout.name.startswith("gray") and first.bits <= 16:
            return _plane(frame, 0).astype(np.uint16)
        if not others:
            return np.asarray(self._reformat(frame, "gray16le").to_ndarray())
        # H.264 and many encoders give grey as YUV with even colour planes.
        wants_counts = wanted.levels or wanted.keep_depth or frame.color_range == _FULL_RANGE
        if wanted.channels == 1 and wants_counts and layout.name.startswith("yuv"):
            neutral = 1 << first.bits - 1
            if all((_plane(frame, index) == neutral).all() for index in (1, 2)):
                return _plane(frame, 0).astype(np.uint16)
        return None

    def _eight_bits(self, frame: Any) -> NDArray[Any]:
        layout = "gray" if self._wanted.channels == 1 else "bgr24"
        plain = frame.colorspace in _BT601_MATRICES and frame.color_range != _FULL_RANGE
        if layout == "gray" and plain and frame.format.name == "yuv420p" and frame.planes[0].line_size > 0:
            luma = _plane(frame, 0, "u1")  # gives the scaler's values in under half its time
            return cv2.addWeighted(luma, 255 / 219, luma, 0, -16 * 255 / 219)
        how = {"dst_color_range": "JPEG"}
        if frame.colorspace == _YCGCO:
            planes = self._reformat(frame, "yuv444p", src_colorspace="ITU601", dst_colorspace="ITU601", **how)
            return cv2.transform(cv2.merge(list(planes.to_ndarray())), _YCGCO_TO_BGR)
        if frame.colorspace not in _USUAL_MATRICES:
            stand_in = "BT2020" if frame.colorspace in _WIDE_GAMUT_MATRICES else "ITU601"
            note(
                f"The video states colour matrix {frame.colorspace} (ITU-T H.273), which FFmpeg cannot apply."
                f" {stand_in} is used in its place, so colours may be off."
            )
            # The frame is relabelled because the scaler of PyAV 17 cannot be asked for BT.2020.
            frame.colorspace = _STAND_IN_MATRICES[stand_in]
        return np.asarray(self._reformat(frame, layout, **how).to_ndarray())


def _plane(frame: Any, index: int, kind: str = "u2") -> NDArray[Any]:
    """A view. PyAV's to_ndarray knows only some depths."""
    plane, dtype = frame.planes[index], np.dtype((">" if frame.format.is_big_endian else "<") + kind)
    return np.ndarray((plane.height, plane.width), dtype, plane, strides=(plane.line_size, dtype.itemsize))
