"""Groups, prediction, risk studies, executors, argument validation and the CLI commands."""

import io
import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import gibbsmith as gs
from gibbsmith.cli import main

LEAGUE = str(Path(__file__).parents[2] / "examples" / "simulated_league.csv")
COMMAND = ["shrink", LEAGUE, "--id", "team", "--count", "goals", "--exposure", "matches"]
GROUPED = pl.DataFrame(
    {"g": list("abababab"), "u": list("ppqqrrss"), "y": [1, 30, 4, 9, 2, 22, 7, 50]}
)


def test_groups_are_fitted_separately():
    result = gs.shrink(GROUPED, id="u", count="y", by="g")
    assert result.units["g", "id"].rows() == GROUPED["g", "u"].rows()
    single_group = gs.shrink(GROUPED.filter(g="b"), id="u", count="y")
    assert result.units.filter(g="b").drop("g").equals(single_group.units)
    assert result.population["b"] == result.groups["b"].population == single_group.population
    assert result.check().groups["b"].p_value == single_group.check().p_value
    new_unit = GROUPED.tail(1)
    assert result.predict(new_unit).drop("g").equals(single_group.predict(new_unit))
    assert "Group b" in str(result)
    with pytest.raises(gs.DataError, match="group c, which was not fitted"):
        result.predict({"g": ["c"], "u": ["p"], "y": [1]})


def test_error_message_names_group():
    with pytest.raises(gs.DataError, match="in the group b: no unit has any trials"):
        gs.shrink({"g": ["a", "b"], "y": [1, 0], "n": [2, 0]}, successes="y", trials="n", by="g")


def test_prediction_uses_fitted_categories():
    table = {"y": [1, 2, 0, 11, 9, 13.0], "kind": ["low"] * 3 + ["high"] * 3}
    result = gs.shrink(table, estimate="y", covariates="kind", fixed={"tau2": 1})
    assert result.population["kind[low]"] == pytest.approx(-10, abs=1e-4)
    # The new unit's prior has mean 1 and variance 1 + 2 / 3.
    assert result.predict({"y": [5], "kind": ["low"]})["mean"] == pytest.approx([3.5])
    with pytest.raises(gs.DataError, match="row 1, column kind: the category middle was not in"):
        result.predict({"y": [5], "kind": ["middle"]})


def test_posterior_grid_matches_interval_limits():
    result = gs.shrink(LEAGUE, id="team", count="goals", exposure="matches")
    grid = result.population_posterior()
    is_inside = (grid["mean"] > result.population["mean_lower"]) & (
        grid["mean"] < result.population["mean_upper"]
    )
    assert grid["weight"][is_inside].sum() == pytest.approx(0.95, abs=0.01)


def test_executors_match_serial_result():
    distributed = pytest.importorskip("distributed")

    def run_on_executor(executor):
        units = gs.shrink(GROUPED, id="u", count="y", by="g", executor=executor).units
        return units.rows(), gs.risk(
            units=[3, 4], replications=3, seed=1, executor=executor
        ).table.rows()

    expected = run_on_executor(None)
    with ThreadPoolExecutor(2) as threads:
        assert run_on_executor(threads) == expected
    options = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        assert run_on_executor(client) == expected
        assert main([*COMMAND, "--by", "matches", "--scheduler", cluster.scheduler_address]) == 0


def test_bayes_risk_matches_closed_form():
    table = gs.risk(units=[5, 100], population={"tau2": 3}, replications=80, seed=1).table
    rows = {(row["units"], row["estimator"]): row for row in table.iter_rows(named=True)}
    for units in (5, 100):
        pooled = 3 * (1 - 1 / units) + 1 / units
        for estimator, risk in {"raw": 1, "oracle": 0.75, "pooled": pooled}.items():
            row = rows[units, estimator]
            assert abs(row["risk"] - risk) < 4 * row["risk_se"]
    for estimator in ("eb", "hb"):
        excess = [
            rows[units, estimator]["risk"] - rows[units, "oracle"]["risk"] for units in (5, 100)
        ]
        assert excess[0] > 3 * excess[1] > 0
    assert rows[100, "hb"]["coverage"] == pytest.approx(0.95, abs=0.015)
    assert rows[100, "hb"]["population_width"] == pytest.approx(2 * 1.96 * 0.2, rel=0.05)


def test_count_family_risk_matches_closed_form():
    study = gs.risk("poisson", truth=[1, 2, 6], exposure=4, units=30, replications=40, seed=2)
    raw = study.table.row(0, named=True)
    assert study.kind == "frequentist" and abs(raw["risk"] - 3 / 4) < 4 * raw["risk_se"]
    oracle = gs.risk("binomial", units=50, replications=30, seed=3).table.row(2, named=True)
    assert abs(oracle["risk"] - 0.25 * 0.75 * 50 / (51 * 100)) < 4 * oracle["risk_se"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": None}, "exactly one family"),
        ({"estimate": "y"}, "exactly one family"),
        ({"count": None, "successes": "y"}, "successes requires trials"),
        ({"count": None, "se": "y"}, "se requires estimate"),
        ({"seed": -1}, "seed must be"),
        ({"method": "HB"}, "Did you mean hb?"),
        ({"level": 95}, "level must lie between"),
        ({"threshold": -1}, "threshold must be a number"),
        ({"method": "oracle", "fixed": {"mean": 1}}, "requires fixed to determine all"),
        ({"fixed": {"shap": 1}}, "Did you mean shape?"),
        ({"fixed": {"rate": -1}}, "rate must lie between"),
        ({"fixed": {"rate": 1, "shape": 1, "mean": 2}}, "determine one another"),
        ({"hyperprior": "flat"}, "for the normal family"),
        ({"hyperprior": "gamma(1)"}, "there is no hyperprior"),
        ({"covariates": ["same"]}, "same is constant"),
        ({"covariates": 3}, "takes the names of columns"),
    ],
)
def test_invalid_option_raises_descriptive_error(options, message):
    with pytest.raises(gs.GibbsmithError, match=re.escape(message)):
        gs.shrink(GROUPED.with_columns(same=0.1), **{"count": "y"} | options)


@pytest.mark.parametrize(
    "table", [None, [1, 2], {"y": 3}, {"y": np.ones((2, 2))}, {"y": []}, {"y": [[1], [2]]}]
)
def test_invalid_table_raises_data_error(table):
    with pytest.raises(gs.DataError):
        gs.shrink(table, count="y")


@pytest.mark.parametrize(
    "options",
    [
        {"units": 1},
        {"units": []},
        {"trials": 5},
        {"se": 0},
        {"truth": "ab"},
        {"replications": 10**7},
    ],
)
def test_invalid_risk_option_raises_error(options):
    with pytest.raises(gs.GibbsmithError):
        gs.risk(**options)


def test_shrink_command_writes_requested_output(capsys, tmp_path):
    assert main([*COMMAND, "--format", "json", "--fixed", "shape=10"]) == 0
    captured = capsys.readouterr()
    expected = gs.shrink(LEAGUE, id="team", count="goals", exposure="matches", fixed={"shape": 10})
    assert json.loads(captured.out)["units"] == expected.units.to_dicts()
    assert "negative binomial" in captured.err
    assert main([*COMMAND, "--out", str(tmp_path / "out.csv")]) == 0
    assert "95% equal-tailed" in capsys.readouterr().out
    assert len(pl.read_csv(tmp_path / "out.csv")) == 20
    assert main([*COMMAND, "--show-model"]) == 0
    assert "theta[i] ~ dgamma(m * k, k)" in capsys.readouterr().out


def test_shrink_command_does_not_overwrite_input(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("y\n1\n2\n")
    assert main(["shrink", str(path), "--count", "y", "--out", str(path)]) == 2
    assert path.read_text() == "y\n1\n2\n"


def test_risk_command_matches_python_api(capsys):
    command = [
        "risk",
        "--units",
        "4,6",
        "--population",
        "tau2=2",
        "--replications",
        "3",
        "--seed",
        "1",
    ]
    assert main([*command, "--format", "json"]) == 0
    expected = gs.risk(units=[4, 6], population={"tau2": 2}, replications=3, seed=1)
    assert json.loads(capsys.readouterr().out)["table"] == expected.table.to_dicts()
    assert main(command) == 0
    assert capsys.readouterr().out == f"{expected}\n"


def test_default_standard_error_is_reported():
    table = {"x": [100, 350, -200, 40], "error": [50, 60, 70, 80]}
    assert "taken to be 1" in str(gs.shrink(table, estimate="x"))
    assert "taken to be 1" not in str(gs.shrink(table, estimate="x", se="error"))


def test_piped_output_uses_utf8_under_legacy_code_page(tmp_path, monkeypatch):
    (path := tmp_path / "t.csv").write_text("town,y\nŁódź,3\nBern,5\n", encoding="utf-8")
    monkeypatch.setattr("sys.stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert main(["shrink", str(path), "--id", "town", "--count", "y"]) == 0
    assert "Łódź" in pipe.buffer.getvalue().decode()
