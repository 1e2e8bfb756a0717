import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import jax_sla as sla
from jax_sla._sparse import products
from tests.support import adjoint, assert_close, each_dtype, normal

# Rectangular, with a duplicate, an empty row and a missing diagonal entry.
PATTERN = sla.Pattern([3, 0, 0, 1, 3, 0], [1, 0, 2, 2, 1, 0], (4, 3))


def example(dtype="float64", batch=(), pattern=PATTERN):
    values = normal(np.random.default_rng(0), (*batch, pattern.nnz), dtype)
    dense = np.zeros((*batch, *pattern.shape), dtype)
    np.add.at(dense, (..., pattern.row, pattern.col), values)
    return sla.SparseMatrix(pattern, values), dense


@each_dtype
@pytest.mark.parametrize("batch", [(), (2, 3)])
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
    for matrix, expected in pairs:
        assert matrix.dtype == dtype
        assert_close(matrix.todense(), expected)
        assert_close(matrix.diagonal(), np.diagonal(expected, axis1=-2, axis2=-1))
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
        products._outer_p(indices, y, x, length=6, precise=False)[0], portable
    )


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
        (lambda A: A @ A.T, TypeError, "dense x"),
        (lambda A: A * np.ones(6), ValueError, "scalar"),
        (lambda A: A + A.T, ValueError, "shapes"),
        (lambda A: A + 1, TypeError, "unsupported operand"),
    ],
)
def test_misuse(misuse, error, message):
    with pytest.raises(error, match=message):
        misuse(example()[0])
