"""Entry points for user-written Gibbs and Metropolis-Hastings samplers, which return a `Fit`."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gibbsmith.errors import GibbsmithError
from gibbsmith.files.reading import FilePath
from gibbsmith.fit import Fit
from gibbsmith.native.host.blas import limit_blas_threads
from gibbsmith.sampling.custom.base import CHAIN_STATE_KEY
from gibbsmith.sampling.custom.gibbs import ConditionalFunctions, GibbsSampler, build_gibbs_steps
from gibbsmith.sampling.custom.metropolis import (
    MetropolisCallbacks,
    MetropolisChainState,
    MetropolisSampler,
)
from gibbsmith.sampling.runner import ExecutionOptions
from gibbsmith.sampling.settings import broadcast_inits, validate_integer, validate_settings

if TYPE_CHECKING:
    from gibbsmith.model import Model
    from gibbsmith.validation.conditional_check import ConditionalCheck


_MIN_CHECK_DRAWS = 1000  # for the normal approximation in `check_conditionals`; empirical


class MetropolisFit(Fit):
    """A fit with an acceptance rate and the highest-density state that was visited."""

    @property
    def acceptance_rate(self) -> float:
        """The fraction of proposals accepted after burn-in, over all chains."""
        proposal_count = sum(chain_state.proposal_count for chain_state in self._get_chain_states())
        acceptance_count = sum(
            chain_state.acceptance_count for chain_state in self._get_chain_states()
        )
        return acceptance_count / proposal_count if proposal_count else math.nan

    @property
    def best_state(self) -> Any:
        """The visited state with the highest `log_target`: it estimates a mode, not a mean."""
        return max(
            self._get_chain_states(), key=lambda chain_state: chain_state.best_log_target
        ).best_state

    @property
    def best_log_target(self) -> float:
        return max(chain_state.best_log_target for chain_state in self._get_chain_states())

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n{self._describe_acceptance()}"

    def _repr_html_(self) -> str:
        return f"{super()._repr_html_()}<p>{self._describe_acceptance()}</p>"

    def _describe_acceptance(self) -> str:
        if not self.record.snapshots:
            return ""
        return (
            f"{self.acceptance_rate:.1%} of proposals were accepted. "
            f"The best state seen (best_state) has log target {self.best_log_target:.6g}."
        )

    def _get_chain_states(self) -> Sequence[MetropolisChainState]:
        if not self.record.snapshots:
            raise GibbsmithError(
                "The chain states are unavailable: the run was interrupted within a sweep."
            )
        return [snapshot[CHAIN_STATE_KEY].item() for snapshot in self.record.snapshots]


@limit_blas_threads()
def gibbs(
    conditionals: ConditionalFunctions,
    *,
    inits: Any = None,
    cores: int | None = 1,
    progress: bool = True,
    executor: Any = None,
    checkpoint: FilePath | None = None,
    **keywords: Any,
) -> Fit:
    """Run a Gibbs sampler whose full conditionals you wrote.

    Parameters
    ----------
    conditionals
        For each variable a function `(state, rng)` that returns its new value. A tuple of names
        draws a block, and its function returns a tuple.
    inits
        A mapping of starting values, a list with one for each chain, or a function of `rng`.
    cores, progress, executor, checkpoint, **keywords
        As for `Model.sample`, except that `cores` is 1 by default.
    """
    settings = validate_settings(**keywords)
    chain_inits = broadcast_inits(inits, settings.chains)
    sampler = GibbsSampler(conditionals, chain_inits[0], settings)
    return Fit.run(
        sampler, settings, chain_inits, ExecutionOptions(cores, progress, executor), checkpoint
    )


@limit_blas_threads()
def metropolis[StateT](
    log_target: Callable[[StateT], float],
    propose: Callable[[StateT, np.random.Generator], StateT],
    *,
    inits: Any,
    log_proposal: Callable[[StateT, StateT], float] | None = None,
    record: Callable[[StateT], Any] | None = None,
    cores: int | None = 1,
    progress: bool = True,
    executor: Any = None,
    checkpoint: FilePath | None = None,
    **keywords: Any,
) -> MetropolisFit:
    """Run a Metropolis-Hastings sampler over any kind of state.

    Parameters
    ----------
    log_target
        The log density of a state, up to a constant. -inf or NaN rejects it.
    propose
        `(state, rng)` gives a proposed state.
    inits
        A state, a function of `rng` that gives one, or a list with exactly one for each chain.
    log_proposal
        For an asymmetric proposal, `(new, old)` gives the log density of proposing new from old.
    record
        Converts a state to a number, an array or a mapping of them. By default a numeric state is
        kept as "state", and a mapping under its own names. "log_target" is always kept.
    cores, progress, executor, checkpoint, **keywords
        As for `Model.sample`, except that `cores` is 1 by default.
    """
    settings = validate_settings(**keywords)
    is_per_chain = isinstance(inits, list) and len(inits) == settings.chains
    chain_inits = inits if is_per_chain else [inits] * settings.chains
    callbacks = MetropolisCallbacks(log_target, propose, log_proposal, record)
    sampler = MetropolisSampler(callbacks, chain_inits[0], settings)
    options = ExecutionOptions(cores, progress, executor)
    return MetropolisFit.run(sampler, settings, chain_inits, options, checkpoint)


@limit_blas_threads()
def check_conditionals(
    model: Model, conditionals: ConditionalFunctions, *, draws: int = 10_000, seed: int | None = 0
) -> ConditionalCheck:
    """Test whether hand-written conditionals leave a model's posterior invariant.

    The result is true if all conditionals pass, and names those that fail.

    Parameters
    ----------
    model
        The model whose posterior is the reference.
    conditionals
        As for `gibbs`. Their `state` holds the model's data as well as its parameters.
    draws
        The approximate number of posterior draws to which each conditional is applied.
    seed
        Seeds the reference run and the conditionals. None selects a random seed.
    """
    from gibbsmith.sampling.categories import get_parameter_display_names, to_display_values
    from gibbsmith.validation.conditional_check import check_invariance, validate_step_names

    steps = build_gibbs_steps(conditionals)
    draw_count = validate_integer("draws", draws, _MIN_CHECK_DRAWS)
    if not hasattr(model, "graph"):
        raise GibbsmithError(f"The first argument must be a Model, not {type(model).__name__}.")
    validate_step_names(model.graph, steps)
    monitor = get_parameter_display_names(model.graph)
    fit = model.sample(monitor=monitor, target_ess=draw_count / 2, seed=seed, progress=False)
    if not fit.converged:
        raise GibbsmithError(
            f"Cannot check the conditionals: the reference run did not converge.\n{fit.verdict}"
        )
    data = to_display_values(model.graph, model.data)
    return check_invariance(model.graph, data, fit.record.draws, steps, draw_count, fit.seed)
