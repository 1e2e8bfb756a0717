"""Measures the error in `x` that comes from rounding in a function's products.

No residual shows that error. A *sample* is a search that starts from a newly computed residual, and
so with new rounding errors. The distance that `x` then moves is about as large as the error.

The first sample is only a trial, whose correction is not added. Enough noise can therefore be put
into its right-hand side to bring out any weak mode.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jax_sla._checks.tolerances import tolerances
from jax_sla._krylov.iterate import Residuals
from jax_sla._krylov.probes import irregular

_MOST_SAMPLES, _MARGIN = 5, 4


class Samples(NamedTuple):
    count: Any
    moved: Any  # the relative change of x since the last one began
    worst: Any  # the largest such change
    has_just_run: Any
    has_failed: Any  # one missed its goal, as on a singular matrix, so no more are taken
    found_null_vector: Any

    def right_hand_side(self, residuals: Residuals, x_peak: jax.Array) -> jax.Array:
        """The residual plus noise. Like a weak mode, a trial's has mostly one sign, in all rows."""
        r, size, is_trial = residuals.rounded, residuals.size, self.count == 0
        noise, lean = irregular(len(r), r, self.count), min(2.0, 16 / len(r) ** 0.5)
        noise = jnp.where(is_trial, (noise + lean) * jnp.maximum(size, x_peak), noise * size)
        return r + noise * (jnp.finfo(size.dtype).eps / 8)

    def after_round(self, is_sample: Any, failed: Any, is_null: Any, change: Any) -> "Samples":
        # The first two do not count: the trial exaggerates, and the next includes earlier error.
        moved = jnp.where(self.count > 2, self.moved, 0)
        return Samples(
            self.count + is_sample,
            jnp.where(is_sample, 0, self.moved) + change,
            jnp.where(is_sample, jnp.fmax(self.worst, moved), self.worst),
            is_sample,
            self.has_failed | failed,
            self.found_null_vector | (failed & is_null),
        )

    @property
    def has_just_passed_trial(self) -> jax.Array:
        return self.has_just_run & (self.count == 1) & ~self.has_failed

    @property
    def error(self) -> jax.Array:
        return _MARGIN * jnp.maximum(self.moved, self.worst)

    def suffice(self, error: jax.Array) -> jax.Array:
        """Whether to stop. A sample may be small by chance, so a larger error needs more."""
        allowed = tolerances(error.dtype)
        limit = jnp.where(self.count > 1, allowed.worst_error / 16, allowed.target_error)
        return (error <= limit) | (self.count >= _MOST_SAMPLES)
