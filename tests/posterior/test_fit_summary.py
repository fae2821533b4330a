"""The summary table: values, rounding and output formats."""

import csv
import io
import json

import numpy as np
import pytest

import gibbsmith as gs
from gibbsmith.posterior.draw_layout import PosteriorVariable
from gibbsmith.posterior.summary import STATISTIC_NAMES, format_to_precision

CONDITIONALS = {
    "mu": lambda state, rng: rng.normal(10, 2),
    "theta": lambda state, rng: rng.normal([[1, 2, 3], [4, 5, 6]]),
    "fixed": lambda state, rng: 3,
}


@pytest.fixture(scope="module")
def fit():
    return gs.gibbs(CONDITIONALS, seed=1)


def test_rows_use_one_based_row_major_names(fit):
    summary = fit.summary()
    assert list(summary)[:4] == ["mu", "theta[1,1]", "theta[1,2]", "theta[1,3]"]
    draws = fit["theta"][:, :, 1, 0]
    row = summary["theta[2, 1]"]
    expected = [draws.mean(), draws.std(ddof=1), *np.quantile(draws, [0.025, 0.5, 0.975])]
    assert [row[key] for key in ("mean", "sd", "lower", "median", "upper")] == pytest.approx(
        expected
    )
    np.testing.assert_array_equal(fit["theta[2,1]"], draws)


def test_labels_replace_indices_when_lengths_match():
    variable = PosteriorVariable("theta", (2, 2), 0, labels=(["Arsenal", "Leeds"], ["too short"]))
    assert variable.get_element_names()[2] == variable.get_element_name(2) == "theta[Leeds,1]"


def test_level_sets_and_labels_interval(fit):
    summary = fit.summary("mu", level=0.5)
    assert summary["mu"]["lower"] == pytest.approx(np.quantile(fit["mu"], 0.25))
    assert "25%" in str(summary)
    assert "50% equal-tailed" in str(summary)


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (104.11479, 0.046, "104.11"),
        (-0.0004, 0.02, "0.00"),
        (12345.6, 30, "12350"),
        (1e9 + 0.123, 0.01, "1000000000.12"),
        (1.2345e-9, 2e-11, "1.23e-09"),
        (3.0, 0.0, "3"),
        (np.inf, np.nan, "inf"),
    ],
)
def test_rounding_follows_monte_carlo_error(value, error, text):
    assert format_to_precision(value, error) == text


def test_export_formats_preserve_precision(fit):
    summary = fit.summary()
    mean = summary["theta[1,2]"]["mean"]
    parsed = json.loads(summary.to_json(), parse_constant=pytest.fail)
    assert (parsed["converged"], parsed["chains"], parsed["draws"]) == (True, 4, fit.draws)
    assert tuple(parsed["summary"]["mu"]) == STATISTIC_NAMES
    assert parsed["summary"]["theta[1,2]"]["mean"] == mean
    assert parsed["summary"]["fixed"]["r_hat"] is None
    rows = {row["variable"]: row for row in csv.DictReader(io.StringIO(summary.to_csv()))}
    assert float(rows["theta[1,2]"]["mean"]) == mean
    assert summary.to_pandas().loc["theta[1,2]", "mean"] == mean
    assert summary.to_polars()["mean"][2] == mean


def test_long_table_truncates_each_variable():
    conditionals = {
        "x": lambda state, rng: rng.normal(size=500),
        "last": lambda state, rng: rng.normal(),
    }
    summary = gs.gibbs(conditionals, draws=20, burn_in=0, seed=1).summary()
    assert "x[500]" not in str(summary)
    assert "more\nlast" in str(summary)
    assert "x[500]" in summary.to_text(None)


def test_html_and_csv_escape_names():
    conditionals = {name: lambda state, rng: rng.normal() for name in ("<script>", "=1+1")}
    fit = gs.gibbs(conditionals, draws=20, seed=1)
    assert "<script>" not in fit._repr_html_()
    assert "&lt;script&gt;" in fit._repr_html_()
    assert "\n'=1+1," in fit.summary().to_csv()


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda fit: fit["Theta"], "Did you mean theta"),
        (lambda fit: fit["theta[0,1]"], r"run from theta\[1,1\] to theta\[2,3\]"),
        (lambda fit: fit.summary(level=95), "between 0 and 1"),
        (lambda fit: fit.summary("nothing"), "no draws of nothing"),
        (lambda fit: fit.model, "hand-written"),
    ],
)
def test_invalid_fit_access_raises_errors(fit, invalid_call, message):
    with pytest.raises(gs.GibbsmithError, match=message):
        invalid_call(fit)
