"""Prior selection and the model check."""

import numpy as np
import pytest
from scipy import special, stats

import gibbsmith as gs


def test_conjugate_data_select_conjugate_prior():
    rng = np.random.default_rng(0)
    table = {"y": rng.poisson(8 * rng.gamma(4, 0.3, 300))}
    result = gs.shrink(table, count="y")
    assert result.prior == "conjugate" and "do not clearly reject" in result.choice
    assert (
        result.units["mean"] == gs.shrink(table, count="y", prior="conjugate").units["mean"]
    ).all()
    assert result.check().p_value > 0.01


@pytest.mark.parametrize("method", ["hb", "eb"])
def test_mixture_prior_preserves_sparse_large_effects(method):
    rng = np.random.default_rng(1)
    true_values = np.append(np.zeros(970), rng.choice([-5, 5], 30))
    table = {"z": rng.normal(true_values)}
    auto = gs.shrink(table, estimate="z", method=method)
    conjugate = gs.shrink(table, estimate="z", method=method, prior="conjugate")
    assert auto.prior == "flexible" and auto.check().passed and not conjugate.check().passed
    assert (
        np.abs(auto.units["mean"][970:]).mean()
        > 4
        > 3
        > np.abs(conjugate.units["mean"][970:]).mean()
    )
    assert (
        (auto.units["lower"] <= true_values) & (true_values <= auto.units["upper"])
    ).mean() > 0.93
    assert all(unit.id > 970 for unit in conjugate.check().worst)
    assert auto.prior_components()["weight"].sum() == pytest.approx(1)


def test_mixture_prior_reduces_error_for_bimodal_counts():
    rng = np.random.default_rng(2)
    true_values = rng.choice([0.1, 0.6], 400)
    table = {"y": rng.binomial(20, true_values), "n": np.full(400, 20)}
    errors = [
        np.mean(
            (gs.shrink(table, successes="y", trials="n", prior=prior).units["mean"] - true_values)
            ** 2
        )
        for prior in ("auto", "conjugate")
    ]
    assert errors[0] < errors[1] / 2


def test_weight_trend_is_selected_when_mean_depends_on_trials():
    rng = np.random.default_rng(3)
    trials = np.append(np.ceil(rng.lognormal(4, 1.5, 500)).astype(int), 0)
    true_values = special.expit(rng.normal(-2.4 + 0.2 * np.log(np.maximum(trials, 1)), 0.1))
    result = gs.shrink(
        {"y": rng.binomial(trials, true_values), "n": trials}, successes="y", trials="n"
    )
    assert "follows the trials" in result.choice
    assert result.population["log_size_lower"] < 0.2 < result.population["log_size_upper"]
    has_few_trials = (trials > 0) & (trials < 10)
    assert result.units["mean"][has_few_trials].mean() == pytest.approx(
        true_values[has_few_trials].mean(), abs=0.01
    )
    # A unit without trials has the marginal distribution over all weights.
    assert result.units["mean"][-1] == pytest.approx(result.population["mean"], rel=0.01)
    assert result.units["sd"][-1] == pytest.approx(true_values.std(), rel=0.25)


def test_result_is_invariant_to_row_order():
    rng = np.random.default_rng(4)
    table = {"y": rng.poisson(rng.lognormal(1, 1.2, 60)), "w": rng.uniform(1, 2, 60)}
    results = [
        gs.shrink(
            {name: column[::step] for name, column in table.items()},
            count="y",
            exposure="w",
            prior="flexible",
        )
        for step in (1, -1)
    ]
    assert results[0].units["upper"] == pytest.approx(results[1].units["upper"][::-1])
    assert results[0].check().p_value == pytest.approx(results[1].check().p_value)


@pytest.mark.parametrize("family", ["normal", "binomial", "poisson"])
def test_model_check_p_values_are_uniform(family):
    rng, p_values = np.random.default_rng(5), []
    for _ in range(100):
        size = rng.integers(3, 40, 30)
        y, keywords = {
            "normal": (rng.normal(0, np.hypot(size, 20)), ("estimate", "se")),
            "binomial": (rng.binomial(size, rng.beta(2, 12, 30)), ("successes", "trials")),
            "poisson": (rng.poisson(size * rng.gamma(2, 0.05, 30)), ("count", "exposure")),
        }[family]
        columns_by_keyword = dict(zip(keywords, ("y", "size"), strict=True))
        p_values.append(
            gs.shrink({"y": y, "size": size}, prior="conjugate", method="eb", **columns_by_keyword)
            .check()
            .p_value
        )
    assert stats.kstest(p_values, "uniform").pvalue > 0.001


def test_misspecified_fixed_population_fails_check():
    table = {"y": np.random.default_rng(6).normal(0, 2**0.5, 200)}

    def check_fixed_population(mean, tau2):
        return gs.shrink(
            table, estimate="y", method="oracle", fixed={"mean": mean, "tau2": tau2}
        ).check()

    assert check_fixed_population(0, 1).passed
    assert "to one side" in check_fixed_population(1, 1).verdict
    assert "vary more or less" in check_fixed_population(0, 5).verdict


def test_expected_histogram_matches_negative_binomial():
    counts = np.array([0, 1, 1, 2, 2, 2, 3, 3, 4, 5, 1, 0, 2, 3, 1, 2])
    result = gs.shrink({"y": counts}, count="y", method="oracle", fixed={"shape": 4, "rate": 2})
    histogram = result.check().histogram
    assert (histogram.observed == np.bincount(counts)).all()
    assert histogram.expected == pytest.approx(16 * stats.nbinom.pmf(np.arange(6), 4, 2 / 3))


def test_model_check_detects_outlier_in_large_table():
    y = np.random.default_rng(7).normal(0, 1.2, 60_000)
    y[123] = 12
    result = gs.shrink({"y": y}, estimate="y", prior="conjugate")
    assert result.check().worst[0].id == 124 and "too far out" in result.check().verdict
    assert gs.shrink({"y": y}, estimate="y").units["mean"][123] > 10


@pytest.mark.parametrize("size", [[9, 9, 9, 9], [5, 9, 20, 40]])
@pytest.mark.parametrize("proportion", [0, 1])
def test_histogram_stays_within_support(size, proportion):
    table = {"y": proportion * np.array(size), "n": size}
    edges, observed, expected = gs.shrink(table, successes="y", trials="n").check().histogram
    assert edges[0] >= 0 and edges[-1] <= 1
    assert observed.sum() == 4 and 3 < expected.sum() <= 4


@pytest.mark.parametrize("keyword", ["estimate", "count"])
def test_outlier_gets_separate_histogram_bin(keyword):
    y = np.append(np.random.default_rng(1).poisson(100, 200), 10**6)
    histogram = gs.shrink({"y": y}, **{keyword: "y"}).check().histogram
    assert histogram.observed[-1] == 1 and histogram.edges[-2] < 150
    assert histogram.observed.sum() == 201 and histogram.observed.max() < 40


def test_imprecise_unit_does_not_widen_mixture():
    rng = np.random.default_rng(1)
    y = np.append(rng.normal(0, 0.3, 36), [-5, 4, 6, 1.2e4])
    result = gs.shrink({"y": y, "se": [0.3] * 39 + [1e4]}, estimate="y", se="se")
    assert result.prior == "flexible"
    assert abs(result.units["mean"][-1]) < 0.5 and result.units["sd"][-1] < 3


def test_high_weight_outlier_does_not_create_trend():
    rng = np.random.default_rng(1)
    trials = np.append(rng.integers(20, 200, 39), 10**7)
    table = {"y": rng.binomial(trials, np.append(rng.beta(20, 200, 39), 0.6)), "n": trials}
    result = gs.shrink(table, successes="y", trials="n")
    assert result.prior == "flexible" and "log_size" not in result.population
