"""Lazy arrays: array values on all rows (loop iterations) of a statement at once.

A lazy array stores its shape on each row, and builds the scalar expression of an element on
request. Flat indices are 0-based and column-major, the order in which `c()` flattens.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from typing import Any, NoReturn, Protocol

import numpy as np
from numpy.typing import NDArray

from gibbsmith.algebra.array_types import IntArray
from gibbsmith.algebra.evaluation import evaluate_addresses
from gibbsmith.algebra.expression import NAN, ONE, Expr, Operand, load, make_column, to_expr
from gibbsmith.algebra.primitive import (
    index_to_offset,
    is_between,
    is_integer_valued,
    logical_and,
    select,
)
from gibbsmith.algebra.rewrite import select_rows
from gibbsmith.algebra.row_indexing import expand_rows, get_row_keys, group_rows
from gibbsmith.functions.matrix_routines import MatrixRoutine
from gibbsmith.native.stores import Reduction

_SHAPE_HASH_MULTIPLIER = 1_000_003  # a prime, for a polynomial hash of the dimensions

# Maps row indices and flat indices, both of shape (n,), to an expression with n rows.
type ElementGetter = Callable[[IntArray, IntArray], Expr]


class NodeScope(Protocol):
    """Creates anonymous nodes for intermediate results that no single formula can express."""

    def reserve_nodes(self, count: int) -> IntArray:
        """Return the consecutive addresses of `count` new nodes."""

    def define_nodes(
        self,
        targets: IntArray,
        value: Expr,
        reduction: Reduction | None = None,
        node: IntArray | None = None,
    ) -> None:
        """Define the nodes at the addresses `targets` as the rows of `value`.

        With a `reduction`, row `i` of `value` contributes to `targets[node[i]]`.
        """

    def apply_routine(self, routine: MatrixRoutine, inputs: IntArray) -> IntArray:
        """Define nodes as `routine` of the matrices at `inputs`, and return their addresses.

        `inputs` holds addresses, and has shape (matrix_count, row_count, column_count).
        """

    def load_nodes(self, addresses: IntArray, label: Hashable = None) -> Expr:
        """Return the values at `addresses`, one per row, with the source `label`."""

    def check_row_count(self, count: int) -> None:
        """Raise an error if a table of `count` rows would exceed the size limit."""

    def raise_error(self, cause: str, hint: str | None = None) -> NoReturn:
        """Raise an error with `cause` and `hint`, located at the current statement."""


class LazyArray:
    """A scalar, vector or array on each row.

    `sums_to_one` may be set if the elements on every row are known to sum to 1.

    Parameters
    ----------
    scope
        Creates nodes for intermediate results, and reports errors.
    row_count
        The number of rows.
    dims
        For each dimension, its length on each row, of shape (row_count,). Empty for a scalar.
    row_keys
        Arrays of shape (row_count,). Rows that agree in all of them have equal values.
    get_element
        Builds the expression of the elements at given rows and flat indices.
    label
        Identifies the source term.
    """

    def __init__(
        self,
        scope: NodeScope,
        row_count: int,
        dims: Sequence[IntArray],
        row_keys: Sequence[NDArray[Any]],
        get_element: ElementGetter,
        label: Any = None,
    ) -> None:
        self.scope, self.row_count, self.dims, self.label = scope, row_count, tuple(dims), label
        self._row_keys, self.get_element = list(row_keys), get_element
        self.sums_to_one = False

    @property
    def row_keys(self) -> list[NDArray[Any]]:
        return self._row_keys

    @property
    def size(self) -> IntArray:
        """The number of elements on each row, of shape (row_count,)."""
        size: IntArray = reduce(np.multiply, self.dims, np.ones(self.row_count, np.int64))
        return size

    @property
    def expr(self) -> Expr:
        """The first element on each row; for a scalar, its value."""
        return self.get_element(np.arange(self.row_count), np.zeros(self.row_count, np.int32))

    def expand_elements(self) -> tuple[IntArray, Expr]:
        """Return a table with one row per element: the source row indices, and the values."""
        if not self.dims:
            return np.arange(self.row_count, dtype=np.int32), self.expr
        self.scope.check_row_count(int(self.size.sum()))
        rows, indices = expand_rows(self.size)
        return rows, self.get_element(rows, indices)

    def select_rows(self, rows: IntArray, scope: NodeScope | None = None) -> LazyArray:
        """Return this array restricted to the 1-D indices `rows`, in `scope` if given."""
        scope = scope or self.scope
        if not self.dims:
            return LazyScalar(scope, rows.size, select_rows(self.expr, rows))
        selection = LazyArray(
            scope,
            rows.size,
            [dim[rows] for dim in self.dims],
            [key[rows] for key in self.row_keys],
            lambda selected_rows, indices: self.get_element(rows[selected_rows], indices),
        )
        selection.sums_to_one = self.sums_to_one
        return selection

    def make_view(
        self, dims: Sequence[IntArray], map_indices: Callable[[IntArray, IntArray], IntArray]
    ) -> LazyArray:
        """Return a view of shape `dims`; `map_indices(rows, indices)` gives the source indices."""
        return self.derive_array(
            dims, lambda rows, indices: self.get_element(rows, map_indices(rows, indices))
        )

    def derive_array(
        self, dims: Sequence[IntArray], get_element: ElementGetter, *others: LazyArray
    ) -> LazyArray:
        """Return an array of shape `dims` with the elements `get_element`.

        They may depend only on this array, `others` and `dims`, whose row keys it inherits.
        """
        keys = [key for array in (self, *others) for key in array.row_keys]
        return LazyArray(self.scope, self.row_count, dims, [*keys, *dims], get_element)

    def make_scalar(self, value: Operand | NDArray[Any]) -> LazyArray:
        """Return `value`, an operand or an array of shape (row_count,), as a lazy scalar."""
        expr = make_column(value * 1.0) if isinstance(value, np.ndarray) else to_expr(value)
        return LazyScalar(self.scope, self.row_count, expr)

    def make_index_array(self) -> LazyArray:
        """Return an array of this shape that holds each element's 1-based flat index."""
        return LazyArray(
            self.scope,
            self.row_count,
            self.dims,
            self.dims,
            lambda _, indices: make_column(indices + 1.0),
        )

    def select_element(self, index: LazyArray) -> LazyArray:
        """Return the element at the 1-based, possibly stochastic `index`; NaN if it is invalid."""
        size = make_column(self.size * 1.0)
        is_valid = logical_and(is_integer_valued(index.expr), is_between(1, index.expr, size))
        offset = index_to_offset(index.expr, size)
        if offset.is_constant:
            value = self.get_element(
                np.arange(self.row_count), evaluate_addresses(offset, self.row_count)
            )
        else:
            value = self.load_at_offset(offset)
        return self.make_scalar(select(is_valid, value, NAN))

    def load_at_offset(self, offset: Expr) -> Expr:
        """Return the element at the stochastic 0-based `offset`, which must be in bounds."""
        return load(make_column(self.store_elements().start) + offset)

    def tabulate_choices(self) -> tuple[LazyArray, Expr] | None:
        """Return the alternatives that stochastic subscripts select among, or None.

        The result is an array with one row per alternative, and the selected row's index.
        """
        return None

    def build_subscript_condition(self) -> Expr:
        """Return the condition, on each row, that the stochastic subscripts are valid."""
        return ONE

    def store_elements(self, deduplicate: bool = True) -> StoredArray:
        """Define a node for each element, and return the array of those nodes.

        With `deduplicate`, equal rows share nodes. It must be false for random variates.
        """
        first_rows, group_indices = group_rows(
            self.row_keys if deduplicate else [np.arange(self.row_count)], self.row_count
        )
        rows, value = self.select_rows(first_rows).expand_elements()
        targets = self.scope.reserve_nodes(rows.size)
        self.scope.define_nodes(targets, value)
        size = self.size[first_rows]
        return StoredArray(self, targets[np.cumsum(size) - size][group_indices])


class LazyScalar(LazyArray):
    """A scalar `value` on each of `row_count` rows."""

    def __init__(self, scope: NodeScope, row_count: int, value: Expr, label: Any = None) -> None:
        self.scope, self.row_count, self.dims, self.label = scope, row_count, (), label
        self.value, self.sums_to_one = value, False
        self.get_element = lambda rows, _: select_rows(value, rows)

    @property
    def row_keys(self) -> list[NDArray[Any]]:
        return get_row_keys([self.value])

    @property
    def expr(self) -> Expr:
        return self.value


class StoredArray(LazyArray):
    """An array shaped like `template`, contiguous in memory from `start[i]` on row `i`."""

    def __init__(self, template: LazyArray, start: IntArray) -> None:
        def get_element(rows: IntArray, indices: IntArray) -> Expr:
            return template.scope.load_nodes(start[rows] + indices, template.label)

        super().__init__(
            template.scope, template.row_count, template.dims, [start], get_element, template.label
        )
        self.start = start

    def store_elements(self, deduplicate: bool = True) -> StoredArray:
        return self


def describe_shape(array: LazyArray, row: int | np.intp) -> str:
    """Describe the shape of `array` on `row`, for an error message."""
    sizes = [int(dim[row]) for dim in array.dims if dim[row] != 1]
    if 0 in sizes:
        return "empty"
    if len(sizes) > 1:
        return f"a {' x '.join(map(str, sizes))} array"
    return f"a vector of {sizes[0]}" if sizes else "a scalar"


def find_shape_mismatch(a: LazyArray, b: LazyArray) -> int | None:
    """Return the first row where `a` and `b` differ in shape, ignoring unit dimensions, or None."""

    def hash_shape(array: LazyArray) -> IntArray:
        shape_hash = np.zeros(array.row_count, np.int64)
        for dim in array.dims:
            shape_hash = np.where(
                dim == 1, shape_hash, shape_hash * _SHAPE_HASH_MULTIPLIER + dim + 1
            )
        return shape_hash

    mismatched_rows = np.flatnonzero(hash_shape(a) != hash_shape(b))
    return int(mismatched_rows[0]) if mismatched_rows.size else None


def map_elements(function: Callable[..., Operand], *arrays: LazyArray) -> LazyArray:
    """Apply the scalar `function` elementwise to `arrays`, broadcasting those with one element."""
    largest = max(
        arrays,
        key=lambda array: (int(array.size.sum()), len(array.dims)) if array.dims else (-1, 0),
    )
    if not largest.dims:
        return largest.make_scalar(function(*(array.expr for array in arrays)))
    for array in arrays:
        if array.dims and (rows := np.flatnonzero(array.size != 1)).size:
            a, b = largest.select_rows(rows), array.select_rows(rows)
            if (row := find_shape_mismatch(a, b)) is not None:
                largest.scope.raise_error(
                    f"cannot combine {describe_shape(a, row)} with {describe_shape(b, row)}"
                )
    last_indices = [array.size - 1 for array in arrays]

    def get_element(rows: IntArray, indices: IntArray) -> Expr:
        elements = (
            x.get_element(rows, np.minimum(indices, last_index[rows]))
            for x, last_index in zip(arrays, last_indices, strict=True)
        )
        return to_expr(function(*elements))

    return largest.derive_array(largest.dims, get_element, *(x for x in arrays if x is not largest))


def map_outer(function: Callable[[Expr, Expr], Operand], a: LazyArray, b: LazyArray) -> LazyArray:
    """Return the matrix whose element (i, j) is `function(a[i], b[j])`."""
    height = a.size
    return a.derive_array(
        (height, b.size),
        lambda rows, indices: to_expr(
            function(
                a.get_element(rows, indices % height[rows]),
                b.get_element(rows, indices // height[rows]),
            )
        ),
        b,
    )


def scan_elements(
    step: Callable[..., Expr], initial: LazyArray, *arrays: LazyArray, deduplicate: bool = True
) -> LazyArray:
    """Return the scalar `initial`, followed by each value of `step(previous, *elements)`.

    `arrays` supply the elements, so the result is one element longer than they are. With
    `deduplicate`, equal rows share nodes.
    """
    template = initial.derive_array((arrays[0].size + 1,), initial.get_element, *arrays)
    first_rows, group_indices = group_rows(
        template.row_keys if deduplicate else [np.arange(template.row_count)], template.row_count
    )
    size, scope = template.size[first_rows], template.scope
    scope.check_row_count(int(size.sum()))
    start = scope.reserve_nodes(int(size.sum()))[np.cumsum(size) - size]
    scope.define_nodes(start, select_rows(initial.expr, first_rows))
    rows, indices = expand_rows(size - 1)
    previous = start[rows] + indices
    elements = (array.get_element(first_rows[rows], indices) for array in arrays)
    scope.define_nodes(previous + 1, step(load(make_column(previous)), *elements))
    return StoredArray(template, start[group_indices])
