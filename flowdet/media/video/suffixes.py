"""The file names that are taken for video. What a file holds is then told from its bytes."""

_FILES = "mp4 m4v mov mkv webm avi mpg mpeg mts m2ts wmv ogv 3gp h265 hevc y4m nut mxf vob 3g2 f4v qt mj2"
_FILES_OR_STREAMS = "ts m2t flv asf dav mjpeg mjpg h264 264 avc 265 h266 266 vvc m1v m2v ivf obu dv rm rmvb"
_FLIR = "seq csq"
_HEADERLESS = "raw y16 yuv gray"

VIDEOS = frozenset(f".{name}" for name in f"{_FILES} {_FILES_OR_STREAMS} {_FLIR} {_HEADERLESS}".split())
HEADERLESS = frozenset(f".{name}" for name in _HEADERLESS.split())
# Cameras serve their streams under such names, as in http://camera/video.mjpg.
STREAMS = frozenset(f".{name}" for name in _FILES_OR_STREAMS.split()) | HEADERLESS
