"""`A = L L^H`. `lax.linalg.cholesky` will not do, since it hides which pivot failed."""

import jax
import jax.numpy as jnp
from jax.numpy.linalg import diagonal

from jax_sla._dense.portable.members import as_wide_system, first_flagged, nan_unless, repeat
from jax_sla._dense.portable.triangular import substitute

# Narrow panels leave more of the work to matrix products, but each is a loop to compile.
_LEAST_PANEL_WIDTH, _MOST_PANELS = 64, 8


def _factor_panel(panel: jax.Array) -> jax.Array:
    """Eliminates column by column. A pivot depends only on the entries above and left of it."""
    height, width = panel.shape[-2:]
    row, column = jnp.arange(height)[:, None], jnp.arange(width)

    def eliminate(j: jax.Array, panel: jax.Array) -> jax.Array:
        entries = jax.lax.dynamic_slice_in_dim(panel, j, 1, axis=-1)
        root = jnp.sqrt(jax.lax.dynamic_slice_in_dim(entries, j, 1, axis=-2).real)
        entries = jnp.select([row > j, row == j], [entries / root, root])
        updated = panel - entries * entries[..., :width, :].mT.conj()
        return jnp.select([column > j, column == j], [updated, entries], panel)

    return repeat(width, eliminate, panel)


def _factor_lower(a: jax.Array) -> jax.Array:
    """Left-looking, by panels."""
    n = a.shape[-1]
    width = max(_LEAST_PANEL_WIDTH, -(-n // _MOST_PANELS))
    for start in range(0, n, width):
        panel, done = a[..., start:, start : start + width], a[..., start:, :start]
        if start:
            panel -= jnp.matmul(done, done[..., :width, :].mT.conj(), precision="highest")
        a = a.at[..., start:, start : start + width].set(_factor_panel(panel))
    return jnp.tril(a)


def potrf(a: jax.Array, *, lower: bool) -> list[jax.Array]:
    # A = U^H U is A^T = U^T (U^T)^H.
    c = _factor_lower(a) if lower else _factor_lower(a.mT).mT
    info = first_flagged(~(diagonal(c).real > 0))
    return [nan_unless(info == 0, c), info]


def potrs(b: jax.Array, c: jax.Array, *, lower: bool) -> list[jax.Array]:
    def solve(x: jax.Array) -> jax.Array:
        for adjoint in (not lower, lower):
            x = substitute(c, x, lower=lower, transpose_a=adjoint, conjugate_a=adjoint)
        return x

    return [as_wide_system(solve, b, c)]
