"""The library's methods, each with the systems that suit it."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np

import jax_sla as sla
from tests.campaign.families import Kind


@dataclasses.dataclass(frozen=True)
class Solver:
    """It takes a `share` of each family. A `variant` is an option that is not the default."""

    name: str
    kind: Kind
    method: object
    share: float = 1
    variant: bool = False

    any_solution = False

    def suits(self, group, family):
        return family.kind <= self.kind and (group.variants or not self.variant)

    def count(self, available):
        return min(available, max(4, math.ceil(self.share * available)))

    def solve(self, A, b):
        return sla.solve(A, b, self.method, return_info=True)

    def run(self, A, b, cotangent):
        """Gives the result, its gradients in the values and in `b`, and `info`."""
        pattern = sla.Pattern(A.row, A.col, A.shape)

        @jax.jit
        def with_gradients(values, b, cotangent):
            x, pull_back, info = jax.vjp(
                lambda values, b: self.solve(sla.SparseMatrix(pattern, values), b),
                values,
                b,
                has_aux=True,
            )
            return x, *pull_back(self.cotangent_of(x, cotangent)), info

        *results, info = with_gradients(A.values, b, cotangent)
        # Releases without an estimate can be measured too.
        estimate = getattr(info, "error", np.full(len(b), np.inf))
        return list(map(np.asarray, (*results, info.status, estimate, info.iterations)))

    def cotangent_of(self, x, drawn):
        return drawn


class Krylov(Solver):
    any_solution = True


class LeastSquares(Solver):
    def suits(self, group, family):
        """Of the square systems it takes those whose rank is beyond doubt."""
        is_clear = family.easy and not family.lacks_rank and group.variants
        return super().suits(group, family) and (family.kind == Kind.ANY or is_clear)


class Rectangular(Solver):
    def suits(self, group, family):
        return family.kind == Kind.ANY and (self.method == "auto" or not family.lacks_rank)


class Dense(Solver):
    def suits(self, group, family):
        is_its_shape = (family.kind == Kind.ANY) == (self.kind == Kind.ANY)
        return is_its_shape and group.assembled and not group.public

    def solve(self, A, b):
        return self.method(A.todense(), b, return_info=True)


class Triangular(Solver):
    def suits(self, group, family):
        return group.triangular

    def solve(self, A, b):
        return self.method(A.todense(), b, lower=True, return_info=True)


class Determinant(Solver):
    def suits(self, group, family):
        is_cheap = np.dtype(group.dtype).kind == "f" and group.count >= 100
        return super().suits(group, family) and is_cheap

    def solve(self, A, b):
        sign_and_log, info = sla.factor(A, self.method).slogdet(return_info=True)
        return jnp.stack(sign_and_log, -1), info

    def cotangent_of(self, x, drawn):
        return jnp.zeros_like(x).at[:, 1].set(1)


_DIRECT = {sla.LU: Kind.SQUARE, sla.Cholesky: Kind.DEFINITE, sla.LDL: Kind.HERMITIAN}
_KRYLOV = {
    sla.CG: Kind.DEFINITE,
    sla.MINRES: Kind.HERMITIAN,
    sla.BiCGStab: Kind.SQUARE,
    sla.GMRES: Kind.SQUARE,
}
_LEAST_SQUARES = {sla.LSQR: Kind.ANY, sla.LSMR: Kind.ANY}


def _name(method):
    return method.__name__.lower()


def _defaults(solver, kinds, prefix="", share=1):
    return [solver(prefix + _name(method), kind, method(), share) for method, kind in kinds.items()]


def _variant(solver, method, **option):
    (value,), kind = option.values(), (_DIRECT | _KRYLOV | _LEAST_SQUARES)[method]
    return solver(f"{_name(method)}/{value}", kind, method(**option), share=0.2, variant=True)


SOLVERS = [
    *_defaults(Solver, _DIRECT),
    *_defaults(Krylov, _KRYLOV),
    *_defaults(LeastSquares, _LEAST_SQUARES),
    Rectangular("auto", Kind.ANY, "auto"),
    Rectangular("augmented", Kind.ANY, "augmented", share=0.2),
    Dense("dense.solve", Kind.SQUARE, sla.dense.solve),
    Triangular("dense.solve_triangular", Kind.SQUARE, sla.dense.solve_triangular),
    Dense("dense.lstsq", Kind.ANY, sla.dense.lstsq),
    *_defaults(Determinant, _DIRECT, "slogdet/", share=0.1),
    *(_variant(Solver, method, implementation="blocked") for method in _DIRECT),
    *(_variant(Krylov, method, implementation="xla") for method in _KRYLOV),
    _variant(LeastSquares, sla.LSMR, implementation="xla"),
    _variant(Krylov, sla.CG, preconditioner=None),
    _variant(Krylov, sla.CG, preconditioner="ic0"),
    _variant(Krylov, sla.CG, preconditioner="amg"),
    _variant(Krylov, sla.BiCGStab, preconditioner="ilu0"),
    _variant(Krylov, sla.GMRES, preconditioner="block_jacobi"),
]
