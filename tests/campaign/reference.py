"""The right answers, and their gradients in JAX's convention. They owe nothing to the library."""

import dataclasses

import numpy as np

from tests.campaign import precise
from tests.campaign.systems import Matrices


def distance(found, expected):
    """Relative, in the largest magnitude. It skips NaN in `found`, and is infinite for NaN."""
    with np.errstate(all="ignore"):
        gap = np.where(np.isnan(found), 0, abs(found - expected)).max(-1)
        error = np.where(gap == 0, 0, gap / abs(expected).max(-1))
    return np.where(np.isnan(error), np.inf, error)


def _times(matrices, vectors):
    return np.einsum("bij,bj->bi", matrices, vectors)


def _adjoint(matrices):
    return matrices.conj().swapaxes(-1, -2)


def _widened(systems):
    return systems.astype(np.result_type(systems.b, float))


@dataclasses.dataclass(frozen=True)
class Answers:
    """`doubt` bounds the relative error of `x` itself, where that may be above rounding."""

    x: np.ndarray
    by_b: np.ndarray
    by_values: np.ndarray
    doubt: np.ndarray


class _Solutions:
    """The solution of each square system, and all solutions if it is singular and consistent.

    Both are meant to the rounding `eps` of the stored numbers, after equilibration.
    """

    def __init__(self, A, b, rows, columns, eps):
        A, rows, columns = precise.equilibrate(A, rows, columns)
        b = b / rows
        x, condition = precise.solve(A, b)
        self.exact = x / columns

        suspects = np.flatnonzero(condition * eps > 0.1)
        dense, b, columns = A[suspects].dense(), b[suspects], columns[suspects]
        u, sizes, vh = np.linalg.svd(dense)
        # The SVD's own rounding counts in double precision. In u^H A v and u^H (b - A x) it is of
        # second order.
        wide = dense.astype(np.result_type(dense, np.longdouble))
        small = abs(np.einsum("bik,bij,bkj->bk", u.conj(), wide, vh.conj(), optimize=True))
        null = small <= eps * np.linalg.norm(abs(dense) @ abs(_adjoint(vh)), axis=-2)
        sizes = np.where(null, np.inf, sizes)
        x = _times(_adjoint(vh), _times(_adjoint(u), b) / sizes)
        along = _times(_adjoint(u), b - _times(wide, x))
        rounding = 4 * eps * np.linalg.norm(_times(abs(dense), abs(x)) + abs(b), axis=-1)
        keep = null.any(-1) & (np.linalg.norm(along * null, axis=-1) <= rounding)
        basis = (_adjoint(vh) * null[:, None, :] / columns[:, :, None])[keep]
        self._members, self._particular = suspects[keep], (x / columns)[keep]
        self._onto_null_space = basis @ np.linalg.pinv(basis)
        self._doubt = (4 * eps * sizes[:, 0] / sizes.min(-1))[keep]

    def nearest(self, found):
        """The solutions nearest to those found for the first systems, and the doubt in them."""
        x, doubt = self.exact[: len(found)].copy(), np.zeros(len(found))
        present = self._members < len(found)
        members, particular = self._members[present], self._particular[present]
        found = found[members]
        # In double precision the exact solution may be a better start than the SVD's.
        for start in (particular, self.exact[members]):
            with np.errstate(all="ignore"):
                other = start + _times(self._onto_null_space[present], found - start)
            nearer = distance(found, other) < distance(found, x[members])
            x[members[nearer]], doubt[members[nearer]] = other[nearer], self._doubt[present][nearer]
        return x, doubt


class Square:
    def __init__(self, systems):
        eps, (A, b, cotangent, rows, columns) = (
            np.finfo(systems.b.dtype).eps,
            vars(_widened(systems)).values(),
        )
        self._A = A
        self._forward = _Solutions(A, b, rows, columns, eps)
        self._backward = _Solutions(A.T, cotangent, columns, rows, eps)

    def answers(self, x, by_b, any_solution):
        """For the first `len(x)` systems. `any_solution` picks those nearest to `x` and `by_b`."""
        if any_solution:
            (x, doubt), (by_b, _) = self._forward.nearest(x), self._backward.nearest(by_b)
        else:
            x, by_b = self._forward.exact[: len(x)], self._backward.exact[: len(x)]
            doubt = np.zeros(len(x))
        return Answers(x, by_b, -by_b[:, self._A.row] * x[:, self._A.col], doubt)


class LeastSquares:
    def __init__(self, systems, lacks_rank):
        self._answers = (_by_pseudoinverse if lacks_rank else _by_augmenting)(_widened(systems))

    def answers(self, x, by_b, any_solution):
        return Answers(*(field[: len(x)] for field in vars(self._answers).values()))


def _by_augmenting(systems):
    """Solves with `[[alpha I, T], [T^H, 0]]`, where `T` is the tall one of `A` and `A^H`.

    With unit columns in `T`, and `alpha` its least singular value, that has the condition of `T`.
    """
    A, is_tall = systems.A, systems.A.shape[0] > systems.A.shape[1]
    T = A if is_tall else A.T.with_values(A.values.conj())
    (m, n), count = T.shape, len(T)
    sizes = precise.power_of_two(np.linalg.norm(T.dense(), axis=1))
    units = np.c_[np.ones((count, m)), sizes]
    T = T.scaled(units[:, :m], 1 / sizes)
    alpha = precise.power_of_two(np.linalg.svd(T.dense(), compute_uv=False)[:, -1:])
    K = Matrices(
        np.r_[np.arange(m), T.row, m + T.col],
        np.r_[np.arange(m), m + T.col, T.row],
        (m + n, m + n),
        np.c_[np.repeat(alpha, m, 1), T.values, T.values.conj()],
    )
    at_b, at_x = (slice(m), slice(m, None))[:: 1 if is_tall else -1]

    def solve(matrix, place, vector):
        padded = np.zeros(units.shape, vector.dtype)
        padded[:, place] = vector
        return precise.solve(matrix, padded / units)[0] / units

    y, z = solve(K, at_b, systems.b), solve(K.T, at_x, systems.cotangent)
    by_values = -z[:, at_b][:, A.row] * y[:, at_x][:, A.col]
    by_values -= (y[:, at_b][:, A.row] * z[:, at_x][:, A.col]).conj()
    return Answers(y[:, at_x], z[:, at_b], by_values, np.zeros(count))


def _by_pseudoinverse(systems):
    """For a clear gap in the singular values. The derivative is Golub and Pereyra's."""
    A, b, g = systems.A, systems.b, systems.cotangent.conj()
    dense = A.dense()
    inverse = np.linalg.pinv(dense, rtol=1e-11)
    x, u = _times(inverse, b), _times(_adjoint(inverse), g)
    terms = [
        (-u, x),
        (b - _times(dense, x), _times(inverse, u)),
        (_times(_adjoint(inverse), x), g - _times(_adjoint(dense), u)),
    ]
    by_values = sum(left[:, A.row].conj() * right[:, A.col] for left, right in terms)
    condition = np.linalg.norm(dense, axis=(1, 2)) * np.linalg.norm(inverse, axis=(1, 2))
    return Answers(x, u.conj(), by_values, precise.EPS * condition**2)


def determinants(systems):
    """The signs, the logarithms, their gradients, and the doubt in them. `A` must be real."""
    A, rows, columns = precise.equilibrate(_widened(systems).A, systems.rows, systems.columns)
    dense = A.dense()
    (sign, log), (inverse, condition) = (
        np.linalg.slogdet(dense),
        precise.inverse_and_condition(dense),
    )
    doubt = 4 * precise.EPS * condition
    for k in np.flatnonzero(doubt > 1e-8):
        (inverse[k], sign[k], log[k]), doubt[k] = precise.eliminate(A, k, np.eye(A.shape[0])), 0
    gradient = A.with_values(inverse[:, A.col, A.row]).scaled(1 / rows, 1 / columns).values
    return sign, log + np.log(rows).sum(-1) + np.log(columns).sum(-1), gradient, doubt
