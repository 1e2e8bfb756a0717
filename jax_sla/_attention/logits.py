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

    @property
    def unit(self) -> float:
        return self.softcap or (self.scale if self.scale > _LEAST_UNIT else 1.0)

    def scores(self, products: jax.Array) -> jax.Array:
        if self.softcap:
            return jnp.tanh(products * (self.scale / self.softcap))
        return products if self.unit == self.scale else products * self.scale

    def exponent(self, scores: jax.Array, peak: jax.Array) -> jax.Array:
        """The base-2 logarithm of a weight, relative to that of `peak`.

        Subtracting first keeps the peak's own weight exactly 1, however large the logits.
        """
        return (scores - peak) * (self.unit * math.log2(math.e))

    def pull_back(self, d_logits: jax.Array, scores: jax.Array) -> jax.Array:
        """The cotangent of `scale * products`."""
        return d_logits * (1 - scores * scores) if self.softcap else d_logits
