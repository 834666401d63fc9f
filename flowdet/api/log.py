"""What flowdet says on stderr: plain lines for a person, or lines with times or of JSON for a log."""

import contextlib
import datetime
import json
import logging
import sys
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from flowdet.files.libraries import is_library
from flowdet.redaction import hide_secrets

LogFormat = Literal["plain", "times", "json"]
Level = Literal["debug", "info", "warning", "error"]

log_format: LogFormat = "plain"


def say(text: str, level: Level = "info", **figures: Any) -> None:
    """`figures` are for programs, so only JSON has them."""
    write_line(f"flowdet: error: {text}" if level == "error" else f"flowdet: {text}", level, **figures)


def warn(text: str) -> None:
    say(text, "warning")


def say_with_secret(text: str) -> None:
    """For a secret that is meant for the user, such as the token in the dashboard's address."""
    _write(f"flowdet: {text}", "info")


def write_line(line: str, level: Level, **figures: Any) -> None:
    _write(hide_secrets(line), level, **figures)


def _write(line: str, level: Level, **figures: Any) -> None:
    time = datetime.datetime.now().astimezone().isoformat(timespec="milliseconds")
    if log_format == "times":
        line = f"{time} {line}"
    elif log_format == "json":
        message = line.removeprefix("flowdet: ").removeprefix("error: ")
        line = json.dumps({"time": time, "level": level, "message": message, **figures})
    with contextlib.suppress(OSError, ValueError):  # a closed stderr is no reason to lose a run
        print(line, file=sys.stderr, flush=True)


@contextlib.contextmanager
def showing_records(node_modules: Iterable[str]) -> Iterator[None]:
    """Shows the records of Python's logging: the user's own from INFO, and libraries' from WARNING.

    The packages of `node_modules` count as the user's own, even where they are installed.
    """
    root, handler = logging.root, _RecordPrinter({name.partition(".")[0] for name in node_modules})
    level, handlers = root.level, root.handlers
    if not handlers:  # or else a node's module has set logging up, and its level holds
        root.setLevel(min(level, logging.INFO))
    root.handlers = [*(one for one in handlers if not _prints_to_stderr(one)), handler]
    try:
        yield
    finally:
        root.handlers = handlers
        root.setLevel(level)


def _prints_to_stderr(handler: logging.Handler) -> bool:
    return isinstance(handler, logging.StreamHandler) and handler.stream is sys.__stderr__


class _RecordPrinter(logging.Handler):
    def __init__(self, own_packages: set[str]) -> None:
        super().__init__()
        self._own_packages = own_packages

    def emit(self, record: logging.LogRecord) -> None:
        is_own = not is_library(record.pathname) or record.name.partition(".")[0] in self._own_packages
        if (record.levelno < logging.WARNING and not is_own) or self._is_printed_already(record):
            return
        try:
            text = self.format(record)
        except Exception:
            self.handleError(record)
            return
        level, node = _level_of(record), getattr(record, "node", None)
        if log_format == "json":
            write_line(text, level, node=node and str(node), logger=record.name)
        else:
            label = "" if level == "info" else f"{level}: "
            write_line(f"{node or record.name}: {label}{text}", level)

    @staticmethod
    def _is_printed_already(record: logging.LogRecord) -> bool:
        logger = logging.getLogger(record.name)
        while logger.parent:
            if any(_prints_to_stderr(one) and record.levelno >= one.level for one in logger.handlers):
                return True
            logger = logger.parent
        return False


def _level_of(record: logging.LogRecord) -> Level:
    if record.levelno >= logging.WARNING:
        return "error" if record.levelno >= logging.ERROR else "warning"
    return "info" if record.levelno >= logging.INFO else "debug"
