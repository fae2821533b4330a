"""Operator-precedence parsing of BUGS expressions."""

from gibbsmith.errors import ModelError
from gibbsmith.frontends.bugs.lexer import Token
from gibbsmith.syntax.ast import Call, Term
from gibbsmith.syntax.printer import NON_ASSOCIATIVE_OPERATORS, PRECEDENCE


def build_expression_tree(items: list[Term | Token]) -> Term:
    """Return the expression tree of `items`, a flat sequence of operands and operator tokens.

    This is the shunting-yard algorithm (Dijkstra, 1961, "Algol 60 translation").
    """
    operands: list[Term] = []
    operator_stack: list[str] = []

    def apply_top_operator() -> None:
        arity = 1 if operator_stack[-1] == "neg" else 2
        operands[-arity:] = [Call(operator_stack.pop(), tuple(operands[-arity:]))]

    after_operand = False
    for item in items:
        if not isinstance(item, Token):
            operands.append(item)
        elif not after_operand:
            operator_stack += ["neg"] * (item.text == "-")
        else:
            operator = "^" if item.text == "**" else item.text
            precedence = PRECEDENCE[operator]
            while (
                operator_stack and operator != "^" and PRECEDENCE[operator_stack[-1]] >= precedence
            ):
                if (
                    operator in NON_ASSOCIATIVE_OPERATORS
                    and PRECEDENCE[operator_stack[-1]] == precedence
                ):
                    raise _make_chained_operator_error(operator_stack[-1], item)
                apply_top_operator()
            operator_stack.append(operator)
        after_operand = not isinstance(item, Token)
    while operator_stack:
        apply_top_operator()
    return operands[0]


def _make_chained_operator_error(first: str, second: Token) -> ModelError:
    hint = (
        "A range has two ends, as in 1:n."
        if first == ":"
        else f"Write a {first} b && b {second.text} c."
    )
    return ModelError(f"a {first} b {second.text} c cannot be chained", second.location, hint)
