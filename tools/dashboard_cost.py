"""What --dashboard costs a run that is out of cores.

    python tools/dashboard_cost.py RGB_FOLDER IR_FOLDER

Runs of `dod` with and without it take turns. This process asks for what an open page does, the state each
second and every picture, and for /metrics each second too. A browser's own drawing is not included.
"""

import argparse
import contextlib
import http.client
import itertools
import json
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from undisturbed import undisturbed


def poll(port, token, paths, pause_s, answers):
    after = 0
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=10)
    with contextlib.closing(connection), contextlib.suppress(OSError, http.client.HTTPException):
        for path in itertools.cycle(paths):
            connection.request("GET", f"{path}?after={after}&token={token}")
            reply = connection.getresponse()
            body = reply.read()
            if reply.status == 200:
                answers.append(path)
                history = json.loads(body)["history"] if path == "/state" else None
                after = history[-1]["t"] if history else reply.headers.get("X-Number", after)
            time.sleep(pause_s)


def measure(settings, seconds, watched):
    """The run's report, and how many pictures a second the page was sent."""
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "flowdet", "run", "dod", *settings, "--out", out, "--quiet"]
        answers = []
        with subprocess.Popen(
            command + ["--dashboard", "0"] * watched, stderr=subprocess.PIPE, text=True
        ) as run:
            if watched:
                port, token = re.search(r":(\d+)/\?token=(\w+)", run.stderr.readline()).groups()
                for paths, pause_s in ((["/state", "/metrics"], 0.5), (["/view.jpg"], 0)):
                    threading.Thread(
                        target=poll, args=(int(port), token, paths, pause_s, answers), daemon=True
                    ).start()
            time.sleep(seconds)
            run.send_signal(signal.SIGINT)
            errors = run.communicate()[1]
        if run.returncode != 130 or (watched and "/view.jpg" not in answers):
            sys.exit(f"The run failed, or showed no picture:\n{errors}")
        report = json.loads(Path(out, "report.json").read_text())
    return report, answers.count("/view.jpg") / report["seconds"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rgb")
    parser.add_argument("ir")
    parser.add_argument("--seconds", type=float, default=9, help="of each run")
    parser.add_argument("--rounds", type=int, default=8)
    arguments = parser.parse_args()
    settings = [f"rgb={arguments.rgb}", f"ir={arguments.ir}", "draw=false", "read.repeat=100000"]

    runs = {False: [], True: []}
    for number in range(arguments.rounds):
        for watched in (False, True) if number % 2 else (True, False):
            runs[watched].append(undisturbed(measure, settings, arguments.seconds, watched))
    for watched, own in runs.items():
        rates = [report["fps"] for report, _ in own]
        supervisor = statistics.median(report["supervisor"]["cores_used"] for report, _ in own)
        print(
            f"{'with' if watched else 'without':8}{statistics.median(rates):.2f} frames/s "
            f"({min(rates):.2f} to {max(rates):.2f}); supervisor {supervisor:.3f} cores; "
            f"{statistics.median(pictures for _, pictures in own):.1f} pictures/s"
        )
    # A shared machine's speed drifts from run to run. The CPU time that is left for the nodes does not.
    for name, figure in (
        ("frames/s", lambda report: report["fps"]),
        ("the nodes' cores", lambda report: report["cores_used"] - report["supervisor"]["cores_used"]),
    ):
        costs = [1 - figure(on) / figure(off) for (off, _), (on, _) in zip(*runs.values(), strict=True)]
        error = statistics.stdev(costs) / len(costs) ** 0.5 if costs[1:] else float("nan")
        print(f"cost in {name}: {statistics.fmean(costs):.1%}, with a standard error of {error:.1%}")


if __name__ == "__main__":
    main()
