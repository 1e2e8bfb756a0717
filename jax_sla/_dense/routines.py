"""The routines that every back end provides, and what each promises.

Factors are LAPACK's, stored by rows. Any size may be 0. A member whose pivots are invalid gets NaN
results. `transpose` and `conjugate` apply to the matrix; the second comes only with the first.
"""

from typing import Any

import numpy as np

from jax_sla._dense.routine import Routine, Shape

# The `info` of getri for invalid pivots: LAPACK's way to blame the second argument.
INVALID_PIVOTS = -2

_INFO = ((), np.int32)


def _real(dtype: Any) -> Any:
    return (), np.finfo(dtype).dtype


def _like_first(dtype: Any, first: Shape, *_: Shape, **__: Any) -> list[Any]:
    return [(first, dtype)]


def _with_info(dtype: Any, first: Shape, *_: Shape, **__: Any) -> list[Any]:
    return [(first, dtype), _INFO]


def _with_pivots(dtype: Any, a: Shape, **_: Any) -> list[Any]:
    return [(a, dtype), ((min(a),), np.int32), _INFO]


def _with_tau(dtype: Any, a: Shape) -> list[Any]:
    return [(a, dtype), ((min(a),), dtype)]


def _with_report(dtype: Any, first: Shape, *_: Shape, **__: Any) -> list[Any]:
    """The result, and then the fields of `SolveInfo`."""
    return [(first, dtype), _INFO, _INFO, _real(dtype), ((), np.bool_), _real(dtype)]


def _basis(dtype: Any, qr: Shape, tau: Shape, width: int) -> list[Any]:
    return [((qr[0], width), dtype)]


def _two_factors(dtype: Any, a: Shape, width: int) -> list[Any]:
    return [((a[0], width), dtype), ((width, a[1]), dtype)]


def _tall_factors(dtype: Any, a: Shape) -> list[Any]:
    return [*_two_factors(dtype, a, a[1]), _real(dtype)]


def _determinant(dtype: Any, a: Shape) -> list[Any]:
    return [((), dtype), _real(dtype), _real(dtype)]


def _stored_factor(dtype: Any, a: Shape, spare: int = 0) -> list[Any]:
    return [((a[0] * a[0] + a[0] + 2 + spare,), dtype), ((2,), np.int32)]


# a [m, n] -> lu, pivots, info. Pivots count from 0; any from 0 to n - 1 is valid. A zero pivot
# sets `info`, and the factorisation goes on.
getrf = Routine("getrf", (2,), _with_pivots)
# b [n, k], lu, pivots; transpose, conjugate -> x
getrs = Routine("getrs", (2, 2, 1), _like_first, has_rhs=True)
# lu, pivots -> inverse, info. NaN unless info is 0.
getri = Routine("getri", (2, 1), _with_info)

# a; lower -> c, info. Reads one triangle and zeroes the other. A pivot that is not positive, or is
# NaN, sets `info` and makes all of c NaN.
potrf = Routine("potrf", (2,), _with_info)
# b [n, k], c; lower -> x
potrs = Routine("potrs", (2, 2), _like_first, has_rhs=True)
# b [n, k], a; lower, transpose, conjugate, unit_diagonal -> x, info. NaN unless info is 0.
trtrs = Routine("trtrs", (2, 2), _with_info, has_rhs=True)

# a [m, n] -> reflectors, tau [min(m, n)]
geqrf = Routine("geqrf", (2,), _with_tau)
gerqf = Routine("gerqf", (2,), _with_tau)
# qr [m, n], tau [r]; width -> the first columns of Q. r <= min(m, n), and r <= width <= m.
orgqr = Routine("orgqr", (2, 1), _basis)
# c, reflectors [m, n], tau [min(m, n)]; left, adjoint -> Q c, Q^H c, c Q or c Q^H
ormqr = Routine("ormqr", (2, 2, 1), _like_first, has_rhs=True)
ormrq = Routine("ormrq", (2, 2, 1), _like_first, has_rhs=True)

# a; lower -> ld, pivots, info. Reads one triangle and zeroes the other. Valid pivots have a size
# from 1 to n, and the negative ones come in equal pairs.
hetrf = Routine("hetrf", (2,), _with_pivots)
# b [n, k], ld, pivots; lower -> x
hetrs = Routine("hetrs", (2, 2, 1), _like_first, has_rhs=True)

# The next seven are single calls on the CPU, and are composed of those above elsewhere.

# a [m, n]; width -> q [m, width], r [width, n], with width min(m, n) or m. All NaN unless a is
# finite.
qr = Routine("qr", (2,), _two_factors)
# The same for r [m, width], q [width, n], with width min(m, n) or n.
rq = Routine("rq", (2,), _two_factors)

# These four check their results, and give failed members the `failure_fill` of a `Policy`.
# b [n], a, and perhaps the results of `factor`; transpose, failure_fill -> x, report
# The option `by_columns` is a hint that b was transposed from columns, and that x will be.
solve = Routine("dense_solve", (1, 2, 1, 1), _with_report, has_rhs=True)
# b [n], a; lower, transpose, failure_fill, by_columns -> x, report. Uses one triangle of a.
solve_triangular = Routine("dense_solve_triangular", (1, 2), _with_report, has_rhs=True)
# a; failure_fill -> inverse, report. The residual is that of a probe vector.
inv = Routine("dense_inv", (2,), _with_report)
# a, the whole matrix; lower, failure_fill -> c, report. The residual and the error are both the
# backward error on a probe vector.
cholesky = Routine("dense_cholesky", (2,), _with_report)
# a -> the LU factor of the scaled matrix, followed by its pivots and two condition estimates, and
# a tag of its layout and status. Only the back end that made it knows the details. The option
# `spare` adds room for so many numbers. With 4 n, the CPU keeps its scaling, and solves faster.
factor = Routine("dense_factor", (2,), _stored_factor)

# These are composed on the CPU too.

# a -> sign, log of the size, and the determinant's relative error. They are (0, -inf) for a
# singular matrix, and NaN for one that is not finite or whose error is above the worst.
slogdet = Routine("dense_slogdet", (2,), _determinant)
# a [m, n], q [m, n], r [n, n] -> the condition number of a = q r once its columns are scaled. It is
# infinite without full rank.
tall_condition = Routine("tall_condition", (2, 2, 2), lambda dtype, *_: [_real(dtype)])
# a [m, n], with m >= n -> q, r and that condition number, for a with scaled columns
tall_factor = Routine("tall_factor", (2,), _tall_factors)
