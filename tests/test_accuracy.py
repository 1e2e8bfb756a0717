"""An ok answer of a direct method is accurate, and `info.error` says how accurate."""

import jax
import numpy as np
import pytest
import scipy.linalg

import jax_sla as sla
from jax_sla import Status
from tests.accuracy import (
    TARGET,
    assert_accurate,
    assert_accurate_both_ways,
    exact_solutions,
    ill_conditioned,
    unassembled_graph,
    weakly_held_graph,
)
from tests.campaign.groups import fetch
from tests.campaign.reference import distance
from tests.pairs import each_pair
from tests.support import (
    adjoint,
    dense_solve,
    grid,
    implemented,
    normal,
    path_laplacian,
    tridiagonal,
)

KERNELS = ["sparse", "blocked", "dense"]
each_kernel = pytest.mark.parametrize("kernels", KERNELS)
pytestmark = pytest.mark.cpu_kernels


@each_pair(
    method=["lu", "cholesky", "ldl"], kernels=KERNELS, dtype=["float32", "float64", "complex64"]
)
def test_ill_conditioned_systems_are_refined_to_the_target(method, kernels, dtype):
    A, b, units = ill_conditioned(method, dtype)
    assert_accurate_both_ways(A, b, implemented(method, kernels), units)


@each_kernel
def test_a_matrix_whose_transpose_alone_is_ill_conditioned(kernels):
    """One row of the transpose's inverse is full, and its terms cancel."""
    rng, n = np.random.default_rng(0), 200
    dense = np.eye(n, dtype="float32")
    dense[1:, 0], dense[0, 0] = rng.uniform(0.5, 1, n - 1), 1
    dense[0, 1], dense[1, 0] = 0.98, 1
    b = (dense.T @ rng.uniform(0.5, 1, (n, 5))).T.astype("float32")
    A = sla.as_sparse(np.stack(5 * [dense]))
    assert_accurate_both_ways(A, b, implemented("lu", kernels))


@each_kernel
def test_an_unknown_that_is_tiny_when_scaled_and_large_as_given(kernels):
    rng = np.random.default_rng(0)
    core, x = normal(rng, (30, 6, 6)) + 8 * np.eye(6), normal(rng, (30, 6, 1))
    x[:, 0] *= 1e-6
    dense = np.float32(core * np.r_[1e-9, np.ones(5)])
    A, b = sla.as_sparse(dense), np.float32(core @ x)[..., 0]
    found = sla.solve(A, b, implemented("lu", kernels), return_info=True)
    assert_accurate(*found, exact_solutions(A, b))


def hard_conductors():
    """Penalty rows, identity rows and layers, as one batch in single precision."""
    plain, held = grid(20).toarray(), np.arange(400) < 20
    penalised = plain + np.diag(1e8 * held)
    replaced = np.where(held[:, None], np.eye(400), 1e-6 * plain)
    conductivity = 1e-4 ** (np.arange(400) // 100 % 2)
    faces = 2 * (plain < 0) / (1 / conductivity + 1 / conductivity[:, None])
    layered = np.diag(faces.sum(1) + 2 * conductivity * (held | held[::-1])) - faces
    b = np.where(held, [[1e8], [1], [2]], [[1], [0], [0]])
    return sla.as_sparse(np.float32([penalised, replaced, layered])), np.float32(b)


@each_kernel
def test_penalty_rows_identity_rows_and_layers(kernels):
    A, b = hard_conductors()
    assert_accurate(
        *sla.solve(A, b, implemented("lu", kernels), return_info=True), exact_solutions(A, b)
    )


@each_kernel
def test_growth_hides_no_error_in_an_unknown_that_is_tiny_when_scaled(kernels):
    """Each multiple of `b` is rounded in another way."""
    A, b, _ = fetch("unassembled-float32", "small_pivots", 61)
    A = sla.SparseMatrix(sla.Pattern(A.row, A.col, A.shape), np.tile(A.data, (200, 1)))
    b = b * np.linspace(1, 2, 200, dtype="float32")[:, None]
    assert_accurate(
        *sla.solve(A, b, implemented("lu", kernels), return_info=True), exact_solutions(A, b)
    )


def test_many_columns_are_each_refined():
    dense = np.float32(scipy.linalg.hilbert(5))
    b = normal(np.random.default_rng(0), (37, 5), "float32")
    for kernels in KERNELS:
        found = sla.solve(dense, b, implemented("lu", kernels), columns=False, return_info=True)
        assert_accurate(*found, dense_solve(dense, b))


@pytest.mark.parametrize(("n", "dtype"), [(2, "float32"), (4, "float32"), (3, "float64")])
def test_the_shortcut_for_tiny_systems_is_as_accurate(n, dtype):
    rng, eps = np.random.default_rng(0), np.finfo(dtype).eps
    left, right = np.linalg.qr(normal(rng, (2, 300, n, n)))[0]
    spectrum = np.geomspace(1, np.geomspace(1, 100 * eps, 300), n).T[:, None]
    a, b = (left * spectrum @ right).astype(dtype), normal(rng, (300, n), dtype)
    assert_accurate(*sla.dense.solve(a, b, return_info=True), exact_solutions(sla.as_sparse(a), b))


@pytest.mark.parametrize("method", ["lu", "cholesky"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_well_conditioned_system_needs_no_refinement(method, dtype):
    A, b = sla.as_sparse(grid(16).astype(dtype)), normal(np.random.default_rng(0), (256, 9), dtype)
    F = sla.factor(A, method)
    for x, info in (each.solve(b, return_info=True) for each in (F, F.T)):
        assert_accurate(x.T, info, dense_solve(grid(16).toarray(), b.T))
        assert not info.iterations.any()


def test_a_gradient_is_as_accurate():
    A, b, _ = ill_conditioned("lu", "float32")
    gradient = jax.jit(jax.grad(lambda x: (sla.solve(A, x) * b).sum()))(b)
    assert distance(gradient, exact_solutions(A.T, b)).max() <= TARGET[32]


@pytest.mark.parametrize("form", ["cholesky", "cg", "dense"])
def test_a_forward_derivative_whose_terms_cancel(form):
    """One step of heat flow at about 300 K, by its diffusivity, for both signs of the tangent."""
    n = 40
    laplacian = path_laplacian(n)
    matrix = np.eye(n) + laplacian
    b = (300 + 0.1 * np.cos(np.pi * (np.arange(n) + 0.5) / n)).astype("float32")
    row, col = np.nonzero(matrix)

    @jax.jit
    def derivatives():
        def solution(step):
            a = matrix.astype("float32") + (step[0] - step[1]) * laplacian.astype("float32")
            if form == "dense":
                return sla.dense.solve(a, b)
            return sla.solve(sla.SparseMatrix(sla.Pattern(row, col, (n, n)), a[row, col]), b, form)

        return jax.jacfwd(solution, 0)(np.zeros(2, "float32")).T

    exact = dense_solve(matrix, -laplacian @ dense_solve(matrix, b))
    assert distance(derivatives(), np.stack([exact, -exact])).max() <= TARGET[32]


def test_an_unknown_that_is_lost_in_rounding_is_refused():
    """The second unknown is far below the rounding of the others, even in twice the precision."""
    rng = np.random.default_rng(0)
    core = np.float32(rng.integers(-99, 99, (200, 5, 5)) + 300 * np.eye(5))
    dense, b = core * np.float32([7, 2.0**-80, 1, 1, 1]), core[..., 0]
    x, info = jax.device_get(sla.solve(sla.as_sparse(dense), b, return_info=True))
    assert set(info.status) <= {Status.SUCCESS, Status.ILL_CONDITIONED}
    assert (~info.ok).any()
    assert (info.error[~info.ok] > 1e-2).all()
    assert np.isnan(x[~info.ok]).all()
    assert distance(x[info.ok], np.eye(5)[0] / 7).max(initial=0) <= 1e-2


def test_a_failure_has_no_estimate():
    dense = np.stack([np.eye(3), np.ones((3, 3)), np.full((3, 3), np.nan)])
    error = sla.solve(dense, np.ones(3), return_info=True)[1].error
    assert np.isinf(error).tolist() == [False, True, True]


@each_pair(kernels=KERNELS, method=["lu", "cholesky"], dtype=["float32", "float64"])
def test_the_stored_system_has_the_exact_sums_of_duplicates(kernels, method, dtype):
    assert_accurate_both_ways(*weakly_held_graph(dtype), implemented(method, kernels))


@each_kernel
def test_an_unassembled_laplacian_is_singular(kernels):
    rng = np.random.default_rng(0)
    weights = rng.uniform(0.01, 10, (40, 1)) * rng.uniform(0.5, 2, (40, 4950)) ** (
        np.arange(40)[:, None] % 2
    )
    A, b = unassembled_graph(weights, 0, "float32"), normal(rng, 100, "float32")
    _, info = sla.solve(A, b, implemented("lu", kernels), return_info=True)
    assert (info.status == Status.SINGULAR).all()


def test_a_million_duplicates():
    index = np.zeros(10**6, np.int32)
    A = sla.SparseMatrix(sla.Pattern(index, index, (1, 1)), np.full(10**6, 0.1, "float32"))
    for kernels in KERNELS:
        x = sla.solve(A, np.float32([1e5]), implemented("lu", kernels))
        np.testing.assert_allclose(x, 1, rtol=2e-7)


@pytest.mark.parametrize("method", ["cholesky", "ldl"])
@pytest.mark.parametrize(("dtype", "asymmetry"), [("float32", 1e-4), ("float64", 1e-9)])
def test_asymmetry_from_arithmetic_is_solved_as_given(method, dtype, asymmetry):
    dense, b = tridiagonal(20, upper=-1 + asymmetry).astype(dtype), np.ones(20, dtype)
    x, info = sla.solve(dense, b, method, return_info=True)
    assert_accurate(x, info, dense_solve(dense, b))
    assert distance(x, dense_solve(dense, b)) < 1000 * np.finfo(dtype).eps


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_an_inverse_is_accurate(dtype):
    A, _, _ = ill_conditioned("lu", dtype, count=20, n=6)
    inverse, info = sla.dense.inv(A.todense(), return_info=True)
    columns = [exact_solutions(A, np.tile(unit, (20, 1))) for unit in np.eye(6, dtype=dtype)]
    assert_accurate(inverse.reshape(20, -1), info, np.stack(columns, -1).reshape(20, -1))


@pytest.mark.parametrize(("n", "dtype"), [(3, "float64"), (12, "complex128"), (150, "float64")])
def test_cholesky_factors_the_hermitian_part(n, dtype):
    root, noise = normal(np.random.default_rng(0), (2, 9, n, n), dtype)
    a = root @ adjoint(root) / n + np.eye(n) + 1e-9 * noise
    c, info = sla.dense.cholesky(a, return_info=True)
    np.testing.assert_allclose(c, np.linalg.cholesky((a + adjoint(a)) / 2), atol=1e-13)
    assert (info.error < 1e-14).all()


def test_cholesky_of_a_gaussian_kernel():
    points = np.linspace(0, 5, 200)
    a = np.float32(np.exp(-((points[:, None] - points) ** 2) / 2) + 1e-5 * np.eye(200))
    c, info = sla.dense.cholesky(a, return_info=True)
    assert info.ok
    assert info.error < 1e-5
    assert abs(np.float64(c) @ np.float64(c).T - a).max() < 1e-6
    log_size = 2 * np.log(np.diag(np.float64(c))).sum()
    np.testing.assert_allclose(log_size, np.linalg.slogdet(np.float64(a))[1], rtol=5e-4)


def test_cholesky_of_a_matrix_whose_inverse_overflows():
    c = np.float32(np.eye(90) - 4 * np.eye(90, k=-1))
    found, info = sla.dense.cholesky(c @ c.T, return_info=True)
    assert info.ok
    np.testing.assert_array_equal(found, c)
