"""The content of a fit's HTML report."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from gibbsmith.errors import GibbsmithError
from gibbsmith.posterior.run_state import ModelSource, RunState, SamplingSettings
from gibbsmith.posterior.screening import MAX_R_HAT
from gibbsmith.posterior.summary import Summary
from gibbsmith.report import element_selection
from gibbsmith.report.fit_plots import FitPlots
from gibbsmith.report.html_page import (
    CodeBlock,
    DefinitionListBlock,
    FigureBlock,
    Report,
    ReportBlock,
    TableBlock,
)
from gibbsmith.report.provenance import (
    format_python_call,
    format_shell_command,
    format_software_versions,
    hash_arrays,
)

_MAX_TABLE_ROWS = 1000
_MAX_FOREST_PLOTS = 4
_MAX_PRINTED_INIT_VALUES = 200  # per chain
_PLACEHOLDER_FILE_NAMES = ("model",)


def build_fit_report(
    run_state: RunState, level: float, source: ModelSource | None, explain: Callable[[], object]
) -> Report:
    """Return the report of `run_state`, with intervals of probability `level`.

    `source` is None for a hand-written sampler. Otherwise, `explain()` is called for the model's
    full conditionals.
    """
    # Small variables first, so that a long array does not hide them.
    variables = sorted(
        run_state.draws.layout.monitored_variables.values(), key=lambda variable: variable.size
    )
    summary = Summary(run_state, [variable.name for variable in variables], level)
    file_name = (
        None
        if source is None or source.file in _PLACEHOLDER_FILE_NAMES
        else os.path.basename(source.file)
    )
    headline, reasons = _format_verdict(run_state)
    key_statistics = {
        "chains": f"{run_state.settings.chains:,}",
        "draws per chain": f"{run_state.draws.main.row_count:,}",
        "sweeps of burn-in": f"{run_state.burn_in:,}",
        "quantities": f"{len(summary):,}",
        "to compile and sample": f"{sum(run_state.timings.values()):,.2f} s",
    }
    has_draws = bool(len(summary) and run_state.draws.coarsest_buffer.row_count)
    sections = {
        "Estimates": _build_estimates_section(run_state, summary) if len(summary) else [],
        "The posterior": list(_build_posterior_section(run_state, summary.level))
        if has_draws
        else [],
        "The chains": list(_build_chains_section(run_state, has_draws)),
        "The model": [
            CodeBlock("BUGS text", source.text.strip()),
            build_conditionals_block(explain),
        ]
        if source
        else [],
        "Repeating the run": list(_build_reproduction_section(run_state, source, file_name)),
    }
    title = f"Posterior of {file_name}" if file_name else "Posterior report"
    return Report(title, run_state.verdict.converged, headline, reasons, key_statistics, sections)


def build_conditionals_block(explain: Callable[[], object]) -> ReportBlock:
    """Return a block with the text of `explain()`, or with the reason why it failed."""
    try:
        return CodeBlock("Full conditionals, and how each is sampled", str(explain()).strip())
    except GibbsmithError as error:
        return f"The conditionals are not shown: {error}"


def _format_verdict(run_state: RunState) -> tuple[str, list[str]]:
    verdict = run_state.verdict
    status_line, *problems = (" ".join(item.split()) for item in str(verdict).split("\n- "))
    if not verdict.converged:
        return "The run has not converged. Do not rely on these estimates.", [
            status_line,
            *problems,
        ]
    agreement = "The chains agree" if run_state.settings.chains > 1 else "The chain's halves agree"
    return "The run converged.", [
        f"{agreement} (R-hat at most {MAX_R_HAT}), and the bulk and tail effective sample "
        f"sizes are at least {verdict.target_ess:,.0f}. This assesses the sampling only, not "
        "whether the model fits the data."
    ]


def _build_estimates_section(run_state: RunState, summary: Summary) -> list[ReportBlock]:
    header, *rows = summary.format_cells(_MAX_TABLE_ROWS)

    def is_failing_row(row: list[str]) -> bool:
        ess_bulk, ess_tail, r_hat = (
            float(cell) if cell.strip("-") else np.nan for cell in row[-3:]
        )
        return bool(r_hat > MAX_R_HAT or np.fmin(ess_bulk, ess_tail) < run_state.verdict.target_ess)

    failing_rows = (
        []
        if summary.converged
        else [index for index, row in enumerate(rows) if is_failing_row(row)]
    )
    note = "Values are rounded to the first digit of their Monte Carlo standard error (mcse)."
    note += " Rows in bold fail the convergence criteria." * bool(failing_rows)
    table = TableBlock(["variable", *header[1:]], rows, highlighted_rows=failing_rows)
    return [f"{summary.format_caption()} {note}", table, *summary.get_notes()]


def _build_posterior_section(run_state: RunState, level: float) -> Iterator[ReportBlock]:
    plots = FitPlots(run_state)
    yield FigureBlock(
        "Densities",
        "Where each quantity probably lies. The chains' thin lines should follow the thick one.",
        partial(plots.density, level=level),
    )
    arrays = [
        selection
        for selection in element_selection.resolve_names(run_state, None)
        if len(selection.offsets) > 1
    ]
    for variable, _ in arrays[:_MAX_FOREST_PLOTS]:
        yield FigureBlock(
            f"The elements of {variable.name}",
            "Posterior medians and intervals, on one scale.",
            partial(plots.forest, variable.name, level=level),
        )
    if len(element_selection.select_elements(run_state, None, 2)[0]) > 1:
        yield FigureBlock(
            "Pairs",
            "A narrow ridge or a funnel shows parameters that the data cannot identify separately.",
            plots.pairs,
        )


def _build_chains_section(run_state: RunState, has_draws: bool) -> Iterator[ReportBlock]:
    plots = FitPlots(run_state)
    if has_draws or (run_state.burn_in_trace.row_count and not run_state.draws.main.row_count):
        yield FigureBlock(
            "Traces",
            "After the shaded burn-in, which is thinned here and is not used in any estimate, the "
            "chains should overlap in one horizontal band.",
            plots.trace,
        )
    if has_draws and run_state.settings.chains > 1:
        yield FigureBlock(
            "Ranks",
            "Each chain's fraction of the low, middle and high draws. Bars far from the dashed "
            "line mean that the chains disagree.",
            plots.ranks,
        )
    if has_draws:
        yield FigureBlock(
            "Autocorrelation",
            "The sooner it falls into the grey band, the larger the effective sample size.",
            plots.autocorrelation,
        )


def _build_reproduction_section(
    run_state: RunState, source: ModelSource | None, file_name: str | None
) -> Iterator[ReportBlock]:
    keywords = {
        key: list(value) if isinstance(value, tuple) else value
        for key, value in run_state.settings._asdict().items()
        if key == "seed" or value != SamplingSettings._field_defaults[key]
    }
    inits = [
        {key: np.ma.masked_invalid(values).tolist() for key, values in chain_inits.items()}
        for chain_inits in run_state.inits
        if sum(np.size(values) for values in chain_inits.values()) <= _MAX_PRINTED_INIT_VALUES
    ]
    if source is None:
        yield "The sampler is hand-written. Run the same functions from the same starting values."
        yield CodeBlock(
            "Keywords", ", ".join(f"{key}={value!r}" for key, value in keywords.items())
        )
    else:
        yield "The same data, seed and version give the same draws on the same kind of machine."
        yield CodeBlock(
            "In Python",
            _format_python_script(keywords, file_name, bool(source.data), run_state, inits),
        )
        if file_name:
            arguments = ["sample", file_name, *["--data", "DATA"] * bool(source.data)]
            for chain in range(len(run_state.inits)):
                arguments += ["--inits", f"INITS{chain + 1}"]
            yield CodeBlock("In a shell", format_shell_command(arguments, keywords))
    was_adjusted = (
        run_state.discarded_sweep_count
        or run_state.draws.main.sweep_stride != run_state.settings.thin
    )
    if run_state.status in ("running", "interrupted", "time_limit"):
        yield "This run stopped early, so a repeat will not stop at the same draw."
    elif run_state.settings.draws and was_adjusted:
        draw_count = run_state.settings.draws
        yield f"This run began with draws unset, and was then extended to {draw_count:,} draws."
    details = {"Seed": str(run_state.settings.seed), "Sampled by": f"gibbsmith {run_state.version}"}
    if source and source.data:
        shapes = (f"{key}{list(values.shape) or ''}" for key, values in source.data.items())
        details["Data"] = ", ".join(shapes)
        details["Data fingerprint"] = hash_arrays(source.data[key] for key in sorted(source.data))
    times = (f"{key.replace('_', '-')} {value:,.2f} s" for key, value in run_state.timings.items())
    yield DefinitionListBlock(
        details
        | {"Time": ", ".join(times), "Reported by": format_software_versions("NumPy", "llvmlite")}
    )


def _format_python_script(
    keywords: dict[str, Any],
    file_name: str | None,
    has_data: bool,
    run_state: RunState,
    inits: list[Any],
) -> str:
    lines, data = ["import gibbsmith as gs", ""], ["data=data"] * has_data
    constructor = "model = gs.Model.from_file" if file_name else "model = gs.Model.from_bugs"
    lines.append(
        format_python_call(constructor, [repr(file_name) if file_name else "text", *data], {})
    )
    if run_state.inits and len(inits) == len(run_state.inits):
        lines.append(f"inits = {inits!r}")
    lines.append(
        format_python_call("fit = model.sample", ["inits=inits"] * bool(run_state.inits), keywords)
    )
    return "\n".join(lines)
