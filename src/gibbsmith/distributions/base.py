"""The `Distribution` interface, and the validity conditions on parameters and values."""

import math
from collections.abc import Callable, Sequence
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from gibbsmith.algebra.array_types import IntArray
from gibbsmith.algebra.expression import ONE, Expr
from gibbsmith.algebra.primitive import (
    is_between,
    is_integer_valued,
    less,
    less_equal,
    logical_and,
)
from gibbsmith.functions.lazy_array import (
    LazyArray,
    describe_shape,
    map_elements,
)
from gibbsmith.functions.reductions import (
    reduce_elements,
    sum_elements,
)
from gibbsmith.functions.vectors import flatten_array

# A joint constraint on the elements of one node, in addition to their individual bounds.
type JointConstraint = Literal["simplex", "symmetric", "zero_sum", "total"]


class ValidityCondition(NamedTuple):
    """A `predicate` that must hold, and the `message` that reports a violation.

    In `message`, {} is replaced by the value of `limit`.
    """

    predicate: LazyArray
    message: str
    limit: LazyArray | None = None


class ParameterDomain(NamedTuple):
    """The valid values of one parameter.

    Parameters
    ----------
    predicate
        Builds the condition that each element must satisfy.
    requirement
        Completes the message "<parameter> must ...". Empty if every value is valid.
    rank
        0 for a scalar, 1 for a vector, 2 for a matrix.
    """

    predicate: Callable[[Expr], Expr]
    requirement: str
    rank: int = 0


REAL = ParameterDomain(lambda x: ONE, "")
POSITIVE = ParameterDomain(lambda x: less(0, x), "be positive")
NON_NEGATIVE = ParameterDomain(lambda x: less_equal(0, x), "be at least 0")
PROBABILITY = ParameterDomain(lambda x: is_between(0, x, 1), "lie between 0 and 1")
COUNT = ParameterDomain(
    lambda x: logical_and(less_equal(0, x), is_integer_valued(x)), "be a whole number, at least 0"
)
VECTOR, MATRIX = REAL._replace(rank=1), REAL._replace(rank=2)
POSITIVE_VECTOR, WEIGHTS = POSITIVE._replace(rank=1), NON_NEGATIVE._replace(rank=1)


class Distribution:
    """A probability distribution, vectorised over the rows of a loop.

    In every method, `arguments` are the parameters in BUGS order and `x` is the node's value. Each
    is a `LazyArray` that holds one scalar, vector or matrix per row.
    """

    name: str
    parameters: dict[str, ParameterDomain]
    aliases: tuple[str, ...] = ()
    is_discrete = False
    can_draw = True
    can_truncate = False
    constraint: JointConstraint | None = None
    # An observable function, such as dinterval, is deterministic if its node is unobserved.
    is_observable_function: ClassVar[bool] = False

    @property
    def is_multivariate(self) -> bool:
        """Whether a node can have more than one element."""
        return type(self).infer_shape is not Distribution.infer_shape

    def check_arguments(self, arguments: Sequence[LazyArray]) -> None:
        """Raise a model error if one of `arguments` has more dimensions than its parameter."""
        for (name, domain), argument in zip(self.parameters.items(), arguments, strict=True):
            if domain.rank == 0 and argument.dims and (argument.size != 1).any():
                shape = describe_shape(argument, int((argument.size != 1).argmax()))
                argument.scope.raise_error(
                    f"the {name} of {self.name} must be a single number, but is {shape}",
                    "Is a subscript missing?",
                )
            if (
                domain.rank == 1
                and (is_matrix := sum(x > 1 for x in argument.dims) > np.ones(1)).any()
            ):
                shape = describe_shape(argument, int(is_matrix.argmax()))
                argument.scope.raise_error(
                    f"the {name} of {self.name} must be a vector, but is {shape}",
                    "Choose a row or a column, as in p[i, ].",
                )

    def infer_shape(self, *arguments: LazyArray) -> tuple[IntArray, ...]:
        """Return the dimensions of a node, each as an array of shape (row_count,)."""
        return ()

    def build_parameter_conditions(self, *arguments: LazyArray) -> list[ValidityCondition]:
        """Return the conditions that valid `arguments` satisfy."""
        conditions = []
        for (name, domain), argument in zip(self.parameters.items(), arguments, strict=True):
            if not domain.requirement or (argument.sums_to_one and domain is WEIGHTS):
                continue
            predicate = map_elements(domain.predicate, reduce_elements("min", argument))
            conditions.append(ValidityCondition(predicate, f"{name} must {domain.requirement}"))
            if domain is WEIGHTS:
                conditions.append(
                    ValidityCondition(
                        self.has_positive_weight(argument, *arguments), f"{name} cannot all be 0"
                    )
                )
        return conditions

    def has_positive_weight(self, weights: LazyArray, *arguments: LazyArray) -> LazyArray:
        """Return the per-row condition that `weights` can be normalised."""
        return map_elements(POSITIVE.predicate, sum_elements(weights))

    def get_support_bounds(
        self, *arguments: LazyArray
    ) -> tuple[LazyArray | float, LazyArray | float]:
        """Return the inclusive lower and upper bounds on each element of a node."""
        return -math.inf, math.inf

    def build_value_conditions(
        self, x: LazyArray, *arguments: LazyArray
    ) -> list[ValidityCondition]:
        """Return the support conditions on `x` that the bounds do not imply."""
        return []

    def log_density(self, x: LazyArray, *arguments: LazyArray) -> list[LazyArray]:
        """Return arrays whose elements sum to the log density at `x`, within the support."""
        return []

    def draw_value(self, *arguments: LazyArray) -> LazyArray:
        """Return a random variate for each row, with the node's shape."""
        raise NotImplementedError

    def get_centre_and_spread(self, *arguments: LazyArray) -> tuple[LazyArray, LazyArray | float]:
        """Return a typical value of a continuous node, and the spread of initial values."""
        raise NotImplementedError

    def build_cdf(self, x: LazyArray, *arguments: LazyArray) -> LazyArray:
        """Return P(X <= x)."""
        raise NotImplementedError

    def build_quantile(self, p: LazyArray, *arguments: LazyArray) -> LazyArray:
        """Return the smallest x with P(X <= x) >= `p`."""
        raise NotImplementedError


def get_arity(distribution: Distribution) -> int | None:
    """Return the parameter count of `distribution`, or None if it is variadic."""
    return None if "terms..." in distribution.parameters else len(distribution.parameters)


def build_support_conditions(
    distribution: Distribution, x: LazyArray, *arguments: LazyArray
) -> list[ValidityCondition]:
    """Return the conditions for `x` to be in the support of `distribution` given `arguments`.

    Each predicate is either a scalar or has one element per element of `x`.
    """
    lower, upper = (
        bound if isinstance(bound, LazyArray) else x.make_scalar(bound)
        for bound in distribution.get_support_bounds(*arguments)
    )
    elements = flatten_array(x) if x.dims else x
    conditions = [
        ValidityCondition(
            map_elements(less_equal, lower, elements), "the value must be at least {}", lower
        ),
        ValidityCondition(
            map_elements(less_equal, elements, upper), "the value must be at most {}", upper
        ),
    ]
    if distribution.is_discrete:
        conditions.append(
            ValidityCondition(
                map_elements(is_integer_valued, elements), "the value must be a whole number"
            )
        )
    return conditions + distribution.build_value_conditions(x, *arguments)


def store_draw(scalar: LazyArray) -> LazyArray:
    """Store the random `scalar` in a node, so that every use reads the same variate."""
    return scalar.make_scalar(scalar.store_elements(deduplicate=False).expr)
