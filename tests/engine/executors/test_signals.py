"""The real command under signals, kills and cramped machines."""

import os
import signal
import stat
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from tests.runs import Running, chain, node, saved, until, values
from tests.support import cli, lacking, need_program, read_lines, read_report


@pytest.fixture
def short_tmp():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


@pytest.fixture
def gated(tmp_path):
    return saved(tmp_path, chain(node("Listed", count=10_000), node("Gate"), node("Log"))), tmp_path / "out"


@pytest.mark.parametrize("executor", ["process", "inline"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_first_signal_drains_what_is_in_flight(gated, number, executor):
    graph, out = gated
    with Running(graph, "--out", out, "--executor", executor) as run:
        until((out / "holding").exists)
        os.killpg(run.pid, number)  # as a terminal sends it
        (out / "open").touch()
        assert "Traceback" not in run.finish(128 + number)
    frames = read_report(out)["frames"]
    assert 5 < frames["read"] == frames["done"] < 10_000
    assert values(out) == list(range(frames["done"]))


@pytest.mark.parametrize("executor", ["process", "inline"])
def test_the_second_signal_stops_at_once_and_counts_what_it_cut_off(gated, executor):
    graph, out = gated
    with Running(graph, "--out", out, "--executor", executor) as run:
        until(lambda: (out / "holding").exists() and len(values(out)) >= 4)
        run.send_signal(signal.SIGINT)
        time.sleep(0.3)  # two at once would arrive as one
        run.send_signal(signal.SIGINT)
        assert "Traceback" not in run.finish(130)
    frames = read_report(out)["frames"]
    assert frames["dropped"] > 0
    assert values(out) == list(range(frames["done"]))


@pytest.mark.parametrize("moment", ["importing", "forking", "running"])
def test_nothing_outlives_a_killed_supervisor(gated, short_tmp, moment):
    graph, out = gated
    with Running(graph, "--out", out, env={"TMPDIR": str(short_tmp)}) as run:
        moments = {
            "importing": lambda: len(run.processes()) > 1,
            "forking": lambda: any(short_tmp.iterdir()),
            "running": (out / "holding").exists,
        }
        until(moments[moment])
        os.killpg(run.pid, signal.SIGKILL)
        run.finish(-signal.SIGKILL)
    assert not list(short_tmp.glob("flowdet*"))


def test_a_run_under_nohup_goes_on_after_a_hangup(gated):
    graph, out = gated
    with Running(graph, "--out", out, "--frames", 100, prefix=[need_program("nohup")]) as run:
        until((out / "holding").exists)
        for pid in run.processes():
            os.kill(pid, signal.SIGHUP)
        (out / "open").touch()
        assert "replaced" not in run.finish(0)
    assert values(out) == list(range(100))


def test_a_terminal_that_closes_drains_the_run(gated):
    graph, out = gated
    ours, theirs = os.openpty()
    with Running(graph, "--out", out, stderr=theirs, env={"TERM": "xterm"}) as run:
        os.close(theirs)
        until(lambda: b"frames" in os.read(ours, 4096))  # the progress bar
        os.close(ours)
        for _ in ("from the shell", "from the kernel"):
            run.send_signal(signal.SIGHUP)
            time.sleep(0.3)
        (out / "open").touch()
        run.finish(128 + signal.SIGHUP)
    frames = read_report(out)["frames"]
    assert 5 < frames["read"] == frames["done"] == len(values(out))


def test_a_killed_fork_server_takes_its_workers_along_and_the_run_says_so(gated, short_tmp):
    graph, out = gated
    with Running(graph, "--out", out, env={"TMPDIR": str(short_tmp)}) as run:
        until((out / "holding").exists)
        os.kill(run.named("flowdet-server")[0], signal.SIGKILL)
        assert "starts the workers was killed" in run.finish(1)
    assert read_report(out)["status"] == "stopped"
    assert not list(short_tmp.glob("flowdet*"))


def test_a_run_is_closed_to_others_and_forks_from_a_process_without_threads(gated, short_tmp):
    graph, out = gated
    with Running(graph, "--out", out, env={"TMPDIR": str(short_tmp)}) as run:
        until((out / "holding").exists)
        (folder,) = short_tmp.glob("flowdet*")
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
        (server,) = run.named("flowdet-server")
        assert len(os.listdir(f"/proc/{server}/task")) == 1
        assert b"ORT_DISABLE_TELEMETRY=1" in Path(f"/proc/{server}/environ").read_bytes()
        held = {
            fd: os.readlink(fd)
            for pid in run.processes()
            for fd in Path(f"/proc/{pid}/fd").glob("*")
            if fd.exists()
        }
        modes = {stat.S_IMODE(fd.stat().st_mode) for fd, target in held.items() if "memfd:" in target}
        assert modes == {0o600}
        tables = [
            path for name in ("tcp", "tcp6", "udp", "udp6") if (path := Path("/proc/net", name)).exists()
        ]
        on_network = {
            f"socket:[{line.split()[9]}]" for table in tables for line in table.read_text().splitlines()[1:]
        }
        assert not on_network & set(held.values())
        assert "another run is using" in cli("run", graph, "--out", out, "--resume", status=2).stderr


def test_a_clean_run_under_a_long_tmpdir_prints_only_what_its_nodes_do(tmp_path):
    long = tmp_path / ("x" * 120)
    long.mkdir()
    graph = saved(tmp_path, chain(node("Ramp", count=3), node("Say")))
    result = cli("run", graph, "--out", tmp_path / "out", "--quiet", env=os.environ | {"TMPDIR": str(long)})
    assert (result.stdout, result.stderr) == ("0 0 0.0\n1 1 1.0\n2 2 2.0\n", "")


def test_one_allowed_cpu_means_one_replica_and_one_thread(tmp_path):
    graph = saved(
        tmp_path, chain(node("Ramp"), node("Add", jitter_ms=40, replicas="auto"), node("Facts"), node("Log"))
    )
    cpu = min(os.sched_getaffinity(0))
    with Running(graph, "--out", tmp_path / "out", prefix=[need_program("taskset"), "-c", str(cpu)]) as run:
        run.finish(0)
    report = read_report(tmp_path / "out")
    assert (report["cores"], report["nodes"]["n1"]["replicas"], report["frames"]["done"]) == (1, 1, 20)
    assert {row["threads"] for row in read_lines(tmp_path / "out" / "n2.jsonl")} == {1}


def with_small_disk(folder, size, then="true"):
    """A prefix that runs a command in a mount namespace of its own, with a small file system at `folder`."""
    prefix = [need_program("unshare"), "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode:
        lacking("needs a mount namespace")
    return [
        *prefix,
        "sh",
        "-c",
        f'mount -t tmpfs -o size={size} tmpfs "$0" && "$@"; s=$?; {then}; exit $s',
        str(folder),
    ]


def test_a_64_mb_dev_shm_does_not_limit_tensors(tmp_path):
    graph = saved(tmp_path, chain(node("Ramp", count=5, grow=1000), node("History"), node("Log")))
    with Running(graph, "--out", tmp_path / "out", prefix=with_small_disk("/dev/shm", "64m")) as run:
        run.finish(0)
    assert read_report(tmp_path / "out")["shared_memory_bytes"] > 100e6


def test_a_full_disk_is_one_clear_message(tmp_path):
    graph, disk = saved(tmp_path, chain(node("Listed", count=10**5), node("Log"))), tmp_path / "disk"
    disk.mkdir()
    with Running(
        graph,
        "--out",
        disk / "out",
        "--quiet",
        prefix=with_small_disk(disk, "64k", then=f"cp -r {disk}/out {tmp_path}"),
    ) as run:
        (line,) = run.finish(1).splitlines()
    assert "No space left on device" in line
    assert read_report(tmp_path / "out")["status"] == "stopped"
    cli("run", graph, "--out", tmp_path / "out", "--resume", "--frames", 2000)
    assert values(tmp_path / "out") == list(range(2000))


@pytest.fixture
def without_root():
    """A prefix that runs a command as nobody. It keeps the right to read, as Python may be in root's home."""
    if os.geteuid():
        return []
    ids = ["--reuid=65534", "--regid=65534", "--clear-groups"]
    return [need_program("setpriv"), *ids, "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]


def test_a_user_who_is_not_root_can_run_and_is_told_of_a_folder_that_cannot_be_written(
    short_tmp, without_root
):
    short_tmp.chmod(0o777)
    (short_tmp / "locked").mkdir(0o555)
    graph = saved(short_tmp, chain(node("Listed"), node("Add", at=[3]), node("Log")))
    with Running(graph, "--out", short_tmp / "out", prefix=without_root, cwd=short_tmp) as run:
        run.finish(0)
    assert values(short_tmp / "out") == list(range(20))
    assert (short_tmp / "out" / "report.json").stat().st_uid != 0
    with Running(graph, "--out", short_tmp / "locked" / "out", prefix=without_root, cwd=short_tmp) as run:
        (line,) = run.finish(2).splitlines()
    assert "Permission denied" in line


@pytest.mark.parametrize("sink", ["Say", "Log"])
def test_a_closed_stdout_is_one_clear_message_and_the_files_are_whole(tmp_path, sink):
    graph = saved(tmp_path, chain(node("Listed"), node(sink)))
    reading, writing = os.pipe()
    os.close(reading)
    with Running(graph, "--out", tmp_path / "out", stdout=writing) as run:
        os.close(writing)
        (line,) = (line for line in run.finish(1).splitlines() if "frames," not in line)
    assert "closed" in line
    assert read_report(tmp_path / "out")["frames"]["read"] > 0


def hoards(image) -> None:
    bytearray(64 << 30)


def test_too_little_memory_is_one_clear_message(tmp_path):
    graph = saved(tmp_path, chain(node("Listed"), {"type": f"{__file__}:hoards"}))
    limit = [need_program("prlimit"), f"--as={16 << 30}"]
    with Running(graph, "--out", tmp_path / "out", "--quiet", prefix=limit) as run:
        (line,) = run.finish(1).splitlines()
    assert 'node "log" failed on frame "item-0" (index 0): out of memory' in line
