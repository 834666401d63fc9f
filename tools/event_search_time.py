"""How long a page of events takes over HTTP, from the moment that the address is printed.

    python tools/event_search_time.py

It runs the graph `site` for a few frames, and adds generated events: of 16 cameras, a little out of order, in
files of 10 MB, and with one label that only the oldest event has. Then it asks `flowdet view`, and a resumed
run with --dashboard.
"""

import argparse
import json
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

from flowdet.dashboard.event_index import EventIndex
from flowdet.site.event_files import named_files
from flowdet.site.event_log import NAME, EventLog

FLOWDET = [sys.executable, "-m", "flowdet"]
SITE = [*FLOWDET, "run", "site", "read.camera=true", "read.count=100000", "--quiet"]
START = 1_700_000_000


def write_events(folder, count):
    """As full files beside the run's own log, which a resume would cut back."""
    chance = random.Random(0)
    with tempfile.TemporaryDirectory() as scratch:
        log = EventLog(Path(scratch), rotate_mb=10)
        for number in range(count):
            source = f"camera-{chance.randrange(16):02d}"
            name = f"{source}-{number:06d}-{chance.getrandbits(40):010x}"
            event = {
                "version": 1,
                "id": name,
                "source": source,
                "index": number,
                "time": round(START + number + chance.uniform(-60, 0), 6),
                "kind": "enter",
                "zone": "yard",
                "track": number,
                "label": chance.choice(["person", "car"]) if number else "fox",
                "score": 0.81,
                "box": [364.7, 356.8, 400.2, 449.8],
                "count": number,
                "inside": 1,
            }
            log.add([event | named_files(name)])
        log.close()
        for path in Path(scratch).iterdir():
            (folder / path.name.replace(NAME, "events.000999.jsonl")).write_bytes(path.read_bytes())


def timed(url):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    began = time.perf_counter()
    with opener.open(url) as reply:
        answer = json.load(reply)
    return 1000 * (time.perf_counter() - began), answer


def measure(command, count):
    began = time.perf_counter()
    with subprocess.Popen([*command, "--dashboard", "0"], stderr=subprocess.PIPE, text=True) as server:
        try:
            base, token = re.search(r"(http\S+)\?(token=\w+)", server.stderr.readline()).groups()
            print(f"  address printed after {time.perf_counter() - began:.2f} s")
            first_ms, page = timed(f"{base}events?label=fox&{token}")
            if page["total"] != 1:
                sys.exit("The rare event was not found.")
            print(f"  first request, for the rare label: {first_ms:.0f} ms")
            middle = timed(f"{base}events?until={START + count // 2}&{token}")[1]["next"]
            asked = ["events?", "events?label=fox&", f"events?source=camera-03&before={middle}&", "choices?"]
            for path in asked:
                times = [timed(base + path + token)[0] for _ in range(20)]
                print(f"  {path[:30]:30} median {statistics.median(times):.0f} ms, most {max(times):.0f} ms")
        finally:
            server.terminate()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--events", type=int, default=100_000)
    count = parser.parse_args().events
    with tempfile.TemporaryDirectory() as out:
        subprocess.run([*SITE, "--frames", "5", "--out", out], check=True)
        write_events(Path(out), count)
        index, began = EventIndex(Path(out)), time.process_time()
        index.load()
        print(f"indexing {index.log_bytes() / 1e6:.0f} MB takes {time.process_time() - began:.2f} s of CPU")
        print("flowdet view")
        measure([*FLOWDET, "view", out], count)
        print("flowdet run --resume")
        measure([*SITE, "--out", out, "--resume"], count)


if __name__ == "__main__":
    main()
