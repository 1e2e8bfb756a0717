"""A linear function in the place of a matrix.

Each program takes seconds to compile, so most tests share one, and the others try several things.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

import jax_sla as sla
from tests.krylov.support import KRYLOV, dense_solution, system_for, tight
from tests.meshes import make_mesh
from tests.support import (
    assert_close,
    dense_solve,
    grid,
    normal,
    path_laplacian,
    tridiagonal,
    with_gradients,
)

N = 36
ONES, RAMP = np.ones(N), np.linspace(1, 2, N)
EXTRAS = {
    "median": jnp.median,
    "tanh": jnp.tanh,
    "abs": abs,
    "constant": jnp.ones_like,
    "stop_gradient": jax.lax.stop_gradient,
}


@jax.jit
def _gmres_with_gradients(dense, b, weights, cotangent):
    def solve(dense, b):
        def function(x):
            return dense @ x + sum(weights[name] * extra(x) for name, extra in EXTRAS.items())

        return sla.solve(function, b, "gmres", return_info=True)

    x, pull_back, info = jax.vjp(solve, dense, b, has_aux=True)
    return x, info, *pull_back(cotangent)


def by_gmres(dense, b, cotangent=RAMP, **weights):
    """In single precision: `x`, the report, and the gradients in the matrix and in `b`."""
    weights = {name: weights.get(name, 0) for name in EXTRAS}
    arguments = jax.tree.map(np.float32, (dense, b, weights, cotangent))
    return jax.tree.map(np.asarray, _gmres_with_gradients(*arguments))


def error_of(x, expected):
    return abs(x - expected).max() / abs(expected).max()


def penalised(penalty):
    is_held = np.arange(N) < 6
    return grid(6).toarray() + np.diag(penalty * is_held), np.where(is_held, penalty, 1)


def with_identity_rows(scale):
    dense = scale * tridiagonal(N)
    dense[[0, -1]] = np.eye(N)[[0, -1]]
    return dense, np.eye(N)[0]


def two_fields():
    stiff, soft = 2e11 * tridiagonal(N // 2, diagonal=3), 50 * tridiagonal(N // 2)
    return scipy.linalg.block_diag(stiff, soft), np.repeat([1e8, 100], N // 2)


def layered(contrast):
    """A chain of conductors, held at 1 on the left and at 0 on the right."""
    links = np.where(np.arange(N + 1) * 4 // (N + 1) % 2, contrast, 1)
    inner = np.diag(links[1:-1], 1)
    return np.diag(links[:-1] + links[1:]) - inner - inner.T, np.eye(N)[0]


FLOW, UNITS = tridiagonal(N, -1.5, 3, -0.5), 10.0 ** (4 * np.cos(np.arange(N)))
SYSTEMS = {
    "flow": (FLOW, RAMP),
    "tiny": (2.0**-100 * FLOW, 2.0**-100 * RAMP),
    "huge": (2.0**100 * FLOW, 2.0**100 * RAMP),
    "scaled_rows": (UNITS[:, None] * FLOW, UNITS * RAMP),
    "scaled_columns": (FLOW * UNITS, RAMP),
    "penalty_rows": penalised(1e8),
    "identity_rows": with_identity_rows(1e-6),
    "two_fields": two_fields(),
}


@pytest.mark.parametrize("name", SYSTEMS)
def test_no_row_or_column_hides_another(name):
    dense, b = map(np.float32, SYSTEMS[name])
    x, info, by_matrix, by_b = by_gmres(dense, b)
    expected, multipliers = dense_solve(dense, b), dense_solve(dense.T, RAMP)
    assert info.ok
    assert error_of(x, expected) <= min(1e-4, 10 * info.error)
    assert all(error_of(x[half], expected[half]) < 1e-4 for half in np.split(np.arange(N), 2))
    assert error_of(by_b, multipliers) < 1e-4
    assert error_of(by_matrix, -np.outer(multipliers, expected)) < 2e-4


def test_the_rounding_of_its_products_is_estimated_or_refused():
    weakly_held = [(path_laplacian(N) + 10.0**-k * np.eye(N), RAMP - 1.49) for k in range(2, 7)]
    solved = 0
    for system in weakly_held + [layered(10.0**k) for k in range(-9, 10)]:
        dense, b = map(np.float32, system)
        x, info, *_ = by_gmres(dense, b)
        if info.ok:
            assert error_of(x, dense_solve(dense, b)) <= min(1e-2, 10 * info.error)
        solved += info.ok
    assert solved >= 5


@pytest.mark.parametrize("signs", [ONES, (-1) ** np.arange(N)], ids=["constant", "alternating"])
def test_a_singular_function_needs_b_in_its_range(signs):
    dense = (grid(6) - np.diag(grid(6).sum(1))) * np.outer(signs, signs)
    b = dense @ np.cos(np.arange(N))
    x, info, *_ = by_gmres(dense, b)
    assert info.ok
    assert error_of(x - signs * (x @ signs) / N, np.linalg.pinv(dense) @ b) < 1e-4
    assert not by_gmres(dense, b + 1e-3 * signs)[1].ok


@pytest.mark.parametrize("weight", [1e-2, 1])
@pytest.mark.parametrize("name", ["median", "tanh", "abs", "constant"])
def test_a_function_that_is_not_linear_is_not_ok(name, weight):
    _, info, *gradients = by_gmres(FLOW, RAMP, **{name: weight})
    assert not info.ok
    assert all(np.isnan(each).all() for each in gradients)


@pytest.mark.parametrize("weight", [1e-2, 1])
def test_a_wrong_transpose_gives_no_gradient(weight):
    x, info, *gradients = by_gmres(FLOW, RAMP, stop_gradient=weight)
    assert info.ok
    assert error_of(x, dense_solve(FLOW + weight * np.eye(N), RAMP)) < 1e-4
    assert all(np.isnan(each).all() for each in gradients)


def test_zero_has_the_solution_zero():
    x, info, *gradients = by_gmres(FLOW, 0 * ONES, 0 * ONES)
    assert info.ok
    assert not any(each.any() for each in (x, *gradients))


def test_columns_promotion_and_a_function_of_lower_precision():
    dense, b = system_for("cg", "complex128")[0].todense(), np.arange(14).reshape(7, 2)

    def rough(x):
        return (dense @ x).astype("complex64").astype("complex128")

    x = sla.solve(rough, b, sla.CG(rtol=1e-5))
    assert x.dtype == "complex128"
    assert error_of(x, np.linalg.solve(dense, b)) < 1e-4


@pytest.mark.slow
def test_a_loop_and_a_solve_inside_on_an_explicit_mesh():
    (A, _), (_, b) = (system_for("bicgstab", "complex128", batch) for batch in [(), (4,)])

    def ours(values, b):
        F = sla.factor(sla.SparseMatrix(A.pattern, values))

        def twice(x):
            return jax.lax.scan(lambda x, _: (F.solve(x), None), x, length=2)[0]

        return jax.vmap(lambda b: sla.solve(twice, b, tight("bicgstab")))(b)

    def products(values, b):
        dense = sla.SparseMatrix(A.pattern, values).todense()
        return b @ (dense @ dense).T

    expected = jax.jit(with_gradients(products))(A.values, b)
    with jax.set_mesh(make_mesh(AxisType.Explicit)):
        arguments = jax.device_put(A.values, P()), jax.device_put(b, P("i"))
        assert_close(jax.jit(with_gradients(ours))(*arguments), expected, 1000)


def assert_right_in_shard_map(specs, name, transformation):
    A, b = system_for(name, batch=(2,))
    arrays = [a if spec else a[:1] for a, spec in zip((A.todense(), b), specs, strict=True)]
    dense = transformation(lambda dense, b: jnp.linalg.solve(dense, b[..., None])[..., 0])
    expected = jax.jit(dense)(*arrays)

    def local(dense, b):
        return sla.solve(lambda x: dense[0] @ x, b[0], tight(name))[None]

    with jax.set_mesh(make_mesh(AxisType.Auto)):
        mapped = jax.shard_map(local, in_specs=specs, out_specs=P("i"))
        assert_close(jax.jit(transformation(mapped))(*arrays), expected, 1000)


def test_shard_map():
    assert_right_in_shard_map((P("i"), P()), "minres", lambda function: function)


@pytest.mark.parametrize("name", ["cg", "gmres", "lsmr"])
def test_the_checks_can_be_lowered_in_shard_map(name):
    def local(dense, b):
        return sla.solve(lambda x: dense[0] @ x, b, name)[None]

    with jax.set_mesh(make_mesh(AxisType.Auto)):
        mapped = jax.shard_map(local, in_specs=(P("i"), P()), out_specs=P("i"))
        text = jax.jit(mapped).lower(np.ones((2, 3, 3)), np.ones(3)).as_text()
    assert "all_gather" not in text
    assert "all_reduce" not in text


def test_a_shared_array_is_not_copied_for_a_batched_one():
    def sweep(dense, shifts):
        method = tight("gmres", restart=5)
        return jax.vmap(lambda t: sla.solve(lambda x: dense @ x + t * x, ONES, method))(shifts)

    text = jax.jit(sweep).lower(FLOW, np.ones(50)).as_text()
    assert f"50x{N}x" in text
    assert f"50x{N * N}x" not in text
    assert f"50x{N}x{N}x" not in text


def assert_a_guess_gives_the_shape(shape, damp, transformation):
    dense, b = normal(np.random.default_rng(0), shape), np.arange(1.0, shape[0] + 1)

    def ours(dense, b):
        return sla.solve(lambda x: dense @ x, b, tight("lsmr", damp=damp), x0=jnp.zeros(shape[1]))

    def normal_equations(dense, b):
        return dense_solution(dense, b, damp)

    assert_close(*(jax.jit(transformation(f))(dense, b) for f in (ours, normal_equations)), 1000)


def test_a_guess_gives_the_shape():
    assert_a_guess_gives_the_shape((8, 3), 0.5, lambda function: function)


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


@pytest.mark.slow
@pytest.mark.parametrize("name", KRYLOV)
def test_each_method_has_gradients_in_what_the_function_closes_over(name):
    A, b = system_for(name, "complex128", batch=(3,))
    ours, dense = (
        jax.jit(jax.vmap(with_gradients(f)))(A.todense(), b)
        for f in (lambda dense, b: sla.solve(lambda x: dense @ x, b, name), jnp.linalg.solve)
    )
    assert max(jax.tree.leaves(jax.tree.map(error_of, ours, dense))) < 1e-7


@pytest.mark.slow
def test_second_derivatives_in_a_parameter_that_enters_nonlinearly():
    A, b = system_for("cg")

    def ours(t):
        return sla.solve(lambda x: A @ x + jnp.exp(t) * x, b, tight("cg")).sum()

    def dense(t):
        return jnp.linalg.solve(A.todense() + jnp.exp(t) * jnp.eye(7), b).sum()

    assert_close(*(jax.jit(jax.hessian(f))(0.3) for f in (ours, dense)), 1000)


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "damp"), [((8, 3), 0), ((3, 8), 0), ((3, 8), 0.5)])
def test_gradients_of_least_squares(shape, damp):
    assert_a_guess_gives_the_shape(shape, damp, with_gradients)


@pytest.mark.slow
@pytest.mark.parametrize("specs", [(P("i"), P()), (P(), P("i"))])
def test_gradients_in_shard_map(specs):
    assert_right_in_shard_map(specs, "gmres", with_gradients)
