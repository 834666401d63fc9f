"""From a camera's footage to clips, with the real camera source and no detector."""

import contextlib
import io
import itertools
import json
import os
import sys
import time

import av
import cv2
import numpy as np
import pytest

import flowdet
from flowdet import Frame
from flowdet.graph.load import load_plan
from flowdet.media.video.frames import DecodedFrame, FrameSet
from flowdet.node import frame_to_yield
from flowdet.nodes import Camera, Clips
from flowdet.site import clips as clips_module
from flowdet.site import footage
from flowdet.site.event_clips import own_mp4, stored_clips
from flowdet.site.excerpt import find_excerpt
from flowdet.site.scenes import Scene, Scenes
from tests.media.films import Server, encode, film, number_of, numbered, pulled, wait_for
from tests.media.pictures import listening

NOW = 1.8e9  # a camera's times are Unix times


def played(path):
    with av.open(io.BytesIO(path) if isinstance(path, bytes) else str(path)) as container:
        return [(frame.time, frame.to_ndarray(format="bgr24")) for frame in container.decode(video=0)]


def own_clip(run_folder, event_id, port="rgb"):
    """As the dashboard serves it, with the event's moment in it."""
    stored = stored_clips(run_folder, event_id)[port]
    return own_mp4(stored.path), stored.moment_s


def numbers_in(path):
    return [number_of(picture) for _, picture in played(path)]


@contextlib.contextmanager
def cutting(folder, **options):
    node = Clips(**options)
    node.out_dir = folder
    with listening() as heard:
        node.setup()
        try:
            yield node, heard
        finally:
            node.close()


def event(name, time):
    return {"id": name, "source": "gate", "time": time, "box": [4, 4, 30, 30], "label": "car", "track": 1}


def keep(folder, path, start=NOW, port="rgb"):
    """Puts a file's packets in the footage, as if a camera had sent them from that time on."""
    writer = footage.FootageWriter(footage.stem_of(folder, "gate", port), None)
    with av.open(str(path)) as container:
        origin = container.streams.video[0].start_time
        for packet in container.demux(video=0):
            if packet.size:
                stamp = float((packet.pts - origin) * packet.time_base)
                writer.add_packet(packet, start + stamp, stamp)


def pictures(count, size=(48, 64)):
    return [numbered((*size, 3), number % 64) for number in range(count)]


CODINGS = {
    "h264": {"g": "25", "bf": "0", "sc_threshold": "0"},
    "h264 with open groups": {"x264-params": "keyint=25:bframes=3:b-adapt=0:open-gop=1:scenecut=0"},
    "h265": {"codec": "libx265", "x265-params": "keyint=25:scenecut=0:log-level=none:pools=1"},
}


@pytest.mark.parametrize("container", ["ts", "mp4"])  # with start codes, and with lengths
@pytest.mark.parametrize("coding", CODINGS)
def test_a_clip_has_the_cameras_own_frames_from_a_key_frame(tmp_path, coding, container):
    sent = encode(tmp_path / f"sent.{container}", pictures(200), **CODINGS[coding])
    keep(tmp_path, sent)
    with cutting(tmp_path, before_s=1, after_s=2) as (node, heard):
        node.process(Frame("gate"), [event("a", NOW + 4.5)])
    original, clip = played(sent), played(tmp_path / "clips/a.mp4")
    assert 101 <= len(clip) <= 105 and heard.counts == {"clips": 1}  # from 3 s to 7 s
    for number, (shown_at, picture) in enumerate(clip):
        assert (picture == original[75 + number][1]).all() and shown_at == pytest.approx(
            number / 25, abs=1e-3
        )
    still = cv2.imread(str(tmp_path / "clips/a.jpg"))  # from the footage, as no picture came with the event
    assert still.shape == (48, 64, 3)


def room_of(paths):
    return sum({path.stat().st_ino: path.stat().st_size for path in paths}.values())


@pytest.mark.parametrize("coding", CODINGS)
def test_events_that_overlap_share_a_file_and_each_has_the_clip_of_a_lone_one(tmp_path, coding):
    sent = encode(tmp_path / "sent.ts", pictures(250), **CODINGS[coding])
    keep(tmp_path, sent)
    moments = {"a": 1.6, "twin": 1.8, "b": 2.4, "c": 4.2, "late": 3.2, "d": 6.8}
    downloads = set()
    for names in (["a", "twin"], ["b"], ["c", "late", "d"]):
        with cutting(tmp_path, before_s=1, after_s=1) as (node, _):
            node.process(Frame("gate"), [event(name, NOW + moments[name]) for name in names])
        with (tmp_path / "clips/a.mp4").open("ab") as file:
            file.write(b"\0\0\0\0free, as a kill leaves it")
        downloads.add(own_clip(tmp_path, "a"))
    assert len(downloads) == 1
    assert all((tmp_path / f"clips/{name}.mp4").samefile(tmp_path / "clips/a.mp4") for name in moments)
    shared, original = played(tmp_path / "clips/d.mp4"), played(sent)
    for number, (shown_at, picture) in enumerate(shared[:201]):
        assert (picture == original[number][1]).all()
        assert shown_at - shared[0][0] == pytest.approx(number / 25, abs=1e-3)
    segments = footage.segments(footage.stem_of(tmp_path, "gate", "rgb"))
    for name, at in moments.items():
        alone = played(find_excerpt(segments, NOW + at // 1 - 1, NOW + at, NOW + at // 1 + 2).mp4())
        mp4, moment_s = own_clip(tmp_path, name, "rgb")
        for (shown_at, picture), (alone_at, expected) in zip(played(mp4), alone, strict=True):
            assert shown_at == alone_at and (picture == expected).all()
        assert moment_s == pytest.approx(at % 1 + 1, abs=1e-3)
    assert (list(stored_clips(tmp_path, "a")), stored_clips(tmp_path, "unknown")) == (["rgb"], {})


def test_a_scene_that_never_rests_takes_little_more_than_its_stream_in_several_files(tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (400, 48, 64, 3), np.uint8)
    sent = encode(
        tmp_path / "sent.mp4", list(noise), stamps=range(0, 2000, 5), g="5", bf="0", sc_threshold="0", qp="20"
    )
    keep(tmp_path, sent)
    with cutting(tmp_path, before_s=1, after_s=1) as (node, _):
        node.process(Frame("gate"), [event(second, NOW + second + 0.5) for second in range(80)])
    clips = list(tmp_path.glob("clips/*.mp4"))
    assert len(clips) == 80 and len({path.stat().st_ino for path in clips}) == 3
    assert room_of(clips) < 1.2 * sent.stat().st_size


IN_A_PLAYER = ["in a player"] if sys.platform == "win32" else []  # elsewhere an open file hinders nothing


@pytest.mark.parametrize("trouble", ["no links", "deleted", "small disk", *IN_A_PLAYER])
def test_an_event_that_cannot_share_a_file_has_its_own(tmp_path, monkeypatch, trouble):
    def refuse(*_):
        raise PermissionError

    keep(tmp_path, encode(tmp_path / "sent.ts", pictures(125), **CODINGS["h264"]))
    if trouble == "no links":
        monkeypatch.setattr(os, "link", refuse)
    with contextlib.ExitStack() as player, cutting(tmp_path, before_s=1, after_s=1) as (node, heard):
        node.process(Frame("gate"), [event("a", NOW + 1.5)])
        wait_for(lambda: heard.counts["clips"])
        if trouble == "in a player":
            player.enter_context((tmp_path / "clips/a.mp4").open("rb"))
        elif trouble == "deleted":
            (tmp_path / "clips/a.mp4").unlink()
        elif trouble == "small disk":
            footage.segments(footage.stem_of(tmp_path, "gate", "rgb"))[0].path.unlink()
        node.process(Frame("gate"), [event("b", NOW + 3)])
    assert numbers_in(tmp_path / "clips/b.mp4") == [number % 64 for number in range(50, 101)]


def test_a_clip_of_an_earlier_release_is_given_whole(tmp_path):
    (tmp_path / "clips").mkdir()
    for name in ("a.mp4", "a.ir.mp4"):
        stored = encode(tmp_path / "clips" / name, pictures(3))
    assert list(stored_clips(tmp_path, "a")) == ["rgb", "ir"]
    assert own_clip(tmp_path, "a", "ir") == (stored.read_bytes(), None)


def test_events_of_one_moment_share_a_file_and_a_pair_has_two(tmp_path):
    sent = encode(tmp_path / "sent.ts", pictures(100), **CODINGS["h264"])
    keep(tmp_path, sent)
    keep(tmp_path, sent, port="ir")
    shown = {"rgb": np.zeros((48, 64, 3), np.uint8), "ir": np.zeros((48, 64), np.uint8)}
    with cutting(tmp_path, before_s=0.1, after_s=0.1) as (node, _):
        node.process(
            Frame("gate"), [event("a", NOW + 1.4), event("../b", NOW + 1.5), event("c", NOW + 2.5)], **shown
        )
    folder = tmp_path / "clips"
    names = {name + end for name in ("a", "_._b", "c") for end in (".mp4", ".ir.mp4", ".jpg")}
    assert set(os.listdir(folder)) == names
    assert (folder / "a.mp4").samefile(folder / "_._b.mp4")
    assert not (folder / "a.mp4").samefile(folder / "a.ir.mp4")
    still = cv2.imread(str(folder / "a.jpg"))
    assert still.shape == (48, 128, 3) and still.max() > 100  # the box


def test_a_still_shows_its_events_zone_as_it_was_then(tmp_path):
    with cutting(tmp_path) as (node, _):
        for index, x in ((0, 0.25), (10, 0.75)):
            shapes = {"fence": {"line": [x, 0, x, 1]}, "other": {"line": [0.5, 0, 0.5, 1]}}
            Scenes(tmp_path).record("gate", index, Scene([400, 300], shapes, None))
        events = [{"id": index, "zone": "fence", "index": index} for index in (9, 10)]
        node.process(Frame("gate"), events, rgb=np.zeros((300, 400, 3), np.uint8))
    for name, x in ((9, 100), (10, 300)):
        bright = np.flatnonzero(cv2.imread(str(tmp_path / f"clips/{name}.jpg"))[150].max(axis=1) > 100)
        assert bright.size and np.abs(bright - x).max() < 4


def test_a_burst_of_events_has_stills_from_the_pictures_that_the_graph_saw(tmp_path):
    encode(tmp_path / "main.ts", pictures(50, (96, 128)), **CODINGS["h264"])
    keep(tmp_path, tmp_path / "main.ts")
    told_at = {10: 7, 30: 27, 40: 12}  # each event's frame, by the frame that tells of it
    with cutting(tmp_path) as (node, _):
        for index, reduced in enumerate(pictures(50)):
            frame, at = Frame("gate", index, "", NOW + index / 25), told_at.get(index)
            events = at and [{"id": at, "time": NOW + at / 25}]
            node.process(frame, events, rgb=reduced, geometry={"width": 128, "height": 96})
    stills = {at: cv2.imread(str(tmp_path / f"clips/{at}.jpg")) for at in told_at.values()}
    assert {at: (number_of(still), len(still)) for at, still in stills.items()} == {
        7: (7, 96),  # the first event after a quiet time has a still of full size
        27: (27, 48),
        12: (12, 48),
    }


def test_it_waits_for_the_footage_after_an_event_but_not_for_a_dead_camera(tmp_path, monkeypatch):
    sent = encode(tmp_path / "sent.ts", pictures(50), **CODINGS["h264"])
    monkeypatch.setattr(clips_module, "QUIET_S", 600)
    monkeypatch.setattr(clips_module, "_POLL_S", 0.01)
    keep(tmp_path, sent)
    with cutting(tmp_path, before_s=1, after_s=3) as (node, heard):
        node.process(Frame("gate"), [event("a", NOW + 1), event("b", NOW + 6), event("c", NOW + 99)])
        for start in (3, 6):  # after reconnections, with the stamps starting again
            keep(tmp_path, sent, NOW + start)
        wait_for(lambda: heard.counts["clips"] == 1)
        assert not (tmp_path / "clips/b.mp4").exists()
        monkeypatch.setattr(clips_module, "QUIET_S", 0)
        wait_for(lambda: heard.counts == {"clips": 2, "without footage": 1})
    times = [shown_at for shown_at, _ in played(own_clip(tmp_path, "a")[0])]
    assert times == pytest.approx([*np.arange(50) / 25, *np.arange(26) / 25 + 3], abs=1e-3)


def test_a_clip_does_not_reach_back_across_an_outage(tmp_path):
    sent = encode(tmp_path / "sent.ts", pictures(50), **CODINGS["h264"])
    keep(tmp_path, sent)
    keep(tmp_path, sent, NOW + 60)
    with cutting(tmp_path) as (node, _):
        node.process(Frame("gate"), [event("a", NOW + 61)])
    assert numbers_in(tmp_path / "clips/a.mp4") == [*range(50)]


def test_after_a_kill_logged_events_get_their_clips_from_torn_footage(tmp_path):
    with cutting(tmp_path, catch_up=True):
        pass
    keep(tmp_path, encode(tmp_path / "sent.ts", pictures(60), **CODINGS["h264"]))
    last = footage.segments(footage.stem_of(tmp_path, "gate", "rgb"))[-1].path
    last.write_bytes(last.read_bytes()[:-3])
    keep(tmp_path, encode(tmp_path / "larger.ts", pictures(10, (64, 96))), NOW + 3)
    (tmp_path / "events.jsonl").write_text(json.dumps(event("a", NOW + 1)) + "\n")
    with cutting(tmp_path, catch_up=True):
        pass
    assert numbers_in(tmp_path / "clips/a.mp4") == [*range(59)] and (tmp_path / "clips/a.jpg").exists()


def test_footage_is_bounded_and_outlasts_an_outage(tmp_path, monkeypatch):
    monkeypatch.setattr(footage, "_LEAST_AGE_S", -1)
    stem = footage.stem_of(tmp_path, "gate", "rgb")
    writer = footage.FootageWriter(stem, lambda picture: picture)
    for tenth in (*range(0, 4000, 2), *range(90_000, 90_100, 2)):
        writer.add_picture(np.zeros((15, 17), np.uint8), NOW + tenth / 10)
    starts = [segment.start - NOW for segment in footage.segments(stem)]
    assert 400 - footage.KEPT_S - 10 < starts[0] < 400 - footage.KEPT_S + 30 and starts[-1] > 9000


class Alarms(flowdet.Node):
    inputs, outputs = ("image",), ("events",)
    at: tuple[int, ...] = ()
    late: int = 0  # frames

    def setup(self):
        self.times = {}

    def process(self, frame, image):
        self.times[frame.index], index = frame.time, frame.index - self.late
        return {"events": [{"id": index, "time": self.times[index]}]} if index in self.at else None

    def on_source_end(self, frame):
        return {"events": [{"id": f"end{frame.index}", "time": self.times[frame.index - 1]}]}

    def snapshot(self):
        return 0

    def restore(self, state):
        pass


def graph(camera, alarms, **clips):
    return {
        "nodes": {
            "gate": {"type": "camera", "options": camera},
            "alarms": {"type": Alarms, "inputs": {"image": "gate.rgb"}, "options": alarms},
            "clips": {
                "type": "clips",
                "inputs": {"events": "alarms", "footage": "gate.footage"},
                "options": clips,
            },
        }
    }


def test_each_file_of_a_folder_has_its_own_clips_also_across_a_resume(tmp_path):
    film(tmp_path / "films/1.mp4", 23, rate=10)
    film(tmp_path / "films/2.mp4", 60, rate=10)
    made = graph({"rgb": str(tmp_path / "films")}, {"at": (5, 25, 46, 68)}, before_s=1, after_s=2)
    folder = tmp_path / "run/clips"
    for frames in (50, None):
        report = flowdet.run(made, out=tmp_path / "run", executor="inline", resume=True, frames=frames)
        assert not [text for text in report["notes"] if "footage" in text]
        assert (folder / "end50.mp4").exists() == (folder / "end50.jpg").exists() == bool(frames)
    shown = {path.stem: numbers_in(own_clip(folder.parent, path.stem)[0]) for path in folder.glob("*.mp4")}
    spans = {"5": (0, 23), "25": (0, 31), "46": (10, 51), "68": (30, 60), "end83": (40, 60)}
    assert shown == {name: [*range(*span)] for name, span in spans.items()}
    assert numbers_in(folder / "25.mp4") == [*range(60)]
    assert (folder / "25.mp4").samefile(folder / "end83.mp4")
    assert not list(tmp_path.glob("run/.spool-clips/*.json"))


def test_an_event_that_is_told_late_has_the_still_and_the_file_of_its_moment(tmp_path):
    for port, size in (("rgb", (64, 48)), ("ir", (32, 24))):
        film(tmp_path / f"{port}/1.mp4", 30, rate=10, size=size)
        film(tmp_path / f"{port}/2.mp4", 12, rate=10, size=size)
    camera = {"rgb": str(tmp_path / "rgb"), "ir": str(tmp_path / "ir")}
    camera["homography"] = [[2, 0, 0], [0, -2, 47], [0, 0, 1]]  # upside down
    made = graph(camera, {"at": (20, 28), "late": 4}, before_s=0, after_s=0)
    made["nodes"]["clips"]["inputs"] |= {"rgb": "gate.rgb", "ir": "gate.ir"}
    flowdet.run(made, out=tmp_path / "run", executor="inline")
    for number in (20, 28):  # the second is told in the next file
        colour, thermal = np.hsplit(cv2.imread(str(tmp_path / f"run/clips/{number}.jpg")), 2)
        assert number_of(colour) == number and number in numbers_in(tmp_path / f"run/clips/{number}.mp4")
        assert thermal[-6:].mean() > 200 and thermal[:6].mean() < 50


@pytest.mark.parametrize(("frames", "names"), [(40, {"a.mp4"}), (88, {"a.mp4", "a.rgb.mp4"})])
def test_when_one_of_a_pair_hangs_the_clip_is_the_others(tmp_path, frames, names):
    keep(tmp_path, encode(tmp_path / "rgb.ts", pictures(frames), **CODINGS["h264"]))
    keep(tmp_path, encode(tmp_path / "ir.ts", pictures(150), **CODINGS["h264"]), port="ir")
    with cutting(tmp_path) as (node, _):
        node.process(Frame("gate"), [event("a", NOW + 4)])
    assert set(os.listdir(tmp_path / "clips")) == {"a.jpg", *names}
    assert len(played(tmp_path / "clips/a.mp4")) == 150 and next(iter(stored_clips(tmp_path, "a"))) == "ir"


class SetClock:
    """In place of `Cameras`: 40 frames in 4 s, with the wall clock set after the 20th."""

    wall = step = 0

    def __init__(self, places, options):
        self.footage = options.footage["rgb"]

    def framesets(self):
        began = time.monotonic()
        for number, picture in enumerate(pictures(40)):
            picture = DecodedFrame(av.VideoFrame.from_ndarray(picture, "bgr24"), 1)
            self.footage.add_picture(picture, began + number / 10)
            wall = self.wall + number / 10 + self.step * (number >= 20)
            yield FrameSet(str(number), wall, {"rgb": picture}, monotonic=began + number / 10)


@pytest.mark.parametrize("step", [86_400, -3600])
def test_clips_span_a_step_of_the_wall_clock_and_a_restart_keeps_the_footage(tmp_path, monkeypatch, step):
    monkeypatch.setattr("flowdet.media.video.cameras.Cameras", SetClock)
    monkeypatch.setattr(SetClock, "step", step)
    frames = []
    for wall in (NOW, NOW + step + 4):  # the second run begins sooner than the first one's footage ends
        monkeypatch.setattr(SetClock, "wall", wall)
        camera = Camera(rgb="rtsp://127.0.0.1/unused")
        camera.out_dir, camera.node_name = tmp_path, "gate"
        frame_to_yield.set(Frame("gate", len(frames)))
        for _ in camera.frames():
            frames.append(camera.next_frame())
            frame_to_yield.set(Frame("gate", len(frames)))
    with cutting(tmp_path, before_s=60, after_s=60) as (node, _):
        for number in (18, 21, 44):  # each is told three frames late
            node.process(frames[number + 3], [{"id": number, "time": frames[number].time}])
    for number in (18, 21, 44):
        assert numbers_in(tmp_path / f"clips/{number}.mp4") == [*range(40)] * 2
        assert number_of(cv2.imread(str(tmp_path / f"clips/{number}.jpg"))) == number % 40


def test_a_source_that_keeps_no_footage_is_refused():
    made = graph({"rgb": "synthetic"}, {})
    del made["nodes"]["clips"]["inputs"]["footage"]
    with pytest.raises(flowdet.GraphError, match="`camera` source"):
        load_plan(made)


@pytest.mark.parametrize("codec", ["libx264", "libx265", "mpeg4"])
def test_over_rtsp_the_footage_has_every_frame_though_none_is_taken(tmp_path, codec):
    options = {"libx264": CODINGS["h264"], "libx265": CODINGS["h265"], "mpeg4": {"codec": codec, "qmax": "2"}}
    sent = encode(tmp_path / "sent.mp4", pictures(64 * 8), **options[codec])
    server, stem = Server(tmp_path), footage.stem_of(tmp_path, "gate", "rgb")
    node = Camera(rgb=server.url("a"), silence_s=60)
    node.out_dir, node.node_name = tmp_path, "gate"
    with contextlib.ExitStack() as stack:
        stack.callback(server.stop)
        server.start()
        server.loop({"a": sent})
        frames = stack.enter_context(contextlib.closing(pulled(node)))
        frame, _ = next(filter(None, frames))
        wait_for(lambda: len(footage.segments(stem)) > 1)
    excerpt = find_excerpt(footage.segments(stem), frame.time - 5, frame.time, frame.time + 60)
    (tmp_path / "clip.mp4").write_bytes(excerpt.mp4())
    clip, original = played(tmp_path / "clip.mp4")[:-4], {picture.tobytes() for _, picture in played(sent)}
    steps = {(b - a) % 64 for a, b in itertools.pairwise(number_of(picture) for _, picture in clip)}
    assert len(clip) > 10 and steps == {1}
    assert all(picture.tobytes() in original for _, picture in clip) == (codec != "mpeg4")
