"""TIFF by tifffile. OpenCV misreads planar files and alpha bands, and knows nothing of no-data values.

A page is known by its offset in the file: by its index, each read would walk all the pages before it.
"""

import logging
import math
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG

from flowdet.media.image import orientation
from flowdet.media.image.pixels import MOST_BYTES_A_PIXEL, DecodedImage, PortFormat, conform, damage_reported
from flowdet.node import note

_NO_DATA_TAG = 42113  # GDAL's
_PLAIN = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE)
_FAX_COMPRESSIONS = (2, 3, 4)  # CCITT's, which the last tifffile for Python 3.10 does not decode

tifffile.logger().addHandler(logging.NullHandler())  # keeps its remarks on odd tags off stderr


def _open(path: str | Path) -> Any:
    # For these microscopes' files tifffile would otherwise load pages without their tags.
    return tifffile.TiffFile(path, is_lsm=False, is_scanimage=False)


def page_offsets(path: str | Path) -> list[int]:
    """Of each page that is a picture of its own. Empty for a file that will fail when it is read."""
    try:
        with damage_reported(), _open(path) as file:
            return _page_offsets(path, file)
    except ValueError:
        return []


def _page_offsets(path: str | Path, file: Any) -> list[int]:
    count, offsets = len(file.pages), []
    for index in range(count):
        try:
            page = file.pages[index]
        except tifffile.TiffFileError:
            note(f"Page {index + 1} of {path} is damaged, and is left out.")
            continue
        if not (page.is_reduced or page.is_mask):
            offsets.append(page.offset)
    if len(offsets) > 1 and (file.imagej_metadata or {}).get("mode") == "composite":
        note(f"{path} keeps its channels as pages, and each is read as a frame. Save it as RGB.")
    file.filehandle.seek(file.pages.next_page_offset)
    if any(file.filehandle.read(file.tiff.offsetsize)):
        note(f"{path} is damaged or cut short after page {count}. Any later pages are lost.")
    return offsets or [file.pages.first.offset]


def read(path: str | Path, wanted: PortFormat, offset: int | None) -> tuple[DecodedImage, int]:
    """The page at `offset` or else the first, and how many pictures it stands for. Raises ValueError."""
    with damage_reported():
        file = _open(path)
    with file:
        with damage_reported():
            offsets = _page_offsets(path, file) if offset is None else [offset]
            file.filehandle.seek(offsets[0])
            page: Any = tifffile.TiffPage(file, index=0)
            pictures = max(len(offsets), page.imagedepth)
            if offset is None and (file.is_imagej or file.is_shaped):  # may list only a stack's first page
                pictures = max(pictures, file.series[0].size // page.size)
            size, length = (int(page.imagewidth), int(page.imagelength)), int(page.nbytes)
        wanted.check_size(*size)
        if length > wanted.max_pixels * MOST_BYTES_A_PIXEL:
            raise ValueError(f"{length:,} bytes are too many for the reader's option max_pixels")
        with damage_reported():
            _check_complete(page, file.filehandle.size)
            if _needs_libtiff(page):
                return DecodedImage.of(conform(_by_opencv(path, file, page), wanted)), pictures
            image, missing = _pixels(path, page)
            turn = int(page.tags.valueof(orientation.TAG, 1))
    return DecodedImage.of(orientation.upright(conform(image, wanted, missing), turn)), pictures


def _check_complete(page: Any, file_size: int) -> None:
    """tifffile would fill what is absent with black."""
    if page.is_contiguous:
        return
    ends = [start + length for start, length in zip(page.dataoffsets, page.databytecounts, strict=False)]
    if len(ends) < math.prod(page.chunked) or max(ends) > file_size:
        raise ValueError("part of its pixels is absent")


def _needs_libtiff(page: Any) -> bool:
    """Faxes do, and so do CMYK, Lab and YCbCr, which tifffile gives as stored, and libtiff as colours."""
    if page.compression in _FAX_COMPRESSIONS:
        return True
    if page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG:
        return bool(page.planarconfig != PLANARCONFIG.CONTIG)  # JPEG's decoder makes RGB of interleaved bands
    return page.photometric not in _PLAIN


def _by_opencv(path: str | Path, file: Any, page: Any) -> NDArray[Any]:
    """By the libtiff in OpenCV, which also turns the picture upright."""
    index = next(index for index, other in enumerate(file.pages) if other.offset == page.offset)
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
    _, images = cv2.imdecodemulti(np.fromfile(path, np.uint8), flags, range=(index, index + 1))
    if not images:
        raise ValueError(f"libtiff cannot decode its {page.photometric!r} with {page.compression!r}")
    return images[0]


def _pixels(path: str | Path, page: Any) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
    """Grey or BGR, and where it has no data."""
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # planar bands, rows, columns, interleaved bands
    bands = np.moveaxis(planes[..., 0], 0, -1) if len(planes) > 1 else planes[0]
    count = bands.shape[2]
    extras = page.extrasamples or [EXTRASAMPLE.UNASSALPHA] * (count == 4)  # OpenCV does not say so
    kinds = enumerate(extras, count - len(extras))
    alphas = [band for band, kind in kinds if kind != EXTRASAMPLE.UNSPECIFIED and band > 0]
    used = 3 if count - len(alphas) >= 3 else 1
    if count - len(alphas) > used:
        note(f"{path} has {count} bands, of which only the first{' three are' if used > 1 else ' is'} read.")
    image = bands[..., 2::-1] if used == 3 else bands[..., 0]

    missing = no_data = _no_data(image, page.tags.valueof(_NO_DATA_TAG))
    if alphas and (alpha := bands[..., alphas[0]]).any():
        missing = (alpha == 0) if missing is None else missing | (alpha == 0)
    if page.photometric == PHOTOMETRIC.PALETTE:
        colours = page.colormap[::-1].T  # 16 bits each, though some writers use only the lower 8
        return (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)[image.astype(int)], None
    if image.dtype.kind in "bu" and image.itemsize == 1 and page.bitspersample in range(1, 8):
        image = (image.astype(np.uint16) * 255 // (2**page.bitspersample - 1)).astype(np.uint8)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        image = 2 ** max(8, page.bitspersample) - 1 - image if image.dtype.kind == "u" else -image
    if no_data is not None and image.dtype == np.uint8:  # deeper ones lose it when their levels are mapped
        image = image.copy()
        image[no_data] = 0
    return np.ascontiguousarray(image), missing


def _no_data(image: NDArray[Any], stated: str | None) -> NDArray[np.bool_] | None:
    if not stated:
        return None
    value = float(str(stated).replace(",", "."))
    # The tag is text, in which the least float32 is often rounded to -3.4e38.
    margin = 1e-2 if abs(value) > 1e38 else 1e-7
    with np.errstate(all="ignore"):
        same = np.isclose(image, np.float64(value), rtol=margin if image.dtype.kind == "f" else 0, atol=0)
    return np.asarray(same.all(axis=2) if same.ndim == 3 else same)
