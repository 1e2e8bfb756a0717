import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_sla as sla
from tests.pairs import each_value
from tests.support import (
    METHODS,
    adjoint,
    assert_close,
    dense_solve,
    densify,
    system,
)


@each_value(
    method=METHODS,
    dtype=["complex64", "float32", "complex128", "float64", "complex128"],
    batch=[(), (19,), (19,)],
)
def test_a_factor_solves_its_transposes(method, dtype, batch):
    A, b = system(method, dtype, batch)
    F, dense = sla.factor(A, METHODS[method]), np.asarray(A.todense())
    views = [
        (F, dense),
        (F.T, dense.swapaxes(-1, -2)),
        (F.H, adjoint(dense)),
        (F.T.H, dense.conj()),
    ]
    for factor, matrix in [*views, (F.H.H, dense)]:
        x, info = factor.solve(b, return_info=True)
        assert_close(x, dense_solve(matrix, b))
        assert not info.pivoted.any()


@each_value(method=METHODS, dtype=["float64", "complex64"])
def test_a_factor_is_differentiable_through_a_scan(method, dtype):
    A, b = system(method, dtype)

    def march(step, b):
        return jnp.abs(jax.lax.scan(lambda x, _: (step(x + b), None), b, length=4)[0]).sum()

    def ours(values, b):
        F = sla.factor(sla.SparseMatrix(A.pattern, values), METHODS[method])
        return march(lambda x: F.H.solve(F.solve(x)), b)

    def dense(values, b):
        matrix = densify(A.pattern, values)
        return march(lambda x: jnp.linalg.solve(adjoint(matrix), jnp.linalg.solve(matrix, x)), b)

    assert_close(*(jax.jit(jax.grad(f, (0, 1)))(A.values, b) for f in (ours, dense)))


def test_a_factor_is_a_pytree_with_plain_batch_axes():
    A, b = system(batch=(11,))
    F, expected = jax.jit(jax.vmap(sla.factor))(A), dense_solve(A.todense(), b)
    assert {leaf.shape[0] for leaf in jax.tree.leaves(F)} == {11}
    assert_close(jax.jit(sla.Factor.solve)(F, b), expected)
    assert_close(jax.vmap(sla.Factor.solve)(F, b), expected)
    assert_close(jax.tree.map(lambda leaf: leaf[9], F).solve(b[9]), expected[9])
    assert_close(jax.tree.map(np.array, F).solve(b), expected)
    assert_close(jax.lax.map(lambda pair: pair[0].solve(pair[1]), (F, b)), expected)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_a_wider_b_gets_the_accuracy_of_its_dtype(dtype):
    A, _ = system(dtype="float32")
    _, b = system(dtype=dtype)
    x, info = sla.factor(A).solve(b, return_info=True)
    assert (x.dtype, info.pivoted) == (dtype, False)
    assert_close(x, dense_solve(A.todense(), b))


def test_failures_are_reported_by_each_solve():
    dense = np.array([[[2, 1], [1, 2]], [[1, 2], [2, 1]], [[2, 1], [0, 2]], [[np.nan, 0], [0, 1]]])
    info = sla.factor(dense, "cholesky").T.solve(np.ones(2), return_info=True)[1]
    names = [sla.Status(status).name for status in info.status.tolist()]
    assert names == ["SUCCESS", "NOT_POSITIVE_DEFINITE", "NOT_SYMMETRIC", "NON_FINITE"]


@pytest.mark.parametrize("damage", [lambda s: s * np.nan, lambda s: s + 1e9, jnp.zeros_like])
def test_a_damaged_factor_gives_no_wrong_answer(damage):
    A, b = system()
    (values, state, tag), structure = jax.tree.flatten(sla.factor(A))
    x, info = structure.unflatten([values, damage(state), tag]).solve(b, return_info=True)
    assert info.pivoted
    assert_close(x, dense_solve(A.todense(), b))


def test_any_tag_gives_the_right_answer():
    """Its two integers are the layout and the status, and they pass through the caller's hands."""
    tags = np.array([(layout, status) for layout in (-7, 0, 1, 2, 99) for status in (-1, 0, 4, 99)])
    A, b = system()
    (values, state, _), structure = jax.tree.flatten(sla.factor(A))
    for tag in tags.astype(np.int32):
        assert_close(
            structure.unflatten([values, state, tag]).solve(b), dense_solve(A.todense(), b)
        )


def test_all_leaves_of_a_factor_may_be_cast_alike():
    A, b = system(dtype="float32")
    F = jax.tree.map(lambda leaf: leaf.astype("float64"), sla.factor(A))
    x, info = F.solve(b, return_info=True)
    assert not info.pivoted
    assert_close(x, dense_solve(A.todense(), b))


def test_a_truncated_factor_is_refused():
    A, b = system()
    (values, state, tag), structure = jax.tree.flatten(sla.factor(A))
    with pytest.raises(RuntimeError, match="the factor has the wrong shape"):
        structure.unflatten([values, state[:3], tag]).solve(b).block_until_ready()


@pytest.mark.parametrize("batch", [(), (9,)])
def test_a_rejected_static_factor_does_not_trip_debug_nans(batch):
    shift = np.roll(np.eye(20), 1, 1) + 1e-3 * np.eye(20)
    dense = np.broadcast_to(shift, (*batch, 20, 20)).astype("f4")
    with jax.debug_nans(True):
        x, info = sla.factor(dense).solve(np.ones(20, "f4"), return_info=True)
    assert info.pivoted.all()
    assert_close(x, dense_solve(dense, np.ones(20)))


def test_solve_points_a_factor_to_its_own_method():
    A, b = system()
    with pytest.raises(TypeError, match=r"call A\.solve\(b\)"):
        sla.solve(sla.factor(A), b)
