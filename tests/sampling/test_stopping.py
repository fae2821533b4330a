"""The runner and its stopping rule, on chains whose behaviour is known."""

import os
import re
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gibbsmith as gs
from gibbsmith import thresholds
from gibbsmith.execution import progress
from gibbsmith.sampling import chain_pools


def make_autoregressive_runner(correlation, start=0.0):
    innovation_sd = (1 - correlation**2) ** 0.5
    conditionals = {"x": lambda state, rng: correlation * state["x"] + innovation_sd * rng.normal()}
    return lambda **keywords: gs.gibbs(
        conditionals, **{"inits": {"x": start}, "seed": 1, **keywords}
    )


def get_problem_causes(fit):
    return {problem.element: problem.cause for problem in fit.verdict.problems}


@pytest.fixture
def early_abort(monkeypatch):
    monkeypatch.setattr(thresholds, "MIN_SWEEPS_BEFORE_ABORT", 3000)


def test_default_run_reaches_target_ess():
    fit = make_autoregressive_runner(0.9)()
    row = fit.summary()["x"]
    assert fit.converged
    assert min(row["ess_bulk"], row["ess_tail"]) >= 1000
    assert row["r_hat"] <= 1.01
    assert abs(row["mean"]) < 4 * row["mcse"]
    assert fit.draws * fit.thin < 3 * 250 * 19  # no more than three times what the target needs
    assert set(fit.timings) == {"compile", "burn_in", "sampling"}


def test_slow_chain_is_thinned_to_bounded_size():
    fit = make_autoregressive_runner(0.98)()
    assert fit.converged
    assert fit.thin > 1
    assert fit.draws <= 4000


def test_burn_in_covers_and_traces_drift():
    fit = make_autoregressive_runner(0.97, start=1e9)(target_ess=100)
    assert fit.burn_in > 700
    assert abs(fit["x"]).max() < 6
    sweeps, values = fit.burn_in_trace("x")
    assert sweeps[-1] == fit.burn_in
    assert values[:, 0] == pytest.approx(1e9 * 0.97 ** sweeps[0])


@pytest.mark.parametrize("sweeps", [2004, 2300, 3100])
def test_late_transient_is_moved_to_burn_in(sweeps):
    conditionals = {
        "wait": lambda state, rng: max(state["wait"] - 1, 0),
        "x": lambda state, rng: rng.normal(50.0 * (state["wait"] > 0)),
    }
    fit = gs.gibbs(conditionals, inits=[{"wait": wait} for wait in (0, 0, 0, sweeps)], seed=1)
    assert fit.converged
    assert fit["x"].max() < 6
    assert fit.burn_in >= sweeps


def test_multimodal_run_aborts_and_names_variable(early_abort):
    conditionals = {
        "x": lambda state, rng: rng.normal(10 * np.sign(state["x"])),
        "size": lambda state, rng: abs(state["x"]),
    }
    inits = [{"x": start} for start in (1.0, -1.0, 1.0, 1.0)]
    fit = gs.gibbs(conditionals, inits=inits, monitor="size", seed=1)
    assert fit.variables == ("size",)
    assert get_problem_causes(fit) == {"x": "modes"}
    assert "NOT CONVERGED" in str(fit.summary())


def test_convergence_check_distinguishes_stuck_from_constant(early_abort):
    conditionals = {"x": lambda state, rng: rng.normal()}
    assert gs.gibbs(conditionals | {"k": lambda state, rng: 3}, seed=1).converged
    fit = gs.gibbs(conditionals | {"y": lambda state, rng: state["y"]}, inits={"y": 0.5}, seed=1)
    assert get_problem_causes(fit) == {"y": "stuck"}


def test_nan_draws_fail_convergence(early_abort):
    fit = gs.gibbs({"x": lambda state, rng: rng.normal() if rng.random() < 0.9 else np.nan}, seed=1)
    assert get_problem_causes(fit) == {"x": "invalid"}


def test_time_limit_stops_nonstationary_run(simulated_clock):
    conditionals = {"x": lambda state, rng: state["x"] + rng.normal()}
    fit = gs.gibbs(conditionals, inits={"x": 0.0}, time_limit=1, seed=1)
    assert not fit.converged
    assert "time limit" in str(fit.verdict)
    assert fit.draws >= 10


def test_fixed_length_run_keeps_lengths_and_defers_verdict():
    full_fit = make_autoregressive_runner(0.5)(draws=1000, burn_in=0)
    thinned_fit = make_autoregressive_runner(0.5)(draws=99, burn_in=307, thin=7, time_limit=1e-9)
    np.testing.assert_array_equal(thinned_fit["x"], full_fit["x"][:, 313::7])
    assert thinned_fit.record.cached_verdict is None
    assert get_problem_causes(thinned_fit) == {"x": "short"}
    assert np.shares_memory(thinned_fit["x"], thinned_fit.record.draws.main.buffer)


def test_verdict_distinguishes_slow_mixing_from_short_run():
    assert get_problem_causes(make_autoregressive_runner(0.93)(draws=2000)) == {"x": "slow"}
    assert get_problem_causes(make_autoregressive_runner(0.0)(draws=100, thin=50)) == {"x": "short"}


@pytest.mark.parametrize("draws", [1, 3, 4, 5])
def test_very_short_fit_prints_verdict(draws):
    assert "NOT CONVERGED" in str(make_autoregressive_runner(0.5)(draws=draws, chains=1, burn_in=0))


def test_seed_fixes_draws_across_threads_and_executors(monkeypatch):
    run_sampler = make_autoregressive_runner(0.95)
    first_fit = run_sampler(seed=None, target_ess=100)
    monkeypatch.setattr(chain_pools.ThreadChainPool, "batch_seconds", 0.003)
    with ThreadPoolExecutor(2) as pool:
        for options in ({"cores": 3}, {"executor": pool}):
            np.testing.assert_array_equal(
                run_sampler(seed=first_fit.seed, target_ess=100, **options)["x"], first_fit["x"]
            )
    assert len(np.unique(first_fit["x"][:, 0])) == 4


def test_single_core_run_calls_functions_on_calling_thread():
    thread_ids = set()

    def draw_and_record_thread(state, rng):
        thread_ids.add(threading.get_ident())
        return rng.normal()

    assert gs.gibbs({"x": draw_and_record_thread}, seed=1).converged
    assert thread_ids == {threading.get_ident()}


def test_extend_matches_longer_run_and_preserves_original():
    run_sampler = make_autoregressive_runner(0.5)
    short_fit = run_sampler(draws=50, burn_in=10, thin=3)
    for _ in range(2):
        np.testing.assert_array_equal(
            short_fit.extend(30)["x"], run_sampler(draws=80, burn_in=10, thin=3)["x"]
        )
    assert short_fit.draws == 50


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("call_index", [100, 9000])
def test_interrupted_run_keeps_draws_and_resumes(signal_number, call_index):
    calls = iter(range(10**9))

    def draw_and_signal(state, rng):
        if next(calls) == call_index:
            os.kill(os.getpid(), signal_number)
        return 0.9 * state["x"] + rng.normal()

    handler = signal.getsignal(signal_number)
    interrupted_fit = gs.gibbs({"x": draw_and_signal}, inits={"x": 0.0}, seed=1)
    assert signal.getsignal(signal_number) is handler
    assert interrupted_fit.interrupted
    assert "interrupted" in str(interrupted_fit)
    assert not interrupted_fit.converged
    uninterrupted_fit = gs.gibbs({"x": draw_and_signal}, inits={"x": 0.0}, seed=1)
    np.testing.assert_array_equal(interrupted_fit.extend()["x"], uninterrupted_fit["x"])


def test_progress_bar_appears_only_on_terminal(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr(progress, "perf_counter", lambda: 0.0)
    monkeypatch.setattr(progress, "_INITIAL_DELAY_SECONDS", 0)
    make_autoregressive_runner(0.5)(draws=10)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    make_autoregressive_runner(0.5)(draws=10)
    output = capsys.readouterr().err
    assert re.search(r"\rBurn-in .{20} 1/250 0 s", output)
    assert output.endswith(" \r")
    assert "\n" not in output


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"draws": 0}, "draws must be an integer"),
        ({"draws": 2.5}, "draws must be an integer"),
        ({"draws": 10**12}, "GB of memory"),
        ({"burn_in": -1}, "burn_in"),
        ({"thin": "2"}, "thin"),
        ({"chains": 10**6}, "limit"),
        ({"cores": 0}, "cores"),
        ({"seed": -1}, "seed"),
        ({"scan": "any"}, "scan"),
        ({"target_ess": np.nan}, "target_ess"),
        ({"time_limit": 0}, "time_limit"),
        ({"monitor": []}, "monitor"),
        ({"monitor": "y"}, "no variable y"),
        ({"inits": [{"x": 0}] * 2}, "2 sets of inits for 4 chains"),
        ({"burnin": 5}, "Did you mean burn_in"),
        ({"executor": 4}, "executor must be"),
        ({"checkpoint": "no/such/directory/fit.nc"}, "no (folder|directory)|does not exist"),
    ],
)
def test_invalid_keyword_raises_error(keywords, message):
    with pytest.raises(gs.GibbsmithError, match=message):
        make_autoregressive_runner(0.5)(**keywords)


def test_executor_failure_preserves_completed_draws(capsys):
    class FailingExecutor(ThreadPoolExecutor):
        task_count = 0

        def submit(self, task):
            self.task_count += 1
            if self.task_count > 28:
                raise RuntimeError("the pool is broken")
            return super().submit(task)

    run_sampler = make_autoregressive_runner(0.9)
    with FailingExecutor(1) as pool:
        interrupted_fit = run_sampler(executor=pool)
        with pytest.raises(gs.GibbsmithError, match="the pool is broken"):
            run_sampler(executor=pool)
    assert interrupted_fit.interrupted
    assert "the pool is broken" in capsys.readouterr().err
    np.testing.assert_array_equal(interrupted_fit.extend()["x"], run_sampler()["x"])
