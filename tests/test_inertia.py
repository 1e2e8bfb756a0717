"""The inertia, against NumPy's eigenvalues."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jax_sla as sla
from jax_sla import Status
from tests.gpu.support import running_on
from tests.pairs import each_value
from tests.support import DTYPES, adjoint, grid, needs_pivoting, normal, scrambled


@jax.jit(static_argnums=1)
def inertia(A, method="ldl"):
    return sla.factor(A, method).inertia(return_info=True)


def compare(rng, n, density, dtype, method):
    # Small integers make zero pivots and singular matrices common.
    mask = (rng.random((n, n)) < density) | np.eye(n, dtype=bool)[rng.permutation(n)]
    dense = np.round(1.5 * normal(rng, (19, n, n), dtype)) * mask
    dense += adjoint(dense)
    (negative, positive), info = jax.device_get(inertia(scrambled(rng, dense), method))
    w = np.linalg.eigvalsh(dense.astype(complex))
    least = abs(w).min(-1) / (abs(w).max(-1) + 1e-9)
    assert info.ok[least > 1e-4].all()
    assert not info.ok[least < 1e-14].any()
    assert negative.tolist() == np.where(info.ok, (w < 0).sum(-1), -1).tolist()
    assert positive.tolist() == np.where(info.ok, (w > 0).sum(-1), -1).tolist()


@pytest.mark.cpu_kernels
@each_value(dtype=DTYPES, implementation=["sparse", "blocked", "dense"])
@settings(max_examples=5)
@given(seed=st.integers(0, 2**32), n=st.integers(1, 70), density=st.sampled_from([0, 0.05, 0.3]))
def test_any_hermitian_matrix(dtype, implementation, seed, n, density):
    compare(np.random.default_rng(seed), n, density, dtype, sla.LDL(implementation=implementation))


def test_on_a_dense_copy():
    with running_on("portable"):
        compare(np.random.default_rng(0), 12, 0.1, "complex128", "ldl")


@pytest.mark.parametrize(("dtype", "gap"), [("float64", 1e-10), ("float32", 1e-3)])
def test_shifts_on_either_side_of_an_eigenvalue(dtype, gap):
    A = grid(12).toarray()
    w = np.linalg.eigvalsh(A)
    shifts = np.r_[w[::9] - gap, w[::9] + gap, 4 + 3 * gap].astype(dtype)
    shifted = (A - shifts[:, None, None] * np.eye(144)).astype(dtype)
    (negative, _), _ = inertia(sla.as_sparse(shifted))
    assert negative.tolist() == (w < shifts[:, None]).sum(-1).tolist()


def test_tiny_pivots_do_not_mislead_it():
    A = needs_pivoting()
    assert sla.factor(A, "ldl").inertia()[0] == (np.linalg.eigvalsh(A) < 0).sum()


def test_cholesky_and_failures():
    counts, info = inertia(
        sla.as_sparse(np.array([np.eye(2), -np.eye(2), [[9, 1], [2, 9]]])), "cholesky"
    )
    assert np.transpose(counts).tolist() == [[0, 2], [-1, -1], [-1, -1]]
    assert info.status.tolist() == [0, Status.NOT_POSITIVE_DEFINITE, Status.NOT_SYMMETRIC]
    assert sla.factor(np.zeros((0, 0)), "ldl").inertia() == (0, 0)
    with pytest.raises(sla.SolveError, match="SINGULAR"):
        sla.factor(np.ones((2, 2)), "ldl").inertia(on_failure="raise")
    with pytest.raises(TypeError, match="by 'ldl' or 'cholesky'"):
        sla.factor(np.eye(2)).inertia()
    with pytest.raises(TypeError, match="must be Hermitian"):
        sla.factor(1j * np.eye(2), sla.LDL(hermitian=False)).inertia()
