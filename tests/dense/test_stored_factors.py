"""The two solves of a derivative, which a CPU makes from a stored factor and its scaling."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_sla import Status, dense
from tests.dense.accuracy import assert_accurate, refined_solve, with_condition
from tests.support import normal

BATCH, N = 112, 11


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
def test_each_kind_of_member_is_solved_as_without_a_derivative(dtype):
    """The odd members lie 16 apart, so each is in a group of lanes of its own."""
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    conditions = np.where(np.arange(BATCH) == 16, 0.001 / limits.eps, 3)
    a = with_condition(rng, (BATCH, N, N), conditions, dtype)
    rows, columns = (2.0 ** rng.integers(-3, 4, (2, BATCH, N))).astype(limits.dtype)
    b, g = normal(rng, (2, BATCH, N), dtype)
    x, multipliers = (refined_solve(m, v[..., None])[..., 0] for m, v in [(a, b), (a.mT, g)])
    rows[32] *= 2.0 ** (0.7 * limits.maxexp // 1)
    a, b, g = a * rows[..., None] * columns[:, None], b * rows, g * columns
    a[48, 3], a[64, 2, 5], b[80, 1] = 0, np.nan, np.inf

    @jax.jit
    def run(a, b):
        found, pull_back, info = jax.vjp(
            lambda a, b: dense.solve(a, b, return_info=True), a, b, has_aux=True
        )
        by_b = pull_back(jnp.where(info.ok[:, None], g, 0))[1]
        return found, info, by_b, dense.solve(a, b, return_info=True)

    found, info, by_b, (plain, plain_info) = jax.device_get(run(a, b))
    assert info.status[48:81:16].tolist() == [Status.SINGULAR, *2 * [Status.NON_FINITE]]
    assert info.ok.sum() == BATCH - 3
    np.testing.assert_array_equal(found, plain)
    np.testing.assert_array_equal(info.iterations, plain_info.iterations)
    np.testing.assert_allclose(
        [info.residual, info.error], [plain_info.residual, plain_info.error], 1e-5
    )
    assert_accurate((found * columns)[info.ok], x[info.ok])
    assert_accurate((by_b * rows)[info.ok], multipliers[info.ok])
    assert not by_b[~info.ok].any()
