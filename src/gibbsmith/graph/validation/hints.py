"""Hints for error messages about unknown names and invalid values."""

from gibbsmith.distributions import DISTRIBUTIONS
from gibbsmith.errors import suggest_name
from gibbsmith.graph.validation.loop_ranges import format_precedence_hint
from gibbsmith.syntax.ast import Reference

# Names from R, Stan, PyMC and NIMBLE, with their BUGS equivalents.
_FUNCTION_EQUIVALENTS = {
    **dict.fromkeys(["inv_logit", "expit", "invlogit", "inv.logit"], "ilogit(x)"),
    **dict.fromkeys(["ceiling", "ceil"], "trunc(x) + (x > trunc(x))"),
    **dict.fromkeys(["lgamma", "gammaln"], "loggam(x)"),
    "floor": "trunc(x) - (x < trunc(x))",
    "gamma": "exp(loggam(x))",
    "factorial": "exp(logfact(x))",
    "lfactorial": "logfact(x)",
    "choose": "exp(logfact(n) - logfact(k) - logfact(n - k))",
    "log2": "log(x) / log(2)",
    "ln": "log(x)",
    "square": "x^2",
    "solve": "inverse(A)",
    "det": "exp(logdet(A))",
    "var": "sd(x)^2",
    "nrow": "length(A[, 1])",
    "ncol": "length(A[1, ])",
    "seq": "a:b",
    "cumsum": "sum(x[1:i]) in a loop",
    "rowSums": "sum(A[i, ]) in a loop",
    "colSums": "sum(A[, j]) in a loop",
    "pmax": "ifelse(a > b, a, b)",
    "pmin": "ifelse(a < b, a, b)",
}
_DISTRIBUTION_EQUIVALENTS = {
    "normal": "dnorm(mean, 1 / sd^2)",
    "lognormal": "dlnorm(mean, 1 / sd^2)",
    "halfnorm": "dnorm(0, 1 / sd^2) T(0, )",
    "halfnormal": "dnorm(0, 1 / sd^2) T(0, )",
    "cauchy": "dt(centre, 1 / scale^2, 1)",
    "halfcauchy": "dt(0, 1 / scale^2, 1) T(0, )",
    "studentt": "dt(centre, 1 / scale^2, df)",
    "laplace": "ddexp(centre, 1 / scale)",
    "invgamma": "precision ~ dgamma(shape, rate), and then variance <- 1 / precision",
    "invwish": "Omega ~ dwish(R, df), and then Sigma <- inverse(Omega)",
    "binomial": "dbin(probability, trials)",
    "geom": "dnegbin(probability, 1)",
}
_CONSTANT_EQUIVALENTS = {"pi": "3.141592653589793", "TRUE": "1", "FALSE": "0", "Inf": "1.0E300"}

_POSITIVE_DATA_HINT = (
    "It needs values above 0. Model zeros separately, or as censored with dinterval."
)
_VALUE_HINTS = {
    "dbern": "Code the outcomes as 0 and 1, and use dbin for counts.",
    "dcat": "Categories are numbered from 1, and each one seen needs a weight above 0.",
    "dinterval": "Code 0 for a value up to the first cut point, and 1 for one above it.",
    "dpois": "Code a missing count as NA. A mean of 0 allows only a count of 0.",
    "dbeta": "It needs values strictly between 0 and 1.",
    **dict.fromkeys(["dgamma", "dlnorm", "dweib", "dgen.gamma"], _POSITIVE_DATA_HINT),
}
_PARAMETER_HINTS = {
    "dbin": "The order is dbin(probability, trials), and the trials are a whole number.",
    "dnegbin": "The order is dnegbin(probability, size).",
    "dnorm": "The second parameter is a precision, 1 / sd^2. For a flat prior, write dflat().",
    "dgamma": "For a vague prior, write dgamma(0.001, 0.001).",
}


def get_function_hint(name: str, known_names: list[str]) -> str | None:
    """Return a hint for the unknown function `name`, given the `known_names` of functions."""
    if name in _FUNCTION_EQUIVALENTS:
        return f"Write {_FUNCTION_EQUIVALENTS[name]}."
    if name == "cut":
        return "A cut model has no joint distribution. Fit its two stages one after the other."
    if name.startswith("r") and (distribution_name := f"d{name[1:]}") in DISTRIBUTIONS:
        return f"To draw a value, give it a distribution: x ~ {distribution_name}(...)."
    return suggest_name(name, known_names)


def get_distribution_hint(name: str) -> str | None:
    """Return a hint for the unknown distribution `name`."""
    normalised_name = name.lower().replace("_", "").replace(".", "")
    if name != "dnormal" and (
        equivalent := _DISTRIBUTION_EQUIVALENTS.get(normalised_name.removeprefix("d"))
    ):
        return f"Write {equivalent}."
    return suggest_name(name if name[0] in "dD" else f"d{name} ", DISTRIBUTIONS)


def get_variable_hint(name: str, known_names: list[str], counters: set[str]) -> str:
    """Return a hint for the undefined `name`, given the variables and the loop `counters`."""
    if name in _CONSTANT_EQUIVALENTS:
        return f"BUGS has no built-in {name}: write {_CONSTANT_EQUIVALENTS[name]}."
    if name == "NA":
        return "NA belongs in the data. In the model, just leave the element undefined."
    if name in counters:
        return f"{name} is the counter of another loop. Is this statement outside its braces?"
    return suggest_name(name, known_names) or "Add it to the data, or give it a distribution."


def get_value_hint(distribution: str) -> str:
    """Return a hint for a value outside the support of the named `distribution`."""
    return _VALUE_HINTS.get(distribution, "Check the data, and the choice of distribution.")


def get_parameter_hint(distribution: str) -> str:
    """Return a hint for an invalid parameter of the named `distribution`."""
    return _PARAMETER_HINTS.get(distribution, "Check the parameters, and the data behind them.")


def get_subscript_hint(term: Reference) -> str | None:
    """Return a hint on operator precedence if `term` has a subscript such as `1:n - 1`."""
    return next(filter(None, map(format_precedence_hint, term.subscripts)), None)


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, in the plural unless `count` is 1."""
    return f"{count} {noun}{'' if count == 1 else 's'}"
