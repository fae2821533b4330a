"""No output replaces an input, another output or another fit, and a failed step loses nothing."""

import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import gibbsmith as gs
from gibbsmith.cli import main
from gibbsmith.files.overwrite_policy import reserve_output

TABLE_TEXT = "y\n1\n5\n3\n"
SAMPLE = "sample model.bug --data table.csv --draws 20 --burn-in 5 --chains 2"
SETTINGS = {"draws": 20, "burn_in": 5, "chains": 2, "progress": False}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    Path("table.csv").write_text(TABLE_TEXT)
    Path("model.bug").write_text("model { m ~ dexp(1); for (i in 1:3) { y[i] ~ dpois(m) } }")


@pytest.fixture
def model():
    return gs.Model.from_file("model.bug", "table.csv")


def load_seeds():
    return {path.name: gs.load(path).seed for path in Path().glob("*.nc")}


@pytest.mark.parametrize(
    "command",
    [
        "shrink table.csv --count y --out ~/table.csv",
        "shrink table.csv --count y --out link.csv",
        "sample model.bug --data ~/table.csv --draws-out table.csv",
        "sample model.bug --data coda/CODAchain1.txt --coda ~/coda",
    ],
)
def test_command_does_not_overwrite_input(command, capsys):
    os.mkdir("coda")
    for name in ("link.csv", "coda/CODAchain1.txt"):
        os.link("table.csv", name)
    assert main(command.split()) == 2
    assert "is an input file" in capsys.readouterr().err
    assert Path("table.csv").read_text() == TABLE_TEXT


@pytest.mark.parametrize("is_piped", [False, True])
def test_command_does_not_overwrite_standard_input(is_piped):
    arguments = ["shrink", "-", "--count", "y", "--out", "table.csv"]
    command = [sys.executable, "-m", "gibbsmith", *arguments]
    with open("table.csv", "rb") as file:
        source = {"input": file.read()} if is_piped else {"stdin": file}
        assert subprocess.run(command, capture_output=True, **source).returncode == 2
    assert Path("table.csv").read_text() == TABLE_TEXT


def test_two_outputs_cannot_share_a_file(capsys):
    Path("draws.csv").touch()
    os.link("draws.csv", "page.html")
    assert main(f"{SAMPLE} --draws-out draws.csv --report page.html".split()) == 2
    assert "are the same file" in capsys.readouterr().err


def test_library_does_not_overwrite_input(model):
    fit, result = model.sample(**SETTINGS), gs.shrink("table.csv", count="y")
    for write in (
        fit.save,
        fit.write_draws,
        result.save,
        lambda path: model.sample(checkpoint=path),
        lambda path: fit.extend(5, checkpoint=path),
    ):
        with pytest.raises(gs.GibbsmithError, match="is an input file"):
            write("~/table.csv")
    assert Path("table.csv").read_text() == TABLE_TEXT


def test_own_export_can_be_read_and_rewritten(model):
    for seed in (1, 2):
        model.sample(seed=seed, **SETTINGS).write_draws("draws.csv")
        assert len(gs.shrink("draws.csv", estimate="m").units) == 40


def test_fits_and_other_files_do_not_replace_each_other(model):
    fit = model.sample(checkpoint="fit.csv", **SETTINGS)
    with pytest.raises(gs.GibbsmithError, match="is a saved fit"):
        fit.write_draws("fit.csv")
    Path("notes.txt").write_text("notes")
    with pytest.raises(gs.GibbsmithError, match="is not a saved fit"):
        fit.save("notes.txt")


def test_only_a_continuation_deletes_a_saved_fit():
    for seed in (1, 2):
        main(f"{SAMPLE} --seed {seed} --out fit.nc".split())
    main(["resume", "fit.nc", "--draws", "5"])
    assert load_seeds() == {"fit.previous.nc": 1, "fit.nc": 2}
    main(["resume", "fit.previous.nc", "--draws", "5", "--out", "fit.nc"])
    assert load_seeds() == {"fit.previous.nc": 1, "fit.previous2.nc": 2, "fit.nc": 1}


def test_shorter_fit_does_not_delete_its_extension(model):
    fit = model.sample(checkpoint="fit.nc", **SETTINGS)
    fit.extend(5, checkpoint="fit.nc")
    fit.save("fit.nc")
    assert (gs.load("fit.nc").draws, gs.load("fit.previous.nc").draws) == (20, 25)


@pytest.mark.parametrize("command", [f"{SAMPLE} --out ~/fit.nc", "resume fit.nc --draws 5"])
def test_path_of_live_run_is_refused(model, command, capsys):
    model.sample(seed=1, checkpoint="fit.nc", **SETTINGS)
    with reserve_output("fit.nc", is_fit=True), ThreadPoolExecutor(1) as executor:
        assert executor.submit(main, command.split()).result() == 2
    assert "another run" in capsys.readouterr().err
    assert sorted(os.listdir()) == ["fit.nc", "model.bug", "table.csv"]


def test_fit_without_chain_states_keeps_resumable_checkpoint(model):
    fit = model.sample(checkpoint="fit.nc", **SETTINGS)
    fit.record.snapshots = []
    fit.extend(checkpoint="fit.nc")
    assert gs.load("fit.nc").extend(5).draws == 25


def test_failed_export_keeps_summary_other_outputs_and_fit(monkeypatch, capsys):
    def raise_memory_error(*arguments):
        raise MemoryError

    monkeypatch.setattr(gs.Fit, "write_draws", raise_memory_error)
    assert main(f"{SAMPLE} --draws-out draws.csv --coda coda".split()) == 1
    out, err = capsys.readouterr()
    assert "mean" in out
    assert Path("coda/CODAchain2.txt").exists()
    assert gs.load(re.search(r"recovery copy .* in (.*)\.", err)[1]).draws == 20


def test_failed_table_output_is_printed(monkeypatch, capsys):
    def raise_disk_full(*arguments):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    assert main(["shrink", "table.csv", "--count", "y", "--out", "units.csv"]) == 2
    assert "mean" in capsys.readouterr().out


def test_unencodable_label_is_saved_and_exported():
    model = gs.Model.from_bugs("model { for (i in 1:2) { t[i] ~ dnorm(0, 1) } }")
    model.labels["t"] = (["a\udcff", "b"],)
    fit = model.sample(checkpoint="fit.nc", **SETTINGS)
    assert gs.load("fit.nc").element_names("t") == ["t[a\udcff]", "t[b]"]
    fit.write_coda("coda")
    assert fit.to_polars().columns[2] == "t[a\\udcff]"
