"""The path of Windows and macOS, taken on any system: crashes, kills, and who can reach a run."""

import contextlib
import itertools
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import zmq
from zmq.utils.monitor import recv_monitor_message

import flowdet
from flowdet.engine.memory.arena import CHUNK, Arena
from flowdet.engine.memory.pool import Pool
from flowdet.platform.endpoint import Endpoint, new_address, new_keys, socket_pair
from flowdet.platform.shared_memory import create_shared_memory, open_shared_memory
from tests.runs import Running, chain, node, saved, until, values
from tests.support import cli, linux_only, read_report


@pytest.fixture(autouse=True)
def portable(monkeypatch):
    monkeypatch.setenv("FLOWDET_PORTABLE", "1")


def test_workers_crash_die_and_hang_and_the_result_is_exact(tmp_path):
    total = node("Total", how="segfault", at=[7])
    graph = chain(node("Listed", at=[4]), total, node("Log", how="hang", at=[9], timeout_s=2))
    report = flowdet.run(graph, out=tmp_path)
    assert values(tmp_path) == list(itertools.accumulate(range(20)))
    assert all(entry["restarts"] for entry in report["nodes"].values())
    fault = "an access violation" if sys.platform == "win32" else "a segmentation fault"
    assert any(fault in note for note in report["notes"])


def holds_a_child(frame, image, *, pid_file: str):
    if frame.index == 5 and not os.path.exists(pid_file):
        child = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(600)"])
        Path(pid_file).write_text(str(child.pid))
        child.wait()
    return image


def segments_of(processes):
    """Only Linux has them where they can be seen."""
    maps = (one.memory_maps() for one in processes if sys.platform == "linux")
    return {Path(one.path) for one in itertools.chain(*maps) if one.path.startswith("/dev/shm/flowdet")}


def has_ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.parametrize("victim", ["supervisor", "launcher"])
def test_a_kill_leaves_nothing_behind_and_the_run_resumes(tmp_path, victim):
    pid_file, out = tmp_path / "pid", tmp_path / "out"
    holder = {"type": f"{__file__}:holds_a_child", "options": {"pid_file": str(pid_file)}}
    graph = saved(tmp_path, chain(node("Listed"), holder, node("Log")))
    with Running(graph, "--out", out) as run:
        until(lambda: pid_file.exists() and pid_file.read_text(), 170)
        child = psutil.Process(int(pid_file.read_text()))
        launcher, supervisor = child.parents()[1:3]
        family = supervisor.children(recursive=True)
        segments = segments_of(family)
        assert len(segments) == 2 * (sys.platform == "linux")
        {"supervisor": supervisor, "launcher": launcher}[victim].kill()
        _, err = run.communicate(timeout=120)
        until(lambda: all(map(has_ended, family)))
    assert not any(map(Path.exists, segments))
    if victim == "launcher":
        assert "the process that starts the workers" in err
        assert read_report(out)["status"] == "stopped"
    cli("run", graph, "--out", out, "--resume", "--executor", "inline")
    assert values(out) == list(range(20))


@linux_only
def test_a_run_listens_on_loopback_and_shows_no_secret(monkeypatch):
    keys = new_keys()
    monkeypatch.setattr("flowdet.engine.workers.launcher.new_keys", lambda: keys)
    nodes = {"add": node("Add", "feed.image")}
    with flowdet.Pipeline({"nodes": nodes}, inputs=["image"], results=["add"]) as pipeline:
        assert (pipeline.submit(image=np.ones((64, 64), np.int32)).result()["image"] == 1).all()
        launcher = max(psutil.Process().children(), key=psutil.Process.create_time)
        family = [launcher, *launcher.children()]
        shown = [text for one in family for text in (*one.cmdline(), *one.environ().values())]
        assert not [text for text in shown for key in keys if key in text]
        assert {path.stat().st_mode & 0o777 for path in segments_of(family)} == {0o600}
        assert {link.raddr.ip for one in family for link in one.net_connections("tcp")} == {"127.0.0.1"}


def test_only_a_holder_of_the_keys_gets_through_the_handshake():
    outcomes = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED
    with zmq.Context() as context, context.socket(zmq.ROUTER) as router:
        ours = Endpoint(new_address(), new_keys()).bind(router)
        assert ours.address.startswith("tcp://127.0.0.1:")
        for name, keys in {"no keys": [], "other keys": new_keys(), "ours": ours.keys}.items():
            with context.socket(zmq.DEALER) as peer, peer.get_monitor_socket(outcomes) as events:
                peer.linger = 60_000 if name == "ours" else 0
                Endpoint(ours.address, keys).connect(peer)
                peer.send_string(name)
                event = recv_monitor_message(events)["event"]
                peer.disable_monitor()
            assert (event == zmq.EVENT_HANDSHAKE_SUCCEEDED) == (name == "ours")
        assert router.recv_multipart()[1] == b"ours"


def test_a_socket_pair_whose_port_was_reached_by_another_first_is_refused(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as port, contextlib.ExitStack() as held:
        first, ours = (held.enter_context(socket.create_connection(port.getsockname())) for _ in range(2))
        accepted = held.enter_context(port.accept()[0])
        monkeypatch.setattr(socket, "socketpair", iter([(accepted, first), (accepted, ours)]).__next__)
        assert socket_pair() == (accepted, first)
        with pytest.raises(ConnectionError, match="another program"):
            socket_pair()


def test_named_memory_grows_by_segments_that_another_holder_reads_and_removes():
    memory = create_shared_memory()
    other = open_shared_memory(memory.handle)
    with contextlib.closing(memory):
        pool = Pool(1 << 30, writer := Arena(memory))
        buffers = [pool.take(nbytes) for nbytes in (5000, CHUNK + 1, 5000)]
        for mark, buffer in enumerate(buffers, 1):
            mapping, start = writer.locate(buffer, writable=True)
            mapping[start + 4999] = mark
        views = [Arena(other).locate(buffer, writable=False) for buffer in buffers]
        assert [mapping[start + 4999] for mapping, start in views] == [1, 2, 3]
        with pytest.raises(TypeError, match="readonly"):
            views[0][0][0] = 1
        segments = segments_of([psutil.Process()])
        other.close()
        assert not any(map(Path.exists, segments))
        assert views[1][0][views[1][1] + 4999] == 2
