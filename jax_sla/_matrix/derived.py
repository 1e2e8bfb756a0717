"""Remembers the structure that an operation derives from its operands' patterns.

A result is a pattern with analyses of its own, so it must outlive the call that made it. It is kept
while any operand lives, and it keeps the other operands alive too: in `eye(n) + K`, `K` is enough.
One pattern may be sliced in ever new ways, so only the newest results are kept.
"""

import collections
import dataclasses
import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any

from jax_sla._matrix.analysis import Analysis, keep_alive, refusing_if_too_large
from jax_sla._matrix.pattern import Pattern

# Between these two counts, results are kept while their patterns have few entries in all.
_LEAST_KEPT, _MOST_KEPT, _MOST_ENTRIES = 16, 256, 2**25


@dataclasses.dataclass(eq=False)
class _Derivation:
    operands: tuple[Pattern, ...]
    result: Any
    entries: int


_newest: collections.OrderedDict[Any, weakref.ref[_Derivation]] = collections.OrderedDict()
_lock = threading.Lock()


def derived(analysis: Analysis) -> Analysis:
    """Caches `analysis(*arguments)`, of which at least one is a pattern."""

    @functools.wraps(analysis)
    def cached(*arguments: Any) -> Any:
        arguments = tuple(getattr(each, "_owner", each) for each in arguments)
        # A derivation keeps its operands alive, so their identities stand for them.
        key = analysis, *(id(each) if isinstance(each, Pattern) else each for each in arguments)
        with _lock:
            if key in _newest and (found := _newest[key]()):
                _newest.move_to_end(key)
                return found.result
        return _remembered(key, analysis, arguments)

    return cached  # type: ignore[return-value]


def _remembered(key: Any, analysis: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    operands = _patterns_among(arguments)
    with refusing_if_too_large(operands[0]):
        result = analysis(*arguments)
    made = _patterns_among(result if isinstance(result, tuple) else (result,))
    derivation = _Derivation(operands, result, max(each.nnz for each in (*operands, *made)))
    keep_alive(operands[0])
    with _lock:
        for operand in operands:
            operand._derivations.add(derivation)
        _newest.pop(key, None)
        _newest[key] = weakref.ref(derivation)
        _forget_the_oldest()
    return result


def _patterns_among(items: tuple[Any, ...]) -> tuple[Pattern, ...]:
    return tuple(each for each in items if isinstance(each, Pattern))


def _forget_the_oldest() -> None:
    count = entries = 0
    for key, reference in reversed(list(_newest.items())):
        if derivation := reference():
            count, entries = count + 1, entries + derivation.entries
            if count <= (_MOST_KEPT if entries <= _MOST_ENTRIES else _LEAST_KEPT):
                continue
            for operand in derivation.operands:
                operand._derivations.discard(derivation)
        del _newest[key]
