"""From the products `q . k` to softmax weights."""

import dataclasses
import math

import jax
import jax.numpy as jnp

# A unit must stay positive in float32.
_LEAST_UNIT = 1e-30


@dataclasses.dataclass(frozen=True)
class Logits:
    """A logit is `unit * score`. The unit is folded into the exponential, so it costs nothing."""

    scale: float
    softcap: float | None
    has_offsets: bool = False  # a bias or ALiBi, which are added in units of one

    @property
    def unit(self) -> float:
        """That of the scores which enter the softmax."""
        return 1.0 if self.has_offsets else self._first_unit

    @property
    def _first_unit(self) -> float:
        return self.softcap or (self.scale if self.scale > _LEAST_UNIT else 1.0)

    def scores(self, products: jax.Array) -> jax.Array:
        if self.softcap:
            return jnp.tanh(products * (self.scale / self.softcap))
        return products if self._first_unit == self.scale else products * self.scale

    def in_units_of_one(self, scores: jax.Array) -> jax.Array:
        return scores * self._first_unit

    def exponent(self, scores: jax.Array, peak: jax.Array) -> jax.Array:
        """The base-2 logarithm of a weight, relative to that of `peak`.

        Subtracting first keeps the peak's own weight exactly 1, however large the logits.
        """
        return (scores - peak) * (self.unit * math.log2(math.e))

    def pull_back(self, d_logits: jax.Array, scores: jax.Array) -> jax.Array:
        """The cotangent of `scale * products`."""
        return d_logits * (1 - scores * scores) if self.softcap else d_logits
