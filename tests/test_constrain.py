"""Dirichlet conditions, against dense elimination."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jax_sla as sla
from tests.support import (
    adjoint,
    assert_close,
    densify,
    dominant,
    each_dtype,
    normal,
    path_laplacian,
    scrambled,
    with_gradients,
)


@each_dtype
@settings(max_examples=3)
@given(seed=st.integers(0, 2**32), count=st.integers(0, 9))
def test_solutions_and_gradients(dtype, seed, count):
    rng, n = np.random.default_rng(seed), 9
    A = scrambled(rng, dominant(rng, rng.random((n, n)) < 0.3, "cholesky", dtype, (3,)))
    dofs, free = np.split(rng.permutation(n), [count])

    def ours(entries, b, values):
        return sla.solve(
            *sla.constrain(sla.SparseMatrix(A.pattern, entries), b, dofs, values), "cholesky"
        )

    def dense(entries, b, values):
        a = densify(A.pattern, entries)[free]
        inner = jnp.linalg.solve(a[:, free], b[free] - a[:, dofs] @ values)
        return jnp.zeros_like(b).at[dofs].set(values).at[free].set(inner)

    arrays = A.values, normal(rng, (3, n), dtype), normal(rng, count, dtype)
    found, expected = (
        jax.jit(with_gradients(jax.vmap(f, (0, 0, None))))(*arrays) for f in (ours, dense)
    )
    assert_close(found, expected)
    matrix = np.asarray(sla.constrain(A, arrays[1], dofs)[0].todense())
    assert_close(matrix, adjoint(matrix))


@pytest.mark.parametrize(
    "dofs", [[0, -1], np.array([1, 0, 0, 0, 1], bool), slice(None, None, 4), [4, 0, 4]]
)
def test_the_forms_of_dofs_and_of_values(dofs):
    A, line = path_laplacian(5), np.linspace(1, 3, 5)
    values = [9.0, 1.0, 3.0] if np.size(dofs) == 3 else [1.0, 3.0]  # the last of a repeat counts
    assert_close(sla.solve(*sla.constrain(A, np.zeros(5), dofs, values)), line)
    assert_close(sla.solve(*sla.constrain(A, np.zeros((5, 2)), dofs, 2)), np.full((5, 2), 2.0))
    columns = np.outer(values, [1, -1, 2])
    assert_close(
        sla.solve(*sla.constrain(A, np.zeros(5), dofs, columns)), np.outer(line, [1, -1, 2])
    )


def test_a_constrained_row_needs_no_entry_and_may_hold_anything():
    A = np.array([[np.nan, np.inf, 0], [-1, 2, -1], [0, 0, 0]])
    b = np.array([np.nan, 0, 0])
    assert_close(sla.solve(*sla.constrain(A, b, [0, 2], [1, 3])), np.array([1.0, 2, 3]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.ones((2, 3)), np.ones(2), [0]), "needs a square matrix"),
        ((np.eye(3), np.ones(3), [3]), "dofs holds 3"),
        ((np.eye(3), np.ones(3), [[0]]), "one axis"),
        ((np.eye(3), np.ones(3), [0], np.ones(3)), r"values\[dofs\]"),
        ((np.eye(3), np.ones(4), [0]), "b has shape"),
        ((np.eye(3), np.ones((3, 2)), [0], np.ones((1, 4))), "do not broadcast"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        sla.constrain(*arguments)


def test_traced_dofs_are_refused():
    with pytest.raises(TypeError, match="dofs is traced"):
        jax.jit(lambda dofs: sla.constrain(np.eye(3), np.ones(3), dofs))(np.arange(2))
