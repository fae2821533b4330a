"""The document model of an explanation, and its rendering as plain text or LaTeX."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gibbsmith.algebra.expression import Expr
from gibbsmith.algebra.printing import LatexPrinter, TextPrinter

_LABEL_WIDTH = 13  # characters: the longest label and two spaces


class Verbatim(NamedTuple):
    """BUGS source text, rendered as code."""

    text: str


class MathSymbol(NamedTuple):
    """A mathematical symbol, with its plain `text` and `latex` forms."""

    text: str
    latex: str


type InlineContent = Sequence[str | Expr | Verbatim | MathSymbol]


class ExplanationSection(NamedTuple):
    """A `heading`, and `lines` that are pairs of a label and its content."""

    heading: InlineContent
    lines: list[tuple[str, InlineContent]]


class Explanation:
    """The full conditionals of a model, and the updates that sample them.

    `str()` gives plain text and `latex()` gives LaTeX. A notebook typesets it automatically.
    """

    def __init__(self, sections: list[ExplanationSection]) -> None:
        self._sections = sections

    def __str__(self) -> str:
        def render_section(section: ExplanationSection) -> Iterator[str]:
            yield _render_inline_content(section.heading, TextPrinter())
            for label, content in section.lines:
                yield f"  {label:{_LABEL_WIDTH}}{_render_inline_content(content, TextPrinter())}"

        return "\n\n".join("\n".join(render_section(x)) for x in self._sections)

    __repr__ = __str__

    def latex(self) -> str:
        """Return LaTeX with one display per variable. It requires the amsmath package."""
        return "\n\n".join(f"\\[\n{x}\n\\]" for x in self._render_latex_displays())

    def _repr_latex_(self) -> str:
        return "\n\n".join(f"$$\n{x}\n$$" for x in self._render_latex_displays())

    def _render_latex_displays(self) -> Iterator[str]:
        printer = LatexPrinter()
        for heading, lines in self._sections:
            rows = [f"& {_render_inline_content(heading, printer)}"]
            rows += [
                rf"{printer.format_text(x)} \quad & {_render_inline_content(content, printer)}"
                for x, content in lines
            ]
            yield "\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}"


def _render_inline_content(content: InlineContent, printer: TextPrinter) -> str:
    def render_item(item: str | Expr | Verbatim | MathSymbol) -> str:
        if isinstance(item, MathSymbol):
            return item.latex if isinstance(printer, LatexPrinter) else item.text
        if isinstance(item, Verbatim):
            return printer.format_code(item.text)
        return printer.format_text(item) if isinstance(item, str) else printer.format_formula(item)

    return (" " if isinstance(printer, LatexPrinter) else "").join(map(render_item, content))
