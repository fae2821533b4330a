"""A signal, a timeout or a failed stream keeps the results, and gives the documented status."""

import errno
import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import pytest

import gibbsmith as gs
from gibbsmith.cli import main
from gibbsmith.execution import signals
from gibbsmith.sampling import run_setup, runner

SAMPLE = "sample model.bug --chains 2 --seed 1"
SHORT_SAMPLE = f"{SAMPLE} --draws 20 --burn-in 5"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    Path("model.bug").write_text("model { for (i in 1:2) { m[i] ~ dnorm(0, 1) } }")


def interrupt_before(monkeypatch, owner, method_name, signal_count=1):
    """Make each call of `owner`'s method first raise SIGINT `signal_count` times."""
    method = getattr(owner, method_name)

    def interrupt_and_call(*arguments, **keywords):
        for _ in range(signal_count):
            signal.raise_signal(signal.SIGINT)
        return method(*arguments, **keywords)

    monkeypatch.setattr(owner, method_name, interrupt_and_call)


def load_recovery_copy(error_text):
    return gs.load(re.search(r"recovery copy .* in (.*)\.", error_text)[1])


@pytest.mark.parametrize("method_name", ["summary", "write_draws"])
def test_signal_after_the_run_keeps_summary_and_exports(monkeypatch, capsys, method_name):
    interrupt_before(monkeypatch, gs.Fit, method_name)
    assert main(f"{SHORT_SAMPLE} --draws-out draws.csv --coda coda".split()) == 130
    assert "m[2]" in capsys.readouterr().out
    assert len(Path("draws.csv").read_text().splitlines()) == 41
    assert Path("coda/CODAchain2.txt").exists()


@pytest.mark.parametrize(
    ("method_name", "option"), [("write_draws", "--draws-out a.csv"), ("report", "--report a.html")]
)
def test_cancelled_output_leaves_a_recovery_copy(monkeypatch, capsys, method_name, option):
    monkeypatch.setattr(signals, "_DEBOUNCE_SECONDS", -1)
    interrupt_before(monkeypatch, gs.Fit, method_name, signal_count=2)
    assert main(f"{SHORT_SAMPLE} {option}".split()) == 130
    assert load_recovery_copy(capsys.readouterr().err).draws == 20


def test_repeated_signals_keep_summary_and_exports_of_resume(monkeypatch, capsys):
    main(f"{SHORT_SAMPLE} --out fit.nc".split())
    capsys.readouterr()
    interrupt_before(monkeypatch, runner.Runner, "_run_sampling")
    interrupt_before(monkeypatch, gs.Fit, "summary", signal_count=3)
    assert main(["resume", "fit.nc", "--draws", "500", "--draws-out", "draws.csv"]) == 130
    assert "m[2]" in capsys.readouterr().out
    assert len(Path("draws.csv").read_text().splitlines()) == 41


def test_signal_during_setup_exits_with_130(monkeypatch):
    interrupt_before(monkeypatch, run_setup, "_create_run_state")
    assert main(f"{SHORT_SAMPLE} --out fit.nc".split()) == 130
    assert os.listdir() == ["model.bug"]


def test_setup_timeout_exits_with_3_and_can_be_resumed(monkeypatch, capsys):
    def time_out_in_sampler_setup(task, settings, start_time):
        return None if task.__name__ == "prepare_run" else task()

    Path("draws.csv").write_text("earlier export")
    with monkeypatch.context() as patch:
        patch.setattr(run_setup, "_run_setup_task", time_out_in_sampler_setup)
        assert main(f"{SAMPLE} --monitor m[1] --out fit.nc --draws-out draws.csv".split()) == 3
    error_text = capsys.readouterr().err
    assert "Error" not in error_text
    assert "resume fit.nc --time-limit" in error_text
    assert Path("draws.csv").read_text() == "earlier export"
    fit = gs.load("fit.nc")
    assert "NOT CONVERGED" in repr(fit)
    with pytest.raises(gs.GibbsmithError, match="time limit"):
        fit["m"]
    assert main(["resume", "fit.nc", "--time-limit", "60", "--draws-out", "draws.csv"]) == 0
    assert Path("draws.csv").read_text().startswith("chain,draw,m[1]\n")


def test_closed_pipe_on_standard_error_keeps_outputs_and_status():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    arguments = f"{SHORT_SAMPLE} --out fit.nc --draws-out draws.csv --format csv".split()
    with open(write_descriptor, "wb") as pipe:
        process = subprocess.run(
            [sys.executable, "-m", "gibbsmith", *arguments], stdout=subprocess.PIPE, stderr=pipe
        )
    assert process.returncode == 3
    assert b"m[2]" in process.stdout
    assert sorted(os.listdir()) == ["draws.csv", "fit.nc", "model.bug"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_continuous_signals_keep_export_and_status():
    arguments = f"{SAMPLE} --draws 100000 --draws-out draws.csv".split()
    script = """
import os, signal, sys, threading, time
import gibbsmith as gs
from gibbsmith.cli import main
from gibbsmith.execution import signals

def send_signals():
    while True:
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(0.002)

def write_draws(fit, path, original=gs.Fit.write_draws):
    threading.Thread(target=send_signals, daemon=True).start()
    original(fit, path)

signals._DEBOUNCE_SECONDS, gs.Fit.write_draws = float("inf"), write_draws
sys.exit(main())
"""
    process = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True)
    assert process.returncode == 130
    assert len(Path("draws.csv").read_text().splitlines()) == 200_001


def test_full_standard_output_is_named_and_keeps_fit(monkeypatch, capsys):
    def raise_disk_full(text):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(sys.stdout, "write", raise_disk_full)
        assert main(SHORT_SAMPLE.split()) == 2
    error_text = capsys.readouterr().err
    assert "No space left on device: '<stdout>'" in error_text
    assert load_recovery_copy(error_text).draws == 20


def test_burn_in_checkpoint_has_no_empty_variables_and_resumes_exactly(monkeypatch):
    model = gs.Model.from_file("model.bug")
    settings = {"draws": 20, "burn_in": 5, "seed": 1, "progress": False}
    with monkeypatch.context() as patch:
        interrupt_before(patch, runner.Runner, "_run_burn_in")
        assert model.sample(checkpoint="fit.nc", **settings).draws == 0
    with h5py.File("fit.nc") as file:  # writing them takes time quadratic in their number
        assert "m" not in file["posterior"]
    resumed_fit = gs.load("fit.nc").extend(progress=False)
    assert resumed_fit["m"].tolist() == model.sample(**settings)["m"].tolist()
