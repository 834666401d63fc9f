"""Runs the graph site on RTSP cameras while its workers and its supervisor are killed, and a camera and the
MQTT broker are taken away. Then checks that every event arrived, in order, and had its clip and its still,
and that memory and disk stayed bounded. It needs mediamtx, ffmpeg and mosquitto, and uses only loopback.

    python -m tools.soak_site [--minutes 10] [--cameras 8] [--seed 0] [--keep FOLDER]

The cameras are emulated: generated video of 320x240 at 5 frames/s, encoded once and played in a loop. Nothing
is killed in the last 40% of the time, so that memory is watched in processes that last.
"""

import argparse
import contextlib
import itertools
import json
import random
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import av
import psutil

from tests.media.films import Server
from tests.receivers import Broker
from tools.still_films import film_street

RATE, LOOP_FRAMES = 5, 160
BEFORE_S = AFTER_S = 2
MOST_GROWTH = 1.1
KINDS = (("rgb", "ir"), ("rgb",), ("ir",))
FLAKY = "camera0"


class Site:
    """The cameras, the broker and the run, and what has been seen of them."""

    def __init__(self, folder: Path, cameras: int, settings: list[str], stack: contextlib.ExitStack) -> None:
        self.out, self.log = folder / "run", folder / "log"
        self.server = server = Server(folder)
        stack.callback(server.stop)
        server.start()
        self.films = film_street(folder, 0, LOOP_FRAMES, LOOP_FRAMES, shrink=2)
        if cameras > 1:
            server.loop(self.films)
        self.plug_in()
        entries = {
            f"camera{n}": {port: server.url(port if n else f"flaky-{port}") for port in KINDS[n % 3]}
            for n in range(cameras)
        }
        (folder / "cameras.yaml").write_text(json.dumps(entries, indent=1))
        self.broker = stack.enter_context(Broker(folder))
        self.settings = [f"cameras={folder / 'cameras.yaml'}", f"notify={self.broker.url}", "size=320"]
        self.settings += [
            f"clips.before_s={BEFORE_S}",
            f"clips.after_s={AFTER_S}",
            "npu.replicas=1",
            *settings,
        ]
        self.logged: dict[str, dict] = {}  # by id, as the disk budget deletes the log's old parts
        self.clips: dict[str, list[float]] = {}  # the times of each one's frames
        self.start()
        stack.callback(self.kill)

    def plug_in(self) -> None:
        self.flaky = self.server.loop({f"flaky-{port}": film for port, film in self.films.items()})

    def start(self) -> None:
        command = [
            sys.executable,
            "-m",
            "flowdet",
            "run",
            "site",
            *self.settings,
            "--out",
            self.out,
            "--resume",
            "-q",
        ]
        with self.log.open("a") as log:
            self.supervisor = psutil.Popen(command, stdout=log, stderr=log)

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
            with contextlib.suppress(FileNotFoundError), av.open(self.out / f"clips/{name}.mp4") as clip:
                if (self.out / f"clips/{name}.jpg").exists():
                    self.clips[name] = [frame.time for frame in clip.decode(video=0)]

    def disk_mb(self) -> float:
        sizes = {}
        for path in self.out.rglob("*"):
            with contextlib.suppress(FileNotFoundError):
                sizes[path.stat().st_ino] = path.stat().st_size
        return sum(sizes.values()) / 1e6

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
        by_source = lambda ids: sorted(ids, key=lambda name: self.logged[name]["source"])  # noqa: E731
        steps = {name: [b - a for a, b in itertools.pairwise(times)] for name, times in self.clips.items()}
        written = b"".join(path.read_bytes() for path in (self.log, *self.out.rglob("*")) if path.is_file())
        found = {
            "there were no events": not self.logged,
            "events did not arrive": sorted(self.logged.keys() - order),
            "events arrived out of order": by_source(order)
            != by_source(n for n in self.logged if n in order),
            "events had no clip or still": sorted(self.logged.keys() - self.clips.keys()),
            "clips lack the camera's rate": [
                n for n, own in steps.items() if own and statistics.median(own) > 1.1 / RATE
            ],
            "a password was written": Server.PASSWORD.encode() in written
            or Broker.PASSWORD.encode() in written,
        }
        return [text if which is True else f"{text}: {which}" for text, which in found.items() if which]


def disturb(site: Site, seconds: float, rng: random.Random) -> tuple[Counter, list[float], list[float]]:
    """Gives what was done, and samples of the disk and, once the kills are over, of the memory."""
    done, disk, memory = Counter(), [], []

    def kill_worker() -> None:
        if workers := site.workers():
            with contextlib.suppress(psutil.Error):
                rng.choice(workers).kill()
                done["workers killed"] += 1

    def kill_supervisor() -> None:
        site.kill()
        site.start()
        done["supervisors killed"] += 1

    # In shares of the time. The second kill of the supervisor comes while events wait for the broker.
    plan = [(0.15, site.flaky.kill), (0.25, site.plug_in), (0.3, site.broker.stop), (0.4, site.broker.start)]
    plan += [(share, kill_supervisor) for share in (0.12, 0.36, 0.5)]
    plan += [(rng.uniform(0.05, 0.6), kill_worker) for _ in range(int(seconds / 10))]
    plan.sort(key=lambda step: step[0])
    began = time.monotonic()
    while (share := (time.monotonic() - began) / seconds) < 1 or plan:
        if site.supervisor.poll() is not None:
            sys.exit(f"The run ended by itself:\n{site.log.read_text()[-3000:]}")
        if plan and plan[0][0] <= share:
            plan.pop(0)[1]()
        site.look()
        disk.append(site.disk_mb())
        if share > 0.7 and len(disk) % 3 == 0:
            memory.append(site.memory_mb())
        time.sleep(1)
    return done, disk, memory


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--cameras", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="a new folder, which then stays")
    given = parser.parse_args()
    budget_mb = 4 + given.cameras * 1.5
    settings = [f"disk={budget_mb}MB", "write.rotate_mb=0.2", "zones.rotate_mb=0.05"]
    with contextlib.ExitStack() as stack:
        folder = (given.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()), "soak")).absolute()
        folder.mkdir()
        site = Site(folder, given.cameras, settings, stack)
        done, disk, memory = disturb(site, given.minutes * 60, random.Random(given.seed))
        site.stop()
        faults, frames = site.faults(), json.loads((site.out / "report.json").read_text())["frames"]
    half = len(memory) // 2
    earlier, later = (statistics.median(part or [0]) for part in (memory[:half], memory[half:]))
    whole = sum(len(times) >= (BEFORE_S + AFTER_S) * RATE for times in site.clips.values())
    print(", ".join(f"{count} {what}" for what, count in done.items()) + f"; frames: {frames}")
    print(
        f"{len(site.logged)} events, {len(site.broker.events)} messages, "
        f"{len(site.clips)} clips, {whole} of them of full length"
    )
    print(f"disk at most {max(disk):.1f} MB of {budget_mb:g}; PSS {earlier:.0f} MB, then {later:.0f} MB")
    faults += ["the disk budget was passed"] * (max(disk) > budget_mb)
    faults += ["memory grew"] * (later > earlier * MOST_GROWTH > 0)
    print("\n".join(faults) or "Nothing was lost.")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
