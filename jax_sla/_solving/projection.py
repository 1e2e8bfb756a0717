"""The projection `v - A^+ A v` on the null space of a matrix, as a differentiable primitive.

The derivative of least squares needs it, and that difference can cancel. A solver's `project` finds
it directly, and its `guard_null_part`, if it has one, reviews the projection of a cotangent.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad

from jax_sla._native.jax_lowering import lower_to_jax
from jax_sla._native.primitive import BatchedPrimitive, like_first
from jax_sla._solving.failed_derivatives import stand_in
from jax_sla._solving.implicit import Linearisation, size_and_inverse
from jax_sla._status import LAST_OK


def _turn_of_null_space(matrix: Linearisation, v: jax.Array) -> jax.Array:
    """`(I - P) dA^H A^+H v`"""
    size, inverse = size_and_inverse(v)
    multipliers, status, *_ = matrix.T.solve(v.conj() * inverse)
    change = matrix.T.change_times(stand_in(multipliers, status > LAST_OK)).conj()
    return null_part(matrix, change) * size


def null_part(matrix: Linearisation, v: jax.Array) -> jax.Array:
    """`(I - P) v`, where `P = A^+ A`, as a function of the matrix."""
    options = {"solver": matrix.solver, "transpose": matrix.transpose}
    return _null_part_p(matrix.indices, matrix.plan, v, *matrix.arrays, **options)[0]


def _project(
    indices: Any, plan: Any, v: jax.Array, *arrays: jax.Array, solver: Any, transpose: bool
) -> list[jax.Array]:
    return [solver.project(indices, plan, v, *arrays, transpose=transpose)]


def _null_part_jvp(primals: Any, tangents: Any, *, solver: Any, transpose: bool) -> Any:
    """`I - P = I - A^+ A` changes by `-A^+ dA (I - P)` and by the adjoint of that."""
    indices, plan, v, *arrays = primals
    dv, *moving = tangents[2 : 3 + solver.operator.array_count]
    matrix = Linearisation(solver, indices, plan, arrays, moving, transpose)
    part, terms = null_part(matrix, v), []
    if type(dv) is not ad.Zero:
        terms.append(null_part(matrix, dv))
    if any(type(each) is not ad.Zero for each in moving):
        terms += [matrix.solve(matrix.change_times(-part))[0], _turn_of_null_space(matrix, -v)]
    return [part], [sum(terms[1:], terms[0]) if terms else jnp.zeros_like(part)]


def _null_part_transpose(cotangents: Any, *operands: Any, solver: Any, transpose: bool) -> Any:
    indices, plan, _, *arrays = operands
    result: list[Any] = [None] * len(operands)
    if type(cotangents[0]) is not ad.Zero:
        matrix = Linearisation(solver, indices, plan, arrays, (), transpose)
        result[2] = null_part(matrix, cotangents[0].conj()).conj()
        if hasattr(solver, "guard_null_part"):
            result[2] = solver.guard_null_part(matrix.T, result[2], cotangents[0])
    return result


# Operands: indices, plan, the vector, and the solver's arrays.
_null_part_p = BatchedPrimitive("jax_sla_null_part", like_first, tables=2, vectors=1, native=False)
lower_to_jax(_null_part_p, _project)
ad.primitive_jvps[_null_part_p] = _null_part_jvp
ad.primitive_transposes[_null_part_p] = _null_part_transpose
