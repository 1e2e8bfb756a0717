"""`eigs` against SciPy's dense solver."""

import decimal

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg

import jax_sla as sla
from jax_sla._eigen.small_eig import by_qr_iteration
from tests.eigen.support import (
    GRID,
    bounds,
    compiled,
    mass_on_grid,
    members,
    random_on_grid,
    ranks,
    stored,
    wide,
)
from tests.public_matrices import needs_matrices, read
from tests.support import normal, tridiagonal

slow = pytest.mark.slow


def assert_general_pairs(found, a, m=None, **wanted):
    (w, v), info = found
    assert info.ok, sla.Status(int(info.status))
    m = np.eye(len(a)) if m is None else wide(m)
    exact, error = scipy.linalg.eigvals(wide(a), m), bounds(w.dtype)[0]
    slack = error * abs(w).max()
    assert abs(exact[:, None] - w).min(0).max() <= slack
    np.testing.assert_allclose(
        ranks(w, **wanted), np.sort(ranks(exact, **wanted))[: len(w)], atol=4 * slack
    )
    np.testing.assert_allclose(a @ v, m @ v * w, atol=error * abs(a).max())
    np.testing.assert_allclose(np.linalg.norm(v, axis=0), 1, rtol=1e-5)
    assert np.linalg.svd(v, compute_uv=False)[-1] > 1e-3


@pytest.mark.parametrize(
    ("dtype", "wanted"),
    [
        ("complex128", {"sigma": 0.02 + 0.03j}),
        ("float64", {"which": "LR"}),
        pytest.param("float32", {"which": "LM"}, marks=slow),
        pytest.param("complex64", {"which": "SM"}, marks=slow),
    ],
    ids=str,
)
def test_a_batch_of_random_pencils(dtype, wanted):
    rng = np.random.default_rng(0)
    a, m = random_on_grid(rng, dtype, (3,)), mass_on_grid(rng, dtype, (3,))
    a[2, 0, 0] = np.inf
    found = sla.eigs(stored(a), 4, stored(m), return_info=True, **wanted)
    for one, *pencil in zip(members(found)[:2], a, m, strict=False):
        assert_general_pairs(one, *pencil, **wanted)
    assert found[1].status[2] == sla.Status.NON_FINITE


def test_repeats_a_singular_shift_and_values_that_rounding_would_move():
    find = compiled(sla.eigs, 3)
    for sigma in (0.0, np.linalg.eigvalsh(GRID)[1]):
        assert_general_pairs(find(stored(GRID), sigma=sigma), GRID, sigma=sigma)
    jordan = np.diag(np.r_[0, 0, 0, np.arange(1.0, 38)]) + np.diag(np.arange(39) < 2, 1)
    q = np.linalg.qr(normal(np.random.default_rng(0), (40, 40)))[0]
    for a in (q @ jordan @ q.T, q @ tridiagonal(40, -1.9, 2, -0.1) @ q.T):
        assert not find(stored(a), sigma=0.1)[1].ok


def assert_rescaled_pairs(found, a, m, columns, **wanted):
    """The pairs of a pencil whose columns were divided by these scales."""
    (w, v), info = found
    assert info.status == sla.Status.SUCCESS
    exact, vectors = scipy.linalg.eig(a, m)
    nearest, error = abs(exact[:, None] - w).argmin(0), bounds(w.dtype)[0]
    np.testing.assert_allclose(w, exact[nearest], rtol=error)
    best = np.sort(ranks(exact, **wanted))[: len(w)]
    np.testing.assert_allclose(ranks(w, **wanted), best, rtol=error)
    vectors = columns[:, None] * vectors[:, nearest]
    vectors /= np.linalg.norm(vectors, axis=0)
    np.testing.assert_allclose(v, vectors * (vectors.conj() * v).sum(0), atol=error)


def test_the_units_of_the_unknowns_do_not_matter():
    rng, find = np.random.default_rng(0), compiled(sla.eigs, 3)
    for decades in (12, 40):
        a, d = random_on_grid(rng), 10 ** rng.uniform(0, decades, len(GRID))
        found = find(stored(d[:, None] * a / d), sigma=0.1)
        assert_rescaled_pairs(found, a, None, d, sigma=0.1)


def leading_pairs(a, m):
    """Of small float32 pencils, which all share one compiled program."""
    pattern = sla.as_sparse(np.ones((4, 4))).pattern
    A, M = (sla.SparseMatrix(pattern, np.float32(each).reshape(100, 16)) for each in (a, m))
    (w, v), info = jax.device_get(compiled(sla.eigs, 1)(A, M=M))
    return w[:, 0], v[..., 0], info.ok


def test_an_entry_of_a_vector_that_comes_from_cancellation_is_right_or_refused():
    """The first three rows have equal sums, so the pair is `24, [1, 1, 1, 0]` for any last row."""
    a, weights = np.zeros((100, 4, 4)), 2.0 ** (np.arange(100) % 30)
    a[:, :3, :3] = np.random.default_rng(0).integers(1, 9, (100, 3, 3))
    a[:, :3, 2] += 24 - a[:, :3].sum(-1)
    a[:, 3, 0], a[:, 3, 1], a[:, 3, 3] = weights, -weights, 1
    _, v, ok = leading_pairs(a, np.tile(np.eye(4), (100, 1, 1)))
    assert ok[weights <= 2**10].all()
    assert abs(v[ok] - np.array([1, 1, 1, 0]) / np.sqrt(3)).max() < 1e-2


@pytest.mark.parametrize("bits", [30, 45, 60])
@pytest.mark.parametrize("is_triangular", [False, True])
def test_units_at_the_ends_of_the_range_give_the_right_pair_or_none(bits, is_triangular):
    rng = np.random.default_rng(0)
    a, m = rng.integers(-4, 5, (2, 100, 4, 4)) / np.array([8, 64])[:, None, None, None]
    a, m = (np.triu(a, 1), 0 * m) if is_triangular else (a, m)
    a, m = a + np.diag([6, 3, 1, -1]), m + np.eye(4)
    d = 2.0 ** rng.integers(-bits, bits + 1, (100, 4))
    w, v, ok = leading_pairs(*(d[:, :, None] * each * d[:, None] for each in (a, m)))
    assert ok.all() if bits == 30 else ok.mean() > 0.25
    values, vectors = np.linalg.eig(np.linalg.solve(m, a))
    largest = np.arange(100), abs(values).argmax(-1)
    np.testing.assert_allclose(w[ok], values[largest][ok], rtol=1e-4)
    given = vectors.mT[largest] / d
    cosines = abs((given.conj() * v).sum(-1)) / np.linalg.norm(given, axis=-1)
    assert cosines[ok].min() > 1 - 1e-4


@slow
def test_nor_do_those_of_the_equations_of_a_pencil():
    rng = np.random.default_rng(0)
    a, m = random_on_grid(rng), mass_on_grid(rng)
    rows, columns = 10 ** rng.uniform(0, 8, (2, len(GRID)))
    A, M = (stored((rows[:, None] * each / columns).astype("float32")) for each in (a, m))
    assert_rescaled_pairs(sla.eigs(A, 3, M, return_info=True), a, m, columns)


def test_neither_a_guess_nor_a_fast_oscillation_hides_the_rightmost_values():
    n, find = 200, compiled(sla.eigs, 2, which="LR")
    band = -50 * tridiagonal(n - 2) + np.diag(np.linspace(0, 1, n - 2))
    stable, guess = np.linalg.eigh(band)[1][:, -9:-1], np.zeros((n, 8))
    for block, vectors in (([[-1, 5e3], [-5e3, -1]], 0), (-np.eye(2), stable)):
        a, guess[2:] = scipy.linalg.block_diag(block, band), vectors
        found = find(stored(a, tridiagonal(n)), v0=guess)
        assert_general_pairs(found, a, which="LR")
    # Conjugates stay together, the upper one first, however small their real parts are beside them.
    turns = [[[re, im], [-im, re]] for re, im in [(0.02, 1e3), (-0.02, 9e5), (-0.03, 1e6)]]
    a = scipy.linalg.block_diag(*turns, -np.diag(np.arange(1.0, n - 5)))
    (w, _), _ = find(stored(a, tridiagonal(n)), v0=0 * guess)
    np.testing.assert_allclose(w, [0.02 + 1e3j, 0.02 - 1e3j])


@pytest.mark.parametrize(
    "derivative",
    [jax.grad, *(pytest.param(each, marks=slow) for each in (jax.jacfwd, jax.hessian))],
)
def test_derivatives_of_simple_pairs(derivative):
    a, da, dm = normal(np.random.default_rng(0), (3, 9, 9), "complex128")
    columns = 10.0 ** np.arange(-8, 10, 2)

    def loss(w, v):
        return (jnp.sin(w) * abs(a[0] @ v) ** 2 / (abs(v) ** 2).sum(0)).imag.sum()

    def ours(t):
        """In other units."""
        A, M = (stored(each / columns) for each in (a + t * da, np.eye(9) + t * dm))
        w, v = sla.eigs(A, 2, M, 0.5)
        return loss(w, v / columns[:, None])

    def dense(t):
        w, v = scipy.linalg.eig(a + t * da, np.eye(9) + t * dm)
        chosen = np.argsort(abs(w - 0.5))[:2]
        return loss(w[chosen], v[:, chosen])

    h = 2e-5
    first, second = (dense(h) - dense(-h)) / (2 * h), (dense(h) - 2 * dense(0) + dense(-h)) / h**2
    expected = second if derivative is jax.hessian else first
    np.testing.assert_allclose(jax.jit(derivative(ours))(0.0), expected, rtol=1e-5)


def test_the_gradient_of_a_vector_is_accurate_in_any_units():
    rng, count, n = np.random.default_rng(0), 200, 6
    is_entry = (rng.random((count, n, n)) < 0.5) | np.eye(n, dtype=bool)
    a = rng.integers(-8, 9, is_entry.shape) / 16 * is_entry + np.diag([6, 3, 1, 0, -1, -2])
    rows, columns = 2.0 ** rng.integers(-30, 31, (2, count, n))
    scales, weights = rows[:, :, None] * columns[:, None], rng.integers(1, 9, (count, n))
    M = stored(np.float32(scales * np.eye(n)))

    def loss(a):
        v = sla.eigs(stored(a * np.float32(scales)), 1, M)[1][..., 0]
        return (v.real * np.float32(weights)).sum()

    def dense(a):
        """The power method keeps the zeros of a vector, and takes a complex step."""
        v = np.linalg.matrix_power(a / 6, 256)[..., 0] / columns
        v /= np.sqrt((v * v).sum(-1, keepdims=True))
        sizes = abs(v) / abs(v).max(-1, keepdims=True)
        first = np.take_along_axis(v.real, (sizes >= 0.99).argmax(-1, keepdims=True), -1)
        return (v * np.sign(first) * weights).sum(-1)

    steps = 1e-60j * np.eye(n * n).reshape(-1, 1, n, n)
    expected = (dense(a + steps).imag * 1e60).T.reshape(a.shape) * (a != 0)
    errors = abs(jax.jit(jax.grad(loss))(np.float32(a)) * (a != 0) - expected).max((1, 2))
    assert (errors <= 1e-4 * np.maximum(abs(expected).max((1, 2)), 1e-4)).all()


def test_gradients_on_the_pattern_of_a_badly_scaled_triangle():
    """The value is `a[2, 2] / m[2, 2]`, and `y x^T` is far larger off the pattern than on it."""
    s = 10.0 ** np.array([0, 9, 12])
    a = [[[3, t, 0.1, t / 100], [0, 1, 0.1 / t, 0.01], [0, 0, 4, t / 10], [0, 0, 0, 2]] for t in s]

    def loss(a, m):
        A, M = stored(a, np.triu(np.ones((4, 4)))), stored(m, np.eye(4))
        return sla.eigs(A, 1, M)[0].real.sum()

    m = np.tile(np.eye(4), (3, 1, 1))
    by_a, by_m = jax.jit(jax.grad(loss, (0, 1)))(np.float32(a), np.float32(m))
    np.testing.assert_allclose(by_a, m * [0, 0, 1, 0], atol=1e-4)
    np.testing.assert_allclose(by_m, m * [0, 0, -4, 0], atol=1e-4)


@slow
def test_the_tangent_of_a_vector_when_the_value_belongs_to_its_least_entries():
    """The tangent with `y^T dx = 0` is then a huge multiple of the vector, plus what matters."""
    rng, count, n = np.random.default_rng(0), 600, 6
    band = abs(np.subtract.outer(range(n), range(n))) <= 1
    a = rng.standard_normal((count, n, n)) * band / 4 + np.diag([1, -2, 3, -1, 2, 6])
    a *= np.where(np.tri(n, k=-1), 10 ** rng.uniform(-30, 0, a.shape), 1)
    units = 2.0 ** rng.integers(-40, 41, (count, n))
    a *= units[:, None] / units[..., None]
    t = rng.standard_normal(a.shape) * band

    def ours(a):
        return sla.eigs(stored(a, band), 1)[1][..., 0].real

    def by_powers(a):
        for _ in range(8):
            a = a @ a
        return a[..., -1] / np.sqrt((a[..., -1] ** 2).sum(-1, keepdims=True))

    v, found = jax.jit(lambda a, t: jax.jvp(ours, (a,), (t,)))(a, t)
    with decimal.localcontext(prec=120):
        (a, t), h = np.vectorize(decimal.Decimal)([a, t]), decimal.Decimal("1e-70")
        exact = by_powers(a)
        expected = np.float64((by_powers(a + h * t) - exact) / h)
    expected *= np.sign((v * np.float64(exact)).sum(-1, keepdims=True))
    assert (abs(found - expected).max(-1) <= 1e-5 * np.maximum(abs(expected).max(-1), 1e-4)).all()


@slow
def test_a_vector_has_a_gradient_where_its_value_cannot_move():
    """A chain of odd length with no diagonal always has the value 0."""
    chain, weights = 100 * np.eye(5, k=1) + np.eye(5, k=-1) / 100, np.float32([1, 2, 3, 4, 5])

    def ours(a):
        return sla.eigs(stored(a, chain), 1, sigma=0.0)[1][:, 0].real @ weights

    def exact(a):
        x = jnp.cumprod(jnp.r_[1, -jnp.diag(a, -1)[::2] / jnp.diag(a, 1)[1::2]])
        return x @ weights[::2] / jnp.linalg.norm(x)

    found = jax.jit(jax.grad(ours))(np.float32(chain))
    np.testing.assert_allclose(found, jax.grad(exact)(chain), atol=1e-6)


@slow
def test_a_repeated_value_has_no_derivative():
    def values(t):
        return sla.eigs(stored(np.diag([1.0, 2, 2, 5]) + t * np.ones((4, 4))), 3, sigma=0.0)[0].real

    for jacobian in (jax.jacfwd, jax.jacrev):
        np.testing.assert_allclose(jax.jit(jacobian(values))(0.0), [1, np.nan, np.nan])


def test_the_small_solver_of_other_devices():
    solve = jax.jit(by_qr_iteration)
    for h in (normal(np.random.default_rng(0), (12, 12)), np.roll(np.eye(12), 1, 0), np.eye(12)):
        w, y = solve(h + 0j)
        np.testing.assert_allclose(h @ y, y * w, atol=1e-12)
        assert np.linalg.cond(y) < 1e3


@slow
@needs_matrices
@pytest.mark.parametrize(
    ("name", "wanted"),
    [("young1c", {"which": "SM"}), ("west0479", {"which": "LM"}), ("west0067", {"which": "LR"})],
    ids=str,
)
def test_public_matrices(name, wanted):
    a = read(f"{name}.mtx")
    assert_general_pairs(sla.eigs(a, return_info=True, **wanted), a.toarray(), **wanted)
