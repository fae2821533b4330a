"""Construction of an explanation: one section per latent plate, and one for the joint update."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from gibbsmith.algebra.array_types import IntArray
from gibbsmith.algebra.evaluation import evaluate_expr
from gibbsmith.algebra.expression import Expr, make_constant
from gibbsmith.algebra.formulas import make_application, make_named_symbol
from gibbsmith.algebra.interval import MAX_BELOW_ONE, MAX_FINITE, MIN_POSITIVE
from gibbsmith.algebra.printing import TextPrinter
from gibbsmith.algebra.rewrite import list_nodes
from gibbsmith.algebra.row_indexing import make_mask
from gibbsmith.conditionals.element_block import ElementBlock
from gibbsmith.distributions.continuous import NORMAL
from gibbsmith.explain.derivation import ConditionalDistribution, Derivation, DerivationBuilder
from gibbsmith.explain.rendering import (
    Explanation,
    ExplanationSection,
    InlineContent,
    MathSymbol,
    Verbatim,
)
from gibbsmith.explain.source_names import term_to_formula
from gibbsmith.graph.graph import Graph
from gibbsmith.graph.stochastic import StochasticPlate
from gibbsmith.planning.joint_update import build_joint_updates
from gibbsmith.planning.planner import SamplingPlan
from gibbsmith.syntax.ast import Statement, find_referenced_names
from gibbsmith.syntax.printer import format_relation, format_term
from gibbsmith.updates.base import Update
from gibbsmith.updates.proposal import (
    Rejection,
)

# Limits that keep the output readable. All are empirical.
_MAX_CASES = 3  # per plate
_MAX_LISTED_NAMES = 6  # per list of variables
_LEADING_ELEMENT_COUNT = 3  # elements named at the start of a long list
_MAX_STATEMENTS = 12  # per label
_MAX_FORMULA_NODES = 150  # expression nodes
_MAX_INLINE_PRECISION_LENGTH = 24  # characters
_MAX_STATEMENT_LENGTH = 240  # characters
_ELIDED_PREFIX_LENGTH, _ELIDED_SUFFIX_LENGTH = 180, 50  # characters kept of a longer statement
_GIVEN, _DISTRIBUTED_AS = MathSymbol(" | ", r" \mid "), MathSymbol(" ~ ", r" \sim ")
_EQUALS, _WIDE_SPACE = MathSymbol(" = ", " = "), MathSymbol("     ", r" \qquad ")


def build_explanation(graph: Graph) -> Explanation:
    """Describe the full conditional and the planned update of each latent plate in `graph`."""
    plan, labelled_graph = SamplingPlan(graph), graph.labelled_graph
    joint_updates, builder = build_joint_updates(plan), DerivationBuilder(labelled_graph)
    sections = []
    latent_plates = [x for x in labelled_graph.stochastic_plates if not x.is_observed]
    for plate in sorted(latent_plates, key=lambda x: x.statement.location.line or 0):
        statement, block = plate.statement, ElementBlock.from_plate(labelled_graph, plate)
        lines: list[tuple[str, InlineContent]] = [
            ("prior", [*_format_relation(statement), *_format_implied_sd(plate)])
        ]
        if block.size:
            lines += _describe_likelihood(builder, block)
            lines += _describe_conditionals(builder, block, plan)
        elif plate in labelled_graph.active_nodes:
            lines.append(("update", ["none, because the data determine its value"]))
        if (predictive_nodes := labelled_graph.get_predictive_nodes(plate)).size:
            addresses = plate.addresses[np.isin(plate.element_nodes, predictive_nodes)]
            element_names = (
                [*_format_element_names(labelled_graph, addresses), ": "]
                if plate in labelled_graph.active_nodes
                else []
            )
            lines.append(
                ("prediction", [*element_names, "forward sampling, because no data depend on it"])
            )
        lines += [
            ("if slow", _format_joint_update_role(update, statement))
            for update in joint_updates
            if _select_statement_blocks(update.blocks, statement)
        ]
        heading = [Verbatim(format_term(statement.target)), *_format_loops(statement)]
        sections.append(ExplanationSection(heading, lines))
    for update, rejections in joint_updates.items():
        heading = ["If burn-in finds that these updates mix slowly, it adds a joint update"]
        sections.append(
            ExplanationSection(
                heading, [*_describe_joint_update(update), *_describe_rejections(rejections)]
            )
        )
    return Explanation(
        sections or [ExplanationSection(["The model has no unknowns to sample."], [])]
    )


def _format_relation(statement: Statement) -> InlineContent:
    text = format_relation(statement)
    if len(text) > _MAX_STATEMENT_LENGTH:
        prefix = text[:_ELIDED_PREFIX_LENGTH].rsplit(" ", 1)[0]
        suffix = text[-_ELIDED_SUFFIX_LENGTH:].split(" ", 1)[-1]
        text = f"{prefix} ... {suffix}"
    return [Verbatim(text)]


def _format_loops(statement: Statement) -> InlineContent:
    loops = ", ".join(f"{x.counter} in {format_term(x.values)}" for x in statement.loops)
    return [", for ", Verbatim(loops)] if loops else []


def _format_implied_sd(plate: StochasticPlate) -> InlineContent:
    if plate.distribution is not NORMAL or not (precision := plate.arguments[1].expr).is_constant:
        return []
    precisions = evaluate_expr(precision)
    max_sd, min_sd = (f"{x**-0.5:.4g}" for x in (precisions.min(), precisions.max()))
    if min_sd != max_sd:
        return [_WIDE_SPACE, f"so sd = {min_sd} to {max_sd}"]
    return [_WIDE_SPACE, f"precision {precisions.min():.4g}, so sd = {min_sd}"]


def _describe_likelihood(
    builder: DerivationBuilder, block: ElementBlock
) -> Iterator[tuple[str, InlineContent]]:
    """Yield the child statements of `block`, and the deterministic statements in between."""
    graph, subgraph = builder.graph, builder.target.extract_subgraph(block.addresses)
    prior = block.plate.statement
    children = {id(x.plate.statement) for x in subgraph.factors if x.plate} - {id(prior)}
    statements = [x.statement for x in graph.layout.allocated_statements]
    children |= {id(x) for x in _find_constraint_statements(graph, block)}
    likelihood = [x for x in statements if id(x) in children]
    definitions = [
        (x, set(find_referenced_names(x.value))) for x in statements if not x.is_stochastic
    ]
    descendant_names, ancestor_names = (
        {prior.target.name},
        {n for x in (prior, *likelihood) for n in find_referenced_names(x.value)},
    )
    name_count = 0
    while name_count < (name_count := len(descendant_names) + len(ancestor_names)):
        descendant_names |= {
            x.target.name
            for x, referenced_names in definitions
            if referenced_names & descendant_names
        }
        ancestor_names.update(
            *(
                referenced_names
                for x, referenced_names in definitions
                if x.target.name in ancestor_names
            )
        )
    intermediates = [
        x
        for x, referenced_names in definitions
        if referenced_names & descendant_names and x.target.name in ancestor_names
    ]
    for label, listed_statements in (("likelihood", likelihood), ("through", intermediates)):
        listed_statements.sort(key=lambda x: x.location.line or 0)
        for index, statement in enumerate(listed_statements[:_MAX_STATEMENTS]):
            yield "" if index else label, [*_format_relation(statement), *_format_loops(statement)]
        if omitted := listed_statements[_MAX_STATEMENTS:]:
            yield "", [f"and {len(omitted)} more"]


def _find_constraint_statements(graph: Graph, block: ElementBlock) -> Iterator[Statement]:
    """Yield observable functions of `block`, which may have become bounds and have no factor."""
    address_mask = make_mask(block.addresses, graph.state_size + 1)
    for plate in graph.active_nodes:
        if plate.distribution.is_observable_function and any(
            x.intersects(address_mask) for x, _ in plate.read_sets
        ):
            yield plate.statement


def _describe_conditionals(
    builder: DerivationBuilder, block: ElementBlock, plan: SamplingPlan
) -> list[tuple[str, InlineContent]]:
    statement, lines = block.plate.statement, list[tuple[str, InlineContent]]()
    updates = [x for x in plan.updates if _select_statement_blocks(x.blocks, statement)]
    is_exact = all(x.is_exact for x in updates if x in plan.primary_updates)
    cases = builder.split_into_cases(block)
    for case in islice(cases, _MAX_CASES):
        if derivation_lines := list(
            _describe_derivation(builder.derive_conditional(case), is_exact)
        ):
            if case.size < block.size:
                lines.append(("for", _format_element_names(builder.graph, case.addresses)))
            lines += derivation_lines
    if next(cases, None) is not None and lines:
        lines.append(("", ["and likewise for the other elements"]))
    labels = [label for label, _ in lines]
    methods = [_format_update_method(plan, x, statement, "conditional" in labels) for x in updates]
    is_single_exact_draw = (
        is_exact and list(map(len, methods)) == [1] and labels.count("conditional") == 1
    )
    if is_single_exact_draw and labels[-1] == "conditional":
        return [*lines[:-1], ("conditional", [*lines[-1][1], _WIDE_SPACE, *methods[0]])]
    for update, method in islice(zip(updates, methods, strict=True), _MAX_STATEMENTS):
        addresses = np.concatenate(
            [x.addresses for x in _select_statement_blocks(update.blocks, statement)]
        )
        lines.append(
            (
                "update",
                [*_format_element_names(plan.graph, addresses), ": ", *method]
                if methods[1:]
                else method,
            )
        )
        if not update.is_exact:
            lines += _describe_rejections(plan.rejections[update][1:])
    return lines


def _describe_derivation(
    derivation: Derivation, is_exact: bool
) -> Iterator[tuple[str, InlineContent]]:
    variable, block = derivation.variable, derivation.block
    log_density, distribution = derivation.log_density, derivation.distribution
    if log_density and len(list_nodes([log_density])) <= _MAX_FORMULA_NODES:
        if block.is_integer and is_exact:
            weights: InlineContent = [
                "Categorical(log weight of ",
                variable,
                _EQUALS,
                log_density,
                ")",
            ]
            yield (
                "conditional",
                [variable, _GIVEN, "rest", _DISTRIBUTED_AS, *weights, *_format_support(derivation)],
            )
        else:
            density: InlineContent = [
                MathSymbol("log p(", r"\log p("),
                variable,
                _GIVEN,
                "rest)",
                _EQUALS,
            ]
            yield "collected", [*density, log_density, MathSymbol(" + ", " + "), "constant"]
    if distribution is None or (derivation.auxiliaries and not is_exact):
        return
    for auxiliary in derivation.auxiliaries:
        yield "auxiliary", [*_format_distribution(auxiliary), _WIDE_SPACE, "exact draw"]
    yield (
        "conditional",
        [*_format_distribution(distribution, block.plate.statement), *_format_support(derivation)],
    )


def _format_distribution(
    distribution: ConditionalDistribution, statement: Statement | None = None
) -> InlineContent:
    parameters, variable = dict(distribution.parameters), distribution.variable
    if distribution.family == "Normal":
        precision = TextPrinter().format_formula(parameters["precision"])
        if "+" in precision and ("/" in precision or len(precision) > _MAX_INLINE_PRECISION_LENGTH):
            parameters["mean"] *= parameters["precision"] / make_named_symbol("precision")
    is_array = statement and distribution.family in ("Dirichlet", "Wishart")
    target_subscripts = term_to_formula(statement.target).args if statement else ()
    indices = [x for x in variable.args if is_array and x not in target_subscripts]
    parameter_content: list[str | Expr | MathSymbol | Verbatim] = []
    for index, (name, value) in enumerate(parameters.items()):
        subscripts = (
            f"[{','.join(map(TextPrinter().format_formula, indices))}]"
            if indices and not index
            else ""
        )
        parameter_content += [", " * bool(index) + name + subscripts, _EQUALS, value]
    left_side = Verbatim(format_term(statement.target)) if statement and is_array else variable
    return [
        left_side,
        _GIVEN,
        "rest",
        _DISTRIBUTED_AS,
        f"{distribution.family}(",
        *parameter_content,
        ")",
    ]


def _format_support(derivation: Derivation) -> InlineContent:
    """Describe the variable's support, if it is smaller than that of its family."""
    variable, block, distribution = derivation.variable, derivation.block, derivation.distribution
    family_bounds = {"Normal": (-MAX_FINITE, MAX_FINITE), "Beta": (MIN_POSITIVE, MAX_BELOW_ONE)}
    family_lower, family_upper = (
        family_bounds.get(distribution.family, (MIN_POSITIVE, MAX_FINITE))
        if distribution
        else (-MAX_FINITE, MAX_FINITE)
    )
    content: list[str | Expr | Verbatim | MathSymbol] = []
    if not block.plate.constraint and (
        (block.lower > family_lower).any() or (block.upper < family_upper).any()
    ):
        lower, upper = (
            make_constant(0 if abs(x[0]) in (MIN_POSITIVE, 1 - MAX_BELOW_ONE) else x[0])
            for x in (block.lower, block.upper)
        )
        if np.ptp(block.lower) or np.ptp(block.upper):
            content = [", truncated to each element's bounds"]
        elif block.is_integer:
            content = [", on ", make_application(":", lower, upper)]
        else:
            operands = (
                [lower] * (lower.value > -MAX_FINITE)
                + [variable]
                + [upper] * (upper.value < MAX_FINITE)
            )
            content = [", truncated to ", make_application("<", *operands)]
    for statement in derivation.conditions:
        content += [", where ", *_format_relation(statement), " is possible"]
    return content


def _select_statement_blocks(
    blocks: Iterable[ElementBlock], statement: Statement
) -> list[ElementBlock]:
    return [x for x in blocks if x.plate.statement is statement]


def _format_name_list(names: Iterable[str]) -> InlineContent:
    unique_names = list(dict.fromkeys(names))
    suffix = [f" and {len(unique_names) - _MAX_LISTED_NAMES} more"] * (
        len(unique_names) > _MAX_LISTED_NAMES
    )
    return [Verbatim(", ".join(unique_names[:_MAX_LISTED_NAMES])), *suffix]


def _format_variable_names(blocks: Iterable[ElementBlock]) -> InlineContent:
    return _format_name_list(x.plate.name for x in blocks)


def _format_element_names(graph: Graph, addresses: IntArray) -> InlineContent:
    addresses = np.sort(addresses)
    names = [
        graph.address_space.format_element_name(int(x))
        for x in (*addresses[:_LEADING_ELEMENT_COUNT], addresses[-1])
    ]
    if addresses.size <= _LEADING_ELEMENT_COUNT + 1:
        return _format_name_list(names)
    if (np.diff(addresses) == 1).all():
        return [Verbatim(names[0]), " to ", Verbatim(names[-1])]
    return [*_format_name_list(names[:-1]), f" and {addresses.size - _LEADING_ELEMENT_COUNT} more"]


def _format_update_method(
    plan: SamplingPlan, update: Update, statement: Statement, has_formula: bool
) -> InlineContent:
    description = update.describe_method()
    content: list[str | Expr | Verbatim | MathSymbol] = [description.method]
    if description.distribution and not has_formula:
        content += [f" from a {description.distribution}"]
    if other_blocks := [x for x in update.blocks if x.plate.name != statement.target.name]:
        content += [", jointly with ", *_format_variable_names(other_blocks)]
    if not update.is_exact and (rejections := plan.rejections[update]):
        content += [f", because {rejections[0].reason}"]
    return content


def _describe_rejections(rejections: Iterable[Rejection]) -> Iterator[tuple[str, InlineContent]]:
    clauses = dict.fromkeys(f"{x.method}: {x.reason}" for x in rejections)
    for index, clause in enumerate(clauses):
        yield "" if index else "declined", [clause]


def _format_joint_update_role(joint_update: Update, statement: Statement) -> InlineContent:
    description = joint_update.describe_method()
    if marginalised_blocks := _select_statement_blocks(description.marginalised_blocks, statement):
        operation = "summed" if marginalised_blocks[0].is_integer else "integrated"
        return [f"{operation} out of the joint update, then redrawn"]
    suffix = (
        ", partially non-centred"
        if _select_statement_blocks(description.noncentred_blocks, statement)
        else ""
    )
    return [f"also in the joint update ({description.method}){suffix}"]


def _describe_joint_update(joint_update: Update) -> Iterator[tuple[str, InlineContent]]:
    description = joint_update.describe_method()
    marginalised_blocks = description.marginalised_blocks
    marginalised_plates = {x.plate for x in marginalised_blocks}
    yield "method", [description.method]
    yield (
        "variables",
        _format_variable_names(
            x for x in joint_update.blocks if x.plate not in marginalised_plates
        ),
    )
    if noncentred_blocks := description.noncentred_blocks:
        yield (
            "non-centred",
            [
                *_format_variable_names(noncentred_blocks),
                ", to the extent that each is weakly informed",
            ],
        )
    if marginalised_blocks:
        yield (
            "collapsed",
            [
                *_format_variable_names(marginalised_blocks),
                ", marginalised out and then drawn exactly",
            ],
        )
