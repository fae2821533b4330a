"""Rendering of tables of strings as aligned text and as HTML."""

from collections.abc import Sequence


def render_text_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], label_column_count: int = 1
) -> str:
    """Return `header` and `rows` as aligned text, with the cells unescaped.

    The first `label_column_count` columns are left-aligned, and the others right-aligned.
    """
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if index < label_column_count else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(cells, widths, strict=True))
        ).rstrip()
        for cells in lines
    )


def render_html_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], label_column_count: int = 1
) -> str:
    """Return `header` and `rows` as an HTML table, with the cells escaped.

    The first `label_column_count` columns are left-aligned header cells.
    """
    from html import escape

    def render_row(cells: Sequence[str], tag: str) -> str:
        elements = (
            f'<th style="text-align:left">{escape(cell)}</th>'
            if index < label_column_count
            else f"<{tag}>{escape(cell)}</{tag}>"
            for index, cell in enumerate(cells)
        )
        return f"<tr>{''.join(elements)}</tr>"

    body = "".join(render_row(row, "td") for row in rows)
    return f"<table><thead>{render_row(header, 'th')}</thead><tbody>{body}</tbody></table>"
