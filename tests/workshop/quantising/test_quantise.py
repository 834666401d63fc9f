import tracemalloc
from collections.abc import Sequence

import numpy as np
import onnx
import pytest

from flowdet import FlowdetError, Frame
from flowdet.detection.detpost import DetPost
from flowdet.detection.npu import Npu
from flowdet.model import proto
from flowdet.model.backends import PACKED, PACKED_PIXELS, cpu
from flowdet.model.backends.onnxruntime import OnnxRuntime
from flowdet.model.detector import open_detector
from flowdet.model.files import WEIGHTS
from flowdet.model.packing import pack
from flowdet.model.prepare import surgery
from flowdet.workshop.comparing.agreement import Similarity
from flowdet.workshop.comparing.operators import time_operators
from flowdet.workshop.comparing.samples import PackedSample
from flowdet.workshop.exporting.preparation import prepare
from flowdet.workshop.quantising import calibration, mixing
from flowdet.workshop.quantising.quantise import Recipe, int16_share, quantise
from tests import zoo
from tests.dense import Dense, assert_same_boxes


class Frames(Sequence):
    def __init__(self, detector, count=6):
        self.channels, self.count = detector.facts.channels, count

    def __len__(self):
        return self.count

    def __getitem__(self, number):
        pictures = [
            zoo.picture(range(self.count)[number] + 50 * n, 96, 128) for n in range(len(self.channels))
        ]
        stacked = [
            np.dstack([one, one[::-1]])[..., :c] for one, c in zip(pictures, self.channels, strict=True)
        ]
        return PackedSample(str(number), [pack(picture)[None] for picture in stacked], None)


def quantised(file, **recipe):
    detector = open_detector(file)
    model, rows = quantise(detector, Frames(detector), Recipe(**recipe))
    onnx.checker.check_model(model, full_check=True)
    assert {op.domain for op in model.graph.node} == {""}
    onnx.save(model, out := file.with_name("quantised.onnx"))
    return out, rows


def heads(file):
    node = Npu(model=str(file))
    return node.process(Frame(), **dict(zip(node.inputs, Frames(node.detector)[0].tensors, strict=True)))[
        "heads"
    ]


def cosine(file, other):
    similarity, scales = Similarity(), open_detector(other).facts.decoder.scales or (1, 1, 1)
    for exact, rounded, scale in zip(heads(file), heads(other), scales, strict=False):
        similarity.add(exact, rounded * scale, 7 if rounded.dtype.kind == "i" else None)
    return similarity.cosine


@pytest.mark.parametrize("channels", [(3,), (3, 3)])
@pytest.mark.parametrize(("precision", "length", "least"), [("int8", 16, 0.998), ("int16", 12, 0.999999)])
def test_heads_are_true_integers_that_give_the_files_own_boxes(tmp_path, channels, precision, length, least):
    file = zoo.detector(tmp_path / "m.onnx", "v5", channels=channels, names=zoo.NAMES)
    out, rows = quantised(file, precision=precision)
    facts = open_detector(out).facts
    assert (facts.precision, facts.names, facts.decoder.anchors) == (
        precision,
        tuple(zoo.NAMES),
        open_detector(file).facts.decoder.anchors,
    )
    assert {f"int{row.bits}" for row in rows} == {head.dtype.name for head in heads(out)} == {precision}
    records = DetPost(model=str(out)).process(Frame(), heads=heads(out))["records"]
    assert {(part.dtype.name, part.shape[3]) for part in records} == {(precision, length)}
    assert cosine(file, out) > least
    pictures = [zoo.picture(n) for n in range(len(channels))]
    expected = Dense(out)(*pictures)
    assert expected
    assert_same_boxes(zoo.through_nodes(out, *pictures), expected)


@pytest.mark.parametrize("layout", zoo.LAYOUTS)
def test_every_layout_quantises_and_decoding_tails_stay_in_float(tmp_path, layout):
    file = zoo.detector(tmp_path / "m.onnx", layout, dtype="f2" if layout == "v5" else "f4", opset=12)
    out, _ = quantised(file)
    assert (heads(out)[0].dtype == np.int8) == (layout in ("raw", "nhwc", "5d", "v5"))
    exact, rounded = (zoo.through_nodes(one, zoo.picture(0, 96, 128))["score"][:5] for one in (file, out))
    assert rounded == pytest.approx(exact, abs=0.05)


@pytest.mark.parametrize(
    "recipe",
    [
        {"method": "minmax"},
        {"method": "percentile"},
        {"method": "kl"},
        {"per_channel": False},
        {"reduce_range": True},
    ],
    ids=str,
)
def test_each_way_of_choosing_scales(tmp_path, recipe):
    file = zoo.detector(tmp_path / "m.onnx", channels=(6,))
    out, _ = quantised(file, **recipe)
    assert cosine(file, out) > 0.99
    stored = {name: proto.array(value) for name, value in proto.constants(onnx.load(out)).items()}
    scales = {value.size for name, value in stored.items() if name.endswith("/weights/1")}
    assert (scales == {1}) == ("per_channel" in recipe)
    largest = max(np.abs(value).max() for name, value in stored.items() if name.endswith("/weights/0"))
    assert largest == (64 if "reduce_range" in recipe else 127)


def test_histogram_methods_clip_an_outlier_that_min_max_would_keep():
    values = np.append(np.random.default_rng(0).normal(size=200_000), 40).astype(np.float32)
    counts = calibration.magnitudes(values[None], 40)
    assert counts.sum() == len(values)
    assert 40 * calibration.percentile_bins(counts, 99.73) / calibration.BINS == pytest.approx(3, abs=0.05)
    assert 3 < 40 * calibration.kl_bins(counts, 128) / calibration.BINS < 8


def test_calibration_keeps_no_frames(tmp_path):
    detector, peaks = open_detector(zoo.detector(tmp_path / "m.onnx")), []
    for count in (1, 32, 96):
        tracemalloc.start()
        quantise(detector, Frames(detector, count), Recipe(method="percentile"))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 8 * Frames(detector)[0].tensors[0].nbytes


def test_the_board_rule_takes_layers_above_the_mean_local_loss(tmp_path):
    # The first term's mean is 0.01 and the second's 2.
    losses = mixing.local_losses([1, 0.97, 0.99, 1], [1, 0, 1, 6])
    assert losses == pytest.approx([0.5, 3, 1.5, 3])
    assert mixing.by_board_rule(losses) == {1, 3}
    out, rows = quantised(zoo.detector(tmp_path / "m.onnx"), precision="mixed", rule="board")
    mean = np.mean([row.loss for row in rows])
    assert [row.bits for row in rows] == [16 if row.loss > mean else 8 for row in rows]
    assert open_detector(out).facts.precision == "mixed"


def test_the_effect_rule_spends_its_budget_where_it_helps_most():
    assert mixing.by_effect([9, 8, 1, 0], [60, 10, 20, 10], 0.4) == {1, 2}


def test_the_effect_rule_finds_a_layer_that_int8_ruins(tmp_path):
    file = zoo.detector(tmp_path / "m.onnx")
    model = onnx.load(file)
    stored, convs = proto.constants(model), [op for op in model.graph.node if op.op_type == "Conv"]
    # One channel before a head becomes huge, and its readers undo that: the same model in float.
    for conv, factor, where in (
        (convs[2], 60, np.s_[0]),
        (convs[3], 1 / 60, np.s_[:, 0]),
        (convs[4], 1 / 60, np.s_[:, 0]),
    ):
        weights = proto.array(stored[conv.input[1]]).copy()
        weights[where] *= factor
        stored[conv.input[1]].CopyFrom(proto.tensor(conv.input[1], weights))
    onnx.save(model, file)
    plain = cosine(file, quantised(file)[0])
    out, rows = quantised(file, precision="mixed", budget=0.15)
    assert max(rows, key=lambda row: row.effect).layer == convs[3].name
    assert 0 < int16_share(rows) <= 0.15
    assert 1 - cosine(file, out) < (1 - plain) / 10


def test_an_8_bit_layer_never_reads_16_bits(tmp_path):
    out, _ = quantised(zoo.detector(tmp_path / "m.onnx"), precision="mixed", budget=0.3)
    model = onnx.load(out)
    made_by, stored = proto.producers(model), proto.constants(model)
    widths = {
        tuple(proto.array(stored[made_by[name].input[2]]).itemsize for name in op.input[:2])
        for op in model.graph.node
        if op.op_type == "Conv"
    }
    assert (1, 1) in widths
    assert (2, 2) in widths
    assert (2, 1) not in widths


def assert_folding_changes_no_integer(detector, tensors):
    plain, folded, unsigned = (
        surgery.adapt(detector.file.load(), detector.facts, fold=fold, layout=layout)
        for fold, layout in ((False, PACKED), (True, PACKED), (True, PACKED_PIXELS))
    )
    assert sum(name.endswith("/grouped") for name in proto.producers(folded)) == len(tensors)
    assert not [name for name in proto.producers(unsigned) if name.endswith("/unpacked")]
    wanted = OnnxRuntime(plain.SerializeToString()).run(tensors)
    for model, inputs in ((folded, tensors), (unsigned, [one.view(np.uint8) ^ 0x80 for one in tensors])):
        heads = OnnxRuntime(model.SerializeToString()).run(inputs)
        assert all(np.array_equal(*pair) for pair in zip(heads, wanted, strict=True))
    return folded


@pytest.mark.parametrize("channels", [(3, 3), (4,), (1,)])
def test_reading_several_pixels_at_once_changes_no_integer(tmp_path, channels):
    detector = open_detector(quantised(zoo.detector(tmp_path / "m.onnx", channels=channels, size=None))[0])
    assert_folding_changes_no_integer(detector, Frames(detector)[0].tensors)


@pytest.mark.parametrize("model", ["dod-n-int8", "dod-t-int8"])
def test_the_bundled_models_are_folded_and_upsample_by_copying(model):
    tensors = list(np.random.default_rng(0).integers(-128, 128, (2, 2, 1, 64, 96, 4), np.int8))
    folded = assert_folding_changes_no_integer(open_detector(model), tensors)
    assert model == "dod-n-int8" or "Resize" not in {op.op_type for op in folded.graph.node}


def test_a_prepared_model_quantises_like_its_original(tmp_path):
    file = zoo.detector(tmp_path / "m.onnx", "v5")
    expected = heads(quantised(file)[0])
    onnx.save(prepare(open_detector(file)).model, file)
    for ours, theirs in zip(heads(quantised(file)[0]), expected, strict=True):
        assert np.abs(ours.astype(int) - theirs).mean() < 1


def test_layers_come_in_the_networks_order(tmp_path):
    file = zoo.detector(tmp_path / "m.onnx")
    convolutions = [op.name for op in onnx.load(file).graph.node if op.op_type == "Conv"]
    assert [row.layer for row in quantised(file)[1]] == convolutions


def test_a_quantised_model_is_not_quantised_again(tmp_path):
    with pytest.raises(FlowdetError, match="int8 already"):
        quantised(quantised(zoo.detector(tmp_path / "m.onnx"))[0])


@pytest.mark.parametrize("network", ["dod-t", "dod-n"])
def test_a_bundled_int8_model_is_made_from_its_float_one_and_runs_in_integers(network):
    detector = open_detector(f"{network}-int8")
    made_from = proto.metadata(detector.file.load())["flowdet_quantised_from"]
    assert made_from == repr(open_detector(network).file.key), "run tools/bundle_int8.py"
    assert "Conv" not in {one.kind for one in time_operators(detector, runs=1)}
    # Beyond 64, x86 without VNNI overflows or takes a slow path.
    weights = (proto.array(value) for value in detector.file.load().graph.initializer)
    assert max(np.abs(array).max() for array in weights if array.dtype == np.int8) == 64
    assert sum(file.stat().st_size for file in WEIGHTS.iterdir()) < 24.8e6


@pytest.mark.parametrize(("faster", "name"), [(True, "dod-t-int8"), (False, "dod-t")])
def test_auto_follows_the_cpu_and_says_which_it_took(monkeypatch, caplog, faster, name):
    monkeypatch.setattr(cpu, "int8_is_faster", lambda: faster)
    node = Npu(model="auto")
    node.setup()
    assert node.detector.facts.name == name
    assert f"The model is {name}," in caplog.text
    assert Npu(model="auto", provider="cuda").detector.facts.name == "dod-t"
    assert Npu(model="dod-n").detector.facts.precision == "float32"
