import functools
import http.server
import itertools
import threading

import av
import cv2
import numpy as np
import pytest

from flowdet import BadFrame, OptionError
from flowdet.media.video import frames as video
from tests.media.films import encode, ffmpeg, film, numbered, numbers, pulled
from tests.media.pictures import listening, reader, save


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.mp4", "libx264"),
        ("a: é.mkv", "libx264"),
        ("a.ts", "libx264"),
        ("a.h264", "libx264"),
        ("a.avi", "mjpeg"),
        ("a.avi", "libx264"),
        ("a.asf", "libx264"),
        ("a.mjpg", "mjpeg"),
    ],
)
def test_every_frame_is_read_in_order_with_its_time(tmp_path, name, codec):
    node = reader({"image": film(tmp_path / name, 25, 25, codec=codec)})
    assert node.items() is None and not node.live
    assert numbers(node) == [(number,) for number in range(25)]
    frames = [frame for frame, _ in pulled(reader({"image": tmp_path / name}))]
    assert [frame.time for frame in frames] == pytest.approx([number / 25 for number in range(25)])
    assert frames[7].name == f"{name.rpartition('.')[0]}_000007"


@pytest.mark.parametrize(
    ("name", "codec"), [("a.264", "libx264"), ("a.265", "libx265"), ("a.m2v", "mpeg2video")]
)
def test_a_bare_stream_has_the_rate_that_it_states_or_is_given(tmp_path, name, codec):
    film(tmp_path / name, 4, 10, codec=codec)
    with listening() as heard:
        assert times({"image": tmp_path}) == pytest.approx([0, 0.1, 0.2, 0.3]) and not heard.notes
    assert times({"image": tmp_path}, libav={"framerate": 5}) == pytest.approx([0, 0.2, 0.4, 0.6])


def times(paths, **options):
    (node := reader(paths, **options)).length()
    return [frame.time for frame, _ in filter(None, pulled(node))]


@pytest.mark.parametrize("muxer", ["mjpeg", "mpjpeg"])
def test_jpegs_one_after_another_are_a_clip_of_unknown_rate(tmp_path, muxer):
    film(tmp_path / "a.avi", 3, codec="mjpeg")
    ffmpeg(tmp_path, f"-i a.avi -c copy -f {muxer} a.mjpg")
    paths = {"ir": tmp_path / "a.mjpg"}
    with listening() as heard:
        assert numbers(reader(paths)) == [(0,), (1,), (2,)] and times(paths) == [0, 0.04, 0.08]
    assert "a.mjpg states no frame rate" in heard.text and "read.libav.ir.framerate" in heard.text
    assert times(paths, libav={"ir": {"framerate": "10"}}) == [0, 0.1, 0.2]


def test_a_ports_own_libav_options_outrank_the_shared_ones(tmp_path):
    paths = {"rgb": film(tmp_path / "a.h264", 6), "ir": film(tmp_path / "b.h264", 3)}
    libav = {"framerate": "20", "ir": {"framerate": "10"}}
    assert numbers(reader(paths, libav=libav)) == [(0, 0), (2, 1), (4, 2)]
    with pytest.raises(OptionError, match=r'no port "irr"\. Did you mean "ir"'):
        reader(paths, libav={"irr": {"framerate": "10"}})


def test_an_edit_list_shows_its_frames_and_is_no_damage(tmp_path):
    film(tmp_path / "a.mp4", 40, 10)
    ffmpeg(tmp_path, "-ss 1.3 -i a.mp4 -c copy -movflags faststart b.mp4")
    whole = (tmp_path / "b.mp4").read_bytes()
    duration = whole.index(b"elst") + 12
    (tmp_path / "b.mp4").write_bytes(whole[:duration] + (500).to_bytes(4, "big") + whole[duration + 4 :])
    node = reader({"image": tmp_path / "b.mp4"})
    assert node.length() == 5 and numbers(node) == [(number,) for number in range(13, 18)]


@pytest.mark.parametrize("extension", ["mkv", "mp4", "ts", "avi"])
@pytest.mark.parametrize("rgb_lacks", [(), range(13, 16)])
def test_clips_with_gaps_pair_by_their_timestamps(tmp_path, extension, rgb_lacks):
    paths = {}
    for port, lacks in (("rgb", rgb_lacks), ("ir", (8, 9, 10, 11, 12, 20))):
        kept = [number for number in range(30) if number not in lacks]
        images = [numbered((48, 64, 3), number) for number in kept]
        codec = "mpeg4" if extension == "avi" else "libx264"
        paths[port] = encode(tmp_path / f"{port}.{extension}", images, codec, stamps=kept, qmax="2")
    with listening() as heard:
        (node := reader(paths)).length()
        assert numbers(node) == [(number, number) for number in kept if number not in rgb_lacks]
    assert heard.counts["unmatched rgb"] == 6 and "different rates" not in heard.text


def test_a_damaged_frame_does_not_shift_the_pairs_after_it(tmp_path):
    paths = {port: film(tmp_path / f"{port}.mp4", 30) for port in ("rgb", "ir")}
    with av.open(str(paths["ir"])) as file:
        packets = [(packet.pts, packet.pos) for packet in file.demux() if packet.size]
    start = next(now[1] for before, now in itertools.pairwise(packets) if now[0] < before[0])  # a B-frame
    whole = paths["ir"].read_bytes()
    paths["ir"].write_bytes(whole[:start] + b"\xff" * 4 + whole[start + 4 :])
    found = numbers(reader(paths))
    assert any(isinstance(one, BadFrame) for one in found) and found[-20:] == [(n, n) for n in range(10, 30)]


def test_clips_that_start_apart_and_streams_that_are_not_read_are_named(tmp_path):
    images = [numbered((48, 64, 3), number) for number in range(12)]
    paths = {"rgb": encode(tmp_path / "a.mkv", images), "ir": tmp_path / "b.mkv"}
    encode(paths["ir"], images[5:9], stamps=range(5, 9))
    ffmpeg(tmp_path, "-i a.mkv -i b.mkv -map 0 -map 1 -c copy both.mkv")
    with listening() as heard:
        reader(paths).length()
        reader({"image": tmp_path / "both.mkv"}).length()
    assert "gate.offset_ms=200" in heard.text and "both.mkv holds 2 video streams" in heard.text
    assert numbers(reader(paths, offset_ms=200)) == [(n, n) for n in range(5, 9)]


@pytest.mark.parametrize("container", ["mkv", "mp4"])
@pytest.mark.parametrize("late", ["rgb", "ir"])
def test_clips_that_end_together_pair_by_time_across_a_gap_at_the_start(tmp_path, container, late):
    images = [numbered((48, 64, 3), number) for number in range(9)]
    paths = {port: encode(tmp_path / f"{port}.{container}", images) for port in ("rgb", "ir")}
    encode(paths[late], images[4:], stamps=range(4, 9))
    assert numbers(reader(paths)) == [(n, n) for n in range(4, 9)]


def test_real_clips_give_the_pixels_that_opencv_gives(data):
    node = reader({"rgb": data / "video/visible", "ir": data / "video/infrared"})
    assert node.length() == 151 + 560 + 407 + 205
    frame, outputs = next(pulled(node))
    rgb, ir = (
        cv2.VideoCapture(str(data / "video" / kind / "0111_1716.mp4")).read()[1]
        for kind in ("visible", "infrared")
    )
    assert frame.name == "0111_1716_000000"
    assert np.abs(outputs["rgb"].astype(int) - rgb).mean() < 1.5
    assert np.abs(outputs["ir"].astype(int) - cv2.cvtColor(ir, cv2.COLOR_BGR2GRAY)).mean() < 2


def test_clips_of_different_lengths_are_reported_or_carried_on(tmp_path):
    paths = {"rgb": film(tmp_path / "a.mp4", 10), "ir": film(tmp_path / "b.mp4", 7, size=(32, 24))}
    with listening() as heard:
        assert numbers(reader(paths)) == [(n, n) for n in range(7)]
    assert heard.counts == {"unmatched rgb": 3} and "rgb has 10, ir has 7" in heard.text
    assert numbers(reader(paths, carry_on=True))[6:] == [(6, 6), (7, 0), (8, 0), (9, 0)]


def test_clips_of_different_rates_pair_by_time(tmp_path):
    paths = {"rgb": film(tmp_path / "a.mp4", 30), "ir": film(tmp_path / "b.mp4", 9, rate=9)}
    with listening() as heard:
        reader(paths).length()
        assert numbers(reader(paths)) == [(round(n * 30 / 9), n) for n in range(9)]
    assert heard.counts == {"unmatched rgb": 21} and "different rates" in heard.text
    assert numbers(reader(paths, pair="frame")) == [(n, n) for n in range(9)]
    assert numbers(reader(paths, offset_ms=100, tolerance_ms=5)) == [(3, 0), (13, 3), (23, 6)]


@pytest.mark.parametrize("done", [1, 4, 5, 9, 10])
def test_a_restored_reader_goes_on_with_the_next_frame(tmp_path, done):
    for name in ("1.mp4", "2.mp4"):
        film(tmp_path / "rgb" / name, 15)
        film(tmp_path / "ir" / name, 5, rate=10)
    paths = {"rgb": tmp_path / "rgb", "ir": tmp_path / "ir"}
    first, second = reader(paths), reader(paths)
    before = [frame.name for frame, _ in itertools.islice(filter(None, pulled(first)), done)]
    second.restore(first.snapshot())
    after = [frame.name for frame, _ in filter(None, pulled(second))]
    assert before + after == [f"{clip}_{3 * n:06d}" for clip in (1, 2) for n in range(5)]


def test_real_time_holds_each_frame_until_it_is_due(monkeypatch):
    now = [0.0]
    clock = type(
        "StreamClock", (), {"monotonic": lambda: now[0], "sleep": lambda s: now.__setitem__(0, now[0] + s)}
    )
    monkeypatch.setattr(video, "time", clock)
    moments = [video.FrameSet("", time, {}) for time in (5, 5.5, 6, 0, 0.5)]
    assert [now[0] for moment in video.paced(moments) if moment] == pytest.approx([0, 0.5, 1, 1.5, 2])


def test_a_clip_cut_short_gives_its_frames_and_then_fails_by_name(tmp_path):
    path = film(tmp_path / "cut.mp4", 60, codec="mpeg4", movflags="faststart")
    path.write_bytes(path.read_bytes()[:-300])
    found = numbers(reader({"image": path}))
    assert found[:20] == [(n,) for n in range(20)]
    assert isinstance(found[-1], BadFrame) and "cut.mp4 is cut short" in str(found[-1])


def test_a_bad_clip_is_refused_alone_and_fails_among_others(tmp_path):
    (tmp_path / "1.mp4").write_text("not video")
    film(tmp_path / "2.mp4", 2)
    with pytest.raises(OptionError, match=r"1\.mp4 cannot be read as video"):
        reader({"image": tmp_path / "1.mp4"}).length()
    with pytest.raises(OptionError, match=r"2\.mp4 .* over the limit"):
        reader({"image": tmp_path / "2.mp4"}, max_pixels=3000).length()
    failed, *rest = numbers(reader({"image": tmp_path}))
    assert "1.mp4" in str(failed) and rest == [(0,), (1,)]


def test_16_bit_thermal_video_is_mapped_like_a_still(tmp_path):
    raw = np.tile(np.linspace(7000, 7400, 64), (48, 1)).astype(np.uint16)
    with av.open(str(tmp_path / "a.mkv"), "w") as file:
        stream = file.add_stream("ffv1", 9, width=64, height=48, pix_fmt="gray16le")
        file.mux([*stream.encode(av.VideoFrame.from_ndarray(raw, "gray16le")), *stream.encode()])
    assert np.ptp(next(pulled(reader({"ir": tmp_path / "a.mkv"})))[1]["ir"]) == 255
    assert np.array_equal(next(pulled(reader({"ir": tmp_path / "a.mkv"}, keep_depth=True)))[1]["ir"], raw)


def test_a_file_on_a_web_server_is_read_without_loss(tmp_path):
    film(tmp_path / "a b.mp4", 20, movflags="faststart")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        node = reader({"image": f"http://me:pw@127.0.0.1:{server.server_port}/a%20b.mp4?token=x"})
        names = [frame.name for frame, _ in pulled(node)]
        server.shutdown()
    assert not node.live and names == [f"a b_{n:06d}" for n in range(20)]


def test_kinds_that_cannot_be_read_together_are_refused(tmp_path):
    clip, still = film(tmp_path / "a.mp4", 1), save(tmp_path / "a.png")
    for paths, message in (
        ({"rgb": clip, "ir": still}, "one is a video and one an image"),
        ({"rgb": clip, "ir": "rtsp://me:secret@127.0.0.1/a"}, r"me:\*\*\*@.* cameras for all ports"),
    ):
        with pytest.raises(OptionError, match=message):
            reader(paths).items()


def test_a_file_whose_tags_are_not_utf8_is_read(tmp_path):
    path = film(tmp_path / "a.avi", 5, codec="mjpeg")
    tagged = path.read_bytes().replace(b"Lavf", b"caf\xe9")
    assert tagged != path.read_bytes()
    path.write_bytes(tagged)
    assert numbers(reader({"image": path})) == [(number,) for number in range(5)]
