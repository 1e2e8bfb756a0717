"""Lists of systems with different patterns."""

import logging

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.sparse import BCOO

import jax_sla as sla
from tests.pairs import each_value
from tests.support import assert_close, dense_solve, normal, tridiagonal


def banded(m, n=None, diagonal=4.0):
    return tridiagonal(max(m, n or m), diagonal=diagonal)[:m, : n or m]


def triplets(dense):
    row, col = np.nonzero(dense)
    return dense[row, col], row, col, dense.shape


def problem(shapes):
    rng = np.random.default_rng(0)
    matrices = [banded(*shape, diagonal=rng.uniform(3, 5)) for shape in shapes]
    return matrices, [normal(rng, len(matrix)) for matrix in matrices]


def by_pseudoinverse(matrix, b):
    """`x`, and the gradients of `|x|^2 / 2` in the entries and in `b`. The rank is full."""
    inverse = np.linalg.pinv(matrix)
    x = inverse @ b
    by_b = inverse.T @ x
    by_matrix = np.outer(b - matrix @ x, inverse @ by_b) - np.outer(by_b, x)
    return x, by_matrix[matrix != 0], by_b


SQUARES = [(5,), (40,), (9,), (5,), (1,), (33,), (100,), (100,)]


@each_value(method=["lu", "cholesky", "cg", "bicgstab", "auto"], traced=[True, False])
def test_solutions_and_gradients(traced, method):
    shapes = [(5,), (9, 4), (4, 9), (7, 6), (3, 4)] if method == "auto" else SQUARES
    matrices, b_list = problem(shapes)
    values, rows, cols, shapes = zip(*map(triplets, matrices), strict=True)

    def with_gradients(values, b_list, rows, cols):
        def solve(values, b_list):
            systems = list(zip(values, rows, cols, shapes, strict=True))
            return sla.spsolve_batch_different_layout(systems, b_list, method, rtol=1e-14)

        x, pull_back = jax.vjp(solve, values, b_list)
        return x, *pull_back(x)

    found = (jax.jit(with_gradients) if traced else with_gradients)(values, b_list, rows, cols)
    expected = zip(*map(by_pseudoinverse, matrices, b_list), strict=True)
    assert_close(found, list(expected), 1000)


def test_two_hundred_sizes_take_few_compilations(caplog):
    matrices, b_list = problem([(n,) for n in range(3, 203)])
    systems = [(jax.device_put(values), *rest) for values, *rest in map(triplets, matrices)]
    with caplog.at_level(logging.WARNING), jax.log_compiles():
        found, info = sla.spsolve_batch_different_layout(systems, b_list, "lu", return_info=True)
    assert caplog.text.count("Finished XLA compilation") == 1
    assert info.ok.shape == (200,)
    assert_close(found, list(map(dense_solve, matrices, b_list)))


def test_hessian():
    matrices, b_list = problem([(3,), (5,)])

    def ours(t):
        systems = [(values + t, *rest) for values, *rest in map(triplets, matrices)]
        return sum(x.sum() for x in sla.spsolve_batch_different_layout(systems, b_list, "lu"))

    def dense(t):
        shifted = [matrix + t * (matrix != 0) for matrix in matrices]
        return sum(x.sum() for x in map(jnp.linalg.solve, shifted, b_list))

    assert_close(jax.jit(jax.hessian(ours))(0.1), jax.jit(jax.hessian(dense))(0.1))


def test_a_failure_is_named_by_its_place_in_the_list():
    matrices, b_list = problem([(40,), (4,), (5,), (41,)])
    matrices[2] = np.ones((5, 5))
    systems = list(map(triplets, matrices))

    def solve(b_list, **options):
        return sla.spsolve_batch_different_layout(systems, b_list, "lu", **options)

    found, info = solve(b_list, return_info=True)
    assert [bool(each.ok) for each in info] == [True, True, False, True]
    assert info[2].status == sla.Status.SINGULAR
    assert [bool(np.isnan(x).all()) for x in found] == [False, False, True, False]
    with pytest.warns(sla.SolveWarning, match="system 2 "):
        solve(b_list)
    with pytest.raises(sla.SolveError, match="system 2 "):
        solve(b_list, on_failure="raise")
    with pytest.raises(RuntimeError, match="system 2 "):
        jax.block_until_ready(jax.jit(lambda b: solve(b, on_failure="raise")[0])(b_list))


def test_a_traced_index_is_checked_against_its_own_shape():
    systems = [triplets(banded(4)), triplets(banded(5))]

    def status(row):
        first = systems[0][0], row, *systems[0][2:]
        b_list = [np.ones(4), np.ones(5)]
        return sla.spsolve_batch_different_layout([first, systems[1]], b_list, return_info=True)[1]

    info = jax.jit(status)(systems[0][1] + 1)
    assert info.status.tolist() == [sla.Status.INVALID_INDEX, sla.Status.SUCCESS]


def test_bcoo_matrices_keep_their_own_dtypes_and_scales():
    matrices = [banded(4).astype("float32"), 1j * banded(5), 1e-200 * banded(6), 1e200 * banded(7)]
    b_list = [np.ones(len(matrix), matrix.dtype) for matrix in matrices]
    A_list = [BCOO.fromdense(matrix, nse=20) for matrix in matrices]
    for method in ("lu", "gmres"):
        found = sla.spsolve_batch_coo_different_layout(A_list, b_list, method, rtol=0)
        assert [x.dtype for x in found] == [matrix.dtype for matrix in matrices]
        assert_close(found, list(map(dense_solve, matrices, b_list)))


@pytest.mark.slow
def test_a_function_as_preconditioner_sees_each_true_size():
    matrices, b_list = problem([(4,), (5,)])
    method = sla.CG(maxiter=1, preconditioner=lambda r: jnp.linalg.solve(matrices[len(r) - 4], r))
    found = sla.spsolve_batch_different_layout(list(map(triplets, matrices)), b_list, method)
    assert_close(found, list(map(dense_solve, matrices, b_list)))


def test_solutions_stay_on_the_device_of_their_inputs():
    matrices, b_list = problem([(4,), (5,)])
    placed = jax.device_put(b_list, jax.devices()[1])
    found = sla.spsolve_batch_different_layout(list(map(triplets, matrices)), placed)
    assert [x.devices() for x in found] == [{jax.devices()[1]}] * 2


def test_empty_and_malformed_lists():
    good = triplets(banded(3))
    assert sla.spsolve_batch_different_layout([], []) == []
    with pytest.raises(ValueError, match="1 matrices, but 0"):
        sla.spsolve_batch_different_layout([good], [])
    with pytest.raises(ValueError, match=r"system 1: val and b have shapes"):
        sla.spsolve_batch_different_layout([good, good], [np.ones(3), np.ones(4)])
    with pytest.raises(TypeError, match=r"system 0: expected \(val"):
        sla.spsolve_batch_different_layout([banded(4)], [np.ones(4)])
    with pytest.raises(ValueError, match="one damp"):
        sla.spsolve_batch_different_layout([good] * 2, [np.ones(3)] * 2, sla.LSMR(np.ones(2)))


@pytest.mark.parametrize("method", [sla.BiCGStab, sla.CG])
def test_padding_does_not_make_a_system_look_singular_in_plain_jax(method):
    """The matrices are dominant, diffusive or neither, which each have their own error estimate."""
    kinds = [tridiagonal(9, diagonal=3), tridiagonal(9), tridiagonal(9, 1, 2, 1)]
    matrices = [kind[:n, :n] for kind in kinds for n in (3, 4, 6, 9)]
    b_list = [np.cos(np.arange(len(matrix))) for matrix in matrices]
    triples, method = list(map(triplets, matrices)), method(implementation="xla")
    found = sla.spsolve_batch_different_layout(triples, b_list, method, on_failure="raise")
    assert_close(found, list(map(dense_solve, matrices, b_list)), epsilons=1e8)
