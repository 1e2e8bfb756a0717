"""Tables of outcomes, and the worst systems."""

import collections

import numpy as np


def table(outcomes, label, right_before=None):
    """Counts of systems, with a row for each `label(outcome)`.

    `right_before` says which systems another run got right. Those refused now are "lost".
    """
    rows = collections.defaultdict(collections.Counter)
    for outcome in outcomes:
        marks = {
            "systems": np.ones_like(outcome.ok),
            "refused": ~outcome.ok,
            "off target": outcome.misses_target,
            "d NaN": outcome.ok & ~outcome.has_gradient,
            "no estimate": outcome.ok & (outcome.estimate == np.inf),
            **{name: excess > 1 for name, excess in outcome.faults().items()},
        }
        if right_before is not None:
            marks["lost"] = lost(outcome, right_before)
        rows[label(outcome)].update({name: int(mark.sum()) for name, mark in marks.items()})
    total = collections.Counter()
    for counts in rows.values():
        total.update(counts)
    width = max(map(len, rows), default=0)
    lines = [" " * width + "".join(f"  {name:>7}" for name in total)]
    for name, counts in [*sorted(rows.items()), ("all", total)]:
        cells = (f"  {counts[column] or '.':>{max(7, len(column))}}" for column in total)
        lines.append(f"{name:{width}}" + "".join(cells))
    return "\n".join(lines)


def lost(outcome, right_before):
    before = right_before.get(str(outcome), [])[: len(outcome.ok)]
    return ~outcome.ok & np.r_[before, np.zeros(len(outcome.ok) - len(before))].astype(bool)


def offenders(outcomes, most=3):
    """The worst system of an outcome, for the worst outcomes of each fault and solver."""
    found = collections.defaultdict(list)
    for outcome in outcomes:
        for fault, excess in outcome.faults().items():
            if excess.max() > 1:
                line = f"{fault} ({(excess > 1).sum()}): {outcome.describe(excess.argmax())}"
                found[outcome.solver.name, fault].append((excess.max(), line))
    return [line for key in sorted(found) for _, line in sorted(found[key], reverse=True)[:most]]
