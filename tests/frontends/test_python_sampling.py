"""Tests of Python models: densities against SciPy, and posteriors against analytic results."""

import numpy as np
import pytest
from scipy import linalg, special, stats

import gibbsmith as gs
from gibbsmith.frontends import python

COVARIANCE = np.array([[2.0, 0.5], [0.5, 1.0]])
PRECISION = linalg.inv(COVARIANCE)
INTENSITY = np.array([[-1.0, 1.0], [0.5, -0.5]])
POINT = [0.3, -1.0]


def make_categorical(probabilities):
    return stats.rv_discrete(values=(range(len(probabilities)), probabilities))


def make_ordinal(family):
    return make_categorical(np.diff(family.cdf([-np.inf, -1, 1, np.inf], loc=0.3)))


# A constructor, its keywords, a value, and the same distribution in SciPy or the log density there.
DENSITIES = [
    ("Normal", dict(mean=1, sd=2), 0.3, stats.norm(1, 2)),
    ("Normal", dict(mean=1, variance=4), 0.3, stats.norm(1, 2)),
    ("Normal", dict(mean=1, precision=0.25, lower=-1, upper=7), 0.3, stats.truncnorm(-1, 3, 1, 2)),
    ("HalfNormal", dict(scale=2), 0.3, stats.halfnorm(0, 2)),
    ("LogNormal", dict(meanlog=1, sdlog=2), 0.3, stats.lognorm(2, scale=np.e)),
    ("StudentT", dict(df=3, location=1, scale=2), 0.3, stats.t(3, 1, 2)),
    ("HalfStudentT", dict(df=3, scale=2), 0.3, np.log(2 * stats.t.pdf(0.3, 3, 0, 2))),
    ("NoncentralT", dict(df=3, noncentrality=1.5, scale=2), 0.3, stats.nct(3, 1.5, 0, 2)),
    ("Cauchy", dict(location=1, scale=2), 0.3, stats.cauchy(1, 2)),
    ("HalfCauchy", dict(scale=2), 0.3, stats.halfcauchy(0, 2)),
    ("Gumbel", dict(location=1, scale=2), 0.3, stats.gumbel_r(1, 2)),
    ("Logistic", dict(location=1, scale=2), 0.3, stats.logistic(1, 2)),
    ("Laplace", dict(rate=0.5), 0.3, stats.laplace(0, 2)),
    ("Exponential", dict(scale=2), 0.3, stats.expon(0, 2)),
    ("Gamma", dict(shape=3, rate=0.5), 0.3, stats.gamma(3, 0, 2)),
    ("GeneralizedGamma", dict(shape=3, power=1.5, scale=2), 0.3, stats.gengamma(3, 1.5, 0, 2)),
    ("ScaledGamma", dict(scale=2, df=3), 0.3, stats.f(3, 1, 0, 0.25)),
    ("Weibull", dict(shape=3, scale=2), 0.3, stats.weibull_min(3, 0, 2)),
    ("Weibull", dict(shape=3, rate=0.125), 0.3, stats.weibull_min(3, 0, 2)),
    ("Pareto", dict(shape=3, minimum=2), 2.3, stats.pareto(3, 0, 2)),
    ("ChiSquared", dict(df=3), 0.3, stats.chi2(3)),
    ("ChiSquared", dict(df=3, noncentrality=2), 0.3, stats.ncx2(3, 2)),
    ("F", dict(df1=3, df2=5), 0.3, stats.f(3, 5)),
    ("Beta", dict(a=2, b=6), 0.3, stats.beta(2, 6)),
    ("Beta", dict(mean=0.25, concentration=8), 0.3, stats.beta(2, 6)),
    ("Uniform", dict(lower=-1, upper=3), 0.3, stats.uniform(-1, 4)),
    ("Flat", dict(), 0.3, 0),
    ("NormalMixture", dict(weights=[1, 3], mean=[0, 1], sd=2), 0.3,
     np.log(stats.norm.pdf(0.3, [0, 1], 2) @ [0.25, 0.75])),
    ("Bernoulli", dict(logit_p=1), 1, stats.bernoulli(special.expit(1))),
    ("Binomial", dict(n=5, p=0.3), 2, stats.binom(5, 0.3)),
    ("BetaBinomial", dict(n=5, a=2, b=6), 2, stats.betabinom(5, 2, 6)),
    ("Poisson", dict(rate=3), 2, stats.poisson(3)),
    ("NegativeBinomial", dict(n=3, p=0.25), 2, stats.nbinom(3, 0.25)),
    ("NegativeBinomial", dict(n=3, mean=9), 2, stats.nbinom(3, 0.25)),
    ("Hypergeometric", dict(successes=4, failures=7, draws=5, odds=2), 2,
     stats.nchypergeom_fisher(11, 4, 5, 2)),
    ("Categorical", dict(p=[1, 3, 4]), 0, make_categorical([1 / 8, 3 / 8, 4 / 8])),
    ("OrderedLogistic", dict(location=0.3, cutpoints=[-1, 1]), 2, make_ordinal(stats.logistic)),
    ("OrderedProbit", dict(location=0.3, cutpoints=[-1, 1]), 0, make_ordinal(stats.norm)),
    ("MultiState", dict(start=0, time=2, intensity=INTENSITY), 1,
     np.log(linalg.expm(2 * INTENSITY)[0, 1])),
    ("Pick", dict(p=0.3, first=4, second=5), 4, np.log(0.3)),
    ("MultivariateNormal", dict(mean=1, covariance=COVARIANCE), POINT,
     stats.multivariate_normal([1, 1], COVARIANCE)),
    ("MultivariateNormal", dict(mean=[1, 2], precision=PRECISION), POINT,
     stats.multivariate_normal([1, 2], COVARIANCE)),
    ("MultivariateT", dict(df=3, location=[1, 2], scale=COVARIANCE), POINT,
     stats.multivariate_t([1, 2], COVARIANCE, 3)),
    ("Wishart", dict(df=4, scale=COVARIANCE), np.eye(2), stats.wishart(4, COVARIANCE)),
    ("Wishart", dict(df=4, rate=PRECISION), np.eye(2), stats.wishart(4, COVARIANCE)),
    ("Dirichlet", dict(concentration=[2, 3]), [0.3, 0.7], stats.dirichlet([2, 3])),
    ("Multinomial", dict(n=5, p=[1, 3]), [2, 3], stats.multinomial(5, [0.25, 0.75])),
    ("WeightedSample", dict(n=1, weights=[1, 3]), [0, 1], np.log(0.75)),
]  # fmt: skip
CHECKED_BY_SAMPLING = "Interval Rounded Sum ScaledWishart IntrinsicRandomWalk IntrinsicCAR"


def sample_model(model, **keywords):
    return model.sample(seed=1, progress=False, **keywords)


def assert_mean(draws, expected):
    """Assert that the mean of `draws` is within 4.5 batch-means standard errors of `expected`."""
    batches = draws.reshape(40, -1, *draws.shape[2:]).mean(axis=1)
    assert np.all(abs(batches.mean(0) - expected) <= 4.5 * batches.std(0, ddof=1) / np.sqrt(40))


@pytest.fixture(scope="module")
def log_densities():
    with gs.Model() as model:
        gs.Normal("unknown", mean=0, sd=1)
        for row, (constructor, keywords, value, _) in enumerate(DENSITIES):
            getattr(gs, constructor)(f"y{row}", observed=value, **keywords)
    log_likelihood = sample_model(model, draws=4, burn_in=0, chains=1).log_likelihood()
    return {name: np.nansum(values[0, 0]) for name, values in log_likelihood.items()}


@pytest.mark.parametrize("row", range(len(DENSITIES)), ids=[row[0] for row in DENSITIES])
def test_log_density_matches_scipy(log_densities, row):
    *_, value, reference = DENSITIES[row]
    expected = (
        reference
        if np.isscalar(reference)
        else (getattr(reference, "logpmf", None) or reference.logpdf)(value)
    )
    assert log_densities[f"y{row}"] == pytest.approx(expected, rel=1e-8)


def test_density_cases_cover_all_constructors():
    constructors = {name for name in python.__all__ if hasattr(getattr(gs, name), "__wrapped__")}
    assert constructors == {row[0] for row in DENSITIES} | set(CHECKED_BY_SAMPLING.split())


def test_constraints_and_intrinsic_priors_match_analytic_moments():
    adjacency = np.eye(3, k=1) + np.eye(3, k=-1)
    with gs.Model() as model:
        gs.Interval("sign", value=gs.Normal("a", mean=0, sd=1), cutpoints=[0], observed=1)
        gs.Rounded("heaped", value=gs.Uniform("b", lower=0, upper=9), observed=3)
        gs.Sum("total", parts=gs.Poisson("c", rate=[1, 3]), observed=8)
        gs.ScaledWishart("d", scale=[1, 10], df=1)
        gs.IntrinsicRandomWalk("e", points=[1, 2, 3], sd=2)
        gs.IntrinsicCAR("f", adjacency=adjacency, sd=2)
    fit = sample_model(model, draws=2000, monitor=list("abcdef"))
    assert_mean(fit["a"], np.sqrt(2 / np.pi))
    assert_mean(fit["b"], 3)
    assert_mean(fit["c"], [2, 6])
    assert_mean(np.linalg.inv(fit["d"])[..., 1, 1] < 100, 0.5)
    assert_mean(np.diff(fit["e"]) ** 2, 4)
    assert_mean(np.diff(fit["f"]) ** 2, 4)


def test_censored_and_missing_values_match_analytic_means():
    with gs.Model() as model:
        hazard = gs.Gamma("hazard", shape=3, rate=1)
        gs.Exponential("t", rate=hazard, observed=gs.Between([1, 2, 4, None], [1, 2, None, None]))
        gs.Poisson("count", rate=1, observed=gs.Between([1], [2]))
    fit = sample_model(model, draws=2000, monitor=["hazard", "t", "count"])
    assert_mean(fit["hazard"], 5 / 8)
    assert_mean(fit["t"], [1, 2, 4 + 2, 2])
    assert_mean(fit["count"], 4 / 3)


def test_random_standard_deviation_stays_positive():
    with gs.Model() as model:
        gs.Normal("y", mean=0, sd=gs.Normal("sd", mean=0.5, sd=2), observed=[1, -2])
    assert sample_model(model, draws=500)["sd"].min() > 0


def test_draws_inits_and_new_data_use_zero_based_categories():
    with gs.Model(coords={"day": ["Mon", "Tue"]}) as model:
        switch = gs.Data("switch", [[0.9, 0.1], [0.3, 0.7]])
        state = gs.Array("state", dims="day")
        state[0] = gs.Categorical(p=[0.5, 0.5])
        state[1:] = gs.Categorical(p=switch[state[:-1]])
        gs.Categorical("seen", p=switch[state[-1]], observed=0)
    for seen, weights in ((0, [0.54, 0.12]), (1, [0.06, 0.28])):
        fit = sample_model(model.with_data({"seen": seen}), draws=2000, inits={"state": [0, 0]})
        assert_mean(fit["state"][..., 1], weights[1] / sum(weights))
    assert {"state[Mon]", "state[Tue]"} <= set(fit.summary())


def test_saved_fit_extends_with_default_monitors(tmp_path):
    with gs.Model() as model:
        proportions = gs.Deterministic(
            "proportions", gs.math.softmax(gs.Normal("a", mean=0, sd=1, size=3))
        )
        gs.Multinomial("y", n=6, p=proportions, observed=[1, 2, 3])
    sample_model(model, draws=50).save(tmp_path / "fit.nc")
    fit = gs.load(tmp_path / "fit.nc")
    fit = fit.extend(draws=50, progress=False)
    assert fit.variables == ("a", "proportions")
    np.testing.assert_allclose(fit["proportions"], special.softmax(fit["a"], axis=-1))
    with pytest.raises(gs.ModelError, match="cannot be added"), model:
        gs.Flat("late")


def test_with_data_replaces_values_and_validates_shape():
    with gs.Model() as model:
        x = gs.Data("x", [1, 2, 3])
        gs.Deterministic("doubled", 2 * x[1:] + 0 * gs.Normal("y", mean=0, sd=1))
    fit = sample_model(model.with_data({"x": [4, 5, 6]}), draws=4, monitor="doubled")
    assert fit["doubled"][0, 0].tolist() == [10, 12]
    with pytest.raises(gs.GibbsmithError, match="x"):
        model.with_data({"x": [1, 2, 3, 4]})


def test_sampling_error_reports_python_source_line():
    with gs.Model() as model:
        gs.Poisson("goals", rate=gs.Exponential("rate", rate=1), observed=[1, -2])
    with pytest.raises(gs.GibbsmithError, match=r'gs\.Poisson\("goals"'):
        sample_model(model)
