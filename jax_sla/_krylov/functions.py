"""A function in the place of a matrix: estimates of its entries' sizes, and tests of linearity."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._checks import powers
from jax_sla._checks.powers import exponents, magnitude, normaliser, peak, power_of_two, times_power
from jax_sla._checks.tolerances import tolerances
from jax_sla._krylov.equilibration import are_apart, equilibrate_by_estimates, overall_exponent
from jax_sla._krylov.options import Options
from jax_sla._krylov.probes import annuls_constants, irregular
from jax_sla._krylov.reductions import norm
from jax_sla._krylov.system import Scales, System
from jax_sla._matrix.linear_map import LinearMap, VectorFunction
from jax_sla._matrix.operators import Shape
from jax_sla._native.batches import vary_like
from jax_sla._native.loops import while_loop

# With this many probes, hardly one row in a million is taken for a tenth of its size.
_PROBES = 8


def scaled_function(function: LinearMap, scales: Scales, like: jax.Array) -> LinearMap:
    """`R f C`. A common factor moves from `R` to `C`, to keep what `f` sees in range."""
    rows, columns = scales
    moved = (rows.max(initial=-(2**20)) + rows.min(initial=2**20)) // 4
    after = LinearMap.diagonal(power_of_two(rows - moved, like.dtype))
    before = LinearMap.diagonal(power_of_two(columns + moved, like.dtype))
    return after @ function @ before


def estimated_bound(function: LinearMap, shape: Shape, like: jax.Array) -> LinearMap:
    """Estimates `|A| v` from products with irregular signs, under which terms seldom cancel."""

    def estimate(apply: VectorFunction, length: int, v: jax.Array) -> jax.Array:
        def add_probe(count: Any, total: jax.Array) -> tuple[Any, jax.Array]:
            image = apply(irregular(len(v), like, count) * v)
            return count + 1, total + magnitude(image) * (2 / _PROBES)

        zeros = vary_like(jnp.zeros(length, v.dtype), like, v)
        return while_loop(lambda count, _: count < _PROBES, add_probe, (0, zeros))[1]

    return LinearMap(
        lambda v: estimate(function.forward, shape[0], v),
        lambda v: estimate(function.backward, shape[1], v),
    )


def can_be_transposed(function: LinearMap, like: jax.Array) -> bool:
    """For a square function. JAX has no reverse rule for a `while_loop` or a callback."""
    try:
        jax.eval_shape(function.backward, like)
    except (ValueError, NotImplementedError, TypeError):
        return False
    return True


@dataclasses.dataclass(frozen=True)
class FunctionSource:
    """The counterpart of `EntrySource` for a function, which is already transposed if need be."""

    function: LinearMap
    shape: Shape
    options: Options
    has_transpose: bool
    like: jax.Array
    sizes: tuple[jax.Array, jax.Array]  # of the rows and of the columns
    overall: jax.Array

    @classmethod
    def of(
        cls, function: LinearMap, shape: Shape, options: Options, like: jax.Array
    ) -> "FunctionSource":
        has_transpose = options.is_least_squares or can_be_transposed(function, like)
        bound = estimated_bound(function, shape, like)
        ones = [jnp.ones(length, np.finfo(like.dtype).dtype) for length in shape]
        rows = columns = bound(ones[1])
        if options.is_least_squares or (has_transpose and _has_own_columns(options)):
            columns = bound.backward(ones[0])
        sizes = rows, columns
        return cls(function, shape, options, has_transpose, like, sizes, overall_exponent(rows))

    @property
    def is_finite(self) -> jax.Array:
        return jnp.isfinite(self.sizes[0]).all()

    @property
    def to_unit_peak(self) -> jax.Array:
        return normaliser(exponents(self.sizes[0])) - self.overall

    def equilibration(self) -> tuple[Scales, jax.Array]:
        (m, n), options = self.shape, self.options
        # Scaling by estimates adds noise, so the power makes it wait for a much wider spread.
        apart = [are_apart(each**0.625) for each in self.sizes]
        rows, columns = (jnp.where(s > 0, -exponents(s) - self.overall, 0) for s in self.sizes)
        if m != n:
            return Scales(rows * (m < n), columns * (m > n)), apart[m > n]
        wanted = apart[0] | apart[1]
        if not (options.needs_symmetry or (self.has_transpose and _has_own_columns(options))):
            return Scales(rows, 0 * columns), wanted
        bound = self.system(Scales(0 * rows, 0 * columns)).bound
        if options.needs_symmetry:
            bound = LinearMap(bound.forward, bound.forward)
        sizes = times_power(self.sizes[0], self.overall), times_power(self.sizes[1], self.overall)
        return equilibrate_by_estimates(bound, sizes, wanted, options.needs_symmetry), wanted

    def system(self, scales: Scales) -> System:
        scales = Scales(scales.rows + self.overall, scales.columns)
        matrix = scaled_function(self.function, scales, self.like)
        return System(matrix, estimated_bound(matrix, self.shape, self.like), None, None, scales)

    def inspected(self, system: System) -> System:
        return system.knowing(is_floating=annuls_constants(system, self.like))


def _has_own_columns(options: Options) -> bool:
    """Whether the sizes of the columns matter, and may differ from those of the rows."""
    return options.is_least_squares or (options.checks_error and not options.needs_symmetry)


def acts_linearly(source: FunctionSource, system: System, x: jax.Array, b: jax.Array) -> jax.Array:
    """Whether the function is additive at the caller's `x`, and its transpose is right if used.

    The iteration can converge on one that is not, but the derivative would be wrong. The tests
    leave as much room as the tolerance does, since a function may hold a rough solve of its own.
    """
    (rows, columns), function, options = system.scales, source.function, source.options
    allowed = max(tolerances(x.dtype).target_error, options.rtol)
    if options.atol:
        allowed = jnp.maximum(allowed, options.atol / powers.norm(b))
    unit = normaliser(exponents(x) - columns)
    scaled_x = times_power(x, unit - columns)
    size = system.bound(magnitude(scaled_x))

    # f(x) / 2 + f(w) + f(-x / 2 - w) is zero for any w.
    def add_term(k: Any, total: jax.Array) -> tuple[Any, jax.Array]:
        w = irregular(len(x), x) * x / 2
        image = function(jnp.where(k == 0, x, jnp.where(k == 1, w, -x / 2 - w)))
        return k + 1, total + jnp.where(k == 0, image / 2, image)

    defect = while_loop(lambda k, _: k < 3, add_term, (0, vary_like(jnp.zeros_like(b), x)))[1]
    # The caller's units have no room for digits below this.
    limits = np.finfo(x.dtype)
    defect = jnp.where(magnitude(defect) < 16 * limits.tiny, 0, defect)
    is_additive = peak(times_power(defect, rows + unit)) <= allowed * peak(size)
    if not (options.is_least_squares or (options.is_derivative and source.has_transpose)):
        return is_additive
    return is_additive & _has_true_transpose(system, scaled_x, size, b, 8 * allowed)


def _has_true_transpose(
    system: System, x: jax.Array, size: jax.Array, b: jax.Array, allowed: Any
) -> jax.Array:
    """Whether `u . A v = A^T u . v`, for irregular vectors and for the solution.

    The solution lies mostly where the matrix is weakest, so a small defect that matters shows.
    """
    (m, n), eps = system.shape, np.finfo(x.dtype).eps
    probes = irregular(m, b, 1), irregular(n, b, 2)
    partner = x if m == n else system.matrix(x)

    def compare(k: Any, holds: jax.Array) -> tuple[Any, jax.Array]:
        u, v = (jnp.where(k == 0, *both) for both in zip(probes, (partner, x), strict=True))
        forward, backward = u.conj() * system.matrix(v), system.matrix.backward(u.conj()) * v
        terms = norm(forward) + norm(backward) + abs(forward.sum())
        rounding = jnp.where(k == 0, 0, 64 * eps * norm(u * size))
        gap = abs(forward.sum() - backward.sum())
        return k + 1, holds & (gap <= allowed * terms + rounding)

    return while_loop(lambda k, _: k < 2, compare, (0, vary_like(jnp.bool_(True), x)))[1]
