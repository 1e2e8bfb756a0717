"""The operations and their rules, one row at a time."""

import jax
import numpy as np

# Whether each is a swap, and whether it stays within one buffer.
KINDS = {
    "copy": (False, False),
    "copy within": (False, True),
    "swap": (True, False),
    "swap within": (True, True),
}
_ALL_KINDS = KINDS | {"permute": KINDS["copy within"]}


def moves(kind, entry):
    """`(from, to)` for each row that an entry moves. A row is a buffer's name and an index."""
    is_swap, is_within = _ALL_KINDS[kind]
    a, b, length, b_length = map(int, entry)
    pairs = [(("b" if is_within else "a", a + i), ("b", b + i)) for i in range(length)]
    return pairs + [pair[::-1] for pair in pairs[: b_length * is_swap]]


def looped(kind, a, b, entries):
    """The written buffers. They may be NumPy or JAX arrays."""
    old = {"a": a, "b": b}
    new = {name: list(array) for name, array in old.items()}
    for entry in zip(*entries, strict=True):
        for (source, i), (target, j) in moves(kind, entry):
            new[target][j] = old[source][i]
    stack = jax.numpy.stack if isinstance(b, jax.Array) or isinstance(a, jax.Array) else np.stack
    return [stack(new[name]) for name in ("ab" if kind == "swap" else "b")]


def first_invalid(kind, a_rows, b_rows, entries):
    is_swap, is_within = _ALL_KINDS[kind]
    invalid, reads, writes = set(), [], []
    for index, entry in enumerate(zip(*entries, strict=True)):
        a, b, length, b_length = map(int, entry)
        fits = 0 <= a <= (b_rows if is_within else a_rows) - length and 0 <= b <= b_rows - length
        if not 0 <= b_length * is_swap <= length or (length and not fits):
            invalid.add(index)
            continue
        rows = moves(kind, entry)
        writes += [(index, target) for _, target in rows]
        if kind != "permute":
            reads += [(index, source) for source, _ in rows[b_length * is_swap : length]]
    for position, (index, row) in enumerate(writes):
        for other, theirs in reads + writes[:position]:
            invalid |= {index, other} if row == theirs else set()
    return min(invalid, default=-1)


def destinations(kind, a_rows, b_rows, entries):
    """For each written buffer, whether any entry names each row as a destination."""
    is_swap, is_within = _ALL_KINDS[kind]
    named = {"a": np.zeros(a_rows, bool), "b": np.zeros(b_rows, bool)}
    for entry in zip(*entries, strict=True):
        a, b, length, b_length = map(int, entry)
        back = "b" if is_within else "a", a, min(b_length, length) * is_swap
        for name, start, count in [("b", b, length), back]:
            named[name] |= [start <= row < start + count for row in range(len(named[name]))]
    return [named[name] for name in ("ab" if kind == "swap" else "b")]


def valid_entries(kind, a_rows, b_rows, count, rng, longest=6):
    """Random entries, each made empty if it clashes with those before it."""
    entries = np.zeros((4, count), np.int64)
    for index in range(count):
        length = rng.integers(longest + 1)
        starts = rng.integers([b_rows if _ALL_KINDS[kind][1] else a_rows, b_rows])
        entries[:, index] = *starts, length, rng.choice([0, length, rng.integers(length + 1)])
        if first_invalid(kind, a_rows, b_rows, entries) >= 0:
            entries[2:, index] = 0
    return entries
