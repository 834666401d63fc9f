"""Small video files whose frames show their own number, and a real RTSP server on loopback."""

import itertools
import socket
import subprocess
import time
from fractions import Fraction

import av
import numpy as np

from flowdet import BadFrame, Frame
from flowdet.node import frame_to_yield
from tests.support import need_program


def film(path, count, rate=30, size=(64, 48), codec="libx264", **container):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", container_options=container) as file:
        stream = file.add_stream(codec, Fraction(rate).limit_denominator(1001), {"qmax": "2", "g": "10"})
        stream.codec_context.width, stream.codec_context.height = size
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        for number in range(count):
            image = numbered((size[1], size[0], 3), number)
            file.mux(stream.encode(av.VideoFrame.from_ndarray(image, "bgr24")))
        file.mux(stream.encode())
    return path


def encode(path, frames, codec="libx264", pix_fmt="yuv420p", stamps=None, prepare=None, **options):
    """Arrays of BGR or PyAV's frames, 25 a second. `prepare` is given the stream before the first."""
    frames = [av.VideoFrame.from_ndarray(f, "bgr24") if isinstance(f, np.ndarray) else f for f in frames]
    with av.open(str(path), "w") as file:
        size = {"width": frames[0].width, "height": frames[0].height}
        stream = file.add_stream(codec, 25, options, pix_fmt=pix_fmt, **size)
        if prepare:
            prepare(stream)
        for frame, stamp in zip(frames, stamps or itertools.count(), strict=False):
            frame.pts, frame.time_base = stamp, Fraction(1, 25)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def ffmpeg(folder, arguments):
    subprocess.run([need_program("ffmpeg"), "-v", "error", "-y", *arguments.split()], check=True, cwd=folder)


def numbered(shape, number):
    """`number` sixty-fourths of it are white."""
    image = np.zeros(shape, np.uint8)
    image.flat[: image.size * number // 64] = 255
    return image


def number_of(image):
    return round((image > 128).mean() * 64)


def pulled(node):
    """A source's frames as the engine takes them: (frame, outputs or BadFrame), or None while it waits."""
    frame_to_yield.set(Frame())
    for outputs in node.frames():
        yield outputs and (node.next_frame(), outputs)
        frame_to_yield.set(Frame())


def numbers(node):
    found = (outputs for _, outputs in filter(None, pulled(node)))
    return [
        one if isinstance(one, BadFrame) else tuple(number_of(one[port]) for port in node.paths)
        for one in found
    ]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


# By default mediamtx listens on every interface, with five protocols and multicast.
_CONFIGURATION = """
logLevel: error
rtspAddress: 127.0.0.1:{port}
rtspTransports: [tcp]
rtmp: false
hls: false
webrtc: false
srt: false
authInternalUsers: [{{user: me, pass: {password}, permissions: [{{action: publish}}, {{action: read}}]}}]
paths: {{all_others: }}
"""


class Server:
    PASSWORD = "hunter2secret"

    def __init__(self, folder):
        self.programs = need_program("mediamtx"), need_program("ffmpeg")
        self.folder, self.port, self.processes = folder, free_port(), []
        (folder / "mediamtx.yml").write_text(_CONFIGURATION.format(port=self.port, password=self.PASSWORD))

    def url(self, name, password=PASSWORD):
        return f"rtsp://me:{password}@127.0.0.1:{self.port}/{name}"

    def _spawn(self, *command):
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        self.processes.append(subprocess.Popen(command, cwd=self.folder, **quiet))
        return self.processes[-1]

    def start(self):
        def listening():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        self._spawn(self.programs[0], "mediamtx.yml")
        wait_for(listening)

    def camera(self, name, rate=30, size="64x48"):
        source = f"-re -f lavfi -i testsrc=size={size}:rate={rate}"
        coding = "-c:v libx264 -pix_fmt yuv420p -tune zerolatency -g 5 -threads 1 -f rtsp -rtsp_transport tcp"
        return self._spawn(self.programs[1], *source.split(), *coding.split(), self.url(name))

    def loop(self, files):
        """Publishes each file under its name, in step, over and over, without encoding it."""
        inputs = [word for file in files.values() for word in ("-re", "-stream_loop", "-1", "-i", file)]
        copying = "-c copy -f rtsp -rtsp_transport tcp".split()  # noqa: SIM905
        outputs = [
            word for n, name in enumerate(files) for word in ("-map", str(n), *copying, self.url(name))
        ]
        return self._spawn(self.programs[1], *inputs, *outputs)

    def stop(self):
        while self.processes:
            self.processes[-1].kill()
            self.processes.pop().wait()
