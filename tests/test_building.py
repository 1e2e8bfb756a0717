"""Building and algebra, against the same operations on dense JAX arrays."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.scipy.linalg import block_diag
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import jax_sla as sla
from jax_sla._matrix import sparse_product
from tests.gpu.support import running_on
from tests.meshes import KINDS, mesh_of_kind, needs_devices
from tests.support import DTYPES, assert_close, densify, each_dtype, grid, normal


def random_matrix(rng, shape, dtype="float64", batch=(), density=0.5):
    """Its entries are in no order, and many share a position."""
    count = int(density * 1.5 * shape[0] * shape[1])
    row, col = (rng.integers(0, max(size, 1), count) for size in shape)
    return sla.SparseMatrix(sla.Pattern(row, col, shape), normal(rng, (*batch, count), dtype))


def dense_of(result):
    is_sparse = isinstance(result, sla.SparseMatrix)
    return densify(result.pattern, result.values) if is_sparse else result


def operations(rng, m, n):
    """Each as ours and as dense JAX's, for `A` and `B` of shape (m, n) and `x` of length m."""
    rows, mask = rng.integers(-m, max(m, 1), 2 * m), rng.random(n) < 0.5
    fixed, k = (
        scipy.sparse.csr_array(rng.integers(0, 2, (m, n)).astype(np.float32)),
        int(rng.integers(-2, 3)),
    )
    shared = {
        "rows": lambda A, B, x: A[rows],
        "submatrix": lambda A, B, x: A[rows][:, mask],
        "slices": lambda A, B, x: A[1::2, ::-1],
        "product": lambda A, B, x: A @ B.T,
        "gram": lambda A, B, x: A.T.conj() @ A @ B.T,
        "from the left": lambda A, B, x: x @ A,
        "sum": lambda A, B, x: sum([A, B, 2 * A]) - B / 3,
        "sums of lines": lambda A, B, x: jnp.r_[A.sum(0), A.sum(axis=-1), A.sum()],
    }
    return {name: (f, f) for name, f in shared.items()} | {
        "scipy": (
            lambda A, B, x: (fixed - A) @ fixed.T,
            lambda A, B, x: (fixed.toarray() - A) @ fixed.toarray().T,
        ),
        "coalesce": (lambda A, B, x: A.coalesce(), lambda A, B, x: A),
        "diags": (lambda A, B, x: sla.diags(x, k), lambda A, B, x: jnp.diag(x, k)),
        "shift": (
            lambda A, B, x: sla.diags(x) + sla.eye(m, x.dtype),
            lambda A, B, x: jnp.diag(x + 1),
        ),
        "kron": (lambda A, B, x: sla.kron(A, B.T), lambda A, B, x: jnp.kron(A, B.T)),
        "block_diag": (
            lambda A, B, x: sla.block_diag([A, B.T]),
            lambda A, B, x: block_diag(A, B.T),
        ),
        "bmat": (
            lambda A, B, x: sla.bmat([[sla.diags(x), A], [B.T, None]]),
            lambda A, B, x: jnp.block([[jnp.diag(x), A], [B.T, jnp.zeros((n, n), x.dtype)]]),
        ),
        "triangles": (
            lambda A, B, x: sla.tril(A, k) + sla.triu(B, k),
            lambda A, B, x: jnp.tril(A, k) + jnp.triu(B, k),
        ),
    }


def compare_operations(seed, m, n, dtype, density):
    rng = np.random.default_rng(seed)
    A, B = random_matrix(rng, (m, n), dtype, (3,), density), random_matrix(rng, (m, n), dtype)
    x, table = normal(rng, (3, m), dtype), operations(rng, m, n)

    def results(side):
        def one(a, b, x):
            both = sla.SparseMatrix(A.pattern, a), sla.SparseMatrix(B.pattern, b)
            both = map(dense_of, both) if side else both
            arguments = (*both, x)
            return {name: dense_of(pair[side](*arguments)) for name, pair in table.items()}

        def run(*arrays):
            found, pull_back = jax.vjp(jax.vmap(one, (0, None, 0)), *arrays)
            return found, pull_back(found), jax.jvp(jax.vmap(one, (0, None, 0)), arrays, arrays)[1]

        return jax.jit(run)(A.values, B.values, x)

    ours, reference = results(0), results(1)
    assert [each.dtype for each in jax.tree.leaves(ours)] == [np.dtype(dtype)] * (
        2 * len(table) + 3
    )
    assert_close(ours, reference)


@each_dtype
@settings(max_examples=2)
@given(seed=st.integers(0, 2**32), m=st.integers(3, 7), n=st.integers(2, 7))
def test_every_operation_and_its_derivatives(dtype, seed, m, n):
    compare_operations(seed, m, n, dtype, density=0.5)


@pytest.mark.parametrize(("m", "n", "density"), [(0, 3, 1), (3, 0, 1), (3, 4, 0)])
def test_empty_blocks(m, n, density):
    compare_operations(0, m, n, "float64", density)


@settings(max_examples=12)
@given(
    st.integers(0, 2**32),
    st.sampled_from(DTYPES),
    st.sampled_from([0.02, 0.2, 1]),
    st.sampled_from([1, 3, 17]),
)
def test_products_of_batches_are_scipys(seed, dtype, density, batch):
    rng = np.random.default_rng(seed)
    m, k, n = rng.integers(1, 60, 3).tolist()
    A = random_matrix(rng, (m, k), dtype, (batch, 1), density)
    B = random_matrix(rng, (k, n), dtype, (2,), density)
    C = A @ B
    assert C.batch_shape == (batch, 2)
    for i, j in {(0, 1), (batch - 1, 0)}:
        a, b, c = (
            sla.SparseMatrix(M.pattern, v).to_scipy()
            for M, v in [(A, A.values[i, 0]), (B, B.values[j]), (C, C.values[i, j])]
        )
        assert_close(c.toarray(), (a @ b).toarray())


def test_a_product_in_plain_jax_and_its_second_derivative(monkeypatch):
    monkeypatch.setattr(sparse_product, "_TERMS_AT_ONCE", 7)
    A = random_matrix(np.random.default_rng(1), (9, 6), "complex128", (2,))

    def derivatives(convert):
        def loss(values):
            M = convert(sla.SparseMatrix(A.pattern, values))
            return (abs(dense_of(M.T @ M)) ** 2).sum()

        return jax.jit(lambda v: jax.jvp(jax.grad(lambda v: jax.vmap(loss)(v).sum()), (v,), (v,)))(
            A.values
        )

    with running_on("portable"):
        assert_close(derivatives(lambda M: M), derivatives(dense_of))


@needs_devices
@pytest.mark.parametrize("kind", KINDS)
def test_a_sharded_batch(kind):
    rng, mesh, spec = np.random.default_rng(0), mesh_of_kind(kind), P(("i", "j"))
    A, B = random_matrix(rng, (5, 5), batch=(8,)), random_matrix(rng, (5, 5))

    def build(values):
        M = sla.SparseMatrix(A.pattern, values)
        M = sla.bmat([[M @ B + sla.eye(5), sla.kron(M[:, [0]], B[:1])], [sla.tril(M), B]])
        return sla.constrain(M, jnp.ones(10), [0, 7], 2.0)[1]

    expected = build(A.values)
    spread = (
        jax.shard_map(build, mesh=mesh, in_specs=spec, out_specs=spec)
        if kind == "shard_map"
        else build
    )
    with jax.set_mesh(mesh):
        assert_close(jax.jit(spread)(jax.device_put(A.values, NamedSharding(mesh, spec))), expected)


def test_repeated_sums_and_products_reach_a_fixed_pattern_and_are_analysed_once(monkeypatch):
    rng = np.random.default_rng(0)
    A, B = random_matrix(rng, (6, 6), density=2), random_matrix(rng, (6, 6))
    total, power = A + B, A @ A @ A
    assert (total + B + A + B).pattern is total.pattern
    assert (power @ A).pattern is power.pattern
    monkeypatch.setattr(sparse_product, "_product_entries", None)
    assert ((2 * A) @ A @ A).pattern is power.pattern


def test_small_conveniences():
    A = sla.as_sparse(grid(3))
    assert (A.nnz, A[4, 3], A[0, 8], A.astype("float32").dtype) == (33, -1, 0, "float32")
    stencil = sla.diags([-1, 2 * np.ones(3), -1], [-1, 0, 1])
    identity = sla.eye(3)
    assert_close((sla.kron(identity, stencil) + sla.kron(stencil, identity)).todense(), A.todense())
    assert_close(A[np.ix_([1, 0], [4, 3])].todense(), grid(3).toarray()[[1, 0]][:, [4, 3]])
    assert sla.block_diag([]).shape == (0, 0)
    assert sla.SparseMatrix(grid(3), np.ones(33)).pattern is A.pattern


def test_scipy_takes_a_matrix_as_an_operator():
    A = random_matrix(np.random.default_rng(0), (7, 5), "complex128")
    operator, dense = scipy.sparse.linalg.aslinearoperator(A), np.asarray(A.todense())
    assert_close([operator @ np.eye(5), operator.H @ np.eye(7)], [dense, dense.conj().T])


A23 = sla.as_sparse(np.ones((2, 3)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sla.bmat([[A23, A23.T]]), r"block \(0, 1\) has shape \(3, 2\).*equally many rows"),
        (lambda: sla.bmat([[A23, None], [A23, None]]), "column 1 of blocks is all None"),
        (lambda: sla.bmat([[A23, A23], [A23]]), "fill them with None"),
        (lambda: sla.bmat([A23, A23]), "list of lists"),
        (lambda: sla.block_diag(A23), "list of matrices"),
        (lambda: sla.block_diag([np.ones((2, 1, 1)), np.ones((3, 1, 1))]), "do not broadcast"),
        (lambda: sla.diags([np.ones(3), np.ones(3)], [0, 1]), "at offset 1"),
        (lambda: sla.diags(1.0), "give the shape"),
        (lambda: sla.diags([np.ones(3)], [0, 1]), "a diagonal for each"),
        (lambda: A23 @ A23, "cannot multiply"),
        (lambda: A23 + A23.T, "cannot add"),
        (lambda: A23 + 1.0, "s \\* eye"),
        (lambda: np.ones(3) @ A23, "x has shape"),
        (lambda: jax.jit(lambda i: A23[i])(np.arange(2)), "is traced"),
        (lambda: A23[[2]], "holds 2"),
        (lambda: A23[[True]], "mask of length 1"),
        (lambda: A23[[0.5]], "must hold integers"),
        (lambda: A23[[0, 1], [0, 1]], "would pair the indices"),
        (lambda: A23[0], r"one row is A\[\[i\]\]"),
        (lambda: A23[..., :1], "takes rows, or rows and columns"),
        (lambda: sla.kron(sla.eye(10**5), sla.eye(10**5)), "each size must be"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_a_product_that_cannot_fit_is_refused_before_it_is_made():
    column = sla.as_sparse(np.ones((10**5, 1)))
    with pytest.raises(sla.TooLargeError, match=r"the product needs 1e\+10 entries"):
        column @ column.T
