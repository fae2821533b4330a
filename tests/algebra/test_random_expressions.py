"""Simplifications, derivatives and intervals, on random expressions at random points."""

import operator

import numpy as np
import pytest
from scipy import special

from gibbsmith.algebra import elementary, primitive
from gibbsmith.algebra.constant_folding import fold_constants
from gibbsmith.algebra.differentiation import compute_gradient
from gibbsmith.algebra.evaluation import evaluate_expr
from gibbsmith.algebra.expression import ONE, ZERO, load, make_column, make_constant, make_symbol
from gibbsmith.algebra.interval import BINARY, POSITIVE, REAL, UNIT_INTERVAL, Interval
from gibbsmith.algebra.rewrite import list_nodes, select_rows, substitute_nodes
from gibbsmith.conditionals.collection import collect_coefficients
from gibbsmith.conditionals.terms import expand_binary_cases, separate_terms

POINT_COUNT, EXPRESSION_COUNT = 24, 600
_rng = np.random.default_rng(0)
# Each unknown's bounds, and its value on each row.
UNKNOWNS = [
    (REAL, _rng.normal(size=POINT_COUNT)),
    (POSITIVE, _rng.gamma(2, size=POINT_COUNT)),
    (UNIT_INTERVAL, _rng.uniform(0.05, 0.95, POINT_COUNT)),
    (Interval(-3, -0.5), _rng.uniform(-3, -0.5, POINT_COUNT)),
    (Interval(-1, 2), _rng.uniform(-1, 2, POINT_COUNT)),
    (BINARY, _rng.integers(0, 2, POINT_COUNT) * 1.0),
    (Interval(0, 4, True), _rng.integers(0, 5, POINT_COUNT) * 1.0),
]
MEMORY = np.concatenate([values for _, values in UNKNOWNS])
LOADS = [
    load(make_column(k * POINT_COUNT + np.arange(POINT_COUNT)), x[0])
    for k, x in enumerate(UNKNOWNS)
]
DATA = [_rng.normal(size=POINT_COUNT), _rng.integers(0, 3, POINT_COUNT) * 1.0]
LEAVES = [
    *zip(LOADS, (values for _, values in UNKNOWNS), strict=True),
    *((make_column(x), x) for x in DATA),
    *((make_constant(x), np.full(POINT_COUNT, x)) for x in (1.0, 2.0, -0.5)),
]


def _make_operation_pair(function):
    return function, function


# Pairs of a function on expressions and its NumPy or SciPy reference.
UNARY_OPERATIONS = [
    _make_operation_pair(operator.neg),
    _make_operation_pair(lambda x: 1 - x),
    *(_make_operation_pair(lambda x, k=k: x**k) for k in (2.0, 3.0, -1.0, -2.0, 0.5, -0.5)),
    *[(elementary.log, np.log)] * 3,
    (elementary.exp, np.exp),
    (elementary.log1p, np.log1p),
    (elementary.expm1, np.expm1),
    (elementary.absolute, np.abs),
    (elementary.ilogit, special.expit),
    (elementary.log_ilogit, special.log_expit),
    (elementary.softplus, lambda x: np.logaddexp(0, x)),
    (elementary.phi, special.ndtr),
    (elementary.log_phi, special.log_ndtr),
    (elementary.lgamma, lambda x: special.gammaln(np.where(x > 0, x, np.nan))),
]
BINARY_OPERATIONS = [
    *map(_make_operation_pair, [operator.add, operator.sub, operator.mul, operator.truediv] * 3),
    (elementary.general_power, lambda a, b: np.where(a > 0, a, np.nan) ** b),
    (elementary.log_sum_exp, np.logaddexp),
    (primitive.minimum, np.minimum),
    (primitive.maximum, np.maximum),
    (
        lambda a, b: primitive.select(primitive.less(a, b), a**2, b),
        lambda a, b: np.where(a < b, a**2, b),
    ),
    (primitive.less_equal, lambda a, b: 1.0 * (a <= b)),
]


def generate_expression(rng, depth, leaves=LEAVES):
    """Return a random expression and its reference values, NaN on ill-conditioned rows."""
    if not depth:
        return leaves[rng.integers(len(leaves))]
    operations = UNARY_OPERATIONS if rng.random() < 0.5 else BINARY_OPERATIONS
    build, reference = operations[rng.integers(len(operations))]
    operands = [
        generate_expression(rng, rng.integers(depth // 2, depth), leaves)
        for _ in range(1 + (operations is not UNARY_OPERATIONS))
    ]
    inputs = np.array([values for _, values in operands])
    with np.errstate(all="ignore"):
        values = reference(*inputs)
        # Exclude ties and catastrophic cancellation, where rounding determines the result.
        gap = abs(inputs[0] - inputs[-1]) + (operations is UNARY_OPERATIONS)
        is_safe = (abs(values) < 1e4) & ((abs(values) > 1e-4) | (values == 0)) & (gap > 1e-9)
    return build(*(expr for expr, _ in operands)), np.where(
        is_safe & ~np.isnan(inputs).any(0), values, np.nan
    )


def generate_expressions(seed):
    for case_index in range(EXPRESSION_COUNT):
        expr, values = generate_expression(np.random.default_rng([seed, case_index]), 4)
        if (rows := np.flatnonzero(~np.isnan(values))).size:
            yield case_index, expr, values, rows


def evaluate_at_points(expr, memory=MEMORY):
    return evaluate_expr(expr, memory) + np.zeros(POINT_COUNT)


def assert_close(expr, values, rows):
    np.testing.assert_allclose(
        evaluate_at_points(expr)[rows], values[rows], 1e-6, 1e-8, err_msg=repr(expr)
    )


def test_simplification_preserves_value():
    for _, expr, values, rows in generate_expressions(1):
        assert_close(expr, values, rows)


@pytest.mark.parametrize("rewrite", [fold_constants, expand_binary_cases])
def test_rewrite_preserves_value(rewrite):
    for _, expr, values, rows in generate_expressions(2):
        assert_close(rewrite(expr), values, rows)


def test_separate_terms_drops_only_constants():
    other_memory = MEMORY.reshape(-1, POINT_COUNT)[:, ::-1].ravel()
    for _, expr, _, _ in generate_expressions(3):
        non_constant_part = sum(separate_terms(expr), ZERO)
        with np.errstate(all="ignore"):
            actual, expected = (
                evaluate_at_points(x) - evaluate_at_points(x, other_memory)
                for x in (non_constant_part, expr)
            )
        rows = abs(expected) < 1e4
        np.testing.assert_allclose(actual[rows], expected[rows], 1e-6, 1e-6, err_msg=repr(expr))


def test_select_rows_preserves_values():
    for _, expr, values, rows in generate_expressions(4):
        actual = evaluate_expr(select_rows(expr, rows[:3]), MEMORY)
        np.testing.assert_allclose(actual + 0 * rows[:3], values[rows[:3]], 1e-6, 1e-8)


def test_interval_contains_node_values():
    for _, expr, _, rows in generate_expressions(5):
        for node in list_nodes([expr]):
            (lower, upper, is_integer), values = node.interval, evaluate_at_points(node)[rows]
            tolerance = 1e-9 * (1 + abs(values))
            with np.errstate(invalid="ignore"):
                assert not ((values < lower - tolerance) | (values > upper + tolerance)).any(), node
            assert not is_integer or (values == np.rint(values)).all(), node


def test_gradient_matches_finite_differences():
    step, comparison_count = 1e-6, 0
    for case_index, expr, _, _ in generate_expressions(6):
        gradient = compute_gradient(expr, LOADS[:5])
        for k, unknown_load in enumerate(LOADS[:5]):
            if unknown_load not in expr.loads:
                continue
            shifted = (
                [(x, values + change * (i == k)) for i, (x, values) in enumerate(LEAVES)]
                for change in (-step, 0, step)
            )
            down, centre, up = (
                generate_expression(np.random.default_rng([6, case_index]), 4, x)[1]
                for x in shifted
            )
            actual = evaluate_at_points(gradient.get(unknown_load, ZERO))
            rows = abs(up - 2 * centre + down) < 1e-3 * abs(up - down) + 1e-13  # locally smooth
            np.testing.assert_allclose(
                actual[rows], (up - down)[rows] / (2 * step), 1e-3, 1e-4, err_msg=repr(expr)
            )
            comparison_count += rows.sum()
    assert comparison_count > 5 * EXPRESSION_COUNT


@pytest.mark.parametrize("unknown", range(3))
def test_collected_statistics_reconstruct_expression(unknown):
    x, collected_count = make_symbol("x", UNKNOWNS[unknown][0]), 0
    for _, expr, values, rows in generate_expressions(7):
        if LOADS[unknown] in expr.loads and (
            coefficients := collect_coefficients(substitute_nodes(expr, {LOADS[unknown]: x}), x)
        ):
            assert all(x not in list_nodes([c]) and not s.loads for s, c in coefficients.items())
            reconstructed = sum((c * s for s, c in coefficients.items()), ZERO)
            assert_close(substitute_nodes(reconstructed, {x: LOADS[unknown]}), values, rows)
            collected_count += 1
    assert collected_count > EXPRESSION_COUNT / 30


def test_accessors_return_payload_and_reject_other_ops():
    x = make_symbol("x")
    assert (make_constant(2).value, (x**3).exponent, x.name) == (2, 3, "x")
    assert elementary.exp(x).primitive is elementary.exp
    assert load(0, label="y").label == make_column([1.5, 2.5], "y").label == "y"
    assert make_column([1.5, 2.5]).column.values.tolist() == [1.5, 2.5]
    with pytest.raises(AssertionError):
        _ = (x**3).value


def test_log_splits_only_non_negative_factors():
    real, positive, unit = LOADS[:3]
    assert elementary.log(positive * unit) is elementary.log(positive) + elementary.log(unit)
    assert elementary.log(real * positive).op == "call"
    assert elementary.log(real**2).op == "call"
    assert (real**2) ** 0.5 is not real
    assert positive / positive is ONE
    assert LOADS[5] / LOADS[5] is not ONE
