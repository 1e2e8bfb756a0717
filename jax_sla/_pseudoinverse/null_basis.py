"""An orthonormal basis of a null space, and the projections on it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._checks.extra_precision import Pair, add, two_product, two_sum
from jax_sla._checks.powers import exponents, normaliser, times_power
from jax_sla._checks.products import times
from jax_sla._native.batches import unflatten, vary_like
from jax_sla._native.loops import scan


class NullBasis(NamedTuple):
    """`q = t @ given`, whose rows are orthonormal. All are zero if the given ones are dependent."""

    given: jax.Array  # [..., k, n], each row scaled by a power of two
    q: jax.Array
    t: jax.Array  # [..., k, k]

    @classmethod
    def of(cls, flat: jax.Array, n: int) -> "NullBasis":
        """By Gram-Schmidt, done twice. Unlike a reflection, it keeps a constant vector constant."""
        k = flat.shape[-1] // n
        given = unflatten(flat, (k, n))
        given = times_power(given, normaliser(exponents(given))[..., None])
        identity = jnp.broadcast_to(jnp.eye(k, dtype=flat.dtype), (*flat.shape[:-1], k, k))
        rows = jnp.concatenate([given, vary_like(identity, flat)], -1)

        def orthonormalise(done: jax.Array, j: jax.Array) -> jax.Array:
            row = rows[..., j, :]
            for _ in range(2):
                row -= times(done.mT, times(done[..., :n].conj(), row[..., :n]))
            return done.at[..., j, :].set(
                row / jnp.linalg.norm(row[..., :n], axis=-1, keepdims=True)
            )

        done = scan(orthonormalise, jnp.zeros_like(rows), np.arange(k, dtype=np.int32))
        is_sound = jnp.isfinite(done).all((-2, -1), keepdims=True)
        return cls(*(jnp.where(is_sound, x, 0) for x in (given, done[..., :n], done[..., n:])))

    @property
    def is_sound(self) -> jax.Array:
        return self.t[..., 0, :1] != 0

    def of_transpose(self, transpose: bool = True) -> "NullBasis":
        return NullBasis(*(each.conj() for each in self)) if transpose else self

    def part(self, v: jax.Array) -> jax.Array:
        """The part of `v` in the null space."""
        return times(self.q.mT, times(self.q.conj(), v))

    def without(self, v: jax.Array) -> jax.Array:
        """The rest of `v`. A second pass removes what the rounding of a large part leaves."""
        rest = v - self.part(v)
        return rest - self.part(rest)

    def reduced(self, v: jax.Array) -> Pair:
        """`v` less most of its part. The given vectors are subtracted in extra precision."""
        weights = times(self.t.mT, times(self.q.conj(), v))

        def subtract(rest: Pair, j: jax.Array) -> Pair:
            return two_sum(*add(rest, two_product(-weights[..., j, None], self.given[..., j, :])))

        return scan(subtract, (v, jnp.zeros_like(v)), np.arange(self.q.shape[-2], dtype=np.int32))

    def pins(self, weights: jax.Array) -> jax.Array:
        """Marks `k` unknowns that hold every null vector, by a QR with pivoting, heaviest first."""

        def choose(carry: Pair, _: jax.Array) -> Pair:
            rest, chosen = carry
            sizes = jnp.where(chosen, -1, (abs(rest) ** 2).sum(-2))
            is_next = np.arange(sizes.shape[-1]) == sizes.argmax(-1, keepdims=True)
            column = times(rest, is_next.astype(rest.dtype))
            column /= jnp.linalg.norm(column, axis=-1, keepdims=True)
            overlaps = times(rest.mT, column.conj())
            return rest - column[..., None] * overlaps[..., None, :], chosen | is_next

        weighted = (
            self.q * times_power(weights, normaliser(exponents(weights))[..., None])[..., None, :]
        )
        start = weighted, jnp.zeros_like(weighted[..., 0, :], bool)
        return scan(choose, start, np.arange(self.q.shape[-2]))[1]
