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


def guarded(
    term: jax.Array,
    v: jax.Array,
    solution: Callable[[jax.Array], jax.Array],
    basis: NullBasis,
    size: jax.Array,
    condition: jax.Array,
) -> jax.Array:
    """`term`, which is due to the null part of `v`, unless its rounding would swamp a derivative.

    It is then NaN. A basis of indicator vectors comes from the graph and not from a parameter, so
    there it is zero. `solution(wanted)` is `A^+ v` for the wanted members, and `size` is `|A|`.
    """
    v, basis, size, condition = jax.lax.stop_gradient((v, basis, size, condition))
    eps, worst = np.finfo(v.dtype).eps, tolerances(v.dtype).worst_error
    harmless = jnp.maximum(_HARMLESS_EXCESS, worst / (eps * condition))
    response = norm(basis.part(v))[..., None] * condition  # at most, in units of 1 / size
    least = norm(v)[..., None]
    x = jax.lax.stop_gradient(solution(response > harmless * least))
    swamps = response > harmless * jnp.fmax(least, size * norm(x)[..., None])
    entries = abs(basis.given)
    is_indicator = ((entries == 0) | (entries == peak(entries)[..., None])).all((-2, -1))[..., None]
    status = jnp.where(swamps & ~is_indicator, np.int32(Status.ILL_CONDITIONED), 0)
    return nan_if_failed(jnp.where(swamps & is_indicator, 0, term), status)
