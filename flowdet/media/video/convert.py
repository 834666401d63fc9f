"""From a decoded video frame to an array, as a player would display it."""

import dataclasses
import functools
import re
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from flowdet.media.image import orientation
from flowdet.media.image.levels import SteadyLevels
from flowdet.media.image.pixels import Allocate, DecodedImage, PortFormat, conform, reduced_size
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
# The shares of red and of blue in luma, by colour matrix.
_LUMA_SHARES = {1: (0.2126, 0.0722), 9: (0.2627, 0.0593), **dict.fromkeys(_BT601_MATRICES, (0.299, 0.114))}
_PLANAR_YUV = re.compile(r"yuvj?4(20|22|44)p(10le|12le)?")


class FrameConverter:
    """Serves one port. It keeps libav's scaler, which is slow to set up."""

    def __init__(self, wanted: PortFormat, *, as_libav_rounds: bool = True) -> None:
        """Without `as_libav_rounds`, grey HD video skips libav's way through RGB, and two levels of error."""
        self._wanted = wanted
        self._as_libav_rounds = as_libav_rounds
        self._scaler: Any = None
        self._steady = SteadyLevels()

    def __call__(self, decoded: DecodedFrame | NDArray[Any]) -> NDArray[Any]:
        if isinstance(decoded, np.ndarray):
            return conform(decoded, self._wanted)
        frame, wanted = decoded.frame, self._wanted
        if decoded.levels:
            wanted = dataclasses.replace(wanted, levels=decoded.levels)
        image = self._deep_grey(frame)
        image = conform(self._eight_bits(frame) if image is None else image, wanted)
        if decoded.pixel_aspect != 1:
            image = cv2.resize(image, (_shown_width(decoded), frame.height))
        return orientation.upright(image, _orientation(frame))

    def with_steady_levels(self, decoded: DecodedFrame) -> DecodedFrame:
        """For every frame of a video in turn, also for those that will not be converted."""
        counts = self._deep_grey(decoded.frame) if self._wanted.has_default_mapping else None
        return decoded if counts is None else decoded._replace(levels=self._steady.next(counts))

    def reduced(
        self, decoded: DecodedFrame | NDArray[Any], long_side: int, allocate: Allocate
    ) -> DecodedImage:
        """Resizes the planes of a larger frame, and converts only the small picture.

        A frame of an unusual kind is converted whole for the caller to resize.
        """
        if isinstance(decoded, np.ndarray) or not _is_usual_yuv(decoded.frame):
            return DecodedImage.of(self(decoded))
        frame, shown, is_grey = decoded.frame, size_of(decoded), self._wanted.channels == 1
        if is_grey and may_hold_counts(frame, self._wanted):
            return DecodedImage.of(self(decoded))
        if (size := reduced_size(*shown, long_side)) == shown:
            return DecodedImage.of(self(decoded))
        turn = _orientation(frame)
        full_range = _has_full_range(frame)
        if is_grey and self._luma_is_grey(frame):
            luma = orientation.upright(_small_plane(frame, 0, size, full_range), turn)
            image = _full_range(luma, allocate(luma.shape, np.uint8))
        else:
            planes = [_small_plane(frame, index, size, full_range) for index in range(3)]
            yuv = orientation.upright(cv2.merge(planes), turn)
            out = None if is_grey else allocate(yuv.shape, np.uint8)
            image = cv2.transform(yuv, _yuv_to_bgr(frame.colorspace, full_range), dst=out)
            if is_grey:
                image = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY, dst=allocate(yuv.shape[:2], np.uint8))
        return DecodedImage(image, *shown_size(decoded))

    def glance(self, decoded: DecodedFrame, shrink: Callable[[NDArray[Any]], NDArray[Any]]) -> NDArray[Any]:
        """What `shrink` makes of the picture in grey. A usual frame lends its luma, and is not converted."""
        frame = decoded.frame
        if not _is_usual_yuv(frame) or frame.format.components[0].bits != 8:
            return shrink(self(decoded))
        small = shrink(orientation.upright(_plane(frame, 0, "u1"), _orientation(frame)))
        return small if _has_full_range(frame) else _full_range(small)

    def _reformat(self, frame: Any, layout: str, **how: Any) -> Any:
        if self._scaler is None:
            from av.video.reformatter import VideoReformatter

            self._scaler = VideoReformatter()
        return self._scaler.reformat(frame, format=layout, threads=1, **how)

    def _deep_grey(self, frame: Any) -> NDArray[Any] | None:
        """A thermal camera's counts as they are stored: the scaler would stretch 12 bits to 16."""
        if not may_hold_counts(frame, self._wanted):
            return None
        layout = frame.format
        bits = layout.components[0].bits
        if layout.name.startswith("grayf"):
            return np.asarray(self._reformat(frame, "grayf32le").to_ndarray())
        if layout.name.startswith("yuv"):
            is_grey = all((_plane(frame, index) == 1 << bits - 1).all() for index in (1, 2))
            return _plane(frame, 0).astype(np.uint16) if is_grey else None
        if layout.name.startswith("gray") and bits <= 16:
            return _plane(frame, 0).astype(np.uint16)
        return np.asarray(self._reformat(frame, "gray16le").to_ndarray())

    def _luma_is_grey(self, frame: Any) -> bool:
        """Grey has BT.601's weights, as for a still. Where there is no colour, any weights give the same."""
        if (
            frame.format.name != "yuv420p"
            or frame.color_range == _FULL_RANGE
            or frame.planes[0].line_size <= 0
        ):
            return False
        if frame.colorspace in _BT601_MATRICES:
            return True
        return not self._as_libav_rounds and all(
            (_plane(frame, index, "u1") == 128).all() for index in (1, 2)
        )

    def _eight_bits(self, frame: Any) -> NDArray[Any]:
        layout = "gray" if self._wanted.channels == 1 else "bgr24"
        if layout == "gray" and self._luma_is_grey(frame):
            return _full_range(_plane(frame, 0, "u1"))  # the scaler's values, in under half its time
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


def may_hold_counts(frame_or_decoder: Any, wanted: PortFormat) -> bool:
    """Deep grey does. So does deep YUV if its colour planes are even, which is how H.264 stores grey."""
    layout = frame_or_decoder.format
    if layout is None or layout.is_rgb or layout.components[0].bits <= 8:
        return False
    if sum(not part.is_alpha for part in layout.components) == 1:
        return True
    wants_counts = wanted.levels or wanted.keep_depth or frame_or_decoder.color_range == _FULL_RANGE
    return bool(wanted.channels == 1 and wants_counts and layout.name.startswith("yuv"))


def size_of(decoded: DecodedFrame | NDArray[Any]) -> tuple[int, int]:
    """The width and height with square pixels, before any turn."""
    if isinstance(decoded, np.ndarray):
        return decoded.shape[1], decoded.shape[0]
    return _shown_width(decoded), decoded.frame.height


def shown_size(decoded: DecodedFrame) -> tuple[int, int]:
    """The width and height of the picture that it converts to."""
    width, height = size_of(decoded)
    return (height, width) if _orientation(decoded.frame) in orientation.SIDEWAYS else (width, height)


def _has_full_range(frame: Any) -> bool:
    return bool(frame.color_range == _FULL_RANGE or frame.format.name.startswith("yuvj"))


def _full_range(luma: NDArray[Any], out: NDArray[Any] | None = None) -> NDArray[Any]:
    return cv2.addWeighted(luma, 255 / 219, luma, 0, -16 * 255 / 219, dst=out)


def _shown_width(decoded: DecodedFrame) -> int:
    return max(1, round(int(decoded.frame.width) * decoded.pixel_aspect))


def _orientation(frame: Any) -> int:
    from av.sidedata.sidedata import SideDataContainer

    # frame.side_data would tie the frame into a cycle, and its pixels would wait for the collector.
    side_data: Any = SideDataContainer(frame)  # type: ignore[call-arg]
    matrix = side_data.get("DISPLAYMATRIX")
    return 1 if matrix is None else orientation.from_display_matrix(matrix)


def _is_usual_yuv(frame: Any) -> bool:
    return (
        _PLANAR_YUV.fullmatch(frame.format.name) is not None
        and frame.colorspace in _LUMA_SHARES
        and frame.planes[0].line_size > 0
    )


def _small_plane(frame: Any, index: int, size: tuple[int, int], full_range: bool) -> NDArray[Any]:
    """Resized, and of eight bits. A phone's HDR video has ten."""
    if (bits := frame.format.components[0].bits) == 8:
        return cv2.resize(_plane(frame, index, "u1"), size)
    scale = 255 / (2**bits - 1) if full_range and index == 0 else 2 ** (8 - bits)
    return cv2.convertScaleAbs(cv2.resize(_plane(frame, index), size), alpha=scale)


@functools.cache
def _yuv_to_bgr(colour_matrix: int, full_range: bool) -> NDArray[Any]:
    """For cv2.transform, with the offsets as a fourth column. OpenCV's own conversion knows only BT.601."""
    red, blue = _LUMA_SHARES[colour_matrix]
    luma_weights = [[blue, 1 - red - blue, red]]
    differences = np.array([[1, 0, 0], [0, 0, 1]]) - luma_weights
    to_yuv = np.vstack([luma_weights, differences / [[2 * (1 - blue)], [2 * (1 - red)]]])
    black, spans = (0, (255, 255, 255)) if full_range else (16, (219, 224, 224))
    to_bgr = np.linalg.inv(to_yuv) * 255 / spans
    return np.column_stack([to_bgr, -to_bgr @ (black, 128, 128)])


def _plane(frame: Any, index: int, kind: str = "u2") -> NDArray[Any]:
    """A view. PyAV's to_ndarray knows only some depths."""
    plane, dtype = frame.planes[index], np.dtype((">" if frame.format.is_big_endian else "<") + kind)
    return np.ndarray((plane.height, plane.width), dtype, plane, strides=(plane.line_size, dtype.itemsize))
