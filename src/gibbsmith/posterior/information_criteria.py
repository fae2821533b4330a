"""DIC and WAIC, accumulated from chunks of pointwise log likelihoods."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from gibbsmith.errors import GibbsmithError
from gibbsmith.posterior.draw_layout import FloatArray

_MAX_RELIABLE_VARIANCE = 0.4  # Vehtari, Gelman and Gabry (2017)


@dataclass(frozen=True)
class CriterionDifference:
    """The difference of two criteria, which is negative if the first model predicts better."""

    name: str
    value: float
    se: float

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        favoured_model = "the first model" if self.value < 0 else "the second model"
        if abs(self.value) <= 2 * np.nan_to_num(self.se):
            favoured_model = "neither model clearly"
        difference = _format_with_standard_error(self.value, self.se)
        return f"{self.name} difference {difference}, which favours {favoured_model}."


@dataclass(frozen=True)
class InformationCriterion:
    """An information criterion on the scale of the deviance: lower is better.

    Subtract two of them to compare models of the same observations.
    """

    name: str
    value: float
    penalty: float
    penalty_name: str
    se: float = math.nan
    warning: str = ""
    observation_count: int = 0
    pointwise: FloatArray | None = field(default=None, compare=False)

    def __float__(self) -> float:
        return self.value

    def __lt__(self, other: InformationCriterion) -> bool:
        return (self - other).value < 0

    def __sub__(self, other: InformationCriterion) -> CriterionDifference:
        if not isinstance(other, InformationCriterion):
            return NotImplemented
        if self.penalty_name != other.penalty_name:
            raise GibbsmithError("Only criteria of one kind, with one penalty, can be compared.")
        if self.observation_count != other.observation_count:
            raise GibbsmithError(
                f"One model has {self.observation_count:,} observations and the other "
                f"{other.observation_count:,}, so they cannot be compared."
            )
        standard_error = math.nan
        if self.pointwise is not None and other.pointwise is not None:
            # Pairing the observations makes the standard error much smaller.
            standard_error = _compute_sum_standard_error(self.pointwise - other.pointwise)
        return CriterionDifference(self.name, self.value - other.value, standard_error)

    def __repr__(self) -> str:
        estimate = _format_with_standard_error(self.value, self.se)
        penalty = f"{self.penalty:.1f} ({self.penalty_name})"
        return f"{self.name} {estimate}, with the penalty {penalty}. {self.warning}".strip()


def _format_with_standard_error(value: float, standard_error: float) -> str:
    return f"{value:.1f}" + (
        "" if math.isnan(standard_error) else f" (standard error {standard_error:.1f})"
    )


def _compute_sum_standard_error(terms: FloatArray) -> float:
    return float(np.sqrt(len(terms) * terms.var()))


def compute_dic_from_chunks(
    chunks: Iterable[FloatArray], log_likelihood_at_mean: FloatArray | None = None
) -> InformationCriterion:
    """Return the DIC, mean(D) + penalty, from (draw, observation) `chunks` of log likelihoods.

    D is the deviance. The penalty is pV = var(D) / 2. If the pointwise `log_likelihood_at_mean` is
    given, it is pD = mean(D) - D(posterior mean) instead (Spiegelhalter, Best, Carlin and van der
    Linde 2002, "Bayesian measures of model complexity and fit").
    """
    totals, counts = zip(*((chunk.sum(axis=1), chunk.shape[1]) for chunk in chunks), strict=True)
    deviance = -2 * np.concatenate(totals)
    mean = float(deviance.mean())
    if log_likelihood_at_mean is None:
        penalty, name = float(deviance.var(ddof=1)) / 2, "pV, half the variance of the deviance"
    else:
        penalty = mean + 2 * float(log_likelihood_at_mean.sum())
        name = "pD, the mean deviance less the deviance at the posterior mean"
    return InformationCriterion("DIC", mean + penalty, penalty, name, observation_count=counts[0])


def compute_waic_from_chunks(chunks: Iterable[FloatArray]) -> InformationCriterion:
    """Return the WAIC from (draw, observation) `chunks` of log likelihoods.

    WAIC = -2 Σ_i (log mean(p_i) - var(log p_i)), with the mean and variance over draws (Vehtari,
    Gelman and Gabry 2017, "Practical Bayesian model evaluation using leave-one-out cross-validation
    and WAIC").
    """
    draw_count = 0
    for chunk in chunks:
        if not draw_count:
            origin, sums = chunk[0].copy(), np.zeros((2, chunk.shape[1]))
            log_total = np.full(chunk.shape[1], -np.inf)
        centred, maximum = chunk - origin, chunk.max(axis=0)
        sums += centred.sum(axis=0), (centred**2).sum(axis=0)
        log_total = np.logaddexp(log_total, maximum + np.log(np.exp(chunk - maximum).sum(axis=0)))
        draw_count += len(chunk)
    variances = (sums[1] - sums[0] ** 2 / draw_count) / (draw_count - 1)
    pointwise = -2 * (log_total - math.log(draw_count) - variances)
    warning = ""
    if unreliable_count := np.count_nonzero(variances > _MAX_RELIABLE_VARIANCE):
        warning = (
            f"It is unreliable for {unreliable_count:,} of {len(variances):,} observations; "
            "arviz.loo(fit.to_arviz()) is more robust."
        )
    value, penalty = float(pointwise.sum()), float(variances.sum())
    standard_error = _compute_sum_standard_error(pointwise)
    name = "p_waic, the summed variances of the log likelihoods"
    return InformationCriterion(
        "WAIC", value, penalty, name, standard_error, warning, len(pointwise), pointwise
    )
