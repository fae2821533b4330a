"""Reader of delimited text: separator detection, quote repair and parsing by Polars."""

import csv
import re
from collections.abc import Iterator, Sequence

import polars as pl

from gibbsmith.errors import DataError
from gibbsmith.files.reading import decode_text, read_bytes
from gibbsmith.files.tables.header import (
    MAX_HEADER_SEARCH_ROWS,
    find_column_indices,
    find_header_row,
)
from gibbsmith.files.tables.source_table import (
    SourceTable,
    select_table_columns,
    to_polars_source,
)

_MAX_LINES_PER_ROW = 50  # empirical bound for a header with quoted line breaks
_MAX_OVERFLOW_COLUMNS = 32  # fields beyond the header's last that are checked for content
HEAD_BYTES = 4 * 1024**2  # the prefix of a file that is searched for the header
SEPARATORS = ",;\t|"
QUOTING_HINT = 'A cell that holds a " must be in quotes, with that " doubled.'


def iterate_candidate_rows(lines: Sequence[str], separator: str) -> Iterator[list[str]]:
    """Yield the row that starts at each of `lines`. A quoted field may span several lines."""
    for start in range(len(lines)):
        terminated_lines = (
            line.rstrip("\r") + "\n" for line in lines[start : start + _MAX_LINES_PER_ROW]
        )
        yield next(csv.reader(terminated_lines, delimiter=separator, skipinitialspace=True), [])


def read_delimited_table(
    source: str | bytes, head: str, source_name: str, columns: Sequence[str]
) -> SourceTable:
    """Parse delimited text and select `columns`.

    Polars parses every body. Text that it would misread is first rewritten in memory, so the result
    does not depend on whether `source` is streamed.

    Parameters
    ----------
    source
        UTF-8 bytes, or the path of a file to stream.
    head
        A decoded prefix of `source` that includes the header.
    source_name
        The name used in error messages.
    columns
        The column names that identify the header.
    """
    lines = head.split("\n", MAX_HEADER_SEARCH_ROWS)[:MAX_HEADER_SEARCH_ROWS]
    matches = {
        separator: find_header_row(iterate_candidate_rows(lines, separator), columns)
        for separator in SEPARATORS
    }
    separator = max(matches, key=lambda candidate: matches[candidate].sort_key)
    if matches[separator].match_count < len(columns):  # try spaces, as in R's write.table
        stripped_lines = [line.strip() for line in lines]
        matches[" "] = find_header_row(iterate_candidate_rows(stripped_lines, " "), columns)
        if matches[" "].match_count == len(columns):
            separator, lines = " ", stripped_lines
    header_index = matches[separator].row_index
    header = next(iterate_candidate_rows(lines[header_index:], separator))
    indices = find_column_indices(header, columns, source_name)
    header_width, first_row_number = _count_header_columns(header), header_index + 2
    skipped_lines = header_index + 1 + sum(cell.count("\n") for cell in header)
    if isinstance(source, str):
        field_count = _count_streamable_fields(source, separator)
        if field_count is None:
            return parse_in_memory(read_bytes(source), source_name, columns)
    else:
        body = "".join(source.decode().split("\n", skipped_lines)[skipped_lines:])
        if separator == " ":
            body = _collapse_spaces(body)
        if has_irregular_quotes(body, separator):
            body = _normalise_quotes(body, separator, first_row_number, header_width, source_name)
        # Polars drops a byte-order mark and infers the format from the first bytes: keep a line.
        source, skipped_lines = b"\n" + body.encode(), 1
        field_count = count_fields(body, separator)
    column_count = min(max(field_count, header_width), header_width + _MAX_OVERFLOW_COLUMNS)
    names = [f"column_{index}" for index in range(column_count)]
    frame = pl.scan_csv(
        to_polars_source(source),
        has_header=False,
        separator=separator,
        skip_lines=skipped_lines,
        schema=dict.fromkeys(names, pl.String),
        truncate_ragged_lines=True,
        extra_columns="ignore",
        missing_columns="insert",
        raise_if_empty=False,
        glob=False,
    )
    if column_count > header_width:
        frame = frame.select(
            *names[:header_width], pl.concat_str(names[header_width:], ignore_nulls=True)
        )
    rows = select_table_columns(frame, indices, header_width, first_row_number)
    return SourceTable(
        rows, source_name, None if separator == " " else separator, isinstance(source, str)
    )


def _count_header_columns(header: list[str]) -> int:
    """Count the columns, excluding trailing blank cells, which would mask a shifted row."""
    return max((index + 1 for index, cell in enumerate(header) if cell.strip()), default=0)


def count_fields(text: str, separator: str) -> int:
    """Return the maximum field count of a row of `text`, excluding trailing empty fields."""
    unquoted = pl.Series([text]).str.replace_all('"[^"]*"', "_")
    lines = unquoted.str.split("\n").explode().str.strip_chars_end(separator)
    return int(lines.str.count_matches(separator, literal=True).to_numpy().max()) + 1


def has_irregular_quotes(text: str, separator: str) -> bool:
    """Return whether `text` has a quote other than those enclosing a single-line field."""
    if '"' not in text:
        return False
    lines = pl.Series([text]).str.split("\n").explode()
    field = f'(?:"(?:[^"]|"")*"|[^"{separator}]*)'
    return not lines.str.contains(f"^{field}(?:[{separator}]{field})*$").all()


def _collapse_spaces(text: str) -> str:
    """Strip each line, and reduce each run of spaces outside a quoted field to one."""
    stripped = "\n".join(line.strip() for line in text.split("\n"))
    return re.sub(r'((?<![^ \n])"(?:[^"\n]|"")*+")|( ) +', r"\1\2", stripped)


def _normalise_quotes(
    text: str, separator: str, first_row_number: int, header_width: int, source_name: str
) -> str:
    """Rewrite as RFC 4180 the fields with stray quotes, or with spaces around their quotes."""
    embedded_newlines = 0

    def quote_field(match: re.Match[str]) -> str:
        nonlocal embedded_newlines
        quoted = match["quoted"] or ""
        first_line, newline, remainder = quoted.partition("\n")
        spans_rows = newline and first_line.count(separator) >= header_width - 1 > 0
        if spans_rows or (remainder.strip() and not match["closing"]):
            row = first_row_number + text.count("\n", 0, match.start()) - embedded_newlines
            raise DataError(
                f"{source_name}, row {row}: a quote is not closed, "
                "so its field includes the following rows",
                hint=QUOTING_HINT,
            )
        embedded_newlines += quoted.count("\n")
        return '"' + quoted + match["literal"].replace('"', '""') + '"'

    field_with_quote = (
        rf'(?<![^{separator}\n]) *+(?=[^{separator}\n"]*+")'
        r'(?:"(?P<quoted>(?:[^"]|"")*+)(?P<closing>"?))?'
        rf"(?P<literal>[^{separator}\n]*)"
    )
    return re.sub(field_with_quote, quote_field, text)


def parse_in_memory(
    content: bytes, source_name: str, columns: Sequence[str], encoding: str | None = None
) -> SourceTable:
    """Decode `content` with `decode_text`, and parse it with `read_delimited_table`."""
    text = decode_text(content, source_name, encoding)
    return read_delimited_table(text.encode(), text[:HEAD_BYTES], source_name, columns)


def decode_block(block: bytes) -> str | None:
    """Decode a `block` of complete lines. Return None unless it is UTF-8 with LF or CRLF."""
    try:
        text = block.decode("utf-8-sig").replace("\r\n", "\n").removesuffix("\r")
    except UnicodeDecodeError:
        return None
    return None if "\r" in text or "\0" in text else text


def _count_streamable_fields(path: str, separator: str) -> int | None:
    """Return the maximum field count of a row, or None if the file needs rewriting for Polars."""
    if separator == " ":
        return None
    field_count = 0
    with open(path, "rb") as file:
        while block := file.read(HEAD_BYTES) + file.readline():
            text = decode_block(block)
            if text is None or has_irregular_quotes(text, separator):
                return None
            field_count = max(field_count, count_fields(text, separator))
    return field_count
