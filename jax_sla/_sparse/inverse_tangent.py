"""The derivative of the selected inverse: `-(A^-1 dA A^-1)^T`, on the pattern.

For a real matrix, that is the imaginary part of the selected inverse of `A + i h dA`, over `h`.
This *complex step* subtracts nothing, so `h` can be tiny and the result is exact to rounding. A
complex matrix is first written as a real one of twice the order.

Higher derivatives need all of `A^-1`, and so take a solve for each column.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import ad

from jax_sla._checks.powers import exponents, normaliser, times_power
from jax_sla._direct.methods import LU
from jax_sla._direct.solver import DirectSolver, direct_solver
from jax_sla._matrix.derived import derived
from jax_sla._matrix.entries import constant, take
from jax_sla._matrix.linear_map import over_batch
from jax_sla._matrix.operators import FixedPattern, OnPattern
from jax_sla._matrix.pattern import Pattern
from jax_sla._native.extension import cpu
from jax_sla._native.jax_lowering import lower_to_jax
from jax_sla._native.primitive import BatchedPrimitive, like_first
from jax_sla._solving.failure import Policy, filled
from jax_sla._solving.implicit import prepare
from jax_sla._sparse.systems import Systems

_COLUMNS_AT_ONCE = 32


def inverse_tangent(solver: DirectSolver, values: jax.Array, dvalues: jax.Array) -> jax.Array:
    """It is linear in `dvalues`. Being the Hessian of `log det A`, it is its own transpose."""
    if values.shape[-1] == 0:
        return dvalues
    return _tangent_p(dvalues, values, pattern=solver.task.pattern, spare=solver.task.spare)[0]


def _lu(pattern: Pattern, spare: int) -> DirectSolver:
    """`dA` need not be symmetric, even if `A` is."""
    return direct_solver(cpu.Structure.GENERAL, "auto", FixedPattern(pattern.shape), pattern, spare)


@derived
def _as_real(pattern: Pattern) -> Pattern:
    """Each entry `x + i y` becomes the block `[[x, -y], [y, x]]`."""
    row, col = 2 * pattern.row[:, None] + [0, 1, 0, 1], 2 * pattern.col[:, None] + [0, 0, 1, 1]
    return Pattern(row.ravel(), col.ravel(), (2 * pattern.shape[0],) * 2)


def _by_complex_step(
    dvalues: jax.Array, values: jax.Array, *, pattern: Pattern, spare: int
) -> list[jax.Array]:
    pattern = pattern._owner
    if jnp.iscomplexobj(values):
        blocks = (jnp.stack([v.real, v.imag, -v.imag, v.real], -1) for v in (dvalues, values))
        real = (each.reshape(*each.shape[:-2], 4 * pattern.nnz) for each in blocks)
        (change,) = _by_complex_step(*real, pattern=_as_real(pattern), spare=0)
        return [jax.lax.complex(change[..., ::4], change[..., 2::4])]
    scales = over_batch(lambda one: _equilibration(pattern, one), values)
    # The error of the step is about (h cond A)^2, and the condition is at most 1 / eps.
    step = (
        normaliser(exponents(dvalues) + scales)[..., None] - 3 * np.finfo(values.dtype).nmant // 2
    )
    moved = jax.lax.complex(times_power(values, scales), times_power(dvalues, scales + step))
    solver = _lu(pattern, spare)
    state = solver.prepare(solver.task.plan, moved)
    _, _, status, _, _, gradient = solver.determinant(moved, *state, with_gradient=True)
    return [filled(times_power(gradient.imag, scales - step), status, dvalues, Policy.DERIVATIVE)]


def _equilibration(pattern: Pattern, values: jax.Array) -> jax.Array:
    """For each entry, the exponent that scales the rows and then the columns to about 1."""
    sizes, scales = exponents(values), jnp.zeros(pattern.nnz, np.int32)
    for lines in map(constant, (pattern.row, pattern.col)):
        peaks = jax.ops.segment_max(sizes + scales, lines, pattern.shape[0])
        scales += take(normaliser(peaks[:, None]), lines)
    return scales


def _by_solves(pattern: Pattern, values: jax.Array) -> jax.Array:
    """The selected inverse."""
    n, width, solver = pattern.shape[0], min(pattern.shape[0], _COLUMNS_AT_ONCE), _lu(pattern, 0)
    systems = Systems(OnPattern(values, pattern), LU(), prepare(solver, solver.task.plan, values))
    row, col = constant(pattern.row), constant(pattern.col)

    @jax.checkpoint
    def fill(gradient: jax.Array, block: jax.Array) -> tuple[jax.Array, None]:
        units = jax.nn.one_hot(
            block * width + np.arange(width, dtype=np.int32), n, dtype=values.dtype, axis=0
        )
        columns, _ = systems.solve(units, Policy.NAN, columns=True)
        return jnp.where(row // width == block, columns[..., col, row % width], gradient), None

    return jax.lax.scan(fill, jnp.zeros_like(values), np.arange(-(-n // width), dtype=np.int32))[0]


def _tangent_jvp(primals: Any, tangents: Any, *, pattern: Pattern, spare: int) -> Any:
    (dvalues, values), options = primals, {"pattern": pattern, "spare": spare}

    def slope(values: jax.Array) -> jax.Array:
        return jax.jvp(lambda v: _by_solves(pattern._owner, v), (values,), (dvalues,))[1]

    (change,) = _tangent_p(ad.instantiate_zeros(tangents[0]), values, **options)
    if type(tangents[1]) is not ad.Zero:
        change += jax.jvp(slope, (values,), (tangents[1],))[1]
    return _tangent_p(*primals, **options), [change]


def _tangent_transpose(cotangents: Any, _: Any, values: jax.Array, **options: Any) -> Any:
    is_zero = type(cotangents[0]) is ad.Zero
    return None if is_zero else _tangent_p(cotangents[0], values, **options)[0], None


_tangent_p = BatchedPrimitive("jax_sla_inverse_tangent", like_first, tables=0, vectors=2)
lower_to_jax(_tangent_p, _by_complex_step)
ad.primitive_jvps[_tangent_p] = _tangent_jvp
ad.primitive_transposes[_tangent_p] = _tangent_transpose
