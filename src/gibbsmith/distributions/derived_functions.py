"""The density, CDF and quantile functions that BUGS derives from each distribution."""

from collections.abc import Callable
from functools import partial

from gibbsmith.algebra.elementary import exp
from gibbsmith.algebra.expression import INFINITY, Expr, add
from gibbsmith.algebra.primitive import less_equal, logical_all, select
from gibbsmith.distributions import DISTRIBUTIONS
from gibbsmith.distributions.base import (
    Distribution,
    build_support_conditions,
    get_arity,
)
from gibbsmith.functions import BuiltinFunction
from gibbsmith.functions.lazy_array import (
    LazyArray,
    describe_shape,
    find_shape_mismatch,
    map_elements,
)
from gibbsmith.functions.reductions import reduce_elements, sum_elements


def _log_density(distribution: Distribution, x: LazyArray, *arguments: LazyArray) -> LazyArray:
    distribution.check_arguments(arguments)
    expected = x.derive_array(distribution.infer_shape(*arguments), x.get_element)
    if (row := find_shape_mismatch(x, expected)) is not None:
        x.scope.raise_error(
            f"a value of {distribution.name} is {describe_shape(expected, row)} here, "
            f"not {describe_shape(x, row)}"
        )
    conditions = distribution.build_parameter_conditions(*arguments) + build_support_conditions(
        distribution, x, *arguments
    )
    is_valid = map_elements(
        logical_all, *(reduce_elements("min", condition.predicate) for condition in conditions)
    )
    terms = map(sum_elements, distribution.log_density(x, *arguments))
    return map_elements(
        lambda is_valid, *terms: select(is_valid, add(*terms), -INFINITY), is_valid, *terms
    )


def _density(distribution: Distribution, *arguments: LazyArray) -> LazyArray:
    def exp_or_zero(x: Expr) -> Expr:
        return select(less_equal(x, -INFINITY), 0, exp(x))

    return map_elements(exp_or_zero, _log_density(distribution, *arguments))


def _cdf(distribution: Distribution, *arguments: LazyArray) -> LazyArray:
    return distribution.build_cdf(*arguments)


def _quantile(distribution: Distribution, p: LazyArray, *arguments: LazyArray) -> LazyArray:
    return distribution.build_quantile(p, *arguments)


def _derive_functions(name: str, distribution: Distribution) -> dict[str, BuiltinFunction]:
    arity = get_arity(distribution)
    if distribution.is_observable_function:
        return {name: BuiltinFunction(arity, distribution.draw_value)} if name != "sum" else {}
    implementations: dict[str, Callable[..., LazyArray]] = {
        "logdensity.": _log_density,
        "d": _density,
    }
    if distribution.can_truncate:
        implementations |= {"p": _cdf, "q": _quantile}
    return {
        prefix + name.removeprefix("d"): BuiltinFunction(
            (arity or 0) + 1, partial(implementation, distribution)
        )
        for prefix, implementation in implementations.items()
    }


# By function name: dnorm, pnorm, qnorm, logdensity.norm and so on.
DISTRIBUTION_FUNCTIONS: dict[str, BuiltinFunction] = {
    function: definition
    for name, distribution in DISTRIBUTIONS.items()
    for function, definition in _derive_functions(name, distribution).items()
}
