"""Default fits of difficult tables: ties, few repeats, outliers, categories and far tails."""

import numpy as np
import pytest
from scipy import special, stats

import gibbsmith as gs

NORMAL = {"estimate": "y", "se": "size"}
BINOMIAL = {"successes": "y", "trials": "size"}
POISSON = {"count": "y", "exposure": "size"}


def make_wald_table(zero_count, one_count=0):
    successes = np.r_[3, 5, 2, 7, 4, 6, 3, 8, 2, 5, [0] * zero_count, [6] * one_count]
    trials = np.r_[30, 41, 25, 38, 35, 44, 28, 40, 33, 36, [6] * (zero_count + one_count)]
    proportion = successes / trials
    return {"y": proportion, "size": np.sqrt(proportion * (1 - proportion) / trials)}


@pytest.mark.parametrize("se_offset", [0, 1e-17])
@pytest.mark.parametrize(
    "options", [{}, {"method": "eb"}, {"covariates": "x"}, {"fixed": {"mean": 0}}]
)
def test_tied_exact_estimates_do_not_collapse_other_units(options, se_offset):
    table = make_wald_table(5) | {"x": np.arange(15) % 4}
    table["size"] += se_offset
    units = gs.shrink(table, **NORMAL, **options).units
    assert (units["sd"][:10] > 0.3 * table["size"][:10]).all() and units["mean"][7] > 0.1
    assert units["upper"][10:] == pytest.approx(0, abs=1e-15)


def test_ties_at_both_bounds_do_not_create_mixture_spike():
    table = make_wald_table(30, 1)
    sd = gs.shrink(table, **NORMAL).units["sd"][:10]
    assert sd == pytest.approx(gs.shrink(make_wald_table(1, 1), **NORMAL).units["sd"][:10])
    assert (sd > 0.5 * table["size"][:10]).all()


@pytest.mark.parametrize(
    ("exact_values", "exact_se"),
    [
        ([0] * 30 + [0.1], 0),
        ([0, 0.01] * 15, 0),
        ([0] * 40 + [-1, 0.2, 0.5, 1], 0),
        ([0] * 20, 1e-3),
    ],
)
def test_point_mass_of_exact_estimates_keeps_coverage(exact_values, exact_se):
    rng = np.random.default_rng(0)
    truth = rng.normal(size=40)
    table = {
        "y": np.r_[rng.normal(truth, 0.6), exact_values],
        "size": [0.6] * 40 + [exact_se] * len(exact_values),
    }
    units = gs.shrink(table, **NORMAL).units
    assert np.mean((units["lower"][:40] < truth) & (truth < units["upper"][:40])) >= 0.85


def test_rounded_exact_estimates_all_inform_population():
    values = np.random.default_rng(0).normal(size=500).round(1)
    population = gs.shrink({"y": values, "size": np.zeros(500)}, **NORMAL).population
    assert population["tau2"] == pytest.approx(values.var(), rel=0.02)


def test_gibbs_keeps_standard_error_of_redundant_estimates():
    table = make_wald_table(5)
    table["size"][10:] = 1e-4
    units = gs.shrink(table, method="gibbs", seed=1, **NORMAL).units
    assert units["sd"][10:] == pytest.approx(1e-4, rel=0.1)


def test_duplicated_rows_do_not_dilute_pooled_variance():
    ids = np.r_[np.arange(30), 0, 1, 2]
    values, rows = np.random.default_rng(0).normal(size=33), np.r_[np.arange(33), np.arange(3, 30)]
    expected = gs.shrink({"id": ids, "y": values}, id="id", estimate="y")
    duplicated = gs.shrink({"id": ids[rows], "y": values[rows]}, id="id", estimate="y")
    assert duplicated.units["upper"] == pytest.approx(expected.units["upper"])


def test_tied_integer_ratings_count_as_repeats():
    table = {"id": [0, 0, 0, 1, 2, 2, 3, 3, 4], "y": [3, 3, 3, 3, 1, 2, 4, 5, 5]}
    sd = gs.shrink(table, id="id", estimate="y").units["sd"]
    assert sd[0] < 0.75 * sd[1]


def test_exported_model_excludes_redundant_exact_estimates():
    assert np.isnan(gs.shrink(make_wald_table(5), **NORMAL).bugs()[1]["y"]).sum() == 4


@pytest.mark.parametrize("hyperprior", ["default", "gamma(2, 3)"])
def test_estimated_variance_matches_brute_force(hyperprior):
    means, counts = np.array([0.5, -2.0, 3.0, 1.0, 4.5, -1.0]), np.array([2, 1, 1, 1, 1, 1])
    table = {"id": [0, 0, 1, 2, 3, 4, 5], "y": [0.2, 0.8, *means[1:]]}
    result = gs.shrink(table, id="id", estimate="y", hyperprior=hyperprior)
    variance = np.exp(np.linspace(-9, 8, 170))[:, None, None]
    tau2 = np.exp(np.linspace(-14, 8, 220))[:, None]
    precision = 1 / (variance / counts + tau2)
    total = precision.sum(axis=2, keepdims=True)
    centre = (precision * means).sum(axis=2, keepdims=True) / total
    log_terms = np.log(precision) - precision * (means - centre) ** 2
    log_weight = (log_terms.sum(axis=2, keepdims=True) - np.log(total * variance)) / 2
    log_prior = np.log(variance * tau2 / (variance + tau2) ** 2)
    if hyperprior != "default":
        log_prior = -2 * np.log(tau2) - 3 / tau2
    weight = special.softmax(log_weight - 0.09 / variance + log_prior)
    shrinkage = variance / counts * precision
    posterior = stats.norm(
        means + shrinkage * (centre - means), np.sqrt(shrinkage * tau2 + shrinkage**2 / total)
    )

    def compute_expectation(values):
        return (weight * values).sum(axis=(0, 1))

    units, population = result.units, result.population
    assert units["mean"] == pytest.approx(compute_expectation(posterior.mean()), abs=0.01)
    assert compute_expectation(posterior.cdf(units["lower"])) == pytest.approx(0.025, abs=0.002)
    assert compute_expectation(tau2 < population["tau2"]) == pytest.approx(0.5, abs=0.04)
    mean_cdf = stats.norm.cdf(population["mean_upper"], centre, total**-0.5)
    assert compute_expectation(mean_cdf) == pytest.approx(0.975, abs=0.004)


def test_duplicated_row_leaves_estimates_unchanged():
    duplicated = gs.shrink({"id": [0, 0, 1, 2], "y": [0.1, 0.1, 3, 2]}, id="id", estimate="y")
    expected = gs.shrink({"y": [0.1, 3, 2]}, estimate="y")
    assert duplicated.units["upper"] == pytest.approx(expected.units["upper"])


@pytest.mark.parametrize("trend", [0, 0.3])
def test_outlier_does_not_determine_trend_or_slopes(trend):
    rng = np.random.default_rng(0)
    exposures, x = 10 ** rng.normal(1, 0.5, 400), rng.normal(size=400)
    rates = np.exp(rng.normal(0.5 * x, 0.33)) * (exposures / 10) ** trend
    rates[0] = 1e6
    table = {"y": rng.poisson(exposures * rates), "size": exposures, "x": x}
    population = gs.shrink(table, covariates="x", **POISSON).population
    assert ("log_size" in population) == bool(trend)
    assert [population.get("log_size", 0), population["x"]] == pytest.approx([trend, 0.5], abs=0.07)


def test_many_categories_match_separate_integration():
    counts = np.random.default_rng(1).poisson(2, (30, 3))
    counts[1:6], counts[-1] = [4, 6, 8], 0
    table = {"y": counts.ravel(), "category": np.repeat([f"c{i:02d}" for i in range(30)], 3)}
    units = gs.shrink(table, count="y", covariates="category", fixed={"shape": 5}).units
    # Under the nearly flat prior, each category's log mean has a separate posterior.
    mean, y = np.exp(np.linspace(-8, 5, 600))[:, None, None], counts[1:-1]
    log_likelihoods = stats.nbinom.logpmf(y, 5, 5 / (5 + mean)).sum(axis=2, keepdims=True)
    expected = (special.softmax(log_likelihoods, axis=0) * (5 + y) / (5 / mean + 1)).sum(axis=0)
    errors = (units["mean"][3:-3] - expected.ravel()) / units["sd"][3:-3]
    assert np.abs(errors).max() < 0.05 and (units["mean"][-3:] < 0.03).all()


def test_identical_categories_agree_under_mixture():
    counts = np.random.default_rng(1).poisson(6, (20, 3))
    counts[1:8], counts[10, 0], counts[-1] = [4, 6, 8], 500, 0
    table = {"y": counts.ravel(), "category": np.repeat([f"c{i:02d}" for i in range(20)], 3)}
    result = gs.shrink(table, count="y", covariates="category")
    means = result.units["mean"].reshape(20, 3)
    assert result.prior == "flexible" and np.ptp(means[1:8, 1]) < 0.1 and means[-1].max() < 0.1


@pytest.mark.parametrize("prior", ["auto", "conjugate"])
@pytest.mark.parametrize(
    ("keywords", "new_units"),
    [
        (NORMAL, [(10, 1), (60, 2), (1e4, 10)]),
        (POISSON, [(11, 30), (300, 30), (0, 500)]),
        (BINOMIAL, [(11, 30), (30, 30), (0, 500)]),
    ],
)
def test_prediction_matches_refit(keywords, new_units, prior):
    y, size = (
        np.random.default_rng(0).binomial(30, 0.2, 20),
        np.full(20, 2 if keywords is NORMAL else 30),
    )
    result = gs.shrink({"y": y, "size": size}, prior=prior, **keywords)
    predicted = result.predict(dict(zip(("y", "size"), np.transpose(new_units), strict=True)))
    for index, (new_y, new_size) in enumerate(new_units):
        table = {"y": np.r_[y, new_y], "size": np.r_[size, new_size]}
        refit = gs.shrink(table, prior=prior, **keywords).units
        for name in ("mean", "upper"):
            assert abs(predicted[name][index] - refit[name][-1]) < 0.1 * refit["sd"][-1]


def test_many_outlying_new_units_are_not_flattened():
    result = gs.shrink({"y": np.random.default_rng(0).normal(size=30)}, estimate="y")
    y = np.geomspace(10, 1e4, 60) * np.resize([1, -1], 60)
    assert result.predict({"y": y})["mean"] == pytest.approx(y, abs=1)


@pytest.mark.parametrize("unit_count", [9, 30_000])
def test_normal_tail_probabilities_keep_relative_precision(unit_count):
    y = np.linspace(-30, 30, unit_count)
    units = gs.shrink({"y": y}, estimate="y", fixed={"mean": 0, "tau2": 25}).units
    scores = y * np.sqrt(25 / 26)
    np.testing.assert_allclose(units["lfsr"], stats.norm.sf(np.abs(scores)), rtol=1e-6)
    np.testing.assert_allclose(units["prob_above"], stats.norm.cdf(scores), rtol=1e-6)


def test_mixture_lfsr_is_invariant_to_negation():
    y = np.r_[np.random.default_rng(1).normal(0, 5, 100), 12, -12]
    original, negated = (
        gs.shrink({"y": sign * y}, estimate="y", prior="flexible").units["lfsr"] for sign in (1, -1)
    )
    np.testing.assert_allclose(original, negated, rtol=0.05)


@pytest.mark.parametrize("mean_count", [1e3, 1e9])
def test_count_tail_probabilities_keep_relative_precision(mean_count):
    y = np.rint(mean_count + np.array([-25, -8, -0.2, 3]) * np.sqrt(mean_count))
    size = 10 * mean_count
    table = {"y": y, "size": np.full(4, size)}
    binomial = gs.shrink(table, fixed={"alpha": 1, "beta": 9}, **BINOMIAL).units["prob_above"]
    np.testing.assert_allclose(binomial, stats.beta.sf(0.1, 1 + y, 9 + size - y), rtol=1e-4)
    poisson = gs.shrink(table, fixed={"shape": 1, "rate": 10}, **POISSON).units["prob_above"]
    np.testing.assert_allclose(poisson, stats.gamma.sf(0.1 * (10 + size), 1 + y), rtol=1e-4)


def test_worst_unit_p_value_keeps_relative_precision():
    check = gs.shrink({"y": [3, 5, 200]}, count="y", fixed={"shape": 4, "rate": 1}).check()
    np.testing.assert_allclose(check.worst[0].p_value, 2 * stats.nbinom.sf(199, 4, 0.5), rtol=1e-3)


@pytest.mark.parametrize("value", [-14.5, 11.0, 260.0])
def test_isolated_outlier_keeps_its_standard_error(value):
    estimates = np.r_[value, np.random.default_rng(0).normal(0, 1.4, 50)]
    units = gs.shrink({"y": estimates}, estimate="y").units
    assert units["sd"][0] == pytest.approx(1, abs=0.05)
    assert units["mean"][0] == pytest.approx(value, abs=0.3)
