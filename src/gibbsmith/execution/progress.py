"""A progress bar and notes, on standard error."""

import sys
from contextlib import suppress
from time import perf_counter

_INITIAL_DELAY_SECONDS = 0.3  # shorter runs show no bar and never import Rich
_REDRAW_INTERVAL_SECONDS = 0.1
_BAR_WIDTH = 20  # characters


def print_note(text: str) -> None:
    """Print `text` on standard error, and ignore a write error, which must not end a run."""
    _write_standard_error(f"{text}\n")


def _write_standard_error(text: str) -> None:
    with suppress(OSError):  # a full disk, a closed terminal, or a pipe whose reader has exited
        print(text, end="", file=sys.stderr, flush=True)


class ProgressBar:
    """A one-line progress bar, shown if `enabled` and the output is a terminal or a notebook.

    Rich renders the line, and a carriage return redraws it. Rich's live display is not used,
    because it requires ipywidgets in a notebook and leaves the cursor hidden if a run is killed.
    """

    def __init__(self, enabled: bool) -> None:
        self._is_enabled = (
            enabled
            and sys.stderr is not None
            and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        )
        self._start_time = perf_counter()
        self._next_redraw_time = self._start_time + _INITIAL_DELAY_SECONDS
        self._line_width = 0

    def show_progress(self, label: str, completed: int, total: int | None) -> None:
        """Show `label` and `completed` steps out of `total`, which is None if unknown."""
        if not self._is_enabled or (now := perf_counter()) < self._next_redraw_time:
            return
        self._next_redraw_time = now + _REDRAW_INTERVAL_SECONDS
        self._draw_line(_render_line(label, completed, total, now - self._start_time))

    def clear_line(self) -> None:
        """Erase the bar, if it is shown."""
        if self._line_width:
            self._draw_line("")
            _write_standard_error("\r")

    def _draw_line(self, line: str) -> None:
        _write_standard_error(f"\r{line:<{self._line_width}}")
        self._line_width = len(line)


def _render_line(label: str, completed: int, total: int | None, elapsed_seconds: float) -> str:
    """Return the bar as unstyled text that fits the terminal's width and encoding."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress

    console = Console(stderr=True, color_system=None, force_jupyter=False)
    columns: list[str | BarColumn] = [label, f"{completed:,}"]
    if total:
        columns = [label, BarColumn(_BAR_WIDTH), f"{completed:,}/{total:,}"]
    progress = Progress(*columns, f"{elapsed_seconds:.0f} s", console=console)
    progress.add_task(label, completed=completed, total=total)
    [segments, *_] = console.render_lines(progress.get_renderable(), pad=False)
    return "".join(segment.text for segment in segments)
