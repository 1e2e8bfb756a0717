"""Finds where better conductivity would cool a hot spot, in a cube that no one process holds.

Heat flows by `-div(k grad u) = source` to cold walls, past a plate that conducts badly. Each
process builds its own slab of the grid. One more solve gives the derivative of the hot spot's
temperature in the conductivity of every cell.

`processes.py` says how to run it on several hosts.
"""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import processes
from matplotlib.figure import Figure

import jax_sla as sla


def laplacian(side: int, mesh: jax.sharding.Mesh) -> sla.DistributedMatrix:
    """The seven-point stencil, from the entries of this process's rows."""
    n = side**3
    cells = np.array(sla.local_rows(n, mesh, "rows"))
    row, col = [cells], [cells]
    for stride in (1, side, side**2):
        lower, upper = cells[cells // stride % side > 0], cells[cells // stride % side < side - 1]
        row += [lower, upper]
        col += [lower - stride, upper + stride]
    rows, columns = np.concatenate(row), np.concatenate(col)
    values = np.where(rows == columns, 6.0, -1.0) * (side + 1) ** 2
    return sla.distribute_local(rows, columns, values, (n, n), mesh, "rows")


def fields(side: int, mesh: jax.sharding.Mesh) -> list[jax.Array]:
    """The logarithm of the conductivity, and the source."""
    cells = sla.local_rows(side**3, mesh, "rows")
    x, y, z = (np.array(np.unravel_index(cells, (side,) * 3)) + 1) / (side + 1)
    is_plate = (abs(x - 0.55) < 0.05) & (abs(y - 0.6) < 0.25) & (abs(z - 0.5) < 0.3)
    source = np.exp(-((x - 0.35) ** 2 + (y - 0.5) ** 2 + (z - 0.5) ** 2) / 0.01)
    sharding = jax.NamedSharding(mesh, jax.P("rows"))
    return [jax.make_array_from_process_local_data(sharding, f) for f in (-3.0 * is_plate, source)]


def conduction(unit: sla.DistributedMatrix, k: jax.Array) -> sla.DistributedMatrix:
    """A face between two cells conducts by their harmonic mean, and one at a wall by its cell's."""
    (here, there), is_diagonal, ones = unit.at_entries(k), unit.row == unit.col, jnp.ones_like(k)
    faces = jnp.where(is_diagonal, 0, unit.values * 2 * here * there / (here + there))
    diagonal = k * (unit @ ones) - unit.with_values(faces) @ ones
    return unit.with_values(jnp.where(is_diagonal, unit.at_entries(diagonal)[0], faces))


def hot_spot(log_k: jax.Array, unit: sla.DistributedMatrix, source: jax.Array) -> tuple:
    """The mean temperature of the source, and then the whole field and the solver's steps."""
    A, method = conduction(unit, jnp.exp(log_k)), sla.CG(rtol=1e-10, preconditioner="amg")
    u, info = sla.solve(A, source, method, on_failure="raise", return_info=True)
    return (u * source).sum() / source.sum(), (u, info.iterations)


def draw(planes: dict[str, np.ndarray], path: Path) -> None:
    figure = Figure(figsize=(10, 3), layout="constrained")
    for axes, (name, plane) in zip(figure.subplots(1, len(planes)), planes.items(), strict=True):
        figure.colorbar(axes.imshow(plane.T, cmap="magma", origin="lower"), ax=axes)
        axes.set(title=name, xticks=[], yticks=[])
        for process in range(1, jax.process_count()):
            axes.axvline(process * len(plane) / jax.process_count() - 0.5, color="cyan", ls=":")
    figure.savefig(path, dpi=100)


def run(side: int, output: Path) -> None:
    """Every process runs this, and it is the same for any number of them."""
    mesh = jax.make_mesh((jax.device_count(),), ("rows",))
    jax.set_mesh(mesh)
    unit, (log_k, source) = laplacian(side, mesh), fields(side, mesh)
    held = len(sla.local_rows(side**3, mesh, "rows"))
    processes.report(f"process 0 of {jax.process_count()} holds {held} of {side**3} rows")

    with_slope = jax.jit(jax.value_and_grad(hot_spot, has_aux=True))
    (heat, (u, steps)), slope = with_slope(log_k, unit, source)
    processes.report(f"hot spot {heat:.12e}, after {steps} steps")
    change = -1e-4 * slope / abs(slope).max()
    gain = heat - with_slope(log_k + change, unit, source)[0][0]
    predicted = -(slope * change).sum()
    processes.report(f"a small step cools it by {gain:.6e}; the gradient says {predicted:.6e}")

    @jax.jit
    def middle_plane(field: jax.Array) -> jax.Array:
        return jax.sharding.reshard(field.reshape(side, side, side)[:, :, side // 2], jax.P())

    shown = {"conductivity": jnp.exp(log_k), "temperature": u, "gain from conductivity": -slope}
    planes = {name: np.asarray(middle_plane(field)) for name, field in shown.items()}
    if jax.process_index() == 0:
        draw(planes, output)
    processes.report(f"saved {output}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=64, help="cells along an edge")
    parser.add_argument("--output", type=Path, default=Path("distributed_heat.png"))
    processes.add_options(parser)
    options = parser.parse_args()
    if options.side < 4:
        parser.error("--side must be at least 4")
    if not options.output.parent.is_dir():
        parser.error(f"there is no folder {options.output.parent} for the picture")
    processes.join(parser, options, "side")
    run(options.side, options.output)


if __name__ == "__main__":
    main()
