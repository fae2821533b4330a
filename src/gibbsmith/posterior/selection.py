"""Selectors of variables, elements and ranges, such as "b", "b[2]", "B[1:2,3]" or "B[,Ajax]"."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from gibbsmith.errors import GibbsmithError
from gibbsmith.posterior.draw_layout import (
    DrawLayout,
    IndexArray,
    PosteriorVariable,
    UnknownVariableError,
)


class VariableSelection(NamedTuple):
    """A variable and the flat, row-major offsets of its selected elements."""

    variable: PosteriorVariable
    offsets: IndexArray


def split_selectors(keyword: str, value: Any) -> tuple[str, ...]:
    """Return the distinct selectors in `value`, an iterable or a comma-separated string.

    Commas within brackets do not separate. `keyword` names the argument in the error message.
    """
    if isinstance(value, str):
        value = [item for item in re.findall(r"(?:\[[^\]]*\]?|[^,])+", value) if item.strip()]
    selectors = list(value) if isinstance(value, Iterable) else []
    if not selectors or not all(isinstance(selector, str) for selector in selectors):
        raise GibbsmithError(f"{keyword} must name one or more variables, not {value!r:.60}.")
    return tuple(dict.fromkeys(selector.strip() for selector in selectors))


def get_variable_name(selector: str) -> str:
    """Return `selector` without its subscripts."""
    return selector.partition("[")[0].strip()


def resolve_selector(layout: DrawLayout, selector: str) -> tuple[PosteriorVariable, Any]:
    """Return the variable of `selector` in `layout`, and a basic NumPy index of its elements.

    A subscript is a label or a 1-based index, an inclusive range of either, or blank for the whole
    axis.
    """
    if (
        not isinstance(selector, str)
        or "[" not in selector
        or selector in layout.monitored_variables
    ):
        return layout[selector], ()
    variable = layout[get_variable_name(selector)]
    try:  # an element takes priority, because its label may contain a colon or a comma
        return variable, np.unravel_index(layout.find_element(selector)[1], variable.shape)
    except UnknownVariableError:
        subscripts = selector.partition("[")[2].rstrip().removesuffix("]").split(",")
        if subscripts == [""]:
            return variable, ()
        if len(subscripts) == len(variable.shape):
            with suppress(ValueError):
                return variable, tuple(
                    _parse_subscript(text.strip(), variable.get_axis_labels(axis), size)
                    for axis, (text, size) in enumerate(
                        zip(subscripts, variable.shape, strict=True)
                    )
                )
        raise


def select_offsets(layout: DrawLayout, selector: str) -> VariableSelection:
    """Return the elements of `layout` that `selector` selects, whether or not they are defined."""
    variable, index = resolve_selector(layout, selector)
    offsets = np.arange(variable.size).reshape(variable.shape)
    return VariableSelection(variable, np.ravel(offsets[index]))


def _parse_subscript(text: str, labels: Sequence[str] | None, size: int) -> int | slice:
    """Return the 0-based index or slice for `text` on an axis of `size`, or raise `ValueError`."""

    def parse_index(end: str) -> int:
        index = list(labels).index(end.strip()) if labels else int(end) - 1
        if not 0 <= index < size:
            raise ValueError(end)
        return index

    if ":" not in text or (labels and text in labels):
        return parse_index(text) if text else slice(None)
    first, last = text.split(":")
    start, stop = parse_index(first) if first else 0, parse_index(last) + 1 if last else size
    if start >= stop:
        raise ValueError(text)
    return slice(start, stop)
