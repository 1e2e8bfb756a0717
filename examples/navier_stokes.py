"""Sweeps the Reynolds number of a steady flow past a cylinder, and differentiates the drag.

The velocity u and the pressure p obey

    -nu laplace(u) + u . grad(u) + grad(p) = 0        div(u) = 0

They are discretised by Taylor-Hood elements, which are quadratic in u and linear in p. Newton's
method starts from the Stokes flow, and finds the pattern of its Jacobian by itself.

The channel is Schafer and Turek's, whose drag coefficient at Re = 20 is 5.5795.
"""

import argparse
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import skfem
from matplotlib.figure import Figure
from scipy.spatial import Delaunay
from skfem.models import laplace

import jax_sla as sla

LENGTH, HEIGHT, MEAN_SPEED = 2.2, 0.41, 0.2
CENTRE, RADIUS = 0.2 + 0.2j, 0.05
Flow = tuple[jax.Array, jax.Array]  # u as [2, nodes], and p


def channel_mesh(segments: int) -> skfem.MeshTri:
    """Rings of points around the cylinder, inside a grid that widens downstream."""
    angle = 2 * np.pi / segments
    ring, turn = np.indices((round(1.1 / angle) + 1, segments))
    rings = CENTRE + RADIUS * np.exp(angle * (ring + 1j * (turn + ring / 2)))
    x = LENGTH * np.sinh(np.linspace(0, 2, round(1.1 * segments))) / np.sinh(2)
    grid = np.add.outer(x, 1j * np.linspace(0, HEIGHT, round(0.4 * segments)))
    points = np.r_[rings.ravel(), grid[abs(grid - CENTRE) > 3 * RADIUS * (1 + angle)]]
    corners = np.c_[points.real, points.imag]
    triangles = Delaunay(corners).simplices
    triangles = triangles[abs(points[triangles].mean(axis=1) - CENTRE) > RADIUS]
    return skfem.MeshTri(corners.T.copy(), triangles.T.copy())


class Channel:
    def __init__(self, mesh: skfem.MeshTri) -> None:
        basis = skfem.Basis(mesh, skfem.ElementTriP2(), intorder=5)
        pressure_basis = basis.with_element(skfem.ElementTriP1())
        self.diffusion = sla.kron(sla.eye(2), laplace.assemble(basis))
        slopes = [skfem.BilinearForm(lambda u, q, _, k=k: u.grad[k] * q) for k in range(2)]
        self.divergence = sla.bmat([[form.assemble(basis, pressure_basis) for form in slopes]])

        # The shape functions and their gradients, at each triangle's quadrature points.
        self.shapes = np.array([field for (field,) in basis.basis])
        self.gradients = np.array([field.grad for (field,) in basis.basis])
        self.weights, self.nodes = basis.dx, basis.element_dofs

        # The velocity is given on all of the boundary but the outlet.
        x, y = basis.doflocs
        walls = mesh.facets_satisfying(lambda p: p[0] < LENGTH - 1e-9, boundaries_only=True)
        self.is_given = np.isin(np.arange(basis.N), basis.get_dofs(walls))
        self.on_cylinder = self.is_given & (abs(x + 1j * y - CENTRE) < 2 * RADIUS)
        self.inflow = np.outer([1, 0], (x == 0) * 6 * MEAN_SPEED * y * (HEIGHT - y) / HEIGHT**2)

    def stokes(self, nu: jax.Array) -> Flow:
        A = sla.bmat([[nu * self.diffusion, -self.divergence.T], [-self.divergence, None]])
        given = np.flatnonzero([self.is_given, self.is_given])
        system = sla.constrain(A, np.zeros(A.shape[0]), given, self.inflow.ravel()[given])
        u, p = jnp.split(sla.solve(*system, "ldl"), [self.inflow.size])
        return u.reshape(2, -1), p

    def forces(self, flow: Flow, nu: jax.Array) -> jax.Array:
        """What it takes to hold each node. It is zero where the velocity is free."""
        u, p = flow
        local = u[:, self.nodes]
        velocity = jnp.einsum("cie,ieq->ceq", local, self.shapes)
        gradient = jnp.einsum("cie,ideq->cdeq", local, self.gradients)
        inertia = jnp.einsum(
            "ceq,ieq->cie", (gradient * velocity).sum(1), self.shapes * self.weights
        )
        stress = nu * (self.diffusion @ u.ravel()) - p @ self.divergence
        return stress.reshape(u.shape).at[:, self.nodes].add(inertia)

    def residual(self, flow: Flow, nu: jax.Array) -> Flow:
        u, _ = flow
        momentum = jnp.where(self.is_given, u - self.inflow, self.forces(flow, nu))
        return momentum, self.divergence @ u.ravel()

    def drag(self, reynolds: jax.Array) -> tuple[jax.Array, tuple[Flow, sla.SolveInfo]]:
        """The drag coefficient, and the flow with the report on it."""
        nu = MEAN_SPEED * 2 * RADIUS / reynolds
        flow, info = sla.nonlinear_solve(self.residual, self.stokes(nu), nu, return_info=True)
        force = -self.forces(flow, nu)[0, self.on_cylinder].sum()
        return force / (MEAN_SPEED**2 * RADIUS), (flow, info)


def draw(
    mesh: skfem.MeshTri,
    reynolds: np.ndarray,
    drags: np.ndarray,
    slopes: np.ndarray,
    u: np.ndarray,
    path: Path,
) -> None:
    figure = Figure(figsize=(11, 4), layout="constrained")
    layout = figure.add_gridspec(2, 2, width_ratios=[3, 2])
    speeds = np.linalg.norm(u[:, :, : mesh.nvertices], axis=1)
    for row, member in enumerate([0, -1]):
        axes = figure.add_subplot(layout[row, 0])
        axes.tricontourf(*mesh.p, mesh.t.T, speeds[member], np.linspace(0, speeds.max(), 17))
        axes.set(aspect="equal", xlim=(0, 1.5), title=f"Speed at Re = {reynolds[member]:.0f}")
        axes.set_axis_off()
    curve, steps = figure.add_subplot(layout[:, 1]), np.outer([-1, 1], 0.08 * reynolds)
    tangents = curve.plot(reynolds + steps, drags + slopes * steps, color="tab:orange")
    points = curve.plot(reynolds, drags, "o", markersize=4)
    curve.legend([points[0], tangents[0]], ["drag coefficient", "its gradient"])
    curve.set(xlabel="Reynolds number", ylim=(0, None))
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--segments", type=int, default=48, help="edges around the cylinder")
    parser.add_argument("--reynolds", type=float, nargs="+", default=np.arange(5.0, 45, 5))
    parser.add_argument("--output", type=Path, default=Path("navier_stokes.png"))
    options = parser.parse_args()
    if options.segments < 24 or min(options.reynolds) <= 0:
        parser.error("use at least 24 segments, and positive Reynolds numbers")
    if not options.output.parent.is_dir():
        parser.error(f"there is no folder {options.output.parent} for the picture")

    jax.config.update("jax_enable_x64", True)
    mesh, reynolds = channel_mesh(options.segments), np.array(options.reynolds)
    sweep = jax.vmap(jax.value_and_grad(Channel(mesh).drag, has_aux=True))
    run = jax.jit(sweep).lower(reynolds).compile()
    start = time.perf_counter()
    (drags, ((u, p), info)), slopes = jax.device_get(run(reynolds))
    print(
        f"{info.ok.sum()} of {len(reynolds)} solved, with gradients, in "
        f"{time.perf_counter() - start:.1f} s; {u[0].size + p[0].size} unknowns each"
    )
    for row in zip(reynolds, info.iterations, drags, slopes, strict=True):
        print("Re {:4g}: {} Newton steps, drag coefficient {:7.4f}, slope {:7.4f}".format(*row))
    draw(mesh, reynolds, drags, slopes, u, options.output)
    print(f"saved {options.output}")


if __name__ == "__main__":
    main()
