"""One logical problem, and the ways to place it in memory."""

import dataclasses
import functools
import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings

import jax_sla as sla
from jax_sla._attention import devices, triton
from tests.attention import reference

ON_GPU = jax.default_backend() == "gpu"
KERNELS = "pallas_interpret" if devices.kernel_obstacles()["Triton"] else "pallas"
MOSAIC = "mosaic_interpret"
NATIVE = [] if ON_GPU else ["native"]
IMPLEMENTATIONS = [KERNELS, "xla", *NATIVE]
# Those that take a bias, a mask and a paged cache.
each_general_implementation = pytest.mark.parametrize("implementation", ["xla", *NATIVE])
needs_triton = pytest.mark.skipif(bool(triton.obstacle()), reason=str(triton.obstacle()))
RESULTS = "out", "lse", "d_q", "d_k", "d_v"


def further(*case):
    """One more case of the kernels. In Pallas's interpreter each takes seconds to compile."""
    return pytest.param(*case, marks=[] if ON_GPU else pytest.mark.slow)


def on_cpu(*case):
    return pytest.param(*case, marks=pytest.mark.skipif(ON_GPU, reason="it is for a CPU"))


_NO_INTERPRETER = devices.mosaic_interpreter_obstacle()
needs_mosaic = pytest.mark.skipif(bool(_NO_INTERPRETER), reason=str(_NO_INTERPRETER))


def on_mosaic(*case):
    """A case in Mosaic GPU's interpreter, which takes a millisecond for each access to memory."""
    return pytest.param(*case, marks=[pytest.mark.slow, needs_mosaic])


each_implementation = pytest.mark.parametrize(
    "implementation", [*IMPLEMENTATIONS, on_mosaic(MOSAIC)]
)
xla_and_further = pytest.mark.parametrize(
    "implementation", [further(KERNELS), "xla", *NATIVE, on_mosaic(MOSAIC)]
)


def at_random(examples=40, **strategies):
    """Hypothesis's `given`, with few examples in Mosaic GPU's interpreter."""

    def decorate(test):
        def run(**fixed):
            count = 3 if fixed["implementation"] == MOSAIC else examples
            settings(max_examples=count)(given(**strategies)(test))(**fixed)

        parameters = inspect.signature(test).parameters.values()
        run.__signature__ = inspect.Signature([x for x in parameters if x.name not in strategies])
        return run

    return decorate


@dataclasses.dataclass
class Sequences:
    """Each field is a list with an array for each sequence."""

    q: list
    k: list
    v: list
    d_out: list
    d_lse: list

    def expected(self, solver=reference.exact, **options):
        """For each of `RESULTS`, the rows of all sequences."""
        each = [solver(*arrays, **options) for arrays in zip(*vars(self).values(), strict=True)]
        return [np.concatenate(parts).astype(np.float64) for parts in zip(*each, strict=True)]


def sequences(q_lengths, kv_lengths=None, heads=(2, 2), size=16, dtype="float32", seed=0):
    rng, dtype = np.random.default_rng(seed), jnp.dtype(dtype)
    kv_lengths = q_lengths if kv_lengths is None else kv_lengths

    def draw(lengths, *shape):
        return [rng.standard_normal((n, *shape)).astype(dtype) for n in lengths]

    q, d_out = (draw(q_lengths, heads[0], size) for _ in range(2))
    k, v = (draw(kv_lengths, heads[1], size) for _ in range(2))
    wide = jnp.promote_types(dtype, "float32")
    return Sequences(q, k, v, d_out, [x.astype(wide) for x in draw(q_lengths, heads[0])])


def scattered(lengths, rows, rng):
    """Starts in any order, with gaps."""
    order = rng.permutation(len(lengths))
    gaps = np.sort(rng.integers(0, rows - sum(lengths) + 1, len(lengths)))
    in_order = np.array(lengths, int)[order]
    return (gaps + np.cumsum(in_order) - in_order)[np.argsort(order)]


def fill(parts, starts, rows, padding=0):
    """A buffer with NaN wherever no sequence is, and in `padding` more columns."""
    shape = parts[0].shape[1:]
    buffer = np.full((rows, *shape[:-1], shape[-1] + padding), np.nan, parts[0].dtype)
    for part, start in zip(parts, starts, strict=True):
        buffer[start : start + len(part), ..., : shape[-1]] = part
    return buffer


@functools.cache
def both_ways(function, **options):
    """A compiled `(arrays, cotangents, **traced) -> (out, lse, *gradients)`."""

    @jax.jit
    def run(arrays, cotangents, **traced):
        attend = functools.partial(function, return_lse=True, **traced, **options)
        results, pull_back = jax.vjp(attend, *arrays)
        return *results, *pull_back(tuple(cotangents))

    return run


def attend(data, placement="gaps", rows=None, padding=0, seed=0, **options):
    """`RESULTS` for the rows of all sequences. It checks that all other rows are blank."""
    lengths = [np.array([len(x) for x in parts]) for parts in (data.q, data.k)]
    members, size = len(data.q), data.q[0].shape[-1]
    if placement in ("gaps", "packed"):
        rows = rows or [sum(n) + 9 for n in lengths]
        rng = np.random.default_rng(seed)
        starts = [
            scattered(n, total, rng) if placement == "gaps" else np.cumsum(n) - n
            for n, total in zip(lengths, rows, strict=True)
        ]
    else:
        padded = rows or [max(n) + 3 for n in lengths]
        rows, starts = [members * n for n in padded], [n * np.arange(members) for n in padded]

    def to_layout(x):
        if placement in ("gaps", "packed"):
            return x
        x = x.reshape(members, -1, *x.shape[1:])
        return x.swapaxes(1, 2) if placement == "BHSD" else x

    def from_layout(x):
        x = np.asarray(x).swapaxes(1, 2) if placement == "BHSD" else np.asarray(x)
        return x if placement in ("gaps", "packed") else x.reshape(-1, *x.shape[2:])

    def place(parts, side, padding=0):
        return to_layout(fill(parts, starts[side], rows[side], padding))

    arrays = place(data.q, 0, padding), place(data.k, 1, padding), place(data.v, 1, padding)
    cotangents = place(data.d_out, 0), place(data.d_lse, 0)
    options |= {"head_dim": size} if padding else {}
    if placement == "qkv":
        run = both_ways(sla.qkv_packed_attention, **options)
        *results, d_qkv = run([np.stack(arrays, 2)], cotangents, lengths=lengths[0])
        results += jnp.unstack(d_qkv, axis=2)
    elif placement in ("BSHD", "BHSD"):
        run = both_ways(sla.dot_product_attention, layout=placement, **options)
        results = run(arrays, cotangents, q_lengths=lengths[0], kv_lengths=lengths[1])
    else:
        q_spans, kv_spans = map(sla.Ragged, starts, lengths)
        run = both_ways(sla.varlen_attention, **options)
        results = run(arrays, cotangents, q_spans=q_spans, kv_spans=kv_spans)

    found = []
    for name, result, side in zip(RESULTS, map(from_layout, results), (0, 0, 0, 1, 1), strict=True):
        assert result.dtype == (data.d_lse if name == "lse" else data.q)[0].dtype
        result = result.astype(np.float64)
        spans = zip(starts[side], lengths[side], strict=True)
        live = np.concatenate([start + np.arange(n) for start, n in spans])
        assert (np.delete(result, live, 0) == (-np.inf if name == "lse" else 0)).all(), name
        if name != "lse":
            assert (result[..., size:] == 0).all(), name
        found.append(result[live] if name == "lse" else result[live, :, :size])
    return found


def assert_match(found, expected, tolerance=1e-5):
    """Relative to the largest entry, or to 1. Blank rows must be exactly blank."""
    is_blank = np.isneginf(expected[1])
    for name, ours, exact in zip(RESULTS, found, expected, strict=True):
        size = abs(exact[np.isfinite(exact)]).max(initial=1)
        np.testing.assert_allclose(ours, exact, 0, tolerance * size, equal_nan=False, err_msg=name)
        if name in ("out", "d_q"):
            assert not ours[is_blank].any(), name
    is_unseen = ~expected[4].any(-1)
    assert not found[3][is_unseen].any()
    assert not found[4][is_unseen].any()
