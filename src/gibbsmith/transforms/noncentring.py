"""The coordinates of Hamiltonian Monte Carlo: unconstrained, and partially non-centred."""

from collections.abc import Sequence

import numpy as np

from gibbsmith import thresholds
from gibbsmith.algebra.array_types import BoolArray, FloatArray
from gibbsmith.algebra.constant_folding import fold_constants
from gibbsmith.algebra.elementary import log, simplification_barrier, sqrt
from gibbsmith.algebra.evaluation import evaluate_rows
from gibbsmith.algebra.expression import ZERO, Expr, load, make_column, sum_terms
from gibbsmith.algebra.interval import MAX_FINITE, REAL, Interval
from gibbsmith.algebra.primitive import drop_interval
from gibbsmith.algebra.rewrite import select_rows
from gibbsmith.conditionals.element_block import ElementBlock, find_block_nodes
from gibbsmith.conditionals.log_density import JointLogDensity, find_intersecting_loads
from gibbsmith.conditionals.prior_parameters import get_prior_parameters
from gibbsmith.distributions.continuous import NORMAL
from gibbsmith.functions.lazy_array import LazyArray
from gibbsmith.graph.dependencies import mark_read_addresses
from gibbsmith.graph.factors import Factor
from gibbsmith.graph.graph import Graph
from gibbsmith.graph.plates import DeterministicPlate
from gibbsmith.native.memory import MemoryAllocator, get_address
from gibbsmith.transforms.adaptation_window import AdaptationWindow
from gibbsmith.transforms.covariate_centring import InterceptShift, find_intercept_shifts
from gibbsmith.transforms.interval import BoundType, IntervalTransform, classify_bounds

# All empirical.
_MIN_TUNING_DRAWS = 10
_MAX_TUNING_DRAWS = 80
_MIN_RANDOM_EFFECTS = 3  # fewer effects stay centred
_MAX_VECTOR_LENGTH = 6  # longer multivariate normal effects stay centred
_MIN_UNMERGED_SIZE = 16  # smaller blocks are merged into one transform, to reduce code size
_MIN_PRIOR_WEIGHT = 1e-6  # keeps the data precision finite
_MIN_CENTRING_THRESHOLD = 0.01  # the smallest value to which that level is reduced


class CoordinateTransform:
    """A map from one coordinate z to each element of `blocks`, which may depend on its parents.

    This base class applies the elements' interval transform.

    Attributes
    ----------
    addresses
        The addresses of the elements, shape (element_count,). Expressions have one row for each.
    """

    is_noncentred = False

    def __init__(self, memory: MemoryAllocator, blocks: Sequence[ElementBlock]) -> None:
        merged = ElementBlock.from_blocks(blocks)
        self.addresses = merged.addresses
        self._interval_transform = IntervalTransform.from_block(memory, merged)

    def to_value(self, z: Expr) -> Expr:
        """Return the elements' values at the coordinate `z`."""
        return self._interval_transform.build_node_value(z)

    def log_det_jacobian(self, z: Expr) -> Expr:
        """Return the log Jacobian of `to_value` at `z`, or -inf outside the support."""
        transform = self._interval_transform
        return transform.log_det_jacobian(z) + transform.compute_support_penalty(z)

    def compute_coordinate(self) -> Expr:
        """Return the coordinate of the values in memory."""
        return self._interval_transform.to_unconstrained(load(make_column(self.addresses)))

    def tune_parameters(self, memory: FloatArray, window: AdaptationWindow) -> None:
        """Estimate the parameters from `window`, and write them to a chain's `memory`."""


class ShiftedIntercept(CoordinateTransform):
    """The intercepts in `block`, whose coordinate is the intercept plus `shift`.

    `shift` is the mean contribution of the uncentred covariates. The Jacobian determinant is 1.
    """

    def __init__(self, memory: MemoryAllocator, block: ElementBlock, shift: Expr) -> None:
        super().__init__(memory, [block])
        self._shift = shift

    def to_value(self, z: Expr) -> Expr:
        return z - self._shift

    def compute_coordinate(self) -> Expr:
        return load(make_column(self.addresses)) + self._shift


class PartiallyNonCentred(CoordinateTransform):
    """Normal effects, standardised by their approximate conditional distribution.

    The elements of `block` have a normal prior with `mean` m and `precision` t. The likelihood of
    each is approximated by one normal observation y with precision d, so that

        x = m + w (y - m) + z / sqrt(t + d),    with centring weight w = d / (t + d).

    d = 0 gives the non-centred form, and a large d the centred form. y and d are tuned, and are
    allocated in `memory`. See Papaspiliopoulos, Roberts and Sköld (2007), "A general framework for
    the parametrization of hierarchical models".
    """

    is_noncentred = True

    def __init__(
        self, memory: MemoryAllocator, block: ElementBlock, mean: Expr, precision: Expr
    ) -> None:
        super().__init__(memory, [block])
        self._mean = mean
        self._precision = precision
        self._data_precision_addresses = memory.allocate_array(block.size) + np.arange(block.size)
        self._data_mean_addresses = memory.allocate_array(block.size) + np.arange(block.size)
        data_precision = load(make_column(self._data_precision_addresses), Interval(0, MAX_FINITE))
        self._conditional_precision = precision + data_precision
        data_mean = load(make_column(self._data_mean_addresses), REAL)
        self._conditional_mean = (
            mean + (data_mean - mean) * data_precision / self._conditional_precision
        )

    def to_value(self, z: Expr) -> Expr:
        return self._conditional_mean + z / sqrt(self._conditional_precision)

    def log_det_jacobian(self, z: Expr) -> Expr:
        return -0.5 * log(self._conditional_precision)

    def compute_coordinate(self) -> Expr:
        value = load(make_column(self.addresses))
        deviation = value - simplification_barrier(self._conditional_mean)
        return deviation * sqrt(self._conditional_precision)

    def tune_parameters(self, memory: FloatArray, window: AdaptationWindow) -> None:
        if len(window.draws) < _MIN_TUNING_DRAWS:
            return
        size = self.addresses.size
        samples = [
            (
                state[self.addresses],
                evaluate_rows(self._mean, size, state),
                evaluate_rows(self._precision, size, state),
            )
            for state in window.iterate_states(memory, _MAX_TUNING_DRAWS)
        ]
        values, means, precisions = np.moveaxis(np.array(samples), 1, 0)
        precision = np.median(precisions, axis=0)
        # Solve var(x) = k^2 var(m) + k / t for the prior weight k = 1 - w, in units of 1 / t.
        value_variance = values.var(axis=0) * precision
        mean_variance = means.var(axis=0) * precision
        prior_weight = 2 * value_variance / (1 + np.sqrt(1 + 4 * value_variance * mean_variance))
        centring_weight = 1 - np.clip(prior_weight, _MIN_PRIOR_WEIGHT, 1)
        # Small weights are sampling noise. Where var(m) is large, as in a random walk, they
        # accumulate from one effect to the next, so the threshold is lower there.
        threshold = np.maximum(
            thresholds.CENTRING_NOISE_LEVEL / np.sqrt(1 + mean_variance), _MIN_CENTRING_THRESHOLD
        )
        centring_weight = np.where(centring_weight > threshold, centring_weight, 0)
        mean = means.mean(axis=0)
        data_offset = (values.mean(axis=0) - mean) / np.maximum(centring_weight, threshold)
        memory[self._data_precision_addresses] = precision * centring_weight / (1 - centring_weight)
        memory[self._data_mean_addresses] = mean + data_offset


def select_coordinate_transforms(
    graph: Graph,
    memory: MemoryAllocator,
    target: JointLogDensity,
    blocks: Sequence[ElementBlock],
    changed_mask: BoolArray,
    stale_mask: BoolArray,
) -> list[CoordinateTransform]:
    """Return transforms that cover `blocks`, non-centring normal effects whose parents change.

    Parameters
    ----------
    graph, memory
        The model, and the allocator for tuning parameters.
    target, blocks
        The log density, and the elements that the update moves.
    changed_mask
        By address, whether the update changes the value.
    stale_mask
        By address, whether the value is out of date during the update, as a marginalised one is.
        A transform cannot depend on such a parent.
    """
    transforms, blocks = _shift_intercepts(graph, memory, target, blocks)
    # Slopes stay centred, because their priors could read the intercepts that they shift.
    slope_mask = np.zeros_like(changed_mask)
    mark_read_addresses(slope_mask, (transform.to_value(ZERO) for transform in transforms))
    small_blocks: dict[bool, list[ElementBlock]] = {}  # by whether any element is bounded
    for block in blocks:
        is_slope = slope_mask[block.addresses].any()
        normals = [] if is_slope else _split_into_univariate_normals(graph, block)
        parameters = [x for _, mean, precision in normals for x in (mean, precision)]
        if any(find_intersecting_loads(x, changed_mask) for x in parameters) and not any(
            find_intersecting_loads(x, stale_mask) for x in parameters
        ):
            transforms += [PartiallyNonCentred(memory, *normal) for normal in normals]
        elif block.size >= _MIN_UNMERGED_SIZE:
            transforms.append(CoordinateTransform(memory, [block]))
        else:
            small_blocks.setdefault(_has_bounds(block), []).append(block)
    return transforms + [CoordinateTransform(memory, merged) for merged in small_blocks.values()]


def _shift_intercepts(
    graph: Graph, memory: MemoryAllocator, target: JointLogDensity, blocks: Sequence[ElementBlock]
) -> tuple[list[CoordinateTransform], list[ElementBlock]]:
    """Return transforms for the intercepts of uncentred covariates, and the remaining elements."""
    merged = ElementBlock.from_blocks(blocks)
    is_unbounded = classify_bounds(merged.lower, merged.upper) == BoundType.UNBOUNDED
    is_available = target.make_mask(merged.addresses[is_unbounded])
    is_remaining = np.ones_like(is_available)
    transforms: list[CoordinateTransform] = []
    pending = find_intercept_shifts(target, is_available, target.make_mask(merged.addresses))
    while pending:
        addresses, shift = pending.pop(0)
        for block in blocks:
            block = block.select_elements(
                np.isin(block.addresses, addresses) & is_remaining[block.addresses]
            )
            if not block.size:
                continue
            is_remaining[block.addresses] = False
            block_shift = select_rows(shift, np.searchsorted(addresses, block.addresses))
            transforms.append(ShiftedIntercept(memory, block, block_shift))
            # The common mean of random intercepts must move with them.
            if block.plate.distribution is NORMAL and not shift.is_varying:
                mean, _ = get_prior_parameters(graph, block)
                if mean.op == "load" and mean.args[0].op == "const":
                    address = np.array([get_address(mean)])
                    if is_available[address] and not find_intersecting_loads(
                        shift, target.make_mask(address)
                    ):
                        pending.append(InterceptShift(address, shift))
    remainders = (block.select_elements(is_remaining[block.addresses]) for block in blocks)
    return transforms, [block for block in remainders if block.size]


def _has_bounds(block: ElementBlock) -> bool:
    return bool(classify_bounds(block.lower, block.upper).any())


def _split_into_univariate_normals(
    graph: Graph, block: ElementBlock
) -> list[tuple[ElementBlock, Expr, Expr]]:
    """Return (elements, mean, precision) for the normal effects in `block`, if it has any.

    A multivariate normal is factorised into the distribution of each element given the later ones.
    """
    plate = block.plate
    if block.size < _MIN_RANDOM_EFFECTS or plate.constraint or _has_bounds(block):
        return []
    if plate.distribution is NORMAL:
        mean, precision = get_prior_parameters(graph, block)
        return [(block, mean, precision)]
    if plate.distribution.name != "dmnorm" or np.ptp(plate.target_array.size):
        return []
    nodes, length = find_block_nodes(block), int(plate.target_array.size[0])
    if (
        length > _MAX_VECTOR_LENGTH
        or nodes.size < _MIN_RANDOM_EFFECTS
        or block.size != length * nodes.size
    ):
        return []

    def inline_element(array: LazyArray, position: int) -> Expr:
        element = array.get_element(nodes, np.full_like(nodes, position))
        return fold_constants(graph.inline_expression(element, nodes.size))

    means = [inline_element(plate.arguments[0], k) for k in range(length)]
    residuals = [inline_element(plate.target_array, k) - means[k] for k in range(length)]
    precision_rows = [
        [inline_element(plate.arguments[1], i + length * j) for j in range(length)]
        for i in range(length)
    ]
    normals = []
    for k, row in enumerate(precision_rows):  # Gaussian elimination marginalises elements below k
        later_indices, pivot = range(k + 1, length), drop_interval(row[k])
        for i in later_indices:
            precision_rows[i] = [
                entry - pivot_entry * row[i] / pivot
                for entry, pivot_entry in zip(precision_rows[i], row, strict=True)
            ]
        addresses = plate.target_array.get_addresses(nodes, np.full_like(nodes, k))
        mean = means[k] - sum_terms(row[i] * residuals[i] for i in later_indices) / pivot
        elements = block.select_elements(np.searchsorted(block.addresses, addresses))
        normals.append((elements, mean, pivot))
    return normals


def transform_log_density(
    target: JointLogDensity,
    transforms: Sequence[CoordinateTransform],
    start_address: int,
    memory_size: int,
) -> JointLogDensity:
    """Return `target` as a function of the coordinates of `transforms`, with their Jacobians.

    The coordinates are consecutive from `start_address`, in a memory of `memory_size` values.
    """
    plates, factors = list(target.plates), list(target.factors)
    for transform in transforms:
        size = transform.addresses.size
        z = load(make_column(start_address + np.arange(size)), REAL)
        plates.append(DeterministicPlate(transform.addresses, transform.to_value(z)))
        factors.append(Factor(transform.log_det_jacobian(z), size))
        start_address += size
    outputs = [*target.outputs, *(transform.addresses for transform in transforms)]
    return JointLogDensity(factors, plates, memory_size, outputs)
