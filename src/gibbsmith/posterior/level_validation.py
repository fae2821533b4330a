"""Validation of the probability of a credible interval or a quantile."""

from numbers import Real

from gibbsmith.errors import GibbsmithError


def validate_level(
    level: object, name: str = "level", bounds: tuple[float, float] = (0, 1)
) -> float:
    """Return `level` as a float, or raise an error that calls the argument `name`.

    `level` must be a real number within the inclusive `bounds`. 0 and 1 are never valid.
    """
    lower, upper = bounds
    if isinstance(level, Real) and 0 < (value := float(level)) < 1 and lower <= value <= upper:
        return value
    raise GibbsmithError(
        f"{name} must lie between {lower} and {upper}, such as 0.95, not {level!r}."
    )
