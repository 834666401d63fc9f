import pytest

from flowdet.files.rotation import Rotation, Series, free_parts, split_number


@pytest.mark.parametrize("stem", ["gate", "yard [2]", "cam.1"])
def test_a_series_finds_its_own_files_in_the_order_of_their_numbers(tmp_path, stem):
    series = Series(tmp_path / stem, ".mp4")
    numbers = [2, 999_999, 1_000_000]
    for path in map(series.path, numbers):
        path.write_text("x")
    for other in (f"{stem}.mp4", f"{stem}.ir.000003.mp4", f"{stem}.000004.csv", f"{stem}.old.mp4"):
        (tmp_path / other).write_text("x")
    assert series.files() == [(number, series.path(number)) for number in numbers]
    assert [split_number(path.name) for _, path in series.files()] == [(f"{stem}.mp4", n) for n in numbers]
    assert series.last_number() == free_parts(tmp_path, ".mp4")[stem] == 1_000_000


def test_a_suffix_may_have_several_parts(tmp_path):
    series = Series(tmp_path / "detections", ".coco.json")
    series.path(2).write_text("[]")
    assert series.files() == [(2, series.path(2))] and free_parts(tmp_path, ".coco.json") == {"detections": 2}


def test_a_first_part_without_a_number_is_pruned_like_the_rest(tmp_path):
    series, rotation = Series(tmp_path / "gate", ".mp4"), Rotation(keep=2)
    for part in range(3):
        rotation.path(series, part).touch()
        rotation.prune(series, part)
        assert series.unnumbered.exists() == (part < 2)
    assert [number for number, _ in series.files()] == [2, 3]
    assert rotation.remove_after(series, 1) and not rotation.remove_after(series, 1)
    assert series.last_number() == 2


def test_a_part_that_a_player_has_open_is_pruned_at_the_latest_once_it_is_closed(tmp_path):
    series, rotation = Series(tmp_path / "gate", ".mp4"), Rotation(seconds=1, keep=1)
    for part in range(3):
        rotation.path(series, part).touch()
    with series.path(1).open("rb"):
        rotation.prune(series, 2)
        assert not series.path(2).exists()
    rotation.prune(series, 2)
    assert series.files() == [(3, series.path(3))]
