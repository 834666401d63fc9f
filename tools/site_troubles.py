"""What the site's soak does to a run from outside: jumping stamps, a stepping clock and a small disk."""

import contextlib
import os
import random
import socket
import socketserver
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

RTP_TICKS_A_SECOND = 90_000
_INSIDE_NAMESPACE = "FLOWDET_SOAK_HAS_OWN_MOUNTS"

# Every Python process of the run imports this as it starts. The mapped file lets one write step them all.
_SITECUSTOMIZE = """
import mmap, pathlib, struct, time

with pathlib.Path(__file__).with_name("offset").open("rb") as file:
    offset = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
real_time = time.time
time.time = lambda: real_time() + struct.unpack("d", offset)[0]
time.time_ns = lambda: round(time.time() * 1e9)
"""


class StampRelay(socketserver.ThreadingTCPServer):
    """Passes RTSP over TCP on to a server on loopback, and can shift the stamps of its video."""

    daemon_threads = True

    def __init__(self, server_port: int) -> None:
        super().__init__(("127.0.0.1", 0), _Connection)
        self.server_port, self.port = server_port, self.server_address[1]
        self.playing: list[_Connection] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *error: object) -> None:
        self.shutdown()
        self.server_close()

    def jump(self, rng: random.Random, seconds: float, lasting: bool) -> bool:
        """Shifts one stream's stamps for good, or for a single frame. False if no stream is playing."""
        if not (playing := list(self.playing)):
            return False
        stream, ticks = rng.choice(playing), round(seconds * RTP_TICKS_A_SECOND)
        if lasting:
            stream.lasting_shift += ticks
        else:
            stream.next_frame_shift = ticks
        return True


class _Connection(socketserver.BaseRequestHandler):
    server: StampRelay
    lasting_shift = next_frame_shift = 0

    def handle(self) -> None:
        with (
            contextlib.suppress(OSError),
            socket.create_connection(("127.0.0.1", self.server.server_port)) as camera,
        ):
            threading.Thread(target=self._pass_requests, args=(camera,), daemon=True).start()
            self._pass_answers(camera)

    def finish(self) -> None:
        if self in self.server.playing:
            self.server.playing.remove(self)

    def _pass_requests(self, camera: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while data := self.request.recv(4096):
                camera.sendall(data)
        with contextlib.suppress(OSError):
            camera.shutdown(socket.SHUT_RDWR)

    def _pass_answers(self, camera: socket.socket) -> None:
        """Between RTSP's text come packets: a "$", a channel and a length, and on channel 0 then RTP."""
        frame_stamp, shift = None, 0
        with camera.makefile("rb") as answers:
            while first := answers.read(1):
                if first != b"$":
                    self.request.sendall(first + (b"" if first == b"\n" else answers.readline()))
                    continue
                head = answers.read(3)
                packet = bytearray(answers.read(int.from_bytes(head[1:], "big")))
                if len(packet) >= 8 and head[0] == 0:
                    if frame_stamp is None:
                        self.server.playing.append(self)
                    (stamp,) = struct.unpack_from(">I", packet, 4)
                    if stamp != frame_stamp:
                        shift, self.next_frame_shift = self.lasting_shift + self.next_frame_shift, 0
                        frame_stamp = stamp
                    struct.pack_into(">I", packet, 4, (stamp + shift) % 2**32)
                self.request.sendall(first + head + packet)


class SteppingClock:
    """An emulated wall clock for processes that get its `environment`. The machine's is left alone."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        (folder / "sitecustomize.py").write_text(_SITECUSTOMIZE)
        self._offset_file = folder / "offset"
        self._offset_file.write_bytes(struct.pack("d", 0))
        path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
        self.environment = os.environ | {"PYTHONPATH": path}
        self._steps = [(time.time(), 0.0)]  # the real time of each, and the offset from then on

    def step(self, seconds: float) -> None:
        offset = self._steps[-1][1] + seconds
        with self._offset_file.open("r+b") as file:
            file.write(struct.pack("d", offset))
        self._steps.append((time.time(), offset))

    def has_shown(self, moment: float, within_s: float) -> bool:
        ends = [began for began, _ in self._steps[1:]] + [time.time()]
        return any(
            began - within_s <= moment - offset <= end + within_s
            for (began, offset), end in zip(self._steps, ends, strict=True)
        )


def restart_with_own_mounts() -> None:
    """Runs this program again in a namespace, where it may mount a disk that nothing else sees."""
    if _INSIDE_NAMESPACE not in os.environ:
        as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
        command = ["unshare", "--mount", *as_root, sys.executable, *sys.orig_argv[1:]]
        os.execvpe(command[0], command, os.environ | {_INSIDE_NAMESPACE: "1"})


@contextlib.contextmanager
def small_disk(folder: Path, megabytes: float) -> Iterator[None]:
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={megabytes * 1e6:.0f}", "tmpfs", folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
