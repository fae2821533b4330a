"""Bayes estimates and probabilities with Monte Carlo standard errors, and credible intervals."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gibbsmith.errors import GibbsmithError, suggest_name
from gibbsmith.posterior.diagnostics import (
    MIN_DRAW_COUNT,
    compute_ess,
    compute_mean_sd_mcse,
    interpolate_quantile,
    split_chains,
)
from gibbsmith.posterior.draw_layout import FloatArray
from gibbsmith.posterior.draws import Draws, iterate_column_blocks
from gibbsmith.posterior.level_validation import validate_level
from gibbsmith.posterior.summary import format_to_precision

type Quantity = str | Callable[[Mapping[str, Any]], Any]
type Loss = str | Callable[[Any, float], Any]

_LOSS_NAMES = ("squared", "absolute", "quantile", "zero-one")
# These sizes are empirical.
_BATCH_COUNT = 16  # batches for the MCSE of an arbitrary estimator
_QUANTILE_GRID_SIZE = 33  # initial candidates for minimising an expected loss
_MAX_BRACKET_EXPANSIONS = 200  # each doubles the range of the candidates


class Estimate(NamedTuple):
    """A value and its Monte Carlo standard error: floats, or arrays of the quantity's shape."""

    value: Any
    mcse: Any

    def __float__(self) -> float:
        return float(self.value)

    def __str__(self) -> str:
        if np.ndim(self.value):
            return f"{self.value} (MCSE {self.mcse})"
        return f"{format_to_precision(self.value, self.mcse)} (MCSE {self.mcse:.2g})"


class CredibleInterval:
    """A credible interval, which unpacks as `lower, upper`."""

    def __init__(self, lower: Any, upper: Any, level: float, kind: str) -> None:
        self.lower, self.upper, self.level, self.kind = lower, upper, level, kind

    def __iter__(self) -> Iterator[Any]:
        return iter((self.lower, self.upper))

    def __repr__(self) -> str:
        ends = (f"{end}" if np.ndim(end) else f"{end:.6g}" for end in self)
        return f"{' to '.join(ends)} ({100 * self.level:g}% {self.kind})"


class _DrawView(Mapping[str, Any]):
    """A read-only mapping of the variables at one (chain, draw) `index`, or at all draws."""

    def __init__(self, draws: Draws) -> None:
        self._draws = draws
        self._arrays: dict[str, FloatArray] = {}
        self.index: Any = ...

    def __getitem__(self, name: str) -> Any:
        if name not in self._arrays:
            self._arrays[name] = self._draws.get_aligned_draws(name)
            self._arrays[name].flags.writeable = False  # a function must not change the fit
        return self._arrays[name][self.index]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._draws.layout.monitored_variables)

    def __len__(self) -> int:
        return len(self._draws.layout.monitored_variables)


def evaluate_quantity(draws: Draws, quantity: Quantity, vectorised: bool) -> FloatArray:
    """Return the (chain, draw, ...) values of `quantity`, a name or a function of `draws`.

    A function is called once per draw, or once with all draws if `vectorised` is true.
    """
    if isinstance(quantity, str):
        return draws[quantity]
    if not callable(quantity):
        raise GibbsmithError(f"Give a variable's name or a function, not {quantity!r:.80}.")
    shape = draws.coarsest_buffer.values.shape[:2]
    draw = _DrawView(draws)

    def evaluate_at(index: Any) -> Any:
        draw.index = index
        if (value := quantity(draw)) is None:
            raise TypeError("it returned None")
        return value

    try:
        if not vectorised:
            values = np.array([evaluate_at(index) for index in np.ndindex(shape)], dtype=float)
            return values.reshape(*shape, *values.shape[1:])
        values = np.asarray(evaluate_at(...), dtype=float)
    except GibbsmithError:
        raise
    except Exception as error:
        hint = 'It receives one draw, as in lambda draw: draw["a"] - draw["b"][0].'
        cause = f"The function raised {type(error).__name__}: {error}"
        raise GibbsmithError(cause, hint=None if vectorised else hint) from error
    if values.shape[:2] != shape:
        raise GibbsmithError(f"The result must begin with the shape {shape}, not {values.shape}.")
    return values


def compute_bayes_estimate(
    values: FloatArray, loss: Loss, quantile: float | None = None
) -> Estimate:
    """Return the minimiser of the posterior expected loss, elementwise.

    Parameters
    ----------
    values
        Draws shaped (chain, draw, *shape).
    loss
        "squared", "absolute", "quantile", "zero-one" or a function `loss(value, estimate)`.
    quantile
        The probability for quantile loss.
    """
    if callable(loss):
        estimator = partial(
            _estimate_with_batch_mcse, partial(_minimise_expected_loss, _make_expected_loss(loss))
        )
        return Estimate(*_apply_per_element(values, estimator))
    name = str(loss).lower().replace("_", "-")
    if name not in _LOSS_NAMES:
        hint = suggest_name(name, _LOSS_NAMES) or f"Use {', '.join(_LOSS_NAMES)} or a function."
        raise GibbsmithError(f"There is no loss called {loss!r}.", hint=hint)
    if name == "quantile" and quantile is None:
        raise GibbsmithError('loss="quantile" requires a quantile, such as quantile=0.9.')
    if name != "quantile" and quantile is not None:
        raise GibbsmithError(f'quantile={quantile!r} requires loss="quantile", not {loss!r}.')
    if name == "squared":
        return Estimate(*_apply_per_element(values, lambda block: compute_mean_sd_mcse(block)[::2]))
    if name == "zero-one":
        if (values != np.round(values)).any(where=~np.isnan(values)):
            raise GibbsmithError(
                "Zero-one loss needs a discrete quantity, and these draws are not integers.",
                hint='Use "squared" or "absolute" loss.',
            )
        return Estimate(*_apply_per_element(values, partial(_estimate_with_batch_mcse, _find_mode)))
    probability = 0.5 if quantile is None else validate_level(quantile, "quantile")
    return Estimate(*_apply_per_element(values, partial(_estimate_quantile, probability)))


def estimate_probability(values: FloatArray) -> Estimate:
    """Return the posterior mean of the 0/1 indicators `values`, shaped (chain, draw, ...)."""
    if not (np.isin(values, (0, 1)) | np.isnan(values)).all():
        raise GibbsmithError(
            "An event must be true or false in each draw.",
            hint='Write a comparison, such as lambda draw: draw["a"] > 0.',
        )
    return compute_bayes_estimate(values, "squared")


def compute_credible_interval(values: FloatArray, level: float, kind: str) -> CredibleInterval:
    """Return the elementwise interval of probability `level` for (chain, draw, ...) `values`.

    `kind` is "equal-tailed" (or "eti") or "highest-density" (or "hdi").
    """
    level, name = validate_level(level), str(kind).lower().replace("_", "-")
    name = {"hdi": "highest-density", "eti": "equal-tailed"}.get(name, name)
    if name not in ("equal-tailed", "highest-density"):
        raise GibbsmithError(f'kind must be "equal-tailed" or "highest-density", not {kind!r}.')

    def compute_limits(block: FloatArray) -> tuple[FloatArray, FloatArray]:
        sorted_draws = np.sort(block.reshape(len(block), -1), axis=1)
        if name == "equal-tailed":
            tail = (1 - level) / 2
            return interpolate_quantile(sorted_draws, tail), interpolate_quantile(
                sorted_draws, 1 - tail
            )
        count, column_indices = sorted_draws.shape[1], np.arange(len(block))
        span = math.floor(level * count)
        start = (sorted_draws[:, span:] - sorted_draws[:, : count - span]).argmin(axis=1)
        return sorted_draws[column_indices, start], sorted_draws[column_indices, start + span]

    return CredibleInterval(*_apply_per_element(values, compute_limits), level, name)


def _apply_per_element(
    values: FloatArray, estimator: Callable[[FloatArray], Any]
) -> tuple[Any, Any]:
    """Apply `estimator`, which maps a (column, chain, draw) block to two (column,) arrays."""
    if values.shape[1] < MIN_DRAW_COUNT:
        raise GibbsmithError(f"An estimate needs at least {MIN_DRAW_COUNT} draws in each chain.")
    flat = values.reshape(*values.shape[:2], -1)
    results = np.empty((2, flat.shape[2]))
    with np.errstate(all="ignore"):
        for block_slice, block in iterate_column_blocks(flat, np.arange(flat.shape[2])):
            results[:, block_slice] = np.where(
                np.isnan(block).any(axis=(1, 2)), np.nan, estimator(block)
            )
    first, second = results.reshape(2, *values.shape[2:])
    return (first, second) if values.ndim > 2 else (float(first), float(second))


def _estimate_quantile(probability: float, block: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return a quantile and its MCSE: half the distance between the quantiles at ±1 error."""
    sorted_draws = np.sort(block.reshape(len(block), -1), axis=1)
    value, last_index = interpolate_quantile(sorted_draws, probability), sorted_draws.shape[1] - 1
    ess = compute_ess(split_chains((block <= value[:, None, None]).astype(float)))
    probability_limits = probability + np.outer(
        [-1, 1], np.sqrt(probability * (1 - probability) / ess)
    )
    below, above = sorted_draws[
        np.arange(len(block)), np.rint(probability_limits.clip(0, 1) * last_index).astype(int)
    ]
    return value, (above - below) / 2


def _estimate_with_batch_mcse(
    estimator: Callable[[FloatArray], float], block: FloatArray
) -> FloatArray:
    """Return `estimator` on all draws, and its MCSE from consecutive batches."""
    results = np.full((2, len(block)), np.nan)
    for index, column in enumerate(block.reshape(len(block), -1)):
        if not np.isnan(column).any():
            batch_estimates = [
                estimator(batch) for batch in np.array_split(column, min(_BATCH_COUNT, len(column)))
            ]
            results[:, index] = (
                estimator(column),
                np.std(batch_estimates, ddof=1) / math.sqrt(len(batch_estimates)),
            )
    return results


def _find_mode(draws: FloatArray) -> float:
    values, counts = np.unique(draws, return_counts=True)
    return float(values[counts.argmax()])


def _make_expected_loss(loss: Callable[[Any, float], Any]) -> Callable[[FloatArray, float], float]:
    """Return a function that averages `loss` over draws, whether or not `loss` is vectorised."""

    def compute_expected_loss(draws: FloatArray, candidate: float) -> float:
        try:
            try:
                losses = np.asarray(loss(draws, candidate), dtype=float).reshape(draws.shape)
            except TypeError, ValueError:
                losses = np.array([loss(value, candidate) for value in draws.tolist()], dtype=float)
        except ValueError, ArithmeticError:  # for example, a domain error in math.log
            return math.inf
        except Exception as error:
            cause = f"loss(value, estimate) raised {type(error).__name__}: {error}"
            raise GibbsmithError(cause) from error
        return math.inf if math.isnan(mean := float(losses.mean())) else mean

    return compute_expected_loss


def _minimise_expected_loss(
    expected_loss: Callable[[FloatArray, float], float], draws: FloatArray
) -> float:
    """Bracket the minimum on a grid of quantiles, extended as needed, and then refine it."""
    from scipy.optimize import minimize_scalar

    grid = np.unique(
        np.quantile(draws, np.linspace(0, 1, _QUANTILE_GRID_SIZE), method="nearest")
    ).tolist()
    risks = [expected_loss(draws, candidate) for candidate in grid]
    for _ in range(_MAX_BRACKET_EXPANSIONS):
        best_index = int(np.argmin(risks))
        if risks[best_index] == math.inf:
            raise GibbsmithError(
                "The expected loss is infinite or NaN for every candidate estimate."
            )
        if 0 < best_index < len(grid) - 1:
            break
        insertion_index, direction = (0, -1) if best_index == 0 else (len(grid), 1)
        candidate = grid[best_index] + direction * (grid[-1] - grid[0] or 1)
        if (risk := expected_loss(draws, candidate)) == risks[best_index]:
            return float(grid[best_index])
        grid.insert(insertion_index, candidate)
        risks.insert(insertion_index, risk)
    else:
        raise GibbsmithError("The expected loss has no minimum.", hint="Check the sign of loss.")
    low, width = grid[best_index - 1], grid[best_index + 1] - grid[best_index - 1]
    refined = minimize_scalar(
        lambda fraction: expected_loss(draws, low + fraction * width), bounds=(0, 1)
    )
    return float(low + refined.x * width if refined.fun < risks[best_index] else grid[best_index])
