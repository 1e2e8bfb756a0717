"""Results as a table, JSON and a plot."""

import dataclasses
import importlib.metadata
import json
import os
import platform
from pathlib import Path

import jax_sla as sla
from benchmarks.contenders import OURS
from benchmarks.measure import Timing

Results = dict[str, list[Timing]]

_ROW = "{:<11} {:<9} {:>8}  {:<21} {:>8} {:>6}  {:>12} {:>6}  {:>13} {:>9}"
HEADER = _ROW.format(
    *("workload", "ours", "ms"),
    *("fastest peer", "ms", "ratio"),
    *("threaded, ms", "ratio"),
    *("first call, s", "peak, MB"),
)


def machine() -> dict[str, object]:
    """What the figures depend on."""
    installed = {d.name: d.version for d in importlib.metadata.distributions()}
    return {
        "machine": platform.machine(),
        "cores": os.cpu_count(),
        "instructions": sla.instruction_set(),
        **{name: installed.get(name, "absent") for name in ("jax", "sparsax", "klujax")},
    }


def _fastest_peer(timings: list[Timing], threaded: bool = False) -> Timing | None:
    peers = [t for t in timings if t.library != OURS and t.threaded == threaded]
    return min(peers, key=lambda timing: timing.median, default=None)


def table_row(name: str, timings: list[Timing]) -> str:
    """The last two columns give ours and then the peer's. A star marks inaccurate answers."""
    ours, peer = timings[0], _fastest_peer(timings)
    both = [ours, peer] if peer else [ours]

    def beside_ours(other: Timing | None) -> tuple[str, str]:
        if other is None:
            return "-", "-"
        mark = "*" if other.misses else ""
        return f"{mark}{1e3 * other.median:.2f}", f"{other.median / ours.median:.1f}x"

    return _ROW.format(
        name,
        ours.name,
        f"{1e3 * ours.median:.2f}",
        f"{peer.library} {peer.name}" if peer else "-",
        *beside_ours(peer),
        *beside_ours(_fastest_peer(timings, threaded=True)),
        " / ".join(f"{timing.first_call:.2f}" for timing in both),
        " / ".join("-" if t.peak_bytes is None else f"{t.peak_bytes / 1e6:.0f}" for t in both),
    )


def write_json(results: Results, path: Path) -> None:
    workloads = {
        name: [{**dataclasses.asdict(timing), "median": timing.median} for timing in timings]
        for name, timings in results.items()
    }
    path.write_text(json.dumps({**machine(), "workloads": workloads}, indent=2) + "\n")


def write_plot(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 1 + 0.4 * len(results)), layout="constrained")
    axes, rows = figure.subplots(), list(results.values())
    ours = [1e3 * timings[0].median for timings in rows]
    peers = [1e3 * peer.median if (peer := _fastest_peer(t)) else float("nan") for t in rows]
    bars = axes.barh(range(len(rows)), ours, -0.4, align="edge", label="jax_sla")
    axes.barh(range(len(rows)), peers, 0.4, align="edge", color="0.7", label="fastest peer")
    ratios = [
        f" {peer / own:.1f}x" if peer > 0 else "" for own, peer in zip(ours, peers, strict=True)
    ]
    axes.bar_label(bars, ratios, fontsize=8)
    axes.set_yticks(range(len(rows)), list(results))
    axes.set(xscale="log", xlabel="median time for the batch, ms")
    axes.invert_yaxis()
    axes.legend()
    figure.savefig(path, dpi=110)
