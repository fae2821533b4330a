"""Discrete distributions and constraints. Each maps its keywords to BUGS parameters."""

from typing import Unpack

from gibbsmith.frontends.python.distributions.constructor import (
    DistributionOptions,
    TruncationOptions,
    build_distribution,
    validate_keywords,
)
from gibbsmith.frontends.python.distributions.parameters import (
    resolve_beta_shapes,
    resolve_probability,
    select_given_keyword,
    to_matrix_parameter,
    to_vector_parameter,
)
from gibbsmith.frontends.python.observations import to_category_codes
from gibbsmith.frontends.python.tensor import Tensor, TensorLike, to_tensor


@validate_keywords
def Bernoulli(
    name: str | None = None,
    *,
    p: TensorLike | None = None,
    logit_p: TensorLike | None = None,
    **options: Unpack[DistributionOptions],
) -> Tensor:
    """1 with probability p, and otherwise 0."""
    return build_distribution(name, options, "dbern", "counts", resolve_probability(p, logit_p))


@validate_keywords
def Binomial(
    name: str | None = None,
    *,
    n: TensorLike,
    p: TensorLike | None = None,
    logit_p: TensorLike | None = None,
    **options: Unpack[TruncationOptions],
) -> Tensor:
    """The number of successes in n trials."""
    return build_distribution(name, options, "dbin", "counts", resolve_probability(p, logit_p), n)


@validate_keywords
def BetaBinomial(
    name: str | None = None,
    *,
    n: TensorLike,
    a: TensorLike | None = None,
    b: TensorLike | None = None,
    mean: TensorLike | None = None,
    concentration: TensorLike | None = None,
    **options: Unpack[TruncationOptions],
) -> Tensor:
    """The number of successes in n trials whose common probability is beta."""
    return build_distribution(
        name, options, "dbetabin", "counts", *resolve_beta_shapes(a, b, mean, concentration), n
    )


@validate_keywords
def Poisson(
    name: str | None = None, *, rate: TensorLike, **options: Unpack[TruncationOptions]
) -> Tensor:
    """The Poisson distribution, with mean `rate`."""
    return build_distribution(name, options, "dpois", "counts", rate)


@validate_keywords
def NegativeBinomial(
    name: str | None = None,
    *,
    n: TensorLike,
    p: TensorLike | None = None,
    mean: TensorLike | None = None,
    **options: Unpack[TruncationOptions],
) -> Tensor:
    """The number of failures before success number n. Its variance is mean + mean² / n."""
    keyword, value = select_given_keyword(p=p, mean=mean)
    return build_distribution(
        name, options, "dnegbin", "counts", value if keyword == "p" else n / (value + n), n
    )


@validate_keywords
def Hypergeometric(
    name: str | None = None,
    *,
    successes: TensorLike,
    failures: TensorLike,
    draws: TensorLike,
    odds: TensorLike = 1,
    **options: Unpack[DistributionOptions],
) -> Tensor:
    """The successes among draws without replacement; Fisher's non-central form if odds is not 1."""
    return build_distribution(name, options, "dhyper", "counts", successes, failures, draws, odds)


@validate_keywords
def Categorical(
    name: str | None = None, *, p: TensorLike, **options: Unpack[DistributionOptions]
) -> Tensor:
    """A category from 0 to K - 1, with probabilities proportional to the K weights `p`."""
    return build_distribution(name, options, "dcat", "categories", to_vector_parameter("p", p))


@validate_keywords
def OrderedLogistic(
    name: str | None = None,
    *,
    location: TensorLike,
    cutpoints: TensorLike,
    **options: Unpack[DistributionOptions],
) -> Tensor:
    """The number of cut points below a logistic variable with this location."""
    return build_distribution(
        name,
        options,
        "dordered.logit",
        "categories",
        location,
        to_vector_parameter("cutpoints", cutpoints),
    )


@validate_keywords
def OrderedProbit(
    name: str | None = None,
    *,
    location: TensorLike,
    cutpoints: TensorLike,
    **options: Unpack[DistributionOptions],
) -> Tensor:
    """The number of cut points below a normal variable with this mean and sd 1."""
    return build_distribution(
        name,
        options,
        "dordered.probit",
        "categories",
        location,
        to_vector_parameter("cutpoints", cutpoints),
    )


@validate_keywords
def MultiState(
    name: str | None = None,
    *,
    start: TensorLike,
    time: TensorLike,
    intensity: TensorLike,
    **options: Unpack[DistributionOptions],
) -> Tensor:
    """The 0-based state of a continuous-time Markov chain, `time` after the state `start`.

    `intensity` is the generator matrix, of shape (K, K).
    """
    matrix = to_matrix_parameter("intensity", intensity)
    state = to_category_codes("start", start, matrix[0]) + 1
    return build_distribution(
        name,
        options,
        "dmstate",
        "categories",
        state,
        time,
        matrix,
    )


@validate_keywords
def Pick(
    name: str | None = None,
    *,
    p: TensorLike,
    first: TensorLike,
    second: TensorLike,
    **options: Unpack[DistributionOptions],
) -> Tensor:
    """`first` with probability p, and otherwise `second`."""
    return build_distribution(name, options, "dpick", "real", p, first, second)


@validate_keywords
def Interval(
    name: str | None = None,
    *,
    value: TensorLike,
    cutpoints: TensorLike,
    **options: Unpack[DistributionOptions],
) -> Tensor:
    """The number of cut points strictly below a value. Observing it constrains the value."""
    return build_distribution(
        name, options, "dinterval", "counts", value, to_vector_parameter("cutpoints", cutpoints)
    )


@validate_keywords
def Rounded(
    name: str | None = None,
    *,
    value: TensorLike,
    decimals: TensorLike = 0,
    **options: Unpack[DistributionOptions],
) -> Tensor:
    """`value` rounded to `decimals` decimal digits. Observing it constrains `value`."""
    return build_distribution(name, options, "dround", "real", value, decimals)


@validate_keywords
def Sum(
    name: str | None = None, *, parts: TensorLike, **options: Unpack[DistributionOptions]
) -> Tensor:
    """The sum of a list of variables. Observing it constrains them."""
    terms = list(parts) if isinstance(parts, list | tuple) else list(to_tensor(parts))
    return build_distribution(name, options, "dsum", "real", *terms)
