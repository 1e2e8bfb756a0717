"""A linear function in the place of a matrix."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

import jax_sla as sla
from tests.krylov.support import dense_solution, each_krylov, krylov, solve, system_for, tight
from tests.meshes import make_mesh
from tests.support import (
    assert_close,
    compiled_text,
    dense_solve,
    normal,
    tridiagonal,
    with_gradients,
)


def by_function(method):
    return lambda dense, b: sla.solve(lambda x: dense @ x, b, method)


@each_krylov
def test_gradients_reach_what_the_function_closes_over(name):
    A, b = system_for(name, "complex128", batch=(3,))
    ours, dense = (
        jax.vmap(with_gradients(f)) for f in (by_function(tight(name)), jnp.linalg.solve)
    )
    assert_close(jax.jit(ours)(A.todense(), b), dense(A.todense(), b), 1000)


def test_second_derivatives_in_a_parameter_that_enters_nonlinearly():
    A, b = system_for("cg")

    def ours(t):
        return sla.solve(lambda x: A @ x + jnp.exp(t) * x, b, tight("cg")).sum()

    def dense(t):
        return jnp.linalg.solve(A.todense() + jnp.exp(t) * jnp.eye(7), b).sum()

    assert_close(jax.hessian(ours)(0.3), jax.hessian(dense)(0.3), 1000)


def test_a_function_with_a_loop_and_a_solve_inside():
    A, b = system_for("gmres")

    def ours(A):
        F = sla.factor(A)

        def twice(x):
            return jax.lax.scan(lambda x, _: (F.solve(x), None), x, length=2)[0]

        return sla.solve(twice, b, tight("gmres")).sum()

    assert_close(jax.grad(ours)(A), jax.grad(lambda A: (A @ (A @ b)).sum())(A), 1000)


@pytest.mark.parametrize("damp", [0, 0.5])
@pytest.mark.parametrize("shape", [(8, 3), (3, 8)])
def test_a_guess_gives_the_shape(damp, shape):
    dense, b = normal(np.random.default_rng(0), shape), jnp.arange(1.0, shape[0] + 1)

    def ours(dense, b):
        return sla.solve(lambda x: dense @ x, b, tight("lsmr", damp=damp), x0=jnp.zeros(shape[1]))

    def normal_equations(dense, b):
        return dense_solution(dense, b, damp)

    assert_close(with_gradients(ours)(dense, b), with_gradients(normal_equations)(dense, b), 1000)


def test_columns_and_promotion():
    dense, b = system_for("gmres", "complex128")[0].todense(), np.arange(14).reshape(7, 2)
    assert_close(by_function(tight("gmres"))(dense, b), np.linalg.solve(dense, b))


def test_scale_and_the_limit_of_single_precision():
    dense, b = tridiagonal(200).astype("float32"), np.ones(200, "float32")

    def solution(scale):
        return sla.solve(lambda x: (scale * dense) @ x, scale * b, "cg", return_info=True)

    x, info = jax.vmap(solution)(np.array([1, 2.0**-100, 2.0**100], "float32"))
    assert info.ok.all()
    np.testing.assert_allclose(x, np.tile(dense_solve(dense, b), (3, 1)), rtol=1e-3)


@pytest.mark.parametrize("function", [lambda x: x + 1e-3 * x**3, lambda x: x + 1e-3, abs])
def test_a_function_that_is_not_linear_is_not_ok(function):
    assert not solve(function, np.linspace(1, 1.5, 6), krylov("gmres"))[1].ok


def test_a_shared_array_is_not_copied_for_a_batched_one():
    dense, b = jnp.asarray(tridiagonal(30)), jnp.ones(30)

    def sweep(dense, shifts):
        return jax.vmap(lambda t: sla.solve(lambda x: dense @ x + t * x, b, "cg"))(shifts)

    text = compiled_text(sweep, dense, jnp.ones(50))
    assert "[50,900]" not in text
    assert "[50,30,30]" not in text


def test_an_explicit_mesh():
    (A, _), (_, b) = system_for("gmres"), system_for("gmres", batch=(4,))
    ours, dense = (
        with_gradients(jax.vmap(f, (None, 0)))
        for f in (by_function(tight("gmres")), jnp.linalg.solve)
    )
    matrix = A.todense()
    expected = dense(matrix, b)
    with jax.set_mesh(make_mesh(AxisType.Explicit)):
        arguments = jax.device_put(matrix, P()), jax.device_put(b, P("i"))
        assert_close(jax.jit(ours)(*arguments), expected, 1000)


def test_a_pytree_as_preconditioner_leaves_jit_with_its_factor():
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Divide:
        by: jax.Array

        def __call__(self, r):
            return r / self.by

    A, b = system_for("cg")
    F = jax.jit(lambda A: sla.factor(A, tight("cg", preconditioner=Divide(A.diagonal()))))(A)
    assert_close(F.solve(b), dense_solve(A.todense(), b))


@pytest.mark.parametrize("specs", [(P("i"), P()), (P(), P("i"))])
def test_shard_map(specs):
    A, b = system_for("gmres", batch=(2,))
    arrays = [a if spec else a[:1] for a, spec in zip((A.todense(), b), specs, strict=True)]
    expected = with_gradients(lambda dense, b: jnp.linalg.solve(dense, b[..., None])[..., 0])(
        *arrays
    )

    def local(dense, b):
        return by_function(tight("gmres"))(dense[0], b[0])[None]

    with jax.set_mesh(make_mesh(AxisType.Auto)):
        mapped = jax.shard_map(local, in_specs=specs, out_specs=P("i"))
        assert_close(jax.jit(with_gradients(mapped))(*arrays), expected, 1000)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda b: sla.solve(jnp.negative, b), TypeError, "Krylov"),
        (lambda b: sla.solve(np.asarray, b, "cg"), TypeError, "write it in JAX"),
        (lambda b: sla.factor(jnp.negative, "cg"), TypeError, "nothing to factor"),
        (lambda b: sla.solve(jnp.diff, b, "lsmr"), ValueError, r"returns shape \(2,\)"),
        (lambda b: sla.solve(lambda x: (x, x), b, "cg"), ValueError, "one vector"),
        (lambda b: sla.solve(jnp.negative, b[0], "cg"), ValueError, r"shape \(\)"),
        (lambda b: sla.solve(abs, b, sla.CG(preconditioner="ic0")), ValueError, "entries"),
    ],
)
def test_misuse(call, error, message):
    with pytest.raises(error, match=message):
        call(jnp.ones(3))
