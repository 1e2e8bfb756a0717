import copy
import gc
import pickle
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_sla as sla
from jax_sla._matrix import analysis


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "int64", "uint64", ">i4"])
def test_any_integer_dtype_makes_the_same_pattern(dtype):
    pattern = sla.Pattern(np.array([2, 0, 1], dtype), np.array([0, 1, 2], dtype), (3, 1000))
    assert pattern == sla.Pattern([2, 0, 1], jnp.arange(3), [3, np.int64(1000)])
    assert (pattern.row.tolist(), pattern.col.tolist(), pattern.nnz) == ([2, 0, 1], [0, 1, 2], 3)


def test_order_and_shape_tell_patterns_apart():
    patterns = {
        sla.Pattern([0, 1], [0, 1], (2, 2)),
        sla.Pattern([0, 1], [0, 1], (2, 2)),
        sla.Pattern([1, 0], [1, 0], (2, 2)),
        sla.Pattern([0, 1], [0, 1], (2, 3)),
    }
    assert len(patterns) == 3


@pytest.mark.parametrize("index", [-1, 3, 2**32 + 1, 2**70])
@pytest.mark.parametrize("name", ["row", "col"])
def test_an_index_out_of_range_is_named(name, index):
    with pytest.raises(ValueError, match=rf"{name}\[1\] is {index}\b"):
        sla.Pattern(**{"row": [0, 1], "col": [0, 1], name: [0, index]}, shape=(3, 3))


@pytest.mark.parametrize(
    ("row", "col", "shape", "error", "message"),
    [
        ([0.0], [0], (1, 1), TypeError, "row must hold integers"),
        ([0], [False], (1, 1), TypeError, "col must hold integers"),
        ([[0]], [0], (1, 1), ValueError, "one axis"),
        ([[0], [0, 0]], [0], (1, 1), ValueError, "row must be a rectangular"),
        ([0, 0], [0], (1, 1), ValueError, "row has 2 entries and col has 1"),
        ([0], [0], 1, TypeError, "shape must be two"),
        ([0], [0], (1.0, 1.0), TypeError, "shape must be two"),
        ([], [], (-1, 1), ValueError, "each size"),
        ([0], [0], (2**32 + 1, 1), ValueError, "each size"),
    ],
)
def test_bad_arguments(row, col, shape, error, message):
    with pytest.raises(error, match=message):
        sla.Pattern(row, col, shape)


def test_traced_indices_are_refused_with_advice():
    with pytest.raises(TypeError, match=r"row is traced.*outside jit"):
        jax.jit(lambda row: sla.Pattern(row, [0], (1, 1)))(jnp.zeros(1, int))


def test_a_pattern_cannot_change():
    row = np.array([0, 1], np.int32)
    pattern = sla.Pattern(row, row, (2, 2))
    row[0] = 1
    assert pattern.row.tolist() == [0, 1]
    with pytest.raises(ValueError, match="read-only"):
        pattern.row[0] = 1
    with pytest.raises(AttributeError):
        pattern.shape = (1, 1)


def test_copies_are_equal():
    pattern = sla.Pattern([0, 1], [1, 2], (2, 3))
    assert pickle.loads(pickle.dumps(pattern)) == copy.deepcopy(pattern) == pattern.T.T == pattern


@pytest.mark.cpu_kernels
@pytest.mark.parametrize(
    "use",
    [
        sla.solve,
        lambda A, b: sla.solve(A, b, "cg"),
        lambda A, b: jax.grad(lambda A: sla.solve(A, A @ b).sum())(A),
        lambda A, b: sla.spsolve_batch_coo_different_layout([A], [b], "lu"),
        lambda A, b: sla.jacobian(jnp.sin, b, A.pattern),
    ],
    ids=["lu", "cg", "gradient", "list", "jacobian"],
)
def test_throw_away_patterns_leave_no_analysis_and_no_program(use):
    def after(shifts):
        references = []
        for order in (np.roll(np.arange(40), shift) for shift in shifts):
            pattern = sla.Pattern(order, order, (40, 40))
            use(sla.SparseMatrix(pattern, np.ones(40)), np.ones(40))
            references.append(weakref.ref(pattern))
        del pattern
        analysis._newest.clear()
        gc.collect()
        assert not any(reference() for reference in references)
        return len(jax.devices()[0].client.live_executables())

    assert after([0]) >= after([1, 2])


def test_only_the_newest_analysed_patterns_are_kept():
    def analysed(n):
        analysis.row_plan(pattern := sla.Pattern([0], [0], (n, n)), False)
        return weakref.ref(pattern)

    references = list(map(analysed, range(100, 140)))
    assert sum(reference() is not None for reference in references) == 8


def test_a_pull_back_outlives_its_pattern():
    def solve(b):
        return sla.solve(sla.SparseMatrix(sla.Pattern([1, 0, 0], [0, 1, 1], (2, 2)), [2, 1, 3]), b)

    pull_back = jax.vjp(solve, np.ones(2))[1]
    analysis._newest.clear()
    gc.collect()
    assert pull_back(np.ones(2))[0].tolist() == [0.25, 0.5]
