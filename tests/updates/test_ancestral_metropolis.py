"""An indicator moves together with its latent children."""

import numpy as np
import pytest
from invariance import InvarianceChecker
from scipy import stats

import gibbsmith as gs
from gibbsmith.algebra.expression import ZERO
from gibbsmith.distributions.continuous import NORMAL
from gibbsmith.updates.mcmc.ancestral_metropolis import AncestralMetropolis

MODELS = {
    "spikes and slabs that share a likelihood": (
        """for (j in 1:3) { z[j] ~ dbern(0.4); b[j] ~ dnorm(0, ifelse(z[j], 1, 100)) }
        for (j in 1:2) { y[j] ~ dnorm(b[j] + b[j+1], 1) }""",
        dict(y=[1, -0.5]),
    ),
    "zero-inflated counts": (
        """psi ~ dbeta(2, 2)
        for (i in 1:3) { z[i] ~ dbern(psi); n[i] ~ dpois(z[i] * 3 + 0.5 * x[i])
          y[i] ~ dbin(0.3, n[i]) }""",
        dict(y=[0, 0, 2], x=[0, 1, 1]),
    ),
    "a label with children in two plates": (
        """for (k in 1:2) { z[k] ~ dcat(c(1, 2, 1)); a[k] ~ dt(m[z[k]], 1, 5) }
        for (i in 1:3) { b[i] ~ dnorm(0, z[g[i]]); y[i] ~ dnorm(a[g[i]] + b[i], 0.3) }""",
        dict(y=[1, 0, 2], g=[2, 1, 2], m=[-1, 0, 2]),
    ),
}


def check_ancestral_move(name):
    checker = InvarianceChecker(*MODELS[name])
    [update] = [x for x in checker.plan.updates if isinstance(x, AncestralMetropolis)]
    checker.check_update(update)


@pytest.mark.parametrize("name", MODELS)
def test_move_preserves_posterior(name):
    check_ancestral_move(name)


def test_invariance_check_detects_missing_proposal_density(monkeypatch):
    emit_code = AncestralMetropolis.emit_code

    def emit_faulty_code(self, builder):
        monkeypatch.setattr(NORMAL, "log_density_formula", lambda *_: ZERO)
        emit_code(self, builder)

    monkeypatch.setattr(AncestralMetropolis, "emit_code", emit_faulty_code)
    with pytest.raises(AssertionError, match="not invariant"):
        check_ancestral_move("spikes and slabs that share a likelihood")


def assert_converges_to_mean(text, data, name, expected):
    fit = gs.Model.from_bugs(f"model {{ {text} }}", data).sample(seed=1, progress=False)
    mean = fit.expectation(name)
    assert fit.converged
    assert mean.value == pytest.approx(expected, abs=5 * mean.mcse + 1e-3)


@pytest.mark.parametrize("y", [3, 6])
def test_spike_and_slab_converges_to_exact_inclusion_probability(y):
    odds = 0.1 * stats.norm.pdf(y, 0, 101**0.5) / (0.9 * stats.norm.pdf(y))
    text = "z ~ dbern(0.1); b ~ dnorm(0, ifelse(z, 0.01, 1e6)); y ~ dnorm(b, 1)"
    assert_converges_to_mean(text, {"y": y}, "z", odds / (1 + odds))


def test_zero_inflated_counts_converge_to_exact_mean():
    text = """psi ~ dunif(0, 1)
      for (i in 1:30) { z[i] ~ dbern(psi); n[i] ~ dpois(z[i] * 20); y[i] ~ dbin(0.05, n[i]) }"""
    grid = (np.arange(4000) + 0.5) / 4000
    density = grid**10 * (1 - grid + grid / np.e) ** 20
    y = [0] * 20 + [1, 2, 1, 1, 3, 1, 1, 2, 1, 1]
    assert_converges_to_mean(text, {"y": y}, "psi", grid @ density / density.sum())
