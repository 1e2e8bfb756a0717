import jax
import jax.numpy as jnp
import lineax as lx
import numpy as np
import optimistix as optx
import pytest

import jax_sla as sla
from jax_sla.interop.lineax import SparseOperator, SparseSolver
from tests.support import (
    assert_close,
    custom_calls,
    densify,
    normal,
    run_python,
    system,
    tridiagonal,
)

CHAIN = sla.as_sparse(tridiagonal(5)).pattern


def as_function(matrix):
    vector = jax.ShapeDtypeStruct(matrix.shape[1:], matrix.dtype)
    return lx.FunctionLinearOperator(lambda x: matrix @ x, vector)


@pytest.mark.parametrize(
    ("wrap", "dtype"), [(SparseOperator, "float32"), (as_function, "complex128")]
)
def test_batched_derivatives_match_dense_jax(wrap, dtype):
    A, b = system(dtype=dtype, batch=(2,))

    def ours(values, b):
        operator = wrap(sla.SparseMatrix(A.pattern, values))
        return lx.linear_solve(operator, b, SparseSolver(A.pattern)).value

    def dense(values, b):
        return jnp.linalg.solve(densify(A.pattern, values), b)

    def derivatives(solve):
        def both_modes(values, b):
            x, backward = jax.vjp(solve, values, b)
            return x, backward(b), jax.jvp(solve, (values, b), (values**2, b))[1]

        return jax.jit(jax.vmap(both_modes))(A.values, b)

    assert_close(derivatives(ours), derivatives(dense))


def test_one_factor_serves_the_transpose_and_the_conjugate():
    A, b = system(dtype="complex128")
    solver = SparseSolver(A.pattern)

    def solves(A):
        state = solver.init(as_function(A), {})
        transposed, conjugated = solver.transpose(state, {})[0], solver.conj(state, {})[0]
        states = state, transposed, conjugated, solver.conj(transposed, {})[0]
        return [solver.compute(each, b, {})[0] for each in states]

    dense = A.to_scipy().toarray()
    forms = dense, dense.T, dense.conj(), dense.conj().T
    assert_close(jax.jit(solves)(A), [np.linalg.solve(each, b) for each in forms])


@pytest.mark.cpu_kernels
def test_a_gradient_factors_once():
    A, b = system()

    def loss(A):
        return lx.linear_solve(as_function(A), b, SparseSolver(A.pattern)).value.sum()

    assert sum("factor" in call for call in custom_calls(jax.grad(loss), A)) == 1


def test_least_squares_has_the_gradient_of_qr():
    rng = np.random.default_rng(0)
    A, b = sla.as_sparse(tridiagonal(6, diagonal=4.0)[:, :4]), normal(rng, 6)

    def gradient(solver):
        def loss(A):
            return lx.linear_solve(as_function(A), b, solver).value.sum()

        return jax.jit(jax.value_and_grad(loss))(A)

    assert_close(gradient(SparseSolver(A.pattern, sla.LSMR(rtol=1e-14))), gradient(lx.QR()))


def test_the_operator_acts_like_a_dense_one():
    A, b = system(dtype="complex128")

    @jax.jit
    def views(operator):
        forms = lx.materialise(operator), lx.linearise(operator).T, lx.conj(2 * operator)
        acts = [(each.mv(b), each.as_matrix()) for each in forms]
        return acts, lx.diagonal(operator), lx.tridiagonal(operator)

    assert_close(views(SparseOperator(A)), views(lx.MatrixLinearOperator(A.todense())))


@pytest.mark.parametrize("finder", [optx.Newton, optx.Chord])
def test_optimistix_finds_a_pytree_root_on_a_pattern_without_its_diagonal(finder):
    def residual(y, k):
        return {"u": y["u"] - k * jnp.sin(y["v"].ravel()), "v": y["v"] + y["u"].reshape(2, 2) - 1}

    def root(k):
        solver = SparseSolver(sla.Pattern(np.arange(8), np.roll(np.arange(8), 4), (8, 8)))
        start = {"u": jnp.zeros(4), "v": jnp.arange(4.0).reshape(2, 2) / 4}
        method = finder(rtol=1e-14, atol=1e-14, linear_solver=solver)
        adjoint = optx.ImplicitAdjoint(solver)
        return optx.root_find(residual, method, start, k, adjoint=adjoint).value["v"].mean()

    v, slope = map(np.asarray, jax.jit(jax.value_and_grad(root))(0.3))
    assert_close(v + 0.3 * np.sin(v), 1.0)
    assert_close(slope, -np.sin(v) / (1 + 0.3 * np.cos(v)))


def test_each_failure_has_its_result_and_spoils_only_itself():
    good = tridiagonal(5)
    missed, singular, infinite = good.copy(), good.copy(), good.copy()
    missed[3, 0], singular[2], infinite[1, 1] = 1e-9, 0, np.inf

    @jax.jit
    @jax.vmap
    def solve(matrix):
        operator = lx.MatrixLinearOperator(matrix)
        solution = lx.linear_solve(operator, np.ones(5), SparseSolver(CHAIN), throw=False)
        names = "successful", "singular", "singular", "nonfinite_input"
        results = jnp.stack([solution.result == getattr(lx.RESULTS, name) for name in names])
        return solution.value, results, solution.stats

    with pytest.warns(sla.SolveWarning, match="pattern lacks an entry in row 3"):
        x, results, stats = jax.device_get(solve(np.stack([good, missed, singular, infinite])))
    assert results.diagonal().all()
    assert stats["missed_row"].tolist() == [-1, 3, -1, -1]
    assert stats["status"][1:3].tolist() == [sla.Status.INVALID_INDEX, sla.Status.SINGULAR]
    assert_close(x[0], np.linalg.solve(good, np.ones(5)))
    assert np.isnan(x[1:]).all()


@pytest.mark.cpu_kernels
def test_optimistix_names_a_pattern_that_misses_an_entry():
    def residual(y, _):
        return (y - 1).at[0].add(y[4])

    newton = optx.Newton(rtol=1e-8, atol=1e-8, linear_solver=SparseSolver(CHAIN))
    with pytest.warns(sla.SolveWarning, match="SparseSolver's pattern lacks an entry in row 0"):
        found = jax.block_until_ready(optx.root_find(residual, newton, np.zeros(5), throw=False))
    assert found.result == optx.RESULTS.singular


def test_a_krylov_method_reports_its_steps():
    solver = SparseSolver(CHAIN, sla.CG(maxiter=1))
    solution = lx.linear_solve(SparseOperator(tridiagonal(5)), np.ones(5), solver, throw=False)
    assert solution.result == lx.RESULTS.max_steps_reached
    assert solution.stats["num_steps"] == 1


def test_a_missed_entry_gives_no_gradient_unless_it_is_zero():
    def loss(k, solver):
        operator = lx.MatrixLinearOperator(jnp.asarray(tridiagonal(5)).at[3, 0].set(k))
        return lx.linear_solve(operator, np.ones(5), solver, throw=False).value.sum()

    gradient = jax.jit(jax.grad(loss), static_argnums=1)
    assert_close(gradient(0.0, SparseSolver(CHAIN)), gradient(0.0, lx.LU()))
    with (
        pytest.warns(sla.SolveWarning, match="pattern lacks an entry in row 3"),
        pytest.raises(Exception, match="non-finite"),
    ):
        gradient(0.1, SparseSolver(CHAIN)).block_until_ready()


@pytest.mark.parametrize("rows", [5, 7])
def test_a_solver_without_a_pattern_finds_it(rows):
    def product(k, x):
        return jnp.append(k * x + jax.lax.stop_gradient(jnp.roll(x, 1)), x[: rows - 5])

    def solve(k, solver):
        operator = lx.FunctionLinearOperator(lambda x: product(k, x), jnp.ones(5))
        return lx.linear_solve(operator, jnp.arange(1.0 * rows), solver).value

    k, identity = np.arange(2.0, 7), np.eye(5)
    matrix = np.r_[np.diag(k) + np.roll(identity, 1, 0), identity[: rows - 5]]
    expected = np.linalg.lstsq(matrix, np.arange(1.0 * rows), rcond=None)[0]
    assert_close(solve(k, SparseSolver()), expected)


def test_newton_and_its_adjoint_need_no_pattern():
    def mean(source):
        solver = SparseSolver()
        newton, adjoint = (
            optx.Newton(1e-13, 1e-13, linear_solver=solver),
            optx.ImplicitAdjoint(solver),
        )

        def rate(u, source):
            return jnp.roll(u, 1) - u - u**3 + source

        return optx.root_find(rate, newton, jnp.ones(5), source, adjoint=adjoint).value.mean()

    assert_close(jax.jit(jax.value_and_grad(mean))(8.0), (np.float64(2), np.float64(1 / 12)))


def test_without_a_pattern_the_default_refuses_a_lower_rank():
    operator = lx.FunctionLinearOperator(lambda x: x.sum().repeat(3), jnp.ones(2))
    refused = lx.linear_solve(operator, jnp.ones(3), SparseSolver(), throw=False)
    assert refused.result != lx.RESULTS.successful
    solved = lx.linear_solve(operator, jnp.ones(3), SparseSolver(method="lsmr"))
    assert_close(solved.value, np.full(2, 0.5))


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: SparseSolver(np.ones(2)), TypeError, "pattern must be a Pattern"),
        (lambda: SparseSolver(CHAIN, "qr"), ValueError, "method is 'qr'"),
        (lambda: SparseSolver(method="qr"), ValueError, "method is 'qr'"),
        (lambda: SparseSolver(CHAIN, sla.CG(atol=0.1)), ValueError, "atol=0.1.*use rtol"),
        (lambda: SparseSolver(CHAIN, sla.LSMR(damp=0.1)), ValueError, "damp=0.1"),
        (lambda: SparseOperator(np.ones((3, 2, 2))), ValueError, r"batch shape \(3,\).*vmap"),
        (
            lambda: SparseSolver(CHAIN).init(SparseOperator(np.eye(2)), {}),
            ValueError,
            r"pattern has shape \(5, 5\).*give it shape \(2, 2\)",
        ),
        (
            lambda: SparseSolver(CHAIN).init(
                lx.FunctionLinearOperator(jnp.real, 1j * np.ones(5)), {}
            ),
            TypeError,
            "maps complex128 to float64",
        ),
    ],
)
def test_bad_arguments_are_named(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_only_the_adapter_needs_lineax():
    code = "import sys; sys.modules['lineax'] = None; import jax_sla.interop; print('imported')"
    done = run_python("-c", f"{code}; import jax_sla.interop.lineax", check=False)
    assert done.stdout == "imported\n"
    assert "pip install lineax" in done.stderr
