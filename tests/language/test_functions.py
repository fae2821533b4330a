"""Every function against NumPy, both constant-folded and in machine code."""

import numpy as np
import pytest
from evaluation import EVALUATION_MODES, evaluate_output
from scipy import linalg, special, stats

from gibbsmith.functions import FUNCTIONS

REAL = np.array([-30, -2.5, -1, -0.5, -1e-9, 0, 0.3, 0.5, 1, 2.5, 40])
POSITIVE = np.array([1e-200, 1e-8, 0.3, 1, 2, 2.5, 7.9, 8.1, 171.5, 1e9, 1e200])
UNIT = np.array([1e-200, 1e-9, 0.01, 0.3, 0.5, 0.77, 0.999, 1 - 1e-9])

UNARY = {
    "abs": (np.abs, REAL),
    "sqrt": (np.sqrt, POSITIVE),
    "exp": (np.exp, REAL),
    "log": (np.log, POSITIVE),
    "logit": (special.logit, UNIT),
    "ilogit": (special.expit, REAL),
    "probit": (special.ndtri, UNIT),
    "phi": (special.ndtr, REAL),
    "cloglog": (lambda p: np.log(-np.log1p(-p)), UNIT),
    "icloglog": (lambda x: -np.expm1(-np.exp(x)), REAL),
    "log1p": (np.log1p, POSITIVE),
    "expm1": (np.expm1, POSITIVE),
    "log10": (np.log10, POSITIVE),
    "loggam": (special.gammaln, POSITIVE),
    "logfact": (lambda x: special.gammaln(x + 1), POSITIVE),
    "step": (lambda x: x >= 0, REAL),
    "round": (lambda x: np.floor(x + 0.5), REAL),
    "trunc": (np.trunc, REAL),
    **{name: (getattr(np, name), REAL) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{
        prefix + name: (getattr(np, f"arc{name}"), x)
        for prefix in ("a", "arc")
        for name, x in dict(
            sin=UNIT, cos=UNIT, tan=REAL, sinh=REAL, cosh=1 + POSITIVE, tanh=UNIT
        ).items()
    },
}


@pytest.mark.parametrize("mode", EVALUATION_MODES)
@pytest.mark.parametrize("name", UNARY)
def test_unary_function_matches_numpy(name, mode):
    function, x = UNARY[name]
    actual = evaluate_output(f"out <- {name}(x)", mode, x=x)
    with np.errstate(over="ignore"):
        expected = function(x)
    np.testing.assert_allclose(actual, expected, rtol=1e-12, atol=1e-14 * name.startswith("log"))


rng = np.random.default_rng(1)
ROOT = rng.normal(size=(4, 4))
# Long vectors use a different code path from short vectors. Both have ties.
u, v = np.array([3.0, 1, 2, 1]), np.array([0.5, 1, -2, 0])
x, A, S = np.round(rng.normal(size=20), 1), rng.normal(size=(3, 4)), ROOT @ ROOT.T
INPUTS = dict(u=u, v=v, x=x, A=A, S=S)
EXPRESSIONS = {
    "u + v - 1": u + v - 1,
    "-u * v / 3": -u * v / 3,
    "u^v + pow(v, u)": u**v + v**u,
    "(u < v) + 2 * (u <= v) + 4 * (u > v) + 8 * (u >= v)": [12, 10, 12, 12],
    "(u == v) + 2 * (u != v) + 4 * equals(u, v)": [2, 5, 2, 2],
    "(u && v) + 2 * (v || 0)": [3, 3, 3, 0],
    "ifelse(v, u, 7)": [3, 1, 2, 7],
    "c(sum(u), sum(x), sum(A, u, 1))": [7, x.sum(), A.sum() + 8],
    "c(prod(u), prod(x + 4), prod(u, 2))": [6, (x + 4).prod(), 12],
    "c(min(u), min(x), max(A), max(v, 0))": [1, x.min(), A.max(), 1],
    "c(mean(x), sd(x), mean(A), sd(u))": [x.mean(), x.std(ddof=1), A.mean(), u.std(ddof=1)],
    "c(length(A), dim(A), length(x[2:4]))": [12, 3, 4, 3],
    "c(A, u)": [*A.T.ravel(), *u],
    "c(rep(u, 2), rep(v, c(1, 0, 2, 1)))": [*u, *u, 0.5, -2, -2, 0],
    "c(sort(u), sort(x))": [*np.sort(u), *np.sort(x)],
    "c(rank(u), rank(x))": [4, 1, 3, 2, *stats.rankdata(x, "ordinal")],
    "c(order(u), order(x))": [2, 4, 3, 1, *np.argsort(x, kind="stable") + 1],
    "c(rank(u, 2), rank(u, 3), ranked(u, 3))": [2, 3, 2],
    "interp.lin(u[3], 1:4, v) + interp.lin(-9, 1:4, u) + interp.lin(2.25, 1:4, u)": 5.25,
    "c(inprod(u, v), inprod(A, A), u %*% v)": [u @ v, (A**2).sum(), u @ v],
    "A %*% S %*% t(A)": A @ S @ A.T,
    "c(A %*% u, u %*% S)": [*A @ u, *u @ S],
    "u %*% t(v)": np.outer(u, v),
    "inverse(S)": np.linalg.inv(S),
    "logdet(S)": np.linalg.slogdet(S)[1],
    "mexp(-S)": linalg.expm(-S),
    "x[round(u[1])] + A[round(u[2]), round(u[3])] + sum(S[round(u[1]), ])": x[2]
    + A[0, 1]
    + S[2].sum(),
    "c(dround(x[1] / 7, 2), dinterval(u[3], 1:3), dsum(u, v))": [round(x[0] / 7, 2), 1, *u + v],
}


@pytest.mark.parametrize("mode", EVALUATION_MODES)
@pytest.mark.parametrize("text", EXPRESSIONS)
def test_array_expression_matches_numpy(text, mode):
    actual = evaluate_output(f"out <- {text}", mode, **INPUTS)
    np.testing.assert_allclose(actual, EXPRESSIONS[text], rtol=1e-11, atol=1e-14)


def test_reference_tables_cover_every_function():
    tested = " ".join(EXPRESSIONS)
    assert [name for name in FUNCTIONS if name not in UNARY and name not in tested] == ["neg"]
