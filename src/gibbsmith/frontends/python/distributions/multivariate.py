"""Vector and matrix distributions. Each maps its keywords to BUGS parameters."""

from typing import Unpack

from gibbsmith.frontends.python.builder import make_model_error
from gibbsmith.frontends.python.distributions.constructor import (
    DistributionOptions,
    build_distribution,
    validate_keywords,
)
from gibbsmith.frontends.python.distributions.parameters import (
    ArrayParameter,
    resolve_precision,
    select_given_keyword,
    to_matrix_parameter,
    to_vector_parameter,
)
from gibbsmith.frontends.python.math import inv
from gibbsmith.frontends.python.observations import align_square_matrix
from gibbsmith.frontends.python.tensor import ConstantTensor, Tensor, TensorLike


@validate_keywords
def MultivariateNormal(
    name: str | None = None,
    *,
    mean: TensorLike,
    covariance: TensorLike | None = None,
    precision: TensorLike | None = None,
    **options: Unpack[DistributionOptions],
) -> Tensor:
    """The multivariate normal distribution, with a covariance or a precision matrix."""
    keyword, value = select_given_keyword(covariance=covariance, precision=precision)
    matrix = to_matrix_parameter(keyword, value)
    location_vector = to_vector_parameter("mean", mean, matrix.event_shape[0])
    bugs_name = "dmnorm" if keyword == "precision" else "dmnorm.vcov"
    return build_distribution(
        name,
        options,
        bugs_name,
        "real",
        location_vector,
        matrix,
        event_shape=location_vector.event_shape,
    )


@validate_keywords
def MultivariateT(
    name: str | None = None,
    *,
    df: TensorLike,
    location: TensorLike,
    scale: TensorLike | None = None,
    precision: TensorLike | None = None,
    **options: Unpack[DistributionOptions],
) -> Tensor:
    """The multivariate t distribution. The precision matrix is the inverse of the scale matrix."""
    matrix = _resolve_inverse_scale(scale=scale, precision=precision)
    location_vector = to_vector_parameter("location", location, matrix.event_shape[0])
    return build_distribution(
        name,
        options,
        "dmt",
        "real",
        location_vector,
        matrix,
        df,
        event_shape=location_vector.event_shape,
    )


@validate_keywords
def Wishart(
    name: str | None = None,
    *,
    df: TensorLike,
    scale: TensorLike | None = None,
    rate: TensorLike | None = None,
    **options: Unpack[DistributionOptions],
) -> Tensor:
    """The Wishart distribution, with mean df × scale. The rate matrix is the scale's inverse."""
    rates = _resolve_inverse_scale(scale=scale, rate=rate)
    return build_distribution(
        name, options, "dwish", "real", rates, df, event_shape=rates.event_shape
    )


@validate_keywords
def ScaledWishart(
    name: str | None = None,
    *,
    scale: TensorLike,
    df: TensorLike,
    **options: Unpack[DistributionOptions],
) -> Tensor:
    """A precision matrix whose standard deviations are `scale` times half-t(`df`) variables."""
    scales = to_vector_parameter("scale", scale)
    return build_distribution(
        name, options, "dscaled.wishart", "real", scales, df, event_shape=scales.event_shape * 2
    )


@validate_keywords
def Dirichlet(
    name: str | None = None, *, concentration: TensorLike, **options: Unpack[DistributionOptions]
) -> Tensor:
    """The Dirichlet distribution on the simplex, with the vector `concentration`."""
    alpha = to_vector_parameter("concentration", concentration)
    return build_distribution(
        name, options, "ddirch", "nonnegative", alpha, event_shape=alpha.event_shape
    )


@validate_keywords
def Multinomial(
    name: str | None = None, *, n: TensorLike, p: TensorLike, **options: Unpack[DistributionOptions]
) -> Tensor:
    """The category counts of `n` trials, with probabilities proportional to `p`."""
    weights = to_vector_parameter("p", p)
    return build_distribution(
        name, options, "dmulti", "counts", weights, n, event_shape=weights.event_shape
    )


@validate_keywords
def WeightedSample(
    name: str | None = None,
    *,
    n: TensorLike,
    weights: TensorLike,
    **options: Unpack[DistributionOptions],
) -> Tensor:
    """The indicator vector of `n` items sampled without replacement, with `weights`."""
    weight_vector = to_vector_parameter("weights", weights)
    return build_distribution(
        name, options, "dsample", "counts", weight_vector, n, event_shape=weight_vector.event_shape
    )


@validate_keywords
def IntrinsicRandomWalk(
    name: str | None = None,
    *,
    points: TensorLike,
    sd: TensorLike | None = None,
    precision: TensorLike | None = None,
    **options: Unpack[DistributionOptions],
) -> Tensor:
    """An intrinsic first-order random walk, with a flat level, at unit-spaced `points`."""
    grid, tau = to_vector_parameter("points", points), resolve_precision(sd=sd, precision=precision)
    return build_distribution(
        name, options, "drw1", "real", tau, grid, event_shape=grid.event_shape
    )


@validate_keywords
def IntrinsicCAR(
    name: str | None = None,
    *,
    adjacency: TensorLike,
    sd: TensorLike | None = None,
    precision: TensorLike | None = None,
    **options: Unpack[DistributionOptions],
) -> Tensor:
    """Spatial effects that sum to 0. `adjacency` is a symmetric matrix of weights."""
    adjacency_matrix = to_matrix_parameter("adjacency", adjacency)[0]
    if not isinstance(adjacency_matrix, ConstantTensor) or adjacency_matrix.ndim != 2:
        raise make_model_error("adjacency must be a single constant matrix")
    weights = align_square_matrix("adjacency", adjacency_matrix, options.get("dims")).values
    areas, neighbours = weights.nonzero()
    neighbour_counts = to_vector_parameter("adjacency", (weights != 0).sum(axis=1))
    edge_parameters = (
        to_vector_parameter("adjacency", neighbours + 1),
        to_vector_parameter("adjacency", weights[areas, neighbours]),
    )
    tau = resolve_precision(sd=sd, precision=precision)
    return build_distribution(
        name,
        options,
        "car.normal",
        "real",
        *edge_parameters,
        neighbour_counts,
        tau,
        event_shape=neighbour_counts.event_shape,
    )


def _resolve_inverse_scale(**choices: TensorLike | None) -> ArrayParameter:
    keyword, value = select_given_keyword(**choices)
    return to_matrix_parameter(keyword, inv(value) if keyword == "scale" else value)
