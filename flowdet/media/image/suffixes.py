"""The file names that are taken for images. What a file holds is then told from its bytes."""

_TIFFS = "tif tiff btf tf8"
_USUAL = "jpg jpeg jpe jfif mpo png apng bmp dib webp avif heic heif hif gif jp2 j2k"
_RARE = "pbm pgm ppm pnm pxm pam pfm sr ras hdr pic fff"
_UNREADABLE = "exr jxl"  # listed so that they fail by name

IMAGES = frozenset(f".{name}" for name in f"{_TIFFS} {_USUAL} {_RARE} {_UNREADABLE}".split())
TIFFS = tuple(f".{name}" for name in _TIFFS.split())
