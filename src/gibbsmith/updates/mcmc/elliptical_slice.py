"""A gradient-free joint update of a few continuous elements, by elliptical slice sampling."""

import math

import numpy as np

from gibbsmith.algebra import random_variates as random
from gibbsmith.algebra.array_types import FloatArray
from gibbsmith.algebra.elementary import log, sqrt
from gibbsmith.algebra.expression import Expr, load, make_column, sum_terms
from gibbsmith.algebra.interval import REAL
from gibbsmith.algebra.primitive import equal, less, less_equal, logical_and, logical_not, select
from gibbsmith.codegen.loops import allocate_row_array, emit_fused_loops, get_array_slice
from gibbsmith.conditionals.element_block import ElementBlock
from gibbsmith.conditionals.log_density import JointLogDensity
from gibbsmith.functions.scalars import cos, sin
from gibbsmith.graph.codegen import emit_node_subsets
from gibbsmith.native.jit import Kernel
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.native.memory import MemoryAllocator
from gibbsmith.native.stores import store, store_add
from gibbsmith.transforms.adaptation_window import AdaptationWindow
from gibbsmith.transforms.interval import IntervalTransform
from gibbsmith.updates.acceptance import exceeds_threshold
from gibbsmith.updates.base import Update, UpdateDescription
from gibbsmith.updates.exact.gaussian_block import GaussianBlockUpdate

# All empirical.
_DEGREES_OF_FREEDOM = 8  # of the t approximation
_COVARIANCE_SHRINKAGE = 0.02  # the weight of the diagonal in the estimated scale matrix
_EXPECTED_STEPS = 2.5  # for the cost estimate
_MAX_PROPOSALS = 100  # per update; after this many rejections the elements keep their values
# One more step evaluates the initial value, and another recomputes it after the last rejection.
_MAX_STEPS = _MAX_PROPOSALS + 2


class EllipticalSlice(Update):
    """Elliptical slice sampling around a multivariate t approximation that is fitted in burn-in.

    Let u be the n unconstrained coordinates, and t(u) the t density with location m, scale matrix
    S = L L' and v degrees of freedom. It is a scale mixture of Normal(m, s S), so the update draws

        s ~ InverseGamma((v + n) / 2, (v + (u - m)' inverse(S) (u - m)) / 2),    e ~ Normal(0, I),

    and slice samples the angle a of the ellipse

        u(a) = m + (u - m) cos(a) + sqrt(s) L e sin(a)

    with density p(u(a)) / t(u(a)). The rotation preserves the normal distribution of u and e given
    s, and shrinking the bracket of angles is reversible, so the posterior is invariant.

    Parameters
    ----------
    target
        The log density p.
    blocks
        The elements to move.
    gaussian_block
        An update whose elements are integrated out of p, and drawn afterwards given the new u.

    References
    ----------
    Murray, Adams and MacKay (2010), "Elliptical slice sampling". Nishihara, Murray and Adams
    (2014), "Parallel MCMC with generalized elliptical slice sampling".
    """

    method_name = "elliptical slice sampling"

    def __init__(
        self,
        memory: MemoryAllocator,
        target: JointLogDensity,
        blocks: list[ElementBlock],
        gaussian_block: GaussianBlockUpdate | None = None,
    ) -> None:
        self.blocks = [*blocks, *(gaussian_block.blocks if gaussian_block else ())]
        self.gaussian_block = gaussian_block
        merged = ElementBlock.from_blocks(blocks)
        self._addresses = merged.addresses
        self._transform = IntervalTransform.from_block(memory, merged)
        self._subgraph = target.extract_subgraph(ElementBlock.from_blocks(self.blocks).addresses)
        size = merged.size
        self._location = allocate_row_array(memory, size)
        self._inverse_cholesky = [allocate_row_array(memory, size) for _ in range(size)]
        self._cholesky_factor = [allocate_row_array(memory, size) for _ in range(size)]
        self.children = [gaussian_block] if gaussian_block else []

    def describe_method(self) -> UpdateDescription:
        blocks = self.gaussian_block.blocks if self.gaussian_block else ()
        return UpdateDescription(self.method_name, marginalised_blocks=blocks)

    def _multiply_vector(self, matrix_columns: list[Expr], vector: Expr) -> Expr:
        """Return the product of a matrix and a vector, both stored as row arrays."""
        start = get_array_slice(vector, self._addresses.size).start
        return sum_terms(column * load(start + k, REAL) for k, column in enumerate(matrix_columns))

    def _emit_log_density(self, builder: KernelBuilder, accumulator: Expr) -> None:
        """Emit code that adds log p, with any Gaussian block integrated out, to `accumulator`."""
        loops = [
            (factor.row_count, [store_add(accumulator, factor.value)])
            for factor in self._subgraph.factors
        ]
        if self.gaussian_block:
            self.gaussian_block.emit_factorisation(builder, loops)
            self.gaussian_block.solver.emit_log_integral(builder, accumulator)
        else:
            emit_fused_loops(builder, loops)

    def emit_code(self, builder: KernelBuilder) -> None:
        memory, size, transform = builder.memory, self._addresses.size, self._transform
        df = _DEGREES_OF_FREEDOM
        offset, noise, axis, *saved = (allocate_row_array(memory, size) for _ in range(5))
        # The inner products of the whitened offset and the noise give the squared Mahalanobis
        # distance at every angle.
        offset_square, cross_product, noise_square = (memory.allocate_scalar() for _ in range(3))
        log_jacobian, log_density, log_threshold = (memory.allocate_scalar() for _ in range(3))
        angle, left, right, squared_distance = (memory.allocate_scalar() for _ in range(4))
        x = load(make_column(self._addresses))

        accumulators = offset_square, cross_product, noise_square, log_jacobian
        builder.emit_stores(*(store(scalar, 0) for scalar in (*accumulators, angle)))
        builder.emit_row_loop(
            size,
            *transform.save_value(x, *saved),
            store(offset, transform.to_unconstrained(x) - self._location),
            store(noise, random.draw_normal()),
            store_add(log_jacobian, transform.log_det_jacobian(transform.to_unconstrained(x))),
        )
        whitened = self._multiply_vector(self._inverse_cholesky, offset)
        builder.emit_row_loop(
            size,
            store_add(offset_square, whitened**2),
            store_add(cross_product, whitened * noise),
            store_add(noise_square, noise**2),
            store(axis, self._multiply_vector(self._cholesky_factor, noise)),
        )
        axis_scale = builder.bind_value(
            sqrt((df + offset_square) / (2 * random.draw_gamma((df + size) / 2)))
        )
        first_angle = builder.bind_value(2 * math.pi * random.draw_uniform())
        builder.emit_stores(
            store(log_threshold, -random.draw_exponential()),
            store(left, first_angle - 2 * math.pi),
            store(right, first_angle),
        )
        builder.emit_assignment(squared_distance, offset_square)

        with builder.emit_loop(_MAX_STEPS, expected_iterations=_EXPECTED_STEPS) as step:
            emit_node_subsets(builder, self._subgraph.descendants)
            builder.emit_assignment(
                log_density, log_jacobian + (df + size) / 2 * log(df + squared_distance)
            )
            self._emit_log_density(builder, log_density)
            is_first_step = equal(step, 0)
            is_accepted = exceeds_threshold(log_threshold, log_density)
            builder.emit_break_if(less(_MAX_PROPOSALS, step))
            builder.emit_break_if(logical_and(logical_not(is_first_step), is_accepted))
            new_left = select(less(angle, 0), angle, left)
            new_right = select(less(0, angle), angle, right)
            new_angle = new_left + (new_right - new_left) * random.draw_uniform()
            new_threshold = select(is_first_step, log_threshold + log_density, log_threshold)
            builder.emit_stores(
                store(log_threshold, new_threshold),
                store(left, new_left),
                store(right, new_right),
                store(angle, select(is_first_step, first_angle, new_angle)),
            )
            offset_weight = builder.bind_value(cos(angle))
            axis_weight = builder.bind_value(sin(angle) * axis_scale)
            new_squared_distance = (
                offset_square * offset_weight**2
                + 2 * cross_product * offset_weight * axis_weight
                + noise_square * axis_weight**2
            )
            builder.emit_stores(
                store(log_jacobian, 0), store(squared_distance, new_squared_distance)
            )
            u = self._location + offset * offset_weight + axis * axis_weight
            is_exhausted = less_equal(_MAX_PROPOSALS, step)
            log_weight = transform.log_det_jacobian(u) + transform.compute_support_penalty(u)
            builder.emit_row_loop(
                size,
                *transform.assign_value(x, u, is_exhausted, *saved),
                store_add(log_jacobian, log_weight),
            )
        if self.gaussian_block:
            self.gaussian_block.emit_draw(builder)

    def tune_parameters(self, memory: FloatArray, window: AdaptationWindow, kernel: Kernel) -> None:
        size = self._addresses.size
        coordinates = self._transform.unconstrain_values(window.get_values(self._addresses))
        covariance = np.atleast_2d(np.cov(coordinates.T)) if len(coordinates) > 1 else np.eye(size)
        variances = np.where(np.diag(covariance) > 0, np.diag(covariance), 1.0)
        cholesky_factor = np.linalg.cholesky(
            (1 - _COVARIANCE_SHRINKAGE) * covariance + _COVARIANCE_SHRINKAGE * np.diag(variances)
        )
        arrays = [self._location, *self._inverse_cholesky, *self._cholesky_factor]
        estimates = [
            coordinates.mean(axis=0),
            *np.linalg.inv(cholesky_factor).T,
            *cholesky_factor.T,
        ]
        for array, estimate in zip(arrays, estimates, strict=True):
            memory[get_array_slice(array, size)] = estimate
