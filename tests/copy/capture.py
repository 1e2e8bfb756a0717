"""Finds out from XLA's own listing whether a copy is captured in a command buffer."""

import functools
import re

from tests.copy.reference import KINDS
from tests.copy.support import ours


def every_kind():
    return [(kind, functools.partial(ours, kind, return_info=True)) for kind in KINDS]


def compile_captured(lowered, folder, calls=1):
    """With XLA's default settings. It asserts that the last calls lie in a command buffer."""
    compiled = lowered.compile({"xla_dump_to": str(folder)})
    (listing,) = folder.glob("*thunk_sequence_after_thunk_passes.txt")
    parent, parents = None, []
    for indent, kind in re.findall(r"^( *)\d+: (\w+)", listing.read_text(), re.MULTILINE):
        parent = parent if indent else kind
        parents += [parent] * (kind == "kCustomCall")
    assert parents[-calls:] == calls * ["kCommandBuffer"], listing.read_text()
    return compiled
