"""Builds small graphs from the cast, and follows the processes of a real run."""

import json
import os
import subprocess
import time
import uuid
from pathlib import Path

import psutil

from tests.support import FLOWDET, read_lines

CAST = Path(__file__).with_name("cast.py")
KEYS = ("inputs", "replicas", "device", "threads", "batch", "retries", "timeout_s", "on_error", "lossy")


def node(kind, reads=None, **given):
    keys = {key: given.pop(key) for key in KEYS if key in given}
    inputs = {"inputs": {"image": reads}} if reads else {}
    return {"type": f"{CAST}:{kind}", **inputs, **keys, "options": given}


def chain(*nodes, **keys):
    """The first is "read", the last "log", and those between "n1", "n2" and so on."""
    names = ["read", *(f"n{number}" for number in range(1, len(nodes) - 1)), "log"]
    wired = [{"inputs": {"image": before}} | entry for before, entry in zip(names, nodes[1:], strict=False)]
    return {"nodes": dict(zip(names, [nodes[0], *wired], strict=True)), **keys}


def saved(folder, graph):
    path = folder / "mine.yaml"
    path.write_text(json.dumps(graph, indent=1))
    return path


def values(folder, name="log"):
    return [row["value"] for row in read_lines(folder / f"{name}.jsonl")]


def until(condition, seconds=60):
    """A watchdog, not a measurement."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


class Running(subprocess.Popen):
    """`flowdet run` in the background. Its processes are known by a mark in their environment."""

    def __init__(self, *arguments, prefix=(), env=None, **keys):
        self.mark = uuid.uuid4().hex
        keys = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | keys
        command = [*prefix, *FLOWDET, "run", *map(str, arguments)]
        env = os.environ | {"FLOWDET_TEST_MARK": self.mark} | (env or {})
        super().__init__(command, env=env, text=True, start_new_session=True, **keys)

    def processes(self):
        marked = (one for one in psutil.process_iter(["environ"]) if one.info["environ"])
        return [one.pid for one in marked if one.info["environ"].get("FLOWDET_TEST_MARK") == self.mark]

    def named(self, name):
        return [pid for pid in self.processes() if Path(f"/proc/{pid}/comm").read_text().strip() == name]

    def finish(self, status):
        out, err = self.communicate(timeout=120)
        assert self.returncode == status, f"exit {self.returncode}\n{out}\n{err}"
        until(lambda: not self.processes(), 10)
        return err

    def __exit__(self, *error):
        self.kill()
        super().__exit__(*error)
