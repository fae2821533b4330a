"""A Gibbs sampler that calls user-supplied full conditionals."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from gibbsmith.errors import GibbsmithError, suggest_name
from gibbsmith.posterior.run_state import SamplingSettings
from gibbsmith.sampling.custom.base import ChainState, CustomSampler, call_user_function

_PILOT_SWEEPS = 8  # to infer the variables' shapes and discreteness; empirical


class GibbsState(dict[str, Any]):
    """The current values, accessible as `state["mu"]` or `state.mu`."""

    def __missing__(self, name: str) -> Any:
        hint = suggest_name(str(name), self) or "Give it a starting value in inits."
        raise GibbsmithError(f"A conditional reads {name}, which has no value.", hint=hint)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]


type ConditionalFunction = Callable[[GibbsState, np.random.Generator], Any]
type ConditionalFunctions = (
    Mapping[str, ConditionalFunction]
    | Mapping[tuple[str, ...], ConditionalFunction]
    | Mapping[str | tuple[str, ...], ConditionalFunction]
)


class GibbsStep(NamedTuple):
    """One full conditional. If `is_block`, `function` returns one value for each of `names`."""

    names: tuple[str, ...]
    is_block: bool
    function: ConditionalFunction
    label: str

    def update_state(self, state: GibbsState, rng: np.random.Generator) -> None:
        """Draw from the conditional with `rng`, and store the result in `state`."""
        new_value = call_user_function(self.label, self.function, state, rng)
        if new_value is None:
            raise GibbsmithError(f"{self.label} returned None.", hint="Return the new value.")
        if not self.is_block:
            state[self.names[0]] = new_value
        elif hasattr(new_value, "__len__") and len(new_value) == len(self.names):
            state.update(zip(self.names, new_value, strict=True))
        else:
            raise GibbsmithError(f"{self.label} must return {len(self.names)} values.")


def build_gibbs_steps(conditionals: ConditionalFunctions) -> list[GibbsStep]:
    """Validate `conditionals` (see `gibbsmith.gibbs`), and return one step for each."""
    hint = 'Write {"mu": draw_mu}, where draw_mu(state, rng) returns a new value of mu.'
    if not isinstance(conditionals, Mapping) or not conditionals:
        raise GibbsmithError("The conditionals must map names to functions.", hint=hint)
    steps = []
    for key, function in conditionals.items():
        names = key if isinstance(key, tuple) else (key,)
        if not (names and all(isinstance(name, str) for name in names) and callable(function)):
            raise GibbsmithError(f"{key!r} is not a name with a function.", hint=hint)
        label = f"The conditional of {', '.join(names)}"
        steps.append(GibbsStep(names, isinstance(key, tuple), function, label))
    return steps


class GibbsSampler(CustomSampler):
    """Calls each conditional once per sweep, in the given order or in a new random order."""

    def __init__(
        self, conditionals: ConditionalFunctions, inits: Any, settings: SamplingSettings
    ) -> None:
        self._steps = build_gibbs_steps(conditionals)
        self._is_random_scan = settings.scan == "random"
        names = dict.fromkeys(name for step in self._steps for name in step.names)
        chain_state = self.initialise_chain_state(inits, np.random.default_rng(settings.seed))
        pilot_draws = []
        for _ in range(_PILOT_SWEEPS):
            self.run_sweep(chain_state)
            pilot_draws.append({name: copy.copy(chain_state.state[name]) for name in names})
        self.infer_layout(pilot_draws, settings.monitor)

    def build_chain_state(self, inits: Any, rng: np.random.Generator) -> ChainState:
        if not isinstance(inits, Mapping | None):
            raise GibbsmithError(f"inits must map names to starting values, not {inits!r:.80}.")
        state = GibbsState(copy.deepcopy(dict(inits or {})))
        for step in self._steps:
            if not all(name in state for name in step.names):
                step.update_state(state, rng)
        return ChainState(state, rng)

    def run_sweep(self, chain_state: ChainState) -> None:
        steps = self._steps
        if self._is_random_scan:
            chain_state.rng.shuffle(steps := steps.copy())
        for step in steps:
            step.update_state(chain_state.state, chain_state.rng)

    def get_recorded_values(self, chain_state: ChainState) -> GibbsState:
        state: GibbsState = chain_state.state
        return state
