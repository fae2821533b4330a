"""No update loses the mass that rounds to 0, 1 or infinity.

In the invariance tests, the likelihood is flat or conjugate, so exact posterior draws are known on
the log scale. The reference evaluator cannot represent them.
"""

import numpy as np
import pytest
from scipy import special, stats

import gibbsmith as gs
from gibbsmith.algebra.expression import ZERO
from gibbsmith.algebra.interval import MAX_BELOW_ONE, MIN_POSITIVE
from gibbsmith.conditionals.prior_parameters import find_stale_nodes
from gibbsmith.native.jit import compile_kernels
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.native.tail_table import TailTable
from gibbsmith.planning.joint_update import build_joint_updates
from gibbsmith.planning.marginalisation import marginalise_censored_blocks
from gibbsmith.planning.planner import SamplingPlan
from gibbsmith.transforms.adaptation_window import AdaptationWindow
from gibbsmith.transforms.interval import ExtendedTransform
from gibbsmith.updates.exact import dirichlet, extended_draws, truncated

STATE_COUNT, REPEAT_COUNT, TUNING_DRAW_COUNT = 3000, 3, 50
MAX_Z_SCORE = 4.9  # a false-positive rate of 1e-6 per statistic
FLAT_LIKELIHOOD = "y ~ dnorm(1 / (1 + v[1] + v[2]), 1e-12)"
GAMMA_PRIOR = "for (i in 1:2) { v[i] ~ dgamma(0.002, 1) }; "
BETA_PRIOR = "for (i in 1:2) { v[i] ~ dbeta(0.002, 0.003) }; "
DIRICHLET_PRIOR = "v ~ ddirch(c(0.002, 0.003)); "
# Each gives the model, and the class of its base update or of its joint update.
INVARIANCE_CASES = {
    "conjugate gamma": (
        "for (i in 1:2) { v[i] ~ dgamma(0.002, 1); y[i] ~ dpois(v[i] * 1e-9) }",
        "ConjugateUpdate",
    ),
    "conjugate beta": (
        "for (i in 1:2) { v[i] ~ dbeta(0.002, 0.003); y[i] ~ dbin(v[i], 0) }",
        "ConjugateUpdate",
    ),
    "conjugate Dirichlet": (DIRICHLET_PRIOR + "y ~ dbin(v[1], 0)", "DirichletUpdate"),
    "censored gamma": (
        "for (i in 1:2) { v[i] ~ dgamma(0.002, 1); y[i] ~ dinterval(v[i], 100) }",
        "CensoredUpdate",
    ),
    "scalar slice": (BETA_PRIOR + FLAT_LIKELIHOOD, "SliceSampler"),
    "batched slice": (
        "for (i in 1:2) { v[i] ~ dbeta(0.002, 0.003); y[i] ~ dnorm(v[i], 1e-12) }",
        "SliceSampler",
    ),
    "simplex slice": (DIRICHLET_PRIOR + FLAT_LIKELIHOOD, "ReparameterisedUpdate"),
    "gamma HMC": (GAMMA_PRIOR + FLAT_LIKELIHOOD, "HamiltonianMonteCarlo"),
    "beta HMC": (BETA_PRIOR + FLAT_LIKELIHOOD, "HamiltonianMonteCarlo"),
    "elliptical slice": (BETA_PRIOR + "y ~ dnorm(step(v[1] - v[2]), 1e-12)", "EllipticalSlice"),
}


def build_model(text, data):
    return gs.Model.from_bugs(f"model {{ {text} }}", data)


def draw_prior_links(text, rng):
    """Return prior draws of the logit of a beta v, or else of its log; shape (STATE_COUNT, 2)."""

    def draw_log_gamma(shapes):
        size = (STATE_COUNT, 2)
        return np.log(rng.gamma(np.add(shapes, 1), size=size)) - rng.exponential(size=size) / shapes

    if "dbeta" in text:
        return draw_log_gamma(0.002) - draw_log_gamma(0.003)
    if "dgamma" in text:
        return draw_log_gamma(0.002)
    return special.log_softmax(draw_log_gamma([0.002, 0.003]), axis=1)


def check_invariance(case):
    """Apply the update of `case` to exact draws, and compare their logs or logits."""
    text, class_name = INVARIANCE_CASES[case]
    plan = SamplingPlan(build_model(text, {"y": [0, 0] if "y[i]" in text else 0}).graph)
    updates = plan.updates + list(build_joint_updates(plan))
    stale_mask = find_stale_nodes(plan.graph, plan.target)
    marginalisations = marginalise_censored_blocks(
        plan.graph, plan.target, plan.memory.tails, plan.blocks, stale_mask
    )
    updates += [x.conditional_update for x in marginalisations]
    update = next(x for x in updates if type(x).__name__ == class_name)
    builder, rng = KernelBuilder(plan.memory), np.random.default_rng(0)
    update.emit_code(builder)
    [kernel], memory = compile_kernels([builder]), plan.memory.create_vector()
    addresses = plan.blocks[0].addresses
    excess_addresses = plan.memory.tails.excess_addresses[:2]
    is_beta = "dbeta" in text
    compute_link = special.logit if is_beta else np.log

    before = draw_prior_links(text, rng)
    values = special.expit(before).clip(max=MAX_BELOW_ONE) if is_beta else np.exp(before)
    values = values.clip(min=MIN_POSITIVE)
    update.tune_parameters(memory, AdaptationWindow(addresses, values[:TUNING_DRAW_COUNT]), kernel)
    update.stop_tuning(memory)
    after = np.empty_like(before)
    for row, excess in enumerate(before - compute_link(values)):
        memory[addresses], memory[excess_addresses] = values[row], excess
        for _ in range(REPEAT_COUNT):
            kernel(memory, rng)
        x = memory[addresses]
        is_at_end = (x <= MIN_POSITIVE) | (is_beta & (x > 0.5))
        after[row] = compute_link(x) + np.where(is_at_end, memory[excess_addresses], 0)

    is_beyond_bound = before < np.log(MIN_POSITIVE)
    assert (np.abs(after - before)[is_beyond_bound] > 1).mean() > 0.2, "rounded values are stuck"
    pooled = np.vstack([before, after]).round(9)
    scores = special.ndtri(stats.rankdata(pooled, axis=0) / (len(pooled) + 1))
    old, new = np.split(np.hstack([scores, scores**2]), 2)
    z_scores = (new - old).sum(axis=0) / np.sqrt(((new - old) ** 2).sum(axis=0))
    assert np.abs(z_scores).max() < MAX_Z_SCORE, "not invariant"


@pytest.mark.parametrize("case", INVARIANCE_CASES)
def test_update_preserves_mass_beyond_bounds(case):
    check_invariance(case)


@pytest.mark.parametrize("case", ["batched slice", "elliptical slice", "gamma HMC"])
def test_invariance_check_detects_wrong_jacobian(case, monkeypatch):
    original = ExtendedTransform.log_det_jacobian
    monkeypatch.setattr(
        ExtendedTransform, "log_det_jacobian", lambda self, u: original(self, u) + 0.05 * u
    )
    with pytest.raises(AssertionError, match="not invariant"):
        check_invariance(case)


def test_invariance_check_detects_ignored_excess(monkeypatch):
    monkeypatch.setattr(TailTable, "_find_log_correction", lambda self, product: ZERO)
    with pytest.raises(AssertionError):
        check_invariance("simplex slice")


def test_invariance_check_detects_wrong_conjugate_tail(monkeypatch):
    original = extended_draws._draw_log_gamma
    monkeypatch.setattr(extended_draws, "_draw_log_gamma", lambda shape: original(1.3 * shape))
    with pytest.raises(AssertionError, match="not invariant"):
        check_invariance("conjugate gamma")


def test_invariance_check_detects_wrong_dirichlet_tail(monkeypatch):
    original = dirichlet.draw_excess_at_zero
    monkeypatch.setattr(dirichlet, "draw_excess_at_zero", lambda index: original(10 * index))
    with pytest.raises(AssertionError, match="not invariant"):
        check_invariance("conjugate Dirichlet")


def test_invariance_check_detects_wrong_censored_tail(monkeypatch):
    original = truncated._compute_tail_index
    monkeypatch.setattr(truncated, "_compute_tail_index", lambda block: 2 * original(block))
    with pytest.raises(AssertionError, match="not invariant"):
        check_invariance("censored gamma")


FLAT_LOG_MODEL = "; y ~ dnorm(1 / (1 + v), 1e-9); q <- log(v)"
GAMMA_LOG_MEAN = special.digamma(0.001)
SHAPE_PRIOR = "q ~ dgamma(2, 1000); "
# Each gives the model, the datum y, and the exact posterior mean of q.
MEAN_CASES = {
    "beta near one": ("q ~ dbeta(0.01, 0.01); y ~ dnorm(q, 1)", 0.5, 0.5),
    "monitored logit": (
        "v ~ dbeta(0.01, 0.02); y ~ dnorm(v, 1); q <- logit(v)",
        0.5,
        special.digamma(0.01) - special.digamma(0.02),
    ),
    "truncated gamma": (
        "v ~ dgamma(0.001, 1) T(, 1e-3); y ~ dpois(v); q <- log(v)",
        0,
        np.log(1e-3) - 1000,
    ),
    "censored gamma": (
        """v ~ dgamma(0.001, 1); y ~ dinterval(v, u); q <- log(v)
        a ~ dlogis(50, 1); u ~ dlogis(a, 20)""",
        0,
        GAMMA_LOG_MEAN,
    ),
    "wide log-normal": ("v ~ dlnorm(0, 1e-6); y ~ dnorm(1 / (1 + v), 1); q <- log(v)^2", 0.5, 1e6),
    "Pareto beyond overflow": ("v ~ dpar(0.001, 1); y ~ dnorm(1 / v, 1e-9); q <- log(v)", 0, 1000),
    "F beyond overflow": (
        "v ~ df(3, 0.002)" + FLAT_LOG_MODEL,
        0,
        special.digamma(1.5) - GAMMA_LOG_MEAN + np.log(0.002 / 3),
    ),
    "half-t beyond overflow": (
        "v ~ dt(0, 1, 0.002) T(0, )" + FLAT_LOG_MODEL,
        0,
        (special.digamma(0.5) - GAMMA_LOG_MEAN + np.log(0.002)) / 2,
    ),
    "Weibull beyond overflow": ("v ~ dweib(0.001, 1)" + FLAT_LOG_MODEL, 0, -1000 * np.euler_gamma),
    "wide log-normal with an unknown sd": (
        "s ~ dunif(900, 1100); v ~ dlnorm(0, 1 / s^2)" + FLAT_LOG_MODEL + "^2 / s^2",
        0,
        1,
    ),
    "rate whose only datum is right-censored": (
        "r ~ dgamma(0.001, 0.001); t ~ dexp(r); y ~ dinterval(t, 3); q <- log(r)",
        1,
        GAMMA_LOG_MEAN - np.log(3.001),
    ),
    "Weibull group whose data are all right-censored": (
        """for (k in 1:2) { r[k] ~ dgamma(0.001, 0.001) }; shape ~ dunif(1, 2); q <- log(r[1])
        for (i in 1:4) { t[i] ~ dweib(shape, r[1 + (i > 2)]) }
        for (i in 1:4) { y[i] ~ dinterval(t[i], 1) }""",
        [1, 1, 1, 0],
        GAMMA_LOG_MEAN - np.log(2.001),
    ),
    "huge gamma shape": (
        "q ~ dunif(10, 50); v ~ dgamma(exp(q), exp(q)); y ~ dpois(4 * v)",
        3,
        30,
    ),
    # The marginal probability of y = 1 is 1 / 2 for every q.
    "huge beta shapes": ("q ~ dnorm(5, 0.001); v ~ dbeta(exp(q), exp(q)); y ~ dbern(v)", 1, 5),
    "gamma shape": (SHAPE_PRIOR + "v ~ dgamma(q, 1); y ~ dpois(v * 1e-9)", 0, 0.002),
    "shape on both sides of the threshold for log-scale draws": (
        """q ~ dgamma(2, 40); for (i in 1:8) { v[i] ~ dgamma(q, 1); n[i] ~ dpois(v[i] * 1e-9) }
        y ~ dnorm(sum(n), 1e-9)""",
        0,
        0.05,
    ),
    "Dirichlet concentration": (
        SHAPE_PRIOR + "for (k in 1:3) { a[k] <- q }; p ~ ddirch(a); y ~ dcat(p)",
        1,
        0.002,
    ),
    "stick-breaking concentration": (
        """q ~ dgamma(1, 10); for (k in 1:3) { v[k] ~ dbeta(1, q) }; p[1] <- v[1]
        for (k in 2:3) { p[k] <- v[k] * prod(1 - v[1:(k - 1)]) }; p[4] <- prod(1 - v)
        z ~ dcat(p); y ~ dnorm(z, 1e-9)""",
        1,
        0.1,
    ),
}


@pytest.mark.parametrize("case", MEAN_CASES)
def test_default_run_gives_exact_mean(case):
    text, y, expected = MEAN_CASES[case]
    fit = build_model(text, {"y": y}).sample(seed=1, progress=False)
    mean = fit.expectation("q")
    assert fit.converged
    assert mean.value == pytest.approx(expected, abs=MAX_Z_SCORE * mean.mcse)


@pytest.mark.parametrize(
    "text",
    [
        "v ~ dgamma(0.001, 0.001); y ~ dnorm(0, v)",
        "v ~ dbeta(0.5, 0.5); y ~ dnorm(v, 1)",
        "v ~ dunif(0, 1); y ~ dlogis(v, 1)",
        # Beyond the bound, the factor v^-0.5 would grow while the rest of the t density is fixed.
        "v ~ dgamma(0.001, 1); y ~ dt(0, 1 / v, 4)",
    ],
)
def test_unreachable_ends_are_not_extended(text):
    assert not SamplingPlan(build_model(text, {"y": 1}).graph).memory.tails.addresses.size
