"""The content of the HTML report of a shrinkage result."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from gibbsmith.errors import GibbsmithError
from gibbsmith.files.escaping import to_printable
from gibbsmith.report.fit_report import build_conditionals_block
from gibbsmith.report.html_page import (
    CodeBlock,
    DefinitionListBlock,
    FigureBlock,
    Report,
    ReportBlock,
    TableBlock,
)
from gibbsmith.report.provenance import (
    format_python_call,
    format_shell_command,
    format_software_versions,
    hash_arrays,
)
from gibbsmith.shrinkage.checks.model_check import ModelCheck
from gibbsmith.shrinkage.formatting import format_p_value, format_percent
from gibbsmith.shrinkage.groups import FittedGroup
from gibbsmith.shrinkage.inference.gibbs import build_model
from gibbsmith.shrinkage.input.columns import ColumnSpec
from gibbsmith.shrinkage.model.units import Units
from gibbsmith.shrinkage.output.plots import ShrinkagePlots
from gibbsmith.shrinkage.output.tables import Page
from gibbsmith.shrinkage.settings import ShrinkageSettings

# Units listed without groups, and per group (a display choice).
_MAX_ROWS, _MAX_ROWS_PER_GROUP = 1000, 200
# Units up to which the model is compiled to show its conditionals (empirical).
_MAX_EXPLAINED_UNITS = 200_000


@dataclass(frozen=True)
class ReportInputs:
    """The parts of a result that its report shows.

    `build_page` returns the printed result, given the largest number of units per group.
    `population` is the hyperparameter summary, or None if there are groups.
    """

    settings: ShrinkageSettings
    column_spec: ColumnSpec
    read_options: dict[str, str | None]
    groups: dict[Any, FittedGroup]
    frame: pl.DataFrame
    population: dict[str, float] | None
    check: ModelCheck
    notes: list[str]
    converged: bool
    build_page: Callable[[int], Page]

    @property
    def plots(self) -> ShrinkagePlots:
        return ShrinkagePlots(self.groups, self.frame)


def build_shrinkage_report(inputs: ReportInputs) -> Report:
    """Return the report of the result that `inputs` describes."""
    settings, column_spec, frame, check = (
        inputs.settings,
        inputs.column_spec,
        inputs.frame,
        inputs.check,
    )
    units = (group.fit.units for group in inputs.groups.values())
    shrinkage = _compute_median_shrinkage(inputs)
    prob_above, tail_probability = frame["prob_above"].to_numpy(), (1 - settings.level) / 2
    above_count, below_count = (
        (prob_above > 1 - tail_probability).sum(),
        (prob_above < tail_probability).sum(),
    )
    threshold_text = (
        "the population's mean" if settings.threshold is None else f"{settings.threshold:g}"
    )
    if settings.threshold is None and any(
        group.fit.population.design.covariate_names for group in inputs.groups.values()
    ):
        threshold_text += " at the average covariates"
    reasons = [
        f"The typical unit moves {shrinkage:.0%} of the way from its raw value to the population. "
        f"By their {format_percent(settings.level)} intervals, "
        f"{above_count:,} of {len(frame):,} units are "
        f"clearly above {threshold_text} and {below_count:,} clearly below.",
        " ".join([check.verdict, *inputs.notes]),
    ]
    figures = {"units": f"{len(frame):,}"}
    if inputs.population is None:
        figures["groups"] = f"{len(inputs.groups):,}"
    else:
        figures["population mean"] = f"{inputs.population['mean']:.4g}"
    figures |= {"median shrinkage": f"{shrinkage:.0%}", "family": settings.family.title}
    page = inputs.build_page(_MAX_ROWS_PER_GROUP if inputs.population is None else _MAX_ROWS)
    estimates = [block if isinstance(block, str) else TableBlock(*block) for block in page]
    sections: dict[str, list[ReportBlock]] = {
        "Estimates": [*estimates, _COLUMN_DESCRIPTIONS],
        "Plots": list(_build_plot_section(inputs)),
        "Does the model fit?": list(_build_check_section(inputs)),
        "The model": list(_build_model_section(inputs)),
        "Repeating the fit": list(
            _build_reproduction_section(settings, column_spec, inputs.read_options, units)
        ),
    }
    title = f"Shrunk estimates of {column_spec.observed}" + f" by {column_spec.id}" * (
        column_spec.id is not None
    )
    is_reliable = inputs.converged and check.passed
    return Report(title, is_reliable, _get_headline(inputs), reasons, figures, sections)


_COLUMN_DESCRIPTIONS = (
    "mean is the shrunk estimate; sd, lower and upper give its uncertainty. shrinkage ranges from "
    "0 (the raw estimate) to 1 (the unit's prior mean, or in a mixture that of its own "
    "components). Each rank is followed by its interval."
)


def _compute_median_shrinkage(inputs: ReportInputs) -> float:
    """Return the median fraction of the distance to the population that a unit moves."""
    fractions = []
    for group in inputs.groups.values():
        fit = group.fit
        raw, mean, shrinkage = (
            inputs.frame[name].to_numpy()[group.rows] for name in ("raw", "mean", "shrinkage")
        )
        if fit.population.expected_counts is not None:
            # In a mixture, `shrinkage` is the weight on components that may lie near the raw value.
            distance = raw - fit.population.compute_typical_values(fit.get_all_units())
            shrinkage = np.divide(
                raw - mean, distance, out=shrinkage.copy(), where=np.abs(distance) > 0
            )
        fractions.append(shrinkage)
    return float(np.clip(np.median(np.concatenate(fractions)), 0, 1))


def _get_headline(inputs: ReportInputs) -> str:
    check = inputs.check
    if not inputs.converged:
        return "The sampler did not converge. Do not rely on these estimates."
    if not check.passed:
        return "The model may not suit these data. Treat the estimates with care."
    if not any(group_check.tests for group_check in (check, *check.groups.values())):
        return "The estimates are shrunk, but there are too few units to check the model."
    return "The model is consistent with the data."


def _build_plot_section(inputs: ReportInputs) -> Iterator[ReportBlock]:
    plots = inputs.plots
    yield FigureBlock(
        "Raw against shrunk",
        "A unit on the dashed line keeps its raw value. The less data it has, the further it is "
        "pulled towards the population.",
        plots.shrinkage,
    )
    yield FigureBlock(
        "Ranked intervals",
        "Where intervals overlap widely, the order of the units is far from certain.",
        plots.intervals,
    )
    yield FigureBlock(
        "The population",
        "What the data say about the mean and spread of the true values, as one population.",
        plots.hyperparameters,
    )


def _build_check_section(inputs: ReportInputs) -> Iterator[ReportBlock]:
    check, plots = inputs.check, inputs.plots
    yield check.verdict
    yield FigureBlock(
        "Funnel",
        "Small units scatter widely by chance alone (dashed). If the model is right, about "
        f"{format_percent(inputs.settings.level)} of units, or more where counts are small, "
        "lie in the band. With covariates, the points are adjusted to their average.",
        plots.funnel,
    )
    yield FigureBlock(
        "Observed against fitted",
        "The raw values, and how many the fitted model expects in each bin.",
        plots.marginal,
    )
    if check.worst:
        yield f"The units that fit worst{', in the group that fits worst' * bool(check.groups)}:"
        rows = [
            [str(unit.id), f"{unit.raw:.4g}", f"{unit.expected:.4g}", format_p_value(unit.p_value)]
            for unit in check.worst
        ]
        yield TableBlock(["id", "raw", "expected", "tail probability"], rows)


def _build_model_section(inputs: ReportInputs) -> Iterator[ReportBlock]:
    name, first_group = next(iter(inputs.groups.items()))
    if inputs.population is None:
        yield f"Each group has its own model. This is the one for {to_printable(name)}."
    try:
        text, data = first_group.fit.generate_bugs_model()
    except GibbsmithError as error:
        yield f"The model is not shown: {error}."
        return
    yield (
        "Given the population, a unit's true value has a conjugate posterior whose mean is "
        "B m + (1 − B) raw, where m is the population's mean and B = k / (k + size)."
    )
    if first_group.fit.population.expected_counts is not None:
        yield "In this mixture, m and k are those of the unit's component z."
    if inputs.settings.method != "gibbs":
        yield "The estimates were computed without sampling. This is the equivalent BUGS model."
    if inputs.settings.method == "eb":
        yield "Empirical Bayes replaces the hyperprior with point estimates."
    yield CodeBlock("BUGS text", text.strip())
    if data["N"] <= _MAX_EXPLAINED_UNITS:
        yield build_conditionals_block(lambda: build_model(text, data).explain())


def _build_reproduction_section(
    settings: ShrinkageSettings,
    column_spec: ColumnSpec,
    read_options: dict[str, str | None],
    units: Iterable[Units],
) -> Iterator[ReportBlock]:
    keywords: dict[str, Any] = {"id": column_spec.id}
    keywords |= zip(
        settings.family.column_keywords,
        (column_spec.observed, column_spec.unit_weight),
        strict=True,
    )
    keywords |= {
        "covariates": list(column_spec.covariates) or None,
        "by": list(column_spec.by) or None,
    }
    defaults = vars(ShrinkageSettings(settings.family))
    keywords |= {key: value for key, value in vars(settings).items() if value != defaults[key]}
    arguments = {key: value for key, value in keywords.items() if value is not None}
    arguments |= {key: value for key, value in read_options.items() if value}
    call = format_python_call("result = gs.shrink", ["table"], arguments)
    yield CodeBlock("In Python", f"import gibbsmith as gs\n\n{call}")
    yield CodeBlock("In a shell", format_shell_command(["shrink", "TABLE"], arguments))
    data = (
        values
        for group_units in units
        for values in (group_units.observed, group_units.unit_weight, group_units.covariates)
    )
    yield DefinitionListBlock(
        {
            "Data fingerprint": hash_arrays(data),
            "Software": format_software_versions("NumPy", "SciPy", "Polars"),
        }
    )
