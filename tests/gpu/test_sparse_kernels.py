"""What is particular to our sparse kernels. `--sparse-on` runs every other sparse test on them."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg
from hypothesis import given, settings
from hypothesis import strategies as st

import jax_sla as sla
from jax_sla import Status
from jax_sla._native.backends import default_platform
from tests.accuracy import assert_accurate_both_ways, ill_conditioned, weakly_held_graph
from tests.gpu.support import RUN_ERRORS, calls_of, on_cpu, sparse_kernel
from tests.krylov.support import KRYLOV, relative_residual, system_for
from tests.pairs import each_value
from tests.support import (
    DTYPES,
    METHODS,
    adjoint,
    assert_close,
    backward_error,
    custom_calls,
    dense_solve,
    dominant,
    grid,
    needs_pivoting,
    normal,
    scrambled,
    solve_with_adjoint,
    system,
)

pytestmark = pytest.mark.usefixtures("vendor")


def on_grid(side, method="lu", dtype="float64", batch=3):
    rng = np.random.default_rng(0)
    dense = dominant(rng, grid(side).toarray() != 0, method, dtype, (batch,))
    return sla.as_sparse(dense), dense, normal(rng, (batch, side**2), dtype)


@settings(max_examples=6)
@given(
    st.integers(0, 2**32 - 1),
    st.integers(1, 80),
    st.sampled_from([0, 0.03, 0.1, 1]),
    st.sampled_from(list(METHODS)),
    st.sampled_from(DTYPES),
    st.sampled_from([1, 3, 19]),
)
def test_the_factor_is_exact_without_refinement(seed, n, density, method, dtype, batch):
    rng = np.random.default_rng(seed)
    dense = dominant(rng, rng.random((n, n)) < density, method, dtype, (batch,))
    A, b, kernel = scrambled(rng, dense), normal(rng, (batch, n), dtype), sparse_kernel(method)
    solves = solve_with_adjoint(A, b, kernel)
    for matrix, (x, info) in zip([dense, adjoint(dense)], solves, strict=True):
        assert_close(x, dense_solve(matrix, b))
        assert not info.pivoted.any()
        assert info.iterations.max() <= 1


@each_value(method=METHODS, dtype=["float32", "complex128"])
def test_a_factor_is_the_one_that_the_cpu_makes(method, dtype):
    # Any CPU takes so many in lanes. One at a time, it would store the estimates of another probe.
    A, dense, b = on_grid(9, method, dtype, batch=31)
    ours = sla.factor(A, sparse_kernel(method))
    with on_cpu():
        theirs = sla.factor(jax.device_get(A), sparse_kernel(method))
        x, info = jax.device_get(ours).solve(b, return_info=True)
    assert_close(jax.tree.leaves(ours)[:2], jax.tree.leaves(theirs)[:2], epsilons=20)
    np.testing.assert_array_equal(jax.tree.leaves(ours)[2], jax.tree.leaves(theirs)[2])
    assert_close(x, dense_solve(dense, b))
    assert not info.pivoted.any()


@each_value(method=["lu", "cholesky", "ldl"], dtype=["float32", "float64", "complex64"])
@pytest.mark.many_barriers
def test_ill_conditioned_systems_are_refined_to_the_target(method, dtype):
    A, b, units = ill_conditioned(method, dtype, count=12)
    assert_accurate_both_ways(A, b, sparse_kernel(method), units)


def test_the_stored_system_has_the_exact_sums_of_duplicates():
    assert_accurate_both_ways(*weakly_held_graph("float32"), sparse_kernel("lu"))


def test_results_do_not_depend_on_the_lanes_or_the_neighbours():
    A, _, b = on_grid(6, batch=37)
    values = np.array(A.values)
    values[1::3], values[2::3] = 0, np.nan
    x, info = sla.solve(sla.SparseMatrix(A.pattern, values), b, return_info=True)
    assert info.status[:3].tolist() == [Status.SUCCESS, Status.SINGULAR, Status.NON_FINITE]
    for k in (0, 18, 36):
        np.testing.assert_array_equal(x[k], sla.solve(sla.SparseMatrix(A.pattern, values[k]), b[k]))


@pytest.mark.parametrize("method", ["cholesky", "lu", "cg", "gmres"])
@pytest.mark.many_barriers
def test_a_system_that_outgrows_shared_memory(method):
    matrix = (grid(70) + 4 * scipy.sparse.eye_array(70**2)).tocsr()
    A, scales = sla.as_sparse(matrix), np.arange(1.0, 10)[:, None]
    b = normal(np.random.default_rng(0), (9, 70**2))
    x, info = sla.solve(sla.SparseMatrix(A.pattern, scales * A.values), b, method, return_info=True)
    assert not info.pivoted.any()
    np.testing.assert_allclose(x * scales, scipy.sparse.linalg.spsolve(matrix, b.T).T, atol=1e-9)


@each_value(name=KRYLOV, dtype=DTYPES)
def test_each_recurrence_runs_as_on_the_cpu(vendor, name, dtype):
    A, b = system_for(name, dtype, batch=(5,), n=23)
    preconditioner = sla.BlockJacobi(3) if name in ("cg", "gmres") else "jacobi"
    method = KRYLOV[name][0](preconditioner=preconditioner)

    def solve(A, b):
        return sla.factor(A, method).T.solve(b, x0=b / 9, return_info=True)

    assert f"jax_sla_{vendor}_krylov_solve" in custom_calls(solve, A, b)
    x, info = jax.jit(solve)(A, b)
    with on_cpu():
        _, expected = solve(*jax.device_get((A, b)))
    assert info.ok.all()
    assert_close(
        x, dense_solve(A.T.todense(), b), 2e-4 / np.finfo("f4").eps if x.real.itemsize == 4 else 1e7
    )
    np.testing.assert_allclose(info.iterations, expected.iterations, atol=2)
    residual = relative_residual(A.T.todense(), np.asarray(x), b)
    np.testing.assert_allclose(info.residual, residual, rtol=0.1, atol=4 * np.finfo(dtype).eps)


@each_value(method=["lu", "gmres"], batch=[(2, 1, 3, 1), (1, 2, 1, 3), (1, 1, 1, 1), (2, 2, 1, 1)])
def test_matrices_shared_along_any_axes(method, batch):
    A, _ = system(batch=batch)
    b = normal(np.random.default_rng(1), (2, 2, 3, 3, 7))
    np.testing.assert_allclose(sla.solve(A, b, method), dense_solve(A.todense(), b), atol=1e-9)


def test_many_right_hand_sides_factor_once(vendor):
    A, b = system()
    calls = custom_calls(jax.vmap(sla.solve, (None, 0)), A, jnp.stack([b] * 9))
    assert calls == [f"jax_sla_{vendor}_direct_{step}" for step in ("factor", "solve")]


@each_value(dtype=DTYPES, transpose=[False, True, True])
def test_pivoting_inside_a_narrow_band(dtype, transpose):
    blocks = scipy.linalg.block_diag(*[needs_pivoting(dtype, 12, 1)] * 9)
    order = np.random.default_rng(0).permutation(len(blocks))
    hard = (blocks + np.eye(len(blocks), k=2) / 4).astype(dtype)[order][:, order]
    dense = np.stack([hard, np.eye(len(hard), dtype=dtype), hard * (np.arange(len(hard)) > 0)])
    b = normal(np.random.default_rng(1), (3, len(hard)), dtype)
    F = sla.factor(dense)
    x, info = (F.T if transpose else F).solve(b, return_info=True)
    assert info.pivoted.tolist() == [True, False, True]
    assert info.status.tolist() == [Status.SUCCESS, Status.SUCCESS, Status.SINGULAR]
    matrices = dense.swapaxes(1, 2) if transpose else dense
    assert backward_error(matrices[:2], x[:2], b[:2]) < 4 * np.finfo(dtype).eps


def test_subnormal_numbers_count_as_zero():
    """A GPU has them, but with too few digits for any check."""
    x, info = sla.solve(np.float32([[1e20]]), np.float32([2e-25]), return_info=True)
    assert (x, info.residual) == (0, 1)
    dense = np.float32([[1e-40, 1], [1, 1]])
    assert_close(sla.solve(sla.as_sparse(dense), np.float32([1, 2]), "gmres"), np.ones(2))


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.many_barriers
def test_a_constraint_on_all_unknowns_stays_out_of_the_band(transpose):
    n = 6000
    weights = np.random.default_rng(0).uniform(0.5, 2, (3, n))
    links = scipy.sparse.diags_array([weights[0, 1:], weights[1, 3:]], offsets=[1, -3])
    neumann = scipy.sparse.diags_array(links.sum(1)) - links
    bordered = scipy.sparse.block_array([[neumann, weights[2:].T], [np.ones((1, n)), None]])
    matrix = scipy.sparse.block_diag([needs_pivoting(n=6, spare=0), bordered], "csr")
    b, F = np.sin(np.arange(n + 7.0)), sla.factor(matrix, sparse_kernel("lu"))
    x, info = (F.T if transpose else F).solve(b, return_info=True)
    assert (info.status, info.pivoted) == (Status.SUCCESS, True)
    wide = matrix.astype(np.longdouble)  # or the long row's own rounding would count
    assert backward_error(wide.T if transpose else wide, x, b) < 4 * np.finfo(float).eps


@pytest.mark.many_barriers
def test_without_room_to_pivot_the_status_is_honest():
    n = 30000
    parents = scipy.sparse.coo_array(
        (np.ones(n - 1), (np.arange(1, n), np.arange(n - 1) // 2)), (n, n)
    )
    tree = parents + parents.T + 4 * scipy.sparse.eye_array(n)  # has no fill, but no narrow band
    A = sla.as_sparse(scipy.sparse.block_diag([needs_pivoting(spare=0), tree]))
    is_block = (A.pattern.row < 32) & (A.pattern.row == A.pattern.col)
    A = sla.SparseMatrix(A.pattern, A.values + np.outer([0, 100], is_block))
    b = np.ones(n + 32)
    x, info = sla.solve(A, b, sparse_kernel("lu"), on_failure="keep", return_info=True)
    assert info.status.tolist() == [Status.BREAKDOWN, Status.SUCCESS]
    assert (abs(x[0]).max(), info.residual[0], info.pivoted.any()) == (0, 1, False)
    np.testing.assert_allclose((A @ x)[1], b, rtol=1e-10)


@pytest.mark.parametrize("method", ["lu", "cg"])
@pytest.mark.many_barriers
@pytest.mark.slow
def test_a_batch_past_65535(method):
    scales = np.arange(1.0, 65538)[:, None]
    A = sla.SparseMatrix(sla.Pattern([0], [0], (1, 1)), scales)
    np.testing.assert_allclose(sla.solve(A, [1], method) * scales, 1, rtol=1e-15)


@pytest.mark.parametrize("method", ["lu", sla.CG(implementation="fused")], ids=["lu", "cg"])
@pytest.mark.many_barriers
def test_a_buffer_past_2_to_the_31(method):
    on_gpu = default_platform() != "cpu"
    if not (on_gpu or os.environ.get("JAX_SLA_HUGE")):
        pytest.skip("needs 9 GB; set JAX_SLA_HUGE=1")
    # The doubles are too slow for anything but long lists of duplicates.
    members, nnz, n = 2**15 + 1, 2**16, 2**16 if on_gpu else 2
    pattern = sla.Pattern(np.arange(nnz) % n, np.arange(nnz) % n, (n, n))

    @jax.jit
    def largest_error(scales):
        A = sla.SparseMatrix(pattern, jnp.broadcast_to(scales * (n / nnz), (members, nnz)))
        return abs(sla.solve(A, jnp.ones(n, "float32"), method) * scales - 1).max()

    assert largest_error(np.arange(members, dtype="float32")[:, None] % 251 + 1) < 1e-5


@pytest.mark.parametrize(("method", "launches"), [("lu", 2), ("cg", 1)])
def test_a_solve_only_launches_kernels_and_reports_their_errors(double, method, launches):
    A, b = system("cholesky", batch=(3,))

    def run():
        return np.asarray(solve(A, b))

    solve = jax.jit(lambda A, b: sla.solve(A, b, method))
    calls = calls_of(double, run)
    work = [call for call in calls if call not in ("get_device", "attribute")]
    assert work == launches * ["kernel"]
    for position in range(1, len(calls) + 1):
        with pytest.raises(RUN_ERRORS, match=r"jax_sla: .*LaunchFailure \(719\)"):
            calls_of(double, run, failing_call=position)
    np.testing.assert_allclose(run(), dense_solve(A.todense(), b), atol=1e-9)


def test_the_workspace_does_not_grow_with_a_large_batch():
    pattern = sla.as_sparse(grid(16)).pattern

    def workspace(batch):
        values, b = (jax.ShapeDtypeStruct((batch, size), "float64") for size in (pattern.nnz, 256))
        solve = jax.jit(lambda values, b: sla.solve(sla.SparseMatrix(pattern, values), b))
        return solve.lower(values, b).compile().memory_analysis().temp_size_in_bytes

    assert workspace(2**16) < 1.1 * workspace(2**13) < 2**30
