"""The notes and display tables of a shrinkage result."""

from collections import Counter
from collections.abc import Callable, Mapping
from itertools import islice
from typing import Any

import numpy as np
import polars as pl

from gibbsmith.files.escaping import to_printable
from gibbsmith.shrinkage.formatting import choose_number_format, format_percent
from gibbsmith.shrinkage.groups import FittedGroup
from gibbsmith.shrinkage.output.tables import DisplayTable, Page
from gibbsmith.shrinkage.settings import ShrinkageSettings

_METHOD_TITLES = {
    "hb": "hierarchical Bayes",
    "eb": "empirical Bayes",
    "oracle": "a stated population",
    "gibbs": "hierarchical Bayes by Gibbs sampling",
}
# Groups listed in abbreviated output (a display choice).
_MAX_GROUPS = 10
_ESTIMATE_COLUMNS = ("raw", "mean", "sd", "lower", "upper")
# Ratio of a limit to the interval's width above which more digits are shown (a display choice).
_NARROW_INTERVAL_RATIO = 20


def build_notes(
    settings: ShrinkageSettings,
    groups: Mapping[Any, FittedGroup],
    converged: bool,
    has_weights: bool,
) -> list[str]:
    """Return sentences on the prior selection, the assumptions and the limitations of a fit.

    `has_weights` is whether the table had a column of standard errors, trials or exposures.
    """
    reason_counts = Counter(group.fit.selection_reason for group in groups.values())
    [(modal_reason, count)] = reason_counts.most_common(1)
    other_groups = {
        name: group for name, group in groups.items() if group.fit.selection_reason != modal_reason
    }
    notes = [
        f"In {count:,} of {len(groups):,} groups: {modal_reason}" if other_groups else modal_reason
    ]
    for name, group in islice(other_groups.items(), _MAX_GROUPS):
        notes.append(f"In {to_printable(name)}: {group.fit.selection_reason}")
    if any(group.fit.population.expected_counts is not None for group in groups.values()):
        notes.append("The hyperparameters describe the conjugate fit, not the mixture.")
    within_variances = [group.encoding.within_variance for group in groups.values()]
    if any(variance is not None for variance in within_variances):
        details = ""
        if len(within_variances) == 1 and (variance := within_variances[0]):
            details = f" of {variance.value**0.5:.4g} (df = {variance.degrees_of_freedom:,.0f})"
        notes.append(f"Standard errors come from the pooled within-unit sd{details}.")
    if not settings.family.is_discrete and not has_weights and None in within_variances:
        notes.append("No standard errors were given, so each is taken to be 1. See se (--se).")
    redundant_count = sum(
        np.count_nonzero(group.fit.excluded_units.unit_weight) for group in groups.values()
    )
    if redundant_count:
        notes.append(
            f"Exact estimates that repeat another ({redundant_count:,}) do not inform the "
            "population. If a standard error of 0 comes from a count, give the counts instead."
        )
    if settings.method == "eb":
        estimated_quantity = "population" if settings.family.is_discrete else "spread"
        notes.append(
            f"Empirical Bayes intervals ignore the error of the fitted {estimated_quantity}, "
            "so they are too narrow where units are few."
        )
    if settings.method == "gibbs":
        notes.append(f"The sampler's seed was {settings.seed}.")
    if not converged:
        notes.append("The sampler did not converge, so do not trust these numbers.")
    return notes


def build_page(
    settings: ShrinkageSettings,
    groups: Mapping[Any, tuple[pl.DataFrame, Callable[[], dict[str, float]]]],
    max_rows: int | None,
) -> Page:
    """Return a heading, followed by each group's population table and unit table.

    Parameters
    ----------
    settings
        The options of the fit.
    groups
        Each group's result frame, and a function that returns its hyperparameter summary.
    max_rows
        Units displayed per group. Unless it is None, the number of groups is also limited.
    """
    count = sum(len(frame) for frame, _ in groups.values())
    blocks: list[str | DisplayTable] = [
        f"{count:,} unit{'s' * (count != 1)}, {settings.family.title}, "
        f"{_METHOD_TITLES[settings.method]}; "
        f"{format_percent(settings.level)} equal-tailed intervals"
    ]
    displayed_count = len(groups) if max_rows is None else min(len(groups), _MAX_GROUPS)
    for name, (frame, get_population) in islice(groups.items(), displayed_count):
        if name is not None:
            blocks.append(f"Group {to_printable(name)}")
        blocks += [
            _build_population_table(get_population(), settings),
            _build_unit_table(frame, settings, max_rows),
        ]
        if max_rows is not None and len(frame) > max_rows:
            blocks.append(f"The highest and lowest {max_rows} of {len(frame):,} units are shown.")
    if displayed_count < len(groups):
        blocks.append(f"The first {displayed_count} of {len(groups):,} groups are shown.")
    return blocks


def _build_population_table(values: dict[str, float], settings: ShrinkageSettings) -> DisplayTable:
    quantile_names = {
        f"{name}_{suffix}" for name in values for suffix in ("median", "lower", "upper")
    }
    rows = []
    for name in (name for name in values if name not in quantile_names):
        lower, upper = values.get(f"{name}_lower"), values.get(f"{name}_upper")
        if name in settings.fixed or lower is None or upper is None:
            rows.append([name, f"{values[name]:.4g}", "fixed" * (name in settings.fixed), ""])
            continue
        is_narrow = 0 < upper - lower < abs(upper) / _NARROW_INTERVAL_RATIO
        number_format = choose_number_format(upper - lower, abs(upper)) if is_narrow else ".4g"
        rows.append(
            [name, *(format(value, number_format) for value in (values[name], lower, upper))]
        )
    level = format_percent(settings.level)
    return DisplayTable(["population", "estimate", f"{level} lower", f"{level} upper"], rows)


def _build_unit_table(
    frame: pl.DataFrame, settings: ShrinkageSettings, max_rows: int | None
) -> DisplayTable:
    """Return the table of units in rank order, omitting the middle ones beyond `max_rows`."""
    ranked, ellipsis_index = frame, None
    if max_rows is not None and len(frame) > max_rows:
        ellipsis_index, order = (max_rows + 1) // 2, frame["rank"].arg_sort()
        ranked = frame[
            pl.concat([order.head(ellipsis_index), order.tail(max_rows - ellipsis_index)])
        ]
    ranked = ranked.sort("rank", maintain_order=True)
    median_sd, max_magnitude = ranked.select(pl.col("sd").median(), pl.col("mean").abs().max()).row(
        0
    )
    number_format = choose_number_format(median_sd, max_magnitude)
    probability_columns = [
        name for name in ("shrinkage", "prob_above", "lfsr") if name in frame.columns
    ]
    rows = [
        [
            str(unit["id"]),
            *(
                "" if unit[name] != unit[name] else format(unit[name], number_format)
                for name in _ESTIMATE_COLUMNS
            ),
            *(f"{unit[name]:.2f}" for name in probability_columns),
            f"{unit['rank']} ({unit['rank_lower']}-{unit['rank_upper']})",
        ]
        for unit in ranked.iter_rows(named=True)
    ]
    threshold_header = "P(>mean)" if settings.threshold is None else f"P(>{settings.threshold:g})"
    header = [
        "id",
        *_ESTIMATE_COLUMNS,
        *(threshold_header if name == "prob_above" else name for name in probability_columns),
        "rank",
    ]
    if ellipsis_index is not None:
        rows.insert(ellipsis_index, ["...", *[""] * (len(header) - 1)])
    return DisplayTable(header, rows)
