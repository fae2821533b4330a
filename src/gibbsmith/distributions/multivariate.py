"""Distributions of vectors and matrices."""

import math

import numpy as np

from gibbsmith.algebra import random_variates as random
from gibbsmith.algebra.array_types import IntArray
from gibbsmith.algebra.elementary import (
    LOG_SQRT_2PI,
    absolute,
    exp,
    lgamma,
    log,
    log_one_plus,
    sqrt,
)
from gibbsmith.algebra.expression import INFINITY, Expr
from gibbsmith.algebra.interval import MIN_POSITIVE
from gibbsmith.algebra.primitive import (
    equal,
    less,
    logical_not,
    maximum,
    select,
)
from gibbsmith.distributions.base import (
    MATRIX,
    POSITIVE,
    POSITIVE_VECTOR,
    VECTOR,
    WEIGHTS,
    Distribution,
    ParameterDomain,
    ValidityCondition,
    store_draw,
)
from gibbsmith.distributions.counts import compute_large_multinomial_terms, has_large_constants
from gibbsmith.distributions.log_scale import log_rising_factorial
from gibbsmith.functions import matrices
from gibbsmith.functions.lazy_array import (
    LazyArray,
    describe_shape,
    map_elements,
    map_outer,
)
from gibbsmith.functions.matrices import apply_matrix_routine, multiply_matrices, transpose_matrix
from gibbsmith.functions.matrix_routines import CHOLESKY, INVERSE, LOG_DETERMINANT
from gibbsmith.functions.reductions import reduce_elements, sum_elements
from gibbsmith.functions.vectors import flatten_array

_SIMPLEX_SUM_TOLERANCE = 1e-6  # absolute; empirical


def _build_definiteness_condition(matrix: LazyArray, name: str) -> ValidityCondition:
    predicate = map_elements(
        lambda x: less(-INFINITY, x), apply_matrix_routine(LOG_DETERMINANT, matrix)
    )
    return ValidityCondition(predicate, f"{name} must be symmetric and positive definite")


def _draw_standard_normals(template: LazyArray) -> LazyArray:
    return map_elements(lambda _: random.draw_normal(), template.make_index_array()).store_elements(
        deduplicate=False
    )


def _make_index_vector(array: LazyArray, dimension: IntArray) -> LazyArray:
    return array.derive_array((dimension,), array.get_element).make_index_array()


class MultivariateNormal(Distribution):
    """The multivariate normal, with a `matrix_kind` of "precision" or "covariance"."""

    def __init__(self, name: str, matrix_kind: str) -> None:
        self.name, self._matrix_kind = name, matrix_kind
        self.parameters = {"mean": VECTOR, matrix_kind: MATRIX}

    def infer_shape(self, *arguments: LazyArray) -> tuple[IntArray, ...]:
        mean, matrix = arguments[:2]
        dimension = matrices.get_square_size(matrix, self.name)
        if (mismatched_rows := np.flatnonzero(dimension != mean.size)).size:
            mean.scope.raise_error(
                f"the mean of {self.name} is {describe_shape(mean, mismatched_rows[0])}, "
                f"but its {self._matrix_kind} is {describe_shape(matrix, mismatched_rows[0])}"
            )
        return (dimension,)

    def build_parameter_conditions(self, *arguments: LazyArray) -> list[ValidityCondition]:
        return [
            *super().build_parameter_conditions(*arguments),
            _build_definiteness_condition(arguments[1], f"the {self._matrix_kind}"),
        ]

    def _compute_density_terms(
        self, x: LazyArray, mean: LazyArray, matrix: LazyArray
    ) -> tuple[LazyArray, LazyArray]:
        """Return half the log determinant of the precision, and the quadratic form's terms."""
        is_covariance = self._matrix_kind == "covariance"
        half_log_det = map_elements(
            lambda log_det: (-0.5 if is_covariance else 0.5) * log_det,
            apply_matrix_routine(LOG_DETERMINANT, matrix),
        )
        precision = apply_matrix_routine(INVERSE, matrix) if is_covariance else matrix
        residual = map_elements(Expr.__sub__, flatten_array(x), flatten_array(mean))
        return half_log_det, map_elements(
            Expr.__mul__, precision, map_outer(Expr.__mul__, residual, residual)
        )

    def log_density(self, x: LazyArray, *arguments: LazyArray) -> list[LazyArray]:
        half_log_det, quadratic_terms = self._compute_density_terms(x, *arguments)
        normaliser = map_elements(
            lambda half_log_det, n: half_log_det - n * LOG_SQRT_2PI,
            half_log_det,
            x.make_scalar(x.size),
        )
        return [normaliser, map_elements(lambda term: -0.5 * term, quadratic_terms)]

    def _draw_deviation(self, mean: LazyArray, matrix: LazyArray) -> LazyArray:
        covariance = (
            matrix if self._matrix_kind == "covariance" else apply_matrix_routine(INVERSE, matrix)
        )
        return multiply_matrices(
            apply_matrix_routine(CHOLESKY, covariance), _draw_standard_normals(flatten_array(mean))
        )

    def draw_value(self, *arguments: LazyArray) -> LazyArray:
        return map_elements(
            Expr.__add__, flatten_array(arguments[0]), self._draw_deviation(*arguments)
        )

    def get_centre_and_spread(self, *arguments: LazyArray) -> tuple[LazyArray, LazyArray | float]:
        mean, matrix = arguments[:2]
        size = mean.size
        diagonal = matrix.make_view((size,), lambda rows, indices: indices * (size[rows] + 1))
        exponent = 0.5 if self._matrix_kind == "covariance" else -0.5
        return flatten_array(mean), map_elements(lambda x: x**exponent, diagonal)


class MultivariateT(MultivariateNormal):
    """The multivariate t distribution, parameterised by a precision matrix."""

    def __init__(self) -> None:
        super().__init__("dmt", "precision")
        self.parameters["degrees of freedom"] = POSITIVE

    def log_density(self, x: LazyArray, *arguments: LazyArray) -> list[LazyArray]:
        def t_log_density(half_log_det: Expr, quadratic_form: Expr, df: Expr, n: Expr) -> Expr:
            normaliser = log_rising_factorial(df / 2, n / 2) - n / 2 * log(df * math.pi)
            return half_log_det + normaliser - (df + n) / 2 * log_one_plus(quadratic_form / df)

        half_log_det, quadratic_form = self._compute_density_terms(x, *arguments[:2])
        return [
            map_elements(
                t_log_density,
                half_log_det,
                sum_elements(quadratic_form),
                arguments[2],
                x.make_scalar(x.size),
            )
        ]

    def draw_value(self, *arguments: LazyArray) -> LazyArray:
        mean, matrix, df = arguments
        scale = store_draw(
            map_elements(
                lambda df: sqrt(df / 2 / maximum(random.draw_gamma(df / 2), MIN_POSITIVE)), df
            )
        )
        return map_elements(
            lambda m, s, z: m + s * z,
            flatten_array(mean),
            scale,
            self._draw_deviation(mean, matrix),
        )


class Wishart(Distribution):
    """The Wishart distribution, parameterised by its inverse scale matrix."""

    name, constraint = "dwish", "symmetric"

    def __init__(self) -> None:
        self.parameters: dict[str, ParameterDomain] = {
            "inverse scale": MATRIX,
            "degrees of freedom": POSITIVE,
        }

    def infer_shape(self, *arguments: LazyArray) -> tuple[IntArray, ...]:
        return (matrices.get_square_size(arguments[0], self.name),) * 2

    def build_parameter_conditions(self, *arguments: LazyArray) -> list[ValidityCondition]:
        matrix, df = arguments
        is_df_valid = map_elements(
            lambda n, df: less(n - 1, df), df.make_scalar(self.infer_shape(matrix)[0]), df
        )
        return [
            _build_definiteness_condition(matrix, "the inverse scale"),
            ValidityCondition(
                is_df_valid, "the degrees of freedom must exceed the dimension minus 1"
            ),
        ]

    def build_value_conditions(
        self, x: LazyArray, *arguments: LazyArray
    ) -> list[ValidityCondition]:
        return [_build_definiteness_condition(x, "the value")]

    def _compute_scale_free_terms(self, x: LazyArray, df: LazyArray) -> list[LazyArray]:
        dimension = matrices.get_square_size(x, self.name)
        return [
            map_elements(
                lambda log_det, df, n: (
                    (df - n - 1) / 2 * log_det
                    - df * n / 2 * math.log(2)
                    - n * (n - 1) / 4 * math.log(math.pi)
                ),
                *(apply_matrix_routine(LOG_DETERMINANT, x), df, x.make_scalar(dimension)),
            ),
            map_elements(
                lambda df, j: -lgamma((df + 1 - j) / 2), df, _make_index_vector(df, dimension)
            ),
        ]

    def log_density(self, x: LazyArray, *arguments: LazyArray) -> list[LazyArray]:
        matrix, df = arguments
        return [
            *self._compute_scale_free_terms(x, df),
            map_elements(
                lambda log_det, df: df / 2 * log_det,
                apply_matrix_routine(LOG_DETERMINANT, matrix),
                df,
            ),
            map_elements(lambda r, x: -0.5 * r * x, matrix, x),
        ]

    def draw_value(self, *arguments: LazyArray) -> LazyArray:
        """Draw by the Bartlett decomposition.

        The result is (L A)(L A)', where L is the Cholesky factor of the scale matrix and A is lower
        triangular, with A[i, i]^2 ~ chi-square(df + 1 - i) and A[i, j] ~ Normal(0, 1).
        """
        matrix, df = arguments
        dimension = matrices.get_square_size(matrix, self.name)
        indices = _make_index_vector(df, dimension)
        i, j = (
            map_outer(lambda i, j: i, indices, indices),
            map_outer(lambda i, j: j, indices, indices),
        )

        def draw_bartlett_element(i: Expr, j: Expr, df: Expr) -> Expr:
            diagonal = sqrt(maximum(2 * random.draw_gamma((df + 1 - i) / 2), MIN_POSITIVE))
            return select(equal(i, j), diagonal, less(j, i) * random.draw_normal())

        bartlett_factor = map_elements(draw_bartlett_element, i, j, df).store_elements(
            deduplicate=False
        )
        root = multiply_matrices(
            apply_matrix_routine(CHOLESKY, apply_matrix_routine(INVERSE, matrix)), bartlett_factor
        )
        return multiply_matrices(root, transpose_matrix(root))

    def get_centre_and_spread(self, *arguments: LazyArray) -> tuple[LazyArray, LazyArray | float]:
        return map_elements(
            Expr.__mul__, apply_matrix_routine(INVERSE, arguments[0]), arguments[1]
        ), 0


class ScaledWishart(Wishart):
    """A prior on a precision matrix under which each standard deviation is half-t.

    Huang and Wand (2013), "Simple marginally noninformative prior distributions for covariance
    matrices".
    """

    name = "dscaled.wishart"

    def __init__(self) -> None:
        self.parameters = {"scales": POSITIVE_VECTOR, "degrees of freedom": POSITIVE}

    def infer_shape(self, *arguments: LazyArray) -> tuple[IntArray, ...]:
        return (arguments[0].size,) * 2

    def build_parameter_conditions(self, *arguments: LazyArray) -> list[ValidityCondition]:
        return Distribution.build_parameter_conditions(self, *arguments)

    def _compute_wishart_df(self, scales: LazyArray, df: LazyArray) -> LazyArray:
        return map_elements(lambda df, n: df + n - 1, df, df.make_scalar(scales.size))

    def _make_diagonal_matrix(self, values: LazyArray) -> LazyArray:
        indices = flatten_array(values).make_index_array()
        return map_elements(
            Expr.__mul__,
            map_outer(equal, indices, indices),
            map_outer(lambda a, _: a, values, values),
        )

    def log_density(self, x: LazyArray, *arguments: LazyArray) -> list[LazyArray]:
        def log_scale_integral(
            diagonal_element: Expr, scale: Expr, df: Expr, wishart_df: Expr
        ) -> Expr:
            normaliser = (
                wishart_df / 2 * log(2 * df)
                - log(scale)
                + lgamma((wishart_df + 1) / 2)
                - 0.5 * math.log(math.pi)
            )
            return normaliser - (wishart_df + 1) / 2 * log(df * diagonal_element + scale**-2)

        scales, df = arguments
        size, wishart_df = scales.size, self._compute_wishart_df(scales, df)
        diagonal = x.make_view((size,), lambda rows, indices: indices * (size[rows] + 1))
        return [
            *self._compute_scale_free_terms(x, wishart_df),
            map_elements(log_scale_integral, diagonal, flatten_array(scales), df, wishart_df),
        ]

    def draw_value(self, *arguments: LazyArray) -> LazyArray:
        auxiliary_scales = map_elements(
            lambda scale, df: df * (scale * random.draw_normal()) ** 2, *arguments
        ).store_elements(deduplicate=False)
        return super().draw_value(
            self._make_diagonal_matrix(auxiliary_scales), self._compute_wishart_df(*arguments)
        )

    def get_centre_and_spread(self, *arguments: LazyArray) -> tuple[LazyArray, LazyArray | float]:
        return self._make_diagonal_matrix(map_elements(lambda scale: scale**-2, arguments[0])), 0


def _compute_large_dirichlet_terms(x: LazyArray, concentrations: LazyArray) -> list[LazyArray]:
    return [
        *compute_large_multinomial_terms(concentrations, x),
        map_elements(lambda x, a: less(0, a) * (log(a) - log(x)), x, concentrations),
        map_elements(lambda total: -log(total), sum_elements(concentrations)),
    ]


class Dirichlet(Distribution):
    """The Dirichlet distribution. A component whose concentration is 0 is fixed at 0."""

    name, aliases, constraint = "ddirch", ("ddirich",), "simplex"

    def __init__(self) -> None:
        self.parameters = {"concentrations": WEIGHTS}

    def infer_shape(self, *arguments: LazyArray) -> tuple[IntArray, ...]:
        return (arguments[0].size,)

    def get_support_bounds(
        self, *arguments: LazyArray
    ) -> tuple[LazyArray | float, LazyArray | float]:
        return 0, map_elements(lambda a: logical_not(equal(a, 0)), flatten_array(arguments[0]))

    def build_value_conditions(
        self, x: LazyArray, *arguments: LazyArray
    ) -> list[ValidityCondition]:
        predicate = map_elements(
            lambda total: less(absolute(total - 1), _SIMPLEX_SUM_TOLERANCE), sum_elements(x)
        )
        return [ValidityCondition(predicate, "the components must add up to 1")]

    def log_density(self, x: LazyArray, *arguments: LazyArray) -> list[LazyArray]:
        def log_density_term(x: Expr, a: Expr) -> Expr:
            return less(0, a) * ((a - 1) * log(x) - lgamma(a))

        if has_large_constants(x, arguments[0]):
            return _compute_large_dirichlet_terms(flatten_array(x), flatten_array(arguments[0]))
        return [
            map_elements(log_density_term, flatten_array(x), flatten_array(arguments[0])),
            map_elements(lgamma, sum_elements(arguments[0])),
        ]

    def draw_value(self, *arguments: LazyArray) -> LazyArray:
        def draw_log_gamma(a: Expr) -> Expr:
            return select(less(0, a), random.draw_log_gamma(a), -INFINITY)

        concentrations = flatten_array(arguments[0])
        if concentrations.expand_elements()[1].interval.lower >= random.MIN_DIRECT_GAMMA_SHAPE:
            weights = map_elements(random.draw_gamma, concentrations).store_elements(
                deduplicate=False
            )
        else:
            log_weights = map_elements(draw_log_gamma, concentrations).store_elements(
                deduplicate=False
            )
            weights = map_elements(
                lambda x, max_value: exp(x - max_value),
                log_weights,
                reduce_elements("max", log_weights),
            ).store_elements()
        return map_elements(
            lambda w, total, a: less(0, a) * maximum(w / total, MIN_POSITIVE),
            *(weights, sum_elements(weights), concentrations),
        )

    def get_centre_and_spread(self, *arguments: LazyArray) -> tuple[LazyArray, LazyArray | float]:
        return map_elements(
            Expr.__truediv__, flatten_array(arguments[0]), sum_elements(arguments[0])
        ), 0


WISHART, DIRICHLET = Wishart(), Dirichlet()
DISTRIBUTIONS = (
    MultivariateNormal("dmnorm", "precision"),
    MultivariateNormal("dmnorm.vcov", "covariance"),
    MultivariateT(),
    WISHART,
    ScaledWishart(),
    DIRICHLET,
)
