import av
import numpy as np
import pytest

from flowdet import Frame, OptionError
from flowdet.engine.workers.snapshots import restore_state, save_state
from flowdet.media.synthetic.scenes import Street
from flowdet.nodes import Hold, Motion
from flowdet.site.movement import RecentChanges
from flowdet.testing import run_node
from tests.media.films import encode

STREET = Street(0).pictures()
RNG = np.random.default_rng(0)
GRAIN = RNG.normal(0, 1, (2, 480, 640)).astype(np.float32)


def passed(pictures, port="ir", restart=False, **options):
    """The frames, ten a second, that go on to the detector."""
    node, found = Motion(**options), []
    node.setup()
    for index, picture in enumerate(pictures):
        if restart:
            state, node = save_state(node), Motion(**options)
            node.setup()
            restore_state(node, state)
        if node.process(Frame("a", index, "", index / 10), **{port: picture.clip(0, 255).astype(np.uint8)}):
            found.append(index)
    return found


def noise(index, sigma):
    return np.roll(GRAIN[index % 2], index * 37, 1) * sigma


def with_spot(x, size=(8, 18), heat=40):
    picture = STREET["ir"].astype(np.float32)
    picture[380 : 380 + size[1], x : x + size[0]] += heat
    return picture


STILL = {
    "a little noise": lambda n: STREET["ir"] + noise(n, 3),
    "the noise of night": lambda n: STREET["ir"] + 60.0 + noise(n, 25),
    "dusk": lambda n: STREET["ir"] * (1 - n / 60),
    "a cloud's shadow": lambda n: STREET["ir"] * np.linspace(1, 1 - n / 300, 640),
    "a step of exposure": lambda n: STREET["ir"] * (1 + 0.4 * (n > 10)) + 9,
    "a shutter": lambda n: 128 + noise(n, 8) if 10 <= n < 15 else STREET["ir"] + 25.0 * (n > 10),
}


@pytest.mark.parametrize("name", STILL)
def test_it_sleeps_through(name):
    assert passed(map(STILL[name], range(35)), every_s=3, linger_s=0) == [0, 30]


def test_it_sleeps_through_the_pulse_of_key_frames(tmp_path):
    noisy = [(STREET["rgb"] + noise(n, 6)[..., None]).clip(0, 255).astype(np.uint8) for n in range(9)]
    with av.open(str(encode(tmp_path / "a.mp4", noisy, crf="36", g="4", preset="ultrafast"))) as film:
        assert passed((one.to_ndarray(format="bgr24") for one in film.decode()), "rgb", linger_s=0) == [0]


@pytest.mark.parametrize("restart", [False, True])
def test_a_small_faint_walker_wakes_it_until_a_moment_after_they_stop(restart):
    places = [100] * 10 + [*range(108, 148, 8)] + [140] * 10
    pictures = [with_spot(x) + noise(n, 3) for n, x in enumerate(places)]
    assert passed(pictures, restart=restart, linger_s=0.25) == [0, 1, 2, *range(10, 17)]


def test_creeping_adds_up():
    assert len(passed((with_spot(100 + n // 3, (16, 40)) for n in range(40)), linger_s=0)) > 3


def test_so_does_what_fills_the_picture_or_changes_its_size():
    other = Street(1).pictures()["ir"]
    assert passed([STREET["ir"], other, other, other[:200], other[:200]], linger_s=0) == [0, 1, 3]


def test_an_area_can_be_ignored():
    pictures = [with_spot(100 + 10 * n) for n in range(5)]
    assert passed(pictures, linger_s=0, ignore=[[0, 0.75, 0.3, 0.9]]) == [0]
    assert passed(pictures, linger_s=0, ignore=[[0, 0, 1, 1]]) == [0]
    assert passed(pictures, linger_s=0, ignore=[[0.5, 0.75, 1, 0.9]]) == [0, 1, 2, 3, 4]
    with pytest.raises(OptionError, match="top left"):
        Motion(ignore=[[0.3, 0, 0.1, 1]]).preflight()


def test_stills_always_pass_and_a_missing_picture_is_black():
    for outputs in run_node("motion", [{"rgb": STREET["rgb"]}] * 3):
        assert (outputs["rgb"] == STREET["rgb"]).all()
        assert outputs["ir"].shape == (480, 640) and not outputs["ir"].any()


def test_skipped_frames_get_the_last_boxes_marked_as_held():
    found = [{"detections": {"box": np.full((n, 4), n), "label": ["car"] * n}} for n in (2, 1)]
    first, *rest = run_node(Hold, [{}, found[0], {}, found[1], {}])
    assert first is None
    assert [(one["detections"]["held"].tolist(), one["detections"]["box"][0, 0]) for one in rest] == [
        ([False, False], 2),
        ([True, True], 2),
        ([False], 1),
        ([True], 1),
    ]


def test_boxes_come_and_go_only_where_the_picture_has_changed():
    """A parked car is missed and a ghost is found, while a walker passes and then the car drives off."""
    car, ghost, size = [400, 380, 460, 410], [500, 100, 540, 180], {"width": 640, "height": 480}
    motion, hold, given = Motion(), Hold(), []
    motion.setup()
    hold.setup()
    for n in range(12):
        picture = with_spot(100 + 10 * n) + noise(n, 3)
        picture[380:410, 400:460] += 30 * (n < 10)
        frame, walker = Frame("a", n, "", n / 2), [100 + 10 * n, 380, 108 + 10 * n, 398]
        boxes = [walker, *([car] if n < 6 else [[403, 380, 460, 418]] if n == 6 else [ghost])]
        changed = motion.process(frame, ir=picture.clip(0, 255).astype(np.uint8))["changed"]
        found = hold.process(frame, {"box": boxes, "label": ["person", "car"]}, changed, size)["detections"]
        assert found["box"][0].tolist() == walker and len(found["label"]) == len(found["box"])
        given.append((found["box"][1:].tolist(), found["held"][1:].tolist()))
    assert given == [([car], [False])] * 7 + [([car], [True])] * 3 + [([], [])] * 2


@pytest.mark.parametrize(
    ("gaps_s", "recent"),
    [
        ([0.1] * 5 + [5], [True] * 5 + [False]),
        ([5] * 3, [True, True, False]),
        ([0.5] * 4, [True] * 3 + [False]),
    ],
)
def test_a_change_is_recent_for_two_seconds_and_three_looks_and_no_longer(gaps_s, recent):
    changes, picture = RecentChanges(), {"ir": np.zeros((8, 8), np.uint8)}
    changes.after(picture, 0, 12)
    assert [changes.after(picture, gap_s, 12).any() for gap_s in gaps_s] == recent


def test_edges_that_a_key_frame_redraws_are_no_change():
    """Each cell is off by a fifth of its edge's contrast, as after a key frame at a low bit rate."""
    picture = np.full((72, 96), 60, np.uint8)
    picture[20:50, 30:60] = 180
    redrawn = picture.copy()
    redrawn[20:50, 30] -= 24
    recent = RecentChanges()
    for _ in range(4):
        recent.after({"ir": picture}, 5, 12)
    assert not recent.after({"ir": redrawn}, 5, 12).any()
    redrawn[20:50, 30] = 60
    assert recent.after({"ir": redrawn}, 5, 12).sum() == 30


@pytest.mark.parametrize(("cells", "boxes"), [(2, 0), (3, 1)])
def test_two_flickering_cells_do_not_let_a_small_box_come(cells, boxes):
    changed = np.zeros((8, 8), bool)
    changed[0, :cells] = True
    still = {"changed": changed, "geometry": {"width": 80, "height": 80}}
    looks = [still | {"detections": {"box": own}} for own in ([], [[0, 0, 25, 45]])]
    assert len(run_node(Hold, looks)[1]["detections"]["box"]) == boxes


def test_a_box_that_was_found_only_once_is_not_held_against_the_detector():
    still = {"changed": np.zeros((8, 8), bool), "geometry": {"width": 80, "height": 80}}
    looks = [still | {"detections": {"box": boxes}} for boxes in ([[0, 0, 9, 9]], [], [[0, 0, 9, 9]])]
    assert [len(one["detections"]["box"]) for one in run_node(Hold, looks)] == [1, 0, 0]


def test_held_boxes_follow_a_change_of_resolution():
    found = {"box": [[10, 10, 20, 20]], "keypoints": np.float32([[[10, 20, 0.5]]])}
    small, large = ({"geometry": {"width": 100 * n, "height": 100 * n * n}} for n in (1, 2))
    held = run_node(Hold, [small | {"detections": found}, large])[1]["detections"]
    assert held["box"].tolist() == [[20, 40, 40, 80]] and held["keypoints"].tolist() == [[[20, 80, 0.5]]]
