"""The blocks of a report, and their rendering as one self-contained HTML page."""

import base64
import io
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from gibbsmith.errors import GibbsmithError
from gibbsmith.files.atomic_write import check_writable, write_atomically
from gibbsmith.files.reading import FilePath
from gibbsmith.version import __version__

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_HTML_SUFFIXES = (".html", ".htm", "")
_GENERATOR_SIGNATURE = b'<meta name="generator" content="gibbsmith'

# Text stays text in the SVG, so that the browser's fonts can render names in any script.
_MATPLOTLIB_STYLE = {
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "svg.fonttype": "none",
    "svg.hashsalt": "gibbsmith",
    "text.color": "#1f2933",
}
_PIXELS_PER_INCH, _RASTER_DPI = 96, 150


class TableBlock(NamedTuple):
    """A table of strings whose first `label_column_count` columns are left-aligned."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    label_column_count: int = 1
    highlighted_rows: Sequence[int] = ()


class DefinitionListBlock(NamedTuple):
    """Terms and their descriptions."""

    items: Mapping[str, str]


class CodeBlock(NamedTuple):
    """Preformatted text under a title."""

    title: str
    text: str


class FigureBlock(NamedTuple):
    """A figure, which `plot_function(ax=figure)` draws on an empty Matplotlib figure."""

    title: str
    caption: str
    plot_function: Callable[..., object]


type ReportBlock = str | TableBlock | DefinitionListBlock | CodeBlock | FigureBlock


class Report(NamedTuple):
    """A report: a verdict (`headline` and `reasons`), statistics and titled lists of blocks."""

    title: str
    is_reliable: bool
    headline: str
    reasons: Sequence[str]
    key_statistics: Mapping[str, str]
    sections: Mapping[str, Sequence[ReportBlock]]


def validate_report_path(path: FilePath) -> None:
    """Raise if `path` may not be written, or has a non-HTML extension."""
    check_writable(path)
    name = os.fspath(path)
    if os.path.splitext(name)[1].lower() not in _HTML_SUFFIXES:
        raise GibbsmithError(
            f"A report is HTML, but {name} has a different extension.", hint="Use .html."
        )


def is_report(path: str) -> bool:
    """Return whether `path` is a report that gibbsmith wrote."""
    with open(path, "rb") as file:
        return _GENERATOR_SIGNATURE in file.read(1000)


def write_report(path: FilePath, build_report: Callable[[], Report]) -> None:
    """Validate `path`, then call `build_report` and write the page atomically."""
    import jinja2

    validate_report_path(path)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("gibbsmith.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "kind": lambda block: type(block).__name__,
        "image": _build_image_attributes,
    }
    page = templates.get_template("page.html").render(report=build_report(), version=__version__)
    with write_atomically(path) as temporary_path, open(temporary_path, "wb") as file:
        file.write(page.encode("utf-8", "backslashreplace"))


def _build_image_attributes(figure_block: FigureBlock) -> dict[str, Any]:
    """Return the attributes of an <img>, in which an SVG cannot run scripts or fetch URLs."""
    from matplotlib import style
    from matplotlib.figure import Figure

    with style.context(["default", _MATPLOTLIB_STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure_block.plot_function(ax=(figure := Figure()))
        encoded = base64.b64encode(_render_svg(figure)).decode()
    width, height = (round(_PIXELS_PER_INCH * inches) for inches in figure.get_size_inches())
    return {"src": f"data:image/svg+xml;base64,{encoded}", "width": width, "height": height}


def _render_svg(figure: Figure) -> bytes:
    # Laid out once here, or saving would first draw the whole figure just to lay it out.
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", dpi=_RASTER_DPI, metadata={"Date": None})
    return buffer.getvalue()
