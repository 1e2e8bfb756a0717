"""Fits one conductivity to a sweep of experiments that is spread over several processes.

In each experiment a plate is cooled at its own rate: `-k laplace(u) + rate u = source`. The rates
are sharded over all devices and `k` is shared, so each device solves its own systems, and only the
misfit and its derivative in `k` are summed between them.

`processes.py` says how to run it on several hosts.
"""

import argparse

import jax
import jax.numpy as jnp
import numpy as np
import processes
import scipy.sparse
from jax.sharding import PartitionSpec

import jax_sla as sla

TRUE_CONDUCTIVITY, FIRST_GUESS = 0.7, 2.0


def discretise(side: int) -> tuple[sla.SparseMatrix, sla.SparseMatrix]:
    """Diffusion and the identity, on the unit square with cold edges."""
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    diffusion = (side + 1) ** 2 * scipy.sparse.kronsum(line, line)
    return sla.as_sparse(diffusion), sla.as_sparse(scipy.sparse.eye_array(side**2))


def fit(side: int, members: int, steps: int) -> None:
    """Every process runs this, and it is the same for any number of them."""
    diffusion, identity = discretise(side)

    def log_mean_temperature(log_k: jax.Array, rate: jax.Array) -> jax.Array:
        A = jnp.exp(log_k) * diffusion + rate * identity
        return jnp.log(sla.solve(A, jnp.ones(side**2), "cholesky").mean())

    sweep = jax.jit(jax.vmap(log_mean_temperature, (None, 0)))

    @jax.jit
    @jax.value_and_grad
    def misfit(log_k: jax.Array, rates: jax.Array, measured: jax.Array) -> jax.Array:
        return ((sweep(log_k, rates) - measured) ** 2).mean()

    mesh = jax.make_mesh((jax.device_count(),), ("members",))
    with jax.set_mesh(mesh):
        # Each process hands over only the parts that its own devices hold.
        all_rates = np.geomspace(0.1, 100, members)
        sharding = jax.NamedSharding(mesh, PartitionSpec("members"))
        rates = jax.make_array_from_callback((members,), sharding, lambda part: all_rates[part])
        held = sum(shard.data.size for shard in rates.addressable_shards)
        processes.report(f"process 0 of {jax.process_count()} holds {held} of {members} members")

        measured = sweep(np.log(TRUE_CONDUCTIVITY), rates)
        log_k = np.log(FIRST_GUESS)
        for step in range(steps):
            value, slope = map(float, misfit(log_k, rates, measured))
            processes.report(
                f"step {step}: k {np.exp(log_k):.12f}, misfit {value:.12e}, slope {slope:.12e}"
            )
            log_k -= 0.7 * slope
    processes.report(f"fitted k = {np.exp(log_k):.4f}; the true one is {TRUE_CONDUCTIVITY}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=32, help="grid points along an edge")
    parser.add_argument("--members", type=int, default=256, help="cooling rates")
    parser.add_argument("--steps", type=int, default=12, help="of gradient descent")
    processes.add_options(parser)
    options = parser.parse_args()
    if min(options.side, options.members) < 1:
        parser.error("--side and --members must be at least 1")
    processes.join(parser, options, "members")
    fit(options.side, options.members, options.steps)


if __name__ == "__main__":
    main()
