"""The entry point `shrink`: shrinkage estimates for a table of noisy units."""

from collections.abc import Generator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from gibbsmith.errors import GibbsmithError
from gibbsmith.execution.executors import map_tasks
from gibbsmith.files.escaping import to_printable
from gibbsmith.files.reading import FilePath
from gibbsmith.native.host.blas import limit_blas_threads
from gibbsmith.sampling.settings import validate_seed
from gibbsmith.shrinkage.fitting.group import GroupFit, fit_group, sample_group
from gibbsmith.shrinkage.groups import FittedGroup, assemble_unit_frame
from gibbsmith.shrinkage.input.columns import ColumnSpec
from gibbsmith.shrinkage.input.reader import read_unit_table
from gibbsmith.shrinkage.model.hyperprior import validate_hyperparameters
from gibbsmith.shrinkage.model.units import Units, WithinUnitScatter
from gibbsmith.shrinkage.numerics import Array
from gibbsmith.shrinkage.result import ShrinkageResult
from gibbsmith.shrinkage.settings import ShrinkageSettings, parse_column_names, validate_choice


@limit_blas_threads()
def shrink(
    table: FilePath | Any,
    *,
    id: str | None = None,
    estimate: str | None = None,
    se: str | None = None,
    successes: str | None = None,
    trials: str | None = None,
    count: str | None = None,
    exposure: str | None = None,
    covariates: str | Sequence[str] | None = None,
    by: str | Sequence[str] | None = None,
    method: str = "hb",
    prior: str = "auto",
    hyperprior: str = "default",
    fixed: Mapping[str, float] | None = None,
    level: float = 0.95,
    threshold: float | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    seed: int | None = None,
    executor: Any = None,
) -> ShrinkageResult:
    """Shrink each unit's estimate towards the population that the units come from.

    Parameters
    ----------
    table
        A pandas, Polars or Arrow table, a mapping of columns, or the path of a CSV, Parquet or
        Excel file.
    id
        The column that names the units. Rows that repeat an id are aggregated. Without it, each
        row is a unit, numbered from 1.
    estimate, se
        The normal family. Without `se`, repeated measurements get the pooled within-unit
        variance, and single ones a standard error of 1.
    successes, trials
        The beta-binomial family.
    count, exposure
        The gamma-Poisson family. The exposure defaults to 1.
    covariates
        Columns that shift each unit's prior mean. A column of text holds categories.
    by
        Columns whose groups are fitted separately.
    method
        "hb" averages over the population by quadrature, and "gibbs" by sampling; "eb" plugs in
        the best fit; "oracle" takes the population from `fixed`.
    prior
        "conjugate", "flexible", or "auto", which is conjugate unless the data clearly reject it.
    hyperprior
        "default"; "flat" on (mean, tau2); or "gamma(shape, rate)" on the prior sample size.
    fixed
        Hyperparameters to fix at given values, by their names in `result.population`.
    level
        The probability of the equal-tailed intervals.
    threshold
        The value that `prob_above` refers to, instead of the population mean.
    decimal, sheet
        The decimal mark and the worksheet, for a file in which they are ambiguous.
    encoding
        The codec of a text file that is neither Unicode nor cp1252, such as "cp1250".
    seed
        For the method "gibbs". If None, a random seed is drawn and stored as `result.seed`.
    executor
        A `concurrent.futures.Executor` or a Dask client, which fits the groups of `by` in parallel.
    """
    columns_by_keyword = {
        "id": id,
        "estimate": estimate,
        "se": se,
        "successes": successes,
        "trials": trials,
    }
    columns_by_keyword |= {"count": count, "exposure": exposure}
    column_spec = ColumnSpec.from_keywords(
        columns_by_keyword,
        parse_column_names("covariates", covariates),
        parse_column_names("by", by),
    )
    if decimal is not None:
        validate_choice("decimal", decimal, (".", ","))
    fixed_values = {} if fixed is None else fixed
    settings = ShrinkageSettings(
        column_spec.family, method, prior, hyperprior, fixed_values, level, threshold, seed
    )
    if method == "gibbs":
        settings = replace(settings, seed=validate_seed(seed))
    unit_table = read_unit_table(table, column_spec, decimal, sheet, encoding)
    rows = unit_table.get_group_rows()
    encodings = {name: unit_table.build_encoding(group_rows) for name, group_rows in rows.items()}
    tasks = (
        (
            name,
            unit_table.build_units(rows[name], group_encoding),
            unit_table.get_covariate_names(group_encoding),
            group_encoding.scatter,
        )
        for name, group_encoding in encodings.items()
    )
    outcomes = map_tasks(executor, partial(_fit_and_summarise_group, settings), tasks)
    groups = {
        name: FittedGroup(fit, encodings[name], rows[name])
        for name, (fit, _) in zip(rows, outcomes, strict=True)
    }
    frame = assemble_unit_frame(
        unit_table, list(rows.values()), [summaries for _, summaries in outcomes]
    )
    read_options = {"decimal": decimal, "sheet": sheet, "encoding": encoding}
    return ShrinkageResult(settings, column_spec, groups, frame, unit_table.converter, read_options)


@limit_blas_threads()
def _fit_and_summarise_group(
    settings: ShrinkageSettings, task: tuple[Any, Units, tuple[str, ...], WithinUnitScatter | None]
) -> tuple[GroupFit, dict[str, Array]]:
    name, units, covariates, scatter = task
    with _add_group_to_errors(name):
        settings = replace(
            settings, fixed=validate_hyperparameters(settings.fixed, settings.family, covariates)
        )
        order = units.compute_sort_order()
        fit = fit_group(settings, units, covariates, order, scatter)
        if settings.method != "gibbs":
            return fit, fit.compute_unit_summaries(units, order)
        return sample_group(fit)


@contextmanager
def _add_group_to_errors(name: Any) -> Generator[None]:
    try:
        yield
    except GibbsmithError as error:
        if name is None:
            raise
        cause = f"in the group {to_printable(name)}: {error.cause}"
        raise type(error)(cause, error.place, error.hint) from None
