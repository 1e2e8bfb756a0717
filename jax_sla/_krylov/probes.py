"""What products with chosen vectors tell about a matrix: its symmetry, null space and rank."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._checks.powers import magnitude, ratio, times_power
from jax_sla._checks.tolerances import tolerances
from jax_sla._krylov.bidiagonal import Bidiagonal
from jax_sla._krylov.reductions import inner, norm
from jax_sla._krylov.system import Facts, System
from jax_sla._native.batches import vary_like
from jax_sla._native.loops import any_member, select, while_loop


def irregular(length: int, like: jax.Array, salt: Any = 0) -> jax.Array:
    """Numbers of either sign and a size from 1/2 to 1, from a hash of the index and the salt."""
    bits = jnp.arange(1, length + 1, dtype=jnp.uint32) * np.uint32(0x9E3779B1)
    bits += jnp.asarray(salt).astype(jnp.uint32) * np.uint32(0x632BE5AB)
    for factor in (0x85EBCA6B, 0xC2B2AE35):
        bits = (bits ^ (bits >> 15)) * np.uint32(factor)
    numbers = ((bits >> 12) | 1).astype(np.finfo(like.dtype).dtype) / 2**19 - 1
    return vary_like(((numbers + jnp.sign(numbers)) / 2).astype(like.dtype), like)


def is_unsymmetric(system: System, like: jax.Array) -> jax.Array:
    """Tests `u^H A v = v^H v` for `v = A u` and an irregular `u`. A Hermitian `A` satisfies it."""
    u = irregular(system.shape[0], like)
    v = system.matrix(u)
    square, eps = inner(v, v).real, np.finfo(like.dtype).eps
    # Asymmetries add up with random signs, so the gap shows only 1 / sqrt(n) of their size.
    allowed = tolerances(like.dtype).asymmetry_tolerance / max(len(u), 1) ** 0.5 + 8 * eps
    return magnitude(inner(u, system.matrix(v)) - square) > float(allowed) * square


def annuls_constants(system: System, like: jax.Array) -> jax.Array:
    """Whether `A` maps a constant vector to zero, apart from rounding errors that have no bias."""
    columns, eps = system.scales.columns, np.finfo(like.dtype).eps
    ones = vary_like(jnp.ones(len(columns), eps.dtype), like)
    constant = times_power(ones, columns.min(initial=2**20) - columns)
    image = system.matrix(constant.astype(like.dtype)) * system.diagonal_signs
    leaks = ratio(image, system.bound(constant))
    # A function's sums of magnitudes may be too low.
    allowed = 8 * eps if system.is_function else 4 * eps
    return (magnitude(leaks) <= allowed).all() & (abs(leaks.sum()) <= len(leaks) * eps / 2)


def has_zero_column_sums(system: System, like: jax.Array) -> jax.Array:
    """Whether the entries of every product with `A` add up to zero."""
    rows = system.scales.rows
    terms = times_power(system.matrix(irregular(len(rows), like)), rows.min() - rows)
    return magnitude(terms.sum()) <= tolerances(like.dtype).asymmetry_tolerance * norm(terms)


class _Search(NamedTuple):
    """What LSQR has found so far. Its fields stop changing once it is no longer open."""

    is_open: Any
    is_met: Any
    is_orthogonal: Any
    steps: Any
    inverse_square: Any  # the squared Frobenius norm of the triangular factor's inverse
    matrix_norm: Any
    residual: Any
    residual_norm: Any


def find_rank(
    system: System, is_counted: jax.Array, wanted: jax.Array, max_steps: int, like: jax.Array
) -> Facts:
    """Runs LSQR on `A z = p`, or on its adjoint if `A` is tall, for an irregular probe `p`.

    That has a solution only if the rank is full. By then LSQR has met every singular value, so its
    triangular factor gives the norm of the pseudo-inverse. `p` is zero where not `is_counted`.
    """
    (m, n), allowed = system.shape, tolerances(like.dtype)
    matrix = system.preconditioned()[1]
    is_tall = m > n or (m == n and not system.preconditions_left)
    wide = matrix.adjoint() if is_tall else matrix

    def search_state(
        basis: Bidiagonal, rho_bar: Any, steps: Any, inverse: Any, r: Any, size: Any
    ) -> _Search:
        is_met = size <= allowed.rank_probe_residual
        is_orthogonal = ~is_met & (abs(rho_bar) <= allowed.rank_tolerance * basis.matrix_norm)
        is_open = ~(is_met | is_orthogonal) & (steps < max_steps) & jnp.isfinite(inverse)
        flags = wanted & is_open, wanted & is_met, wanted & is_orthogonal
        return _Search(*flags, steps, inverse, basis.matrix_norm, r, size)

    # `direction` is the squared norm of LSQR's direction.
    def step(found: _Search, basis: Bidiagonal, rho_bar: Any, direction: Any) -> tuple[Any, ...]:
        basis = basis.step(wide)
        rho = jnp.hypot(rho_bar, basis.beta)
        cosine, sine = rho_bar / rho, basis.beta / rho
        phi_bar, rho_bar = sine * found.residual_norm, -cosine * basis.alpha
        residual = sine**2 * found.residual - (phi_bar * cosine) * basis.u
        inverse = found.inverse_square + direction / rho**2
        after = search_state(basis, rho_bar, found.steps + 1, inverse, residual, phi_bar)
        found = select(found.is_open, after, found)
        return found, basis, rho_bar, 1 + direction * (sine * basis.alpha / rho) ** 2

    probe = jnp.where(is_counted, irregular(min(m, n), like), 0)
    basis = Bidiagonal.start(probe, wide.adjoint()(probe))
    zero = jnp.zeros_like(basis.beta)
    found = search_state(basis, basis.alpha, np.int32(0), zero, probe, basis.beta)
    start = found, basis, basis.alpha, zero + 1
    found = while_loop(lambda found, *_: any_member(found.is_open), step, start)[0]

    inverse = jnp.sqrt(found.inverse_square)
    # The residual may be a null vector in the 2-norm only because large rows or columns drown a
    # small one, and with it a singular value. A true null vector misses each by at most `blur`.
    blur = 16 * allowed.rank_tolerance * found.matrix_norm * inverse * found.residual_norm
    sizes = system.bound.transposed(not is_tall)(is_counted.astype(zero.dtype))
    hides = found.is_orthogonal & (magnitude(wide.adjoint()(found.residual)) > blur * sizes).any()
    # The pseudo-inverse of A is M times that of A M, and |M p| is about the Frobenius norm of M.
    if system.preconditioner is not None:
        inverse *= norm(system.preconditioner(probe))
    inverse = jnp.where(hides, 1 / np.finfo(like.dtype).eps, inverse)
    return Facts(
        inverse_norm=jnp.where(found.is_met | found.is_orthogonal, inverse, jnp.inf),
        norm=found.matrix_norm,
        steps=found.steps,
        has_full_rank=found.is_met,
        lacks_rank=found.is_orthogonal,
    )
