"""The functions under JAX's transformations, and the programs that XLA is given."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_sla import dense
from tests.dense.differences import along, assert_gradient, random_like, weighted
from tests.dense.functions import FUNCTIONS
from tests.dense.support import skip_unless_native
from tests.support import assert_close, compiled_text, custom_calls, normal

FACTOR, SOLVE = "jax_sla_dense_factor", "jax_sla_dense_solve"


@pytest.fixture(autouse=True)
def _whatever_the_back_end(backend):
    skip_unless_native(backend)


def test_nested_vmap_over_any_axis():
    """The outer one maps only the first argument, along its last axis."""
    for name in [
        "solve_columns",
        "lstsq_wide",
        "inv",
        "slogdet",
        "cholesky",
        "cho_solve",
        "solve_triangular",
        "rq_wide",
    ]:
        function = FUNCTIONS[name]
        a, *rest = function.arguments((3, 7))
        rest = [b[0] for b in rest]
        mapped = jax.vmap(jax.vmap(function.ours), (3, *[None] * len(rest)))
        expected = function.reference(a, *(np.stack([b] * 3) for b in rest))
        assert_close(jax.jit(mapped)(np.moveaxis(a, 0, 3), *rest), expected)


def test_gradients_of_shared_arguments_are_summed():
    for name in ["solve", "cho_solve"]:
        function = FUNCTIONS[name]
        arrays = function.arguments((3, 1))[0], function.arguments((1, 5))[1]
        weights = random_like(function.reference(*arrays), 0)
        gradients = jax.jit(jax.grad(weighted(function.ours, weights), (0, 1)))(*arrays)
        assert_gradient(gradients, weighted(function.reference, weights), arrays)


def test_a_hessian_through_scan_and_checkpoint():
    (a,), b = FUNCTIONS["cholesky"].arguments(), np.arange(4.0)

    def step(linalg, a, x):
        a = a + x[:, None] * x
        c = linalg.cholesky(a)
        x = x + linalg.qr(c)[0][0]
        return x + linalg.solve(c, x) + linalg.inv(c)[-1] * linalg.slogdet(c)[1]

    def ours(t):
        body = jax.checkpoint(lambda x, _: (step(dense, a * t, x), None))
        return jax.lax.scan(body, b, length=2)[0].sum()

    def reference(t):
        return step(np.linalg, a * t, step(np.linalg, a * t, b)).sum()

    expected = along([1], along([1], reference))(1.0)
    np.testing.assert_allclose(jax.jit(jax.hessian(ours))(1.0), expected, rtol=1e-6)


def test_jacobians():
    a, b = FUNCTIONS["solve"].arguments()
    inverse = np.linalg.inv(a)
    for jacobian in (jax.jacfwd, jax.jacrev):
        found = jax.jit(jacobian(dense.solve, (0, 1)))(a, b)
        assert_close(found, (-inverse[..., None] * (inverse @ b), inverse))
    assert_close(jax.linear_transpose(lambda b: dense.solve(a, b), b)(b), [inverse.T @ b])


def test_strict_promotion_settings():
    for name in ["solve", "slogdet", "cholesky", "qr_wide"]:
        function = FUNCTIONS[name]
        arrays = function.arguments((2,), "complex64")
        with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
            found, _ = jax.jit(lambda *x, f=function.ours: jax.jvp(f, x, x))(*arrays)
        assert_close(found, function.reference(*arrays))
    arrays = FUNCTIONS["lstsq_wide"].arguments((2,), "complex64")
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        types = jax.eval_shape(lambda *x: jax.jvp(dense.lstsq, x, x), *arrays)
    assert [(each.shape, each.dtype) for each in types] == [((2, 4), "complex64")] * 2


@pytest.mark.parametrize("name", ["solve", "inv", "cholesky", "cho_solve", "qr_tall", "rq_wide"])
def test_one_call_and_no_other_pass(name):
    function = FUNCTIONS[name]
    text = compiled_text(jax.vmap(function.ours), *function.arguments((3, 20)))
    operations = re.findall(r" ([a-z][\w-]*)\(", text[text.index("ENTRY") :].partition("\n")[2])
    views = {"parameter", "bitcast", "get-tuple-element", "tuple"}
    assert [each for each in operations if each not in views] == ["custom-call"]


def test_a_gradient_factors_once_and_multiplies_once():
    a, b = FUNCTIONS["solve"].arguments()[0], normal(np.random.default_rng(0), (50, 4))
    for solve in (jax.vmap(dense.solve, (None, 0)), lambda a, b: dense.solve(a, b.T)):
        assert custom_calls(solve, a, b) == [SOLVE]
        gradient = jax.grad(lambda a, b, solve=solve: (solve(a, b) ** 2).sum())
        assert custom_calls(gradient, a, b) == [FACTOR, SOLVE, SOLVE]
        # Neither the matrix, its factor nor its cotangent has a copy for each vector.
        assert not re.search(r"50x(4x4|16|21)x|4x4x50", jax.jit(gradient).lower(a, b).as_text())


def test_a_constant_matrix_is_factored_outside_a_scan():
    a, b = FUNCTIONS["solve"].arguments()

    def march(a):
        return jax.lax.scan(lambda x, _: (dense.solve(a, x), None), b, length=50)[0].sum()

    text = compiled_text(jax.grad(march), a)
    assert text.count(f'"{FACTOR}"') == 1
    assert FACTOR in text[text.index("ENTRY") :]


def test_other_platforms_multiply_at_full_precision():
    def total(a, b):
        results = dense.lstsq(a[:, :3], b), dense.inv(a), dense.cholesky(a), dense.qr(a)
        return sum(jnp.sum(x * x) for x in jax.tree.leaves(results))

    arrays = FUNCTIONS["solve"].arguments(dtype="float32")
    with jax.default_matmul_precision("default"):
        text = jax.jit(jax.grad(total)).trace(*arrays).lower(lowering_platforms=("tpu",)).as_text()
    products = re.findall("dot_general.*", text)
    assert products
    assert [each for each in products if "HIGHEST" not in each] == []
