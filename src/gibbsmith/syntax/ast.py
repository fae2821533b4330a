"""The abstract syntax tree that both front ends produce. It is independent of the data."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from gibbsmith.errors import SourceLocation
from gibbsmith.syntax.variable_info import VariableInfo


class Number(NamedTuple):
    """A numeric literal."""

    value: float


class Reference(NamedTuple):
    """A variable or loop counter. Subscripts count from 1, and None is a blank one (`A[, 2]`)."""

    name: str
    subscripts: tuple[Term | None, ...] = ()


class Call(NamedTuple):
    """A function or operator, by its BUGS name. Unary minus is "neg", and `**` is "^"."""

    function: str
    arguments: tuple[Term, ...]


type Term = Number | Reference | Call


class Loop(NamedTuple):
    """`for (counter in values)`."""

    counter: str
    values: Term
    location: SourceLocation


class BoundsClause(NamedTuple):
    """`T(lower, upper)`, or WinBUGS's `I(,)` and `C(,)`."""

    kind: Literal["T", "I", "C"]
    lower: Term | None
    upper: Term | None


class Statement(NamedTuple):
    """One relation with the loops around it, outermost first.

    In `target ~ value`, the value is a call of a distribution. A link on the left is stored as
    its inverse on the right: `logit(p) <- x` is `p <- ilogit(x)`.
    """

    target: Reference
    value: Term
    is_stochastic: bool
    loops: tuple[Loop, ...]
    location: SourceLocation
    bounds: BoundsClause | None = None


class Declaration(NamedTuple):
    """One entry of `var`; a scalar has no sizes."""

    name: str
    sizes: tuple[Term, ...]
    location: SourceLocation


class Program(NamedTuple):
    """A complete model. Parsing `text` as BUGS gives the same statements.

    `variable_info` has the metadata, by name, of the variables that have any.
    """

    text: str
    statements: tuple[Statement, ...]
    data_statements: tuple[Statement, ...] = ()
    declarations: tuple[Declaration, ...] = ()
    variable_info: Mapping[str, VariableInfo] = {}


def find_referenced_names(term: Term | None) -> Iterator[str]:
    """Yield the name of each variable and loop counter in `term`, with repetitions."""
    pending = [term]
    while pending:
        match pending.pop():
            case Reference(name, subscripts):
                yield name
                pending += subscripts
            case Call(_, arguments):
                pending += arguments
