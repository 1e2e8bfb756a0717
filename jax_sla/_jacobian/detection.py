"""The public function `jacobian_pattern`.

It traces the product `J(x) v`, and follows each number of `v` through that jaxpr with `x` unknown.
So JAX's own rules settle `stop_gradient`, `custom_jvp` and all that has no derivative.
"""

import collections
import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import AbstractMesh

from jax_sla._jacobian.dependence.fingerprint import fingerprint
from jax_sla._jacobian.dependence.interpreter import Interpreter, NeedsReverseMode
from jax_sla._jacobian.dependence.sets import Sets
from jax_sla._jacobian.dependence.values import Value, constant
from jax_sla._jacobian.flat_function import FlatFunction
from jax_sla._matrix.compressed_rows import rows_of, sorted_rows
from jax_sla._matrix.linear_map import VectorFunction
from jax_sla._matrix.pattern import Pattern
from jax_sla._native.extension import TooLargeError
from jax_sla._native.warning import warn

# The newest patterns are kept, so that a loop neither detects nor analyses its pattern again.
_KEPT = 8
_newest: collections.OrderedDict[bytes, Pattern] = collections.OrderedDict()
_lock = threading.Lock()
# A guess is worth a warning if the pattern has more entries than both of these, in all and a row.
_MANY_ENTRIES, _LONG_ROW = 2**18, 256


def jacobian_pattern(f: Callable[[Any], Any], x: Any) -> Pattern:
    """Where the Jacobian of `f` can be nonzero, for any `x` of this shape.

    It is read from the operations of `f`, so the numbers in `x` play no part. Whatever `f` closes
    over may be traced, and then counts as unknown. Concrete indices and masks are used as they are.

    Args:
        f: A function of `x` alone.
        x: An array or a pytree of arrays. It and the result of `f` are numbered as by
            `jax.flatten_util.ravel_pytree`.

    Raises:
        TooLargeError: If the pattern would not fit in memory. The message names the operation.
    """
    function = FlatFunction.of(f, x)
    return detected_pattern(function.at, function.point)


def detected_pattern(function: VectorFunction, like: jax.Array) -> Pattern:
    """`jacobian_pattern`, for a function from vectors such as `like` to vectors."""
    try:
        return _cached(jax.make_jaxpr(lambda x, v: jax.jvp(function, (x,), (v,))[1])(like, like))
    except NeedsReverseMode:
        backward = jax.make_jaxpr(lambda x, w: jax.vjp(function, x)[1](w))
        transposed = _cached(backward(like, jax.eval_shape(function, like)))
        order = np.argsort(transposed.col, kind="stable")
        return Pattern(transposed.col[order], transposed.row[order], transposed.shape[::-1])


def pattern_of_map(linear: VectorFunction, like: jax.Array) -> Pattern:
    """The pattern of a linear function of vectors such as `like`."""
    return _cached(jax.make_jaxpr(linear)(like))


def _cached(program: Any) -> Pattern:
    program, operands = _in_plain_primitives(program)
    key = fingerprint(program, operands)
    with _lock:
        pattern = _newest.get(key)
    pattern = pattern or _interpreted(program, operands)
    with _lock:
        _newest[key] = pattern
        _newest.move_to_end(key)
        if len(_newest) > _KEPT:
            _newest.popitem(last=False)
    return pattern


def _in_plain_primitives(program: Any) -> tuple[Any, list[Value]]:
    """Expands composite operations, such as `searchsorted`. Also gives all but the last operand."""
    unknown: list[Value] = [None] * (len(program.in_avals) - 1)
    if not program.jaxpr.is_high:
        return program, unknown
    whole = jax.jit(lambda consts, *rest: jax.core.eval_jaxpr(program.jaxpr, consts, *rest))
    plain = whole.trace(program.consts, *program.in_avals).lojax.jaxpr
    return plain, [*map(constant, program.consts), *unknown]


def _interpreted(program: Any, operands: list[Value]) -> Pattern:
    """The pattern of a jaxpr that is linear in the one operand which follows these."""
    m, n = program.out_avals[0].size, program.in_avals[-1].size
    interpreter = Interpreter()
    try:
        # Indices are worked out now and on one device, whatever is being traced around this call.
        with jax.core.eval_context(), jax.sharding.use_abstract_mesh(AbstractMesh((), ())):
            (result,) = interpreter.run(program, [*operands, Sets.of_inputs((n,), 0, n)])
        if not isinstance(result, Sets):
            return Pattern([], [], (m, n))
        rows = sorted_rows(result.rows())
    except TooLargeError as error:
        raise TooLargeError(
            f"the Jacobian is too dense: {_advice(interpreter)} ({error})"
        ) from None
    if interpreter.guess and rows.nnz > max(_MANY_ENTRIES, _LONG_ROW * max(m, n)):
        warn(f"the Jacobian's pattern has {rows.nnz} entries: {_advice(interpreter)}")
    return Pattern(rows_of(rows), rows.indices, rows.shape)


def _advice(interpreter: Interpreter) -> str:
    name, guess = interpreter.primitive, interpreter.guess
    if not guess:
        return (
            f"`{name}` makes many results depend on many numbers of x. Make such a shared quantity "
            "an unknown with an equation of its own, or use a Krylov method on the JVP"
        )
    mend = (
        "Close over NumPy indices and call jacobian_pattern outside jit, or build a Pattern"
        if "indices" in guess
        else "Build a Pattern, or call jacobian_pattern on a simpler function with the same one"
    )
    return f"`{name}` {guess}, so it is taken to couple all that it can. {mend}, and pass that"
