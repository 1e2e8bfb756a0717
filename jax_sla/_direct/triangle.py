"""Substitutions with the triangle `G` of `A = G G^H`, and the derivatives of `G`.

If `A` changes by `R`, then `G` changes by the `X` that solves `X G^H + G X^H = R`. Both have the
entries of `G`, so that costs about two factorisations.
"""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import ad
from jax.scipy.linalg import solve_triangular

from jax_sla._direct.factorisation import Factorisation
from jax_sla._direct.inspection import DenseTriangle, OnDenseCopy, triangle_p, triangle_pattern
from jax_sla._matrix import algebra
from jax_sla._matrix.products import matvec
from jax_sla._native.ffi_lowering import CpuHandler
from jax_sla._native.implementation import Call, lower_by_choice
from jax_sla._native.primitive import NO_TABLE, BatchedPrimitive, like_first
from jax_sla._solving.failure import Policy
from jax_sla._solving.implicit import implicit_solve


def solve_transposed(task: Factorisation, g: jax.Array, b: jax.Array) -> jax.Array:
    """`G^-T b`, differentiable in both."""
    operands = NO_TABLE, task.plan, b, None, g
    return implicit_solve(_Substitution(task), *operands, transpose=True, policy=Policy.KEEP)[0]


@dataclasses.dataclass(frozen=True)
class _Substitution:
    """A `Solver` and its operator. Only a derivative needs the indices of `G`, which are large."""

    task: Factorisation
    array_count: ClassVar[int] = 1

    @property
    def operator(self) -> "_Substitution":
        return self

    @property
    def shape(self) -> tuple[int, int]:
        return self.task.shape

    def product(self, indices: Any, x: jax.Array, *arrays: Any, transpose: bool) -> jax.Array:
        indices = triangle_pattern(self.task)._indices
        return matvec(indices, x, *arrays, length=self.shape[0], transpose=transpose)

    def prepare(self, plan: Any, *arrays: jax.Array) -> list[jax.Array]:
        return []

    def apply(
        self, plan: Any, b: jax.Array, guess: Any, *arrays: Any, transpose: bool, policy: Policy
    ) -> list[jax.Array]:
        (x,) = _solve_p(plan, b, *arrays, task=self.task, transpose=transpose)
        real = np.finfo(x.dtype).dtype
        unused = np.int32, np.int32, real, np.bool_, real
        return [x, *(jnp.zeros_like(x[..., :1], dtype) for dtype in unused)]


def _hermitian_on_triangle(task: Factorisation, matrix: algebra.Matrix) -> jax.Array:
    """`M + M^H`, on the entries of `G`."""
    (pattern, values), triangle = matrix, triangle_pattern(task)
    return algebra.restricted(matrix, triangle) + algebra.restricted(
        (pattern.T, values.conj()), triangle
    )


def _triangle_jvp(primals: Any, tangents: Any, *, task: Factorisation) -> Any:
    g, error = results = triangle_p(*primals, task=task)
    changes: list[Any] = [ad.Zero(jax.typeof(each).to_tangent_aval()) for each in (g, error)]
    if type(tangents[1]) is not ad.Zero:  # the stored factor has no derivative
        assert task.pattern is not None
        r = _hermitian_on_triangle(task, (task.pattern._owner, tangents[1])) / 2
        changes[0] = _derivative_p(primals[0], r, g, task=task, transpose=False)[0]
    return results, changes


def _derivative_jvp(primals: Any, tangents: Any, *, task: Factorisation, transpose: bool) -> Any:
    """The map `D` from `R` to `X` changes by `-D L D`, where `L X = X dG^H + dG X^H`."""
    (plan, r, g), (_, dr, dg), triangle = primals, tangents, triangle_pattern(task)

    def apply(r: jax.Array) -> list[jax.Array]:
        return _derivative_p(plan, r, g, task=task, transpose=transpose)

    def change(x: jax.Array) -> jax.Array:
        return _hermitian_on_triangle(task, algebra.product((triangle, x), (triangle.T, dg.conj())))

    (x,), rhs = apply(r), ad.instantiate_zeros(dr)
    if type(dg) is not ad.Zero:
        rhs -= jax.linear_transpose(change, x)(x.conj())[0].conj() if transpose else change(x)
    return [x], apply(rhs)


def _derivative_transpose(
    cotangents: Any, plan: Any, r: Any, g: Any, *, task: Any, transpose: bool
) -> Any:
    """The kernel applies an adjoint, and JAX's transpose is the conjugate of that."""
    if type(cotangents[0]) is ad.Zero:
        return None, None, None
    (x,) = _derivative_p(plan, cotangents[0].conj(), g, task=task, transpose=not transpose)
    return None, x.conj(), None


def _dense_solve(
    task: Factorisation, b: jax.Array, g: jax.Array, transpose: bool
) -> list[jax.Array]:
    dense = DenseTriangle.of(task)
    x = solve_triangular(dense.scattered(g), b[dense.order], trans=int(transpose), lower=True)
    return [x[dense.position]]


def _dense_derivative(
    task: Factorisation, r: jax.Array, g: jax.Array, transpose: bool
) -> list[jax.Array]:
    """`X = G P`, where `P` is the lower half of `G^-1 R G^-H`."""
    dense = DenseTriangle.of(task)
    g = dense.scattered(g)
    half = (jnp.tri(len(g)) - jnp.eye(len(g)) / 2).astype(g.dtype)

    def apply(r: jax.Array) -> jax.Array:
        lower = dense.scattered(r) * half
        inner = solve_triangular(g, lower + lower.conj().T, lower=True)
        return (g @ (solve_triangular(g, inner.conj().T, lower=True) * half))[dense.places]

    return [jax.vjp(apply, r)[1](r.conj())[0].conj() if transpose else apply(r)]


class _Kernel(CpuHandler[Call]):
    def attributes(self, call: Call) -> dict[str, Any]:
        return {"transpose": call.params["transpose"]}


# Operands: the plan, a vector or a triangle, and G.
_solve_p = BatchedPrimitive("jax_sla_triangle_solve", like_first, tables=1, vectors=1)
_derivative_p = BatchedPrimitive("jax_sla_triangle_derivative", like_first, tables=1, vectors=1)
lower_by_choice(_solve_p, [_Kernel(), OnDenseCopy(_dense_solve)])
lower_by_choice(_derivative_p, [_Kernel(), OnDenseCopy(_dense_derivative)])
ad.primitive_jvps[triangle_p] = _triangle_jvp
ad.primitive_jvps[_derivative_p] = _derivative_jvp
ad.primitive_transposes[_derivative_p] = _derivative_transpose
