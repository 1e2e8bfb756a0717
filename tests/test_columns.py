"""Sparse direct solves with columns, which a CPU reads where they lie."""

import jax
import numpy as np
import pytest

import jax_sla as sla
from tests.pairs import each_pair
from tests.support import assert_close, grid, implemented, needs_pivoting, normal

pytestmark = pytest.mark.cpu_kernels


@each_pair(
    dtype=["float32", "float64", "complex128"],
    implementation=["sparse", "blocked", "dense"],
    shape=[(1, 2), (1, 5), (1, 37), (19, 3)],
)
def test_values_and_gradients_match_numpy(dtype, implementation, shape):
    rng, (members, columns) = np.random.default_rng(0), shape
    model = grid(7).toarray()
    dense = (model * rng.uniform(0.5, 1, (members, 49, 49)) + 3 * np.eye(49)).astype(dtype)
    A, b = sla.as_sparse(dense), normal(rng, (members, 49, columns), dtype)
    x, pull_back = jax.vjp(lambda b: sla.solve(A, b, implemented("lu", implementation)), b)
    wide = dense.astype("complex128")
    assert_close(x, np.linalg.solve(wide, b))
    assert_close(pull_back(b)[0], np.linalg.solve(wide.mT, b))


@pytest.mark.parametrize("columns", [3, 37])
def test_pivoting_and_failures_keep_to_their_own_columns(columns):
    hard = needs_pivoting("float64")
    dense = np.stack([hard, hard + 9 * abs(hard).max() * np.eye(40), 0 * hard])
    b = normal(np.random.default_rng(1), (3, 40, columns))
    expected, statuses = np.full_like(b, np.nan), np.zeros((3, columns))
    expected[:2] = np.linalg.solve(dense[:2], b[:2])
    b[:2, 5, 1], expected[:2, :, 1] = np.nan, np.nan
    statuses[2], statuses[:2, 1] = sla.Status.SINGULAR, sla.Status.NON_FINITE
    x, info = sla.solve(dense, b, implemented("lu", "sparse"), return_info=True)
    np.testing.assert_array_equal(info.status, statuses)
    assert info.pivoted[:2, 0].tolist() == [True, False]
    np.testing.assert_allclose(x, expected, atol=1e-10 * np.nanmax(abs(expected)))


def test_columns_are_not_transposed():
    A, b = sla.as_sparse(grid(7).astype("float64")), np.ones((49, 20))
    program = jax.jit(sla.solve).lower(A, b).compile().as_text()
    assert "f64[20,49]{0,1}" not in program
    assert " transpose(" not in program
