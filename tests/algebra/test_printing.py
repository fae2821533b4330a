"""Text and LaTeX output of formulas."""

import pytest

from gibbsmith.algebra.expression import ONE, make_constant
from gibbsmith.algebra.formulas import (
    make_application,
    make_named_symbol,
    make_summation,
    simplify_formula,
)
from gibbsmith.algebra.printing import LatexPrinter, TextPrinter

a, b, c, i, n = map(make_named_symbol, "abcin")
x = make_named_symbol("x", i)
FULL_RANGE = {i: make_application(":", 1, n)}


@pytest.mark.parametrize(
    ("formula", "text", "latex"),
    [
        (a - (b + c), "a - b - c", "a - b - c"),
        (-a + b, "b - a", "b - a"),
        (a / (b * c), "a / (b * c)", r"\frac{a}{b \, c}"),
        ((a + b) / 2, "(a + b) / 2", r"\frac{a + b}{2}"),
        ((a**2) ** 1.5, "(a^2)^1.5", r"\left(a^{2}\right)^{1.5}"),
        (make_application("^", -1, a + 1), "(-1)^(a + 1)", r"\left(-1\right)^{a + 1}"),
        (a**-0.5, "1 / sqrt(a)", r"\frac{1}{\sqrt{a}}"),
        (a * make_application("<", b, c), "a * (b < c)", r"a \, \left(b < c\right)"),
        (1e-6 * make_named_symbol("tau", i), "1e-06 * tau[i]", r"{1 \times 10^{-6}} \, \tau_{i}"),
        (make_named_symbol("n_teams.x"), "n_teams.x", r"\mathrm{n\_teams.x}"),
        (make_summation(x, FULL_RANGE, []) * a, "a * sum_i x[i]", r"a \, \sum_{i} x_{i}"),
        (
            make_summation(x, FULL_RANGE, []) ** 2,
            "(sum_i x[i])^2",
            r"\left(\sum_{i} x_{i}\right)^{2}",
        ),
        (
            make_summation(ONE, FULL_RANGE, [make_application("==", x, a)]),
            "#{i: x[i] = a}",
            r"\#\{i: x_{i} = a\}",
        ),
        (
            make_summation(x + a, {i: make_application(":", 2, n)}, []),
            "sum_{i in 2:n} (x[i] + a)",
            r"\sum_{i \in 2:n} \left(x_{i} + a\right)",
        ),
    ],
)
def test_printers_emit_minimal_parentheses(formula, text, latex):
    assert (TextPrinter().format_formula(formula), LatexPrinter().format_formula(formula)) == (
        text,
        latex,
    )


def test_printer_elides_long_sum():
    formula = sum((make_named_symbol("b", k) for k in range(1, 31)), make_constant(0))
    assert TextPrinter().format_formula(formula) == "b[1] + b[2] + b[3] + b[4] + ... + b[30]"


def test_simplify_formula_collects_terms_and_signs():
    assert (
        TextPrinter().format_formula(simplify_formula(a * b + b * a - 2 * (c - 1)))
        == "2 * a * b - 2 * c + 2"
    )
    assert TextPrinter().format_formula(simplify_formula((-a - b) * c)) == "-(a + b) * c"
    assert TextPrinter().format_formula(simplify_formula((-a - b) ** 2)) == "(a + b)^2"
