"""`distribute`, `distribute_local` and `local_rows`."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from jax_sla._arguments import as_count, as_dtype, checked_numbers, floating_dtype, is_traced
from jax_sla._arguments.narrowing import made_from, sparse_scales
from jax_sla._distributed.communicator import Communicator, digest
from jax_sla._distributed.devices import Devices, on_mesh
from jax_sla._distributed.layout import Layout, layout_of
from jax_sla._distributed.matrix import DistributedMatrix
from jax_sla._distributed.partition import Partition
from jax_sla._matrix.convert import is_sparse, pattern_and_values
from jax_sla._matrix.duplicates import merged
from jax_sla._matrix.entries import take
from jax_sla._matrix.pattern import Pattern, check_count
from jax_sla._matrix.sparse_matrix import as_sparse
from jax_sla._native.batches import for_each, gathered


def distribute(A: Any, mesh: Mesh, axis: str) -> DistributedMatrix:
    """Spreads blocks of consecutive rows over a mesh axis. It is differentiable in the values.

    Args:
        A: A square `SparseMatrix`, or anything that `as_sparse` takes. Every process gives all of
            it. `partition_order` finds a numbering in which the blocks exchange little.
        mesh: The devices. Its other axes can split a batch.
        axis: The name of the axis for the rows.
    """

    def parts() -> tuple[Pattern, Any]:
        if is_sparse(A):  # whose values need not pass through one device
            return pattern_and_values(A)
        matrix = as_sparse(A)
        return matrix.pattern, matrix.values

    return _distributed(Communicator(mesh, axis), parts, is_whole=True)


def distribute_local(
    row: Any, col: Any, values: Any, shape: tuple[int, int], mesh: Mesh, axis: str
) -> DistributedMatrix:
    """Like `distribute`, but each process gives only the entries that it has.

    All processes of the mesh must call it. Entries at the same position add up, whoever gives them.
    Those outside a process's `local_rows` are sent to their owner.

    Args:
        row: The row of each entry, in the numbering of the whole matrix.
        col: The column of each entry, in the same numbering.
        values: An array `[..., nnz]`. With several processes it must be concrete. To differentiate,
            scale the result or use its `with_values`.
        shape: That of the whole matrix, which is square.
        mesh: The devices. If it has other axes, each line of devices along `axis` must be given the
            whole matrix by its processes.
        axis: The name of the axis for the rows.
    """
    comm = Communicator(mesh, axis)

    def parts() -> tuple[Pattern, Any]:
        is_global = isinstance(values, jax.Array) and (
            is_traced(values) or not values.is_fully_addressable
        )
        if is_global and not comm.is_alone:
            raise TypeError(
                "values is traced or spans processes, as any array made under set_mesh does. Each "
                "process must give its own numbers, best by NumPy. To trace or differentiate them, "
                "use s * D or D.with_values afterwards"
            )
        return Pattern(row, col, shape), values

    return _distributed(comm, parts, is_whole=False)


def local_rows(n: int, mesh: Mesh, axis: str) -> range:
    """The rows that this process holds, of a matrix of order `n` on this mesh axis."""
    return Partition.like_jax(Communicator(mesh, axis), as_count("n", n, 0)).own


def _distributed(comm: Communicator, parts: Any, is_whole: bool) -> DistributedMatrix:
    def checked() -> tuple[Pattern, Any, np.dtype]:
        pattern, values = parts()
        scales = sparse_scales(pattern.row, pattern.col, pattern.shape)
        values = checked_numbers("values", values, scales=scales)
        check_count(values, pattern.nnz)
        if pattern.shape[0] != pattern.shape[1] or not pattern.shape[0]:
            raise ValueError(f"A has shape {pattern.shape}, but must be square and not empty")
        return pattern, values, jax.dtypes.canonicalize_dtype(floating_dtype(values=values))

    pattern, values, dtype = comm.together(checked)
    mesh = f"{comm.mesh.shape_tuple} along {comm.axis!r}"
    comm.require_equal(
        shape=pattern.shape, batch=values.shape[:-1], dtype=dtype, mesh=mesh, whole=is_whole
    )
    layout = layout_of(comm, pattern, is_whole)
    is_on_mesh = isinstance(values, jax.Array) and not jax.typeof(values).sharding.mesh.empty
    if is_traced(values) or (is_on_mesh and (is_whole or comm.is_alone)):
        source = layout.sources(pattern).read()
        summed = merged(pattern, as_dtype(values, dtype))[1]
        with layout.devices.in_use():
            result = _picked(layout.devices, summed, source)
    else:
        given = np.asarray(values, dtype)
        if is_whole and not comm.is_alone:
            comm.require_equal(**{"values with the hash": digest(given)})
        result = placed(layout, given)
    return DistributedMatrix(layout, made_from(result, values))


def placed(layout: Layout, given: np.ndarray) -> jax.Array:
    """From the host, each device gets only its own values."""
    values, entries = layout.assembled(given), layout.strip.entries
    layout.comm.require_equal_copies("the values", values)

    def part(k: int) -> np.ndarray:
        own = values[..., entries.slices[k]]
        return np.pad(own, [(0, 0)] * (own.ndim - 1) + [(0, entries.block - own.shape[-1])])

    shape = *values.shape[:-1], layout.comm.devices * entries.block
    return layout.comm.place(shape, len(shape) - 1, part)


@functools.partial(on_mesh, static_argnums=0)
def _picked(devices: Devices, values: jax.Array, source: jax.Array) -> jax.Array:
    """Each device picks from its own copy of all values, so their gradient is an all-reduce."""
    *batch, count = values.shape
    values = jnp.pad(gathered(values, 1), [(0, 0)] * len(batch) + [(0, 1)])
    copies = jnp.broadcast_to(values[..., None, :], (*batch, devices.count, count + 1))
    pick = for_each(lambda each: jax.vmap(take)(each, source), len(batch))
    return devices.joined(pick(devices.sharded(copies, 2)), source.size)
