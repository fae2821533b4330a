"""Matrix functions that need loops, each implemented in NumPy and in generated code.

A routine that requires a symmetric positive definite matrix gives NaN for any other.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gibbsmith.algebra.array_types import FloatArray
from gibbsmith.algebra.elementary import absolute, exp, log, sqrt
from gibbsmith.algebra.expression import NAN, ROW, Expr, load, make_column
from gibbsmith.algebra.interval import MIN_POSITIVE, Interval
from gibbsmith.algebra.primitive import clamp, equal, floor, less, less_equal, select
from gibbsmith.native import dense_linalg
from gibbsmith.native.dense_linalg import DenseMatrix
from gibbsmith.native.host.blas import limit_blas_threads
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.native.stores import store, store_add

# Tolerances for a matrix scaled to a unit diagonal (empirical).
SYMMETRY_TOLERANCE = 1e-7
_MIN_EIGENVALUE = 1e-15

# The matrix exponential is NaN above this norm, which needs fewer than the maximum squarings.
_MAX_EXPONENTIAL_NORM, _MAX_SQUARINGS = 1e15, 60
_TAYLOR_TERM_COUNT = 14  # the scaled norm is at most 1/2, and 2^-15 / 15! is 2e-17
_SHELL_GAP_RATIO = 2.25  # Tokuda (1992), An Improved Shellsort


class MatrixRoutine(NamedTuple):
    """A matrix function with a NumPy implementation and a code generator.

    `numpy_function` takes an array of shape (matrix_count, row_count, column_count).
    `emit_code(builder, matrix)` receives the augmented matrix [A | I], and may overwrite it. It
    returns an expression with one row per element of the result in row-major order, or a single row
    if `is_scalar`.
    """

    name: str
    is_scalar: bool
    numpy_function: Callable[[FloatArray], FloatArray]
    emit_code: Callable[[KernelBuilder, DenseMatrix], Expr]


def _restrict_to_positive_definite(
    function: Callable[[FloatArray], FloatArray],
) -> Callable[[FloatArray], FloatArray]:
    def apply_checked(matrices: FloatArray) -> FloatArray:
        finite = np.nan_to_num(matrices, posinf=0, neginf=0)
        scale = np.sqrt(np.abs(np.einsum("nii->ni", finite))) + MIN_POSITIVE
        normalised = finite / scale[:, :, None] / scale[:, None, :]
        is_valid = (finite == matrices).all(axis=(1, 2)) & (
            np.linalg.eigvalsh(normalised)[:, 0] > _MIN_EIGENVALUE
        )
        is_valid &= np.abs(normalised - normalised.mT).max(axis=(1, 2)) <= SYMMETRY_TOLERANCE
        result = function(np.where(is_valid[:, None, None], matrices, np.eye(matrices.shape[1])))
        result[~is_valid] = np.nan
        return result

    return apply_checked


def _make_index_grid(size: int) -> tuple[Expr, Expr]:
    rows, columns = np.divmod(np.arange(size * size), size)
    return make_column(rows), make_column(columns)


def _emit_factorisation(builder: KernelBuilder, matrix: DenseMatrix) -> Expr:
    """Emit Gaussian elimination of `matrix`, and return its log determinant or NaN."""
    size, (i, j) = matrix.row_count, _make_index_grid(matrix.row_count)
    log_determinant = builder.memory.allocate_scalar()
    builder.emit_assignment(log_determinant, 0)
    squared_tolerance = (
        SYMMETRY_TOLERANCE**2 * matrix.load_element(i, i) * matrix.load_element(j, j)
    )
    is_symmetric = less_equal(
        (matrix.load_element(i, j) - matrix.load_element(j, i)) ** 2, squared_tolerance
    )
    builder.emit_row_loop(size * size, store_add(log_determinant, select(is_symmetric, 0, NAN)))
    dense_linalg.emit_gaussian_elimination(builder, matrix)
    pivot = matrix.load_element(ROW, ROW)
    builder.emit_row_loop(size, store_add(log_determinant, select(less(0, pivot), log(pivot), NAN)))
    return log_determinant


def _emit_inverse(builder: KernelBuilder, matrix: DenseMatrix) -> Expr:
    size, (i, j) = matrix.row_count, _make_index_grid(matrix.row_count)
    log_determinant = _emit_factorisation(builder, matrix)
    # The right half now holds V, where the inverse is V' inverse(D) V.
    result = load(builder.memory.allocate_array(size * size) + ROW)
    builder.emit_row_loop(
        size * size, store(result, select(equal(log_determinant, log_determinant), 0, NAN))
    )
    with builder.emit_loop(size) as k:
        product = matrix.load_element(k, size + i) * matrix.load_element(k, size + j)
        builder.emit_row_loop(
            size * size,
            store_add(result, product * builder.bind_value(1 / matrix.load_element(k, k))),
        )
    return result


def _emit_cholesky(builder: KernelBuilder, matrix: DenseMatrix) -> Expr:
    i, j = _make_index_grid(matrix.row_count)
    log_determinant = _emit_factorisation(builder, matrix)
    lower = select(less_equal(j, i), matrix.load_element(j, i) / sqrt(matrix.load_element(j, j)), 0)
    return select(equal(log_determinant, log_determinant), lower, NAN)


def _emit_matrix_exponential(builder: KernelBuilder, matrix: DenseMatrix) -> Expr:
    """Emit exp(A) = exp(A / 2^s)^(2^s), with a Taylor series for the inner exponential.

    This is scaling and squaring: method 3 of Moler and Van Loan (2003), Nineteen Dubious Ways to
    Compute the Exponential of a Matrix, Twenty-Five Years Later.
    """
    size, (i, j) = matrix.row_count, _make_index_grid(matrix.row_count)
    scaled, power, product = (
        DenseMatrix.allocate_matrix(builder.memory, size, size) for _ in range(3)
    )
    norm, element_count, identity = builder.memory.allocate_scalar(), size * size, equal(i, j)
    builder.emit_assignment(norm, 1)
    builder.emit_row_loop(element_count, store_add(norm, absolute(matrix.load_element(i, j))))
    squaring_count = builder.bind_value(
        select(
            less(norm, _MAX_EXPONENTIAL_NORM),
            clamp(floor(log(norm) / math.log(2)) + 2, 0, _MAX_SQUARINGS),
            0,
        )
    )
    scale = builder.bind_value(
        select(less(norm, _MAX_EXPONENTIAL_NORM), exp(-math.log(2) * squaring_count), NAN)
    )
    builder.emit_row_loop(
        element_count,
        store(scaled.load_element(i, j), matrix.load_element(i, j) * scale),
        store(power.load_element(i, j), identity),
    )
    with builder.emit_loop(_TAYLOR_TERM_COUNT) as step:
        dense_linalg.emit_matrix_product(builder, scaled, power, product)
        builder.emit_row_loop(
            element_count,
            store(
                power.load_element(i, j),
                identity + product.load_element(i, j) / (_TAYLOR_TERM_COUNT - step),
            ),
        )
    with builder.emit_loop(squaring_count, expected_iterations=5):
        dense_linalg.emit_matrix_product(builder, power, power, product)
        builder.emit_row_loop(
            element_count, store(power.load_element(i, j), product.load_element(i, j))
        )
    return power.load_element(i, j)


def _emit_argsort(builder: KernelBuilder, matrix: DenseMatrix) -> Expr:
    """Emit a Shell sort of a one-row `matrix`; return the 1-based indices in stable order."""
    size = matrix.column_count // 2
    powers: FloatArray = _SHELL_GAP_RATIO ** np.arange(math.log(size, _SHELL_GAP_RATIO))
    gaps = np.unique(np.ceil(powers).astype(int))[::-1]
    insertion_index = builder.memory.allocate_scalar(0, Interval(0, size, is_integer=True))
    builder.emit_row_loop(size, store(matrix.load_element(0, size + ROW), ROW + 1))
    with builder.emit_loop(gaps.size) as gap_index:
        gap = builder.emit_lookup(gaps, gap_index)
        with builder.emit_loop(size, gap, expected_iterations=size) as start:
            key, index = (
                builder.bind_value(matrix.load_element(0, start)),
                builder.bind_value(matrix.load_element(0, size + start)),
            )
            builder.emit_assignment(insertion_index, start)
            with builder.emit_loop(size, expected_iterations=2):
                builder.emit_break_if(less(insertion_index, gap))
                other_key, other_index = (
                    matrix.load_element(0, insertion_index - gap),
                    matrix.load_element(0, size + insertion_index - gap),
                )
                builder.emit_break_if(
                    select(equal(other_key, key), less(other_index, index), less(other_key, key))
                )
                builder.emit_stores(
                    store(matrix.load_element(0, insertion_index), other_key),
                    store(matrix.load_element(0, size + insertion_index), other_index),
                )
                builder.emit_assignment(insertion_index, insertion_index - gap)
            builder.emit_stores(
                store(matrix.load_element(0, insertion_index), key),
                store(matrix.load_element(0, size + insertion_index), index),
            )
    return matrix.load_element(0, size + ROW)


def _compute_matrix_exponential(matrices: FloatArray) -> FloatArray:
    from scipy.linalg import expm

    with limit_blas_threads():  # after the import, which loads SciPy's own BLAS library
        return np.asarray(expm(matrices))


def _compute_cholesky(matrices: FloatArray) -> FloatArray:
    return np.asarray(np.linalg.cholesky(matrices), np.float64)


def _compute_argsort(vectors: FloatArray) -> FloatArray:
    return np.asarray(np.argsort(vectors, kind="stable") + 1, np.float64)


def _compute_inverse(matrices: FloatArray) -> FloatArray:
    inverses = np.linalg.inv(matrices)
    return np.asarray(inverses + inverses.mT, np.float64) / 2


INVERSE = MatrixRoutine(
    "inverse", False, _restrict_to_positive_definite(_compute_inverse), _emit_inverse
)
LOG_DETERMINANT = MatrixRoutine(
    "logdet",
    True,
    _restrict_to_positive_definite(lambda x: np.linalg.slogdet(x).logabsdet),
    _emit_factorisation,
)
CHOLESKY = MatrixRoutine(
    "cholesky", False, _restrict_to_positive_definite(_compute_cholesky), _emit_cholesky
)
ARGSORT = MatrixRoutine("order", False, _compute_argsort, _emit_argsort)
MATRIX_EXPONENTIAL = MatrixRoutine(
    "mexp", False, _compute_matrix_exponential, _emit_matrix_exponential
)
