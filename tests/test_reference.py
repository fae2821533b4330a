"""Check docs/reference.md against the public names, signatures, subcommands and flags."""

import inspect
import re
from annotationlib import Format
from pathlib import Path

import pytest

import gibbsmith as gs
from gibbsmith.cli import _build_command_group
from gibbsmith.custom_samplers import MetropolisFit
from gibbsmith.report.fit_plots import FitPlots
from gibbsmith.shrinkage.output.plots import ShrinkagePlots
from gibbsmith.shrinkage.result import ShrinkageResult

PAGE = (Path(__file__).parent.parent / "docs/reference.md").read_text(encoding="utf-8")
COMMANDS = _build_command_group([]).commands
SECTIONS = dict(section_text.split("\n", 1) for section_text in PAGE.split("\n## ")[1:])
OWNERS = {
    "Models": gs.Model,
    "Fits": gs.Fit,
    "Shrinkage": ShrinkageResult,
    "Hand-written samplers": gs,
}


def extract_code_names(text):
    return {name for code in re.findall("`([^`]+)`", text) for name in re.findall(r"\w+", code)}


def test_reference_lists_exactly_the_public_names():
    assert set(gs.__all__) - extract_code_names(PAGE) == set()
    assert set(re.findall(r"\bgs\.(\w+)", PAGE)) - set(gs.__all__) == set()


def get_table_rows(section):
    """Return the cells of each row of `section` whose first cell is code."""
    return [line.split(" | ") for line in re.findall(r"^\| (`.*) \|$", SECTIONS[section], re.M)]


def find_documented_members(section, receivers):
    """Return the members that a first cell of `section` attributes to one of `receivers`.

    A member written as `.name` belongs to the preceding receiver in the same cell.
    """
    members = set()
    for cells in get_table_rows(section):
        receiver = None
        for prefix, member in re.findall(r"`([\w.]*)\.(\w+)[(`]", cells[0]):
            receiver = prefix or receiver
            if receiver in receivers:
                members.add(member)
    return members


def get_public_members(owner):
    return {name for name in dir(owner) if not name.startswith("_")}


def find_internal_members(start, end):
    """Return the members that the note on internals lists between `start` and `end`."""
    note = " ".join(SECTIONS["Models"].split())
    return extract_code_names(note.partition(start)[2].partition(end)[0])


@pytest.mark.parametrize(
    ("owner", "section", "receivers", "internal_members"),
    [
        (gs.Model, "Models", ("model", "gs.Model"), find_internal_members("A model's", "a fit's")),
        (gs.Fit, "Fits", ("fit",), find_internal_members("a fit's", "may change")),
        (ShrinkageResult, "Shrinkage", ("result",), set()),
    ],
)
def test_members_appear_in_their_section(owner, section, receivers, internal_members):
    documented = find_documented_members(section, receivers)
    assert get_public_members(owner) - documented - internal_members == set()


@pytest.mark.parametrize(
    ("members", "section", "call"),
    [
        (get_public_members(FitPlots), "Fits", "`fit.plot`"),
        (get_public_members(ShrinkagePlots), "Shrinkage", "`result.plot`"),
        (
            get_public_members(MetropolisFit) - get_public_members(gs.Fit),
            "Hand-written samplers",
            "`gs.metropolis(",
        ),
    ],
)
def test_result_members_appear_in_their_row(members, section, call):
    [description] = [cells[1] for cells in get_table_rows(section) if cells[0].startswith(call)]
    assert members
    assert members - extract_code_names(description) == set()


def format_parameter(parameter):
    if parameter.kind is parameter.VAR_KEYWORD:
        return "..."
    if parameter.default is parameter.empty:
        return parameter.name
    return f"{parameter.name}={parameter.default!r}".replace("'", '"').removesuffix(".0")


@pytest.mark.parametrize("section", OWNERS)
def test_documented_signatures_match_code(section):
    first_cells = "".join(cells[0] for cells in get_table_rows(section))
    calls = re.findall(r"`[\w.]*\.(\w+)\(([^`]*)\)`", first_cells)
    assert calls
    for name, arguments in calls:
        function = getattr(OWNERS[section], name, None) or getattr(gs, name)
        signature = inspect.signature(function, annotation_format=Format.STRING)
        actual = [format_parameter(parameter) for parameter in signature.parameters.values()]
        stated = [text for text in arguments.split(", ") if text not in ("", "*")]
        assert stated == [text for text in actual if text != "self"], name


@pytest.mark.parametrize("name", COMMANDS)
def test_subcommand_flags_match_reference_row(name):
    [row] = re.findall(rf"^\| `gibbsmith {name}\b.*", PAGE, re.MULTILINE)
    flags = {
        flag
        for parameter in COMMANDS[name].params
        for flag in (*parameter.opts, *parameter.secondary_opts)
    }
    assert set(re.findall(r"--[\w-]+", row)) == {flag for flag in flags if flag.startswith("--")}
