"""Compare the twelve benchmark models, built in Python, with their BUGS versions.

    python benchmarks/python_models.py MODELS_DIRECTORY [NAME...]

Each NAME is a subdirectory with model.bug, data.json and reference.json. A model passes if its
posterior means match the reference and its ESS per second is close to that of the BUGS version.
"""

import argparse
import json
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import gibbsmith as gs

MAX_Z_SCORE = 4.5  # error of a mean, in Monte Carlo standard errors; two-sided p = 7e-6
MIN_SPEED_RATIO = 0.8  # ESS per second, Python model over BUGS model; allows for timing noise
BURN_IN_SWEEPS = 1000


def define_batting(data):
    mu = gs.Beta("mu", a=1, b=1)
    kappa = gs.Gamma("kappa", shape=1, rate=0.005)
    p = gs.Beta("p", mean=mu, concentration=kappa, size=data.N)
    gs.Binomial("hits", n=data.at_bats, p=p, observed=data.hits)


def define_crossed_logit(data):
    beta = gs.Normal("beta", mean=0, sd=10, size=3)
    u = gs.Normal("u", mean=0, sd=gs.Uniform("sigma_u", lower=0, upper=10), size=data.n_subjects)
    v = gs.Normal("v", mean=0, sd=gs.Uniform("sigma_v", lower=0, upper=10), size=data.n_items)
    eta = beta[0] + beta[1] * data.x1 + beta[2] * data.x2 + u[data.subject - 1] + v[data.item - 1]
    gs.Bernoulli("y", logit_p=eta, observed=data.y)


def define_eight_schools(data):
    mu = gs.Normal("mu", mean=0, sd=5)
    theta = gs.Normal("theta", mean=mu, sd=gs.HalfCauchy("tau", scale=5), size=data.J)
    gs.Normal("y", mean=theta, sd=data.sigma, observed=data.y)


def define_league(data):
    beta = gs.Gamma("beta", shape=0.1, rate=0.1)
    theta = gs.Gamma("theta", shape=data.alpha, rate=beta, size=data.n_teams)
    gs.Poisson("goals", rate=theta[:, None], observed=data.goals)


def define_vague_precision(name, sd_name):
    tau = gs.Gamma(name, shape=0.01, rate=0.01)
    gs.Deterministic(sd_name, 1 / gs.math.sqrt(tau))
    return tau


def define_local_level(data):
    x = gs.Array("x", size=data.N)
    x[0] = gs.Normal(mean=0, sd=10)
    x[1:] = gs.Normal(mean=x[:-1], precision=define_vague_precision("tau_x", "sigma_x"))
    gs.Normal("y", mean=x, precision=define_vague_precision("tau_y", "sigma_y"), observed=data.y)


def define_mixture(data):
    mu = gs.Normal("mu", mean=data.m0, sd=2)
    tau = gs.Gamma("tau", shape=1, rate=1, size=data.K)
    gs.Deterministic("sigma", 1 / gs.math.sqrt(tau))
    z = gs.Categorical("z", p=gs.Dirichlet("w", concentration=data.alpha), size=data.N)
    gs.Normal("y", mean=mu[z], precision=tau[z], observed=data.y)


def define_normal_cauchy(data):
    theta = gs.Cauchy("theta", location=110, scale=120**0.5)
    gs.Normal("y", mean=theta, variance=90, observed=data.y)


def define_normal_means(data):
    mu = gs.Normal("mu", mean=0, sd=100)
    theta = gs.Normal("theta", mean=mu, sd=gs.Uniform("tau", lower=0, upper=100), size=data.D)
    gs.Normal("x", mean=theta, sd=1, observed=data.x)


def define_occupancy(data):
    alpha = gs.Normal("alpha", mean=0, variance=10, size=2)
    beta = gs.Normal("beta", mean=0, variance=10, size=2)
    z = gs.Bernoulli("z", logit_p=beta[0] + beta[1] * data.forest)
    p = gs.math.invlogit(alpha[0] + alpha[1] * data.wind)
    gs.Bernoulli("y", p=z[:, None] * p, observed=data.y)


def define_poisson_glmm(data):
    beta = gs.Normal("beta", mean=0, sd=10, size=3)
    b = gs.Normal(
        "b", mean=0, precision=define_vague_precision("tau_b", "sigma_b"), size=data.n_subjects
    )
    e = gs.Normal(
        "e", mean=0, precision=define_vague_precision("tau_e", "sigma_e"), size=data.y.shape
    )
    eta = (beta[0] + beta[1] * data.treated)[:, None] + beta[2] * data.time + b[:, None] + e
    gs.Poisson("y", rate=gs.math.exp(eta), observed=data.y)


def define_ridge_regression(data):
    alpha = gs.Normal("alpha", mean=0, sd=100)
    beta = gs.Normal(
        "beta", mean=0, precision=define_vague_precision("tau_beta", "sigma_beta"), size=data.P
    )
    gs.Normal(
        "y",
        mean=alpha + data.X @ beta,
        precision=define_vague_precision("tau", "sigma"),
        observed=data.y,
    )


def define_varying_slopes(data):
    def define_group_effects(name):
        mean = gs.Normal(f"mu_{name}", mean=0, sd=100)
        sd = gs.Uniform(f"sigma_{name}", lower=0, upper=100)
        return gs.Normal(name, mean=mean, sd=sd, size=data.J)[data.group - 1]

    sigma_y = gs.Uniform("sigma_y", lower=0, upper=100)
    gs.Normal(
        "y",
        mean=define_group_effects("a") + define_group_effects("b") * data.x,
        sd=sigma_y,
        observed=data.y,
    )


MODEL_DEFINITIONS = {
    "batting": define_batting,
    "crossed_logit": define_crossed_logit,
    "eight_schools": define_eight_schools,
    "league": define_league,
    "local_level": define_local_level,
    "mixture": define_mixture,
    "normal_cauchy": define_normal_cauchy,
    "normal_means": define_normal_means,
    "occupancy": define_occupancy,
    "poisson_glmm": define_poisson_glmm,
    "ridge_regression": define_ridge_regression,
    "varying_slopes": define_varying_slopes,
}


def build_python_model(model_directory):
    data = json.loads((model_directory / "data.json").read_text())
    arrays = {
        name: np.array(value) if isinstance(value, list) else value for name, value in data.items()
    }
    with gs.Model() as model:
        MODEL_DEFINITIONS[model_directory.name](SimpleNamespace(**arrays))
    return model


def build_bugs_model(model_directory):
    return gs.Model.from_file(model_directory / "model.bug", data=model_directory / "data.json")


def time_sampling(build_model, model_directory, reference, draw_count, seed):
    """Return the CPU seconds to read, compile and sample a model on one core, and the fit."""
    start = time.process_time()
    options = {key: reference.get(key) for key in ("monitor", "inits")}
    fit = build_model(model_directory).sample(
        **options, draws=draw_count, burn_in=BURN_IN_SWEEPS, cores=1, seed=seed, progress=False
    )
    return time.process_time() - start, fit


def compute_max_z_score(summary, reference):
    """Return the largest error of a posterior mean, in combined Monte Carlo standard errors."""
    return max(
        abs(summary[name]["mean"] - row["mean"]) / np.hypot(summary[name]["mcse"], row["mcse"])
        for name, row in reference["posterior"].items()
    )


def compare_front_ends(model_directory, draw_count, repeat_count):
    """Print one table row, and return whether the Python model meets both thresholds."""
    reference = json.loads((model_directory / "reference.json").read_text())
    builders = [build_python_model, build_bugs_model]
    seconds, ess = np.zeros((2, repeat_count, len(builders)))
    max_z_score = 0
    for seed in range(repeat_count):
        for index, build_model in enumerate(builders):
            seconds[seed, index], fit = time_sampling(
                build_model, model_directory, reference, draw_count, seed
            )
            summary = fit.summary()
            ess[seed, index] = min(summary[name]["ess_bulk"] for name in reference["posterior"])
            if build_model is build_python_model:
                max_z_score = max(max_z_score, compute_max_z_score(summary, reference))
    median_seconds = np.median(seconds, axis=0)
    python_rate, bugs_rate = ess.mean(axis=0) / median_seconds
    speed_ratio = python_rate / bugs_rate
    has_passed = max_z_score < MAX_Z_SCORE and speed_ratio > MIN_SPEED_RATIO
    print(
        f"{model_directory.name:18}{median_seconds[0]:10.3f}{median_seconds[1]:10.3f}"
        f"{speed_ratio:13.2f}{max_z_score:9.1f}  {'ok' if has_passed else 'FAILED'}",
        flush=True,
    )
    return has_passed


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models_directory", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--draws", type=int, default=5000)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    print(f"{'model':18}{'Python s':>10}{'BUGS s':>10}{'ESS/s ratio':>13}{'max |z|':>9}")
    results = [
        compare_front_ends(options.models_directory / name, options.draws, options.repeats)
        for name in MODEL_DEFINITIONS
        if name in options.names or not options.names
    ]
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
