import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

import jax_sla as sla
from tests.copy.reference import KINDS, looped
from tests.copy.support import assert_same_bytes, in_turn, ours
from tests.gpu.support import RUN_ERRORS
from tests.meshes import needs_devices
from tests.pairs import each_value
from tests.support import assert_close, compiled_text, custom_calls, normal

A, B = normal(np.random.default_rng(0), (2, 4, 14, 2))
# Rows 1 and 2 are read twice, and both kinds of row occur in one swap.
ENTRIES = np.array([[0, 1, 3], [6, 9, 12], [3, 2, 2], [1, 0, 2]])
BATCH = np.stack([ENTRIES, ENTRIES[:, ::-1], ENTRIES * [1, 0, 1], ENTRIES * [0, 1, 0]])
BAD = ENTRIES + 1


@in_turn(
    kind=KINDS,
    axes=[(0, 0, 0), (None, None, 0), (1, None, None), (None, 2, 1), (None, None, 0), (0, 0, 0)],
)
def test_vmap(backend, kind, axes):
    given = [
        x if axis is not None else 4 * [x[0]] for x, axis in zip((A, B, BATCH), axes, strict=True)
    ]
    mapped = [
        x[0] if axis is None else np.moveaxis(x, 0, axis)
        for x, axis in zip(given, axes, strict=True)
    ]
    expected = [
        np.stack(x) for x in zip(*map(functools.partial(looped, kind), *given), strict=True)
    ]
    assert_same_bytes(jax.jit(jax.vmap(functools.partial(ours, kind), axes))(*mapped), expected)


def test_nested_vmaps_are_one_call_that_shares_its_source(backend):
    inner = jax.vmap(functools.partial(ours, "copy"), (None, 0, 0))
    nested = jax.vmap(inner, (0, None, None), 1)
    expected = [
        [looped("copy", a, b, entries)[0] for a in A] for b, entries in zip(B, BATCH, strict=True)
    ]
    assert_same_bytes(jax.jit(nested)(A, B, BATCH), np.array(expected))
    assert len(custom_calls(nested, A, B, BATCH)) == (backend != "portable")
    assert jax.jit(nested)(A[:0], B, BATCH)[0].shape == (4, 0, 14, 2)


def loss_of(move, kind):
    def loss(a, b):
        results = move(kind, a * a, jnp.sin(b), ENTRIES)
        return sum((jnp.cos(x) * jnp.arange(14)[:, None]).sum() ** 2 for x in results).real

    return loss


@each_value(
    kind=KINDS,
    transform=[
        lambda f: jax.grad(f, (0, 1)),
        lambda f: jax.grad(jax.checkpoint(f), 0),
        lambda f: jax.jacfwd(f, 1),
        lambda f: jax.hessian(f, (0, 1)),
        lambda f: jax.jacrev(jax.grad(f, 0), (0, 1)),
    ],
)
def test_derivatives(kind, transform):
    found, expected = (
        jax.jit(transform(loss_of(move, kind)))(A[0], B[0]) for move in (ours, looped)
    )
    assert_close(found, expected)


@in_turn(1, kind=KINDS)
def test_complex_gradients_of_a_batch_with_a_shared_source(backend, kind):
    def gradient(move):
        batched = jax.vmap(loss_of(move, kind), (None, 0))
        return jax.jit(jax.grad(lambda a, b: batched(a, b).sum(), (0, 1)))(
            A[0] + 0.1j * A[1], B + 0j
        )

    assert_close(gradient(ours), gradient(looped))


def test_leaves_without_a_tangent():
    def loss(x):
        a, b = [A[1], x, A[0].astype(int)], [B[1], B[0], B[0].astype(int)]
        return ours("swap", a, b, ENTRIES)[1][1].sum()

    assert jax.grad(loss)(A[0])[:6, 0].tolist() == [1, 2, 2, 1, 1, 0]


def test_repeated_sources_add_up_beyond_their_precision():
    def loss(x):
        return sla.copy_ranges(
            jnp.zeros(1024, x.dtype), x, np.arange(1024), 1024 * [0], 1024 * [1]
        ).sum()

    assert jax.grad(loss)(jnp.ones(1, "bfloat16")) == 1024


@pytest.mark.parametrize("is_shared", [True, False])
def test_gradients_through_an_invalid_batch(is_shared):
    def gradient(mask, **options):
        def loss(a, entries):
            return mask(*ours("copy", a, B[0], entries, **options)).sum()

        def total(a, batch):
            if is_shared:
                return jax.vmap(loss, (None, 0))(a, batch).sum()
            return jax.vmap(loss)(jnp.stack([a, a]), batch).sum()

        return np.asarray(jax.jit(jax.grad(total))(A[0], np.stack([ENTRIES, BAD])))[:6, 0]

    assert np.isnan(gradient(lambda b: b)).all()
    assert gradient(lambda b: jnp.where(jnp.isnan(b), 0, b)).tolist() == [1, 2, 2, 1, 1, 0]
    assert gradient(lambda b, info: b, return_info=True).tolist() == [1, 2, 2, 1, 1, 0]
    with pytest.raises(RUN_ERRORS, match=r"entry \(1, 0\)"):
        gradient(lambda b: b, on_failure="raise")


def test_rows_that_an_invalid_batch_keeps_have_their_derivatives():
    def kept_rows(b, entries):
        return ours("copy within", None, b, entries)[0][:7] ** 2

    for differentiate in (jax.jacrev, jax.jacfwd):
        found = jax.jit(differentiate(kept_rows))(B[0, :, 0], BAD)
        assert_close(found, np.diag(2 * B[0, :, 0])[:7])


def test_strict_settings_and_32_bit_mode(backend):
    a, b = A[0].astype("float32"), B[0].astype("float32")
    run = jax.jit(jax.value_and_grad(lambda a, entries: ours("swap", a, b, entries)[1].sum()))
    expected = run(a, ENTRIES)
    with (
        jax.enable_x64(False),
        jax.numpy_dtype_promotion("strict"),
        jax.numpy_rank_promotion("raise"),
    ):
        assert_close(run(a, ENTRIES.astype("uint8")), expected)


@needs_devices
@pytest.mark.parametrize("how", ["shard_map", AxisType.Auto, AxisType.Explicit])
def test_a_sharded_batch(how):
    batched = jax.vmap(lambda *given: ours("copy", *given)[0], (None, 0, 0))
    mesh = jax.make_mesh((4,), ("x",), axis_types=(AxisType.Auto if how == "shard_map" else how,))
    specs = P(), P("x"), P("x")
    run = (
        jax.shard_map(batched, mesh=mesh, in_specs=specs, out_specs=P("x"))
        if how == "shard_map"
        else batched
    )

    def with_gradient(f):
        return jax.jit(jax.value_and_grad(lambda *given: jnp.sin(f(*given)).sum(), (0, 1)))

    # Two members on each device, so that they share the source there too.
    arguments = A[0], np.tile(B, (2, 1, 1)), np.tile(BATCH, (2, 1, 1))
    expected = with_gradient(batched)(*arguments)
    with jax.set_mesh(mesh):
        given = jax.device_put(arguments, specs)
        assert how != "shard_map" or "all-gather" not in compiled_text(run, *given)
        assert_close(with_gradient(run)(*given), expected)


def test_second_derivatives_with_a_partly_shared_source():
    def hessian(move):
        inner = jax.vmap(loss_of(move, "copy"), (None, 0))
        total = jax.grad(lambda a: jax.vmap(inner, (0, None))(a, B).sum())
        return jax.jit(jax.jacrev(total))(A[:2])

    assert_close(hessian(ours), hessian(looped))


@needs_devices
def test_a_cache_that_is_sharded_by_heads_keeps_its_type():
    def move(cache, entries):
        return ours("copy within", None, cache, entries, return_info=True)

    cache, spec = np.tile(B[0], 2), P(None, "x")
    with jax.set_mesh(jax.make_mesh((4,), ("x",), axis_types=(AxisType.Explicit,))):
        sharded = jax.device_put(cache, spec)
        for run in (move, jax.shard_map(move, out_specs=[spec, P()])):
            found, info = jax.jit(run)(sharded, ENTRIES)
            assert jax.typeof(found) == jax.typeof(sharded)
            assert_same_bytes([found], looped("copy within", cache, cache, ENTRIES))
            assert info.ok
        lengths = jax.device_put(np.array([1, 0, 2, 1]), P("x"))
        packed = jax.jit(sla.pack)(jax.device_put(A, P("x")), lengths)[0]
    assert_same_bytes(np.asarray(packed)[:4], A[[0, 2, 2, 3], [0, 0, 1, 0]])
