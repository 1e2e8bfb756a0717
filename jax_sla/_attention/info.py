"""What attention reports."""

import dataclasses

import jax
import jax.numpy as jnp


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class AttentionInfo:
    """A report on the sequences of one call.

    Attributes:
        ok: For each sequence, or each member of a padded batch, whether its spans are valid.
    """

    ok: jax.Array

    @property
    def first_invalid(self) -> jax.Array:
        """The least index of an invalid sequence, or -1, as int32."""
        count = self.ok.shape[-1]
        first = jnp.where(self.ok, count, jnp.arange(count, dtype="int32")).min(-1, initial=count)
        return jnp.where(first < count, first, -1)

    def __bool__(self) -> bool:
        raise TypeError("an AttentionInfo has no truth value; use info.ok.all()")
