"""Use auxiliary chains to choose starting values, and to find what the chains have not explored.

R-hat and ESS describe only the states that the chains visit, and only the recorded variables.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from gibbsmith import thresholds
from gibbsmith.algebra.array_types import BoolArray, FloatArray
from gibbsmith.posterior.draw_layout import IndexArray
from gibbsmith.posterior.draws import iterate_column_blocks
from gibbsmith.posterior.run_state import RunState
from gibbsmith.sampling.compiled.chain_state import CompiledChainState
from gibbsmith.sampling.compiled.forcing import ForcingTest
from gibbsmith.sampling.compiled.mode_coverage import ModeCoverageCheck
from gibbsmith.sampling.compiled.mode_search import (
    ModeSearch,
    get_pilot_sweep_budget,
)
from gibbsmith.sampling.compiled.overflow_check import OverflowCheck
from gibbsmith.sampling.compiled.pilot_chain import PilotRunner, PosteriorRegion
from gibbsmith.sampling.compiled.update_schedule import CompiledUpdates
from gibbsmith.sampling.initialisation.user_values import resolve_user_values

_SEARCH_STREAM, _CHECK_STREAM = 2**31, 2**31 + 1  # spawn keys that no chain has


def _create_generator(seed: int, *spawn_key: int) -> np.random.Generator:
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=spawn_key)))


class Explorer:
    """Runs the auxiliary chains of `compiled` for runs that record the variables in `monitor`."""

    def __init__(self, compiled: CompiledUpdates, monitor: tuple[str, ...] | None) -> None:
        self._compiled, self._monitor = compiled, monitor
        self._last_search: tuple[int, list[PosteriorRegion]] | None = None

    def _search_modes(self, seed: int, has_inits: bool) -> list[PosteriorRegion]:
        """Return the regions that pilots reach. A resumed run repeats the search of its `seed`."""
        if (last_search := self._last_search) and last_search[0] == seed:
            return last_search[1]
        regions = []
        if get_pilot_sweep_budget(self._compiled):
            generator = _create_generator(seed, _SEARCH_STREAM)
            with np.errstate(all="ignore"):
                regions = ModeSearch(self._compiled, generator, has_inits).regions
        self._last_search = seed, regions
        return regions

    def select_start_rows(self, seed: int) -> list[FloatArray]:
        """Return a (traced_count,) row for each major mode, or none to keep the default starts.

        If no pilot has mixed, the regions say little about the posterior, and starting every chain
        in the best of them would weaken R-hat.
        """
        regions = self._search_modes(seed, has_inits=False)
        if len(regions) < 2 or not any(region.is_mixed for region in regions):
            return []
        min_log_mass = regions[0].log_mass + math.log(thresholds.MIN_START_MASS)
        return [region.row for region in regions if region.log_mass >= min_log_mass]

    def find_problems(
        self, run_state: RunState, chains: Sequence[CompiledChainState]
    ) -> list[tuple[str, str]]:
        """Return the element name and the cause of each problem, at most one for each variable.

        `chains` are copies of the chains of `run_state`, and are advanced.
        """
        if not self._compiled.plan.blocks:
            return []
        generator = _create_generator(
            run_state.settings.seed, _CHECK_STREAM, run_state.draws.main.sweep_count
        )
        runner = PilotRunner(self._compiled, generator)
        problems: dict[str, tuple[str, str]] = {}
        with np.errstate(all="ignore"):
            for name, cause in (
                *self._test_constant_elements(runner, run_state, chains),
                *self._test_mode_coverage(runner, run_state, chains[0]),
                *self._test_overflow(runner, run_state, chains),
            ):
                problems.setdefault(name.partition("[")[0], (name, cause))
        return list(problems.values())

    def _test_constant_elements(
        self, runner: PilotRunner, run_state: RunState, chains: Sequence[CompiledChainState]
    ) -> Iterator[tuple[str, str]]:
        compiled, draws, settings = self._compiled, run_state.draws, run_state.settings
        columns = compiled.get_recorder(self._monitor)[0].find_columns(runner.addresses)
        is_recorded = columns >= 0
        if draws.main.columns is not None:
            is_recorded = np.isin(columns, draws.main.columns)
        # R-hat and ESS cover the recorded elements that change, and the recorded continuous ones.
        is_suspect = ~is_recorded | runner.is_integer
        tested = np.flatnonzero(is_recorded & runner.is_integer)
        indices = draws.main.get_buffer_indices(columns[tested])
        is_suspect[tested] = _find_constant_columns(draws.main.values, indices)
        is_suspect[tested] |= _find_incomplete_columns(
            draws.main.values, indices, runner.upper[tested] - runner.lower[tested]
        )
        for chain in chains:
            if (is_suspect & ~is_recorded).any():
                is_suspect &= is_recorded | _find_unchanged_elements(runner, chain, ~is_recorded)

        def is_visited(element: int, value: float) -> bool:
            if not is_recorded[element]:
                return False
            [index] = draws.main.get_buffer_indices(columns[[element]])
            return bool((draws.main.values[:, :, index] == value).any())

        block_ends = np.cumsum([block.size for block in compiled.plan.blocks])
        suspects = np.flatnonzero(is_suspect)
        discrete_sets = []
        for elements in np.split(suspects, suspects.searchsorted(block_ends)):
            if elements.size and runner.is_integer[elements[0]]:
                discrete_sets.append(elements)
            elif elements.size:
                yield self._get_name(runner, run_state, int(elements[0])), "stuck"
        max_autocorrelation_time = settings.chains * draws.main.sweep_count / settings.target_ess
        release_sweeps = max(
            thresholds.MIN_RELEASE_SWEEPS,
            min(
                int(thresholds.RELEASE_AUTOCORRELATION_TIMES * max_autocorrelation_time),
                thresholds.MAX_RELEASE_SWEEPS,
            ),
        )
        test = ForcingTest(runner, chains, release_sweeps, is_visited)
        for element in test.find_trapped_elements(discrete_sets):
            yield self._get_name(runner, run_state, element), "trapped"

    def _test_overflow(
        self, runner: PilotRunner, run_state: RunState, chains: Sequence[CompiledChainState]
    ) -> Iterator[tuple[str, str]]:
        is_affordable = get_pilot_sweep_budget(self._compiled) > 0
        if is_affordable and (element := OverflowCheck(runner).find_element(chains)) is not None:
            yield self._get_name(runner, run_state, element), "overflow"

    def _get_name(self, runner: PilotRunner, run_state: RunState, element: int) -> str:
        """Return the name of the latent element of `runner` at the index `element`."""
        compiled, addresses = self._compiled, runner.addresses[[element]]
        [column] = compiled.get_recorder(self._monitor)[0].find_columns(addresses)
        if column >= 0:
            return run_state.draws.layout.get_column_name(int(column))
        return compiled.plan.graph.address_space.format_element_name(int(addresses[0]))

    def _test_mode_coverage(
        self, runner: PilotRunner, run_state: RunState, chain: CompiledChainState
    ) -> Iterator[tuple[str, str]]:
        compiled, layout = self._compiled, run_state.draws.layout
        has_inits = np.zeros(runner.addresses.size, bool)
        for inits in run_state.inits:
            user_values = resolve_user_values(compiled.plan.graph, inits, set(inits))
            has_inits |= ~np.isnan(user_values[runner.addresses])
        check = ModeCoverageCheck(runner, self._monitor, run_state.draws.main, chain, has_inits)
        regions = self._search_modes(run_state.settings.seed, bool(run_state.inits))
        for column in check.find_unvisited_columns(regions):
            yield layout.get_column_name(int(column)), "unvisited"
        for column in check.find_undersampled_columns(regions, run_state.settings.target_ess):
            yield layout.get_column_name(int(column)), "rare"


def _find_constant_columns(values: FloatArray, indices: IndexArray) -> BoolArray:
    """Return whether each column at `indices` of (chain, draw, column) `values` is constant."""
    is_constant: BoolArray = (values[:, 0, indices] == values[:, -1, indices]).all(axis=0)
    candidates = np.flatnonzero(is_constant)
    for block_slice, block in iterate_column_blocks(values, indices[candidates]):
        is_constant[candidates[block_slice]] = (block == block[:, :, :1]).all(axis=(1, 2))
    return is_constant


def _find_incomplete_columns(
    values: FloatArray, indices: IndexArray, ranges: FloatArray
) -> BoolArray:
    """Return whether each column at `indices` has a few possible values, and may lack one of them.

    `values` has shape (chain, draw, column), and `ranges` are the upper minus the lower bounds.
    """
    is_incomplete: BoolArray = (ranges > 1) & (ranges <= thresholds.MAX_FORCED_VALUES)
    candidates = np.flatnonzero(is_incomplete)
    subsample = values[:, :: thresholds.SCREENING_STRIDE]
    for block_slice, block in iterate_column_blocks(subsample, indices[candidates]):
        sorted_values = np.sort(block.reshape(len(block), -1), axis=1)
        step_counts = np.count_nonzero(np.diff(sorted_values, axis=1), axis=1)
        is_incomplete[candidates[block_slice]] = step_counts < ranges[candidates[block_slice]]
    return is_incomplete


def _find_unchanged_elements(
    runner: PilotRunner, chain: CompiledChainState, is_tested: BoolArray
) -> BoolArray:
    """Advance `chain`, and return the mask of the elements in `is_tested` that do not change."""
    initial_values = chain.memory[runner.addresses]
    is_unchanged = is_tested.copy()
    for _ in range(thresholds.MOVEMENT_SWEEPS):
        chain.run_sweeps(1)
        is_unchanged &= chain.memory[runner.addresses] == initial_values
        if not is_unchanged.any():
            break
    # Mass that underflows at a bound of the support is represented by a constant.
    is_at_bound = (initial_values == runner.lower) | (initial_values == runner.upper)
    return is_unchanged & (runner.is_integer | ~is_at_bound)
