"""Compare runs on random models with their exact posteriors.

    python tests/random_models/check_random_models.py --first 0 --count 2000

A run has default settings, except for a short time limit, and that a quarter of the runs have two
chains and a quarter monitor only one variable. Each marginal is tested at its mean and at up to 7
quantiles, in Monte Carlo standard errors that are estimated without gibbsmith's code. By
Bonferroni's inequality, a correct run is reported as wrong with a probability of at most
`FALSE_ALARM_RATE`, if the estimated errors are accurate: 2% for any false alarm in 2,000 models.

The exit status is 1 if a run is converged and wrong or raises an error, or if under 95% converge.
"""

import argparse
import json
import sys
from collections import Counter
from typing import NamedTuple

import numpy as np
from model_generator import FAMILIES, generate_model
from scipy import special

import gibbsmith as gs

FALSE_ALARM_RATE = 1e-5  # per model
MIN_CONVERGED_FRACTION = 0.95
TIME_LIMIT = 3.0  # seconds per run
QUANTILE_LEVELS = np.array([0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99])
TARGET_ESS = 1000  # the default, which applies to an event that is never or always observed
MIN_ESS = 100  # a floor, so that an inflated standard error cannot hide a bias
MAX_KURTOSIS = 20  # above it, the mean of 1,000 draws is too far from normal to be tested
MIN_RESOLVED_DISTANCE = 1e-290, 1e-13  # from 0 and from 1, of a quantile that float64 resolves


class Outcome(NamedTuple):
    """`status` is "converged", "wrong" (and converged), "refused" (not converged) or "error"."""

    status: str
    detail: str = ""


def estimate_ess(draws):
    """Return the ESS of (chain, draw) `draws` by Geyer's initial monotone sequence."""
    if not np.ptp(draws):
        return TARGET_ESS
    length = draws.shape[1]
    power = np.abs(np.fft.rfft((draws - draws.mean()) / draws.std(), 2 * length)) ** 2
    correlations = np.fft.irfft(power)[:, : length - length % 2].mean(axis=0) / length
    pairs = np.minimum.accumulate(correlations[0::2] + correlations[1::2])
    return max(draws.size / max(2 * pairs[pairs > 0].sum() - 1, 1), MIN_ESS)


def compute_z_scores(draws, marginal):
    """Yield the description and the z-score of each test of (chain, draw) `draws`."""
    values, probabilities, is_discrete = marginal
    cumulative = probabilities.cumsum()
    for index in np.unique(cumulative.searchsorted(QUANTILE_LEVELS)):
        threshold = values[index]
        if is_discrete:
            index -= bool(index) and cumulative[index] > 1 - 1e-12
            threshold, expected = values[index], cumulative[index]
        elif (np.abs([threshold, threshold - 1]) < MIN_RESOLVED_DISTANCE).any():
            continue
        else:
            expected = cumulative[index] - probabilities[index] / 2
        is_below, expected = (draws <= threshold) * 1.0, np.clip(expected, 0, 1)
        observed, ess = is_below.mean(), estimate_ess(is_below)
        if min(observed, 1 - observed) < min(expected, 1 - expected) / 2:
            ess = min(ess, TARGET_ESS)  # a few visits underestimate the autocorrelation
        # The root of the binomial deviance is close to normal even for a rare event.
        deviance = special.rel_entr([observed, 1 - observed], [expected, 1 - expected]).sum()
        z_score = np.sqrt(2 * ess * max(deviance, 0))
        yield f"P(<= {threshold:.6g}) = {observed:.4f}, expected {expected:.4f}", z_score
    mean = probabilities @ values
    sd = np.sqrt(probabilities @ (values - mean) ** 2)
    with np.errstate(all="ignore"):
        kurtosis = np.nansum(probabilities * ((values - mean) / sd) ** 4)
    if sd > 1e-9 * abs(mean) and kurtosis < MAX_KURTOSIS:
        errors = (draws - mean) / sd
        z_score = abs(errors.mean()) * np.sqrt(estimate_ess(errors))
        yield f"mean = {draws.mean():.6g}, expected {mean:.6g}", z_score


def find_discrepancy(draws_by_name, marginals):
    """Return a description of the largest significant error, or "" if there is none."""
    tests = [
        (np.nan_to_num(z_score, nan=np.inf), f"{name}: {description}")
        for name, draws in draws_by_name.items()
        for description, z_score in compute_z_scores(draws, marginals[name])
    ]
    z_score, description = max(tests, default=(0, ""))
    is_significant = 2 * special.ndtr(-z_score) * len(tests) < FALSE_ALARM_RATE
    return f"{description} (z = {z_score:.1f})" if is_significant else ""


def check_model(seed, time_limit=TIME_LIMIT):
    """Sample the model of `seed`, and return its `Outcome`."""
    model = generate_model(seed)
    rng = np.random.default_rng([seed, 1])
    names, keywords = list(model.marginals), {"chains": 2 if rng.random() < 0.25 else 4}
    if rng.random() < 0.25:
        names, keywords["monitor"] = names[:1], names[0].partition("[")[0]
    data = json.dumps({name: np.asarray(values).tolist() for name, values in model.data.items()})
    context = f"{keywords} | {model.text} | {data}"
    try:
        fit = gs.Model.from_bugs(model.text, data=model.data).sample(
            seed=seed, time_limit=time_limit, cores=1, progress=False, **keywords
        )
    except gs.GibbsmithError as error:
        return Outcome("error", f"{' '.join(str(error).split())} | {context}")
    if not fit.converged:
        problems = ", ".join(f"{problem}: {problem.cause}" for problem in fit.verdict.problems)
        return Outcome("refused", f"{problems} | {context}")
    draws_by_name = {name: np.asarray(fit[name], float) for name in names}
    if discrepancy := find_discrepancy(draws_by_name, model.marginals):
        return Outcome("wrong", f"{discrepancy} | {context}")
    return Outcome("converged")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100, help="the number of models")
    parser.add_argument("--step", type=int, default=1, help=f"{len(FAMILIES)} selects one family")
    parser.add_argument("--time-limit", type=float, default=TIME_LIMIT, help="seconds per run")
    arguments = parser.parse_args()
    counts = Counter()
    for index in range(arguments.count):
        seed = arguments.first + index * arguments.step
        status, detail = check_model(seed, arguments.time_limit)
        counts[status] += 1
        if status != "converged":
            family = FAMILIES[seed % len(FAMILIES)].__name__.removeprefix("generate_")
            print(f"seed {seed} {family} {status}: {detail}", flush=True)
    converged_count = counts["converged"] + counts["wrong"]
    print(
        f"{arguments.count} models: {converged_count} converged, {counts['wrong']} converged and "
        f"wrong, {counts['refused']} refused, {counts['error']} errors "
        f"(false-alarm rate {FALSE_ALARM_RATE:g} per model)"
    )
    has_too_few = converged_count < MIN_CONVERGED_FRACTION * arguments.count
    return int(bool(counts["wrong"] or counts["error"] or has_too_few))


if __name__ == "__main__":
    sys.exit(main())
