"""Lowering of a subscripted variable to addresses on every row of its loop domain."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gibbsmith.algebra.array_types import IntArray
from gibbsmith.algebra.expression import NAN, ZERO, Expr, Operand, load, make_column, sum_terms
from gibbsmith.algebra.interval import EXTENDED_REAL
from gibbsmith.algebra.primitive import (
    index_to_offset,
    is_between,
    is_integer_valued,
    logical_all,
    select,
)
from gibbsmith.algebra.rewrite import select_rows
from gibbsmith.algebra.row_indexing import expand_rows, get_row_keys, group_rows
from gibbsmith.functions.lazy_array import LazyArray
from gibbsmith.graph.lowering.address_space import AddressSpace, AllocatedVariable
from gibbsmith.syntax.ast import Number, Reference, Term


class LoweredSubscript(NamedTuple):
    """One zero-based subscript. `start` and `size` have shape (rows,).

    On each row it selects `size` consecutive indices from `start`, or that slice of
    `explicit_indices`. A scalar subscript has no `size`. If it has a `random_index`, which is one-
    based, `start` is zero.
    """

    start: IntArray
    size: IntArray | None = None
    explicit_indices: IntArray | None = None
    random_index: Expr | None = None

    def get_indices(self, rows: IntArray, offset: IntArray | int) -> IntArray:
        """Return the index at `offset` within the subscript on each of `rows`, shape (n,)."""
        position: IntArray = self.start[rows] + offset
        return position if self.explicit_indices is None else self.explicit_indices[position]

    def get_index_range(self) -> tuple[IntArray, IntArray]:
        """Return the minimum and the maximum index on each row."""
        if self.explicit_indices is not None:
            minima = np.minimum.reduceat(self.explicit_indices, self.start)
            return minima, np.maximum.reduceat(self.explicit_indices, self.start)
        return self.start, self.start if self.size is None else self.start + self.size - 1

    def select_rows(self, rows: IntArray) -> LoweredSubscript:
        size = None if self.size is None else self.size[rows]
        return LoweredSubscript(
            self.start[rows],
            size,
            self.explicit_indices,
            self.random_index and select_rows(self.random_index, rows),
        )


class Subarray(LazyArray):
    """The elements of `variable` that the subscripts `axes` of `term` select on each row."""

    def __init__(
        self,
        space: AddressSpace,
        term: Reference,
        variable: AllocatedVariable,
        axes: Sequence[LoweredSubscript],
        row_count: int,
    ) -> None:
        self._address_space, self._term = space, term
        self._variable, self._subscripts = variable, axes
        shape = variable.shape or (1,)
        self._strides = [math.prod(shape[i + 1 :]) for i in range(len(axes))]
        self._random_subscripts = [
            (axis.random_index, length, stride)
            for axis, length, stride in zip(axes, shape, self._strides, strict=False)
            if axis.random_index
        ]
        dims = [axis.size for axis in axes if axis.size is not None]
        keys: list[NDArray[Any]] = [axis.start for axis in axes] + dims
        keys += get_row_keys(index for index, _, _ in self._random_subscripts)
        super().__init__(
            space, row_count, dims, keys, self.get_element, term if space.is_labelled else None
        )
        del self.get_element  # storing the bound method would create a reference cycle
        self.has_random_subscript = bool(self._random_subscripts)
        self.sums_to_one = self._is_simplex()

    def get_addresses(self, rows: IntArray, position: IntArray) -> IntArray:
        """Return the address of each element, with every random subscript set to 1.

        `rows` and the column-major `position` within the subarray have shape (n,).
        """
        addresses = np.full(rows.size, self._variable.address, np.int64)
        for axis, stride in zip(self._subscripts, self._strides, strict=True):
            axis_position: IntArray | int = 0
            if axis.size is not None:
                position, axis_position = np.divmod(position, axis.size[rows])
            addresses += stride * axis.get_indices(rows, axis_position)
        return addresses.astype(np.int32)

    def _make_label(self, position: IntArray) -> Reference | None:
        if not self._address_space.is_labelled or not self.dims:
            return self._term if self._address_space.is_labelled else None
        subscripts: list[Term | None] = []
        source_subscripts = self._term.subscripts or (None,) * len(self._subscripts)
        placeholder_letters = iter("klmnopqrst")
        for axis, subscript in zip(self._subscripts, source_subscripts, strict=True):
            if axis.size is not None:
                position, axis_position = np.divmod(position, int(axis.size.max()))
                is_single_index = (
                    axis_position.min() == axis_position.max() and np.ptp(axis.start) == 0
                )
                first_index = axis.get_indices(np.zeros(1, int), int(axis_position[0]))[0]
                subscript = (
                    Number(first_index + 1.0)
                    if is_single_index
                    else Reference(f"_{next(placeholder_letters)}")
                )
            subscripts.append(subscript)
        return Reference(self._term.name, tuple(subscripts))

    def get_element(self, rows: IntArray, position: IntArray, address_offset: Expr = ZERO) -> Expr:
        """Return the elements at `rows` and `position`, shape (n,), plus `address_offset`.

        The value is NaN where a random subscript is out of range or not an integer.
        """
        space, addresses = self._address_space, self.get_addresses(rows, position)
        if not self._random_subscripts and address_offset is ZERO:
            if (
                is_undefined := ~(space.known_mask[addresses] | space.defined_mask[addresses])
            ).any():
                space.raise_undefined_element(int(addresses[is_undefined.argmax()]))
            return space.load_nodes(addresses, self._make_label(position))
        indices = [
            (select_rows(index, rows), length, stride)
            for index, length, stride in self._random_subscripts
        ]
        offset = sum_terms(
            stride * index_to_offset(index, length) for index, length, stride in indices
        )
        return select(
            logical_all(*(build_index_condition(index, length) for index, length, _ in indices)),
            load(
                make_column(addresses) + offset + address_offset,
                EXTENDED_REAL,
                self._make_label(position),
            ),
            NAN,
        )

    def _find_vector_axis(self) -> int | None:
        """Return the axis of the only non-scalar subscript if it is a range, or else None."""
        vector_axes = [i for i, axis in enumerate(self._subscripts) if axis.size is not None]
        return (
            vector_axes[0]
            if len(vector_axes) == 1 and self._subscripts[vector_axes[0]].explicit_indices is None
            else None
        )

    def load_at_offset(self, position: Expr) -> Expr:
        """Return the element at the zero-based, run-time `position` on each row."""
        if (axis_index := self._find_vector_axis()) is None:
            return super().load_at_offset(position)
        rows = np.arange(self.row_count)
        element = self.get_element(rows, np.zeros_like(rows), self._strides[axis_index] * position)
        return (
            self._relabel_load(element, axis_index, position)
            if self._address_space.is_labelled
            else element
        )

    def _relabel_load(self, element: Expr, axis_index: int, position: Expr) -> Expr:
        read = element.loads[-1]
        subscripts = list(read.label.subscripts)
        subscripts[axis_index] = position.args[0].label if position.args[0].op == "load" else None
        return load(read.args[0], EXTENDED_REAL, Reference(self._term.name, tuple(subscripts)))

    def _enumerate_random_subscripts(self) -> tuple[Subarray, IntArray, list[int]]:
        """Enumerate the values of the random subscripts.

        Returns
        -------
        choices, first_choices, strides
            A subarray with one row per choice, the first choice of each row of this array, and the
            stride of each random subscript among the choices.
        """
        static_keys = [
            x for axis in self._subscripts for x in (axis.start, axis.size) if x is not None
        ]
        first_rows, group = group_rows(static_keys, self.row_count)
        lengths = [length for _, length, _ in self._random_subscripts]
        choice_count = math.prod(lengths)
        self._address_space.check_row_count(first_rows.size * choice_count)
        rows, choice = np.divmod(np.arange(first_rows.size * choice_count), choice_count)
        indices = iter(np.unravel_index(choice, lengths))
        axes = [
            LoweredSubscript(next(indices))
            if axis.random_index
            else axis.select_rows(first_rows[rows])
            for axis in self._subscripts
        ]
        strides = [math.prod(lengths[i + 1 :]) for i in range(len(lengths))]
        return (
            Subarray(self._address_space, self._term, self._variable, axes, rows.size),
            group * choice_count,
            strides,
        )

    def tabulate_choices(self) -> tuple[LazyArray, Expr] | None:
        """Return all choices of the random subscripts, and the index of each row's current choice.

        Return None if no subscript is random, or if some choice has an undefined element.
        """
        if not self._random_subscripts:
            return None
        choices, first_choices, strides = self._enumerate_random_subscripts()
        space, (rows, position) = self._address_space, expand_rows(choices.size)
        addresses = choices.get_addresses(rows, position)
        if not (space.known_mask[addresses] | space.defined_mask[addresses]).all():
            return None
        offsets = (
            stride * index_to_offset(index, length)
            for (index, length, _), stride in zip(self._random_subscripts, strides, strict=True)
        )
        return choices, make_column(first_choices) + sum_terms(offsets)

    def build_subscript_condition(self) -> Expr:
        """Return the condition, on each row, that the random subscripts are valid."""
        return logical_all(*(build_index_condition(x, n) for x, n, _ in self._random_subscripts))

    def _is_simplex(self) -> bool:
        """Return whether every row is exactly one latent Dirichlet node."""
        simplexes = self._address_space.simplexes.get(self._variable.name)
        if simplexes is None or self._find_vector_axis() is None or not self.size.all():
            return False
        if self._random_subscripts:
            return self._enumerate_random_subscripts()[0].sums_to_one
        (first_addresses, size), rows = simplexes, np.arange(self.row_count)
        start, end = (self.get_addresses(rows, is_last * (self.size - 1)) for is_last in (0, 1))
        end_offsets = end - self._variable.address
        return bool(
            ((first_addresses[end_offsets] == start) & (size[end_offsets] == self.size)).all()
        )


def build_index_condition(index: Expr, length: Operand) -> Expr:
    """Return the condition that `index` is an integer from 1 to `length`."""
    return logical_all(is_integer_valued(index), is_between(1, index, length))


def check_subscript_bounds(
    space: AddressSpace,
    variable: AllocatedVariable,
    axes: Sequence[LoweredSubscript],
    describe_row: Callable[[int], str],
    hint: str | None,
) -> None:
    """Raise `ModelError` with `hint` if a constant subscript in `axes` is outside `variable`.

    `describe_row` formats the loop counters of a row for the message.
    """
    shape = variable.shape or (1,)
    for axis_index, (axis, length) in enumerate(zip(axes, shape, strict=False)):
        lower, upper = axis.get_index_range()
        if (is_outside := ((lower < 0) | (upper >= length)) & (lower <= upper)).any():
            row = int(is_outside.argmax())
            index = [
                "?" if x.random_index else str(x.get_indices(np.array([row]), 0)[0] + 1)
                for x in axes
            ]
            index[axis_index] = f"{(lower if lower[row] < 0 else upper)[row] + 1:.15g}"
            if lower[row] < 0:
                reason = "subscripts start at 1"
            elif variable.shape:
                reason = f"the size of {variable.name} is {' x '.join(map(str, shape))}"
            else:
                reason = f"{variable.name} is a single number"
            element = f"{variable.name}[{','.join(index)}]"
            space.raise_error(f"{element} does not exist{describe_row(row)}: {reason}", hint)
