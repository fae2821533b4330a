"""Decide when burn-in ends and when a run stops.

Decisions are made at sweep counts that depend only on the draws, so the seed fixes the result.
"""

import math

import numpy as np

from gibbsmith import thresholds
from gibbsmith.posterior.convergence import ConvergenceCheck, Verdict
from gibbsmith.posterior.diagnostics import MIN_DRAW_COUNT, has_variation
from gibbsmith.posterior.draw_layout import DrawLayout
from gibbsmith.posterior.draws import DrawBuffer
from gibbsmith.posterior.run_state import RunState, SamplingSettings
from gibbsmith.posterior.screening import compute_drift_and_separation, has_initial_transient


def get_initial_burn_in(settings: SamplingSettings, min_warmup_sweeps: int) -> int:
    """Return the number of burn-in sweeps before any doubling."""
    return (
        max(min_warmup_sweeps, thresholds.MIN_BURN_IN)
        if settings.burn_in is None
        else settings.burn_in
    )


def allocate_burn_in_trace(layout: DrawLayout, chain_count: int, sweep_count: int) -> DrawBuffer:
    """Allocate a thinned (chain, row, column) trace for a burn-in of `sweep_count` sweeps."""
    columns, _ = layout.subsample_columns(thresholds.MAX_TRACE_COLUMNS)
    column_count = layout.column_count if columns is None else len(columns)
    sweep_stride = max(math.ceil(sweep_count / thresholds.MAX_TRACE_ROWS), 1)
    return DrawBuffer(
        np.empty((chain_count, min(sweep_count, thresholds.MAX_TRACE_ROWS), column_count)),
        sweep_stride,
        columns,
    )


def should_double_burn_in(run_state: RunState, min_warmup_sweeps: int) -> bool:
    """Return whether the chains drift or are separated in the second half of the burn-in."""
    settings = run_state.settings
    trace = run_state.burn_in_trace
    layout = run_state.draws.layout
    initial_sweeps = get_initial_burn_in(settings, min_warmup_sweeps)
    max_sweeps = thresholds.MAX_DRIFT_BURN_IN_FACTOR * initial_sweeps
    if settings.draws is not None:
        max_sweeps = min(
            max_sweeps,
            max(
                thresholds.FIXED_LENGTH_BURN_IN_FACTOR * initial_sweeps,
                settings.draws * settings.thin,
            ),
        )
    if settings.burn_in is not None or 2 * trace.sweep_count > max_sweeps:
        return False
    drift, separation = compute_drift_and_separation(trace.values[:, trace.row_count // 2 :])
    # A rare jump of a discrete node resembles drift, so test continuous columns if there are any.
    is_discrete = np.array([variable.is_discrete for variable in layout.variables], dtype=bool)
    is_tested = (
        ~is_discrete[layout.find_variable_indices(trace.get_layout_columns())] | is_discrete.all()
    )
    # The threshold is one sd, or more if so many columns and so few rows would reach it by chance.
    chi_square = settings.chains + 2 * math.log(is_tested.size) + thresholds.CHI_SQUARE_MARGIN
    threshold = max(1, math.sqrt(2 / (trace.row_count // 4) * chi_square / settings.chains))
    is_separated = (
        trace.sweep_count < thresholds.MAX_SEPARATION_BURN_IN_FACTOR * initial_sweeps
        and (separation[is_tested] > threshold).any()
    )
    return bool(is_separated or (drift[is_tested] > threshold).any())


def get_initial_sweep_count(run_state: RunState) -> int:
    """Return the sweeps after burn-in at which the run ends or is first checked for convergence."""
    settings = run_state.settings
    row_count = math.ceil(
        thresholds.INITIAL_DRAWS_PER_EFFECTIVE_DRAW * settings.target_ess / settings.chains
    )
    row_count = settings.draws or min(
        max(row_count, thresholds.MIN_INITIAL_ROWS), thresholds.MAX_INITIAL_ROWS
    )
    return row_count * run_state.draws.main.sweep_stride


def extend_burn_in(run_state: RunState) -> bool:
    """Move the first quarter of the draws to an automatic burn-in if it contains a transient.

    Return whether any draws were discarded.
    """
    main = run_state.draws.main
    is_automatic = run_state.settings.burn_in is None and run_state.draws.thinned is None
    # Heavy tails can resemble a transient, so the total that is discarded is bounded.
    if not (
        is_automatic
        and run_state.discarded_sweep_count < main.sweep_count
        and has_initial_transient(main.values)
    ):
        return False
    run_state.discarded_sweep_count += main.row_count // 4 * main.sweep_stride
    main.drop_first_rows(main.row_count // 4)
    return True


def can_reach_target_ess(run_state: RunState) -> bool:
    """Return False if the draws are certain to fail the convergence criteria, being too few."""
    main, settings = run_state.draws.main, run_state.settings
    if main.row_count < MIN_DRAW_COUNT:
        return False
    draw_count = main.row_count * settings.chains
    max_ess = draw_count * math.log10(draw_count)  # the cap in `compute_ess`
    first_and_last = main.values[0, [0, -1]].T[:, None]
    return max_ess >= settings.target_ess or not has_variation(first_and_last).any()


def apply_stopping_rule(run_state: RunState, convergence_check: ConvergenceCheck) -> None:
    """End an automatic-length run, or set its next `target_sweep_count`.

    If `convergence_check` passed, `run_state.exploration_problems` must be up to date.
    """
    main = run_state.draws.main
    if convergence_check.passed and run_state.exploration_problems:
        can_improve = all(cause == "rare" for _, cause in run_state.exploration_problems)
        if main.sweep_count >= thresholds.MIN_SWEEPS_BEFORE_ABORT and not can_improve:
            run_state.status = "hopeless"
        else:
            run_state.target_sweep_count *= thresholds.UNEXPLORED_GROWTH_FACTOR
    elif convergence_check.passed:
        run_state.status = "finished"
        run_state.cached_verdict = Verdict(True, run_state.settings.target_ess)
    elif (
        main.sweep_count >= thresholds.MIN_SWEEPS_BEFORE_ABORT
        and convergence_check.cannot_converge()
    ):
        run_state.status = "hopeless"
    else:
        growth = min(
            max(
                thresholds.LENGTH_SAFETY_FACTOR * convergence_check.required_length_ratio,
                thresholds.MIN_GROWTH_FACTOR,
            ),
            thresholds.MAX_GROWTH_FACTOR,
        )
        sweep_multiple = thresholds.ROW_COUNT_MULTIPLE * main.sweep_stride
        multiple_count = math.ceil(run_state.target_sweep_count * growth / sweep_multiple)
        run_state.target_sweep_count = multiple_count * sweep_multiple
