"""Fits a Gaussian Markov random field to noisy readings, and fills the gaps between them.

The field x solves `(kappa^2 - laplace) x = white noise`, so its precision matrix Q is sparse though
its covariance is dense. The exact likelihood of the readings takes a solve and log-determinants,
and `Factor.slogdet` differentiates those without forming an inverse.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
from jax.typing import ArrayLike
from matplotlib.figure import Figure

import jax_sla as sla

READ_SHARE = 0.4
GAP_RADIUS = 0.18  # of a disc with no readings


class Parameters(NamedTuple):
    """On the unit square. Far from its edges, the first two are those of a Matern field."""

    reach: ArrayLike  # the distance at which the correlation falls to 0.14
    deviation: ArrayLike
    noise: ArrayLike  # the deviation of a reading's error


TRUTH = Parameters(reach=0.2, deviation=1.0, noise=0.3)
FIRST_GUESS = Parameters(reach=0.5, deviation=0.5, noise=1.0)


class Field:
    """Values on square cells. `readings` are such a field too, with NaN where there is none."""

    def __init__(self, side: int) -> None:
        slope = sla.diags([-1.0, 1.0], [0, 1], (side - 1, side))
        line, identity = slope.T @ slope, sla.eye(side)
        self.side = side
        self.diffusion = sla.kron(line, identity) + sla.kron(identity, line)

    def prior(self, parameters: Parameters) -> tuple[sla.SparseMatrix, sla.SparseMatrix]:
        """The precision Q, and its square root, which is sparser."""
        shift = 8 / jnp.square(parameters.reach * self.side)  # kappa^2, in cells
        scale = 1 / (parameters.deviation * jnp.sqrt(4 * jnp.pi * shift))
        root = (self.diffusion + shift * sla.eye(self.side**2)) * scale
        return root @ root, root

    def sample(self, parameters: Parameters, key: jax.Array) -> jax.Array:
        return sla.factor(self.prior(parameters)[0], "cholesky").sample(key)

    def posterior(self, Q: sla.SparseMatrix, weights: jax.Array) -> sla.Factor:
        """The precision after the readings, where `weights` are their inverse variances."""
        return sla.factor(Q + sla.diags(weights), "cholesky")

    def log_likelihood(self, parameters: Parameters, readings: jax.Array) -> jax.Array:
        """`p(y) = p(y | x) p(x) / p(x | y)` holds at any x. This takes the posterior's mean."""
        Q, root = self.prior(parameters)
        weights, y = weigh(readings, parameters)
        posterior = self.posterior(Q, weights)
        misfit = weights @ (y * (y - posterior.solve(weights * y)))
        log_ratio = posterior.slogdet()[1] - 2 * sla.factor(root, "cholesky").slogdet()[1]
        log_noise = jnp.isfinite(readings).sum() * jnp.log(2 * jnp.pi * parameters.noise**2)
        return -(misfit + log_ratio + log_noise) / 2

    def predict(self, parameters: Parameters, readings: jax.Array, key: jax.Array) -> tuple:
        """Given the readings: the mean, the deviation of each cell, and one plausible field."""
        weights, y = weigh(readings, parameters)
        posterior = self.posterior(self.prior(parameters)[0], weights)
        mean = posterior.solve(weights * y)
        return mean, jnp.sqrt(posterior.inverse_diagonal()), mean + posterior.sample(key)


def weigh(readings: jax.Array, parameters: Parameters) -> tuple[jax.Array, jax.Array]:
    """Each cell's weight and reading, both 0 where it has none."""
    return jnp.isfinite(readings) / jnp.square(parameters.noise), jnp.nan_to_num(readings)


def read(truth: jax.Array, side: int, rng: np.random.Generator) -> np.ndarray:
    x, y = (np.indices((side, side)).reshape(2, -1) + 0.5) / side
    is_read = (rng.random(side**2) < READ_SHARE) & (np.hypot(x - 0.6, y - 0.6) > GAP_RADIUS)
    return np.where(is_read, truth + TRUTH.noise * rng.standard_normal(side**2), np.nan)


def fit(field: Field, readings: np.ndarray) -> Parameters:
    @jax.jit
    @jax.value_and_grad
    def loss(logarithms: jax.Array, readings: jax.Array) -> jax.Array:
        return -field.log_likelihood(Parameters(*jnp.exp(logarithms)), readings) / readings.size

    start = np.log(np.array(FIRST_GUESS))
    result = scipy.optimize.minimize(loss, start, (readings,), jac=True, method="BFGS", tol=1e-7)
    print(f"{result.nfev} evaluations with gradients. {result.message}")
    print(f"log-likelihood: {-result.fun * readings.size:.6f}")
    return Parameters(*np.exp(result.x))


def draw(side: int, fields: dict[str, ArrayLike], path: Path) -> None:
    figure = Figure(figsize=(11, 3), layout="constrained")
    panels, limit = figure.subplots(1, len(fields)), np.abs(fields["Truth"]).max()
    for axes, (title, values) in zip(panels, fields.items(), strict=True):
        signed = {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit}
        style = {"cmap": "viridis", "vmin": 0} if title == "Posterior deviation" else signed
        image = axes.imshow(np.reshape(values, (side, side)), interpolation="nearest", **style)
        axes.set(title=title, xticks=[], yticks=[], facecolor="0.6")
        figure.colorbar(image, location="bottom", shrink=0.8)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=128, help="cells along an edge")
    parser.add_argument("--output", type=Path, default=Path("random_field.png"))
    options = parser.parse_args()
    if options.side < 16:
        parser.error("--side must be at least 16, or the grid cannot resolve the field")
    if not options.output.parent.is_dir():
        parser.error(f"there is no folder {options.output.parent} for the picture")

    jax.config.update("jax_enable_x64", True)
    rng = np.random.default_rng(0)
    field = Field(options.side)
    truth = field.sample(TRUTH, jax.random.key(0))
    readings = read(truth, options.side, rng)
    print(f"{truth.size} cells, {np.isfinite(readings).sum()} of them read")
    estimate = fit(field, readings)
    for name, fitted, true in zip(Parameters._fields, estimate, TRUTH, strict=True):
        print(f"{name:>9}: {fitted:.6f} fitted, {true} true")
    mean, deviation, sample = jax.jit(field.predict)(estimate, readings, jax.random.key(1))
    fields: dict[str, ArrayLike] = {
        "Truth": truth,
        "Readings": readings,
        "Posterior mean": mean,
        "Posterior deviation": deviation,
        "Posterior sample": sample,
    }
    draw(options.side, fields, options.output)
    print(f"saved {options.output}")


if __name__ == "__main__":
    main()
