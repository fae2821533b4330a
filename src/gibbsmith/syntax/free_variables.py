"""Free-variable analysis: the names in a program that no loop binds."""

from collections.abc import Iterator

from gibbsmith.syntax.ast import Call, Loop, Program, Reference, Term


def find_variable_names(program: Program) -> set[str]:
    """Return the name of every variable in `program`, excluding loop counters."""
    return {reference.name for reference in iterate_references(program)}


def iterate_references(program: Program) -> Iterator[Reference]:
    """Yield every reference to a variable in `program`, excluding loop counters."""
    pending: list[tuple[Term | None, tuple[Loop, ...]]] = [
        (Reference(declaration.name, declaration.sizes), ()) for declaration in program.declarations
    ]
    for statement in (*program.data_statements, *program.statements):
        bounds = statement.bounds[1:] if statement.bounds else ()
        pending += [
            (term, statement.loops) for term in (statement.target, statement.value, *bounds)
        ]
        pending += [
            (loop.values, statement.loops[:depth]) for depth, loop in enumerate(statement.loops)
        ]
    while pending:
        term, loops = pending.pop()
        if isinstance(term, Reference) and all(loop.counter != term.name for loop in loops):
            yield term
        if isinstance(term, Reference | Call):
            pending += [(child, loops) for child in term[1]]
