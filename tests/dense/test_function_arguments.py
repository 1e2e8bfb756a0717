"""The rank rule, promotion and bad arguments. Most of this is decided while tracing."""

import functools

import jax
import numpy as np
import pytest

from jax_sla import dense
from tests.support import assert_close

SOLVES = [dense.solve, dense.lstsq, dense.cho_solve]
CHECKED = [dense.solve, dense.lstsq, dense.inv, dense.cholesky]
ALL = [*SOLVES, dense.inv, dense.cholesky, dense.slogdet, dense.qr, dense.rq]
A, B = np.eye(3), np.ones(3)


def call(function, a=A, b=B, **options):
    return function(a, b, **options) if function in SOLVES else function(a, **options)


def types(function, *arrays, **options):
    return jax.eval_shape(functools.partial(call, function, **options), *arrays)


@pytest.mark.parametrize(
    ("batch", "b", "columns", "x", "info"),
    [
        ((), (3,), None, (3,), ()),
        ((), (3, 3), None, (3, 3), (3,)),
        ((5,), (3,), None, (5, 3), (5,)),
        ((3,), (3, 3), None, (3, 3), (3,)),
        ((3,), (3, 3), True, (3, 3, 3), (3, 3)),
        ((), (7, 3), False, (7, 3), (7,)),
        ((5, 1), (1, 4, 3, 2), None, (5, 4, 3, 2), (5, 4, 2)),
    ],
)
def test_the_rank_rule(batch, b, columns, x, info):
    arrays = np.ones((*batch, 3, 3)), np.ones(b)
    found, report = types(dense.solve, *arrays, columns=columns, return_info=True)
    assert (found.shape, report.status.shape) == (x, info)
    assert types(dense.cho_solve, *arrays, columns=columns).shape == x


def test_a_square_b_beside_a_batch_holds_vectors_unless_told(backend):
    c, b = np.arange(1.0, 4)[:, None, None] * A, np.arange(9.0).reshape(3, 3)
    assert_close(dense.cho_solve(c, b), b / [[1], [4], [9]])
    assert_close(dense.cho_solve(c, b, columns=True), np.linalg.solve(c @ c, b))


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ("float32", "float64", "float64"),
        ("float32", "complex64", "complex64"),
        ("complex64", "float64", "complex128"),
        ("int32", "float32", "float32"),
        ("bool", "int64", "float64"),
    ],
)
def test_promotion(a, b, expected):
    for function in SOLVES:
        assert types(function, A.astype(a), B.astype(b)).dtype == expected


def test_lists_of_integers(backend):
    assert_close(dense.cholesky([[4, 2], [2, 10]]), np.array([[2.0, 0], [1, 3]]))
    assert_close(dense.cho_solve([[2, 0], [1, 3]], [6j, 12j]), np.array([1j, 1j]))


@pytest.mark.parametrize("function", ALL, ids=lambda function: function.__name__)
def test_a_bad_matrix(function):
    name = "c" if function is dense.cho_solve else "a"
    with pytest.raises(ValueError, match=rf"{name} has shape \(3,\); pass"):
        call(function, B)
    with pytest.raises(TypeError, match=f"{name} has dtype float16.*convert to float32"):
        call(function, A.astype("float16"), B.astype("float16"))
    with pytest.raises(TypeError, match=f"{name} must be a dense array of numbers, not str"):
        call(function, "matrix")
    if function not in (dense.lstsq, dense.qr, dense.rq):
        with pytest.raises(ValueError, match=rf"{name} has shape \(3, 2\); pass square"):
            call(function, A[:, :2])


@pytest.mark.parametrize(
    ("functions", "arguments", "error", "message"),
    [
        (SOLVES, {"b": np.ones(4)}, ValueError, r"b has shape \(4,\) and is read as vectors"),
        (SOLVES, {"b": np.ones((2, 3, 1))}, ValueError, "pass columns=True or columns=False"),
        (SOLVES, {"a": np.ones((2, 3, 3)), "b": np.ones((4, 3))}, ValueError, "do not broadcast"),
        (SOLVES, {"b": None}, TypeError, "b must be a dense array"),
        (SOLVES, {"columns": 1}, TypeError, "columns must be a Python True or False, not 1"),
        (CHECKED, {"on_failure": "ignore"}, ValueError, "on_failure is 'ignore'; use 'nan'"),
        (CHECKED, {"return_info": "yes"}, TypeError, "return_info must be"),
        ([dense.cholesky, dense.cho_solve], {"lower": "L"}, TypeError, "lower must be"),
        ([dense.qr, dense.rq], {"mode": "full"}, ValueError, "mode is 'full'; use 'reduced' or"),
    ],
)
def test_other_bad_arguments(functions, arguments, error, message):
    for function in functions:
        with pytest.raises(error, match=message):
            call(function, **arguments)
