"""The torch-sla style functions on one pattern, with concrete and with traced indices."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.sparse import BCOO, BCSR

import jax_sla as sla
from jax_sla._native.backends import NATIVE
from tests.gpu.support import backend_in_use
from tests.krylov.support import KRYLOV, krylov, tight
from tests.pairs import each_value
from tests.support import (
    assert_close,
    custom_calls,
    dense_solve,
    dense_with_gradients,
    densify,
    solvers,
    system,
    tridiagonal,
    with_gradients,
)

KINDS = {"lu": "lu", "strumpack": "lu", "cholesky": "cholesky", "ldl": "ldl"} | {
    name: kind for name, (_, kind) in KRYLOV.items()
}
each_indices = pytest.mark.parametrize("traced", [False, True], ids=["concrete", "traced"])


def call(function, traced, pattern, *arrays):
    """`function(row, col, *arrays)` under jit."""
    if traced:
        return jax.jit(function)(pattern.row, pattern.col, *arrays)
    return jax.jit(lambda *arrays: function(pattern.row, pattern.col, *arrays))(*arrays)


@each_value(method=KINDS, traced=[True, False, True], dtype=["float32", "complex128"])
def test_solutions_and_gradients(traced, method, dtype):
    A, b = system(KINDS[method], dtype, batch=(9,))
    rtol = 16 * np.finfo(dtype).eps

    def ours(row, col, *arrays):
        def solve(values, b):
            return sla.spsolve_batch_same_layout(values, row, col, (7, 7), b, method, rtol=rtol)

        return with_gradients(solve)(*arrays)

    expected = dense_with_gradients(A.pattern, A.values, b)
    assert_close(call(ours, traced, A.pattern, A.values, b), expected, 1000)


@each_indices
@pytest.mark.parametrize(
    "method", ["lu", tight("gmres", preconditioner="ilu0")], ids=["lu", "gmres"]
)
def test_hessian_under_vmap(traced, method):
    if traced and method != "lu" and backend_in_use() != NATIVE:
        pytest.skip("only the CPU has incomplete factors for traced indices")
    A, b = system(batch=(2,))

    def hessians(solve, *arrays):
        return jax.vmap(jax.hessian(lambda v, b: jnp.sum(solve(v, b) ** 2), (0, 1)))(*arrays)

    def ours(row, col, *arrays):
        return hessians(lambda v, b: sla.spsolve(v, row, col, (7, 7), b, method), *arrays)

    expected = jax.jit(hessians, static_argnums=0)(solvers(A.pattern)[1], A.values, b)
    assert_close(call(ours, traced, A.pattern, A.values, b), expected, 1000)


@pytest.mark.cpu_kernels
def test_the_backward_pass_is_a_custom_vjp_on_the_saved_factor():
    A, b = system()

    def loss(values):
        return jnp.sum(sla.spsolve(values, A.pattern.row, A.pattern.col, (7, 7), b, "lu") ** 2)

    assert "custom_vjp" in str(jax.make_jaxpr(loss)(A.values))
    assert custom_calls(jax.grad(loss), A.values).count("jax_sla_direct_factor") == 1


@each_value(traced=[True, False], form=["auto", "xla"])
def test_damped_least_squares(traced, form):
    A, b = sla.as_sparse(tridiagonal(7)[:, :4]), jnp.arange(7.0)

    def ours(row, col, values, damp):
        def solve(values, damp):
            return sla.spsolve(values, row, col, (7, 4), b, tight("lsqr", form, damp=damp))

        return with_gradients(solve)(values, damp)

    def dense(values, damp):
        matrix = densify(A.pattern, values)
        return jnp.linalg.solve(matrix.T @ matrix + damp**2 * jnp.eye(4), matrix.T @ b)

    expected = jax.jit(with_gradients(dense))(A.values, 0.5)
    assert_close(call(ours, traced, A.pattern, A.values, 0.5), expected, 1000)


@pytest.mark.parametrize(
    "method",
    ["lu", "cholesky", tight("cg"), tight("cg", "xla", preconditioner="block_jacobi")],
    ids=["lu", "cholesky", "fused", "plain"],
)
def test_each_member_may_have_its_own_traced_indices(method):
    A, b = system("cholesky")
    row, col = (np.tile(each.astype("int64"), (6, 1)) for each in (A.pattern.row, A.pattern.col))
    row[1, 2], col[2, 0], row[3, 5] = -1, 7, 2**32 + 1
    row[5], col[5] = 6 - row[5], 6 - col[5]

    def loss(values, row, col):
        x, info = sla.spsolve(values, row, col, (7, 7), b, method, return_info=True)
        return jnp.where(info.ok, x, 0).sum(), (x, info)

    each = jax.vmap(jax.grad(loss, has_aux=True), (None, 0, 0))
    gradient, (x, info) = jax.jit(each)(A.values, row, col)
    assert (info.status[1:4] == sla.Status.INVALID_INDEX).all()
    assert np.isnan(x[1:4]).all()
    assert not gradient[1:4].any()
    dense = np.asarray(A.todense())
    assert_close(x[np.r_[0, 4, 5]], dense_solve(np.stack([dense, dense, dense[::-1, ::-1]]), b))


@pytest.mark.parametrize("index", [-1, 2, 2**32 + 1])
def test_a_bad_concrete_index_is_named(index):
    with pytest.raises(ValueError, match=rf"col\[1\] is {index}"):
        sla.spsolve([1.0, 1], [0, 1], np.array([0, index]), (2, 2), [1, 1])


@pytest.mark.parametrize("dtype", ["int8", "uint8", "uint32", "uint64"])
def test_traced_indices_of_any_width(dtype):
    indices = np.arange(2).astype(dtype)
    solve = jax.jit(lambda i: sla.spsolve([2.0, 4], i, i, (300, 2), np.ones(300), "lsqr"))
    np.testing.assert_allclose(solve(indices), [0.5, 0.25])


def test_the_default_tolerance_is_relative():
    A, b = system(batch=(2,))
    x = sla.spsolve_batch_same_layout(A.values, A.pattern.row, A.pattern.col, (7, 7), 1e-12 * b)
    np.testing.assert_allclose(1e12 * x, dense_solve(A.todense(), b), atol=1e-9)


def test_options_of_the_call_override_those_of_the_method():
    A = sla.as_sparse(tridiagonal(50, diagonal=3))
    arguments = A.values, A.pattern.row, A.pattern.col, (50, 50), np.ones(50)

    def iterations(*options, **more):
        return sla.spsolve(*arguments, *options, **more, return_info=True)[1].iterations

    assert iterations(krylov("cg", maxiter=3)) == 3
    assert iterations(krylov("cg", maxiter=3), None, 5) == 5
    assert iterations(krylov("cg", maxiter=3), maxiter=10000) > 5
    assert iterations("cg", 100.0) == 0
    assert iterations(krylov("cg", rtol=1e-12), rtol=1e-2) < iterations("cg")
    with pytest.warns(sla.SolveWarning, match="MAX_ITERATIONS"):
        sla.spsolve(*arguments, "cg", maxiter=1)
    with pytest.raises(sla.SolveError, match="MAX_ITERATIONS"):
        sla.spsolve(*arguments, "cg", maxiter=1, on_failure="raise")


@each_indices
def test_the_padding_of_a_template_is_no_entry(traced):
    dense = tridiagonal(4, diagonal=4)
    template = BCOO.fromdense(dense, nse=13)
    values = jnp.stack([template.data, 2 * template.data]).at[:, 10:].set(np.nan)

    def ours(template):
        def solve(values, b):
            return sla.spsolve_batch_coo_same_layout(template, values, b, "cg", rtol=1e-14)

        return with_gradients(solve)(values, jnp.ones((2, 4)))

    x, (gradient, _) = (jax.jit(ours) if traced else ours)(template)
    assert_close(x, dense_solve(np.stack([dense, 2 * dense]), np.ones(4)))
    assert np.isfinite(gradient).all()
    assert not gradient[:, 10:].any()


def test_the_solver_object_analyses_once_and_uses_its_device(monkeypatch):
    A, b = system("cholesky", batch=(3,), n=23)
    calls, analyse = [], sla._cpu.analyse
    monkeypatch.setattr(sla._cpu, "analyse", lambda *given: calls.append(1) or analyse(*given))
    order = np.random.default_rng(23).permutation(A.pattern.nnz)
    row, col = A.pattern.row[order], A.pattern.col[order]
    solver = sla.ParallelBatchSolver(row, col, (23, 23), "cholesky", device="cpu:2")
    for x in (solver(A.values[:, order], b), solver.solve(A.values[:, order], b, atol=1e-3)):
        assert x.devices() == {jax.devices()[2]}
        assert_close(x, dense_solve(A.todense(), b))
    assert calls == [1]


TRIPLETS = [1.0, 1], [0, 1], [0, 1], (2, 2)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: sla.spsolve(*TRIPLETS, [1, 1], "cudss_ldlt"), ValueError, "cuDSS.*'ldl'"),
        (lambda: sla.spsolve(*TRIPLETS, [1, 1], "lu", -1.0), ValueError, "atol"),
        (lambda: sla.spsolve([1.0], *TRIPLETS[1:], [1, 1]), ValueError, "2 entries"),
        (lambda: sla.spsolve_batch_same_layout(*TRIPLETS, np.eye(2)), ValueError, "val_batch"),
        (lambda: sla.ParallelBatchSolver(*TRIPLETS[1:], device="abacus"), ValueError, "abacus"),
        (lambda: sla.ParallelBatchSolver(*TRIPLETS[1:], device=0), TypeError, "device"),
        (
            lambda: jax.jit(lambda i: sla.spsolve([1.0], i, i, (1, 1), [1]))(jnp.zeros(1)),
            TypeError,
            "integers",
        ),
    ],
)
def test_misuse(call, error, message, monkeypatch):
    monkeypatch.setattr("jax_sla._native.sparse_libraries.obstacle", lambda _: "it is absent")
    with pytest.raises(error, match=message):
        call()


@each_indices
def test_spsolve_is_direct_unless_no_factor_fits(traced, monkeypatch):
    A, b = system()

    def report():
        def solve(row, col, values):
            return sla.spsolve(values, row, col, (7, 7), b, maxiter=1, return_info=True)

        return call(solve, traced, A.pattern, A.values)

    assert_close(report()[0], dense_solve(A.todense(), b))
    for name in ("factor_fits", "dense_factor_fits"):
        monkeypatch.setattr(f"jax_sla._torch_sla.methods.{name}", lambda *_: False)
    assert report()[1].status == sla.Status.MAX_ITERATIONS


def test_spsolve_takes_a_preconditioner_and_torch_slas_names():
    A, b = tridiagonal(30), np.ones(30)
    steps = [
        sla.spsolve_coo(A, b, method="cg", rtol=1e-9, preconditioner=name, return_info=True)[
            1
        ].iterations
        for name in ("ic0", "none")
    ]
    assert steps[0] <= 2 < steps[1]
    assert_close(sla.spsolve_coo(-A, b, method="ldlt"), -np.linalg.solve(A, b))
    with pytest.raises(ValueError, match="preconditioner is 'ssor'"):
        sla.spsolve_coo(A, b, preconditioner="ssor")


@pytest.mark.parametrize(("form", "solve"), [(BCOO, sla.spsolve_coo), (BCSR, sla.spsolve_csr)])
@pytest.mark.parametrize("shape", [(5, 5), (5, 3)])
def test_jaxs_matrices_with_padding(form, solve, shape):
    dense, b = tridiagonal(5, upper=0.5)[:, : shape[1]], np.arange(5.0)
    A = form.fromdense(dense, nse=15)
    assert_close([solve(A, b), jax.jit(solve)(A, b)], 2 * [np.linalg.pinv(dense) @ b], epsilons=1e7)
