"""Formatting of syntax trees as BUGS text that parses back to the same trees."""

from collections.abc import Iterable, Iterator, Sequence

from gibbsmith.syntax.ast import Call, Declaration, Loop, Number, Reference, Statement, Term

_INDENT = "  "


def format_model(
    statements: Sequence[Statement],
    data_statements: Sequence[Statement] = (),
    declarations: Sequence[Declaration] = (),
) -> str:
    """Return the text of a model, in which adjacent statements share their common loops.

    `statements` form the model block, `data_statements` the data block, and `declarations` the
    `var` line.
    """
    lines = []
    if declarations:
        lines.append(f"var {format_terms(Reference(x.name, x.sizes) for x in declarations)};")
    if data_statements:
        lines += ["data {", *_format_block(data_statements), "}"]
    return "\n".join([*lines, "model {", *_format_block(statements), "}", ""])


def _format_loop_header(loop: Loop) -> str:
    return f"for ({loop.counter} in {format_term(loop.values)}) {{"


def _format_block(statements: Sequence[Statement]) -> Iterator[str]:
    open_headers: list[str] = []
    for statement in statements:
        headers = [_format_loop_header(loop) for loop in statement.loops]
        while open_headers != headers[: len(open_headers)]:
            open_headers.pop()
            yield _INDENT * (len(open_headers) + 1) + "}"
        for header in headers[len(open_headers) :]:
            open_headers.append(header)
            yield _INDENT * len(open_headers) + header
        yield _INDENT * (len(open_headers) + 1) + format_relation(statement)
    yield from (_INDENT * depth + "}" for depth in range(len(open_headers), 0, -1))


COMPARISON_OPERATORS = ("<", "<=", ">", ">=", "==", "!=")
PRECEDENCE = {
    "||": 1,
    "&&": 2,
    **dict.fromkeys(COMPARISON_OPERATORS, 3),
    **dict.fromkeys(["+", "-"], 4),
    **dict.fromkeys(["*", "/"], 5),
    "%*%": 6,
    ":": 7,
    "neg": 8,
    "^": 9,
}
NON_ASSOCIATIVE_OPERATORS = (*COMPARISON_OPERATORS, ":")
_ATOM_PRECEDENCE = max(PRECEDENCE.values()) + 1


def format_term(term: Term) -> str:
    """Return `term` as text, with the minimum of parentheses."""
    if isinstance(term, Number):
        return repr(term.value).removesuffix(".0")
    if isinstance(term, Reference):
        return f"{term.name}[{format_terms(term.subscripts)}]" if term.subscripts else term.name
    operator, precedence = term.function, _get_precedence(term)
    if precedence == _ATOM_PRECEDENCE:
        return f"{operator}({format_terms(term.arguments)})"
    if operator == "neg":
        return f"-{_format_operand(term.arguments[0], precedence + 1)}"
    left, right = term.arguments
    if operator == "^":
        return f"{_format_operand(left, precedence + 1)}^{_format_operand(right, precedence)}"
    separator = "" if operator == ":" else " "
    left_text = format_term(left)  # bypasses _format_operand to save stack frames in long sums
    if _get_precedence(left) < precedence + (operator in NON_ASSOCIATIVE_OPERATORS):
        left_text = f"({left_text})"
    return f"{left_text}{separator}{operator}{separator}{_format_operand(right, precedence + 1)}"


def _get_precedence(term: Term) -> int:
    return (
        PRECEDENCE.get(term.function, _ATOM_PRECEDENCE)
        if isinstance(term, Call)
        else _ATOM_PRECEDENCE
    )


def _format_operand(term: Term, min_precedence: int) -> str:
    return (
        format_term(term) if _get_precedence(term) >= min_precedence else f"({format_term(term)})"
    )


def format_terms(terms: Iterable[Term | None]) -> str:
    """Return `terms` separated by commas. None is a blank, as in `A[, 2]`."""
    return ", ".join("" if term is None else format_term(term) for term in terms)


def format_relation(statement: Statement) -> str:
    """Return `statement` as one line, without its loops."""
    arrow = "~" if statement.is_stochastic else "<-"
    text = f"{format_term(statement.target)} {arrow} {format_term(statement.value)}"
    if bounds := statement.bounds:
        text += f" {bounds.kind}({format_terms([bounds.lower, bounds.upper])})"
    return text
