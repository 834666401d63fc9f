"""HD video and large photos, made by enlarging the small ones of the test data."""

import itertools
from pathlib import Path

import av
import cv2
from av.video.reformatter import Colorspace

BT709 = 1  # its number in FFmpeg, as a matrix, as primaries and as a transfer curve
BITS_A_PIXEL = 2  # in a second, which is about 4 Mbit/s at 1080p
PHOTO_SIZE = (4000, 3000)


def clip(source: Path, target: Path, width: int, height: int, frames: int) -> Path:
    """The middle band of a clip, as a camera would encode it: H.264 with B-frames, in BT.709."""
    with av.open(source) as small, av.open(target, "w") as large:
        stream = large.add_stream("libx264", 30, {"preset": "veryfast", "g": "60", "bf": "2"})
        stream.width, stream.height, stream.bit_rate = width, height, BITS_A_PIXEL * width * height
        codec = stream.codec_context
        codec.colorspace = codec.color_primaries = codec.color_trc = BT709
        codec.thread_type = "FRAME"  # Threads that share a frame would cut each into slices.
        for frame in itertools.islice(small.decode(video=0), frames):
            rows = frame.width * height // width
            top = (frame.height - rows) // 2
            band = av.VideoFrame.from_ndarray(frame.to_ndarray(format="rgb24")[top : top + rows], "rgb24")
            enlarged = band.reformat(
                width, height, "yuv420p", dst_colorspace=Colorspace.ITU709, interpolation="BICUBIC"
            )
            large.mux(stream.encode(enlarged))
        large.mux(stream.encode())
    return target


def looped(source: Path, target: Path, times: int) -> Path:
    """One file with a clip's packets that many times over."""
    with av.open(target, "w") as long:
        stream = None
        for turn in range(times):
            with av.open(source) as short:
                video = short.streams.video[0]
                stream = stream or long.add_stream_from_template(video)
                for packet in short.demux(video):
                    if packet.size:
                        packet.pts += turn * video.duration
                        packet.dts += turn * video.duration
                        packet.stream = stream
                        long.mux(packet)
    return target


def photos(source: Path, target: Path, count: int) -> Path:
    """A folder of 12-megapixel JPEGs."""
    target.mkdir()
    for file in sorted(source.iterdir())[:count]:
        picture = cv2.resize(cv2.imread(file), PHOTO_SIZE, interpolation=cv2.INTER_CUBIC)
        cv2.imwrite(target / f"{file.stem}.jpg", picture)
    return target
