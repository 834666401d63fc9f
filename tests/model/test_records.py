import math
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowdet.detection.decode import Thresholds, passing
from flowdet.errors import BadFrame
from flowdet.model.families.yolov5_raw import YoloV5Raw
from tests import dense

SIZE = (64, 96)


def random_heads(seed, classes, dtype):
    random = np.random.default_rng(seed)
    shapes = [(1, 3 * (5 + classes), 64 // stride, 96 // stride) for stride in (8, 16, 32)]
    if dtype == "float32":
        return [random.normal(0, 9, shape).round(1).astype(dtype) for shape in shapes]
    return [
        random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape).astype(dtype) for shape in shapes
    ]


@pytest.mark.parametrize(
    ("dtype", "code", "classes", "length"),
    [("int8", "b", 6, 24), ("int16", "h", 6, 16), ("int8", "b", 3, 16), ("int16", "h", 80, 92)],
)
def test_integer_records_are_the_boards_byte_for_byte(dtype, code, classes, length):
    scales = (0.07, 0.05, 0.11) if dtype == "int8" else (3e-4, 2e-4, 4e-4)
    heads, fields = random_heads(0, classes, dtype), 5 + classes
    heads[0] = np.tile(heads[0][:, :, :2], (1, 1, 1, 25))  # wide enough for x to need its second byte
    records = YoloV5Raw.dod(classes, scales).select([head[0] for head in heads], 0.25)
    for head, scale, tensor in zip(heads, scales, records, strict=True):
        threshold, expected = math.floor(math.log(0.25 / 0.75) / scale), []
        for anchor, y, x in np.ndindex(3, *head.shape[2:]):
            cell = head[0, anchor * fields : (anchor + 1) * fields, y, x].tolist()
            if cell[4] > threshold:
                start = struct.pack(f"<{fields}{code}", *cell).ljust(length * head.itemsize - 6, b"\0")
                expected.append(start + struct.pack("<3H", x, y, anchor))
        assert expected
        assert (tensor.dtype, tensor.shape) == (dtype, (1, 1, len(expected), length))
        assert tensor.tobytes() == b"".join(expected)


def test_a_row_passes_only_strictly_above_the_integer_threshold():
    head = np.zeros((18, 1, 3), np.int8)
    head[4], head[10], head[16] = [-12, -11, -10], -128, -128  # floor(logit(0.25) / 0.1) is -11
    (records,) = YoloV5Raw.dod(1, (0.1,)).select([head], 0.25)
    assert records[0, 0, :, 4].tolist() == [-10]


@settings(max_examples=120)
@given(
    seed=st.integers(0, 2**32),
    classes=st.integers(1, 4),
    dtype=st.sampled_from(["float32", "int8", "int16"]),
    scale=st.floats(0.005, 0.5),
    conf=st.sampled_from([0, 0.001, 0.25, 0.5, 1, float(dense.sigmoid(np.float32(0.3))) - 1e-12])
    | st.floats(0, 1),
    multi_label=st.booleans(),
)
def test_no_box_that_dense_decoding_keeps_is_ever_dropped(seed, classes, dtype, scale, conf, multi_label):
    heads = random_heads(seed, classes, dtype)
    scale = {"float32": 1, "int8": scale, "int16": scale / 256}[dtype]
    decoder = YoloV5Raw.dod(classes, scales=() if dtype == "float32" else (scale,) * 3)
    records = decoder.select([head[0] for head in heads], conf)
    found = passing(decoder.decode(records, SIZE), Thresholds(conf=conf, multi_label=multi_label))
    rows = dense.decode_maps([head.astype(np.float64) * scale for head in heads])
    expected = dense.candidates(rows, conf, multi_label)
    assert found.kind.tolist() == [kind for _, _, kind in expected]
    assert np.allclose(found.box, np.reshape([box for box, _, _ in expected], (-1, 4)))
    assert np.allclose(found.score, [score for _, score, _ in expected])


def test_most_cells_are_dropped_before_decoding():
    heads = [np.full((1, 24, 64 // stride, 96 // stride), -5, np.float32) for stride in (8, 16, 32)]
    heads[1][0, 8 + 4, 2, 3] = 1
    records = YoloV5Raw.dod(3).select([head[0] for head in heads], 0.25)
    assert [tensor.shape for tensor in records] == [(1, 1, 0, 11), (1, 1, 1, 11), (1, 1, 0, 11)]
    assert records[1][0, 0, 0, -3:].tolist() == [3, 2, 1]


def test_nan_fails_the_frame_rather_than_reading_as_an_empty_scene():
    heads = [head[0] * np.nan for head in random_heads(0, 1, "float32")]
    decoder = YoloV5Raw.dod(1)
    with pytest.raises(BadFrame, match="NaN"):
        passing(decoder.decode(decoder.select(heads, 0.25), SIZE), Thresholds())
