"""The part of `d(A^+ b)` that is due to a turn of the null space, when only `dA` shows that turn.

    dx = A^+ (db - dA x + A^+H dA^H r) + (I - P) dA^H A^+H x        r = (I - P) b

The last two terms vanish for a `dA` that keeps the null space. In a gradient they do so only once
the caller's assembly has summed the entries, and so their rounding stays. That matters if they are
far larger than `dA x`, as for a load or a cotangent that lies mostly in the null space.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._checks.powers import norm, peak
from jax_sla._checks.tolerances import tolerances
from jax_sla._pseudoinverse.null_basis import NullBasis
from jax_sla._solving.failed_derivatives import nan_if_failed
from jax_sla._status import Status

# A term that is at most this many times `dA x` adds little to the rounding of that.
_HARMLESS_EXCESS = 16
# The bound on the rounding is for the worst cotangent, with all errors adding up.
_MARGIN = 4


def guarded(
    term: jax.Array,
    v: jax.Array,
    solution: Callable[[jax.Array], jax.Array],
    basis: NullBasis,
    size: jax.Array,
    condition: jax.Array,
) -> jax.Array:
    """`term`, which is due to the null part of `v`, unless its rounding would swamp a derivative.

    It is then NaN. `solution(wanted)` is `A^+ v` for the wanted members, and `size` is `|A|`.
    """
    v, basis, size, condition = jax.lax.stop_gradient((v, basis, size, condition))
    eps, worst = np.finfo(v.dtype).eps, tolerances(v.dtype).worst_error
    response = norm(basis.part(v))[..., None] * condition  # at most, in units of 1 / size

    def swamps(x_size: jax.Array, slope_size: jax.Array) -> jax.Array:
        is_large = response > _HARMLESS_EXCESS * x_size
        return is_large & (eps * condition * response > _MARGIN * worst * slope_size)

    # A derivative in the caller's parameters goes with the energy `v . x`, not with `|x|^2`.
    least, inverse = norm(v)[..., None], 1 / peak(v)[..., None]
    x = jax.lax.stop_gradient(solution(swamps(least, least)))
    x_size = jnp.fmax(least, size * norm(x)[..., None])
    energy = abs(((v * inverse).conj() * (x * inverse * size)).sum(-1, keepdims=True))
    is_lost = swamps(x_size, jnp.fmax(x_size, jnp.sqrt(condition * energy) / inverse))
    return nan_if_failed(term, jnp.where(is_lost, np.int32(Status.ILL_CONDITIONED), 0))
