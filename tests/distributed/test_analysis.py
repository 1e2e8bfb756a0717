"""The tables that several processes make, checked on the host."""

import jax
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import jax_sla as sla
from jax_sla._distributed.building import placed
from jax_sla._distributed.exchange import Exchange
from tests.distributed.simulated import dealt, in_each_process
from tests.distributed.support import triangulated
from tests.support import cube, grid


def extended(exchange: Exchange, own):
    """What the devices' collectives do, for arrays `[devices, length]`."""
    outgoing = np.take_along_axis(own, exchange.sent, 1)
    received, start = np.full((len(own), exchange.length - own.shape[1]), np.nan), 0
    if received.size and not exchange.phases:
        received = outgoing.reshape(len(own), len(own), -1).swapaxes(0, 1).reshape(len(own), -1)
    for length, pairs in exchange.phases:
        senders, receivers = map(list, zip(*pairs, strict=True))
        assert len(set(senders)) == len(set(receivers)) == len(pairs)
        received[receivers, start : start + length] = outgoing[senders, start : start + length]
        start += length
    return np.concatenate([own, received], 1)


@given(
    n=st.integers(1, 60),
    density=st.sampled_from([0, 0.02, 0.1, 1]),
    shares=st.lists(st.integers(1, 3), min_size=1, max_size=5),
    seed=st.integers(0, 99),
)
def test_any_pattern_and_any_processes(n, density, shares, seed):
    rng = np.random.default_rng(seed)
    once = scipy.sparse.random_array((n, n), density=density, rng=rng)
    twice = scipy.sparse.coo_array((np.tile(once.data, 2), np.tile(once.coords, 2)), (n, n))

    def analyse(comm):
        layout, values = dealt(twice, comm)
        return (layout.blocks.arrays, placed(layout, values)), layout.parts

    results, parts = zip(*in_each_process(np.cumsum([0, *shares]), analyse), strict=True)
    blocks, values = jax.tree.map(lambda *own: np.concatenate(own), *results)
    devices, block = sum(shares), blocks.rows.sizes.rows
    values, x = values.reshape(devices, -1), rng.standard_normal(devices * block)
    picked = np.take_along_axis(
        extended(blocks.rows.halo, x.reshape(devices, -1)), blocks.rows.col, 1
    )
    mirrored = np.take_along_axis(extended(blocks.mirror.exchange, values), blocks.mirror.places, 1)
    rows = (blocks.row + block * np.arange(devices)[:, None])[blocks.is_entry]
    for own, matrix in (values, twice), (mirrored, twice.T):
        found = np.bincount(rows, (own * picked)[blocks.is_entry], len(x))
        np.testing.assert_allclose(
            found, np.pad(matrix.toarray() @ x[:n], (0, len(x) - n)), atol=1e-12
        )
    labels = scipy.sparse.csgraph.connected_components(once, directed=False)[1]
    assert set(parts) == {max((np.bincount(labels) > 1).sum(), 1)}


def test_slabs_exchange_only_their_faces_in_two_phases():
    (layout,) = in_each_process([0, 8], lambda comm: dealt(cube(16), comm)[0])
    assert [length for length, _ in layout.rows.halo.phases] == [16**2, 16**2]


def test_a_failure_in_one_process_is_raised_in_all():
    def run(comm):
        with pytest.raises((ValueError, ZeroDivisionError)) as caught:
            comm.together(lambda: 1 / (comm.rank - 1))
        return str(caught.value)

    other = "process 1 failed with ZeroDivisionError: division by zero"
    assert in_each_process([0, 1, 2, 3], run) == [other, "division by zero", other]


def cut_entries(matrix, parts):
    entries, block = matrix.tocoo(), -(-matrix.shape[0] // parts)
    return np.count_nonzero(entries.row // block != entries.col // block)


@pytest.mark.parametrize("parts", [2, 3, 7, 16])
def test_partition_order_cuts_a_mesh_like_its_coordinates_would(parts):
    matrix = triangulated(3001)
    order = sla.partition_order(matrix, parts)
    np.testing.assert_array_equal(np.sort(order), np.arange(3001))
    # Square blocks would cut about 2 (sqrt(parts) - 1) lines, each of 2 sqrt(n) edges.
    assert cut_entries(matrix[order][:, order], parts) < 1.5 * 8 * (parts**0.5 - 1) * 3001**0.5
    np.testing.assert_array_equal(sla.partition_order(matrix, parts), order)


@pytest.mark.parametrize(
    "matrix",
    [np.zeros((0, 0)), np.eye(5), np.ones((3, 3)), scipy.sparse.block_diag([grid(3), grid(2)] * 2)],
)
@pytest.mark.parametrize("parts", [1, 2, 9])
def test_partition_order_of_odd_patterns(matrix, parts):
    order = sla.partition_order(matrix, parts)
    np.testing.assert_array_equal(np.sort(order), np.arange(matrix.shape[0]))


def test_partition_order_refuses_bad_arguments():
    with pytest.raises(ValueError, match="must be square"):
        sla.partition_order(np.ones((2, 3)), 2)
    with pytest.raises(ValueError, match="parts is 0"):
        sla.partition_order(np.eye(2), 0)
