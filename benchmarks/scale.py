"""Measure how time and memory scale with data rows, threads and model statements.

    python benchmarks/scale.py [rows] [threads] [statements]

Each measurement runs in a new process. Set-up times are CPU seconds; sampling times are elapsed.
"""

import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

PEERS_DIRECTORY = Path(__file__).parent / "peers"
ROW_COUNTS = (100_000, 1_000_000)
# The values of `make_data.py --scale` that give ROW_COUNTS.
SCALE_FACTORS = {"varying_slopes": (100, 1000), "crossed_logit": (50, 500)}
MONITORS = {"varying_slopes": ["sigma_a", "sigma_b"], "crossed_logit": ["beta", "sigma_u"]}

# One species of an integrated population model, in 25 statements; @ is the species index.
SPECIES_TEMPLATE = """
  mu.phi@ ~ dnorm(0, 0.1); mu.f@ ~ dnorm(0, 0.1); b@ ~ dnorm(0, 0.1)
  p@ ~ dunif(0, 1); psi@ ~ dbeta(1, 1); N@[1] ~ dnorm(4, 1)
  sd.phi@ ~ dunif(0, 3); tau.phi@ <- pow(sd.phi@, -2)
  sd.y@ ~ dunif(0, 5); tau.y@ <- pow(sd.y@, -2)
  for (t in 1:14) {
    eps@[t] ~ dnorm(0, tau.phi@); logit(phi@[t]) <- mu.phi@ + eps@[t]
    log(f@[t]) <- mu.f@ + b@ * rain[t]; lam@[t] <- phi@[t] * (1 + f@[t])
    surv@[t] ~ dbin(phi@[t], 50); young@[t] ~ dpois(30 * f@[t])
    N@[t + 1] ~ dnorm(N@[t] + log(lam@[t]), 100)
  }
  for (t in 1:15) { y@[t] ~ dnorm(N@[t], tau.y@); size@[t] <- exp(N@[t]) }
  for (i in 1:40) { z@[i] ~ dbern(psi@); q@[i] <- z@[i] * p@; seen@[i] ~ dbin(q@[i], 4) }
  occupied@ <- sum(z@[]); mean.phi@ <- ilogit(mu.phi@); growth@ <- mean(lam@[])
"""
JAGS_SCRIPT = """
suppressMessages(library(rjags))
directory <- commandArgs(TRUE)[1]
inits <- setNames(rep(list(rep(1, 40)), 6), paste0("z", 0:5))
data <- jsonlite::fromJSON(file.path(directory, "data.json"))
model <- jags.model(file.path(directory, "model.bug"), data, inits, 4, n.adapt = 0, quiet = TRUE)
cat(sum(proc.time()[c(1, 2, 4, 5)]))
"""


def measure_in_subprocess(directory, *, chains, cores, burn_in, draws, monitor=None):
    """Run `measure_sampling` in a new process, and return its measurements."""
    arguments = json.dumps([str(directory), chains, cores, burn_in, draws, monitor])
    return json.loads(subprocess.check_output([sys.executable, __file__, "--measure", arguments]))


def measure_sampling(directory, chains, cores, burn_in, draws, monitor):
    """Print the set-up time, peak memory and `fit.timings` of the model in `directory` as JSON."""
    import gibbsmith as gs

    model = gs.Model.from_file(Path(directory, "model.bug"), data=Path(directory, "data.json"))
    options = {"chains": chains, "cores": cores, "monitor": monitor}
    model.sample(draws=1, burn_in=0, seed=1, progress=False, **options)
    setup_seconds = time.process_time()
    fit = model.sample(draws=draws, burn_in=burn_in, seed=1, progress=False, **options)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(json.dumps({"setup": setup_seconds, "peak_mb": peak_mb, **fit.timings}))


def simulate_model_data(directory, name, scale):
    """Write the model `name` with data of size factor `scale`, and return its directory."""
    output_directory = Path(directory, str(scale))
    options = ["--out", output_directory, "--scale", str(scale), "--models", name]
    subprocess.run([sys.executable, PEERS_DIRECTORY / "make_data.py", *options], check=True)
    return output_directory / name


def benchmark_rows(directory):
    draw_count = 50
    print("| Model | Rows | Set-up, s | Sweep, ms | Peak, MB |\n|---|--:|--:|--:|--:|")
    for name, scales in SCALE_FACTORS.items():
        for row_count, scale in zip(ROW_COUNTS, scales, strict=True):
            model_directory = simulate_model_data(directory, name, scale)
            result = measure_in_subprocess(
                model_directory,
                chains=1,
                cores=1,
                burn_in=300,
                draws=draw_count,
                monitor=MONITORS[name],
            )
            sweep_ms = 1000 * result["sampling"] / draw_count
            print(
                f"| {name} | {row_count:,} | {result['setup']:.2f} | {sweep_ms:.2f} "
                f"| {result['peak_mb']} |"
            )


def benchmark_threads(directory):
    model_directory = simulate_model_data(directory, "crossed_logit", 1)
    options = {"chains": 4, "burn_in": 1000, "draws": 20_000}
    serial_seconds, parallel_seconds = (
        measure_in_subprocess(model_directory, cores=cores, **options)["sampling"]
        for cores in (1, 2)
    )
    print(
        f"Four chains: {serial_seconds:.2f} s on one core, {parallel_seconds:.2f} s on two, "
        f"ratio {parallel_seconds / serial_seconds:.2f}."
    )


def benchmark_statements(directory):
    import numpy as np

    rng = np.random.default_rng(1)
    data = {"rain": rng.normal(size=14)}
    for species in range(6):
        data[f"surv{species}"], data[f"young{species}"] = (
            rng.binomial(50, 0.55, 14),
            rng.poisson(25, 14),
        )
        data[f"y{species}"] = rng.normal(4, 0.2, 15)
        data[f"seen{species}"] = rng.binomial(4, 0.5, 40) * rng.binomial(1, 0.6, 40)
    model_body = "".join(SPECIES_TEMPLATE.replace("@", str(species)) for species in range(6))
    Path(directory, "model.bug").write_text(f"model {{{model_body}}}")
    Path(directory, "data.json").write_text(
        json.dumps({name: values.tolist() for name, values in data.items()})
    )
    setup_seconds = min(
        measure_in_subprocess(directory, chains=4, cores=1, burn_in=0, draws=1)["setup"]
        for _ in range(3)
    )
    print(f"150 statements, from a cold start to four initialised chains: {setup_seconds:.2f} s.")
    if shutil.which("Rscript"):
        Path(directory, "run.R").write_text(JAGS_SCRIPT)
        command = ["Rscript", Path(directory, "run.R"), directory]
        print(f"rjags: {min(float(subprocess.check_output(command)) for _ in range(3)):.2f} s.")


JOBS = {"rows": benchmark_rows, "threads": benchmark_threads, "statements": benchmark_statements}

if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure_sampling(*json.loads(sys.argv[2]))
    else:
        for job in sys.argv[1:] or JOBS:
            with tempfile.TemporaryDirectory() as directory:
                JOBS[job](directory)
