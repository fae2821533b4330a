"""Lowering of syntax terms to lazy arrays with one row for each loop iteration."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gibbsmith.algebra.array_types import FloatArray, IntArray
from gibbsmith.algebra.evaluation import evaluate_expr, evaluate_rows
from gibbsmith.algebra.expression import Expr, make_column, make_constant
from gibbsmith.algebra.primitive import equal, logical_not
from gibbsmith.distributions import DISTRIBUTIONS
from gibbsmith.distributions.base import Distribution, get_arity
from gibbsmith.distributions.derived_functions import DISTRIBUTION_FUNCTIONS
from gibbsmith.errors import SourceLocation, suggest_name
from gibbsmith.functions import FUNCTIONS, BuiltinFunction
from gibbsmith.functions.lazy_array import LazyArray, LazyScalar
from gibbsmith.functions.vectors import evaluate_integers
from gibbsmith.graph.lowering.address_space import AddressSpace
from gibbsmith.graph.lowering.subscripts import LoweredSubscript, Subarray, check_subscript_bounds
from gibbsmith.graph.validation import hints
from gibbsmith.graph.validation.hints import format_count
from gibbsmith.syntax.ast import Call, Loop, Number, Reference, Statement, Term
from gibbsmith.syntax.printer import format_term

_FUNCTIONS = FUNCTIONS | DISTRIBUTION_FUNCTIONS

# Elements of an array that an error message lists. Empirical.
_MAX_LISTED_ELEMENTS = 6


class LoopDomain:
    """The iterations of nested loops. `counters` maps each name to values, shape (row_count,)."""

    def __init__(self, row_count: int, counters: dict[str, IntArray]) -> None:
        self.row_count, self.counters = row_count, counters

    def select_rows(self, rows: IntArray) -> LoopDomain:
        """Return the domain restricted to the row indices `rows`, shape (n,)."""
        return LoopDomain(rows.size, {name: values[rows] for name, values in self.counters.items()})

    def describe_row(self, row: int, omit_parentheses: bool = False) -> str:
        """Return the counters at `row` as ` (at i = 1, j = 2)`, or "" outside any loop."""
        text = ", ".join(f"{name} = {values[row]}" for name, values in self.counters.items())
        return "" if not text else f" at {text}" if omit_parentheses else f" (at {text})"


class RandomSubscript(NamedTuple):
    """The source `term` of a random subscript of `variable_name`, on an axis of size `length`.

    `value` and `guards` have one row for each of `loop_domain`. The selected element is discarded
    where a guard is zero: by `ifelse`, or by a product.
    """

    variable_name: str
    term: Term
    value: Expr
    length: int
    loop_domain: LoopDomain
    location: SourceLocation | None
    guards: list[Expr]


class TermLowerer:
    """Lowers terms in `space`. The variable `names` and loop `counters` are used in errors."""

    def __init__(self, space: AddressSpace, names: list[str], counters: set[str]) -> None:
        self.address_space, self._variable_names, self._counter_names = space, names, counters
        self.random_subscripts: list[RandomSubscript] = []
        self._loop_domains: dict[tuple[Loop, ...], LoopDomain] = {(): LoopDomain(1, {})}

    def get_loop_domain(self, loops: tuple[Loop, ...]) -> LoopDomain:
        """Return the cached iterations of `loops`, which are listed outermost first."""
        if loops not in self._loop_domains:
            domain, loop = self.get_loop_domain(loops[:-1]), loops[-1]
            if domain.row_count:
                saved_location, self.address_space.location = (
                    self.address_space.location,
                    loop.location,
                )
                rows, values = evaluate_integers(
                    self.lower_term(loop.values, domain), "a loop's range"
                )
                if values.size and np.abs(values).max() <= np.iinfo(np.int32).max:
                    values = values.astype(np.int32)
                domain = LoopDomain(
                    rows.size, {**domain.select_rows(rows).counters, loop.counter: values}
                )
                self.address_space.location = saved_location
            self._loop_domains[loops] = domain
        return self._loop_domains[loops]

    def lower_term(
        self, term: Term, loop_domain: LoopDomain, allows_empty: bool = False
    ) -> LazyArray:
        """Return `term` as an array with one row for each row of `loop_domain`.

        An empty range in a subscript of `term` is an error unless `allows_empty`.
        """
        space = self.address_space
        if isinstance(term, Number):
            return LazyScalar(space, loop_domain.row_count, make_constant(term.value))
        if isinstance(term, Reference):
            return self._lower_reference(term, loop_domain, allows_empty)
        function = self._resolve_function(term)
        allows_empty = term.function in ("c", "length")
        arguments, subscript_offsets = [], [len(self.random_subscripts)]
        for argument in term.arguments:
            arguments.append(self.lower_term(argument, loop_domain, allows_empty))
            subscript_offsets.append(len(self.random_subscripts))
        if subscript_offsets[0] < subscript_offsets[-1]:
            self._record_guards(term.function, arguments, subscript_offsets)
        if not allows_empty:
            self.check_nonempty(arguments, term.arguments, loop_domain)
        result = function.build_result(*arguments)
        label = term if space.is_labelled else None
        if not result.dims and result.expr.is_constant and (result.expr.args or label):
            return LazyScalar(
                space,
                loop_domain.row_count,
                make_column(evaluate_expr(result.expr) * 1.0, label),
                label,
            )
        result.label = result.label or label
        return result

    def _record_guards(self, function: str, arguments: list[LazyArray], offsets: list[int]) -> None:
        """Guard the random subscripts of `arguments[i]`, which start at index `offsets[i]`."""
        guards: list[tuple[int, Expr]] = []
        if function == "ifelse" and not arguments[0].dims:
            guards = [(1, arguments[0].expr), (2, logical_not(arguments[0].expr))]
        elif function == "*":
            guards = [(1 - i, x.expr) for i, x in enumerate(arguments) if not x.dims]
        for position, guard in guards:
            for subscript in self.random_subscripts[offsets[position] : offsets[position + 1]]:
                subscript.guards.append(logical_not(equal(guard, 0)))

    def format_array(self, array: LazyArray, values: FloatArray | None = None) -> str | None:
        """Format a one-row `array` from the state vector `values`, or by default from the data.

        Return None if `values` is None and the data do not determine the array.
        """
        value, size = array.expand_elements()[1], int(array.size[0])
        if values is None and not self.address_space.find_known_rows(value, size).all():
            return None
        numbers = evaluate_rows(
            value, size, self.address_space.values if values is None else values
        )
        text = ", ".join(f"{x:.8g}" for x in numbers[:_MAX_LISTED_ELEMENTS])
        text += ", ..." * (size > _MAX_LISTED_ELEMENTS)
        return text if size == 1 else f"({text})"

    def describe_undefined_call(self, term: Term, loop_domain: LoopDomain) -> str:
        """Return a clause naming the innermost call in `term` that the data make NaN, or "".

        `loop_domain` must have one row.
        """
        if not isinstance(term, Call):
            return ""
        if inner_description := next(
            filter(None, (self.describe_undefined_call(x, loop_domain) for x in term.arguments)), ""
        ):
            return inner_description
        if "nan" not in (
            self.format_array(self.lower_term(term, loop_domain, allows_empty=True)) or ""
        ):
            return ""
        values = (
            self.format_array(self.lower_term(x, loop_domain)) or format_term(x)
            for x in term.arguments
        )
        call = format_term(Call(term.function, tuple(map(Reference, values))))
        if term.function in ("inverse", "logdet"):
            return f": {format_term(term)} needs a symmetric, positive definite matrix"
        return f": {call} is undefined"

    def _resolve_function(self, call: Call) -> BuiltinFunction:
        name, argument_count = call.function, len(call.arguments)
        if (function := _FUNCTIONS.get(name)) is None:
            hint = hints.get_function_hint(name, list(_FUNCTIONS))
            self.address_space.raise_error(f"there is no function called {name}", hint)
        if not function.can_take_arguments(argument_count):
            expected = format_count(function.arity or 1, "argument")
            self.address_space.raise_error(
                f"{name} takes {expected}, but is given {argument_count}",
                f"Here {name} is the density function. For a random node, write ~ in place of <-."
                if name in DISTRIBUTIONS
                else None,
            )
        return function

    def check_nonempty(
        self, arrays: Sequence[LazyArray], terms: Sequence[Term], loop_domain: LoopDomain
    ) -> None:
        """Raise `ModelError` if any of `arrays`, lowered from `terms`, is empty on some row."""
        for array, term in zip(arrays, terms, strict=True):
            if array.dims and not array.size.all():
                row = int(array.size.argmin())
                self.address_space.raise_error(
                    f"{format_term(term)} is empty{loop_domain.describe_row(row)}",
                    "A range a:b with b below a is empty; it does not count down.",
                )

    def _lower_reference(
        self, term: Reference, loop_domain: LoopDomain, allows_empty: bool
    ) -> LazyArray:
        space = self.address_space
        if term.name in loop_domain.counters:
            if term.subscripts:
                space.raise_error(f"the loop counter {term.name} cannot have a subscript")
            label = term if space.is_labelled else None
            return LazyScalar(
                space,
                loop_domain.row_count,
                make_column(loop_domain.counters[term.name] * 1.0, label),
                label,
            )
        subarray = self.lower_subarray(term, loop_domain, allows_empty)
        return (
            subarray
            if subarray.dims
            else LazyScalar(space, loop_domain.row_count, subarray.expr, subarray.label)
        )

    def lower_subarray(
        self, term: Reference, loop_domain: LoopDomain, allows_empty: bool = False
    ) -> Subarray:
        """Return the elements that the reference `term` selects on each row of `loop_domain`.

        An empty range in a subscript is an error unless `allows_empty`.
        """
        space = self.address_space
        if (variable := space.variables.get(term.name)) is None:
            if term.name in self._variable_names:
                space.raise_error(
                    f"{term.name} is not in the data, and is used here before its size or its "
                    "value can be known",
                    f"{suggest_name(term.name, self._variable_names) or 'Is it misnamed?'} "
                    f"Or does the loop that defines {term.name} run zero times, or depend on it?",
                )
            space.raise_error(
                f"{term.name} is not in the data, and the model does not define it",
                hints.get_variable_hint(term.name, self._variable_names, self._counter_names),
            )
        shape = variable.shape or (1,)
        subscripts = term.subscripts or (None,) * len(variable.shape)
        if term.subscripts and len(subscripts) != len(shape):
            size = f"is {' x '.join(map(str, shape))}" if len(shape) > 1 else "is a vector"
            size = size if variable.shape else "is a single number"
            space.raise_error(
                f"{term.name} {size}, so it needs {format_count(len(shape), 'subscript')}, "
                f"but {format_term(term)} has {len(subscripts)}"
            )
        axes = [
            self.lower_subscript(x, length, loop_domain, allows_empty)
            for x, length in zip(subscripts, shape, strict=False)
        ]
        check_subscript_bounds(
            space, variable, axes, loop_domain.describe_row, hints.get_subscript_hint(term)
        )
        for subscript, axis, length in zip(subscripts, axes, shape, strict=False):
            if subscript and (index := axis.random_index):
                self.random_subscripts.append(
                    RandomSubscript(
                        term.name, subscript, index, length, loop_domain, space.location, []
                    )
                )
        return Subarray(space, term, variable, axes, loop_domain.row_count)

    def lower_subscript(
        self,
        subscript: Term | None,
        length: int,
        loop_domain: LoopDomain,
        allows_empty: bool = False,
    ) -> LoweredSubscript:
        """Lower `subscript` on `loop_domain`. None selects all `length` indices of the axis."""
        zeros = np.zeros(loop_domain.row_count, np.int32)
        if subscript is None:
            return LoweredSubscript(zeros, zeros + length)
        if (
            isinstance(subscript, Reference)
            and subscript.name in loop_domain.counters
            and not subscript.subscripts
        ):
            return LoweredSubscript(loop_domain.counters[subscript.name] - 1)
        array = self.lower_term(subscript, loop_domain)
        description = f"the subscript {format_term(subscript)}"
        is_range = isinstance(subscript, Call) and subscript.function == ":"
        if not (is_range and allows_empty):
            self.check_nonempty([array], [subscript], loop_domain)
        if is_range:
            return LoweredSubscript(
                evaluate_integers(array.make_scalar(array.expr), description)[1] - 1, array.size
            )
        if not array.expr.is_constant and (array.size == 1).all():
            return LoweredSubscript(zeros, random_index=array.expr)
        values = evaluate_integers(array, description)[1] - 1
        return (
            LoweredSubscript(np.cumsum(array.size) - array.size, array.size, values)
            if array.dims
            else LoweredSubscript(values)
        )


def resolve_distribution(space: AddressSpace, statement: Statement) -> Distribution:
    """Return the distribution of a stochastic `statement`, after checking its argument count."""
    call = statement.value
    assert isinstance(call, Call)
    if (distribution := DISTRIBUTIONS.get(call.function)) is None:
        space.raise_error(
            f"there is no distribution called {call.function}",
            hints.get_distribution_hint(call.function),
        )
    arity = get_arity(distribution)
    if len(call.arguments) != (max(len(call.arguments), 1) if arity is None else arity):
        space.raise_error(
            f"{call.function} takes {format_count(len(distribution.parameters), 'parameter')} "
            f"({', '.join(distribution.parameters)}), but is given {len(call.arguments)}"
        )
    return distribution
