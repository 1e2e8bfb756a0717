"""Each transformation against the same one of a dense solve."""

import itertools

import jax
import pytest
from jax import lax

from tests.pairs import each_value
from tests.support import DTYPES, METHODS, assert_close, densify, solvers, system
from tests.transformations import TRANSFORMATIONS, grad, gradient

# Each method meets each dtype. The derivative rule is the same for all, but conjugates if complex.
REAL, COMPLEX = (
    itertools.cycle(itertools.product(METHODS, dtypes)) for dtypes in (DTYPES[:2], DTYPES[2:])
)
CASES = [(each, *next(kinds)) for each in TRANSFORMATIONS for kinds in (REAL, COMPLEX)]


def expected(transformation, method, dtype):
    A, b = system(method, dtype, n=5)
    return jax.jit(transformation, static_argnums=0)(solvers(A.pattern)[1], A.values, b)


@pytest.mark.parametrize(
    ("transformation", "method", "dtype"),
    [*CASES, pytest.param(grad, "lu", "float32", marks=pytest.mark.optimised, id="optimised")],
)
def test_under_jit(transformation, method, dtype):
    A, b = system(method, dtype, n=5)
    ours, _ = solvers(A.pattern, method)
    found = jax.jit(transformation, static_argnums=0)(ours, A.values, b)
    assert_close(found, expected(transformation, method, dtype))


@pytest.mark.parametrize("transformation", TRANSFORMATIONS)
def test_eagerly(transformation):
    A, b = system(n=5)
    ours, _ = solvers(A.pattern)
    assert_close(transformation(ours, A.values, b), expected(transformation, "lu", "float64"))


@each_value(method=METHODS, dtype=DTYPES)
def test_as_the_solver_of_custom_root(method, dtype):
    A, b = system(method, dtype)
    ours, dense = solvers(A.pattern, method)

    def root(values, b):
        def solve(_, rhs):
            return ours(values, rhs)

        return lax.custom_root(lambda x: densify(A.pattern, values) @ x - b, b, solve, solve)

    assert_close(jax.jit(gradient(root))(A.values, b), jax.jit(gradient(dense))(A.values, b))


def test_with_jit_disabled():
    A, b = system()
    ours, dense = solvers(A.pattern)
    with jax.disable_jit():
        found = gradient(ours)(A.values, b)
    assert_close(found, jax.jit(gradient(dense))(A.values, b))
