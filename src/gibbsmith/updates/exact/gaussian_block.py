"""The joint Gibbs update of elements whose full conditional is multivariate normal."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gibbsmith import thresholds
from gibbsmith.algebra.array_types import BoolArray, FloatArray, IntArray
from gibbsmith.algebra.constant_folding import fold_constants, split_constant_factor
from gibbsmith.algebra.differentiation import compute_gradient
from gibbsmith.algebra.evaluation import evaluate_addresses, evaluate_expr
from gibbsmith.algebra.expression import ONE, ROW, Expr, get_terms, load, make_column, sum_terms
from gibbsmith.algebra.interval import REAL
from gibbsmith.algebra.primitive import drop_interval, equal, less, logical_not
from gibbsmith.codegen.loops import RowLoop, emit_fused_loops
from gibbsmith.codegen.precise_ldl import PreciseElimination, ProductTable, find_min_pivot_ratio
from gibbsmith.codegen.sparse_ldl import (
    EliminationPattern,
    SparseLDLSolver,
    find_elimination_pattern,
)
from gibbsmith.conditionals.element_block import ElementBlock
from gibbsmith.conditionals.log_density import (
    JointLogDensity,
    LocalSubgraph,
    find_intersecting_loads,
)
from gibbsmith.conditionals.quadratic import compute_degree, iterate_quadratic_terms
from gibbsmith.graph.read_sets import ReadSet
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.native.memory import MemoryAllocator
from gibbsmith.native.stores import Store, store, store_add
from gibbsmith.transforms.interval import BoundType, classify_bounds
from gibbsmith.updates.base import Update, UpdateDescription
from gibbsmith.updates.proposal import (
    Candidate,
    PlanningContext,
    Proposal,
    Rejection,
)

_METHOD = "multivariate normal draw"
_MAX_STORES_PER_ROW = 24  # more contributions per row are looped over; empirical

# Limits on the ratio of a pivot to its diagonal entry. Its relative error is 1e-16 over this ratio.
_MIN_PLANNED_PIVOT_RATIO = 1e-10  # below this, with guessed weights, the precise path is compiled
_MIN_ACCURATE_PIVOT_RATIO = 1e-8  # below this, it is run
_MIN_USABLE_PIVOT_RATIO = 1e-14  # below this, or its square on that path, the draw is discarded
_LARGE_WEIGHT = 1e6  # the guess for the unknown precision of the data; empirical


class PrecisionEntries(NamedTuple):
    """On each row, `multipliers * weight` is added to Q[row_indices, column_indices].

    Each array has shape (row_count,), or (1,) if it is the same on every row. The multipliers are
    data, and `weight` depends on the chain's state.
    """

    row_count: int
    row_indices: IntArray
    column_indices: IntArray
    multipliers: FloatArray
    weight: Expr


def propose_gaussian_blocks(
    context: PlanningContext, blocks: Sequence[ElementBlock]
) -> Iterator[Proposal]:
    """Propose updates for the parts of `blocks` that are jointly normal.

    Blocks are merged greedily, from the largest, as long as the density is quadratic in the union.
    """
    target = context.target
    quadratic_blocks = [
        quadratic_block
        for block in blocks
        if not (block.is_integer or block.plate.constraint)
        and (quadratic_block := _select_quadratic_elements(target, block))
    ]
    quadratic_blocks.sort(key=lambda quadratic_block: -quadratic_block[0].size)
    while quadratic_blocks:
        member_mask = target.make_mask(np.zeros(0, int))
        members, deferred = [], []
        for block, subgraph in quadratic_blocks:
            if _is_quadratic(subgraph, member_mask | subgraph.changed_mask):
                member_mask |= subgraph.changed_mask
                members.append(block)
            elif members:
                deferred.append((block, subgraph))
        quadratic_blocks = deferred
        yield (proposal := _propose_block(target, members) if members else None)
        # If the union is too expensive, a single plate may not be.
        if not isinstance(proposal, Candidate) and len(members) > 1:
            yield from (_propose_block(target, [block]) for block in members)


def _iterate_terms(
    subgraph: LocalSubgraph, mask: BoolArray
) -> Iterator[tuple[Expr, dict[Expr, ReadSet]]]:
    """Yield each term of the factors of `subgraph`, with its loads that intersect `mask`."""
    for factor in subgraph.factors:
        for term in get_terms(factor.value):
            yield term, find_intersecting_loads(term, mask)


def _is_quadratic(subgraph: LocalSubgraph, mask: BoolArray) -> bool:
    return all(compute_degree(term, loads) <= 2 for term, loads in _iterate_terms(subgraph, mask))


def _select_quadratic_elements(
    target: JointLogDensity, block: ElementBlock
) -> tuple[ElementBlock, LocalSubgraph] | None:
    """Return the elements that are individually normal and have no random subscript, if any."""
    block = block.select_elements(classify_bounds(block.lower, block.upper) == BoundType.UNBOUNDED)
    if not block.size:
        return None
    subgraph = target.extract_subgraph(block.addresses)
    excluded_reads = [
        read_set
        for subset in subgraph.descendants
        for plate in subset.component.plates
        for read_set, _ in plate.read_sets
    ]
    for term, loads in _iterate_terms(subgraph, subgraph.changed_mask):
        is_quadratic = compute_degree(term, loads) <= 2
        excluded_reads += [
            read_set
            for element_load, read_set in loads.items()
            if not element_load.args[0].is_constant
            or not (is_quadratic or compute_degree(term, {element_load}) <= 2)
        ]
    excluded_mask = target.make_mask(np.zeros(0, int))
    for read_set in excluded_reads:
        excluded_mask.put(read_set.list_addresses(), True, mode="clip")
    if not excluded_mask[block.addresses].any():
        return block, subgraph
    block = block.select_elements(~excluded_mask[block.addresses])
    return (block, target.extract_subgraph(block.addresses)) if block.size else None


def _propose_block(target: JointLogDensity, blocks: list[ElementBlock]) -> Proposal:
    """Propose the update of those `blocks` that have off-diagonal precision, within cost limits."""
    addresses = np.concatenate([block.addresses for block in blocks])
    size = addresses.size
    if size < 2:
        return None
    subgraph = target.extract_subgraph(addresses)
    factor_sizes = [
        (factor.row_count, len(find_intersecting_loads(factor.value, subgraph.changed_mask)))
        for factor in subgraph.factors
    ]
    entry_count = sum(row_count * load_count**2 / 2 for row_count, load_count in factor_sizes)
    if entry_count > thresholds.MAX_PRECISION_ENTRIES:
        return Rejection(blocks, _METHOD, "its precision matrix has too many terms")
    index_by_address = np.full(target.size + 1, size, np.int32)  # `size` if outside the block
    index_by_address[addresses] = np.arange(size)
    entries = list(_iterate_precision_entries(subgraph, index_by_address))
    index_pairs = [np.broadcast_arrays(x.row_indices, x.column_indices) for x in entries]
    rows, columns = (
        np.concatenate([np.zeros(0, int), *(pair[axis] for pair in index_pairs)]) for axis in (0, 1)
    )
    is_off_diagonal = (rows != columns) & (np.maximum(rows, columns) < size)
    rows, columns = rows[is_off_diagonal], columns[is_off_diagonal]
    is_coupled = np.bincount(np.append(rows, columns), minlength=size) > 0
    coupled = [block for block in blocks if is_coupled[index_by_address[block.addresses]].any()]
    if len(coupled) < len(blocks):
        return _propose_block(target, coupled) if coupled else None
    pattern = find_elimination_pattern(size, rows, columns)
    total_loads = sum(row_count * load_count for row_count, load_count in factor_sizes)
    if (
        pattern.dense_size**3
        > thresholds.DENSE_COST_ALLOWANCE + thresholds.DENSE_COST_PER_LOAD * total_loads
    ):
        return Rejection(
            blocks, _METHOD, f"{pattern.dense_size} of its elements are densely coupled"
        )
    return Candidate(
        blocks,
        _METHOD,
        lambda memory: GaussianBlockUpdate(memory, blocks, subgraph, entries, pattern),
    )


class _PartialDerivative(NamedTuple):
    """The derivative `multipliers * weight` with respect to the elements `indices`."""

    indices: IntArray
    multipliers: FloatArray
    weight: Expr


def _split_gradient(
    gradient: dict[Expr, Expr], index_by_address: IntArray
) -> list[_PartialDerivative]:
    derivatives = []
    for element_load, derivative in gradient.items():
        constant, weight = split_constant_factor(derivative)
        indices = index_by_address[ReadSet.from_load(element_load).base_addresses]
        derivatives.append(_PartialDerivative(indices, evaluate_expr(constant).ravel(), weight))
    return derivatives


def _iterate_precision_entries(
    subgraph: LocalSubgraph, index_by_address: IntArray
) -> Iterator[PrecisionEntries]:
    """Yield the upper triangle of the negative Hessian of each product of two linear forms."""
    for factor in subgraph.factors:
        loads = find_intersecting_loads(factor.value, subgraph.changed_mask)
        for product in iterate_quadratic_terms(factor.value, loads):
            constant, common_weight = split_constant_factor(product.weight)
            scales = evaluate_expr(constant).ravel()
            is_square = product.left_gradient is product.right_gradient
            left_derivatives = _split_gradient(product.left_gradient, index_by_address)
            right_derivatives = _split_gradient(product.right_gradient, index_by_address)
            weights = {
                (left_weight, right_weight): fold_constants(
                    common_weight * left_weight * right_weight
                )
                for left_weight in dict.fromkeys(x.weight for x in left_derivatives)
                for right_weight in dict.fromkeys(x.weight for x in right_derivatives)
            }
            for i, left in enumerate(left_derivatives):
                for j in range(i if is_square else 0, len(right_derivatives)):
                    right = right_derivatives[j]
                    # A diagonal entry counts twice, and so does each cross term of a square.
                    is_diagonal = left.indices == right.indices
                    multiplicity = (-1.0 - is_diagonal) * (1 + (is_square and i != j))
                    multipliers = scales * left.multipliers * right.multipliers * multiplicity
                    row_count, weight = factor.row_count, weights[left.weight, right.weight]
                    if left.indices.size == right.indices.size == 1 and not weight.is_varying:
                        multipliers = multipliers.sum(keepdims=True) * (
                            row_count / multipliers.size
                        )
                        row_count = 1
                    yield PrecisionEntries(
                        row_count, left.indices, right.indices, multipliers, weight
                    )


class GaussianBlockUpdate(Update):
    """An exact joint draw of elements in which the log density is quadratic.

    With g the gradient at the current value x, and Q the negative Hessian, the new value is x + d,

        d ~ Normal(inverse(Q) g, inverse(Q)).

    Its distribution is the full conditional whatever x is, so the posterior is invariant. Drawing
    the increment d avoids cancellation when x is large. A draw that is not finite is discarded.
    If Q is ill-conditioned, it is factorised in double-double arithmetic.

    Parameters
    ----------
    memory
        The allocator for the solver and the gradient.
    blocks, subgraph
        The elements, and their factors.
    entries, pattern
        The contributions to Q, and its elimination order. Both index the concatenated blocks.

    References
    ----------
    Rue (2001), "Fast sampling of Gaussian Markov random fields".
    """

    is_exact = True

    def __init__(
        self,
        memory: MemoryAllocator,
        blocks: list[ElementBlock],
        subgraph: LocalSubgraph,
        entries: list[PrecisionEntries],
        pattern: EliminationPattern,
    ) -> None:
        self.blocks = blocks
        self.subgraph = subgraph
        self.method_name = (
            f"exact draw, in one block of {pattern.rank.size}, which is multivariate normal"
        )
        self.addresses = np.concatenate([block.addresses for block in blocks])
        # The last rank and the last gradient value are padding, for elements outside the block.
        self._rank = np.append(pattern.rank, pattern.rank.size)
        self.solver = SparseLDLSolver(memory, pattern)
        self._gradient_address = memory.allocate_array(self.addresses.size + 1)
        self._tables = self._group_entries_by_weight(entries)
        self._has_precise_path = self._may_be_ill_conditioned()

    def describe_method(self) -> UpdateDescription:
        is_sparse = len(list(self.solver.iterate_pivots())) > 1
        variants = ["sparse" if is_sparse else "dense", *["precise"] * self._has_precise_path]
        return UpdateDescription(self.method_name, variants=variants)

    def emit_code(self, builder: KernelBuilder) -> None:
        self.emit_factorisation(builder)
        self.emit_draw(builder)

    def emit_factorisation(
        self, builder: KernelBuilder, extra_loops: Iterable[RowLoop] = ()
    ) -> None:
        """Emit code that computes and eliminates Q and g, fusing `extra_loops` with its loops."""
        solver, tables = self.solver, self._tables
        row_invariant_sum = sum_terms(
            weight * make_column(self._sum_by_entry(addresses, multipliers))
            for weight, addresses, multipliers in tables
            if not weight.is_varying
        )
        builder.emit_row_loop(
            solver.buffer_length, store(load(solver.address + ROW), row_invariant_sum)
        )
        builder.emit_row_loop(self.addresses.size, store(load(self._gradient_address + ROW), 0))
        loops = [*extra_loops, *self._iterate_gradient_loops()]
        for weight, addresses, multipliers in tables:
            if not weight.is_varying:
                continue
            row_count, entries_per_row = addresses.shape
            if entries_per_row <= _MAX_STORES_PER_ROW:
                stores = [
                    Store(make_column(addresses[:, k]), make_column(column) * weight, "sum")
                    for k, column in enumerate(multipliers.T)
                ]
                loops.append((row_count, stores))
            else:
                start = builder.memory.allocate_array(row_count)
                builder.emit_row_loop(row_count, store(load(start + ROW), weight))
                weight_addresses = start + np.arange(row_count).repeat(entries_per_row)
                entry = make_column(multipliers) * load(make_column(weight_addresses), REAL)
                builder.emit_row_loop(addresses.size, Store(make_column(addresses), entry, "sum"))
        emit_fused_loops(builder, loops)
        self._emit_right_hand_side(builder)
        solver.emit_elimination(builder)
        if self._has_precise_path:
            self._emit_precise_factorisation(builder)

    def _emit_right_hand_side(self, builder: KernelBuilder) -> None:
        """Emit code that copies g to the solver, and saves the diagonal of Q."""
        solver = self.solver
        gradient_addresses = self._gradient_address + np.argsort(self._rank[:-1])
        for start, row_count, pivot, rhs in solver.iterate_pivots():
            gradient = load(make_column(gradient_addresses[start : start + row_count]))
            builder.emit_row_loop(
                row_count, store(rhs, gradient), store(solver.load_diagonal(start), pivot)
            )

    def _may_be_ill_conditioned(self) -> bool:
        """Return whether Q has a tiny pivot if the largest unknown weight is large, and others 1.

        A weight that has no diagonal entry is a cross term, and is taken to be 0.
        """
        solver, ranks = self.solver, np.arange(self.solver.size)
        diagonal_offsets = solver.get_entry_addresses(ranks, ranks) - solver.address
        matrices: dict[Expr, FloatArray] = {}
        for weight, addresses, multipliers in self._tables:
            matrices[weight] = matrices.get(weight, 0) + self._sum_by_entry(addresses, multipliers)
        traces = {x: matrices[x][diagonal_offsets].sum() for x in matrices if x is not ONE}
        guesses = {weight: float(trace > 0) for weight, trace in traces.items()}
        if traces:
            guesses[max(traces, key=traces.__getitem__)] *= _LARGE_WEIGHT
        buffer = np.zeros(solver.buffer_length)
        for weight, matrix in matrices.items():
            buffer += guesses.get(weight, 1) * matrix
        return find_min_pivot_ratio(solver, buffer) < _MIN_PLANNED_PIVOT_RATIO

    def _emit_precise_factorisation(self, builder: KernelBuilder) -> None:
        """Emit code that repeats the factorisation in double-double if it lost many digits."""
        solver, inaccurate_count = self.solver, builder.memory.allocate_scalar()
        builder.emit_assignment(inaccurate_count, 0)
        for start, row_count, pivot, _ in solver.iterate_pivots():
            is_accurate = less(_MIN_ACCURATE_PIVOT_RATIO * solver.load_diagonal(start), pivot)
            builder.emit_row_loop(row_count, store_add(inaccurate_count, logical_not(is_accurate)))
        with builder.emit_if(less(0, inaccurate_count)):
            elimination = PreciseElimination(builder, solver)
            elimination.emit_assembly(list(self._emit_product_tables(builder)))
            self._emit_right_hand_side(builder)
            elimination.emit_elimination()

    def _emit_product_tables(self, builder: KernelBuilder) -> Iterator[ProductTable]:
        """Emit code that stores the weights and gradients of the terms of Q, and yield products."""
        ranks = np.full(self.subgraph.changed_mask.size, self.solver.size)
        ranks[self.addresses] = self._rank[:-1]

        def store_rows(value: Expr, row_count: int) -> IntArray:
            start = builder.memory.allocate_array(row_count)
            builder.emit_row_loop(row_count, store(load(start + ROW), value))
            return start + np.arange(row_count)

        def store_gradient(gradient: dict[Expr, Expr], row_count: int) -> IntArray:
            """Return the ranks and the addresses of the derivatives; shape (2, n, row_count)."""
            element_ranks = [ranks[evaluate_addresses(x.args[0], row_count)] for x in gradient]
            return np.array([element_ranks, [store_rows(x, row_count) for x in gradient.values()]])

        for factor in self.subgraph.factors:
            row_count = factor.row_count
            loads = find_intersecting_loads(factor.value, self.subgraph.changed_mask)
            for product in iterate_quadratic_terms(factor.value, loads):
                if not (product.left_gradient and product.right_gradient):
                    continue
                weights = store_rows(-product.weight, row_count)
                left = store_gradient(product.left_gradient, row_count)
                if is_square := product.left_gradient is product.right_gradient:
                    right, (i, j) = left, np.triu_indices(left.shape[1])
                else:
                    right = store_gradient(product.right_gradient, row_count)
                    i, j = np.indices((left.shape[1], right.shape[1])).reshape(2, -1)
                rows, left_addresses = left[:, i].reshape(2, -1)
                columns, right_addresses = right[:, j].reshape(2, -1)
                cross_term_counts = (1 + (is_square & (i != j))).repeat(row_count)
                yield ProductTable(
                    self.solver.get_entry_addresses(rows, columns),
                    (1 + (rows == columns)) * cross_term_counts,
                    np.tile(weights, i.size),
                    left_addresses,
                    right_addresses,
                )

    def _sum_by_entry(self, addresses: IntArray, multipliers: FloatArray) -> FloatArray:
        """Return the sum of the `multipliers` at each address of the solver's buffer."""
        offsets = addresses.ravel() - self.solver.address
        sums = np.bincount(offsets, multipliers.ravel(), self.solver.buffer_length)
        return np.asarray(sums, np.float64)

    def _group_entries_by_weight(
        self, all_entries: list[PrecisionEntries]
    ) -> list[tuple[Expr, IntArray, FloatArray]]:
        """Return each weight with its addresses and multipliers, shape (row_count, n)."""
        groups: dict[tuple[Expr, int], list[PrecisionEntries]] = {}
        for entries in all_entries:
            groups.setdefault((entries.weight, entries.row_count), []).append(entries)
        tables = []
        for (weight, row_count), group in groups.items():
            _, *fields, _ = zip(*group, strict=True)
            rows, columns, multipliers = (
                np.column_stack([np.broadcast_to(array, row_count) for array in arrays])
                for arrays in fields
            )
            addresses = self.solver.get_entry_addresses(
                self._rank[rows.ravel()], self._rank[columns.ravel()]
            )
            tables.append((weight, addresses.reshape(rows.shape), multipliers))
        return tables

    def _iterate_gradient_loops(self) -> Iterator[RowLoop]:
        size, changed_mask = self.addresses.size, self.subgraph.changed_mask
        gradient_addresses = np.full(changed_mask.size, self._gradient_address + size, np.int32)
        gradient_addresses[self.addresses] = self._gradient_address + np.arange(size)
        for factor in self.subgraph.factors:
            read_sets = find_intersecting_loads(factor.value, changed_mask)
            stores = []
            for element_load, derivative in compute_gradient(factor.value, read_sets).items():
                addresses = gradient_addresses[read_sets[element_load].base_addresses]
                stores.append(Store(make_column(addresses), derivative, "sum"))
            yield factor.row_count, stores

    def emit_draw(self, builder: KernelBuilder) -> None:
        """Emit code into `builder` that draws and adds the increment, after the factorisation."""
        solution_address = self.solver.solution_address
        checksum = builder.memory.allocate_scalar()
        self.solver.emit_draw(builder, _MIN_USABLE_PIVOT_RATIO ** (1 + self._has_precise_path))
        builder.emit_assignment(checksum, 0)
        builder.emit_row_loop(
            self.addresses.size, store_add(checksum, load(solution_address + ROW))
        )
        is_finite = equal(drop_interval(checksum) - checksum, 0)
        with builder.emit_if(is_finite):
            start = 0
            for block in self.blocks:
                ranks = self._rank[start : start + block.size]
                increment = load(make_column(solution_address + ranks))
                builder.emit_row_loop(block.size, store(block.value, block.value + increment))
                start += block.size
