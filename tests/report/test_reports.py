"""HTML reports: content, escaping, reproducibility and output paths."""

import base64
import os
import re
import shlex
import shutil
import signal
import subprocess
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pytest

import gibbsmith as gs
from gibbsmith.cli import main

MARKUP = ["<script>", "</td><img src=x onerror=f()>", "{{ 7 * 7 }} & $x^$", "東京"]
MODEL = "# </pre><script>f()</script>\nmodel { y ~ dnorm(m, 1)\n m ~ dnorm(0, 1) }"
CHROMIUM_FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-sync
    --disable-background-networking --disable-component-update"""


class ParsedPage(HTMLParser):
    """The tags, links, text by tag and code blocks of an HTML page."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text, self.code = [], [], {}, []
        self.feed(html.read_text(encoding="utf-8") if isinstance(html, Path) else html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]
        self.code += [""] * (tag == "pre")

    def handle_data(self, data):
        if self.tags and data.strip():
            self.text.setdefault(self.tags[-1], []).append(data)
        if self.tags[-1:] == ["span"]:
            self.code[-1] += data

    def extract_svg_text(self):
        images = (link.removeprefix("data:image/svg+xml;base64,") for link in self.links)
        roots = (ElementTree.fromstring(base64.b64decode(x)) for x in images if x[0] != "#")
        return {text for root in roots for text in root.itertext()}


@pytest.fixture
def sample_arguments(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.bug").write_text(MODEL)
    Path("DATA").write_text('{"y": 1.23456}')
    return ["sample", "m.bug", "--data", "DATA", "--seed", "7"]


@pytest.fixture(scope="module")
def table():
    return {"<b>id": MARKUP, "<i>hits": [1, 5, 9, 4], "n": [10, 12, 30, 8]}


@pytest.fixture(scope="module")
def shrinkage_result(table):
    return gs.shrink(table, id="<b>id", successes="<i>hits", trials="n", level=0.9)


@pytest.fixture(scope="module")
def shrinkage_report_path(shrinkage_result, tmp_path_factory):
    shrinkage_result.report(path := tmp_path_factory.mktemp("report") / "units.html")
    return path


def assert_names_are_escaped(page):
    assert not {"script", "b", "i"} & set(page.tags)
    assert page.tags.count("img") == 5
    assert all(link.startswith(("#", "data:image/svg+xml;")) for link in page.links)
    assert set(MARKUP) <= set(page.text["td"])
    assert set(MARKUP) <= page.extract_svg_text()


def test_report_is_self_contained_and_escapes_names(shrinkage_report_path):
    assert_names_are_escaped(ParsedPage(shrinkage_report_path))


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_browser_renders_markup_in_names_as_text(shrinkage_report_path, tmp_path):
    command = ["chromium", *CHROMIUM_FLAGS.split(), *["--no-sandbox"] * (os.geteuid() == 0)]
    command += [f"--user-data-dir={tmp_path}", "--dump-dom", shrinkage_report_path.as_uri()]
    process = subprocess.run(
        command, capture_output=True, encoding="utf-8", timeout=120, check=True
    )
    page = ParsedPage(process.stdout)
    assert_names_are_escaped(page)
    assert page.text["h1"] == ["Shrunk estimates of <i>hits by <b>id"]


def test_shrinkage_report_code_reproduces_result(table, shrinkage_result, shrinkage_report_path):
    model, conditionals, python, _ = ParsedPage(shrinkage_report_path).code
    assert model.strip() == shrinkage_result.bugs()[0].strip() and "theta[i]" in conditionals
    exec(python, namespace := {"table": table})
    assert namespace["result"].to_polars().equals(shrinkage_result.to_polars())


def test_report_headline_states_poor_fit(tmp_path):
    values = np.append(np.random.default_rng(1).normal(size=60), 40)
    gs.shrink({"y": values}, estimate="y", prior="conjugate").report(tmp_path / "r.html")
    assert ParsedPage(tmp_path / "r.html").text["h2"][0].startswith("The model may not suit")


def test_report_command_needs_only_saved_fit(sample_arguments, capsys):
    assert main([*sample_arguments, "--chains", "2", "--out", "fit.nc"]) == 0
    Path("m.bug").rename("away")
    assert main(["report", "fit.nc", "--level", "0.8"]) == 0
    assert capsys.readouterr().out.endswith("fit.html\n")
    page = ParsedPage(Path("fit.html"))
    assert page.text["h2"] == [
        "The run converged.",
        *("Estimates", "The posterior", "The chains", "The model", "Repeating the run"),
    ]
    assert "script" not in page.tags and "10%" in page.text["th"]
    model, conditionals, python, shell = page.code
    assert model.strip() == MODEL and "Normal" in conditionals

    Path("away").rename("m.bug")
    exec(python, namespace := {"data": "DATA"})
    assert main([*shlex.split(shell)[1:], "--out", "again.nc"]) == 0
    for repeated_fit in (namespace["fit"], gs.load("again.nc")):
        np.testing.assert_array_equal(repeated_fit["m"], gs.load("fit.nc")["m"])


def test_sample_and_resume_report_non_convergence(sample_arguments):
    assert main([*sample_arguments, "--draws", "20", "--out", "fit.nc", "--report", "r.html"]) == 3
    assert ParsedPage(Path("r.html")).text["h2"][0].startswith("The run has not converged")
    assert '<tr class="marked"><td class="name">m</td>' in Path("r.html").read_text()
    assert main(["resume", "fit.nc", "--draws", "1980", "--report", "r.html"]) == 0
    assert "2,000" in ParsedPage(Path("r.html")).text["dd"]


def test_shrink_command_reports_groups(tmp_path):
    (tmp_path / "t.csv").write_text("g,c\n" + "".join(f"{'ab'[i % 2]},{i}\n" for i in range(8)))
    flags = ["--count", "c", "--by", "g", "--fixed", "mean=3.0"]
    page = tmp_path / "r.html"
    assert main(["shrink", str(tmp_path / "t.csv"), *flags, "--report", str(page)]) == 0
    assert {"Group a", "Group b"} < set(ParsedPage(page).text["p"])
    assert shlex.split(ParsedPage(page).code[-1]) == ["gibbsmith", "shrink", "TABLE", *flags]


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("no/such.html", "no (folder|directory)"),
        (".", "is a (folder|directory)"),
        ("r.pdf", "HTML"),
        ("in", "overwritten"),
    ],
)
@pytest.mark.parametrize("command", ["sample", "resume", "report", "shrink"])
def test_invalid_report_path_fails_before_input_is_read(
    sample_arguments, capsys, command, path, message
):
    Path("in").write_bytes(b"\x89HDF\r\n\x1a\n, but not a model, a fit or a table")
    assert main([command, "in", "--report", path]) == 2
    assert re.search(message, capsys.readouterr().err)
    assert sorted(os.listdir()) == ["DATA", "in", "m.bug"]


def test_default_report_path_preserves_unrelated_file(sample_arguments, capsys):
    main([*sample_arguments, "--draws", "5", "--out", "fit.nc"])
    Path("fit.html").write_text("my own page")
    assert main(["report", "fit.nc"]) == 2
    assert "--out" in capsys.readouterr().err and Path("fit.html").read_text() == "my own page"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("draws", [1, 60])
def test_report_handles_invalid_draws_and_preserves_matplotlib_state(tmp_path, draws):
    conditionals = {
        "stuck": lambda state, rng: 1.5,
        "overflows": lambda state, rng: rng.choice([np.inf, 1e300, rng.normal()]),
        "infinite": lambda state, rng: np.inf,
    }
    fit = gs.gibbs(conditionals, draws=draws, burn_in=0, chains=2, seed=1, progress=False)
    with plt.rc_context({"text.usetex": True}):
        fit.report(tmp_path / "r.html")
        assert plt.rcParams["text.usetex"] and not plt.get_fignums()
    page = ParsedPage(tmp_path / "r.html")
    assert "not converged" in page.text["h2"][0] and "The model" not in page.text["h2"]
    assert {"always 1.5", "no finite draws"} < page.extract_svg_text()


def test_report_shows_trace_of_interrupted_burn_in(tmp_path):
    def increment_counter(state, rng):
        if state.t == 300:
            signal.raise_signal(signal.SIGINT)
        return state.t + 1

    fit = gs.gibbs(
        {"t": increment_counter}, inits={"t": 0.0}, burn_in=5000, chains=1, progress=False
    )
    assert fit.interrupted and not fit.draws
    fit.report(tmp_path / "r.html")
    assert "burn-in" in ParsedPage(tmp_path / "r.html").extract_svg_text()
    with pytest.raises(gs.GibbsmithError, match="no draws yet"):
        fit.plot.density()
