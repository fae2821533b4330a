"""The `gibbsmith` command-line interface: argument parsing, output and exit statuses."""

import io
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module

import click

from gibbsmith.errors import GibbsmithError
from gibbsmith.execution.progress import print_note
from gibbsmith.execution.signals import Cancelled
from gibbsmith.version import __version__

EXIT_INTERNAL_ERROR, EXIT_BAD_INPUT, EXIT_NOT_CONVERGED, EXIT_INTERRUPTED = 1, 2, 3, 130

# The module of `cli` that defines each subcommand, as `run_<name>_command`. A subcommand raises
# `SystemExit` for a non-zero exit status, and defers slow imports until it runs.
_COMMAND_MODULES: dict[str, str] = {
    "sample": "model_commands",
    "explain": "model_commands",
    "summary": "fit_commands",
    "resume": "fit_commands",
    "report": "report_command",
    "shrink": "shrink_command",
    "risk": "risk_command",
}
_CONTEXT_SETTINGS = {
    "help_option_names": ["-h", "--help"],
    "max_content_width": 100,
    "show_default": True,
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command with `arguments` (by default, `sys.argv`) and return its exit status."""
    if arguments is not None:
        return _run_command(list(arguments))
    exit_status = _run_command(sys.argv[1:])
    if exit_status == EXIT_INTERRUPTED:  # another signal during shutdown would replace the status
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, signal.SIG_IGN)
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:  # the interpreter would retry at shutdown, and then exit with status 120
            with suppress(OSError):
                stream.close()
            exit_status = exit_status or (EXIT_BAD_INPUT if stream is sys.stdout else 0)
    return exit_status


def _run_command(arguments: list[str]) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
            if not stream.isatty():  # on Windows, the default is a legacy code page and CRLF
                stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
    try:
        with _treat_sigterm_as_interrupt():
            _build_command_group(arguments).main(
                arguments or ["--help"], prog_name="gibbsmith", standalone_mode=False
            )
    except SystemExit as exit_request:
        return int(exit_request.code or 0)
    except KeyboardInterrupt, Cancelled, click.Abort:
        return EXIT_INTERRUPTED
    except click.ClickException as error:
        error.show()
        return EXIT_BAD_INPUT
    except Exception as error:
        return report_error(error)
    return 0


def report_error(error: Exception) -> int:
    """Print `error` to standard error, and return the corresponding exit status."""
    if isinstance(error, GibbsmithError | OSError):
        print_note(f"Error: {error}")
        return EXIT_BAD_INPUT
    if isinstance(error, MemoryError):
        print_note("Error: the machine ran out of memory.")
    else:
        print_note(f"Internal error in gibbsmith {__version__}: {error!r}. Please report it.")
    return EXIT_INTERNAL_ERROR


@contextmanager
def _treat_sigterm_as_interrupt() -> Iterator[None]:
    with ExitStack() as cleanup:
        if threading.current_thread() is threading.main_thread():
            previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
            cleanup.callback(signal.signal, signal.SIGTERM, previous_handler or signal.SIG_DFL)
        yield


def _build_command_group(arguments: Sequence[str]) -> click.Group:
    """Return the command group with only the requested subcommand, or all for the help text."""

    @click.group(context_settings=_CONTEXT_SETTINGS)
    @click.version_option(__version__, message="gibbsmith %(version)s", help="Show the version.")
    def run_application() -> None:
        """Hierarchical Bayes by Gibbs sampling.

        Exit status: 0 done, 2 bad input, 3 not converged, 130 interrupted.
        """

    for name in [name for name in arguments[:1] if name in _COMMAND_MODULES] or _COMMAND_MODULES:
        run_application.add_command(
            getattr(import_module(f"gibbsmith.cli.{_COMMAND_MODULES[name]}"), f"run_{name}_command")
        )
    return run_application
