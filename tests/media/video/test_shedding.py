"""A camera's thread on a simulated clock, where decoding takes as long as the test says."""

import contextlib
from types import SimpleNamespace

import pytest

from flowdet.media.video import camera_thread
from flowdet.media.video.reader import VideoInput, VideoOptions
from tests.media.films import encode, number_of, numbered
from tests.media.pictures import listening

FRAMES, PERIOD_S, KEY_EVERY = 500, 0.04, 25


@pytest.fixture(scope="module")
def sent(tmp_path_factory):
    pictures = [numbered((64, 64, 3), number % 64) for number in range(FRAMES)]
    coding = {"g": str(KEY_EVERY), "bf": "0", "qmax": "2", "sc_threshold": "0"}
    return str(encode(tmp_path_factory.mktemp("sent") / "a.mp4", pictures, **coding))


def read(sent, monkeypatch, decoding_s, delay_s=lambda stamp: 0):
    """Gives the frames' numbers with how late they came, how many packets were kept, and the counts."""
    clock, shown, kept = SimpleNamespace(now=0.0), {}, []
    monkeypatch.setattr(camera_thread, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def arriving(video):
        for packet in video.container.demux():
            if (stamp := camera_thread.stamp_of(packet)) is not None:
                clock.now = max(clock.now, stamp + delay_s(stamp))
                yield packet

    def deliver(port, taken, decoded):
        number = round(decoded.frame.time / PERIOD_S)
        assert number_of(decoded.frame.to_ndarray(format="bgr24")) == number % 64
        shown[number] = clock.now - decoded.frame.time
        clock.now += decoding_s(decoded.frame.time)

    options = VideoOptions("rgb", footage={"rgb": SimpleNamespace(add_packet=lambda *one: kept.append(one))})
    camera = camera_thread.CameraThread("rgb", sent, options, deliver)
    camera._packets = arriving
    with listening() as heard, contextlib.closing(VideoInput("rgb", sent, options, live=True)) as video:
        camera._read_stream(video)
    return shown, len(kept), heard.counts


@pytest.mark.parametrize("overload", [1.2, 3, 20])
def test_a_slow_decoder_skips_to_key_frames_and_the_footage_has_all(sent, monkeypatch, overload):
    shown, kept, counts = read(sent, monkeypatch, lambda stamp: overload * PERIOD_S * (1 < stamp < 15))
    assert kept == FRAMES and counts["undecoded rgb"] == FRAMES - 1 - len(shown) > 0
    assert all(number % KEY_EVERY == 0 for number in list(shown)[1:] if number - 1 not in shown)
    assert max(shown.values()) < 2
    assert len([number for number in shown if 25 < number < 375]) > 0.4 * 350 / overload
    assert shown.keys() >= set(range(450, FRAMES))


@pytest.mark.parametrize("delay_s", [lambda at: 1.5 * (at > 5), lambda at: (6.5 - at) * (5 < at < 6.5)])
def test_a_hiccup_of_the_network_costs_no_frame(sent, monkeypatch, delay_s):
    shown, _, counts = read(sent, monkeypatch, lambda _: 0.2 * PERIOD_S, delay_s)
    assert len(shown) == FRAMES - 1 and not counts["undecoded rgb"]


def test_a_network_that_is_too_slow_is_reconnected(sent, monkeypatch):
    with pytest.raises(ValueError, match="ever later"):
        read(sent, monkeypatch, lambda _: 0.001, lambda stamp: stamp / 2)
