"""A batch of linear systems on one pattern, in NumPy alone."""

import dataclasses

import numpy as np
import scipy.sparse


@dataclasses.dataclass(frozen=True)
class Matrices:
    """`values[batch, entry]` lie at `(row, col)`. Entries at one position add up."""

    row: np.ndarray
    col: np.ndarray
    shape: tuple[int, int]
    values: np.ndarray

    @classmethod
    def full(cls, dense):
        row, col = np.indices(dense.shape[1:]).reshape(2, -1)
        return cls(row, col, dense.shape[1:], dense[:, row, col])

    def __len__(self):
        return len(self.values)

    def __getitem__(self, members):
        return self.with_values(self.values[members])

    def with_values(self, values):
        return dataclasses.replace(self, values=values)

    @property
    def T(self):
        return Matrices(self.col, self.row, self.shape[::-1], self.values)

    def scaled(self, rows, columns):
        """The two factors meet first, so that a symmetric scaling keeps exact symmetry."""
        return self.with_values(self.values * (rows[:, self.row] * columns[:, self.col]))

    def lower(self):
        is_kept = self.row >= self.col
        return Matrices(self.row[is_kept], self.col[is_kept], self.shape, self.values[:, is_kept])

    def assembled(self):
        positions, target = np.unique(self.row * self.shape[1] + self.col, return_inverse=True)
        adder = scipy.sparse.csr_array((np.ones(len(target)), (target, np.arange(len(target)))))
        return Matrices(*np.divmod(positions, self.shape[1]), self.shape, (adder @ self.values.T).T)

    def dense(self):
        summed = self.assembled()
        dense = np.zeros((len(self), *self.shape), summed.values.dtype)
        dense[:, summed.row, summed.col] = summed.values
        return dense


@dataclasses.dataclass(frozen=True)
class Systems:
    """`A x = b`, and the cotangent of `x` whose gradients are checked.

    `A` is `diag(rows) B diag(columns)`, where `B` is the matrix in its natural units.
    """

    A: Matrices
    b: np.ndarray
    cotangent: np.ndarray
    rows: np.ndarray
    columns: np.ndarray

    @classmethod
    def of(cls, rng, A, b=None):
        """With a random cotangent, and by default a random `b`. Half of them are positive."""
        rows, columns = (np.ones((len(A), size)) for size in A.shape)
        random, cotangent = (
            np.where(rng.random((len(A), 1)) < 0.5, rng.random(shape), rng.standard_normal(shape))
            for shape in (rows.shape, columns.shape)
        )
        return cls(A, random if b is None else b, cotangent, rows, columns)

    def __len__(self):
        return len(self.b)

    def __getitem__(self, members):
        return Systems(*(field[members] for field in vars(self).values()))

    def replace(self, **fields):
        return dataclasses.replace(self, **fields)

    def scaled(self, rows, columns):
        """The same problems in other units."""
        return Systems(
            self.A.scaled(rows, columns),
            self.b * rows,
            self.cotangent * columns,
            self.rows * rows,
            self.columns * columns,
        )

    def rotated(self, left, right):
        """Complex systems of the same condition. Equal angles keep a matrix Hermitian."""
        A = self.A
        return self.replace(
            A=A.with_values(A.values * np.exp(1j * (left[:, A.row] - right[:, A.col]))),
            b=self.b * np.exp(1j * left),
            cotangent=self.cotangent * np.exp(-1j * right),
        )

    def astype(self, dtype):
        return self.replace(
            A=self.A.with_values(self.A.values.astype(dtype)),
            b=self.b.astype(dtype),
            cotangent=self.cotangent.astype(dtype),
        )
