"""The public functions that copy, permute and swap ranges of rows."""

from typing import Any

from jax_sla._copy.buffers import Buffers
from jax_sla._copy.dispatch import run
from jax_sla._copy.plan import Entries, Failure


def copy_ranges(
    dst: Any,
    src: Any,
    dst_starts: Any,
    src_starts: Any,
    lengths: Any,
    *,
    on_failure: str = "nan",
    return_info: bool = False,
) -> Any:
    """Copies `lengths[i]` rows from `src_starts[i]` in `src` to `dst_starts[i]` in `dst`.

    Ranges must be in bounds, and a row that is written may be in no other range. Concrete
    descriptors that break a rule raise an error. If they are traced, nothing is copied.

    Args:
        dst: An array, or a pytree of arrays. Rows are along the first axis.
        src: The same structure, dtypes and trailing shapes; or `None` to copy within `dst`.
        dst_starts: A vector of integers, with an entry for each range.
        src_starts: Likewise. Sources may overlap each other.
        lengths: Likewise. An entry of length 0 does nothing, whatever its starts.
        on_failure: For invalid traced descriptors. `"nan"` fills the rows that entries name as
            destinations with NaN, or with -1 and a warning if the dtype has no NaN; `"keep"` leaves
            them; `"raise"` fails the program. Other rows are kept.
        return_info: Whether to return a `CopyInfo` too. Then `"nan"` also keeps every row.

    Returns:
        The new `dst`. It takes the old one's memory if that is donated, or is a loop's carry.
    """
    failure = Failure.of(on_failure, return_info)
    given = Entries(src_starts, dst_starts, lengths, None)
    names = Entries("src_starts", "dst_starts", "lengths", None)
    buffers = Buffers.of("dst", dst), None if src is None else Buffers.of("src", src)
    new, _, info = run(*buffers, False, given, names, failure)
    return (new.tree(), info) if return_info else new.tree()


def permute_ranges(
    buffer: Any,
    dst_starts: Any,
    src_starts: Any,
    lengths: Any,
    *,
    on_failure: str = "nan",
    return_info: bool = False,
) -> Any:
    """Copies ranges within `buffer`, where every read sees the rows as they were before the call.

    So sources may repeat and may overlap destinations, as when beams are reordered. Ranges must be
    in bounds, and destinations must not overlap each other.

    Args:
        buffer: An array, or a pytree of arrays. Rows are along the first axis.
        dst_starts: A vector of integers, with an entry for each range.
        src_starts: Likewise.
        lengths: Likewise. An entry of length 0 does nothing, whatever its starts.
        on_failure: As for `copy_ranges`.
        return_info: Whether to return a `CopyInfo` too.

    Returns:
        The new `buffer`. It takes the old one's memory if that is donated, or is a loop's carry.
    """
    failure = Failure.of(on_failure, return_info)
    given = Entries(src_starts, dst_starts, lengths, None)
    names = Entries("src_starts", "dst_starts", "lengths", None)
    old = Buffers.of("buffer", buffer)
    new, _, info = run(old, None, False, given, names, failure, permutes=True)
    return (new.tree(), info) if return_info else new.tree()


def swap_ranges(
    a: Any,
    b: Any,
    a_starts: Any,
    b_starts: Any,
    lengths: Any,
    *,
    b_lengths: Any = None,
    on_failure: str = "nan",
    return_info: bool = False,
) -> Any:
    """Exchanges `lengths[i]` rows from `a_starts[i]` in `a` and from `b_starts[i]` in `b`.

    The rules are those of `copy_ranges`.

    Args:
        a: An array, or a pytree of arrays.
        b: The same structure, dtypes and trailing shapes; or `None` to swap within `a`.
        a_starts: A vector of integers, with an entry for each pair of ranges.
        b_starts: Likewise.
        lengths: The rows that `b` receives from `a`.
        b_lengths: The rows that `a` receives from `b`: at most `lengths`, and by default as many.
            The rest of `a`'s range stays as it is.
        on_failure: As for `copy_ranges`.
        return_info: Whether to return a `CopyInfo` as a third result.

    Returns:
        The new `a` and `b`. The second is `None` if `b` is.
    """
    failure = Failure.of(on_failure, return_info)
    given = Entries(a_starts, b_starts, lengths, lengths if b_lengths is None else b_lengths)
    names = Entries("a_starts", "b_starts", "lengths", "b_lengths")
    first = Buffers.of("a", a)
    target, source = (first, None) if b is None else (Buffers.of("b", b), first)
    new_b, new_a, info = run(target, source, True, given, names, failure)
    results = (new_a.tree(), new_b.tree()) if new_a else (new_b.tree(), None)
    return (*results, info) if return_info else results
