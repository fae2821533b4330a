"""The text and LaTeX output of `explain`. tests/conditionals checks its formulas numerically."""

import re
from pathlib import Path

import numpy as np
import pytest
from small_models import MODELS

import gibbsmith as gs

EXAMPLES = Path(__file__).parents[2] / "examples"


def explain_model(text, data):
    return gs.Model.from_bugs(f"model {{\n{text}\n}}", data).explain()


def get_normalised_lines(explanation):
    return [" ".join(line.split()) for line in str(explanation).splitlines()]


@pytest.mark.parametrize(
    ("model", "data", "conditionals"),
    [
        (
            "league",
            "league",
            [
                "theta[i] | rest ~ Gamma(shape = alpha + sum_j goals[i,j], "
                "rate = beta + n_matches)",
                "beta | rest ~ Gamma(shape = 1 + n_teams * alpha, rate = 0.1 + sum_i theta[i])",
            ],
        ),
        (
            "normal",
            "normal",
            [
                "mu | rest ~ Normal(mean = tau * sum_i x[i] / (1 + n * tau), "
                "precision = 1 + n * tau)",
                "tau | rest ~ Gamma(shape = 2 + n / 2, rate = 1 + sum_i (x[i] - mu)^2 / 2)",
            ],
        ),
        (
            "cauchy",
            "iq",
            [
                "lambda | rest ~ "
                "Exponential(rate = (1 + (theta - location)^2 / scale_squared) / 2)",
                "theta | rest ~ "
                "Normal(mean = (lambda * location / scale_squared + sum_i x[i] / variance)"
                " / precision, precision = lambda / scale_squared + n / variance)",
            ],
        ),
    ],
)
def test_explain_prints_textbook_conditionals(model, data, conditionals):
    text = str(gs.Model.from_file(EXAMPLES / f"{model}.bug", EXAMPLES / f"{data}.json").explain())
    for conditional in conditionals:
        assert f"{conditional}     exact draw" in text


@pytest.mark.parametrize(
    ("model", "expected_text"),
    [
        ("a mixture", "w[1:3] | rest ~ Dirichlet(concentration[k] = alpha[k] + #{i: z[i] = k})"),
        ("a mixture", "Categorical(log weight of z[i] = log(w[z[i]]) + log(tau[z[i]]) / 2 - "),
        ("a mixture", "tau[k] | rest ~ Gamma(shape = 4 + #{i: z[i] = k} / 2, "
                      "rate = 4 + sum_{i: z[i] = k}"),
        ("a mixture", "summed out of the joint update"),
        ("gamma and Poisson", "slice sampling, because its terms match no family with an exact"),
        ("gamma in a power", "1 / sd^2 | rest ~ Gamma(shape = 2.5, rate = sum_i y[i]^2 / 2), "
                             "truncated to 0.3 < sd < 1.5"),
        ("Wishart", "Wishart(inverse scale[k,j] = R[k,j] + "
                    "sum_i (y[i,k] - mu[k]) * (y[i,j] - mu[j]), degrees of freedom = 7)"),
        ("Cauchy, t and Laplace priors",
         "lambda | rest ~ InverseGaussian(mean = 2 / abs(c - 0.5), shape = 4)"),
        ("repeated t and Laplace data", "lambda[i] | rest ~ Gamma(shape = "),
        ("two paths to one child",
         "v | rest ~ GeneralisedInverseGaussian(p = 2.5, a = 4, b = s^2)"),
        ("occupancy", "p | rest ~ Beta(a = 1 + sum_{i, j: observed(y[i,j])} y[i,j], "),
        ("occupancy", "prediction forward sampling"),
        ("bounds that are random", "where x ~ dunif(0, top) is possible"),
        ("censoring", "likelihood over[i] ~ dinterval(t[i], limit[i]), for i in 1:4"),
        ("a chain block", "for x[2] to x[39]"),
        ("a chain block", "in one block of 40, which is multivariate normal"),
        ("an arrowhead block", "integrated out of the joint update"),
        ("an arrowhead block", "precision 1, so sd = 1"),
        ("logistic random effects", "partially non-centred"),
        ("a recursion", "through n[t] <- n[t - 1] * exp(r[t - 1] - d * n[t - 1]), for t in 2:6"),
    ],
)  # fmt: skip
def test_explanation_contains_expected_text(model, expected_text):
    lines = get_normalised_lines(explain_model(*MODELS[model][:2]))
    assert any(expected_text in line for line in lines), "\n".join(lines)


def test_normal_prior_shows_implied_sd():
    lines = get_normalised_lines(explain_model("m ~ dnorm(0, 100); y ~ dnorm(m, 1)", dict(y=1)))
    assert "prior m ~ dnorm(0, 100) precision 100, so sd = 0.1" in lines


def test_inlined_definition_uses_caller_loop_counters():
    text = """for (k in 1:3) { m[k + 1] <- a * x[k] }
    for (i in 1:4) { y[i] ~ dnorm(m[g[i]], 1) }
    a ~ dnorm(0, 1)"""
    data = dict(x=[1, 2, 5], g=[2, 4, 4, 3], y=[1, 2, 3, 4])
    assert "precision = 1 + sum_i x[g[i] - 1]^2" in str(explain_model(text, data))


def test_explain_omits_formula_without_valid_label():
    text = """for (i in 1:3) { m[index[i]] <- a * x[i]; y[i] ~ dnorm(m[i], 1) }
    a ~ dnorm(0, 1)"""
    lines = get_normalised_lines(
        explain_model(text, dict(x=[1, 2, 5], index=[3, 1, 2], y=[1, 2, 3]))
    )
    assert not any("| rest" in line for line in lines)
    assert "update exact draw from a normal distribution" in lines


def test_explain_abbreviates_wide_regression():
    text = """for (i in 1:200) { y[i] ~ dnorm(inprod(X[i, ], b[]), tau) }
    for (k in 1:40) { b[k] ~ dnorm(0, 1) }
    tau ~ dgamma(1, 1)"""
    rng = np.random.default_rng(0)
    lines = get_normalised_lines(
        explain_model(text, dict(X=rng.normal(size=(200, 40)), y=rng.normal(size=200)))
    )
    assert "and likewise for the other elements" in lines
    assert len(lines) < 30 and max(map(len, lines)) < 400


def test_explain_reports_model_without_unknowns():
    assert (
        str(explain_model("y ~ dnorm(0, 1)", dict(y=1))) == "The model has no unknowns to sample."
    )


def test_latex_escapes_variable_names():
    text = """for (i in 1:2) { y_1[i] ~ dnorm(input, tau.a_b^2) }
    input ~ dnorm(0, 1); tau.a_b ~ dexp(1)"""
    explanation = explain_model(text, dict(y_1=[1, 2]))
    latex = explanation.latex()
    assert (
        r"\mathrm{tau.a\_b}" in latex and r"\mathrm{y\_1}_{i}" in latex and r"\input" not in latex
    )
    assert not re.search(r"(?<!\\)[_^](?!\{)|(?<!\\)[%#$~]", latex)
    assert latex.count("{") == latex.count("}") and latex.count(r"\left(") == latex.count(
        r"\right)"
    )
    assert explanation._repr_latex_() == latex.replace("\\[\n", "$$\n").replace("\n\\]", "\n$$")
