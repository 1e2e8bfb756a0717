"""One of two processes on loopback, each with two devices. Usage: COORDINATOR RANK"""

import sys

import jax
import numpy as np
import pytest
import scipy.sparse

import jax_sla as sla
from tests.distributed.support import error, exact, vectors

SIDE = 12
ORDER = SIDE**3


def laplacian_rows(rows):
    """The entries of these rows alone, as `row, col, values`."""
    row, parts = np.array(rows), []
    for stride in 1, SIDE, SIDE**2:
        for step in -1, 1:
            inside = row[np.isin(row // stride % SIDE + step, range(SIDE))]
            parts.append((inside, inside + step * stride, np.full(len(inside), step / 4 - 1)))
    return list(map(np.concatenate, zip(*parts, (row, row, 6.1 + row % 3), strict=True)))


def own_part(array):
    shards = sorted(array.addressable_shards, key=lambda shard: shard.index[-1].start)
    return np.concatenate([shard.data for shard in shards], -1)


def values_and_gradients(mesh):
    rows, b = sla.local_rows(ORDER, mesh, "rows"), vectors(ORDER)
    assert rows == range(jax.process_index() * ORDER // 2, (jax.process_index() + 1) * ORDER // 2)
    D = sla.distribute_local(*laplacian_rows(rows), (ORDER, ORDER), mesh, "rows")
    sharded = jax.make_array_from_process_local_data(
        jax.NamedSharding(mesh, jax.P("rows")), b[rows]
    )

    def loss(D, b):
        x, info = sla.solve(D, b, sla.BiCGStab(preconditioner="amg"), return_info=True)
        return (x**2).sum() / 2, (x, info)

    (of_matrix, of_b), (x, info) = jax.jit(jax.grad(loss, (0, 1), has_aux=True))(D, sharded)
    *positions, values = laplacian_rows(range(ORDER))
    matrix = scipy.sparse.csr_array((values, positions))
    wanted = exact(matrix, b)
    adjoint = exact(matrix.T, wanted)
    row, col, given = (own_part(each) for each in (D.row, D.col, D.values))
    assert info.status == sla.Status.SUCCESS
    assert error(own_part(x), wanted[rows]) < 1e-7
    assert error(own_part(of_b), adjoint[rows]) < 1e-7
    assert error(own_part(of_matrix.values), -adjoint[row] * wanted[col] * (given != 0)) < 1e-7

    whole = sla.distribute(matrix, mesh, "rows")
    assert error(own_part(whole.T @ sharded), (matrix.T @ b)[rows]) < 1e-14
    # Only one device holds the NaN, and both processes raise.
    spoiled = D.with_values(jax.numpy.where(D.row == ORDER - 1, np.nan, D.values))
    method = sla.BiCGStab(rtol=1e-8, preconditioner="lu")

    def solve(D, b):
        return sla.solve(D, b, method, on_failure="raise")

    with pytest.raises(sla.SolveError, match="NON_FINITE"):
        solve(spoiled, sharded)
    with pytest.raises(jax.errors.JaxRuntimeError, match="NON_FINITE"):
        jax.jit(solve)(spoiled, sharded).block_until_ready()


def statuses_that_no_process_can_read():
    singular = jax.device_put(np.arange(4.0)[:, None, None], jax.P("rows"))
    with pytest.raises(jax.errors.JaxRuntimeError, match="SINGULAR"):
        sla.dense.inv(singular, on_failure="raise").block_until_ready()


def disagreements(mesh):
    rank, one = jax.process_index(), np.ones(1)

    def local(row=0, values=one, n=8):
        return sla.distribute_local([row], [0], values, (n, n), mesh, "rows")

    cases = {
        r"process 0 has shape \(8, 8\).*process 1 has shape \(9, 9\)": lambda: local(n=8 + rank),
        "float32": lambda: local(values=one.astype(["float32", "float64"][rank])),
        r"batch \(2,\)": lambda: local(values=np.ones((1 + rank, 1))),
        "outside the 8 rows": lambda: local(row=8 * rank),
        "values is traced": lambda: jax.jit(lambda v: local(values=v).values).trace(one),
        "values with the hash": lambda: sla.distribute(
            scipy.sparse.eye_array(8) * (1 + rank), mesh, "rows"
        ),
        "a pattern with the hash": lambda: sla.distribute(np.eye(8, k=rank), mesh, "rows"),
    }
    for message, call in cases.items():
        with pytest.raises((ValueError, TypeError), match=message):
            call()
    # Entries add up, whoever gives them.
    assert (local(row=7) @ np.ones(8)).sum() == 2


def copies_along_a_batch_axis():
    mesh, rank = jax.make_mesh((2, 2), ("batch", "rows")), jax.process_index()
    D = sla.distribute_local([0, 3], [1, 0], [2.0, 3.0], (4, 4), mesh, "rows")
    assert (D @ np.arange(1.0, 5)).sum() == 7
    with pytest.raises(ValueError, match="the values differ"):
        sla.distribute_local([0], [0], [1.0 + rank], (4, 4), mesh, "rows")
    crossed = jax.sharding.Mesh(np.array(jax.devices())[[0, 2, 1, 3]], "rows")
    with pytest.raises(ValueError, match="consecutive devices"):
        sla.local_rows(4, crossed, "rows")


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", 2)
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_disable_most_optimizations", True)
    options = {"cluster_detection_method": "deactivate", "coordinator_bind_address": sys.argv[1]}
    jax.distributed.initialize(sys.argv[1], 2, int(sys.argv[2]), **options)
    mesh = jax.make_mesh((4,), ("rows",))
    disagreements(mesh)
    copies_along_a_batch_axis()
    with jax.set_mesh(mesh):
        values_and_gradients(mesh)
        statuses_that_no_process_can_read()
