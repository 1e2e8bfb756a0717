"""The implicit rule on the Krylov methods, against the same transformation of a dense solve."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import jax_sla as sla
from tests import transformations
from tests.krylov.support import each_form, each_krylov, krylov, system_for, tight
from tests.meshes import LAYOUTS, collectives_of, each_axis_type, make_mesh
from tests.support import (
    assert_close,
    dense_solve,
    densify,
    grid,
    solver_on,
    solvers,
    tridiagonal,
    with_gradients,
)


def assert_same(transformation, name, form, dtype, **options):
    A, b = system_for(name, dtype)
    ours, dense = solver_on(A.pattern, tight(name, form, dtype, **options)), solvers(A.pattern)[1]
    run = jax.jit(transformation, static_argnums=0)
    assert_close(run(ours, A.values, b), run(dense, A.values, b), 1000)


@each_form
@each_krylov
@pytest.mark.parametrize("dtype", ["float64", "complex64"])
def test_gradients(form, name, dtype):
    assert_same(lambda solve, *point: transformations.gradient(solve)(*point), name, form, dtype)


@pytest.mark.parametrize(
    "transformation", transformations.TRANSFORMATIONS, ids=lambda t: t.__name__
)
def test_each_transformation(transformation):
    assert_same(transformation, "gmres", "auto", "complex128", preconditioner="ilu0")


@pytest.mark.parametrize("name", ["nested_vmap", "grad_of_shared_arguments", "hessian"])
def test_transformations_of_the_plain_form(name):
    assert_same(getattr(transformations, name), "cg", "xla", "float64")


@each_form
@each_krylov
def test_as_the_tangent_solve_of_custom_root(form, name):
    A, b = system_for(name)

    def root(values, tangent_solve):
        dense = densify(A.pattern, values)
        return jax.lax.custom_root(
            lambda x: dense @ x - b, b, lambda *_: jnp.linalg.solve(dense, b), tangent_solve
        ).sum()

    def ours(linear, y):
        return sla.solve(A if form == "auto" else linear, y, tight(name, form))

    expected = jax.grad(lambda values: solvers(A.pattern)[1](values, b).sum())(A.values)
    assert_close(jax.grad(root)(A.values, ours), expected, 1000)


@each_form
def test_a_gradient_is_linear_in_the_scale_of_the_loss(form):
    stiff = (1e8 * tridiagonal(20, diagonal=3)).astype("float32")
    for dense, method, scale, rtol in [
        (stiff, krylov("cg", form), 1e-12, 1e-4),
        (tridiagonal(4, diagonal=4), krylov("cg", form, atol=1e-8), 1e-9, 1e-9),
    ]:
        b = jnp.ones(len(dense), dense.dtype)
        x, pull_back = jax.vjp(lambda b, A=dense, method=method: sla.solve(A, b, method), b)
        np.testing.assert_allclose(pull_back(scale * b)[0], scale * dense_solve(dense.T, b), rtol)
        assert not pull_back(0 * x)[0].any()


@each_form
def test_the_guess_has_no_gradient(form):
    A, b = system_for("cg")
    total = jax.grad(lambda b, x0: sla.solve(A, b, tight("cg", form), x0=x0).sum(), (0, 1))
    assert_close(total(b, b), (dense_solve(A.todense(), np.ones(7)), np.zeros(7)))
    assert not jax.grad(lambda x0: sla.solve(A, b, tight("cg", form), x0=x0).sum())(b).any()


@each_form
def test_a_backward_solve_that_runs_out_is_nan(form):
    dense = tridiagonal(30)
    eigenvector = jnp.linalg.eigh(dense)[1][:, 5]
    method = krylov("cg", form, maxiter=2)
    x, pull_back = jax.vjp(lambda b: sla.solve(dense, b, method), eigenvector)
    assert np.isfinite(x).all()
    assert np.isnan(pull_back(jnp.arange(30.0))[0]).all()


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
    faults = jnp.array([0, jnp.nan])
    assert_close(2 * gradient(0.0, faults, True), gradient(0.0, jnp.zeros(2), True))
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
@each_axis_type
@pytest.mark.parametrize("layout", ["both", "shared_matrix", "outer"])
def test_a_sharded_batch_is_not_gathered(form, axis_type, layout):
    batch, values_spec, b_batch, b_spec, _ = LAYOUTS[layout]
    (A, _), (_, b) = system_for("cg", batch=batch), system_for("cg", batch=b_batch)
    ours = with_gradients(solver_on(A.pattern, tight("cg", form)))
    expected = with_gradients(solvers(A.pattern)[1])(A.values, b)
    with jax.set_mesh(make_mesh(axis_type)):
        arguments = jax.device_put(A.values, values_spec), jax.device_put(b, b_spec)
        assert collectives_of(ours, *arguments) <= {"all-reduce", "flags"}
        assert_close(jax.jit(ours)(*arguments), expected, 1000)


@each_form
@each_axis_type
@pytest.mark.parametrize(("name", "preconditioner"), [("gmres", "ilu0"), ("minres", "auto")])
def test_shard_map(form, axis_type, name, preconditioner):
    (A, _), (_, b) = system_for(name, batch=(1,)), system_for(name, batch=(8,))
    expected = with_gradients(solvers(A.pattern)[1])(A.values, b)
    local = solver_on(A.pattern, tight(name, form, preconditioner=preconditioner))
    with jax.set_mesh(make_mesh(axis_type)):
        mapped = jax.shard_map(local, in_specs=(P(), P("i")), out_specs=P("i"))
        arguments = jax.device_put(A.values, P()), jax.device_put(b, P("i"))
        assert_close(jax.jit(with_gradients(mapped))(*arguments), expected, 1000)
