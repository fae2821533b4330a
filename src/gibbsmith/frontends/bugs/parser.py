"""LALR parser for BUGS. It checks syntax only; the graph builder checks names and shapes."""

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

from lark import UnexpectedToken
from lark.common import ParserConf
from lark.grammar import NonTerminal, Rule, Terminal
from lark.parsers.lalr_parser import LALR_Parser

from gibbsmith.errors import LimitError, ModelError, SourceLocation, suggest_name
from gibbsmith.frontends.bugs.lexer import (
    MAX_NESTING_DEPTH,
    Token,
    make_nesting_error,
    tokenise_source,
)
from gibbsmith.frontends.bugs.operator_precedence import build_expression_tree
from gibbsmith.syntax.ast import (
    BoundsClause,
    Call,
    Declaration,
    Loop,
    Number,
    Program,
    Reference,
    Statement,
    Term,
)
from gibbsmith.syntax.printer import PRECEDENCE

MAX_SOURCE_LENGTH = 1_000_000  # characters
MAX_CHAINED_TERMS = 400  # operands of a left-associative chain; bounds the recursion depth

INVERSE_LINKS = {"log": "exp", "logit": "ilogit", "probit": "phi", "cloglog": "icloglog"}


def parse_program(text: str, file: str = "model") -> Program:
    """Parse `text` in the JAGS or WinBUGS dialect. `file` is the name used in error messages."""
    if not isinstance(text, str):
        raise ModelError(
            f"a BUGS model must be text, not {type(text).__name__}",
            hint="To read a file, use Model.from_file.",
        )
    if len(text) > MAX_SOURCE_LENGTH:
        raise LimitError(
            f"{file} has {len(text):,} characters, and the limit is {MAX_SOURCE_LENGTH:,}",
            hint="Write repeated lines as a loop, and pass numbers as data.",
        )
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    tokens = tokenise_source(text, file)
    parser = _build_parser().parse_interactive(None, "program").parser_state
    for position, token in enumerate(tokens):
        try:
            result = parser.feed_token(token, token.type == "$END")
        except UnexpectedToken:
            from gibbsmith.frontends.bugs.syntax_errors import diagnose_syntax_error

            raise diagnose_syntax_error(tokens, position) from None
    declarations, data_block, model_block = result
    if not (statements := tuple(_flatten_loops(model_block, ()))):
        raise ModelError(
            "the model has no relations", tokens[-1].location, "Add one, such as x ~ dnorm(0, 1)."
        )
    return Program(text, statements, tuple(_flatten_loops(data_block, ())), tuple(declarations))


class _LoopBlock(NamedTuple):
    loop: Loop
    body: list[Statement | _LoopBlock]


def _flatten_loops(
    body: list[Statement | _LoopBlock], loops: tuple[Loop, ...]
) -> Iterator[Statement]:
    for item in body:
        if isinstance(item, _LoopBlock):
            yield from _flatten_loops(item.body, (*loops, item.loop))
        else:
            yield item._replace(loops=loops)


def _check_expression_depth(location: SourceLocation, *terms: Term | None) -> None:
    """Raise `LimitError` if `terms` are too deep for the recursive traversals of later passes."""
    pending = [(term, 0, 1) for term in terms]
    while pending:
        term, depth, chain_length = pending.pop()
        if depth > MAX_NESTING_DEPTH:
            raise make_nesting_error(location)
        if chain_length > MAX_CHAINED_TERMS:
            raise LimitError(
                f"an expression joins more than {MAX_CHAINED_TERMS} terms",
                location,
                "Put the terms in a vector and use sum() or inprod().",
            )
        if isinstance(term, Reference):
            pending += [(child, depth + 1, chain_length) for child in term.subscripts]
        elif isinstance(term, Call):
            operands = term.arguments
            if term.function in PRECEDENCE and len(operands) == 2:
                pending.append((operands[0], depth, chain_length + 1))
                operands = operands[1:]
            pending += [(child, depth + 1, chain_length) for child in operands]


def _build_number(token: Token) -> Number:
    if math.isinf(value := float(token.text)):
        raise ModelError(
            "a number is too large to represent", token.location, "The limit is 1e308."
        )
    return Number(value)


def _build_call(name: Token, arguments: list[Term | None]) -> Call:
    supplied_arguments = tuple(argument for argument in arguments if argument is not None)
    if len(supplied_arguments) < len(arguments) > 1:
        if name.text in ("T", "I", "C"):
            raise ModelError(f"{name.text}( , ) can only follow a distribution", name.location)
        raise ModelError(
            f"argument {arguments.index(None) + 1} of {name.text} is blank",
            name.location,
            "Fill it in, or remove the extra comma.",
        )
    if name.text == "neg":  # the AST's name for unary minus is not a function of the language
        raise ModelError("there is no function called neg", name.location, "Write -x.")
    return Call(name.text, supplied_arguments)


def _build_bounds(keyword: Any, bounds: list[Term | None]) -> BoundsClause:
    if len(bounds) != 2:
        raise ModelError(
            f"{keyword.text}( , ) needs a lower and an upper bound, with a comma between them",
            keyword.location,
            f"Either may be blank, as in {keyword.text}(0, ).",
        )
    return BoundsClause(keyword.text, *bounds)


def _build_relation(
    left: tuple[Token, Term], value: Term, is_stochastic: bool, bounds: BoundsClause | None = None
) -> Statement:
    first_token, target = left
    if isinstance(target, Call):
        value = Call(_get_inverse_link(first_token, target, is_stochastic), (value,))
        target = target.arguments[0]
    if not isinstance(target, Reference):
        raise ModelError(
            f"{first_token.text}( ) on the left must contain a variable",
            first_token.location,
            f"For example: {first_token.text}(p[i]) <- a + b * x[i].",
        )
    _check_expression_depth(first_token.location, target, value, *(bounds[1:] if bounds else ()))
    return Statement(target, value, is_stochastic, (), first_token.location, bounds)


def _get_inverse_link(first_token: Token, link: Call, is_stochastic: bool) -> str:
    if is_stochastic:
        raise ModelError(
            f"{link.function}( ) cannot appear on the left of ~",
            first_token.location,
            f"Use two relations: z ~ ... and {link.function}(x) <- z."
            if link.function in INVERSE_LINKS
            else "The left of ~ is a variable, with any subscripts in square brackets.",
        )
    if link.function not in INVERSE_LINKS or len(link.arguments) != 1:
        raise ModelError(
            f"{link.function}( ) on the left is not a link function of one variable",
            first_token.location,
            suggest_name(link.function, INVERSE_LINKS)
            or "The links are log, logit, probit and cloglog; subscripts go in square brackets.",
        )
    return INVERSE_LINKS[link.function]


def _build_loop(
    keyword: Token, counter: Token, items: list[Term | Token], body: list[Statement | _LoopBlock]
) -> _LoopBlock:
    # The tree has no parentheses, so c() distinguishes (1:n) + m from the ambiguous 1:n + m.
    if len(items) > 1:
        items = [Call("c", (x,)) if isinstance(x, Call) and x.function == ":" else x for x in items]
    values = build_expression_tree(items)
    _check_expression_depth(keyword.location, values)
    return _LoopBlock(Loop(counter.text, values, keyword.location), body)


def _build_declaration(first_token: Token, variable: Term) -> Declaration:
    if not isinstance(variable, Reference) or None in variable.subscripts:
        raise ModelError(
            f"the declaration of {first_token.text} needs a size for each dimension",
            first_token.location,
            "For example: var x[N], A[N, 3];",
        )
    _check_expression_depth(first_token.location, variable)
    sizes = tuple(size for size in variable.subscripts if size is not None)
    return Declaration(variable.name, sizes, first_token.location)


def _append_items(items: list[Any], *new_items: Any) -> list[Any]:
    items += new_items
    return items


def _forward_value(value: Any) -> Any:
    return value


# Each production and its semantic action. Symbols that start with _ are not passed to the action.
# Operators are parsed as a flat sequence and grouped afterwards, which keeps the parse table small.
_GRAMMAR: dict[str, Callable[..., Any]] = {
    "program: variables data _heading block": lambda *blocks: blocks,
    "variables:": list,
    "variables: _VAR declarations _semicolon": _forward_value,
    "declarations: named": lambda named: [_build_declaration(*named)],
    "declarations: declarations _COMMA named": lambda declarations, named: _append_items(
        declarations, _build_declaration(*named)
    ),
    "data:": list,
    "data: _DATA block": _forward_value,
    "heading: _MODEL _semicolon": list,
    "heading: _MODEL _NAME _semicolon": list,
    "semicolon:": list,
    "semicolon: _SEMICOLON": list,
    "block: _LBRACE body _RBRACE": _forward_value,
    "body:": list,
    "body: body _SEMICOLON": _forward_value,
    "body: body item": _append_items,
    "item: FOR _LPAR NAME _IN run _RPAR block": _build_loop,
    "item: named _ARROW term": lambda left, value: _build_relation(left, value, False),
    "item: named _TILDE NAME _LPAR slots _RPAR bounds": lambda left, name, arguments, bounds: (
        _build_relation(left, _build_call(name, arguments), True, bounds)
    ),
    "bounds:": lambda: None,
    "bounds: BOUNDS _LPAR slots _RPAR": _build_bounds,
    "named: NAME": lambda name: (name, Reference(name.text)),
    "named: NAME _LSQB slots _RSQB": lambda name, arguments: (
        name,
        Reference(name.text, (*arguments,)),
    ),
    "named: NAME _LPAR slots _RPAR": lambda name, arguments: (name, _build_call(name, arguments)),
    "slots: slot": lambda argument: [argument],
    "slots: slots _COMMA slot": _append_items,
    "slot:": lambda: None,
    "slot: term": _forward_value,
    "term: run": build_expression_tree,
    "run: signs operand": _append_items,
    "run: run OPERATOR signs operand": lambda run, operator, signs, operand: _append_items(
        run, operator, *signs, operand
    ),
    "run: run SIGN signs operand": lambda run, operator, signs, operand: _append_items(
        run, operator, *signs, operand
    ),
    "signs:": list,
    "signs: signs SIGN": _append_items,
    "operand: NUMBER": _build_number,
    "operand: named": lambda named: named[1],
    "operand: _LPAR term _RPAR": _forward_value,
}


@cache
def _build_parser() -> Any:
    """Build Lark's LALR parser from rule objects, because loading a grammar text is slow."""
    actions: dict[Any, Callable[[list[Any]], Any]] = {}
    for production, build in _GRAMMAR.items():
        head, *body = production.replace(":", "").split()
        names = [symbol.lstrip("_") for symbol in body]
        symbols = [Terminal(name) if name.isupper() else NonTerminal(name) for name in names]
        argument_indices = [
            index for index, symbol in enumerate(body) if not symbol.startswith("_")
        ]
        actions[Rule(NonTerminal(head), symbols)] = _make_semantic_action(build, argument_indices)
    return LALR_Parser(ParserConf(list(actions), actions, ["program"]))


def _make_semantic_action(
    build: Callable[..., Any], argument_indices: list[int]
) -> Callable[[list[Any]], Any]:
    return lambda children: build(*[children[index] for index in argument_indices])
