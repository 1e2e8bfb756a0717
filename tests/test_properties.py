"""Seeded random patterns, batches and values against NumPy."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import jax_sla as sla
from tests.support import (
    DTYPES,
    METHODS,
    adjoint,
    assert_close,
    backward_error,
    dense_solve,
    dominant,
    normal,
    scrambled,
)

seeds = st.integers(0, 2**32 - 1)
dtypes = st.sampled_from(DTYPES)
densities = st.sampled_from([0, 0.03, 0.1, 0.3, 1])


@settings(max_examples=15)
@given(
    seeds,
    st.integers(1, 90),
    densities,
    st.sampled_from(list(METHODS)),
    dtypes,
    st.sampled_from([1, 2, 3, 7, 17, 35]),
    st.sampled_from([1, 2, 5, 37]),
)
def test_dominant_matrices_are_solved_on_static_pivots(seed, n, density, method, dtype, batch, k):
    rng = np.random.default_rng(seed)
    dense = dominant(rng, rng.random((n, n)) < density, method, dtype, (batch,))
    A, b = scrambled(rng, dense), normal(rng, (batch, n, k), dtype)
    solves = [
        (dense, sla.solve(A, b, METHODS[method], return_info=True)),
        (adjoint(dense), sla.factor(A, METHODS[method]).H.solve(b, return_info=True)),
    ]
    for matrix, (x, info) in solves:
        assert_close(x, np.linalg.solve(matrix.astype(np.result_type(dtype, float)), b))
        assert not info.pivoted.any()
        # Refinement would hide a slightly wrong factor.
        assert info.iterations.max() <= 1


@settings(max_examples=15)
@given(seeds, st.integers(1, 60), densities, dtypes, st.booleans())
def test_any_matrix_is_solved_or_truly_singular(seed, n, density, dtype, hermitian):
    rng = np.random.default_rng(seed)
    mask = (rng.random((n, n)) < density) | np.eye(n, dtype=bool)[rng.permutation(n)]
    # Small integers make exact cancellation, and so zero pivots and singularity, common.
    dense = np.round(1.5 * normal(rng, (9, n, n), dtype)) * mask
    dense = dense + adjoint(dense) if hermitian else dense
    b = normal(rng, (9, n), dtype)
    x, info = sla.solve(scrambled(rng, dense), b, "ldl" if hermitian else "lu", return_info=True)

    eps = np.finfo(dtype).eps
    sigma = np.linalg.svd(dense.astype(np.result_type(dtype, float)), compute_uv=False)
    for i, status in enumerate(info.status.tolist()):
        if status == sla.Status.SUCCESS:
            assert backward_error(dense[i], x[i], b[i]) < 8 * eps
            assert np.linalg.slogdet(dense[i].astype(complex)).logabsdet > -1  # of an integer
        else:
            assert status == sla.Status.SINGULAR
            assert sigma[i, -1] <= 10 * n * eps * sigma[i, 0]


@settings(max_examples=15)
@given(seeds, st.integers(2, 40), dtypes)
def test_results_repeat_exactly_and_ignore_neighbours(seed, n, dtype):
    rng = np.random.default_rng(seed)
    dense = dominant(rng, rng.random((n, n)) < 0.2, "lu", dtype, (40,))
    A, b = sla.as_sparse(dense), normal(rng, (40, n), dtype)
    x = np.asarray(sla.solve(A, b))
    assert_close(x, dense_solve(dense, b))
    assert (np.asarray(sla.solve(A, b)) == x).all()

    hostile = normal(rng, A.values.shape, dtype) * rng.choice([0, 1, np.nan], (40, 1))
    values = np.where(np.arange(40)[:, None] % 3 == 0, A.values, hostile).astype(dtype)
    among_others, _ = sla.solve(sla.SparseMatrix(A.pattern, values), b, return_info=True)
    assert (np.asarray(among_others)[::3] == x[::3]).all()
