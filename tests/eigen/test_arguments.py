"""Bad arguments to an eigenproblem get errors that name them."""

import numpy as np
import pytest

import jax_sla as sla
from tests.eigen.support import stored

A, WIDE = stored(np.eye(8)), stored(np.ones((3, 8)))


@pytest.mark.parametrize(
    ("function", "arguments", "error", "message"),
    [
        (sla.eigsh, {"k": 0}, ValueError, "k is 0"),
        (sla.eigsh, {"k": 9}, ValueError, "k is 9"),
        (sla.eigsh, {"k": 2.5}, TypeError, "k "),
        (sla.eigsh, {"which": "BE"}, ValueError, "which is 'BE'"),
        (sla.eigsh, {"which": "SA", "sigma": 1}, ValueError, "leave which out"),
        (sla.eigsh, {"sigma": 1j}, TypeError, "use eigs"),
        (sla.eigsh, {"A": WIDE}, ValueError, "see svds"),
        (sla.eigsh, {"M": stored(np.eye(7))}, ValueError, "M has shape"),
        (sla.eigsh, {"v0": np.ones(7)}, ValueError, "v0 has shape"),
        (sla.eigsh, {"v0": np.ones((2, 8, 1)), "sigma": np.ones(3)}, ValueError, "not broadcast"),
        (sla.eigsh, {"method": "cg"}, ValueError, "method is 'cg'"),
        (sla.eigsh, {"method": "lobpcg", "sigma": 1}, ValueError, "ends of the spectrum"),
        (sla.eigsh, {"method": sla.LOBPCG("amg")}, ValueError, "only 'SA'"),
        (sla.eigsh, {"A": lambda x: x}, ValueError, "give v0"),
        (sla.eigsh, {"rtol": -1}, ValueError, "rtol"),
        (sla.eigs, {"which": "SA"}, ValueError, "which is 'SA'"),
        (sla.eigs, {"A": lambda x: x}, TypeError, "must be a matrix"),
        (sla.svds, {"A": WIDE}, ValueError, "k is 6"),
        (sla.svds, {"which": "LA"}, ValueError, "which is 'LA'"),
    ],
)
def test_a_bad_argument_is_named(function, arguments, error, message):
    with pytest.raises(error, match=message):
        function(**{"A": A} | arguments)
