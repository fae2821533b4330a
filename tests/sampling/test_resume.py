"""Killed, stopped and distributed runs give the same draws as an uninterrupted run."""

import multiprocessing
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import gibbsmith as gs
from gibbsmith.cli import main
from gibbsmith.sampling.draw_storage import DrawRecorder

EXAMPLES = Path(__file__).parents[2] / "examples"
FILES = EXAMPLES / "eight_schools.bug", EXAMPLES / "eight_schools.json"
KEYWORDS = {"seed": 3, "target_ess": 8000}
KILLED_STATUS = signal.SIGTERM if sys.platform == "win32" else -signal.SIGKILL  # psutil's kill()

# Writes a checkpoint before every batch, and signals itself at the given call of a function.
SIGNALLED_RUN_SCRIPT = """
import itertools, psutil, signal, sys
from gibbsmith.cli import main
from gibbsmith.posterior import storage
from gibbsmith.sampling import draw_storage, runner

runner._CHECKPOINT_INTERVAL_RANGE, runner._MAX_CHECKPOINT_TIME_FRACTION = (0, 0), 1e9
runner._MAX_BATCH_GROWTH = 8
function_name, call_index, signal_name = sys.argv[1:4]
owner = storage if function_name == "_write_group" else draw_storage.DrawRecorder
original, calls = getattr(owner, function_name), itertools.count()

def call_or_signal(*arguments):
    if next(calls) == int(call_index):
        if signal_name == "SIGKILL":
            psutil.Process().kill()
        signal.raise_signal(getattr(signal, signal_name))
    return original(*arguments)

setattr(owner, function_name, call_or_signal)
sys.exit(main(sys.argv[4:]))
"""


@pytest.fixture(scope="module")
def model():
    return gs.Model.from_file(*FILES)


@pytest.fixture(scope="module")
def uninterrupted_fit(model):
    return model.sample(**KEYWORDS)


def assert_fits_equal(fit, expected):
    assert (fit.burn_in, fit.thin, fit.converged) == (expected.burn_in, expected.thin, True)
    for name in expected:
        np.testing.assert_array_equal(fit[name], expected[name])


@pytest.mark.parametrize(
    ("function_name", "call_index", "signal_name", "status"),
    [
        ("commit_batch", 2, "SIGKILL", KILLED_STATUS),
        ("commit_batch", 7, "SIGKILL", KILLED_STATUS),
        ("_write_group", 16, "SIGKILL", KILLED_STATUS),
        ("commit_batch", 1, "SIGINT", 130),
        ("commit_batch", 6, "SIGTERM", 130),
    ],
)
def test_killed_run_resumes_with_identical_draws(
    uninterrupted_fit, tmp_path, function_name, call_index, signal_name, status
):
    path = tmp_path / "fit.nc"
    command = ["sample", FILES[0], "--data", FILES[1], "--seed=3", "--target-ess=8000"]
    process_arguments = [
        sys.executable,
        "-c",
        SIGNALLED_RUN_SCRIPT,
        function_name,
        str(call_index),
        signal_name,
        *command,
        "--out",
        path,
    ]
    process = subprocess.run(process_arguments, capture_output=True, text=True)
    assert process.returncode == status, process.stderr
    assert not gs.load(path).converged
    assert main(["resume", str(path)]) == 0
    assert_fits_equal(gs.load(path), uninterrupted_fit)
    assert list(tmp_path.iterdir()) == [path]


def test_timed_out_run_resumes_with_identical_draws(model, tmp_path, simulated_clock):
    keywords = KEYWORDS | {"burn_in": 500}
    model.sample(time_limit=0.05, checkpoint=tmp_path / "fit.nc", **keywords)
    stopped_fit = gs.load(tmp_path / "fit.nc")
    assert "time limit" in str(stopped_fit.verdict)
    assert_fits_equal(stopped_fit.extend(time_limit=300), model.sample(**keywords))


def test_running_moments_resume_from_checkpoint(tmp_path, simulated_clock):
    text = """model {
      for (i in 1:1500) { y[i] ~ dnorm(x[i], 1); x[i] ~ dnorm(m, 1) }
      m ~ dnorm(0, 1)
    }"""
    model = gs.Model.from_bugs(text, {"y": np.linspace(-2, 2, 1500)})
    keywords = {"seed": 1, "burn_in": 100, "memory_gb": 0.04}
    model.sample(time_limit=0.05, checkpoint=tmp_path / "fit.nc", **keywords)
    resumed = gs.load(tmp_path / "fit.nc").extend(time_limit=300)
    expected = model.sample(**keywords)
    assert expected.record.draws.large_variable_names == ("x",)
    assert_fits_equal(resumed, expected)
    assert resumed.summary().to_csv() == expected.summary().to_csv()


def test_format_1_file_loads_with_usable_model():
    fit = gs.load(Path(__file__).with_name("format_1.nc"))
    assert (fit.variables, fit["mu"].shape, fit.seed) == (("mu", "tau"), (2, 20), 1)
    assert fit.model.data["x"][0] == 1.2
    assert fit.model.sample(seed=1).converged


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("vector_width", np.array(3), r"saved with vector width 3, and this CPU has \d+"),
        ("platform", np.frombuffer(b"aix ppc64", np.uint8), "saved on aix ppc64, and this is"),
        ("memory", np.zeros(5), r"chain state has 5 values, expected \d+"),
    ],
)
def test_incompatible_snapshot_restarts_chains(model, key, value, message, capsys):
    fit = model.sample(draws=5, burn_in=0, chains=1, seed=1)
    fit.record.snapshots[0][key] = value
    extended_fit = fit.extend(5)
    assert re.search(message, capsys.readouterr().err)
    assert (extended_fit.draws, fit.burn_in) == (10, 0)
    assert extended_fit.burn_in >= 250
    for name in fit:
        np.testing.assert_array_equal(extended_fit[name][:, :5], fit[name])


def test_process_pool_matches_local_draws(model, uninterrupted_fit):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        assert_fits_equal(model.sample(executor=pool, **KEYWORDS), uninterrupted_fit)
        datasets = [{"effect": np.full(8, shift)} for shift in (0, 5)]
        remote = model.sample_many(datasets, executor=pool, seed=1)
    for fit, expected in zip(remote, model.sample_many(datasets, seed=1), strict=True):
        assert_fits_equal(fit, expected)


def test_dask_matches_local_draws_after_worker_failure(
    model, uninterrupted_fit, tmp_path, monkeypatch
):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    with (
        distributed.LocalCluster(dashboard_address="127.0.0.1:0", **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        path = str(tmp_path / "fit.nc")
        command = ["sample", str(FILES[0]), "--data", str(FILES[1]), "--seed=3", "--out", path]
        assert main([*command, "--target-ess=8000", "--scheduler", cluster.scheduler_address]) == 0
        assert_fits_equal(gs.load(path), uninterrupted_fit)

        worker_pids = list(client.run(os.getpid).values())[:1]
        commit_batch = DrawRecorder.commit_batch

        def commit_and_kill(recorder, batch):
            commit_batch(recorder, batch)
            if recorder.sweep_count > 100 and worker_pids:
                os.kill(worker_pids.pop(), signal.SIGKILL)

        monkeypatch.setattr(DrawRecorder, "commit_batch", commit_and_kill)
        assert_fits_equal(model.sample(executor=client, **KEYWORDS), uninterrupted_fit)
        assert not worker_pids
