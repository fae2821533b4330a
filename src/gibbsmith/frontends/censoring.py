"""Censored observations, and their encoding as missing values with the limits of `dinterval`."""

from typing import Any, NamedTuple

import numpy as np

from gibbsmith.errors import DataError
from gibbsmith.files.model_data.arrays import FloatArray


class Between(NamedTuple):
    """Censored observations, each known only to lie between `lower` and `upper`, inclusive.

    Equal bounds denote an exact observation. None, NaN or an infinity leaves that side unbounded.
    """

    lower: Any = None
    upper: Any = None


def split_censored_observations(
    name: str, lower: FloatArray, upper: FloatArray, is_discrete: bool
) -> tuple[FloatArray, FloatArray]:
    """Return the exact values of `name`, NaN where censored, and limits of shape (..., 2).

    `lower` and `upper` broadcast together. `is_discrete` says whether the values are integers.
    """
    lower, upper = np.broadcast_arrays(lower, upper)
    lower = np.where(np.isnan(lower), -np.inf, lower)
    upper = np.where(np.isnan(upper), np.inf, upper)
    if (is_reversed := lower > upper).any():
        low, high = lower[is_reversed].flat[0], upper[is_reversed].flat[0]
        raise DataError(
            f"{name} cannot lie from {low:g} to {high:g}", hint="Give the lower bound first."
        )
    is_exact = lower == upper
    if is_discrete:  # dinterval excludes its lower cutpoint
        lower = np.ceil(lower) - 1
    limits = np.stack(
        [np.where(is_exact, -np.inf, lower), np.where(is_exact, np.inf, upper)], axis=-1
    )
    return np.where(is_exact, upper, np.nan), limits
