"""The measures of a block against NumPy, from the CPU's kernels and in plain JAX."""

import jax
import numpy as np
import pytest

from jax_sla._eigen import measures
from jax_sla._eigen.pencil import Pencil
from jax_sla._native.backends import BACKENDS, PORTABLE, default_platform
from tests.eigen.support import GRID, hermitian_on_grid, mass_on_grid, stored, wide
from tests.support import normal


@pytest.mark.parametrize(
    ("is_portable", "dtype", "has_mass"),
    [
        (False, "float64", False),
        (False, "float32", True),
        (False, "complex128", True),
        (False, "complex64", False),
        (True, "complex128", True),
    ],
)
def test_each_measure(is_portable, dtype, has_mass, monkeypatch):
    """A block of 11 vectors leaves lanes free on every instruction set."""
    rng, is_pair = np.random.default_rng(0), np.arange(11) < 9
    a = hermitian_on_grid(rng, dtype)
    m = mass_on_grid(rng, dtype) if has_mass else np.eye(len(a))
    (x, d), y = normal(rng, (2, 11, len(a)), dtype), normal(rng, (11, 11), dtype)
    pencil = Pencil.of(stored(GRID).pattern, stored(GRID).pattern if has_mass else None, True)

    def measured(x, d, y, *arrays):
        matrices = pencil.load(arrays, np.ones(2, x.real.dtype), x)
        return (
            *measures.projection(matrices, x),
            *measures.ritz_residuals(matrices, x, y, is_pair),
            measures.correction_sizes(matrices, x, d, is_pair),
        )

    if is_portable:
        monkeypatch.setitem(BACKENDS, default_platform(), PORTABLE)
    found = jax.jit(measured)(x, d, y, *(stored(each).values for each in (a, m)[: 1 + has_mass]))

    eps, (a, m, x, d) = np.finfo(dtype).eps, map(wide, (a, m, x.T, d.T))
    noise = 4 * eps * (abs(x) * (np.maximum(abs(a.real), abs(a.imag)) @ abs(x))).sum(0)
    new = x @ y
    w = ((new.conj() * (a @ new)).sum(0) / (new.conj() * (m @ new)).sum(0)).real
    r = (a @ new - m @ new * w) * is_pair
    sizes = np.stack([w, *np.linalg.norm([r, m @ new], axis=1)]) * is_pair
    d = d - x[:, is_pair] @ x[:, is_pair].conj().T @ m @ d
    in_mass = np.sqrt((d.conj() * (m @ d)).sum(0).real)
    expected = x.conj().T @ m @ x, x.conj().T @ a @ x, noise, new.T, r.T, *sizes, in_mass
    for ours, exact in zip([*found[:5], *found[5], found[6]], expected, strict=True):
        np.testing.assert_allclose(ours, exact, rtol=0, atol=64 * eps * abs(exact).max())
