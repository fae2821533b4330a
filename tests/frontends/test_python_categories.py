"""Tests that categorical variables of Python models keep their names and are 0-based."""

import numpy as np
import pytest

import gibbsmith as gs

SAMPLE_OPTIONS = dict(seed=1, progress=False)
PROBABILITIES = np.array([0.2, 0.8])
ANSWERS = np.array([0, 1, 1, np.nan])


@pytest.fixture(scope="module")
def model():
    with gs.Model() as model:
        z = gs.Categorical("z", p=PROBABILITIES)
        gs.Normal("y", mean=z, sd=1, observed=0.5)
        gs.Categorical("answer", p=gs.Dirichlet("w", concentration=[1, 1]), observed=ANSWERS)
    return model


@pytest.fixture(scope="module")
def fit(model):
    return model.sample(**SAMPLE_OPTIONS)


def test_draws_and_predictions_use_zero_based_categories(model, fit):
    assert set(fit) == {"z", "w", "answer"}
    predicted, prior = fit.posterior_predictive(), model.prior_predictive(seed=1)
    assert set(predicted) == {"y", "answer"}
    assert set(prior) == {"z", "y", "w", "answer"}
    for values in (fit["z"], predicted["answer"][..., :3], prior["z"], prior["answer"]):
        assert np.unique(values).tolist() == [0, 1]
    np.testing.assert_array_equal(model.observed["answer"], ANSWERS)


def test_log_likelihood_matches_before_and_after_saving(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    for tested_fit in (fit, gs.load(tmp_path / "fit.nc")):
        log_likelihood = tested_fit.log_likelihood()
        np.testing.assert_allclose(log_likelihood["answer"][..., :2], np.log(fit["w"]))
        np.testing.assert_allclose(log_likelihood["y"], -0.125 - np.log(2 * np.pi) / 2)


def test_arviz_export_uses_zero_based_categories(fit):
    pytest.importorskip("arviz")
    groups = fit.to_arviz()
    assert set(groups["log_likelihood"]) == {"y", "answer"}
    assert groups["observed_data"]["answer"].values.tolist() == [0, 1, 1]


def test_calibration_and_conditional_check_use_declared_names(model):
    ranks = model.calibrate(10, **SAMPLE_OPTIONS).ranks
    assert set(ranks) == {"z", "w[1]", "w[2]", "answer[4]", "deviance"}
    assert gs.check_conditionals(model, {"z": lambda state, rng: rng.choice(2, p=PROBABILITIES)})
    assert not gs.check_conditionals(model, {"z": lambda state, rng: rng.choice(2)})


def test_array_mixes_categorical_and_continuous_elements():
    with gs.Model() as model:
        mixed = gs.Array("mixed", observed=[1, 7.5])
        mixed[0] = gs.Categorical(p=PROBABILITIES)
        mixed[1] = gs.Normal(mean=gs.Normal("m", mean=7, sd=1), sd=1)
    fit = model.sample(**SAMPLE_OPTIONS)
    assert model.observed["mixed"].tolist() == [1, 7.5]
    assert fit.log_likelihood()["mixed"][0, 0, 0] == pytest.approx(np.log(0.8))
    assert np.unique(fit.posterior_predictive()["mixed"][..., 0]).tolist() == [0, 1]
