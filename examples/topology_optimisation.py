"""Finds the stiffest cantilever that a given amount of material can make.

The beam is clamped on the left and loaded at the middle of its right edge. A cell's stiffness grows
as the cube of its density, which makes grey cells a poor buy (the SIMP model). scikit-fem computes
the cells' matrices once, and optax follows the gradient of the compliance through `sla.solve`.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import skfem
from matplotlib.figure import Figure
from skfem.models.elasticity import linear_elasticity, plane_stress
from tqdm import trange

import jax_sla as sla

LENGTH = 2  # the height is 1
VOLUME_SHARE = 0.4
POISSON_RATIO = 0.3
VOID_STIFFNESS = 1e-6  # keeps the matrix definite
SMOOTHING_LENGTH = 0.03


class Cantilever:
    """Bilinear elements on square cells. Fields on the cells are `[columns, rows]`."""

    def __init__(self, rows: int) -> None:
        x, y = np.linspace(0, LENGTH, LENGTH * rows + 1), np.linspace(0, 1, rows + 1)
        mesh = skfem.MeshQuad.init_tensor(x, y)
        basis = skfem.Basis(mesh, skfem.ElementVector(skfem.ElementQuad1()))
        # Each cell brings its own 8 x 8 entries. The pattern adds those that coincide.
        local = linear_elasticity(*plane_stress(1.0, POISSON_RATIO)).elemental(basis)
        row, col = local.indices
        self.pattern = sla.Pattern(row, col, local.shape)
        self.stiffness = local.data.reshape(-1, mesh.nelements)
        x, y = mesh.p
        self.clamped = basis.nodal_dofs[:, x == 0].ravel()
        self.load = basis.zeros()
        self.load[basis.nodal_dofs[1, (x == LENGTH) & np.isclose(y, 0.5)]] = -1

    def compliance(self, density: jax.Array) -> jax.Array:
        """The work of the load: how far its point sinks."""
        modulus = VOID_STIFFNESS + density.ravel() ** 3
        A = sla.SparseMatrix(self.pattern, (self.stiffness * modulus).ravel())
        return self.load @ sla.solve(*sla.constrain(A, self.load, self.clamped), "cholesky")


def smoother(rows: int) -> sla.Factor:
    """Solves `v - length^2 laplace(v) = u` on the cells, which keeps chequerboards out."""

    def line(cells: int) -> sla.SparseMatrix:
        slope = SMOOTHING_LENGTH * rows * sla.diags([-1.0, 1.0], [0, 1], (cells - 1, cells))
        return slope.T @ slope

    columns = LENGTH * rows
    diffusion = sla.kron(sla.eye(columns), line(rows)) + sla.kron(line(columns), sla.eye(rows))
    return sla.factor(sla.eye(columns * rows) + diffusion, "cholesky")


def fill(preference: jax.Array) -> jax.Array:
    """The densities `sigmoid(preference + level)`, at the level that uses all the material."""

    def excess(level: jax.Array) -> jax.Array:
        return jax.nn.sigmoid(preference + level).mean() - VOLUME_SHARE

    def bisect(f: Callable, level: jax.Array) -> jax.Array:
        reach = 1 + abs(preference).max()
        return jax.lax.fori_loop(0, 60, lambda i, x: x - jnp.sign(f(x)) * reach * 0.5**i, level)

    level = jax.lax.custom_root(excess, jnp.zeros(()), bisect, lambda f, y: y / f(1.0))
    return jax.nn.sigmoid(preference + level)


def optimise(rows: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """The last design, and the compliance of each one."""
    cantilever, smooth = Cantilever(rows), smoother(rows)
    # A large `eps` makes the steps follow the gradient's size, not only its sign.
    optimiser = optax.adam(0.5, eps=0.1 / rows**2)

    def loss(design: jax.Array) -> tuple[jax.Array, jax.Array]:
        density = fill(smooth.solve(design))
        return jnp.log(cantilever.compliance(density)), density

    @jax.jit
    def step(design: jax.Array, state: optax.OptState) -> tuple:
        (log_compliance, density), gradient = jax.value_and_grad(loss, has_aux=True)(design)
        updates, state = optimiser.update(gradient, state)
        return optax.apply_updates(design, updates), state, density, jnp.exp(log_compliance)

    design = jnp.zeros(LENGTH * rows**2)
    state, compliances = optimiser.init(design), []
    for _ in (progress := trange(steps, desc="optimising", unit="step")):
        design, state, density, compliance = step(design, state)
        compliances.append(float(compliance))
        progress.set_postfix(compliance=f"{compliance:.1f}", refresh=False)
    return np.reshape(density, (-1, rows)), np.array(compliances)


def draw(density: np.ndarray, compliances: np.ndarray, path: Path) -> None:
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    beam, history = figure.subplots(1, 2, width_ratios=[2, 1])
    beam.imshow(density.T, cmap="Blues", vmin=0, vmax=1, origin="lower", extent=(0, LENGTH, 0, 1))
    beam.fill_between([-0.06, 0], -0.03, 1.03, facecolor="none", hatch="///")
    beam.arrow(LENGTH + 0.03, 0.5, 0, -0.2, width=0.012, color="tab:red")
    beam.set(
        title=f"Density, with {VOLUME_SHARE:.0%} of the box filled", xlim=(-0.07, LENGTH + 0.1)
    )
    beam.set_axis_off()
    history.plot(compliances)
    history.set(xlabel="step", title="Compliance", ylim=(0, None))
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=80, help="cells from top to bottom")
    parser.add_argument("--steps", type=int, default=150)
    parser.add_argument("--output", type=Path, default=Path("topology_optimisation.png"))
    options = parser.parse_args()
    if options.rows < 2 or options.rows % 2 or options.steps < 1:
        parser.error("use an even number of rows, and at least 2 rows and 1 step")
    if not options.output.parent.is_dir():
        parser.error(f"there is no folder {options.output.parent} for the picture")

    jax.config.update("jax_enable_x64", True)
    density, compliances = optimise(options.rows, options.steps)
    print(f"{density.size} cells, with a mean density of {density.mean():.3f}")
    print(f"compliance: {compliances[0]:.1f} when spread evenly, {compliances[-1]:.1f} at the end")
    draw(density, compliances, options.output)
    print(f"saved {options.output}")


if __name__ == "__main__":
    main()
