"""The methods that users choose from."""

import dataclasses
from typing import Any

from jax_sla._arguments import as_flag


@dataclasses.dataclass(frozen=True)
class LU:
    """For any square matrix."""


@dataclasses.dataclass(frozen=True)
class Cholesky:
    """For symmetric or Hermitian positive definite matrices, given whole. Half the work of LU."""


@dataclasses.dataclass(frozen=True)
class LDL:
    """For symmetric or Hermitian matrices that may be indefinite, given whole.

    Attributes:
        hermitian: Whether a complex matrix equals its conjugate transpose, or its plain one.
    """

    hermitian: bool = True

    def __post_init__(self) -> None:
        as_flag("hermitian", self.hermitian)


Method = LU | Cholesky | LDL

_BY_NAME: dict[str, Method] = {"auto": LU(), "lu": LU(), "cholesky": Cholesky(), "ldl": LDL()}


def resolve_method(method: Any) -> Method:
    """The method that `method` is or names."""
    if isinstance(method, Method):
        return method
    if isinstance(method, str) and method in _BY_NAME:
        return _BY_NAME[method]
    error = ValueError if isinstance(method, str) else TypeError
    names = ", ".join(map(repr, _BY_NAME))
    raise error(f"method is {method!r}; use one of {names}, or an instance such as Cholesky()")
