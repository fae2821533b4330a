"""The meaning of R's class attribute, common to R's text and binary formats."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from gibbsmith.files.model_data.arrays import FloatArray

_DATE_HINT = "In R, convert it to a number, such as as.numeric(date - start)."
_MODEL_HINT = "Save its numeric components as variables."
# Classes whose stored contents are not the values that R prints.
_HINTS_BY_CLASS = {
    **dict.fromkeys(["Date", "POSIXct", "POSIXlt"], _DATE_HINT),
    "integer64": "In R, convert it with as.numeric().",
    # Fitted models are lists, whose members (y, rank, data) must not be taken for variables.
    **dict.fromkeys(["lm", "nls", "htest", "jags", "jagsUI", "rjags", "bugs"], _MODEL_HINT),
}


class UnsupportedRObject:
    """An R object that is not numeric data. It is an error only if the model uses it."""

    def __init__(
        self, description: str, hint: str = "In R, convert it with as.numeric() or as.matrix()."
    ) -> None:
        self.description, self.hint = description, hint


class RFactor:
    """A factor: 1-based `codes` into `levels`, with NaN for NA. As an array, it is its codes."""

    def __init__(self, codes: FloatArray, levels: Sequence[str | None]) -> None:
        self.codes, self.levels = codes, levels

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> FloatArray:
        return self.codes

    def to_column(self) -> Any:
        """Return a categorical column, or the codes if they and the levels cannot form one."""
        is_valid = np.isin(self.codes, np.arange(len(self.levels)) + 1) | np.isnan(self.codes)
        levels = ["NA" if level is None else str(level) for level in self.levels]
        if self.codes.ndim != 1 or not is_valid.all() or len(set(levels)) < len(levels):
            return self.codes
        import polars as pl

        indices = pl.Series(self.codes - 1, nan_to_null=True).cast(pl.UInt32)
        return pl.Series(levels, dtype=pl.Enum(levels)).gather(indices)


def find_unsupported_class(classes: Collection[object]) -> UnsupportedRObject | None:
    """Return a placeholder for an object with these `classes`, or None if it can be read."""
    for name, hint in _HINTS_BY_CLASS.items():
        if name in classes:
            return UnsupportedRObject(f"an R object of class {name}", hint)
    return None
