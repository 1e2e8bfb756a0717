"""The blocked kernels for large systems."""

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
from jax_sla._direct import analysis
from jax_sla._native.extension import cpu
from tests.gpu.support import running_on
from tests.pairs import each_value
from tests.support import (
    DTYPES,
    METHODS,
    adjoint,
    assert_close,
    backward_error,
    cube,
    dominant,
    each_method,
    factor_size,
    grid,
    implemented,
    needs_pivoting,
    normal,
    run_python,
    scrambled,
    solve_with_adjoint,
    solver_on,
    solvers,
    system,
    with_gradients,
)

pytestmark = pytest.mark.cpu_kernels


def blocked(method):
    return implemented(method, "blocked")


@settings(max_examples=20)
@given(
    st.integers(0, 2**32 - 1),
    st.sampled_from([1, 2, 9, 40, 130, 420]),
    st.sampled_from([0, 0.01, 0.05, 1]),
    st.sampled_from(list(METHODS)),
    st.sampled_from(DTYPES),
    st.sampled_from([1, 3]),
    st.sampled_from([1, 2, 19]),
)
def test_the_factor_is_exact_without_refinement(seed, n, density, method, dtype, batch, k):
    rng = np.random.default_rng(seed)
    dense = dominant(rng, rng.random((n, n)) < density, method, dtype, (batch,))
    b = normal(rng, (batch, n, k), dtype)
    solves = solve_with_adjoint(scrambled(rng, dense), b, blocked(method))
    for matrix, (x, info) in zip([dense, adjoint(dense)], solves, strict=True):
        assert_close(x, np.linalg.solve(matrix.astype(np.result_type(dtype, float)), b))
        assert not info.pivoted.any()
        assert info.iterations.max() <= 1


@each_value(method=["lu", "ldl_symmetric", "ldl", "lu", "ldl_symmetric"], dtype=DTYPES[::-1])
def test_a_zero_diagonal_is_pivoted_inside_its_panel(method, dtype):
    rng = np.random.default_rng(0)
    upper = np.triu(normal(rng, (30, 30), dtype), 1)
    block = upper + {"lu": 2 * upper.T, "ldl": adjoint(upper), "ldl_symmetric": upper.T}[method]
    # Each block is a panel, and the last one gets an update from each of the others.
    dense = scipy.linalg.block_diag(*[block] * 4, needs_pivoting(dtype, spare=0))
    dense[:120, -5:] = dense[-5:, :120] = 1 / 16
    b = normal(rng, len(dense), dtype)
    solves = solve_with_adjoint(sla.as_sparse(dense), b, blocked(method))
    for matrix, (x, info) in zip([dense, adjoint(dense)], solves, strict=True):
        assert (info.status, info.pivoted) == (Status.SUCCESS, False)
        assert info.iterations <= 2
        assert backward_error(matrix, x, b) < 4 * np.finfo(dtype).eps


@each_method
def test_each_member_has_its_own_status(method):
    good = grid(12).toarray()
    neumann, skew = good - np.diag(good.sum(1)), good + np.triu(good, 1) / 2
    dense = np.stack([good, good * np.nan, neumann, skew, -good])
    x, info = sla.solve(dense, np.ones(144), blocked(method), return_info=True)
    names = [Status(status).name for status in info.status]
    assert names[:2] == ["SUCCESS", "NON_FINITE"]
    assert names[2] in ("SINGULAR", *["NOT_POSITIVE_DEFINITE"] * (method == "cholesky"))
    assert names[3] == ("SUCCESS" if method == "lu" else "NOT_SYMMETRIC")
    assert names[4] == ("NOT_POSITIVE_DEFINITE" if method == "cholesky" else "SUCCESS")
    assert_close(x[0], np.linalg.solve(good, np.ones(144)))


@each_method
def test_gradients(method):
    A, b = system(method, "complex128", (3,), n=20)
    ours = with_gradients(solver_on(A.pattern, blocked(method)))
    assert_close(jax.jit(ours)(A.values, b), with_gradients(solvers(A.pattern)[1])(A.values, b))


@pytest.mark.parametrize("damage", [lambda s: s * np.nan, lambda s: s.at[:-1].add(1e9)])
def test_a_damaged_factor_gives_no_wrong_answer(damage):
    A, b = system(n=30)
    (values, state, tag), structure = jax.tree.flatten(sla.factor(A, blocked("lu")))
    assert_close(structure.unflatten([values, damage(state), tag]).solve(b), sla.solve(A, b))


def test_analysis_picks_the_kernels():
    assert factor_size(grid(100), "auto") == factor_size(grid(100), "sparse")
    assert factor_size(cube(22), "auto") == factor_size(cube(22), "blocked")
    assert factor_size(cube(22), "blocked") < 1.6 * factor_size(cube(22), "sparse")


def test_a_batch_and_one_member_share_their_factors():
    A, scales = sla.as_sparse(cube(20)), np.arange(1.0, 9)[:, None]
    batch, b = sla.SparseMatrix(A.pattern, scales * A.values), np.ones(20**3)
    together, alone = sla.factor(batch, "cholesky"), sla.factor(A, "cholesky")
    assert [jax.tree.leaves(F)[2].ravel()[-2:].tolist() for F in (together, alone)] == [
        [cpu.FactorLayout.BLOCKED, sla.Status.SUCCESS],
        [cpu.FactorLayout.BLOCKED, sla.Status.SUCCESS],
    ]
    x = scipy.sparse.linalg.spsolve(cube(20).tocsc(), b, "MMD_AT_PLUS_A")
    first = jax.tree.map(lambda leaf: leaf[0], together)
    stacked = jax.tree.map(lambda leaf: np.stack(8 * [leaf]), alone)
    for F, wanted in [(together, x / scales), (first, x), (stacked, np.stack(8 * [x]))]:
        found, info = F.solve(b, return_info=True)
        assert not info.pivoted.any()
        assert_close(found, wanted)
    assert_close(sla.solve(batch, b, "cholesky"), x / scales)


def test_dissection_saves_fill_in_three_dimensions(monkeypatch):
    def by_degree_alone(start, neighbours):
        return np.arange(len(start) - 1, dtype=np.int32)

    dissected = factor_size(cube(24), "sparse")
    monkeypatch.setattr(analysis, "_dissect", by_degree_alone)
    assert dissected < 0.85 * factor_size(cube(24).tocsc(), "sparse")
    monkeypatch.setattr(analysis, "_dissect", lambda start, _: np.zeros(len(start) - 1, np.int32))
    with pytest.raises(RuntimeError, match="no permutation"):
        factor_size(cube(23), "auto")


@pytest.mark.parametrize("method", ["cholesky", "ldl", "lu"])
def test_a_cube_is_solved_as_by_superlu(method):
    matrix = cube(22) - 0.3 * (method != "cholesky") * scipy.sparse.eye_array(22**3)
    b = normal(np.random.default_rng(0), 22**3)
    x, info = sla.solve(matrix, b, method, return_info=True)
    assert not info.pivoted
    assert backward_error(matrix, x, b) < 4 * np.finfo(float).eps
    expected = scipy.sparse.linalg.spsolve(matrix.tocsc(), b, "MMD_AT_PLUS_A")
    np.testing.assert_allclose(x, expected, atol=1e-9 * abs(expected).max())


@pytest.mark.slow
def test_the_bits_do_not_depend_on_the_number_of_threads():
    code = """
import os, sys, zlib
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])])
import jax, numpy as np, jax_sla as sla
from tests.support import cube
F = sla.factor(cube(22).astype("float32"))
print([zlib.crc32(np.asarray(each)) for each in jax.tree.leaves((F, F.solve(np.ones(22**3))))])
"""
    assert run_python("-c", code, 1).stdout == run_python("-c", code, 64).stdout


def test_a_gpu_keeps_its_own_factor_in_the_blocked_array():
    matrix, b = cube(20), np.ones(20**3)
    assert factor_size(matrix, "auto") == factor_size(matrix, "blocked")
    on_cpu = sla.factor(matrix, "cholesky")
    with running_on("cuda"):
        on_gpu = sla.factor(matrix, "cholesky")
        solves = [on_gpu.solve(b, return_info=True), on_cpu.solve(b, return_info=True)]
    for x, info in [*solves, on_gpu.solve(b, return_info=True)]:
        assert not info.pivoted
        assert backward_error(matrix, x, b) < 4 * np.finfo(float).eps


@pytest.mark.slow
def test_a_million_unknowns_are_built_constrained_and_solved():
    side = 1000
    slope = sla.diags([-1.0, 1.0], [0, 1], (side - 1, side))
    gradient = sla.bmat([[sla.kron(slope, sla.eye(side))], [sla.kron(sla.eye(side), slope)]])
    left, right = np.arange(side), np.arange(side**2 - side, side**2)

    def potential(conductance):
        A = gradient.T @ sla.diags(conductance) @ gradient
        values = np.repeat([0.0, 1.0], side)
        return sla.solve(
            *sla.constrain(A, jnp.zeros(side**2), np.r_[left, right], values), "cholesky"
        )

    conductance = jnp.ones(gradient.shape[0])
    compiled = jax.jit(potential).lower(conductance).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 400 * side**2
    np.testing.assert_allclose(
        compiled(conductance), np.repeat(np.linspace(0, 1, side), side), atol=1e-7
    )
