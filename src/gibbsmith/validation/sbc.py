"""Rank statistics and a uniformity test for simulation-based calibration.

If a parameter is drawn from the prior and data are simulated given it, its rank among independent
posterior draws is uniform. See Talts et al. (2018), "Validating Bayesian inference algorithms with
simulation-based calibration".
"""

import numpy as np
from numpy.typing import NDArray

from gibbsmith.errors import GibbsmithError
from gibbsmith.posterior.draw_layout import FloatArray

RANKED_DRAW_COUNT = 99  # gives 100 possible ranks
SIGNIFICANCE_LEVEL = 0.01  # family-wise, by Bonferroni correction
_MAX_REPORTED_PROBLEMS = 10

# Each region is a mask over ranks, with the diagnoses for an excess and a deficit of ranks in it.
_RANKS = np.arange(RANKED_DRAW_COUNT + 1)
_TOO_HIGH_MESSAGE = "the posterior lies too high"
_TOO_LOW_MESSAGE = "the posterior lies too low"
_TOO_NARROW_MESSAGE = "the posterior is too narrow"
_TOO_WIDE_MESSAGE = "the posterior is too wide"
_RANK_REGIONS = [(cut > _RANKS, _TOO_HIGH_MESSAGE, _TOO_LOW_MESSAGE) for cut in (5, 25, 50, 75, 95)]
_RANK_REGIONS += [
    ((cut > _RANKS) | (RANKED_DRAW_COUNT - cut < _RANKS), _TOO_NARROW_MESSAGE, _TOO_WIDE_MESSAGE)
    for cut in (5, 25)
]


def compute_rank_statistics(
    draws: FloatArray, true_values: FloatArray, rng: np.random.Generator
) -> FloatArray:
    """Return the ranks of `true_values` among evenly spaced (chain, draw, *shape) `draws`.

    The result has shape (element,), with NaN for undefined elements. `rng` breaks ties.
    """
    chain_count, row_count = draws.shape[:2]
    if chain_count * row_count < RANKED_DRAW_COUNT:
        raise GibbsmithError(
            f"Calibration needs at least {RANKED_DRAW_COUNT} draws from each fit, "
            f"not {chain_count * row_count}."
        )
    thinned_draws = draws[
        np.divmod(
            np.arange(RANKED_DRAW_COUNT) * (chain_count * row_count) // RANKED_DRAW_COUNT, row_count
        )
    ]
    true_values = np.reshape(true_values, thinned_draws.shape[1:])
    ranks = (thinned_draws < true_values).sum(axis=0) + rng.integers(
        (thinned_draws == true_values).sum(axis=0) + 1
    )
    is_undefined = np.isnan(true_values) | np.isnan(thinned_draws).any(axis=0)
    return np.asarray(np.where(is_undefined, np.nan, ranks), np.float64).ravel()


class RankUniformityTest:
    """A test that is true if the ranks are consistent with a uniform distribution.

    A correct model and sampler fail with probability at most 0.01.

    Attributes
    ----------
    ranks
        For each element, the ranks of its true values, from 0 to `max_rank`; shape (replication,).
    problems
        The diagnosis of each element that fails.
    failures
        The error of each replication that could not be fitted, by index.
    unconverged_count
        The number of fits that did not converge.
    """

    max_rank = RANKED_DRAW_COUNT

    def __init__(
        self,
        ranks: dict[str, NDArray[np.intp]],
        failures: dict[int, GibbsmithError],
        unconverged_count: int,
        seed: int,
    ) -> None:
        from scipy.stats import binom

        self.ranks = ranks
        self.failures = failures
        self.unconverged_count = unconverged_count
        self.seed = seed
        self.replications = max(map(len, ranks.values()))
        self.p_values: dict[str, float] = {}
        self.problems: dict[str, str] = {}
        regions = np.array([region for region, _, _ in _RANK_REGIONS])
        for name, element_ranks in ranks.items():
            counts = regions[:, element_ranks].sum(axis=1)
            null_parameters = (len(element_ranks), regions.mean(axis=1))
            tail_probabilities = np.array(
                [binom.sf(counts - 1, *null_parameters), binom.cdf(counts, *null_parameters)]
            )
            self.p_values[name] = min(
                float(tail_probabilities.min()) * tail_probabilities.size, 1.0
            )
            if self.p_values[name] < SIGNIFICANCE_LEVEL / len(ranks):
                side, region = np.unravel_index(
                    tail_probabilities.argmin(), tail_probabilities.shape
                )
                self.problems[name] = str(_RANK_REGIONS[region][1 + side])

    @property
    def passed(self) -> bool:
        return not self.problems and len(self.failures) < self.replications

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        lines = [
            f"{'Calibrated' if self.passed else 'NOT CALIBRATED'}: {len(self.problems)} of "
            f"{len(self.ranks)} quantities have ranks that are not uniform, over "
            f"{self.replications} replications (seed {self.seed})."
        ]
        worst_names = sorted(self.problems, key=self.p_values.__getitem__)[:_MAX_REPORTED_PROBLEMS]
        lines += [
            f"- {name}: {self.problems[name]} (p = {self.p_values[name]:.1g})"
            for name in worst_names
        ]
        if self.unconverged_count:
            lines.append(f"{self.unconverged_count} of the fits did not converge.")
        if self.failures:
            first_error = next(iter(self.failures.values()))
            lines.append(f"{len(self.failures)} more could not be fitted. The first: {first_error}")
        return "\n".join(lines)
