"""Each transformation, for each method and dtype, against the same one of a dense solve."""

import jax
import pytest
from jax import lax

from tests.support import assert_close, densify, each_dtype, each_method, solvers, system
from tests.transformations import TRANSFORMATIONS, gradient


@each_method
@each_dtype
@pytest.mark.parametrize("transformation", TRANSFORMATIONS)
def test_under_jit(transformation, method, dtype):
    A, b = system(method, dtype, n=5)
    found, expected = (
        jax.jit(transformation, static_argnums=0)(solve, A.values, b)
        for solve in solvers(A.pattern, method)
    )
    assert_close(found, expected)


@pytest.mark.parametrize("transformation", TRANSFORMATIONS)
def test_eagerly(transformation):
    A, b = system(n=5)
    ours, dense = solvers(A.pattern)
    expected = jax.jit(transformation, static_argnums=0)(dense, A.values, b)
    assert_close(transformation(ours, A.values, b), expected)


@each_method
@each_dtype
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
        assert_close(gradient(ours)(A.values, b), gradient(dense)(A.values, b))
