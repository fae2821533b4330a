"""The semantics of the language: the rules of JAGS 4.3, and the extensions."""

import numpy as np
import pytest
from evaluation import build_model, evaluate_output, sample_variable
from scipy import integrate, stats

NA = np.nan
DATA = dict(v=[10, 20, 30, 40], A=[[1, 2, 3], [4, 5, 6]], N=4)

VALUES = {
    # Precedence and numbers
    "c(2^3^2, 2^-1, -2^2, 2**3, 8 / 2 * 2, 1 - 2 - 3)": [512, 0.5, -4, 8, 8, -4],
    "c(-1:2, 1:3 + 1, 1:N - 1)": [-1, 0, 1, 2, 2, 3, 4, 0, 1, 2, 3],
    "3000 / v %*% v": 1,
    "c(1 || 0 && 0, 2 && -1, 1 + 1 == 2, 1e3, 1.E-2, .5)": [1, 1, 1, 1000, 0.01, 0.5],
    # Zero times anything
    "c(0 * log(0), log(0) * 0, (N - 4) * log(N - 4), 0 * exp(1000))": [0, 0, 0, 0],
    # Arrays
    "c(A)": [1, 4, 2, 5, 3, 6],
    "c(v[], A[, 2], A[2, ], N[1])": [10, 20, 30, 40, 2, 5, 4, 5, 6, 4],
    "c(v[N / 2], v[c(1, 3)], v[(0.1 + 0.2) * 10])": [20, 10, 30, 30],
    "A[c(2, 1), 2:3]": [[5, 6], [2, 3]],
    "c(1, 3:2, v[3:2], v[5:4], 1:(N / 2))": [1, 1, 2],
    "A * 2 - A / A": [[1, 3, 5], [7, 9, 11]],
    # Edge cases of functions
    "round(c(2.5, -2.5, -0.5))": [3, -2, 0],
    "c(trunc(-1.7), step(0), step(-1e-300), pow(0, 0), pow(-2, 2))": [-1, 1, 0, 1, 4],
    "c(equals(0.1 + 0.2, 0.3), equals(1e-20, 0), 0.1 + 0.2 == 0.3)": [1, 1, 0],
    "c(log(0), logit(0), logit(1), exp(1000), 1 / 0)": [-np.inf, -np.inf, np.inf, np.inf, np.inf],
    "c(exp(logfact(2.5)), ilogit(40) == 1)": [3.3233509704478426, 1],
    "c(phi(-40) > 0, phi(9) < 1)": [1, 1],
    "c(ifelse(1, 2, log(-1)), max(v, 0), 49 / 49 == 1)": [2, 40, 1],
    "c(dround(0.25, 1), dround(25, -1), dround(35, -1), dround(1.5, 0))": [0.2, 20, 40, 2],
    "c(dinterval(2, 2), dinterval(2.1, 2), dinterval(35, v))": [0, 1, 3],
    "c(pbinom(1, 0.5, 2), dweibull(1, 2, 3) / dweib(1, 2, 3))": [0.75, 1],
}


@pytest.mark.parametrize("text", VALUES)
def test_expression_evaluates_to_expected_value(text):
    np.testing.assert_allclose(evaluate_output(f"out <- {text}", **DATA), VALUES[text], rtol=1e-14)


STATEMENTS = {
    "out = a; a <- 1 /* so */ + 2 # far": 3,
    "T <- 1 I <- 2 t <- 3 c <- 4 length <- 5 out <- T + I + t + c + length": 15,
    "for (i in c(1, 3)) { out[i] <- i }": [1, NA, 3],
    "for (i in 2) { out[i] <- i }": [NA, 2],
    "for (N in 1:2) { out[N] <- N }": [1, 2],
    "out <- 1 for (i in 3:2) { other[i] <- unknown }": 1,
    "k <- N - 2 for (i in 1:k) { out[i] <- v[i + k] }": [30, 40],
    "for (i in 1:2) { for (j in 1:i) { out[i, j] <- A[i, j] } }": [[1, NA], [4, 5]],
    "log(out[1]) <- 0 logit(out[2]) <- 0 probit(out[3]) <- 0": [1, 0.5, 0.5],
    "cloglog(out) <- log(log(2))": 0.5,
    "for (i in 1:3) { out[i] <- out[i + 1] * 2 } out[4] <- 1": [8, 4, 2, 1],
    "for (i in 1:3) { out[i] <- sum(c(0, v[1:(i - 1)])) }": [0, 10, 30],
    "for (i in 1:2) { out[i, 1:2] <- c(v[1:(i - 1)], 0, v[(i + 1):2]) }": [[0, 20], [10, 0]],
    "var out[2]; model { out[] <- v[1:2] }": [10, 20],
    "data { n <- dim(A) } model { for (i in 1:n[2]) { out[i] <- i } }": [1, 2, 3],
    "out ~ dsum(N, 1)": 5,
}


@pytest.mark.parametrize("text", STATEMENTS)
def test_statements_evaluate_to_expected_value(text):
    np.testing.assert_allclose(evaluate_output(text, **DATA), STATEMENTS[text])


def test_recursion_through_concatenation_reports_no_cycle():
    text = "for (t in 1:3) { out[t, 1:2] <- c(out[t + 1, 2], out[t + 1, 1]) } out[4, 1:2] <- x"
    assert evaluate_output(text, "scalar", x=[1, 2]).tolist() == [[2, 1], [1, 2], [2, 1], [1, 2]]


def integrate_mean(density, low=-np.inf, high=np.inf):
    area, moment = (integrate.quad(lambda x, k=k: x**k * density(x), low, high)[0] for k in (0, 1))
    return moment / area


def compute_weighted_mean(values, weights):
    return np.average(values, weights=weights)


norm, SMALL_COUNTS, COUNTS = stats.norm, np.arange(8), np.arange(8, 80)
X = "x ~ dnorm(0, 1)\n"
PRIOR = stats.poisson.pmf(COUNTS, 20)
# The posterior mean of x, and the data.
MEANS = {
    # Invalid parameters and arguments have density zero.
    X + "y ~ dnorm(0, x)": (integrate_mean(lambda x: norm.pdf(x) * norm.pdf(1, 0, x**-0.5), 0), 1),
    X + "y ~ dnorm(log(x), 1)": (
        integrate_mean(lambda x: norm.pdf(x) * norm.pdf(np.log(x) - 1), 0),
        1,
    ),
    "x ~ dunif(0, 1) y ~ dbern(2 * x)": (1 / 3, 1),
    "x ~ dpois(2) y ~ dnorm(v[x], 1) v <- c(0, 0)": (1.5, 1),
    # Predictive nodes do not affect the posterior.
    X + "w ~ dnorm(0, x)": (0, None),
    # T(,) renormalises, and includes its ends; I(,) and C(,) censor.
    X + "y ~ dnorm(x, 1) T(0, )": (
        integrate_mean(lambda x: norm.pdf(x) * norm.pdf(x - 1) / norm.cdf(x), -9, 9),
        1,
    ),
    "x ~ dnorm(0, 1) T(50, )": (50.01998, None),
    "x ~ dnorm(0, 1) T(-51, -50)": (-50.01998, None),
    "x ~ dunif(0, 20) y ~ dnorm(x, 100) T(0, 1)": (
        integrate_mean(lambda x: stats.truncnorm.pdf(0.999, -10 * x, 10 - 10 * x, x, 0.1), 0, 20),
        0.999,
    ),
    X + "y ~ dnorm(x, 1) I(0, )": (0.5, 1),
    X + "w ~ dnorm(x, 1) I(2, )": (integrate_mean(lambda x: norm.pdf(x) * norm.sf(2 - x)), None),
    X + "w ~ dnorm(x, 1) C(2, )": (integrate_mean(lambda x: norm.pdf(x) * norm.sf(2 - x)), None),
    X + "w ~ dnorm(0, 1) I(x, )": (0, None),
    "x ~ dpois(2) T(1, 2)": (1.5, None),
    "x ~ dcat(c(1, 1, 2)) I(2, )": (8 / 3, None),
    "x ~ dnorm(0, 1) I(, w) w ~ dnorm(0, 1) I(x, )": (-(np.pi**-0.5), None),
    "w ~ dmnorm(c(0, 0), y) I(c(0, -9), ) x <- w[2]": (-((2 / np.pi) ** 0.5), [[2, 1], [1, 1]]),
    "x ~ dflat() y ~ dnorm(x, 1)": (3, 3),
    "x ~ dflat() T(0, ) y ~ dnorm(x, 1)": ((2 / np.pi) ** 0.5, 0),
    "x ~ dflat() I(0, 2)": (1, None),
    # Constraints
    X + "y ~ dinterval(x, 0)": ((2 / np.pi) ** 0.5, 1),
    "x ~ dbin(0.5, 2) y ~ dinterval(x, 1)": (2 / 3, 0),
    X + "y ~ dround(x, 0)": (integrate_mean(norm.pdf, 0.5, 1.5), 1),
    "x ~ dbin(0.5, 6) y ~ dround(x / 2, 0)": (compute_weighted_mean([3, 4, 5], [20, 15, 6]), 2),
    "x ~ dbin(0.2, 8) y ~ dround(x / 2, 0)": (2, 1),
    X + "w ~ dnorm(0, 1) y ~ dsum(x, w, 1)": (3, 7),
    "for (i in 1:3) { w[i] ~ dpois(i) } y ~ sum(w) x <- w[1]": (2, 12),
    "x ~ dpois(2) w ~ dpois(3) y ~ dsum(w, 2 * x)": (
        compute_weighted_mean(
            SMALL_COUNTS,
            stats.poisson.pmf(SMALL_COUNTS, 2) * stats.poisson.pmf(7 - 2 * SMALL_COUNTS, 3),
        ),
        7,
    ),
    "x ~ dpois(2) w ~ dgamma(3, 1) y ~ dsum(w, x)": (
        compute_weighted_mean(
            SMALL_COUNTS,
            stats.poisson.pmf(SMALL_COUNTS, 2) * stats.gamma.pdf(4.5 - SMALL_COUNTS, 3),
        ),
        4.5,
    ),
    X + "for (i in 1:2) { w[i] ~ dnorm(0, 1) y[i] ~ dsum(x, w[i]) }": (2, [2, 4]),
    X + "w ~ dnorm(0, 1) m <- 3 * w y ~ dsum(x, m)": (1, 10),
    # Random sizes
    "x ~ dpois(20) T(8, ) y ~ dhyper(x, 8, 6, 2)": (
        compute_weighted_mean(
            COUNTS, PRIOR * stats.nchypergeom_fisher.pmf(2, COUNTS + 8, COUNTS, 6, 2)
        ),
        2,
    ),
    "x ~ dpois(20) T(8, ) y ~ dhyper(x, 30, x - 2, 1)": (
        compute_weighted_mean(
            COUNTS, PRIOR * stats.hypergeom.pmf(2, COUNTS + 30, COUNTS, COUNTS - 2)
        ),
        2,
    ),
    "x ~ dpois(4) y ~ dmulti(c(1, 1, 2), x)": (4, [NA, 1, 2]),
    "n ~ dpois(4) y ~ dmulti(c(1, 1, 2), n) x <- y[1] + 2 * y[2]": (3, [NA, NA, 7]),
    # A concentration that is zero in every state fixes its component at zero.
    "s ~ dunif(1, 2) p[1:3] ~ ddirch(s * c(1, 0, 1)) y ~ dbern(p[1]) x <- p[2]": (0, 1),
    "s ~ dunif(1, 2) for (k in 1:2) { a[k] <- s * (2 - k) } a[3] <- s + 1 "
    "p[1:3] ~ ddirch(a) y ~ dbern(p[1]) x <- p[2]": (0, 1),
    "z ~ dbern(0.5) a[1, 1:3] <- c(1, 0, 1) a[2, 1:3] <- c(2, 0, 2) "
    "p[1:3] ~ ddirch(a[z + 1, ]) y ~ dbern(p[1]) x <- p[2]": (0, 1),
    # Concentrations whose interval includes zero, but whose set of zeros is constant
    "x ~ dbern(0.5) s ~ dunif(1, 1.001) p[1:2] ~ ddirch(c(1, x * s + (1 - x) * 3 * s)) "
    "y ~ dbern(p[1])": (2 / 3, 1),
    "x ~ dbin(0.5, 2) p[1:3] ~ ddirch(x * c(1, 0, 1)) y ~ dbern(p[1])": (4 / 3, 1),
    "z ~ dnorm(0, 1) a[1] <- 1 a[2] <- 1 + step(z) p[1:2] ~ ddirch(a) y ~ dbern(p[1]) "
    "x <- step(z)": (0.4, 1),
    "s ~ dnorm(0, 1) p[1:3] ~ ddirch(exp(s) * c(1, 0, 1)) y ~ dbern(p[1]) x <- p[2]": (0, 1),
    # A predictive or observed component may depend on such a concentration.
    "z ~ dnorm(0, 1) p[1:3] ~ ddirch(c(1, 1, step(z))) x <- equals(p[3], 0)": (0.5, None),
    "x ~ dbern(0.5) y[1:3] ~ ddirch(c(1, 1, x))": (1, [0.2, 0.3, 0.5]),
    # Custom likelihoods, in the idioms of JAGS, WinBUGS and OpenBUGS
    "data { w <- 0 } model { x ~ dnorm(0, 1) w ~ dpois((x - 2)^2 / 2) }": (1, None),
    X + "for (i in 1:3) { w[i] <- 0 w[i] ~ dpois((x - 2)^2 / 2) }": (1.5, None),
    X + "w <- 0 w ~ dloglik(-(x - 2)^2 / 2)": (1, None),
    X + "w <- log(y) w ~ dnorm(x, 1)": (1, np.exp(2)),
}


@pytest.mark.parametrize("text", MEANS)
def test_posterior_mean_matches_exact_value(text):
    mean, y = MEANS[text]
    draws = sample_variable(text, "x", **({} if y is None else {"y": y}))
    assert draws.mean() == pytest.approx(mean, abs=0.12 * draws.std() + 1e-12)


def test_array_mixes_observed_latent_deterministic_and_undefined_elements():
    text = "x[2] ~ dnorm(x[1], 100) x[3] <- x[2] + 1 x[4] ~ dnorm(0, 1)"
    draws = sample_variable(text, "x", x=[5, NA, NA, 2, NA])
    np.testing.assert_allclose(draws.mean(axis=0), [5, 5, 6, 2, NA], atol=0.01)


def test_data_block_draws_are_reproducible():
    text = (
        "data { for (i in 1:50) { y[i] ~ dnorm(3, 1) } } model { y[1] ~ dnorm(x, 1) x ~ dflat() }"
    )
    first, second = (build_model(text).graph for _ in range(2))
    values = first.state[first.variables["y"].span]
    assert (values == second.state[second.variables["y"].span]).all()
    assert stats.kstest(values - 3, "norm").pvalue > 1e-3


@pytest.mark.parametrize("call", ["dnorm(0, x)", "dpois(x)", "dbern(x / 9)", "dcat(c(x, 1))"])
def test_prediction_with_invalid_parameters_is_nan(call):
    fit = build_model(f"{X} w ~ {call}").sample(seed=1, draws=500, progress=False)
    assert (np.isnan(fit["w"]) == (fit["x"] < 0)).all()


def test_deviance_is_normalised_and_counts_only_observations():
    text = """x ~ dbeta(2, 2)
    for (i in 1:3) { y[i] ~ dbin(x, 9) }
    w ~ dnorm(x, 4) T(0, )
    t ~ dexp(x) late ~ dinterval(t, 2)"""
    fit = build_model(text, y=[3, NA, 5], w=0.4, late=1).sample(
        monitor=["x", "deviance"], seed=1, draws=20, progress=False
    )
    x = fit["x"]
    counts = stats.binom.logpmf(3, 9, x) + stats.binom.logpmf(5, 9, x)
    expected = -2 * (counts + norm.logpdf(0.4, x, 0.5) - norm.logcdf(2 * x))
    np.testing.assert_allclose(fit["deviance"], expected)


def test_sampler_excludes_outcome_with_invalid_argument():
    draws = sample_variable("x ~ dcat(c(1, 1, 1)) y ~ dnorm(log(v[x]), 1)", "x", v=[1, -1, 1], y=1)
    assert set(draws[:50]) == {1, 3}
