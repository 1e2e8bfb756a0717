"""Fits the parameters of a stiff reaction-diffusion system to one noisy picture of its pattern.

The Brusselator, on a square with closed walls, is

    du/dt =   laplace(u) + a - (b + 1) u + u^2 v
    dv/dt = d laplace(v) + b u - u^2 v

diffrax integrates it implicitly, with `SparseSolver` for every linear system, and L-BFGS follows
the gradient in a, b and d. `--compare` instead times a few steps beside diffrax's dense solver.
"""

import argparse
import functools
import time
from pathlib import Path
from typing import Any

import diffrax
import jax
import jax.numpy as jnp
import lineax as lx
import numpy as np
import scipy.optimize
from matplotlib.figure import Figure

import jax_sla as sla
from jax_sla.interop.lineax import SparseSolver

WIDTH, DURATION, FIRST_STEP = 16.0, 2.0, 0.01
MAX_STEPS, COMPARED_STEPS = 200, 2
TRUTH, GUESS = np.array([3.0, 7.0, 8.0]), np.array([2.5, 5.0, 5.0])
NOISE = 0.02
TOLERANCES: dict[str, Any] = {"rtol": 1e-3, "atol": 1e-3}


def brusselator(_: Any, y: jax.Array, parameters: jax.Array) -> jax.Array:
    """The rate of `y[2, side, side]`, which holds u and v."""
    (u, v), (a, b, d) = y, parameters
    z = jnp.pad(y, ((0, 0), (1, 1), (1, 1)), mode="edge")
    around = z[:, :-2, 1:-1] + z[:, 2:, 1:-1] + z[:, 1:-1, :-2] + z[:, 1:-1, 2:]
    laplace = (around - 4 * y) * (len(u) / WIDTH) ** 2
    conversion = u**2 * v - b * u
    return jnp.stack([laplace[0] + a - u + conversion, d * laplace[1] - conversion])


def couplings(side: int) -> sla.Pattern:
    """The pattern of the rate's Jacobian, found once for all the stages and their derivatives."""
    return sla.jacobian_pattern(
        lambda y: brusselator(0, y, jnp.array(GUESS)), np.ones((2, side, side))
    )


def simulate(side: int, parameters: jax.Array, **stepping: Any) -> jax.Array:
    """The last u, from a start with some ripples."""
    x, y = np.meshgrid(*2 * [np.pi * (np.arange(side) + 0.5) / side])
    ripples = np.cos(4 * x) * np.cos(3 * y) + 0.7 * np.cos(5 * y) * np.cos(x)
    start = jnp.stack([3 + 0.5 * ripples, np.full_like(x, 2.3)])
    term: Any = diffrax.ODETerm(brusselator)
    solution = diffrax.diffeqsolve(
        term, t0=0, dt0=FIRST_STEP, y0=start, args=parameters, max_steps=MAX_STEPS, **stepping
    )
    return solution.ys[0, 0]


class SparseGradientKvaerno3(diffrax.Kvaerno3):
    """Kvaerno3, but its derivative uses the root finder's linear solver too, not a dense LU.

    It takes the step without derivatives. Each stage then gets its own from the equation that it
    solves, `k_i = h f(t + c_i h, y + sum_j a_ij k_j)`. The state must be one array.
    """

    def step(  # type: ignore[override]
        self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any, solver_state: Any, made_jump: Any
    ) -> Any:
        frozen = jax.lax.stop_gradient((t0, t1, y0, args, solver_state))
        _, error, found, solver_state, result = super().step(terms, *frozen, made_jump)
        tableau: Any = self.tableau
        butcher = np.diag(tableau.a_diagonal)
        butcher[np.tril_indices_from(butcher, -1)] = np.concatenate(tableau.a_lower)
        a, c = jnp.array(butcher), jnp.r_[0, tableau.c]
        root_finder: Any = self.root_finder

        def solve(linear: Any, b: jax.Array) -> jax.Array:
            operator = lx.FunctionLinearOperator(linear, jax.eval_shape(lambda: b))
            return lx.linear_solve(operator, b, root_finder.linear_solver).value

        def attach_derivative(i: jax.Array, k: jax.Array) -> jax.Array:
            def residual(stage: jax.Array) -> jax.Array:
                y = y0 + jnp.tensordot(a[i], k.at[i].set(stage), 1)
                return stage - terms.vf_prod(t0 + c[i] * (t1 - t0), y, args, terms.contr(t0, t1))

            return k.at[i].set(jax.lax.custom_root(residual, k[i], lambda _, root: root, solve))

        k = jax.lax.fori_loop(0, len(c), attach_derivative, found["k"])
        y1 = y0 + jnp.tensordot(tableau.b_sol, k, 1)
        return y1, error, {"y0": y0, "y1": y1, "k": k}, solver_state, result


def fit(side: int, path: Path) -> None:
    root_finder = diffrax.VeryChord(**TOLERANCES, linear_solver=SparseSolver(couplings(side)))
    stepping = {
        "t1": DURATION,
        "solver": SparseGradientKvaerno3(root_finder=root_finder),
        "stepsize_controller": diffrax.PIDController(**TOLERANCES),
        "adjoint": diffrax.RecursiveCheckpointAdjoint(MAX_STEPS),  # a state is small: keep each
    }

    @jax.jit
    @functools.partial(jax.value_and_grad, has_aux=True)
    def misfit(logarithms: jax.Array, measured: Any) -> tuple[jax.Array, jax.Array]:
        u = simulate(side, jnp.exp(logarithms), **stepping)
        return jnp.mean((u - measured) ** 2), u

    def picture(parameters: np.ndarray) -> np.ndarray:
        return np.asarray(misfit(np.log(parameters), np.zeros((side, side)))[0][1])

    def loss_and_gradient(logarithms: np.ndarray) -> tuple[float, np.ndarray]:
        (loss, _), gradient = misfit(logarithms, measured)
        return float(loss), np.asarray(gradient)

    measured = picture(TRUTH) + NOISE * np.random.default_rng(0).standard_normal((side, side))
    bounds = np.log(np.outer(GUESS, [0.8, 1.8]))
    best = scipy.optimize.minimize(
        loss_and_gradient, np.log(GUESS), jac=True, bounds=bounds, method="L-BFGS-B", tol=1e-6
    )
    fitted = np.exp(best.x)
    print(f"{2 * side**2} unknowns, {best.nfev} gradients")
    print(f"a, b, d: {fitted.round(2)} fitted, {TRUTH} true")
    print(f"largest relative error: {abs(fitted / TRUTH - 1).max():.4f}")
    draw({"first guess": picture(GUESS), "fitted": picture(fitted), "measured": measured}, path)
    print(f"saved {path}")


def draw(pictures: dict[str, np.ndarray], path: Path) -> None:
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    row, highest = figure.subplots(1, len(pictures)), pictures["measured"].max()
    for axes, (name, u) in zip(row, pictures.items(), strict=True):
        image = axes.imshow(u, "magma", interpolation="bicubic", origin="lower", clim=(0, highest))
        axes.set(title=name, xticks=[], yticks=[])
    figure.colorbar(image, ax=row, label="u")
    figure.savefig(path, dpi=110)


def compare(side: int) -> None:
    """Times the same steps of diffrax's own Kvaerno3, once each and without compilation."""

    def timed(name: str, **options: Any) -> tuple[float, jax.Array]:
        solver = diffrax.Kvaerno3(root_finder=diffrax.VeryChord(**TOLERANCES, **options))
        steps = functools.partial(simulate, side, solver=solver, t1=COMPARED_STEPS * FIRST_STEP)
        run = jax.jit(steps).lower(TRUTH).compile()
        start = time.perf_counter()
        u = run(TRUTH).block_until_ready()
        print(f"{name:>6}: {(seconds := time.perf_counter() - start):.3f} s")
        return seconds, u

    print(f"{2 * side**2} unknowns, {COMPARED_STEPS} steps")
    sparse_time, sparse = timed("sparse", linear_solver=SparseSolver(couplings(side)))
    dense_time, dense = timed("dense")
    print(f"{dense_time / sparse_time:.0f} times faster")
    print(f"largest difference: {abs(sparse - dense).max():.1e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=20, help="cells along an edge")
    parser.add_argument("--compare", action="store_true", help="time the two solvers, and fit none")
    parser.add_argument("--output", type=Path, default=Path("reaction_diffusion.png"))
    options = parser.parse_args()
    if options.side < 8:
        parser.error("--side must be at least 8")
    if not options.output.parent.is_dir():
        parser.error(f"there is no folder {options.output.parent} for the picture")
    jax.config.update("jax_enable_x64", True)
    if options.compare:
        compare(options.side)
    else:
        fit(options.side, options.output)


if __name__ == "__main__":
    main()
