"""Which form a sparse solve takes on a GPU, which can be seen without one."""

import functools
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.sparse import BCOO

import jax_sla as sla
from jax_sla._native import gpu, sparse_libraries
from jax_sla._native.backends import BACKENDS, PORTABLE
from tests.gpu.support import check_lowering
from tests.krylov.support import KRYLOV
from tests.support import METHODS, grid, system, with_gradients

A, B = system("cholesky", batch=(2,))
LAYOUT = A.pattern.row, A.pattern.col, A.shape
TEMPLATE = BCOO((A.values[0], np.stack(LAYOUT[:2], 1)), shape=A.shape)


def matrix(values):
    return sla.SparseMatrix(A.pattern, values)


# Each takes a batch of values and of b, and a method.
FUNCTIONS = {
    "solve": lambda v, b, m: sla.solve(matrix(v), b, m),
    "factor": lambda v, b, m: sla.factor(matrix(v), m).H.solve(matrix(v) @ b),
    "spsolve": lambda v, b, m: sla.spsolve(v[0], *LAYOUT, b[0], m),
    "spsolve_coo": lambda v, b, m: sla.spsolve_coo(
        BCOO((v[0], TEMPLATE.indices), shape=A.shape), b[0], method=m
    ),
    "spsolve_csr": lambda v, b, m: sla.spsolve_csr(matrix(v[0]), b[0], method=m),
    "nonlinear_solve": lambda v, b, m: sla.nonlinear_solve(
        lambda x: matrix(v[0]) @ x + x**3 - b[0], b[0], method=m
    ),
    "spsolve_batch_same_layout": lambda v, b, m: sla.spsolve_batch_same_layout(v, *LAYOUT, b, m),
    "spsolve_batch_different_layout": lambda v, b, m: sla.spsolve_batch_different_layout(
        [(v[0], *LAYOUT), (v[1, :1], [0], [0], (1, 1))], [b[0], b[1, :1]], m
    ),
    "spsolve_batch_coo_same_layout": lambda v, b, m: sla.spsolve_batch_coo_same_layout(
        TEMPLATE, v, b, m
    ),
    "spsolve_batch_coo_different_layout": lambda v, b, m: sla.spsolve_batch_coo_different_layout(
        [BCOO((v[0], TEMPLATE.indices), shape=A.shape)], [b[0]], m
    ),
    "ParallelBatchSolver": lambda v, b, m: sla.ParallelBatchSolver(*LAYOUT, m)(v, b),
}


def there_and_back(function, method):
    return with_gradients(lambda values, b: function(values, b, method))


def handlers(platform, function, *arrays):
    return {name.split("_", 3)[3] for name in check_lowering(platform, function, *arrays)}


def handlers_for(platform, pattern, method, batch, dtype="float64", function=sla.solve):
    values, b = (
        jax.ShapeDtypeStruct((batch, size), dtype) for size in (pattern.nnz, pattern.shape[0])
    )
    return handlers(
        platform, lambda v, b: function(sla.SparseMatrix(pattern, v), b, method), values, b
    )


@functools.cache
def mesh(side):
    return sla.as_sparse(grid(side)).pattern


def band(n, width):
    return sla.Pattern(*np.nonzero(abs(np.subtract.outer(*2 * [np.arange(n)])) <= width), (n, n))


@pytest.fixture(autouse=True)
def _with_libraries(monkeypatch):
    monkeypatch.setattr(sparse_libraries, "obstacle", lambda _: None)


def test_every_public_function_is_covered():
    assert {name for name in sla.__all__ if "solve" in name or name == "factor"} < set(FUNCTIONS)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("method", ["lu", "bicgstab"])
def test_a_function_and_its_gradient_stay_on_the_device(platform, name, method):
    found = handlers(platform, there_and_back(FUNCTIONS[name], method), A.values, B)
    is_padded = name == "spsolve_batch_different_layout"
    expected = {
        "lu": {"direct_factor", "direct_solve"},
        "bicgstab": {"krylov_set_up", "krylov_solve"},
    }
    assert "direct_solve" not in found if is_padded else found == expected[method]


@pytest.mark.parametrize("method", [*METHODS, *KRYLOV])
def test_each_method_has_a_kernel(platform, method):
    found = handlers_for(platform, mesh(5), METHODS.get(method, method), 3, "complex64")
    assert found == {"direct_solve" if method in METHODS else "krylov_solve"}


@pytest.mark.parametrize(
    ("side", "batch", "options", "is_fused"),
    [
        (32, 1, {}, True),
        (32, 1, {"preconditioner": "block_jacobi"}, True),
        (32, 1, {"preconditioner": sla.BlockJacobi(64)}, False),
        (8, 1, {"preconditioner": "ic0", "implementation": "fused"}, False),
        (32, 1, {"implementation": "xla"}, False),
        (128, 1, {}, False),
        (128, 1, {"implementation": "fused"}, True),
        (128, 64, {}, True),
    ],
)
def test_the_choice_for_a_krylov_method(platform, side, batch, options, is_fused):
    found = handlers_for(platform, mesh(side), sla.CG(**options), batch)
    assert found == ({"krylov_solve"} if is_fused else set())


@pytest.mark.parametrize(
    ("pattern", "batch", "method", "expected"),
    [
        (lambda: mesh(32), 1, sla.LU(), "direct_solve"),
        (lambda: mesh(200), 2, sla.LU(), "library_solve"),
        (lambda: mesh(200), 100, sla.LU(), "direct_solve"),
        (lambda: mesh(200), 2, sla.LU(implementation="sparse"), "direct_solve"),
        (lambda: mesh(9), 5, sla.LU(implementation="dense"), "getrf"),
        (lambda: band(8, 8), 5, sla.LU(), "direct_solve"),
        (lambda: band(40, 40), 5, sla.LU(), "solve"),
        (lambda: band(99, 40), 5, sla.LDL(), "getrf"),
        (lambda: band(99, 40), 10**6, sla.LU(), "direct_solve"),
        (lambda: band(99, 99), 5, sla.Cholesky(), "potrf"),
        (lambda: band(99, 99), 5, sla.Cholesky(implementation="sparse"), "direct_solve"),
    ],
)
def test_the_choice_for_a_direct_method(platform, pattern, batch, method, expected):
    assert expected in handlers_for(platform, pattern(), method, batch)


def test_a_factor_is_dense_only_if_its_array_has_room(platform):
    def by_factor(A, b, method):
        return sla.factor(A, method).solve(b)

    assert "direct_factor" in handlers_for(platform, band(99, 40), "lu", 5, function=by_factor)
    assert "direct_factor" in handlers_for(platform, mesh(200), "lu", 1, function=by_factor)
    assert "getrf" in handlers_for(platform, band(99, 99), "lu", 5, function=by_factor)


def test_a_library_that_cannot_serve_is_not_chosen(platform, monkeypatch):
    monkeypatch.setattr(sparse_libraries, "obstacle", lambda _: "it is not installed")
    assert handlers_for(platform, mesh(200), "lu", 1, "complex64") == {"direct_solve"}
    assert handlers_for(platform, mesh(200), "lu", 1) == {"direct_solve"}


def test_a_symbolic_batch(platform):
    (batch,) = jax.export.symbolic_shape("batch")
    types = [jax.ShapeDtypeStruct((batch, array.shape[1]), array.dtype) for array in (A.values, B)]
    allowed = [jax.export.DisabledSafetyCheck.custom_call(f"jax_sla_{platform}_direct_solve")]
    solve = jax.jit(lambda v, b: sla.solve(matrix(v), b))
    exported = jax.export.export(solve, platforms=[platform], disabled_checks=allowed)(*types)
    assert exported.out_avals[0].shape == (batch, 7)


def lower_with_traced_indices(platform, method, n=7):
    indices = jnp.arange(n)
    solve = jax.jit(lambda row, b: sla.spsolve(b, row, row, (n, n), b, method))
    return solve.trace(indices, jnp.ones(n)).lower(lowering_platforms=(platform,))


def test_what_a_gpu_cannot_do_is_refused(platform):
    other = sla.LU(implementation="rocsolver" if platform == "cuda" else "cudss")
    with pytest.raises(ValueError, match=r"runs only on the platform .*method='lu'"):
        handlers_for(platform, mesh(5), other, 1)
    with pytest.raises(ValueError, match="needs concrete indices"):
        lower_with_traced_indices(platform, sla.LU(implementation="sparse"))
    with pytest.raises(sla.TooLargeError, match=r"need 8e\+10 bytes"):
        lower_with_traced_indices(platform, "lu", 10**5)


def test_a_device_without_an_extension_has_the_dense_form():
    def lower(method):
        solve = jax.jit(there_and_back(FUNCTIONS["factor"], method))
        return solve.trace(A.values, B).lower(lowering_platforms=("tpu",)).as_text()

    assert "custom_call @jax_sla" not in lower("cholesky")
    with pytest.raises(ValueError, match="needs an extension"):
        lower(sla.LU(implementation="sparse"))


@pytest.fixture
def no_extension(platform, monkeypatch):
    monkeypatch.setitem(BACKENDS, platform, PORTABLE)
    monkeypatch.setitem(gpu.OBSTACLES, platform, "`this command` builds it")
    gpu.warn_of_missing_extension.cache_clear()
    jax.clear_caches()
    yield
    jax.clear_caches()


@pytest.mark.parametrize("first", ["lu", "cg"])
def test_a_gpu_without_its_extension_warns_once(platform, no_extension, first):
    def lower(method):
        traced = jax.jit(lambda v, b: sla.solve(matrix(v), b, method)).trace(A.values, B)
        return traced.lower(lowering_platforms=(platform,)).as_text()

    with pytest.warns(RuntimeWarning, match=f"on {platform} .* `this command` builds it"):
        lower(first)
    with warnings.catch_warnings(action="error"):
        assert "custom_call @jax_sla" not in lower("ldl")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_without_the_extension_no_error_advises_its_kernel(platform, no_extension):
    with pytest.raises(sla.TooLargeError, match="`this command` builds it") as refusal:
        handlers_for(platform, mesh(200), "lu", 2)
    assert "implementation" not in str(refusal.value)
    assert "split" not in str(refusal.value)  # one matrix is too large already


def test_a_determinant_is_not_sent_to_methods_that_have_none(platform):
    with pytest.raises(sla.TooLargeError, match=r"; use the CPU$"):
        handlers_for(platform, mesh(200), "lu", 1, function=lambda A, *_: sla.factor(A).slogdet())
