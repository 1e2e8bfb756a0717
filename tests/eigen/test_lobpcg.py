"""The lowest pairs without a factor."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st

import jax_sla as sla
from tests.eigen.support import (
    GRID,
    assert_pairs,
    compiled,
    hermitian_on_grid,
    mass_on_grid,
    members,
    stored,
    with_spectrum,
)
from tests.eigen.test_values import SPECTRA
from tests.support import cube, tridiagonal

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("dtype", "which"),
    [("complex128", "SA"), *(pytest.param("float32", each, marks=slow) for each in ("LM", "LA"))],
)
def test_a_batch_of_random_pencils(dtype, which):
    rng = np.random.default_rng(0)
    a, m = hermitian_on_grid(rng, dtype, (3,)), mass_on_grid(rng, dtype, (3,))
    found = sla.eigsh(stored(a), 4, stored(m), which=which, method="lobpcg", return_info=True)
    for one, *pencil in zip(members(found), a, m, strict=True):
        assert_pairs(one, *pencil, which=which)


@pytest.mark.parametrize("family", SPECTRA)
@given(seed=st.integers(0, 2**32 - 1))
def test_an_ok_answer_is_right_for_hard_spectra(family, seed):
    rng = np.random.default_rng(seed)
    a = with_spectrum(rng, SPECTRA[family](rng))
    found = compiled(sla.eigsh, 6, which="SA", method="lobpcg")(stored(a))
    if found[1].ok or family == "one outlier":
        assert_pairs(found, a, which="SA")


def test_a_factor_that_does_not_fit_leaves_few_steps_of_multigrid_on_few_vectors(monkeypatch):
    monkeypatch.setattr("jax_sla._eigen.methods.factor_fits", lambda *_: False)
    side = 20
    A = sla.as_sparse(cube(side))
    program = jax.jit(lambda A: sla.eigsh(A, 4, which="SA", return_info=True)).lower(A).compile()
    (w, _), info = program(A)
    assert "jax_sla_direct_inertia" not in program.as_text()
    block_bytes = 8 * side**3 * w.itemsize
    assert program.memory_analysis().temp_size_in_bytes < 32 * block_bytes
    line = np.linalg.eigvalsh(tridiagonal(side))
    np.testing.assert_allclose(w, [3 * line[0], *3 * [2 * line[0] + line[1]]], rtol=1e-12)
    assert info.iterations < 30


@slow
@pytest.mark.parametrize("name", ["ic0", "factor", "function", None])
def test_other_preconditioners(name):
    made = {"factor": sla.factor(stored(GRID), "cholesky"), "function": lambda r: r / 4}
    method = sla.LOBPCG(made.get(name, name))
    assert_pairs(
        sla.eigsh(stored(GRID), which="SA", method=method, return_info=True), GRID, which="SA"
    )


def test_a_function_is_differentiable_in_what_it_closes_over():
    potential = np.linspace(0, 1, 30)

    def lowest(potential):
        def operator(x):
            return (2 + potential) * x - jnp.pad(x[1:], (0, 1)) - jnp.pad(x[:-1], (1, 0))

        return sla.eigsh(operator, 1, which="SA", v0=jnp.ones(30))[0][0]

    w, v = np.linalg.eigh(tridiagonal(30) + np.diag(potential))
    value, gradient = jax.jit(jax.value_and_grad(lowest))(potential)
    np.testing.assert_allclose(value, w[0], rtol=1e-12)
    np.testing.assert_allclose(gradient, v[:, 0] ** 2, atol=1e-7)


@pytest.mark.parametrize("lightness", [1e-2, 1e-8])
def test_a_mode_with_little_mass_is_not_missed(lightness):
    n, pair = 60, np.array([[1, -1], [-1, 1]]) / 2
    a = scipy.linalg.block_diag(
        lightness / 4 * pair + 9 * abs(pair), np.diag(np.arange(1.0, n - 1))
    )
    m = scipy.linalg.block_diag(lightness * pair + abs(pair), np.eye(n - 2))
    find = compiled(sla.eigsh, 2, which="SA", method="lobpcg")
    (w, _), _ = find(stored(a, tridiagonal(n)), M=stored(m, tridiagonal(n)))
    np.testing.assert_allclose(w, [0.25, 1], rtol=1e-6)


def test_a_wrong_guess_does_not_satisfy_a_loose_tolerance():
    w, v = np.linalg.eigh(GRID)
    found, _ = sla.eigsh(stored(GRID), 2, which="SA", method="lobpcg", rtol=1e-3, v0=v[:, 20:28])
    np.testing.assert_allclose(found, w[:2], rtol=1e-4)
