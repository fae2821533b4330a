"""The tables in docs/language.md agree with the implementation."""

import re
from pathlib import Path

from gibbsmith.distributions import DISTRIBUTIONS
from gibbsmith.frontends.bugs.lexer import MAX_NESTING_DEPTH
from gibbsmith.frontends.bugs.parser import MAX_CHAINED_TERMS, MAX_SOURCE_LENGTH
from gibbsmith.functions import FUNCTIONS
from gibbsmith.graph.lowering.address_space import MAX_NODES
from gibbsmith.syntax.printer import PRECEDENCE

PAGE = (Path(__file__).parents[2] / "docs" / "language.md").read_text(encoding="utf-8")


def parse_table_rows(heading):
    section = PAGE.partition(f"## {heading}\n")[2].partition("\n## ")[0]
    lines = (line for line in section.splitlines() if line.startswith("| "))
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


def extract_code_spans(cell):
    return re.findall("`(.+?)`", cell)


def test_reference_lists_every_distribution_with_parameters():
    documented = {
        name: (parameters, truncates == "yes")
        for names, parameters, _, truncates in parse_table_rows("Distributions")
        for name in extract_code_spans(names)
    }
    assert documented == {
        name: (", ".join(x.parameters), x.can_truncate) for name, x in DISTRIBUTIONS.items()
    }


def test_reference_lists_every_function():
    documented = {
        name for _, names in parse_table_rows("Functions") for name in extract_code_spans(names)
    }
    assert documented == set(FUNCTIONS) - set(PRECEDENCE)


def test_documented_limits_match_constants():
    documented = [
        int(limit.split()[0].replace(",", "")) for _, limit in parse_table_rows("Limits")[1:]
    ]
    assert documented == [MAX_SOURCE_LENGTH, MAX_NESTING_DEPTH, MAX_CHAINED_TERMS, MAX_NODES]
