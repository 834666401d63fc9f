import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from flowdet.workshop.training.augment import crop
from flowdet.workshop.training.batches import Batches
from flowdet.workshop.training.samples import IGNORED, Pair, PairCache, Sample


def white_block(kind=0, box=(200, 150, 260, 250), rgb=True):
    ir = np.zeros((480, 640), np.uint8)
    ir[box[1] : box[3], box[0] : box[2]] = 255
    return Pair(np.dstack([ir] * 3) if rgb else None, ir, np.array([[kind, *box]], np.float32))


def sample(pair):
    return Sample("block", lambda: pair, frozenset({int(pair.labels[0, 0])}), pair.rgb is not None)


def white_extent(image):
    rows, columns = np.nonzero(image > 200)
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


@given(st.integers(0, 10**6))
def test_a_box_follows_its_object_in_both_cameras(seed):
    window = crop(white_block(), 256, 192, np.ones(1), np.random.default_rng(seed))
    assert window.rgb.shape == (192, 256, 3)
    if not len(window.labels):
        assert (window.ir > 200).mean() < 0.01
    elif window.labels[0, 0] != IGNORED:
        assert np.abs(white_extent(window.ir) - window.labels[0, 1:]).max() < 10
        assert np.abs(white_extent(window.rgb[..., 0]) - window.labels[0, 1:]).max() < 20


def test_a_sliver_of_an_object_is_ignored_rather_than_background():
    whole_frame = white_block(box=(0, 0, 640, 480))
    window = crop(whole_frame, 64, 64, np.ones(1), np.random.default_rng(0))
    assert window.labels[:, 0].tolist() == [IGNORED]


def test_a_batch_depends_only_on_the_seed_and_the_step():
    def draw(seed, step):
        return Batches([sample(white_block())], 1, 640, seed).draw(step, 4, 64).ir

    assert np.array_equal(draw(1, 7), draw(1, 7))
    assert not np.array_equal(draw(1, 7), draw(1, 8))
    assert not np.array_equal(draw(1, 7), draw(2, 7))


def test_each_camera_is_blank_in_some_crops_but_never_both():
    batch = Batches([sample(white_block()), sample(white_block(rgb=False))], 1, 640, 0).draw(0, 16, 64)
    no_rgb, no_ir = batch.rows[0] == len(batch.rgb) - 1, batch.rows[1] == len(batch.ir) - 1
    assert (no_rgb.sum(), no_ir.sum(), (no_rgb & no_ir).sum()) == (5, 3, 0)
    assert np.ptp(batch.rgb[-1]) == np.ptp(batch.ir[-1]) == 0


def test_a_rare_class_is_drawn_more_often_than_it_occurs():
    samples = [sample(white_block(kind=int(index == 0))) for index in range(20)]
    batches = Batches(samples, 2, 640, 0)
    kinds = np.concatenate([batches.draw(step, 16, 128).targets[:, 1] for step in range(20)])
    assert 0.12 < (kinds == 1).sum() / (kinds != IGNORED).sum() < 0.3


def test_the_cache_scales_boxes_with_pixels_and_stops_keeping_when_full():
    cache = PairCache(320, capacity=320 * 240 * 4)
    first, second = sample(white_block()), sample(white_block())
    assert cache[first].labels.tolist() == [[0, *white_extent(cache[first].ir)]]
    assert cache[first] is cache[first]
    assert cache[second] is not cache[second]
