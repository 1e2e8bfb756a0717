"""Shapes, dtypes and arguments of `solve`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_sla as sla
from tests.pairs import each_value
from tests.support import (
    DTYPES,
    METHODS,
    assert_close,
    dense_solve,
    normal,
    system,
    tridiagonal,
)


@pytest.mark.parametrize(
    ("batch", "b_shape", "columns", "as_columns", "info_shape"),
    [
        ((), (7,), None, False, ()),
        ((), (7, 7), None, True, (7,)),
        ((), (7, 7), False, False, (7,)),
        ((), (2, 3, 7), False, False, (2, 3)),
        ((), (2, 7, 3), True, True, (2, 3)),
        ((7,), (7,), None, False, (7,)),
        ((7,), (7, 7), None, False, (7,)),
        ((5,), (7, 3), True, True, (5, 3)),
        ((5,), (1, 7, 3), None, True, (5, 3)),
        ((1,), (19, 7), None, False, (19,)),
        ((3, 1), (1, 4, 7), None, False, (3, 4)),
        ((1, 3), (2, 1, 7, 20), None, True, (2, 3, 20)),
    ],
)
def test_rank_rule(batch, b_shape, columns, as_columns, info_shape):
    A, _ = system(batch=batch)
    b = normal(np.random.default_rng(1), b_shape)
    x, info = sla.solve(A, b, columns=columns, return_info=True)
    assert_close(x, np.linalg.solve(A.todense(), b) if as_columns else dense_solve(A.todense(), b))
    assert {leaf.shape for leaf in jax.tree.leaves(info)} == {info_shape}
    assert info.ok.all()


@pytest.mark.parametrize(
    ("a_dtype", "b_dtype", "expected"),
    [
        ("float32", "float64", "float64"),
        ("float64", "complex64", "complex128"),
        ("float32", "complex64", "complex64"),
        ("complex64", "float32", "complex64"),
        ("int32", "float32", "float32"),
        ("float32", "float16", "float32"),
        ("int64", "int32", "float64"),
    ],
)
def test_promotion(a_dtype, b_dtype, expected):
    dense = tridiagonal(4, -1, 4, -1).astype(a_dtype)
    b = (5 * normal(np.random.default_rng(0), 4, np.result_type(b_dtype, float))).astype(b_dtype)
    x, info = sla.solve(dense, b, return_info=True)
    assert (x.dtype, info.residual.dtype) == (expected, np.finfo(expected).dtype)
    assert_close(x, dense_solve(dense, b))


def test_wide_integers_do_not_wrap_without_x64():
    with jax.enable_x64(False):
        x = sla.solve(np.array([[2**32 + 2**20]]), np.array([2**33 + 2**21]))
    assert x.dtype == "float32"
    assert_close(x, np.array([2.0]))


@each_value(method=METHODS, sizes=[(0, 3, 2), (2, 0, 2), (2, 3, 0), (2, 1, 1)])
def test_empty_and_tiny(method, sizes):
    batch, n, k = sizes
    pattern = sla.Pattern(np.arange(n), np.arange(n), (n, n))

    def solve(values):
        A = sla.SparseMatrix(pattern, values)
        return sla.solve(A, jnp.ones((batch, n, k)), METHODS[method], return_info=True)

    values = jnp.full((batch, n), 2.0)
    x, info = solve(values)
    assert_close(x, np.full((batch, n, k), 0.5))
    assert info.status.shape == (batch, k)
    assert info.ok.all()
    assert_close(jax.grad(lambda v: solve(v)[0].sum())(values), np.full((batch, n), -k / 4))


@each_value(method=METHODS, order=[[0, 1, 2], [2, 0, 1], [0, 2, 1]])
def test_duplicates_add_and_share_their_gradient(method, order):
    index, values = np.array([0, 0, 1])[order], np.array([1.0, 1, 3])[order]
    A = sla.SparseMatrix(sla.Pattern(index, index, (2, 2)), values)
    assert_close(sla.solve(A, [2, 3], METHODS[method]), np.ones(2))
    gradient = jax.grad(lambda A: sla.solve(A, [2, 3], METHODS[method]).sum())(A)
    assert_close(gradient.values, np.array([-1 / 2, -1 / 2, -1 / 3])[order])


@each_value(method=METHODS, dtype=DTYPES)
def test_a_zero_right_hand_side(method, dtype):
    A, b = system(method, dtype)
    x, info = sla.solve(A, 0 * b, METHODS[method], return_info=True)
    assert (x == 0).all()
    assert (info.status, info.iterations, info.residual) == (sla.Status.SUCCESS, 0, 0)


def test_hermitian_indefinite():
    dense = np.array([[2, 1j, 0], [-1j, -1, 1 + 1j], [0, 1 - 1j, 3]])
    b = np.array([1, 1j, 2])
    assert_close(sla.solve(dense, b, "ldl"), dense_solve(dense, b))


def test_x0_is_ignored_and_has_zero_gradient():
    A, b = system(batch=(3,))
    assert (sla.solve(A, b, x0=jnp.full(7, np.nan)) == sla.solve(A, b)).all()
    assert (jax.grad(lambda x0: sla.solve(A, b, x0=x0).sum())(b) == 0).all()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"b": np.ones(6)}, ValueError, r"b has shape \(6,\).*\[\.\.\., 7\]"),
        ({"b": np.ones((7, 3))}, ValueError, "columns=True"),
        ({"b": np.ones((2, 7))}, ValueError, "do not broadcast"),
        ({"b": np.ones((3, 3, 7, 1))}, ValueError, "must be vectors"),
        ({"b": 1.0}, ValueError, r"b has shape \(\)"),
        ({"b": np.ones(7), "columns": True}, ValueError, "read as columns"),
        ({"b": None}, TypeError, "b must be a dense array of numbers, not NoneType"),
        ({"A": {}}, TypeError, "must be a SparseMatrix.*not dict"),
        ({"x0": np.ones(3)}, ValueError, "x0 has shape"),
        ({"columns": 1}, TypeError, "columns must be"),
        ({"return_info": "yes"}, TypeError, "return_info must be"),
        ({"on_failure": "zero"}, ValueError, "on_failure is 'zero'"),
        ({"method": "qr"}, ValueError, "method is 'qr'.*'cholesky'"),
        ({"method": sla.LU}, TypeError, "an instance"),
        ({"A": np.ones((7, 8)), "method": "lu"}, ValueError, "square"),
        ({"A": np.eye(2, dtype="f2"), "b": np.ones(2, "f2")}, TypeError, "float16; convert"),
    ],
)
def test_bad_arguments(change, error, message):
    A, b = system(batch=(3,))
    with pytest.raises(error, match=message):
        sla.solve(**{"A": A, "b": b, **change})


@pytest.mark.parametrize("method", ["cholesky", "ldl"])
@pytest.mark.parametrize("triangle", [np.tril, np.triu])
def test_one_triangle_is_refused(method, triangle):
    with pytest.raises(ValueError, match=r"triangle.*[Mm]irror"):
        sla.solve(triangle(tridiagonal(4)), np.ones(4), method)


def test_a_numpy_b_may_be_changed_as_soon_as_the_call_returns():
    A = sla.as_sparse(np.diag([1.0, 2, 4]))
    slowly = jax.jit(
        lambda values: values + 0 * jax.numpy.sin(jax.numpy.arange(1e6) * values[0]).sum()
    )
    memory = np.empty(16)
    b, found = memory[-memory.ctypes.data % 64 // 8 :][:3], []  # XLA uses an aligned one in place
    for k in range(10):
        b[:] = k
        found.append(
            sla.solve(sla.SparseMatrix(A.pattern, slowly(A.values)), b, return_info=True)[0]
        )
    np.testing.assert_array_equal(found, np.arange(10)[:, None] / [1, 2, 4])
