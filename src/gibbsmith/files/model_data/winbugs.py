"""Reader of R and WinBUGS text files, which may mix R syntax with rectangular tables."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from gibbsmith.errors import DataError, SourceLocation
from gibbsmith.files.model_data.array_headings import ARRAY_HEADING_PATTERN, assemble_arrays
from gibbsmith.files.model_data.arrays import FloatArray
from gibbsmith.files.model_data.r_dump import read_r_dump

_MAX_DETECTION_LENGTH = 100_000  # characters searched to detect the format (empirical)
# Comments, and words that are not followed by an assignment, up to the first list(.
_TITLE_PATTERN = re.compile(
    r"(?:\s++|#[^\n]*+"
    r"|(?=[^\W\d])(?:(?!\b(?:list|structure)\s*\()[^\n#=<])++(?!\s*+[=<]))*+"
)
_TABLE_HEADER_PATTERN = re.compile(
    rf"^[ \t]*+(?:{ARRAY_HEADING_PATTERN.pattern}\s*+)++", re.MULTILINE
)
_TABLE_END_PATTERN = re.compile(
    rf"#.*|\bEND\b|^(?=[ \t]*+(?:list\s*\(|{ARRAY_HEADING_PATTERN.pattern}))|\Z", re.M | re.I
)
_R_SYNTAX_PATTERN = re.compile(
    r"""^[ \t]*+(?:[\w.]++|"[^"\n]*"|'[^'\n]*'|`[^`\n]*`)\s*+(?:<-|=\s*+[-\w.]++\s*+(?:[(:;#]|$))"""
    r"|\b(?:list|structure)\s*\(",
    re.MULTILINE,
)


def is_r_or_winbugs(text: str) -> bool:
    """Return whether `text` has an assignment, a list or WinBUGS table headings."""
    head = text[:_MAX_DETECTION_LENGTH]
    return bool(_R_SYNTAX_PATTERN.search(head) or _TABLE_HEADER_PATTERN.search(head))


def read_r_or_winbugs(text: str, file_name: str) -> Iterator[tuple[str, Any]]:
    """Yield the (name, value) pairs of every table, list and assignment in `text`."""
    r_segments, position = [], 0
    while "[" in text and (headings := _TABLE_HEADER_PATTERN.search(text, position)):
        end = next(
            match
            for match in _TABLE_END_PATTERN.finditer(text, headings.end())
            if not match[0].startswith("#")
        )
        yield from _parse_table(text, headings, end.start(), file_name)
        r_segments += [
            text[position : headings.start()],
            "\n" * text.count("\n", headings.start(), end.end()),
        ]
        position = end.end()
    yield from read_r_dump(_strip_titles("".join([*r_segments, text[position:]])), file_name)


def _strip_titles(text: str) -> str:
    """Remove leading titles of WinBUGS documents, such as 'Data', preserving line numbers."""
    titles = _TITLE_PATTERN.match(text)
    assert titles is not None
    return "\n" * titles[0].count("\n") + text[titles.end() :]


def _parse_table(
    text: str, headings: re.Match[str], end: int, file_name: str
) -> Iterator[tuple[str, FloatArray]]:
    names = [match[0] for match in ARRAY_HEADING_PATTERN.finditer(headings[0])]
    lines = text[headings.end() : end].split("\n")
    first_line_number = text.count("\n", 0, headings.end()) + 1
    tokens: list[str] = []
    incomplete_row = None
    for offset, line in enumerate(lines):
        cells = line.partition("#")[0].split()
        # A row may run over several lines, but the next row starts on a new one.
        if cells and not len(tokens) % len(names):
            incomplete_row = (offset, len(cells))
        if len(tokens) % len(names) + len(cells) > len(names):
            break
        tokens += cells
        if not len(tokens) % len(names):
            incomplete_row = None
    if incomplete_row:
        offset, value_count = incomplete_row
        raise DataError(
            f"this row has {value_count} values, but the table has {len(names)} columns",
            SourceLocation(file_name, first_line_number + offset, lines[offset]),
            "Write NA for a missing value, and END under the last row.",
        )
    if not tokens:
        raise DataError(f"the table of {names[0]} in {file_name} has no rows")
    try:
        values = np.array(["nan" if token == "NA" else token for token in tokens], dtype=np.float64)
    except ValueError as error:
        token = str(error).rpartition(": ")[2][1:-1]
        offset = next((index for index, line in enumerate(lines) if token in line.split()), 0)
        location = SourceLocation(file_name, first_line_number + offset, lines[offset])
        hint = "Write NA for a missing value, and a point before decimals."
        raise DataError(f"{token[:40]!r} is not a number", location, hint) from None
    yield from assemble_arrays(zip(names, values.reshape(-1, len(names)).T, strict=True))
