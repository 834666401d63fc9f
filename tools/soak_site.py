"""Runs the graph site on RTSP cameras while its workers and its supervisor are killed, cameras and the MQTT
broker are taken away, stamps jump and the clock steps, on a disk far smaller than the budget. Then checks
that no event was false, that every event arrived, in order, and had its clip and its still, and that memory
stayed bounded. It needs Linux, mediamtx, ffmpeg, mosquitto and the clips in $FLOWDET_TEST_DATA/video, and
uses only loopback.

    python -m tools.soak_site [--minutes 30] [--cameras 8] [--disk-mb 60] [--seed 0] [--keep FOLDER]

The cameras are emulated: real clips at 320x240 and 5 frames/s, encoded once and played in a loop. Every other
camera shows a frozen frame with noise, so all its events but the first entries are false. Nothing is killed
in the last 40% of the time, so that memory is watched in processes that last.
"""

import argparse
import contextlib
import json
import os
import random
import shutil
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import psutil

from tools.site_troubles import restart_with_own_mounts, small_disk
from tools.site_under_watch import AFTER_S, BEFORE_S, RATE, SHRINK, Site
from tools.still_films import REAL_FOLDERS, film_frozen, film_there_and_back

KINDS = (("rgb", "ir"), ("rgb",), ("ir",))
FROZEN_FRAMES = 160
FIRST_ENTRIES_S = 20  # after a frozen camera's first event
OUTAGE_S = 60
HOUR_S = 3600
MOST_GROWTH = 1.1


def film_cameras(folder: Path, clips: Path, count: int) -> dict[str, dict[str, str]]:
    names = sorted(path.name for path in (clips / REAL_FOLDERS["rgb"]).glob("*.mp4"))
    cameras = {}
    for number in range(count):
        scene, is_frozen = divmod(number, 2)
        name = names[scene % len(names)]
        if is_frozen:
            camera, films = f"frozen{scene}", film_frozen(folder, clips, name, SHRINK, FROZEN_FRAMES)
        else:
            camera, films = f"busy{scene}", film_there_and_back(folder, clips, name, SHRINK)
        cameras[camera] = {port: films[port] for port in KINDS[scene % len(KINDS)]}
    return cameras


def plan_troubles(
    site: Site, seconds: float, rng: random.Random, done: Counter
) -> list[tuple[float, Callable[[], object]]]:
    """When to do what, in seconds from the start. Each trouble counts itself in `done`."""

    def kill_worker() -> None:
        if workers := site.workers():
            with contextlib.suppress(psutil.Error):
                rng.choice(workers).kill()
                done["workers killed"] += 1

    def kill_supervisor() -> None:
        site.kill()
        site.start()
        done["supervisors killed"] += 1

    def jump_stamps() -> None:
        lasting = rng.random() < 0.5
        if site.relay.jump(rng, rng.choice((-3 * HOUR_S, -30, 30, 3 * HOUR_S)), lasting):
            done["lasting stamp jumps" if lasting else "wild stamps"] += 1

    def step_clock(step_s: float) -> None:
        site.clock.step(step_s)
        done["clock steps"] += 1

    def outage(share: float, begin: Callable[[], object], end: Callable[[], object]) -> list:
        return [(share * seconds, begin), (share * seconds + min(OUTAGE_S, seconds / 10), end)]

    plan = outage(0.35, site.broker.stop, site.broker.start)
    for camera in list(site.films)[:2]:
        plan += outage(0.15, partial(site.unplug, camera), partial(site.plug_in, camera))
    # The second kill of the supervisor comes while events wait for the broker.
    plan += [(share * seconds, kill_supervisor) for share in (0.12, 0.37, 0.5)]
    plan += [
        (0.28 * seconds, partial(step_clock, 24 * HOUR_S)),
        (0.65 * seconds, partial(step_clock, -HOUR_S)),
    ]
    plan += [(rng.uniform(0.05, 0.6) * seconds, kill_worker) for _ in range(int(seconds / 10))]
    plan += [(rng.uniform(0.05, 0.95) * seconds, jump_stamps) for _ in range(int(seconds / 30))]
    return sorted(plan, key=lambda trouble: trouble[0])


def disturb(site: Site, seconds: float, rng: random.Random) -> tuple[Counter, list[float], list[float]]:
    """Gives what was done, and samples in MB of the disk's free space and, after the kills, of the memory."""
    done, free, memory = Counter(), [], []
    plan = plan_troubles(site, seconds, rng, done)
    began = time.monotonic()
    while (elapsed := time.monotonic() - began) < seconds or plan:
        if site.supervisor.poll() is not None:
            sys.exit(f"The run ended by itself:\n{site.log.read_text()[-3000:]}")
        if plan and plan[0][0] <= elapsed:
            plan.pop(0)[1]()
        site.look()
        free.append(shutil.disk_usage(site.out.parent).free / 1e6)
        if elapsed > 0.7 * seconds and len(free) % 3 == 0:
            memory.append(site.memory_mb())
        time.sleep(1)
    return done, free, memory


def false_events(events: list[dict]) -> list[str]:
    """Those where nothing moved, and those where a track enters twice or leaves without having entered."""
    false, first_time, inside = [], {}, set()
    for event in events:
        since_first_s = event["time"] - first_time.setdefault(event["source"], event["time"])
        is_first_entry = event["kind"] == "enter" and 0 <= since_first_s < FIRST_ENTRIES_S
        stay = (event["source"], event["zone"], event["track"])
        is_impossible = event["kind"] == ("enter" if stay in inside else "leave")
        if is_impossible or (event["source"].startswith("frozen") and not is_first_entry):
            false.append(event["id"])
        if event["kind"] == "enter":
            inside.add(stay)
        elif event["kind"] == "leave":
            inside.discard(stay)
    return false


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--cameras", type=int, default=8)
    parser.add_argument("--disk-mb", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="a new folder, which then stays")
    given = parser.parse_args()
    if "FLOWDET_TEST_DATA" not in os.environ:
        parser.error("set FLOWDET_TEST_DATA to the folder of real data.")
    return given


def main() -> int:
    given = arguments()
    restart_with_own_mounts()
    with contextlib.ExitStack() as stack:
        folder = (given.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()), "soak")).absolute()
        folder.mkdir()
        films = film_cameras(folder, Path(os.environ["FLOWDET_TEST_DATA"], "video"), given.cameras)
        stack.enter_context(small_disk(folder / "disk", given.disk_mb))
        site = Site(folder, films, ["write.rotate_mb=0.5", "zones.rotate_mb=0.1"], stack)
        done, free, memory = disturb(site, given.minutes * 60, random.Random(given.seed))
        site.stop()
        faults, frames = site.faults(), json.loads((site.out / "report.json").read_text())["frames"]
        kept_clips = sum((site.out / f"clips/{name}.mp4").exists() for name in site.clips)
        if given.keep:
            shutil.copytree(site.out, folder / "run")
    half = len(memory) // 2
    earlier, later = (statistics.median(part or [0]) for part in (memory[:half], memory[half:]))
    whole = sum(len(times) >= (BEFORE_S + AFTER_S) * RATE for times in site.clips.values())
    false = false_events(list(site.logged.values()))
    frozen = sum(event["source"].startswith("frozen") for event in site.logged.values())
    print(", ".join(f"{count} {what}" for what, count in done.items()) + f"; frames: {frames}")
    print(f"{len(site.logged)} events, {frozen} on frozen cameras, {len(false)} false")
    print(f"{len(site.broker.events)} messages")
    print(f"{len(site.clips)} clips, {whole} of full length, {kept_clips} still on the disk")
    print(f"at least {min(free):.1f} MB of {given.disk_mb:g} free; PSS {earlier:.0f} MB, then {later:.0f} MB")
    if false:
        faults.append(f"events were false: {false}")
    if min(free) == 0:
        faults.append("the disk filled")
    if later > earlier * MOST_GROWTH > 0:
        faults.append("memory grew")
    print("\n".join(faults) or "Nothing was false, and nothing was lost.")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
