"""A run of the graph site on emulated RTSP cameras, and what has been seen of it from outside."""

import contextlib
import io
import itertools
import json
import statistics
import sys
import time
from pathlib import Path

import av
import psutil

from flowdet.site.event_clips import own_mp4, stored_clips
from tests.media.films import Server
from tests.receivers import Broker
from tools.site_troubles import StampRelay, SteppingClock

RATE, SHRINK = 5, 2
BEFORE_S = AFTER_S = 2
MOST_CLOCK_ERROR_S = 15


class Site:
    """`films` has each camera's file for each of its pictures. The run's folder is "disk/run"."""

    def __init__(
        self, folder: Path, films: dict[str, dict[str, str]], settings: list[str], stack: contextlib.ExitStack
    ) -> None:
        self.out, self.log, self.films = folder / "disk/run", folder / "log", films
        self.server = Server(folder)
        stack.callback(self.server.stop)
        self.server.start()
        self.relay = stack.enter_context(StampRelay(self.server.port))
        self.clock = SteppingClock(folder / "clock")
        self.cameras = {}
        for camera in films:
            self.plug_in(camera)
        entries = {camera: {port: self._url(camera, port) for port in own} for camera, own in films.items()}
        (folder / "cameras.yaml").write_text(json.dumps(entries, indent=1))
        self.broker = stack.enter_context(Broker(folder))
        self.settings = [f"cameras={folder / 'cameras.yaml'}", f"notify={self.broker.url}", "size=320"]
        self.settings += [f"clips.before_s={BEFORE_S}", f"clips.after_s={AFTER_S}", "npu.replicas=1"]
        self.settings += settings
        self.logged: dict[str, dict] = {}  # by id, as the log's old parts may make way on a full disk
        self.clips: dict[str, list[float]] = {}  # the times of each one's frames
        self.start()
        stack.callback(self.kill)

    def _url(self, camera: str, port: str) -> str:
        return self.server.url(f"{camera}-{port}").replace(f":{self.server.port}/", f":{self.relay.port}/")

    def plug_in(self, camera: str) -> None:
        streams = {f"{camera}-{port}": film for port, film in self.films[camera].items()}
        self.cameras[camera] = self.server.loop(streams)

    def unplug(self, camera: str) -> None:
        self.cameras[camera].kill()

    def start(self) -> None:
        command = [sys.executable, "-m", "flowdet", "run", "site", *self.settings]
        command += ["--out", str(self.out), "--resume", "--quiet"]
        with self.log.open("a") as log:
            self.supervisor = psutil.Popen(command, stdout=log, stderr=log, env=self.clock.environment)

    def processes(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.Error):
            return [self.supervisor, *self.supervisor.children(recursive=True)]
        return []

    def workers(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.Error):
            return [worker for server in self.supervisor.children() for worker in server.children()]
        return []

    def kill(self) -> None:
        if self.supervisor.poll() is None:
            processes = self.processes()
            self.supervisor.kill()
            psutil.wait_procs(processes, 30)

    def stop(self) -> None:
        self.supervisor.terminate()
        self.supervisor.wait(120)
        self.look(last=True)

    def look(self, last: bool = False) -> None:
        """The log's newest part counts only at the end, as a kill may take a line back."""
        for path in sorted(self.out.glob("events*.jsonl")):
            with contextlib.suppress(FileNotFoundError):
                events = {one["id"]: one for one in map(json.loads, path.read_bytes().split(b"\n")[:-1])}
                self.logged |= events if last or path.name != "events.jsonl" else {}
                self._read_clips(events.keys() | self.logged.keys())

    def _read_clips(self, ids: set[str]) -> None:
        for name in ids - self.clips.keys():
            if (self.out / f"clips/{name}.jpg").exists() and (stored := stored_clips(self.out, name)):
                main = next(iter(stored.values()))
                # The disk budget may delete it at any time.
                with contextlib.suppress(FileNotFoundError), av.open(io.BytesIO(own_mp4(main.path))) as clip:
                    self.clips[name] = [frame.time for frame in clip.decode(video=0)]

    def memory_mb(self) -> float:
        total = 0
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                total += process.memory_full_info().pss
        return total / 1e6

    def faults(self) -> list[str]:
        """Call it after `stop`."""
        deadline = time.monotonic() + 30  # for the broker to pass the last ones on
        while self.logged.keys() - {one["id"] for one in self.broker.events} and time.monotonic() < deadline:
            time.sleep(0.1)
        arrived = [one for one in self.broker.events if self.logged.get(one["id"]) == one]
        order = list(dict.fromkeys(one["id"] for one in arrived))
        delivered = set(order)
        in_logs_order = [name for name in self.logged if name in delivered]
        steps = {name: [b - a for a, b in itertools.pairwise(times)] for name, times in self.clips.items()}
        written = b"".join(path.read_bytes() for path in (self.log, *self.out.rglob("*")) if path.is_file())
        found = {
            "there were no events": not self.logged,
            "events did not arrive": sorted(self.logged.keys() - order),
            "events arrived out of order": self._by_source(order) != self._by_source(in_logs_order),
            "ids stood for two events": sorted(
                one["id"] for one in self.broker.events if self.logged.get(one["id"], one) != one
            ),
            "events have a time that the clock never showed": [
                name
                for name, event in self.logged.items()
                if not self.clock.has_shown(event["time"], MOST_CLOCK_ERROR_S)
            ],
            "events had no clip or still": sorted(self.logged.keys() - self.clips.keys()),
            "clips lack the camera's rate": [
                name for name, own in steps.items() if own and statistics.median(own) > 1.1 / RATE
            ],
            "a password was written": Server.PASSWORD.encode() in written
            or Broker.PASSWORD.encode() in written,
        }
        return [text if which is True else f"{text}: {which}" for text, which in found.items() if which]

    def _by_source(self, ids: list[str]) -> list[str]:
        return sorted(ids, key=lambda name: self.logged[name]["source"])
