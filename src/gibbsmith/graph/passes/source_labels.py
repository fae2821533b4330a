"""Rewriting of the source labels in an inlined definition to the subscripts of its use site."""

from collections.abc import Hashable, Mapping, Sequence

from gibbsmith.algebra.expression import Expr, load, make_column
from gibbsmith.algebra.rewrite import Rewriter, make_rewriter
from gibbsmith.graph.lowering.address_space import AddressSpace
from gibbsmith.graph.lowering.layout import AllocatedStatement
from gibbsmith.graph.passes.inlining import Relabeller
from gibbsmith.syntax.ast import Call, Number, Reference, Term


def _substitute_in_term(term: Term, counters: Mapping[str, Term]) -> Term:
    if isinstance(term, Reference):
        if not term.subscripts:
            return counters.get(term.name, term)
        subscripts = (
            None if x is None else _substitute_in_term(x, counters) for x in term.subscripts
        )
        return Reference(term.name, tuple(subscripts))
    if isinstance(term, Call):
        return Call(term.function, tuple(_substitute_in_term(x, counters) for x in term.arguments))
    return term


def substitute_counters(label: Hashable, counters: Mapping[str, Term]) -> Hashable:
    """Return `label` with each loop counter in `counters` replaced by its term.

    A label is a term, a pair of a reduction name and a label, or None.
    """
    if isinstance(label, Reference | Call):
        return _substitute_in_term(label, counters)
    if type(label) is tuple:
        return label[0], substitute_counters(label[1], counters)
    return label


def find_placeholders(label: Hashable) -> list[str]:
    """Return the names in `label`, such as `_k`, that stand for an index along a range."""
    if isinstance(label, Reference):
        if label.name.startswith("_"):
            return [label.name]
        label = label.subscripts
    parts = label if isinstance(label, tuple) else ()
    return list(dict.fromkeys(x for part in parts for x in find_placeholders(part)))


def relabel_expression(value: Expr, counters: Mapping[str, Term]) -> Expr:
    """Return `value` with `counters` substituted in the label of every load and column."""

    def rewrite_label(node: Expr, visit: Rewriter) -> Expr | None:
        if node.op == "column" and node.label is not None:
            return make_column(node.column.values, substitute_counters(node.label, counters))
        if node.op == "load":
            return load(
                visit(node.args[0]), node.interval, substitute_counters(node.label, counters)
            )
        return None

    return make_rewriter(rewrite_label)(value)


def match_counters(target: Reference, use_label: Hashable) -> dict[str, Term]:
    """Map the counters of `target`, such as `mu[k]`, to the subscripts of a use, `mu[g[i]]`."""
    subscripts = use_label.subscripts if isinstance(use_label, Reference) else ()
    counters: dict[str, Term] = {}
    for target_subscript, use_subscript in zip(target.subscripts, subscripts, strict=False):
        match target_subscript:
            case Reference(counter, ()) if use_subscript is not None:
                counters[counter] = use_subscript
            case Call("+" | "-" as sign, (Reference(counter, ()), Number() as shift)) if (
                use_subscript
            ):
                counters[counter] = Call("-" if sign == "+" else "+", (use_subscript, shift))
    return counters


def make_relabeller(
    allocated_statements: Sequence[AllocatedStatement], space: AddressSpace
) -> Relabeller:
    """Return a function that relabels the definition of an address for the label of its use."""

    def relabel_definition(value: Expr, address: int, use_label: Hashable) -> Expr:
        variable = space.find_variable(address)
        for allocated in allocated_statements:
            target = allocated.statement.target
            if (
                variable
                and target.name == variable.name
                and address in allocated.list_elements()[1]
            ):
                counters = match_counters(target, use_label)
                unmatched = Reference("_lost")
                return relabel_expression(
                    value,
                    {
                        counter: counters.get(counter, unmatched)
                        for counter in allocated.loop_domain.counters
                    },
                )
        return value

    return relabel_definition
