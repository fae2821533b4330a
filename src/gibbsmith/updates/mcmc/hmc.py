"""Hamiltonian Monte Carlo: a joint update of many correlated continuous elements."""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from gibbsmith import thresholds
from gibbsmith.algebra import random_variates as random
from gibbsmith.algebra.array_types import FloatArray
from gibbsmith.algebra.elementary import exp
from gibbsmith.algebra.expression import ROW, Expr, load
from gibbsmith.algebra.interval import POSITIVE, REAL
from gibbsmith.algebra.primitive import (
    clamp,
    clip,
    equal,
    floor,
    less,
    logical_and,
    logical_not,
    logical_or,
    minimum,
    select,
)
from gibbsmith.codegen.loops import allocate_row_array, get_array_slice
from gibbsmith.codegen.reverse_mode import AdjointBuffer
from gibbsmith.conditionals.element_block import ElementBlock
from gibbsmith.conditionals.log_density import JointLogDensity
from gibbsmith.graph.codegen import emit_node_subsets
from gibbsmith.native.dense_linalg import DenseMatrix
from gibbsmith.native.jit import Kernel
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.native.memory import MemoryAllocator, get_address
from gibbsmith.native.stores import store, store_add
from gibbsmith.transforms.adaptation_window import AdaptationWindow
from gibbsmith.transforms.noncentring import CoordinateTransform, transform_log_density
from gibbsmith.updates.acceptance import exceeds_threshold
from gibbsmith.updates.base import Update, UpdateDescription
from gibbsmith.updates.mcmc.mass_matrix import estimate_inverse_mass_matrix

# The constants are empirical unless a comment gives their origin.

# Trajectories.
_LOG_STEP_SIZE_JITTER = 0.3  # the log step size varies uniformly by this much either way
_MIN_LOG_DENSITY = -1e300  # a trajectory ends at a log density below this, or NaN

# Robbins-Monro adaptation of the log step size, with gain GAIN * (iteration + 1) ** -DECAY.
_ADAPTATION_GAIN = 1.5
_ADAPTATION_DECAY = 0.65
_FIRST_ADAPTATION_COUNT = 0.01  # non-zero, since zero marks a chain that has never been tuned
_RESTART_ADAPTATION_COUNT = 3
_LOG_STEP_SIZE_BOUNDS = (-25, 1)
_INITIAL_STEP_SIZE = 0.8  # times dimension ** -0.25, the scaling in Neal (2011)
_MIN_LOG_ACCEPTANCE = -700  # exp underflows not far below this

# The mass matrix.
_MAX_EIGENVECTOR_VALUES = 4_000_000  # rank times dimension; 32 MB
_MIN_RANK_LIMIT = 6  # this rank is allowed however cheap the gradient is
_EIGENVECTOR_LOOP_COST = 25  # estimated instructions, besides half an instruction per element
_SAMPLES_PER_EIGENVECTOR = 3
_MIN_GRADIENT_SAMPLES = 16
_MAX_GRADIENT_SAMPLES = 120
_MAX_SAMPLED_VALUES = 1_000_000  # gradient samples times dimension
_MIN_VALID_SAMPLES = 5
_MAX_SAMPLE_MAGNITUDE = 1e100  # larger positions and gradients could overflow when squared

# Used only for the cost estimate.
_EXPECTED_GRADIENT_EVALUATIONS = 6
_REJECTION_PROBABILITY = 0.2
_TUNING_PROBABILITY = 0.01
_MIN_EXPECTED_RANK = 0.1  # non-zero, since a loop treats zero expected iterations as unspecified


class _Scaling(IntEnum):
    """The columns of the eigenvalue scales, which hold the multiplier minus 1."""

    INVERSE_SD = 0  # turns standard normal noise into a momentum
    VARIANCE = 1  # turns a momentum into a velocity


class HamiltonianMonteCarlo(Update):
    """Hamiltonian Monte Carlo with a jittered step size and integration time.

    For coordinates q with density p, the update draws a momentum r ~ Normal(0, M), and simulates

        H(q, r) = -log p(q) + r' inverse(M) r / 2

    with leapfrog steps of size h:

        r += h grad log p(q) / 2,    q += h inverse(M) r,    r += h grad log p(q) / 2.

    The leapfrog map is reversible and preserves volume, and h and the number of steps are drawn
    independently of the state. Accepting the end point with probability min(1, exp(H - H'))
    therefore leaves the posterior invariant. The matrix inverse(M) is diagonal plus low rank.

    Parameters
    ----------
    memory
        The allocator for the position and the tuning parameters.
    target, blocks
        The log density, and the elements to move.
    transforms
        The maps from the coordinates q to those elements.

    References
    ----------
    Neal (2011), "MCMC using Hamiltonian dynamics".
    """

    method_name = "Hamiltonian Monte Carlo"

    def __init__(
        self,
        memory: MemoryAllocator,
        target: JointLogDensity,
        blocks: Sequence[ElementBlock],
        transforms: Sequence[CoordinateTransform],
    ) -> None:
        self.blocks = blocks
        self.transforms = transforms
        self._dimension = dimension = sum(transform.addresses.size for transform in transforms)
        self._position = allocate_row_array(memory, dimension)
        self._gradient = allocate_row_array(memory, dimension)
        self._position_address = start = get_array_slice(self._position, dimension).start
        transformed_target = transform_log_density(target, transforms, start, memory.size)
        self._subgraph = transformed_target.extract_subgraph(start + np.arange(dimension))
        self._scales = allocate_row_array(memory, dimension, POSITIVE, 1.0)
        self._max_rank = min(
            dimension, thresholds.HMC_MAX_RANK, _MAX_EIGENVECTOR_VALUES // dimension
        )
        self._eigenvectors = DenseMatrix.allocate_matrix(memory, max(self._max_rank, 1), dimension)
        self._eigenvalue_scales = memory.allocate_array(len(_Scaling) * thresholds.HMC_MAX_RANK)
        self._rank = memory.allocate_scalar(0, REAL)
        self._log_step_size = memory.allocate_scalar(0, REAL)
        self._adaptation_count = memory.allocate_scalar(0, REAL)
        self._integration_time = memory.allocate_scalar(thresholds.HMC_INITIAL_INTEGRATION_TIME)
        self._is_tuning = memory.allocate_scalar(1)
        # If set, the kernel stores the current position and gradient, and takes no step.
        self._is_gradient_only = memory.allocate_scalar()
        self._gradient_cost = 0.0

    def describe_method(self) -> UpdateDescription:
        noncentred_addresses = {x.addresses[0] for x in self.transforms if x.is_noncentred}
        return UpdateDescription(
            self.method_name,
            noncentred_blocks=[x for x in self.blocks if x.addresses[0] in noncentred_addresses],
            variants=[type(transform).__name__ for transform in self.transforms],
        )

    def _emit_low_rank_scaling(
        self, builder: KernelBuilder, vector: Expr, scaling: _Scaling
    ) -> None:
        """Emit code that multiplies the component of `vector` along each eigenvector, in place."""
        projections = builder.memory.allocate_array(thresholds.HMC_MAX_RANK)
        rank = builder.bind_value(clip(self._rank, 0, self._max_rank))
        expected_rank = self._max_rank / 2 + _MIN_EXPECTED_RANK
        with builder.emit_loop(rank, expected_iterations=expected_rank) as k:
            projection, eigenvector = load(projections + k), self._eigenvectors.load_element(k, ROW)
            builder.emit_assignment(projection, 0)
            builder.emit_row_loop(self._dimension, store_add(projection, eigenvector * vector))
        with builder.emit_loop(rank, expected_iterations=expected_rank) as k:
            scale = load(self._eigenvalue_scales + len(_Scaling) * k + scaling.value, REAL)
            increment = load(projections + k, REAL) * scale
            eigenvector = self._eigenvectors.load_element(k, ROW)
            builder.emit_row_loop(self._dimension, store_add(vector, increment * eigenvector))

    def emit_code(self, builder: KernelBuilder) -> None:
        memory, dimension, position = builder.memory, self._dimension, self._position
        adjoints = AdjointBuffer(builder, self._subgraph)
        # Momentum and velocity are stored in units in which the diagonal scales are 1.
        initial_position, momentum, velocity = (
            allocate_row_array(memory, dimension) for _ in range(3)
        )
        log_density, kinetic_energy, initial_energy = (memory.allocate_scalar() for _ in range(3))
        self._emit_unconstrain(builder)
        noise = random.draw_normal()
        builder.emit_assignment(initial_energy, 0)
        builder.emit_row_loop(
            dimension,
            store(initial_position, position),
            store(momentum, noise),
            store_add(initial_energy, 0.5 * noise**2),
        )
        self._emit_low_rank_scaling(builder, momentum, _Scaling.INVERSE_SD)
        step_size, step_count = self._emit_trajectory_settings(builder)

        with builder.emit_loop(
            step_count + 1, expected_iterations=_EXPECTED_GRADIENT_EVALUATIONS
        ) as step:
            previous_cost = builder.cost
            adjoints.emit_gradient(builder, log_density)
            self._gradient_cost = (builder.cost - previous_cost) / _EXPECTED_GRADIENT_EVALUATIONS
            is_first_step, is_last_step = equal(step, 0), equal(step, step_count)
            energy = select(is_first_step, initial_energy - log_density, initial_energy)
            builder.emit_stores(store(initial_energy, energy), store(kinetic_energy, 0))
            # Consecutive half steps of the momentum are merged into one full step.
            gradient = adjoints.load_adjoint(position.args[0])
            step_fraction = select(logical_or(is_first_step, is_last_step), 0.5, 1)
            new_momentum = momentum + step_fraction * step_size * gradient * self._scales
            builder.emit_row_loop(
                dimension,
                store(momentum, new_momentum),
                store(velocity, new_momentum),
                store(self._gradient, gradient),
                store(gradient, 0),
            )
            self._emit_low_rank_scaling(builder, velocity, _Scaling.VARIANCE)
            is_last_step = builder.bind_value(is_last_step)
            new_position = position + step_size * self._scales * velocity
            builder.emit_row_loop(
                dimension,
                store_add(kinetic_energy, 0.5 * momentum * velocity),
                store(position, select(is_last_step, position, new_position)),
            )
            # A trajectory that leaves the support is rejected, as its reverse would be.
            builder.emit_break_if(logical_not(less(_MIN_LOG_DENSITY, log_density)))
        log_acceptance = builder.bind_value(initial_energy + log_density - kinetic_energy)
        is_rejected = logical_not(exceeds_threshold(-random.draw_exponential(), log_acceptance))
        with builder.emit_if(is_rejected, probability=_REJECTION_PROBABILITY):
            builder.emit_row_loop(dimension, store(position, initial_position))
            emit_node_subsets(builder, self._subgraph.descendants)
        self._emit_step_size_adaptation(builder, log_acceptance)

    def _emit_unconstrain(self, builder: KernelBuilder) -> None:
        """Emit code that sets the position from the current values of the elements."""
        start = self._position_address
        for transform in self.transforms:
            size = transform.addresses.size
            builder.emit_row_loop(size, store(load(start + ROW), transform.compute_coordinate()))
            start += size

    def _emit_trajectory_settings(self, builder: KernelBuilder) -> tuple[Expr, Expr]:
        """Draw and return the step size and the number of leapfrog steps."""
        jitter = 2 * _LOG_STEP_SIZE_JITTER * random.draw_uniform()
        step_size = builder.bind_value(exp(self._log_step_size + jitter - _LOG_STEP_SIZE_JITTER))
        integration_time = self._integration_time * (0.5 + random.draw_uniform())
        step_count = clip(
            floor(integration_time / step_size + 0.5), 1, thresholds.HMC_MAX_LEAPFROG_STEPS
        )
        return step_size, builder.bind_value(select(self._is_gradient_only, 0, step_count))

    def _emit_step_size_adaptation(self, builder: KernelBuilder, log_acceptance: Expr) -> None:
        is_adapting = logical_and(self._is_tuning, logical_not(self._is_gradient_only))
        with builder.emit_if(is_adapting, probability=_TUNING_PROBABILITY):
            acceptance_probability = select(
                less(_MIN_LOG_ACCEPTANCE, log_acceptance), exp(minimum(log_acceptance, 0)), 0
            )
            increment = (
                _ADAPTATION_GAIN
                * (acceptance_probability - thresholds.HMC_TARGET_ACCEPTANCE_RATE)
                * (self._adaptation_count + 1) ** -_ADAPTATION_DECAY
            )
            log_step_size = clamp(self._log_step_size + increment, *_LOG_STEP_SIZE_BOUNDS)
            builder.emit_stores(
                store(self._log_step_size, log_step_size), store_add(self._adaptation_count, 1)
            )

    def tune_parameters(self, memory: FloatArray, window: AdaptationWindow, kernel: Kernel) -> None:
        for transform in self.transforms:
            transform.tune_parameters(memory, window)
        positions, gradients = self._sample_gradients(memory, window, kernel)
        if len(positions) < _MIN_VALID_SAMPLES:
            return
        self._tune_mass_matrix(memory, positions, gradients)
        count_address = get_address(self._adaptation_count)
        if not memory[count_address]:
            memory[count_address] = _FIRST_ADAPTATION_COUNT
            step_size = _INITIAL_STEP_SIZE * self._dimension**-0.25
            memory[get_address(self._log_step_size)] = np.log(step_size)
            return
        memory[count_address] = _RESTART_ADAPTATION_COUNT
        unconstrained_blocks = (block for block in self.blocks if not block.plate.constraint)
        if (
            window.estimate_autocorrelation_time(unconstrained_blocks)
            > thresholds.HMC_MAX_AUTOCORRELATION_TIME
        ):
            address = get_address(self._integration_time)
            memory[address] = min(
                thresholds.HMC_INTEGRATION_TIME_GROWTH * memory[address],
                thresholds.HMC_MAX_INTEGRATION_TIME,
            )

    def _sample_gradients(
        self, memory: FloatArray, window: AdaptationWindow, kernel: Kernel
    ) -> tuple[FloatArray, FloatArray]:
        """Return positions and gradients at draws of `window`, shape (sample_count, dimension)."""
        dimension = self._dimension
        max_count = min(
            max(_MAX_SAMPLED_VALUES // dimension, _MIN_GRADIENT_SAMPLES), _MAX_GRADIENT_SAMPLES
        )
        positions, gradients = [], []
        generator = np.random.default_rng(0)
        for state in window.iterate_states(memory, max_count):
            state[get_address(self._is_gradient_only)] = 1
            kernel(state, generator)
            positions.append(state[get_array_slice(self._position, dimension)].copy())
            gradients.append(state[get_array_slice(self._gradient, dimension)].copy())
        is_valid = (np.abs(np.hstack([positions, gradients])) < _MAX_SAMPLE_MAGNITUDE).all(axis=1)
        return np.array(positions)[is_valid], np.array(gradients)[is_valid]

    def _tune_mass_matrix(
        self, memory: FloatArray, positions: FloatArray, gradients: FloatArray
    ) -> None:
        dimension, matrix = self._dimension, self._eigenvectors
        # Each eigenvector costs two loops over the vector, which should not dominate the gradient.
        eigenvector_cost = dimension / 2 + _EIGENVECTOR_LOOP_COST
        rank_limit = max(_MIN_RANK_LIMIT, int(2 * self._gradient_cost / eigenvector_cost))
        max_rank = min(self._max_rank, rank_limit, len(positions) // _SAMPLES_PER_EIGENVECTOR)
        scales, eigenvectors, eigenvalues = estimate_inverse_mass_matrix(
            positions, gradients, max_rank
        )
        rank = len(eigenvalues)
        memory[get_address(self._rank)] = rank
        memory[get_array_slice(self._scales, dimension)] = scales
        padded_rows = memory[matrix.address : matrix.address + rank * matrix.stride]
        padded_rows.reshape(rank, matrix.stride)[:, :dimension] = eigenvectors
        eigenvalue_scales = np.column_stack([eigenvalues**-0.5, eigenvalues]).ravel() - 1
        start = self._eigenvalue_scales
        memory[start : start + eigenvalue_scales.size] = eigenvalue_scales

    def stop_tuning(self, memory: FloatArray) -> None:
        memory[get_address(self._is_tuning)] = 0
