"""The entry point `risk`: simulated risk and coverage of shrinkage estimators."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import polars as pl

from gibbsmith.errors import GibbsmithError
from gibbsmith.execution.executors import map_tasks
from gibbsmith.files.output.result_tables import save_table, write_table
from gibbsmith.files.reading import FilePath
from gibbsmith.native.host.blas import limit_blas_threads
from gibbsmith.sampling.settings import validate_integer, validate_seed
from gibbsmith.shrinkage.formatting import format_percent
from gibbsmith.shrinkage.input.frames import align_series
from gibbsmith.shrinkage.model.families import FAMILIES
from gibbsmith.shrinkage.model.family import ConjugateFamily
from gibbsmith.shrinkage.model.hyperprior import (
    resolve_mean_and_sample_size,
    validate_hyperparameters,
)
from gibbsmith.shrinkage.numerics import Array
from gibbsmith.shrinkage.output.tables import DisplayTable, Page, render_html, render_text
from gibbsmith.shrinkage.risk.replication import (
    ESTIMATORS,
    MEASURES,
    RiskScenario,
    run_replications,
)
from gibbsmith.shrinkage.settings import ShrinkageSettings, validate_choice

if TYPE_CHECKING:
    from gibbsmith.report.plotting import PlotAxes, PlotTarget

MAX_UNITS = 1_000_000
MAX_REPLICATIONS = 1_000_000

_DEFAULT_UNIT_COUNTS = (5, 10, 20, 50, 200)
# Replications in one executor task (empirical).
_REPLICATIONS_PER_TASK = 50
# The default hyperparameters of each family, and its default se, trials or exposure.
_FAMILY_DEFAULTS: dict[str, tuple[dict[str, float], float]] = {
    "normal": ({"mean": 0.0, "tau2": 1.0}, 1.0),
    "binomial": ({"mean": 0.25, "concentration": 50.0}, 50.0),
    "poisson": ({"mean": 1.4, "shape": 10.0}, 10.0),
}
# Largest true value or weight in a study, which keeps simulated values in range.
_MAX_MAGNITUDE = 1e12
# Smallest se, trials or exposure in a study.
_MIN_WEIGHT = 1e-12
# Lower bound that keeps the oracle's prior proper.
_MIN_PRIOR_SAMPLE_SIZE = 1e-9
# Fewest units in a simulated table; the flat hyperprior needs 4 for a proper posterior.
_MIN_UNITS, _MIN_UNITS_FOR_FLAT_HYPERPRIOR = 2, 4


@dataclass(frozen=True, repr=False)
class RiskStudy:
    """The result of `risk`. `table` has one row per number of units and estimator."""

    table: pl.DataFrame
    family: str
    kind: str
    population: dict[str, float]
    replications: int
    level: float
    seed: int

    def save(self, path: FilePath) -> None:
        """Write the table to `path` as CSV, JSON or Parquet, according to its extension."""
        save_table(path, self.table, "table", self._get_metadata)

    def write(self, file: IO[bytes], format: str) -> None:
        """Write the table to the binary `file` in `format`: "csv", "json" or "parquet"."""
        write_table(file, format, self.table, "table", self._get_metadata)

    def plot(self, *, ax: PlotTarget = None) -> PlotAxes:
        """Plot each estimator's risk against the number of units, on `ax` or a new figure."""
        from gibbsmith.report.simulation_plots import plot_risk_curves

        subtables = self.table.sort("units").partition_by("estimator", as_dict=True).items()
        curves = {
            name: subtable["units", "risk", "risk_se"].to_numpy().T
            for (name,), subtable in subtables
        }
        return plot_risk_curves(ax, curves, self.kind)

    def _get_metadata(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "table"}

    def _build_page(self) -> Page:
        def build_table(
            cells: Mapping[str, tuple[str, str]], value_format: str, error_format: str
        ) -> DisplayTable:
            rows = []
            for (units,), subtable in self.table.group_by("units", maintain_order=True):
                rows_by_estimator = {
                    row["estimator"]: row for row in subtable.iter_rows(named=True)
                }
                formatted = []
                for estimator, measure in cells.values():
                    row = rows_by_estimator[estimator]
                    value, error = row[measure], row[f"{measure}_se"]
                    formatted.append(f"{value:{value_format}} ({error:{error_format}})")
                rows.append([str(units), *formatted])
            return DisplayTable(["units", *cells], rows, label_column_count=0)

        population = ", ".join(f"{name} {value:.4g}" for name, value in self.population.items())
        widths = {"population mean": ("hb", "population_width"), "one unit": ("hb", "unit_width")}
        return [
            f"{self.kind.capitalize()} risk, {self.family} family ({population}); "
            f"{self.replications:,} replications, seed {self.seed}; standard errors in brackets",
            "Mean squared error per unit",
            build_table({name: (name, "risk") for name in ESTIMATORS}, "#.4g", ".2g"),
            f"Coverage of {format_percent(self.level)} intervals",
            build_table({name: (name, "coverage") for name in ESTIMATORS}, ".3f", ".3f"),
            f"Width of the {format_percent(self.level)} posterior interval under hb",
            build_table(widths, "#.4g", ".2g"),
        ]

    def __str__(self) -> str:
        return render_text(self._build_page())

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return render_html(self._build_page())


@limit_blas_threads()
def risk(
    family: str = "normal",
    *,
    units: int | Sequence[int] | None = None,
    population: Mapping[str, float] | None = None,
    truth: Sequence[float] | None = None,
    se: float | Sequence[float] | None = None,
    trials: float | Sequence[float] | None = None,
    exposure: float | Sequence[float] | None = None,
    replications: int = 500,
    hyperprior: str = "default",
    level: float = 0.95,
    seed: int | None = None,
    executor: Any = None,
) -> RiskStudy:
    """Simulate the risk and coverage of the raw estimate, pooling, the oracle, EB and HB.

    Parameters
    ----------
    family
        "normal", "binomial" or "poisson".
    units
        The numbers of units to try; by default 5, 10, 20, 50 and 200, or as many as `truth` has.
    population
        The hyperparameters that true values are drawn from, by name, for the Bayes risk.
    truth
        Fixed true values, for the frequentist risk; cycled to fill more units. The
        oracle then uses `population`, or else the one with their mean and variance.
    se, trials, exposure
        The units' standard errors, trials or exposures: one number, or several that are cycled.
        A pandas Series is aligned by index with a Series in `truth`.
    replications
        The number of simulated tables at each number of units.
    hyperprior, level
        As for `shrink`.
    seed
        Makes the result reproducible on any executor.
    executor
        A `concurrent.futures.Executor` or a Dask client, which runs the replications in parallel.
    """
    validate_choice("family", family, FAMILIES)
    conjugate_family = FAMILIES[family]
    settings = ShrinkageSettings(
        conjugate_family, prior="conjugate", hyperprior=hyperprior, level=level, seed=seed
    )
    true_values = (
        None if truth is None else _parse_numbers("truth", truth, *conjugate_family.support)
    )
    if units is None:
        units = _DEFAULT_UNIT_COUNTS if true_values is None else len(true_values)
    min_unit_count = _MIN_UNITS_FOR_FLAT_HYPERPRIOR if hyperprior == "flat" else _MIN_UNITS
    requested_counts = np.ravel(np.array(units, dtype=object)).tolist()
    if not requested_counts:
        raise GibbsmithError(f"units must hold at least one number, not {units!r}")
    unit_counts = list(
        dict.fromkeys(
            validate_integer("units", unit_count, min_unit_count, MAX_UNITS)
            for unit_count in requested_counts
        )
    )
    replications = validate_integer("replications", replications, 2, MAX_REPLICATIONS)
    hyperparameters, mean, prior_sample_size = _resolve_population(
        conjugate_family, population, true_values
    )
    columns = align_series({"truth": truth, "se": se, "trials": trials, "exposure": exposure})
    del columns["truth"]
    unit_weights = _parse_unit_weights(conjugate_family, columns)
    seed = validate_seed(seed)
    scenario = RiskScenario(settings, mean, prior_sample_size, unit_weights, true_values, seed)

    batches = [
        range(start, min(start + _REPLICATIONS_PER_TASK, replications))
        for start in range(0, replications, _REPLICATIONS_PER_TASK)
    ]
    tasks = [(unit_count, batch) for unit_count in unit_counts for batch in batches]
    measures = np.concatenate(map_tasks(executor, partial(run_replications, scenario), tasks))
    table = _build_risk_table(
        unit_counts, measures.reshape(len(unit_counts), replications, len(ESTIMATORS), -1)
    )
    kind = "Bayes" if true_values is None else "frequentist"
    return RiskStudy(table, family, kind, hyperparameters, replications, level, seed)


def _parse_numbers(name: str, raw_values: Any, low: float, high: float) -> Array:
    try:
        values = np.array(raw_values, dtype=float).ravel()
    except TypeError, ValueError:
        raise GibbsmithError(f"{name} takes numbers, not {raw_values!r:.60}") from None
    low, high = max(low, -_MAX_MAGNITUDE), min(high, _MAX_MAGNITUDE)
    if not len(values):
        raise GibbsmithError(f"{name} must hold at least one number")
    invalid = values[~((values >= low) & (values <= high))]
    if len(invalid):
        raise GibbsmithError(
            f"{name} takes numbers between {low:g} and {high:g}, not {invalid[0]:g}"
        )
    return values


def _parse_unit_weights(family: ConjugateFamily, values_by_keyword: Mapping[str, Any]) -> Array:
    name = family.column_keywords[1]
    for keyword, values in values_by_keyword.items():
        if keyword != name and values is not None:
            raise GibbsmithError(f"the {family.name} family takes {name}, not {keyword}")
    unit_weights = _parse_numbers(
        name,
        _FAMILY_DEFAULTS[family.name][1]
        if values_by_keyword[name] is None
        else values_by_keyword[name],
        _MIN_WEIGHT,
        np.inf,
    )
    if family.has_integer_weights and len(fractional := unit_weights[unit_weights % 1 != 0]):
        raise GibbsmithError(f"{name} takes whole numbers, not {fractional[0]:g}")
    return unit_weights**-2 if name == "se" else unit_weights


def _resolve_population(
    family: ConjugateFamily, hyperparameters: Mapping[str, float] | None, truth: Array | None
) -> tuple[dict[str, float], float, float]:
    """Return the oracle's hyperparameters by name, its mean and its prior sample size."""
    if truth is not None and not hyperparameters:
        mean, variance = float(truth.mean()), float(truth.var())
        prior_sample_size = max(
            float(family.match_prior_sample_size(mean, variance)), _MIN_PRIOR_SAMPLE_SIZE
        )
        return {"mean": mean, "variance": variance}, mean, prior_sample_size
    values = validate_hyperparameters(hyperparameters or {}, family)
    for name, default in _FAMILY_DEFAULTS[family.name][0].items():
        if len(values) < 2:
            values.setdefault(name, default)
    resolved_mean, resolved_sample_size = resolve_mean_and_sample_size(family, values)
    # Any two hyperparameters determine both.
    assert resolved_mean is not None and resolved_sample_size is not None
    return values, resolved_mean, resolved_sample_size


def _build_risk_table(unit_counts: Sequence[int], measures: Array) -> pl.DataFrame:
    """Return means and standard errors from `measures` (units, replication, estimator, measure)."""
    rows = []
    for unit_count, count_measures in zip(unit_counts, measures, strict=True):
        for index, estimator in enumerate(ESTIMATORS):
            row: dict[str, Any] = {"units": int(unit_count), "estimator": estimator}
            for measure, values in zip(MEASURES, count_measures[:, index].T, strict=True):
                measured = values[~np.isnan(values)]
                row[measure] = float(measured.mean()) if len(measured) else None
                error = measured.std(ddof=1) / np.sqrt(len(measured)) if len(measured) else None
                row[f"{measure}_se"] = error
            rows.append(row)
    return pl.DataFrame(rows)
