"""The pool lends without overlap, gives idle memory back, and settles in a steady run."""

import itertools
import os
import random
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from flowdet.engine.memory.arena import CHUNK, Arena, offset_of, size_of
from flowdet.engine.memory.pool import IDLE_S, SMALL_POOL, Pool
from flowdet.platform.shared_memory import create_shared_memory

MIB = 1 << 20


@given(st.lists(st.integers(1, 3 * CHUNK) | st.integers(1, 50_000) | st.none(), max_size=60))
def test_the_pool_never_lends_overlapping_buffers_or_passes_its_cap(requests):
    pool, lent, clock = Pool(8 * CHUNK), [], itertools.count(step=IDLE_S)
    for nbytes in requests:
        if nbytes is None:
            pool.release(lent[:1])
            del lent[:1]
            pool.trim(next(clock))
        elif (buffer := pool.take(nbytes)) is not None:
            assert size_of(buffer) >= nbytes
            assert offset_of(buffer) % CHUNK + size_of(buffer) <= max(CHUNK, size_of(buffer))
            lent.append(buffer)
        spans = sorted((offset_of(buffer), offset_of(buffer) + size_of(buffer)) for buffer in lent)
        assert all(a[1] <= b[0] for a, b in itertools.pairwise(spans))
        assert sum(map(size_of, lent)) <= pool.resident <= pool.peak <= pool.cap


def lend_together(pool, sizes):
    pool.release([pool.take(size) for size in sizes])


def test_the_system_gets_the_pages_of_a_burst_back():
    arena = Arena(create_shared_memory())
    pool = Pool(1 << 30, arena)
    held = pool.take(MIB)
    mapping, start = arena.locate(held, writable=True)
    mapping[start : start + 4] = b"kept"
    lend_together(pool, [MIB] * 20)
    for tick in range(21):
        lend_together(pool, [MIB] * 2)
        pool.trim(tick * IDLE_S / 10)
    assert (pool.resident, pool.peak) == (3 * MIB, 21 * MIB)
    assert os.fstat(arena.memory.handle).st_blocks * 512 == 3 * MIB
    assert mapping[start : start + 4] == b"kept"
    arena.memory.close()


def test_a_buffer_that_is_needed_every_few_seconds_stays_until_that_ends():
    arena = mock.Mock()
    pool = Pool(1 << 30, arena)
    for second in range(200):
        if second == 100:
            arena.reset_mock()
        lend_together(pool, [MIB] * (second % 5 == 0))
        pool.trim(second)
    assert not arena.mock_calls
    for second in range(200, 240):
        pool.trim(second)
    assert not pool.resident


def test_sizes_that_frames_have_left_behind_go_at_once():
    pool = Pool(1 << 40)
    for size in range(MIB, 30 * MIB, MIB):
        lend_together(pool, [size] * 4)
    assert pool.peak <= 2 * 4 * 32 * MIB
    lend_together(pool, [2000])
    assert pool.resident <= SMALL_POOL


def test_a_steady_mix_of_sizes_settles_and_is_not_discarded_again():
    arena, rng = mock.Mock(), random.Random(0)
    pool = Pool(1 << 40, arena)
    for frame in range(3000):
        if frame == 1000:
            arena.reset_mock()
        lend_together(pool, [rng.choice([4000, 6 * MIB, 25 * MIB, 40 * MIB])] * rng.randint(1, 3))
        pool.trim(frame * IDLE_S / 200)
    assert not arena.mock_calls
