"""How many cameras a core carries in the graph site. They are emulated: see `site_films`."""

import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from tools.benchmark.contest import Contest, Entrant, Setup, ratio
from tools.benchmark.launch import Program
from tools.benchmark.site_films import BRIEF, BUSY, MAIN, QUIET, QUIET_S, RATE, SUBSTREAM, film

SITE = Program("site_cameras", portable=True, lossy=True)
CLIPS = ("0111_1716.mp4", "0117_1605.mp4")
DEFAULT, ON_SUBSTREAM, THINNED = "default settings", "a 640x360 substream", "fps: 5"
FPS = 5
BUSY_LIVE_S = 12

Cameras = dict[str, dict[str, Any]]


def motion(setup: Setup) -> Iterator[Contest]:
    """Cameras a core for 1080p pairs, quiet or busy, as files and over RTSP, and whether events differ."""
    clips, names = setup.data / "video", setup.sized(CLIPS, CLIPS[:1])
    quiet, small, busy = (
        {
            f"camera{n}": film(clips, name, setup.sized(stream, SUBSTREAM), setup.sized(parts, BRIEF))
            for n, name in enumerate(names)
        }
        for stream, parts in ((MAIN, QUIET), (SUBSTREAM, QUIET), (MAIN, BUSY))
    )
    with tempfile.TemporaryDirectory(prefix="bench") as scratch:
        folder = Path(scratch)
        yield _quiet(setup, folder, quiet, small, None)
        yield _busy(setup, folder, busy, None)
        if not setup.quick:
            yield from _live(setup, folder, quiet, small, busy)


def _live(setup: Setup, folder: Path, quiet: Cameras, small: Cameras, busy: Cameras) -> Iterator[Contest]:
    if not (shutil.which("mediamtx") and shutil.which("ffmpeg")):
        print("The live cameras of the suite motion were skipped: they need mediamtx and ffmpeg.\n")
        return
    from tests.media.films import Server

    def published(kind: str, cameras: Cameras) -> Cameras:
        for name, files in cameras.items():
            server.loop({f"{kind}-{name}-{port}": file for port, file in files.items()})
        return {
            name: {port: server.url(f"{kind}-{name}-{port}") for port in files}
            for name, files in cameras.items()
        }

    server = Server(folder)
    try:
        server.start()
        main, substreams = published("main", quiet), published("small", small)
        with_footage = {name: urls | {"footage_from": main[name]} for name, urls in substreams.items()}
        yield _quiet(setup, folder, main, with_footage, QUIET_S)  # one whole loop, wherever it begins
        yield _busy(setup, folder, published("busy", busy), BUSY_LIVE_S)
    finally:
        server.stop()


def _quiet(setup: Setup, folder: Path, main: Cameras, small: Cameras, live_s: float | None) -> Contest:
    rows = {DEFAULT: ({"cameras": main}, 1.5), ON_SUBSTREAM: ({"cameras": small}, 3)}
    return _contest("active a tenth of the time", setup, folder / "quiet", rows, live_s)


def _busy(setup: Setup, folder: Path, main: Cameras, live_s: float | None) -> Contest:
    thinned = {name: entry | {"fps": FPS} for name, entry in main.items()}
    rows = {DEFAULT: ({"cameras": main}, None), THINNED: ({"cameras": thinned, "taken_rate": FPS}, 2.5)}
    return _contest("always busy", setup, folder / "busy", rows, live_s)


def _contest(
    scene: str, setup: Setup, events: Path, rows: dict[str, tuple[dict, float | None]], live_s: float | None
) -> Contest:
    """`rows` has each entrant's job, and how many times the other checkout's default it should reach."""
    ours, theirs, usual_job = f"{events}-default.json", f"{events}-against.json", rows[DEFAULT][0]
    entrants = [Entrant(name, SITE, job) for name, (job, _) in rows.items()]
    entrants[0].job = usual_job | {"own_events": ours}
    targets = [ratio(name, DEFAULT) for name in rows if name != DEFAULT]
    if setup.against:
        other = f"{DEFAULT} ({setup.against.name})"
        program = replace(SITE, checkout=setup.against)
        entrants.insert(0, Entrant(other, program, usual_job | {"own_events": theirs}))
        targets = [ratio(name, other, at_least=reach) for name, (_, reach) in rows.items()]
    compared = {"not_as_default": ours} | ({"not_as_other": theirs} if setup.against else {})
    return Contest(
        f"site on {len(usual_job['cameras'])} pair(s), {scene}, {'over RTSP' if live_s else 'as files'}",
        {"rate": RATE, "taken_rate": RATE, "live_s": live_s}
        | {"own_events": f"{events}.json", "compared_events": compared},
        entrants,
        targets,
        unit="cameras a core",
        also=["cpu_ms_a_frame", "detected_%", "events", *(["done_%"] if live_s else compared)],
        once=True,
    )
