"""Storage for values that are too close to 0, 1 or infinity to be represented as doubles.

Half of Gamma(0.001, 0.001) lies below 1e-300, and a third of Beta(0.01, 0.01) rounds to 1. An
element that can reach such an *extended end* of its support stores two numbers:

- At its own address, its value x clipped to the bounds. This is accurate in absolute terms, so
  arithmetic and the recorded draws use it unchanged.
- At its excess address, the *excess*: the exact log or logit of x, minus that of the stored value.
  It is read only if the stored value is at an end, and its initial value of zero is always valid.

`KernelBuilder` passes every store through `TailTable.rewrite_store`, so that log(x), log(1 - x),
log(1 + c x^p) and small powers of x are exact in all generated code, while symbolic analysis sees
plain logarithms.
"""

from enum import IntFlag
from typing import NamedTuple

import numpy as np

from gibbsmith.algebra.array_types import IntArray
from gibbsmith.algebra.elementary import exp, general_power, log, log1p, match_log1p, softplus
from gibbsmith.algebra.evaluation import evaluate_expr
from gibbsmith.algebra.expression import (
    ONE,
    ZERO,
    Expr,
    get_factors,
    load,
    make_column,
    rebuild_node,
    split_power,
    sum_terms,
    to_expr,
)
from gibbsmith.algebra.interval import MAX_FINITE, MIN_POSITIVE, REAL
from gibbsmith.algebra.primitive import Primitive, is_call_to, less_equal, logical_or, select
from gibbsmith.algebra.rewrite import Rewriter, make_rewriter
from gibbsmith.native.stores import Store, store

# A lower bound up to this value represents zero: it is MIN_POSITIVE, or the next double.
NEAR_ZERO = MIN_POSITIVE * (1 + 2**-40)
# Above this value, rounding x gives 1 - x a relative error of more than 1e-7.
NEAR_ONE = 1 - 2**-30
# For a larger exponent, MIN_POSITIVE ** exponent is below 1e-15, so clipping has no effect.
MAX_NEGLIGIBLE_EXPONENT = 0.05
# For a larger exponent of 1 - x, at most about 1e-8 of the mass rounds to 1.
MAX_NEGLIGIBLE_EXPONENT_AT_ONE = 0.5


class ExtendedEnd(IntFlag):
    """The ends of an element's support at which its excess is used."""

    LOWER = 1  # at 0
    UPPER = 2  # at 1 or at infinity


# Equals `value`, and has the derivative `slope` in `coordinate`. Storing it also stores `excess`.
attach_excess = Primitive(
    "attach_excess",
    lambda value, excess, coordinate, slope: value,
    lambda value, excess, coordinate, slope: value,
    lambda value, excess, coordinate, slope: (0, 0, slope, 0),
)


def match_log1p_product(node: Expr) -> Expr | None:
    """Return q if `node` is log(1 + q) and no factor of q can be negative, and otherwise None."""
    product = node.args[0] if is_call_to(node, log1p) else match_log1p(node)
    if product is None or any(factor.interval.lower < 0 for factor in get_factors(product)):
        return None
    return product


class TailTable(NamedTuple):
    """The excess addresses of a chain memory.

    Attributes
    ----------
    addresses
        The sorted addresses of entire variables that have an extended end, shape (n,).
    excess_addresses, ends
        The address of each one's excess, and its `ExtendedEnd` flags, shape (n,).
    padding_address
        The excess address of all other elements, whose value has no meaning.
    """

    addresses: IntArray
    excess_addresses: IntArray
    ends: IntArray
    padding_address: int

    def add_elements(self, addresses: IntArray, ends: IntArray, start: int) -> TailTable:
        """Return the table with n more sorted `addresses` and their `ends`, each of shape (n,).

        The addresses must exceed the existing ones. `start` is the address of n + 1 new values.
        """
        return TailTable(
            np.append(self.addresses, addresses),
            np.append(self.excess_addresses, start + np.arange(addresses.size)),
            np.append(self.ends, ends),
            start + addresses.size,
        )

    def _look_up_values(self, values: IntArray, addresses: IntArray, default: int) -> IntArray:
        if not self.addresses.size:
            return np.full(addresses.shape, default)
        indices = np.searchsorted(self.addresses, addresses).clip(max=self.addresses.size - 1)
        return np.where(self.addresses[indices] == addresses, values[indices], default)

    def get_ends(self, addresses: IntArray) -> IntArray:
        """Return the `ExtendedEnd` flags of `addresses`. Both arrays have shape (n,)."""
        return self._look_up_values(self.ends, addresses, 0)

    def load_excess(self, x: Expr) -> Expr | None:
        """Return the load of the excess of `x`, or None unless `x` loads an extended element."""
        if x.op != "load" or not self.addresses.size:
            return None
        if (address := x.args[0]).is_constant:
            addresses: IntArray = evaluate_expr(address).astype(np.int64).ravel()
            if not self.get_ends(addresses).any():
                return None
            excess_addresses = self._look_up_values(
                self.excess_addresses, addresses, self.padding_address
            )
            return load(make_column(excess_addresses), REAL)
        lower, upper, _ = address.interval
        first, stop = np.searchsorted(self.addresses, [lower, upper + 1])
        if stop - first != upper + 1 - lower:
            return None
        return load(address + int(self.excess_addresses[first] - lower), REAL)

    def rewrite_expression(self, expr: Expr) -> Expr:
        """Return `expr` with the excess added to each logarithm of an extended element."""
        return make_rewriter(self._rewrite_node)(expr) if self.addresses.size else expr

    def rewrite_store(self, entry: Store) -> list[Store]:
        """Return `entry` with exact logarithms, and the store of any attached excess."""
        value = self.rewrite_expression(entry.value)
        if is_call_to(value, attach_excess) and (excess := self.load_excess(load(entry.address))):
            return [entry._replace(value=value.args[0]), store(excess, value.args[1])]
        return [entry._replace(value=value)]

    def _rewrite_node(self, node: Expr, visit: Rewriter) -> Expr | None:
        if node.is_constant or node.op == "load":
            return node
        if (summand := match_log1p_product(node)) and (
            correction := self._find_log_correction(summand)
        ) is not ZERO:
            # The logarithms are summed, because the product can overflow.
            return softplus(sum_terms(log(visit(x)) for x in get_factors(summand)) + correction)
        if is_call_to(node, log, log1p):
            [argument] = node.args
            product = argument if is_call_to(node, log) else 1 + argument
            correction = self._find_log_correction(product)
            if correction is ZERO:
                return None
            return rebuild_node(node, (visit(argument),)) + correction
        if node.op == "pow" and abs(node.exponent) < MAX_NEGLIGIBLE_EXPONENT:
            exponent = to_expr(node.exponent)
        elif is_call_to(node, general_power):
            exponent = visit(node.args[1])
        else:
            return None
        if (correction := self._find_log_correction(node.args[0])) is ZERO:
            return None
        return exp(exponent * (log(visit(node.args[0])) + correction))

    def _find_log_correction(self, product: Expr) -> Expr:
        """Return the part of log(`product`) that is lost by rounding its factors x and 1 - x."""
        correction = ZERO
        for base, exponent in map(split_power, get_factors(product)):
            if excess := self.load_excess(base):
                is_at_end = logical_or(less_equal(base, NEAR_ZERO), less_equal(MAX_FINITE, base))
                correction += exponent * select(is_at_end, excess, 0)
            elif base.op == "add" and ONE in base.args and (excess := self.load_excess(1 - base)):
                correction -= exponent * select(less_equal(NEAR_ONE, 1 - base), excess, 0)
        return correction


EMPTY_TAIL_TABLE = TailTable(np.zeros(0, int), np.zeros(0, int), np.zeros(0, int), 0)
