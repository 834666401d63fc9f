import random
import subprocess
import sys

import pytest

from flowdet import FlowdetError
from flowdet.model import cache
from flowdet.model.detector import open_detector
from tests import zoo
from tests.dense import Dense, assert_same_boxes


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def test_work_is_done_once_and_a_damaged_entry_is_made_again():
    assert cache.cached("key", lambda: b"first") == b"first"
    assert cache.cached("key", lambda: b"second") == b"first"
    (entry,) = cache.folder().iterdir()
    entry.write_bytes(entry.read_bytes()[:-1])
    assert cache.cached("key", lambda: b"third") == b"third"


def test_the_cache_stays_bounded():
    for number in range(cache.MAX_ENTRIES + 5):
        cache.cached(str(number), lambda: b"x")
    assert len(list(cache.folder().iterdir())) == cache.MAX_ENTRIES


def test_models_run_where_no_cache_can_be_written(tmp_path):
    (tmp_path / "cache").write_text("a file in the way")
    model = zoo.detector(tmp_path / "m.onnx")
    assert_same_boxes(zoo.through_nodes(model, zoo.picture()), Dense(model)(zoo.picture()))


def test_even_a_first_run_does_without_the_slow_onnx_import():
    script = (
        "import sys; from flowdet.model.detector import open_detector; open_detector('auto').adapted();"
        "print('onnx' in sys.modules, 'onnxruntime' in sys.modules)"
    )
    runs = [subprocess.check_output([sys.executable, "-c", script], text=True).split() for _ in range(2)]
    assert runs == [["False", "True"], ["False", "False"]]


def test_a_model_saved_over_another_is_read_afresh(tmp_path):
    file = tmp_path / "m.onnx"
    assert open_detector(zoo.detector(file, "v8")).facts.family == "yolov8"
    assert open_detector(zoo.detector(file, "yolox")).facts.family == "yolox"


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: b"", "empty"),
        (lambda data: data[: len(data) // 2], "cut short"),
        (lambda data: b"PK\3\4" + data, "PyTorch checkpoint"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1", "LFS"),
        (lambda data: data.replace(b"Relu", b"Ralu"), "cannot be run"),
    ],
)
def test_a_corrupt_model_gives_one_clear_message(tmp_path, spoil, message, capfd):
    file = zoo.detector(tmp_path / "m.onnx")
    file.write_bytes(spoil(file.read_bytes()))
    with pytest.raises(FlowdetError, match=rf"m\.onnx.*{message}"):
        open_detector(file)
    assert capfd.readouterr() == ("", "")


def test_random_damage_ends_in_facts_or_a_clear_error(tmp_path):
    file = zoo.detector(tmp_path / "m.onnx", "v5", dtype="f2", names=zoo.NAMES)
    whole, dice, refused = file.read_bytes(), random.Random(0), 0
    for _ in range(60):
        data = bytearray(whole)
        data[dice.randrange(len(data))] = dice.randrange(256)
        file.write_bytes(data)
        try:
            open_detector(file).adapted()
        except FlowdetError:
            refused += 1
    assert 0 < refused < 60
