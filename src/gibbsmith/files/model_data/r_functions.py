"""Evaluation of the R functions that construct constants, such as c() and structure()."""

import math
import re
from typing import NamedTuple

import numpy as np

from gibbsmith.errors import DataError, LimitError
from gibbsmith.files.model_data.arrays import MAX_ELEMENTS, FloatArray, check_shape
from gibbsmith.files.model_data.r_classes import RFactor, UnsupportedRObject, find_unsupported_class

_CAST_FUNCTIONS = ("as.integer", "as.numeric", "as.double")
_VECTOR_CONSTRUCTORS = ("integer", "numeric", "double", "logical", "character")
_FUNCTION_PARAMETERS = {
    "matrix": ("data", "nrow", "ncol", "byrow", "dimnames"),
    "array": ("data", "dim", "dimnames"),
    "rep": ("x", "times", "each"),
    **dict.fromkeys(_CAST_FUNCTIONS, ("x",)),
    **dict.fromkeys(_VECTOR_CONSTRUCTORS, ("length",)),
}
SUPPORTED_FUNCTIONS = ("c", "list", "structure", *_FUNCTION_PARAMETERS)


class RArgument(NamedTuple):
    name: str | None
    value: RValue
    source_text: str  # a prefix of the argument's source


class RDataFrame(list[RArgument]):
    """An R list whose members are the columns of a table."""


# A numeric array, a character vector, a list, a factor, or an object that is not data.
type RValue = FloatArray | tuple[str, ...] | list[RArgument] | RFactor | UnsupportedRObject


class RCallEvaluator:
    """Evaluates the calls of one file. The parser keeps the context attributes up to date."""

    def __init__(self) -> None:
        self.variable_name = "the data"  # named in error messages
        # The enclosing list determines whether arrays are row-major (WinBUGS) or column-major (R).
        self.in_unassigned_list = self.in_assigned_list = False
        self.element_count = 0

    def evaluate_call(self, function: str, arguments: list[RArgument]) -> RValue:
        if function == "list":
            return arguments
        if function == "structure":
            return self.evaluate_structure(arguments)
        if function == "c":
            operands = [argument.value for argument in arguments]
            if unsupported := [x for x in operands if isinstance(x, UnsupportedRObject)]:
                return unsupported[0]
            if len(arguments) == 1 and arguments[0].name and getattr(operands[0], "ndim", 1) == 0:
                return operands[0]  # how R writes a named scalar
            if any(isinstance(operand, tuple) for operand in operands):
                return tuple(
                    operand[0] if isinstance(operand, tuple) else "NA" for operand in operands
                )
            return np.concatenate([np.empty(0), *map(self.to_vector, operands)])
        bound_arguments = self.bind_arguments(function, arguments)
        if function in _VECTOR_CONSTRUCTORS:
            return self.recycle_values(
                np.zeros(1), self.to_sizes(bound_arguments.get("length", np.zeros(1)))
            )
        values = self.require_numeric_array(
            bound_arguments.get(_FUNCTION_PARAMETERS[function][0], np.array(np.nan))
        )
        if function in _CAST_FUNCTIONS:
            values = values.ravel("F") if values.ndim else values
            return np.asarray(np.trunc(values)) if function == "as.integer" else values
        if function == "rep":
            return self.evaluate_rep(values.ravel("F"), bound_arguments)
        if function == "array":
            return self.recycle_values(
                values, self.to_sizes(bound_arguments.get("dim", np.array(float(values.size))))
            )
        return self.evaluate_matrix(values, bound_arguments)

    def bind_arguments(self, function: str, arguments: list[RArgument]) -> dict[str, RValue]:
        bound_arguments = {name: value for name, value, _ in arguments if name}
        unnamed = [value for name, value, _ in arguments if not name]
        unbound_names = [
            name for name in _FUNCTION_PARAMETERS[function] if name not in bound_arguments
        ]
        if len(unnamed) > len(unbound_names) or not set(bound_arguments) <= set(
            _FUNCTION_PARAMETERS[function]
        ):
            raise DataError(f"{function}() takes only {', '.join(_FUNCTION_PARAMETERS[function])}")
        return bound_arguments | dict(zip(unbound_names, unnamed, strict=False))

    def evaluate_structure(self, arguments: list[RArgument]) -> RValue:
        attributes = {argument.name: argument for argument in arguments}
        content = attributes.get(".Data") or attributes.get(None)
        if content is None or len(attributes) < len(arguments):
            hint = "Write structure(.Data = c(...), .Dim = c(rows, columns))."
            raise DataError(f"the structure() of {self.variable_name} is malformed", hint=hint)
        if unsupported := find_unsupported_class(_get_text_attribute(attributes, "class")):
            return unsupported
        if isinstance(content.value, list):
            members = content.value
            if len(labels := _get_text_attribute(attributes, ".Names", "names")) == len(members):
                pairs = zip(members, labels, strict=True)
                members = [item._replace(name=str(label)) for item, label in pairs]
            return RDataFrame(members) if "row.names" in attributes else members
        if misspelt := [name for name in attributes if name in ("Dim", ".dim", ".DIM", ".Dims")]:
            raise DataError(f"{misspelt[0]} in {self.variable_name} should be .Dim")
        dim = attributes.get(".Dim") or attributes.get("dim")
        levels = _get_text_attribute(attributes, ".Label", "levels")
        if levels and dim is None and isinstance(content.value, np.ndarray):
            return RFactor(content.value, levels)
        if dim is None or not isinstance(content.value, np.ndarray):
            return content.value
        values, shape = self.to_vector(content.value), self.to_sizes(dim.value)
        check_shape(self.variable_name, shape)
        if values.size != math.prod(shape):
            raise DataError(
                f"{self.variable_name} has {values.size} values, but its dimensions "
                f"{' x '.join(map(str, shape))} need {math.prod(shape)}",
                hint="Fill any gaps with NA.",
            )
        has_data_keyword = content.name == ".Data"
        if has_data_keyword and self.in_assigned_list and sum(size > 1 for size in shape) > 1:
            raise DataError(
                f"{self.variable_name} could be filled by row, as in WinBUGS, "
                "or by column, as in R",
                hint="For WinBUGS, start the file with list(. For R, remove '.Data ='.",
            )
        # dput() also writes a top-level list, but never .Data, and always integer dimensions.
        is_r_syntax = not has_data_keyword and (
            dim.name == "dim" or re.search("[L:]|as.integer", dim.source_text)
        )
        return values.reshape(
            shape, order="C" if self.in_unassigned_list and not is_r_syntax else "F"
        )

    def evaluate_matrix(self, values: FloatArray, bound_arguments: dict[str, RValue]) -> FloatArray:
        sizes = {
            key: self.to_size(bound_arguments[key])
            for key in ("nrow", "ncol")
            if key in bound_arguments
        }
        row_count = sizes.get("nrow", -(-values.size // max(sizes.get("ncol", 1), 1)))
        column_count = sizes.get("ncol", -(-values.size // max(row_count, 1)))
        if "byrow" in bound_arguments and self.to_integer(bound_arguments["byrow"], "byrow"):
            return self.recycle_values(values, [column_count, row_count]).T
        return self.recycle_values(values, [row_count, column_count])

    def evaluate_rep(self, values: FloatArray, bound_arguments: dict[str, RValue]) -> FloatArray:
        repeat_count, times = (
            self.to_size(bound_arguments.get("each", np.ones(1))),
            self.to_sizes(bound_arguments.get("times", np.ones(1))),
        )
        if len(times) == 1:
            self.reserve_elements([values.size, repeat_count, times[0]])
            return np.tile(values.repeat(repeat_count), times[0])
        if len(times) != values.size or repeat_count != 1:
            raise DataError(f"rep() in {self.variable_name} needs one count, or one for each value")
        self.reserve_elements([sum(times)])
        return values.repeat(times)

    def recycle_values(self, values: FloatArray, shape: list[int]) -> FloatArray:
        self.reserve_elements(shape)
        if not values.size or math.prod(shape) % values.size:
            raise DataError(
                f"the {values.size} values of {self.variable_name} do not fill "
                f"{' x '.join(map(str, shape))} elements"
            )
        return np.tile(values.ravel("F"), math.prod(shape) // values.size).reshape(shape, order="F")

    def reserve_elements(self, shape: list[int]) -> None:
        """Count `shape` against the file's element limit: a short call can request a huge array."""
        check_shape(self.variable_name, shape)
        self.element_count += math.prod(shape)
        if self.element_count > MAX_ELEMENTS:
            raise LimitError(f"the file defines more than {MAX_ELEMENTS:,} elements")

    def require_numeric_array(self, value: RValue) -> FloatArray:
        if isinstance(value, RFactor):
            return value.codes
        if not isinstance(value, np.ndarray):
            raise DataError(f"{self.variable_name} has text or a list where numbers are needed")
        return value

    def to_vector(self, value: RValue) -> FloatArray:
        return self.require_numeric_array(value).ravel("F")

    def to_integer(self, value: RValue, description: str) -> int:
        vector = self.to_vector(value)
        if vector.size != 1 or not (vector[0].is_integer() and abs(vector[0]) < 2**53):
            raise DataError(f"{description} in {self.variable_name} must be an integer")
        return int(vector[0])

    def to_size(self, value: RValue) -> int:
        if (count := self.to_integer(value, "a size")) < 0:
            raise DataError(f"a size in {self.variable_name} is negative")
        return count

    def to_sizes(self, value: RValue) -> list[int]:
        return [self.to_size(np.array(size)) for size in self.to_vector(value)]


def _get_text_attribute(attributes: dict[str | None, RArgument], *names: str) -> tuple[str, ...]:
    """Return the character vector that has one of `names` in `attributes`, or an empty tuple."""
    values = (attributes[name].value for name in names if name in attributes)
    return next((value for value in values if isinstance(value, tuple)), ())
