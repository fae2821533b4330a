"""A run is not converged while a mode, or a value of a discrete node, remains unexplored."""

import pickle

import numpy as np
import pytest
from scipy import special

import gibbsmith as gs
from gibbsmith import thresholds
from gibbsmith.planning import registry

TWO_CLUSTERS = [0, 0.1, -0.1, 50, 50.1, 49.9, 50.2, 49.8]  # the mode at 0 has a mass of 7e-19
ROBUST_MEAN = "m ~ dnorm(0, 1e-4); for (i in 1:8) { y[i] ~ dt(m, 100, 3) }"
SPIKE_AND_SLAB = "z ~ dbern(0.1); b ~ dnorm(0, ifelse(z, 0.01, 1e14)); y ~ dnorm(b, 1)"
MIXTURE = "w ~ ddirch(c(1, 1)); for (i in 1:60) { z[i] ~ dcat(w); y[i] ~ dnorm(m[z[i]], 1) }"
MIXTURE_DATA = {"y": np.random.default_rng(0).normal(np.repeat([-10, 10], 30))}


@pytest.fixture(autouse=True)
def early_abort(monkeypatch):
    monkeypatch.setattr(thresholds, "MIN_SWEEPS_BEFORE_ABORT", 3000)


@pytest.fixture(autouse=True)
def single_site_updates(monkeypatch, without_variable_elimination):
    """Unregister the updates that would let the chains of these models mix."""
    monkeypatch.setattr(registry, "SUPPLEMENTARY_RULES", ())


def build_model(statements, **data):
    return gs.Model.from_bugs(f"model {{ {statements} }}", data=data)


def sample_seeds(model, seed_count=4, **keywords):
    """Return fits with 2 and 4 chains alternately."""
    return [
        model.sample(seed=seed, chains=2 + 2 * (seed % 2), progress=False, **keywords)
        for seed in range(seed_count)
    ]


def get_causes(fit):
    return {problem.element.partition("[")[0]: problem.cause for problem in fit.verdict.problems}


def assert_converged_to(fit, name, expected, tolerance=0):
    assert fit.converged, str(fit.verdict)
    mean = fit.expectation(name)
    assert mean.value == pytest.approx(expected, abs=5 * mean.mcse + tolerance)


def test_chains_start_in_the_dominant_far_mode():
    for fit in sample_seeds(build_model(ROBUST_MEAN, y=TWO_CLUSTERS), 8):
        assert_converged_to(fit, "m", 50, 0.01)


def test_far_mode_of_one_unmonitored_element_is_found():
    y = np.zeros((10, 8))
    y[3] = TWO_CLUSTERS
    text = """mu ~ dnorm(0, 1); total <- sum(m)
      for (j in 1:10) { m[j] ~ dnorm(mu, 1e-4); for (i in 1:8) { y[j,i] ~ dt(m[j], 100, 3) } }"""
    for fit in sample_seeds(build_model(text, y=y), monitor="total"):
        assert_converged_to(fit, "total", 50, 0.01)


def test_robust_regression_finds_the_line_through_most_points():
    x = np.concatenate([np.linspace(-0.1, 0.1, 5), np.linspace(-0.1, 0.1, 9)])
    text = """a ~ dnorm(0, 1e-6); b ~ dnorm(0, 1e-6)
      for (i in 1:14) { y[i] ~ dt(a + b * x[i], 100, 3) }"""
    for fit in sample_seeds(build_model(text, x=x, y=(7 + 300 * x) * (np.arange(14) >= 5))):
        assert_converged_to(fit, "b", 300, 0.05)


def test_comparable_modes_are_not_converged():
    for fit in sample_seeds(build_model("m ~ dnorm(1, 0.01); y ~ dnorm(m * m, 1e4)", y=400)):
        assert get_causes(fit).keys() == {"m"}


def test_inits_in_a_minor_mode_are_not_converged():
    for fit in sample_seeds(build_model(ROBUST_MEAN, y=TWO_CLUSTERS), inits={"m": 0}):
        assert get_causes(fit) == {"m": "unvisited"}


@pytest.mark.parametrize("keywords", [{}, {"inits": {"z": 0}}, {"inits": {"z": 1}, "monitor": "b"}])
def test_spike_and_slab_is_not_converged(keywords):
    for fit in sample_seeds(build_model(SPIKE_AND_SLAB, y=3), **keywords):
        assert "z" in get_causes(fit)


def test_negligible_spike_converges():
    for fit in sample_seeds(build_model(SPIKE_AND_SLAB, y=7)):
        assert_converged_to(fit, "b", 700 / 101)


@pytest.fixture
def trapped_model():
    """A model whose indicators cannot change: each child's support depends on its indicator."""
    text = """w ~ dbeta(1, 1)
      for (i in 1:120) { z[i] ~ dbern(w); b[i] ~ dunif(2 * z[i], 2 * z[i] + 1)
        y[i] ~ dt(b[i], 0.1, 4) }"""
    return build_model(text, y=np.ones(120))


@pytest.mark.parametrize("keywords", [{}, {"draws": 1000}])
def test_unmonitored_trapped_indicators_are_named(trapped_model, keywords, tmp_path):
    inits = {"z": np.arange(120) % 2}
    fit = trapped_model.sample(seed=1, chains=2, monitor="w", inits=inits, **keywords)
    assert get_causes(fit)["z"] == "trapped"
    assert "z[" in str(fit.verdict)
    fit.save(tmp_path / "fit.nc")
    assert get_causes(gs.load(tmp_path / "fit.nc")) == get_causes(fit)


def test_unreachable_third_value_is_named():
    text = """for (i in 1:30) { k[i] ~ dcat(c(1, 1, 1)); s[i] <- 2 * (k[i] == 3)
      b[i] ~ dunif(s[i], s[i] + 1); y[i] ~ dt(b[i], 0.1, 4) }"""
    fit = build_model(text, y=np.ones(30)).sample(seed=1, inits={"k": np.ones(30)})
    assert get_causes(fit)["k"] == "trapped"


@pytest.mark.parametrize(
    "children",
    [
        "n[i] ~ dpois(z[i] * 50); y[i] ~ dbin(0.02, n[i])",
        "for (j in 1:40) { a[i,j] ~ dbern(z[i] * 0.6); w[i,j] ~ dbern(a[i,j] * 0.04) }",
    ],
)
def test_nested_indicators_are_not_converged(children):
    detections = np.arange(12) >= 8
    data = (
        {"w": np.outer(detections, np.arange(40) == 0)} if "w[" in children else {"y": detections}
    )
    text = f"psi ~ dunif(0, 1); for (i in 1:12) {{ z[i] ~ dbern(psi); {children} }}"
    for fit in sample_seeds(build_model(text, **data), 2, monitor="psi", inits={"z": np.ones(12)}):
        assert get_causes(fit)["z"] == "trapped"


def test_rarely_entered_mode_gets_its_exact_mass():
    y = np.array([48, 47, 51, 59, 39, 41, 56, 29, 33, 36, 23, 27, 34, 31, 34, 40, 23, 49, 45, 25])
    y = np.append(y, [41, 23, 32, 40, 34, 55, 57])
    text = """k ~ dcat(p); for (j in 1:2) { r[j] ~ dexp(0.02) }
      for (i in 1:27) { y[i] ~ dpois(r[1 + (i > k)]) }"""
    lengths = np.arange(1, 27)
    shapes = 1 + np.array([y.cumsum()[:-1], y.sum() - y.cumsum()[:-1]])
    log_rates = np.log(0.02 + np.array([lengths, 27 - lengths]))
    expected = special.softmax((special.gammaln(shapes) - shapes * log_rates).sum(axis=0)) @ lengths
    assert_converged_to(build_model(text, y=y, p=np.ones(26)).sample(seed=639), "k", expected)


def test_funnel_neck_is_not_taken_for_a_mode():
    text = """mu ~ dnorm(0, 1e-22); sigma ~ dgamma(2, 1e-8)
      for (i in 1:5) { m[i] ~ dnorm(mu, pow(sigma, -2)); y[i] ~ dnorm(m[i], 2e-16) }"""
    model = build_model(text, y=[1.4e8, 2e7, -2e6, 2.9e8, 3.7e8])
    assert all(fit.converged for fit in sample_seeds(model))


@pytest.mark.parametrize(
    ("prior", "inits"),
    [
        ("m[1] ~ dnorm(0, 0.001); d ~ dnorm(0, 0.001) T(0, ); m[2] <- m[1] + d", None),
        ("for (k in 1:2) { raw[k] ~ dnorm(0, 0.001) }; m <- sort(raw)", None),
        ("for (k in 1:2) { m[k] ~ dnorm(0, 0.001) }", {"m": [-10, 10]}),
    ],
)
def test_separated_mixture_converges(prior, inits):
    for fit in sample_seeds(
        build_model(f"{prior}; {MIXTURE}", **MIXTURE_DATA), monitor="m", inits=inits
    ):
        assert_converged_to(fit, "m[2]", MIXTURE_DATA["y"][30:].mean(), 0.01)


def test_states_between_detections_converge():
    text = """phi ~ dunif(0, 1); p ~ dunif(0, 1)
      for (i in 1:20) { z[i,1] ~ dbern(0.9)
        for (t in 2:4) { z[i,t] ~ dbern(phi * z[i,t-1]); y[i,t-1] ~ dbern(p * z[i,t]) } }"""
    y = np.random.default_rng(0).random((20, 3)) < 0.4
    assert all(fit.converged for fit in sample_seeds(build_model(text, y=y)))


def test_resumed_run_repeats_the_search(tmp_path):
    fit = build_model(ROBUST_MEAN, y=TWO_CLUSTERS).sample(seed=1, draws=50, inits={"m": 0})
    fit.save(tmp_path / "fit.nc")
    assert get_causes(gs.load(tmp_path / "fit.nc").extend(2000)) == {"m": "unvisited"}


@pytest.mark.parametrize("transfer", ["none", "pickle", "save", "extend"])
def test_run_of_fixed_length_reports_unvisited_mode(transfer, tmp_path):
    fit = build_model(ROBUST_MEAN, y=TWO_CLUSTERS).sample(seed=1, draws=2000, inits={"m": 0})
    if transfer == "pickle":
        fit = pickle.loads(pickle.dumps(fit))
    elif transfer == "save":
        fit.save(tmp_path / "fit.nc")
        fit = gs.load(tmp_path / "fit.nc")
    elif transfer == "extend":
        fit = fit.extend(100)
    assert not fit.converged
    assert [problem.cause for problem in fit.verdict.problems] == ["unvisited"]


@pytest.mark.parametrize(
    "statements",
    [
        "t ~ dgamma(100, 1e8); x ~ dlnorm(0, t); y ~ dbern(ifelse(x > 1, 0.6, 0.5))",
        "x ~ dnorm(0, 1e-6); y ~ dnorm((exp(x) - 1) / (exp(x) + 1), 100)",
        """x ~ dnorm(0, 1e-6); y ~ dcat(e[])
        for (k in 1:10) { e[k] <- exp(equals(k, 1) * x + k / 10) }""",
    ],
)
def test_posterior_cut_off_by_overflow_is_not_converged(statements):
    fit = build_model(statements, y=1).sample(seed=1)
    assert not fit.converged
    assert ("x", "overflow") in [problem[:2] for problem in fit.verdict.problems]


def test_large_unit_is_not_an_overflow():
    fit = build_model("x ~ dunif(0, 1e200); y ~ dpois(x / 1e199)", y=3).sample(seed=1)
    assert fit.converged
