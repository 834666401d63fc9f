"""Starts one program, in a scratch folder, and returns its figures.

Ray, dora-rs and Ultralytics reach for the network by default. They get their telemetry switched off, a home
folder of their own, and a network namespace with only loopback. Without that namespace they do not run.
"""

import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from flowdet.engine.workers.launcher import KEEP_FREED_MEMORY
from tools.benchmark.programs.job import VARIABLE

ROOT = Path(__file__).parents[2]
LIMIT_S = 90
LOCKED_BYTES = 2 << 30
# The process namespace ends whatever a peer leaves running, and the mount takes its shared memory with it.
_NAMESPACES = (
    *("--net", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c"),
    'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && mount -t tmpfs tmpfs /dev/shm && "$@"',
    "sh",
)
_AS_ROOT = ("unshare", *_NAMESPACES)
_AS_USER = ("unshare", "--map-root-user", *_NAMESPACES)
ENVIRONMENT = {
    "ORT_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DATA_USAGE_DISABLED": "1",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_worker_niceness": "0",  # or anything else on the machine would come before its workers
    "DORA_ZENOH_MULTICAST": "off",
    "YOLO_OFFLINE": "1",
    "YOLO_AUTOINSTALL": "0",
}

Figures = dict[str, float]


class Failed(Exception):
    """A program gave no figures, or lost some of its input."""


@dataclass(frozen=True)
class Program:
    module: str
    needs: tuple[str, ...] = ()  # modules that its interpreter must have
    outside: bool = False  # runs in the peers' interpreter
    isolated: bool = False
    lossy: bool = False  # its losses are printed, and are no failure
    locks_memory: bool = False
    tuned_malloc: bool = True  # with the allocator settings that flowdet gives its own workers
    weighed: str | None = None  # a glob of the files it writes, whose size is the figure `megabytes`
    checkout: Path = ROOT  # the flowdet that it runs, and whose copy of the program
    portable: bool = False  # this checkout's copy of the program runs on the other's flowdet too


class Launcher:
    def __init__(self, peers: str, cache_folder: Path) -> None:
        self.peers = peers
        self.cache_folder = cache_folder

    def python(self, program: Program) -> str:
        return self.peers if program.outside else sys.executable

    def lack(self, program: Program) -> str | None:
        """Why the program cannot run here, if it cannot."""
        for module in program.needs:
            # Found, not imported: an import outside the namespace could already call home.
            find = f"import importlib.util as u, sys; sys.exit(not u.find_spec({module!r}))"
            if not _succeeds(self.python(program), "-c", find):
                return f"{self.python(program)} has no module {module}"
        if program.isolated and not _isolation():
            return "no network namespace can be made: that needs unshare, ip, and root or user namespaces"
        limited = 0 <= resource.getrlimit(resource.RLIMIT_MEMLOCK)[0] < LOCKED_BYTES
        if program.locks_memory and limited and _isolation() != _AS_ROOT:
            return "it would fall back from shared memory to TCP. Run as root, or under ulimit -l unlimited"
        return None

    def run(self, program: Program, job: dict[str, Any]) -> Figures:
        if lack := self.lack(program):
            raise Failed(lack)
        with tempfile.TemporaryDirectory(prefix="bench") as scratch:
            answer, log = Path(scratch, "answer.json"), Path(scratch, "log")
            command = [self.python(program), "-m", f"tools.benchmark.programs.{program.module}"]
            if program.portable:
                command[1:] = [str(ROOT / "tools/benchmark/programs" / f"{program.module}.py")]
            with log.open("w") as output:
                process = subprocess.Popen(
                    [*_isolation(), *command] if program.isolated else command,
                    cwd=scratch,
                    env=self._environment(Path(scratch), program.checkout)
                    | (KEEP_FREED_MEMORY if program.tuned_malloc else {})
                    | {VARIABLE: json.dumps(job | {"answer": str(answer)})},
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
            try:
                ending = process.wait(LIMIT_S) and f"exit status {process.returncode}"
            except subprocess.TimeoutExpired:
                ending = f"no end within {LIMIT_S} s"
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
            if ending or not answer.exists():
                raise Failed(f"{ending or 'no answer'}:\n{log.read_text(errors='replace')[-1500:]}")
            figures: Figures = json.loads(answer.read_text())
            if program.weighed:
                if not (files := list(Path(scratch).glob(program.weighed))):
                    raise Failed(f"it wrote no {program.weighed}")
                figures["megabytes"] = sum(file.stat().st_size for file in files) / 1e6
        if not figures["arrived"] or (figures["arrived"] != figures["sent"] and not program.lossy):
            raise Failed(f"{figures['arrived']} of {figures['sent']} arrived")
        return figures

    def _environment(self, home: Path, checkout: Path) -> dict[str, str]:
        # With this file in its home, Ray does not ask a cloud's metadata service where it is.
        (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        own = {name: str(home) for name in ("HOME", "RAY_TMPDIR", "YOLO_CONFIG_DIR", "XDG_CONFIG_HOME")}
        inherited = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
        return (
            inherited
            | ENVIRONMENT
            | own
            | {"PYTHONPATH": str(checkout), "XDG_CACHE_HOME": str(self.cache_folder)}
        )


def _isolation() -> tuple[str, ...]:
    return next((way for way in (_AS_ROOT, _AS_USER) if _succeeds(*way, "true")), ())


@cache
def _succeeds(*command: str) -> bool:
    try:
        return subprocess.run(command, capture_output=True).returncode == 0
    except OSError:
        return False
