import numpy as np
import pytest

from flowdet import FlowdetError
from tests.workshop.evaluation.test_labels import loaded


def boxes_read(folder, rows, data_yaml=None):
    files = {"a.txt": "\n".join(" ".join(f"{value:g}" for value in (0, *row)) for row in rows)}
    labels = loaded(folder, files | ({"data.yaml": data_yaml} if data_yaml else {}))
    return np.array([one.box for one in labels.images["a"].objects])


def people(keypoints, dimensions, count=6):
    random = np.random.default_rng(keypoints)
    centres, sizes = random.uniform(0.2, 0.8, (count, 1, 2)), random.uniform(0.05, 0.4, (count, 1, 2))
    points = centres + sizes * random.uniform(-0.5, 0.5, (count, keypoints, 2))
    points = np.dstack([points, random.integers(1, 3, (count, keypoints))])[..., :dimensions]
    points[0, 0] = 0  # unseen
    rows = np.hstack([centres[:, 0], sizes[:, 0], points.reshape(count, -1)])
    return rows, np.hstack([centres - sizes / 2, centres + sizes / 2]).reshape(count, 4)


@pytest.mark.parametrize("keypoints", [1, 2, 3, 4, 5, 17, 21, 133])
@pytest.mark.parametrize("dimensions", [2, 3])
def test_a_pose_line_gives_its_box_or_asks_for_kpt_shape(tmp_path, keypoints, dimensions):
    rows, expected = people(keypoints, dimensions)
    try:
        assert boxes_read(tmp_path, rows) == pytest.approx(expected, abs=1e-5)
    except FlowdetError as error:
        assert dimensions == 2 and keypoints <= 5 and f"kpt_shape: [{keypoints}, 2]" in str(error)
    described = f"kpt_shape: [{keypoints}, {dimensions}]"
    assert boxes_read(tmp_path, rows, described) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("corners", [3, 4, 5, 6, 19, 64])
def test_polygons_of_one_length_stay_polygons(tmp_path, corners):
    random = np.random.default_rng(corners)
    angles = np.linspace(0, 2 * np.pi, corners, endpoint=False)
    radii = random.uniform(0.05, 0.1, (12, corners, 1))
    points = random.uniform(0.1, 0.9, (12, 1, 2)) + radii * np.column_stack([np.cos(angles), np.sin(angles)])
    expected = np.hstack([points.min(1), points.max(1)])
    assert boxes_read(tmp_path, points.reshape(12, -1)) == pytest.approx(expected, abs=1e-5)


def test_a_rotated_box_is_not_taken_for_two_keypoints(tmp_path):
    assert boxes_read(tmp_path, [(0.5, 0.4, 0.6, 0.5, 0.5, 0.6, 0.4, 0.5)]).tolist() == [[0.4, 0.4, 0.6, 0.6]]


def test_a_data_yaml_settles_what_could_be_either(tmp_path):
    row = (0.5, 0.4, 0.6, 0.5, 0.5, 0.6)
    with pytest.raises(FlowdetError, match=r"a.txt:1: these lines could be polygons"):
        boxes_read(tmp_path, [row])
    assert boxes_read(tmp_path, [row], "task: segment").tolist() == [[0.5, 0.4, 0.6, 0.6]]
    with pytest.raises(FlowdetError, match="a line has 56 fields, but this one has 7"):
        boxes_read(tmp_path, [row], "kpt_shape: [17, 3]")
