import pytest
import zmq

from flowdet import FlowdetError, Frame, OptionError
from flowdet.detection.publish import Publish
from tests.media.films import free_port
from tests.media.pictures import detections


def opened(address, **options):
    node = Publish(address=address, **options)
    node.preflight()
    node.setup()
    return node


@pytest.fixture
def subscriber():
    with zmq.Context() as context, context.socket(zmq.SUB) as socket:
        socket.subscribe("")
        socket.rcvtimeo, socket.linger = 30_000, 0
        yield socket


def test_a_subscriber_gets_every_frame_in_order(subscriber):
    subscriber.connect(f"tcp://127.0.0.1:{(port := free_port())}")
    node = opened(str(port), wait_s=30)
    for index in range(20):
        node.process(Frame("read", index, "a", 1.5), detections(1, track=[4]), {"width": 8, "height": 6})
    node.close()
    messages = [subscriber.recv_json() for _ in range(20)]
    assert [message["index"] for message in messages] == list(range(20))
    assert messages[0].items() >= {"version": 1, "name": "a", "time": 1.5, "width": 8}.items()
    assert messages[0]["detections"] == [
        {"box": [10, 20, 30, 40], "score": 0.9, "class": 0, "label": "person", "track": 4}
    ]


def test_a_subscriber_that_never_reads_holds_nothing_up(subscriber, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    node = opened("ipc://feed", wait_s=30)
    subscriber.connect("ipc://feed")
    assert (tmp_path / "feed").stat().st_mode & 0o077 == 0
    for index in range(4000):
        node.process(Frame(index=index, name="x" * 2000), detections(0))
    assert subscriber.recv_json()["index"] == 0
    subscriber.close()
    node.close()
    assert not (tmp_path / "feed").exists()


def test_an_address_that_will_not_do_is_named(tmp_path):
    with pytest.raises(OptionError, match="tcp://HOST:PORT"):
        opened("here")
    first = opened(address := str(free_port()))
    (tmp_path / "mine").write_text("kept")
    for taken in (address, f"ipc://{tmp_path}/mine"):
        with pytest.raises(FlowdetError, match="already in use"):
            opened(taken)
    first.close()
    assert (tmp_path / "mine").read_text() == "kept"
