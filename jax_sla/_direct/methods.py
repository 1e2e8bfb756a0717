"""The direct methods that users choose from."""

import dataclasses
from typing import Literal

import jax

from jax_sla._arguments import as_choice, as_flag

# The vendors' sparse libraries, each with its platform.
LIBRARIES = {"cudss": "cuda", "rocsolver": "rocm"}


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Direct:
    """The option of every direct method.

    Attributes:
        implementation: `"auto"` chooses from size, batch and fill. `"sparse"` is always our own
            kernel for batches, `"blocked"` the CPU's for large systems, and `"dense"` the dense
            routines. `"cudss"` needs an NVIDIA GPU and cuDSS, and `"rocsolver"` an AMD GPU.
    """

    implementation: Literal["auto", "sparse", "blocked", "dense", "cudss", "rocsolver"] = "auto"

    def __post_init__(self) -> None:
        as_choice(
            "implementation", self.implementation, "auto", "sparse", "blocked", "dense", *LIBRARIES
        )

    def __repr__(self) -> str:
        shown = (
            f"{name}={value!r}" for name, value in sorted(vars(self).items()) if value != "auto"
        )
        return f"{type(self).__name__}({', '.join(shown)})"


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, repr=False)
class LU(Direct):
    """For any square matrix."""


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, repr=False)
class Cholesky(Direct):
    """For symmetric or Hermitian positive definite matrices, given whole. Half the work of LU."""


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, repr=False)
class LDL(Direct):
    """For symmetric or Hermitian matrices that may be indefinite, given whole.

    Attributes:
        hermitian: True if `A` equals `A.H`, and False if it equals `A.T`. Real matrices do both.
    """

    hermitian: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        as_flag("hermitian", self.hermitian)
