"""Each model error reports its line, its cause and, where possible, a hint."""

import numpy as np
import pytest
from evaluation import build_model

import gibbsmith as gs

NA = np.nan
DATA = dict(v=[1, 2, 3, 4], A=[[1, 2], [2, 1]], N=4, zero=0, one=1, gap=[1, NA, 3], huge=np.inf)
PRIORS = "x ~ dnorm(0, 1) p ~ dunif(0, 1) k ~ dbern(0.5)"

# Line 3 of a model that has the priors above, and the expected fragments of its message.
ERROR_CASES = {
    # Names
    "z <- floor(x)": "no function called floor|Write trunc(x) - (x < trunc(x))",
    "z <- rnorm(1, 0, 1)": "x ~ dnorm(...)",
    "z <- cut(x)": "two stages",
    "z <- lgo(x)": "Did you mean log?",
    "z <- pi": "no built-in pi",
    "z <- X": "Did you mean x?",
    "z ~ dcauchy(0, 1)": "Write dt(centre, 1 / scale^2, 1)",
    "z ~ normal(0, 1)": "Write dnorm(mean, 1 / sd^2)",
    "z ~ gamma(1, 1)": "Did you mean dgamma?",
    "z ~ dinvgamma(1, 1)": "variance <- 1 / precision",
    "z <- dnorm(0, 1)": "write ~ in place of <-",
    "for (i in 1:2) { w[i] <- 1 } z[i] <- 1": "outside its braces",
    "z ~ dt(0, 1)": "3 parameters (centre, precision, degrees of freedom)",
    # Shapes and subscripts
    "z <- v[0]": "v[0] does not exist|start at 1",
    "z <- v[1.5]": "whole number, but is 1.5",
    "z <- v[1e300]": "the size of v is 4",
    "z <- x[2]": "x is a single number",
    "z <- A[3]": "A is 2 x 2, so it needs 2 subscripts",
    "z <- sum(v[1:N-1])": "write 1:(N - 1)",
    "z <- sum(v[3:2])": "3:2 is empty|does not count down",
    "z <- sum(v[1:(k + 1)])": "cannot be random|step()",
    "z <- v[x]": "x is continuous",
    "z <- v[k]": "from 0 to 1|needs 1 added",
    "one ~ dnorm(v[k], 1)": "from 0 to 1|needs 1 added",
    "one ~ dnorm(gap[k + 1], 1)": "gap[2] is used here",
    "z[1, 1:2] <- v[1:2] z[2, 1] <- 1 w <- z[k + 1, j + 1] j ~ dbern(p)": "z[2,2] is used here",
    "z[c(1, 1)] <- v[1:2]": "does a subscript repeat",
    "for (i in 1:3) { gap[i] ~ dpick(p, 1, 3) } one ~ dnorm(gap[2], 1)": "variable of their own",
    "z <- sum(gap)": "gap[2] is used here|imputed",
    "z[k + 1] <- 1": "on the left, cannot be random",
    "z[1:3] <- 0": "a vector of 3, but its value is a scalar",
    "z <- v + c(1, 2)": "a vector of 4 with a vector of 2",
    "v ~ dnorm(x, 1)": "in a loop",
    "z ~ dnorm(v, 1)": "mean of dnorm must be a single number|subscript missing",
    "z ~ dcat(A)": "must be a vector, but is a 2 x 2 array",
    "z ~ dmnorm(v, A)": "a vector of 4|2 x 2",
    "z <- logdensity.dirch(p, v)": "a vector of 4 here, not a scalar",
    "z <- interp.lin(x, c(2, 1), c(1, 2))": "must increase",
    # Definitions
    "x <- 1": "x is defined twice|line 2",
    "z <- 1 z ~ dgamma(1, 1)": "z is defined twice",
    "z <- x z ~ dnorm(p, 1)": "z is defined twice",
    "z[1] <- 0 for (i in 1:3) { z[i] ~ dnorm(x, 1) }": "z[1] is defined twice",
    "z <- 0 for (i in 1:3) { z <- z + i }": "sum()",
    "for (i in 1:3) { z <- i }": "at i = 1 and at i = 2|needs i in a subscript",
    "z <- z + 1": "z depends on z",
    "N <- 3": "N is in the data, but the model also computes it",
    "for (i in 1:2) { z[i] <- 1 + log(v[i] - 2) }": "z[1] is not a number|log(-1) is undefined",
    "z <- zero / zero": "0 / 0 is undefined",
    "z <- inverse(A)": "symmetric, positive definite",
    "z ~ dnorm(0, sqrt(zero - 1))": "sqrt(-1) is undefined",
    # Parameters and data
    "z ~ dnorm(0, 0)": "precision must be positive|dflat()",
    "one ~ dbin(N, p)": "probability = 4|dbin(probability, trials)",
    "one ~ dbin(0.5, p)": "p is continuous|number of trials",
    "z ~ dunif(1, 0)": "lower must be below upper",
    "z ~ dmnorm(c(0, 0), A)": "positive definite",
    "z ~ dmstate(1, 1, A)": "add up to 0",
    "z ~ dnorm(0, 1) T(1, 0)": "in order",
    "z ~ dpois(1) T(1.2, 1.8)": "z has no possible value",
    "z ~ dcat(v) T(2, )": "cannot be truncated|C(,)",
    "N ~ dbern(p)": "N = 4|at most 1|dbin for counts",
    "N ~ dbin(p, 3)": "at most 3",
    "zero ~ dcat(v)": "at least 1|numbered from 1",
    "zero ~ dlnorm(x, 1)": "must be positive|Model zeros separately",
    "zero ~ dbeta(p, 1)": "zero = 0|strictly between",
    "zero ~ dgamma(p, 1)": "zero = 0|above 0",
    "huge ~ dnorm(x, 1)": "must be finite",
    "v ~ dmulti(c(p, 1, 1, 1), 9)": "add up to the number of trials",
    "one ~ dround(x, -1)": "rounded to -1 decimals",
    "one ~ dinterval(x, c(1, 0))": "must increase",
    "gap ~ ddirch(c(1, 1, 1))": "wholly observed or wholly missing",
    # Data that are impossible whatever the unknowns are
    "one ~ dbern(0)": "one = 1|probability is 0",
    "one ~ dpois(zero * exp(x))": "one = 1|A mean of 0",
    "for (i in 1:2) { v[i] ~ dpois((i - 1) * exp(x)) }": "v[1] = 1|probability is 0",
    "for (i in 1:2) { v[i] ~ dunif(0, 0.5 + (i - 1) * (2 + p)) }": "v[1] = 1",
    "one ~ dcat(c(0, p, 1))": "probability is 0",
    "one ~ dbern(k * p) v[1] ~ dbern(1 - k)": "v[1] = 1",
    "N ~ dsum(k, j) j ~ dbern(p)": "N = 4",
    # Dirichlet components that are zero in only some states
    **{
        f"{zero} s[1:3] ~ ddirch(c(1, 1, a)) one ~ dbern(s[1])": "s[3] may be 0 for some|dgamma"
        for zero in (
            "a <- 2 * k",
            "a <- (1 - k) * exp(x)",
            "a ~ dpois(1)",
            "a <- step(x)",
            "a <- max(0, x - 50)",
            "t <- c(0, 2) a <- t[k + 1]",
            "t[1] <- p * k t[2] <- p j ~ dbern(0.5) a <- t[j + 1]",
            "for (i in 1:50) { b[i] ~ dbern(0.5) } a <- sum(b)",
        )
    },
    # Sum constraints that no update supports
    "N ~ dsum(2 * x, 2 * p)": "must be data or a stochastic node",
    "N ~ dsum(x, z) one ~ dsum(x, z) z ~ dnorm(0, 1)": "in another fixed total",
    # Improper posteriors
    "z ~ dflat()": "improper",
    "z ~ dflat() w ~ dnorm(z, 1)": "improper",
    # Limits
    "for (i in 1:1e12) { z[i] <- 1 }": "limit of 200,000,000 nodes",
    "for (i in 1:1e5) { for (j in 1:1e5) { z[i, j] <- 1 } }": "limit",
    "z[1e5, 1e5, 1e5, 1e5] <- 1": "limit",
    "z <- sum(rep(v, 1e300))": "limit",
}


@pytest.mark.parametrize("text", ERROR_CASES)
def test_model_error_reports_cause_hint_and_line(text):
    with pytest.raises(gs.GibbsmithError) as exc_info:
        build_model(f"{PRIORS}\n{text}", **DATA).sample(seed=1, draws=4, chains=1, progress=False)
    message = f"{exc_info.value.cause}\n{exc_info.value.hint}"
    assert [
        fragment for fragment in ERROR_CASES[text].split("|") if fragment not in message
    ] == [], message
    assert exc_info.value.place.line == 3


def test_invalid_data_block_draw_raises_data_error():
    with pytest.raises(gs.DataError, match="in the data block, k is not a number"):
        build_model("data { m ~ dnorm(0, 1) k ~ dpois(m - 9) } model { x ~ dnorm(k, 1) }")


@pytest.mark.parametrize(
    ("loop", "is_noted"), [("1:3", True), ("4", True), ("1:4", False), ("2:4", False)]
)
def test_loop_omitting_responses_adds_note(loop, is_noted):
    graph = build_model(
        f"x ~ dnorm(0, 1) for (i in {loop}) {{ y[i] ~ dnorm(x, 1) }}", y=DATA["v"]
    ).graph
    assert any("loop too short" in note for note in graph.notes) == is_noted
