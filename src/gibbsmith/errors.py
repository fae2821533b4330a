"""The exceptions raised for invalid models, data and requests."""

from collections.abc import Iterable
from typing import NamedTuple

_MAX_SOURCE_LINE_WIDTH = 160  # characters of a source line quoted in a message
_MIN_NAME_SIMILARITY = 0.6  # difflib's default cutoff


class SourceLocation(NamedTuple):
    """A line of a model or data file: the file name, the 1-based line number and its text."""

    file: str
    line: int
    text: str

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}"


class GibbsmithError(Exception):
    """An error in a model, its data or a request.

    Parameters
    ----------
    cause
        A description of the error.
    place
        The source line that caused it, if known.
    hint
        A suggested fix, if there is one.
    """

    def __init__(
        self, cause: str, place: SourceLocation | None = None, hint: str | None = None
    ) -> None:
        super().__init__(cause, place, hint)
        self.cause, self.place, self.hint = cause, place, hint

    def __str__(self) -> str:
        lines = [f"{self.place}: {self.cause}" if self.place else self.cause]
        if self.place and (source_line := self.place.text.strip()):
            ellipsis = "..." if len(source_line) > _MAX_SOURCE_LINE_WIDTH else ""
            lines.append(f"    {source_line[:_MAX_SOURCE_LINE_WIDTH]}{ellipsis}")
        if self.hint:
            lines.append(self.hint)
        return "\n".join(lines)


class ModelError(GibbsmithError):
    """The model cannot be parsed, or does not define a distribution."""


class DataError(GibbsmithError):
    """Data, initial values or a table cannot be read, or violate the model's constraints."""


class LimitError(GibbsmithError):
    """The input or the request exceeds a documented limit."""


def normalise_name(name: str) -> str:
    """Return `name` in lower case, without spaces or punctuation."""
    return "".join(filter(str.isalnum, name.casefold()))


def suggest_name(name: str, known_names: Iterable[str]) -> str | None:
    """Return a hint with the entry of `known_names` most similar to `name`, or None if none is."""
    import difflib

    by_lower_case = {candidate.lower(): candidate for candidate in known_names if candidate != name}
    matches = difflib.get_close_matches(
        name.lower(), by_lower_case, n=1, cutoff=_MIN_NAME_SIMILARITY
    )
    return f"Did you mean {by_lower_case[matches[0]]}?" if matches else None
