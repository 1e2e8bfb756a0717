"""One cycle of block Arnoldi, which for a Hermitian operator is block Lanczos."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jax_sla._eigen.blocks import BlockFunction, orthonormalised
from jax_sla._native.loops import scan


class Basis(NamedTuple):
    """Orthonormal vectors and their images. Where the space is exhausted, both are zero."""

    vectors: jax.Array
    images: jax.Array

    @property
    def exists(self) -> jax.Array:
        return (self.vectors != 0).any(-1)


def depth_for(width: int, n: int, most: int) -> int:
    """The blocks of a cycle. One more than would span everything makes up for dropped vectors."""
    return min(most, -(-n // width) + 1)


def krylov_basis(
    x: jax.Array,
    theta: jax.Array,
    defect: Callable[[jax.Array, jax.Array], jax.Array],
    depth: int,
    mass: BlockFunction = lambda x: x,
    mass_diagonal: Any = 1,
) -> Basis:
    """For an operator `T`, from the block `x` and estimates of its Ritz values.

    `defect(v, theta)` is `theta v - T v`. For the first block it is small, and is best found from a
    residual. The solves' own errors then do not limit the accuracy of the result.
    """
    width = len(x)

    def step(carry: Any, first_row: jax.Array) -> Any:
        basis, block, theta = carry
        v = orthonormalised(block, basis.vectors, mass, mass_diagonal)
        block = defect(v, theta)
        new = v, theta[:, None] * v - block
        grown = (
            jax.lax.dynamic_update_slice_in_dim(*both, first_row, 0)
            for both in zip(basis, new, strict=True)
        )
        return Basis(*grown), block, jnp.zeros_like(theta)

    empty = jnp.zeros_like(x, shape=(depth * width, x.shape[1]))
    return scan(step, (Basis(empty, empty), x, theta), width * jnp.arange(depth))[0]
