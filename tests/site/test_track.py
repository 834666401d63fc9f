import numpy as np
import pytest

from flowdet import FlowdetError, Frame
from flowdet.engine.workers.snapshots import restore_state, save_state
from flowdet.nodes import Track
from flowdet.testing import run_node


def people(*xs, size=40, **columns):
    boxes = np.float32([[x, 100, x + size, 100 + 2 * size] for x in xs]).reshape(-1, 4)
    return {"box": boxes, "score": [0.9] * len(xs), "class": [0] * len(xs)} | columns


def started(**options):
    node = Track(**options)
    node.setup()
    return node


def follow(frames, fps=10, node=None):
    """The ids of each frame, where None stands for one that was dropped."""
    node = node or started()
    return [
        node.process(Frame("gate", index, "", fps and index / fps), found)["detections"]["track"].tolist()
        for index, found in enumerate(frames)
        if found is not None
    ]


def test_it_adds_a_column_of_integers_and_changes_nothing_else():
    given = people(0, 300, colour=["red", "blue"])
    first, empty = run_node("track", [{"detections": given}, {"detections": people()}])
    found = first["detections"]
    assert found.keys() == {*given, "track"} and found["colour"] == ["red", "blue"]
    assert (found["box"] == given["box"]).all() and found["track"].tolist() == [1, 2]
    assert found["track"].dtype == empty["detections"]["track"].dtype == np.int64


@pytest.mark.parametrize("fps", [0.5, 2, 5, 30, 120, None])
@pytest.mark.parametrize(("size", "speed"), [(6, 40), (40, 250), (400, 500)])
def test_one_object_has_one_id_at_any_rate_size_and_speed(fps, size, speed):
    noise = np.random.default_rng(0).normal(0, max(1, size / 20), 40)
    ids = follow([people(speed * n / (fps or 15) + noise[n], size=size) for n in range(40)], fps)
    assert ids == [[1]] * 40


def test_dropped_frames_do_not_swap_a_file_of_people():
    """After each gap, everyone stands where the one in front last stood."""
    frames = [people(*(10 * n + 100 * place for place in range(3))) for n in range(60)]
    assert (
        follow(found if n < 10 or n % 10 == 9 else None for n, found in enumerate(frames)) == [[1, 2, 3]] * 15
    )


def test_two_who_pass_each_other_keep_their_ids_though_one_is_hidden():
    frames = [people(10 * n) if 17 < n < 23 else people(10 * n, 400 - 10 * n) for n in range(40)]
    assert {tuple(ids) for ids in follow(frames)} == {(1, 2), (1,)}


@pytest.mark.parametrize("fps", [5, 10, 30])
def test_stopping_dead_and_turning_back_keep_the_id(fps):
    steps = [12] * 30 + [0] * 10 + [12] * 30 + [-12] * 30
    assert follow([people(x) for x in np.cumsum(steps)], fps) == [[1]] * 100


def test_a_pan_carries_a_hidden_track_along():
    pan = np.cumsum([0] * 20 + [4, 8, 12, 16] + [20] * 8)
    frames = [
        people(*(x + by for x in (0, 200, 400, 600)[: 3 if 18 < n < 31 else 4])) for n, by in enumerate(pan)
    ]
    assert follow(frames)[-1] == [1, 2, 3, 4]


@pytest.mark.parametrize(("column", "kinds"), [("class", [0, 1]), ("label", ["person", "dog"])])
def test_a_change_of_class_keeps_the_id_unless_the_shape_changes_too(column, kinds):
    frames = [{"box": [[0, 0, 50, 50 if n < 6 else 85]], column: [kinds[n // 3 % 2]]} for n in range(9)]
    assert follow(frames) == [[1]] * 6 + [[-1], [2], [2]]


def test_two_classes_boxes_on_one_thing_make_one_track():
    frames = [people(10 * n, 10 * n + 1, score=[0.6, 0.5 + n % 2 / 5]) | {"class": [2, 7]} for n in range(6)]
    assert {tuple(sorted(ids)) for ids in follow(frames)} == {(-1, 1)}


def test_a_box_seen_once_is_no_track():
    assert follow([people(0), people(0, 500), people(0), people(0, 900), people(0, 900)])[1:] == [
        [1, -1],
        [1],
        [1, -1],
        [1, 2],
    ]


def test_a_weak_box_takes_longer_to_be_believed_on_any_scale_of_scores():
    def ids(scale):
        newcomers = people(0, 300, 600, score=scale * np.array([0.9, 0.9, 0.3]))
        return follow([people(0, score=[0.9 * scale])] * 20 + [newcomers] * 10)[21:]

    assert ids(1) == ids(0.3) == ids(100)
    assert (ids(1)[0], ids(1)[-1]) == ([1, 2, -1], [1, 2, 3])


@pytest.mark.parametrize(
    ("stood_s", "unseen_s", "track"),
    [(1, 2.5, 1), (1, 3.5, 2), (3, 20, 1), (3, 40, 2), (30, 55, 1), (30, 65, 2)],
)
def test_the_longer_a_thing_has_stood_the_longer_it_may_be_hidden(stood_s, unseen_s, track):
    frames = [people(0)] * 2 * stood_s + [people()] * int(2 * unseen_s) + [people(0)] * 2
    assert follow(frames, fps=2)[-1] == [track]


def test_a_parked_car_keeps_its_id_while_a_bus_slowly_uncovers_it():
    widths = [240] * 20 + [0] * 30 + [*range(40, 241, 40), 240]
    frames = [{"box": [[500, 300, 500 + width, 420]] if width else []} for width in widths]
    assert follow(frames, fps=5)[50:] == [[1]] * 7


def test_after_an_outage_only_what_is_in_its_place_keeps_its_id():
    assert follow([people(0, 300)] * 9 + [None] * 6000 + [people(0, 400)] * 2)[-1] == [1, 3]


def test_ids_last_through_a_clock_that_is_set_back_and_a_new_resolution():
    node = started()
    for index, (time, scale) in enumerate([(2e9, 1), (2e9 + 0.1, 1), (1.9e9, 1), (1.9e9 + 0.1, 3)]):
        found, size = {"box": people(0, 300)["box"] * scale}, {"width": 640 * scale, "height": 480 * scale}
        ids = node.process(Frame("gate", index, "", time), found, size)["detections"]["track"]
        assert ids.tolist() == [1, 2]


def test_the_next_clip_has_new_ids():
    node = started()
    assert (follow([people(0)] * 20, node=node)[-1], follow([people(0)], node=node)[0]) == ([1], [2])


def test_held_boxes_keep_their_ids_and_confirm_nothing():
    walk = [people(10 * n, held=[False]) for n in range(20)]
    found, held = (people(200, 700, held=[flag] * 2) for flag in (False, True))
    ids = follow([*walk, found, *[held] * 600, people(205, held=[False])])
    assert ids[20:] == [[1, -1]] * 601 + [[1]]


def test_it_goes_on_exactly_from_any_snapshot():
    rng = np.random.default_rng(1)
    frames = []
    for n in range(60):
        xs = [
            x + speed * n + rng.normal(0, 3)
            for x, speed in ((0, 9), (300, -5), (80, 6))
            if rng.random() < 0.8
        ]
        held = frames and n % 7 > 4 and frames[-1] | {"held": [True] * len(frames[-1]["box"])}
        frames.append(held or people(*xs, score=rng.random(len(xs))))
    whole, broken = started(trail_s=1), started(trail_s=1)
    for n, found in enumerate(frames):
        state, broken = save_state(broken), started(trail_s=1)
        restore_state(broken, state)
        one, other = (node.process(Frame("gate", n, "", n / 10), found) for node in (whole, broken))
        assert (one["detections"]["track"] == other["detections"]["track"]).all()
        assert (one["trails"] == other["trails"]).all()
    assert save_state(whole) == save_state(broken) and len(state) < 3000


def test_a_trail_reaches_back_trail_s_and_ends_at_the_feet():
    node = started(trail_s=2)
    for n in range(150):
        trails = node.process(Frame("gate", n, "", n / 30), people(n))["trails"]
    assert trails[-1].tolist() == [1, 149 + 20, 180] and len(trails) < 15
    assert 50 <= trails[-1, 1] - trails[0, 1] <= 60


@pytest.mark.filterwarnings("error")
def test_odd_boxes_do_no_harm_and_bad_columns_are_named():
    boxes = [[0, 0, 9, 9], [np.nan, 0, 1, 1], [90, 90, 90, 90], [400, 400, 300, 300], [0, 0, 1e200, 1e200]]
    assert follow([{"box": boxes, "score": [0, 0, np.nan, 0, 0]}] * 3)[-1] == [1, -1, 2, 3, -1]
    with pytest.raises(FlowdetError, match='"class" should have a number for each box'):
        follow([people(0) | {"class": ["person"]}])
