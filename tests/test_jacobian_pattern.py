"""Detected patterns against dense Jacobians at random points."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.experimental import sparse
from jax.sharding import PartitionSpec as P

import jax_sla as sla
from jax_sla._jacobian import detection
from tests.meshes import needs_devices
from tests.support import assert_close, grid, tridiagonal

N = 12
X = np.zeros(N)
INDEX = np.array([3, 0, 0, 7, 11, 2, 5, 5, 9, 1, 4, 3])
MASK = np.arange(N) % 3 == 0
BAND = tridiagonal(N)
LOPSIDED = sla.as_sparse(np.eye(N) + np.eye(N, k=2) + np.eye(N, k=-5))
BLOCKS = np.kron(np.eye(4), np.ones((3, 3))) != 0
CROSS = np.array([[0.0, 1, 0], [1, -4, 2], [0, 1, 0]])


def mask_of(pattern):
    mask = np.zeros(pattern.shape, bool)
    mask[pattern.row, pattern.col] = True
    return mask


def seen(f, n=N, points=40):
    """Where the dense Jacobian is nonzero at any of some random points."""
    x = np.random.default_rng(0).normal(size=(points, n))
    return np.any(np.abs(jax.jit(jax.vmap(jax.jacfwd(f)))(x)) > 1e-13, axis=0)


def small_matrices(x):
    return x.reshape(3, 2, 2) + 5 * jnp.eye(2)


def on_lopsided(x):
    return sla.SparseMatrix(
        LOPSIDED.pattern,
        jnp.sin(x[LOPSIDED.pattern.row]) + 3 * np.equal(LOPSIDED.pattern.row, LOPSIDED.pattern.col),
    )


def constrained(x):
    A, b = sla.constrain(on_lopsided(x), x**2, [0, 7], x[1:3])
    return A @ x - b


@jax.custom_jvp
def rounded_with_a_slope(x):
    return jnp.round(x)


rounded_with_a_slope.defjvp(lambda x, dx: (jnp.round(x[0]), jnp.roll(dx[0], 2)))


def max_pool(x):
    return lax.reduce_window(x, -jnp.inf, lax.max, (3,), (1,), "SAME")


def halve_until_small(y):
    return lax.while_loop(lambda y: y @ y > 1e-2, lambda y: jnp.roll(y, 1) / 3 + y / 4, y)


# Each of these takes and gives N numbers, and its pattern must be exact.
EXACT = {
    "slices": lambda x: jnp.pad(x, 1)[2:] * x + x - jnp.pad(x[::2], (3, 3)),
    "roll": lambda x: jnp.roll(x.reshape(3, 4), (1, -1), (0, 1)).T.ravel() * x[::-1],
    "padding": lambda x: (
        jnp.pad(x[:4], 2, "wrap").repeat(2)[:N] + lax.pad(x[:7], x[9], [(-1, 0, 1)])
    ),
    "stacks": lambda x: (
        jnp.stack(jnp.unstack(x.reshape(3, 4))[::-1], 1).ravel() + jnp.tile(x[:3], 4)
    ),
    "gather": lambda x: x[INDEX] * x.at[INDEX + 4].get(mode="fill", fill_value=2),
    "computed indices": lambda x: x[
        jnp.searchsorted(jnp.linspace(0, 2, N), jnp.argsort(INDEX) / 7)
    ],
    "segment_sum": lambda x: jax.ops.segment_sum(x**2, INDEX + 2, N),
    "clipped scatter": lambda x: x.at[INDEX + 4].subtract(x**2, mode="clip"),
    "set": lambda x: (x * jnp.roll(x, 1)).at[np.array([0, 5])].set(x[2:4]).at[-1].set(0),
    "set twice": lambda x: x.at[INDEX].set(x[::-1]),
    "scatter max": lambda x: x.at[INDEX].max(x[::-1]),
    "windows": lambda x: x.reshape(3, 4).at[np.array([2, 0]), 1:3].add(x[:4].reshape(2, 2)).ravel(),
    "dynamic slices": lambda x: lax.dynamic_update_slice(x, lax.dynamic_slice(x, [11], [3]), [2]),
    "where": lambda x: jnp.where(MASK, x, jnp.roll(x, 1)) + jnp.where(x > 0, x[::-1], x[INDEX]),
    "masks": lambda x: MASK * x + (1.0 - MASK) * x[::-1],
    "dense band": lambda x: (jnp.eye(N, k=1) - 2 * jnp.eye(N)) / 0.3 @ x + x @ np.eye(N, k=-3),
    "einsum": lambda x: jnp.einsum("bi,bj,jk->kb", x.reshape(4, 3), x.reshape(4, 3), CROSS).ravel(),
    "reductions": lambda x: (x.reshape(3, 4).max(0) * x.reshape(3, 4).prod(1)[:, None]).ravel(),
    "cumsum": lambda x: jnp.cumsum(x.reshape(3, 4), 0).ravel() + lax.cumsum(x * MASK, reverse=True),
    "cumprod": lambda x: jnp.cumprod(x.reshape(3, 4), 1).ravel(),
    "sort": lambda x: jnp.sort(x.reshape(4, 3)).ravel(),
    "top_k": lambda x: lax.top_k(x.reshape(4, 3), 2)[0].ravel().repeat(2)[:N],
    "fft": lambda x: jnp.fft.ifft(jnp.fft.fft(x.reshape(4, 3)) ** 2).real.ravel(),
    "convolve": lambda x: jnp.convolve(x, np.array([1.0, 0, 2]), "same"),
    "convolve2d": lambda x: jax.scipy.signal.convolve2d(x.reshape(3, 4), CROSS, "same").ravel(),
    "pooling": max_pool,
    "gradient of pooling": lambda x: jax.vjp(max_pool, x)[1](x[::-1])[0],
    "no derivative": lambda x: x * lax.stop_gradient(x.sum()) + jnp.floor(x[::-1]) + (x[0] > 0),
    "custom_jvp": lambda x: rounded_with_a_slope(x) + jax.nn.relu(x),
    "checkpoint": jax.checkpoint(jax.jit(lambda x: checkpoint_name(jnp.sin(x), "sine")[INDEX])),
    "cond": lambda x: (
        lax.cond(x[0] > 0, jnp.sin, jnp.flip, x) + lax.cond(True, jnp.cos, jnp.cumsum, x)
    ),
    "scan": lambda x: lax.scan(lambda last, y: (y, y * last), x[3], x, reverse=True)[1],
    "map": lambda x: lax.map(lambda i: x[i] * x[i - 1], INDEX),
    "fori_loop": lambda x: lax.fori_loop(0, 3, lambda i, y: y.at[i].add(y[i + 1] * y[i - 1]), x),
    "long loop": lambda x: lax.fori_loop(0, 10**4, lambda _, y: y + jnp.sin(y[::-1]) / 1e4, x),
    "counted while": lambda x: lax.while_loop(
        lambda s: s[0] < 2, lambda s: (s[0] + 1, s[1] * jnp.roll(s[1], 1)), (0, x)
    )[1],
    "while": lambda x: jax.vmap(halve_until_small)(x.reshape(2, 6) * 99).ravel(),
    "custom_root": lambda x: lax.custom_root(
        lambda y: y - x[INDEX], x, lambda f, y: y - f(y), lambda g, y: y / g(jnp.ones(N))
    ),
    "ldexp": lambda x: jnp.ldexp(x, 2),
    "det": lambda x: jnp.linalg.det(small_matrices(x)).repeat(4),
    "inv": lambda x: jnp.linalg.inv(small_matrices(x)).ravel(),
    "solve": lambda x: jnp.linalg.solve(CROSS + np.eye(3) + 0.3, x.reshape(3, 4)).ravel(),
    "dense.solve": lambda x: sla.dense.solve(small_matrices(x), small_matrices(x**2)).ravel(),
    "sparse solve": lambda x: jax.vmap(lambda b: sla.solve(sla.as_sparse(BAND[:3, :3]), b))(
        x.reshape(4, 3)
    ).ravel(),
    "matvec": lambda x: LOPSIDED @ x + x @ on_lopsided(x[::-1]),
    "sampled outer": lambda x: jax.grad(lambda y: x @ (on_lopsided(y) @ x[::-1]))(x),
    "sparse product": lambda x: (on_lopsided(x) @ on_lopsided(x[::-1])) @ x,
    "its transposes": jax.grad(
        lambda x: ((on_lopsided(x) @ on_lopsided(x[::-1])).values ** 2).sum()
    ),
    "constrain": constrained,
    "BCOO": lambda x: on_lopsided(x[::-1]).to_bcoo() @ x,
    "batched BCOO": lambda x: jax.vmap(lambda y: on_lopsided(y).to_bcoo().T @ x)(
        jnp.stack([x, x[::-1]])
    ).sum(0),
    "gradient of BCOO": lambda x: jax.grad(lambda y: x @ (on_lopsided(y).to_bcoo() @ x[::-1]))(x),
    "BCSR": functools.partial(
        lambda A, x: A @ x, sparse.BCSR.from_scipy_sparse(LOPSIDED.to_scipy())
    ),
}


@pytest.mark.parametrize("name", EXACT)
def test_patterns_are_exact(name):
    np.testing.assert_array_equal(mask_of(sla.jacobian_pattern(EXACT[name], X)), seen(EXACT[name]))


CHEAP = list(EXACT)[: list(EXACT).index("long loop")]


@settings(max_examples=15)
@given(
    st.lists(st.tuples(st.sampled_from(CHEAP), st.integers(0, 3)), min_size=2, max_size=3),
    st.booleans(),
)
def test_compositions_miss_nothing(steps, is_batched):
    def compose(x):
        y = x
        for name, how in steps:
            z = EXACT[name](jnp.sin(y))
            y = (z, z * x, jnp.where(MASK, y, z), jnp.where(y > 0, z, x))[how]
        return y

    def batched(x):
        return jax.vmap(compose, 1, 1)(x.reshape(N, 2)).ravel()

    f, n = (batched, 2 * N) if is_batched else (compose, N)
    found = mask_of(sla.jacobian_pattern(f, np.zeros(n)))
    assert not (seen(f, n) & ~found).any()
    assert not (is_batched and found[::2, 1::2].any())


@settings(max_examples=8)
@given(st.integers(0, 2**32))
def test_convolutions_are_exact_in_the_image_and_the_kernel(seed):
    rng = np.random.default_rng(seed)
    features, batches = [(1, 1), (2, 1), (1, 2)][rng.integers(3)]
    strides, image_gaps, kernel_gaps = rng.integers(1, 3, (3, 2)).tolist()
    padding = rng.integers(-1, 3, (2, 2)).tolist()
    image, kernel = (2, 5, 6, 2), (2, 2, 2 // features, 4)
    mask = rng.random(kernel) < 0.7

    def f(x):
        operands = x[:120].reshape(image), x[120:].reshape(kernel)
        options = strides, padding, image_gaps, kernel_gaps, ("NHWC", "HWIO", "NCWH")
        return sum(
            lax.conv_general_dilated(a, b, *options, features, batches).ravel()
            for a, b in ((operands[0], 1.0 * mask), (np.ones(image), operands[1]))
        )

    n = 120 + mask.size
    found = mask_of(sla.jacobian_pattern(f, np.zeros(n)))
    np.testing.assert_array_equal(found, seen(f, n, points=1))


def triangles(side):
    """A sheared mesh of `side` by `side` nodes: their positions, and the corners of each cell."""
    node = np.arange(side**2).reshape(side, side)
    a, b, c, d = (
        each.ravel() for each in (node[:-1, :-1], node[1:, :-1], node[1:, 1:], node[:-1, 1:])
    )
    points = np.stack(np.divmod(node.ravel(), side), 1) @ np.array([[0.3, 0.1], [-0.1, 0.3]])
    return points, np.r_[np.c_[a, b, c], np.c_[a, c, d]]


def neighbours(cells):
    entries = np.ones(9 * len(cells), bool), (cells.repeat(3), np.tile(cells, 3).ravel())
    return scipy.sparse.csr_array(entries)


def element_energy(corners, u):
    edges = corners[1:] - corners[0]
    slope = jnp.linalg.solve(edges, u[1:] - u[0])
    return jnp.linalg.det(edges) * jnp.sqrt(1 + (slope**2).sum())


def residual(points, cells, u):
    local = jax.vmap(jax.grad(element_energy, 1))(points[cells], u[cells])
    return jax.ops.segment_sum(local.ravel(), cells.ravel(), len(u))


def test_finite_elements_couple_the_nodes_of_each_cell():
    (points, cells), fixed = triangles(5), np.arange(5)
    expected = neighbours(cells).toarray()
    expected[fixed] = np.eye(25)[fixed]
    found = []

    def jacobian(points, u):
        J = sla.jacobian(lambda u: residual(points, cells, u).at[fixed].set(u[fixed]), u)
        found.append(J.pattern)
        return J

    jax.eval_shape(functools.partial(jacobian, points), jnp.zeros(25))
    jax.eval_shape(jacobian, points, jnp.zeros(25))
    assert found[0] is found[1]
    np.testing.assert_array_equal(mask_of(found[0]), expected)


def test_a_hyperelastic_hessian_at_rest_has_every_entry_and_is_differentiable():
    points, cells = triangles(3)
    inverses = np.linalg.inv(points[cells[:, 1:]] - points[cells[:, :1]])

    def energy(u, stiffness):
        F = jnp.eye(2) + jnp.einsum("eij,ejk->eik", inverses, u[cells[:, 1:]] - u[cells[:, :1]])
        return stiffness * ((F**2).sum() - 2 * jnp.log(jnp.linalg.det(F)).sum()) + (u**2).sum()

    def compliance(u, stiffness, method):
        f = functools.partial(energy, stiffness=stiffness)
        if method is None:
            return jnp.linalg.solve(jax.hessian(f)(u).reshape(18, 18), jnp.arange(18.0)).var()
        H = sla.hessian(f, u)
        expected = np.kron(neighbours(cells).toarray(), np.ones((2, 2)))
        np.testing.assert_array_equal(mask_of(H.pattern), expected)
        return sla.solve(H, jnp.arange(18.0), method).var()

    both = jax.jit(jax.value_and_grad(compliance, (0, 1)), static_argnums=2)
    assert_close(both(np.zeros((9, 2)), 0.1, "cholesky"), both(np.zeros((9, 2)), 0.1, None))


def test_a_hessian_takes_a_pytree_and_one_triangle():
    def f(x):
        return (jnp.diff(jnp.append(x["a"], x["b"])) ** 4).sum()

    x = {"a": np.arange(3.0) ** 2, "b": 7.0}
    steps = np.diff(np.eye(4), axis=0)
    expected = 12 * steps.T @ np.diag([1.0, 9, 9]) @ steps
    for pattern in (None, scipy.sparse.coo_array(np.tril(tridiagonal(4)))):
        H = jax.jit(lambda x, pattern=pattern: sla.hessian(f, x, pattern))(x)
        assert H.nnz == 10
        assert_close(H.todense(), expected)
    with pytest.warns(sla.SolveWarning, match="pattern lacks an entry"):
        assert np.isnan(jax.jit(lambda x: sla.hessian(f, x, np.eye(4)))(x).values).all()


@pytest.mark.parametrize(("f", "x"), [(jnp.sin, X), (jnp.sum, X + 1j), (lambda x: 1j * x[0], X)])
def test_a_hessian_is_of_a_real_scalar(f, x):
    with pytest.raises(TypeError, match="real x and one real result"):
        sla.hessian(f, x)


def test_traced_parameters_are_never_zeros():
    def slope(k):
        J = sla.jacobian(lambda x: x + jnp.where(k > 0, 0, k * x[::-1]), jnp.ones(N))
        assert J.nnz == 2 * N
        return J.values.sum()

    k = jnp.asarray(1.0 * MASK)
    assert_close(jax.jit(jax.grad(slope))(k), 1.0 - MASK)
    jax.eval_shape(lambda: jax.grad(slope)(k))
    jax.eval_shape(lambda k: lax.map(jax.vmap(slope), k[None, None]), k)


def test_zeros_that_may_not_last_are_entries():
    def count(factor):
        return sla.jacobian_pattern(lambda x: factor() * x, X).nnz

    assert count(lambda: 0.0) == count(lambda: X) == N
    assert count(lambda: jnp.asarray(0.1) * INDEX - 0.1 * 3) == N
    assert count(lambda: jnp.asarray(1.0) * INDEX - 3) == N - 2


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda x, i: jnp.take_along_axis(x, i, 1), BLOCKS),
        (lambda x, i: jax.vmap(lambda y, j: y.at[j].set(y))(x, i), BLOCKS),
        (lambda x, i: x.at[:, i[0, 0]].add(x[:, 1]), np.eye(N) + BLOCKS * (np.arange(N) % 3 == 1)),
        (lambda x, i: jnp.roll(x, i[0, 0], 1), BLOCKS),
        (lambda x, i: x[np.arange(4)[:, None], i], BLOCKS),
        (lambda x, i: x.at[np.arange(4)[:, None], i].add(x), BLOCKS),
        (
            lambda x, i: lax.dynamic_update_slice_in_dim(x, x[:, :1], i[0, 0], 1),
            np.eye(N) + BLOCKS * MASK,
        ),
    ],
)
def test_traced_indices_reach_all_along_their_axis(f, expected):
    def check(i):
        found = sla.jacobian_pattern(lambda x: f(x, i), np.zeros((4, 3)))
        np.testing.assert_array_equal(mask_of(found), expected != 0)

    jax.eval_shape(check, np.zeros((4, 3), int))


def test_a_custom_vjp_is_read_from_its_rule():
    f = jax.custom_vjp(lambda x: x[:5])
    f.defvjp(lambda x: (x[:5], None), lambda _, w: (jnp.pad(w, (2, 5)),))
    found = sla.jacobian_pattern(jax.jit(lambda x: f(x * x[::-1])), X)
    assert found is sla.jacobian_pattern(lambda x: (x * x[::-1])[2:7], X)


def test_callbacks_and_mutable_arrays_couple_everything():
    calls = []

    @jax.custom_jvp
    def outside(x):
        return jax.pure_callback(calls.append, jax.ShapeDtypeStruct(x.shape, x.dtype), x)

    outside.defjvp(lambda x, dx: (outside(*x), outside(*dx)))

    def written(x):
        cell = jax.new_ref(jnp.zeros(N))
        cell[:2] = x[3:5]
        return cell[...]

    assert sla.jacobian_pattern(lambda x: outside(x[:3]) * outside(np.ones(3)), X).nnz == 9
    assert mask_of(sla.jacobian_pattern(written, X))[[0, 1], [3, 4]].all()
    assert not calls


@pytest.mark.parametrize(
    ("f", "n"),
    [
        (jnp.sin, 0),
        (lambda x: x[:0], 3),
        (jnp.sum, 0),
        (jnp.zeros_like, 3),
        (lambda x: x[:0].sum(), 3),
    ],
)
def test_empty_patterns(f, n):
    J = sla.jacobian(f, np.zeros(n))
    assert (J.shape, J.nnz) == ((f(np.zeros(n)).size, n), 0)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: x - x.mean(), "`reduce_sum` makes many results.*unknown with an equation"),
        (jnp.cumsum, "`cumsum` makes many results"),
        (lambda x: x[jnp.argsort(x)], "`gather` has indices that are traced.*outside jit"),
        (halve_until_small, "`while` has an unknown number of steps.*Build a Pattern"),
    ],
)
def test_a_huge_pattern_is_refused_with_its_cause(f, message):
    with pytest.raises(sla.TooLargeError, match=message):
        sla.jacobian_pattern(f, np.zeros(10**5))


def test_a_large_guess_gets_a_warning():
    with pytest.warns(sla.SolveWarning, match="360000 entries: `gather` has indices"):
        sla.jacobian_pattern(jnp.sort, np.zeros(600))


def test_a_pattern_is_found_once_but_follows_its_indices(monkeypatch):
    index = INDEX.copy()

    def columns():
        return sla.jacobian_pattern(lambda x: jax.jit(lambda y: jax.nn.relu(y)[index])(x), X).col

    np.testing.assert_array_equal(columns(), index)
    index = INDEX[::-1].copy()
    np.testing.assert_array_equal(columns(), index)
    monkeypatch.setattr(detection, "Interpreter", None)
    np.testing.assert_array_equal(columns(), index)


@needs_devices
def test_inside_shard_map():
    def values(x):
        return sla.jacobian(
            lambda y: y[jnp.searchsorted(np.arange(N), INDEX)] * y.at[0].set(x[1]), x
        ).todense()

    x, mesh = np.arange(2.0 * N), jax.make_mesh((2,), ("d",), (jax.sharding.AxisType.Auto,))
    split = jax.jit(jax.shard_map(values, mesh=mesh, in_specs=P("d"), out_specs=P("d")))
    assert_close(split(x), jax.jit(jax.vmap(values))(x.reshape(2, N)).reshape(2 * N, N))


@pytest.mark.slow
def test_a_million_unknowns():
    def stencil(u):
        z = jnp.pad(u, 1)
        return z[2:, 1:-1] + z[:-2, 1:-1] + z[1:-1, 2:] + z[1:-1, :-2] - 4 * u + jnp.exp(u)

    points, cells = triangles(1000)
    for f, x, expected in (
        (stencil, np.zeros((1000, 1000)), grid(1000).tocsr().sorted_indices()),
        (functools.partial(residual, points, cells), np.zeros(10**6), neighbours(cells)),
    ):
        assert sla.jacobian_pattern(f, x) is sla.as_sparse(expected).pattern
