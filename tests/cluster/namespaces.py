"""Machines for tests: network, process and mount namespaces, joined by veth, with no route out."""

import contextlib
import json
import os
import secrets
import subprocess
import sys
import time
from pathlib import Path

import psutil

from tests.support import lacking, need_program

RAY = str(Path(sys.executable).with_name("ray"))
HEAD, PORT = "10.77.0.1", 6379
# Each of these keeps Ray from looking outside, which it could not reach from here anyway.
QUIET_RAY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DATA_USAGE_DISABLED": "1",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}
# Ray then gives a machine up after about four seconds, in place of twenty.
QUICK_DEATH = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 500,
    "health_check_timeout_ms": 5000,
    "health_check_failure_threshold": 6,
}
_OWN = ["--net", "--pid", "--fork", "--kill-child", "--mount-proc"]


def _privileged():
    need_program("unshare"), need_program("nsenter")
    for as_user in (False, True):
        if not subprocess.run(["unshare", *["-r"] * as_user, *_OWN, "true"], capture_output=True).returncode:
            return not as_user
    return lacking("needs root, or user namespaces, to make network namespaces")


class Machine:
    """Killing its first process ends all the others at once, as pulling the plug would."""

    def __init__(self, folder, beside=None, hidden=()):
        """`hidden` folders are empty on this machine."""
        self.as_user = beside.as_user if beside else not _privileged()
        self.token = beside.token if beside else secrets.token_hex(16)
        self.started = []
        folder.mkdir()
        (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        self.environment = inherited | QUIET_RAY | {"HOME": str(folder), "RAY_AUTH_TOKEN": self.token}
        self.environment["RAY_worker_niceness"] = "0"  # or other tests would starve its workers
        self.environment |= {"RAY_TMPDIR": "/dev/shm", "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
        enter = beside.entering("--net") if beside else []
        own_user = ["-r"] * (self.as_user and not beside)
        # The shell is the namespace's init, so orphans are reaped. It ends when this process does.
        command = [
            *enter,
            "unshare",
            *own_user,
            *_OWN,
            "sh",
            "-c",
            "echo; cat >/dev/null; exit",
        ]
        self.holder = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        with self.holder.stdout as said:
            said.readline()
        self.init = psutil.Process(self.holder.pid).children()[0]
        self.run("ip", "link", "set", "lo", "up")
        for path in ("/dev/shm", *hidden):
            self.run("mount", "-t", "tmpfs", "tmpfs", path)

    def entering(self, *kinds):
        user = ["--user", "--preserve-credentials"] * self.as_user
        return ["nsenter", "--target", str(self.init.pid), *user, *kinds]

    def start(self, *command, cwd="/", env=None):
        inside = [*self.entering("--net", "--pid", "--mount"), "env", "-C", cwd, *command]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.started.append(
            subprocess.Popen([*map(str, inside)], env=self.environment | (env or {}), **streams)
        )
        return self.started[-1]

    def run(self, *command, status=0, **keywords):
        return finished(self.start(*command, **keywords), status)

    def link(self, number, address, other=None):
        """Adds a port to this machine's bridge, with `other` on its far end."""
        ip = [*self.entering("--net"), "ip"]
        if other is None:
            self.run("ip", "link", "add", "eth0", "type", "bridge")
            self.run("ip", "link", "set", "eth0", "address", "02:00:00:00:00:01")
        else:
            pair = ["type", "veth", "peer", "name", "eth0", "netns", str(other.init.pid)]
            subprocess.run([*ip, "link", "add", f"to{number}", *pair], check=True, env=self.environment)
            self.run("ip", "link", "set", f"to{number}", "master", "eth0", "up")
        (other or self).run("sh", "-c", f"ip address add {address}/24 dev eth0 && ip link set eth0 up")

    def start_ray(self, address, *options):
        self.address = address
        resources = ["--num-cpus=1", "--num-gpus=0", "--resources", '{"TPU": 0}']
        own = [f"--node-ip-address={address}", f"--object-store-memory={100 << 20}", "--disable-usage-stats"]
        self.run(
            "sh",
            "-c",
            '"$@" >"$HOME/log" 2>&1 || ! cat "$HOME/log"',
            "sh",
            RAY,
            "start",
            *own,
            *resources,
            *options,
        )

    def received_bytes(self):
        return json.loads(self.run("ip", "-j", "-s", "link", "show", "eth0").stdout)[0]["stats64"]["rx"][
            "bytes"
        ]

    def processes(self):
        return [one for one in self.init.children(recursive=True) if one.name() != "cat"]

    def end_commands(self):
        """So that a test that fails does not keep the cluster's CPUs from the next."""
        for process in self.started:
            if process.poll() is None:
                for command in psutil.Process(process.pid).children():
                    command.kill()
                process.communicate()

    def kill(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            self.init.kill()
        self.holder.stdin.close()
        self.holder.wait()


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.head = Machine(folder / "head")
        self.machines = [self.head]

    def start_head(self):
        self.head.link(1, HEAD)
        config = f"--system-config={json.dumps(QUICK_DEATH)}"
        self.head.start_ray(HEAD, "--head", f"--port={PORT}", "--include-dashboard=false", config)
        self.head.environment["RAY_ADDRESS"] = f"{HEAD}:{PORT}"

    def add(self, hidden):
        number = len(self.machines) + 1
        self.machines.append(machine := Machine(self.folder / f"machine{number}", self.head, hidden))
        self.head.link(number, f"10.77.0.{number}", machine)
        # Ray joins no head otherwise. It is given its address, so it has no need to look for one.
        machine.environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1"
        machine.start_ray(f"10.77.0.{number}", f"--address={HEAD}:{PORT}")
        return machine

    def close(self):
        for machine in reversed(self.machines):
            machine.kill()


def finished(process, status=0):
    stdout, stderr = process.communicate(timeout=170)
    assert process.returncode == status, f"exit {process.returncode}\n{stdout}\n{stderr}"
    return subprocess.CompletedProcess(process.args, status, stdout, stderr)


def wait_until(condition, process):
    deadline = time.monotonic() + 170
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.02)
