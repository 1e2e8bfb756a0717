"""Results as a table, JSON and a plot."""

import dataclasses
import functools
import importlib.metadata
import json
import math
import os
import platform
from pathlib import Path

import jax

import jax_sla as sla
from benchmarks.contender import Group
from benchmarks.measure import Timing
from benchmarks.suites import SUITES
from benchmarks.traffic import bandwidth

Results = dict[str, list[Timing]]

NAME_WIDTH = max(len(name) for suite in SUITES.values() for name in suite.workloads)
_PACKAGES = "jax", "sparsax", "klujax", "pardiso-mkl-jax", "pyamg", "primme", "torch", "torch-sla"


@functools.cache
def machine() -> dict[str, object]:
    """What the figures depend on."""
    installed = {d.name: d.version for d in importlib.metadata.distributions()}
    return {
        "machine": platform.machine(),
        "device": jax.devices()[0].device_kind,
        "cores": os.cpu_count(),
        "instructions": sla.instruction_set(),
        **{name: installed.get(name, "absent") for name in _PACKAGES},
        "cache GB/s": round(bandwidth(2**19) / 1e9),
        "memory GB/s": round(bandwidth(2**28) / 1e9),
    }


def _fastest(timings: list[Timing], group: Group = Group.PEER) -> Timing | None:
    members = [timing for timing in timings if timing.group is group]
    return min(members, key=lambda timing: timing.median, default=None)


def _milliseconds(timing: Timing) -> str:
    return f"{1e3 * timing.median:.{2 if timing.median >= 1e-3 else 3}f}"


def _line(name: str, ours: str, ms: str, peer: str, others: list[str], *costs: str) -> str:
    beside = "".join(f"{each:>18}" for each in others)
    return (
        f"{name:<{NAME_WIDTH}} {ours:<12} {ms:>8}  {peer:<22}{beside}"
        + "  {:>13} {:>9} {:>7}".format(*costs)
    )


def header(suite: str) -> str:
    groups = list(map(str, SUITES[suite].groups))
    return _line(
        "workload",
        "ours",
        "ms",
        "fastest peer",
        groups,
        "first call, s",
        "peak, MB",
        SUITES[suite].rate,
    )


def table_row(suite: str, name: str, timings: list[Timing]) -> str:
    """Each group has its ms and its ratio to ours, starred if its answers missed the tolerance.

    The first call and the peak are ours and then the peer's. Iterations are in brackets.
    """
    ours, peer = timings[0], _fastest(timings)
    both = [ours, peer] if peer else [ours]

    def beside_ours(other: Timing | None) -> str:
        if other is None:
            return "-"
        mark = "*" if other.misses else ""
        return f"{mark}{_milliseconds(other)} {other.median / ours.median:5.1f}x"

    return _line(
        name,
        ours.label,
        _milliseconds(ours),
        f"{peer.library} {peer.label}" if peer else "-",
        [beside_ours(_fastest(timings, group)) for group in SUITES[suite].groups],
        " / ".join(f"{timing.first_call:.2f}" for timing in both),
        " / ".join("-" if t.peak_bytes is None else f"{t.peak_bytes / 1e6:.0f}" for t in both),
        f"{ours.work / ours.median / 1e9:.0f}" if ours.work else "-",
    )


def write_json(results: Results, path: Path) -> None:
    workloads = {
        name: [{**dataclasses.asdict(timing), "median": timing.median} for timing in timings]
        for name, timings in results.items()
    }
    path.write_text(json.dumps({**machine(), "workloads": workloads}, indent=2) + "\n")


def write_plot(suite: str, results: Results, path: Path) -> None:
    """For each workload, the time of each group's fastest over ours."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 1.3 + 0.25 * len(results)), layout="constrained")
    axes = figure.subplots(subplot_kw={"xscale": "log"})
    axes.axvline(1, color="black", label="jax_sla")
    for group, marker in zip(SUITES[suite].groups, "os^D", strict=False):
        ratios = [
            other.median / timings[0].median if (other := _fastest(timings, group)) else math.nan
            for timings in results.values()
        ]
        axes.plot(ratios, range(len(results)), marker, label=group)
    axes.set_yticks(range(len(results)), list(results))
    axes.set(xlabel="time over that of jax_sla", ylim=(len(results) - 0.5, -0.5))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(lambda x, _: f"{x:g}" if f"{x:e}"[0] in "25" else "")
    axes.grid(color="0.9")
    figure.legend(loc="outside upper center", ncols=5, frameon=False)
    figure.savefig(path, dpi=100)
