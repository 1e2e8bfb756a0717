"""Solutions, statuses and derivatives across devices."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax.sharding import AxisType

import jax_sla as sla
from tests.distributed.support import (
    error,
    exact,
    on_rows,
    row_mesh,
    solution_and_gradients,
    triangulated,
    vectors,
)
from tests.gpu.support import running_on
from tests.meshes import collectives, each_axis_type, needs_devices
from tests.support import dense_solve, grid, path_laplacian

pytestmark = needs_devices
slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("devices", "method", "preconditioner", "dtype"),
    [
        (1, sla.CG, "jacobi", "float64"),
        (3, sla.GMRES, "ilu0", "complex128"),
        (4, sla.BiCGStab, "lu", "float64"),
        (4, sla.MINRES, sla.BlockJacobi(3), "complex128"),
        (3, sla.BiCGStab, "amg", "float64"),
        pytest.param(4, sla.CG, "ic0", "complex128", marks=slow),
        pytest.param(3, sla.CG, "cholesky", "float64", marks=slow),
        pytest.param(4, sla.GMRES, "amg", "complex128", marks=slow),
        pytest.param(3, sla.MINRES, None, "float64", marks=slow),
    ],
)
def test_values_and_gradients_on_an_unstructured_mesh(devices, method, preconditioner, dtype):
    matrix = triangulated(202, method in (sla.GMRES, sla.BiCGStab), dtype)
    options = method(rtol=1e-12, preconditioner=preconditioner)
    pairs, info = solution_and_gradients(
        matrix, vectors(202, dtype=dtype), options, row_mesh(devices)
    )
    assert info.status == sla.Status.SUCCESS
    assert max(error(*pair) for pair in pairs) < 1e-9


@pytest.mark.parametrize("preconditioner", ["ilu0", pytest.param("amg", marks=slow)])
def test_the_plain_preconditioners_take_the_steps_of_the_kernels(preconditioner):
    matrix, b = triangulated(202, 1), vectors(202)
    D = sla.distribute(matrix, row_mesh(4), "rows")
    method = sla.BiCGStab(rtol=1e-9, preconditioner=preconditioner)
    native = sla.solve(D.T, b, method, return_info=True)[1]
    with running_on("portable"):
        x, info = sla.solve(D.T, b, method, return_info=True)
        with pytest.raises(ValueError, match="runs only on CPUs"):
            sla.solve(D, b, sla.GMRES(preconditioner="lu"))
    assert error(x, exact(matrix.T, b)) < 1e-7
    assert info.iterations == native.iterations


def test_singular_blocks_still_precondition():
    """The last device of a saddle point has only multipliers, and the first of a chain floats."""
    constraints = np.eye(4, 12, 2) + np.eye(4, 12, 7)
    saddle = np.block(
        [[path_laplacian(12) + np.eye(12), constraints.T], [constraints, np.zeros((4, 4))]]
    )
    chain = np.eye(16) + np.eye(16, k=5) + np.eye(16, k=-1)
    chain[:4, :4] = path_laplacian(4)
    dense, b = np.stack([saddle, chain]), np.tile(np.arange(16), (2, 1))
    x = sla.solve(
        sla.distribute(dense, row_mesh(4), "rows"), b, sla.GMRES(rtol=1e-12, preconditioner="lu")
    )
    assert error(x, dense_solve(dense, b)) < 1e-9


def test_an_empty_batch():
    D = sla.distribute(grid(2), row_mesh(4), "rows")
    x, info = sla.solve(D, np.zeros((4, 0)), sla.CG(rtol=1e-8), return_info=True)
    assert (x.shape, info.status.shape) == ((4, 0), (0,))
    none = D.with_values(np.zeros((0, D.nnz)))
    assert sla.solve(none, np.ones(4), sla.CG(rtol=1e-8, preconditioner="ic0")).shape == (0, 4)


def hard_systems(n):
    """By name, a tridiagonal matrix and its `b`."""
    rng, floating = np.random.default_rng(0), path_laplacian(n)
    held, b = floating + np.diag(np.arange(n) == 0), vectors(n)
    scales, layers = 2.0 ** rng.integers(-20, 20, n), np.diff(np.eye(n), axis=0)
    with_nan = held.copy()
    with_nan[n - 2, n - 2] = np.nan
    return {
        "plain": (held, b),
        "scaled": (scales[:, None] * held * scales, scales * b),
        "layered": (layers.T * 1e3 ** (np.arange(n - 1) // 5 % 2) @ layers + held - floating, b),
        "in range": (floating, np.r_[1.0, np.zeros(n - 2), -1]),
        "out of range": (floating, b + 1),
        "not finite": (with_nan, b),
        "b not finite": (held, np.where(np.arange(n) == n - 1, np.inf, b)),
        "zero": (held, 0 * b),
    }


@pytest.mark.parametrize(
    ("method", "dtype"),
    [
        ("cg", "float32"),
        pytest.param("minres", "float64", marks=slow),
        pytest.param("bicgstab", "float64", marks=slow),
        pytest.param("gmres", "float32", marks=slow),
    ],
)
def test_the_checks_hold_as_on_one_device(method, dtype):
    systems = hard_systems(22)
    dense, b = (np.stack(each).astype(dtype) for each in zip(*systems.values(), strict=True))
    x, info = sla.solve(sla.distribute(dense, row_mesh(4), "rows"), b, method, return_info=True)
    single = sla.solve(dense, b, method, return_info=True)[1]
    np.testing.assert_array_equal(info.ok, single.ok)
    np.testing.assert_array_equal(info.ok, [1, 1, 1, 1, 0, 0, 0, 1])
    np.testing.assert_array_equal(info.status[5:], single.status[5:])
    x, estimates, target = (
        np.asarray(x),
        np.asarray(info.error),
        1e-4 if dtype == "float32" else 1e-7,
    )
    assert np.isnan(x[4:7]).all()
    assert not x[7].any()
    for k in range(3):
        found = error(x[k], exact(scipy.sparse.csr_array(dense[k]), b[k]))
        assert found <= min(target, 10 * estimates[k] + np.finfo(dtype).eps)
    assert error(x[3] - x[3].mean(), np.linspace(10.5, -10.5, 22)) < target


def test_a_masked_failure_leaves_the_gradient_right_and_raise_names_it():
    mesh, matrix, b = row_mesh(4), grid(5), vectors(25)
    D, method = sla.distribute(matrix, mesh, "rows"), sla.CG(rtol=1e-12)
    # Only the last device sees the NaN.
    rhs = np.stack([b, np.where(np.arange(25) == 24, np.nan, b)])

    @jax.jit
    @jax.grad
    def slope(scale, is_masked):
        x, info = sla.solve(scale * D, rhs, method, columns=False, return_info=True)
        return jnp.where((info.ok | ~is_masked)[:, None], x, 0).sum()

    np.testing.assert_allclose(slope(1.0, True), -exact(matrix, b).sum(), rtol=1e-9)
    assert np.isnan(slope(1.0, False))

    def solve(D, **options):
        return sla.solve(D, rhs, method, columns=False, **options)

    with pytest.warns(sla.SolveWarning, match=r"system 1 .*NON_FINITE"):
        solve(D)
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"system 1 .*NON_FINITE"):
        jax.block_until_ready(jax.jit(lambda D: solve(D, on_failure="raise"))(D))


@slow
def test_second_derivatives_through_a_checkpointed_scan():
    mesh, matrix, b = row_mesh(3, AxisType.Auto), triangulated(20, 1), vectors(20)
    D = sla.distribute(matrix, mesh, "rows")

    def curvature(solve):
        def loss(shift):
            step = jax.checkpoint(lambda x, _: (solve(shift[0], x * shift[1]), None))
            return (jax.lax.scan(step, b, length=2)[0] ** 2).sum()

        return jax.jit(jax.hessian(loss))(np.array([0.3, 2.0]))

    def ours(s, b):
        return sla.solve(
            D.with_values(D.values + s * (D.row == D.col)), b, sla.BiCGStab(rtol=1e-13)
        )

    dense = curvature(lambda s, b: jnp.linalg.solve(matrix.toarray() + s * np.eye(20), b))
    assert error(curvature(ours), dense) < 1e-9


def test_forward_mode_is_accurate_where_its_terms_cancel():
    """With `dA = A` the tangent is `-x`, though `A x` is tiny beside its terms."""
    matrix = scipy.sparse.csr_array(path_laplacian(12) + 2.0**-12 * np.eye(12), dtype=np.float32)
    D, b = sla.distribute(matrix, row_mesh(3), "rows"), np.linspace(1, 2, 12, dtype=np.float32)
    tangent = jax.jit(lambda D: jax.jvp(lambda D: sla.solve(D, b, "bicgstab"), [D], [D])[1])(D)
    assert error(tangent, -exact(matrix, b)) < 1e-5


def test_a_factor_keeps_its_set_up_for_columns_and_transposes():
    matrix, b = triangulated(60, 1, "complex128"), vectors(60, 2, dtype="complex128")
    D = sla.distribute(matrix, row_mesh(4), "rows")
    F, wanted = (
        sla.factor(D, sla.BiCGStab(rtol=1e-11, preconditioner="ilu0")),
        exact(matrix.conj().T, b),
    )
    solve = jax.jit(lambda F, x0: F.H.solve(b, x0=x0, return_info=True)).lower(F, b).compile()
    assert "jax_sla_incomplete_factor" not in solve.as_text()
    assert error(solve(F, 0 * b)[0], wanted) < 1e-9
    np.testing.assert_array_equal(solve(F, wanted)[1].iterations, 0)


@each_axis_type
def test_a_mesh_with_an_axis_for_the_batch(axis_type):
    """The members take different numbers of steps, and no device may wait for another."""
    mesh = jax.make_mesh((2, 2), ("batch", "rows"), (axis_type,) * 2, devices=jax.devices()[:4])
    matrix, b, shifts = grid(8), vectors(64), np.array([0, 0.1, 50, 1e6])
    D = sla.distribute(matrix, mesh, "rows")

    def loss(shift, D, b):
        shifted = D.with_values(D.values + shift * (D.row == D.col))
        x = sla.solve(shifted, b, sla.CG(rtol=1e-12))
        return x.sum(), x

    with jax.set_mesh(mesh):
        arguments = jax.device_put(shifts, jax.P("batch")), D, on_rows(b, mesh)
        sweep = jax.vmap(jax.grad(loss, has_aux=True), (0, None, None))
        compiled = jax.jit(sweep).lower(*arguments).compile()
        slopes, x = compiled(*arguments)
    assert x.addressable_data(0).shape == (2, 32)
    assert not {"all-to-all"} & collectives(compiled)
    for shift, slope, found in zip(shifts, np.asarray(slopes), np.asarray(x), strict=True):
        shifted = matrix + shift * scipy.sparse.eye_array(64)
        assert error(found, exact(shifted, b)) < 1e-9
        np.testing.assert_allclose(slope, -exact(shifted, exact(shifted, b)).sum(), rtol=1e-8)
