"""Record exactly the variables of a saved fit, although another version chose them."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from itertools import starmap
from typing import Any

import numpy as np

from gibbsmith.errors import GibbsmithError
from gibbsmith.posterior.draw_layout import DrawLayout, FloatArray, PosteriorVariable
from gibbsmith.posterior.draws import Draws
from gibbsmith.posterior.run_state import RunState
from gibbsmith.sampling.protocol import Chain, SamplerBackend, SamplerFactory, Snapshot


def build_matching_sampler(
    factory: SamplerFactory,
    monitor: tuple[str, ...] | None,
    scan: str,
    variables: Sequence[tuple[str, tuple[int, ...], int]],
) -> SamplerBackend:
    """Return a sampler of `factory` whose rows hold `variables`: (name, shape, start column).

    `monitor` and `scan` are the settings of the saved fit.
    """
    sampler = factory.sampler(monitor, scan)
    if [variable[:3] for variable in sampler.variables] == list(variables):
        return sampler
    sampler = factory.sampler(tuple(name for name, _, _ in variables), scan)
    if [variable[:3] for variable in sampler.variables[: len(variables)]] != list(variables):
        raise GibbsmithError("Cannot resume: the model's recorded variables differ from the fit's.")
    if len(sampler.variables) == len(variables):
        return sampler
    return _TruncatedSampler(sampler, len(variables))


class _TruncatedSampler:
    """A `SamplerBackend` that records only the first `variable_count` variables of `sampler`."""

    def __init__(self, sampler: SamplerBackend, variable_count: int) -> None:
        self._sampler = sampler
        self._full_column_count = sampler.is_continuous_latent.size
        self.variables = sampler.variables[:variable_count]
        column_count = sampler.variables[variable_count].start_column
        self.is_continuous_latent = sampler.is_continuous_latent[:column_count]
        self.min_warmup_sweeps = sampler.min_warmup_sweeps

    @property
    def compile_seconds(self) -> float:
        return self._sampler.compile_seconds

    def start_chains(self, seed: int, inits: Sequence[Mapping[str, Any] | None]) -> Sequence[Chain]:
        chains = self._sampler.start_chains(seed, inits)
        return [_TruncatedChain(chain, self._full_column_count) for chain in chains]

    def find_exploration_problems(
        self, run_state: RunState, snapshots: Sequence[Snapshot]
    ) -> list[tuple[str, str]]:
        # The checks address the full layout, so the omitted columns count as not stored.
        run_state, main = copy.copy(run_state), copy.copy(run_state.draws.main)
        main.columns = main.get_layout_columns()
        extra_variables = self._sampler.variables[len(self.variables) :]
        layout = DrawLayout(
            [*run_state.draws.layout.variables, *starmap(PosteriorVariable, extra_variables)],
            self._sampler.is_continuous_latent,
        )
        run_state.draws = Draws(layout, main)
        return self._sampler.find_exploration_problems(run_state, snapshots)

    def start_chain(self, seed: np.random.SeedSequence, inits: Mapping[str, Any] | None) -> Chain:
        return _TruncatedChain(self._sampler.start_chain(seed, inits), self._full_column_count)

    def restore_chain(self, snapshot: Snapshot) -> Chain:
        return _TruncatedChain(self._sampler.restore_chain(snapshot), self._full_column_count)

    def iterate_saved_inits(
        self, snapshot: Snapshot, last_draw: Mapping[str, FloatArray]
    ) -> Iterator[Mapping[str, Any]]:
        return self._sampler.iterate_saved_inits(snapshot, last_draw)


class _TruncatedChain:
    """A `Chain` that records only the first of the `column_count` columns of `chain`."""

    def __init__(self, chain: Chain, column_count: int) -> None:
        self._chain, self._column_count = chain, column_count

    def run_sweeps(self, sweep_count: int) -> None:
        self._chain.run_sweeps(sweep_count)

    def record_draws(self, out: FloatArray, thin: int) -> None:
        rows = np.empty((len(out), self._column_count))
        self._chain.record_draws(rows, thin)
        out[...] = rows[:, : out.shape[1]]

    def stop_tuning(self) -> None:
        self._chain.stop_tuning()

    def take_snapshot(self) -> Snapshot:
        return self._chain.take_snapshot()
