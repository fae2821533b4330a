"""The result of `shrink`: unit estimates, the fitted population, checks and export."""

from functools import cached_property
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import polars as pl

from gibbsmith.errors import DataError, GibbsmithError
from gibbsmith.files.escaping import to_printable
from gibbsmith.files.output.result_tables import save_table, write_table
from gibbsmith.files.reading import FilePath
from gibbsmith.native.host.blas import limit_blas_threads
from gibbsmith.shrinkage.checks.model_check import ModelCheck, combine_group_checks
from gibbsmith.shrinkage.fitting.prediction import predict_units
from gibbsmith.shrinkage.groups import FittedGroup, assemble_unit_frame
from gibbsmith.shrinkage.inference import gibbs
from gibbsmith.shrinkage.input.columns import ColumnSpec
from gibbsmith.shrinkage.input.frames import FrameConverter
from gibbsmith.shrinkage.input.reader import read_unit_table
from gibbsmith.shrinkage.numerics import Array, normalise_log_weights
from gibbsmith.shrinkage.output import description
from gibbsmith.shrinkage.output.tables import Page, render_html, render_text
from gibbsmith.shrinkage.settings import ShrinkageSettings
from gibbsmith.shrinkage.summaries import hyperparameters

if TYPE_CHECKING:
    from gibbsmith.model import Model
    from gibbsmith.shrinkage.output.plots import ShrinkagePlots

# Units displayed per group by default (a display choice).
_DEFAULT_MAX_ROWS = 40


def _stringify_group_name(name: Any) -> tuple[str, ...]:
    """Return the full text of each label in `name`, so that a file's "1" matches a frame's 1."""
    return tuple(map(str, name if isinstance(name, tuple) else (name,)))


class ShrinkageResult:
    """Shrunk estimates and the fitted population, with checks, prediction, plots and export."""

    def __init__(
        self,
        settings: ShrinkageSettings,
        column_spec: ColumnSpec,
        groups: dict[Any, FittedGroup],
        frame: pl.DataFrame,
        converter: FrameConverter,
        read_options: dict[str, str | None],
    ) -> None:
        self._settings, self._column_spec, self._groups = settings, column_spec, groups
        self._frame, self._converter, self._read_options = frame, converter, read_options
        self.family, self.method, self.level = settings.family.name, settings.method, settings.level
        self.seed = settings.seed

    @cached_property
    def units(self) -> Any:
        """One row per unit, in the frame type of the input (Polars for a file)."""
        return self._converter.convert_frame(self._frame)

    def to_polars(self) -> pl.DataFrame:
        """Return `units` as a Polars frame, regardless of the input type."""
        return self._frame.clone()

    @cached_property
    def groups(self) -> dict[Any, ShrinkageResult]:
        """The result of each group of `by`; empty without `by`."""
        return {
            name: ShrinkageResult(
                self._settings,
                self._column_spec,
                {name: group._replace(rows=slice(None))},
                self._frame[group.rows],
                self._converter.select_rows(group.rows),
                self._read_options,
            )
            for name, group in self._groups.items()
            if self._has_groups
        }

    @property
    def _has_groups(self) -> bool:
        return not isinstance(next(iter(self._groups.values())).rows, slice)

    @property
    def _single_group(self) -> FittedGroup:
        if self._has_groups and len(self._groups) > 1:
            raise GibbsmithError(
                f"the result has {len(self._groups):,} groups, and each group has its own model",
                hint="Choose one from result.groups first.",
            )
        return next(iter(self._groups.values()))

    def _get_attribute_by_group(self, attribute: str) -> dict[Any, Any]:
        return {name: getattr(group, attribute) for name, group in self.groups.items()}

    @cached_property
    @limit_blas_threads()
    def population(self) -> dict[Any, Any]:
        """The hyperparameters by name, with `_lower` and `_upper` limits; by group with `by`."""
        if self._has_groups:
            return self._get_attribute_by_group("population")
        fit = self._single_group.fit
        return (
            fit.sampled_summary or fit.conjugate.summarise_hyperparameters()
        ) | fit.compute_shrinkage_line()

    @property
    def choice(self) -> Any:
        """A sentence on which prior was used and why; by group with `by`."""
        return (
            self._get_attribute_by_group("choice")
            if self._has_groups
            else self._single_group.fit.selection_reason
        )

    @property
    def prior(self) -> Any:
        """The prior as fitted, "conjugate" or "flexible"; by group with `by`."""
        if self._has_groups:
            return self._get_attribute_by_group("prior")
        return (
            "conjugate" if self._single_group.fit.population.expected_counts is None else "flexible"
        )

    @property
    def threshold(self) -> Any:
        """The value that `prob_above` refers to; by group with `by`."""
        return (
            self._get_attribute_by_group("threshold")
            if self._has_groups
            else self._single_group.fit.threshold
        )

    @property
    def converged(self) -> bool:
        """False only if the method "gibbs" stopped before it converged."""
        return all(group.fit.converged for group in self._groups.values())

    @property
    def notes(self) -> list[str]:
        """Sentences on the prior selection, assumptions and limitations of the fit."""
        has_weights = self._column_spec.unit_weight is not None
        return description.build_notes(self._settings, self._groups, self.converged, has_weights)

    @limit_blas_threads()
    def prior_components(self) -> dict[str, Array]:
        """Return the `weight` and hyperparameters of each component of the fitted prior."""
        population = self._single_group.fit.population
        nodes = population.representative_nodes
        return {
            "weight": nodes.weight,
            **hyperparameters.compute_hyperparameters(population.family, population.design, nodes),
        }

    @limit_blas_threads()
    def population_posterior(self) -> dict[str, Array]:
        """Return the posterior of the hyperparameters as grid points with a `weight`.

        The arrays are 2-D. The concentration is constant within a row, and increases uniformly on
        the log scale across rows. There is one point if all hyperparameters are fixed.
        """
        fit = self._single_group.fit.conjugate
        if (grid := fit.posterior) is None:
            return {name: values[None] for name, values in self.prior_components().items()}
        weight = normalise_log_weights(grid.log_mass)[:, None] * grid.weights
        nodes = fit.population.representative_nodes._replace(
            log_concentration=np.repeat(grid.modes.log_concentration, weight.shape[1]),
            coefficients=grid.coefficients.reshape(weight.size, -1),
        )
        values = hyperparameters.compute_hyperparameters(
            fit.population.family, fit.population.design, nodes
        )
        return {"weight": weight} | {
            name: node_values.reshape(weight.shape) for name, node_values in values.items()
        }

    def check(self) -> ModelCheck:
        """Test the observed data against the fitted marginal distribution."""
        return self._model_check

    @cached_property
    @limit_blas_threads()
    def _model_check(self) -> ModelCheck:
        if self._has_groups:
            return combine_group_checks(
                {name: group.check() for name, group in self.groups.items()}
            )
        return self._single_group.fit.check_model(self._frame["id"])

    @limit_blas_threads()
    def predict(
        self, table: FilePath | Any, *, sheet: str | None = None, encoding: str | None = None
    ) -> Any:
        """Return the estimates for new units, each as if it alone had been added to the table.

        `table` has the same columns as the fitted table. `sheet` selects its worksheet, and
        `encoding` is the codec of a text file.
        """
        categorical_columns = set(next(iter(self._groups.values())).encoding.levels)
        unit_table = read_unit_table(
            table,
            self._column_spec,
            self._read_options["decimal"],
            sheet,
            encoding,
            categorical_columns,
        )
        groups_by_text = {
            _stringify_group_name(name): group for name, group in self._groups.items()
        }
        rows, summaries = unit_table.get_group_rows(), []
        for name, group_rows in rows.items():
            if (
                group := self._groups.get(name) or groups_by_text.get(_stringify_group_name(name))
            ) is None:
                raise DataError(
                    f"{unit_table.source_name} has the group {to_printable(name)}, "
                    "which was not fitted"
                )
            units = unit_table.build_units(group_rows, group.encoding)
            summaries.append(predict_units(group.fit, units))
        return unit_table.converter.convert_frame(
            assemble_unit_frame(unit_table, list(rows.values()), summaries)
        )

    @limit_blas_threads()
    def bugs(self) -> tuple[str, dict[str, Any]]:
        """Return the model as BUGS text, and its data."""
        return self._single_group.fit.generate_bugs_model()

    def model(self) -> Model:
        """Return the equivalent `Model`, which can be explained, sampled or extended."""
        return gibbs.build_model(*self.bugs())

    @property
    def plot(self) -> ShrinkagePlots:
        """The plots, such as `result.plot.funnel()`."""
        from gibbsmith.shrinkage.output.plots import ShrinkagePlots

        return ShrinkagePlots(self._groups, self._frame)

    def report(self, path: FilePath) -> None:
        """Write an HTML report to `path`: verdict, estimates, plots, model and code to rerun it."""
        from gibbsmith.report.html_page import Report, write_report
        from gibbsmith.shrinkage.output.report import ReportInputs, build_shrinkage_report

        def build_report() -> Report:
            inputs = ReportInputs(
                settings=self._settings,
                column_spec=self._column_spec,
                read_options=self._read_options,
                groups=self._groups,
                frame=self._frame,
                population=None if self._has_groups else self.population,
                check=self.check(),
                notes=self.notes,
                converged=self.converged,
                build_page=self._build_page,
            )
            return build_shrinkage_report(inputs)

        write_report(path, build_report)

    def save(self, path: FilePath) -> None:
        """Write the units to `path` as CSV, JSON or Parquet, according to its extension."""
        save_table(path, self._frame, "units", self._get_metadata)

    def write(self, file: IO[bytes], format: str) -> None:
        """Write the units to the binary `file` in `format`: "csv", "json" or "parquet"."""
        write_table(file, format, self._frame, "units", self._get_metadata)

    def _get_metadata(self) -> dict[str, Any]:
        def stringify_group_keys(value: Any) -> Any:
            if not self._has_groups:
                return value
            return {
                " / ".join(map(str, key)) if isinstance(key, tuple) else key: group_value
                for key, group_value in value.items()
            }

        check = self.check()
        return {
            "family": self.family,
            "method": self.method,
            "level": self.level,
            **({"seed": self.seed} if self.method == "gibbs" else {}),
            **{
                name: stringify_group_keys(getattr(self, name))
                for name in ("prior", "threshold", "population")
            },
            "notes": self.notes,
            "check": {
                "p_value": check.p_value,
                "verdict": check.verdict,
                "worst": [unit._asdict() for unit in check.worst],
            },
        }

    def _build_page(self, max_rows: int | None) -> Page:
        group_results = self.groups if self._has_groups else {next(iter(self._groups)): self}
        group_contents = {
            name: (result._frame, lambda group_result=result: group_result.population)
            for name, result in group_results.items()
        }
        return description.build_page(self._settings, group_contents, max_rows)

    def table(self, rows: int | None = _DEFAULT_MAX_ROWS) -> str:
        """Return the population and at most `rows` units as text; all units if `rows` is None."""
        return render_text(self._build_page(rows))

    def __str__(self) -> str:
        return render_text([*self._build_page(_DEFAULT_MAX_ROWS), "\n".join(self.notes)])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return render_html([*self._build_page(_DEFAULT_MAX_ROWS), *self.notes])
