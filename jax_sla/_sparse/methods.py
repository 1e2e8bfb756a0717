"""From the `method` argument, which may be a name, to a `Method`."""

from typing import Any

from jax_sla._direct.methods import LDL, LU, Cholesky
from jax_sla._krylov.methods import (
    CG,
    GMRES,
    LSMR,
    LSQR,
    MINRES,
    PRECONDITIONERS,
    BiCGStab,
)
from jax_sla._method import Method
from jax_sla._native import sparse_libraries
from jax_sla._pseudoinverse.methods import Augmented, AugmentedOrLSMR

_BY_NAME: dict[str, Method] = {
    kind.__name__.lower(): kind()
    for kind in (LU, Cholesky, LDL, Augmented, CG, BiCGStab, GMRES, MINRES, LSQR, LSMR)
} | {
    f"cudss{suffix}": kind(implementation="cudss")
    for suffix, kind in {"": LU, "_lu": LU, "_cholesky": Cholesky, "_ldlt": LDL}.items()
}


def resolve_method(method: Any, shape: tuple[int, int]) -> Method:
    """The method that `method` is or names, which must suit a matrix of this shape."""
    is_square = shape[0] == shape[1]
    if isinstance(method, str):
        others = {"auto": LU() if is_square else AugmentedOrLSMR(), "ldlt": LDL()}
        method = (_BY_NAME | others).get(method, method)
    if not isinstance(method, Method):
        if isinstance(method, str) and method in PRECONDITIONERS:
            raise ValueError(
                f"method is {method!r}, a preconditioner; use CG(preconditioner={method!r})"
            )
        names = ", ".join(map(repr, ["auto", *_BY_NAME]))
        raise (ValueError if isinstance(method, str) else TypeError)(
            f"method is {method!r}; use one of {names}, or an instance such as Cholesky()"
        )
    if not is_square and not method._takes_any_shape:
        raise ValueError(
            f"A has shape {shape}, but {type(method).__name__} needs a square matrix; use 'auto'"
        )
    if method.implementation == "cudss" and (reason := sparse_libraries.obstacle("cuda")):
        portable = type(method).__name__.lower()
        raise ValueError(
            f"method needs cuDSS, or use method={portable!r}. There is no cuDSS: {reason}"
        )
    return method
