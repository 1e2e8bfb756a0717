"""Promotion, bad arguments and derivatives, which no back end sees."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_sla import dense
from jax_sla._native.backends import BACKENDS, PORTABLE
from tests.dense.support import ROUTINES, example

A, B, TAU, PIVOTS = np.eye(3), np.ones(3), np.zeros(3), np.arange(3)
TALL, BATCH = np.ones((4, 3)), np.ones((2, 3, 3))

ERRORS = [
    (lambda: dense.getrf(B), ValueError, r"a has shape \(3,\); pass matrices"),
    (lambda: dense.potrf(TALL), ValueError, r"a has shape \(4, 3\); pass square"),
    (lambda: dense.getri(TALL, PIVOTS), ValueError, r"lu has shape \(4, 3\); pass square"),
    (lambda: dense.geqrf([[1, 2], [3]]), ValueError, "a must be a rectangular array"),
    (lambda: dense.hetrf("a"), TypeError, "a must be a dense array of numbers, not str"),
    (lambda: dense.potrs(A, None), TypeError, "b must be a dense array of numbers, not NoneType"),
    (lambda: dense.getrf(A.astype("f2")), TypeError, "a has dtype float16; convert to float32"),
    (lambda: dense.potrf(A, "U"), TypeError, "lower must be a Python True or False, not 'U'"),
    (lambda: jax.jit(dense.hetrf)(A, True), TypeError, "lower must be a Python True or False"),
    (lambda: dense.trtrs(A, B, lower=True, unit_diagonal=1), TypeError, "unit_diagonal must be"),
    (lambda: dense.potrs(A, B, columns=[]), TypeError, "columns must be a Python True or False"),
    (lambda: dense.getrs(A, PIVOTS, B, 1), ValueError, "trans is 1; use 'N', 'T' or 'C'"),
    (lambda: dense.ormqr(A, TAU, A, "left"), ValueError, "side is 'left'; use 'L' or 'R'"),
    (lambda: dense.orgqr(A, TAU, mode="full"), ValueError, "mode is 'full'; use 'reduced' or"),
    (lambda: dense.potrs(A, TALL), ValueError, r"b has shape \(4, 3\) and is read as columns"),
    (lambda: dense.potrs(A, BATCH), ValueError, r"b has shape \(2, 3, 3\), but beside a matrix"),
    (lambda: dense.potrs(BATCH, TALL), ValueError, r"batch axes \(4,\) do not broadcast"),
    (lambda: dense.orgqr(BATCH, TALL), ValueError, r"\(2,\) of qr and \(4,\) of tau do not"),
    (lambda: dense.orgqr(A, np.ones(4)), ValueError, r"tau has shape \(4,\).*3 reflectors"),
    (lambda: dense.ormrq(A, TAU[:2], A), ValueError, r"tau has shape \(2,\).*what gerqf returned"),
    (lambda: dense.ormqr(TALL, TAU, A), ValueError, r"c has shape \(3, 3\).*\[\.\.\., 4, k\]"),
    (lambda: dense.ormrq(TALL, TAU, TALL.T, "R"), ValueError, r"must be \[\.\.\., k, 3\]"),
    (lambda: dense.getri(A, [0, 1]), ValueError, r"pivots has shape \(2,\).*\[\.\.\., 3\]"),
    (lambda: dense.getri(A, [[0], [1, 2]]), ValueError, "pivots must be a rectangular array"),
    (lambda: dense.getri(A, TAU), TypeError, "pivots must hold integers, not float64"),
    (lambda: jax.jit(dense.getri)(A, TAU), TypeError, "pivots must hold integers, not float64"),
    (lambda: dense.getri(A, PIVOTS + 1), ValueError, r"pivots\[2\] is 3, but .* from 0 to 2"),
    (lambda: dense.getri(A, [0, 2**70, 2]), ValueError, rf"pivots\[1\] is {2**70}"),
    (lambda: dense.getri(A, jnp.array([0, 2**32 + 1, 2])), ValueError, "is 4294967297"),
    (lambda: dense.getrs(BATCH, [PIVOTS, -PIVOTS], B), ValueError, r"pivots\[1, 1\] is -1"),
    (lambda: jax.jit(lambda a: dense.getri(a, -PIVOTS))(A), ValueError, r"pivots\[1\] is -1"),
    (lambda: dense.hetrs(A, PIVOTS, B), ValueError, r"pivots\[0\] is 0, but .* from 1 to 3"),
    (lambda: dense.hetrs(A, np.uint8([1, 2, 4]), B), ValueError, r"pivots\[2\] is 4"),
    (lambda: dense.hetrs(A, [1, -2, -3], B), ValueError, r"pivots\[1\] is -2, but .* equal pairs"),
    (lambda: dense.hetrs(A, [-3, -3, -3], B), ValueError, r"pivots\[2\] is -3"),
]


@pytest.mark.parametrize(("call", "kind", "message"), ERRORS, ids=[each[2] for each in ERRORS])
def test_a_bad_argument_is_named(call, kind, message):
    with pytest.raises(kind, match=message):
        call()


@pytest.mark.parametrize(
    ("c", "b", "x"),
    [
        ("float32", "float32", "float32"),
        ("float32", "float64", "float64"),
        ("float64", "complex64", "complex128"),
        ("int32", "float32", "float32"),
        ("bool", "int8", "float64"),
        ("float16", "float32", "float32"),
    ],
)
def test_promotion(c, b, x):
    assert jax.eval_shape(dense.potrs, A.astype(c), B.astype(b)).dtype == x


@pytest.mark.parametrize(
    ("dtype", "bad"), [("int64", 2**32), ("int64", -(2**32)), ("uint64", 2**63), ("uint32", -5)]
)
def test_traced_pivots_do_not_wrap(backend, dtype, bad):
    @jax.jit
    def solve(pivots):
        return dense.getrs(A, pivots, B), dense.hetrs(A, pivots + 1, B)

    # In 32 bits the second member's would be valid: (0, 1, 2), or for hetrs (-2, -2, 3).
    pivots = np.array([PIVOTS, PIVOTS], dtype)
    pivots[1, :2] = [2**32 - 3] * 2 if dtype == "uint32" else [bad, bad + 1]
    np.testing.assert_array_equal(solve(pivots), [[B, B * np.nan]] * 2)


def test_narrow_pivots_beside_a_large_matrix(backend):
    pivots, b = np.arange(200).clip(max=127).astype("int8"), np.ones(200)
    np.testing.assert_array_equal(dense.getrs(np.eye(200), pivots, b), b)
    np.testing.assert_array_equal(dense.getrs(np.eye(200), jnp.asarray(pivots), b), b)


def test_wide_pivots_are_checked_without_x64():
    with jax.enable_x64(False), pytest.raises(ValueError, match="is 4294967297"):
        dense.getrs(A, np.array([0, 2**32 + 1, 2]), B)


@pytest.mark.parametrize("name", ROUTINES)
def test_a_derivative_is_refused_unless_it_is_stopped(name):
    ours, _, (a, *others) = example(name)

    def loss(a):
        return jax.tree.leaves(ours(a, *others))[0].sum()

    for derivative in jax.grad(loss), jax.jacfwd(jax.jit(loss)):
        with pytest.raises(TypeError, match=rf"{name} has no derivative; use sla\.dense\.\w+"):
            jax.eval_shape(derivative, a)
    stopped = jax.grad(jax.jit(lambda a: loss(jax.lax.stop_gradient(a)) * a.sum()))
    assert jax.eval_shape(stopped, a).shape == a.shape


@pytest.mark.parametrize("name", ROUTINES)
def test_a_call_is_one_compiled_program(name):
    ours, _, arrays = example(name, dtype="float32")
    assert [each.primitive.name for each in jax.make_jaxpr(ours)(*arrays).eqns] == ["jit"]


@pytest.mark.parametrize("platform", ["cuda", "rocm", "tpu"])
def test_the_portable_forms_lower_for(platform, monkeypatch):
    monkeypatch.setitem(BACKENDS, platform, PORTABLE)
    examples = [example(name, (2,), dtype="complex64") for name in ROUTINES]
    program = jax.jit(lambda: [ours(*arrays) for ours, _, arrays in examples])
    text = program.trace().lower(lowering_platforms=(platform,)).as_text()
    targets = re.findall(r"custom_call @(\w+)", text)
    assert targets
    assert not [target for target in targets if target.startswith(("jax_sla", "lapack"))]
