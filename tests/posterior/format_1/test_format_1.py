"""Load fits that the release at commit 6360626 saved, and compare them with what it reported."""

import json
from pathlib import Path

import numpy as np
import pytest
from write_fixtures import compute_summary_rows, describe_stored_values

import gibbsmith as gs
from gibbsmith.posterior.storage import is_unfinished_run

DIRECTORY = Path(__file__).parent
FIXTURE_NAMES = [
    "bugs_model",
    "python_model",
    "unfinished_run",
    "hand_written",
    "large_variable",
    "inits",
]


def assert_fit_matches_fixture(fit, name):
    expected = json.loads((DIRECTORY / f"{name}.json").read_text(encoding="utf-8"))
    assert describe_stored_values(fit, expected["has_model"]) == expected["stored"]

    # Computed values may differ by rounding between platforms.
    rows = compute_summary_rows(fit)
    assert list(rows) == list(expected["summary"])
    for element, row in rows.items():
        assert row == pytest.approx(expected["summary"][element], nan_ok=True), element
    if expected["predictive"]:
        assert_predictive_draws_agree(fit, expected["predictive"])


def assert_predictive_draws_agree(fit, released_draws):
    """Compare in distribution, because seeded predictive draws are not stored data."""
    predictive = fit.posterior_predictive(seed=2)
    assert predictive.keys() == released_draws.keys()
    for variable, values in predictive.items():
        released = np.array(released_draws[variable], float)
        assert released.shape[2:] == values.shape[2:] and np.isfinite(values).all()
        z_scores = (released - values.mean(axis=(0, 1))) / values.std(axis=(0, 1))
        z_scores = z_scores[~np.isnan(z_scores)]  # the release omitted missing responses
        assert abs(z_scores.mean()) < 1 and 0.4 < z_scores.std() < 2, variable


@pytest.mark.parametrize("name", FIXTURE_NAMES)
def test_released_fit_loads_completely(name):
    assert_fit_matches_fixture(gs.load(DIRECTORY / f"{name}.nc"), name)


@pytest.mark.parametrize("name", FIXTURE_NAMES)
def test_released_fit_survives_saving_again(name, tmp_path):
    gs.load(DIRECTORY / f"{name}.nc").save(tmp_path / "fit.nc")
    assert_fit_matches_fixture(gs.load(tmp_path / "fit.nc"), name)


def test_unfinished_run_is_detected():
    assert is_unfinished_run(DIRECTORY / "unfinished_run.nc")
    assert not is_unfinished_run(DIRECTORY / "bugs_model.nc")


def test_large_variable_remains_thinned():
    fit = gs.load(DIRECTORY / "large_variable.nc")
    assert 0 < fit["x"].shape[1] < fit["mean"].shape[1]
    assert "would not fit in memory" in str(fit.summary())
