"""Solves `(A - w_j M) z_j = b_j` outside the eigenvectors, by CG with refinement."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jax_sla._checks.tolerances import tolerances
from jax_sla._eigen.blocks import BlockFunction, dots, epsilon, norms, only, peaks, quotient
from jax_sla._native.loops import any_member, while_loop

_MOST_ROUNDS = 4


class Equation(NamedTuple):
    """An equivalent system, whose operator is positive definite in `x^H weigh(y)`."""

    right_hand_side: BlockFunction
    operator: BlockFunction
    weigh: BlockFunction
    precondition: BlockFunction
    inverse_norm: jax.Array  # bounds the error over the residual of that system, for each vector
    remainder: int  # 1 if the operator is the identity wherever `weigh` is zero, and else 0


def refined(
    equation: Equation,
    residuals: BlockFunction,
    b: jax.Array,
    rest: jax.Array,
    goal: jax.Array,
    maxiter: int,
) -> jax.Array:
    """`residuals(z)` is `b - (A - w M) z`. The result is NaN where it would not be accurate.

    It is added to `rest`, which close values make huge. A loss may cancel all of that, so only
    its rounding errors excuse an error here.
    """
    limits = tolerances(b.dtype)
    least = norms(rest) * (epsilon(b) / goal)

    def measured(z: jax.Array, residual: jax.Array) -> tuple[jax.Array, jax.Array]:
        r = equation.right_hand_side(residual)
        bound = equation.inverse_norm * norms(r)
        return r, jnp.where(bound == 0, 0, bound / (least + norms(z)))

    def is_open(error: jax.Array) -> jax.Array:
        return error > goal

    def one_round(z: jax.Array, r: jax.Array, error: jax.Array, rounds: Any) -> Any:
        def allowed(change: jax.Array) -> jax.Array:
            return goal / 4 * jnp.maximum(least + norms(z), norms(change))

        z += conjugate_gradients(equation, only(is_open(error), r), allowed, maxiter)
        return z, *measured(z, residuals(z)), rounds + 1

    def is_going(_: Any, __: Any, error: jax.Array, rounds: Any) -> jax.Array:
        return any_member(is_open(error).any()) & (rounds < _MOST_ROUNDS)

    zero = jnp.zeros_like(b)
    z, _, error, _ = while_loop(is_going, one_round, (zero, *measured(zero, b), 0))
    return jnp.where((error <= limits.worst_error)[:, None], z, jnp.nan)


def conjugate_gradients(
    equation: Equation, r: jax.Array, allowed: Callable[[jax.Array], Any], maxiter: int
) -> jax.Array:
    """Until the error of each `z` is within `allowed(z)`."""

    def step(z: Any, r: Any, p: Any, product: Any, is_open: Any, steps: Any) -> Any:
        s = equation.precondition(r)
        new_product = dots(equation.weigh(r), s)
        p = only(is_open, s + quotient(new_product, product)[:, None] * p)
        image = equation.operator(p)
        length = quotient(new_product, dots(equation.weigh(p), image))[:, None]
        z, r = z + length * p, r - length * image
        is_far = equation.inverse_norm * norms(r) > allowed(z)
        return z, r, p, new_product, is_open & is_far & (length[:, 0] > 0), steps + 1

    def is_going(*state: Any) -> jax.Array:
        return any_member(state[-2].any()) & (state[-1] < maxiter)

    zero = jnp.zeros_like(r)
    z, r, *_ = while_loop(
        is_going, step, (zero, r, zero, jnp.zeros_like(peaks(r)), peaks(r) > 0, 0)
    )
    return z + equation.remainder * r
