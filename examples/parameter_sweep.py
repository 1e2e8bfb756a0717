"""Sweeps the wind over a heated plate, and plots its peak temperature and each solve's cost.

The temperature u obeys `-laplace(u) + wind . grad(u) = source`, with cold edges. Every wind gives
a matrix on the same pattern, so the sweep and its derivative are one `jit(vmap(...))`.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

import jax_sla as sla

WIND_ANGLE = np.pi / 6


def discretise(side: int) -> tuple[sla.SparseMatrix, sla.SparseMatrix, np.ndarray]:
    """Diffusion, upwinded transport at unit speed, and the source, on the unit square."""
    h = 1 / (side + 1)
    upwind, identity = sla.diags([1 / h, -1 / h], [0, -1], (side, side)), sla.eye(side)
    along, across = sla.kron(identity, upwind), sla.kron(upwind, identity)
    transport = np.cos(WIND_ANGLE) * along + np.sin(WIND_ANGLE) * across
    diffusion = (along + along.T + across + across.T) / h
    x, y = np.meshgrid(*2 * [h * np.arange(1, side + 1)])
    source = 100 * np.exp(-((x - 0.25) ** 2 + (y - 0.35) ** 2) / 0.01)
    return diffusion, transport, source.ravel()


def sweep(side: int, speeds: np.ndarray, preconditioner: str) -> Any:
    """For each speed: the peak, the field and its report, and the peak's derivative."""
    diffusion, transport, source = discretise(side)
    method = sla.BiCGStab(rtol=1e-8, preconditioner=preconditioner)

    def peak(speed: jax.Array) -> tuple[jax.Array, Any]:
        u, info = sla.solve(diffusion + speed * transport, source, method, return_info=True)
        return u.max(), (u, info)

    run = jax.jit(jax.vmap(jax.value_and_grad(peak, has_aux=True))).lower(speeds).compile()
    start = time.perf_counter()
    (peaks, (fields, info)), slopes = jax.block_until_ready(run(speeds))
    print(
        f"{preconditioner:>6}: {info.ok.sum()} of {len(speeds)} solved, with derivatives, in "
        f"{time.perf_counter() - start:.2f} s; {info.iterations.min()} to "
        f"{info.iterations.max()} iterations"
    )
    return peaks, slopes, fields, info


def plot(side: int, speeds: np.ndarray, results: dict[str, Any], path: Path) -> None:
    figure = Figure(figsize=(12, 3.6), layout="constrained")
    field, curve, cost = figure.subplots(1, 3)
    peaks, slopes, fields, _ = results["ilu0"]
    shown = 2 * len(speeds) // 3
    image = field.imshow(fields[shown].reshape(side, side), origin="lower", extent=(0, 1, 0, 1))
    figure.colorbar(image)
    field.set_title(f"Temperature at wind speed {speeds[shown]:.0f}")

    curve.semilogx(speeds, peaks, label="peak")
    curve.semilogx(speeds, -speeds * slopes, label="-d peak / d log speed")
    curve.set(xlabel="wind speed", title="Peak temperature")
    for name, (*_, info) in results.items():
        cost.semilogx(speeds, info.iterations, ".", label=name)
    cost.set(xlabel="wind speed", title="BiCGStab iterations", ylim=(0, None))
    curve.legend(loc="upper right")
    cost.legend()
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=48, help="grid points along an edge")
    parser.add_argument("--members", type=int, default=256, help="wind speeds")
    parser.add_argument("--output", type=Path, default=Path("parameter_sweep.png"))
    options = parser.parse_args()
    if not options.output.parent.is_dir():
        parser.error(f"there is no folder {options.output.parent} for the picture")
    if min(options.side, options.members) < 2:
        parser.error("--side and --members must be at least 2")
    jax.config.update("jax_enable_x64", True)
    speeds = np.geomspace(0.1, 1000, options.members)
    results = {name: sweep(options.side, speeds, name) for name in ("jacobi", "ilu0")}
    plot(options.side, speeds, results, options.output)
    print(f"saved {options.output}")


if __name__ == "__main__":
    main()
