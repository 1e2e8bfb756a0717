"""The implicit rule on the Krylov methods, against dense solves.

The rule is the same for both implementations.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

import jax_sla as sla
from tests import transformations
from tests.krylov.support import KRYLOV, each_form, krylov, system_for, tight
from tests.meshes import LAYOUTS, collectives_of, make_mesh
from tests.pairs import each_value
from tests.support import (
    assert_close,
    dense_solve,
    grid,
    normal,
    solver_on,
    solvers,
    tridiagonal,
    with_gradients,
)


def by_numpy(A, b):
    """What `with_gradients` gives for a square matrix, whose batch axes broadcast with b's."""
    dense, b = np.asarray(A.todense()), np.asarray(b)
    x = dense_solve(dense, b)
    by_b = dense_solve(dense.swapaxes(-1, -2), x)
    by_values = -by_b[..., A.pattern.row] * x[..., A.pattern.col]

    def summed(gradient, like):
        return gradient.sum(tuple(np.flatnonzero(np.equal(like.shape[:-1], 1))), keepdims=True)

    return x, (summed(by_values, A.values), summed(by_b, b))


@each_form
@each_value(name=KRYLOV, dtype=["complex64", "float64", "complex128"])
def test_gradients(form, name, dtype):
    A, b = system_for(name, dtype)
    ours = with_gradients(solver_on(A.pattern, tight(name, form, dtype)))
    assert_close(jax.jit(ours)(A.values, b), by_numpy(A, b), 1000)


def assert_same(transformation, name, form, dtype, **options):
    A, b = system_for(name, dtype)
    ours, dense = solver_on(A.pattern, tight(name, form, dtype, **options)), solvers(A.pattern)[1]
    run = jax.jit(transformation, static_argnums=0)
    assert_close(run(ours, A.values, b), run(dense, A.values, b), 1000)


@pytest.mark.parametrize(
    "transformation", transformations.TRANSFORMATIONS, ids=lambda t: t.__name__
)
def test_each_transformation(transformation):
    assert_same(transformation, "gmres", "auto", "complex128", preconditioner="ilu0")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["nested_vmap", "grad_of_shared_arguments", "hessian"])
def test_transformations_of_the_plain_form(name):
    assert_same(getattr(transformations, name), "cg", "xla", "float64")


@each_form
def test_as_the_tangent_solve_of_custom_root(form):
    A, b = system_for("bicgstab")

    def root(values):
        dense = sla.SparseMatrix(A.pattern, values).todense()
        return jax.lax.custom_root(
            lambda x: dense @ x - b,
            b,
            lambda *_: jnp.linalg.solve(dense, b),
            lambda linear, y: sla.solve(A if form == "auto" else linear, y, tight("bicgstab")),
        )

    x, (by_values, _) = by_numpy(A, b)
    assert_close(jax.jit(with_gradients(root))(A.values), (x, by_values), 1000)


INCIDENCE = np.subtract(*np.eye(4)[np.array(np.triu_indices(4, 1))])


def assert_follows_the_pseudo_inverse(transformation, method, matrices, rtol):
    """For matrices whose rows and columns are weighted, which keeps their rank."""
    m, n = matrices.shape[1:]
    pattern = sla.Pattern(*np.indices((m, n)).reshape(2, -1), (m, n))
    point = np.linspace(1, 3, m), np.linspace(1, 2, n), np.cos(np.arange(m))
    point = [each.astype(matrices.dtype) for each in point]

    def ours(rows, columns, b):
        A = sla.SparseMatrix(pattern, (rows[:, None] * matrices * columns).reshape(-1, m * n))
        return sla.solve(A, b[None], method)

    def dense(rows, columns, b):
        return jnp.linalg.pinv(rows[:, None] * matrices * columns, rtol=1e-5) @ b

    results = (jax.tree.leaves(jax.jit(transformation(f))(*point)) for f in (ours, dense))
    for found, expected in zip(*results, strict=True):
        np.testing.assert_allclose(
            found, expected, atol=rtol * abs(expected).max(), equal_nan=False
        )


def of_each_rank(shape, dtype):
    rng = np.random.default_rng(0)
    left, right = normal(rng, (shape[0], 4), dtype), normal(rng, (4, shape[1]), dtype)
    # Products of small integers are exact, so these ranks are too.
    left, right = np.round(2 * left), np.round(2 * right)
    return np.stack([left[:, :rank] @ right[:rank] for rank in (2, 3, 4)])


@each_form
def test_least_squares_at_constant_rank(form):
    matrices = np.r_[INCIDENCE[None], of_each_rank((6, 4), "float64")]
    assert_follows_the_pseudo_inverse(with_gradients, krylov("lsmr", form), matrices, 1e-7)


@each_form
@pytest.mark.parametrize(
    ("shape", "dtype", "options"),
    [((4, 6), "complex128", {}), ((4, 4), "float64", {"rtol": 1e-10})],
)
def test_other_shapes_at_constant_rank(form, shape, dtype, options):
    method = krylov("lsqr", form, **options)
    assert_follows_the_pseudo_inverse(with_gradients, method, of_each_rank(shape, dtype), 1e-7)


def test_second_derivatives_at_constant_rank():
    def hessian(solve):
        return jax.hessian(lambda *point: (solve(*point) ** 3).sum(), 1)

    assert_follows_the_pseudo_inverse(hessian, sla.LSMR(), INCIDENCE[None], 1e-6)


def test_a_lack_of_rank_is_not_reported_as_pivoting():
    info = sla.solve(INCIDENCE, np.arange(6.0), return_info=True)[1]
    assert info.ok
    assert not info.pivoted


@each_form
def test_a_gradient_is_linear_in_the_scale_of_the_loss(form):
    stiff = (1e8 * tridiagonal(20, diagonal=3)).astype("float32")
    for dense, method, scale, rtol in [
        (stiff, krylov("cg", form), 1e-12, 1e-4),
        (tridiagonal(4, diagonal=4), krylov("cg", form, atol=1e-8), 1e-9, 1e-9),
    ]:
        b = np.ones(len(dense), dense.dtype)
        _, pull_back = jax.vjp(functools.partial(sla.solve, dense, method=method), b)
        np.testing.assert_allclose(pull_back(scale * b)[0], scale * dense_solve(dense.T, b), rtol)
        assert not np.any(pull_back(0 * b)[0])


def test_the_guess_has_no_gradient():
    A, b = system_for("cg")

    def total(b, x0):
        return sla.solve(A, b, tight("cg"), x0=x0).sum()

    both, alone = jax.jit(lambda b: (jax.grad(total, (0, 1))(b, b), jax.grad(total, 1)(b, b)))(b)
    assert_close(both, (dense_solve(A.todense(), np.ones(7)), np.zeros(7)))
    assert not np.any(alone)


@each_form
def test_a_backward_solve_that_runs_out_is_nan(form):
    dense = tridiagonal(30)
    method = krylov("cg", form, maxiter=2)
    x, pull_back = jax.vjp(lambda b: sla.solve(dense, b, method), np.linalg.eigh(dense)[1][:, 5])
    assert np.isfinite(x).all()
    assert np.isnan(pull_back(np.arange(30.0))[0]).all()


@each_form
@pytest.mark.parametrize("shape", [(5, 5), (7, 5), (5, 7)])
def test_masking_a_failed_member(form, shape):
    A = sla.as_sparse(tridiagonal(7, diagonal=4)[: shape[0], : shape[1]])
    method = tight("bicgstab" if shape[0] == shape[1] else "lsqr", form)

    def loss(shift, faults, masks):
        matrix = sla.SparseMatrix(A.pattern, A.values + faults[:, None] + shift)
        x, info = sla.solve(matrix, jnp.arange(shape[0]) + shift, method, return_info=True)
        return jnp.sum(jnp.where(info.ok[:, None] | ~masks, x, 0) ** 2)

    gradient = jax.jit(jax.grad(loss))
    faults = np.array([0, np.nan])
    assert_close(2 * np.asarray(gradient(0.0, faults, True)), gradient(0.0, np.zeros(2), True))
    assert np.isnan(gradient(0.0, faults, False))


@each_form
def test_memory_does_not_grow_with_the_iterations(form):
    A = sla.as_sparse(grid(20))

    def temporaries(maxiter):
        method = krylov("cg", form, maxiter=maxiter)
        gradient = jax.jit(jax.grad(lambda A: sla.solve(A, np.ones(400), method).sum()))
        return gradient.lower(A).compile().memory_analysis().temp_size_in_bytes

    assert temporaries(10**6) == temporaries(10)


@each_form
@each_value(layout=["both", "shared_matrix", "outer"], axis_type=[AxisType.Auto, AxisType.Explicit])
def test_a_sharded_batch_is_not_gathered(form, axis_type, layout):
    batch, values_spec, b_batch, b_spec, _ = LAYOUTS[layout]
    (A, _), (_, b) = system_for("cg", batch=batch), system_for("cg", batch=b_batch)
    ours, expected = with_gradients(solver_on(A.pattern, tight("cg", form))), by_numpy(A, b)
    with jax.set_mesh(make_mesh(axis_type)):
        arguments = jax.device_put(A.values, values_spec), jax.device_put(b, b_spec)
        assert collectives_of(ours, *arguments) <= {"all-reduce", "flags"}
        assert_close(jax.jit(ours)(*arguments), expected, 1000)


@each_form
@pytest.mark.parametrize(
    ("axis_type", "name", "preconditioner"),
    [(AxisType.Auto, "gmres", "ilu0"), (AxisType.Explicit, "minres", "auto")],
)
def test_shard_map(form, axis_type, name, preconditioner):
    (A, _), (_, b) = system_for(name, batch=(1,)), system_for(name, batch=(8,))
    expected = by_numpy(A, b)
    local = solver_on(A.pattern, tight(name, form, preconditioner=preconditioner))
    with jax.set_mesh(make_mesh(axis_type)):
        mapped = jax.shard_map(local, in_specs=(P(), P("i")), out_specs=P("i"))
        arguments = jax.device_put(A.values, P()), jax.device_put(b, P("i"))
        assert_close(jax.jit(with_gradients(mapped))(*arguments), expected, 1000)
