"""Test user-supplied full conditionals for invariance of the posterior.

A correct conditional maps posterior draws to posterior draws, so the paired difference of any
statistic, before and after the update, has mean zero.
"""

import copy
from collections.abc import Iterator, Mapping, Sequence
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np

from gibbsmith.errors import GibbsmithError, suggest_name
from gibbsmith.posterior.diagnostics import compute_mean_sd_mcse
from gibbsmith.posterior.draw_layout import FloatArray
from gibbsmith.posterior.draws import Draws
from gibbsmith.predictive import simulation
from gibbsmith.sampling.categories import get_parameter_display_names, to_node_values
from gibbsmith.sampling.custom.base import is_numeric
from gibbsmith.sampling.custom.gibbs import GibbsState, GibbsStep

if TYPE_CHECKING:
    from gibbsmith.graph.graph import Graph

SIGNIFICANCE_LEVEL = 0.001  # family-wise, by Bonferroni correction

# Limits on the number of statistics per variable. Both are empirical.
_MAX_TESTED_ELEMENTS = 200  # tested individually for location and spread
_MAX_DEPENDENCE_ELEMENTS = 10  # tested for dependence with the updated variable


class ConditionalCheck:
    """True if every conditional passed. `failures` maps each one that failed to a diagnosis."""

    def __init__(self, names: Sequence[str], failures: dict[str, str]) -> None:
        self.names, self.failures = tuple(names), failures

    @property
    def passed(self) -> bool:
        return not self.failures

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return "\n".join(
            f"{name}: WRONG. {self.failures[name]}" if name in self.failures else f"{name}: passed."
            for name in self.names
        )


def validate_step_names(graph: Graph, steps: Sequence[GibbsStep]) -> None:
    """Raise an error if any of `steps` updates a name that is not a parameter of `graph`."""
    parameters = get_parameter_display_names(graph)
    for name in (name for step in steps for name in step.names):
        if name not in parameters:
            hint = suggest_name(name, parameters) or f"It has {', '.join(parameters)}."
            raise GibbsmithError(f"The model has no parameter {name}.", hint=hint)


def check_invariance(
    graph: Graph,
    data: Mapping[str, FloatArray],
    draws: Draws,
    steps: Sequence[GibbsStep],
    draw_count: int,
    seed: int,
) -> ConditionalCheck:
    """Apply each of `steps` to about `draw_count` of the posterior `draws`, and test the change.

    `data` holds the values of `graph`'s data by display name, and `seed` seeds the steps'
    generator.
    """
    chain_count, row_count, _ = draws.coarsest_buffer.values.shape
    stride = max(1, chain_count * row_count // draw_count)
    names = get_parameter_display_names(graph)
    before = {name: np.concatenate(draws.get_aligned_draws(name)[:, ::stride]) for name in names}
    log_joint = simulation.evaluate_log_joint(graph, to_node_values(graph, before))
    rng, failures = np.random.default_rng(seed), {}
    for step in steps:
        after = before | _apply_step(step, data, before, draws, rng)
        differences = dict(_compute_paired_differences(step, before, after, draws))
        new_log_joint = simulation.evaluate_log_joint(graph, to_node_values(graph, after))
        if not np.isfinite(new_log_joint[np.isfinite(log_joint)]).all():
            diagnosis = "It draws values outside the model's support."
        elif all(np.array_equal(before[name], after[name], equal_nan=True) for name in step.names):
            diagnosis = "It never changes the value."
        else:
            old, new = _compute_pooled_ranks(log_joint[:, None], new_log_joint[:, None])
            differences["the joint density"] = (new - old)[:, 0]
            diagnosis = _describe_significant_change(differences, chain_count, len(steps))
        if diagnosis:
            failures[", ".join(step.names)] = (
                f"{diagnosis} {_describe_moment_difference(step, before, after, draws)}"
            )
    return ConditionalCheck([", ".join(step.names) for step in steps], failures)


def _apply_step(
    step: GibbsStep,
    data: Mapping[str, FloatArray],
    before: Mapping[str, FloatArray],
    draws: Draws,
    rng: np.random.Generator,
) -> dict[str, FloatArray]:
    """Return the (draw, *shape) values of the step's variables after one update of each draw."""

    def convert_values(values: FloatArray, is_discrete: bool) -> Any:
        """Return a copy, with integer type if discrete so that it can be an index or a size."""
        return values.astype(np.int64) if is_discrete and (values % 1 == 0).all() else values.copy()

    constants = {name: convert_values(values, True)[()] for name, values in data.items()}
    states = {
        name: convert_values(values, draws.layout[name].is_discrete)
        for name, values in before.items()
    }
    after = {name: np.empty_like(before[name]) for name in step.names}
    for row in range(len(after[step.names[0]])):
        state = GibbsState(
            constants | {name: copy.copy(values[row]) for name, values in states.items()}
        )
        step.update_state(state, rng)
        for name, values in after.items():
            if not is_numeric(state[name]) or np.size(state[name]) != values[row].size:
                expected = f"numbers of the shape {values.shape[1:]}"
                raise GibbsmithError(f"{step.label} must give {expected}, not {state[name]!r:.80}.")
            values[row] = np.reshape(state[name], values.shape[1:])
    return after


def _compute_pooled_ranks(old: FloatArray, new: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the ranks of two (draw, column) arrays in their union, scaled to (-1/2, 1/2)."""
    from scipy.stats import rankdata

    pooled = np.nan_to_num(np.vstack([old, new]))
    ranks = (rankdata(pooled, axis=0) - 0.5) / len(pooled) - 0.5
    return ranks[: len(old)], ranks[len(old) :]


def _compute_paired_differences(
    step: GibbsStep, before: Mapping[str, FloatArray], after: Mapping[str, FloatArray], draws: Draws
) -> Iterator[tuple[str, FloatArray]]:
    """Yield named (draw,) differences of bounded statistics, with mean 0 under invariance."""
    flat_draws = {name: values.reshape(len(values), -1) for name, values in before.items()}
    dependence_ranks = {
        name: _compute_pooled_ranks(*[values[:, :_MAX_DEPENDENCE_ELEMENTS]] * 2)[0]
        for name, values in flat_draws.items()
    }
    for name in step.names:
        variable = draws.layout[name]
        old, new = _compute_pooled_ranks(
            flat_draws[name], after[name].reshape(flat_draws[name].shape)
        )
        for statistic, difference in (("location", new - old), ("spread", abs(new) - abs(old))):
            yield f"the {statistic} of {name}", difference.mean(axis=1)
            for offset in range(0, variable.size, 1 + variable.size // _MAX_TESTED_ELEMENTS):
                yield (
                    f"the {statistic} of {variable.get_element_name(offset)}",
                    difference[:, offset],
                )
        mean_rank_difference = (new - old).mean(axis=1)
        for other_name, ranks in dependence_ranks.items():
            for offset in range(ranks.shape[1] * (other_name not in step.names)):
                other_element = draws.layout[other_name].get_element_name(offset)
                yield (
                    f"how {name} depends on {other_element}",
                    mean_rank_difference * ranks[:, offset],
                )


def _describe_significant_change(
    differences: Mapping[str, FloatArray], chain_count: int, step_count: int
) -> str:
    """Describe the most significant of `differences`, or return "" if none is significant."""
    table = np.array(list(differences.values()))
    mean, sd, mcse = compute_mean_sd_mcse(table.reshape(len(table), chain_count, -1))
    standard_error = np.maximum(mcse, sd / np.sqrt(table.shape[1]))
    z_scores = np.divide(
        abs(mean), standard_error, out=np.where(mean == 0, 0, np.inf), where=standard_error > 0
    )
    threshold = -NormalDist().inv_cdf(SIGNIFICANCE_LEVEL / (2 * step_count * len(z_scores)))
    if z_scores[worst_index := int(z_scores.argmax())] <= threshold:
        return ""
    statistic = list(differences)[worst_index]
    return f"It changes {statistic}, by {z_scores[worst_index]:.0f} standard errors."


def _describe_moment_difference(
    step: GibbsStep, before: Mapping[str, FloatArray], after: Mapping[str, FloatArray], draws: Draws
) -> str:
    name = step.names[0]
    old: FloatArray
    new: FloatArray
    old, new = (sample[name].reshape(len(sample[name]), -1) for sample in (before, after))
    with np.errstate(all="ignore"):
        discrepancies = (abs(new.mean(0) - old.mean(0)) + abs(new.std(0) - old.std(0))) / old.std(0)
        worst_offset = int(np.nan_to_num(discrepancies).argmax())
        old, new = old[:, worst_offset], new[:, worst_offset]
        element_name = draws.layout[name].get_element_name(worst_offset)
        return (
            f"Its draws of {element_name} have mean {new.mean():.4g} and sd "
            f"{new.std():.3g}; the posterior has {old.mean():.4g} and {old.std():.3g}. NumPy takes "
            "a scale where BUGS takes a rate, and an sd where BUGS takes a precision."
        )
