"""The batch functions, with torch-sla's names and argument order."""

import functools
from collections.abc import Sequence
from typing import Any

import jax

from jax_sla._arguments import as_numbers
from jax_sla._arguments.narrowing import Scales, is_narrowed, made_from, row_scales
from jax_sla._method import Method
from jax_sla._solving.checked import with_wording
from jax_sla._solving.failure import OnFailure, Policy, Wording
from jax_sla._sparse.systems import Systems
from jax_sla._torch_sla.layouts import solve_different_layouts
from jax_sla._torch_sla.methods import DEFAULT_MAXITER, method_for, or_bicgstab
from jax_sla._torch_sla.reverse_rule import solve_with_custom_vjp
from jax_sla._torch_sla.triplets import Indices, triplets_of


def _solve(
    indices: Indices,
    values: jax.Array,
    b: jax.Array,
    method: Method,
    on_failure: OnFailure,
    return_info: bool,
) -> Any:
    policy = Policy.of(on_failure, return_info)
    systems = Systems(indices.holding(values), method)
    run = functools.partial(systems.solve, b, rule=solve_with_custom_vjp)
    x, info = with_wording(run, Wording(is_narrowed(values)), policy)
    return (x, info) if return_info else x


def _as_batch(val_batch: Any, scales: Scales = row_scales) -> jax.Array:
    values = as_numbers("val_batch", val_batch, scales=scales)
    if values.ndim < 2:
        raise ValueError(
            f"val_batch has shape {values.shape}, but must be [batch, nnz]; for one matrix with "
            "many right-hand sides, pass val[None]"
        )
    return values


def spsolve(
    val: Any,
    row: Any,
    col: Any,
    shape: tuple[int, int],
    b: Any,
    method: str | Method = "auto",
    atol: float | None = None,
    maxiter: int | None = DEFAULT_MAXITER,
    *,
    rtol: float | None = None,
    preconditioner: Any = "auto",
    on_failure: OnFailure = "nan",
    return_info: bool = False,
) -> Any:
    """Solves one system given as triplets. Differentiable in reverse mode, in `val` and `b`.

    Args:
        val: The entries, `[nnz]`. Those at the same position add up.
        row: Their rows. They may be traced; one outside the shape then gives `INVALID_INDEX`.
        col: Their columns, likewise.
        shape: The numbers of rows and columns.
        b: A vector `[m]`, or columns `[m, k]`.
        method: As for `solve`, or `"strumpack"`, which is our own LU. On a square matrix
            `"auto"` is LU, or BiCGStab if no factor fits.
        atol: The absolute tolerance of a Krylov method. With just one of `atol` and `rtol` given,
            the other is 0.
        maxiter: The most iterations of a Krylov method.
        rtol: The relative tolerance. With neither given, it is 1e-10 in double precision and 1e-5
            in single.
        preconditioner: That of a Krylov method, as for `CG`. `"none"` stands for `None`.
        on_failure: As for `solve`.
        return_info: Whether to return a `SolveInfo` too.

    Returns:
        `x`, laid out like `b`, or `(x, info)`.
    """
    indices = Indices.of(row, col, shape)
    method = or_bicgstab(method, indices)
    method = method_for(indices.shape, method, rtol, atol, maxiter, preconditioner)
    values, b = as_numbers("val", val, scales=indices.scales), as_numbers("b", b)
    return _solve(indices, values, b, method, on_failure, return_info)


def spsolve_coo(A: Any, b: Any, **options: Any) -> Any:
    """`spsolve` for a `BCOO`, whose indices may be traced, or anything that `as_sparse` takes."""
    return spsolve(*triplets_of("A", A), b, **options)


def spsolve_csr(A: Any, b: Any, **options: Any) -> Any:
    """`spsolve` for a `BCSR`, whose indices may be traced, or anything that `as_sparse` takes."""
    return spsolve_coo(A, b, **options)


def spsolve_batch_same_layout(
    val_batch: Any,
    row: Any,
    col: Any,
    shape: tuple[int, int],
    b_batch: Any,
    method: str | Method = "bicgstab",
    atol: float | None = None,
    maxiter: int | None = DEFAULT_MAXITER,
    *,
    rtol: float | None = None,
    on_failure: OnFailure = "nan",
    return_info: bool = False,
) -> Any:
    """`spsolve` for `val_batch[batch, nnz]` and `b_batch[batch, m]` on one pattern."""
    return ParallelBatchSolver(row, col, shape, method).solve(
        val_batch, b_batch, atol, maxiter, rtol=rtol, on_failure=on_failure, return_info=return_info
    )


def spsolve_batch_different_layout(
    matrices: Sequence[tuple[Any, Any, Any, tuple[int, int]]],
    b_list: Sequence[Any],
    method: str | Method = "bicgstab",
    atol: float | None = None,
    maxiter: int | None = DEFAULT_MAXITER,
    *,
    rtol: float | None = None,
    on_failure: OnFailure = "nan",
    return_info: bool = False,
) -> Any:
    """`spsolve` for a list of `(val, row, col, shape)` and a list of vectors.

    Returns:
        A list of solutions, and with `return_info` one `SolveInfo` with an entry for each.
    """
    policy = Policy.of(on_failure, return_info)
    choose = functools.partial(method_for, method=method, rtol=rtol, atol=atol, maxiter=maxiter)
    solutions, info = solve_different_layouts(list(matrices), list(b_list), choose, policy)
    return (solutions, info) if return_info else solutions


def spsolve_batch_coo_same_layout(
    A_template: Any, val_batch: Any, b_batch: Any, method: str | Method = "bicgstab", **options: Any
) -> Any:
    """`spsolve_batch_same_layout` on the indices of a `BCOO`, whose padding is no entry."""
    triplets = triplets_of("A_template", A_template, _as_batch(val_batch))
    return spsolve_batch_same_layout(*triplets, b_batch, method, **options)


def spsolve_batch_coo_different_layout(
    A_list: Sequence[Any], b_list: Sequence[Any], method: str | Method = "bicgstab", **options: Any
) -> Any:
    """`spsolve_batch_different_layout` for a list of `BCOO`."""
    matrices = [triplets_of(f"A_list[{k}]", matrix) for k, matrix in enumerate(A_list)]
    return spsolve_batch_different_layout(matrices, b_list, method, **options)


class ParallelBatchSolver:
    """Solves batches on one pattern, which is checked here and analysed once, at the first solve.

    Args:
        row: The row of each entry.
        col: The column of each entry.
        shape: The numbers of rows and columns.
        method: As for `solve`.
        device: Where each batch is put and solved: a JAX device or sharding, or a name such as
            `"cpu"` or `"cuda:1"`. By default, wherever its arrays are.
    """

    def __init__(
        self,
        row: Any,
        col: Any,
        shape: tuple[int, int],
        method: str | Method = "bicgstab",
        device: Any = None,
    ) -> None:
        self._indices = Indices.of(row, col, shape)
        self._method = method_for(self._indices.shape, method)
        self._device = _checked_device(device)

    def solve(
        self,
        val_batch: Any,
        b_batch: Any,
        atol: float | None = None,
        maxiter: int | None = DEFAULT_MAXITER,
        *,
        rtol: float | None = None,
        on_failure: OnFailure = "nan",
        return_info: bool = False,
    ) -> Any:
        """Like `spsolve_batch_same_layout`. Calling the solver itself does the same."""
        method = method_for(self._indices.shape, self._method, rtol, atol, maxiter)
        arrays = _as_batch(val_batch, self._indices.scales), as_numbers("b_batch", b_batch)
        if self._device is not None:
            values, b = jax.device_put(arrays, self._device)
            arrays = made_from(values, arrays[0]), b
        return _solve(self._indices, *arrays, method, on_failure, return_info)

    __call__ = solve

    def __repr__(self) -> str:
        shape, device = self._indices.shape, self._device
        return f"ParallelBatchSolver(shape={shape}, method={self._method}, device={device})"


def _checked_device(device: Any) -> Any:
    if device is None or isinstance(device, jax.Device | jax.sharding.Sharding):
        return device
    if not isinstance(device, str):
        raise TypeError(f"device must be a JAX device, a sharding or a name, not {device!r}")
    platform, _, number = device.partition(":")
    try:
        return jax.local_devices(backend=platform)[int(number or 0)]
    except (RuntimeError, ValueError, IndexError):
        raise ValueError(f"device is {device!r}, but JAX has only {jax.local_devices()}") from None
