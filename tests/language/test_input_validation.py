"""Legal models are accepted, and data that make a model invalid are named."""

import re

import numpy as np
import pytest
from evaluation import build_model, sample_variable

import gibbsmith as gs
from gibbsmith.files.model_data.loader import load_data

NA, INF = np.nan, np.inf
LINE = "b ~ dnorm(0, 1) for (i in 1:3) { y[i] ~ dnorm(b * x[i], 1) }"


def format_regression(likelihood):
    return f"a ~ dnorm(0, 1) b ~ dnorm(0, 1) for (i in 1:3) {{ {likelihood} }}"


# A model, its data, and the exact posterior mean of p.
LEGAL_MODELS = [
    ("z ~ dbern(1) y ~ dbern(z * p)", {"y": 0}, 1 / 3),
    ("z ~ dbern(0) y ~ dbern((1 - z) * p)", {"y": 0}, 1 / 3),
    ("z ~ dbin(1, 3) y ~ dbin(p, z)", {"y": 0}, 1 / 5),
    ("z ~ dpois(2) w ~ dbin(1, z) y ~ dbin(p, z)", {"y": 0, "w": 3}, 1 / 5),
    (
        "for (i in 1:3) { z[i] ~ dbin(q[i], 2) y[i] ~ dbin(p, z[i]) }",
        {"y": [0, 0, 1], "q": [1, 0, 0.5]},
        3 / 8,
    ),
    ("z ~ dpois(0) y ~ dbin(p, z + 1)", {"y": 0}, 1 / 3),
    ("z ~ dnegbin(1, 2) y ~ dbin(p, z + 1)", {"y": 0}, 1 / 3),
    ("z[1:2] ~ dmulti(c(0, 1), 2) y ~ dbin(p, z[2])", {"y": 0}, 1 / 4),
    (
        "for (i in 1:3) { z[i] ~ dbern(q[i]) y[i] ~ dbern(z[i] * p) }",
        {"y": [0, 0, 0], "q": [1, 0, 0.5]},
        3 / 10,
    ),
    (
        "for (i in 1:2) { for (j in 1:2) { e[i, j] <- step(i - j) } } "
        "for (j in 1:2) { for (k in 1:2) { e[k, j] ~ dbern(p) } }",
        {},
        4 / 6,
    ),
    ("for (i in 2:3) { e[i] ~ dbern(p) } e[1:3] <- c(0, 1, 1)", {}, 3 / 4),
    ("for (i in (1:2) + 1) { y[i] ~ dbern(p) }", {"y": [0, 1, 1]}, 3 / 4),
    ("for (i in 1:2 + 1) { y[i] ~ dbern(p * y[i - 1]) }", {"y": [1, 1, 1]}, 3 / 4),
    (
        "for (i in 1:2) { y[i] ~ dbern(ifelse(n[i] > 0, p / n[i], 0.5)) }",
        {"y": [1, 1], "n": [1, 0]},
        2 / 3,
    ),
    ("k ~ dcat(c(0, 1, 1)) y ~ dbern(p * v[k - 1])", {"y": 1, "v": [1, 1]}, 2 / 3),
]


@pytest.mark.parametrize(("text", "data", "expected"), LEGAL_MODELS)
def test_legal_model_gives_exact_mean(text, data, expected):
    draws = sample_variable(f"p ~ dunif(0, 1) {text}", "p", **data)
    assert draws.mean() == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    "text",
    [
        format_regression("log(mu[i]) <- log(x[i]) + a y[i] ~ dpois(mu[i])"),
        format_regression("y[i] ~ dbern(exp(-exp(a) / (1 - x[i])))"),
        format_regression("y[i] ~ dnorm(min(a, limit[i]), 1) T(, limit[i])"),
        format_regression("y[i] ~ dbern(phi((limit[i] - a) * exp(b)))"),
        format_regression("r[i] <- a / x[i] y[i] ~ dnorm(ifelse(x[i] > 0, r[i], 0), 1)"),
        "k ~ dunif(0, 3) w ~ dnorm(x[trunc(k) + 1], 1)",
        "k ~ dunif(0, 3) w ~ dnorm(ifelse(k > 0.5, x[round(k)], 0), 1)",
        "k ~ dbern(0.5) w ~ dnorm(k * x[k], 1)",
        "k ~ dpois(0.01) w ~ dnorm(x[k + 1], 1)",
        "j ~ dbern(0.5) k ~ dbern(0.5 * (1 - j)) w ~ dnorm(x[j + 2 * k + 1], 1)",
        "k ~ dbin(0.5, 3) w ~ dbin(0.5, k) y[1] ~ dnorm(x[k], 1)",
        "r ~ dunif(0, 1) s[1:2] ~ ddirch(c(1 / r - 1, 1)) w ~ dbern(s[1])",
        "q[1:3] ~ ddirch(c(1, 1, 1)) s[1:2] ~ ddirch(c(1 - sum(q[1:2]), 1)) w ~ dbern(s[1])",
        "r ~ dnorm(0, 1) s[1:2] ~ ddirch(c(abs(r), pow(r, 2))) w ~ dbern(s[1])",
    ],
)
def test_valid_infinity_subscript_or_concentration_is_accepted(text):
    data = {"x": [0, 0.5, 0.7], "y": [0, 1, 1], "limit": [1, 2, INF], "w": 1}
    notes = build_model(text, **data).graph.notes
    assert not [note for note in notes if "line" in note]


X_WITH_INFINITY = {"x": [1, INF, 2], "y": [1, 1, 0]}
X_WITH_ZERO = {"x": [1, 0, 2], "y": [1, 1, 0]}
# A model, its data, and a fragment of the error message.
INVALID_MODELS = [
    (LINE, X_WITH_INFINITY, "x[2] is inf in the data"),
    (format_regression("logit(q[i]) <- a + b * x[i] y[i] ~ dbern(q[i])"), X_WITH_INFINITY, "x[2]"),
    (format_regression("y[i] ~ dnorm(b * (x[i] - mean(x)), 1)"), X_WITH_INFINITY, "x[2] is inf"),
    (format_regression("y[i] ~ dnorm(a, 1 / x[i])"), X_WITH_ZERO, "divides by 0, where x[2] = 0"),
    (format_regression("y[i] ~ dnorm(a / x[i], 1)"), X_WITH_ZERO, "x[2] = 0"),
    (format_regression("y[i] ~ dnorm(b * log(x[i]), 1)"), X_WITH_ZERO, "is -inf, where x[2] = 0"),
    (format_regression("y[i] ~ dnorm(b * sqrt(x[i] - 1), 1)"), X_WITH_ZERO, "x[2] = 0"),
    (format_regression("y[i] ~ dpois(x[i] * exp(a))"), X_WITH_ZERO, "x[2] is 0 in the data"),
    (format_regression("log(m[i]) <- log(x[i]) + a y[i] ~ dpois(m[i])"), X_WITH_ZERO, "x[2] = 0"),
    (format_regression("y[i] ~ dt(a, 1, x[i])"), X_WITH_INFINITY, "must be finite"),
    (
        "for (j in 1:40) { b[j] ~ dnorm(0, 1) } "
        "for (i in 1:2) { y[i] ~ dnorm(inprod(X[i, ], b), 1) }",
        {"X": [[1] * 40, [1] * 39 + [INF]], "y": [1, 2]},
        "X[2,40] is inf",
    ),
    (
        "b ~ dnorm(0, 1) y[1] ~ dpois(1) for (i in 2:5) { y[i] ~ dpois(exp(b * log(y[i - 1]))) }",
        {"y": [3, 0, 2, NA, 1]},
        "y[2] = 0",
    ),
    (
        "for (s in 1:2) { k[s] ~ dexp(1) t[s] <- k[s] / (n[s] - 1) } y ~ dnorm(0, 1 / sum(1 / t))",
        {"n": [5, 1], "y": 1},
        "n[2] = 1",
    ),
    ("k ~ dunif(0, 3) y ~ dnorm(m[round(k)], 1)", {"m": [0, 1, 2], "y": 1}, "from 0 to 3"),
    ("k ~ dunif(0, 3) y ~ dnorm(sum(m[round(k), ]), 1)", {"m": np.eye(3), "y": 1}, "from 0 to 3"),
    ("k ~ dbin(0.5, 3) y ~ dnorm(m[k], 1)", {"m": range(9), "y": 1}, "needs 1 added"),
    ("k ~ dcat(m) y ~ dnorm(m[(k + 1) / 2], 1)", {"m": [1, 1, 1], "y": 1}, "can be 1.5"),
    ("j ~ dcat(m) k ~ dcat(m) y ~ dnorm(m[j + k], 1)", {"m": [1, 1], "y": 1}, "from 2 to 4"),
    (
        "u ~ dunif(0, 1) a <- 1 - step(u - 0.3) * step(0.300001 - u) "
        "s[1:2] ~ ddirch(c(a, 1)) y ~ dbern(s[1])",
        {"y": 0},
        "concentration of s[1] may be 0",
    ),
    (
        "p ~ dunif(0, 1) for (i in 1:n + m) { y[i] ~ dbern(p) }",
        {"n": 1, "m": 2, "y": [1, 1, 0]},
        "omits 2 observations of y",
    ),
    (
        "p ~ dunif(0, 1) for (i in 1:2 * n) { y[i] ~ dbern(p) }",
        {"n": 2, "y": [1, 1, 0, 0]},
        "write 1:(2 * n)",
    ),
    ("for (i in 1:n + 1) { z[i] ~ dbern(0.5) } s <- sum(z[])", {"n": 2}, "write 1:(n + 1)"),
    ("for (i in 1:n - 1) { z[i] ~ dbern(0.5) }", {"n": 3}, "write 1:(n - 1)"),
    ("p ~ dunif(0, 1) e <- 1 e ~ dbern(p) e ~ dbern(1 - p)", {}, "e is defined twice"),
    (LINE, {"x": [1, 2, 4], "yield": [2, 4, 7]}, "the data have yield"),
    (LINE + " w ~ dnorm(b, 1)", {"x": [1, 2, 4], "Y": [2, 4, 7], "w": 1}, "Did you mean Y?"),
]


@pytest.mark.parametrize(("text", "data", "fragment"), INVALID_MODELS)
def test_invalid_input_is_named(text, data, fragment):
    with pytest.raises(gs.GibbsmithError, match=re.escape(fragment)):
        build_model(text, **data)


@pytest.mark.parametrize(
    ("text", "fragment"),
    [
        (format_regression("y[i] ~ dbern(ilogit(a + b * log(x[i])))"), "where x[2] = 0"),
        ("m ~ dexp(0.1) k ~ dpois(m) y[1] ~ dnorm(x[k], 1)", "may leave its range"),
    ],
)
def test_restriction_of_the_prior_adds_note(text, fragment):
    assert any(fragment in note for note in build_model(text, **X_WITH_ZERO).graph.notes)


def test_response_may_be_absent_beside_row_numbers():
    assert "y" in build_model(LINE, x=[1, 2, 4], id=[1, 2, 3]).graph.parameter_names


@pytest.mark.parametrize(
    ("header", "expected"),
    [("x,crop yield,site", ["x", "crop yield"]), ("x,y,year", ["x", "y"])],
)
def test_csv_keeps_columns_that_may_be_a_misnamed_response(tmp_path, header, expected):
    path = tmp_path / "data.csv"
    path.write_text(f"{header}\n1,2,{'north' if 'site' in header else 2020}\n")
    assert list(load_data(path, {"x", "y", "b"}, stochastic_names={"y", "b"})) == expected


def test_each_data_set_simulates_its_own_data_block(tmp_path):
    text = "data { y ~ dnorm(truth, 1) } model { a ~ dnorm(0, 1) y ~ dnorm(a, 1) }"
    model = build_model(text, truth=0)
    options = {"seed": 1, "draws": 10, "chains": 1, "progress": False}
    fits, repeated_fits = (model.sample_many([{"truth": 0}] * 3, **options) for _ in range(2))
    responses = [float(fit.model.observed["y"]) for fit in fits]
    assert len(set(responses)) == 3
    assert [fit.model.observed["y"] for fit in repeated_fits] == responses
    fits[2].save(tmp_path / "fit.npz")
    assert gs.load(tmp_path / "fit.npz").model.observed["y"] == responses[2]
