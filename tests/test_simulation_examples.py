"""Examples that run at a small size in this process, so that what they draw can be checked."""

import re
import sys
from unittest import mock

import diffrax
import jax
import numpy as np
import optimistix as optx
import pytest
import scipy.fft
import scipy.linalg
import scipy.optimize
import scipy.stats
import skfem
from matplotlib.image import imread
from skfem.helpers import ddot, sym_grad, trace

from examples import (
    helmholtz_sweep,
    navier_stokes,
    random_field,
    reaction_diffusion,
    topology_optimisation,
    vibrating_plate,
)
from jax_sla.interop.lineax import SparseSolver


def run_main(example, *options):
    with mock.patch.object(sys, "argv", ["", *map(str, options)]):
        example.main()


@pytest.fixture
def drawn_by(tmp_path):
    """Runs an example, and gives the arguments of its `draw`, less the path."""

    def run(example, *options):
        picture = tmp_path / "picture.png"
        with mock.patch.object(example, "draw", wraps=example.draw) as draw:
            run_main(example, *options, "--output", picture)
        assert imread(picture)[..., :3].std() > 0
        return draw.call_args.args[:-1]

    return run


def cantilever_compliance(density):
    """Assembled anew with the modulus as a function of position, and solved by SciPy."""
    columns, rows = density.shape
    mesh = skfem.MeshQuad.init_tensor(np.arange(columns + 1.0), np.arange(rows + 1.0))
    basis = skfem.Basis(mesh, skfem.ElementVector(skfem.ElementQuad1()))

    @skfem.BilinearForm
    def plane_stress(u, v, w):
        modulus = topology_optimisation.VOID_STIFFNESS + density[*np.array(w.x, int)] ** 3
        nu, e, f = topology_optimisation.POISSON_RATIO, sym_grad(u), sym_grad(v)
        return modulus * ((1 - nu) * ddot(e, f) + nu * trace(e) * trace(f)) / (1 - nu**2)

    load = basis.zeros()
    x, y = mesh.p
    load[basis.nodal_dofs[1, (x == columns) & (y == rows / 2)]] = 1
    clamped = basis.nodal_dofs[:, x == 0].ravel()
    return load @ skfem.solve(*skfem.condense(plane_stress.assemble(basis), load, D=clamped))


def test_topology_optimisation_beats_a_plain_beam(drawn_by):
    density, compliances = drawn_by(topology_optimisation, "--rows", 20, "--steps", 100)
    assert density.mean() == pytest.approx(topology_optimisation.VOLUME_SHARE, rel=1e-12)
    assert compliances[-1] == pytest.approx(cantilever_compliance(density), rel=1e-8)
    np.testing.assert_allclose(density, density[:, ::-1], atol=1e-6)
    # The same material as a bar along the axis, and as two flanges joined by a grey web.
    bar, flanges = np.zeros_like(density), np.full_like(density, 0.25)
    bar[:, 6:14] = flanges[:, :2] = flanges[:, -2:] = 1
    assert compliances[-1] < 0.5 * min(map(cantilever_compliance, (bar, flanges)))


def test_a_plate_is_stiffened_until_its_lowest_modes_meet(drawn_by):
    plate, thickness, history = drawn_by(vibrating_plate, "--refinements", 3, "--steps", 80)
    assert thickness.mean() == pytest.approx(1)
    assert history[-1, 0] > 3 * history[0, 0]
    assert history[0, 2] > 1.3 * history[0, 0]
    assert history[-1, 1] < 1.03 * history[-1, 0]

    def assembled(form, weights):
        weighted = skfem.BilinearForm(lambda u, v, w: weights[:, None] * form.form(u, v, w))
        return weighted.assemble(plate.basis).toarray()[np.ix_(plate.free, plate.free)]

    K = assembled(vibrating_plate.bending, thickness**3)
    squares = scipy.linalg.eigvalsh(K, assembled(vibrating_plate.mass, thickness))
    np.testing.assert_allclose(history[-1] ** 2, squares[:4], rtol=1e-7)


def transmitted_by_mode_matching(k, modes=12):
    """Expands the pressure in the cross modes of the duct and of the chamber."""
    length, width = helmholtz_sweep.CHAMBER_LENGTH, helmholtz_sweep.CHAMBER_WIDTH
    y, weights = np.polynomial.legendre.leggauss(8 * modes)

    def cross_modes(count, width):
        across = np.pi * np.arange(count) / width
        shapes = (
            np.cos(np.outer(across, (y + 1) / 2)) * np.sqrt((1 + (across > 0)) / width)[:, None]
        )
        return shapes, np.sqrt(k**2 - across**2 + 0j)

    (duct, alpha), (chamber, beta) = cross_modes(modes, 1), cross_modes(width * modes, width)
    overlap = duct * weights / 2 @ chamber.T

    def reflected(pressure_per_slope):
        """At the mouth p = 1 + r and dp/dx = i alpha (1 - r), where 1 is the plane wave."""
        impedance, one = overlap * pressure_per_slope @ overlap.T * 1j * alpha, np.eye(modes)
        return np.linalg.solve(impedance + one, impedance - one)[0, 0]

    # The wave is the mean of a part that is even in x, and one that is odd.
    tangent = np.tan(beta * length / 2)
    even, odd = reflected(1 / (beta * tangent)), reflected(-tangent / beta)
    return (even - odd) / 2 * np.exp(2j * k * helmholtz_sweep.DUCT_LENGTH)


def test_helmholtz_sweep_agrees_with_mode_matching(drawn_by, capsys):
    _, wavenumbers, transmitted, _ = drawn_by(helmholtz_sweep, "--members", 12)
    assert "12 of 12 solved" in capsys.readouterr().out
    expected = [transmitted_by_mode_matching(k) for k in wavenumbers]
    # The mesh's error, which comes from the chamber's sharp corners.
    np.testing.assert_allclose(transmitted, expected, rtol=0, atol=0.01)


def test_navier_stokes_has_the_drag_of_the_benchmark_and_its_slope(drawn_by, capsys):
    _, _, drags, slopes, _ = drawn_by(
        navier_stokes, "--segments", 32, "--reynolds", 19.99, 20, 20.01
    )
    assert "3 of 3 solved" in capsys.readouterr().out
    assert drags[1] == pytest.approx(5.5795, rel=0.01)  # the cylinder is a polygon
    assert slopes[1] == pytest.approx((drags[2] - drags[0]) / 0.02, rel=1e-6)


def field_covariance(side, reach, deviation):
    """Dense, from the cosine modes of the grid and the spectrum of a Matern field."""
    cosines = scipy.fft.dct(np.eye(side), norm="ortho", axis=0)
    modes, line = np.kron(cosines, cosines), 2 - 2 * np.cos(np.pi * np.arange(side) / side)
    kappa = np.sqrt(8) / (reach * side)
    spectrum = 4 * np.pi * (kappa * deviation / (kappa**2 + np.add.outer(line, line).ravel())) ** 2
    return modes.T * spectrum @ modes


@pytest.mark.slow
def test_random_field_agrees_with_a_dense_gaussian_process(drawn_by, capsys):
    side, fields = drawn_by(random_field, "--side", 20)
    report = capsys.readouterr().out
    fitted = np.array(re.findall(r"(\S+) fitted", report), float)
    is_read = np.isfinite(fields["Readings"])
    readings = fields["Readings"][is_read]

    def covariances(reach, deviation, noise):
        prior = field_covariance(side, reach, deviation)
        return prior, prior[is_read][:, is_read] + noise**2 * np.eye(len(readings))

    def loss(logarithms):
        _, covariance = covariances(*np.exp(logarithms))
        return -scipy.stats.multivariate_normal.logpdf(readings, cov=covariance)

    best = scipy.optimize.minimize(loss, np.log(random_field.TRUTH), jac="3-point")
    np.testing.assert_allclose(fitted, np.exp(best.x), rtol=1e-4)
    assert float(re.search(r"likelihood: (\S+)", report)[1]) == pytest.approx(-best.fun, abs=1e-6)

    prior, covariance = covariances(*fitted)  # rounded to the six decimals that are printed
    gain = np.linalg.solve(covariance, prior[is_read]).T
    variance = np.diag(prior - gain @ prior[is_read])
    np.testing.assert_allclose(fields["Posterior mean"], gain @ readings, rtol=0, atol=1e-5)
    np.testing.assert_allclose(fields["Posterior deviation"] ** 2, variance, rtol=0, atol=1e-5)
    # The squared Mahalanobis distance of a sample has 400 degrees of freedom.
    away = fields["Posterior sample"] - fields["Posterior mean"]
    assert 320 < away @ np.linalg.solve(prior - gain @ prior[is_read], away) < 480


@pytest.mark.slow
def test_reaction_diffusion_recovers_the_parameters(drawn_by, capsys):
    drawn_by(reaction_diffusion, "--side", 10)
    report = capsys.readouterr().out
    assert float(re.search(r"relative error: (\S+)", report)[1]) < 0.02  # 0.375 at the start


@pytest.mark.slow
def test_diffrax_gives_the_answer_of_its_dense_solver(capsys):
    run_main(reaction_diffusion, "--side", 8, "--compare")
    assert float(re.search(r"difference: (\S+)", capsys.readouterr().out)[1]) < 1e-13


@pytest.mark.slow
def test_the_sparse_gradient_of_a_step_is_that_of_diffrax():
    def gradient(kind, **options):
        solver = kind(root_finder=optx.Chord(rtol=1e-13, atol=1e-13, **options))
        stepping = {"solver": solver, "t1": 2 * reaction_diffusion.FIRST_STEP}

        def loss(parameters):
            return (reaction_diffusion.simulate(4, parameters, **stepping) ** 3).sum()

        return jax.jit(jax.grad(loss))(reaction_diffusion.TRUTH)

    sparse = SparseSolver(reaction_diffusion.couplings(4))
    found = gradient(reaction_diffusion.SparseGradientKvaerno3, linear_solver=sparse)
    np.testing.assert_allclose(found, gradient(diffrax.Kvaerno3), rtol=1e-9, equal_nan=False)
