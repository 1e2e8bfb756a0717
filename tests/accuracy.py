"""Hard systems for the direct methods, and the check that an ok answer is an accurate one."""

import jax
import numpy as np

import jax_sla as sla
from tests.campaign import precise
from tests.campaign.reference import distance
from tests.campaign.systems import Matrices
from tests.support import adjoint, normal

# By the bits of a real number. They are the manual's, so they are not read from the library.
TARGET, WORST = {32: 1e-4, 64: 1e-7}, {32: 1e-2, 64: 1e-4}


def exact_solutions(A, b):
    """For a batch `A` with the exact sums of its duplicates, and one `b` for each member."""
    wide = np.result_type(A.dtype, float)
    matrices = Matrices(A.pattern.row, A.pattern.col, A.shape, np.asarray(A.values, wide))
    scaled, rows, columns = precise.equilibrate(matrices, *2 * [np.ones(b.shape)])
    return precise.solve(scaled, b.astype(wide) / rows)[0] / columns


def assert_accurate(x, info, exact, units=1):
    """Every system is ok and within the target, also in `units`, and `info.error` is honest."""
    limits, x = np.finfo(x.dtype), np.asarray(x)
    assert np.all(info.ok)
    error = distance(x, exact)
    assert max(error.max(), distance(x * units, exact * units).max()) <= TARGET[limits.bits]
    assert np.all(np.asarray(info.error) >= error / 10)
    assert np.all(np.asarray(info.error) <= TARGET[limits.bits])


def assert_accurate_both_ways(A, b, method, units=(1, 1)):
    """In one call, from a kept factor, and from its transpose. `units` are those of each `x`."""

    @jax.jit
    def solves(A, b):
        F = sla.factor(A, method)
        return [
            sla.solve(A, b, method, return_info=True),
            F.solve(b, return_info=True),
            F.T.solve(b, return_info=True),
        ]

    at_once, kept, transposed = jax.device_get(solves(A, b))
    exact = exact_solutions(A, b)
    assert_accurate(*at_once, exact, units[0])
    assert_accurate(*kept, exact, units[0])
    assert_accurate(*transposed, exact_solutions(A.T, b), units[1])


def ill_conditioned(method, dtype, count=40, n=12):
    """Condition numbers up to 0.003 / eps, in random units. Gives `A`, `b` and those units."""
    rng, eps = np.random.default_rng(0), np.finfo(dtype).eps
    left, right = np.linalg.qr(normal(rng, (2, count, n, n), np.result_type(dtype, float)))[0]
    spectrum = np.geomspace(1, np.geomspace(0.1, 300 * eps, count), n).T[:, None]
    rows, columns = np.exp2(rng.integers(-12, 12, (2, count, n)))
    if method == "lu":
        core = left * spectrum @ right
    else:
        half = left * spectrum * (1 if method == "cholesky" else (-1) ** np.arange(n))
        core, columns = half @ adjoint(left) + left @ adjoint(half), rows
    dense = (rows[..., None] * core * columns[:, None]).astype(dtype)
    # Half of the solutions are small, and so show nothing of the condition.
    b = normal(rng, (count, n), dtype)
    b[::2] = (core @ b[..., None])[::2, :, 0]
    return sla.as_sparse(dense), (rows * b).astype(dtype), (columns, rows)


def unassembled_graph(weights, ground, dtype):
    """The complete graph's Laplacian, with four entries for each edge, and a tie to the ground."""
    n = round((1 + np.sqrt(1 + 8 * weights.shape[1])) / 2)
    i, j = np.triu_indices(n, 1)
    pattern = sla.Pattern(np.r_[i, j, i, j, 0], np.r_[i, j, j, i, 0], (n, n))
    values = np.c_[weights, weights, -weights, -weights, np.broadcast_to(ground, len(weights))]
    return sla.SparseMatrix(pattern, values.astype(dtype))


def weakly_held_graph(dtype, count=9):
    """Rounding the sums on its diagonal would change each solution by far more than the target."""
    rng = np.random.default_rng(0)
    A = unassembled_graph(rng.uniform(1, 2, (count, 190)), 1e5 * np.finfo(dtype).eps, dtype)
    return A, rng.uniform(0, 1, (count, 20)).astype(dtype)
