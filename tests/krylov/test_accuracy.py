"""Systems on which a small residual says little about the error."""

import jax
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import skfem
from skfem.models.elasticity import linear_elasticity
from skfem.models.general import divergence
from skfem.models.poisson import laplace, unit_load, vector_laplace

import jax_sla as sla
from jax_sla import Status
from tests.accuracy import TARGET, WORST, assert_accurate, exact_solutions, weakly_held_graph
from tests.campaign.reference import LeastSquares, Square, distance
from tests.campaign.systems import Matrices, Systems
from tests.krylov.support import LEAST_SQUARES, SQUARE, each_case, each_form, krylov, solve
from tests.support import dense_solve, grid, normal, path_laplacian, tridiagonal

REAL = ["float32", "float64"]


def batch_of(systems, dtype):
    """From pairs of a matrix and its `b`, so that all of them share one compilation."""
    matrices, b = zip(*systems, strict=True)
    dense = np.stack([scipy.sparse.coo_array(each).toarray() for each in matrices])
    return sla.as_sparse(dense.astype(dtype)), np.stack(b).astype(dtype)


def assert_all_accurate(A, b, method):
    assert_accurate(*solve(A, b, method, columns=False), exact_solutions(A, b))


def neumann(side):
    line = scipy.sparse.csr_array(path_laplacian(side))
    return scipy.sparse.kronsum(line, line)


@each_case(name=LEAST_SQUARES, dtype=REAL)
def test_columns_of_different_sizes(form, name, dtype):
    s = 1e5 if dtype == "float32" else 1e11
    A, b = np.c_[np.ones(3), s * np.arange(1, 4)].astype(dtype), np.array([3, 4, 5], dtype)
    x, info = solve(A, b, krylov(name, form))
    assert info.ok
    np.testing.assert_allclose(x, [2, 1 / s], rtol=TARGET[np.finfo(dtype).bits])


def test_a_line_through_years():
    years = np.arange(1990, 2025, dtype="float32")
    x = sla.solve(np.c_[np.ones_like(years), years], 2 * years - 3600)
    np.testing.assert_allclose(x, [-3600, 2], rtol=1e-4)


def penalised(dtype):
    is_held = np.arange(400) < 20
    penalties = [1e4, 1e8] if dtype == "float32" else [1e12, 1e30]
    return batch_of(
        [(grid(20) + np.diag(p * is_held), np.where(is_held, p, 1)) for p in penalties], dtype
    )


@each_case(name=SQUARE + LEAST_SQUARES, dtype=REAL)
def test_penalty_rows(form, name, dtype):
    assert_all_accurate(*penalised(dtype), krylov(name, form))


@each_case(name=SQUARE, dtype=REAL)
def test_penalty_rows_do_not_satisfy_a_tolerance_alone(form, name, dtype):
    (A, b), rtol = penalised(dtype), 1e-5 if dtype == "float32" else 1e-10
    x, info = solve(A, b, krylov(name, form, rtol=rtol), columns=False)
    assert info.ok.all()
    assert distance(x, exact_solutions(A, b)).max() < 100 * rtol


@pytest.mark.parametrize("dtype", REAL)
def test_penalty_rows_by_multigrid_and_by_spsolve(dtype):
    A, b = penalised(dtype)
    assert_all_accurate(A, b, sla.CG(preconditioner="amg"))
    x = sla.spsolve(A.values[1], A.pattern.row, A.pattern.col, A.shape, b[1])
    assert distance(np.asarray(x), exact_solutions(A, b)[1]) <= TARGET[np.finfo(dtype).bits]


@pytest.mark.parametrize("name", SQUARE)
def test_the_penalties_of_a_finite_element_library(name):
    basis = skfem.Basis(skfem.MeshTri().refined(4), skfem.ElementTriP1())
    stiffness, load = laplace.assemble(basis), unit_load.assemble(basis)
    system = skfem.penalize(stiffness, load, x=basis.doflocs[0], D=basis.get_dofs())
    assert_all_accurate(*batch_of([system], "float64"), krylov(name))


@each_case(name=SQUARE, dtype=REAL)
def test_identity_rows_beside_small_ones(form, name, dtype):
    A = ((1e-6 if dtype == "float32" else 1e-14) * tridiagonal(50)).astype(dtype)
    A[[0, -1]] = np.eye(50)[[0, -1]]
    x, info = solve(A, np.eye(50, dtype=dtype)[0], krylov(name, form))
    assert_accurate(x, info, np.linspace(1, 0, 50))


@each_case(name=["gmres", "bicgstab"])
def test_each_of_two_fields_is_accurate(form, name):
    mesh = grid(20).toarray()
    A = scipy.linalg.block_diag(2e11 * (mesh + np.eye(400)), 50 * mesh).astype("float32")
    b = np.repeat([1e8, 100], 400).astype("float32")
    x, info = solve(A, b, krylov(name, form))
    assert info.ok
    assert distance(x.reshape(2, -1), dense_solve(A, b).reshape(2, -1)).max() <= 1e-4


@each_case(name=["gmres", "bicgstab"])
def test_the_gradient_of_two_fields(form, name):
    mesh = grid(20).toarray()
    A = scipy.linalg.block_diag(1e7 * (mesh + 4 * np.eye(400)), mesh).astype("float32")
    weights = np.repeat([1e7, 1], 400).astype("float32")
    gradient = jax.grad(lambda b: weights @ sla.solve(A, b, krylov(name, form)))(weights)
    expected = dense_solve(A.T, weights)
    assert distance(np.reshape(gradient, (2, -1)), expected.reshape(2, -1)).max() <= 1e-4


def layered(contrast, side=32):
    """Finite volumes with four upright layers, held at 1 on the left and at 0 on the right."""
    k = np.where(np.arange(side) * 4 // side % 2, contrast, 1.0)
    faces = np.r_[2 * k[0], 2 / (1 / k[:-1] + 1 / k[1:]), 2 * k[-1]]
    across = np.diag(faces[:-1] + faces[1:]) - np.diag(faces[1:-1], 1) - np.diag(faces[1:-1], -1)
    matrix = np.kron(np.eye(side), across) + np.kron(path_laplacian(side), np.diag(k))
    return matrix, np.tile(faces[0] * np.eye(side)[0], side)


@each_case(name=SQUARE, dtype=REAL)
def test_a_layered_conductor(form, name, dtype):
    bits = np.finfo(dtype).bits
    A, b = batch_of(map(layered, [1e-2, 1e-4] if bits == 32 else [1e-6, 1e-10]), dtype)
    x, pull_back, info = jax.vjp(
        lambda b: sla.solve(A, b, krylov(name, form), return_info=True, columns=False),
        b,
        has_aux=True,
    )
    ones = np.ones_like(b)
    # Restarts make GMRES forget the slow mode. In float32 the second system's condition number is
    # near 1 / eps, where only the symmetric methods are sure to converge.
    solvable = {"gmres": 0, "bicgstab": 1 if bits == 32 else 2}.get(name, 2)
    assert info.ok[:solvable].all()
    for found, exact in (x, exact_solutions(A, b)), (pull_back(ones)[0], exact_solutions(A, ones)):
        found = np.asarray(found)
        assert (np.isnan(found).all(-1) | (distance(found, exact) <= WORST[bits])).all()


@each_form
def test_small_steps_from_warm_starts_add_up(form):
    matrix = scipy.sparse.eye_array(400) + neumann(20) / 64
    A, wave = sla.as_sparse(matrix.astype("float32")), np.cos(np.pi * (np.arange(20) + 0.5) / 20)

    def step(_, u):
        return sla.solve(A, u, krylov("cg", form), x0=u)

    u = jax.lax.fori_loop(0, 5000, step, np.tile(300 + 5 * wave, 20).astype("float32"))
    amplitude = 5 / (1 + (2 - 2 * np.cos(np.pi / 20)) / 64) ** 5000
    np.testing.assert_allclose(u, np.tile(300 + amplitude * wave, 20), atol=0.02)


@each_case(name=SQUARE)
def test_b_just_outside_the_range_is_not_ok(form, name):
    b = np.cos(np.pi * (np.arange(200) + 0.5) / 200) + np.array([[1e-3], [0]])
    A, b = path_laplacian(200).astype("float32"), b.astype("float32")
    assert solve(A, b, krylov(name, form), columns=False)[1].ok.tolist() == [False, True]


def floating(kind):
    """A singular matrix from a mesh with no boundary held."""
    if kind == "grid":
        return neumann(24).toarray()
    mesh = skfem.MeshTri().refined(3)
    if kind == "quadratic":
        return laplace.assemble(skfem.Basis(mesh, skfem.ElementTriP2())).toarray()
    basis = skfem.Basis(mesh, skfem.ElementVector(skfem.ElementTriP1()))
    return linear_elasticity(1, 1).assemble(basis).toarray()


def assert_solves_in_the_range(dense, method, dtype):
    values, vectors = np.linalg.eigh(dense)
    values, vectors = values[values > 1e-10], vectors[:, values > 1e-10]
    loads = normal(np.random.default_rng(0), (4, len(values)))
    # The eigenvectors stray from the range by tens of eps, and a product with the matrix does not.
    b = (loads / values @ vectors.T).astype(np.longdouble) @ dense
    x, info = solve(dense.astype(dtype), b.astype(dtype), method, columns=False)
    assert info.ok.all()
    assert distance(x @ vectors, loads / values).max() <= TARGET[np.finfo(dtype).bits]


@each_case(name=SQUARE, kind=["elastic", "quadratic", "grid"], dtype=REAL)
def test_a_singular_system_with_b_in_its_range(form, name, kind, dtype):
    assert_solves_in_the_range(floating(kind), krylov(name, form), dtype)


@each_case(dtype=REAL)
def test_multigrid_on_a_singular_system(form, dtype):
    assert_solves_in_the_range(floating("grid"), krylov("cg", form, preconditioner="amg"), dtype)


@each_case(name=SQUARE, dtype=REAL)
def test_separate_floating_parts_are_solved(form, name, dtype):
    parts = scipy.linalg.block_diag(neumann(12).toarray(), 0.3 * neumann(17).toarray())
    assert_solves_in_the_range(parts, krylov(name, form), dtype)


@each_case(dtype=REAL)
def test_enclosed_stokes_flow(form, dtype):
    """Taylor-Hood elements, with no pressure held."""
    velocity = skfem.Basis(skfem.MeshTri().refined(3), skfem.ElementVector(skfem.ElementTriP2()))
    coupling = divergence.assemble(velocity, velocity.with_element(skfem.ElementTriP1()))
    free = velocity.complement_dofs(velocity.get_dofs())
    viscous, coupling = vector_laplace.assemble(velocity)[free][:, free], coupling[:, free]
    A = scipy.sparse.block_array([[viscous, coupling.T], [coupling, None]]).astype(dtype)
    b = np.r_[free % 2 * velocity.doflocs[0, free], np.zeros(coupling.shape[0])].astype(dtype)
    x, info = solve(A, b, krylov("minres", form))
    assert info.ok
    exact = dense_solve(A.toarray()[:-1, :-1], b[:-1])
    assert distance(x[: len(free)], exact[: len(free)]) <= WORST[np.finfo(dtype).bits]


@each_case(preconditioner=["jacobi", "ic0"])
def test_two_communities_with_one_bridge(form, preconditioner):
    """The solution is so large that rounding soon takes CG's residual out of the range."""
    rng = np.random.default_rng(0)
    edges = scipy.linalg.block_diag(*np.triu(rng.random((2, 500, 500)) < 0.1, 1)).astype("float32")
    edges[0, -1] = 1
    A = scipy.sparse.csgraph.laplacian(edges + edges.T)
    b = (np.eye(8, 1000, 1) - np.eye(8, 1000, 900)).astype("float32")
    x, info = solve(A, b, krylov("cg", form, preconditioner=preconditioner), columns=False)
    assert info.ok.all()
    assert distance(x[:, :-1] - x[:, -1:], dense_solve(A[:-1, :-1], b[:, :-1])).max() <= TARGET[32]


@each_case(name=SQUARE, dtype=REAL)
def test_a_floating_mesh_hides_no_wall(form, name, dtype):
    """The flow through the wall is below rounding level, but the step across it is not."""
    side, bits = 48, np.finfo(dtype).bits
    slope = scipy.sparse.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(side - 1, side))
    eye = scipy.sparse.eye_array(side)
    edges = scipy.sparse.vstack([scipy.sparse.kron(slope, eye), scipy.sparse.kron(eye, slope)])
    is_left = np.arange(side**2) % side < side // 2
    exponents, step = ([10, 12, 14], 2.0**-5) if bits == 32 else ([36, 40, 42], 2.0**-10)
    exact = step * is_left + (np.arange(side**2) == 5 * side + 3)
    for exponent in exponents:
        conductance = np.where(edges @ is_left, 2.0**-exponent, 1)
        A = edges.T @ scipy.sparse.diags_array(conductance) @ edges
        b = edges.T @ (conductance * (edges @ exact))
        x, info = solve(A.astype(dtype), b.astype(dtype), krylov(name, form))
        assert info.ok or name != "cg"
        assert not info.ok or np.ptp(x - exact) / 2 <= WORST[bits]


@each_form
def test_singular_values_that_fall_past_rounding_without_a_gap(form):
    """As in an ill-posed problem. The last one passes for zero, and must not hide those before."""
    rng, count, n = np.random.default_rng(0), 512, 16
    u, v = np.linalg.qr(rng.normal(size=(2, count, n, n)))[0]
    dense = u * np.geomspace(1, 3e-8, n) @ v
    b = (dense @ rng.normal(size=(count, n, 1)))[..., 0]
    systems = Systems(Matrices.full(dense), b, b, *np.ones((2, count, n))).astype("float32")
    A = sla.as_sparse(systems.A.dense().astype("float32"))
    x, info = map(jax.device_get, solve(A, systems.b, krylov("gmres", form), columns=False))
    nearest = Square(systems).answers(x, x, any_solution=True).x
    assert not (info.ok & (distance(x, nearest) > WORST[32])).any()


@each_form
def test_a_light_row_does_not_hide_the_error_of_a_gradient(form):
    """Its solve has the wide transpose, whose rounding leaves a part in the null space."""
    rng = np.random.default_rng(0)
    left, right = (np.linalg.qr(rng.normal(size=(32, m, 8)))[0] for m in (24, 8))
    least = np.geomspace(1e-6, 1e-14, 32)
    dense = left * least[:, None, None] ** np.linspace(0, 1, 8) @ right
    dense[:, 0] *= 1e-8
    A, b, cotangent = sla.as_sparse(dense), dense.sum(-1), rng.normal(size=(32, 8))

    @jax.jit
    def gradient(b):
        return jax.vjp(lambda b: sla.solve(A, b, krylov("lsmr", form)), b)[1](cotangent)[0]

    ones = np.ones((32, 24)), np.ones((32, 8))
    expected = LeastSquares(Systems(Matrices.full(dense), b, cotangent, *ones), False)
    found = np.asarray(gradient(b))
    assert np.isfinite(found[least > 1e-9]).all()
    assert (distance(found, expected.answers(found, found, False).by_b) <= WORST[64]).all()


@each_case(name=LEAST_SQUARES)
def test_a_normal_residual_that_underflows_is_not_zero(form, name):
    A, b = grid(5).astype("float32"), np.full(25, 1e30, "float32")
    x, info = solve(A, b, krylov(name, form, damp=1e30))
    assert not info.ok or distance(1e30 * x, A @ np.ones(25)) <= WORST[32]


@each_case(name=["cg", "gmres"], dtype=REAL)
def test_duplicates_are_added_without_loss(form, name, dtype):
    assert_all_accurate(*weakly_held_graph(dtype), krylov(name, form))


@each_form
def test_a_million_duplicates(form):
    zeros = np.zeros(10**6, int)
    A = sla.SparseMatrix(sla.Pattern(zeros, zeros, (1, 1)), np.full(10**6, 0.1, "float32"))
    np.testing.assert_allclose(solve(A, np.float32([1e5]), krylov("cg", form))[0], 1, rtol=1e-6)


@each_form
def test_the_gradient_of_cg_with_an_identity_row(form):
    A, b = tridiagonal(20), np.r_[0, np.ones(19)]
    A[0] = np.eye(20)[0]
    gradient = jax.grad(lambda s: b @ sla.solve(s * A, b, krylov("cg", form)))(1.0)
    np.testing.assert_allclose(gradient, -665, rtol=1e-7)


def signed_meshes(conductivities, rng, side=6):
    """Exactly singular Laplacians, and their null vectors, whose signs hide the diffusion."""
    is_face = np.triu(neumann(side).toarray() < 0)
    faces = is_face * rng.integers(1, 5, (*conductivities.shape, side**2))
    faces = faces * np.minimum(conductivities[:, None], conductivities[..., None])
    faces += faces.mT
    signs = rng.choice([-1.0, 1], conductivities.shape)
    laplacians = faces.sum(-1, keepdims=True) * np.eye(side**2) - faces
    return laplacians * signs[:, None] * signs[..., None], signs


@each_form
def test_running_far_along_a_null_vector_does_not_bring_b_into_the_range(form):
    """At 1e10 times its size, `x` leaves a residual that even twice the precision rounds to 0."""
    rng = np.random.default_rng(0)
    dense, null = signed_meshes(np.ones((2000, 36)), rng)
    b = np.einsum("bij,bj->bi", dense, rng.standard_normal(null.shape))
    b += 10 ** rng.uniform(-5, -4, (2000, 1)) * abs(b).max(-1, keepdims=True) * null
    A = sla.as_sparse(np.float32(dense))
    assert not solve(A, np.float32(b), krylov("bicgstab", form), columns=False)[1].ok.any()


@each_form
def test_a_search_that_stalls_on_a_weak_mode_proves_nothing(form):
    """On barely grounded layers, restarts make GMRES stall just below rounding level."""
    rng, count = np.random.default_rng(1), 600
    contrasts = 2.0 ** rng.integers(18, 25, count)
    layers = contrasts[:, None] ** rng.integers(0, 2, (count, 6))
    dense, _ = signed_meshes(np.repeat(layers, 6, 1), rng)
    grounds = dense[:, 0, 0] / contrasts
    dense[:, 0, 0] += grounds
    b = np.einsum("bij,bj->bi", dense, rng.standard_normal((count, 36)))
    # Every entry of the inverse is about 1 / ground, which gives the condition number.
    is_regular = abs(dense).sum((1, 2)) / grounds < 0.25 / np.finfo(float).eps
    A, b = sla.as_sparse(dense[is_regular]), b[is_regular]
    x, info = solve(A, b, krylov("gmres", form), columns=False)
    assert info.ok.mean() > 0.1
    assert (distance(x, exact_solutions(A, b)) <= np.minimum(10 * info.error, 1e-4))[info.ok].all()


@pytest.mark.parametrize(
    ("form", "side", "shift"),
    [
        ("auto", 60, 1),
        pytest.param("xla", 60, 1, marks=pytest.mark.slow),
        pytest.param("auto", 500, 0.3, marks=pytest.mark.slow),
    ],
)
def test_a_stall_ends_gmres(form, side, shift):
    matrix = (grid(side) - shift * scipy.sparse.eye_array(side**2)).tocsr()
    _, info = solve(matrix, np.ones(side**2), krylov("gmres", form))
    assert info.status == Status.BREAKDOWN
    assert info.iterations < 10_000


def test_an_arrow_matrix_is_solved_or_given_up_early():
    n = 40_000
    rest, first = np.arange(1, n), np.zeros(n - 1, int)
    pattern = sla.Pattern(np.r_[:n, rest, first], np.r_[:n, first, rest], (n, n))
    rng = np.random.default_rng(0)
    A = sla.SparseMatrix(pattern, np.r_[2 + rng.random(n), rng.standard_normal(2 * n - 2)])
    assert solve(A, np.ones(n), sla.GMRES(preconditioner="ilu0"))[1].iterations < 5_000
