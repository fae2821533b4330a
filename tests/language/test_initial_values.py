"""Automatic initialisation of tightly constrained models, and user-supplied initial values."""

import subprocess
import sys

import numpy as np
import pytest
from evaluation import build_model

import gibbsmith as gs
from gibbsmith.native.jit import compile_kernels
from gibbsmith.planning.planner import SamplingPlan
from gibbsmith.predictive import simulation
from gibbsmith.sampling.initialisation.initialiser import Initialiser

NA = np.nan
rng = np.random.default_rng(1)
YEARS, LIFE = np.arange(15), rng.geometric(0.1, (150, 1))
IS_SEEN = (YEARS < LIFE) & (rng.random((150, 15)) < 0.2)
COUNTS, X = rng.poisson(300, (150, 15)), rng.normal(size=150)
RATES = "s ~ dunif(0, 1) p ~ dunif(0, 1) "

CONSTRAINED_MODELS = {
    "only adults are seen": (
        """for (a in 1:4) { for (b in 1:5) {
          P[a, b] <- s * equals(b, min(a + 1, 4)) + (1 - s) * equals(b, 5)
        } }
        P[5, 1:5] <- c(0, 0, 0, 0, 1)
        for (i in 1:150) { z[i, 1] <- 1 for (t in 2:15) {
          z[i, t] ~ dcat(P[z[i, t - 1], ])
          y[i, t] ~ dbern(p * equals(z[i, t], 4))
        } }""",
        dict(y=IS_SEEN & (YEARS > 2)),
    ),
    "dead recoveries": (
        """for (i in 1:150) { z[i, 1] <- 1 for (t in 2:15) {
          z[i, t] ~ dbern(s * z[i, t - 1])
          y[i, t] ~ dbern(p * (z[i, t - 1] - z[i, t]))
        } }""",
        dict(y=(YEARS == LIFE) & (X[:, None] > 0)),
    ),
    "cohorts that only shrink": (
        """for (i in 1:150) {
          N[i, 1] ~ dpois(100 * s)
          for (t in 2:15) { N[i, t] ~ dbin(s, N[i, t - 1]) y[i, t] ~ dbin(p, N[i, t]) }
        }""",
        dict(y=COUNTS),
    ),
    "depletion": (
        """for (i in 1:150) {
          N[i, 1] ~ dpois(100 * s)
          for (t in 1:15) { y[i, t] ~ dbin(p, N[i, t]) N[i, t + 1] <- N[i, t] - y[i, t] }
        }""",
        dict(y=COUNTS),
    ),
    "many cut points": (
        """for (i in 1:150) { y[i] ~ dordered.logit(s * x[i], cut) }
        for (k in 1:14) { cut[k] ~ dnorm(0, 0.01) }""",
        dict(y=1 + COUNTS[:, 0] % 15, x=X),
    ),
    "latent scores between sorted cut points": (
        """for (i in 1:150) { z[i] ~ dnorm(s, 1) y[i] ~ dinterval(z[i], sort(cut)) }
        for (k in 1:4) { cut[k] ~ dnorm(0, 0.01) }""",
        dict(y=COUNTS[:, 0] % 5),
    ),
    "a range far from its priors": (
        "for (i in 1:150) { y[i] ~ dunif(a, b) } a ~ dnorm(0, 1.0E-8) b ~ dnorm(0, 1.0E-8)",
        dict(y=5000 + X),
    ),
}


def generate_initial_values(model, inits=None, seed=1):
    graph = model.graph
    initialiser = Initialiser(SamplingPlan(graph))
    initialiser.kernels = compile_kernels([], initialiser.builders)
    state = initialiser.generate_state(np.random.default_rng(seed), inits)
    state = np.where(graph.free_mask[:-1], state, graph.state)
    return {name: state[graph.variables[name].span][None] for name in graph.parameter_names}


@pytest.mark.parametrize("name", CONSTRAINED_MODELS)
def test_constrained_model_initialises_with_finite_density(name):
    text, data = CONSTRAINED_MODELS[name]
    model = build_model(RATES + "coin ~ dbern(s * p) " + text, coin=1, **data)
    assert np.isfinite(simulation.evaluate_log_joint(model.graph, generate_initial_values(model)))


OCCUPANCY = RATES + "for (i in 1:3) { z[i] ~ dbern(s) y[i] ~ dbern(z[i] * p) } odds <- s / (1 - s)"


def test_initialiser_keeps_user_values_and_randomises_others():
    model = build_model(OCCUPANCY, y=[1, 0, 0])
    first, second = (
        generate_initial_values(model, {"p": 0.01, "z": [NA, 0, 1]}, seed) for seed in (1, 2)
    )
    assert first["p"] == second["p"] == 0.01
    assert first["z"].tolist() == [[1, 0, 1]]
    assert first["s"] != second["s"]


@pytest.mark.parametrize(
    ("inits", "pattern"),
    [
        ({"z": [0, 0, 0]}, r"z\[1\] = 0 is impossible: .* need it to be 1"),
        ({"z": [1, 0.5, 0]}, "a whole number, at least 0 and at most 1"),
        ({"p": 2}, "above 0 and below 1"),
        ({"z": [1, 1]}, "have size 2, but z has size 3"),
        ({"odds": 1}, "line 2: odds is computed"),
        ({"y": [0, 0, 0]}, r"y\[1\] is data"),
    ],
)
def test_invalid_initial_value_raises_data_error(inits, pattern):
    with pytest.raises(gs.DataError, match=pattern):
        build_model(OCCUPANCY, y=[1, 0, 0]).sample(inits=inits, draws=4, progress=False)


def test_unknown_initial_value_name_prints_one_note(capsys):
    build_model(OCCUPANCY, y=[1, 0, 0]).sample(inits={"P": 0.5}, draws=4, cores=1, progress=False)
    assert capsys.readouterr().err.count("no stochastic P to start. Did you mean p?") == 1


def test_common_distributions_initialise_without_importing_scipy():
    text = """model {
      s ~ dt(0, 1, 1) T(0, ) m ~ dnorm(0, 1) T(-1, 2) p ~ dbeta(2, 3) r ~ dgamma(2, 1)
      y[1] ~ dnorm(m, 1 / s^2) y[2] ~ dbin(p, 9) y[3] ~ dpois(r) y[4] ~ dnegbin(p, 2)
    }"""
    script = f"""import sys, gibbsmith as gs
gs.Model.from_bugs({text!r}, data=dict(y=[1, 2, 3, 4])).sample(draws=4, progress=False)
sys.exit("scipy" in sys.modules)"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
