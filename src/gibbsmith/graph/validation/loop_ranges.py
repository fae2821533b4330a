"""Loop ranges such as `1:n + m`, which JAGS reads as `(1:n) + m` and WinBUGS as `1:(n + m)`."""

from collections.abc import Iterator, Mapping, Sequence

from gibbsmith.syntax.ast import Call, Loop, Program, Statement, Term
from gibbsmith.syntax.printer import format_term

_ARITHMETIC_OPERATORS = ("+", "-", "*", "/")
# Loops that are also regrouped one at a time, at the cost of one graph each. Arbitrary.
_MAX_SEPARATE_LOOPS = 8


def iterate_regrouped_programs(program: Program) -> Iterator[tuple[Loop, Program]]:
    """Yield each ambiguous loop, and `program` with that loop as WinBUGS would read it.

    If there are several, finally yield the first, and `program` with all of them regrouped.
    """
    replacements = {
        loop: loop._replace(values=values)
        for statement in (*program.data_statements, *program.statements)
        for loop in statement.loops
        if (values := regroup_range(loop.values))
    }
    for loop in list(replacements)[:_MAX_SEPARATE_LOOPS]:
        yield loop, _replace_loops(program, {loop: replacements[loop]})
    if len(replacements) > 1:
        yield next(iter(replacements)), _replace_loops(program, replacements)


def _replace_loops(program: Program, replacements: Mapping[Loop, Loop]) -> Program:
    def replace_in_block(statements: Sequence[Statement]) -> tuple[Statement, ...]:
        return tuple(
            x._replace(loops=tuple(replacements.get(y, y) for y in x.loops)) for x in statements
        )

    return program._replace(
        statements=replace_in_block(program.statements),
        data_statements=replace_in_block(program.data_statements),
    )


def regroup_range(term: Term | None) -> Call | None:
    """Return `(a + b):(c + d)` if `term` is `a + b:c + d`, or else None.

    The operators may be any arithmetic ones, and `a` or `d` may be absent.
    """
    if not isinstance(term, Call) or term.function not in _ARITHMETIC_OPERATORS:
        return None
    left, right = term.arguments
    if bounds := _find_range(left):
        start, stop = bounds.arguments
        return Call(":", (start, Call(term.function, (stop, right))))
    if bounds := _find_range(right):
        start, stop = bounds.arguments
        return Call(":", (Call(term.function, (left, start)), stop))
    return None


def _find_range(term: Term) -> Call | None:
    return term if isinstance(term, Call) and term.function == ":" else regroup_range(term)


def format_precedence_hint(term: Term | None) -> str | None:
    """Return a hint on operator precedence if `term` is a range such as `1:n + m`."""
    if term is None or (regrouped := regroup_range(term)) is None:
        return None
    return (
        f"Here, as in JAGS, `:` binds before arithmetic, so {format_term(term)} changes both ends "
        f"of the range. For the WinBUGS meaning, write {format_term(regrouped)}."
    )
