"""Measure the coverage and risk of the default settings of `shrink` by simulation.

    python benchmarks/shrink_accuracy.py [TABLE_COUNT]

Unit sizes are lognormal. The first part draws from the conjugate population, with a shrinkage
factor at the median size that cycles through 0.2, 0.5 and 0.8. The second part draws from
non-conjugate populations.
"""

import sys

import numpy as np
from scipy.special import expit, logit
from shrink_speed import FAMILY_COLUMNS

import gibbsmith as gs

SHRINKAGE_FACTORS = (0.2, 0.5, 0.8)
SIGNIFICANCE_LEVEL = 0.05
MEANS = {"normal": 0.0, "binomial": 0.2, "poisson": 1.0}
MEDIAN_SIZES = {"normal": 1.0, "binomial": 40.0, "poisson": 8.0}
NON_CONJUGATE_POPULATIONS = {
    "heavy tails": lambda rng, size: 0.6 * rng.standard_t(2, len(size)).clip(-30, 30),
    "mostly null": lambda rng, size: rng.normal(0, 4, len(size)) * (rng.random(len(size)) < 0.1),
    "two modes": lambda rng, size: rng.normal(rng.choice([-2, 2], len(size)), 0.4),
    "size trend": lambda rng, size: rng.normal(np.log(size / np.median(size)), 0.5),
}


def simulate_table(rng, family, unit_count, shrinkage=0.5, population=None):
    """Return a table of `unit_count` units and their true values, of shape (unit_count,).

    `population` is a key of `NON_CONJUGATE_POPULATIONS`, or None for the conjugate population,
    in which a unit of median size has the shrinkage factor `shrinkage`.
    """
    mean, median_size = MEANS[family], MEDIAN_SIZES[family]
    size = median_size * rng.lognormal(0, 0.7, unit_count)
    prior_sample_size = median_size * shrinkage / (1 - shrinkage)
    # Effects of a non-conjugate population, in standard errors of a unit of median size.
    z_scores = NON_CONJUGATE_POPULATIONS[population](rng, size) if population else None
    if family == "normal":
        true_values = (
            z_scores if population else rng.normal(mean, prior_sample_size**-0.5, unit_count)
        )
        return {"y": rng.normal(true_values, size**-0.5), "size": size**-0.5}, true_values
    if family == "binomial":
        size, logit_se = np.ceil(size).astype(int), (median_size * mean * (1 - mean)) ** -0.5
        true_values = (
            expit(logit(mean) + logit_se * z_scores)
            if population
            else rng.beta(mean * prior_sample_size, (1 - mean) * prior_sample_size, unit_count)
        )
        return {"y": rng.binomial(size, true_values), "size": size}, true_values
    true_values = (
        np.exp((z_scores * median_size**-0.5).clip(-3, 3))
        if population
        else rng.gamma(mean * prior_sample_size, 1 / prior_sample_size, unit_count)
    )
    return {"y": rng.poisson(true_values * size), "size": size}, true_values


def score_table(family, table, true_values):
    """Score the default fit of `table` against `true_values`.

    Return the interval coverage, the mean squared errors of the default and conjugate priors,
    whether the default extended the conjugate model (a flexible prior or a size trend), and
    whether the model check rejects the conjugate model at `SIGNIFICANCE_LEVEL`.
    """
    results = [gs.shrink(table, **FAMILY_COLUMNS[family])]
    is_extended = results[0].prior == "flexible" or "log_size" in results[0].choice
    if is_extended:
        results.append(gs.shrink(table, prior="conjugate", **FAMILY_COLUMNS[family]))
    auto, conjugate = results[0].units, results[-1].units
    is_covered = (auto["lower"] <= true_values) & (true_values <= auto["upper"])
    losses = [np.mean((units["mean"] - true_values) ** 2) for units in (auto, conjugate)]
    return is_covered.mean(), *losses, is_extended, results[-1].check().p_value < SIGNIFICANCE_LEVEL


def print_scores(label, scores):
    coverage, auto_risk, conjugate_risk, extended_rate, rejection_rate = np.mean(scores, axis=0)
    coverage_se = np.std(scores, axis=0)[0] / np.sqrt(len(scores))
    print(
        f"{label:34} {coverage:.3f} ({coverage_se:.3f}) {auto_risk / conjugate_risk:12.3f} "
        f"{extended_rate:9.3f} {rejection_rate:10.3f}",
        flush=True,
    )


def main(table_count=600):
    rng = np.random.default_rng(1)
    print(f"{'':34} coverage (se)  risk/conjugate  extended  check p<.05")
    for family in FAMILY_COLUMNS:
        for unit_count in (5, 20, 200):
            scores = [
                score_table(
                    family, *simulate_table(rng, family, unit_count, SHRINKAGE_FACTORS[index % 3])
                )
                for index in range(table_count)
            ]
            print_scores(f"{family}, {unit_count} units", scores)
    for family in FAMILY_COLUMNS:
        for population in NON_CONJUGATE_POPULATIONS:
            for unit_count in (50, 1000):
                scores = [
                    score_table(
                        family, *simulate_table(rng, family, unit_count, population=population)
                    )
                    for _ in range(max(table_count // (10 if unit_count < 100 else 60), 2))
                ]
                print_scores(f"{family}, {population}, {unit_count} units", scores)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
