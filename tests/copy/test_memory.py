"""The cost follows the bytes that move, not the size of the buffers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_sla as sla
from tests.copy.reference import KINDS
from tests.copy.support import in_turn, ours

ENTRIES = jax.ShapeDtypeStruct((4, 100), "int32")


def memory_of(function, *arguments, donated):
    compiled = jax.jit(function, donate_argnums=donated).lower(*arguments).compile()
    return compiled.memory_analysis()


@in_turn(kind=[*KINDS, "swap"], in_scan=[False, True], on_failure=["nan", "nan", "raise"])
def test_donated_buffers_are_updated_in_place(backend, kind, in_scan, on_failure):
    # On a CPU, XLA's own scatter would widen bfloat16.
    dtypes = "float32", "float32" if backend == "portable" else "bfloat16"
    cache = [jax.ShapeDtypeStruct((2**17, 8, 64), dtype) for dtype in dtypes]

    def once(a, b, entries):
        return [a, *ours(kind, a, b, entries, on_failure=on_failure)][-2:]

    def looped(a, b, entries):
        def step(pair, i):
            return once(*pair, entries + i), None

        return jax.lax.scan(step, [a, b], np.arange(3))[0]

    memory = memory_of(looped if in_scan else once, cache, cache, ENTRIES, donated=(0, 1))
    sizes = [leaf.size * leaf.dtype.itemsize for leaf in cache]
    assert memory.alias_size_in_bytes == 2 * sum(sizes)
    assert memory.temp_size_in_bytes < min(sizes) / 8


def test_a_shared_source_is_not_copied_for_each_member(backend):
    src, dst = (jax.ShapeDtypeStruct(shape, "float32") for shape in [(2**22, 8), (64, 16, 8)])
    batched = jax.vmap(lambda *given: ours("copy", *given), (None, 0, None))
    assert memory_of(batched, src, dst, ENTRIES, donated=1).temp_size_in_bytes < 2**24


@pytest.mark.slow
@pytest.mark.parametrize("width", [1, 4096], ids=["rows past 2^31", "bytes past 2^31"])
def test_offsets_past_2_gib(backend, width):
    rows = (2**31 + 2**16) // width

    @jax.jit
    def run(src, entries):
        big = sla.copy_ranges(jnp.zeros((rows, width), "uint8"), src, entries[0], [0, 3], [3, 2])
        big, _ = sla.swap_ranges(big, None, entries[1][:1], entries[1][1:], [1])
        return sla.copy_ranges(src, big, [0, 3], entries[0], [3, 2])

    src = np.arange(1, 6, dtype="uint8")[:, None].repeat(width, 1)
    found = run(src, np.array([[rows - 3, 0], [1, rows - 1]]))
    np.testing.assert_array_equal(found, src[[0, 1, 4, 3, 2]])


@pytest.mark.skipif(
    jax.__version_info__ < (0, 12), reason="older XLA drops barriers before it fuses"
)
def test_it_stays_in_place_between_other_updates(backend):
    if backend == "portable":
        pytest.skip("plain JAX reshapes its buffers, which XLA may copy")

    def step(cache, entries):
        cache = cache.at[entries[0, 0]].set(1)
        return ours("copy within", None, cache, entries)[0].at[0].set(2)

    cache = jax.ShapeDtypeStruct((2**15, 8, 64), "float32")
    assert memory_of(step, cache, ENTRIES, donated=0).temp_size_in_bytes < 2**24


def test_the_gradient_of_a_shared_source_is_one_array():
    def loss(src, batch):
        gather = jax.vmap(
            lambda entries: ours("copy", src, jnp.zeros((16, 8), src.dtype), entries)[0]
        )
        return jnp.sin(gather(batch)).sum()

    src, batch = (
        jax.ShapeDtypeStruct((2**21, 8), "float32"),
        jax.ShapeDtypeStruct((64, 4, 3), "int32"),
    )
    assert memory_of(jax.grad(loss), src, batch, donated=()).temp_size_in_bytes < 2 * 4 * src.size
