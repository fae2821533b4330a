"""Time `shrink` against a SciPy baseline: python benchmarks/shrink_speed.py [UNITS ...]

Each time is the CPU time of all threads, minimised over three runs in a new process, excluding
imports and file input. Unlike the baseline ("script"), `shrink` also processes string ids and
computes ranks and tail probabilities. The method "hb + x" has two covariates.
"""

import os
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import polars as pl
from scipy import optimize, special, stats

import gibbsmith as gs

FAMILY_COLUMNS = {
    "normal": {"estimate": "y", "se": "size"},
    "binomial": {"successes": "y", "trials": "size"},
    "poisson": {"count": "y", "exposure": "size"},
}
MAX_UNITS_FOR_SLOW_METHODS = 1_000_000  # larger tables skip "script" and "hb + x"
REPEAT_COUNT = 3


def simulate_table(family, unit_count, covariates):
    rng = np.random.default_rng(1)
    size = rng.lognormal(0, 1, unit_count)
    if family == "normal":
        size = size**-0.5
        y = rng.normal(rng.normal(0, 1, unit_count), size)
    elif family == "binomial":
        size = np.ceil(50 * size).astype(int)
        y = rng.binomial(size, rng.beta(10, 40, unit_count))
    else:
        size = 10 * size
        y = rng.poisson(size * rng.gamma(5, 1 / 4, unit_count))
    ids = "u" + pl.int_range(unit_count, eager=True).cast(pl.String)
    columns = {name: rng.normal(size=unit_count) for name in covariates}
    return pl.DataFrame({"id": ids, "y": y, "size": size, **columns})


def run_scipy_baseline(family, table):
    """Return 95% plug-in intervals at the maximum marginal likelihood, using only SciPy."""
    y, size = (table[name].to_numpy().astype(float) for name in ("y", "size"))

    def minimise_loss(compute_loss):
        return optimize.minimize(
            lambda parameters: compute_loss(*parameters).mean(), [0.0, 0.0], method="L-BFGS-B"
        ).x

    def compute_normal_loss(mean, log_tau2):
        variance = np.exp(log_tau2) + size**2
        return np.log(variance) + (y - mean) ** 2 / variance

    def compute_binomial_loss(log_a, log_b):
        a, b = np.exp([log_a, log_b])
        return special.betaln(a, b) - special.betaln(a + y, b + size - y)

    def compute_poisson_loss(log_a, log_b):
        a, b = np.exp([log_a, log_b])
        return special.gammaln(a) - special.gammaln(a + y) - a * log_b + (a + y) * np.log(b + size)

    if family == "normal":
        mean, log_tau2 = minimise_loss(compute_normal_loss)
        weight = size**2 / (size**2 + np.exp(log_tau2))
        posterior = stats.norm(y + weight * (mean - y), np.sqrt(1 - weight) * size)
    elif family == "binomial":
        a, b = np.exp(minimise_loss(compute_binomial_loss))
        posterior = stats.beta(a + y, b + size - y)
    else:
        a, b = np.exp(minimise_loss(compute_poisson_loss))
        posterior = stats.gamma(a + y, scale=1 / (b + size))
    return posterior.ppf(0.025), posterior.ppf(0.975)


def measure_method(family, unit_count, method):
    """Return the CPU seconds and system seconds of the fastest run, and the peak memory in GB."""
    covariates = ["x1", "x2"] if method == "hb + x" else []
    table, timings = simulate_table(family, unit_count, covariates), []
    gs.shrink(table.head(100), id="id", **FAMILY_COLUMNS[family])
    for _ in range(REPEAT_COUNT):
        start = os.times()
        if method == "script":
            run_scipy_baseline(family, table)
        else:
            options = {"method": method[:2], "covariates": covariates, **FAMILY_COLUMNS[family]}
            assert len(gs.shrink(table, id="id", **options).units) == unit_count
        user_seconds, system_seconds = np.subtract(os.times(), start)[:2]
        timings.append((user_seconds + system_seconds, system_seconds))
    return *min(timings), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024**2


def main():
    print("family        units  method  CPU seconds    system time  peak GB")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as executor:
        for unit_count in [int(float(argument)) for argument in sys.argv[1:]] or [
            10**5,
            10**6,
            10**7,
        ]:
            for family in FAMILY_COLUMNS:
                for method in ["script", "hb + x"] * (unit_count <= MAX_UNITS_FOR_SLOW_METHODS) + [
                    "eb",
                    "hb",
                ]:
                    cpu_seconds, system_seconds, peak_gb = executor.submit(
                        measure_method, family, unit_count, method
                    ).result()
                    measurements = f"{cpu_seconds:12.2f} {system_seconds:14.2f} {peak_gb:8.2f}"
                    print(f"{family:8} {unit_count:10,}  {method:6} {measurements}")


if __name__ == "__main__":
    main()
