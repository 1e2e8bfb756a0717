"""Shapes a plate of given weight to raise its lowest frequency.

The plate is held at its centre, and its thickness is free. As the lowest mode stiffens it meets the
next ones, and the lowest frequency has a kink there. So the objective is a smooth minimum, which
treats the modes alike and keeps its gradient where they cross.
"""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import skfem
from matplotlib.figure import Figure
from skfem.helpers import dd, ddot, trace
from skfem.models import mass
from tqdm import trange

import jax_sla as sla

LENGTH = 1.5  # the width is 1
POISSON_RATIO = 0.3
HUB_RADIUS = 0.1
THINNEST = 0.3  # the mean thickness is 1
MODES = 4
SHARPNESS = 60  # of the smooth minimum


@skfem.BilinearForm
def bending(u: skfem.DiscreteField, v: skfem.DiscreteField, _: dict) -> np.ndarray:
    twist, spread = ddot(dd(u), dd(v)), trace(dd(u)) * trace(dd(v))
    return ((1 - POISSON_RATIO) * twist + POISSON_RATIO * spread) / (12 * (1 - POISSON_RATIO**2))


class Plate:
    """Kirchhoff's plate on Morley's triangles, each with a thickness of its own."""

    def __init__(self, refinements: int) -> None:
        square = skfem.MeshTri.init_symmetric().refined(refinements)
        self.mesh = square.translated((-0.5, -0.5)).scaled((LENGTH, 1))
        self.basis = skfem.Basis(self.mesh, skfem.ElementTriMorley())
        self.stiffness, self.mass = (form.elemental(self.basis) for form in (bending, mass))
        row, col = self.stiffness.indices
        self.pattern = sla.Pattern(row, col, self.stiffness.shape)
        is_held = np.linalg.norm(self.basis.doflocs, axis=0) <= HUB_RADIUS
        self.free = np.flatnonzero(~is_held)

    def matrix(self, local: np.ndarray, weights: jax.Array) -> sla.SparseMatrix:
        values = local.reshape(-1, len(weights)) * weights
        return sla.SparseMatrix(self.pattern, values.ravel())[self.free][:, self.free]

    def modes(self, thickness: jax.Array, guess: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The angular frequencies, and the shapes."""
        K = self.matrix(self.stiffness.data, thickness**3)
        M = self.matrix(self.mass.data, thickness)
        squares, shapes = sla.eigsh(K, MODES, M, which="SA", v0=guess, on_failure="raise")
        return jnp.sqrt(squares), shapes


def thickness_of(design: jax.Array, centres: np.ndarray) -> jax.Array:
    """A smooth, symmetric field with a mean of 1, from the weights of cosines."""
    x, y = (np.cos(np.pi * np.outer(np.arange(len(design)), side)) for side in centres)
    preference = jnp.einsum("ij,it,jt->t", design, x, y)
    return THINNEST + (1 - THINNEST) * len(preference) * jax.nn.softmax(preference)


def optimise(plate: Plate, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """The last thickness, and the frequencies of each design."""
    centres = 2 * abs(plate.mesh.p[:, plate.mesh.t].mean(1)) / [[LENGTH], [1]]
    optimiser = optax.adam(optax.cosine_decay_schedule(0.04, steps))

    def loss(design: jax.Array, guess: jax.Array) -> tuple[jax.Array, tuple]:
        thickness = thickness_of(design, centres)
        frequencies, shapes = plate.modes(thickness, guess)
        smooth_minimum = -jax.nn.logsumexp(-SHARPNESS * jnp.log(frequencies)) / SHARPNESS
        return -smooth_minimum, (thickness, frequencies, shapes)

    @jax.jit
    def step(design: jax.Array, state: optax.OptState, shapes: jax.Array) -> tuple:
        gradient, found = jax.grad(loss, has_aux=True)(design, shapes)
        updates, state = optimiser.update(gradient, state)
        return optax.apply_updates(design, updates), state, *found

    design, shapes = jnp.zeros((5, 5)), jnp.zeros((len(plate.free), MODES))
    state, history = optimiser.init(design), []
    for _ in trange(steps, desc="optimising", unit="step"):
        design, state, thickness, frequencies, shapes = step(design, state, shapes)
        history.append(np.asarray(frequencies))
    return np.asarray(thickness), np.array(history)


def draw(plate: Plate, thickness: np.ndarray, history: np.ndarray, path: Path) -> None:
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    shape, curves = figure.subplots(1, 2, width_ratios=[3, 2])
    figure.colorbar(shape.tripcolor(*plate.mesh.p, plate.mesh.t.T, thickness, cmap="Blues"))
    shape.set(title="Thickness", aspect="equal", xticks=[], yticks=[])
    curves.plot(history)
    curves.set(xlabel="step", title=f"The {MODES} lowest frequencies", ylim=(0, None))
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--refinements", type=int, default=5, help="each quarters the triangles")
    parser.add_argument("--steps", type=int, default=120)
    parser.add_argument("--output", type=Path, default=Path("vibrating_plate.png"))
    options = parser.parse_args()
    if options.refinements < 3 or options.steps < 1:
        parser.error("use at least 3 refinements and 1 step")
    if not options.output.parent.is_dir():
        parser.error(f"there is no folder {options.output.parent} for the picture")

    jax.config.update("jax_enable_x64", True)
    plate = Plate(options.refinements)
    thickness, history = optimise(plate, options.steps)
    print(f"frequencies: {history[0].round(2)} when even, {history[-1].round(2)} at the end")
    draw(plate, thickness, history, options.output)
    print(f"saved {options.output}")


if __name__ == "__main__":
    main()
