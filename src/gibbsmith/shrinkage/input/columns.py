"""The assignment of table columns to model inputs, and the validation rules for their cells."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from gibbsmith.errors import GibbsmithError
from gibbsmith.shrinkage.model.families import FAMILIES
from gibbsmith.shrinkage.model.family import ConjugateFamily

# Largest count; float64 represents integers exactly up to about 9e15.
MAX_COUNT = 1e15
# Limits on other values, so that their squares and products stay within float64 range.
MAX_MAGNITUDE, MIN_MAGNITUDE = 1e40, 1e-40
# Largest distance of a count from an integer that is attributed to rounding.
_INTEGER_TOLERANCE = 1e-9


class ValidationRule(NamedTuple):
    """A `violation` that marks a cell of `column` as invalid, and the text after its value."""

    column: str
    violation: pl.Expr
    message: str


@dataclass(frozen=True)
class ColumnSpec:
    """The family, and the names of the columns that supply each model input."""

    family: ConjugateFamily
    id: str | None
    observed: str
    unit_weight: str | None
    covariates: tuple[str, ...]
    by: tuple[str, ...]

    @classmethod
    def from_keywords(
        cls,
        columns_by_keyword: Mapping[str, str | None],
        covariates: tuple[str, ...],
        by: tuple[str, ...],
    ) -> ColumnSpec:
        """Return the specification for the arguments of `shrink`.

        `columns_by_keyword` maps "id" and every family's column keywords to a column name or None.
        The keywords that are set determine the family.
        """
        for keyword, column in columns_by_keyword.items():
            if column is not None and not isinstance(column, str):
                raise GibbsmithError(f"{keyword} takes the name of a column, not {column!r:.60}")
        families = [
            family
            for family in FAMILIES.values()
            if any(columns_by_keyword[keyword] is not None for keyword in family.column_keywords)
        ]
        hint = "Give estimate (and se), or successes and trials, or count (and exposure)."
        if len(families) != 1:
            raise GibbsmithError(
                f"name the columns of exactly one family, not of {len(families)}", hint=hint
            )
        [family] = families
        observed_keyword, weight_keyword = family.column_keywords
        observed, weight_column = (
            columns_by_keyword[observed_keyword],
            columns_by_keyword[weight_keyword],
        )
        if observed is None:
            raise GibbsmithError(f"{weight_keyword} requires {observed_keyword}", hint=hint)
        if weight_column is None and family.has_integer_weights:
            raise GibbsmithError(f"{observed_keyword} requires {weight_keyword}", hint=hint)
        if observed in (weight_column, columns_by_keyword["id"], *covariates, *by):
            raise GibbsmithError(
                f"the column {observed} is used for {observed_keyword}, so it cannot be used again"
            )
        return cls(family, columns_by_keyword["id"], observed, weight_column, covariates, by)

    @property
    def label_columns(self) -> list[str]:
        """The columns that jointly identify a unit."""
        return list(dict.fromkeys([*self.by, *([] if self.id is None else [self.id])]))

    @property
    def data_columns(self) -> list[str]:
        return [self.observed, *([] if self.unit_weight is None else [self.unit_weight])]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.label_columns, *self.data_columns, *self.covariates]))

    @property
    def integer_columns(self) -> list[str]:
        if self.family.has_integer_weights:
            return self.data_columns
        return [self.observed] if self.family.is_discrete else []

    def iterate_rules(self, numbers: Mapping[str, pl.Expr]) -> Iterator[ValidationRule]:
        """Yield the rules for the column expressions `numbers`, in order of reporting priority."""
        for column, value in numbers.items():
            yield ValidationRule(column, value.is_null() | value.is_nan(), "is not a number")
            limit = MAX_COUNT if column in self.integer_columns else MAX_MAGNITUDE
            yield ValidationRule(column, value.abs() > limit, f"is beyond the limit of {limit:g}")
            if column in (*self.integer_columns, self.unit_weight):
                yield ValidationRule(column, value < 0, "is negative")
            if column in self.integer_columns:
                is_fractional = (value - value.round()).abs() > _INTEGER_TOLERANCE
                yield ValidationRule(column, is_fractional, "is not a whole number")
        if self.unit_weight is None:
            return
        observed, weight = numbers[self.observed], numbers[self.unit_weight]
        yield ValidationRule(
            self.unit_weight,
            (weight > 0) & (weight < MIN_MAGNITUDE),
            f"is below the limit of {MIN_MAGNITUDE:g}",
        )
        if self.family.has_integer_weights:
            yield ValidationRule(
                self.observed, observed > weight + 0.5, f"is more than the row's {self.unit_weight}"
            )
        elif self.family.is_discrete:
            is_impossible = (observed > 0.5) & (weight == 0)
            yield ValidationRule(
                self.observed, is_impossible, f"is impossible where {self.unit_weight} is 0"
            )
