"""A Metropolis-Hastings sampler over an arbitrary Python state.

A proposal y from the state x is accepted with probability min(1, p(y) q(x | y) / (p(x) q(y | x))),
where p is the target and q the proposal density. See Hastings (1970), "Monte Carlo sampling methods
using Markov chains and their applications".
"""

import copy
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from gibbsmith.errors import GibbsmithError
from gibbsmith.posterior.run_state import SamplingSettings
from gibbsmith.sampling.custom.base import ChainState, CustomSampler, call_user_function, is_numeric

_PILOT_SWEEPS = 20  # to infer the variables' shapes and discreteness; empirical
_IMMUTABLE_TYPES = (float, int, str, bytes, frozenset, np.generic)


class MetropolisCallbacks(NamedTuple):
    """The user-supplied functions. See `gibbsmith.metropolis`."""

    log_target: Callable[[Any], float]
    propose: Callable[[Any, np.random.Generator], Any]
    log_proposal: Callable[[Any, Any], float] | None
    record: Callable[[Any], Any] | None


class MetropolisChainState(ChainState):
    """Adds proposal counts, which are reset after burn-in, and the best state of the run."""

    def __init__(self, state: Any, rng: np.random.Generator, log_target: float) -> None:
        super().__init__(state, rng)
        self.log_target = self.best_log_target = log_target
        self.best_state = state
        self.proposal_count = self.acceptance_count = 0
        self.cached_values: Mapping[str, Any] | None = None


class MetropolisSampler(CustomSampler):
    """Makes one proposal per sweep."""

    def __init__(
        self, callbacks: MetropolisCallbacks, inits: Any, settings: SamplingSettings
    ) -> None:
        for name, function in callbacks._asdict().items():
            is_optional = name in ("log_proposal", "record")
            if not (callable(function) or (is_optional and function is None)):
                raise GibbsmithError(f"{name} must be a function, not {function!r:.80}.")
        self._callbacks = callbacks
        chain_state = self.initialise_chain_state(inits, np.random.default_rng(settings.seed))
        pilot_draws = []
        for _ in range(_PILOT_SWEEPS):
            self.run_sweep(chain_state)
            pilot_draws.append(self.get_recorded_values(chain_state))
        # If only log_target is recorded, a constant value must be reported as a stuck chain.
        self.infer_layout(
            pilot_draws, settings.monitor, ["log_target"] if len(pilot_draws[0]) > 1 else []
        )

    def build_chain_state(self, inits: Any, rng: np.random.Generator) -> ChainState:
        state = _copy_state(inits)
        if not math.isfinite(value := self._evaluate_log_density("log_target", state)):
            raise GibbsmithError(
                f"log_target is {value} at the starting state {state!r:.80}.",
                hint="Give inits at which log_target is finite.",
            )
        return MetropolisChainState(state, rng, value)

    def run_sweep(self, chain_state: MetropolisChainState) -> None:
        # Pass a copy, so that a rejection is correct even if `propose` mutates its argument.
        proposal = call_user_function(
            "propose", self._callbacks.propose, _copy_state(chain_state.state), chain_state.rng
        )
        if proposal is None:
            raise GibbsmithError("propose returned None.", hint="Return the proposed state.")
        value = self._evaluate_log_density("log_target", proposal)
        if value == math.inf:
            raise GibbsmithError(f"log_target is infinite at {proposal!r:.80}.")
        log_ratio = value - chain_state.log_target
        if self._callbacks.log_proposal and value > -math.inf:
            log_ratio += self._evaluate_log_density("log_proposal", chain_state.state, proposal)
            log_ratio -= self._evaluate_log_density("log_proposal", proposal, chain_state.state)
        chain_state.proposal_count += 1
        if log_ratio > -chain_state.rng.standard_exponential():  # NaN is rejected
            chain_state.state = _copy_state(proposal)
            chain_state.log_target = value
            chain_state.cached_values = None
            chain_state.acceptance_count += 1
            if value > chain_state.best_log_target:
                chain_state.best_state = chain_state.state
                chain_state.best_log_target = value

    def get_recorded_values(self, chain_state: MetropolisChainState) -> Mapping[str, Any]:
        if chain_state.cached_values is None:
            record = self._callbacks.record
            recorded = (
                call_user_function("record", record, chain_state.state)
                if record
                else chain_state.state
            )
            values_by_name = recorded if isinstance(recorded, Mapping) else {"state": recorded}
            values = {
                str(name): item
                for name, item in values_by_name.items()
                if record or is_numeric(item)
            }
            chain_state.cached_values = values | {"log_target": chain_state.log_target}
        return chain_state.cached_values

    def end_burn_in(self, chain_state: MetropolisChainState) -> None:
        chain_state.proposal_count = chain_state.acceptance_count = 0

    def _evaluate_log_density(self, name: str, *states: Any) -> float:
        value = call_user_function(name, getattr(self._callbacks, name), *states)
        if isinstance(value, float):
            return value
        if not is_numeric(value) or np.size(value) != 1:
            raise GibbsmithError(f"{name} must return one number, not {value!r:.80}.")
        return float(np.asarray(value).item())


def _copy_state(state: Any) -> Any:
    """Return a deep copy of `state`, with fast paths for common types."""
    if isinstance(state, _IMMUTABLE_TYPES):
        return state
    if type(state) is np.ndarray and state.dtype != object:
        return state.copy()
    if type(state) is dict:
        return {name: _copy_state(value) for name, value in state.items()}
    if type(state) in (list, tuple):
        return type(state)(
            [item if isinstance(item, _IMMUTABLE_TYPES) else _copy_state(item) for item in state]
        )
    return copy.deepcopy(state)
