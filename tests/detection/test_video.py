import signal
import subprocess

import av
import pytest

from flowdet import Frame
from flowdet.detection.video import Video
from flowdet.engine.layout import threads_for
from flowdet.graph.load import load_plan
from tests.browser import chromium
from tests.media.films import film, number_of, numbered, wait_for
from tests.support import FLOWDET, cli, read_lines

TIMES = [7, 7.04, 7.08, 7.5, 7.54, 9, 9.1]


def opened(run, **options):
    node = Video(**options)
    node.out_dir = run
    node.setup()
    return node


def feed(node, times, first=0, shape=(47, 63, 3)):
    for number, time in enumerate(times, first):
        node.process(Frame("read", number, "", time), numbered(shape, number))


def decoded(path):
    with av.open(str(path)) as file:
        return [
            (pytest.approx(f.time, abs=1e-4), number_of(f.to_ndarray(format="bgr24"))) for f in file.decode()
        ]


@pytest.mark.parametrize(
    ("cores", "settings", "threads"), [(2, [], 1), (4, [], 2), (64, [], 8), (16, ["video.threads=1"], 1)]
)
def test_it_encodes_on_half_of_the_cores(cores, settings, threads):
    plan = load_plan("dod", settings)
    assert threads_for(plan, plan.nodes["video"], cores) == threads


def test_a_file_goes_on_with_another_number_of_threads(tmp_path):
    state = None
    for first, threads in ((0, 8), (3, 1), (6, 4)):
        node = opened(tmp_path)
        node.threads = threads
        if state:
            node.restore(state)
        feed(node, [first, first + 1, first + 2], first, shape=(720, 1280, 3))
        state = node.snapshot()
        node.close()
    assert decoded(tmp_path / "video/read.mp4") == [(number, number) for number in range(9)]


def test_the_file_is_whole_after_every_frame_and_keeps_the_timing(tmp_path):
    node = opened(tmp_path)
    for count, time in enumerate(TIMES):
        feed(node, [time], count)
        assert decoded(tmp_path / "video/read.mp4") == [
            (at - 7, n) for n, at in enumerate(TIMES[: count + 1])
        ]
    node.close()


def test_a_restart_with_other_settings_leaves_a_file_that_shows_every_picture(tmp_path):
    first, second = opened(tmp_path, crf=10), opened(tmp_path, crf=30)
    feed(first, TIMES[:3])
    first.close()
    second.restore(first.snapshot())
    feed(second, TIMES[3:], 3)
    second.close()
    assert decoded(tmp_path / "video/read.mp4") == [(at - 7, n) for n, at in enumerate(TIMES)]


def test_a_restart_goes_on_in_the_same_file(tmp_path):
    first, second = opened(tmp_path), opened(tmp_path)
    feed(first, TIMES[:3])
    state = first.snapshot()
    feed(first, [7.2, 0], 50)
    first.close()
    second.restore(state)
    feed(second, TIMES[3:], 3)
    second.close()
    (path,) = (tmp_path / "video").iterdir()
    assert decoded(path) == [(time - 7, number) for number, time in enumerate(TIMES)]


def test_a_new_size_or_clip_starts_a_new_file(tmp_path):
    node = opened(tmp_path)
    feed(node, [0, 1, 0])
    feed(node, [1, 2, 3], shape=(20, 30))
    node.close()
    lengths = {path.name: len(decoded(path)) for path in (tmp_path / "video").iterdir()}
    assert lengths == {"read.mp4": 2, "read.000002.mp4": 1, "read.000003.mp4": 3}


def test_a_cameras_video_rotates_and_old_parts_go(tmp_path):
    node = opened(tmp_path, keep=2)
    feed(node, [1.8e9 + 250 * n for n in range(10)])
    node.close()
    parts = {path.name: [n for _, n in decoded(path)] for path in (tmp_path / "video").iterdir()}
    assert parts == {"read.000003.mp4": [6, 7, 8], "read.000004.mp4": [9]}


def test_stills_are_passed_over_unless_a_rate_is_given(tmp_path):
    feed(opened(tmp_path), [None])
    assert not list(tmp_path.iterdir())
    feed(node := opened(tmp_path, fps=2), [None] * 3)
    node.close()
    assert decoded(tmp_path / "video/read.mp4") == [(0, 0), (0.5, 1), (1, 2)]


PLAY = """video => new Promise((done, fail) => {
    video.onerror = () => fail(video.error.message);
    video.onended = () => done([video.videoWidth, video.videoHeight, video.currentTime]);
    video.playbackRate = 4;
    video.play().catch(fail);
})"""


def played_in_a_browser(path):
    """The size shown, and the time at which playing ended."""
    (page_file := path.with_suffix(".html")).write_text(f'<video muted src="{path.name}"></video>')
    with chromium() as browser:
        page = browser.new_page()
        page.goto(page_file.as_uri())
        return page.eval_on_selector("video", PLAY)


def test_a_killed_run_leaves_a_video_that_a_browser_plays_and_resumes_exactly(tmp_path):
    clips = [f"{port}={film(tmp_path / f'{port}.mp4', 45)}" for port in ("rgb", "ir")]
    arguments = ["run", "dod", *clips, "size=64", "conf=1", "read.realtime=true", "--out", tmp_path / "run"]
    path = tmp_path / "run/video/read.mp4"
    with subprocess.Popen([*FLOWDET, *arguments], stderr=subprocess.DEVNULL) as run:
        try:
            wait_for(lambda: path.exists() and path.read_bytes().count(b"moof") > 15)
        finally:
            run.kill()
    assert run.returncode == -signal.SIGKILL
    assert played_in_a_browser(path) == pytest.approx([128, 48, len(decoded(path)) / 30], abs=0.04)

    cli(*arguments, "--resume")
    assert [time for time, _ in decoded(path)] == [n / 30 for n in range(45)]
    assert [line["name"] for line in read_lines(tmp_path / "run/detections.jsonl")] == [
        f"rgb_{n:06d}" for n in range(45)
    ]
