import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO, BCSR

import jax_sla as sla
from tests.support import assert_close, dense_solve, tridiagonal

DENSE = tridiagonal(4, -1, 4, -2)
B = np.arange(4.0)


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("form", ["coo", "csr", "csc", "bsr", "dia", "dok", "lil"])
def test_scipy_formats(form, kind):
    matrix = getattr(scipy.sparse, f"{form}_{kind}")(DENSE)
    assert_close(sla.as_sparse(matrix).todense(), DENSE)
    assert_close(sla.solve(matrix, B), dense_solve(DENSE, B))


def test_stored_zeros_and_duplicates_stay():
    matrix = scipy.sparse.coo_array(([1.0, 0.0, 2.0], ([0, 0, 0], [0, 1, 0])), shape=(2, 2))
    A = sla.as_sparse(matrix)
    matrix.data[:] = 9
    assert A.values.tolist() == [1, 0, 2]


@pytest.mark.parametrize("kind", [BCOO, BCSR])
def test_padding_is_no_entry_and_gets_no_gradient(kind):
    padded = kind.fromdense(DENSE, nse=13)
    buffers = (padded.indices,) if kind is BCOO else (padded.indices, padded.indptr)
    data = padded.data.at[10:].set(np.nan)

    def total(data):
        return sla.solve(kind((data, *buffers), shape=(4, 4)), B).sum()

    assert sla.as_sparse(padded).pattern.nnz == 10
    value, gradient = jax.jit(jax.value_and_grad(total))(data)
    expected = jax.grad(lambda dense: jnp.linalg.solve(dense, B).sum())(DENSE)
    assert_close(value, dense_solve(DENSE, B).sum())
    assert_close(gradient[:10], expected[DENSE != 0])
    assert (gradient[10:] == 0).all()


@pytest.mark.parametrize("kind", [BCOO, BCSR])
def test_batches_must_share_their_indices(kind):
    batch = np.stack([DENSE, 2 * DENSE])
    assert_close(sla.as_sparse(kind.fromdense(batch, n_batch=1)).todense(), batch)
    with pytest.raises(ValueError, match="share one pattern"):
        sla.as_sparse(kind.fromdense(np.stack([DENSE, np.eye(4)]), n_batch=1))


def test_a_dense_batch_takes_the_union_of_its_patterns():
    batch = np.stack([np.eye(4), np.eye(4, k=1)])
    A = sla.as_sparse(batch)
    assert A.pattern.nnz == 7
    assert_close(A.todense(), batch)


def test_a_traced_dense_matrix_has_gradients_at_its_zeros():
    found = jax.grad(lambda dense: sla.solve(dense, B).sum())(DENSE)
    assert_close(found, jax.grad(lambda dense: jnp.linalg.solve(dense, B).sum())(DENSE))


def test_a_constant_dense_matrix_stays_sparse_inside_jit():
    assert jax.jit(lambda: sla.as_sparse(DENSE))().pattern.nnz == 10


def test_a_round_trip_through_bcoo_inside_jit():
    x = jax.jit(lambda A: sla.solve(A.to_bcoo(), B))(sla.as_sparse(DENSE))
    assert_close(x, dense_solve(DENSE, B))


def test_refusals():
    with pytest.raises(TypeError, match="indices is traced"):
        jax.jit(sla.as_sparse)(BCOO.fromdense(DENSE))
    with pytest.raises(ValueError, match="n_dense=1"):
        sla.as_sparse(BCOO.fromdense(DENSE, n_dense=1))
    with pytest.raises(ValueError, match="two axes"):
        sla.as_sparse(B)
    with pytest.raises(TypeError, match="numbers"):
        sla.as_sparse("matrix.mtx")
