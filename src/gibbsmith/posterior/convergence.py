"""Convergence assessment: which variables fail the R-hat and ESS criteria, and why."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gibbsmith.posterior.diagnostics import MIN_DRAW_COUNT, compute_diagnostics
from gibbsmith.posterior.draw_layout import FloatArray, IndexArray
from gibbsmith.posterior.draws import Draws, iterate_column_blocks
from gibbsmith.posterior.screening import MAX_R_HAT, estimate_required_length_ratio, screen_columns

# The thresholds are empirical. For length ratios, see `estimate_required_length_ratio`.
_SCREENING_THRESHOLD = 0.5  # screened length ratio above which a column gets full diagnostics
_INITIAL_TEST_COUNT = 3  # columns tested first, in the expectation of an early failure
_SINGLE_TEST_LENGTH_RATIO = 4.0  # screened length ratio above which one column is tested first
_SEPARATED_CHAINS_R_HAT = 1.1
_MAX_WITHIN_CHAIN_R_HAT = 1.05
_MIN_WITHIN_CHAIN_ESS = 50
_SLOW_ESS_PER_SWEEP = 0.05  # mixing is slow if the ESS is below both of these rates
_SLOW_ESS_PER_DRAW = 0.25
_MAX_LISTED_PROBLEMS = 6  # per cause

_CAUSE_MESSAGES = {
    "invalid": "NaN or infinite draws. A function or distribution may be given an invalid value, "
    "the posterior may be improper, or a value has overflowed.",
    "overflow": "This variable, or a value computed from it, approaches the largest float64, where "
    "the posterior is cut off. Use a narrower prior.",
    "stuck": "A chain never moves. Check the starting values, and that the model's constraints "
    "allow this variable to vary.",
    "modes": "The chains have settled in different modes, so a longer run is unlikely to help. "
    "Look for labels or signs that can swap, and add a constraint such as an ordering.",
    "trapped": "A discrete node never takes a value that could not be shown to be negligible, "
    "because the nodes that depend on it would have to change with it. Marginalise it out.",
    "unvisited": "A pilot chain found a mode that no chain visits, and whose mass is not "
    "negligible. Add a constraint or a prior that excludes one mode, or omit the starting values.",
    "rare": "The chains enter a minor mode too rarely to estimate its probability. Run for longer.",
    "wandering": "The chains still disagree. The burn-in may be too short, the data may barely "
    "identify these variables, or the posterior may be improper.",
    "slow": "The chains mix slowly, often from strongly correlated parameters. Run for longer, "
    "or centre the covariates.",
    "short": "Too few draws. Run for longer.",
}


class ConvergenceProblem(NamedTuple):
    """The worst element of a variable that fails the convergence criteria.

    `cause` is invalid, overflow, stuck, modes, trapped, unvisited, rare, wandering, slow or short.
    """

    element: str
    cause: str
    r_hat: float = np.nan
    ess: float = np.nan

    def __str__(self) -> str:
        statistics = [f"R-hat {self.r_hat:.3f}"] * (not np.isnan(self.r_hat))
        statistics += [f"ESS {np.floor(self.ess):.0f}"] * (not np.isnan(self.ess))
        return f"{self.element} ({', '.join(statistics)})" if statistics else self.element


class Verdict(NamedTuple):
    """The result of a convergence assessment. `str()` describes it, with advice."""

    converged: bool
    target_ess: float
    problems: tuple[ConvergenceProblem, ...] = ()
    stop_reason: str = ""  # empty unless the run ended early

    def __bool__(self) -> bool:
        return self.converged

    def __str__(self) -> str:
        criteria = (
            f"R-hat at most {MAX_R_HAT}, and bulk and tail ESS at least {self.target_ess:,.0f}"
        )
        if self.converged:
            return f"Converged: {criteria}."
        lines = [f"NOT CONVERGED{': ' + self.stop_reason if self.stop_reason else ''}."]
        if self.problems:
            lines[0] += f" Convergence requires {criteria}."
        for cause, advice in _CAUSE_MESSAGES.items():
            if descriptions := [
                str(problem) for problem in self.problems if problem.cause == cause
            ]:
                omitted_count = len(descriptions) - _MAX_LISTED_PROBLEMS
                suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
                lines.append(
                    f"- {', '.join(descriptions[:_MAX_LISTED_PROBLEMS])}{suffix}: {advice}"
                )
        return "\n".join(textwrap.fill(line, 100, subsequent_indent="  ") for line in lines)


class ConvergenceCheck:
    """A two-stage test: screen every column, then compute full diagnostics for flagged ones.

    `draws` needs at least `MIN_DRAW_COUNT` rows, and `target_ess` is the required bulk and tail
    ESS. `required_length_ratio` estimates the required run length over the current one, from the
    first failures that were found.
    """

    def __init__(self, draws: Draws, target_ess: float) -> None:
        self._draws, self._target_ess = draws, target_ess
        self._values = draws.main.values
        self._columns = draws.main.get_layout_columns()
        screening = screen_columns(self._values, target_ess)
        is_continuous_latent = draws.layout.is_continuous_latent[self._columns]
        self._invalid_indices = np.flatnonzero(
            screening.has_non_finite_draw
            & (is_continuous_latent | self._find_partly_nan_columns(screening.has_non_finite_draw))
        )
        self._stuck_indices = np.flatnonzero(
            screening.has_constant_chain & is_continuous_latent & ~screening.has_non_finite_draw
        )
        order = np.argsort(-screening.required_length_ratio, kind="stable")
        self._flagged_indices = order[
            : np.count_nonzero(screening.required_length_ratio > _SCREENING_THRESHOLD)
        ]
        is_far_from_target = (
            screening.required_length_ratio.max(initial=0) > _SINGLE_TEST_LENGTH_RATIO
        )
        self._failing_indices, self.required_length_ratio = self._find_first_failures(
            1 if is_far_from_target else _INITIAL_TEST_COUNT
        )
        self._large_variable_problems = list(self._test_large_variables())
        for problem in self._large_variable_problems:
            self.required_length_ratio = max(
                self.required_length_ratio, (problem.r_hat - 1) / (MAX_R_HAT - 1)
            )

    @property
    def passed(self) -> bool:
        return (
            self.required_length_ratio <= 1
            and not self._invalid_indices.size
            and not self._stuck_indices.size
        )

    def cannot_converge(self) -> bool:
        """Return whether chains are invalid, stuck, or separated although each mixes well."""
        if self._invalid_indices.size or self._stuck_indices.size:
            return True
        failing_blocks = iterate_column_blocks(self._values, self._failing_indices)
        are_chains_separated = any(
            (compute_diagnostics(block).r_hat > _SEPARATED_CHAINS_R_HAT).any()
            for _, block in failing_blocks
        )
        return are_chains_separated and all(
            _is_mixed_within_chains(block, self._target_ess / block.shape[1]).all()
            for _, block in iterate_column_blocks(self._values, self._flagged_indices)
        )

    def find_problems(self) -> tuple[ConvergenceProblem, ...]:
        """Return one problem for each variable that was found to fail, the most severe first."""
        layout = self._draws.layout
        problems: dict[str, ConvergenceProblem] = {}

        def add_problem(index: int, cause: str, *statistics: float) -> None:
            column = int(self._columns[index])
            problem = ConvergenceProblem(layout.get_column_name(column), cause, *statistics)
            problems.setdefault(layout.find_variable(column).name, problem)

        for cause, indices in (
            ("invalid", self._invalid_indices),
            ("stuck", self._stuck_indices),
        ):
            for index in self._select_first_per_variable(indices):
                add_problem(index, cause)
        tested_indices = np.union1d(
            self._failing_indices, self._select_first_per_variable(self._flagged_indices)
        )
        failures = [
            (
                -length_ratio,
                index,
                _classify_failure(column, r_hat, ess, self._draws.main.sweep_stride),
                r_hat,
                ess,
            )
            for block_slice, block in iterate_column_blocks(self._values, tested_indices)
            for index, column, length_ratio, r_hat, ess in zip(
                tested_indices[block_slice], block, *self._test_block(block), strict=True
            )
            if length_ratio > 1
        ]
        for _, index, cause, r_hat, ess in sorted(failures):
            add_problem(index, cause, float(r_hat), float(ess))
        for problem in self._large_variable_problems:
            problems.setdefault(problem.element.partition("[")[0], problem)
        return tuple(problems.values())

    def _find_partly_nan_columns(
        self, has_non_finite_draw: np.typing.NDArray[np.bool_]
    ) -> np.typing.NDArray[np.bool_]:
        """Return a mask of partly NaN columns. An all-NaN column is an undefined element."""
        is_partly_nan, candidates = (
            np.zeros_like(has_non_finite_draw),
            np.flatnonzero(has_non_finite_draw),
        )
        for block_slice, block in iterate_column_blocks(self._values, candidates):
            is_nan = np.isnan(block)
            is_partly_nan[candidates[block_slice]] = is_nan.any(axis=(1, 2)) & ~is_nan.all(
                axis=(1, 2)
            )
        return is_partly_nan

    def _test_block(self, block: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return each column's required length ratio, R-hat, and lesser of bulk and tail ESS."""
        diagnostics = compute_diagnostics(block)
        ess = np.fmin(diagnostics.ess_bulk, diagnostics.ess_tail)
        return (
            estimate_required_length_ratio(ess, diagnostics.r_hat, self._target_ess),
            diagnostics.r_hat,
            ess,
        )

    def _find_first_failures(self, initial_count: int) -> tuple[IndexArray, float]:
        """Test flagged columns, worst first; return the first failures and their length ratio."""
        for candidate_indices in (
            self._flagged_indices[:initial_count],
            self._flagged_indices[initial_count:],
        ):
            for block_slice, block in iterate_column_blocks(self._values, candidate_indices):
                length_ratios = self._test_block(block)[0]
                if (length_ratios > 1).any():
                    worst_indices = np.argsort(-length_ratios, kind="stable")[:_INITIAL_TEST_COUNT]
                    return candidate_indices[block_slice][
                        worst_indices[length_ratios[worst_indices] > 1]
                    ], float(length_ratios.max())
        return self._flagged_indices[:0], 0.0

    def _test_large_variables(self) -> Iterator[ConvergenceProblem]:
        """Yield the problems of large variables, from the unsplit R-hat of running moments."""
        draws = self._draws
        if draws.thinned is None or draws.moments is None:
            return
        columns = draws.thinned.get_layout_columns()
        r_hat = draws.moments.compute_mean_sd_r_hat(slice(None))[2]
        failing_indices = np.flatnonzero(r_hat > MAX_R_HAT)
        failing_indices = failing_indices[np.argsort(-r_hat[failing_indices], kind="stable")]
        for first_index in np.unique(
            draws.layout.find_variable_indices(columns[failing_indices]), return_index=True
        )[1]:
            max_r_hat = float(r_hat[failing_indices[first_index]])
            name = draws.layout.get_column_name(int(columns[failing_indices[first_index]]))
            yield ConvergenceProblem(
                name, "wandering" if max_r_hat > _SEPARATED_CHAINS_R_HAT else "short", max_r_hat
            )

    def _select_first_per_variable(self, indices: IndexArray) -> IndexArray:
        variable_indices = self._draws.layout.find_variable_indices(self._columns[indices])
        return indices[np.unique(variable_indices, return_index=True)[1]]


def assess_convergence(
    draws: Draws,
    target_ess: float,
    stop_reason: str = "",
    is_finished: bool = True,
    exploration_problems: Sequence[Sequence[str]] = (),
) -> Verdict:
    """Return the verdict on `draws`, given the required bulk and tail ESS `target_ess`.

    `stop_reason` says why the run ended early, if it did. An interrupted run, for which
    `is_finished` is false, never counts as converged. `exploration_problems` has the element name
    and the cause of each problem that the sampler found with auxiliary chains.
    """
    if draws.main.row_count < MIN_DRAW_COUNT:
        return Verdict(
            False, target_ess, (), stop_reason or "there are too few draws to assess convergence"
        )
    check = ConvergenceCheck(draws, target_ess)
    if check.passed and not exploration_problems:
        return Verdict(is_finished, target_ess, (), "" if is_finished else stop_reason)
    problems = check.find_problems()
    reported_names = {problem.element.partition("[")[0] for problem in problems}
    problems += tuple(
        ConvergenceProblem(element, cause)
        for element, cause in exploration_problems
        if element.partition("[")[0] not in reported_names
    )
    return Verdict(False, target_ess, problems, stop_reason)


def _is_mixed_within_chains(block: FloatArray, min_ess: float) -> np.typing.NDArray[np.bool_]:
    """Return, for each column, whether every individual chain is well mixed or constant."""
    per_chain = compute_diagnostics(block.reshape(-1, 1, block.shape[2]))
    is_unmixed = (per_chain.r_hat > _MAX_WITHIN_CHAIN_R_HAT) | (per_chain.ess_bulk < min_ess)
    return ~np.asarray(is_unmixed.reshape(block.shape[:2]).any(axis=1))


def _classify_failure(column: FloatArray, r_hat: float, ess: float, sweep_stride: int) -> str:
    if column.shape[1] < _MIN_WITHIN_CHAIN_ESS:
        return "short"
    if r_hat > _SEPARATED_CHAINS_R_HAT:
        return (
            "modes"
            if _is_mixed_within_chains(column[None], _MIN_WITHIN_CHAIN_ESS)[0]
            else "wandering"
        )
    # Thinned draws that are nearly independent say nothing about how slowly the chains mix.
    return (
        "slow"
        if ess < column.size * min(_SLOW_ESS_PER_SWEEP * sweep_stride, _SLOW_ESS_PER_DRAW)
        else "short"
    )
