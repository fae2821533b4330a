"""The units of one group as arrays, and the design matrix of their covariates."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gibbsmith.errors import DataError
from gibbsmith.shrinkage.numerics import Array, compute_residual_norms

WEIGHT_TREND_NAME = "log_size"
# Leading observations inspected to distinguish estimates from counts.
_INTEGER_PROBE_LENGTH = 100
# Root mean square residual below which a standardised covariate is collinear (empirical).
_COLLINEARITY_TOLERANCE = 1e-7
# Quantiles of the log weights that determine the winsorisation limits (empirical).
_WINSOR_QUANTILES = (0.05, 0.95)


@dataclass(frozen=True)
class Units:
    """The data of n units.

    `observed` (n,) holds estimates or counts, `unit_weight` (n,) holds 1/se², trials or exposures,
    and `covariates` has shape (n, covariates).
    """

    observed: Array
    unit_weight: Array
    covariates: Array

    @classmethod
    def from_observations(cls, observed: Array, unit_weight: Array) -> Units:
        """Return units without covariates, from `observed` (n,) and `unit_weight` (n,)."""
        return cls(observed, unit_weight, np.empty((len(observed), 0)))

    def __len__(self) -> int:
        return len(self.observed)

    def __getitem__(self, rows: slice | Array) -> Units:
        # Indexing a matrix takes time per row even if it has no columns.
        if not self.covariates.shape[1]:
            return Units.from_observations(self.observed[rows], self.unit_weight[rows])
        return Units(self.observed[rows], self.unit_weight[rows], self.covariates[rows])

    def concatenate_units(self, other: Units) -> Units:
        """Return these units followed by `other`."""
        return Units(
            np.append(self.observed, other.observed),
            np.append(self.unit_weight, other.unit_weight),
            np.vstack([self.covariates, other.covariates]),
        )

    def scale_weights(self, factor: float) -> Units:
        """Return these units with their weights multiplied by `factor`."""
        return self if factor == 1 else replace(self, unit_weight=self.unit_weight * factor)

    def compute_run_start_mask(self) -> Array:
        """Return a mask (n,) of the units whose observation or weight differs from the previous."""
        observed, unit_weight = self.observed, self.unit_weight
        return np.append(
            True, (observed[1:] != observed[:-1]) | (unit_weight[1:] != unit_weight[:-1])
        )

    def compute_sort_order(self) -> Array:
        """Return the indices that sort by observation, then weight.

        Sorting makes results independent of the table's row order.
        """
        # Continuous estimates rarely tie, in which case one sort is sufficient.
        if (self.observed[:_INTEGER_PROBE_LENGTH] % 1).any():
            order = np.argsort(self.observed)
            if (
                self.unit_weight.min() == self.unit_weight.max()
                or np.diff(self.observed[order]).all()
            ):
                return order
        order = np.argsort(self.unit_weight)
        observed = self.observed[order]
        if observed.min() >= 0 and observed.max() < 2**16:
            # NumPy sorts 16-bit integers by radix sort, in linear time.
            as_uint16 = observed.astype(np.uint16)
            observed = as_uint16 if np.array_equal(as_uint16, observed) else observed
        return order[np.argsort(observed, kind="stable")]

    @cached_property
    def median_weight(self) -> float:
        """The median of the positive, finite unit weights."""
        finite_weights = self.unit_weight[(self.unit_weight > 0) & np.isfinite(self.unit_weight)]
        if len(finite_weights):
            return float(np.median(finite_weights))
        return 1 / (float(np.var(self.observed)) or 1.0) if len(self) else 1.0


class WithinUnitScatter(NamedTuple):
    """The within-unit sum of squares, in units of the variance at weight 1."""

    sum_of_squares: float
    degrees_of_freedom: float

    def scale_weights(self, factor: float) -> WithinUnitScatter:
        """Return this scatter for units whose weights are multiplied by `factor`."""
        return self._replace(sum_of_squares=self.sum_of_squares * factor)


@dataclass(frozen=True)
class RegressionDesign:
    """An intercept and standardised covariates.

    If `weight_range` is set, the last covariate is the log of the unit weight, clipped to that
    range.
    """

    covariate_names: tuple[str, ...]
    centre: Array
    scale: Array
    weight_range: tuple[float, float] | None = None

    @classmethod
    def from_units(
        cls, units: Units, names: tuple[str, ...], is_centred: bool = True
    ) -> RegressionDesign:
        """Return the design that scales, and if `is_centred` centres, the covariates `names`."""
        sd = units.covariates.std(axis=0)
        centre = units.covariates.mean(axis=0) * is_centred
        return cls(names, centre, np.where(sd > 0, sd, 1.0))

    def add_weight_trend(self, units: Units) -> RegressionDesign:
        """Return this design with the log weight of `units` as an additional covariate."""
        log_weights = np.log(units.unit_weight[np.isfinite(units.unit_weight)])
        # Winsorise, so that a single extreme weight cannot create a trend.
        low = np.quantile(log_weights, _WINSOR_QUANTILES[0], method="higher")
        high = np.quantile(log_weights, _WINSOR_QUANTILES[1], method="lower")
        log_weights = np.clip(log_weights, low - abs(high - low) / 2, high + abs(high - low) / 2)
        return replace(
            self,
            covariate_names=(*self.covariate_names, WEIGHT_TREND_NAME),
            centre=np.append(self.centre, log_weights.mean()),
            scale=np.append(self.scale, log_weights.std() or 1.0),
            weight_range=(float(np.exp(log_weights.min())), float(np.exp(log_weights.max()))),
        )

    @property
    def coefficient_count(self) -> int:
        return 1 + len(self.covariate_names)

    def get_covariates(self, units: Units) -> Array:
        """Return the unstandardised covariates of `units`, shape (units, covariates)."""
        if self.weight_range is None:
            return units.covariates
        # The trend is not extrapolated, and a unit without data gets the mean log weight.
        log_weights = np.log(np.clip(units.unit_weight, *self.weight_range))
        trend: Array = np.where(units.unit_weight > 0, log_weights, self.centre[-1])
        return np.column_stack([units.covariates, trend])

    def build_matrix(self, units: Units) -> Array:
        """Return the design matrix (units, coefficients), or shape (1, 1) without covariates."""
        if not self.covariate_names:
            return np.ones((1, 1))
        scaled = (self.get_covariates(units) - self.centre) / self.scale
        return np.column_stack([np.ones(len(units)), scaled])

    def compute_contrasts(self) -> dict[str, Array]:
        """Return the vectors that map standardised coefficients to each original-scale one."""
        slopes = np.eye(self.coefficient_count)[1:] / self.scale[:, None]
        intercept = np.eye(self.coefficient_count)[0] - self.centre @ slopes
        return {"intercept": intercept, **dict(zip(self.covariate_names, slopes, strict=True))}

    def compute_category_directions(self, units: Units) -> Array:
        """Return the coefficient changes (categories, p) that add 1 to one category's predictor.

        Consecutive, mutually exclusive two-valued covariates are the indicators of one factor,
        whose reference category is the remaining `units`.
        """
        basis = np.eye(self.coefficient_count)
        factors: list[list[Array]] = []
        is_assigned: Array = np.ones(len(units), bool)
        for index, values in enumerate(units.covariates.T):
            low, high = values.min(), values.max()
            is_member = values == high
            if low == high or not (is_member | (values == low)).all():
                continue
            if (is_member & is_assigned).any():
                factors.append([])
                is_assigned[:] = False
            is_assigned |= is_member
            direction = self.scale[index] * basis[index + 1] + (self.centre[index] - low) * basis[0]
            factors[-1].append(direction / (high - low))
        references = [basis[0] - np.sum(factor, axis=0) for factor in factors]
        return np.vstack([basis[:0], *factors, *references])

    def scale_weights(self, factor: float) -> RegressionDesign:
        """Return the equivalent design for units whose weights are multiplied by `factor`."""
        if self.weight_range is None:
            return self
        low, high = self.weight_range
        centre = np.append(self.centre[:-1], self.centre[-1] + np.log(factor))
        return replace(self, centre=centre, weight_range=(low * factor, high * factor))

    def check_identifiability(self, units: Units, free_mask: Array) -> None:
        """Raise `DataError` if `units` cannot identify the coefficients in `free_mask`."""
        if not self.covariate_names:
            return
        names = np.array(["intercept", *self.covariate_names])[free_mask]
        if len(units) < len(names):
            raise DataError(
                f"{len(units)} unit{'s' * (len(units) != 1)} with data cannot determine "
                f"{len(names)} coefficients",
                hint="Use fewer covariates.",
            )
        residual_norms = compute_residual_norms(self.build_matrix(units)[:, free_mask])
        for name in names[residual_norms < _COLLINEARITY_TOLERANCE * np.sqrt(len(units))]:
            raise DataError(
                f"the covariate {name} is constant, or a combination of those before it",
                hint=f"Remove {name} from covariates.",
            )
