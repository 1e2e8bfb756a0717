"""Smoothed aggregation: its two forms, its symmetry, and the iterations that it leaves."""

import functools
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
from hypothesis import given
from hypothesis import strategies as st

import jax_sla as sla
from benchmarks import problems
from jax_sla._preconditioners.hierarchy import hierarchy_of
from tests.krylov.support import each_form, each_square, krylov, solve, tight
from tests.support import assert_close, each_dtype, grid, normal, solver_on, solvers, tridiagonal


def drawn(problem, batch=(), seed=0):
    values, b = problem.draw(np.random.default_rng(seed), int(np.prod(batch)))
    pattern = sla.Pattern(problem.row, problem.col, (problem.n, problem.n))
    return sla.SparseMatrix(pattern, values.reshape(*batch, -1)), b.reshape(*batch, -1)


def steps(A, b, preconditioner="amg"):
    x, info = solve(A, b, sla.CG(rtol=1e-8, preconditioner=preconditioner))
    assert np.linalg.norm(A.to_scipy() @ x - b) <= 1e-8 * np.linalg.norm(b)
    return int(info.iterations)


@each_square
@each_dtype
def test_a_batch_against_scipy(name, dtype):
    A, b = drawn(problems.grid(19, 23, upwind=1 if name in ("cg", "minres") else 2), (9,))
    values = np.asarray(A.values)
    if np.dtype(dtype).kind == "c":  # Hermitian, if it was symmetric
        values = values * np.exp(0.05j * np.sign(A.pattern.row - A.pattern.col))
    A, b = sla.SparseMatrix(A.pattern, values.astype(dtype)), b.astype(dtype)
    x, info = solve(A, b, krylov(name, preconditioner="amg"))
    assert info.ok.all()
    assert info.iterations.max() < 25
    for member, c, found in zip(np.asarray(A.values), b, x, strict=True):
        matrix = sla.SparseMatrix(A.pattern, member).to_scipy().tocsc().astype(complex)
        wanted = scipy.sparse.linalg.spsolve(matrix, c)
        error = abs(found - wanted).max() / abs(wanted).max()
        assert error < (1e-4 if np.finfo(dtype).bits == 32 else 1e-9)


@pytest.mark.parametrize(
    ("problem", "dtype", "shows_values"),
    [
        (problems.grid(21, 22, upwind=2), "complex128", False),
        pytest.param(problems.grid(12, 22, contrast=100), "float64", True, marks=pytest.mark.slow),
        pytest.param(problems.elastic_cube(4), "float64", True, marks=pytest.mark.slow),
    ],
)
def test_both_forms_are_the_same_map(problem, dtype, shows_values):
    A, b = drawn(problem, (2,))
    amg = sla.AMG(A.values[0] if shows_values else None, near_null_space=problem.near_null_space)
    A = sla.SparseMatrix(
        A.pattern, A.values + 0.01 * normal(np.random.default_rng(0), A.values.shape, dtype)
    )

    def first_steps(A, form):
        F = sla.factor(A, krylov("gmres", form, maxiter=1, preconditioner=amg))
        return [jax.tree.leaves(F)[1], *(G.solve(b, on_failure="keep") for G in (F, F.T))]

    fused, plain = (jax.jit(first_steps, static_argnums=1)(A, form) for form in ("auto", "xla"))
    assert_close(fused, plain, 1e4)


def cycle_in_one_step(F, n):
    """M, up to a factor. One step gives a multiple of `M b`; the sum of the columns sizes them."""
    columns = np.asarray(F.solve(np.eye(n), on_failure="keep"))
    whole = np.asarray(F.solve(np.ones(n), on_failure="keep"))
    return columns * np.linalg.solve(columns, whole)


@pytest.mark.parametrize(
    "problem", [problems.grid(21, 22), problems.mesh(300), problems.elastic_cube(4)]
)
def test_the_cycle_is_symmetric_and_near_the_inverse(problem):
    A, _ = drawn(problem)
    dense, amg = np.asarray(A.todense()), sla.AMG(A.values, near_null_space=problem.near_null_space)
    M = cycle_in_one_step(sla.factor(A, sla.CG(maxiter=1, preconditioner=amg)), problem.n)
    np.testing.assert_allclose(M, M.T, atol=1e-9 * abs(M).max())
    spectrum = np.linalg.eigvals(M @ dense).real
    assert 0 < spectrum.max() < 5 * spectrum.min()


def test_the_transposed_cycle_is_the_transpose():
    A, _ = drawn(problems.grid(21, 22, upwind=3))
    F = sla.factor(A, sla.GMRES(maxiter=1, preconditioner="amg"))
    M, transposed = (cycle_in_one_step(G, A.shape[0]) for G in (F, F.T))
    np.testing.assert_allclose(M / M[0, 0], transposed.T / transposed[0, 0], atol=1e-9)


@pytest.mark.parametrize("dims", [(30, 30), (300, 300), (10, 10, 10), (40, 40, 40)])
def test_iterations_do_not_grow_with_the_mesh(dims):
    assert steps(*drawn(problems.grid(*dims))) <= 12


def test_typical_values_reveal_jumps():
    problem = problems.grid(150, 150, contrast=1e4)
    (A, b), (typical, _) = drawn(problem), drawn(problem, seed=1)
    assert steps(A, b, sla.AMG(typical.values)) < min(30, steps(A, b) / 3)


def test_typical_values_reveal_anisotropy():
    line = scipy.sparse.csr_array(tridiagonal(80))
    A = sla.as_sparse(scipy.sparse.kronsum(line, 1e-3 * line))
    assert steps(A, np.ones(6400), sla.AMG(A.values)) < min(12, steps(A, np.ones(6400)) / 3)


def test_rigid_motions_serve_elasticity():
    problem = problems.elastic_cube(10)
    A, b = drawn(problem)
    rigid = problem.near_null_space
    assert steps(A, b, sla.AMG(near_null_space=rigid)) < min(18, steps(A, b) / 2)
    assert steps(A, b, sla.AMG(near_null_space=np.c_[rigid, 1e9 * rigid, 0 * rigid])) < 18


@each_form
def test_gradients_under_vmap(form):
    A, b = drawn(problems.grid(9, 11, upwind=2), (3,))
    method = tight("bicgstab", form, preconditioner="amg", maxiter=25)

    def gradient(solver):
        return jax.jit(jax.vmap(jax.grad(lambda *both: jnp.sin(solver(*both)).sum(), (0, 1))))

    ours = gradient(solver_on(A.pattern, method))
    assert_close(ours(A.values, b), gradient(solvers(A.pattern)[1])(A.values, b), 2000)


@pytest.mark.parametrize("scale", [1e-200, 0.51, 1.99, 3e150])
def test_an_earlier_set_up_serves_any_multiple(scale):
    A, b = drawn(problems.grid(30, 30))
    assert abs(steps(scale * A, b, sla.factor(A, sla.CG(preconditioner="amg"))) - steps(A, b)) <= 1


def test_a_bad_member_spoils_only_itself():
    A, b = drawn(problems.grid(20, 20), (9,))
    values = A.values.at[2, 7].set(np.nan).at[5].set(0)
    method = sla.CG(preconditioner="amg")
    x, info = solve(sla.SparseMatrix(A.pattern, values), b, method)
    assert np.flatnonzero(~info.ok).tolist() == [2, 5]
    assert_close(x[info.ok], solve(A, b, method)[0][info.ok])


@given(st.integers(0, 2**16), st.sampled_from([0, 1, 65, 300]), st.sampled_from([0, 1, 4]))
def test_any_pattern_any_values_and_any_vectors(seed, n, degree):
    """With duplicates, stored zeros, lone unknowns, and hints that have nothing to do with A."""
    rng = np.random.default_rng(seed)
    i, j = rng.integers(max(n, 1), size=(2, degree * n))
    w = rng.uniform(size=len(i)) * rng.integers(2, size=len(i))
    pattern = sla.Pattern(np.r_[:n, i, j, i, j], np.r_[:n, i, j, j, i], (n, n))
    A = sla.SparseMatrix(pattern, np.r_[np.full(n, 0.1), w, w, -w, -w])
    values = [None, A.values, rng.integers(-1, 2, pattern.nnz)][seed % 3]
    vectors = [None, rng.integers(-1, 2, (n, 1)), rng.standard_normal((n, 3))][seed // 3 % 3]
    b = rng.standard_normal(n)
    x, info = solve(A, b, sla.CG(preconditioner=sla.AMG(values, near_null_space=vectors)))
    assert info.ok
    np.testing.assert_allclose(x, np.linalg.solve(A.todense(), b), atol=1e-7)


def test_equal_options_are_equal():
    first, second, other = (sla.AMG(np.full(3, value)) for value in (1, 1.0, 2))
    assert first == second != other
    assert hash(sla.CG(preconditioner=first)) == hash(sla.CG(preconditioner=second))
    assert repr(first) == "AMG(values=<[3]>, strength=0.1)"


def floating(*dims):
    """The Laplacian with no boundary held, and a right-hand side in its range."""
    matrix = functools.reduce(
        scipy.sparse.kronsum, (scipy.sparse.csr_array(tridiagonal(n)) for n in dims)
    )
    b = normal(np.random.default_rng(0), matrix.shape[0])
    return matrix - scipy.sparse.diags_array(matrix.sum(1)), b - b.mean()


@pytest.mark.parametrize("dims", [(50, 50), (100, 100), (200, 200), (20, 20, 20), (30, 30, 30)])
def test_a_consistent_singular_system(dims):
    matrix, b = floating(*dims)
    A = sla.as_sparse(matrix)
    assert max(steps(A, b), steps(A, b, sla.AMG(A.values))) <= 14
    single = sla.as_sparse(matrix.astype("float32")), b.astype("float32")
    assert solve(*single, sla.CG(rtol=1e-4, maxiter=14, preconditioner="amg"))[1].ok


@pytest.mark.parametrize("shows_values", [False, True])
def test_a_full_row_leaves_the_hierarchy_as_it_was(shows_values):
    matrix, b = floating(150, 150)
    spokes = np.full((1, len(b)), -1e-5)
    shifted = matrix + 1e-5 * scipy.sparse.eye_array(len(b))
    A = sla.as_sparse(scipy.sparse.block_array([[shifted, spokes.T], [spokes, np.ones((1, 1))]]))
    amg = sla.AMG(A.values if shows_values else None)
    assert steps(A, np.r_[b, 1], amg) <= 14
    if shows_values:  # the full row makes no work in plain JAX either
        method = sla.CG(rtol=1e-8, maxiter=14, preconditioner=amg, implementation="xla")
        assert solve(A, np.r_[b, 1], method)[1].ok


def test_an_indefinite_cycle_ends_minres():
    A, b = sla.as_sparse(-grid(100)), normal(np.random.default_rng(5), 10_000)
    assert (
        solve(A, b, sla.MINRES(maxiter=5, preconditioner="amg"))[1].status == sla.Status.BREAKDOWN
    )


def test_only_the_newest_hierarchies_are_kept():
    A = sla.as_sparse(grid(12))
    made = [weakref.ref(hierarchy_of(A.pattern, sla.AMG(k * A.values))) for k in range(1, 6)]
    assert [each() is None for each in made] == [True, True, False, False, False]
    assert hierarchy_of(A.pattern, sla.AMG(5 * A.values)) is made[-1]()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"values": np.ones(3)}, ValueError, "3 values, but A has 64"),
        ({"values": np.ones((2, 64))}, ValueError, r"\[nnz\]"),
        ({"values": np.full(64, np.nan)}, ValueError, "finite"),
        ({"values": grid(4)}, TypeError, "pass A.values"),
        ({"values": sla.as_sparse(grid(4))}, TypeError, "pass A.values"),
        ({"near_null_space": np.ones(16)}, ValueError, r"\[n, k\]"),
        ({"near_null_space": np.ones((15, 2))}, ValueError, r"\[16, k\]"),
        ({"near_null_space": np.ones((16, 0))}, ValueError, "one or more real"),
        ({"near_null_space": np.ones((16, 1), complex)}, ValueError, "one or more real"),
        ({"values": np.ones(64), "strength": 2}, ValueError, "from 0 to 1"),
        ({"strength": 0.5}, ValueError, "needs values"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        sla.solve(grid(4), np.ones(16), sla.CG(preconditioner=sla.AMG(**options)))


def test_the_structure_cannot_be_traced():
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(lambda values: sla.AMG(values))(np.ones(3))
