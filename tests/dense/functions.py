"""The differentiable functions with references in NumPy and SciPy."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.linalg

from jax_sla import dense
from tests.dense.support import all_clear, general, hermitian_part, positive_definite
from tests.support import adjoint, normal


def pseudo_solve(a, b):
    return (np.linalg.pinv(a) @ b[..., None])[..., 0]


def _cholesky(a, lower):
    return np.linalg.cholesky(hermitian_part(a), upper=not lower)


def _cho_solve(c, b, lower):
    c = np.tril(c) if lower else adjoint(np.triu(c))
    return pseudo_solve(c @ adjoint(c), b)


def _solve_triangular(a, b, lower):
    return pseudo_solve(np.tril(a) if lower else np.triu(a), b)


def scipy_rq(a, mode="economic"):
    pairs = [scipy.linalg.rq(member, mode=mode) for member in a.reshape(-1, *a.shape[-2:])]
    return tuple(np.reshape(x, (*a.shape[:-2], *x[0].shape)) for x in zip(*pairs, strict=True))


def dominant_corners(rng, shape, dtype):
    """The first and the last square are well conditioned."""
    a, (m, n) = normal(rng, shape, dtype), shape[-2:]
    return a + (m + n + 8) * (np.eye(m, n) + np.eye(m, n, n - m) / 2).astype(dtype)


def _dominant_start(rng, shape, dtype):
    """QR's pivots are far from zero, where a reflector changes its sign and the factors jump."""
    return normal(rng, shape, dtype) + 12 * np.eye(*shape[-2:], dtype=dtype)


def _dominant_end(rng, shape, dtype):
    """The same for RQ, which starts in the last corner."""
    return _dominant_start(rng, shape, dtype)[..., ::-1, ::-1]


class Function(NamedTuple):
    ours: Callable
    reference: Callable
    shape: tuple[int, int] = (4, 4)
    b_shape: tuple[int, ...] | None = None
    make: Callable = general

    def arguments(self, batch=(), dtype="float64"):
        arrays = [all_clear(self.make, batch, *self.shape, dtype=dtype)]
        if self.b_shape:
            arrays.append(normal(np.random.default_rng(1), (*batch, *self.b_shape), dtype))
        return tuple(arrays)


def _on_a_triangle(ours, reference, lower, **details):
    both = (functools.partial(each, lower=lower) for each in (ours, reference))
    return Function(*both, make=positive_definite, **details)


FUNCTIONS = {
    "solve": Function(dense.solve, pseudo_solve, b_shape=(4,)),
    "solve_columns": Function(dense.solve, np.linalg.solve, b_shape=(4, 2)),
    "lstsq_tall": Function(dense.lstsq, pseudo_solve, (4, 3), (4,)),
    "lstsq_wide": Function(dense.lstsq, pseudo_solve, (3, 4), (3,)),
    "inv": Function(dense.inv, np.linalg.inv),
    "slogdet": Function(dense.slogdet, np.linalg.slogdet),
    "cholesky": _on_a_triangle(dense.cholesky, _cholesky, True),
    "cholesky_upper": _on_a_triangle(dense.cholesky, _cholesky, False),
    "cho_solve": _on_a_triangle(dense.cho_solve, _cho_solve, True, b_shape=(4,)),
    "cho_solve_upper": _on_a_triangle(dense.cho_solve, _cho_solve, False, b_shape=(4,)),
    "solve_triangular": _on_a_triangle(
        dense.solve_triangular, _solve_triangular, False, b_shape=(4,)
    ),
    "qr_tall": Function(dense.qr, np.linalg.qr, (4, 3), make=_dominant_start),
    "qr_wide": Function(dense.qr, np.linalg.qr, (3, 4), make=_dominant_start),
    "rq_tall": Function(dense.rq, scipy_rq, (4, 3), make=_dominant_end),
    "rq_wide": Function(dense.rq, scipy_rq, (3, 4), make=_dominant_end),
}
