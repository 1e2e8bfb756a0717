"""The hierarchy that several processes make is as good as that of one."""

import jax
import numpy as np
import pytest
import scipy.sparse

import jax_sla as sla
from benchmarks.problems import elastic_cube
from tests.distributed.simulated import with_multigrid
from tests.distributed.support import error, exact, row_mesh, vectors
from tests.meshes import needs_devices
from tests.support import cube, tridiagonal

pytestmark = needs_devices


def anisotropic():
    """Its strong couplings cross from each block to the next."""
    line = scipy.sparse.csr_array(tridiagonal(40))
    return scipy.sparse.kronsum(1e-3 * line, line).tocsr(), sla.AMG


def elastic():
    problem = elastic_cube(6)
    matrix = problem.matrix(problem.draw(np.random.default_rng(0), 1)[0][0])
    return matrix, lambda _: sla.AMG(near_null_space=problem.near_null_space)


@pytest.mark.parametrize(
    ("problem", "first_blocks"),
    [
        (anisotropic, [0, 1, 3, 4]),
        pytest.param(elastic, [0, 1, 2, 3, 4], marks=pytest.mark.slow),
        pytest.param(lambda: (cube(15), lambda _: sla.AMG()), [0, 4], marks=pytest.mark.slow),
    ],
)
def test_steps(problem, first_blocks):
    matrix, options = problem()
    b = vectors(matrix.shape[0])
    D = with_multigrid(matrix, row_mesh(4), first_blocks, options)
    x, info = sla.solve(D, b, sla.CG(rtol=1e-10, preconditioner="amg"), return_info=True)
    single = sla.CG(rtol=1e-10, preconditioner=options(matrix.tocoo().data))
    steps = jax.device_get(sla.solve(matrix, b, single, return_info=True)[1].iterations)
    assert error(x, exact(matrix, b)) < 1e-8
    assert int(info.iterations) <= (steps + 1 if len(first_blocks) == 2 else 1.5 * steps)
