"""The reader's `fps` takes frames evenly by time, and its `hwaccel` is refused where it cannot work."""

import itertools

import pytest
from av.codec.hwaccel import hwdevices_available

import flowdet
from flowdet.errors import OptionError
from flowdet.media.video.frames import FrameSet, thinned
from tests.media.films import film, numbers, pulled
from tests.media.pictures import picture, reader, save
from tests.support import read_lines


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
@pytest.mark.parametrize(
    ("fps", "wanted"),
    [
        (10, range(0, 30, 3)),
        (12, [0, 3, 5, 8, 10, 13, 15, 18, 20, 23, 25, 28]),
        (30, range(30)),
        (99, range(30)),
    ],
)
def test_frames_are_taken_evenly(tmp_path, suffix, fps, wanted):
    node = reader({"rgb": film(tmp_path / f"a.{suffix}", 30)}, fps=fps)
    assert numbers(node) == [(number,) for number in wanted]


def test_a_pair_stays_paired_and_each_clip_starts_afresh(tmp_path):
    for port, clip in itertools.product(("rgb", "ir"), "ab"):
        film(tmp_path / port / f"{clip}.mp4", 12)
    node = reader({port: tmp_path / port for port in ("rgb", "ir")}, fps=1)
    assert [frame.name for frame, _ in filter(None, pulled(node))] == ["a_000000", "b_000000"]
    node = reader({port: tmp_path / port for port in ("rgb", "ir")}, fps=5)
    assert numbers(node) == [(0, 0), (6, 6)] * 2


def test_a_damaged_frame_is_never_thinned_away():
    sets = [FrameSet(str(n), n / 30, {"rgb": "damaged" if n == 2 else None}, (0, n + 1)) for n in range(8)]
    assert [one.name for one in thinned(sets, 5, (0, 0)) if one] == ["0", "2", "6"]


def test_a_resumed_run_takes_the_frames_of_an_unbroken_one(tmp_path):
    settings = {"source": str(film(tmp_path / "a.mp4", 30)), "draw": False, "read.fps": 5}
    flowdet.run("single", settings, tmp_path / "out", executor="inline", frames=2)
    flowdet.run("single", settings, tmp_path / "out", executor="inline", resume=True)
    names = [line["name"] for line in read_lines(tmp_path / "out/detections.jsonl")]
    assert names == [f"a_{number:06}" for number in range(0, 30, 6)]


def test_stills_have_no_rate(tmp_path):
    with pytest.raises(OptionError, match="these are stills"):
        reader({"rgb": save(tmp_path / "a.png", picture(48, 64))}, fps=5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hwaccel": "abacus"}, 'cannot decode with "abacus"'),
        ({"libav": {"hwaccel": "vaapi"}}, "gate.hwaccel=vaapi"),
        ({"libav": {"rgb": {"hwaccel": "vaapi"}}}, "gate.hwaccel=vaapi"),
    ],
)
def test_hardware_decoding_that_cannot_work_is_refused(tmp_path, options, message):
    with pytest.raises(OptionError, match=message):
        reader({"rgb": film(tmp_path / "a.mp4", 2)}, **options)


@pytest.mark.parametrize("kind", hwdevices_available())
def test_each_kind_of_hardware_decodes_or_is_refused_by_name(tmp_path, kind):
    try:
        node = reader({"rgb": film(tmp_path / "a.mp4", 3, size=(256, 192))}, hwaccel=kind)
    except OptionError as error:
        assert f'"{kind}"' in str(error)
    else:
        assert numbers(node) == [(0,), (1,), (2,)]
