"""Solves with the stored numbers, right to the last digit of double precision.

LAPACK's solutions are refined with double-double residuals. A system on which that does not
converge is solved by elimination in decimal arithmetic.
"""

import decimal

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from tests.campaign.systems import Matrices

EPS = np.finfo(float).eps
LARGEST_DENSE = 200
_DIGITS = 76
_to_decimal = np.frompyfunc(decimal.Decimal, 1, 1)


def power_of_two(sizes):
    """The nearest one, by which scaling is exact. It is 1 for a size of 0."""
    return np.exp2(np.round(np.log2(np.where(sizes > 0, sizes, 1))))


def _slots(A):
    """`(entry, used)`, both `[slot, row]`: the entries of each row, padded to the longest."""
    order, counts = np.argsort(A.row, kind="stable"), np.bincount(A.row, minlength=A.shape[0])
    slot = np.arange(counts.max())[:, None]
    used = slot < counts
    return order[np.where(used, np.cumsum(counts) - counts + slot, 0)], used


def _row_sizes(A):
    entry, used = _slots(A)
    return (abs(A.values)[:, entry] * used).max(1)


def equilibrate(A, rows, columns):
    """Improves the given units by Ruiz's iteration. Gives the matrix in them, and the units."""
    rows, columns = power_of_two(rows), power_of_two(columns)
    for _ in range(4):
        scaled = A.scaled(1 / rows, 1 / columns)
        rows = rows * power_of_two(np.sqrt(_row_sizes(scaled)))
        columns = columns * power_of_two(np.sqrt(_row_sizes(scaled.T)))
    return A.scaled(1 / rows, 1 / columns), rows, columns


def _halves(a):
    """Veltkamp's split into two numbers of 26 bits, whose products are exact."""
    spread = a * (2.0**27 + 1)
    high = spread - (spread - a)
    return high, a - high


def _residual(A, x, b):
    """`b - A x` as if in twice the precision, by Dekker's product and Knuth's sum."""
    total, lost = b, 0
    for entry, used in zip(*_slots(A), strict=True):
        u, v = -A.values[:, entry] * used, x[:, A.col[entry]]
        (u1, u2), (v1, v2), term = _halves(u), _halves(v), u * v
        lost = lost + ((u1 * v1 - term) + u1 * v2 + u2 * v1 + u2 * v2)
        before, total = total, total + term
        added = total - before
        lost = lost + ((before - (total - added)) + (term - added))
    return total + lost


def inverse_and_condition(dense):
    """LAPACK would refuse the whole batch over one zero pivot, so such matrices are left out."""
    is_regular = np.linalg.slogdet(dense)[0] != 0
    inverse = np.full_like(dense, np.inf)
    inverse[is_regular] = np.linalg.inv(dense[is_regular])
    return inverse, abs(dense).sum(-1).max(-1) * abs(inverse).sum(-1).max(-1)


def _refine(A, b, solve_roughly, active, floor):
    """Gives `x`, and whether the last correction left every entry as it was, down to a floor."""
    x, converged = np.zeros_like(b), np.zeros(len(b), bool)
    for _ in range(12):
        if not len(active):
            break
        correction = solve_roughly(active, _residual(A[active], x[active], b[active]))
        x[active] += correction
        size = abs(x[active])
        allowed = 2 * EPS * size + floor * size.max(-1, keepdims=True)
        converged[active] = (abs(correction) <= allowed).all(-1)
        active = active[~converged[active]]
    return x, converged


def eliminate(A, member, columns):
    """`A^-1 columns`, the determinant's sign and its logarithm. All are NaN if `A` is singular."""
    n = A.shape[0]
    with decimal.localcontext(prec=_DIGITS):
        work = _to_decimal(np.c_[np.zeros(A.shape), columns])
        np.add.at(work, (A.row, A.col), _to_decimal(A.values[member]))
        determinant = 1
        for k in range(n):
            best = k + np.argmax(abs(work[k:, k]))
            work[[k, best]] = work[[best, k]]
            if abs(work[k, k]) < 10.0 ** (20 - _DIGITS):
                return np.full(columns.shape, np.nan), np.nan, np.nan
            determinant *= work[k, k] if best == k else -work[k, k]
            below, right = (k + 1 + np.flatnonzero(v) for v in (work[k + 1 :, k], work[k, k + 1 :]))
            work[k, right] /= work[k, k]
            work[np.ix_(below, right)] -= np.outer(work[below, k], work[k, right])
        for k in reversed(range(n)):
            above = np.flatnonzero(work[:k, k])
            work[above, n:] -= np.outer(work[above, k], work[k, n:])
        return work[:, n:].astype(float), 1 if determinant > 0 else -1, float(abs(determinant).ln())


def _solve_real(A, b):
    if A.shape[0] > LARGEST_DENSE:
        matrices = (scipy.sparse.csc_array((each, (A.row, A.col)), A.shape) for each in A.values)
        factors = [scipy.sparse.linalg.splu(matrix) for matrix in matrices]

        def by_superlu(members, r):
            return np.array([factors[k].solve(each) for k, each in zip(members, r, strict=True)])

        x, converged = _refine(A, b, by_superlu, np.arange(len(A)), floor=1e-20)
        assert converged.all(), "the reference did not converge"
        return x, np.zeros(len(A))

    inverse, condition = inverse_and_condition(A.dense())

    def by_inverse(members, r):
        return np.einsum("bij,bj->bi", inverse[members], r)

    x, converged = _refine(A, b, by_inverse, np.flatnonzero(condition < 1e14), floor=1e-26)
    for member in np.flatnonzero(~converged):
        x[member] = eliminate(A, member, b[member, :, None])[0][:, 0]
    return x, condition


def solve(A, b):
    """For an equilibrated `A`, gives `x` and the condition number, which is 0 if `A` is large.

    `x` is NaN where `A` is exactly singular.
    """
    if not np.iscomplexobj(b):
        return _solve_real(A, b)
    n, re, im = A.shape[0], A.values.real, A.values.imag
    # The real and imaginary parts of an unknown are neighbours, which keeps a band narrow.
    row = np.concatenate([2 * A.row + part for part in (0, 0, 1, 1)])
    col = np.concatenate([2 * A.col + part for part in (0, 1, 0, 1)])
    real = Matrices(row, col, (2 * n, 2 * n), np.c_[re, -im, im, re])
    x, condition = _solve_real(real, np.ascontiguousarray(b).view(float))
    return x.view(complex), condition
