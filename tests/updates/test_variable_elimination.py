"""Variable elimination sums dependent discrete elements out exactly, and redraws them."""

import numpy as np
import pytest
from invariance import InvarianceChecker
from ratios import RatioChecker
from scipy.special import logsumexp
from small_models import MODELS as SMALL_MODELS

import gibbsmith as gs
from gibbsmith import thresholds
from gibbsmith.conditionals.element_block import ElementBlock
from gibbsmith.elimination.circuit import Circuit
from gibbsmith.planning.planner import SamplingPlan
from gibbsmith.updates.exact.variable_elimination import VariableElimination

JOLLY_SEBER = """phi ~ dbeta(3, 2); p ~ dbeta(2, 3); gamma ~ dbeta(2, 3)
  for (i in 1:M) {
    z[i,1] ~ dbern(gamma)
    for (t in 2:T) {
      q[i,t-1] <- 1 - z[i,t-1]
      z[i,t] ~ dbern(phi * z[i,t-1] + gamma * prod(q[i,1:(t-1)]))
    }
    for (t in 1:T) { y[i,t] ~ dbern(z[i,t] * p) }
  }"""
MODELS = {
    "nested indicators": (
        """omega ~ dbeta(2, 2); psi ~ dbeta(2, 2)
        for (i in 1:3) { w[i] ~ dbern(omega)
          for (j in 1:2) { z[i,j] ~ dbern(w[i] * psi); y[i,j] ~ dbin(z[i,j] * 0.3, 2) } }""",
        dict(y=[[0, 0], [0, 0], [1, 0]]),
    ),
    "an inlined product of states": (JOLLY_SEBER, dict(M=2, T=6, y=[[0] * 6, [0, 0, 1, 0, 0, 0]])),
    "a long product of states": (JOLLY_SEBER, dict(M=1, T=11, y=[[0] * 11])),
    "a recursion of states": (
        """g ~ dbeta(2, 2); r[1] <- 1
        for (t in 1:6) { z[t] ~ dbern(0.2 + g * 0.6 * r[t]); r[t+1] <- r[t] * (1 - z[t])
          y[t] ~ dnorm(z[t], 0.5) }""",
        dict(y=[0, 1, 0.5, -1, 1, 0]),
    ),
    "a count of states": (
        """p ~ dbeta(2, 2); for (t in 1:10) { z[t] ~ dbern(p) }; y ~ dnorm(sum(z), 0.5)""",
        dict(y=4),
    ),
    "labels and counts": (
        """m ~ dnorm(0, 1); for (k in 1:3) { P[k,1:3] ~ ddirch(c(2, 2, 2)) }
        for (i in 1:2) { a[i] ~ dcat(c(1, 2, 1)); b[i] ~ dcat(P[a[i],]); n[i] ~ dbin(0.5, b[i])
          y[i] ~ dnorm(m + n[i] - a[i], 0.5) }""",
        dict(y=[0, -1]),
    ),
    "a second-order chain": (
        """b ~ dnorm(0, 1); for (t in 1:2) { z[t] ~ dbern(0.5) }
        for (t in 3:9) { z[t] ~ dbern(ilogit(b * z[t-1] - z[t-2])) }""",
        dict(z=[None, None, None, 1, None, None, None, None, 0]),
    ),
} | {
    name: SMALL_MODELS[name][:2]
    for name in (
        "two random subscripts in one term",
        "a count truncated by a count",
        "two coupled chains",
    )
}


def get_elimination(plan):
    [update] = [update for update in plan.updates if isinstance(update, VariableElimination)]
    return update


def build_plan(text, data):
    return SamplingPlan(gs.Model.from_bugs(f"model {{ {text} }}", data).graph)


def assert_marginal_is_exact(text, data):
    checker = RatioChecker(text, data)
    plan, states = checker.plan, checker.feasible_states
    update = get_elimination(plan)
    block = ElementBlock.from_blocks(update.blocks)
    sizes = (block.upper - block.lower + 1).astype(int)
    configurations = block.lower + np.indices(sizes).reshape(block.size, -1).T
    expected = [
        logsumexp(checker._evaluate_joint_with(state, block.addresses, configurations))
        for state in states
    ]
    _, actual = checker.evaluate_target(
        update.marginalise_blocks(plan.memory, plan.target).target, states
    )
    assert len(states) > 1
    assert np.ptp(actual - expected) < 1e-9, "wrong marginal"


@pytest.mark.parametrize("name", MODELS)
def test_marginal_equals_sum_over_all_configurations(name):
    assert_marginal_is_exact(*MODELS[name])


def test_random_tie_breaking_preserves_marginal(monkeypatch):
    monkeypatch.setattr(thresholds, "MIN_ROUND_FRACTION", 0.9)
    assert_marginal_is_exact(*MODELS["a long product of states"])


@pytest.mark.parametrize("name", MODELS)
def test_elimination_preserves_posterior(name):
    checker = InvarianceChecker(*MODELS[name])
    for update in get_elimination(checker.plan), *checker.joint_updates:
        checker.check_update(update)


def test_checks_detect_a_dropped_summand(monkeypatch):
    add_sums = Circuit.add_sums
    monkeypatch.setattr(
        Circuit,
        "add_sums",
        lambda self, groups, children, count: add_sums(self, groups[1:], children[1:], count),
    )
    with pytest.raises(AssertionError, match="wrong marginal"):
        assert_marginal_is_exact(*MODELS["labels and counts"])
    checker = InvarianceChecker(*MODELS["labels and counts"])
    with pytest.raises(AssertionError, match="not invariant"):
        checker.check_update(get_elimination(checker.plan))


@pytest.mark.parametrize("occasion_count", [7, 20])
def test_equal_histories_share_one_subcircuit(occasion_count):
    node_counts = []
    for size in 10, 1000:
        y = np.zeros((size, occasion_count))
        y[0, 3] = 1
        update = get_elimination(build_plan(JOLLY_SEBER, dict(M=size, T=occasion_count, y=y)))
        node_counts.append(sum(plate.node_count for plate in update._plates))
    assert max(node_counts) < 25 * occasion_count


def test_densely_coupled_states_are_rejected():
    text = "model { for (j in 1:30) { g[j] ~ dbern(0.5) }; y ~ dnorm(inprod(g, x), 1) }"
    model = gs.Model.from_bugs(text, {"x": np.linspace(0.1, 1, 30), "y": 3})
    plan = SamplingPlan(model.graph)
    [update] = plan.updates
    assert "variable elimination" in [rejection.method for rejection in plan.rejections[update]]


def test_nested_indicators_converge_to_exact_mean():
    y = np.zeros((40, 20))
    y[:14, 0] = y[9:14, 1] = 1
    text = """model { psi ~ dunif(0, 1)
      for (i in 1:40) { z[i] ~ dbern(psi)
        for (j in 1:20) { a[i,j] ~ dbern(z[i] * 0.6); y[i,j] ~ dbern(a[i,j] * 0.1) } } }"""
    model = gs.Model.from_bugs(text, {"y": y})
    assert "variable elimination" in str(model.explain())
    fit = model.sample(seed=1, progress=False)
    grid = (np.arange(4000) + 0.5) / 4000
    density = grid**14 * (1 - grid + grid * 0.94**20) ** 26
    mean = fit.expectation("psi")
    assert fit.converged
    assert mean.value == pytest.approx(grid @ density / density.sum(), abs=5 * mean.mcse)
