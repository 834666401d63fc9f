"""Values survive the wire and shared memory, and nonsense on the wire is a clear error."""

import contextlib
import os
import random
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from flowdet import FlowdetError
from flowdet.engine.memory.arena import Arena
from flowdet.engine.memory.pool import Pool
from flowdet.engine.wire import messages
from flowdet.engine.wire.values import pack_value, unpack_value
from flowdet.engine.workers.views import Views
from flowdet.platform import machine
from flowdet.platform.shared_memory import create_shared_memory

LEAVES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    st.text(st.characters()),
    st.binary(),
    st.just({frozenset({1, 2}): {frozenset()}}),
    st.sampled_from(
        [Path("a/\udcff b"), np.float32(0.5), np.int64(-3), np.bool_(True), b"x" * 50_000, 1 << 90]
    ),
    arrays.arrays(
        arrays.scalar_dtypes() | arrays.array_dtypes(),
        arrays.array_shapes(min_dims=0, min_side=0, max_side=12),
    ),
)
VALUES = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text() | st.integers(), inner)
    ),
    max_leaves=6,
)


@pytest.fixture(scope="module")
def arena():
    memory = create_shared_memory()
    yield Arena(memory)
    memory.close()


def views_on(arena):
    pool = Pool(1 << 30, arena)
    return Views(arena, pool.take), Views(arena, pool.take)


def assert_same(a, b):
    assert type(a) is type(b)
    if isinstance(a, np.ndarray):
        assert (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())
        assert not b.flags.writeable
    elif isinstance(a, dict):
        assert_same(list(a.items()), list(b.items()))
    elif isinstance(a, list | tuple):
        for pair in zip(a, b, strict=True):
            assert_same(*pair)
    else:
        assert a == b


@settings(max_examples=150)
@given(VALUES)
def test_plain_values_arrive_equal_and_read_only(arena, value):
    sender, receiver = views_on(arena)
    sent = messages.Done([messages.TaskResult(1, messages.OK, {"port": sender.encode(value)}, 0, 0)])
    (result,) = messages.read_message(messages.message_packer()(sent)).results
    assert_same(value, receiver.decode(result.value["port"].body))


@pytest.mark.parametrize(
    "cut", [lambda a: a[3:, ::-2], lambda a: a.T, lambda a: a.view(np.uint8)[5], lambda a: a.reshape(-1)[7:9]]
)
def test_a_view_of_an_input_is_passed_on_in_place(arena, cut):
    sender, receiver = views_on(arena)
    image = np.arange(4000, dtype=np.int32).reshape(50, 80)
    body, buffers, _ = sender.encode(image)
    passed, passed_buffers, _ = receiver.encode({"part": cut(receiver.decode(body))})
    assert (passed_buffers, receiver.sizes) == (buffers, [])
    assert_same(cut(image), sender.decode(passed)["part"])


def test_a_buffer_is_kept_until_its_last_view_dies(arena):
    sender, receiver = views_on(arena)
    body, buffers, _ = sender.encode(np.zeros(5000))
    corner = memoryview(receiver.decode(body)[:4])
    assert receiver.settle() == (buffers, [])
    assert receiver.settle() == ((), ())
    del corner
    assert receiver.settle() == ([], buffers)


def test_an_output_cannot_be_changed_once_it_is_sent(arena):
    sender, _ = views_on(arena)
    out = sender.empty(10, np.uint8)
    sender.encode(out)
    sender.settle()
    with pytest.raises(ValueError, match="read-only"):
        out[0] = 1


@pytest.mark.parametrize("value", [object(), np.array([{}]), np.ma.masked_array([1], [True]), {"f": len}])
def test_what_would_need_pickling_is_not_stored(value):
    with pytest.raises(FlowdetError, match="cannot be stored"):
        pack_value(value)


@settings(max_examples=500)
@given(st.integers(0, 2**32))
def test_mangled_bytes_are_a_value_or_a_clear_error(seed):
    rng = random.Random(seed)
    data = bytearray(
        pack_value([1, {"a": np.eye(2), "b": (Path("p"), {3}, np.int8(1), 1 << 70, np.zeros(1, "i1,f4"))}])
    )
    for _ in range(rng.randint(1, 3)):
        data[rng.randrange(len(data))] = rng.randrange(256)
    for parse in (unpack_value, messages.read_message):
        with contextlib.suppress(FlowdetError):
            assert (
                parse(bytes(data[: rng.choice([len(data), rng.randrange(len(data))])])) is not NotImplemented
            )


def test_posix_shared_memory_serves_where_memfd_is_missing(monkeypatch):
    monkeypatch.setattr("flowdet.platform.shared_memory._memfd_create", lambda: -1)
    memory = create_shared_memory()
    assert os.readlink(f"/proc/self/fd/{memory.handle}").endswith("(deleted)")
    sender, receiver = views_on(Arena(memory))
    assert receiver.decode(sender.encode(np.ones(9000))[0]).sum() == 9000
    memory.close()


def test_a_cgroups_limits_bind(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(64)))
    monkeypatch.setattr(machine, "_own_cgroups", lambda root: [root])
    assert machine.cores(tmp_path) == 64
    (tmp_path / "cpu.max").write_text("250000 100000\n")
    (tmp_path / "memory.max").write_text("1000000\n")
    assert (machine.cores(tmp_path), machine.memory(tmp_path)) == (3, 1_000_000)
