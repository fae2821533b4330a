"""Write the format 1 fixtures to the working directory: NAME.nc and its expected values NAME.json.

The committed files were written by the release at commit 6360626. Never regenerate them with a
later version: they represent files that users already have.
"""

import hashlib
import json
from pathlib import Path

import numpy as np

import gibbsmith as gs

BUGS_TEXT = """model {
  for (i in 1:n) { y[i] ~ dnorm(mu, tau) }
  mu ~ dnorm(0, 0.01)
  tau ~ dgamma(2, 1)
  sigma <- 1 / sqrt(tau)
}
"""
BUGS_DATA = {"n": 5, "y": [1.2, 0.4, np.nan, 2.1, -0.3]}
SETTINGS = dict(chains=2, seed=1, progress=False)
PREDICTIVE_DRAW_COUNT = 3  # per chain


def describe_exactly(values):
    """Return the shape and a hash of `values`, which identify the array bit for bit."""
    content = np.where(np.isnan(values), np.nan, values).astype("<f8").tobytes()
    return f"{np.shape(values)} {hashlib.sha256(content).hexdigest()[:16]}"


def describe_stored_values(fit, has_model):
    """Return, as JSON values, everything that loading must restore exactly."""
    description = {
        "run": [fit.chains, fit.draws, fit.burn_in, fit.thin, fit.seed, fit.interrupted],
        "status": fit.record.status,
        "settings": fit.settings._asdict(),
        "timings": fit.timings,
        "draws": {name: describe_exactly(fit[name]) for name in fit.variables},
        "burn_in": {
            name: [describe_exactly(array) for array in fit.burn_in_trace(name)]
            for name in fit.variables
        },
        "converged": fit.converged,
        "problems": [[problem.element, problem.cause] for problem in fit.verdict.problems],
    }
    if has_model:
        model = fit.model
        description |= {
            "text": model.text,
            "data": {name: describe_exactly(values) for name, values in model.data.items()},
            "observed": sorted(model.observed),
            "labels": model.labels,
            "dims": model.dims,
            "inits": [
                {name: describe_exactly(values) for name, values in chain_inits.items()}
                for chain_inits in fit.record.inits
            ],
        }
    return json.loads(json.dumps(description))


def compute_summary_rows(fit):
    """Return the statistics of about 10 evenly spaced elements, and of the last."""
    summary = fit.summary()
    names = list(summary)
    return {name: summary[name] for name in names[:: max(1, len(names) // 10)] + names[-1:]}


def compute_predictive_draws(fit):
    """Return the first seeded predictive draws of each observed variable."""
    return {
        name: values[:, :PREDICTIVE_DRAW_COUNT].tolist()
        for name, values in fit.posterior_predictive(seed=2).items()
    }


def write_fixture(name, fit, has_model=True):
    fit.save(f"{name}.nc")
    expected = {
        "has_model": has_model,
        "stored": describe_stored_values(fit, has_model),
        "summary": compute_summary_rows(fit),
        "predictive": compute_predictive_draws(fit) if has_model and fit.draws else {},
    }
    Path(f"{name}.json").write_text(json.dumps(expected, indent=1) + "\n", encoding="utf-8")


def main():
    bugs_model = gs.Model.from_bugs(BUGS_TEXT, data=BUGS_DATA)
    fit = bugs_model.sample(draws=300, burn_in=50, thin=2, target_ess=100, **SETTINGS)
    write_fixture("bugs_model", fit)

    inits = [{"mu": -5, "tau": 1}, {"mu": 5}]
    fit = bugs_model.sample(
        draws=20,
        burn_in=10,
        inits=inits,
        monitor=["mu", "tau", "y", "sigma"],
        scan="random",
        **SETTINGS,
    )
    write_fixture("inits", fit)

    fit = bugs_model.sample(burn_in=20, target_ess=100_000, time_limit=1e-6, **SETTINGS)
    write_fixture("unfinished_run", fit)

    with gs.Model(coords={"city": ["Zürich", "Łódź"]}) as python_model:
        weights = gs.Dirichlet("weights", concentration=[1, 1], dims="city")
        centre = gs.Normal("centre", mean=[-3, 3], sd=1, dims="city")
        component = gs.Categorical("component", p=weights, size=3)
        gs.Normal("y", mean=centre[component], sd=2, observed=[-2.5, 0.1, 3.2])
        gs.Categorical("origin", p=weights, observed=[0, 1, 1, 0])
    write_fixture("python_model", python_model.sample(draws=20, burn_in=10, **SETTINGS))

    conditionals = {
        "draw": lambda state, rng: rng.normal(),  # collides with a dimension name
        "counts": lambda state, rng: rng.poisson(2, size=(2, 2)),
    }
    fit = gs.gibbs(conditionals, draws=20, burn_in=10, **SETTINGS)
    write_fixture("hand_written", fit, has_model=False)

    with gs.Model() as large_model:
        mean = gs.Normal("mean", mean=0, sd=1)
        gs.Normal("y", mean=mean, sd=1, observed=[0.5, 1.5])
        gs.Normal("x", mean=0, sd=1, size=300)
    fit = large_model.sample(
        burn_in=0, target_ess=10, time_limit=1e-6, memory_gb=0.00167, **SETTINGS
    )
    write_fixture("large_variable", fit)


if __name__ == "__main__":
    main()
