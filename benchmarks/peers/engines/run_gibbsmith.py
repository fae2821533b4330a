"""Benchmark adapter for gibbsmith, through its public API."""

import time
from typing import Any

from job import CHAIN_COUNT, WARMUP_SWEEPS, Job, get_cpu_seconds

import gibbsmith

MIN_PILOT_SECONDS = 0.02  # a shorter pilot run is repeated with more draws; empirical


def main() -> None:
    job = Job()
    model = gibbsmith.Model.from_file(
        str(job.model_directory / "model.bug"), data=str(job.model_directory / "data.json")
    )

    def time_sampling(draws: int) -> tuple[float, float, Any]:
        """Return the CPU seconds of burn-in and of sampling, and the fit."""
        start, wall_start = get_cpu_seconds(), time.perf_counter()
        fit = model.sample(
            chains=CHAIN_COUNT, cores=1, draws=draws, burn_in=WARMUP_SWEEPS,
            monitor=job.monitor, inits=job.inits or None, seed=job.seed, progress=False,
        )  # fmt: skip
        # `fit.timings` holds elapsed seconds; convert them to CPU seconds.
        cpu_utilisation = (get_cpu_seconds() - start) / (time.perf_counter() - wall_start)
        return (
            cpu_utilisation * fit.timings["burn_in"],
            cpu_utilisation * fit.timings["sampling"],
            fit,
        )

    # The first call compiles the model. All time outside burn-in and sampling counts as set-up.
    warmup, sampling, fit = time_sampling(pilot_draw_count := 500)
    setup = get_cpu_seconds() - warmup - sampling
    if sampling < MIN_PILOT_SECONDS:
        _, sampling, fit = time_sampling(pilot_draw_count := 10_000)
    draws = job.choose_draw_count(
        sampling / pilot_draw_count, sum(fit[name][0, 0].size for name in job.monitor)
    )

    warmup, sampling, fit = time_sampling(draws)
    job.save_arrays(
        {name: fit[name] for name in job.monitor},
        draws=draws, version=getattr(gibbsmith, "__version__", None),
        setup=setup, warmup=warmup, sampling=sampling,
    )  # fmt: skip


if __name__ == "__main__":
    main()
