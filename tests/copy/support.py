"""The library's copies and swaps behind the reference's signature, and the check of a result."""

import functools

import jax
import numpy as np
import pytest

import jax_sla as sla
from jax_sla._native.backends import BACKENDS, NATIVE, PORTABLE, default_platform
from tests.copy.reference import KINDS
from tests.gpu.doubles import PLATFORMS
from tests.pairs import each_value

each_kind = pytest.mark.parametrize("kind", KINDS)


def backends():
    """Every back end that can run here; a CPU runs the vendors' on test doubles."""
    if (platform := default_platform()) == "cpu":
        return [NATIVE, PORTABLE, *PLATFORMS]
    return list(dict.fromkeys([BACKENDS.get(platform, PORTABLE), PORTABLE]))


def in_turn(first=0, **parameters):
    """Like `each_value`, with the back ends taking turns from the `first` one on."""
    names, cases = each_value(backend=np.roll(backends(), -first).tolist(), **parameters).args
    return pytest.mark.parametrize(names, cases, indirect=["backend"], scope="module")


def ours(kind, a, b, entries, **options):
    """Every kind moves rows from `a` to `b`. Gives the written buffers, and any `info`."""
    a_starts, b_starts, lengths, b_lengths = entries
    if kind == "permute":
        found = sla.permute_ranges(b, b_starts, a_starts, lengths, **options)
        return list(found) if options.get("return_info") else [found]
    is_swap, is_within = KINDS[kind]
    if not is_swap:
        found = sla.copy_ranges(b, None if is_within else a, b_starts, a_starts, lengths, **options)
        return list(found) if options.get("return_info") else [found]
    pair = (b, None) if is_within else (a, b)
    found = sla.swap_ranges(*pair, a_starts, b_starts, lengths, b_lengths=b_lengths, **options)
    assert (found[1] is None) == is_within
    return [each for each in found if each is not None]


@functools.cache
def compiled(kind, **options):
    return jax.jit(functools.partial(ours, kind, **options))


def assert_same_bytes(found, expected):
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        np.testing.assert_array_equal(
            *(np.array(x, order="C").view("uint8") for x in (ours, theirs))
        )
