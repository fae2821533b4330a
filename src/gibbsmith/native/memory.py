"""The layout of chain memory: one float64 vector that holds all mutable numbers of a chain.

An address is an index into the vector. All chains of a sampler share one layout and one set of
kernels, and each has a separate vector. Data columns and the random generator's state are outside
it.

Layout
------
1. From address 0, the `state` given to `MemoryAllocator`: the values of the model's nodes.
2. `VECTOR_PADDING` unused values.
3. The allocations, in the order requested: tuning parameters, accumulators, constant tables and
   scratch arrays.
4. `VECTOR_PADDING` unused values, from address `MemoryAllocator.size`.

Invariants
----------
- The vector is aligned to `VECTOR_PADDING` values (64 bytes). Each array of two or more values
  starts at a multiple of `VECTOR_PADDING` and is padded to one. Scalars are packed.
- A vector access may extend up to `VECTOR_PADDING - 1` values past its last row. The padding keeps
  it in bounds, and a masked store writes those values back unchanged.
- Allocation only appends, so addresses stay valid, and `create_vector` can extend a vector that was
  created earlier. Checkpoints store the vector, so the order and sizes of allocations must be
  deterministic, and changing them invalidates saved chains.
- Values start at zero unless an initial value is given. Integers are stored as doubles.
- Kernels do not check bounds. Tables from which they read addresses come from
  `allocate_constants`, and `reset_constants` must restore them in a vector read from a file.
- Any row loop may overwrite the scratch arrays.
"""

import copy

import numpy as np
from numpy.typing import ArrayLike

from gibbsmith.algebra.array_types import FloatArray, IntArray
from gibbsmith.algebra.column import VECTOR_PADDING
from gibbsmith.algebra.expression import Expr, load
from gibbsmith.algebra.interval import EXTENDED_REAL, Interval
from gibbsmith.native.tail_table import EMPTY_TAIL_TABLE

BYTES_PER_VALUE = 8
_COPY_BLOCK_SIZE = 1 << 16  # values per block that is tested for zeros (empirical)


class MemoryAllocator:
    """Assigns addresses after the 1-D array `state`, and records their initial values."""

    def __init__(self, state: FloatArray) -> None:
        self._initial_values: list[tuple[int, FloatArray]] = [(0, state)]
        self._constants: list[tuple[int, FloatArray]] = []
        self._scratch_arrays: dict[int, tuple[int, int]] = {}
        self.size = state.size + VECTOR_PADDING
        self.tails = EMPTY_TAIL_TABLE

    def allocate_array(self, count: int, initial: ArrayLike | None = None) -> int:
        """Return the address of `count` new values, set to `initial` (broadcast) or zero."""
        # Aligning and padding arrays keeps their vector stores from overlapping.
        if count > 1:
            self.size += -self.size % VECTOR_PADDING
        address = self.size
        self.size += count + (-count % VECTOR_PADDING if count > 1 else 0)
        if initial is not None:
            self._initial_values.append(
                (address, np.broadcast_to(initial, count).astype(np.float64))
            )
        return address

    def allocate_constants(self, values: FloatArray | IntArray) -> int:
        """Return the address of a copy of the 1-D `values`, which `reset_constants` restores."""
        address = self.allocate_array(values.size, values)
        self._constants.append(self._initial_values[-1])
        return address

    def allocate_excesses(self, addresses: IntArray, ends: IntArray) -> None:
        """Add the sorted `addresses` and their extended `ends`, both of shape (n,), to `tails`."""
        start = self.allocate_array(addresses.size + 1)
        self.tails = self.tails.add_elements(addresses, ends, start)

    def reset_constants(self, vector: FloatArray) -> None:
        """Restore the arrays of `allocate_constants` in the chain memory `vector`."""
        for address, values in self._constants:
            vector[address : address + values.size] = values

    def allocate_scalar(self, initial: float = 0.0, bounds: Interval = EXTENDED_REAL) -> Expr:
        """Return the load of a new scalar that starts at `initial` and stays within `bounds`."""
        return load(self.allocate_array(1, initial or None), bounds)

    def get_scratch_array(self, index: int, count: int) -> int:
        """Return the address of scratch array `index`, enlarged to `count` values if smaller."""
        if self._scratch_arrays.get(index, (0, 0))[1] < count:
            self._scratch_arrays[index] = self.allocate_array(count), count
        return self._scratch_arrays[index][0]

    def start_region(self) -> int:
        """Return an address from which the layout does not depend on earlier allocations."""
        self.size += -self.size % VECTOR_PADDING
        self._scratch_arrays = {}
        return self.size

    def copy_layout(self) -> MemoryAllocator:
        """Return an independent allocator with the same allocations, for trial use."""
        allocator = copy.copy(self)
        allocator.adopt_layout(self)
        return allocator

    def adopt_layout(self, source: MemoryAllocator) -> None:
        """Replace all allocations by those of `source`, which must extend them."""
        self._initial_values = list(source._initial_values)
        self._constants = list(source._constants)
        self._scratch_arrays = dict(source._scratch_arrays)
        self.size, self.tails = source.size, source.tails

    def create_vector(self, previous: FloatArray | None = None) -> FloatArray:
        """Return a new chain memory of shape (size + VECTOR_PADDING,).

        If `previous` is given, its values are copied, and only addresses allocated since its
        creation take their initial values.
        """
        vector = _allocate_aligned_zeros(self.size + VECTOR_PADDING)
        copied_count = 0 if previous is None else min(previous.size - VECTOR_PADDING, self.size)
        for address, values in self._initial_values:
            if address >= copied_count:
                _copy_nonzero_blocks(values, vector[address:])
        if previous is not None:
            _copy_nonzero_blocks(previous[:copied_count], vector)
        return vector


def _allocate_aligned_zeros(size: int) -> FloatArray:
    padded = np.zeros(size + VECTOR_PADDING)
    offset = -padded.ctypes.data // BYTES_PER_VALUE % VECTOR_PADDING
    return padded[offset : offset + size]


def _copy_nonzero_blocks(source: FloatArray, target: FloatArray) -> None:
    """Copy `source` to the zeroed `target`, skipping zero blocks so their pages stay unmapped."""
    for start in range(0, source.size, _COPY_BLOCK_SIZE):
        if (block := source[start : start + _COPY_BLOCK_SIZE]).any():
            target[start : start + block.size] = block


def make_aligned_copy(vector: FloatArray) -> FloatArray:
    """Return a copy of the 1-D `vector` with the alignment that chain memory requires."""
    duplicate = _allocate_aligned_zeros(vector.size)
    _copy_nonzero_blocks(vector, duplicate)
    return duplicate


def get_address(scalar: Expr) -> int:
    """Return the address of `scalar`, a load from a literal address."""
    return int(scalar.args[0].value)
