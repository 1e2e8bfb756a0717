"""`nonlinear_solve`, against roots in closed form and an unrolled dense Newton's method."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import jax_sla as sla
from jax_sla import Status
from tests import transformations
from tests.accuracy import TARGET
from tests.meshes import KINDS, mesh_of_kind, needs_devices
from tests.pairs import each_value
from tests.support import (
    DTYPES,
    assert_close,
    custom_calls,
    normal,
    system,
    tridiagonal,
    with_gradients,
)


def cubic_on(pattern):
    """Ours and the reference, for the root of `A x + x^3 / 100 = b`."""

    def f(x, values, b):
        return sla.SparseMatrix(pattern, values) @ x + x**3 / 100 - b

    def unrolled(values, b):
        def step(x, _):
            return x - jnp.linalg.solve(
                jax.jacfwd(f, holomorphic=jnp.iscomplexobj(b))(x, values, b), f(x, values, b)
            ), None

        return jax.lax.scan(step, jnp.zeros_like(b), length=10)[0]

    return lambda values, b, **options: sla.nonlinear_solve(
        f, jnp.zeros_like(b), values, b, **options
    ), unrolled


@each_value(dtype=DTYPES, method=["auto", "cholesky", "gmres", "lu"])
def test_roots_and_gradients(dtype, method):
    A, _ = system("cholesky" if method == "cholesky" else "lu", dtype, (3,))
    ours, reference = cubic_on(A.pattern)
    found, expected = (
        jax.jit(with_gradients(jax.vmap(f)))
        for f in (lambda *x: ours(*x, method=method), reference)
    )

    @settings(max_examples=10)
    @given(st.integers(0, 2**32))
    def compare(seed):
        b = normal(np.random.default_rng(seed), (3, 7), dtype)
        assert_close(found(A.values, b), expected(A.values, b), epsilons=2000)

    compare()


@pytest.mark.parametrize("name", ["nested_vmap", "grad_of_shared_arguments", "hessian", "scan"])
def test_transformations(name):
    (A, b), transform = system(n=4), getattr(transformations, name)
    found, expected = (
        jax.jit(lambda *x, f=f: transform(f, *x))(A.values, b / 4) for f in cubic_on(A.pattern)
    )
    assert_close(found, expected, epsilons=1e5)


def test_third_derivatives_through_checkpoint_and_scan():
    def root(p):
        step = jax.checkpoint(lambda p, _: (sla.nonlinear_solve(lambda x: x**2 - p, 1.0), None))
        return jax.lax.scan(step, p, length=2)[0]

    third = jax.jit(jax.grad(jax.jacfwd(jax.grad(root))))
    assert_close(third(3.0), np.float64(21 / 64 * 3 ** (-11 / 4)), epsilons=1e4)


def test_pytrees_promotion_and_arguments_of_any_kind():
    def f(x, power, label):
        assert label == "kept"
        return [x["u"] ** power - (8 + 0j), x["p"] - 1j * x["u"].sum()]

    x = sla.nonlinear_solve(f, {"u": np.ones((2, 1), int), "p": 0}, 3, "kept")
    assert_close(x, {"u": np.full((2, 1), 2 + 0j), "p": np.array(4j)})
    assert sla.nonlinear_solve(lambda x: x, np.zeros(0)).shape == (0,)


def bratu(u, load):
    return sla.as_sparse(tridiagonal(len(u))) @ u - load * jnp.exp(u) / (len(u) + 1) ** 2


def test_each_member_stops_on_its_own_and_a_failed_one_can_be_masked():
    loads = np.array([0, 0.1, 3.4, 5])  # there is no root above 3.51

    def loss(scale, is_masked):
        u, info = jax.vmap(
            lambda load: sla.nonlinear_solve(bratu, np.zeros(15), scale * load, return_info=True)
        )(loads)
        return jnp.where(info.ok | ~is_masked, u.sum(-1), 0).sum(), (u, info)

    def reference(scale):
        roots = (
            scipy.optimize.fsolve(bratu, np.zeros(15), scale * load, xtol=1e-11)
            for load in loads[1:3]
        )
        return sum(map(np.sum, roots))

    second = jax.jit(
        lambda s, mask: jax.jvp(
            lambda s: jax.grad(loss, has_aux=True)(s, mask), (s,), (1.0,), has_aux=True
        )
    )
    slope, curvature, (u, info) = second(1.0, np.True_)
    assert info.status.tolist() == [0, 0, 0, Status.BREAKDOWN]
    assert info.iterations[0] == 0 < info.iterations[1] < info.iterations[2]
    assert np.isnan(u[3]).all()
    low, middle, high = map(reference, [1 - 1e-4, 1, 1 + 1e-4])
    np.testing.assert_allclose(u[:3].sum(), middle, rtol=1e-11)
    np.testing.assert_allclose(
        [slope, curvature], [(high - low) / 2e-4, (high - 2 * middle + low) / 1e-8], rtol=1e-4
    )
    assert np.isnan(second(1.0, np.False_)[:2]).all()


def test_nan_in_one_member_does_not_reach_a_shared_parameter():
    def loss(p):
        x, info = jax.vmap(
            lambda q: sla.nonlinear_solve(lambda x: x**2 - p * q, 1.0, return_info=True)
        )(np.array([4, np.nan, -1]))
        return jnp.where(info.ok, x, 0).sum(), info.status

    slope, status = jax.jit(jax.grad(loss, has_aux=True))(1.0)
    assert status.tolist() == [0, Status.NON_FINITE, Status.SINGULAR]
    assert_close(slope, np.float64(1))


DIODE_VOLTAGE = scipy.optimize.brentq(lambda x: 1e-14 * np.expm1(x / 0.025) + x - 5, 0, 1)
# Each with its first guess, and its root or None if it must fail.
SCALAR_CASES = [
    (jnp.arctan, 30, 0),  # undamped steps diverge
    (lambda x: jnp.exp(x) - 1, 3, 0),
    (lambda x: x - 2 * jnp.tanh(x) / math.tanh(2), 900, 2),  # 0 is a root too
    (lambda x: jnp.log(x) - 1, 50, np.e),  # a full step leaves the domain
    (lambda x: 1e-14 * jnp.expm1(x / 0.025) + x - 5, 0, DIODE_VOLTAGE),
    (lambda x: 1e-20 * (x**2 - 2), 1, 2**0.5),
    (lambda x: (x * 1e9) ** 2 - 2, 1e-9, 2**0.5 * 1e-9),
    (lambda x: jnp.tanh(x - 1000) - 0.5, 999, 1000 + np.arctanh(0.5)),
    (lambda x: x**2 + 1, 0.7, None),
    (jnp.exp, 0, None),  # the residual falls for ever
    (lambda x: ((x - 4) * x + 6) * x * x - 4 * x + 1, 2, None),  # rounding hides (x - 1)^4
    (lambda x: (x - 1) ** 2, 2, None),  # there is no derivative
    (lambda x: jnp.maximum(x - 1, 3 * (x - 1)), 2, None),  # nor on a kink
    (lambda x: jnp.sign(x - 1) + (x - 1), 3, None),  # a jump across zero
]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_kink_at_zero_has_no_derivative_unless_the_zero_is_held(dtype):
    equations = [
        lambda x, p: x + abs(x) / 2 - p,
        lambda x, p: x + jnp.sign(x) - p,
        lambda x, p: x + x * abs(x) - p,  # smooth enough
        lambda x, p: x + abs(x) / 2,  # held at zero
    ]

    def root(p, k):
        def f(x):
            return jnp.stack([jax.lax.switch(k, equations, x[0], p), x[1] - x[0] - 1e6 * p - 1])

        return sla.nonlinear_solve(f, jnp.array([0, 2], dtype))[0]

    p, k = np.array([0, 0, 0, 0, 3], dtype), np.array([0, 1, 2, 3, 0])
    x, slope = jax.jit(jax.vmap(jax.value_and_grad(root)))(p, k)
    np.testing.assert_allclose(x, [0, 0, 0, 0, 2], rtol=1e-6)
    np.testing.assert_allclose(slope, [np.nan, np.nan, 1, 0, 2 / 3], rtol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_hard_scalar_equations(dtype):
    functions, guesses, roots = zip(*SCALAR_CASES, strict=True)

    def solve(k, x0):
        return sla.nonlinear_solve(lambda x: jax.lax.switch(k, functions, x), x0, return_info=True)

    x, info = jax.device_get(
        jax.jit(jax.vmap(solve))(np.arange(len(roots)), np.array(guesses, dtype))
    )
    assert info.ok.tolist() == [root is not None for root in roots]
    np.testing.assert_allclose(x[info.ok], [root for root in roots if root is not None], rtol=2e-6)


@pytest.mark.parametrize(("dtype", "large"), [("float32", 2e5), ("float64", 1e15)])
def test_a_small_unknown_converges_too_or_has_no_root(dtype, large):
    def flow(k):
        def f(x):
            return jnp.stack([x[0] - large, k * x[1] ** 2 - x[0] / large])

        x, info = sla.nonlinear_solve(f, np.array([large, 1], dtype), return_info=True)
        return x[1], info.ok

    k = np.array([4, 1e2, 1e4, -0.5, -4, -1e2], dtype)
    (q, ok), slope = jax.jit(jax.vmap(jax.value_and_grad(flow, has_aux=True)))(k)
    assert ok.tolist() == (k > 0).tolist()
    expected = k[:3] ** -0.5, -(k[:3] ** -1.5) / 2
    np.testing.assert_allclose([q[:3], slope[:3]], expected, rtol=10 * TARGET[np.finfo(dtype).bits])


def test_eager_forward_mode_on_a_python_number():
    assert jax.jvp(lambda s: sla.nonlinear_solve(lambda x: x * s - 2, 1.0), (1.0,), (1.0,)) == (
        2,
        -2,
    )


def test_own_tolerances_and_limits():
    def run(**options):
        def f(x):
            return (x**3 - 8) * np.array([1e12, 1])

        x, info = sla.nonlinear_solve(
            f, np.array([2.1, 30]), return_info=True, on_failure="keep", **options
        )
        return x, info, np.linalg.norm(f(x))

    x, info, _ = run(rtol=1e-3)
    assert (info.status, info.error) == (Status.SUCCESS, np.inf)
    assert info.residual <= 1e-3
    assert 1e-3 < x[1] - 2 < 1.5  # the small row is not hidden, and not solved further than asked
    _, info, size = run(atol=1.0)
    assert info.ok
    assert 0 < size <= 1
    x, info, _ = run(maxiter=2)
    assert (info.status, info.iterations) == (Status.MAX_ITERATIONS, 2)
    assert np.isfinite(x).all()
    _, info = sla.nonlinear_solve(lambda x: x**2 - 2, 1.0, atol=0, return_info=True)
    assert info.status == Status.PRECISION_LIMIT


def test_a_failure_is_reported_in_newtons_terms():
    with pytest.raises(sla.SolveError, match="BREAKDOWN: no damped Newton step"):
        sla.nonlinear_solve(bratu, np.zeros(5), 9.0, on_failure="raise")


def test_a_pattern_that_lacks_an_entry_is_named():
    with pytest.raises(ValueError, match="pattern lacks an entry"):
        sla.nonlinear_solve(bratu, np.zeros(5), 1.0, pattern=sla.eye(5))


@pytest.mark.cpu_kernels
def test_a_gradient_reuses_the_last_factor():
    gradient = jax.grad(lambda load: sla.nonlinear_solve(bratu, np.zeros(5), load).sum())
    assert custom_calls(gradient, 1.0).count("jax_sla_direct_factor") == 1


@needs_devices
@pytest.mark.parametrize("kind", KINDS)
def test_a_sharded_sweep(kind):
    mesh, spec, loads = mesh_of_kind(kind), P(("i", "j")), np.linspace(1, 3, 8)
    sweep = jax.vmap(
        jax.value_and_grad(lambda p: sla.nonlinear_solve(lambda x: x**2 - p, np.ones(2)).sum())
    )
    spread = (
        jax.shard_map(sweep, mesh=mesh, in_specs=spec, out_specs=spec)
        if kind == "shard_map"
        else sweep
    )
    with jax.set_mesh(mesh):
        found = jax.jit(spread)(jax.device_put(loads, NamedSharding(mesh, spec)))
    assert_close(found, (2 * loads**0.5, loads**-0.5))


@pytest.mark.parametrize(
    ("f", "options", "message"),
    [
        (1.0, {}, "f must be a function"),
        (jnp.sum, {}, "as many equations as unknowns"),
        (jnp.sin, {"pattern": np.eye(2)}, "pattern has shape"),
        (jnp.sin, {"rtol": -1}, "rtol is -1"),
        (jnp.sin, {"method": "newton"}, "method is 'newton'"),
    ],
)
def test_bad_arguments_are_named(f, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sla.nonlinear_solve(f, np.ones(3), **options)
