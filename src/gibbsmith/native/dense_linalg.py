"""Generated code for small dense matrices, for which the overhead of LAPACK would dominate."""

from typing import NamedTuple

import numpy as np

from gibbsmith.algebra.column import VECTOR_PADDING
from gibbsmith.algebra.expression import ROW, ZERO, Expr, Operand, load, to_expr
from gibbsmith.algebra.interval import REAL
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.native.memory import MemoryAllocator
from gibbsmith.native.stores import RowRange, store, store_add


class DenseMatrix(NamedTuple):
    """A row-major matrix in chain memory. `stride` is the padded row length."""

    address: int
    row_count: int
    column_count: int
    stride: int

    @classmethod
    def allocate_matrix(
        cls, memory: MemoryAllocator, row_count: int, column_count: int
    ) -> DenseMatrix:
        """Allocate `row_count` rows of `column_count` in `memory`, each padded to full vectors."""
        stride = column_count + -column_count % VECTOR_PADDING
        return cls(memory.allocate_array(row_count * stride), row_count, column_count, stride)

    def load_element(self, row: Operand, column: Operand) -> Expr:
        """Return the load of the element at the 0-based `row` and `column`."""
        return load(self.address + to_expr(row) * self.stride + column, REAL)


def emit_gaussian_elimination(builder: KernelBuilder, matrix: DenseMatrix) -> None:
    """Emit in-place Gaussian elimination, without pivoting, of the symmetric `matrix`.

    Only the upper triangle is used. With U the result and D its diagonal, the input equals U'
    inverse(D) U (Golub and Van Loan, 2013, Matrix Computations, section 4.1). Columns past the
    square are right-hand sides and undergo the same row operations. The strict lower triangle is
    left undefined.
    """
    size, stride = matrix.row_count, matrix.stride
    vector_start = np.arange(size + 1) // VECTOR_PADDING * VECTOR_PADDING
    with builder.emit_loop(size - 1) as pivot:
        negative_reciprocal = builder.bind_value(-1 / matrix.load_element(pivot, pivot))
        with builder.emit_loop(size, pivot + 1, expected_iterations=size / 2) as row:
            multiplier = builder.bind_value(matrix.load_element(pivot, row) * negative_reciprocal)
            remaining_columns = RowRange(
                builder.emit_lookup(vector_start, row), to_expr(stride), stride, stride / 2
            )
            builder.emit_row_loop(
                remaining_columns,
                store_add(
                    matrix.load_element(row, ROW), multiplier * matrix.load_element(pivot, ROW)
                ),
            )


def emit_back_substitution(
    builder: KernelBuilder, matrix: DenseMatrix, vector_address: int
) -> None:
    """Emit code that replaces the vector at `vector_address` by inverse(U) times it.

    `matrix` holds U, from `emit_gaussian_elimination`. The vector has `matrix.row_count` elements.
    """
    size = matrix.row_count
    with builder.emit_loop(size) as step:
        pivot = size - 1 - step
        solution = builder.bind_value(
            load(vector_address + pivot, REAL) / matrix.load_element(pivot, pivot)
        )
        builder.emit_assignment(load(vector_address + pivot), solution)
        rows_above = RowRange(ZERO, pivot, size, 1)
        builder.emit_row_loop(
            rows_above,
            store_add(load(vector_address + ROW), -solution * matrix.load_element(ROW, pivot)),
        )


def emit_matrix_product(
    builder: KernelBuilder, a: DenseMatrix, b: DenseMatrix, result: DenseMatrix
) -> None:
    """Emit `result = a @ b` for square matrices of one size. `result` must not alias `a` or `b`."""
    builder.emit_row_loop(result.row_count * result.stride, store(load(result.address + ROW), 0))
    with builder.emit_loop(a.row_count) as row, builder.emit_loop(a.row_count) as inner:
        builder.emit_row_loop(
            b.stride,
            store_add(
                result.load_element(row, ROW),
                a.load_element(row, inner) * b.load_element(inner, ROW),
            ),
        )
