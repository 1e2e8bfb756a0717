"""From torch-sla's `method` and its options to a `Method`."""

import dataclasses
from typing import Any

from jax_sla._direct.solver import dense_factor_fits, factor_fits
from jax_sla._krylov.methods import CG, Krylov
from jax_sla._matrix.operators import Shape
from jax_sla._method import Method
from jax_sla._native.extension import cpu
from jax_sla._pseudoinverse.methods import AugmentedOrLSMR
from jax_sla._sparse.methods import resolve_method
from jax_sla._torch_sla.triplets import Indices


class _Default(int):
    """Tells the default from the same number given by the caller."""


DEFAULT_MAXITER = _Default(10000)


def method_for(
    shape: Shape,
    method: Any,
    rtol: Any = None,
    atol: Any = None,
    maxiter: Any = None,
    preconditioner: Any = "auto",
) -> Method:
    """The method with the call's own options, which override those of an instance."""
    if isinstance(method, str):
        method = "lu" if method == "strumpack" else method
    resolved = resolve_method(method, shape)
    if getattr(resolved, "maxiter", None) is not None and maxiter is DEFAULT_MAXITER:
        maxiter = None
    given = {"rtol": rtol, "atol": atol, "maxiter": maxiter}
    given = {name: value for name, value in given.items() if value is not None}
    if not isinstance(preconditioner, str):
        given["preconditioner"] = preconditioner
    elif preconditioner != "auto":
        given["preconditioner"] = None if preconditioner == "none" else preconditioner
    if isinstance(resolved, Krylov):
        return dataclasses.replace(resolved, **given)
    if isinstance(resolved, AugmentedOrLSMR):
        lsmr = dataclasses.replace(resolved.lsmr, **given)
        # A preconditioner may bring arrays and a state, for which the fallback has no place.
        return lsmr if "preconditioner" in given else AugmentedOrLSMR(lsmr=lsmr)
    CG(**given)  # unused, but checked
    return resolved


def or_bicgstab(method: Any, indices: Indices) -> Any:
    """`method`, but BiCGStab for `"auto"` if an LU factor may not fit.

    Traced indices hide the fill, so there even a dense factor must fit.
    """
    m, n = indices.shape
    if not isinstance(method, str) or method != "auto" or m != n:
        return method
    if indices.pattern is None:
        return method if dense_factor_fits(n) else "bicgstab"
    return method if factor_fits(cpu.Structure.GENERAL, indices.pattern) else "bicgstab"
