"""Continuous univariate distributions. Each maps its keywords to BUGS parameters."""

from typing import Unpack

from gibbsmith.frontends.python.distributions.constructor import (
    DistributionOptions,
    TruncationOptions,
    build_distribution,
    validate_keywords,
)
from gibbsmith.frontends.python.distributions.parameters import (
    resolve_beta_shapes,
    resolve_precision,
    resolve_rate,
    select_given_keyword,
    to_vector_parameter,
    transform_positive_parameter,
)
from gibbsmith.frontends.python.tensor import Tensor, TensorLike, to_tensor
from gibbsmith.frontends.python.variables import SupportKind


@validate_keywords
def Normal(
    name: str | None = None,
    *,
    mean: TensorLike,
    sd: TensorLike | None = None,
    precision: TensorLike | None = None,
    variance: TensorLike | None = None,
    **options: Unpack[TruncationOptions],
) -> Tensor:
    """The normal distribution, with one of `sd`, `precision` and `variance`."""
    tau = resolve_precision(sd=sd, precision=precision, variance=variance)
    return build_distribution(name, options, "dnorm", "real", mean, tau)


@validate_keywords
def HalfNormal(
    name: str | None = None, *, scale: TensorLike, **options: Unpack[DistributionOptions]
) -> Tensor:
    """The absolute value of a normal with mean 0 and standard deviation `scale`."""
    return Normal(name, mean=0, sd=transform_positive_parameter("scale", scale), lower=0, **options)


@validate_keywords
def LogNormal(
    name: str | None = None,
    *,
    meanlog: TensorLike,
    sdlog: TensorLike | None = None,
    precision: TensorLike | None = None,
    **options: Unpack[TruncationOptions],
) -> Tensor:
    """The exponential of a normal; the parameters are those of the log."""
    tau = resolve_precision(sdlog=sdlog, precision=precision)
    return build_distribution(name, options, "dlnorm", "nonnegative", meanlog, tau)


@validate_keywords
def StudentT(
    name: str | None = None,
    *,
    df: TensorLike,
    location: TensorLike = 0,
    scale: TensorLike | None = None,
    precision: TensorLike | None = None,
    **options: Unpack[TruncationOptions],
) -> Tensor:
    """The location-scale t distribution with `df` degrees of freedom. `precision` is 1 / scale²."""
    tau = resolve_precision(scale=scale, precision=precision)
    return build_distribution(name, options, "dt", "real", location, tau, df)


@validate_keywords
def HalfStudentT(
    name: str | None = None,
    *,
    df: TensorLike,
    scale: TensorLike,
    **options: Unpack[DistributionOptions],
) -> Tensor:
    """The absolute value of a scaled t."""
    return StudentT(name, df=df, scale=scale, lower=0, **options)


@validate_keywords
def NoncentralT(
    name: str | None = None,
    *,
    df: TensorLike,
    noncentrality: TensorLike,
    scale: TensorLike = 1,
    **options: Unpack[TruncationOptions],
) -> Tensor:
    """`scale` times a non-central t."""
    location, tau = to_tensor(noncentrality) * scale, resolve_precision(scale=scale)
    return build_distribution(name, options, "dnt", "real", location, tau, df)


@validate_keywords
def Cauchy(
    name: str | None = None,
    *,
    location: TensorLike = 0,
    scale: TensorLike,
    **options: Unpack[TruncationOptions],
) -> Tensor:
    """The Cauchy distribution: a t with one degree of freedom."""
    return StudentT(name, df=1, location=location, scale=scale, **options)


@validate_keywords
def HalfCauchy(
    name: str | None = None, *, scale: TensorLike, **options: Unpack[DistributionOptions]
) -> Tensor:
    """The absolute value of a Cauchy centred on 0."""
    return Cauchy(name, scale=scale, lower=0, **options)


@validate_keywords
def Logistic(
    name: str | None = None,
    *,
    location: TensorLike = 0,
    scale: TensorLike | None = None,
    rate: TensorLike | None = None,
    **options: Unpack[TruncationOptions],
) -> Tensor:
    """The logistic distribution. The rate is 1 / scale."""
    return build_distribution(name, options, "dlogis", "real", location, resolve_rate(rate, scale))


@validate_keywords
def Gumbel(
    name: str | None = None,
    *,
    location: TensorLike = 0,
    scale: TensorLike | None = None,
    rate: TensorLike | None = None,
    **options: Unpack[TruncationOptions],
) -> Tensor:
    """The Gumbel (maximum extreme value) distribution. The rate is 1 / scale."""
    return build_distribution(name, options, "dgumbel", "real", location, resolve_rate(rate, scale))


@validate_keywords
def Laplace(
    name: str | None = None,
    *,
    location: TensorLike = 0,
    scale: TensorLike | None = None,
    rate: TensorLike | None = None,
    **options: Unpack[TruncationOptions],
) -> Tensor:
    """The double exponential distribution. The rate is 1 / scale."""
    return build_distribution(name, options, "ddexp", "real", location, resolve_rate(rate, scale))


@validate_keywords
def Exponential(
    name: str | None = None,
    *,
    rate: TensorLike | None = None,
    scale: TensorLike | None = None,
    **options: Unpack[TruncationOptions],
) -> Tensor:
    """The exponential distribution, with mean `scale`, or 1 / `rate`."""
    return build_distribution(name, options, "dexp", "nonnegative", resolve_rate(rate, scale))


@validate_keywords
def Gamma(
    name: str | None = None,
    *,
    shape: TensorLike,
    rate: TensorLike | None = None,
    scale: TensorLike | None = None,
    **options: Unpack[TruncationOptions],
) -> Tensor:
    """The gamma distribution, with mean shape / rate, or shape × scale."""
    return build_distribution(
        name, options, "dgamma", "nonnegative", shape, resolve_rate(rate, scale)
    )


@validate_keywords
def GeneralizedGamma(
    name: str | None = None,
    *,
    shape: TensorLike,
    power: TensorLike,
    rate: TensorLike | None = None,
    scale: TensorLike | None = None,
    **options: Unpack[TruncationOptions],
) -> Tensor:
    """The distribution of x when (rate × x) ^ power is gamma with rate 1."""
    return build_distribution(
        name, options, "dgen.gamma", "nonnegative", shape, resolve_rate(rate, scale), power
    )


@validate_keywords
def ScaledGamma(
    name: str | None = None,
    *,
    scale: TensorLike,
    df: TensorLike,
    **options: Unpack[DistributionOptions],
) -> Tensor:
    """A precision whose standard deviation is `scale` times a half t."""
    return build_distribution(name, options, "dscaled.gamma", "nonnegative", scale, df)


@validate_keywords
def Weibull(
    name: str | None = None,
    *,
    shape: TensorLike,
    rate: TensorLike | None = None,
    scale: TensorLike | None = None,
    **options: Unpack[TruncationOptions],
) -> Tensor:
    """The Weibull distribution: P(X > x) is exp(-rate × x^shape), or exp(-(x / scale)^shape)."""
    keyword, value = select_given_keyword(rate=rate, scale=scale)
    rate = transform_positive_parameter(keyword, value, 1 if keyword == "rate" else -1)
    if keyword == "scale":  # dweib's rate would be scale^-shape, which can underflow
        return build_distribution(name, options, "dgen.gamma", "nonnegative", 1, rate, shape)
    return build_distribution(name, options, "dweib", "nonnegative", shape, rate)


@validate_keywords
def Pareto(
    name: str | None = None,
    *,
    shape: TensorLike,
    minimum: TensorLike,
    **options: Unpack[TruncationOptions],
) -> Tensor:
    """The Pareto distribution: P(X > x) is (minimum / x) ^ shape."""
    return build_distribution(name, options, "dpar", "nonnegative", shape, minimum)


@validate_keywords
def ChiSquared(
    name: str | None = None,
    *,
    df: TensorLike,
    noncentrality: TensorLike | None = None,
    **options: Unpack[TruncationOptions],
) -> Tensor:
    """The chi-squared distribution, central or not."""
    if noncentrality is None:
        return build_distribution(name, options, "dchisqr", "nonnegative", df)
    return build_distribution(name, options, "dnchisqr", "nonnegative", df, noncentrality)


@validate_keywords
def F(
    name: str | None = None,
    *,
    df1: TensorLike,
    df2: TensorLike,
    **options: Unpack[TruncationOptions],
) -> Tensor:
    """The F distribution, with the degrees of freedom of its numerator and denominator."""
    return build_distribution(name, options, "df", "nonnegative", df1, df2)


@validate_keywords
def Beta(
    name: str | None = None,
    *,
    a: TensorLike | None = None,
    b: TensorLike | None = None,
    mean: TensorLike | None = None,
    concentration: TensorLike | None = None,
    **options: Unpack[TruncationOptions],
) -> Tensor:
    """The beta distribution, by `a` and `b`, or by its mean and concentration (a + b)."""
    return build_distribution(
        name, options, "dbeta", "nonnegative", *resolve_beta_shapes(a, b, mean, concentration)
    )


@validate_keywords
def Uniform(
    name: str | None = None,
    *,
    lower: TensorLike,
    upper: TensorLike,
    **options: Unpack[DistributionOptions],
) -> Tensor:
    """The uniform distribution on an interval."""
    support: SupportKind = "nonnegative" if to_tensor(lower).is_nonnegative else "real"
    return build_distribution(name, options, "dunif", support, lower, upper)


@validate_keywords
def Flat(name: str | None = None, **options: Unpack[TruncationOptions]) -> Tensor:
    """The improper uniform distribution on the real line."""
    return build_distribution(name, options, "dflat", "real")


@validate_keywords
def NormalMixture(
    name: str | None = None,
    *,
    weights: TensorLike,
    mean: TensorLike,
    sd: TensorLike | None = None,
    precision: TensorLike | None = None,
    **options: Unpack[DistributionOptions],
) -> Tensor:
    """A mixture of normals, with the components along the last axis of each parameter."""
    weight_vector = to_vector_parameter("weights", weights)
    means = to_vector_parameter("mean", mean, *weight_vector.event_shape)
    taus = to_vector_parameter(
        "sd or precision", resolve_precision(sd=sd, precision=precision), *weight_vector.event_shape
    )
    return build_distribution(name, options, "dnormmix", "real", means, taus, weight_vector)
