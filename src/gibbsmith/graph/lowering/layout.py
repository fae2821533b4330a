"""Shape inference for variables, and allocation of the nodes that each statement defines."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, NoReturn

import numpy as np

from gibbsmith.algebra.array_types import FloatArray, IntArray
from gibbsmith.algebra.row_indexing import expand_rows
from gibbsmith.errors import DataError, ModelError
from gibbsmith.functions.lazy_array import describe_shape, find_shape_mismatch
from gibbsmith.functions.vectors import evaluate_integers
from gibbsmith.graph.dependencies import find_strong_components
from gibbsmith.graph.lowering.address_space import MAX_NODES, AddressSpace, AllocatedVariable
from gibbsmith.graph.lowering.subscripts import Subarray
from gibbsmith.graph.lowering.terms import LoopDomain, TermLowerer, resolve_distribution
from gibbsmith.graph.validation.hints import format_count
from gibbsmith.syntax.ast import Call, Declaration, Statement, find_referenced_names
from gibbsmith.syntax.printer import format_term


class AllocatedStatement(NamedTuple):
    """A statement, its loop iterations, and the elements that it defines in each iteration."""

    statement: Statement
    loop_domain: LoopDomain
    target: Subarray

    def list_elements(self) -> tuple[IntArray, IntArray]:
        """Return the loop row and the address of every element, each of shape (elements,)."""
        self.target.scope.check_row_count(int(self.target.size.sum()))
        rows, position = expand_rows(self.target.size)
        return rows, self.target.get_addresses(rows, position)


class VariableLayout:
    """Allocates variables in dependency order, so that loop bounds and subscripts can be evaluated.

    Deterministic statements become plates of `space`. Stochastic statements are collected in
    `stochastic_statements`.

    Parameters
    ----------
    space
        Receives the variables and the deterministic plates.
    statements, declarations
        One block of the model, and the `var` declarations.
    data
        Arrays by variable name, with NaN for missing elements.
    """

    def __init__(
        self,
        space: AddressSpace,
        statements: Sequence[Statement],
        declarations: Sequence[Declaration],
        data: Mapping[str, FloatArray],
    ) -> None:
        self.address_space, self._data = space, data
        self._declarations = {declaration.name: declaration for declaration in declarations}
        self.statements_by_variable: dict[str, list[Statement]] = {}
        for statement in statements:
            self.statements_by_variable.setdefault(statement.target.name, []).append(statement)
        counters = {loop.counter for statement in statements for loop in statement.loops}
        self.lowering = TermLowerer(space, [*self.statements_by_variable, *data], counters)
        self.stochastic_statements: list[AllocatedStatement] = []
        self.allocated_statements: list[AllocatedStatement] = []

        used_names = {name for x in statements for name in _find_used_names(x, with_value=True)}
        used_names |= {
            name for x in declarations for size in x.sizes for name in find_referenced_names(size)
        }
        self.unused_data_names = [
            name
            for name in data
            if name not in used_names and name not in self.statements_by_variable
        ]
        names = [
            *self.statements_by_variable,
            *(
                name
                for name in data
                if name in used_names and name not in self.statements_by_variable
            ),
        ]
        name_indices = {name: i for i, name in enumerate(names)}
        dependencies = [
            [name_indices[x] for x in self._find_dependencies(name) if x in name_indices]
            for name in names
        ]
        for group in find_strong_components(dependencies):
            self._lay_out_variables([names[i] for i in group])

    def _find_dependencies(self, name: str) -> list[str]:
        """Return the names that must be laid out before `name`, or together with it."""
        declaration = self._declarations.get(name)
        dependencies = [
            item
            for size in (declaration.sizes if declaration else ())
            for item in find_referenced_names(size)
        ]
        is_sized = declaration is not None or name in self._data
        for item in self.statements_by_variable.get(name, ()):
            infers_shape = not is_sized and (
                None in item.target.subscripts or not item.target.subscripts
            )
            is_array = item.is_stochastic and infers_shape and self._is_multivariate(item)
            dependencies += _find_used_names(item, with_value=is_array or not item.is_stochastic)
        return dependencies

    def _is_multivariate(self, statement: Statement) -> bool:
        self.address_space.location = statement.location
        return resolve_distribution(self.address_space, statement).is_multivariate

    def _lay_out_variables(self, names: list[str]) -> None:
        """Allocate and define one strongly connected component of variables."""
        pending_names = names
        while pending_names:
            # In a recursion, a variable whose shape comes from its value is retried after the rest.
            errors = {}
            for name in pending_names:
                try:
                    self._allocate_variable(name)
                except ModelError as error:
                    errors[name] = error
            if len(errors) == len(pending_names):
                if len(names) == 1 and names[0] not in self._find_dependencies(names[0]):
                    raise errors[names[0]]
                self._allocate_scalar(pending_names, errors)
            pending_names = [name for name in errors if name not in self.address_space.variables]
        allocated_statements = [x for name in names for x in self._allocate_statements(name)]
        for allocated in allocated_statements:
            if allocated.statement.is_stochastic:
                self.stochastic_statements.append(allocated)
            else:
                self._define_nodes(allocated)
        self.address_space.propagate_constants()
        for allocated in allocated_statements:
            self._check_constants_defined(allocated)
            if self._is_computed_response(allocated, allocated_statements):
                addresses = allocated.list_elements()[1]
                if (is_random := ~self.address_space.known_mask[addresses]).any():
                    self.address_space.location = allocated.statement.location
                    self._raise_redefinition_error(
                        allocated, allocated_statements, int(addresses[is_random.argmax()])
                    )
        self.allocated_statements += allocated_statements

    def _is_computed_response(
        self, allocated: AllocatedStatement, candidates: Sequence[AllocatedStatement]
    ) -> bool:
        """Return whether `candidates` compute all the elements of a likelihood, as WinBUGS allows.

        An example is `zero[i] <- 0; zero[i] ~ dpois(c[i])`. A partial overlap is a redefinition.
        """
        statement = allocated.statement
        if not statement.is_stochastic:
            return False
        definitions = [
            x.list_elements()[1]
            for x in candidates
            if not x.statement.is_stochastic and x.statement.target.name == statement.target.name
        ]
        return (
            bool(definitions)
            and any(
                x in self.statements_by_variable for x in find_referenced_names(statement.value)
            )
            and bool(np.isin(allocated.list_elements()[1], np.concatenate(definitions)).all())
        )

    def _allocate_scalar(self, names: list[str], errors: dict[str, ModelError]) -> None:
        """Break a cycle in shape inference by making an unsubscripted variable a scalar."""
        for name in names:
            if not any(x.target.subscripts for x in self.statements_by_variable.get(name, ())):
                self.address_space.variables[name] = AllocatedVariable(
                    name, (), self.address_space.allocate_addresses(1)
                )
                return
        raise errors[names[0]]

    def _allocate_variable(self, name: str) -> None:
        space, values = self.address_space, self._data.get(name)
        shape = None if values is None else values.shape
        if declaration := self._declarations.get(name):
            shape = self._evaluate_declared_shape(declaration, shape)
        if shape is None and (shape := self._infer_variable_shape(name)) is None:
            return
        # The product is taken in floating point, because it may overflow an integer.
        space.check_row_count(int(min(np.prod(shape, dtype=float), MAX_NODES + 1)))
        variable = AllocatedVariable(name, shape, 0)
        space.variables[name] = variable = variable._replace(
            address=space.allocate_addresses(variable.size)
        )
        if values is not None:
            space.values[variable.span] = values.ravel()
            space.known_mask[variable.span] = ~np.isnan(values.ravel())

    def _evaluate_declared_shape(
        self, declaration: Declaration, data_shape: tuple[int, ...] | None
    ) -> tuple[int, ...]:
        self.address_space.location = declaration.location
        sizes = (self.lowering.lower_term(size, LoopDomain(1, {})) for size in declaration.sizes)
        shape = tuple(
            max(int(evaluate_integers(size, "a declared size")[1][0]), 0) for size in sizes
        )
        if data_shape is not None and [n for n in data_shape if n != 1] != [
            n for n in shape if n != 1
        ]:
            declared_size, data_size = (
                " x ".join(map(str, x or (1,))) for x in (shape, data_shape)
            )
            raise DataError(
                f"{declaration.name} is declared with size {declared_size}, "
                f"but in the data its size is {data_size}",
                declaration.location,
            )
        return shape

    def _infer_variable_shape(self, name: str) -> tuple[int, ...] | None:
        """Return the shape implied by the largest subscripts, or else by the right-hand sides."""
        space, lowering = self.address_space, self.lowering
        sizes: list[int] | None = None
        nonempty_statements = []
        for statement in self.statements_by_variable[name]:
            space.location = statement.location
            if not (loop_domain := lowering.get_loop_domain(statement.loops)).row_count:
                continue
            nonempty_statements.append((statement, loop_domain))
            if not (subscripts := statement.target.subscripts):
                continue
            sizes = sizes or [0] * len(subscripts)
            if len(sizes) != len(subscripts):
                space.raise_error(
                    f"{name} has {format_count(len(subscripts), 'subscript')} here, "
                    f"but {len(sizes)} in an earlier statement"
                )
            for i, subscript in enumerate(subscripts):
                if subscript is not None:
                    _, upper = lowering.lower_subscript(subscript, 0, loop_domain).get_index_range()
                    sizes[i] = max(sizes[i], int(upper.max()) + 1, 1)
        for statement, loop_domain in nonempty_statements:
            if sizes is None:
                dims = self._infer_value_shape(statement, loop_domain)
                return dims if np.prod(dims) != 1 else ()
            if 0 in sizes and (subscripts := statement.target.subscripts):
                range_axes = [
                    i
                    for i, x in enumerate(subscripts)
                    if x is None or lowering.lower_subscript(x, 0, loop_domain).size is not None
                ]
                dims = self._infer_value_shape(statement, loop_domain)
                dims = dims if len(dims) == len(range_axes) else tuple(n for n in dims if n != 1)
                for i, n in zip(range_axes, dims + (1,) * len(range_axes), strict=False):
                    sizes[i] = sizes[i] or n
        return None if sizes is None else tuple(sizes)

    def _infer_value_shape(self, statement: Statement, loop_domain: LoopDomain) -> tuple[int, ...]:
        space, value = self.address_space, statement.value
        space.location = statement.location
        if statement.is_stochastic and not self._is_multivariate(statement):
            return ()
        plate_count, subscript_count = len(space.plates), len(self.lowering.random_subscripts)
        if statement.is_stochastic:
            assert isinstance(value, Call)
            arguments = (self.lowering.lower_term(x, loop_domain) for x in value.arguments)
            dims = resolve_distribution(space, statement).infer_shape(*arguments)
        else:
            dims = self.lowering.lower_term(value, loop_domain).dims
        del space.plates[plate_count:], self.lowering.random_subscripts[subscript_count:]
        return tuple(int(dim.max()) for dim in dims)

    def _allocate_statements(self, name: str) -> list[AllocatedStatement]:
        space = self.address_space
        allocated_statements: list[AllocatedStatement] = []
        for statement in self.statements_by_variable.get(name, ()):
            space.location = statement.location
            if not (loop_domain := self.lowering.get_loop_domain(statement.loops)).row_count:
                continue
            if name in loop_domain.counters:
                space.raise_error(f"{name} is a loop counter here, so it cannot be defined")
            allocated = AllocatedStatement(
                statement, loop_domain, self.lowering.lower_subarray(statement.target, loop_domain)
            )
            if allocated.target.has_random_subscript:
                space.raise_error(
                    f"a subscript of {format_term(statement.target)}, on the left, cannot be random"
                )
            allocated_statements.append(allocated)
        responses = [
            x for x in allocated_statements if self._is_computed_response(x, allocated_statements)
        ]
        others = [x for x in allocated_statements if not any(x is y for y in responses)]
        if responses:  # these may overlap the deterministic statements, but not each other
            self._mark_defined(name, responses)
            space.defined_mask[space.variables[name].span] = False
        self._mark_defined(name, others)
        return allocated_statements

    def _mark_defined(self, name: str, allocated_statements: list[AllocatedStatement]) -> None:
        """Mark the elements of `allocated_statements` as defined, and reject any overlap."""
        space = self.address_space
        for allocated in allocated_statements:
            statement = allocated.statement
            space.location = statement.location
            rows, addresses = allocated.list_elements()
            self._check_single_definition(allocated, allocated_statements, rows, addresses)
            space.defined_mask[addresses] = True
            if not statement.is_stochastic and space.known_mask[addresses].any():
                element = space.format_element_name(
                    int(addresses[space.known_mask[addresses].argmax()])
                )
                raise DataError(
                    f"{element} is in the data, but the model also computes it",
                    statement.location,
                    "Leave it out of the data, or set it to NA. Data can only be on the left of ~.",
                )
            if (
                statement.is_stochastic
                and resolve_distribution(space, statement).constraint == "simplex"
            ):
                self._record_simplexes(
                    space.variables[name], rows, addresses, allocated.target.size
                )

    def _record_simplexes(
        self, variable: AllocatedVariable, rows: IntArray, addresses: IntArray, size: IntArray
    ) -> None:
        defaults = np.full(variable.size, -1), np.full(variable.size, -1)
        first_addresses, sizes = self.address_space.simplexes.setdefault(variable.name, defaults)
        is_latent = ~self.address_space.known_mask[addresses]
        first_addresses[addresses[is_latent] - variable.address] = addresses[
            np.cumsum(size) - size
        ][rows[is_latent]]
        sizes[addresses - variable.address] = size[rows]

    def _check_single_definition(
        self,
        allocated: AllocatedStatement,
        earlier_statements: list[AllocatedStatement],
        rows: IntArray,
        addresses: IntArray,
    ) -> None:
        space = self.address_space
        if (is_redefined := space.defined_mask[addresses]).any():
            self._raise_redefinition_error(
                allocated, earlier_statements, int(addresses[is_redefined.argmax()])
            )
        if np.bincount(offsets := addresses - addresses.min()).max() > 1:
            address = int(addresses.min() + np.bincount(offsets).argmax())
            first, second = rows[addresses == address][:2]
            counters = allocated.loop_domain.counters
            differing_counter = next(
                (name for name, x in counters.items() if x[first] != x[second]), None
            )
            cause = f"{space.format_element_name(address)} is defined more than once"
            if differing_counter is None:
                space.raise_error(
                    cause, "Do two nested loops share a counter, or does a subscript repeat?"
                )
            iterations = (
                allocated.loop_domain.describe_row(row, omit_parentheses=True)
                for row in (first, second)
            )
            space.raise_error(
                f"{cause}:{' and'.join(iterations)}",
                f"Inside the loop it needs {differing_counter} in a subscript.",
            )

    def _raise_redefinition_error(
        self, allocated: AllocatedStatement, candidates: list[AllocatedStatement], address: int
    ) -> NoReturn:
        other_statement = next(
            x for x in candidates if x is not allocated and address in x.list_elements()[1]
        ).statement
        name = self.address_space.format_element_name(address)
        self.address_space.raise_error(
            f"{name} is defined twice: here and on line {other_statement.location.line}",
            "A model is not run line by line: each element has one definition. "
            "Give a new value a new name, and add things up with sum().",
        )

    def _define_nodes(self, allocated: AllocatedStatement) -> None:
        statement, loop_domain, target = allocated
        self.address_space.location = statement.location
        value = self.lowering.lower_term(statement.value, loop_domain)
        row = find_shape_mismatch(target, value)
        if row is not None:
            self.address_space.raise_error(
                f"{format_term(statement.target)} is {describe_shape(target, row)}, "
                f"but its value is {describe_shape(value, row)}{loop_domain.describe_row(row)}"
            )
        self.address_space.define_nodes(allocated.list_elements()[1], value.expand_elements()[1])

    def _check_constants_defined(self, allocated: AllocatedStatement) -> None:
        space, (rows, addresses) = self.address_space, allocated.list_elements()
        if (is_nan := space.known_mask[addresses] & np.isnan(space.values[addresses])).any():
            row = rows[is_nan.argmax()]
            name, cause = space.format_element_name(int(addresses[is_nan.argmax()])), ""
            if not allocated.statement.is_stochastic:
                cause = self.lowering.describe_undefined_call(
                    allocated.statement.value, allocated.loop_domain.select_rows(row[None])
                )
            raise DataError(
                f"{name} is not a number{allocated.loop_domain.describe_row(row)}{cause}",
                allocated.statement.location,
                "Check the data that it is computed from.",
            )


def _find_used_names(statement: Statement, with_value: bool) -> list[str]:
    """Return the variables in the loops and left subscripts, and optionally on the right side."""
    names, counters = [], set()
    for loop in statement.loops:
        names += [name for name in find_referenced_names(loop.values) if name not in counters]
        counters.add(loop.counter)
    terms = list(statement.target.subscripts)
    if with_value:
        terms += [statement.value, *(statement.bounds[1:] if statement.bounds else ())]
    return names + [
        name for term in terms for name in find_referenced_names(term) if name not in counters
    ]
