"""The promised accuracy, and references in extended precision to hold answers against."""

import numpy as np

from tests.dense.support import wide
from tests.support import adjoint, normal

TARGET_ERROR, WORST_ERROR = {32: 1e-4, 64: 1e-7}, {32: 1e-2, 64: 1e-4}


def _extended(a):
    return np.asarray(a, np.result_type(a.dtype, np.longdouble))


def condition(a):
    return np.linalg.cond(wide(a), np.inf).real


def _leading_bits(a, axis):
    """Rounded to 22 bits of the largest entry along an axis, so short dot products are exact."""
    unit = np.ldexp(1.0, np.frexp(abs(a).max(axis, keepdims=True))[1] - 22)
    return np.round(a / unit) * unit


def _residual(a, x, b):
    """Only terms that are 2^-22 of the largest get rounded (Ozaki's splitting)."""
    a_high, x_high = _leading_bits(a, -1), _leading_bits(x, -2)
    return (b - a_high @ x_high) - a_high @ (x - x_high) - (a - a_high) @ x


def refined_solve(a, b):
    """For columns `b`."""
    x = _extended(np.linalg.solve(wide(a), b))
    for _ in range(6):
        x += np.linalg.solve(wide(a), _residual(_extended(a), x, b).astype(wide(b).dtype))
    return x


def solve_augmented(a, f, g):
    """The `u` and `v` of `u + a v = f` and `a^H u = g`, for a tall `a`."""
    m, n = a.shape[-2:]
    # Weighting the identity by the least singular value keeps the condition that of `a`.
    weight = 2 ** np.round(np.log2(np.linalg.svd(wide(a), compute_uv=False)[:, -1:]))
    blocks = [[weight[..., None] * np.eye(m), a], [adjoint(a), np.zeros((len(a), n, n))]]
    x = refined_solve(np.block(blocks), np.concatenate([f, g / weight], -1)[..., None])[..., 0]
    return x[:, :m] * weight, x[:, m:]


def relative_errors(found, expected):
    """For each member, in the largest magnitude."""
    axes = tuple(range(1, expected.ndim))
    return abs(np.asarray(found) - expected).max(axes) / abs(expected).max(axes)


def assert_accurate(found, expected, info=None):
    """Every member is within the target, and `info` does not understate its error."""
    limits, errors = np.finfo(found.dtype), relative_errors(found, expected)
    assert errors.max() < 2 * TARGET_ERROR[limits.bits]
    if info is not None:
        assert np.all(info.ok)
        assert np.all(info.error <= WORST_ERROR[limits.bits])
        assert np.all((info.error >= errors / 10) | (errors < 16 * limits.eps))


def with_condition(rng, shape, conditions, dtype):
    """Square or tall matrices with random singular vectors, and a geometric spectrum."""
    count, _, n = shape
    u, v = (np.linalg.qr(wide(normal(rng, each, dtype)))[0] for each in (shape, (count, n, n)))
    return (u * np.reshape(conditions, (-1, 1, 1)) ** -np.linspace(0, 1, n) @ v).astype(dtype)
