"""Tests that Python expressions, evaluated as BUGS by a reference interpreter, match NumPy."""

import itertools

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import linalg, special

import gibbsmith as gs
from gibbsmith.frontends.bugs.parser import parse_program
from gibbsmith.syntax.ast import Number, Reference

FUNCTIONS = {
    "+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power,
    "<": np.less, ">": np.greater, "==": np.equal, "&&": np.logical_and, "||": np.logical_or,
    "neg": np.negative, "exp": np.exp, "abs": abs, "ilogit": special.expit, "ifelse": np.where,
    "sum": np.sum, "prod": np.prod, "mean": np.mean, "inprod": np.dot, "sort": np.sort,
    "inverse": linalg.inv, "mexp": linalg.expm, "interp.lin": np.interp,
    "log": np.log, "log1p": np.log1p,
    "logdet": lambda x: np.linalg.slogdet(x)[1],
    "sd": lambda x: np.std(x, ddof=1),
    "min": lambda *parts: min(map(np.min, parts)),
    "max": lambda *parts: max(map(np.max, parts)),
    ":": lambda first, last: range(int(first), int(last) + 1),
}  # fmt: skip


def evaluate_term(term, values):
    if isinstance(term, Number):
        return term.value
    if isinstance(term, Reference):
        return np.asarray(values[term.name])[evaluate_subscripts(term, values)]
    result = FUNCTIONS[term.function](*(evaluate_term(part, values) for part in term.arguments))
    return result if term.function == ":" else result * 1.0


def evaluate_subscripts(reference, values):
    subscripts = [None if s is None else evaluate_term(s, values) for s in reference.subscripts]
    assert all(s is None or np.min(s) >= 1 for s in subscripts)
    return tuple(
        slice(None) if s is None else slice(s[0] - 1, s[-1]) if type(s) is range else int(s) - 1
        for s in subscripts
    )


def evaluate_model(model):
    """Evaluate every deterministic node from the text of `model`."""
    values = dict(model.data)
    for statement in parse_program(model.text).statements:
        name, loops = statement.target.name, statement.loops
        for counter_values in itertools.product(
            *(evaluate_term(loop.values, values) for loop in loops)
        ):
            scope = values | {
                loop.counter: n for loop, n in zip(loops, counter_values, strict=True)
            }
            index = evaluate_subscripts(statement.target, scope)
            required_shape = [part.stop if isinstance(part, slice) else part + 1 for part in index]
            array = values.get(name, np.full(required_shape, np.nan))
            if index:
                padding = [
                    (0, max(n - size, 0))
                    for n, size in zip(required_shape, array.shape, strict=True)
                ]
                array = np.pad(array, padding, constant_values=np.nan)
            array[index] = evaluate_term(statement.value, scope)
            values[name] = array
    return values


def create_node(name, values):
    """Create a deterministic variable whose `values` the builder cannot constant-fold."""
    return gs.Deterministic(name, np.array(values, dtype=float) + gs.Data(f"{name}.zero", 0))


def assert_matches_numpy(function, *inputs, expected=None):
    with gs.Model() as model:
        gs.Deterministic("out", function(*(create_node(f"x{n}", x) for n, x in enumerate(inputs))))
    expected = function(*inputs) if expected is None else expected
    np.testing.assert_allclose(
        evaluate_model(model)["out"], np.asarray(expected, float), strict=True
    )


rng = np.random.default_rng(0)
CUBE, MATRIX, VECTOR = rng.normal(size=(2, 3, 4)), rng.normal(size=(3, 4)), rng.normal(size=4)


@pytest.mark.parametrize(
    "function",
    [
        lambda c, m, v: 2 - c * m / v + (-v) ** 2,
        lambda c, m, v: VECTOR * m[:, :1] - np.float64(2) ** v,
        lambda c, m, v: np.where((m > 0) & ~(v < 0) | (m == 1), np.exp(m), abs(v)),
        lambda c, m, v: np.clip(np.maximum(m, v), None, 0.5) + special.expit(v),
        lambda c, m, v: m @ v + MATRIX @ v + m @ (2 * v) + v @ v,
        lambda c, m, v: np.log1p(np.square(v)),
        lambda c, m, v: m.T @ m + np.dot(MATRIX.T, m),
        lambda c, m, v: (c @ m.T)[..., :1] + (v[:3] @ c)[:, None],
        lambda c, m, v: c.sum() + c.sum(axis=1) + np.mean(c * m, axis=(1, 0)) + m.prod(0),
        lambda c, m, v: c.max(axis=-1, keepdims=True) - np.min(c[:, ::2], axis=(0, 1)),
        lambda c, m, v: c.transpose((2, 0, 1))[1:].sum(axis=(0, 2)),
        lambda c, m, v: np.cumsum(c, axis=1) + np.cumprod(v) + np.cumsum(m).reshape(3, 4),
        lambda c, m, v: np.concatenate([m, v[None], np.zeros((1, 4))]),
        lambda c, m, v: np.stack([m, 2 * m], axis=-1),
        lambda c, m, v: v[:2] * [v[3], 1],
        lambda c, m, v: np.sort(m) + np.interp(v, [-1, 0, 1], v[:3]),
        lambda c, m, v: m[MATRIX > 0].sum() + c[:, [True, False, True]],
        lambda c, m, v: c[[0, 1], :, [3, 2]] + c[0, :, [1, 2]] + c[:, [0, 1, 2], -1],
        lambda c, m, v: m[[2, 0, 2]].sum(axis=1) + m[:, [1, 0]].sum(axis=1),
        lambda c, m, v: sum(row for row in m),
    ],
)
def test_expression_matches_numpy(function):
    assert_matches_numpy(function, CUBE, MATRIX, VECTOR)


def test_non_numpy_functions_match_reference_values():
    square = MATRIX @ MATRIX.T
    assert_matches_numpy(
        gs.math.softmax, 500 * MATRIX, expected=special.softmax(500 * MATRIX, axis=-1)
    )
    assert_matches_numpy(gs.math.inv, square, expected=linalg.inv(square))
    assert_matches_numpy(gs.math.expm, MATRIX[:, 1:], expected=linalg.expm(MATRIX[:, 1:]))
    assert_matches_numpy(gs.math.logdet, square, expected=np.log(linalg.det(square)))
    assert_matches_numpy(gs.math.sd, VECTOR, expected=VECTOR.std(ddof=1))


advanced_indices = arrays.arrays(
    int, st.sampled_from([(2,), (1,), (2, 1)]), elements=st.integers(0, 1)
)
mixed_keys = st.lists(advanced_indices | st.integers(-2, 1) | st.slices(2), max_size=3).flatmap(
    lambda items: st.permutations([*items, None, Ellipsis]).map(tuple)
)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(mixed_keys | arrays.basic_indices(CUBE.shape, allow_newaxis=True), st.booleans())
def test_indexing_matches_numpy(index, is_random):
    def apply_index(cube):
        if is_random and isinstance(cube, gs.Tensor) and isinstance(index, tuple):
            parts = enumerate(index)
            return cube[tuple(create_node(f"z{n}", p) if np.ndim(p) else p for n, p in parts)]
        return cube[index]

    if CUBE[index].size:
        assert_matches_numpy(apply_index, CUBE)
        assert_matches_numpy(
            lambda cube: apply_index(cube).sum(axis=-1 if CUBE[index].ndim else None), CUBE
        )
        with gs.Model():
            np.testing.assert_array_equal(gs.Data("d", CUBE)[index].values, CUBE[index])


def test_empty_ellipsis_preserves_advanced_index_position():
    assert_matches_numpy(lambda vector: vector[..., [2, 0]], VECTOR)
    assert_matches_numpy(lambda matrix: matrix[..., [2, 0], :], MATRIX)


def test_array_supports_slice_assignment_and_recursion():
    with gs.Model() as model:
        x = gs.Array("x", size=(2, 7))
        x[:, :2] = 1
        x[0, 2:] = x[0, 1:-1] + x[0, :-2]
        x[1, [6, 3]] = [60, 30]
        x[1, 2:5:2] = -1
        x[-1, -2] = 50
    np.testing.assert_array_equal(
        evaluate_model(model)["x"], [[1, 1, 2, 3, 5, 8, 13], [1, 1, -1, 30, -1, 50, 60]]
    )


def test_model_text_grows_linearly_with_reuse():
    def build_long_expression(v):
        for _ in range(60):
            v = (v + v) / 2
        for _ in range(1500):
            v = v + 1
        return v

    assert_matches_numpy(build_long_expression, VECTOR)


TEAMS = ["b", "c", "b", "a"]


@pytest.mark.parametrize(
    "index",
    [TEAMS, np.array(TEAMS), pd.Series(TEAMS), pd.Categorical(TEAMS), pl.Series(TEAMS)],
    ids=lambda index: type(index).__name__,
)
def test_label_index_follows_coords_order(index):
    with gs.Model(coords={"team": ["c", "a", "b"]}) as model:
        rate = gs.Deterministic("rate", [30, 10, 20], dims="team")
        gs.Deterministic("out", pd.Series([1, 1, 1, 2]) * rate[index] + rate["a"])
    assert evaluate_model(model)["out"].tolist() == [30, 40, 30, 30]
    assert model.labels["rate"] == (["c", "a", "b"],)


def test_categorical_index_uses_codes_without_coords():
    assert_matches_numpy(lambda v: v[pd.Categorical(TEAMS)], VECTOR, expected=VECTOR[[1, 2, 1, 0]])
