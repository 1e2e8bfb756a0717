import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from jax.flatten_util import ravel_pytree

import jax_sla as sla
from jax_sla._jacobian.colouring import colouring
from tests.meshes import needs_devices
from tests.support import assert_close, each_dtype, grid, normal, tridiagonal

jacobian = jax.jit(sla.jacobian, static_argnums=(0, 2))
pytestmark = pytest.mark.filterwarnings("ignore:pattern lacks an entry")


def pattern_of(mask):
    return sla.Pattern(*np.nonzero(mask), mask.shape)


def arrow(m, n):
    mask = np.eye(m, n, dtype=bool)
    mask[0] = mask[:, 0] = True
    return mask


def product_counts(pattern):
    colours = colouring(pattern)
    return colours.of_column.max() + 1, colours.of_row.max() + 1


def chain(x, k=1.0):
    z = jnp.pad(x, 1)
    return k * jnp.sin(z[:-2]) * x + x**3 + jnp.exp(k * z[2:])


CHAIN, X = pattern_of(tridiagonal(6)), np.linspace(0.2, 1.3, 6)


@given(st.integers(1, 90), st.integers(1, 90), st.integers(0, 300), st.integers(0, 3), st.data())
def test_no_two_entries_share_a_place_in_the_products(m, n, count, full_rows, data):
    rng = np.random.default_rng(data.draw(st.integers(0, 2**32)))
    row = np.r_[rng.integers(m, size=count), np.repeat(rng.integers(m, size=full_rows), n)]
    col = np.r_[rng.integers(n, size=count), np.tile(np.arange(n), full_rows)]
    of_column, of_row, repeats = colouring(sla.Pattern(row, col, (m, n)))
    positions = set(zip(row, col, strict=True))
    assert sorted(zip(row[~repeats], col[~repeats], strict=True)) == sorted(positions)
    places = {(i, of_column[j]) if of_row[i] < 0 else (~of_row[i], j) for i, j in positions}
    assert len(places) == len(positions)
    assert of_column.min() == 0


@each_dtype
def test_random_rectangles_with_duplicates_and_a_full_row_match_dense_jax(dtype):
    rng = np.random.default_rng(np.dtype(dtype).num)
    m, n = rng.integers(40, 70, size=2)
    mask = (rng.random((m, n)) < 0.05) | arrow(m, n)
    weights, x = normal(rng, (m, n), dtype) * mask / 8, normal(rng, n, dtype)
    entries = np.argwhere(mask)
    pattern = sla.Pattern(*rng.permutation(np.r_[entries, entries[::3]]).T, (m, n))
    assert product_counts(pattern)[1] > 0

    def f(x):
        return jnp.sin(weights @ x)

    found = jacobian(f, x, pattern)
    assert (found.pattern, found.dtype) == (pattern, dtype)
    assert_close(found.to_scipy().toarray(), np.cos(weights @ x)[:, None] * weights)


def test_a_real_argument_may_give_a_complex_result():
    weights = normal(np.random.default_rng(0), (40, 40), "complex128") * arrow(40, 40)
    found = jacobian(lambda x: weights @ x, np.ones(40), pattern_of(weights))
    assert_close(found.to_scipy().toarray(), weights)


def test_products_are_few_and_counted_once():
    stencil = sla.as_sparse(grid(100)).pattern
    assert product_counts(stencil) == (7, 0)
    assert colouring(stencil) is colouring(sla.as_sparse(grid(100)).pattern)
    assert product_counts(pattern_of(arrow(500, 500))) == (2, 1)
    blocks = scipy.sparse.kron(scipy.sparse.eye_array(50), np.ones((1, 100)), "csr")
    assert product_counts(sla.as_sparse(blocks).pattern) == (1, 1)
    assert product_counts(pattern_of(np.ones((150, 150)))) == (150, 0)


def test_pytrees_are_numbered_as_by_ravel_pytree():
    def f(x):
        return x["v"].T ** 2, x["u"] * x["v"][0, 1]

    x = {"v": jnp.arange(6.0).reshape(2, 3) + 1, "u": 2}
    flat, unravel = ravel_pytree({**x, "u": 2.0})
    expected = jax.jit(jax.jacfwd(lambda flat: ravel_pytree(f(unravel(flat)))[0]))(flat)
    assert_close(jacobian(f, x, pattern_of(expected)).to_scipy().toarray(), expected)


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: jax.vmap(jax.grad(f, (0, 1)), (None, 0)),
        lambda f: lambda x, ks: jax.hessian(f)(x, ks[0]),
        lambda f: jax.grad(lambda x, ks: jax.lax.map(lambda k: f(x, k), ks).sum(), (0, 1)),
    ],
    ids=["vmap_grad", "hessian", "grad_scan"],
)
def test_transformations_match_dense_jax(transform):
    def ours(x, k):
        return jnp.sum(sla.jacobian(lambda x: chain(x, k), x, CHAIN).values ** 2)

    def dense(x, k):
        return jnp.sum(jax.jacfwd(chain)(x, k) ** 2)

    ks = np.array([0.5, 1.5])
    assert_close(jax.jit(transform(ours))(X, ks), jax.jit(transform(dense))(X, ks))


def test_a_missed_entry_is_refused_or_nan_in_its_own_member():
    def f(x, k):
        return chain(x).at[4].add(k * x[0])

    def values(k):
        return sla.jacobian(lambda x: f(x, k), X, CHAIN).values

    with pytest.raises(ValueError, match="pattern lacks an entry in row 4"):
        values(1.0)
    found = jax.jit(jax.vmap(values))(np.array([0, 1e-10, 1]))
    assert np.isfinite(found[0]).all()
    assert np.isnan(found[1:]).all()
    # At k = 0 the values are right, but the entry's slope would be added to that of another.
    assert np.isnan(jax.jit(jax.grad(lambda k: values(k).sum()))(0.0))


def test_a_steep_slope_hides_no_missed_one():
    def corner(p):
        def f(x):
            return (1e6 * p[0] * x).at[0].add(p[1] * x[1])

        return sla.jacobian(f, np.ones(2, "float32"), pattern_of(np.eye(2))).values[0]

    assert np.isnan(jax.jit(jax.grad(corner))(np.array([1e-6, 0], "float32"))).all()


@pytest.mark.parametrize("differentiate", [jax.grad, jax.jacfwd])
def test_derivatives_are_nan_from_the_order_at_which_an_entry_is_missed(differentiate):
    def corner(k):
        def f(x):
            return (jnp.exp(k) * x).at[0].add(k**2 * x[1])

        return sla.jacobian(f, np.ones(2), pattern_of(np.eye(2))).values[0]

    slope = differentiate(corner)
    found = jax.jit(lambda k: [corner(k), slope(k), differentiate(slope)(k)])(0.0)
    np.testing.assert_array_equal(found, [1, 1, np.nan])


def test_every_missed_entry_is_found_however_small_its_row():
    scales = np.logspace(-15, 15, 6, dtype="float32")[:, None]
    extra = np.eye(36, dtype="float32").reshape(36, 6, 6) / 50

    def values(matrix):
        return sla.jacobian(lambda x: matrix @ x, np.ones(6, "float32"), CHAIN).values

    found = jax.jit(jax.vmap(values))(scales * (tridiagonal(6).astype("float32") + extra))
    np.testing.assert_array_equal(np.isnan(found).all(axis=1), tridiagonal(6).ravel() == 0)


def two_fields(n, coupling, rows=slice(None)):
    """Diffusion of u and v, coupled in these rows, and a pattern without that coupling."""
    weights = np.zeros((2, n), "float32")
    weights[:, rows] = coupling

    def f(x):
        z = jnp.pad(x, [(0, 0), (1, 1)])
        return (2 * x - z[:, :-2] - z[:, 2:]) * n**2 + weights * x[::-1]

    line = scipy.sparse.diags_array([1.0, 1, 1], offsets=[-1, 0, 1], shape=(n, n))
    return f, np.ones((2, n), "float32"), sla.as_sparse(scipy.sparse.block_diag(2 * [line])).pattern


def test_a_weak_coupling_cannot_hide_behind_a_stencil():
    for coupling in 5, 1e-4:
        with pytest.raises(ValueError, match="pattern lacks an entry"):
            sla.jacobian(*two_fields(300, coupling))
    with pytest.raises(ValueError, match=r"lacks an entry in row (41|341)\b"):
        sla.jacobian(*two_fields(300, 5, rows=41))
    assert sla.jacobian(*two_fields(300, 0)).values.max() == 2 * 300**2


def test_any_single_weak_entry_is_found():
    f, x, pattern = two_fields(300, 0)

    def is_refused(i, j):
        def with_entry(x):
            return f(x).at[0, i].add(5 * x[1, j])

        return jnp.isnan(sla.jacobian(with_entry, x, pattern).values).all()

    assert jax.jit(jax.vmap(is_refused))(
        *np.random.default_rng(0).integers(300, size=(2, 500))
    ).all()


@pytest.mark.cpu_kernels
def test_under_jit_the_cause_is_named():
    f, x, pattern = two_fields(300, 5)
    solve = jax.jit(lambda x: sla.solve(sla.jacobian(f, x, pattern), x.ravel(), on_failure="raise"))
    with (
        pytest.warns(sla.SolveWarning, match=r"pattern lacks an entry in row \d+ of the Jacobian"),
        pytest.raises(RuntimeError, match="its pattern lacks an entry"),
    ):
        solve(x).block_until_ready()


def test_an_empty_pattern_does_not_pass_for_want_of_values():
    product = jax.jit(lambda x: sla.jacobian(jnp.sin, x, sla.Pattern([], [], (6, 6))) @ x)
    with pytest.raises(RuntimeError, match="pattern lacks an entry in row 0"):
        product(X).block_until_ready()


def test_entries_near_overflow_are_read_and_checked():
    def values(matrix):
        return sla.jacobian(lambda x: matrix @ x, np.ones(6, "float32"), CHAIN).values

    huge = tridiagonal(6, 3e38, -3e38, 3e38)
    found = jax.jit(jax.vmap(values))(np.array([huge, huge + 1e36 * np.eye(6, k=3)], "float32"))
    np.testing.assert_array_equal(found[0], huge[huge != 0].astype("float32"))
    assert np.isnan(found[1]).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rounding_off_the_pattern_is_no_missed_entry(dtype):
    n = 64
    ring = np.roll(np.eye(n), 1, 0)
    pattern = pattern_of(np.eye(n) + ring + ring.T)
    symbol = (2 - 2 * np.cos(2 * np.pi * np.fft.rfftfreq(n))).astype(dtype)
    residue = np.full((n, n), 1e-18, dtype)

    def f(k, x):
        shift = (k * x).mean()
        return jnp.fft.irfft(symbol * jnp.fft.rfft(k * x)) + (x - shift) + shift + residue @ x

    def values(k):
        return sla.jacobian(functools.partial(f, k), np.ones(n, dtype), pattern).values

    factors = np.random.default_rng(0).uniform(1, 2, (2000, n)).astype(dtype)
    assert np.isfinite(jax.jit(jax.vmap(values))(factors)).all()


@needs_devices
def test_under_shard_map_with_only_the_function_varying():
    def values(k):
        return sla.jacobian(lambda x: chain(x, k[0]), X, CHAIN).values[None]

    ks, mesh = np.linspace(0.5, 2, 4), jax.make_mesh((4,), ("i",), (jax.sharding.AxisType.Auto,))
    found = jax.jit(jax.shard_map(values, mesh=mesh, in_specs=jax.P("i"), out_specs=jax.P("i")))(ks)
    assert_close(found[:, -1], ks * np.sin(X[-2]) + 3 * X[-1] ** 2)


def test_a_function_that_is_not_holomorphic_is_nan():
    assert np.isnan(jacobian(jnp.conj, X + 1j, CHAIN).values).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_cancellation_and_underflow_are_no_missed_entries(dtype):
    def f(x):
        return (
            jnp.tanh(x),
            jnp.sin(x) ** 2 + jnp.cos(x) ** 2,
            jnp.exp(-(x**2)),
            x * 1e6 + x - x * 1e6,
        )

    n = 20_000
    pattern = sla.Pattern(np.arange(4 * n), np.tile(np.arange(n), 4), (4 * n, n))
    assert np.isfinite(jacobian(f, np.linspace(-30, 30, n, dtype=dtype), pattern).values).all()


def test_empty_patterns_work():
    assert sla.jacobian(jnp.sin, np.zeros(0), sla.Pattern([], [], (0, 0))).values.shape == (0,)
    assert jacobian(jnp.floor, X, sla.Pattern([], [], (6, 6))).shape == (6, 6)


@pytest.mark.parametrize(
    ("f", "x", "pattern", "error", "message"),
    [
        (X, X, CHAIN, TypeError, "f must be a function"),
        (chain, X, X, TypeError, "pattern must be a Pattern or a matrix, not ndarray"),
        (jnp.diff, X, CHAIN, ValueError, r"pattern has shape \(6, 6\).*give it shape \(5, 6\)"),
        (chain, "x", CHAIN, TypeError, "x must be an array"),
        (chain, X.astype("float16"), CHAIN, TypeError, "x has dtype float16"),
        (sum, (X, 1j * X), CHAIN, TypeError, "x has dtypes.*all real floating or all complex"),
        (jnp.argsort, X, CHAIN, TypeError, r"f\(x\) has dtypes \['int"),
        (jnp.abs, 1j * X, CHAIN, TypeError, "not holomorphic"),
    ],
)
def test_bad_arguments_are_named(f, x, pattern, error, message):
    with pytest.raises(error, match=message):
        sla.jacobian(f, x, pattern)
