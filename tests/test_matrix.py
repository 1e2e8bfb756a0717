import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO
from jax.test_util import check_grads

import jax_sla as sla
from jax_sla._matrix import products
from tests.pairs import each_value
from tests.support import DTYPES, adjoint, assert_close, densify, each_dtype, normal, with_gradients

# Rectangular, with a duplicate, an empty row and a missing diagonal entry.
PATTERN = sla.Pattern([3, 0, 0, 1, 3, 0], [1, 0, 2, 2, 1, 0], (4, 3))


def example(dtype="float64", batch=(), pattern=PATTERN):
    values = normal(np.random.default_rng(0), (*batch, pattern.nnz), dtype)
    dense = np.zeros((*batch, *pattern.shape), dtype)
    np.add.at(dense, (..., pattern.row, pattern.col), values)
    return sla.SparseMatrix(pattern, values), dense


@each_value(dtype=DTYPES, batch=[(), (2, 3)])
def test_views_and_arithmetic_match_numpy(dtype, batch):
    A, dense = example(dtype, batch)
    B, other = example(dtype, pattern=sla.Pattern([2, 0], [2, 0], (4, 3)))
    pairs = [
        (A, dense),
        (A.T, dense.swapaxes(-1, -2)),
        (A.H, adjoint(dense)),
        (2 * A, 2 * dense),
        (np.float32(2) * A, 2 * dense),
        (jnp.asarray(2) * A / 4, dense / 2),
        (-A, -dense),
        (A + A, 2 * dense),
        (A + B, dense + other),
        (B - A, other - dense),
    ]
    views = jax.jit(lambda: [(matrix.todense(), matrix.diagonal()) for matrix, _ in pairs])()
    for (matrix, expected), found in zip(pairs, views, strict=True):
        assert matrix.dtype == dtype
        assert_close(found, (expected, np.diagonal(expected, axis1=-2, axis2=-1)))
    assert (A + A).pattern == A.pattern
    assert_close(A.to_bcoo().todense(), dense)


@each_dtype
def test_products_follow_the_rank_rule(dtype):
    A, dense = example(dtype, (2,))
    rng = np.random.default_rng(1)
    for shape in [(3,), (2, 3), (1, 3)]:
        x = normal(rng, shape, dtype)
        assert_close(A @ x, (dense @ x[..., None])[..., 0])
    for shape in [(2, 3, 5), (1, 3, 3)]:
        x = normal(rng, shape, dtype)
        assert_close(A @ x, dense @ x)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_products_are_differentiable(dtype):
    A, _ = example(dtype)
    x = jnp.asarray(normal(np.random.default_rng(1), (3, 2), dtype))
    check_grads(lambda v, x: (sla.SparseMatrix(PATTERN, v) @ x) ** 2, (A.values, x), order=2)


def test_products_do_not_hide_nan():
    A = sla.SparseMatrix(sla.Pattern([0], [0], (1, 1)), [0.0])
    assert np.isnan(A @ np.array([np.nan])).all()


def test_portable_products_match_the_kernels():
    A, _ = example("complex128", (2,))
    x, y = jnp.array([[1, 0, np.nan], [2j, 3, 4]]), jnp.array([[0j, 1, 2, 3], [4, 5, 6, 7]])
    indices, values = PATTERN._indices, A.values.at[0, 2].set(0)
    for vector, length, transpose in [(x, 4, False), (y, 3, True)]:
        options = {"length": length, "transpose": transpose}
        (portable,) = products.portable_matvec(indices, vector, values, **options)
        np.testing.assert_allclose(products.matvec(indices, vector, values, **options), portable)
    (portable,) = products.portable_outer(indices, y, x, length=6)
    np.testing.assert_allclose(
        products._outer_p(indices, y, x, length=6, precise=False, pattern=None, width=1)[0],
        portable,
    )


@pytest.mark.parametrize("width", [1, 3, 37])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_products_by_rows_with_their_gradients(width, is_sorted):
    """The rows have very different lengths, and are enough for several threads."""
    rng = np.random.default_rng(0)
    row, col = (900 * rng.random(40_000) ** 4).astype(int), rng.integers(0, 700, 40_000)
    order = np.lexsort((col, row)) if is_sorted else slice(None)
    pattern, values = sla.Pattern(row[order], col[order], (1000, 700)), normal(rng, 40_000)
    x, dense = normal(rng, (700, width)), np.array(densify(pattern, values))
    product = with_gradients(lambda values, x: sla.SparseMatrix(pattern, values) @ x)
    y = dense @ x
    assert_close(
        jax.jit(product)(values, x), (y, ((y @ x.T)[pattern.row, pattern.col], dense.T @ y))
    )

    for transpose, given, expected in [(False, x, y), (True, y, dense.T @ y)]:
        for precise in (False, True):
            options = {"length": expected.size, "transpose": transpose, "precise": precise}
            portable = functools.partial(
                products.portable_matvec, pattern=pattern, width=width, **options
            )
            arrays = pattern._indices, given.ravel(), values
            assert_close(jax.jit(portable)(*arrays)[0], expected.ravel())
            assert "scatter" not in str(jax.make_jaxpr(portable)(*arrays))


def test_values_is_the_only_leaf():
    A, dense = example(batch=(2,))
    assert [leaf.shape for leaf in jax.tree.leaves(A)] == [(2, 6)]
    assert_close(jax.vmap(sla.SparseMatrix.todense)(A), dense)
    assert "float64[2,6]" in repr(jax.eval_shape(lambda: A))


def test_strict_rank_promotion():
    (A, dense), (B, other) = example(batch=(2,)), example()
    with jax.numpy_rank_promotion("raise"):
        assert_close((A + B).todense(), dense + other)


def test_to_scipy():
    A, dense = example()
    assert_close(A.to_scipy().toarray(), dense)
    with pytest.raises(ValueError, match="batch shape"):
        example(batch=(2,))[0].to_scipy()


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda A: sla.SparseMatrix(PATTERN, np.ones(5)), ValueError, "6 entries"),
        (lambda A: sla.SparseMatrix(PATTERN, 1.0), ValueError, "6 entries"),
        (lambda A: sla.SparseMatrix(PATTERN, ["a"] * 6), TypeError, "values must be"),
        (lambda A: sla.SparseMatrix((0, 0), [1.0]), TypeError, "must be a Pattern"),
        (lambda A: jax.tree.map(lambda v: v[:2], A) @ np.ones(3), ValueError, "6 entries"),
        (lambda A: A @ np.ones(4), ValueError, r"x has shape \(4,\)"),
        (lambda A: A @ A, ValueError, "cannot multiply"),
        (lambda A: A * np.ones(6), ValueError, "scalar"),
        (lambda A: A + A.T, ValueError, "shapes"),
        (lambda A: A + 1, TypeError, "added to a matrix"),
    ],
)
def test_misuse(misuse, error, message):
    with pytest.raises(error, match=message):
        misuse(example()[0])


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "int64"])
def test_integers_never_wrap(dtype):
    most = 1.0 if dtype == "bool" else float(np.iinfo(dtype).max // 2 + 1)
    entries = np.full(3, most).astype(dtype), ([0, 0, 0], [0, 0, 1])
    given = scipy.sparse.coo_array(entries, shape=(2, 2))
    A, dense = sla.as_sparse(given), most * np.array([[2, 1], [0, 0]])
    assert A.dtype == dtype
    pairs = [
        (A.todense(), dense),
        (A.to_scipy().toarray(), dense),
        (A.to_bcoo().todense(), dense),
        (sla.as_sparse(BCOO.from_scipy_sparse(given)).todense(), dense),
        (A.diagonal(), dense.diagonal()),
        (A @ np.array([1, 1], dtype), dense.sum(1)),
        ((-A).todense(), -dense),
        ((A + A).todense(), 2 * dense),
        ((A.T - A).todense(), dense.T - dense),
        ((np.int8(3) * A).todense(), 3 * dense),
    ]
    for found, expected in pairs:
        np.testing.assert_array_equal(found, expected)
    x = sla.spsolve(entries[0], [0, 0, 1], [0, 0, 1], (2, 2), np.full(2, most).astype(dtype), "lu")
    assert x.tolist() == [0.5, 1]


def test_a_laplacian_from_an_unsigned_adjacency():
    adjacency = (np.eye(3, k=1) + np.eye(3, k=-1)).astype("uint8")
    degrees = np.diag(np.array([2, 3, 2], "float32"))
    laplacian = sla.as_sparse(degrees) - sla.as_sparse(adjacency)
    assert laplacian.dtype == "float32"
    np.testing.assert_array_equal(laplacian.todense(), degrees - adjacency)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_a_million_duplicates_lose_no_accuracy(dtype):
    n, tenth = 10**6, np.array(0.1, dtype)
    A = sla.SparseMatrix(sla.Pattern(np.zeros(n, int), np.zeros(n, int), (1, 1)), np.full(n, tenth))

    @jax.jit
    def sums(A, x):
        y, pull_back = jax.vjp(A.__matmul__, x)
        return A.todense()[0], A.diagonal(), y, *pull_back(x)

    for found in *sums(A, np.ones(1, dtype)), A.to_scipy().toarray()[0]:
        assert_close(found, np.full(1, n * tenth.item()), epsilons=1)


@pytest.mark.optimised
def test_precise_sums_survive_cancellation_and_infinity():
    indices = sla.Pattern([0, 2, 0, 1, 0, 1], 6 * [0], (4, 1))._indices
    values, x = np.array([1e8, 3, 1, np.inf, -1e8, 1], "float32"), np.ones(1, "float32")
    for multiply in products.matvec, lambda *a, **k: products.portable_matvec(*a, **k)[0]:
        run = jax.jit(functools.partial(multiply, length=4, transpose=False, precise=True))
        assert run(indices, x, values).tolist() == [1, np.inf, 3, 0]


def test_half_precision_duplicates_are_summed_more_widely():
    pattern = sla.Pattern(1024 * [0], 1024 * [0], (1, 1))
    dense = sla.SparseMatrix(pattern, jnp.ones(1024, "bfloat16")).todense()
    assert (dense.dtype, dense.item()) == ("bfloat16", 1024)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("width", [1, 3, 17])
def test_products_with_rows_that_repeat_and_rows_that_are_long(width, dtype):
    """The runs of repeated rows have many lengths, and cross the bounds of the threads' pieces."""
    rng, n = np.random.default_rng(0), 20_000
    row, col = (
        np.repeat(np.arange(n), width),
        np.add.outer(np.arange(n), 3 * np.arange(width)).ravel(),
    )
    kept = np.flatnonzero(rng.random(len(row)) > 0.05 / width)
    values, x = normal(rng, len(kept), dtype), normal(rng, n + 3 * width, dtype)
    matrix = scipy.sparse.csr_array((values, (row[kept], col[kept])), (n, len(x)))
    A = sla.as_sparse(matrix)
    assert_close((A @ x, A.T @ x[:n]), (matrix @ x, matrix.T @ x[:n]))
