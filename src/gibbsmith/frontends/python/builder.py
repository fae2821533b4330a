"""The builder that collects the names, data and statements of a `with gs.Model()` block."""

import linecache
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import chain, count, islice
from types import FrameType
from typing import Any

import numpy as np

from gibbsmith.errors import DataError, ModelError, SourceLocation, suggest_name
from gibbsmith.files.model_data.arrays import FloatArray, is_categorical, to_array
from gibbsmith.files.model_data.factors import get_axis_indexes, list_labels
from gibbsmith.frontends.bugs.lexer import NAME_PATTERN
from gibbsmith.frontends.labels import LabelIndex
from gibbsmith.frontends.row_order import compute_row_checksums
from gibbsmith.syntax.ast import Declaration, Program, Statement
from gibbsmith.syntax.printer import format_model
from gibbsmith.syntax.variable_info import ValueConstraint, VariableInfo

type Coords = Mapping[str, Iterable[Any]]

_LIBRARY_PACKAGES = ("gibbsmith", "contextlib", "numpy", "pandas", "polars")
_BUILDER_STACK: ContextVar[tuple[ModelBuilder, ...]] = ContextVar("open_models", default=())


class ModelBuilder:
    """A model under construction.

    Parameters
    ----------
    coords
        The labels of each named dimension.
    on_change
        Called before each variable or relation is added.
    """

    def __init__(self, coords: Coords | None, on_change: Callable[[], None]) -> None:
        if not isinstance(coords, Mapping | None):
            raise make_model_error(
                "coords must be a mapping", 'Write coords={"team": ["Ajax", "PSV"]}.'
            )
        self.coords = {dim: _validate_labels(dim, labels) for dim, labels in (coords or {}).items()}
        self.variable_info: dict[str, VariableInfo] = {}
        self.on_change = on_change
        self.labels: dict[str, tuple[Sequence[str] | None, ...]] = {}
        self.dims: dict[str, tuple[str | None, ...]] = {}
        self.data: dict[str, FloatArray] = {}
        self.statements: list[Statement] = []
        self.declarations: list[Declaration] = []
        self.target_name = ""  # the variable being defined, after which its constants are named
        self.nonnegative_data_names: set[str] = set()
        self.index_categories: dict[tuple[str, int], LabelIndex] = {}  # by (variable, axis)
        self.encoded_index_names: dict[tuple[Any, ...], str] = {}  # by (data, labels, offsets)
        self._generated_names: set[str] = set()
        self._is_interning = True
        self._generated_name_counts = Counter[str]()
        self._constant_names: dict[tuple[tuple[int, ...], int], str] = {}

    def enter_context(self) -> None:
        """Push this builder on the context's stack, so that new variables are added to it."""
        _BUILDER_STACK.set((*_BUILDER_STACK.get(), self))

    def exit_context(self) -> None:
        """Pop the builder that `enter_context` pushed."""
        _BUILDER_STACK.set(_BUILDER_STACK.get()[:-1])

    def build_program(self) -> Program:
        """Return the statements added so far, with their BUGS text."""
        if not self.statements:
            raise ModelError(
                "the model has no variables",
                hint='Define them in its with block, as in gs.Normal("x", mean=0, sd=1).',
            )
        text = format_model(self.statements, (), self.declarations)
        return Program(
            text, tuple(self.statements), (), tuple(self.declarations), self.variable_info
        )

    def check_name(self, name: object) -> None:
        """Raise `ModelError` unless `name` is a valid, unused variable name."""
        if not isinstance(name, str) or not re.fullmatch(NAME_PATTERN, name):
            raise make_model_error(
                f"{name!r:.60} cannot be the name of a variable",
                "The name comes first: a letter, then any letters, digits, dots and underscores.",
            )
        if name in self.variable_info:
            raise make_model_error(
                f"the model already has a variable called {name}", "Choose another name."
            )

    def register_name(self, name: str, dims: tuple[str | None, ...] = ()) -> None:
        """Reserve `name` for a new variable, and record its `dims` and their labels."""
        self.check_name(name)
        self.on_change()
        is_generated = name in self._generated_names
        self.variable_info[name] = VariableInfo(
            index_origin=int(is_generated), is_generated=is_generated, is_monitored=not is_generated
        )
        if dims:
            self.dims[name] = dims
            self.labels[name] = tuple(
                None if dim is None else list(self.coords[dim].texts) for dim in dims
            )

    def update_info(self, name: str, **fields: Any) -> None:
        """Set `fields` of the `VariableInfo` of the variable `name`."""
        self.variable_info[name] = self.variable_info[name]._replace(**fields)

    def add_constraint(self, name: str, constraint: ValueConstraint) -> None:
        """Require that replacement data for `name` satisfy `constraint`."""
        if constraint not in (constraints := self.variable_info[name].constraints):
            self.update_info(name, constraints=(*constraints, constraint))

    def record_axis_labels(self, name: str, axis: int, labels: LabelIndex) -> None:
        """Record that `axis` of `name` is in the order of `labels`. The first coords prevail."""
        axis_labels = list(self.variable_info[name].axis_labels)
        axis_labels += [None] * (axis + 1 - len(axis_labels))
        previous = axis_labels[axis]
        if previous is None or (labels.dim and not previous.dim):
            axis_labels[axis] = labels.to_label_list()
            self.update_info(name, axis_labels=tuple(axis_labels))

    def record_row_index(self, name: str, data: Any) -> None:
        """Record the row numbers, if any, of the user's `data` for the variable `name`."""
        if indexes := get_axis_indexes(data):
            self.update_info(name, row_checksums=compute_row_checksums(LabelIndex(indexes[0])))

    def generate_unique_name(self, prefix: str) -> str:
        """Return `prefix`, with a numeric suffix if that is necessary to make it unique."""
        while True:
            self._generated_name_counts[prefix] += 1
            name = (
                prefix
                if self._generated_name_counts[prefix] == 1
                else f"{prefix}{self._generated_name_counts[prefix]}"
            )
            if name not in self.variable_info:
                self._generated_names.add(name)
                return name

    def generate_intermediate_name(self, prefix: str) -> str:
        """Return a unique name, starting with `prefix`, for an intermediate result."""
        return self.generate_unique_name(f"{prefix}.value")

    def generate_counter_names(self, counter_count: int) -> list[str]:
        """Return `counter_count` loop counter names that shadow no variable."""
        names = chain("ijklmn", (f"i{number}" for number in count(1)))
        return list(
            islice((name for name in names if name not in self.variable_info), counter_count)
        )

    def intern_constant(self, values: FloatArray, prefix: str | None) -> str:
        """Return the name of the data variable equal to `values`, adding one if there is none."""
        if not self._is_interning:
            return ""
        key = (values.shape, hash(values.tobytes()))
        name = self._constant_names.get(key)
        if name is None or not np.array_equal(self.data[name], values, equal_nan=True):
            name = self.add_generated_data(values, prefix or f"{self.target_name}.input")
            self._constant_names[key] = name
        return name

    def add_generated_data(self, values: FloatArray, prefix: str) -> str:
        """Add `values` to the data, and return their name, which starts with `prefix`."""
        self.register_name(name := self.generate_unique_name(prefix))
        self.data[name] = values
        return name

    @contextmanager
    def suspend_interning(self) -> Iterator[None]:
        """Let terms be built for inspection, without adding their constants to the data."""
        self._is_interning = False
        try:
            yield
        finally:
            self._is_interning = True

    def get_dim_sizes(self, dims: tuple[str | None, ...]) -> tuple[int | None, ...]:
        """Return the length of each of `dims`, or None for an unnamed dimension."""
        for dim in dims:
            if dim is not None and dim not in self.coords:
                hint = (
                    suggest_name(dim, self.coords) or f'Use gs.Model(coords={{"{dim}": labels}}).'
                )
                raise make_model_error(f"the model has no coords for the dimension {dim!r}", hint)
        return tuple(None if dim is None else len(self.coords[dim]) for dim in dims)


def get_current_builder() -> ModelBuilder:
    """Return the builder of the innermost active `with gs.Model()` block."""
    if not (builders := _BUILDER_STACK.get()):
        raise make_model_error(
            "no model is open", "Put this line inside: with gs.Model() as model:"
        )
    return builders[-1]


def get_caller_location() -> SourceLocation:
    """Return the source location of the innermost stack frame in user code."""
    frame: FrameType = sys._getframe()
    while frame.f_back and _get_package_name(frame) in _LIBRARY_PACKAGES:
        frame = frame.f_back
    file_name, line = frame.f_code.co_filename, frame.f_lineno
    return SourceLocation(file_name, line, linecache.getline(file_name, line).rstrip())


def make_model_error(cause: str, hint: str | None = None) -> ModelError:
    """Return a `ModelError` with `cause` and `hint`, located at the calling user code."""
    return ModelError(cause, get_caller_location(), hint)


@contextmanager
def locate_errors() -> Iterator[None]:
    """Re-raise a `DataError` about labels or limits as a `ModelError` at the calling user code."""
    try:
        yield
    except DataError as error:
        raise make_model_error(error.cause, error.hint) from None


def to_data_array(name: str, value: Any) -> FloatArray:
    """Convert `value` to an array, with 0-based category codes. Errors refer to it as `name`."""
    try:
        array = to_array(name, value)
    except DataError as error:
        raise DataError(error.cause, get_caller_location(), error.hint) from None
    return array - 1 if is_categorical(value) else array


def _get_package_name(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _validate_labels(dim: str, labels: Iterable[Any]) -> LabelIndex:
    if isinstance(labels, str | set) or not isinstance(labels, Iterable):
        raise make_model_error(
            f"the coords of {dim} must be a list of labels", "For numbers, use range(n)."
        )
    indexes = get_axis_indexes(labels)
    index = LabelIndex(list_labels(labels), dim, indexes[0] if indexes else None)
    if duplicates := [
        label for label, occurrence_count in Counter(index.texts).items() if occurrence_count > 1
    ]:
        raise make_model_error(
            f"the coords of {dim} repeat {duplicates[0]!r}", "Give each label once."
        )
    return index
