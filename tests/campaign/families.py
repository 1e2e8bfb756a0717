"""The kinds of system. Each is drawn in double precision, and rounded to its dtype afterwards."""

import dataclasses
import enum
from collections.abc import Callable

import numpy as np

from tests.campaign.systems import Matrices, Systems


class Kind(enum.IntEnum):
    """A method for one kind of matrix also takes the kinds before it."""

    DEFINITE = 0
    HERMITIAN = 1
    SQUARE = 2
    ANY = 3


@dataclasses.dataclass(frozen=True)
class Family:
    """`draw(source, ...)` gives the systems.

    An `easy` family is well conditioned after scaling, so no method may refuse it. If it
    `lacks_rank` too, that holds for the values by the Krylov methods alone.
    """

    name: str
    draw: Callable
    kind: Kind
    easy: bool = False
    lacks_rank: bool = False


def _family_of(families):
    def options(kind, **flags):
        def register(draw):
            families.append(Family(draw.__name__, draw, kind, **flags))
            return draw

        return register

    return options


MESH, FULL, RECTANGULAR = [], [], []
on_a_mesh, full, rectangular = map(_family_of, (MESH, FULL, RECTANGULAR))


class Source:
    """Random numbers for `count` systems. Exponents are those of ten."""

    def __init__(self, rng, count, single):
        self.rng, self.count, self.digits = rng, count, 7 if single else 16

    def uniform(self, low, high, *shape):
        return self.rng.uniform(low, high, (self.count, *(shape or [1])))

    def normal(self, *shape):
        return self.rng.standard_normal((self.count, *shape))

    def integers(self, low, high, *shape):
        return self.rng.integers(low, high + 1, (self.count, *(shape or [1]))).astype(float)

    def either(self, first, second):
        return np.where(self.uniform(0, 1) < 0.5, first, second)

    def power(self, low, high):
        return 10 ** self.uniform(low, high)

    def units(self, n):
        """Up to 1e12 apart in single precision, and 1e24 in double."""
        return 10 ** (self.uniform(0, 6 if self.digits < 10 else 12) * self.uniform(-1, 1, n))

    def nearly_zero(self):
        """From harmless to a little below rounding."""
        return self.power(-self.digits - 1, -1)

    def orthonormal(self, m, n):
        return np.linalg.qr(self.normal(m, n))[0]

    def systems(self, A, b=None):
        return Systems.of(self.rng, A, b)

    def rescaled(self, systems, rows, columns):
        """Half of the right-hand sides take the new units, and the others stay as they were."""
        scaled = systems.scaled(rows, columns)
        return scaled.replace(
            b=self.either(scaled.b, systems.b),
            cotangent=self.either(scaled.cotangent, systems.cotangent),
        )


class Mesh:
    """Finite volumes on a square. Each face has four entries, and each cell one more."""

    def __init__(self, side):
        cells = np.arange(side * side).reshape(side, side)
        self.side, self.n, (self.y, self.x) = side, cells.size, np.divmod(cells.ravel(), side)
        self.left, self.right = self.x == 0, self.x == side - 1
        i = self.i = np.r_[cells[:, :-1].ravel(), cells[:-1].ravel()]
        j = self.j = np.r_[cells[:, 1:].ravel(), cells[1:].ravel()]
        self.row, self.col = np.r_[i, j, i, j, cells.ravel()], np.r_[i, j, j, i, cells.ravel()]

    def matrix(self, faces, cells, flow=0):
        """From the conductances between cells, those to the ground, and upwinded flows."""
        cells = np.broadcast_to(cells, (len(faces), self.n))
        values = np.c_[faces + flow, faces, -faces, -faces - flow, cells]
        return Matrices(self.row, self.col, (self.n, self.n), values)

    def conductances(self, source):
        return source.either(1, source.uniform(0.5, 2, len(self.i)))

    def conductor(self, source, conductivity):
        """Held at 1 on the left and at 0 on the right, or else loaded at random."""
        k = conductivity * source.either(1, source.uniform(0.5, 2, self.n))
        faces = 2 / (1 / k[:, self.i] + 1 / k[:, self.j])
        systems = source.systems(self.matrix(faces, 2 * k * (self.left | self.right)))
        return systems.replace(b=source.either(2 * k * self.left, systems.b))


@on_a_mesh(Kind.DEFINITE, easy=True)
def plain(source, mesh):
    systems = mesh.conductor(source, source.uniform(0.5, 2, mesh.n))
    return systems.scaled(*2 * [source.power(-4, 4) * np.ones(mesh.n)])


@on_a_mesh(Kind.DEFINITE)
def layers(source, mesh):
    layer = mesh.x * source.integers(3, min(mesh.side, 6)) // mesh.side
    return mesh.conductor(source, source.power(-12, 12) ** (layer % 2))


@on_a_mesh(Kind.DEFINITE)
def inclusions(source, mesh):
    inside = source.uniform(0, 1, mesh.n) < source.uniform(0.1, 0.7)
    exponents = source.either(inside, source.uniform(0, 1, mesh.n))
    return mesh.conductor(source, source.power(-12, 12) ** exponents)


@on_a_mesh(Kind.DEFINITE, easy=True)
def penalty_rows(source, mesh):
    held = mesh.left | source.either(mesh.right, source.uniform(0, 1, mesh.n) < 0.1)
    penalty = source.power(3, 12 if source.digits < 10 else 30) * held
    systems = source.systems(mesh.matrix(mesh.conductances(source), penalty))
    b = systems.b + penalty * source.either(1, source.normal(mesh.n))
    return systems.replace(b=b)


@on_a_mesh(Kind.SQUARE, easy=True)
def identity_rows(source, mesh):
    held = mesh.left | mesh.right
    A, size = mesh.matrix(mesh.conductances(source), 0), source.power(-14, 14)
    values = size * A.values * ~held[A.row]
    values[:, -mesh.n :] = held
    loads = source.either(0, size * source.normal(mesh.n))
    return source.systems(A.with_values(values), np.where(held, mesh.left, loads))


@on_a_mesh(Kind.DEFINITE, easy=True)
def two_fields(source, mesh):
    """They are not coupled, and differ in their units and in how fast they converge."""
    upper = mesh.y < mesh.side // 2
    faces = mesh.conductances(source) * (upper[mesh.i] == upper[mesh.j])
    systems = source.systems(mesh.matrix(faces, 4 * upper + mesh.left))
    return source.rescaled(systems, *2 * [source.power(-6, 6) ** upper])


@on_a_mesh(Kind.DEFINITE, easy=True)
def scaled_alike(source, mesh):
    return source.rescaled(plain(source, mesh), *2 * [source.units(mesh.n)])


@on_a_mesh(Kind.SQUARE, easy=True)
def scaled_apart(source, mesh):
    flow = source.uniform(0, 2) * source.uniform(0, 1, len(mesh.i))
    A = mesh.matrix(mesh.conductances(source), 0.1 + 2 * (mesh.left | mesh.right), flow)
    rows, columns = (source.either(1, source.units(mesh.n)) for _ in range(2))
    return source.rescaled(source.systems(A), rows, columns)


@on_a_mesh(Kind.DEFINITE)
def weakly_held(source, mesh):
    """The nearly singular direction is a constant, of which `b` may hold very little."""
    ground = source.nearly_zero() * source.either(1, np.arange(mesh.n) == 0)
    systems = source.systems(mesh.matrix(mesh.conductances(source), ground))
    mean = systems.b.mean(-1, keepdims=True)
    return systems.replace(b=systems.b - source.either(0, mean * (1 - source.nearly_zero())))


@on_a_mesh(Kind.HERMITIAN)
def near_resonance(source, mesh):
    """Helmholtz's equation, with a shift next to an eigenvalue."""
    waves = source.integers(1, mesh.side - 1, 2) * np.pi / mesh.side
    shift = (2 - 2 * np.cos(waves)).sum(-1, keepdims=True) + source.nearly_zero()
    systems = source.systems(mesh.matrix(np.ones((source.count, len(mesh.i))), -shift))
    return source.rescaled(systems, *2 * [source.either(1, source.units(mesh.n))])


@on_a_mesh(Kind.HERMITIAN)
def small_pivots(source, mesh):
    """Indefinite, with a diagonal that is too small to pivot on, as at a saddle point."""
    A = mesh.matrix(source.normal(len(mesh.i)), 0)
    values = A.values * (A.row != A.col)
    small = source.uniform(0, 1, mesh.n) < source.uniform(0.2, 1)
    values[:, -mesh.n :] = source.normal(mesh.n) * source.either(0, source.nearly_zero()) ** small
    units = source.either(1, source.units(mesh.n))
    return source.rescaled(source.systems(A.with_values(values)), units, units)


def _floating(source, mesh):
    """Singular, exactly or to rounding, with `b` and the cotangent in the range."""
    faces = source.either(source.integers(1, 4, len(mesh.i)), source.uniform(1, 4, len(mesh.i)))
    A = mesh.matrix(faces, 0)
    b, cotangent = (A.dense() @ source.integers(-8, 8, mesh.n, 2)).transpose(2, 0, 1)
    return source.systems(A, b).replace(cotangent=cotangent)


@on_a_mesh(Kind.DEFINITE, easy=True, lacks_rank=True)
def singular(source, mesh):
    return _floating(source, mesh)


@on_a_mesh(Kind.DEFINITE, lacks_rank=True)
def inconsistent(source, mesh):
    systems = _floating(source, mesh)
    misfits = (source.power(4 - source.digits, 1) for _ in range(2))
    return systems.replace(b=systems.b + next(misfits), cotangent=systems.cotangent + next(misfits))


def _spectrum(source, n, least):
    """From 1 down to `least`: evenly in the logarithm, or with one value that stands apart."""
    apart = np.where(np.arange(n) == n - 1, least, source.uniform(0.2, 1, n))
    return source.either(least ** np.linspace(0, 1, n), apart)


def _with_spectrum(left, spectrum, right):
    return left * spectrum[:, None, :] @ right.swapaxes(1, 2)


def _symmetric(source, n, signs):
    q, units = source.orthonormal(n, n), source.either(1, source.units(n))
    half = _with_spectrum(q, signs * _spectrum(source, n, source.nearly_zero()), q)
    return source.rescaled(source.systems(Matrices.full(half + half.swapaxes(1, 2))), units, units)


@full(Kind.DEFINITE)
def definite_spectrum(source, n):
    return _symmetric(source, n, 1)


@full(Kind.HERMITIAN)
def indefinite_spectrum(source, n):
    return _symmetric(source, n, np.sign(source.normal(n)))


@full(Kind.SQUARE)
def general_spectrum(source, n):
    """Half of the solutions are of order 1, so that they show nothing of the condition."""
    spectrum = _spectrum(source, n, source.nearly_zero())
    dense = _with_spectrum(source.orthonormal(n, n), spectrum, source.orthonormal(n, n))
    b = source.either(source.normal(n), (dense @ source.normal(n, 1))[..., 0])
    rows, columns = (source.either(1, source.units(n)) for _ in range(2))
    return source.rescaled(source.systems(Matrices.full(dense), b), rows, columns)


@full(Kind.SQUARE, easy=True)
def scaled_dominant(source, n):
    A = Matrices.full(source.normal(n, n) + 3 * np.sqrt(n) * np.eye(n))
    return source.rescaled(source.systems(A), source.units(n), source.units(n))


def _fit(source, shape, tall):
    """Least squares with `tall` or its transpose. A residual is tiny, or up to ten times `A x`."""
    if shape[0] < shape[1]:
        return source.systems(Matrices.full(tall.swapaxes(1, 2)))
    basis, fitted = np.linalg.qr(tall)[0], tall @ source.normal(shape[1], 1)
    noise = source.normal(shape[0], 1)
    residual = (noise - basis @ (basis.swapaxes(1, 2) @ noise))[..., 0]
    size = abs(fitted).max(1) * source.either(source.power(-1, 1), source.nearly_zero())
    return source.systems(Matrices.full(tall), fitted[..., 0] + size * residual)


def _tall(source, shape, least):
    n, m = sorted(shape)
    spectrum = _spectrum(source, n, least)
    return _with_spectrum(source.orthonormal(m, n), spectrum, source.orthonormal(n, n))


@rectangular(Kind.ANY, easy=True)
def scaled_fit(source, shape):
    """Badly scaled columns if it is tall, and rows if it is wide. Neither changes the problem."""
    systems, units = _fit(source, shape, _tall(source, shape, 0.2)), source.units(min(shape))
    if shape[0] < shape[1]:
        return source.rescaled(systems, units, systems.columns)
    return source.rescaled(systems, systems.rows, units)


@rectangular(Kind.ANY)
def ill_conditioned_fit(source, shape):
    return _fit(source, shape, _tall(source, shape, source.power(1 - source.digits, -1)))


@rectangular(Kind.ANY)
def weighted_fit(source, shape):
    """A few equations, or unknowns if it is wide, far outweigh the others."""
    heavy = source.uniform(0, 1, max(shape)) < 0.15
    weights = source.power(0, source.digits - 1) ** heavy
    return _fit(source, shape, weights[..., None] * _tall(source, shape, 0.2))


@rectangular(Kind.ANY)
def polynomial_fit(source, shape):
    n, m = sorted(shape)
    points = source.uniform(0, 1) + source.power(0, 1) * source.uniform(-1, 1, m)
    return _fit(source, shape, points[..., None] ** np.arange(n))


@rectangular(Kind.ANY, lacks_rank=True)
def lacking_rank(source, shape):
    """A product of small integers and powers of two, so that its rank is exact in any dtype."""
    m, n = shape
    inner = np.arange(min(shape)) < source.integers(1, min(shape) - 1)
    left, right = (source.integers(-3, 3, size, min(shape)) for size in shape)
    weights = source.either(1, 2 ** source.integers(-4, 4, n))
    dense = _with_spectrum(left, inner, right) * weights[:, None, :]
    b = source.either(source.normal(m), (dense @ source.integers(-3, 3, n, 1))[..., 0])
    return source.systems(Matrices.full(dense), b)
