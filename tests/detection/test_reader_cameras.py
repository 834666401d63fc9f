"""Against a real RTSP server and a small MJPEG one, both on loopback."""

import contextlib
import errno
import functools
import http.server
import itertools
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import av
import cv2
import numpy as np
import pytest

from flowdet import FlowdetError
from flowdet.media.video.camera_thread import CameraThread
from flowdet.media.video.cameras import Cameras
from flowdet.media.video.reader import VideoInput, VideoOptions
from tests.media.films import Server, encode, ffmpeg, film, number_of, numbered, pulled, wait_for
from tests.media.pictures import listening, picture, reader
from tests.support import FLOWDET, read_lines, read_report


@pytest.fixture
def server(tmp_path):
    server = Server(tmp_path)
    try:
        server.start()
        yield server
    finally:
        server.stop()


@contextlib.contextmanager
def watching(paths, **options):
    """Gives `until(condition)`, which reads frames until that holds of those read so far, and the notes."""
    node = reader(paths, **options)
    assert node.live and node.items() is None
    with listening() as heard, contextlib.closing(pulled(node)) as frames:

        def until(condition):
            seen, deadline = [], time.monotonic() + 60
            while not condition(seen):
                assert time.monotonic() < deadline, heard.text
                seen += filter(None, [next(frames)])
            return seen

        yield until, heard


def test_a_30_hz_and_a_9_hz_camera_pair_and_one_may_fall_silent(server):
    server.camera("rgb")
    thermal = server.camera("ir", 9, "32x24")
    paths = {"rgb": server.url("rgb"), "ir": server.url("ir")}
    with watching(paths, silence_s=1) as (until, heard):
        seen = until(lambda seen: len(seen) == 18)
        assert np.median(np.diff([frame.time for frame, _ in seen])) == pytest.approx(1 / 9, abs=0.03)
        assert abs(seen[-1][0].time - time.time()) < 60 and seen[-1][1]["ir"].shape == (48, 64)
        assert heard.counts["unmatched rgb"] > 18
        heard.notes.clear()
        thermal.send_signal(signal.SIGSTOP)
        until(lambda _: "is silent" in heard.text)
    silence = next(note for note in heard.notes if "is silent" in note)
    assert 'camera "ir" of "gate"' in silence and "gate.carry_on=true" in silence

    with watching(paths, silence_s=1, carry_on=True) as (until, heard):
        _, outputs = until(len)[0]
        assert outputs["rgb"].any() and not outputs["ir"].any() and heard.counts["blank ir"]
        thermal.send_signal(signal.SIGCONT)
        until(lambda seen: seen and seen[-1][1]["ir"].any())


def film_the_clock(url, rate, stop):
    """A camera whose pictures show when they were taken, in hundredths of a second."""
    with av.open(url, "w", format="rtsp", options={"rtsp_transport": "tcp"}) as output:
        stream = output.add_stream("libx264", rate, {"tune": "zerolatency", "g": "5"}, width=64, height=48)
        start = time.monotonic()
        for due in itertools.count(start, 1 / rate):
            if stop.wait(due - time.monotonic()):
                return
            output.mux(
                stream.encode(
                    av.VideoFrame.from_ndarray(numbered((48, 64, 3), round(due * 100) % 64), "bgr24")
                )
            )


def test_the_frames_of_a_pair_show_the_same_moment(server):
    rates, stop = {"rgb": 30, "ir": 5}, threading.Event()
    with ThreadPoolExecutor() as pool:
        try:
            for port, rate in rates.items():
                pool.submit(film_the_clock, server.url(port), rate, stop)
            with watching({port: server.url(port) for port in rates}) as (until, _):
                seen = until(lambda seen: len(seen) == 9)
        finally:
            stop.set()
    apart = [(number_of(pair["rgb"]) - number_of(pair["ir"]) + 32) % 64 - 32 for _, pair in seen]
    assert abs(np.median(apart)) <= 5, "a whole period of the slow camera is 20"


def test_a_run_outlives_its_server_and_never_shows_the_password(server, tmp_path):
    def widths():
        lines = results.read_text().split("\n")[:-1] if results.exists() else []
        return {width for width in (64, 96) if sum(f'"width": {width},' in line for line in lines) > 3}

    results = tmp_path / "run/detections.jsonl"
    server.camera("a", 10)
    command = [*FLOWDET, "run", "single", f"source={server.url('a')}", "size=64", "--out", results.parent]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as run:
        try:
            wait_for(widths)
            server.stop()
            server.start()
            server.camera("a", 10, "96x64")
            wait_for(lambda: widths() == {64, 96})
        finally:
            run.send_signal(signal.SIGINT)
        output = run.communicate(timeout=60)[0]
    report, lines = read_report(results.parent), read_lines(results)
    assert run.returncode == 130 and report["nodes"]["read"]["counts"]["reconnects"] >= 1
    assert "was lost" in output and "is back, at 96x64" in output
    assert report["frames"]["done"] == len(lines) and (np.diff([line["time"] for line in lines]) > 0).all()
    files = [path for path in results.parent.rglob("*") if path.is_file()]
    assert server.PASSWORD not in output + str(files)
    assert not [path for path in files if server.PASSWORD.encode() in path.read_bytes()]


def test_a_camera_that_never_answers_stops_the_run_with_the_reason(server):
    with (
        pytest.raises(
            FlowdetError,
            match=r'"image" of "gate" \(rtsp://me:\*\*\*@.* no frame for 3 s: .*(401|Unauthorized)',
        ) as caught,
        watching({"image": server.url("a", "mistyped")}, connect_s=3) as (until, heard),
    ):
        until(len)
    assert "mistyped" not in heard.text + str(caught.value)


@contextlib.contextmanager
def serving(handler):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class VideoStalls(http.server.BaseHTTPRequestHandler):
    """Sends sound for ever, and pictures for the first second."""

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        muxing = {"max_interleave_delta": "1", "flush_packets": "1", "pes_payload_size": "0"}
        with (
            contextlib.suppress(OSError),
            av.open(self.wfile, "w", "mpegts", container_options=muxing) as out,
        ):
            video = out.add_stream("libx264", 25, {"tune": "zerolatency", "g": "5"}, width=64, height=48)
            audio = out.add_stream("mp2", 48000)
            for tick in itertools.count():
                sound = av.AudioFrame.from_ndarray(np.zeros((1, 3840), np.int16), "s16", "stereo")
                sound.sample_rate = 48000
                out.mux(audio.encode(sound))
                if tick < 25:
                    out.mux(video.encode(av.VideoFrame.from_ndarray(picture(), "bgr24")))
                time.sleep(0.04)


def test_a_camera_whose_video_stalls_is_reconnected_though_its_audio_goes_on():
    with serving(VideoStalls) as address, watching({"image": address}, silence_s=0.7) as (until, heard):
        until(lambda _: "was lost: it sent no video for 0.7 s" in heard.text)
        assert until(lambda seen: seen and "is back" in heard.text)[-1][1]["image"].shape == (48, 64, 3)


def test_hls_keeps_every_frame_and_plays_none_twice(tmp_path, monkeypatch):
    monkeypatch.setattr("flowdet.media.video.reader.SEGMENT_S", 2)
    monkeypatch.setattr("flowdet.media.video.cameras._STALE_S", 0.7)  # the machine may be busy
    film(tmp_path / "a.mp4", 60, 20)
    ffmpeg(tmp_path, "-i a.mp4 -bf 0 -g 20 -sc_threshold 0 -f segment -segment_time 1 %d.ts")
    head = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXT-X-MEDIA-SEQUENCE:0\n"

    def publish(segments):
        (tmp_path / "next").write_text(head + "".join(f"#EXTINF:1,\n{n}.ts\n" for n in range(segments)))
        (tmp_path / "next").rename(tmp_path / "live.m3u8")

    publish(2)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with (
        serving(handler) as address,
        watching({"image": f"{address}/live.m3u8"}, silence_s=0.2) as (until, heard),
    ):
        seen = until(lambda _: "was lost" in heard.text)  # the playlist stands still
        publish(3)
        seen += until(lambda more: len(seen) + len(more) >= 55)
    found = [number_of(outputs["image"]) for _, outputs in seen]
    assert found[:36] == list(range(36)) and found == sorted(set(found)) and not heard.counts["overrun"]
    assert np.median(np.diff([frame.time for frame, _ in seen])) == pytest.approx(0.05, abs=0.001)


def test_a_device_that_stops_giving_frames_is_reopened(tmp_path, monkeypatch):
    """A file stands in for the device. Like one that is read without blocking, it answers EAGAIN."""
    clip, really_open, opened = film(tmp_path / "a.avi", 3, codec="mjpeg"), av.open, []

    class Device:
        def __init__(self, _, format, options, **__):
            opened.append((format, options["fflags"]))
            self._file = really_open(str(clip))
            self._packets = itertools.islice(self._file.demux(), 3)
            self.format, self.streams, self.close = self._file.format, self._file.streams, self._file.close

        def demux(self):
            yield from itertools.islice(self._packets, 1)
            raise av.BlockingIOError(errno.EAGAIN, "try again")

    with really_open(str(clip), options={"fflags": "+4"}) as file:
        assert file.flags & av.container.Flags.non_block.value
    monkeypatch.setattr(av, "open", Device)
    with listening() as heard:
        options = VideoOptions("image", silence_s=0.2)
        with contextlib.closing(Cameras({"image": "/dev/video987"}, options).framesets()) as framesets:
            wait_for(lambda: [next(framesets)] and heard.counts["reconnects"])
    assert opened[0] == ("v4l2", "+4") and "it sent no video for 0.2 s" in heard.text


class Mjpeg(http.server.BaseHTTPRequestHandler):
    """Sends ten frames, and hangs up."""

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        data = cv2.imencode(".jpg", picture())[1].tobytes()
        with contextlib.suppress(OSError):
            for _ in range(10):
                self.wfile.write(
                    b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n"
                    % (len(data), data)
                )
                time.sleep(0.02)


def test_an_http_camera_is_reconnected_until_it_is_given_up():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Mjpeg) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        with watching({"image": f"http://127.0.0.1:{server.server_port}/video"}, give_up_s=1.5) as (
            until,
            heard,
        ):
            seen = until(lambda seen: len(seen) > 12)
            assert (
                heard.counts["reconnects"] and np.abs(seen[0][1]["image"].astype(int) - picture()).mean() < 6
            )
            server.shutdown()
            with pytest.raises(FlowdetError, match="give_up_s"):
                until(lambda _: False)


@pytest.mark.parametrize("codec", ["mpeg4", "mpeg2video", "libx264", "libx265"])
def test_a_camera_that_is_joined_between_key_frames_gives_only_whole_pictures(tmp_path, codec):
    pictures = [numbered((64, 64, 3), number) for number in range(30)]
    place = str(encode(tmp_path / "sent.mp4", pictures, codec, g="10", bf="0", qmax="2"))
    camera = CameraThread("image", place, VideoOptions("image"), None)
    with contextlib.closing(VideoInput("image", place, VideoOptions("image"), live=True)) as video:
        packets = list(video.container.demux())[3:]
        frames = [decoded.frame for packet in packets for decoded in camera._decode(video, packet)]
    shown = [number_of(frame.to_ndarray(format="bgr24")) for frame in frames]
    assert len(shown) >= 15 and shown == [*range(30 - len(shown), 30)]
