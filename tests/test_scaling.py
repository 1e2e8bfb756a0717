"""A badly scaled matrix is not singular, and results do not depend on scale."""

import jax
import numpy as np
import pytest

import jax_sla as sla
from tests.pairs import each_value
from tests.support import (
    DTYPES,
    METHODS,
    assert_close,
    dense_solve,
    each_dtype,
    each_method,
    grid,
    normal,
    system,
    tridiagonal,
)


@each_value(method=METHODS, dtype=DTYPES)
def test_uniform_scales_over_the_whole_range(method, dtype):
    A, b = system(method, dtype)
    top = np.finfo(dtype).maxexp - 12
    exponents = [(0, 0), (top, top), (-top, -top), (0, top), (0, -top), (top, 0), (-top, 0)]
    a_scale, b_scale = np.exp2(exponents).astype(np.finfo(dtype).dtype).T[..., None]
    scaled = sla.SparseMatrix(A.pattern, A.values * a_scale)
    x, info = sla.solve(scaled, b * b_scale, METHODS[method], return_info=True)
    assert_close(np.asarray(x) * (a_scale / b_scale), np.tile(dense_solve(A.todense(), b), (7, 1)))
    assert not info.pivoted.any()
    np.testing.assert_allclose(info.residual, info.residual[0], rtol=1e-3)


@each_value(method=METHODS, dtype=["float64", "float32"])
def test_a_tiny_right_hand_side(method, dtype):
    scale = {"float64": 1e-20, "float32": 1e-9}[dtype]
    dense, b = tridiagonal(4, -1, 4, -1).astype(dtype), np.arange(4, dtype=dtype) * scale
    assert_close(sla.solve(dense, b, METHODS[method]), dense_solve(dense, b))


@pytest.mark.parametrize(("dtype", "decades"), [("float64", 100), ("float32", 12)])
@pytest.mark.parametrize("graded", [False, True])
@pytest.mark.parametrize("case", ["rows", "columns", "both", "cholesky", "ldl"])
@pytest.mark.parametrize("dense", [tridiagonal(100), grid(10).toarray()], ids=["line", "grid"])
def test_wildly_scaled_rows_and_columns(dtype, decades, graded, case, dense):
    rng = np.random.default_rng(0)
    spread = np.tile(np.linspace(-1, 1, 100), (2, 1)) if graded else rng.uniform(-1, 1, (2, 100))
    first, second = np.exp2(np.round(spread * decades * np.log2(10)))
    ones = np.ones(100)
    scales = {"rows": (first, ones), "columns": (ones, first), "both": (first, second)}
    rows, columns = scales.get(case, (first, first))
    F = sla.factor(
        (rows[:, None] * dense * columns).astype(dtype), "lu" if case in scales else case
    )
    b = normal(rng, 100)
    for factor, left, right in [(F, rows, columns), (F.T, columns, rows)]:
        x = factor.solve((left * b).astype(dtype))
        # The unscaled matrices have a condition number of at most 5,000.
        assert_close((np.asarray(x) * right).astype(dtype), dense_solve(dense, b), epsilons=5000)


def test_penalty_boundary_conditions():
    dense = grid(8).toarray()
    dense[np.arange(8), np.arange(8)] = 1e30
    x, info = sla.solve(dense, np.ones(64), "cholesky", return_info=True)
    assert not info.pivoted
    assert_close(x[8:], dense_solve(dense[8:, 8:], np.ones(56)))


@each_method
def test_a_gradient_is_linear_in_the_scale_of_the_loss(method):
    dense = (1e8 * tridiagonal(20, -1, 3, -1)).astype("float32")
    b = np.ones(20, "float32")
    found = jax.grad(lambda b: 1e-12 * sla.solve(dense, b, METHODS[method]).sum())(b)
    assert_close(found, 1e-12 * dense_solve(dense.T, b))


def test_underflow_is_no_failure_but_shows_in_the_residual():
    dense, b = np.float32([[1e20, 0], [0, 1e20]]), np.float32([4e-18, 3e-19])
    x, info = sla.solve(dense, b, return_info=True)
    np.testing.assert_allclose(x, [4e-38, 0], rtol=1e-6)
    np.testing.assert_allclose(info.residual, b[1] / np.hypot(*b), rtol=1e-5)
    assert info.ok


@pytest.mark.parametrize(
    ("dtype", "dense", "x"),
    [
        ("float32", [[1e-25, 0], [0, 1e25]], [1e25, 1e-25]),
        ("float64", [[1e-250, 0], [0, 1e250]], [1e250, 1e-250]),
        ("float32", [[0, 1e-15], [1e-15, 1e15]], [1e30, 1]),
        ("float32", [[1e-20, 0], [1e20, 1e-20]], [1e-10, 1e30]),
        ("float32", [[2e38, 0], [0, 2e38]], [1, 0.5]),
        ("float64", [[1e308, 0], [0, 1e308]], [1, 0.5]),
    ],
)
def test_the_ends_of_the_range(dtype, dense, x):
    b = (np.array(dense) @ x).astype(dtype)
    found = jax.jit(sla.solve)(np.array(dense, dtype), b)  # traced, so zeros are stored
    np.testing.assert_allclose(found, x, rtol=20 * np.finfo(dtype).eps)


@pytest.mark.parametrize(("dtype", "decades"), [("float32", 5), ("float64", 10), ("float64", 50)])
@pytest.mark.parametrize("method", ["lu", "ldl"])
@pytest.mark.parametrize("n", [3, 6])
def test_a_large_unknown_hides_no_error_in_the_small_ones(dtype, decades, method, n):
    rng = np.random.default_rng(0)
    core = rng.integers(-3, 4, (6000, n, n)) * (rng.random((6000, n, n)) < 0.5)
    core = core if method == "lu" else np.triu(core) + np.triu(core, 1).swapaxes(1, 2)
    core = core[np.linalg.cond(core) < 50]
    rows, columns = np.exp2(np.round(np.log2(10) * decades * rng.uniform(-1, 1, (2, len(core), n))))
    columns = columns if method == "lu" else rows
    b = normal(rng, rows.shape, dtype)
    dense = (rows[..., None] * core * columns[:, None]).astype(dtype)
    x = np.asarray(sla.solve(dense, (rows * b).astype(dtype), method)) * columns
    expected = dense_solve(core, b)
    error = abs(x - expected).max(1) / abs(expected).max(1)
    assert error.max() < 50 * 1024 * np.finfo(dtype).eps


@each_dtype
def test_exact_zeros_in_the_solution_stay_on_the_fast_path(dtype):
    dense = grid(8).toarray().astype(dtype)
    x, info = sla.solve(dense, dense, "cholesky", return_info=True)
    assert_close(x, np.eye(64))
    assert not info.pivoted.any()
