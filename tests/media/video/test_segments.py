"""A listing of video gives, in any order, exactly the frames that playing the files gives."""

import itertools
import random
import re
import shutil
import zlib

import av
import numpy as np
import pytest

from flowdet import BadFrame, Frame, NotSeekable
from flowdet.media.video import segments
from tests.media.films import encode, ffmpeg, pulled
from tests.media.pictures import reader

X264 = {"x264-params": "keyint=25:min-keyint=25:scenecut=0:bframes=3:b-adapt=0"}
X265 = "keyint=25:min-keyint=25:scenecut=0:log-level=none:pools=none:frame-threads=1"


def drifting(count, size=(96, 64)):
    """Noise that moves, so that every frame depends on those around it."""
    scene = np.random.default_rng(0).integers(0, 256, (size[1] // 4, size[0] // 4 + count, 3), np.uint8)
    scene = scene.repeat(4, 0).repeat(4, 1)
    return [np.ascontiguousarray(scene[:, number : number + size[0]]) for number in range(count)]


def summary(outputs):
    if isinstance(outputs, BadFrame):
        return "failed"
    return {port: (image.shape, zlib.crc32(np.ascontiguousarray(image))) for port, image in outputs.items()}


def played(paths, **options):
    frames = filter(None, pulled(reader(paths, **options)))
    return [(frame.name, frame.time, summary(outputs)) for frame, outputs in frames]


def loaded(paths, order=None, **options):
    items, node, found = reader(paths, **options).seekable_items(None), reader(paths, **options), {}
    for index in order(len(items)) if order else range(len(items)):
        try:
            outputs = node.load(Frame(index=index), items[index])
        except BadFrame as failure:
            outputs = failure
        found[index] = (items[index]["name"], items[index]["time"], summary(outputs))
    node.close()
    assert sum(item["key_frame"] for item in items) > 1
    return [found[index] for index in sorted(found)]


def shuffled(count):
    return random.Random(0).sample(range(count), count)


def assert_as_played(paths, frames=None, **options):
    wanted = played(paths, **options)
    assert len(wanted) == (frames or len(wanted)) > 0
    assert loaded(paths, **options) == wanted
    assert loaded(paths, shuffled, **options) == wanted


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("b-frames.mp4", "libx264", X264),
        ("b-frames.mkv", "libx264", X264),
        ("b-frames.ts", "libx264", X264),
        ("open.mp4", "libx264", {"x264-params": X264["x264-params"] + ":open-gop=1"}),
        ("open.ts", "libx264", {"x264-params": X264["x264-params"] + ":open-gop=1"}),
        ("camera.mov", "libx264", {"g": "30", "tune": "zerolatency"}),
        ("open.mp4", "libx265", {"x265-params": X265 + ":open-gop=1:b-adapt=0"}),
        ("closed.mkv", "libx265", {"x265-params": X265 + ":open-gop=0:b-adapt=0"}),
        ("a.webm", "libvpx-vp9", {"g": "25", "cpu-used": "8", "deadline": "realtime"}),
        ("a.avi", "mjpeg", {"pix_fmt": "yuvj420p"}),
        ("a.mkv", "ffv1", {}),
        ("simple.mp4", "mpeg4", {}),
        ("simple.avi", "mpeg4", {"flags": "+qpel+mv4"}),
    ],
)
def test_frames_are_those_of_one_reader_bit_for_bit(tmp_path, name, codec, options):
    assert_as_played({"rgb": encode(tmp_path / name, drifting(83), codec, **options)}, 83)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_a_segment_is_reached_by_seeking(tmp_path, monkeypatch, suffix):
    opened, open_video = [], segments.VideoInput
    monkeypatch.setattr(segments, "VideoInput", lambda *given: opened.append(given) or open_video(*given))
    loaded({"rgb": encode(tmp_path / f"a.{suffix}", drifting(110), **X264)})
    assert len(opened) == 1


def test_a_seek_that_overshoots_is_made_good(tmp_path, monkeypatch):
    paths = {"rgb": encode(tmp_path / "a.mp4", drifting(110), **X264)}
    segment = segments.Segment
    monkeypatch.setattr(
        segments,
        "Segment",
        lambda file, key, seek_to, packets: segment(file, key, seek_to and 10**6, packets),
    )
    assert_as_played(paths, 110)


def test_a_variable_rate(tmp_path):
    stamps = itertools.accumulate(random.Random(1).choices([1, 1, 2, 7], k=83))
    assert_as_played({"rgb": encode(tmp_path / "a.mp4", drifting(83), stamps=stamps, **X264)}, 83)


def test_an_edit_list_hides_the_same_frames(tmp_path):
    encode(tmp_path / "whole.mp4", drifting(140), **X264)
    ffmpeg(tmp_path, "-ss 0.5 -i whole.mp4 -t 4 -c copy cut.mp4")
    with av.open(tmp_path / "cut.mp4") as file:
        assert any(packet.is_discard for packet in file.demux(video=0))
    assert_as_played({"rgb": tmp_path / "cut.mp4"})


@pytest.mark.parametrize("options", [{}, {"fps": 4}, {"offset_ms": 130}, {"pair": "frame"}, {"repeat": 2}])
def test_pairs_of_several_files_with_gaps_and_key_frames_of_their_own(tmp_path, options):
    for port in ("rgb", "ir"):
        (tmp_path / port).mkdir()
    for name, count in (("a", 70), ("b", 55)):
        encode(tmp_path / f"rgb/{name}.mp4", drifting(count), **X264)
        stamps = [stamp for stamp in range(count + 9) if not 30 <= stamp < 34]
        encode(tmp_path / f"ir/{name}.mp4", drifting(count + 5, (48, 32)), stamps=stamps, g="40", bf="0")
    assert_as_played({port: tmp_path / port for port in ("rgb", "ir")}, **options)


def test_a_file_that_cannot_be_opened_fails_as_one_frame(tmp_path):
    shutil.copy(encode(tmp_path / "a.mp4", drifting(30), **X264), tmp_path / "c.mp4")
    (tmp_path / "b.mp4").write_bytes(b"no video")
    assert_as_played({"rgb": tmp_path}, 61)


def test_a_damaged_packet_fails_its_own_frame(tmp_path):
    path = encode(tmp_path / "a.avi", drifting(60), "mjpeg", "yuvj420p")
    with av.open(path) as file:
        start, size = [(packet.pos, packet.size) for packet in file.demux(video=0)][30]
    data = bytearray(path.read_bytes())
    data[start : start + size] = bytes(size)
    path.write_bytes(data)
    assert [index for index, one in enumerate(played({"rgb": path})) if one[2] == "failed"] == [30]
    assert_as_played({"rgb": path}, 60)


def test_a_limit_lists_little_more_than_it_needs(tmp_path):
    node = reader({"rgb": encode(tmp_path / "a.mp4", drifting(140), **X264)})
    assert list(node.seekable_items(60)) == list(node.seekable_items(None))[:61]


def cut_short(folder):
    encode(folder / "whole.mp4", drifting(83), **X264)
    ffmpeg(folder, "-i whole.mp4 -c copy -movflags faststart a.mp4")
    (folder / "a.mp4").write_bytes((folder / "a.mp4").read_bytes()[:-2000])
    return folder / "a.mp4"


def joined(folder):
    (folder / "a.ts").write_bytes(encode(folder / "one.ts", drifting(40), **X264).read_bytes() * 2)
    return folder / "a.ts"


def wild_near_the_end(folder, packet=80, b_frames="0"):
    """That packet is stamped hours ahead, and no key frame follows it."""
    path = encode(folder / "a.ts", drifting(83), g="25", bf=b_frames)
    data = bytearray(path.read_bytes())
    at = [found.end() for found in re.finditer(b"\0\0\1\xe0", data)][packet]
    data[at + 5] |= 0b10  # the 31st bit of its stamp
    path.write_bytes(data)
    return path


def refreshing(folder):
    return encode(folder / "a.mp4", drifting(83), **{"x264-params": "keyint=25:intra-refresh=1:bframes=0"})


def with_a_placeholder(folder):
    whole = encode(folder / "whole.avi", drifting(83), "mpeg4")
    with av.open(whole) as source, av.open(folder / "a.avi", "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for number, packet in enumerate(itertools.islice(source.demux(video=0), 83)):
            kept = av.Packet(b"\0\0\1\xb6\x50\x4f") if number == 40 else packet
            kept.pts, kept.dts, kept.time_base, kept.stream = packet.pts, packet.dts, packet.time_base, stream
            target.mux(kept)
    return folder / "a.avi"


def interlaced(folder):
    encode(folder / "whole.mp4", drifting(83), **X264)
    ffmpeg(folder, "-i whole.mp4 -vf setfield=tff -c:v libx264 -flags +ildct -g 25 a.ts")
    return folder / "a.ts"


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (cut_short, "a.mp4 is (cut short|damaged)"),
        (joined, "a.ts (has timestamps that go back|is damaged)"),
        (wild_near_the_end, "a.ts has timestamps that go back"),
        (lambda folder: wild_near_the_end(folder, 82, "3"), "ends with a leap"),
        (refreshing, "all follow one key frame"),
        (interlaced, "is interlaced"),
        (lambda folder: encode(folder / "a.avi", drifting(83), **X264), "does not state when"),
        (lambda folder: encode(folder / "a.h264", drifting(83), **X264), "is not an MP4"),
        (lambda folder: encode(folder / "a.mp4", drifting(83), "mpeg2video"), "is in mpeg2video"),
        (lambda folder: encode(folder / "a.mp4", drifting(83), "mpeg4", bf="2"), "with B-frames"),
        (with_a_placeholder, "empty frames"),
    ],
)
def test_a_file_that_cannot_be_split_exactly_is_not(tmp_path, make, reason):
    with pytest.raises(NotSeekable, match=reason):
        reader({"rgb": make(tmp_path)}).seekable_items(None)
