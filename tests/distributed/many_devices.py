"""Checks that need more devices than the other tests have. Usage: NAME DEVICES [MATRIX]"""

import sys

import jax
import numpy as np

import jax_sla as sla
from tests.distributed.simulated import with_multigrid
from tests.distributed.support import (
    error,
    largest_message,
    on_rows,
    row_mesh,
    solution_and_gradients,
    triangulated,
    vectors,
)
from tests.support import cube, grid

MULTIGRID = sla.CG(rtol=1e-8, preconditioner="amg")


def values(devices):
    matrix = triangulated(3001)
    order = sla.partition_order(matrix, devices)
    method = sla.CG(preconditioner="amg")
    pairs, info = solution_and_gradients(
        matrix[order][:, order], vectors(3001), method, row_mesh(devices)
    )
    assert info.status == sla.Status.SUCCESS
    assert max(error(*pair) for pair in pairs) < 1e-7


def steps(devices, name):
    """Each device has a process of its own, which is the worst case for the aggregates."""
    matrix = {"cube": cube(32), "grid": grid(200), "triangles": triangulated(30_000)}[name]
    if name == "triangles":
        order = sla.partition_order(matrix, devices)
        matrix = matrix[order][:, order]
    b, D = vectors(matrix.shape[0]), with_multigrid(matrix, row_mesh(devices), range(devices + 1))
    (x, info), (wanted, single) = (
        sla.solve(A, b, MULTIGRID, return_info=True) for A in (D, matrix)
    )
    print(int(single.iterations), int(info.iterations))
    assert error(x, np.asarray(wanted)) < 1e-6
    assert int(info.iterations) <= 1.5 * int(single.iterations)


def memory(devices):
    def compiled(devices, method):
        mesh = row_mesh(devices)
        D, b = sla.distribute(cube(side), mesh, "rows"), on_rows(np.ones(side**3), mesh)
        return jax.jit(jax.grad(lambda D, b: sla.solve(D, b, method).sum())).lower(D, b).compile()

    def size(program):
        sizes = program.memory_analysis()
        return sizes.argument_size_in_bytes + sizes.temp_size_in_bytes + sizes.output_size_in_bytes

    side = 64
    for method in sla.CG(rtol=1e-8), MULTIGRID:
        split, whole = compiled(devices, method), compiled(1, method)
        print(devices * size(split) / size(whole), largest_message(split.as_text()))
        assert size(split) <= 1.5 * size(whole) / devices
        # The largest are the rows of A P along a face, and the finest matrix has 7 side^3 entries.
        assert largest_message(split.as_text()) < side**3 / 2
        assert largest_message(split.as_text(), "all-gather") <= devices


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", int(sys.argv[2]))
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_disable_most_optimizations", True)
    globals()[sys.argv[1]](int(sys.argv[2]), *sys.argv[3:])
