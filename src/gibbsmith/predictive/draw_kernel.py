"""A compiled function of a model's parameters, evaluated at each of many draws."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from gibbsmith.algebra.array_types import FloatArray, IntArray
from gibbsmith.algebra.expression import Expr, make_column
from gibbsmith.algebra.row_indexing import make_mask
from gibbsmith.graph.codegen import TemporaryScope, emit_components
from gibbsmith.graph.dependencies import find_required_components, mark_read_addresses
from gibbsmith.graph.graph import Graph
from gibbsmith.native.jit import compile_kernels
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.native.stores import Store

type DrawsByName = Mapping[str, FloatArray]  # (draw, *shape) arrays, by node name
type Summand = tuple[IntArray, Expr]  # the address to which each row is added, and the rows


class DrawKernel:
    """Computes the values at `output_addresses`, shape (n,), from the parameters of `graph`.

    The values are nodes of `graph` or of `scope`, or are the totals of `summands`.
    `parameter_names` lists the variables whose draws they depend on.
    """

    def __init__(
        self,
        graph: Graph,
        scope: TemporaryScope,
        output_addresses: IntArray,
        summands: Sequence[Summand] = (),
    ) -> None:
        self._graph, self._output_addresses = graph, output_addresses
        read_mask = make_mask(output_addresses, scope.memory.size + 1)
        mark_read_addresses(read_mask, (value for _, value in summands))
        builder = KernelBuilder(scope.memory)
        plates = [*graph.deterministic_plates, *scope.plates]
        emit_components(builder, find_required_components(plates, read_mask))
        for addresses, value in summands:
            builder.emit_row_loop(addresses.size, Store(make_column(addresses), value, "sum"))
        self._total_addresses = np.unique(concatenate_addresses(x for x, _ in summands))
        is_input = read_mask[: graph.state_size] & graph.latent_mask[:-1]
        self.parameter_names = [
            name for name in graph.parameter_names if is_input[graph.variables[name].span].any()
        ]
        [self._kernel], self._memory = compile_kernels([builder]), scope.memory.create_vector()

    @property
    def output_count(self) -> int:
        return self._output_addresses.size

    def evaluate_draws(
        self, draws: DrawsByName, draw_count: int, generator: np.random.Generator | None = None
    ) -> FloatArray:
        """Return the (`draw_count`, n) values at `draws`. `generator` supplies random variates."""
        memory, generator = self._memory, generator or np.random.default_rng(0)
        inputs = [
            (self._graph.variables[name].span, np.reshape(values, (draw_count, -1)))
            for name, values in draws.items()
        ]
        results = np.empty((draw_count, self.output_count))
        for row in range(draw_count):
            for span, values in inputs:
                memory[span] = values[row]
            memory[self._total_addresses] = 0
            self._kernel(memory, generator)
            results[row] = memory[self._output_addresses]
        return results


def concatenate_addresses(arrays: Iterable[IntArray]) -> IntArray:
    """Return the concatenation of the 1-D `arrays`, of which there may be none."""
    addresses: IntArray = np.concatenate([np.zeros(0, np.intp), *arrays])
    return addresses
