"""Printing of formulas (see `formulas`) as plain text or LaTeX."""

import math
import re
from collections.abc import Sequence

from gibbsmith.algebra.expression import (
    ONE,
    Expr,
    get_factors,
    split_coefficient,
    split_power,
    to_expr,
)
from gibbsmith.algebra.formulas import has_negative_coefficient

_MAX_PRINTED_TERMS = 9  # a longer sum is elided to its first terms and its last
_LEADING_TERM_COUNT = 4
# Precedence levels, lowest first.
_RELATION, _ADDITION, _SUMMATION, _PRODUCT, _POWER, _ATOM = range(6)
_LATEX_RELATIONS = {
    "<": "<", "<=": r"\le", ">": ">", ">=": r"\ge", "==": "=", "!=": r"\ne",
    "&&": r"\land", "||": r"\lor", "%*%": r"\cdot", "in": r"\in",
}  # fmt: skip
_GREEK_LETTER_PATTERN = re.compile(
    "alpha|beta|[gG]amma|[dD]elta|epsilon|zeta|eta|[tT]heta|iota|kappa|[lL]ambda|mu|nu|[xX]i"
    "|[pP]i|rho|[sS]igma|tau|[pP]hi|chi|[pP]si|[oO]mega"
)
_LATEX_ESCAPES = str.maketrans(
    {x: "\\" + x for x in "_%&#${} "} | {"^": r"{\wedge}", "~": r"{\sim}", "\\": r"{\backslash}"}
)


class TextPrinter:
    """Formats formulas in BUGS syntax. Subclasses override the public methods."""

    multiplication_sign, ellipsis, infinity = " * ", "...", "Inf"

    def format_formula(self, expr: Expr, min_precedence: int = _RELATION) -> str:
        """Format `expr`, in parentheses if its precedence is below `min_precedence`."""
        text, precedence = self._format_node(expr)
        return text if precedence >= min_precedence else self.add_parentheses(text)

    def format_text(self, text: str) -> str:
        """Format `text` as prose."""
        return text

    def format_code(self, text: str) -> str:
        """Format `text` as source code."""
        return text

    def add_parentheses(self, text: str) -> str:
        """Enclose the formatted `text` in parentheses."""
        return f"({text})"

    def format_number(self, value: float) -> str:
        """Format `value` to 7 significant digits, or 12 if it is an integer."""
        return f"{value:.12g}" if value.is_integer() else f"{value:.7g}"

    def format_symbol(self, name: str, subscripts: list[str]) -> str:
        """Format the variable `name` with its formatted `subscripts`."""
        return f"{name}[{','.join(subscripts)}]" if subscripts else name

    def format_call(self, name: str, arguments: list[str]) -> str:
        """Format a call to the function `name` on formatted `arguments`."""
        return f"{name}({', '.join(arguments)})"

    def format_relation(self, operator: str) -> str:
        """Format the infix BUGS `operator`."""
        return operator

    def format_power(self, base: Expr, exponent: Expr) -> str:
        """Format `base` raised to `exponent`."""
        return f"{self.format_formula(base, _ATOM)}^{self.format_formula(exponent, _ATOM)}"

    def format_fraction(self, numerator: list[Expr], denominator: list[Expr]) -> str:
        """Format the product of the factors in `numerator` over that of `denominator`."""
        divisor = self.format_product(denominator)
        if len(denominator) > 1:
            divisor = self.add_parentheses(divisor)
        return f"{self.format_product(numerator)} / {divisor}"

    def format_sum_sign(self, scope: str) -> str:
        """Format a summation sign over `scope`, the formatted loops and conditions."""
        return f"sum_{scope}" if scope.isalnum() else f"sum_{{{scope}}}"

    def format_count(self, scope: str) -> str:
        """Format the number of cases in `scope`, the formatted loops and conditions."""
        return f"#{{{scope}}}"

    def format_product(self, factors: list[Expr]) -> str:
        """Format the product of `factors`, with summations last."""
        *first, last = sorted(factors, key=lambda x: x.op == "sum" and x.args[0] is not ONE)
        formatted = [self.format_formula(x, _PRODUCT) for x in first]
        return self.multiplication_sign.join([*formatted, self.format_formula(last, _SUMMATION)])

    def _format_node(self, expr: Expr) -> tuple[str, int]:
        """Return the text of `expr` and the precedence of its outermost operator."""
        if expr.op == "add":
            return self._format_addition(expr), _ADDITION
        if has_negative_coefficient(expr):
            return "-" + self.format_formula(-expr, _SUMMATION), _ADDITION
        match expr.op:
            case "const":
                is_infinite = expr.value == math.inf
                return self.infinity if is_infinite else self.format_number(expr.value), _ATOM
            case "symbol":
                subscripts = [self.format_formula(x) for x in expr.args]
                return self.format_symbol(expr.name, subscripts), _ATOM
            case "sum":
                return self._format_summation(expr)
            case "apply":
                return self._format_application(expr.name, expr.args)
            case "pow" if expr.exponent == 0.5:
                return self._format_application("sqrt", expr.args)
            case "pow" if expr.exponent > 0:
                return self.format_power(expr.args[0], to_expr(expr.exponent)), _POWER
        return self._format_ratio(expr), _SUMMATION

    def _format_addition(self, expr: Expr) -> str:
        terms = list(expr.args)
        if first := next((x for x in terms if not has_negative_coefficient(x)), None):
            terms.remove(first)
            terms.insert(0, first)
        formatted = [self.format_formula(terms[0], _ADDITION)]
        for term in terms[1:]:
            sign, magnitude = ("-", -term) if has_negative_coefficient(term) else ("+", term)
            formatted.append(f"{sign} {self.format_formula(magnitude, _SUMMATION)}")
        if len(formatted) > _MAX_PRINTED_TERMS:
            sign = formatted[_LEADING_TERM_COUNT][0]
            formatted[_LEADING_TERM_COUNT:-1] = [f"{sign} {self.ellipsis}"]
        return " ".join(formatted)

    def _format_ratio(self, expr: Expr) -> str:
        coefficient, rest = split_coefficient(expr)
        powers = [split_power(x) for x in get_factors(rest)]
        numerator = [base**exponent for base, exponent in powers if exponent > 0]
        denominator = [base**-exponent for base, exponent in powers if exponent < 0]
        if coefficient in (1 / 2, 1 / 3):
            denominator.insert(0, to_expr(1 / coefficient))
        elif not math.isclose(coefficient, 1, rel_tol=1e-12):
            numerator.insert(0, to_expr(coefficient))
        return (
            self.format_fraction(numerator or [ONE], denominator)
            if denominator
            else self.format_product(numerator)
        )

    def _format_application(self, function: str, arguments: Sequence[Expr]) -> tuple[str, int]:
        if function == "^":
            return self.format_power(*arguments), _POWER
        if function == ":":
            return ":".join(self.format_formula(x, _ATOM) for x in arguments), _ADDITION
        if function in _LATEX_RELATIONS:
            sides = (self.format_formula(x, _ADDITION) for x in arguments)
            return f" {self.format_relation(function)} ".join(sides), _RELATION
        return self.format_call(function, [self.format_formula(x) for x in arguments]), _ATOM

    def _format_summation(self, expr: Expr) -> tuple[str, int]:
        body, loops = expr.args[0], expr.args[1 : 1 + expr.loop_count]
        scope = ", ".join(
            self.format_formula(x.args[0] if _is_range_from_one(x.args[1]) else x) for x in loops
        )
        if conditions := expr.args[1 + expr.loop_count :]:
            scope += ": " + ", ".join(
                self.format_formula(x).replace(" == ", " = ") for x in conditions
            )
        if body is ONE:
            return self.format_count(scope), _ATOM
        return f"{self.format_sum_sign(scope)} {self.format_formula(body, _SUMMATION)}", _SUMMATION


def _is_range_from_one(values: Expr) -> bool:
    return (
        values.op == "apply"
        and values.name == ":"
        and values.args[0] is ONE
        and not values.args[1].args
    )


class LatexPrinter(TextPrinter):
    """Formats formulas in the subset of LaTeX that MathJax and KaTeX also support."""

    multiplication_sign, ellipsis, infinity = r" \, ", r"\dots", r"\infty"

    def format_text(self, text: str) -> str:
        parts = re.split(r"([_%&#${}^~\\|<>])", text)
        return "".join(
            x.translate(_LATEX_ESCAPES) if i % 2 else rf"\text{{{x}}}"
            for i, x in enumerate(parts)
            if x
        )

    def format_code(self, text: str) -> str:
        return rf"\mathtt{{{text.translate(_LATEX_ESCAPES)}}}".replace("<-", r"{\leftarrow}")

    def add_parentheses(self, text: str) -> str:
        return rf"\left({text}\right)"

    def format_number(self, value: float) -> str:
        digits, _, exponent = super().format_number(value).partition("e")
        return rf"{{{digits} \times 10^{{{int(exponent)}}}}}" if exponent else digits

    def format_symbol(self, name: str, subscripts: list[str]) -> str:
        if _GREEK_LETTER_PATTERN.fullmatch(name):
            name = "\\" + name
        elif not re.fullmatch("[A-Za-z]", name):
            name = rf"\mathrm{{{name.translate(_LATEX_ESCAPES)}}}" if name else r"\cdot"
        return f"{name}_{{{','.join(subscripts)}}}" if subscripts else name

    def format_call(self, name: str, arguments: list[str]) -> str:
        if name == "sqrt":
            return rf"\sqrt{{{arguments[0]}}}"
        operator = rf"\operatorname{{{name.translate(_LATEX_ESCAPES)}}}"
        return operator + self.add_parentheses(", ".join(arguments))

    def format_relation(self, operator: str) -> str:
        return _LATEX_RELATIONS[operator]

    def format_power(self, base: Expr, exponent: Expr) -> str:
        return f"{self.format_formula(base, _ATOM)}^{{{self.format_formula(exponent)}}}"

    def format_fraction(self, numerator: list[Expr], denominator: list[Expr]) -> str:
        top, bottom = (
            self.format_product(x) if x[1:] else self.format_formula(x[0])
            for x in (numerator, denominator)
        )
        return rf"\frac{{{top}}}{{{bottom}}}"

    def format_sum_sign(self, scope: str) -> str:
        return rf"\sum_{{{scope}}}"

    def format_count(self, scope: str) -> str:
        return rf"\#\{{{scope}\}}"
