"""Measure memory and time of large jobs: `python benchmarks/large_runs.py [latents] [many]`.

latents: a model with a million latent variables, default settings and a 4 GB address-space limit.
many: 1,000 fits of a small model in one process, and 200 by JAGS (through rjags) if installed.
"""

import argparse
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import gibbsmith as gs

EXAMPLES_DIRECTORY = Path(__file__).parent.parent / "examples"
ADDRESS_SPACE_LIMIT_BYTES = 4 * 10**9

LATENT_MODEL_TEXT = """model {
  for (i in 1:n) {
    y[i] ~ dnorm(theta[i], 1)
    theta[i] ~ dnorm(mu, 1 / tau^2)
  }
  mu ~ dnorm(0, 0.01)
  tau ~ dunif(0, 10)
}"""

# An untimed pilot run sets the number of draws that reaches the target ESS. The timed runs
# compute no diagnostics.
JAGS_SCRIPT = """
suppressMessages(library(rjags))
arguments <- commandArgs(TRUE)
data <- dget(arguments[2])
goals <- array(scan(arguments[3], quiet = TRUE), c(data$n_matches, data$n_teams, 200))
fit_season <- function(season, draws) {
  data$goals <- t(goals[, , season])
  model <- jags.model(arguments[1], data, n.chains = 4, n.adapt = 0, quiet = TRUE)
  update(model, 250, progress.bar = "none")
  coda.samples(model, c("theta", "beta"), draws, progress.bar = "none")
}
draws <- ceiling(5000 * as.numeric(arguments[4]) / min(effectiveSize(fit_season(1, 5000))))
cat(sum(system.time(for (season in 1:200) fit_season(season, draws))[1:2]), draws)
"""


def get_peak_memory_gb():
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / 1e9


def benchmark_large_model(latent_count=1_000_000):
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE_LIMIT_BYTES, ADDRESS_SPACE_LIMIT_BYTES))
    y = np.random.default_rng(1).normal(3, 5**0.5, latent_count)
    start = time.perf_counter()
    fit = gs.Model.from_bugs(LATENT_MODEL_TEXT, {"y": y, "n": latent_count}).sample(seed=1)
    sampling_end = time.perf_counter()
    means = fit.summary("theta").columns["mean"]
    print(fit.summary().to_text(6))
    expected_means = y.mean() + (1 - 1 / y.var()) * (y - y.mean())
    rms_error = np.sqrt(np.mean((means - expected_means) ** 2))
    print(
        f"{latent_count:,} latent variables: {sampling_end - start:.0f} s to sample, "
        f"{time.perf_counter() - sampling_end:.0f} s to summarise all, "
        f"peak {get_peak_memory_gb():.2f} GB; "
        f"root mean square error of the means {rms_error:.3f}."
    )


def benchmark_many_fits():
    model = gs.Model.from_file(
        EXAMPLES_DIRECTORY / "league.bug", data=EXAMPLES_DIRECTORY / "league.json"
    )
    rng = np.random.default_rng(1)
    team_count, match_count = model.data["goals"].shape
    goals = rng.poisson(
        rng.gamma(10, 1 / 7, (1000, team_count, 1)), (1000, team_count, match_count)
    )
    seasons = [{"goals": season} for season in goals]
    start = time.process_time()
    results = model.sample_many(
        seasons, keep=lambda fit: (fit.converged, get_peak_memory_gb()), cores=1, seed=1
    )
    seconds = time.process_time() - start
    converged, peak_memory_gb = zip(*results, strict=True)
    print(
        f"1,000 fits: {seconds:.1f} s of CPU, {sum(converged)} converged; peak memory "
        f"{1000 * peak_memory_gb[99]:.0f} MB after 100 "
        f"and {1000 * peak_memory_gb[-1]:.0f} MB after 1,000."
    )
    if shutil.which("Rscript"):
        summary = model.with_data(seasons[0]).sample(seed=1).summary()
        achieved_ess = summary.columns["ess_bulk"].min()
        for target_ess in (achieved_ess, 1000):
            seconds, draws = time_jags_fits(model, goals[:200], target_ess)
            print(
                f"JAGS, 200 fits to ESS {target_ess:.0f} ({draws:.0f} draws per chain): "
                f"{seconds:.1f} s."
            )


def time_jags_fits(model, goals, target_ess):
    """Return the CPU seconds and draws per chain for `goals` of shape (200, team, match)."""
    scalars = ", ".join(f"{name} = {value}" for name, value in model.data.items() if not value.ndim)
    with tempfile.TemporaryDirectory() as directory:
        script, data, seasons = (Path(directory, name) for name in ("run.R", "data.R", "goals.txt"))
        script.write_text(JAGS_SCRIPT)
        data.write_text(f"list({scalars})\n")
        np.savetxt(seasons, goals.ravel(), "%d")
        command = [
            "Rscript",
            script,
            EXAMPLES_DIRECTORY / "league.bug",
            data,
            seasons,
            str(target_ess),
        ]
        return map(float, subprocess.check_output(command, text=True).split())


def main():
    # "latents" runs last, because a process cannot raise its hard address-space limit.
    jobs = {"many": benchmark_many_fits, "latents": benchmark_large_model}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=" or ".join(jobs))
    selected_names = parser.parse_args().jobs or jobs
    for name, run_job in jobs.items():
        if name in selected_names:
            run_job()


if __name__ == "__main__":
    main()
