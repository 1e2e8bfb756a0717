"""Runs each analysis once for each pattern."""

import collections
import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import numpy as np
import scipy.sparse

from jax_sla._matrix.pattern import MAX_SIZE, Pattern, Table, as_table
from jax_sla._native.extension import TooLargeError, cpu

Analysis = TypeVar("Analysis", bound=Callable[..., Any])

_results: weakref.WeakKeyDictionary[Pattern, dict[Any, Any]] = weakref.WeakKeyDictionary()
# A result lives as long as its pattern. The newest patterns are kept alive for callers that build
# an equal one for each solve.
_newest: collections.deque[Pattern] = collections.deque(maxlen=8)
_lock = threading.Lock()
_BYTES_PER_ENTRY = 32  # of a new pattern, with the tables that lead to it
_TRIFLE = 2**20  # bytes, for which it is not worth asking the system


def once_per_pattern(analysis: Analysis) -> Analysis:
    """`kept_with_pattern`, for an analysis that has arrays as long as the rows and columns."""

    @functools.wraps(analysis)
    def checked(pattern: Pattern, *options: Any) -> Any:
        require_room(pattern, per_line=16, per_entry=16)
        return analysis(pattern, *options)

    return cast(Analysis, kept_with_pattern(checked))


def kept_with_pattern(analysis: Analysis) -> Analysis:
    """Caches `analysis(pattern, *options)`, whose result must not refer to the pattern."""

    @functools.wraps(analysis)
    def cached(pattern: Pattern, *options: Any) -> Any:
        pattern = pattern._owner
        with _lock:
            results = _results.setdefault(pattern, {})
        key = analysis, options
        if key not in results:
            with refusing_if_too_large(pattern):
                results.setdefault(key, analysis(pattern, *options))
            keep_alive(pattern)
        return results[key]

    return cast(Analysis, cached)


def keep_alive(pattern: Pattern) -> None:
    with _lock:
        if pattern not in _newest:
            _newest.append(pattern)


@contextlib.contextmanager
def refusing_if_too_large(pattern: Pattern) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise TooLargeError(
            f"the analysis of {pattern} needs more than the {cpu.memory_limit():.3g} bytes of "
            "memory that are left; use a smaller system"
        ) from None


def require_memory(what: str, size: float) -> None:
    """Refuses work that needs at least so many bytes, if the host cannot have them."""
    if size > _TRIFLE and size > (limit := cpu.memory_limit()):
        raise TooLargeError(
            f"{what} needs {size:.3g} bytes, and memory holds {limit:.3g}; check the shape, or use "
            "a smaller system"
        )


def require_entries(what: str, count: int) -> None:
    """Refuses to build a pattern that would be too large."""
    if count > MAX_SIZE:
        raise TooLargeError(f"{what} has {count:.3g} entries, and the most is {MAX_SIZE}")
    require_memory(f"{what}, with {count:.3g} entries,", _BYTES_PER_ENTRY * count)


def most_entries() -> int:
    """The most that `require_entries` allows."""
    return int(min(MAX_SIZE, cpu.memory_limit() / _BYTES_PER_ENTRY))


def require_room(pattern: Pattern, per_line: int, per_entry: int) -> None:
    """Refuses an analysis that needs so many bytes for each row or column, and for each entry."""
    size = per_line * sum(pattern.shape) + per_entry * pattern.nnz
    require_memory(f"the analysis of {pattern}", size)


@once_per_pattern
def row_plan(pattern: Pattern, symmetric: bool) -> Table:
    """The compressed rows that the Krylov kernels use; with `symmetric`, of `A + A^T`."""
    require_room(pattern, per_line=24, per_entry=16)
    return as_table(cpu.compress_rows(pattern.row, pattern.col, *pattern.shape, symmetric))


@once_per_pattern
def count_parts(pattern: Pattern) -> int:
    """The connected parts of a square pattern's graph, apart from single nodes. At least 1."""
    require_room(pattern, per_line=24, per_entry=32)
    edges = np.ones(pattern.nnz, bool), (pattern.row, pattern.col)
    graph = scipy.sparse.csr_array(edges, shape=pattern.shape)
    parts = scipy.sparse.csgraph.connected_components(graph, directed=False)[1]
    return max(int(np.count_nonzero(np.bincount(parts) > 1)), 1)
