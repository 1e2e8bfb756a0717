"""A sharded batch is solved and differentiated where it lies."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

import jax_sla as sla
from tests.meshes import LAYOUTS, collectives, collectives_of, each_axis_type, make_mesh
from tests.pairs import each_value
from tests.support import (
    DTYPES,
    METHODS,
    assert_close,
    dense_solve,
    dense_with_gradients,
    normal,
    solvers,
    system,
    with_gradients,
)


@each_axis_type
@pytest.mark.parametrize("layout", LAYOUTS)
def test_jit_needs_no_all_gather(axis_type, layout):
    batch, values_spec, b_batch, b_spec, sums = LAYOUTS[layout]
    A, _ = system(batch=batch)
    b = normal(np.random.default_rng(1), (*b_batch, 7))
    ours = with_gradients(solvers(A.pattern)[0])
    expected = dense_with_gradients(A.pattern, A.values, b)
    with jax.set_mesh(make_mesh(axis_type)):
        arguments = jax.device_put(A.values, values_spec), jax.device_put(b, b_spec)
        compiled = jax.jit(ours).lower(*arguments).compile()
        found, sent = compiled(*arguments), collectives(compiled)
        assert sent - {"flags"} == {"all-reduce"} if sums else not sent
        assert not found[0].is_fully_replicated
        assert_close(found, expected)
        assert_close(ours(*arguments), expected)


@each_axis_type
@pytest.mark.parametrize("in_axes", [(0, 0), (0, None), (None, 0)])
def test_vmap_over_a_sharded_axis(axis_type, in_axes):
    A, b = system(batch=(8,))
    arrays = [a if axis == 0 else a[0] for a, axis in zip((A.values, b), in_axes, strict=True)]
    ours = jax.vmap(with_gradients(solvers(A.pattern)[0]), in_axes)
    expected = dense_with_gradients(
        A.pattern, *(np.broadcast_to(a, (8, a.shape[-1])) for a in arrays)
    )
    with jax.set_mesh(make_mesh(axis_type)):
        arguments = [jax.device_put(a, P("i") if a.ndim == 2 else P()) for a in arrays]
        assert not collectives_of(ours, *arguments)
        assert_close(jax.jit(ours)(*arguments), expected)


@each_axis_type
def test_an_array_sharded_along_its_own_axis_is_gathered(axis_type):
    A, b = system(n=8)
    ours = with_gradients(solvers(A.pattern)[0])
    expected = dense_with_gradients(A.pattern, A.values, b)
    with jax.set_mesh(make_mesh(axis_type)):
        assert_close(jax.jit(ours)(A.values, jax.device_put(b, P("i"))), expected)


@pytest.mark.parametrize("count", [1, 3, 5])
def test_a_batch_that_does_not_divide(count):
    A, _ = system()
    b = normal(np.random.default_rng(1), (count, 7))

    def spread(b):
        b = jax.lax.with_sharding_constraint(b, P(("i", "j")))
        return sla.solve(A, b, columns=False)

    expected = dense_solve(A.todense(), b)
    with jax.set_mesh(make_mesh(AxisType.Auto)):
        assert_close(jax.jit(spread)(b), expected)


@each_value(method=METHODS, dtype=DTYPES)
def test_shard_map_with_a_shared_factor_in_a_scan(method, dtype):
    A, _ = system(method, dtype)
    _, b = system(method, dtype, batch=(8,))

    def march(step, b):
        return jax.lax.scan(lambda x, _: (step(x), None), b, length=2)[0]

    def ours(values, b):
        F = sla.factor(sla.SparseMatrix(A.pattern, values), METHODS[method])
        return march(jax.vmap(F.solve), b)

    def dense(values, b):
        return march(lambda x: solvers(A.pattern)[1](values, x), b)

    expected = jax.jit(with_gradients(dense))(A.values, b)
    with jax.set_mesh(make_mesh(AxisType.Explicit)):
        mapped = with_gradients(jax.shard_map(ours, in_specs=(P(), P("i")), out_specs=P("i")))
        assert_close(jax.jit(mapped)(A.values, jax.device_put(b, P("i"))), expected)


@pytest.mark.parametrize("manual", [{"i"}, {"i", "j"}])
@pytest.mark.parametrize("on_failure", ["nan", "raise"])
def test_shard_map_with_a_shared_b(manual, on_failure):
    A, b = system(batch=(8,))

    def solve(values, b):
        return sla.solve(sla.SparseMatrix(A.pattern, values), b, on_failure=on_failure)

    expected = dense_with_gradients(A.pattern, A.values, b[0])
    with jax.set_mesh(make_mesh(AxisType.Auto)):
        mapped = jax.shard_map(solve, in_specs=(P("i"), P()), out_specs=P("i"), axis_names=manual)
        assert_close(jax.jit(with_gradients(mapped))(A.values, b[0]), expected)


@each_axis_type
def test_a_failure_is_reported_with_its_global_index(axis_type):
    A, b = system(batch=(8,))
    b = b.at[5, 0].set(jnp.nan)
    with jax.set_mesh(make_mesh(axis_type)):
        A, b = jax.device_put((A, b), P("i"))
        with pytest.warns(sla.SolveWarning, match="system 5"):
            sla.solve(A, b)
        with pytest.raises(RuntimeError, match="system 5"):
            jax.jit(lambda A, b: sla.solve(A, b, on_failure="raise"))(A, b).block_until_ready()


@each_axis_type
def test_matrix_operations_on_a_sharded_batch(axis_type):
    A, b = system(batch=(8,))
    dense, shift = np.asarray(A.todense()), sla.as_sparse(np.eye(7))

    def operations(A, b):
        return (A + shift).todense(), A.diagonal(), A.T @ b

    expected = dense + np.eye(7), np.einsum("kii->ki", dense), np.einsum("kij,ki->kj", dense, b)
    with jax.set_mesh(make_mesh(axis_type)):
        arguments = jax.device_put((A, b), P("i"))
        assert_close(jax.jit(operations)(*arguments), expected)
        assert not collectives_of(operations, *arguments)


def by_plain_cg(pattern, values, b):
    return sla.solve(sla.SparseMatrix(pattern, values), b, sla.CG(rtol=1e-14, implementation="xla"))


def by_function(pattern, values, b):
    def one(matrix, b):
        return sla.solve(lambda x: matrix @ x, b, sla.CG(rtol=1e-14))

    return jax.vmap(one)(sla.SparseMatrix(pattern, values).todense(), b)


@each_axis_type
@pytest.mark.parametrize("solve", [by_plain_cg, pytest.param(by_function, marks=pytest.mark.slow)])
def test_loops_in_plain_jax_share_at_most_flags(axis_type, solve):
    A, b = system("cholesky", batch=(8,))
    expected = dense_with_gradients(A.pattern, A.values, b)
    with jax.set_mesh(make_mesh(axis_type)):
        arguments = jax.device_put((A.values, b), P("j"))
        ours = with_gradients(functools.partial(solve, A.pattern))
        compiled = jax.jit(ours).lower(*arguments).compile()
        assert_close(compiled(*arguments), expected)
    assert collectives(compiled) <= ({"flags"} if axis_type is AxisType.Auto else set())


@pytest.mark.slow
def test_a_function_with_its_own_sharding_beside_a_sharded_batch():
    A, b = system("cholesky", batch=(4,), n=8)
    matrices = A.todense()

    def one(matrix, b):
        def product(x):
            return jax.reshard(jax.reshard(matrix, P("j")) @ x, P())

        return sla.solve(product, b, sla.CG(rtol=1e-14))

    expected = dense_solve(A.todense(), b)
    with jax.set_mesh(make_mesh(AxisType.Explicit)):
        assert_close(jax.jit(jax.vmap(one))(*jax.device_put((matrices, b), P("i"))), expected)


@pytest.mark.slow
def test_an_explicit_axis_inside_a_shard_map():
    A, b = system("cholesky", batch=(8,))
    expected = dense_solve(A.todense(), b)
    with jax.set_mesh(make_mesh(AxisType.Explicit)):
        local = functools.partial(by_function, A.pattern)
        mapped = jax.jit(jax.shard_map(local, out_specs=P("i"), axis_names={"i"}))
        arguments = jax.device_put((A.values, b), P(("i", "j")))
        compiled = mapped.lower(*arguments).compile()
        assert_close(compiled(*arguments), expected)
    # JAX 0.10 gathers at the edge of such a `shard_map`, whatever is inside.
    allowed = {"all-gather"} if jax.__version_info__ < (0, 11) else set()
    assert collectives(compiled) <= allowed
