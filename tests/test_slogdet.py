"""The log-determinant of a factor, against dense NumPy and JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import jax_sla as sla
from jax_sla import Status
from tests.gpu.support import running_on
from tests.pairs import each_pair, each_value
from tests.support import (
    DTYPES,
    METHODS,
    assert_close,
    compiled_text,
    cube,
    custom_calls,
    densify,
    dominant,
    grid,
    implemented,
    normal,
    scrambled,
    system,
)


def with_gradient(A, method):
    """The determinant's two parts, the report, and the gradient of the logarithm's real part."""

    def total(A):
        (sign, log_size), info = sla.factor(A, method).slogdet(return_info=True)
        return jnp.where(info.ok, log_size, 0).sum(), (sign, log_size, info)

    gradient, results = jax.jit(jax.grad(total, has_aux=True))(A)
    return *results, gradient.values


def assert_matches_numpy(A, method, epsilons=200):
    *found, info, gradient = with_gradient(A, method)
    dense = np.asarray(A.todense(), np.result_type(A.dtype, float))
    sign, log_size = np.linalg.slogdet(dense)
    assert info.ok.all()
    tolerance = epsilons * np.finfo(A.dtype).eps
    np.testing.assert_allclose(found[0], sign, atol=tolerance)
    np.testing.assert_allclose(found[1], log_size, atol=tolerance, rtol=tolerance / 50)
    assert_close(gradient, np.linalg.inv(dense)[..., A.pattern.col, A.pattern.row], epsilons)
    return info


@pytest.mark.cpu_kernels
@settings(max_examples=15)
@given(
    st.integers(0, 2**32 - 1),
    st.sampled_from([1, 2, 9, 70, 300]),
    st.sampled_from([0, 0.01, 0.05, 0.3]),
    st.sampled_from(list(METHODS)),
    st.sampled_from(DTYPES),
    st.sampled_from([("sparse", 1), ("sparse", 19), ("blocked", 2)]),
)
def test_any_pattern(seed, n, density, name, dtype, kernels):
    rng = np.random.default_rng(seed)
    dense = dominant(rng, rng.random((n, n)) < density, name, dtype, (kernels[1],))
    method = implemented(name, kernels[0])
    assert not assert_matches_numpy(scrambled(rng, dense), method).pivoted.any()


@each_value(method=METHODS, dtype=DTYPES)
@pytest.mark.parametrize("implementation", ["auto", "dense"])
def test_a_batch_in_each_dtype(method, dtype, implementation):
    A, _ = system(method, dtype, (3, 3), n=12)
    assert_matches_numpy(A, implemented(method, implementation))


@pytest.mark.cpu_kernels
@each_pair(
    implementation=["sparse", "blocked"],
    name=["lu", "ldl", "ldl_symmetric"],
    dtype=["float32", "complex128"],
)
def test_stored_zeros_on_the_diagonal_need_pivoting(implementation, name, dtype):
    rng, pattern = np.random.default_rng(0), sla.as_sparse(grid(6)).pattern
    upper = np.triu(normal(rng, (5, 36, 36), dtype), 1)
    dense = upper + {"lu": 2 * upper.mT, "ldl": upper.mT.conj(), "ldl_symmetric": upper.mT}[name]
    A = sla.SparseMatrix(pattern, dense[:, pattern.row, pattern.col])
    method = implemented(name, implementation)
    condition = np.linalg.cond(np.asarray(A.todense())).max()
    info = assert_matches_numpy(A, method, 20 * condition)
    assert implementation == "blocked" or info.pivoted.all()


def test_growth_that_a_solve_would_refine_away_is_not_kept():
    A = sla.as_sparse(np.array([[1e-7, 1, 0.7], [0.9, 1e-7, 1], [1.1, 0.3, 1e-7]]))
    assert_matches_numpy(A, "lu", 20)


@pytest.mark.cpu_kernels
@pytest.mark.parametrize("name", ["lu", "ldl"])
def test_small_pivots_cost_no_accuracy_in_well_conditioned_matrices(name):
    rng, i = np.random.default_rng(0), np.arange(4)
    upper = np.triu(rng.integers(-3, 4, (20_000, 4, 4)), 1)
    dense = (upper + upper.mT).astype("float32")
    dense[:, i, i] = np.where(
        rng.random((20_000, 4)) < 0.6, 10 ** -rng.uniform(0, 6, (20_000, 1)), 2
    )
    dense = dense[np.linalg.cond(dense) < 10]
    pattern = sla.Pattern(*np.nonzero(np.ones((4, 4))), (4, 4))
    _, log_size, info, gradient = with_gradient(
        sla.SparseMatrix(pattern, dense.reshape(-1, 16)), name
    )
    assert info.ok.all()
    inverse, eps = np.linalg.inv(dense.astype(float)).mT.reshape(-1, 16), np.finfo("float32").eps
    assert (abs(gradient - inverse).max(1) < 2000 * eps * abs(inverse).max(1)).all()
    assert abs(log_size - np.linalg.slogdet(dense.astype(float))[1]).max() < 1000 * eps


@pytest.mark.cpu_kernels
@pytest.mark.parametrize("name", ["lu", "ldl"])
def test_modest_multipliers_in_a_chain_do_not_add_up_unseen(name):
    rng, mask = np.random.default_rng(0), np.triu(grid(5).toarray() != 0)
    upper = rng.standard_normal((20_000, 25, 25), "float32") * mask
    A = sla.as_sparse(upper + upper.mT)
    *_, info, gradient = with_gradient(A, name)
    dense = np.float64(upper + upper.mT)
    inverse, ok = np.linalg.inv(dense), np.asarray(info.ok)
    error = abs(gradient - inverse[:, A.pattern.col, A.pattern.row]).max(1)
    unit = np.finfo("float32").eps * np.linalg.cond(dense, 1) * abs(inverse).max((1, 2))
    assert ok.mean() > 0.99
    assert (error / unit)[ok].max() < 256


@pytest.mark.cpu_kernels
@pytest.mark.parametrize("implementation", ["sparse", "blocked"])
@pytest.mark.parametrize("name", ["lu", "ldl"])
def test_a_positive_definite_matrix_without_dominance_needs_no_pivoting(implementation, name):
    A = sla.as_sparse(grid(20) @ grid(20))
    assert not assert_matches_numpy(A, implemented(name, implementation), 30_000).pivoted


@pytest.mark.cpu_kernels
@pytest.mark.parametrize("implementation", ["sparse", "blocked"])
@pytest.mark.parametrize("name", ["lu", "ldl"])
def test_a_saddle_point_with_any_regularisation(implementation, name):
    stiff, ties = grid(12).toarray() + np.eye(144), np.eye(144)[::3] - np.eye(144)[2::3]
    dense = [np.block([[stiff, ties.T], [ties, -d * np.eye(48)]]) for d in np.logspace(-6, 0, 13)]
    assert_matches_numpy(sla.as_sparse(np.float32(dense)), implemented(name, implementation), 1000)


@pytest.mark.cpu_kernels
def test_a_strongly_indefinite_grid_does_not_fill_in():
    line = 2 - 2 * np.cos(np.pi * np.arange(1, 121) / 121)
    spectrum = line[:, None] + line - 3.9
    A = sla.as_sparse(grid(120) - 3.9 * scipy.sparse.eye_array(120**2))
    sign, log_size, info, gradient = with_gradient(A, "ldl")
    assert info.pivoted
    assert sign == np.sign(spectrum).prod()
    np.testing.assert_allclose(log_size, np.log(abs(spectrum)).sum(), rtol=1e-12)
    trace = gradient[A.pattern.row == A.pattern.col].sum()
    np.testing.assert_allclose(trace, (1 / spectrum).sum(), rtol=1e-9)


@settings(max_examples=10)
@given(st.permutations(range(6)))
def test_the_sign_of_a_permutation(order):
    matrix = np.eye(6)[list(order)]
    assert sla.factor(matrix).slogdet() == (np.linalg.det(matrix), 0)


@each_value(method=METHODS, dtype=["float32", "complex128"])
def test_any_scale(method, dtype):
    power = {"float32": 50, "complex128": 450}[dtype]
    A, _ = system(method, dtype, n=15)
    powers = np.random.default_rng(0).integers(-power, power // 2, 15)
    scales = np.exp2(powers[A.pattern.row] + powers[A.pattern.col]).astype(dtype)
    sign, log_size, _, gradient = with_gradient(A, METHODS[method])
    *scaled, _, of_scaled = with_gradient(
        sla.SparseMatrix(A.pattern, A.values * scales), METHODS[method]
    )
    assert_close(scaled, [sign, log_size + 2 * np.log(2) * powers.sum()])
    assert_close(of_scaled * scales, gradient)


@pytest.mark.cpu_kernels
@pytest.mark.parametrize(
    ("method", "batch"), [("cholesky", ()), ("ldl", ()), ("lu", ()), ("cholesky", (8,))]
)
def test_a_large_cube_against_its_eigenvalues(method, batch):
    line = 2 - 2 * np.cos(np.pi * np.arange(1, 21) / 21)
    spectrum = line[:, None, None] + line[:, None] + line
    A = sla.as_sparse(cube(20))
    A = sla.SparseMatrix(A.pattern, jnp.broadcast_to(A.values, (*batch, A.pattern.nnz)))
    sign, log_size, info, gradient = with_gradient(A, method)
    assert not info.pivoted.any()
    trace = gradient[..., A.pattern.row == A.pattern.col].sum(-1)
    wanted = 1, np.log(spectrum).sum(), (1 / spectrum).sum(), 20**3
    for found, each in zip(
        [sign, log_size, trace, (gradient * A.values).sum(-1)], wanted, strict=True
    ):
        np.testing.assert_allclose(found, each, rtol=1e-12)


@each_value(method=METHODS, implementation=["auto", "auto", "dense"])
def test_a_bad_member_spoils_only_itself(method, implementation):
    good = grid(3).toarray()
    dense = np.stack(
        [
            good,
            good * np.nan,
            good * (np.arange(9) > 0) * (np.arange(9) > 0)[:, None],
            good + np.triu(good, 1) / 2,
            -good,
        ]
    )
    A, chosen = sla.as_sparse(dense), implemented(method, implementation)
    sign, log_size, info, gradient = with_gradient(A, chosen)
    np.testing.assert_array_equal(
        info.status, sla.solve(A, np.ones(9), chosen, return_info=True)[1].status
    )
    assert info.ok.tolist() == [True, False, False, method == "lu", method != "cholesky"]
    assert np.isnan([sign[~info.ok], log_size[~info.ok]]).all()
    assert (gradient[~info.ok] == 0).all()
    assert_close(log_size[info.ok], np.linalg.slogdet(dense[np.asarray(info.ok)])[1])
    unmasked = jax.jit(jax.grad(lambda A: sla.factor(A, chosen).slogdet()[1].sum()))(A).values
    assert (np.isnan(unmasked).all(-1) == ~info.ok).all()


def test_each_policy():
    F = sla.factor(np.ones((2, 2)))
    assert F.slogdet(on_failure="keep") == (0, -np.inf)
    assert F.slogdet(return_info=True)[1].status == Status.SINGULAR
    with pytest.warns(sla.SolveWarning, match="SINGULAR"):
        assert np.isnan(F.slogdet()).all()
    with pytest.raises(sla.SolveError, match="SINGULAR"):
        F.slogdet(on_failure="raise")
    with pytest.raises(TypeError, match="a determinant needs the factor"):
        sla.factor(np.eye(2), "cg").slogdet()


@pytest.mark.parametrize("name", ["lu", "ldl"])
def test_transposes_and_derivatives_of_any_order(name):
    A, _ = system(name, "complex128", n=40)
    direction = normal(np.random.default_rng(1), A.pattern.nnz, "complex128")

    def derivatives(slogdet):
        def loss(values):
            sign, log_size = slogdet(values)
            return sign.imag + 2 * sign.real + log_size**2

        gradient = jax.grad(loss)
        along = jax.grad(lambda values: (gradient(values) @ direction).real)
        return slogdet(A.values), jax.jvp(gradient, (A.values,), (direction,)), along(A.values)

    def ours(values):
        return sla.factor(sla.SparseMatrix(A.pattern, values), name).H.slogdet()

    wanted = derivatives(
        lambda values: tuple(jnp.linalg.slogdet(densify(A.pattern, values).conj().T))
    )
    assert_close(jax.jit(lambda: derivatives(ours))(), wanted)


def test_a_hessian_through_scan_and_checkpoint():
    A, _ = system(n=5)

    @jax.checkpoint
    def step(total, scale):
        return total + sla.factor(scale * A).slogdet()[1], None

    scales = np.array([2.0, 4.0])
    hessian = jax.jit(jax.hessian(lambda scales: jax.lax.scan(step, 0.0, scales)[0]))(scales)
    assert_close(hessian, np.diag(-5 / scales**2))


@pytest.mark.cpu_kernels
def test_a_likelihood_factors_once():
    A, b = system("cholesky", batch=(4,))

    def likelihood(A, b):
        F = sla.factor(A, "cholesky")
        return F.slogdet()[1] + b @ F.solve(b)

    calls = custom_calls(jax.vmap(jax.value_and_grad(likelihood)), A, b)
    assert calls.count("jax_sla_direct_factor") == calls.count("jax_sla_direct_determinant") == 1


@pytest.mark.cpu_kernels
@pytest.mark.parametrize("kind", ["Auto", "Explicit", "shard_map"])
def test_a_sharded_batch_stays_where_it_is(kind):
    A, _ = system(batch=(8,))
    mesh = jax.make_mesh(
        (4,), "x", (getattr(jax.sharding.AxisType, kind.replace("shard_map", "Auto")),)
    )
    gradient = jax.grad(lambda v: sla.factor(sla.SparseMatrix(A.pattern, v)).slogdet()[1].sum())
    wanted = gradient(A.values)
    with jax.set_mesh(mesh):
        if kind == "shard_map":
            gradient = jax.shard_map(gradient, in_specs=jax.P("x"), out_specs=jax.P("x"))
        values = jax.device_put(A.values, jax.P("x"))
        assert "all-gather" not in compiled_text(gradient, values)
        assert_close(jax.jit(gradient)(values), wanted)


@pytest.mark.cpu_kernels
@pytest.mark.slow
def test_other_devices_take_the_dense_routines():
    with running_on("portable"):
        assert_matches_numpy(system("cholesky", "complex64", (2,))[0], "cholesky")


def test_empty_matrices_and_batches():
    assert sla.factor(np.zeros((0, 0))).slogdet() == (1, 0)
    A, _ = system(batch=(0,))
    assert [each.shape for each in with_gradient(A, "lu")[:2]] == [(0,), (0,)]


@pytest.mark.cpu_kernels
def test_a_damaged_factor_gives_no_wrong_answer():
    A, _ = system(n=12)
    (values, state, tag), structure = jax.tree.flatten(sla.factor(A))
    found = structure.unflatten([values, state.at[:-2].multiply(1.001), tag]).slogdet()
    assert_close(found, tuple(np.linalg.slogdet(A.todense())))
