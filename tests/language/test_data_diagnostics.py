"""Misnamed variables, ambiguous loop ranges and infinities are reported with their cause."""

import re

import numpy as np
import pandas as pd
import pytest

import gibbsmith as gs

Y = [1, 2, 3, 2]


def build_model(statements, data, data_block=""):
    prefix = f"data {{ {data_block} }} " if data_block else ""
    return gs.Model.from_bugs(f"{prefix}model {{ a ~ dnorm(0, 1) {statements} }}", data=data)


def repeat_statements(statements):
    return f"for (i in 1:4) {{ {statements} }}"


def expect_error(text):
    return pytest.raises(gs.GibbsmithError, match=re.escape(text))


@pytest.mark.parametrize(
    ("statements", "data", "expected"),
    [
        ("y[i] ~ dnorm(a, 1) count[i] ~ dpois(3)", {"y": Y, "counts": Y}, "have counts"),
        ("y[i] ~ dnorm(a, 1)", {"Y": [*Y, 5]}, "have Y"),
        ("y[i] ~ dbern(ilogit(a))", {"Y": ["no", "yes", "no", "no"]}, "have Y"),
        ("y[i] ~ dnorm(a * age[i], 1) age[i] ~ dnorm(0, 1)", {"y": Y, "Age": Y}, "have Age"),
        ("y[i] ~ dnorm(x[i], 1) x[i] ~ dnorm(a, 1)", {"y": Y, "X": [1, None, 2, 3]}, "have X"),
    ],
)
def test_misnamed_variable_is_rejected(statements, data, expected):
    with expect_error(expected):
        build_model(repeat_statements(statements), data)


def test_misnamed_argument_of_length_is_named():
    with pytest.raises(gs.GibbsmithError, match=r"(?s)y is not in the data.*Did you mean Y"):
        build_model("for (i in 1:length(y)) { y[i] ~ dnorm(a, 1) }", {"Y": Y})


@pytest.mark.parametrize(
    ("statements", "unused_data"),
    [
        ("y[i] ~ dbin(0.5, N[i]) N[i] ~ dpois(5)", {"n": Y}),
        ("y[i] ~ dnorm(site[i], 1) site[i] ~ dnorm(a, 1)", {"Site": list("abcd")}),
        ("y[i] ~ dnorm(a, 1) y.pred[i] ~ dnorm(a, 1)", {"x.pred": Y}),
        ("y[i] ~ dnorm(a, 1)", {0: Y}),
    ],
)
def test_unrelated_column_is_accepted(statements, unused_data):
    model = build_model(repeat_statements(statements), pd.DataFrame({"y": Y, **unused_data}))
    assert model.data["y"].tolist() == Y


def test_shifted_loop_in_data_block_is_rejected():
    with expect_error("omits 1 observation of z"):
        build_model(
            repeat_statements("z[i] ~ dnorm(a, 1)"),
            {"y": Y, "n": 3},
            "for (i in 1:n + 1) { z[i] <- log(y[i]) }",
        )


def test_shifted_loop_is_found_beside_an_intended_shift():
    statements = """
      y[1] ~ dnorm(0, 1)
      for (i in 1:3 + 1) { y[i] ~ dnorm(a * y[i - 1], 1) }
      for (i in 1:3 + 1) { w[i] ~ dnorm(a, 1) }"""
    with expect_error("omits 1 observation of w"):
        build_model(statements, {"y": Y, "w": Y})


@pytest.mark.parametrize("loop_range", ["n + 1:4", "n * 1:3"])
def test_arithmetic_before_range_is_explained(loop_range):
    with expect_error("For the WinBUGS meaning, write ("):
        build_model(f"for (i in {loop_range}) {{ y[i] ~ dnorm(a * n, 1) }}", {"y": Y, "n": 2})


def test_parenthesised_range_is_scaled():
    model = build_model("for (i in 2 * (1:2)) { y[i] ~ dnorm(a, 1) }", {"y": Y})
    assert np.isfinite(model.graph.observed_values["y"]).tolist() == [False, True, False, True]


@pytest.mark.parametrize("is_in_data_block", [False, True])
def test_infinite_computed_response_names_the_datum(is_in_data_block):
    definition = repeat_statements("z[i] <- log(y[i])")
    statements = repeat_statements("z[i] ~ dnorm(a, 1)") + definition * (not is_in_data_block)
    with expect_error("log(y[i]) is -inf, where y[2] = 0"):
        build_model(statements, {"y": [1, 0, 2, 3]}, definition * is_in_data_block)


def test_infinite_covariate_of_missing_response_is_rejected():
    with expect_error("x[2] is inf"):
        build_model(
            repeat_statements("y[i] ~ dnorm(a * x[i], 1)"),
            {"y": [1, None, 2, 3], "x": [1, np.inf, 2, 3]},
        )


def test_zero_exposure_of_missing_response_predicts_zero():
    model = build_model(
        repeat_statements("y[i] ~ dpois(exp(a + log(E[i])))"),
        {"y": [1, None, 2, 3], "E": [1, 0, 2, 3]},
    )
    fit = model.sample(monitor=["y"], draws=20, burn_in=20, chains=1, seed=1, progress=False)
    assert (fit["y"][..., 1] == 0).all()


@pytest.mark.parametrize(("encoding", "label"), [("cp1250", "Šťáhlavy"), ("shift_jis", "東京、表")])
def test_comments_and_labels_may_have_any_encoding(tmp_path, encoding, label):
    text = f"model {{ # {label}\n for (i in 1:2) {{ y[i] ~ dnorm(a, 1) }} a ~ dnorm(0, 1) }}"
    (tmp_path / "model.bug").write_text(text, encoding)
    (tmp_path / "data.csv").write_text(f"town,y\n{label},1.5\n{label},2\n", encoding)
    model = gs.Model.from_file(tmp_path / "model.bug", data=tmp_path / "data.csv")
    assert model.data["y"].tolist() == [1.5, 2]


@pytest.mark.parametrize(
    "statements",
    [
        "r <- rank(m) y ~ dnorm(m[r[1]], 1)",
        "u ~ dbern(0.5) v ~ dbern(0.5 * u) w ~ dbern(0.5 - u / 2) y ~ dnorm(m[1 + u + v + w], 1)",
    ],
)
def test_valid_computed_subscript_has_no_note(statements):
    model = build_model(f"for (j in 1:3) {{ m[j] ~ dnorm(a, 1) }} {statements}", {"y": 1})
    assert not model.graph.notes
