"""Allocation of addresses in the state vector, and constant propagation from the data."""

import math
from collections.abc import Hashable
from typing import NamedTuple, NoReturn

import numpy as np

from gibbsmith.algebra.array_types import BoolArray, FloatArray, IntArray
from gibbsmith.algebra.evaluation import evaluate_addresses, evaluate_rows
from gibbsmith.algebra.expression import Expr, load, make_column
from gibbsmith.algebra.interval import EXTENDED_REAL
from gibbsmith.errors import DataError, LimitError, ModelError, SourceLocation
from gibbsmith.functions.matrix_routines import MatrixRoutine
from gibbsmith.graph.plates import DeterministicPlate, Plate, RoutinePlate
from gibbsmith.native.stores import Reduction

# The maximum number of nodes in a model, and of rows in one statement. Empirical; it keeps
# addresses within int32.
MAX_NODES = 200_000_000

# Levels of a recursion on data that are folded at compile time; the sampler computes the rest.
# Empirical.
_MAX_PROPAGATION_ROUNDS = 2000

# Spare addresses added whenever the arrays grow, beyond an eighth of their size. Empirical.
_MIN_SPARE_CAPACITY = 256


class AllocatedVariable(NamedTuple):
    """A named array, stored in row-major order from `address`."""

    name: str
    shape: tuple[int, ...]
    address: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> slice:
        return slice(self.address, self.address + self.size)

    def format_element_name(self, address: int) -> str:
        """Return the name of the element at `address`, such as `x[2,1]`."""
        index = np.unravel_index(address - self.address, self.shape)
        return f"{self.name}[{','.join(str(i + 1) for i in index)}]" if index else self.name


class PlateCollector:
    """The part of a `NodeScope` that collects plates. Subclasses allocate the addresses.

    `location` is the statement being processed, to which errors are attributed.
    """

    def __init__(self) -> None:
        self.plates: list[Plate] = []
        self.location: SourceLocation | None = None

    def reserve_nodes(self, count: int) -> IntArray:
        """Allocate `count` nodes and return their addresses, shape (count,)."""
        raise NotImplementedError

    def add_plate(self, plate: Plate) -> None:
        self.plates.append(plate)

    def define_nodes(
        self,
        addresses: IntArray,
        value: Expr,
        reduction: Reduction | None = None,
        row_nodes: IntArray | None = None,
    ) -> None:
        """Add a `DeterministicPlate` with these arguments, unless `addresses` is empty."""
        if addresses.size:
            self.add_plate(DeterministicPlate(addresses, value, reduction, row_nodes))

    def apply_routine(self, routine: MatrixRoutine, inputs: IntArray) -> IntArray:
        """Define nodes as `routine` of matrices, and return the flattened addresses of the results.

        `inputs` holds addresses, shape (matrices, rows, columns).
        """
        addresses = self.reserve_nodes(len(inputs) if routine.is_scalar else inputs.size)
        self.add_plate(RoutinePlate(routine, inputs, addresses))
        return addresses

    def check_row_count(self, count: int) -> None:
        """Raise `LimitError` unless `count` is between 0 and `MAX_NODES`."""
        if not 0 <= count <= MAX_NODES:
            raise LimitError(
                f"this needs more than the limit of {MAX_NODES:,} nodes",
                self.location,
                "Is a loop bound or a subscript larger than you meant?",
            )

    def raise_error(self, cause: str, hint: str | None = None) -> NoReturn:
        """Raise `ModelError` with `cause` and `hint` at the current `location`."""
        raise ModelError(cause, self.location, hint)


class AddressSpace(PlateCollector):
    """Allocates addresses, and evaluates every node that depends only on data.

    `values`, `known_mask` and `defined_mask` are indexed by address, and are longer than `size`. An
    element that is neither known nor defined by a statement is undefined. If `is_labelled`, loads
    and columns carry their source terms.
    """

    def __init__(self, is_labelled: bool) -> None:
        super().__init__()
        self.is_labelled = is_labelled
        self.size = 0
        self.values: FloatArray = np.zeros(0)
        self.known_mask: BoolArray = np.zeros(0, bool)
        self.defined_mask: BoolArray = np.zeros(0, bool)
        self.variables: dict[str, AllocatedVariable] = {}
        # For a variable with Dirichlet nodes: the first address and size of each element's node.
        self.simplexes: dict[str, tuple[IntArray, IntArray]] = {}
        self._propagated_plate_count = 0

    def allocate_addresses(self, count: int) -> int:
        """Allocate `count` consecutive addresses and return the first."""
        self.check_row_count(self.size + count)
        address, self.size = self.size, self.size + count
        if self.size >= self.values.size:
            added_capacity = self.size + self.size // 8 + _MIN_SPARE_CAPACITY - self.values.size
            self.values = np.append(self.values, np.full(added_capacity, np.nan))
            self.known_mask, self.defined_mask = (
                np.append(x, np.zeros(added_capacity, bool))
                for x in (self.known_mask, self.defined_mask)
            )
        return address

    def reserve_nodes(self, count: int) -> IntArray:
        address = self.allocate_addresses(count)
        self.defined_mask[address : address + count] = True
        return np.arange(address, address + count, dtype=np.int32)

    def load_nodes(self, addresses: IntArray, label: Hashable = None) -> Expr:
        """Return a load of `addresses`, shape (rows,), or a constant column if all are known."""
        label = label if self.is_labelled else None
        if self.known_mask[addresses].all():
            return make_column(self.values[addresses], label)
        return load(make_column(addresses), EXTENDED_REAL, label)

    def add_plate(self, plate: Plate) -> None:
        plate.location = self.location
        if remaining := self._fold_constant_nodes(plate):
            self.plates.append(remaining)

    def propagate_constants(self) -> None:
        """Fold constants to a fixed point in the plates added since the last call."""
        for _ in range(_MAX_PROPAGATION_ROUNDS):
            new_plates = self.plates[self._propagated_plate_count :]
            remaining = [
                unfolded for plate in new_plates if (unfolded := self._fold_constant_nodes(plate))
            ]
            self.plates[self._propagated_plate_count :] = remaining
            if remaining == new_plates:
                break
        self._propagated_plate_count = len(self.plates)

    def find_known_rows(self, value: Expr, row_count: int) -> BoolArray:
        """Return which rows of `value` read only known nodes, shape (row_count,)."""
        is_known = np.ones(row_count, bool)
        for read in value.loads:
            address = read.args[0]
            is_known &= self.known_mask[
                evaluate_addresses(address, row_count)
                if address.is_constant
                else evaluate_rows(address, row_count, self.values).astype(np.intp)
            ]
            if not is_known.any():
                break
        return is_known

    def _fold_constant_nodes(self, plate: Plate) -> Plate | None:
        """Evaluate the nodes whose inputs are known, and return the plate of the others, if any."""
        [(value, row_nodes)] = plate.iterate_inputs()
        is_foldable = self.find_known_rows(
            value, plate.node_count if row_nodes is None else row_nodes.size
        )
        if not is_foldable.any():
            return plate
        if row_nodes is not None:
            is_foldable = np.bincount(row_nodes[~is_foldable], minlength=plate.node_count) == 0
        if not is_foldable.any():
            return plate
        folded = plate.select_nodes(np.flatnonzero(is_foldable))
        if isinstance(folded, RoutinePlate):
            result = folded.routine.numpy_function(self.values[folded.matrix_addresses]).ravel()
        else:
            assert isinstance(folded, DeterministicPlate)
            result = folded.evaluate_nodes(self.values)
        self.values[folded.addresses], self.known_mask[folded.addresses] = result, True
        if is_foldable.all():
            return None
        remaining = plate.select_nodes(np.flatnonzero(~is_foldable))
        remaining.location = plate.location
        return remaining

    def raise_undefined_element(self, address: int) -> NoReturn:
        """Raise `DataError` for a use of the undefined element at `address`."""
        name = self.format_element_name(address)
        raise DataError(
            f"{name} is used here, but the data give no value and the model does not define it",
            self.location,
            f"Give {name} a value, or a distribution so that it is imputed.",
        )

    def find_variable(self, address: int) -> AllocatedVariable | None:
        """Return the variable that contains `address`, or None for an intermediate node."""
        return next(
            (x for x in self.variables.values() if x.address <= address < x.span.stop), None
        )

    def format_element_name(self, address: int) -> str:
        """Return the name of the element at `address`, for messages."""
        variable = self.find_variable(address)
        return variable.format_element_name(address) if variable else "an intermediate value"
