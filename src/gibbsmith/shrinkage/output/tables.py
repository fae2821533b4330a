"""Rendering of small tables as aligned text and as HTML."""

import html
from collections.abc import Sequence
from typing import NamedTuple

from gibbsmith.files.escaping import to_printable
from gibbsmith.posterior.table_rendering import render_html_table, render_text_table


class DisplayTable(NamedTuple):
    """A table of formatted cells, whose first `label_column_count` columns are left-aligned."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    label_column_count: int = 1

    def to_text(self) -> str:
        header, *rows = ([to_printable(cell) for cell in row] for row in (self.header, *self.rows))
        return render_text_table(header, rows, self.label_column_count)

    def to_html(self) -> str:
        return render_html_table(*self)


type Page = Sequence[str | DisplayTable]


def render_text(page: Page) -> str:
    """Return the paragraphs and tables of `page` as plain text."""
    return "\n\n".join(block if isinstance(block, str) else block.to_text() for block in page)


def render_html(page: Page) -> str:
    """Return the paragraphs and tables of `page` as escaped HTML."""
    return "".join(
        f"<p>{html.escape(block)}</p>" if isinstance(block, str) else block.to_html()
        for block in page
    )
