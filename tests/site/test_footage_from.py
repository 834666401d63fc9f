"""Footage from a main stream, while the graph sees a substream."""

import contextlib
from types import SimpleNamespace

import av
import numpy as np
import pytest

from flowdet.media.video.footage_file import FootageFile
from flowdet.media.video.footage_thread import FootageThread
from flowdet.media.video.reader import VideoInput, VideoOptions
from flowdet.nodes import Camera
from flowdet.site import footage, stand_in
from flowdet.site.excerpt import find_excerpt
from flowdet.site.stills import as_the_graph_saw
from flowdet.site.timeline import Stretch
from tests.media.films import Server, encode, number_of, numbered, pulled, wait_for
from tests.media.pictures import listening


def filmed(path, height, width, count=64, codec="libx264", **options):
    pictures = [numbered((height, width, 3), number % 64) for number in range(count)]
    return str(encode(path, pictures, codec, g="8", **options))


def camera(folder, **options):
    node = Camera(**options)
    node.out_dir, node.node_name = folder, "gate"
    node.preflight()
    return node


def stored(folder):
    return footage.segments(footage.stem_of(folder, "gate", "rgb"))


def test_a_main_stream_is_kept_undecoded_on_the_substreams_clock(tmp_path, monkeypatch):
    widths, decode = set(), VideoInput.decode

    def watched(video, packet):
        widths.add(video.stream.codec_context.width)
        return decode(video, packet)

    monkeypatch.setattr(VideoInput, "decode", watched)
    films = {
        "sub": filmed(tmp_path / "a.mp4", 64, 64, bf="0"),
        "main": filmed(tmp_path / "b.mp4", 128, 192, bf="0"),
    }
    server = Server(tmp_path)
    node = camera(tmp_path, rgb=server.url("sub"), footage_from={"rgb": server.url("main")}, silence_s=60)
    with contextlib.ExitStack() as stack:
        stack.callback(server.stop)
        server.start()
        server.loop(films)
        node.setup()
        stack.callback(node.close)
        wait_for(lambda: stored(tmp_path))  # before the first frame is asked for
        frames = filter(None, stack.enter_context(contextlib.closing(pulled(node))))
        frame, outputs = next(frames)
        while frame.time + outputs["footage"]["offset"] < stored(tmp_path)[0].start + 1:
            frame, outputs = next(frames)
        at = frame.time + outputs["footage"]["offset"]
        wait_for(lambda: footage.filmed_until(footage.stem_of(tmp_path, "gate", "rgb")) > at)
    picture = find_excerpt(stored(tmp_path), at - 1, at, at + 1).picture(at)
    assert picture.shape == (128, 192, 3) and widths == {64}
    assert abs((number_of(picture) - number_of(outputs["rgb"]) + 32) % 64 - 32) <= 3


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_a_main_stream_that_changes_its_size_is_noticed(tmp_path, codec):
    parts = [tmp_path / f"{height}.ts" for height in (64, 128)]
    for part in parts:
        filmed(part, int(part.stem), 64, 16, codec)
    (tmp_path / "both.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    options = VideoOptions("rgb", footage_streams={"rgb": (str(tmp_path / "both.ts"), None)})
    thread, heights = FootageThread("rgb", options), []
    with contextlib.closing(VideoInput("rgb", str(tmp_path / "both.ts"), options, live=True)) as video:
        for packet in video.container.demux():
            assert not thread._decode(video, packet)
            heights += [video.stream.codec_context.height] * packet.is_keyframe
    assert heights == sorted(heights) and heights.count(64) == heights.count(128) > 1


def test_the_substream_stands_in_while_the_main_stream_is_away(tmp_path, monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(stand_in, "time", SimpleNamespace(monotonic=lambda: clock.now))
    main = stand_in.MainStream(footage.FootageWriter(footage.stem_of(tmp_path, "gate", "rgb"), None), 0.5)
    sub = stand_in.StandIn(main)
    with (
        av.open(filmed(tmp_path / "a.mp4", 64, 64, bf="0", sc_threshold="0")) as small,
        av.open(filmed(tmp_path / "b.mp4", 128, 128, bf="0", sc_threshold="0")) as large,
    ):
        for number, (own, mains) in enumerate(zip(small.demux(), large.demux(), strict=True)):
            clock.now = number / 10
            if not 16 <= number < 36:
                main.add_packet(mains, clock.now, clock.now)
            sub.add_packet(own, clock.now, clock.now)
    kept = [(one.start, one.read()[0].width) for one in stored(tmp_path)]
    assert kept == [(0, 128), (2.4, 64), (4, 128)]


def test_a_file_may_have_its_footage_from_a_larger_one_also_across_a_resume(tmp_path):
    main = filmed(tmp_path / "b.mp4", 128, 192)
    node = camera(tmp_path, rgb=filmed(tmp_path / "a.mp4", 64, 64), footage_from={"rgb": main}, fps=5)
    with listening():
        assert len([*filter(None, pulled(node))]) == 13
    for _ in ("unbroken", "resumed"):
        excerpt = find_excerpt(stored(tmp_path), 0, 1, 9)
        assert len(excerpt.packets) == 64 and excerpt.coding.width == 192
        assert number_of(excerpt.picture(2)) == 50
        writer = footage.FootageWriter(footage.stem_of(tmp_path, "gate", "rgb"), None, live=False)
        with contextlib.closing(FootageFile("rgb", main, VideoOptions("rgb"), writer)) as file:
            for time in (1.1, 2.5):
                file.keep_until(0, time)


def test_a_larger_thermal_picture_is_lined_up_as_the_graph_saw_its_substream():
    picture = np.zeros((200, 400, 3), np.uint8)
    picture[40:80, 80:160] = 255
    stretch = Stretch(0, 0, 0, True, [200, 100], [[2.0, 0, 10], [0, 2, 0], [0, 0, 1]], [100, 50])
    rows, columns = np.nonzero(as_the_graph_saw(picture, "ir", stretch)[..., 0] > 200)
    assert (columns.min(), rows.min(), columns.max(), rows.max()) == (50, 20, 88, 38)
