"""Analysis of addresses, to choose between contiguous, enumerated and gathered accesses."""

import numpy as np

from gibbsmith.algebra.expression import (
    ROW,
    ZERO,
    Expr,
    add,
    make_constant,
    memoize,
)

# Up to this many possible offsets, selects are faster than a gather or scatter (empirical).
MAX_ENUMERATED_OFFSETS = 5


@memoize
def split_address(address: Expr) -> tuple[Expr, Expr]:
    """Return the row-invariant base of `address` and its row-dependent offset.

    The offset is `ROW` if the access is contiguous.
    """
    if not address.is_varying:
        return address, ZERO
    terms = [
        subterm
        for term in (address.args if address.op == "add" else (address,))
        for subterm in _to_row_offset(term)
    ]
    return add(*(x for x in terms if not x.is_varying)), add(*(x for x in terms if x.is_varying))


def _to_row_offset(term: Expr) -> tuple[Expr, ...]:
    """Split a column of consecutive integers into its first value and `ROW`."""
    if term.op == "column" and term.is_varying:
        values = term.column.values
        if values[-1] - values[0] == values.size - 1 and (np.diff(values) == 1).all():
            return make_constant(values[0]), ROW
    return (term,)


def enumerate_offsets(offset: Expr) -> range | None:
    """Return the possible values of `offset`, or None if there are too many to enumerate."""
    lower, upper, _ = offset.interval
    return range(int(lower), int(upper) + 1) if upper - lower < MAX_ENUMERATED_OFFSETS else None
