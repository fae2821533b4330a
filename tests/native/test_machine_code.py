"""Compiled kernels, compared with NumPy and SciPy."""

import numpy as np
import pytest
from scipy import special

from gibbsmith.algebra import elementary, random_variates
from gibbsmith.algebra.expression import ROW, InstructionCost, load, make_column
from gibbsmith.algebra.primitive import Primitive, index_to_offset, less
from gibbsmith.native import dense_linalg
from gibbsmith.native.instruction_cost import estimate_row_cost
from gibbsmith.native.jit import compile_kernels, optimise_kernels
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.native.memory import MemoryAllocator
from gibbsmith.native.stores import Store, store, store_add

RNG = np.random.default_rng(1)
EDGE_CASES = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    2.0,
    np.inf,
    -np.inf,
    np.nan,
    5e-324,
    1e-310,
    1.7e308,
    709.7,
    -745,
]
WIDE_RANGE_INPUTS = np.concatenate(
    [
        EDGE_CASES,
        RNG.uniform(-750, 750, 5000),
        RNG.normal(1, 0.3, 5000),
        np.exp(RNG.uniform(-740, 709, 5000)),
    ]
)


def run_kernel(builder):
    [kernel] = compile_kernels([builder])
    vector = builder.memory.create_vector()
    kernel(vector, np.random.default_rng(2))
    return vector


def evaluate_compiled(function, x, vectorised=True):
    memory = MemoryAllocator(x)
    output_address = memory.allocate_array(x.size)
    builder = KernelBuilder(memory, vectorised=vectorised)
    builder.emit_row_loop(x.size, store(load(output_address + ROW), function(load(ROW))))
    return run_kernel(builder)[output_address : output_address + x.size]


@pytest.mark.parametrize("name", ["exp", "log"])
def test_vector_maths_matches_numpy_within_two_ulp(name):
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(WIDE_RANGE_INPUTS)
    actual = evaluate_compiled(getattr(elementary, name), WIDE_RANGE_INPUTS)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    np.testing.assert_array_max_ulp(actual[finite], expected[finite], maxulp=2)


@pytest.mark.parametrize("vectorised", [True, False])
@pytest.mark.parametrize(
    ("name", "reference", "low", "high"),
    [
        ("ilogit", special.expit, -700, 700),
        ("log_ilogit", special.log_expit, -700, 700),
        ("softplus", lambda x: np.logaddexp(0, x), -700, 700),
        ("log1p", np.log1p, -1, 1e3),
        ("expm1", np.expm1, -50, 50),
        ("phi", special.ndtr, -30, 30),
        ("log_phi", special.log_ndtr, -200, 30),
        ("lgamma", special.gammaln, 0, 1e9),
        ("digamma", special.psi, 0, 1e9),
    ],
)
def test_special_functions_match_scipy(name, reference, low, high, vectorised):
    scales = 10.0 ** RNG.uniform(-12, 0, 3001)
    x = RNG.uniform(low, high, 3001) * scales
    tolerance = 1e-13 if "gamma" in name else 0
    actual = evaluate_compiled(getattr(elementary, name), x, vectorised)
    np.testing.assert_allclose(actual, reference(x), rtol=1e-12, atol=tolerance)


@pytest.mark.parametrize("row_count", [1, 2, 7, 8, 9, 100])
@pytest.mark.parametrize("target_count", [1, 3, 40])
@pytest.mark.parametrize(("reduction", "ufunc"), [("sum", np.add), ("max", np.maximum)])
def test_scatter_matches_numpy(row_count, target_count, reduction, ufunc):
    x, target_indices = (
        RNG.normal(size=row_count),
        np.sort(RNG.integers(target_count, size=row_count)),
    )
    memory = MemoryAllocator(np.concatenate([x, target_indices + 1.0]))
    static, dynamic = memory.allocate_array(target_count), memory.allocate_array(target_count)
    builder, value = (
        KernelBuilder(memory),
        elementary.exp(load(make_column(np.arange(row_count)[::-1]))),
    )
    builder.emit_row_loop(row_count, Store(static + make_column(target_indices), value, reduction))
    builder.emit_row_loop(
        row_count,
        Store(dynamic + index_to_offset(load(row_count + ROW), target_count), value, reduction),
    )
    expected = np.zeros(target_count)
    ufunc.at(expected, target_indices, np.exp(x[::-1]))
    vector = run_kernel(builder)
    for address in (static, dynamic):
        np.testing.assert_allclose(vector[address : address + target_count], expected, rtol=1e-13)


def test_masked_store_preserves_adjacent_values():
    builder = KernelBuilder(MemoryAllocator(np.arange(20.0)))
    builder.emit_row_loop(5, store(load(3 + ROW), -1))
    assert run_kernel(builder)[:10].tolist() == [0, 1, 2, -1, -1, -1, -1, -1, 8, 9]


def test_primitive_cost_is_independent_of_name():
    def estimate_cost(name, **options):
        primitive = Primitive(name, np.negative, lambda x: -x, **options)
        return estimate_row_cost([primitive(load(ROW))], 4)

    assert estimate_cost("gamma") == estimate_cost("negate")
    assert estimate_cost("negate", cost=InstructionCost(per_vector=8, per_lane=3)) == 2 + 3 + 1


def test_zero_times_infinity_gives_zero():
    actual = evaluate_compiled(lambda x: x * elementary.log(x), np.array([0.0, 1, np.e, 0]))
    np.testing.assert_allclose(actual, [0, 0, np.e, 0])


def test_variates_return_nan_for_invalid_parameters():
    invalid_parameters = np.array([np.nan, -1, np.inf, -np.inf])
    for draw in (
        random_variates.draw_gamma,
        random_variates.draw_poisson,
        lambda x: random_variates.draw_binomial(x, x),
    ):
        assert np.isnan(evaluate_compiled(draw, invalid_parameters)).all()


def test_loop_honours_break_and_branch():
    memory = MemoryAllocator(np.zeros(1))
    builder, total = KernelBuilder(memory), load(0)
    with builder.emit_loop(100) as i:
        builder.emit_break_if(less(9, i))
        with builder.emit_if(less(4, i)):
            builder.emit_stores(store_add(total, i))
    assert run_kernel(builder)[0] == 5 + 6 + 7 + 8 + 9


@pytest.mark.parametrize("size", [1, 3, 21])
def test_gaussian_elimination_solves_linear_system(size):
    root, right_hand_side = RNG.normal(size=(size, size + 2)), RNG.normal(size=size)
    memory = MemoryAllocator(np.zeros(1))
    matrix = dense_linalg.DenseMatrix.allocate_matrix(memory, size, size + 1)
    solution, builder = memory.allocate_array(size), KernelBuilder(memory)
    for i, row in enumerate(np.column_stack([root @ root.T, right_hand_side])):
        builder.emit_row_loop(size + 1, store(matrix.load_element(i, ROW), make_column(row)))
    dense_linalg.emit_gaussian_elimination(builder, matrix)
    builder.emit_row_loop(size, store(load(solution + ROW), matrix.load_element(ROW, size)))
    dense_linalg.emit_back_substitution(builder, matrix, solution)
    actual = run_kernel(builder)[solution : solution + size]
    np.testing.assert_allclose(actual, np.linalg.solve(root @ root.T, right_hand_side), rtol=1e-8)


def test_matrix_vector_product_avoids_gathers():
    matrix, vector = RNG.normal(size=(5, 37)), RNG.normal(size=37)
    row, inner = np.divmod(np.arange(matrix.size), 37)
    memory = MemoryAllocator(vector)
    product, column_sums = memory.allocate_array(5), memory.allocate_array(37)
    builder = KernelBuilder(memory)
    builder.emit_row_loop(
        matrix.size,
        Store(product + make_column(row), make_column(matrix) * load(make_column(inner)), "sum"),
        Store(column_sums + make_column(inner), make_column(matrix), "sum"),
    )
    assert "gather" not in "".join(builder.declarations)
    result = run_kernel(builder)
    np.testing.assert_allclose(result[product : product + 5], matrix @ vector)
    np.testing.assert_allclose(result[column_sums : column_sums + 37], matrix.sum(axis=0))


def test_optimisation_preserves_results_bitwise():
    memory = MemoryAllocator(WIDE_RANGE_INPUTS)
    output_address, total, builder = (
        memory.allocate_array(WIDE_RANGE_INPUTS.size),
        memory.allocate_scalar(),
        KernelBuilder(memory),
    )
    x = load(ROW)
    value = elementary.lgamma(elementary.softplus(x / 3) + random_variates.draw_uniform())
    builder.emit_row_loop(
        WIDE_RANGE_INPUTS.size,
        store(load(output_address + ROW), value),
        store_add(total, less(value, 9) * value),
    )
    [kernel], results = compile_kernels([], [builder]), []
    for is_optimised in (False, True):
        assert kernel.function.is_optimised == is_optimised
        results.append(memory.create_vector())
        kernel(results[-1], np.random.default_rng(2))
        optimise_kernels([kernel])
    np.testing.assert_array_equal(*results)
