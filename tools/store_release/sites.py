"""Half-done runs of the graph `site`, killed while clips and alerts wait in the run folder."""

import os
import shutil
import time
from pathlib import Path

from tests.released import observe

# No clip is due before the run ends, so each event's clip still waits at the kill.
LATE_CLIPS = "clips.before_s=1 clips.after_s=30 -q"


def half_done_sites():
    yield "site", recorded_site(Path("half/site"))
    yield "site-live", live_site(Path("half/site-live"))


def recorded_site(folder):
    """Its cameras can be read again, so it must end as an unbroken run does."""
    command = f"run user/farm-stalled.yaml read.count=30 {LATE_CLIPS}"
    with observe.receiver(accepted=1) as (url, delivered):
        kill_after(3, f"{command} notify={url}", folder)
    journal = folder / "journal.jsonl"
    journal.write_text(journal.read_text().replace(url.removesuffix("/events"), observe.RECEIVER))
    observe.cli(f"{command} --executor inline --out unbroken")
    return expected(command, delivered, Path("unbroken"))


def live_site(folder):
    """A first part ends in good order. The second has another graph, an absent receiver and a kill."""
    command = f"run user/farm.yaml read.camera=true {LATE_CLIPS}"
    with observe.receiver() as (url, delivered):
        observe.cli(f"{command} shed.count=1 gate.count=30 notify={url} --out {folder}")
    assert delivered == observe.rows(folder / "events.jsonl") != []
    with observe.receiver(accepted=0) as (url, _):
        kill_after(len(delivered) + 2, f"{command} conf=0.3 notify={url} --resume", folder)

    # The last part films nothing, so its clips can come only from the stored footage. It is too short
    # to make a track.
    command += " read.footage=false read.count=1"
    resumed = shutil.copytree(folder, Path("resumed"))
    observe.cli(f"{command} --executor inline --out {resumed} --resume")
    return expected(command, delivered, resumed)


def kill_after(events, command, folder):
    log = folder / "events.jsonl"
    with observe.running(f"{command} --out {folder}", env=os.environ | {"STALL": "1"}) as process:
        while not log.exists() or log.read_text().count("\n") < events:
            assert process.poll() is None, "the run ended before it could be killed"
            time.sleep(0.1)
        time.sleep(1.5)  # for the journal
    (folder / "report.json").unlink(missing_ok=True)
    for unsynced in folder.glob(".journal-*.jsonl"):  # It is named for this boot, and no other reads it.
        unsynced.unlink()


def expected(command, delivered, finished):
    results = observe.site_results(finished)
    shutil.rmtree(finished)
    return {"command": command, "delivered": [event["id"] for event in delivered], "results": results}
