"""Simulation studies, calibration, predictions, information criteria and ArviZ export."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats

import gibbsmith as gs
from gibbsmith.validation.sbc import RankUniformityTest, compute_rank_statistics

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

EXAMPLES = Path(__file__).parents[2] / "examples"
MEAN_MODEL = "model { for (i in 1:n) { y[i] ~ dnorm(mu, 1) }\n mu ~ dnorm(0, 1) }"
Y = np.array([0.3, 1.9, -0.4, 1.1, 0.8])


@pytest.fixture(scope="module")
def model():
    return gs.Model.from_bugs(MEAN_MODEL, {"y": Y, "n": 5})


@pytest.fixture(scope="module")
def fit(model):
    return model.sample(seed=1, draws=2500)


def test_with_data_replaces_only_given_variables(model):
    row = model.with_data({"y": Y + 6}).sample(seed=1).summary()["mu"]
    assert abs(row["mean"] - (Y.sum() + 30) / 6) < 4 * row["mcse"]
    np.testing.assert_array_equal(model.data["y"], Y)


def test_summary_omits_undefined_elements():
    text = "model { x[1] ~ dnorm(0, 1)\n x[3] ~ dbern(0.3)\n k <- 2 }"
    fit = gs.Model.from_bugs(text).sample(monitor=["x", "k"], seed=1)
    assert fit.converged
    assert set(fit.summary()) == {"x[1]", "x[3]", "k"}
    assert np.isnan(fit["x"][:, :, 1]).all()


def test_labels_name_rows_and_survive_saving(tmp_path):
    model = gs.Model.from_bugs("model { for (i in 1:2) { t[i] ~ dnorm(i, 1) } }")
    model.labels["t"], model.dims["t"] = (["Arsenal", "Zürich <b>"],), ("team",)
    model.sample(seed=1).save(tmp_path / "fit.nc")
    fit = gs.load(tmp_path / "fit.nc").extend(10)
    assert list(fit.summary()) == ["t[Arsenal]", "t[Zürich <b>]"]
    assert "<b>" not in fit._repr_html_()


def test_models_and_fits_support_repr_and_pickle(model, fit):
    assert "y[5]" in repr(model)
    assert "x &lt;- 1" in gs.Model.from_bugs("model { x <- 1 }")._repr_html_()
    unpickled_fit = pickle.loads(pickle.dumps(fit))
    np.testing.assert_array_equal(unpickled_fit.extend(5)["mu"], fit.extend(5)["mu"])


def test_sample_many_isolates_failed_datasets(capsys):
    datasets = [{"y": Y, "n": 5}, {"y": Y, "n": 9.5}, "missing.json", {"y": Y, "n": 5}]
    model = gs.Model.from_bugs(MEAN_MODEL)
    means = model.sample_many(iter(datasets), keep=lambda fit: fit["mu"].mean(), seed=1)
    assert list(means.failures) == [1, 2]
    assert means[0] != means[3]
    assert [means[0], means[3]] == pytest.approx([Y.sum() / 6] * 2, abs=0.03)
    assert "2 of 4 data sets failed" in capsys.readouterr().err
    with pytest.raises(gs.GibbsmithError, match="Did you mean draws"):
        model.sample_many(datasets, drawz=5)


def test_correct_sampler_passes_calibration(model):
    result = model.calibrate(60, seed=1)
    assert result, result
    assert set(result.ranks) == {"mu", "deviance"}
    assert result.ranks["mu"].shape == (60,)


def test_sampler_ignoring_data_fails_calibration(model, monkeypatch):
    sampler = model.sampler(("mu", "deviance"))
    monkeypatch.setattr(gs.Model, "sampler", lambda *_: sampler)
    assert "mu" in model.calibrate(40, seed=1).problems


@pytest.mark.parametrize(
    ("mean", "sd", "diagnosis"),
    [(0, 1, None), (0.5, 1, "high"), (-0.5, 1, "low"), (0, 0.6, "narrow"), (0, 1.8, "wide")],
)
def test_rank_test_reports_diagnosis(mean, sd, diagnosis):
    rng = np.random.default_rng(0)
    ranks = compute_rank_statistics(rng.normal(mean, sd, (4, 100, 300)), rng.normal(size=300), rng)
    result = RankUniformityTest({"x": ranks.astype(int)}, {}, 0, 0)
    assert result.passed == (diagnosis is None)
    assert (diagnosis or "Calibrated") in str(result)


def test_tied_ranks_are_uniform():
    rng = np.random.default_rng(0)
    ranks = compute_rank_statistics(
        rng.integers(2, size=(4, 100, 2000)), rng.integers(2, size=2000), rng
    )
    assert RankUniformityTest({"z": ranks.astype(int)}, {}, 0, 0)


def test_predictive_draws_match_known_moments(model, fit):
    prior = model.prior_predictive(10_000, seed=1)
    posterior = fit.posterior_predictive()
    assert (prior["y"].shape, posterior["y"].shape) == ((10_000, 5), (4, 2500, 5))
    assert prior["y"].var() == pytest.approx(2, rel=0.05)
    noise = posterior["y"] - fit["mu"][:, :, None]
    assert (noise.mean(), noise.var()) == pytest.approx((0, 1), abs=0.03)
    assert len(np.unique(noise[:, 0, 0].round(9))) == 4


def test_information_criteria_match_definitions(fit):
    pointwise = stats.norm.logpdf(Y, fit["mu"][:, :, None])
    np.testing.assert_allclose(fit.log_likelihood()["y"], pointwise)
    flat = pointwise.reshape(-1, 5)
    deviance, penalty = -2 * flat.sum(axis=1), flat.var(axis=0, ddof=1).sum()
    lppd = special.logsumexp(flat, axis=0, b=1 / len(flat)).sum()
    assert float(fit.waic()) == pytest.approx(-2 * (lppd - penalty))
    assert fit.dic().value == pytest.approx(deviance.mean() + deviance.var(ddof=1) / 2)
    assert "pV" in str(fit.dic())
    assert fit.dic("plug-in").penalty == pytest.approx(5 / 6, rel=0.06)


def test_information_criteria_require_all_parameters(model):
    with pytest.raises(gs.GibbsmithError, match="lacks mu"):
        model.sample(monitor="deviance", seed=1).waic()


@pytest.mark.parametrize("missing_count", [0, 1])
def test_arviz_export_supports_summary_and_loo(model, missing_count):
    az = pytest.importorskip("arviz")
    fit = model.with_data({"y": [*Y, *[np.nan] * missing_count], "n": 5 + missing_count}).sample(
        seed=1
    )
    converted = fit.to_arviz()
    summary = az.summary(converted, var_names=["mu"], round_to="none")
    assert summary.loc["mu", "ess_bulk"] == pytest.approx(fit.summary()["mu"]["ess_bulk"], rel=1e-4)
    leave_one_out_means = (Y.sum() - Y) / 5
    expected_elpd = stats.norm.logpdf(Y, leave_one_out_means, np.sqrt(1 + 1 / 5)).sum()
    loo = az.loo(converted)
    assert loo.elpd == pytest.approx(expected_elpd, abs=0.1)
    assert converted.posterior_predictive["y"].shape[2:] == converted.observed_data["y"].shape


def draw_mu(state, rng):
    precision = 1 + state.n * state.tau
    return rng.normal(state.tau * state.x.sum() / precision, precision**-0.5)


def draw_tau(state, rng):
    return rng.gamma(2 + state.n / 2, 1 / (1 + ((state.x - state.mu) ** 2).sum() / 2))


def update_mu_by_metropolis(state, rng):
    old, new = state.mu, state.mu + rng.normal(0, 0.5)
    cost = [mu**2 + state.tau * ((state.x - mu) ** 2).sum() for mu in (old, new)]
    return new if rng.exponential() > (cost[1] - cost[0]) / 2 else old


@pytest.fixture(scope="module")
def normal_model():
    return gs.Model.from_file(EXAMPLES / "normal.bug", EXAMPLES / "normal.json")


@pytest.mark.parametrize("update", [draw_mu, update_mu_by_metropolis])
def test_correct_conditionals_pass_check(normal_model, update):
    check = gs.check_conditionals(normal_model, {"mu": update, "tau": draw_tau})
    assert check, check


@pytest.mark.parametrize(
    ("name", "incorrect_conditional"),
    [
        (
            "tau",
            lambda state, rng: rng.gamma(6, 1 + ((state.x - state.mu) ** 2).sum() / 2),
        ),  # rate as scale
        ("tau", lambda state, rng: rng.gamma(5.5, 1 / (1 + ((state.x - state.mu) ** 2).sum() / 2))),
        ("tau", lambda state, rng: rng.normal(1.4, 0.6)),
        (
            "mu",
            lambda state, rng: rng.normal(state.x.mean(), (state.n * state.tau) ** -0.5),
        ),  # no prior
        ("mu", lambda state, rng: rng.normal(0.824, 0.3136)),  # the marginal
        ("mu", lambda state, rng: state.mu),
    ],
)
def test_conditional_check_names_incorrect_conditional(normal_model, name, incorrect_conditional):
    check = gs.check_conditionals(
        normal_model, {"mu": draw_mu, "tau": draw_tau} | {name: incorrect_conditional}
    )
    assert list(check.failures) == [name]
    assert f"{name}: WRONG" in str(check)
