"""Static analysis of the addresses that a load may read."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from gibbsmith.algebra.array_types import BoolArray, IntArray
from gibbsmith.algebra.evaluation import evaluate_addresses, evaluate_expr
from gibbsmith.algebra.expression import Expr, add, get_terms, split_coefficient
from gibbsmith.algebra.row_indexing import sort_unique_values


class ReadSet(NamedTuple):
    """The addresses that a load may read: each row's base address plus any of the offsets.

    `base_addresses` has shape (rows,), or (1,) if all rows share it. `offsets` is [0] unless a
    subscript is random. `span` covers all the addresses.
    """

    base_addresses: IntArray
    offsets: IntArray
    span: slice

    @classmethod
    def from_load(cls, read: Expr) -> ReadSet:
        """Return the cached read set of the load expression `read`."""
        if (read_set := _read_set_cache.get(address := read.args[0])) is None:
            read_set = _read_set_cache[address] = cls._from_address(address)
        return read_set

    @classmethod
    def _from_address(cls, address: Expr) -> ReadSet:
        terms = get_terms(address)
        constant_part = evaluate_expr(add(*(x for x in terms if x.is_constant)))
        base_addresses: IntArray = constant_part.astype(np.int32, copy=False).ravel()
        offsets: IntArray = np.zeros(1, np.int32)
        for stride, position in (split_coefficient(x) for x in terms if not x.is_constant):
            index, size = (x.interval for x in position.args)
            first, last = (int(min(max(end, 1), size.upper)) - 1 for end in index[:2])
            offsets = np.add.outer(offsets, int(stride) * np.arange(first, last + 1)).ravel()
        return cls(
            base_addresses,
            offsets,
            slice(
                int(base_addresses.min() + offsets.min()),
                int(base_addresses.max() + offsets.max()) + 1,
            ),
        )

    def select_rows(self, rows: IntArray) -> ReadSet:
        """Return the read set of the row indices `rows`, shape (n,)."""
        return (
            self
            if self.base_addresses.size == 1
            else self._replace(base_addresses=self.base_addresses[rows])
        )

    def intersects(self, mask: BoolArray) -> bool:
        """Return whether any row may read an address that is set in `mask`, indexed by address."""
        overlaps_span = np.count_nonzero(mask[self.span])
        return bool(
            overlaps_span and np.count_nonzero(mask.take(self.list_addresses(), mode="clip"))
        )

    def find_intersecting_rows(self, mask: BoolArray, row_count: int) -> BoolArray:
        """Return which rows may read an address that is set in `mask`, shape (row_count,)."""
        if self.offsets.size == 1:
            return np.broadcast_to(mask.take(self.list_addresses(), mode="clip"), row_count)
        bases, base_indices = np.unique(self.base_addresses, return_inverse=True)
        addresses: IntArray = np.add.outer(bases, self.offsets)
        is_marked: BoolArray = mask.take(addresses, mode="clip")
        is_intersecting = np.asarray(is_marked.any(axis=1))
        return np.broadcast_to(is_intersecting[base_indices], row_count)

    def list_addresses(self) -> IntArray:
        """Return a flat array that holds each address at least once."""
        if self.offsets.size == 1:
            return self.base_addresses + self.offsets[0] if self.offsets[0] else self.base_addresses
        return np.add.outer(sort_unique_values(self.base_addresses), self.offsets).ravel()

    def list_row_address_pairs(self, row_count: int) -> tuple[IntArray, IntArray]:
        """Return parallel arrays of rows and addresses, of shape (row_count * offsets.size,)."""
        base_addresses = np.broadcast_to(self.base_addresses, row_count)
        rows: IntArray = np.repeat(np.arange(row_count), self.offsets.size)
        addresses: IntArray = np.add.outer(base_addresses, self.offsets)
        return rows, addresses.ravel()


_read_set_cache: WeakKeyDictionary[Expr, ReadSet] = WeakKeyDictionary()


def get_static_addresses(read: Expr, row_count: int) -> IntArray | None:
    """Return the addresses of the load `read`, shape (row_count,), or None if they are random."""
    return evaluate_addresses(read.args[0], row_count) if read.args[0].is_constant else None
