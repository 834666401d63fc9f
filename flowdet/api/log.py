"""What flowdet says on stderr: plain lines for a person, or lines with times or of JSON for a log."""

import contextlib
import datetime
import json
import sys
from typing import Any, Literal

from flowdet.errors import hide_passwords

LogFormat = Literal["plain", "times", "json"]
Level = Literal["info", "warning", "error"]

log_format: LogFormat = "plain"


def say(text: str, level: Level = "info", **figures: Any) -> None:
    """`figures` are for programs, so only JSON has them."""
    write_line(f"flowdet: error: {text}" if level == "error" else f"flowdet: {text}", level, **figures)


def warn(text: str) -> None:
    say(text, "warning")


def write_line(line: str, level: Level, **figures: Any) -> None:
    line = hide_passwords(line)
    time = datetime.datetime.now().astimezone().isoformat(timespec="milliseconds")
    if log_format == "times":
        line = f"{time} {line}"
    elif log_format == "json":
        message = line.removeprefix("flowdet: ").removeprefix("error: ")
        line = json.dumps({"time": time, "level": level, "message": message, **figures})
    with contextlib.suppress(OSError, ValueError):  # a closed stderr is no reason to lose a run
        print(line, file=sys.stderr, flush=True)
