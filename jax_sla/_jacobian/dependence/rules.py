"""How the results of each primitive depend on its operands.

A rule takes an equation and the values of its operands, at least one of which depends on an input.
The jaxpr is linear, so a predicate or an index only chooses among terms and adds none of its own.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse
from jax import lax

from jax_sla._jacobian.dependence.sets import (
    Sets,
    Shape,
    accumulated,
    boolean_matrix,
    combined,
    merged,
    merged_except,
    rearranged,
    union,
)
from jax_sla._jacobian.dependence.values import Known, Value, nonzeros, partly_known, sets_of
from jax_sla._matrix.analysis import require_entries

Rule = Callable[..., Sequence[Value]]

ELEMENTWISE = """
    abs acos acosh add add_any and asin asinh atan atan2 atanh cbrt ceil clamp clz complex conj
    convert_element_type cos cosh cospi div eq eq_to erf erf_inv erfc exp exp2 expm1 floor fma
    fmuladd ge gt imag integer_pow is_finite le le_to log log1p log2 logistic lt lt_to max min mul
    ne neg nextafter not one_minus_square or population_count pow real reduce_precision rem round
    rsqrt select_n shift_left shift_right_arithmetic shift_right_logical sign sin sinh sinpi sqrt
    square sub tan tanh xor
""".split()  # noqa: SIM905
# Each result of these is its operand.
IDENTITIES = """
    copy device_put layout_constraint name optimization_barrier pvary reshard sharding_constraint
    stop_gradient
""".split()  # noqa: SIM905
MOVES = """
    broadcast_in_dim concatenate pad reshape rev slice split squeeze stack tile transpose unstack
""".split()  # noqa: SIM905
_SCATTERS = ["scatter", *(f"scatter-{how}" for how in ("add", "sub", "mul", "min", "max"))]
INDEXED = ["gather", "dynamic_slice", "dynamic_update_slice", *_SCATTERS]
REDUCTIONS = [
    *("argmax", "argmin"),
    *(f"reduce_{how}" for how in ("sum", "prod", "min", "max", "and", "or", "xor")),
]
CUMULATIVE = ["cumsum", "cumprod", "cummin", "cummax", "cumlogsumexp"]


def _broadcast_in_dim(
    array: np.ndarray, shape: Shape, broadcast_dimensions: Shape, **_: Any
) -> Any:
    new = tuple(axis for axis in range(len(shape)) if axis not in broadcast_dimensions)
    ordered = array.transpose(np.argsort(broadcast_dimensions).tolist())
    return np.broadcast_to(np.expand_dims(ordered, new), shape)


def _slice(array: np.ndarray, start_indices: Shape, limit_indices: Shape, strides: Any) -> Any:
    return array[tuple(map(slice, start_indices, limit_indices, strides or [1] * array.ndim))]


def _reshape(array: np.ndarray, new_sizes: Shape, dimensions: Any, **_: Any) -> Any:
    return (array if dimensions is None else array.transpose(dimensions)).reshape(new_sizes)


# NumPy does these without a copy or a compilation.
_VIEWS: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast_in_dim,
    "reshape": _reshape,
    "slice": _slice,
    "squeeze": lambda array, dimensions: array.squeeze(tuple(dimensions)),
    "transpose": lambda array, permutation: array.transpose(permutation),
}


def run(eqn: Any, *arrays: np.ndarray, **changes: Any) -> list[np.ndarray]:
    """The equation's primitive on concrete arrays, with any changes to its parameters."""
    params = eqn.params | {key: None for key in ("sharding", "out_sharding") if key in eqn.params}
    results = _VIEWS.get(eqn.primitive.name, eqn.primitive.bind)(*arrays, **params | changes)
    return list(map(np.asarray, results if eqn.primitive.multiple_results else [results]))


def _shapes(variables: Sequence[Any]) -> list[Shape]:
    return [variable.aval.shape for variable in variables]


def _shape(eqn: Any) -> Shape:
    return eqn.outvars[0].aval.shape


def dense(eqn: Any, *operands: Value, batch_rank: int = 0) -> list[Value]:
    """Each result depends on all operands, within each member of the leading axes."""
    parts = [
        merged_except(x, batch_rank, x.shape[:batch_rank]) for x in map(sets_of, operands) if x
    ]
    whole = union(parts, _shape(eqn)[:batch_rank] if batch_rank else ())
    return [whole and merged_except(whole, batch_rank, shape) for shape in _shapes(eqn.outvars)]


def _elementwise(eqn: Any, *operands: Value) -> list[Value]:
    return [union(map(sets_of, operands), _shape(eqn))]


def _masked(value: Value, mask: np.ndarray | None) -> Sets | None:
    sets = sets_of(value)
    return sets.moved(lambda index: index * mask) if sets and mask is not None else sets


def _multiply(eqn: Any, a: Value, b: Value) -> list[Value]:
    return _elementwise(eqn, _masked(a, nonzeros(b)), _masked(b, nonzeros(a)))


def _select(eqn: Any, which: Value, *cases: Value) -> list[Value]:
    if not isinstance(which, Known):
        return _elementwise(eqn, *cases)
    return _elementwise(eqn, *(_masked(case, which.array == k) for k, case in enumerate(cases)))


def _move(eqn: Any, *operands: Value, indices: Sequence[Any] = (), **changes: Any) -> list[Sets]:
    return rearranged(
        lambda *arrays: run(eqn, *arrays, *indices, **changes),
        list(map(sets_of, operands)),
        _shapes(eqn.invars[: len(operands)]),
    )


def _known_or_zero(indices: Value, variable: Any) -> np.ndarray:
    """Zeros stand in for unknown indices, once the axes that they move along have been merged."""
    return partly_known(indices, variable.aval).array


def _unknown_among(axes: Sequence[int], indices: Value, variable: Any) -> list[int]:
    """The last axis of `indices` has a component for each of `axes`."""
    is_known = partly_known(indices, variable.aval).is_known
    return [axis for k, axis in enumerate(axes) if not is_known[..., k].all()]


def _shared_along(sets: Sets, axes: Sequence[int]) -> Sets:
    return merged(sets, axes).broadcast(sets.shape)


def _unknown_axes(starts: Sequence[Value]) -> list[int]:
    return [axis for axis, start in enumerate(starts) if not isinstance(start, Known)]


def _dynamic_slice(eqn: Any, operand: Value, *starts: Value) -> Sequence[Value]:
    if not isinstance(operand, Sets):
        return [None]
    indices = list(map(_known_or_zero, starts, eqn.invars[1:]))
    return _move(eqn, _shared_along(operand, _unknown_axes(starts)), indices=indices)


def _dynamic_update(eqn: Any, operand: Value, update: Value, *starts: Value) -> Sequence[Value]:
    indices = list(map(_known_or_zero, starts, eqn.invars[2:]))
    sizes, own = _shapes(eqn.invars[:2])
    axes = [axis for axis in _unknown_axes(starts) if own[axis] < sizes[axis]]
    if not axes and (sets_of(operand) or sets_of(update)):
        return _move(eqn, operand, update, indices=indices)
    placed = sets_of(update) and _shared_along(_move(eqn, None, update, indices=indices)[0], axes)
    return _elementwise(eqn, operand, placed)


def _gather(eqn: Any, operand: Value, indices: Value) -> Sequence[Value]:
    if not isinstance(operand, Sets):
        return [None]
    if not isinstance(indices, Known):
        indexed, sizes = eqn.params["dimension_numbers"].start_index_map, eqn.params["slice_sizes"]
        axes = _unknown_among(indexed, indices, eqn.invars[1])
        operand = _shared_along(operand, [k for k in axes if sizes[k] < operand.shape[k]])
    return _move(eqn, operand, indices=[_known_or_zero(indices, eqn.invars[1])], fill_value=0)


def _scatter(eqn: Any, operand: Value, indices: Value, updates: Value) -> list[Value]:
    shape, is_known = _shape(eqn), isinstance(indices, Known)
    targets = _scatter_targets(eqn, _known_or_zero(indices, eqn.invars[1])).ravel()
    kept = np.flatnonzero(targets >= 0)
    sources = boolean_matrix(targets[kept], kept, (math.prod(shape), len(targets)))
    placed = combined(updates, sources, shape) if isinstance(updates, Sets) else None
    if placed and not is_known:
        indexed = eqn.params["dimension_numbers"].scatter_dims_to_operand_dims
        placed = _shared_along(placed, _unknown_among(indexed, indices, eqn.invars[1]))
    if is_known and eqn.params["update_jaxpr"] is None:
        operand = _masked(operand, np.diff(sources.indptr).reshape(shape) == 0)
    return _elementwise(eqn, operand, placed)


def _scatter_targets(eqn: Any, indices: np.ndarray) -> np.ndarray:
    """Where each update lands, or -1 if it is dropped. The matching gather reads these places."""
    numbers, (shape, _, updates) = eqn.params["dimension_numbers"], _shapes(eqn.invars)
    windows = (updates[axis] for axis in numbers.update_window_dims)
    absent = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    sizes = tuple(1 if axis in absent else next(windows) for axis in range(len(shape)))
    matching = lax.GatherDimensionNumbers(
        numbers.update_window_dims,
        numbers.inserted_window_dims,
        numbers.scatter_dims_to_operand_dims,
        numbers.operand_batching_dims,
        numbers.scatter_indices_batching_dims,
    )
    require_entries("the pattern", math.prod(shape))
    places = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
    mode = "clip" if eqn.params["mode"] == lax.GatherScatterMode.CLIP else "fill"
    return np.asarray(lax.gather(places, indices, matching, sizes, mode=mode, fill_value=-1))


def _reduce(eqn: Any, operand: Sets) -> list[Value]:
    axes = tuple(eqn.params["axes"])
    return [merged(operand, axes).moved(lambda index: index.squeeze(axes))]


def _cumulative(eqn: Any, operand: Sets) -> list[Value]:
    axis, step = eqn.params["axis"], -1 if eqn.params["reverse"] else 1
    lines = operand.moved(lambda index: np.moveaxis(index, axis, -1)[..., ::step])
    return [accumulated(lines).moved(lambda index: np.moveaxis(index[..., ::step], -1, axis))]


def _dot(eqn: Any, *operands: Value) -> list[Value]:
    summed, batch = eqn.params["dimension_numbers"]
    shapes = _shapes(eqn.invars)
    # Both operands are laid out as [batch, summed, free].
    orders, sizes = [], []
    for shape, *groups in zip(shapes, batch, summed, strict=True):
        groups.append([axis for axis in range(len(shape)) if axis not in (*groups[0], *groups[1])])
        orders.append([axis for group in groups for axis in group])
        sizes.append([math.prod(shape[axis] for axis in group) for group in groups])

    def term(side: int) -> Sets | None:
        """The sets of one operand summed against the other, as [batch, other's free, own free]."""
        sets, mask = sets_of(operands[side]), nonzeros(operands[1 - side])
        if sets is None:
            return None
        sets = sets.moved(lambda index: index.transpose(orders[side]).reshape(sizes[side]))
        if mask is None:
            return merged(sets, [1])
        (count, length, own), others = sizes[side], sizes[1 - side][2]
        b, k, j = np.nonzero(mask.transpose(orders[1 - side]).reshape(sizes[1 - side]))
        require_entries("the pattern", len(b) * own)
        one = boolean_matrix(b * others + j, b * length + k, (count * others, count * length))
        sources = scipy.sparse.kron(one, scipy.sparse.eye_array(own, dtype=bool), format="csr")
        return combined(sets, sources, (count, others, own))

    left, right = term(0), term(1)
    shape = sizes[0][0], sizes[0][2], sizes[1][2]
    total = union([left and left.moved(lambda index: index.swapaxes(1, 2)), right], shape)
    return [total and total.moved(lambda index: index.reshape(_shape(eqn)))]


def _bitcast(eqn: Any, operand: Sets) -> list[Value]:
    """A change of width adds or removes a last axis."""
    return dense(eqn, operand, batch_rank=min(len(operand.shape), len(_shape(eqn))))


def _fft(eqn: Any, operand: Sets) -> list[Value]:
    return dense(eqn, operand, batch_rank=len(operand.shape) - len(eqn.params["fft_lengths"]))


def _triangular_solve(eqn: Any, a: Value, b: Value) -> list[Value]:
    shape, axis = _shape(eqn), -2 if eqn.params["left_side"] else -1
    of_matrix = merged_except(a, len(shape) - 2, shape) if isinstance(a, Sets) else None
    return _elementwise(eqn, of_matrix, merged(b, [axis]) if isinstance(b, Sets) else None)


def _tridiagonal_solve(eqn: Any, *operands: Value) -> list[Value]:
    return dense(eqn, *operands, batch_rank=len(_shape(eqn)) - 2)


RULES: dict[str, Rule] = {
    **dict.fromkeys(ELEMENTWISE, _elementwise),
    **dict.fromkeys(MOVES, _move),
    **dict.fromkeys(_SCATTERS, _scatter),
    **dict.fromkeys(REDUCTIONS, _reduce),
    **dict.fromkeys(CUMULATIVE, _cumulative),
    "bitcast_convert_type": _bitcast,
    "dot_general": _dot,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update,
    "fft": _fft,
    "gather": _gather,
    "jax_sla_nan_if_failed": _elementwise,
    "mul": _multiply,
    "select_n": _select,
    "triangular_solve": _triangular_solve,
    "tridiagonal_solve": _tridiagonal_solve,
}
