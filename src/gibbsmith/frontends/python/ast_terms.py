"""Constructors of AST terms: literals, ranges and subscript offsets."""

from gibbsmith.syntax.ast import Call, Number, Term


def make_literal(value: float) -> Term:
    """Return `value` as the parser represents it: a negative number is a negation."""
    return Call("neg", (Number(-float(value)),)) if value < 0 else Number(abs(float(value)))


def make_range(first: int, last: int) -> Term:
    """Return the term `first:last`."""
    return Call(":", (make_literal(first), make_literal(last)))


def split_offset(term: Term) -> tuple[Term, float]:
    """Split `term` into a base and a constant offset: `i - 1` gives (i, -1), `i` gives (i, 0)."""
    match term:
        case Call("+" | "-" as sign, (base, Number(offset))):
            return base, offset if sign == "+" else -offset
    return term, 0


def add_offset(term: Term, increment: float) -> Term:
    """Add the integer `increment` to a subscript or range, folding it into any existing offset."""
    if isinstance(term, Number):
        return make_literal(term.value + increment)
    if isinstance(term, Call) and term.function == ":":
        return Call(":", tuple(add_offset(end, increment) for end in term.arguments))
    base, offset = split_offset(term)
    total = offset + increment
    return Call("+" if total > 0 else "-", (base, make_literal(abs(total)))) if total else base
