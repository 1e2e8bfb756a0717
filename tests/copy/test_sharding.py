"""The members of a vmap are copied where they lie, under plain jit."""

import jax
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import jax_sla as sla
from tests.meshes import collectives, each_axis_type, make_mesh, needs_devices

pytestmark = [needs_devices, each_axis_type]
SOURCES = np.arange(1.0, 121).reshape(4, 2, 5, 3)
LENGTHS = np.array([[0, 1], [2, 3], [4, 5], [1, 2]])
IS_COPIED = (np.arange(5) < LENGTHS[..., None])[..., None]


def first_rows(dst, src, length, **options):
    return sla.copy_ranges(dst, src, [0], [0], length[None], **options)


@pytest.mark.parametrize("shared", [(0, 0), (None, 0), (0, None), (None, None)], ids=str)
def test_a_copy_from_a_source_that_may_be_shared(axis_type, shared):
    copy = jax.vmap(jax.vmap(first_rows, (0, shared[1], 0)), (0, shared[0], 0))
    source = SOURCES[tuple(slice(1 if axis is None else None) for axis in shared)]
    given = source.squeeze(tuple(i for i, axis in enumerate(shared) if axis is None))
    spec = P(*(name for name, axis in zip("ij", shared, strict=True) if axis is not None))
    with jax.set_mesh(make_mesh(axis_type)):
        specs = P("i", "j"), spec, P("i", "j")
        arguments = jax.device_put((-SOURCES, given, LENGTHS), specs)
        compiled = jax.jit(copy, donate_argnums=0).lower(*arguments).compile()
        np.testing.assert_array_equal(compiled(*arguments), np.where(IS_COPIED, source, -SOURCES))
    assert not collectives(compiled)


def test_packing_and_its_gradient(axis_type):
    @jax.vmap
    def there_and_back(padded, lengths):
        found, pull_back = jax.vjp(lambda x: sla.unpack(*sla.pack(x, lengths), 5), padded)
        return found, *pull_back(padded)

    with jax.set_mesh(make_mesh(axis_type)):
        arguments = jax.device_put((SOURCES, LENGTHS), P("i"))
        compiled = jax.jit(there_and_back).lower(*arguments).compile()
        np.testing.assert_array_equal(compiled(*arguments), 2 * [SOURCES * IS_COPIED])
    assert not collectives(compiled)


def test_every_device_raises(axis_type):
    copy = jax.vmap(lambda *given: first_rows(*given, on_failure="raise"))
    with jax.set_mesh(make_mesh(axis_type)):
        arguments = jax.device_put((SOURCES[:, 0], SOURCES[:, 1], np.array([1, 1, 1, 6])), P("i"))
        with pytest.raises(RuntimeError, match=r"entry \(3, 0\)"):
            jax.jit(lambda *given: copy(*given).sum())(*arguments).block_until_ready()
