"""Arrays indexed by the loop row, and loop fusion for sums."""

from collections.abc import Iterable

from gibbsmith.algebra.expression import ROW, Expr, get_terms, load, sum_terms
from gibbsmith.algebra.interval import REAL, Interval
from gibbsmith.graph.factors import Factor
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.native.memory import MemoryAllocator
from gibbsmith.native.stores import Reduction, Store, store_add

# A row count, and the stores to execute on each row.
type RowLoop = tuple[int, Iterable[Store]]


def allocate_row_array(
    memory: MemoryAllocator, row_count: int, bounds: Interval = REAL, initial: float | None = None
) -> Expr:
    """Allocate `row_count` values in `memory`, and return the load of the current row's value.

    `bounds` is the interval that the values are declared to lie in, and `initial` is their value in
    a new chain.
    """
    return load(memory.allocate_array(row_count, initial) + ROW, bounds)


def get_array_slice(array: Expr, row_count: int) -> slice:
    """Return the memory slice of the `row_count` values of an `array` from `allocate_row_array`."""
    start = int(sum(term.value for term in get_terms(array.args[0]) if term is not ROW))
    return slice(start, start + row_count)


def emit_fused_loops(builder: KernelBuilder, loops: Iterable[RowLoop]) -> None:
    """Emit independent `loops` into `builder`, fusing those that have the same row count.

    Within a fused loop, stores with the same address and reduction become one store of their sum.
    """
    fused_loops: dict[int, dict[tuple[Expr, Reduction | None], list[Expr]]] = {}
    for row_count, stores in loops:
        for address, value, reduction in stores:
            fused_loops.setdefault(row_count, {}).setdefault((address, reduction), []).append(value)
    for row_count, values_by_destination in fused_loops.items():
        fused_stores = [
            Store(address, sum_terms(values), reduction)
            for (address, reduction), values in values_by_destination.items()
        ]
        builder.emit_row_loop(row_count, *fused_stores)


def emit_factor_sum(builder: KernelBuilder, factors: Iterable[Factor], accumulator: Expr) -> None:
    """Emit code into `builder` that sets the scalar `accumulator` to the sum of `factors`."""
    builder.emit_assignment(accumulator, 0)
    emit_fused_loops(
        builder, ((factor.row_count, [store_add(accumulator, factor.value)]) for factor in factors)
    )
