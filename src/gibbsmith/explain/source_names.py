"""Translation of a labelled graph's expressions into formulas in the model's notation.

Every label is validated: it is lowered again as BUGS, and must evaluate to the same values as the
expression that it names.
"""

import operator
from collections.abc import Callable, Hashable
from itertools import count, product

import numpy as np

from gibbsmith.algebra.array_types import IntArray
from gibbsmith.algebra.elementary import simplification_barrier
from gibbsmith.algebra.evaluation import evaluate_addresses, evaluate_expr, evaluate_rows
from gibbsmith.algebra.expression import NAN, ZERO, Expr, make_constant, rebuild_node
from gibbsmith.algebra.formulas import make_application, make_named_symbol
from gibbsmith.algebra.primitive import (
    clip,
    drop_interval,
    is_binary,
    is_call_to,
    log_indicator,
    select,
)
from gibbsmith.algebra.rewrite import Rewriter, make_rewriter
from gibbsmith.conditionals.element_terms import ElementTerms
from gibbsmith.errors import GibbsmithError
from gibbsmith.graph.graph import Graph
from gibbsmith.graph.lowering.subscripts import Subarray
from gibbsmith.graph.passes.source_labels import find_placeholders, substitute_counters
from gibbsmith.syntax.ast import Call, Number, Reference, Term

# Test values of integer elements start at their lower bound, clipped to this range. Empirical.
_MIN_TEST_INTEGER, _MAX_TEST_INTEGER = -50, 1e9
_TEST_INTEGER_RANGE = 50  # the largest offset from that start
_RELATIVE_TOLERANCE = 1e-12  # allows for rounding in a reordered expression

_ARITHMETIC_OPERATORS: dict[str, Callable[..., Expr]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "neg": operator.neg,
}
# Internal primitives, expressed in functions of the BUGS language.
_SOURCE_EQUIVALENTS: dict[str, Callable[..., Expr]] = {
    **dict.fromkeys([simplification_barrier.name, drop_interval.name], lambda x: x),
    "log1p": lambda x: make_application("log", 1 + x),
    "expm1": lambda x: make_application("exp", x) - 1,
    "softplus": lambda x: make_application("log", 1 + make_application("exp", x)),
    "log_ilogit": lambda x: -make_application("log", 1 + make_application("exp", -x)),
    "log_phi": lambda x: make_application("log", make_application("phi", x)),
    clip.name: lambda x, lower, upper: make_application(
        "min", make_application("max", x, lower), upper
    ),
    log_indicator.name: lambda x: make_application("log", x),
}


class NoFormulaError(Exception):
    """A derived expression cannot be written in the model's notation."""


def term_to_formula(term: Term | None) -> Expr:
    """Convert the syntax tree `term` to a formula. None is an empty subscript."""
    if term is None:
        return make_named_symbol("")
    if isinstance(term, Number):
        return make_constant(term.value)
    if isinstance(term, Reference):
        return make_named_symbol(term.name, *map(term_to_formula, term.subscripts))
    arguments = [term_to_formula(x) for x in term.arguments]
    if term.function in ("^", "pow"):
        return (
            arguments[0] ** arguments[1].value
            if arguments[1].op == "const"
            else make_application("^", *arguments)
        )
    arithmetic = _ARITHMETIC_OPERATORS.get(term.function)
    return arithmetic(*arguments) if arithmetic else make_application(term.function, *arguments)


def generate_unique_name(preferred_name: str, used_names: set[str]) -> str:
    """Return a name like `preferred_name` that is not in `used_names`, and add it to that set."""
    alternatives = "kjlmnpqrs" if len(preferred_name) == 1 else ""
    for candidate in (preferred_name, *alternatives):
        if candidate not in used_names:
            break
    else:
        candidate = next(
            x for number in count(2) if (x := f"{preferred_name}{number}") not in used_names
        )
    used_names.add(candidate)
    return candidate


class SourceNameResolver:
    """Validates the source labels of `graph` by evaluating them at a random state."""

    def __init__(self, graph: Graph) -> None:
        self.graph, bounds = graph, graph.bounds
        uniforms = np.random.default_rng(0).random(graph.state_size + 1)
        lower = bounds.lower.clip(_MIN_TEST_INTEGER, _MAX_TEST_INTEGER)
        upper = bounds.upper.clip(lower, lower + _TEST_INTEGER_RANGE)
        integers = lower + np.floor(uniforms * (upper - lower + 1))
        self._test_state = np.where(
            graph.known_mask,
            np.append(graph.state, 0),
            np.where(bounds.is_integer, integers, uniforms),
        )

    def resolve_rows(self, element_terms: ElementTerms) -> SourceRows:
        """Return the source-level description of the rows of `element_terms`."""
        return SourceRows(self, element_terms)

    def has_matching_values(self, rows: SourceRows, term: Term, leaf: Expr) -> bool:
        """Return whether `term` equals `leaf` on all of `rows` where `term` is defined."""
        row_count = rows.loop_domain.row_count
        try:
            lowered = self.graph.layout.lowering.lower_term(term, rows.loop_domain)
            if (lowered.size != 1).any():
                return False
            expected = evaluate_rows(
                self.graph.inline_expression(lowered.expr, row_count), row_count, self._test_state
            )
        except GibbsmithError, IndexError:  # `term` reads nodes that are not in the graph
            return False
        is_defined = ~np.isnan(expected)
        actual = evaluate_rows(leaf, row_count, self._test_state)[is_defined]
        return bool(actual.size) and np.allclose(
            expected[is_defined], actual, rtol=_RELATIVE_TOLERANCE, atol=0
        )


class SourceRows:
    """The rows of an `ElementTerms`, with their loop counters and the element's `reference`.

    `inner_counters` index the rows within a vector or matrix node, and `to_formula` translates an
    expression over the rows. Raises `NoFormulaError` if no valid reference is found.
    """

    def __init__(self, name_resolver: SourceNameResolver, element_terms: ElementTerms) -> None:
        plate, node_indices = element_terms.factor.plate, element_terms.factor.row_nodes
        assert plate is not None and node_indices is not None
        self._name_resolver = name_resolver
        self.plate = plate
        self.node_indices = node_indices
        self.element_terms = element_terms
        self.loop_domain = plate.loop_domain.select_rows(node_indices)
        self.inner_counters: dict[str, IntArray] = {}
        self._candidate_subscripts: list[Term] = [plate.statement.target]
        label = element_terms.element_load.label
        if (
            plate.distribution.is_multivariate
            and element_terms.element_address.is_constant
            and find_placeholders(label)
        ):
            variable = name_resolver.graph.variables[label.name]
            offsets = (
                evaluate_addresses(element_terms.element_address, node_indices.size)
                - variable.address
            )
            if offsets.min() < 0 or offsets.max() >= variable.size:
                raise NoFormulaError
            indices = np.unravel_index(offsets, variable.shape)
            for subscript, index in zip(label.subscripts, indices, strict=True):
                self.inner_counters |= {f"{x}'": index + 1 for x in find_placeholders(subscript)}
            self.loop_domain.counters.update(self.inner_counters)
            self._candidate_subscripts = [Reference(x) for x in self.inner_counters]
        if not self.inner_counters and np.bincount(node_indices).max() > 1:
            raise NoFormulaError
        self.to_formula = make_rewriter(self._rewrite_node)
        reference = self._resolve_label(label, element_terms.element_load)
        if not isinstance(reference, Reference):
            raise NoFormulaError
        self.reference = reference

    def _resolve_label(self, label: Hashable, leaf: Expr) -> Term:
        if type(label) is tuple and not find_placeholders(label):
            # A long reduction is not validated, because lowering it would add nodes to the graph.
            return Call(label[0], (label[1],))
        placeholders = find_placeholders(label)
        for subscripts in product(self._candidate_subscripts, repeat=len(placeholders)):
            term = substitute_counters(label, dict(zip(placeholders, subscripts, strict=True)))
            if isinstance(term, Reference | Call) and self._name_resolver.has_matching_values(
                self, term, leaf
            ):
                return term
        raise NoFormulaError

    def _get_weight_sum_label(self, leaf: Expr) -> Hashable:
        """Return the label of dcat's weight sum, if `leaf` loads it by a random subscript."""
        call, [weights, *_] = self.plate.statement.value, [*self.plate.arguments, None]
        assert isinstance(call, Call)
        has_random_weights = (
            isinstance(weights, Subarray)
            and weights.has_random_subscript
            and call.function == "dcat"
        )
        is_lookup = leaf.op == "load" and not leaf.args[0].is_constant
        return ("sum", call.arguments[0]) if has_random_weights and is_lookup else None

    def _rewrite_node(self, node: Expr, visit: Rewriter) -> Expr:
        try:
            return self._translate_node(node, visit)
        except NoFormulaError:
            if node.is_constant and ((values := evaluate_expr(node)) == values.flat[0]).all():
                return make_constant(values.flat[0])
            raise

    def _translate_node(self, node: Expr, visit: Rewriter) -> Expr:
        if node.op in ("column", "load"):
            label = node.label
            return term_to_formula(
                self._resolve_label(label or self._get_weight_sum_label(node), node)
            )
        if is_call_to(node, select) and node.args[2] is NAN:  # the guard on a random subscript
            return visit(node.args[1])
        return translate_operation(node, tuple(map(visit, node.args)))


def translate_operation(node: Expr, arguments: tuple[Expr, ...]) -> Expr:
    """Return the formula of the non-leaf `node`, given the formulas of its `arguments`."""
    if node.op != "call":
        return rebuild_node(node, arguments)
    if is_call_to(node, select) and is_binary(node.args[0]) and ZERO in arguments[1:]:
        return arguments[0] * arguments[1] + (1 - arguments[0]) * arguments[2]
    if definition := node.primitive.definition:
        return make_rewriter(lambda x, visit: translate_operation(x, tuple(map(visit, x.args))))(
            definition(*arguments)
        )
    function = node.primitive.name
    return (
        _SOURCE_EQUIVALENTS[function](*arguments)
        if function in _SOURCE_EQUIVALENTS
        else make_application(function, *arguments)
    )
