"""Symbolic derivation of a full conditional: its collected log density and its distribution."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from gibbsmith.algebra.array_types import BoolArray, IntArray
from gibbsmith.algebra.constant_folding import split_constant_factor
from gibbsmith.algebra.elementary import log
from gibbsmith.algebra.evaluation import evaluate_expr
from gibbsmith.algebra.expression import ONE, ZERO, Expr, get_terms, make_constant, sum_terms
from gibbsmith.algebra.formulas import make_application, make_named_symbol, simplify_formula
from gibbsmith.algebra.rewrite import Rewriter, make_rewriter, select_rows, substitute_nodes
from gibbsmith.algebra.row_indexing import group_rows
from gibbsmith.conditionals.collection import CoefficientMap, ScaleMixture, collect_coefficients
from gibbsmith.conditionals.element_block import ElementBlock
from gibbsmith.conditionals.element_terms import ElementTerms, split_single_site_terms
from gibbsmith.conditionals.families import FullConditional
from gibbsmith.conditionals.log_density import (
    JointLogDensity,
    LocalSubgraph,
    find_intersecting_loads,
)
from gibbsmith.explain.index_sums import IndexSummation
from gibbsmith.explain.source_names import (
    NoFormulaError,
    SourceNameResolver,
    SourceRows,
    generate_unique_name,
    term_to_formula,
    translate_operation,
)
from gibbsmith.graph.graph import Graph
from gibbsmith.graph.read_sets import ReadSet
from gibbsmith.syntax.ast import Reference, Statement
from gibbsmith.updates.exact.wishart import WishartUpdate

_MAX_TERM_CLASSES = 64  # limits the cost of splitting a block into cases; empirical


class ConditionalDistribution(NamedTuple):
    """The distribution of `variable` given all other variables: a `family` and its `parameters`."""

    variable: Expr
    family: str
    parameters: dict[str, Expr]


class Derivation(NamedTuple):
    """The full conditional of `variable`, a symbol for any element of `block`.

    `log_density` omits an additive constant, and is valid where the statements in `conditions` have
    positive density. `distribution` is also conditional on any `auxiliaries`. Either is None if it
    cannot be written in the model's notation.
    """

    variable: Expr
    block: ElementBlock
    log_density: Expr | None = None
    distribution: ConditionalDistribution | None = None
    auxiliaries: tuple[ConditionalDistribution, ...] = ()
    conditions: tuple[Statement, ...] = ()


class _SymbolicSums:
    """Accumulates sums over the model's loops, by key.

    Rows that have the same statement and formula are merged into one summation.
    """

    def __init__(self, graph: Graph, variable: Expr, addresses: IntArray) -> None:
        self._graph, self._variable, self._addresses = graph, variable, addresses
        self._rows_by_term: dict[tuple[Hashable, int, Expr, Expr], list[SourceRows]] = {}
        self._summations: dict[tuple[SourceRows, ...], IndexSummation] = {}

    def add_term(self, key: Hashable, rows: SourceRows, formula: Expr) -> None:
        term_key = (
            key,
            id(rows.plate.statement),
            term_to_formula(rows.reference),
            simplify_formula(formula),
        )
        self._rows_by_term.setdefault(term_key, []).append(rows)

    def get_summation(self, row_groups: list[SourceRows]) -> IndexSummation:
        if (key := tuple(row_groups)) not in self._summations:
            self._summations[key] = IndexSummation(
                self._graph, self._variable, self._addresses, row_groups
            )
        return self._summations[key]

    def build_sum(self, key: Hashable) -> Expr:
        matching_terms = (
            (term_key[-1], row_groups)
            for term_key, row_groups in self._rows_by_term.items()
            if term_key[0] == key
        )
        return simplify_formula(
            sum_terms(
                self.get_summation(row_groups).sum_formula(formula)
                for formula, row_groups in matching_terms
            )
        )


class DerivationBuilder:
    """Derives full conditionals from `graph`, which must have source labels."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.target = JointLogDensity.from_graph(graph)
        self._name_resolver = SourceNameResolver(graph)
        self._used_names = {*graph.variables}
        self._used_names |= {
            x.counter
            for allocated in graph.layout.allocated_statements
            for x in allocated.statement.loops
        }

    def split_into_cases(self, block: ElementBlock) -> Iterator[ElementBlock]:
        """Partition `block` into cases whose elements appear in the same terms.

        For example, the first, interior and last elements of a time series are three cases.
        """
        subgraph = self.target.extract_subgraph(block.addresses)
        membership_masks: dict[Hashable, BoolArray] = {}
        for factor in (
            () if subgraph.descendants or block.plate.target_array.dims else subgraph.factors
        ):
            for load, read_set in find_intersecting_loads(
                factor.value, subgraph.changed_mask
            ).items():
                label = load.label
                if (
                    factor.plate
                    and not _is_indirectly_indexed(label)
                    and len(membership_masks) < _MAX_TERM_CLASSES
                ):
                    key = id(factor.plate.statement), label
                    membership_masks[key] = membership_masks.get(key, False) | np.isin(
                        block.addresses, read_set.list_addresses()
                    )
        first_elements, case_indices = group_rows(
            [x.astype(np.int8) for x in membership_masks.values()], block.size
        )
        return (
            block.select_elements(case_indices == case_index)
            for case_index in np.argsort(first_elements)
        )

    def derive_conditional(self, block: ElementBlock) -> Derivation:
        """Derive the conditional of `block`. If no formula exists, only its symbol is set."""
        variable, plate = self._build_variable_symbol(block), block.plate
        subgraph, empty_derivation = (
            self.target.extract_subgraph(block.addresses),
            Derivation(variable, block),
        )
        try:
            if plate.constraint == "symmetric":
                return self._derive_wishart_conditional(empty_derivation, subgraph)
            if subgraph.descendants or plate.constraint not in (None, "simplex"):
                return empty_derivation
            if (element_terms := split_single_site_terms(subgraph)) is None:
                return empty_derivation
            element_terms.sort(key=lambda x: x.factor.plate is not plate)  # the prior's terms first
            return (
                self._derive_discrete_conditional(empty_derivation, element_terms)
                if block.is_integer
                else self._derive_continuous_conditional(empty_derivation, element_terms)
            )
        except NoFormulaError:
            return empty_derivation

    def _build_variable_symbol(self, block: ElementBlock) -> Expr:
        plate, target = block.plate, block.plate.statement.target
        storage = self.graph.variables[plate.name]
        if block.size == 1 and not plate.target_array.dims:
            index = np.unravel_index(block.addresses[0] - storage.address, storage.shape)
            return make_named_symbol(plate.name, *(i + 1.0 for i in index))
        used_names, lowering = (
            {*self.graph.variables, *plate.loop_domain.counters},
            self.graph.layout.lowering,
        )
        subscripts = target.subscripts or (None,) * len(storage.shape)
        is_range = [
            lowering.lower_subscript(x, 1, plate.loop_domain).size is not None for x in subscripts
        ]
        return make_named_symbol(
            plate.name,
            *(
                make_named_symbol(generate_unique_name("k", used_names))
                if is_range_subscript
                else term_to_formula(x)
                for x, is_range_subscript in zip(subscripts, is_range, strict=True)
            ),
        )

    def _resolve_source_rows(self, derivation: Derivation, terms: ElementTerms) -> SourceRows:
        rows = self._name_resolver.resolve_rows(terms)
        if rows.inner_counters and not derivation.block.plate.constraint:
            raise NoFormulaError
        return rows

    def _derive_discrete_conditional(
        self, derivation: Derivation, element_terms: list[ElementTerms]
    ) -> Derivation:
        sums = _SymbolicSums(self.graph, derivation.variable, derivation.block.addresses)
        for terms in element_terms:
            rows = self._resolve_source_rows(derivation, terms)
            nonzero_terms = (
                x for x in get_terms(terms.factor.value) if not _has_zero_coefficient(x)
            )
            sums.add_term(ONE, rows, rows.to_formula(sum_terms(nonzero_terms)))
        return derivation._replace(log_density=sums.build_sum(ONE))

    def _derive_continuous_conditional(
        self, derivation: Derivation, element_terms: list[ElementTerms]
    ) -> Derivation:
        variable, block = derivation.variable, derivation.block
        conditional = FullConditional(element_terms, block.interval)
        sums, x = _SymbolicSums(self.graph, variable, block.addresses), conditional.variable
        auxiliaries: dict[Hashable, ConditionalDistribution] = {}
        for collected in conditional.collected_terms:
            rows = self._resolve_source_rows(derivation, collected.element_terms)
            for statistic, coefficient in collected.coefficients.items():
                if statistic is not ONE:
                    sums.add_term(statistic, rows, rows.to_formula(coefficient))
            if collected.uncollected:
                uncollected = substitute_nodes(
                    sum_terms(collected.uncollected), {x: collected.element_terms.element_load}
                )
                sums.add_term(ONE, rows, rows.to_formula(uncollected))
            for mixture_index, mixture in enumerate(
                collected.scale_mixtures if conditional.is_scale_mixture else ()
            ):
                weight = self._register_auxiliary_variable(
                    auxiliaries, mixture_index, rows, mixture, x
                )
                for statistic, coefficient in (
                    collect_coefficients(mixture.quadratic, x) or {}
                ).items():
                    sums.add_term((statistic,), rows, -weight * rows.to_formula(coefficient))
        coefficients = {
            statistic: sums.build_sum(statistic) for statistic in conditional.statistics
        }
        rewrite_statistic = make_rewriter(
            lambda node, visit: _rewrite_statistic_node(node, visit, x, variable)
        )
        log_density = simplify_formula(
            sum_terms(c * rewrite_statistic(s) for s, c in coefficients.items())
            + sums.build_sum(ONE)
        )
        if auxiliaries:
            coefficients = {
                s: simplify_formula(sums.build_sum((s,)) + coefficients.get(s, ZERO))
                for s in (x, x**2)
            }
        constraining_plates = (
            x.element_terms.factor.plate for x in conditional.collected_terms if x.conditions
        )
        return derivation._replace(
            log_density=log_density,
            distribution=_build_conditional_distribution(conditional, coefficients, derivation),
            auxiliaries=tuple(auxiliaries.values()),
            conditions=tuple(
                dict.fromkeys(plate.statement for plate in constraining_plates if plate)
            ),
        )

    def _register_auxiliary_variable(
        self,
        auxiliaries: dict[Hashable, ConditionalDistribution],
        mixture_index: int,
        rows: SourceRows,
        mixture: ScaleMixture,
        x: Expr,
    ) -> Expr:
        """Add the auxiliary variable to `auxiliaries`; return the multiplier of -quadratic."""
        statement, weight = rows.plate.statement, simplify_formula(rows.to_formula(mixture.weight))
        quadratic = simplify_formula(
            rows.to_formula(
                substitute_nodes(mixture.quadratic, {x: rows.element_terms.element_load})
            )
        )
        key = id(statement), mixture_index, weight, quadratic
        used_names = self._used_names | {
            distribution.variable.name for distribution in auxiliaries.values()
        }
        variable = make_named_symbol(
            generate_unique_name("lambda", used_names),
            *(make_named_symbol(x.counter) for x in statement.loops),
        )
        if mixture.mixing_family == "gamma":
            # Rescale to the usual form, in which a t has the mixing distribution Gamma(df/2, df/2).
            df = simplify_formula(2 * weight - 1)
            scale = df / 2 if mixture.weight.interval.lower >= 0.5 and df is not ZERO else ONE
            distribution = _make_gamma_distribution(variable, weight, scale * (1 + quadratic))
        else:
            scale = make_constant(0.5)
            mean = (
                weight / make_application("abs", quadratic.args[0])
                if quadratic.op == "pow" and quadratic.exponent == 2
                else None
            )
            parameters = {"mean": mean or weight * quadratic**-0.5, "shape": weight**2}
            distribution = ConditionalDistribution(variable, "InverseGaussian", parameters)
        return scale * auxiliaries.setdefault(key, distribution).variable

    def _derive_wishart_conditional(
        self, derivation: Derivation, subgraph: LocalSubgraph
    ) -> Derivation:
        variable, block = derivation.variable, derivation.block
        if (update := WishartUpdate.match_block(block, subgraph)) is None:
            return derivation
        x, sums = update.conditional.variable, _SymbolicSums(self.graph, variable, block.addresses)
        collected_terms = sorted(
            update.conditional.collected_terms,
            key=lambda x: x.element_terms.factor.plate is not block.plate,
        )
        linear_rows: dict[Hashable, SourceRows] = {}
        log_det_terms = []
        for collected in (
            collected for collected in collected_terms if x in collected.coefficients
        ):
            if np.isin(
                ReadSet.from_load(collected.element_terms.element_load).list_addresses(),
                update.log_det_addresses,
            ).all():
                log_det_terms.append(collected)
                continue
            rows = self._name_resolver.resolve_rows(collected.element_terms)
            if linear_rows.setdefault(rows.plate, rows) is not rows:
                raise NoFormulaError
            sums.add_term(x, rows, rows.to_formula(collected.coefficients[x]))
        for collected in log_det_terms:
            if (matrix_rows := linear_rows.get(collected.element_terms.factor.plate)) is None:
                raise NoFormulaError
            # A log determinant has one row for each node, and uses the summation of its matrix.
            first_rows = np.unique(matrix_rows.node_indices, return_index=True)[1]
            row_nodes = collected.element_terms.factor.row_nodes
            if row_nodes is None or not np.array_equal(
                matrix_rows.node_indices[first_rows], row_nodes
            ):
                raise NoFormulaError
            broadcast_coefficient = select_rows(
                collected.coefficients[x],
                np.searchsorted(matrix_rows.node_indices[first_rows], matrix_rows.node_indices),
            )
            sums.add_term(ONE, matrix_rows, matrix_rows.to_formula(broadcast_coefficient))
        dimension = float(np.sqrt(block.plate.target_array.size[0]))
        parameters = {
            "inverse scale": simplify_formula(-2 * sums.build_sum(x)),
            "degrees of freedom": simplify_formula(2 * sums.build_sum(ONE) + dimension + 1),
        }
        return derivation._replace(
            distribution=ConditionalDistribution(variable, "Wishart", parameters)
        )


def _is_indirectly_indexed(label: Hashable) -> bool:
    """Return whether every subscript is like g[i], so an unused element has an empty sum."""
    return isinstance(label, Reference) and all(
        isinstance(x, Reference) and x.subscripts for x in label.subscripts
    )


def _has_zero_coefficient(term: Expr) -> bool:
    """Return whether `term` is zero times a possibly infinite value, such as 0 log 0."""
    return not term.interval.is_finite and not evaluate_expr(split_constant_factor(term)[0]).any()


def _rewrite_statistic_node(node: Expr, visit: Rewriter, x: Expr, variable: Expr) -> Expr:
    if node is x:
        return variable
    if node.op == "column":
        return make_constant(node.column.values[0])
    return translate_operation(node, tuple(map(visit, node.args)))


def _order_constants_first(formula: Expr) -> Expr:
    """Move constant terms first, because they usually come from the prior."""
    return sum_terms(sorted(get_terms(formula), key=lambda x: x.op != "const"))


def _make_gamma_distribution(variable: Expr, shape: Expr, rate: Expr) -> ConditionalDistribution:
    if shape is ONE:
        return ConditionalDistribution(variable, "Exponential", {"rate": rate})
    return ConditionalDistribution(variable, "Gamma", {"shape": shape, "rate": rate})


def _build_conditional_distribution(
    conditional: FullConditional, coefficients: CoefficientMap, derivation: Derivation
) -> ConditionalDistribution | None:
    x, variable = conditional.variable, derivation.variable
    if derivation.block.plate.constraint:
        if not conditional.is_collected or coefficients.keys() - {log(x)}:
            return None
        return ConditionalDistribution(
            variable,
            "Dirichlet",
            {"concentration": simplify_formula(1 + coefficients.get(log(x), ZERO))},
        )
    if conditional.family is None:
        return None
    first, second = (
        _order_constants_first(simplify_formula(x))
        for x in conditional.compute_parameters(coefficients)
    )
    match conditional.family.name:
        case "normal":
            return ConditionalDistribution(
                variable,
                "Normal",
                {"mean": coefficients.get(x, ZERO) / second, "precision": second},
            )
        case "beta":
            return ConditionalDistribution(variable, "Beta", {"a": first, "b": second})
        case "gamma":
            return _make_gamma_distribution(variable**conditional.family.power, first, second)
    parameters = {
        "p": first,
        "a": simplify_formula(2 * second),
        "b": simplify_formula(-2 * coefficients[x**-1]),
    }
    return ConditionalDistribution(variable, "GeneralisedInverseGaussian", parameters)
