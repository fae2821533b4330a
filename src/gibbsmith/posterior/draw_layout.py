"""The mapping between variables, their elements and the columns of a row of draws."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gibbsmith.errors import GibbsmithError, suggest_name

type FloatArray = NDArray[np.float64]
type IndexArray = NDArray[np.intp]
type AxisLabels = tuple[Sequence[str] | None, ...]

_ELEMENT_SUBSAMPLE_SIZE = 200  # elements retained of a large variable (empirical)


def escape_label(text: str) -> str:
    """Return `text` with backslash escapes for lone surrogates and NUL, which files cannot hold."""
    if text.isprintable():
        return text
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


class PosteriorVariable(NamedTuple):
    """A variable that occupies `prod(shape)` columns from `start_column`, in row-major order.

    `labels` and `dims` optionally give each axis its element labels and its name.
    """

    name: str
    shape: tuple[int, ...]
    start_column: int
    is_monitored: bool = True
    is_discrete: bool = False
    labels: AxisLabels = ()
    dims: tuple[str | None, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def columns(self) -> IndexArray:
        return np.arange(self.start_column, self.start_column + self.size)

    def get_axis_labels(self, axis: int) -> Sequence[str] | None:
        """Return the labels of `axis`, or None unless there is exactly one per element."""
        labels = self.labels[axis] if axis < len(self.labels) else None
        return labels if labels is not None and len(labels) == self.shape[axis] else None

    def get_element_name(self, offset: int) -> str:
        """Return the name at the flat `offset`: "theta[1,2]" (1-based) or "theta[Arsenal]"."""
        index_labels = [
            str(labels[index] if (labels := self.get_axis_labels(axis)) else index + 1)
            for axis, index in enumerate(map(int, np.unravel_index(offset, self.shape)))
        ]
        return f"{self.name}[{','.join(index_labels)}]" if index_labels else self.name

    def get_element_names(self) -> list[str]:
        """Return the names of all elements, in row-major order."""
        if not self.shape:
            return [self.name]
        axes = (
            map(str, self.get_axis_labels(axis) or range(1, size + 1))
            for axis, size in enumerate(self.shape)
        )
        return [f"{self.name}[{','.join(index_labels)}]" for index_labels in product(*axes)]


class DrawLayout:
    """The columns of a full row of draws.

    Parameters
    ----------
    variables
        All recorded variables, in order of `start_column`.
    is_continuous_latent
        A (column,) mask of continuous unobserved stochastic nodes, which must vary in a chain.
    """

    def __init__(
        self, variables: Iterable[PosteriorVariable], is_continuous_latent: NDArray[np.bool_]
    ) -> None:
        self.variables = tuple(variables)
        self.is_continuous_latent = is_continuous_latent
        self.column_count = is_continuous_latent.size
        self.monitored_variables = {
            variable.name: variable for variable in self.variables if variable.is_monitored
        }
        self._start_columns = [variable.start_column for variable in self.variables]

    def __getitem__(self, name: str) -> PosteriorVariable:
        if isinstance(name, str) and name in self.monitored_variables:
            return self.monitored_variables[name]
        if not self.variables:
            raise UnknownVariableError(
                f"The fit has no draws of {name}, or of any other variable.",
                hint="If the time limit expired during set-up, extend the fit with a longer one.",
            )
        hint = suggest_name(str(name), self.monitored_variables) or (
            f"It contains {', '.join(self.monitored_variables)}. "
            "To keep other variables, list them in monitor when you sample."
        )
        raise UnknownVariableError(f"The fit has no draws of {name}.", hint=hint)

    def find_variable(self, column: int) -> PosteriorVariable:
        """Return the variable that contains `column`."""
        return self.variables[bisect_right(self._start_columns, column) - 1]

    def find_variable_indices(self, columns: IndexArray) -> IndexArray:
        """Return the index in `variables` of the variable that contains each of `columns`."""
        return np.searchsorted(self._start_columns, columns, side="right") - 1

    def get_column_name(self, column: int) -> str:
        """Return the name of the element in `column`."""
        variable = self.find_variable(column)
        return variable.get_element_name(column - variable.start_column)

    def find_element(self, name: str) -> tuple[PosteriorVariable, int]:
        """Return the variable and flat offset of the element `name`, such as "theta[2]"."""
        variable = self[name.partition("[")[0].strip()]
        subscripts = name.partition("[")[2].rstrip().removesuffix("]")
        index_labels = subscripts.split(",") if len(variable.shape) != 1 else [subscripts]
        axes = map(variable.get_axis_labels, range(len(variable.shape)))
        try:
            index = [
                list(labels).index(part.strip()) if labels else int(part) - 1
                for labels, part in zip(axes, index_labels, strict=True)
            ]
            return variable, int(np.ravel_multi_index(tuple(index), variable.shape))
        except ValueError, TypeError:
            if any(variable.labels) and name in (names := variable.get_element_names()):
                return variable, names.index(name)  # a label contains a comma
        first, last = variable.get_element_name(0), variable.get_element_name(variable.size - 1)
        raise UnknownVariableError(
            f"{variable.name} has no element {name}.",
            hint=f"Its elements run from {first} to {last}.",
        )

    def subsample_columns(
        self, max_columns: int
    ) -> tuple[IndexArray | None, tuple[PosteriorVariable, ...]]:
        """Select about `max_columns` columns by subsampling the largest variables evenly.

        Return the sorted columns, or None if all are retained, and the subsampled variables.
        """
        subsampled_variables, column_count = [], self.column_count
        for variable in sorted(self.variables, key=lambda variable: -variable.size):
            if column_count <= max_columns or variable.size <= _ELEMENT_SUBSAMPLE_SIZE:
                break
            subsampled_variables.append(variable)
            column_count -= variable.size - _ELEMENT_SUBSAMPLE_SIZE
        if not subsampled_variables:
            return None, ()
        is_retained = np.ones(self.column_count, dtype=bool)
        for variable in subsampled_variables:
            is_retained[variable.start_column : variable.start_column + variable.size] = False
            latent_columns = variable.columns[self.is_continuous_latent[variable.columns]]
            candidates = latent_columns if latent_columns.size else variable.columns
            is_retained[
                candidates[np.linspace(0, candidates.size - 1, _ELEMENT_SUBSAMPLE_SIZE).astype(int)]
            ] = True
        return np.flatnonzero(is_retained), tuple(
            sorted(subsampled_variables, key=lambda variable: variable.start_column)
        )


class UnknownVariableError(GibbsmithError, KeyError):
    """A fit does not contain the requested variable or element."""
