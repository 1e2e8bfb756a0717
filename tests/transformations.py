"""JAX's transformations, each as a function of a solver and of its values and `b`."""

import jax
import jax.numpy as jnp
from jax import lax


def loss_of(solve):
    return lambda values, b: jnp.sum(jnp.abs(solve(values, b) + 1) ** 2)


def gradient(solve):
    return jax.grad(loss_of(solve), (0, 1))


def stack(array, axis=0):
    return jnp.stack([array, 2 * array, 3 * array], axis)


def holomorphic(values):
    return {"holomorphic": jnp.iscomplexobj(values)}


def vmap(solve, values, b):
    return (
        jax.vmap(solve)(stack(values), stack(b**2)),
        jax.vmap(solve, (1, None), 1)(stack(values, 1), b),
        jax.vmap(solve, (None, -1))(values, stack(b, 1)),
    )


def nested_vmap(solve, values, b):
    return (
        jax.vmap(jax.vmap(solve, (0, None)), (None, 0))(stack(values), stack(b**2)),
        jax.vmap(jax.vmap(solve, (None, 1)), (0, 2))(stack(values), stack(stack(b, 1) ** 2, 2)),
    )


def grad(solve, values, b):
    return gradient(solve)(values, b), jax.vmap(gradient(solve))(stack(values), stack(b**2))


def grad_of_shared_arguments(solve, values, b):
    return (
        gradient(jax.vmap(solve, (None, 0)))(values, stack(b)),
        gradient(jax.vmap(solve, (0, None)))(stack(values), b),
    )


def jvp(solve, values, b):
    # The tangent is not symmetric: derivatives are per stored entry.
    return jax.jvp(solve, (values, b), (values[::-1], b**2))


def jacobians(solve, values, b):
    return [
        jacobian(solve, (0, 1), **holomorphic(b))(values, b)
        for jacobian in (jax.jacfwd, jax.jacrev)
    ]


def hessian(solve, values, b):
    return jax.hessian(lambda v, b: jnp.sum(solve(v, b) ** 2), (0, 1), **holomorphic(b))(values, b)


def third_order_in_reverse(solve, values, b):
    second = gradient(lambda v, b: gradient(solve)(v, b)[0])
    return gradient(lambda v, b: second(v, b)[0])(values, b)


def scan(solve, values, b):
    def march(values, b):
        return lax.scan(
            lambda x, scale: (solve(scale * values, x + b), x), b, stack(1).astype(b.dtype)
        )[1]

    return march(values, b), gradient(march)(values, b)


def while_loop(solve, values, b):
    def march(values, b):
        return lax.while_loop(
            lambda s: s[0] < 2, lambda s: (s[0] + 1, solve(values, s[1])), (0, b)
        )[1]

    return jvp(march, values, b)


def cond(solve, values, b):
    def choose(flag):
        return gradient(lambda v, b: lax.cond(flag, solve, lambda v, b: 2 * b, v, b))(values, b)

    return jax.vmap(choose)(jnp.array([True, False]))


def checkpoint(solve, values, b):
    return gradient(jax.checkpoint(solve))(values, b)


def linear_transpose(solve, values, b):
    return jax.linear_transpose(lambda b: solve(values, b), b)(b**2)


TRANSFORMATIONS = [
    vmap,
    nested_vmap,
    grad,
    grad_of_shared_arguments,
    jvp,
    jacobians,
    hessian,
    third_order_in_reverse,
    scan,
    while_loop,
    cond,
    checkpoint,
    linear_transpose,
]
