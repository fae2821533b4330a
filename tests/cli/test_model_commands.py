"""The subcommands `sample`, `explain`, `summary` and `resume`."""

import csv
import io
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gibbsmith as gs
from gibbsmith.cli import main

EXAMPLES = Path(__file__).parents[2] / "examples"
NORMAL = ["normal.bug", "--data", "normal.json"]


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    for name in ("normal.bug", "normal.json"):
        shutil.copy(EXAMPLES / name, tmp_path)
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: (main(list(map(str, arguments))), *capsys.readouterr())


def test_sample_json_matches_exact_posterior(run_command):
    status, out, err = run_command("sample", *NORMAL, "--seed", 1, "--format", "json")
    result = json.loads(out)
    assert (status, err, result["converged"], result["chains"]) == (0, "", True, 4)
    for name, expected in (("mu", 0.824111), ("tau", 1.387077)):
        assert abs(result["summary"][name]["mean"] - expected) < 4 * result["summary"][name]["mcse"]


def test_flags_match_python_keywords(run_command):
    Path("inits.json").write_text('{"mu": 5, "tau": 2}')
    flags = "--draws 40 --burn-in 3 --thin 2 --chains 2 --cores 1 --monitor mu,deviance --seed 7"
    flags += " --scan random --inits inits.json --level 0.8 --format csv"
    status, out, err = run_command("sample", *NORMAL, *flags.split())
    fit = gs.Model.from_file("normal.bug", "normal.json").sample(
        draws=40, burn_in=3, thin=2, chains=2, monitor=["mu", "deviance"], seed=7, scan="random",
        inits={"mu": 5, "tau": 2},
    )  # fmt: skip
    assert out == fit.summary(level=0.8).to_csv()
    assert {row["variable"] for row in csv.DictReader(io.StringIO(out))} == {"mu", "deviance"}
    assert status == 3
    assert "NOT CONVERGED" in err


def test_repeated_data_flags_merge_files(run_command):
    Path("n.R").write_text("n <- 8")
    Path("x.json").write_text(json.dumps({"x": json.loads(Path("normal.json").read_text())["x"]}))
    merged = run_command("sample", "normal.bug", "--data", "n.R", "--data", "x.json", "--seed", 1)
    assert merged == run_command("sample", *NORMAL, "--seed", 1)


def test_summary_and_resume_need_only_saved_fit(run_command):
    longer_output = run_command("sample", *NORMAL, "--seed", 1, "--draws", 1500, "--burn-in", 100)
    initial_output = run_command(
        "sample", *NORMAL, "--seed", 1, "--draws", 1000, "--burn-in", 100, "--out", "f.nc"
    )
    Path("normal.bug").unlink()
    Path("normal.json").unlink()
    assert (
        run_command("summary", "f.nc", "--coda", "coda", "--draws-out", "draws.csv")
        == initial_output
    )
    assert len(Path("draws.csv").read_text().splitlines()) == 4001
    assert np.loadtxt("coda/CODAchain4.txt").shape == (2000, 2)
    assert run_command("resume", "f.nc") == initial_output
    assert run_command("resume", "f.nc", "--draws", 500, "--no-progress") == longer_output
    assert run_command("summary", "f.nc") == longer_output


def test_explain_prints_text_or_latex(run_command):
    explanation = gs.Model.from_file("normal.bug", "normal.json").explain()
    assert run_command("explain", *NORMAL) == (0, f"{explanation}\n", "")
    assert run_command("explain", *NORMAL, "--latex") == (0, f"{explanation.latex()}\n", "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sample", "norml.bug"], "Did you mean normal.bug"),
        (["sample", "normal.bug"], "line 3"),
        (["sample", *NORMAL, "--monitor", "sigma"], "sigma"),
        (["sample", *NORMAL, "--draws", "many"], "--draws"),
        (["sample", *NORMAL, "--draws", 10**12], "GB of memory"),
        (["sample", *NORMAL, "--level", 95], "between 0 and 1"),
        (["sample", *NORMAL, "--burn-in", 10**12, "--out", "no/fit.nc"], "no (folder|directory)"),
        (["sample", *NORMAL, "--burn-in", 10**12, "--draws-out", "draws.xls"], r"\.parquet"),
        (["sample", *NORMAL, "--burn-in", 10**12, "--coda", "normal.bug"], "Cannot write"),
        (["sample", *NORMAL, "--out", "normal.json"], "NetCDF"),
        (["summary", "normal.json"], "not a saved fit"),
        (["resume", "fit.nc"], "no file called fit.nc"),
        (["smaple"], "No such command"),
    ],
)
def test_invalid_input_prints_error_and_exits_with_status_2(run_command, arguments, message):
    status, out, err = run_command(*arguments)
    assert (status, out) == (2, "")
    assert re.search(message, err)
    assert "Traceback" not in err


def test_help_lists_subcommands(run_command):
    status, out, _ = run_command()
    assert status == 0
    assert all(name in out for name in ("sample", "explain", "summary", "resume"))
    assert run_command("--version") == (0, f"gibbsmith {gs.__version__}\n", "")


def test_sample_command_avoids_slow_imports(run_command):
    script = f"""
import sys
from gibbsmith.cli import main
assert main(["sample", *{NORMAL}]) == 0
slow_modules = ["scipy", "polars", "rich", "matplotlib", "h5py", "concurrent.futures"]
sys.exit(" ".join(name for name in slow_modules if name in sys.modules) or 0)
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")


def test_piped_csv_is_utf8_under_a_legacy_code_page(tmp_path):
    with gs.Model(coords={"city": ["Zürich", "Łódź"]}) as model:
        gs.Normal("rate", mean=0, sd=1, dims="city")
    fit = model.sample(draws=20, seed=1, progress=False)
    fit.save(tmp_path / "fit.nc")
    command = [sys.executable, "-m", "gibbsmith", "summary", tmp_path / "fit.nc", "--format=csv"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    output = subprocess.run(command, capture_output=True, env=environment).stdout.decode()
    assert "Łódź" in output
    assert output == fit.summary().to_csv()


def test_json_data_does_not_import_polars():
    script = "import sys, gibbsmith; gibbsmith.Model.from_file(*sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", script, EXAMPLES / "normal.bug", EXAMPLES / "normal.json"]
    modules = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert "numpy" in modules
    assert "polars" not in modules
