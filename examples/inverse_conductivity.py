"""Recovers the conductivity inside a batch of specimens from noisy temperature readings.

Each specimen is a disc whose rim is held at zero. Heaters are switched on one at a time, and
scattered sensors read the temperature u, where -div(k grad u) = f. All specimens share the mesh,
so one step of the fit is one `jit(vmap(grad(loss)))` around `sla.solve`.
"""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import skfem
from matplotlib.figure import Figure
from scipy.spatial import Delaunay
from skfem.models import laplace
from tqdm import trange

import jax_sla as sla

HEATERS = 8
SENSOR_SHARE = 0.3
NOISE = 0.01  # of the typical reading
SMOOTHING = 3.0


def sunflower(count: int) -> np.ndarray:
    """Points spread evenly, but on no grid, over the unit disc."""
    k = np.arange(count)
    angle = k * np.pi * (3 - np.sqrt(5))
    return np.sqrt((k + 0.5) / count) * np.stack([np.cos(angle), np.sin(angle)])


def disc_mesh(nodes: int) -> skfem.MeshTri:
    """The first `nodes` points lie inside, and the rest on the rim."""
    angle = np.linspace(0, 2 * np.pi, int(3.5 * nodes**0.5), endpoint=False)
    points = np.c_[(1 - nodes**-0.5) * sunflower(nodes), np.stack([np.cos(angle), np.sin(angle)])]
    return skfem.MeshTri(points, np.ascontiguousarray(Delaunay(points.T).simplices.T))


def bumps(points: np.ndarray, centres: np.ndarray, width: float) -> np.ndarray:
    """A Gaussian around each centre, as `[points, centres]`."""
    return np.exp(-((points[:, :, None] - centres[:, None]) ** 2).sum(0) / (2 * width**2))


class Experiment:
    """Linear finite elements, with the logarithm of the conductivity given at the nodes."""

    def __init__(self, nodes: int, rng: np.random.Generator) -> None:
        self.mesh = disc_mesh(nodes)
        # Each triangle brings its own 3 x 3 entries. The pattern adds those that coincide.
        local = laplace.elemental(skfem.Basis(self.mesh, skfem.ElementTriP1()))
        row, col = local.indices
        self.pattern, self.stiffness = sla.Pattern(row, col, local.shape), local.data
        self.heat = bumps(self.mesh.p, 0.85 * sunflower(HEATERS), 0.1)
        self.sensors = rng.choice(nodes, int(SENSOR_SHARE * nodes), replace=False)

    def readings(self, log_k: jax.Array) -> jax.Array:
        """One specimen's temperatures, as `[sensors, heaters]`."""
        k = jnp.exp(log_k[self.mesh.t].mean(axis=0))
        A = sla.SparseMatrix(self.pattern, (self.stiffness.reshape(9, -1) * k).ravel())
        system = sla.constrain(A, self.heat, self.mesh.boundary_nodes())
        return sla.solve(*system, "cholesky")[self.sensors]

    def loss(self, log_k: jax.Array, measured: jax.Array) -> jax.Array:
        """The misfit in units of the noise, and a penalty on rough fields, per reading."""
        misfit = (self.readings(log_k) - measured) / (NOISE * measured.mean())
        start, end = self.mesh.facets
        roughness = jnp.sum((log_k[start] - log_k[end]) ** 2)
        return (jnp.sum(misfit**2) + SMOOTHING**2 * roughness) / measured.size


def fit(experiment: Experiment, measured: jax.Array, steps: int) -> jax.Array:
    optimiser = optax.adam(optax.cosine_decay_schedule(0.05, steps))
    losses_and_gradients = jax.vmap(jax.value_and_grad(experiment.loss))

    @jax.jit
    def step(log_k: jax.Array, state: optax.OptState) -> tuple:
        losses, gradients = losses_and_gradients(log_k, measured)
        updates, state = optimiser.update(gradients, state)
        return optax.apply_updates(log_k, updates), state, losses.mean()

    log_k = jnp.zeros((len(measured), experiment.mesh.nvertices))
    state = optimiser.init(log_k)
    for _ in (progress := trange(steps, desc="fitting", unit="step")):
        log_k, state, loss = step(log_k, state)
        progress.set_postfix(loss=f"{loss:.2f}", refresh=False)
    return log_k


def draw(mesh: skfem.MeshTri, truth: np.ndarray, estimate: np.ndarray, path: Path) -> None:
    shown, limit = min(len(truth), 6), abs(truth).max()
    figure = Figure(figsize=(1.2 + 1.9 * shown, 4), layout="constrained")
    grid = figure.subplots(2, shown, squeeze=False)
    for row, name, fields in zip(grid, ("truth", "estimate"), (truth, estimate), strict=True):
        row[0].set_ylabel(name)
        for axes, field in zip(row, fields, strict=False):
            image = axes.tripcolor(*mesh.p, mesh.t.T, field, cmap="RdBu_r", vmin=-limit, vmax=limit)
            axes.set(aspect="equal", xticks=[], yticks=[], frame_on=False)
    figure.colorbar(image, ax=grid, label="log conductivity", shrink=0.8)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--specimens", type=int, default=32)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--output", type=Path, default=Path("inverse_conductivity.png"))
    options = parser.parse_args()
    if options.specimens < 1 or options.steps < 1 or options.nodes < 20:
        parser.error("use at least 1 specimen, 1 step and 20 nodes")
    if not options.output.parent.is_dir():
        parser.error(f"there is no folder {options.output.parent} for the picture")

    rng = np.random.default_rng(0)
    experiment = Experiment(options.nodes, rng)
    inclusions = bumps(experiment.mesh.p, 0.7 * sunflower(40), 0.17).T
    chosen = rng.integers(len(inclusions), size=(options.specimens, 3))
    truth = np.array([1.2, -1.0, 0.7]) @ inclusions[chosen]
    exact = jax.jit(jax.vmap(experiment.readings))(truth)
    measured = exact + NOISE * exact.mean() * rng.standard_normal(exact.shape)

    estimate = np.asarray(fit(experiment, measured, options.steps))
    error = np.linalg.norm(estimate - truth) / np.linalg.norm(truth)
    print(f"{options.specimens} specimens, {options.nodes} unknowns and {HEATERS} heaters each")
    print(f"relative error of the log conductivity: {error:.3f}")
    draw(experiment.mesh, truth, estimate, options.output)
    print(f"saved {options.output}")


if __name__ == "__main__":
    main()
