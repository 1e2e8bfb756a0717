"""`eigsh` against SciPy's dense solver, on the inputs that trap iterative methods."""

import jax
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import jax_sla as sla
from benchmarks.problems import elastic_cube
from jax_sla._eigen.factors import Shifted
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
from tests.public_matrices import needs_matrices, read
from tests.support import cube, factor_size, grid, normal, path_laplacian, tridiagonal

slow = pytest.mark.slow
SPECTRUM = np.diag([-9, -4, -0.5, 0, 1, 2, 3, 7])


def lowest(a, k=6, m=None):
    return compiled(sla.eigsh, k, which="SA")(stored(a), M=None if m is None else stored(m))


def nearest(a, sigma, k=6):
    return compiled(sla.eigsh, k)(stored(a), sigma=float(sigma))


@pytest.mark.parametrize(
    ("dtype", "wanted"),
    [
        ("float64", {"which": "LM"}),
        ("float32", {"which": "SA"}),
        ("complex128", {"sigma": 0.1}),
        pytest.param("complex64", {"which": "LA"}, marks=slow),
        pytest.param("float32", {"which": "SM"}, marks=slow),
    ],
    ids=str,
)
def test_a_batch_of_random_pencils(dtype, wanted):
    rng = np.random.default_rng(0)
    a, m = hermitian_on_grid(rng, dtype, (5,)), mass_on_grid(rng, dtype, (5,))
    found = sla.eigsh(stored(a), 5, stored(m), return_info=True, **wanted)
    assert found[0][0].dtype == np.finfo(dtype).dtype
    assert found[0][1].dtype == dtype
    for one, *pencil in zip(members(found), a, m, strict=True):
        assert_pairs(one, *pencil, **wanted)
        v = one[0][1]
        leading = v[np.argmax(abs(v) >= 0.99 * abs(v).max(0), 0), range(5)]
        np.testing.assert_allclose(leading, abs(leading), rtol=1e-5)


@pytest.mark.parametrize(
    ("wanted", "values"),
    [
        ({"which": "SA"}, [-9, -4]),
        ({"which": "SM"}, [-0.5, 0]),
        ({"which": "LM"}, [-9, 7]),
        pytest.param({"which": "LA"}, [3, 7], marks=slow),
        ({"sigma": 1.8}, [1, 2]),
    ],
    ids=str,
)
def test_each_choice_of_values(wanted, values):
    w, _ = sla.eigsh(scipy.sparse.csr_array(SPECTRUM), 2, **wanted)
    np.testing.assert_allclose(w, values, atol=1e-13)


def test_no_copy_of_a_repeated_value_is_missed():
    cycle = tridiagonal(24) - np.eye(24, k=23) - np.eye(24, k=-23)
    found = lowest(cycle)
    assert_pairs(found, cycle, which="SA")
    np.testing.assert_allclose(found[0][0][:5], [0, *[0.068148] * 2, *[0.267949] * 2], atol=1e-6)


def test_a_shift_may_be_an_eigenvalue():
    paths = scipy.linalg.block_diag(*2 * [path_laplacian(6)])
    np.testing.assert_allclose(nearest(paths, 0, 4)[0][0], [0, 0, 0.267949, 0.267949], atol=1e-6)
    exact = np.linalg.eigvalsh(GRID)
    for sigma in exact[[0, 1, 7, 60, -1]]:  # the one in the middle is there 11 times
        (w, v), info = nearest(GRID, sigma)
        assert info.ok
        np.testing.assert_allclose(
            np.sort(abs(w - sigma)), np.sort(abs(exact - sigma))[:6], atol=1e-9
        )
        np.testing.assert_allclose(GRID @ v, v * w, atol=1e-7)


SPECTRA = {
    "repeats": lambda rng: rng.integers(0, rng.integers(1, 9), 24) - rng.integers(3),
    "close pairs": lambda rng: np.repeat(rng.normal(size=12), 2) + 10.0 ** -rng.integers(3, 16, 24),
    "graded": lambda rng: 10 ** rng.uniform(-7, 0, 24),
    "far from zero": lambda rng: rng.choice([-1e4, 1e4]) + rng.normal(size=24),
    "one outlier": lambda rng: np.r_[-(10 ** rng.uniform(0, 6)), rng.normal(size=23)],
}


@pytest.mark.parametrize("family", SPECTRA)
@given(seed=st.integers(0, 2**32 - 1), exponent=st.sampled_from([0, -200, 200]))
def test_hard_spectra_at_any_scale(family, seed, exponent):
    rng = np.random.default_rng(seed)
    a = with_spectrum(rng, SPECTRA[family](rng)) * 10.0**exponent
    assert_pairs(lowest(a), a, which="SA")
    sigma = rng.choice(np.linalg.eigvalsh(a)) + rng.normal() * 10.0 ** (exponent - 2)
    assert_pairs(nearest(a, sigma), a, sigma=sigma)


@given(seed=st.integers(0, 2**32 - 1), cut=st.floats(0, 0.9), spread=st.sampled_from([0, 1, 6]))
def test_graphs_that_fall_apart(seed, cut, spread):
    rng = np.random.default_rng(seed)
    edges = np.triu(GRID, 1) * (rng.random(GRID.shape) > cut)
    edges *= 10 ** rng.uniform(-spread / 2, spread / 2, GRID.shape)
    a = edges + edges.T - np.diag((edges + edges.T).sum(1))
    assert_pairs(lowest(a), a, which="SA")


@pytest.mark.parametrize("width", [1e-9, 1e-10, 1e-13, 0])
def test_a_cluster_that_is_wider_than_the_block(width):
    rng = np.random.default_rng(7)
    a = with_spectrum(rng, np.r_[0.6, 0.7, 1 + width * rng.normal(size=14), rng.uniform(2, 4, 8)])
    assert_pairs(lowest(a), a, which="SA")


def test_a_singular_mass_leaves_fewer_finite_values():
    a, m = tridiagonal(7), np.diag([0.0, 1, 0, 1, 0, 1, 0])
    (w, v), _ = lowest(a, 3, m)
    np.testing.assert_allclose(w, [0.292893, 1, 1.707107], atol=1e-6)
    np.testing.assert_allclose(a @ v, m @ v * w, atol=1e-12)
    (w, v), info = lowest(a, 4, m)
    assert info.status == sla.Status.SINGULAR
    assert np.isnan(w).all()


def test_a_free_body_has_six_rigid_modes():
    problem = elastic_cube(3)
    clamped = problem.matrix(problem.draw(np.random.default_rng(0), 1)[0][0]).toarray()
    # Projecting the rigid motions out frees it.
    rigid = np.linalg.qr(problem.near_null_space)[0]
    free = np.eye(problem.n) - rigid @ rigid.T
    a = free @ clamped @ free
    found = lowest(a, 10)
    assert_pairs(found, a, which="SA")
    assert abs(found[0][0][:6]).max() < 1e-13 < 1e-2 < found[0][0][6]


@pytest.mark.parametrize("n", [1, 6])
def test_all_pairs(n):
    a = with_spectrum(np.random.default_rng(0), np.arange(n) - 2.0)
    assert_pairs(lowest(a, n), a, which="SA")


def test_one_bad_member_spoils_only_itself():
    rng = np.random.default_rng(0)
    a, m = hermitian_on_grid(rng, batch=(5,)), mass_on_grid(rng, batch=(5,))
    a[0, 0, 1] += 1e-3
    m[1, 0, 1] = m[1, 1, 0] = 1e3
    a[2, 3, 3] = np.nan
    m[3, 2, 2] *= -1
    found = sla.eigsh(stored(a), 5, stored(m), which="LM", return_info=True)
    names = [sla.Status(status).name for status in found[1].status.tolist()]
    assert names[:2] == ["NOT_SYMMETRIC", "NOT_POSITIVE_DEFINITE"]
    assert names[2:] == ["NON_FINITE", "NOT_POSITIVE_DEFINITE", "SUCCESS"]
    assert all(np.isnan(each[:4]).all() for each in found[0])
    assert_pairs(members(found)[4], a[4], m[4])


def test_a_guess_saves_steps_and_cannot_hide_a_value():
    rng = np.random.default_rng(0)
    a = GRID + hermitian_on_grid(rng) / 100
    vectors = np.linalg.eigh(a)[1]
    guesses = [normal(rng, (len(a), 8)), vectors[:, :8], vectors[:, 1:9], np.zeros((len(a), 8))]
    found = sla.eigsh(stored(a), which="SA", v0=np.stack(guesses), return_info=True)
    for one in members(found):
        assert_pairs(one, a, which="SA")
    assert 4 * found[1].iterations[1] < found[1].iterations[0]


@pytest.mark.cpu_kernels
@pytest.mark.parametrize("has_mass", [False, pytest.param(True, marks=slow)])
def test_a_large_factor_gives_all_digits_through_its_copy_in_single_precision(has_mass):
    """The second member is too nearly singular for that copy. The mass commutes with the matrix."""
    side, identity = 20, scipy.sparse.eye_array(20**3)
    line = 2 - 2 * np.cos(np.arange(1, side + 1) * np.pi / (side + 1))
    exact = np.sort(line + line[:, None] + line[:, None, None], None)[:10]
    a, offsets = sla.as_sparse(cube(side)), np.array([[0], [exact[0] - 1e-7]])
    m, weights = (identity + cube(side) / 4, 1 + exact / 4) if has_mass else (identity, 1)
    A = sla.SparseMatrix(a.pattern, a.values - offsets * (a.pattern.row == a.pattern.col))
    (w, v), info = sla.eigsh(A, 10, m if has_mass else None, which="SA", return_info=True)
    np.testing.assert_allclose(w, (exact - offsets) / weights, rtol=0, atol=1e-12)
    for values, vectors, offset in zip(np.asarray(w), np.asarray(v), offsets, strict=True):
        residuals = cube(side) @ vectors - offset * vectors - m @ vectors * values
        assert np.linalg.norm(residuals, axis=0).max() < 1e-7
    assert info.iterations.max() <= 45  # so no cycles of Lanczos have made up for the filter
    assert factor_size(a, "auto") > 1.2 * 2**19


@pytest.mark.cpu_kernels
def test_a_count_that_is_made_beside_the_iteration_is_trusted_only_if_it_agrees(monkeypatch):
    """The second guess lacks the lowest vector, which no step brings back: it is not coupled."""
    counts, count_below = [], Shifted.count_below

    def noted(factor):
        jax.debug.callback(counts.append, factor.shift)
        return count_below(factor)

    monkeypatch.setattr(Shifted, "count_below", noted)
    side, rng = 46, np.random.default_rng(0)
    line = np.linalg.eigvalsh(tridiagonal(side))
    exact = np.r_[line[0], np.sort(line + line[:, None], None)[:6]]
    A = sla.block_diag([exact[:1, None], grid(side)])
    find = jax.jit(lambda v0: sla.eigsh(A, 7, which="SA", v0=v0)[0])
    for is_hidden in (False, True):
        v0 = normal(rng, (side**2 + 1, 16))
        v0[0] *= not is_hidden
        np.testing.assert_allclose(find(v0), exact, rtol=1e-12)
        jax.effects_barrier()
        assert bool(counts) == is_hidden


def test_too_few_steps_are_reported():
    with pytest.raises(Exception, match="MAX_ITERATIONS"):
        np.asarray(sla.eigsh(stored(GRID), which="SA", maxiter=1, on_failure="raise")[0])


@needs_matrices
@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("494_bus", {"which": "SA"}),
        pytest.param("bcsstk13", {"which": "SA"}, marks=slow),
        pytest.param("mhd1280b", {"which": "LM"}, marks=slow),
        pytest.param("tumorAntiAngiogenesis_2", {"which": "SM"}, marks=slow),
    ],
    ids=str,
)
def test_public_matrices(name, wanted):
    a = read(f"{name}.mtx")
    assert_pairs(sla.eigsh(a, return_info=True, **wanted), a.toarray(), **wanted)
