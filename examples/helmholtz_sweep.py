"""Sweeps the frequency of the sound in a silencer, and plots how much of it gets through.

A plane wave runs along a duct and through a wider chamber. The pressure obeys
`laplace(p) + k^2 p = 0`, with hard walls and with ends that let waves out. Each wavenumber k gives
a complex symmetric, indefinite matrix on the same pattern, so the sweep is one `jit(vmap(...))`.
"""

import argparse
import time
from pathlib import Path

import jax
import numpy as np
import skfem
from matplotlib.figure import Figure
from skfem.models import laplace, mass, unit_load

import jax_sla as sla

# In widths of the duct.
CHAMBER_LENGTH, CHAMBER_WIDTH, DUCT_LENGTH = 10, 4, 4
# From k = pi on, the duct carries other waves than the plane one that its ends let out.
LOWEST_WAVENUMBER, HIGHEST_WAVENUMBER = 0.01, 1.5
SHOWN_WAVENUMBERS = (0.16, 0.63, 1.25)


def silencer_mesh(cells: int) -> skfem.MeshTri:
    """The duct and the chamber share their floor, and the chamber is centred on x = 0."""
    end = CHAMBER_LENGTH // 2 + DUCT_LENGTH
    box = skfem.MeshTri.init_tensor(
        np.linspace(-end, end, 2 * end * cells + 1),
        np.linspace(0, CHAMBER_WIDTH, CHAMBER_WIDTH * cells + 1),
    )
    mesh = box.restrict(lambda p: (abs(p[0]) < CHAMBER_LENGTH / 2) | (p[1] < 1))
    return mesh.with_boundaries({"inlet": lambda p: p[0] == -end, "outlet": lambda p: p[0] == end})


def sweep(mesh: skfem.MeshTri, wavenumbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For a wave of amplitude 1: the amplitude at the outlet, and the pressure at the vertices."""
    basis = skfem.Basis(mesh, skfem.ElementTriP2())
    stiffness, inertia = (sla.as_sparse(form.assemble(basis)) for form in (laplace, mass))
    radiation = sla.as_sparse(mass.assemble(basis.boundary({"inlet", "outlet"})))
    inlet, outlet = (unit_load.assemble(basis.boundary(end)) for end in ("inlet", "outlet"))

    def respond(k: jax.Array) -> tuple:
        # At the ends dp/dn = i k p, less 2 i k where the wave comes in.
        A = stiffness - k**2 * inertia - 1j * k * radiation
        p, info = sla.solve(A, -2j * k * inlet, sla.LDL(hermitian=False), return_info=True)
        return outlet @ p, p[: mesh.nvertices], info

    run = jax.jit(jax.vmap(respond)).lower(wavenumbers).compile()
    start = time.perf_counter()
    transmitted, pressures, info = jax.device_get(run(wavenumbers))
    print(
        f"{info.ok.sum()} of {len(wavenumbers)} solved in {time.perf_counter() - start:.2f} s, "
        f"with {basis.N} unknowns each; the largest residual is {info.residual.max():.1e}"
    )
    return transmitted, pressures


def plane_wave_loss(k: np.ndarray) -> np.ndarray:
    """The textbook's loss in dB, which ignores all variation across the chamber."""
    mismatch = (CHAMBER_WIDTH - 1 / CHAMBER_WIDTH) / 2
    return 10 * np.log10(1 + (mismatch * np.sin(k * CHAMBER_LENGTH)) ** 2)


def draw(
    mesh: skfem.MeshTri, k: np.ndarray, transmitted: np.ndarray, pressures: np.ndarray, path: Path
) -> None:
    figure = Figure(figsize=(11, 4), layout="constrained")
    layout = figure.add_gridspec(len(SHOWN_WAVENUMBERS), 2, width_ratios=[3, 2])
    loss = -20 * np.log10(abs(transmitted))
    shown = [abs(k - wanted).argmin() for wanted in SHOWN_WAVENUMBERS]
    curve = figure.add_subplot(layout[:, 0])
    curve.plot(k, loss, "o-", markevery=shown, label="finite elements")
    curve.plot(k, plane_wave_loss(k), "--", color="grey", label="plane-wave theory")
    curve.set(xlabel="wavenumber k", ylabel="dB", title="Transmission loss", ylim=(0, 25))
    curve.legend(loc="upper left")
    for row, member in enumerate(shown):
        axes = figure.add_subplot(layout[row, 1])
        amplitude = abs(pressures[member])
        levels = np.linspace(0, amplitude.max(), 13)
        axes.tricontourf(*mesh.p, mesh.t.T, amplitude, levels, cmap="magma")
        axes.set(aspect="equal", title=f"|p| at k = {k[member]:.2f}")
        axes.set_axis_off()
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=4, help="across the duct")
    parser.add_argument("--members", type=int, default=400, help="wavenumbers")
    parser.add_argument("--output", type=Path, default=Path("helmholtz_sweep.png"))
    options = parser.parse_args()
    if options.cells < 1 or options.members < 2:
        parser.error("use at least 1 cell and 2 members")
    if not options.output.parent.is_dir():
        parser.error(f"there is no folder {options.output.parent} for the picture")

    jax.config.update("jax_enable_x64", True)
    mesh = silencer_mesh(options.cells)
    wavenumbers = np.linspace(LOWEST_WAVENUMBER, HIGHEST_WAVENUMBER, options.members)
    draw(mesh, wavenumbers, *sweep(mesh, wavenumbers), options.output)
    print(f"saved {options.output}")


if __name__ == "__main__":
    main()
