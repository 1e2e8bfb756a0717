"""The campaign's patterns. All families on a pattern share one compilation for each method."""

import dataclasses
import functools
import zlib

import numpy as np
import scipy.sparse

from tests import public_matrices
from tests.campaign import families, precise
from tests.campaign.families import Family, Kind, Mesh, Source
from tests.campaign.systems import Matrices

REAL, COMPLEX = ("float32", "float64"), ("complex64", "complex128")


@dataclasses.dataclass(frozen=True)
class Group:
    """`count` systems from each family. `domain` is the mesh, order or shape that they take."""

    pattern: str
    dtype: str
    families: list[Family]
    domain: object
    count: int
    assembled: bool = True
    public: bool = False
    # Whether the methods' other implementations and preconditioners run here too.
    variants: bool = False
    # Whether only the lower triangle of each matrix is kept.
    triangular: bool = False

    def __str__(self):
        return f"{self.pattern}-{self.dtype}"

    def draw(self, family):
        rng = np.random.default_rng(zlib.crc32(f"{self}-{family.name}".encode()))
        source = Source(rng, self.count, single=np.finfo(self.dtype).bits == 32)
        systems = family.draw(source, self.domain)
        if self.assembled:
            systems = systems.replace(A=systems.A.assembled())
        if self.triangular:
            systems = systems.replace(A=systems.A.lower())
        if self.dtype in COMPLEX and not self.public:
            left, right = (source.uniform(0, 2 * np.pi, size) for size in systems.A.shape)
            systems = systems.rotated(left, left if family.kind <= Kind.HERMITIAN else right)
        return systems.astype(self.dtype)


def _public(source, name, kind):
    """The first half as they are, and the rest in other units."""
    matrices = public_matrices.read_all(name)
    if len(matrices) == 1:
        entries = matrices[0]
        A = Matrices(entries.row, entries.col, entries.shape, entries.data[None] * 1.0)
    else:
        dense = np.stack([matrix.toarray() for matrix in matrices])
        row, col = np.nonzero(dense.any(0))
        A = Matrices(row, col, dense.shape[1:], dense[:, row, col])
    members = np.arange(source.count)[:, None]
    A, (m, n) = A[members[:, 0] % len(A)], A.shape
    sums = np.zeros((len(A), m), A.values.dtype)
    np.add.at(sums, (members, A.row), A.values)
    systems = source.systems(A, np.where(members % 2, sums, source.normal(m)))
    rows, columns = (
        np.where(members < source.count // 2, 1, 10 ** source.uniform(-2, 2, size))
        for size in A.shape
    )
    if kind == Kind.ANY:
        return systems.scaled(rows ** (m < n), columns ** (m > n))
    systems = systems.scaled(rows, rows if kind <= Kind.HERMITIAN else columns)
    # They come badly scaled, so their natural units are those that equilibration finds.
    _, rows, columns = precise.equilibrate(systems.A, systems.rows, systems.columns)
    return systems.replace(rows=rows, columns=columns)


_BATCHES = {"drm19": 24, "gri30": 12}
_PUBLIC = {
    Kind.DEFINITE: ["494_bus", "bcsstk13", "mhd1280b"],
    Kind.HERMITIAN: ["tumorAntiAngiogenesis_2"],
    Kind.SQUARE: ["west0067", "west0479", "rajat19", "plskz362", "young1c", "gent113", *_BATCHES],
    Kind.ANY: ["ash219", "well1850", "lp_e226"],
}


def _public_groups():
    for kind, names in _PUBLIC.items():
        draw = functools.partial(_public, kind=kind)
        for name in names:
            family = Family("public", draw, kind, lacks_rank=name == "gent113")
            count = _BATCHES.get(name, 4)
            for dtype in COMPLEX if name in ("mhd1280b", "young1c") else REAL:
                yield Group(name, dtype, [family], name, count, public=True)


def _groups(dtypes, pattern, *arguments, **options):
    return [Group(pattern, dtype, *arguments, **options) for dtype in dtypes]


# Rotation would blur an exact rank.
_FULL_RANK = [family for family in families.RECTANGULAR if not family.lacks_rank]


def _for_a_triangle(given):
    """A triangle has neither the condition nor the rank of the whole matrix.

    Small pivots would multiply, until gradients overflow and the reference finds no solution.
    """
    kept = [each for each in given if each.name not in ("small_pivots", "near_resonance")]
    return [dataclasses.replace(each, easy=False, lacks_rank=False) for each in kept]


SEEDED = [
    *_groups(REAL, "mesh4", families.MESH, Mesh(4), 2000),
    *_groups(REAL, "mesh6", families.MESH, Mesh(6), 300, variants=True),
    *_groups(REAL, "mesh12", families.MESH, Mesh(12), 24),
    *_groups(REAL, "unassembled", families.MESH, Mesh(4), 600, assembled=False),
    *_groups(REAL, "full", families.FULL, 16, 1000),
    *_groups(REAL, "tall", families.RECTANGULAR, (24, 8), 800, variants=True),
    *_groups(REAL, "wide", families.RECTANGULAR, (8, 24), 600),
    *_groups(COMPLEX, "mesh4", families.MESH, Mesh(4), 100),
    *_groups(COMPLEX, "tall", _FULL_RANK, (24, 8), 100),
    *_groups(REAL, "lower-mesh", _for_a_triangle(families.MESH), Mesh(4), 300, triangular=True),
    *_groups(REAL + COMPLEX, "lower", _for_a_triangle(families.FULL), 16, 300, triangular=True),
]
PUBLIC = list(_public_groups())


def fetch(group_name, family_name, index):
    """One system of a report: a `coo_array` that keeps its duplicates, `b` and the cotangent."""
    (group,) = (group for group in SEEDED + PUBLIC if str(group) == group_name)
    (family,) = (family for family in group.families if family.name == family_name)
    A, b, cotangent, *_ = vars(group.draw(family)[index]).values()
    return scipy.sparse.coo_array((A.values, (A.row, A.col)), A.shape), b, cotangent
