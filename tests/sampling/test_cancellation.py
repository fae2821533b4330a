"""The time limit and signals act within a sweep and during set-up, and corrupt nothing.

No test measures time. The tasks that must be cancelled would otherwise never end.
"""

import ctypes
import itertools
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gibbsmith as gs
from gibbsmith.algebra.expression import load
from gibbsmith.execution import signals, watchdog
from gibbsmith.execution.signals import Cancelled
from gibbsmith.execution.watchdog import Watchdog
from gibbsmith.native.jit import compile_kernels
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.native.memory import MemoryAllocator
from gibbsmith.native.stores import store_add
from gibbsmith.sampling import chain_pools, stopping
from gibbsmith.sampling.chain_pools import SweepBatch
from gibbsmith.sampling.compiled.sampler import CompiledSampler
from gibbsmith.sampling.compiled.update_schedule import CompiledUpdates
from gibbsmith.sampling.initialisation.initialiser import Initialiser

MODEL_TEXT = """model {
  for (i in 1:length(y)) { y[i] ~ dt(x[i], 1, 4); x[i] ~ dnorm(m, 1) }
  m ~ dnorm(0, 1)
  replicate ~ dnorm(m, 1)
}"""
KEYWORDS = {"seed": 1, "chains": 2, "target_ess": 100, "progress": False}
ENDLESS_COUNT = 10**15


def build_model(row_count=5):
    return gs.Model.from_bugs(MODEL_TEXT, {"y": np.linspace(-2, 2, row_count)})


def assert_draws_equal(fit, expected):
    assert (fit.burn_in, fit.record.status) == (expected.burn_in, expected.record.status)
    np.testing.assert_array_equal(fit.record.draws.main.values, expected.record.draws.main.values)


def loop_forever(*_):
    while True:
        time.sleep(0.001)


@pytest.fixture(scope="module")
def uninterrupted_fit():
    return build_model().sample(**KEYWORDS)


@pytest.fixture
def expire_time_limit(monkeypatch):
    """Return a function that advances the watchdog's clock past the default time limit."""
    offsets = []
    monkeypatch.setattr(watchdog, "perf_counter", lambda: time.perf_counter() + sum(offsets))
    return lambda: offsets.append(1000)


def replace_one_call(monkeypatch, owner, name, call_index, replacement):
    """Make call number `call_index` of the method `name` of `owner` run `replacement` instead."""
    original, calls = getattr(owner, name), itertools.count()
    monkeypatch.setattr(
        owner,
        name,
        lambda *arguments: (replacement if next(calls) == call_index else original)(*arguments),
    )


def make_endless_sweep(request_stop):
    """Return a `SweepBatch.run_chain` that calls `request_stop` and then stays in machine code."""

    def run_endless_sweep(batch, chain, out):
        request_stop()
        state, compiled = chain.state, chain.state.compiled
        compiled.sweep_loop.set_arguments(
            state.memory, state.schedule.slots, 1, ENDLESS_COUNT, False
        )
        kernels = [compiled.trace_recorder.kernel, *(x.kernel for x in state.schedule.updates)]
        compiled.sweep_kernel(state.memory, state.generator, None, kernels)

    return run_endless_sweep


@pytest.mark.parametrize("is_optimised", [False, True])
def test_watchdog_cancels_loop_within_kernel(is_optimised):
    builder = KernelBuilder(MemoryAllocator(np.zeros(1)))
    with builder.emit_loop(ENDLESS_COUNT):
        builder.emit_stores(store_add(load(0), 1))
    [kernel] = compile_kernels([builder]) if is_optimised else compile_kernels([], [builder])
    memory = builder.memory.create_vector()
    with Watchdog(np.inf, lambda: 0 if memory[0] else np.inf) as timer, pytest.raises(Cancelled):
        timer.run_cancellable_task(lambda: kernel(memory))
    assert 0 < memory[0] < ENDLESS_COUNT


@pytest.mark.parametrize("call_index", [0, 1, 3, 7])
@pytest.mark.parametrize("cores", [1, 2])
def test_time_limit_cancels_sweep_and_run_resumes_exactly(
    uninterrupted_fit, monkeypatch, expire_time_limit, tmp_path, call_index, cores
):
    monkeypatch.setattr(chain_pools, "_MIN_SECONDS_FOR_THREADS", -1)
    endless_sweep = make_endless_sweep(expire_time_limit)
    replace_one_call(monkeypatch, SweepBatch, "run_chain", call_index, endless_sweep)
    fit = build_model().sample(cores=cores, checkpoint=tmp_path / "fit.nc", **KEYWORDS)
    assert "time limit" in str(fit.verdict)
    assert_draws_equal(gs.load(tmp_path / "fit.nc").extend(), uninterrupted_fit)


def test_cancelled_batch_is_not_added_to_running_moments(monkeypatch, expire_time_limit):
    model = build_model(1500)
    keywords = KEYWORDS | {"burn_in": 0, "memory_gb": 0.01, "cores": 1}
    # Call 3 is the second chain of the second batch.
    replace_one_call(monkeypatch, SweepBatch, "run_chain", 3, make_endless_sweep(expire_time_limit))
    draws = model.sample(**keywords).record.draws
    assert draws.moments.counts.tolist() == [1, 1] == [draws.main.sweep_count] * 2


@pytest.mark.parametrize("uses_executor", [False, True])
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_repeated_signals_keep_checkpoint_resumable(
    uninterrupted_fit, monkeypatch, tmp_path, signal_number, uses_executor
):
    monkeypatch.setattr(signals, "_DEBOUNCE_SECONDS", -1)

    def send_signal():
        ctypes.pythonapi.PyErr_SetInterruptEx(int(signal_number))

    def save_after_signals(*arguments, save=gs.Fit.save):
        for _ in range(3):
            signal.raise_signal(signal_number)
        save(*arguments)

    def signal_twice():
        send_signal()
        threading.Timer(0.05, send_signal).start()

    endless_sweep = make_endless_sweep(signal_twice)
    with monkeypatch.context() as patch, ThreadPoolExecutor(1) as executor:
        replace_one_call(patch, SweepBatch, "run_chain", 7, endless_sweep)
        patch.setattr(gs.Fit, "save", save_after_signals)
        patch.setattr("gibbsmith.sampling.runner._CHECKPOINT_INTERVAL_RANGE", (np.inf, np.inf))
        fit = build_model().sample(
            checkpoint=tmp_path / "fit.nc", executor=executor if uses_executor else None, **KEYWORDS
        )
    assert fit.interrupted
    assert_draws_equal(gs.load(tmp_path / "fit.nc").extend(), uninterrupted_fit)


def test_time_limit_cancels_task_on_worker(uninterrupted_fit, monkeypatch, expire_time_limit):
    endless_sweep = make_endless_sweep(expire_time_limit)
    replace_one_call(monkeypatch, SweepBatch, "run_chain", 5, endless_sweep)
    with ThreadPoolExecutor(2) as executor:
        fit = build_model().sample(executor=executor, **KEYWORDS)
    assert fit.record.status == "time_limit"
    assert_draws_equal(fit.extend(), uninterrupted_fit)


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (CompiledUpdates, "_emit_updates"),
        (Initialiser, "generate_state"),
        (stopping, "apply_stopping_rule"),
    ],
)
def test_time_limit_cancels_setup_and_diagnostics(
    uninterrupted_fit, monkeypatch, expire_time_limit, tmp_path, owner, name
):
    replace_one_call(monkeypatch, owner, name, 0, lambda *_: loop_forever(expire_time_limit()))
    fit = build_model().sample(checkpoint=tmp_path / "fit.nc", **KEYWORDS)
    assert fit.record.status == "time_limit"
    assert fit.draws or "NOT CONVERGED: the time limit" in str(fit)
    assert_draws_equal(gs.load(tmp_path / "fit.nc").extend(), uninterrupted_fit)


def test_time_limit_cancels_graph_building(monkeypatch, expire_time_limit):
    model = build_model()
    model.release()
    replace_one_call(
        monkeypatch, gs.Model, "_build_graph", 0, lambda _: loop_forever(expire_time_limit())
    )
    with pytest.raises(gs.LimitError, match="time limit of 300 s expired"):
        model.sample(**KEYWORDS)


def test_cancelled_compilation_leaves_model_usable(monkeypatch):
    def run_with_joint_updates(model):
        chain = model.sampler().start_chain(np.random.SeedSequence(1), None)
        chain.state.enable_joint_updates()
        chain.run_sweeps(5)
        return chain.take_snapshot()

    def allocate_and_cancel(compiled, updates):
        compiled.plan.memory.allocate_constants(np.ones(10_000))
        raise Cancelled

    model = build_model()
    model.sampler()
    replace_one_call(monkeypatch, CompiledUpdates, "_emit_updates", 0, allocate_and_cancel)
    with pytest.raises(Cancelled):
        run_with_joint_updates(model)
    assert model.sampler().compiled.plan.memory.size < 10_000
    np.testing.assert_equal(run_with_joint_updates(model), run_with_joint_updates(build_model()))


def test_time_limit_cancels_hand_written_function(expire_time_limit):
    calls = itertools.count()

    def draw_or_block(state, rng):
        if next(calls) == 700:
            loop_forever(expire_time_limit())
        return rng.normal()

    fit = gs.gibbs({"x": draw_or_block}, **KEYWORDS)
    assert fit.record.status == "time_limit"
    assert_draws_equal(fit.extend(), gs.gibbs({"x": draw_or_block}, **KEYWORDS))


def test_time_limit_bounds_explicit_burn_in(simulated_clock):
    fit = build_model().sample(burn_in=ENDLESS_COUNT, time_limit=1, **KEYWORDS)
    assert (fit.record.status, fit.record.is_adapting, fit.draws) == ("time_limit", True, 0)


def test_cancellation_does_not_leak_lock():
    lock = threading.Lock()

    def wait_for_lock():
        with lock:
            pass
        loop_forever()

    lock.acquire()
    threading.Timer(0.2, lock.release).start()
    with Watchdog(0.05) as timer, pytest.raises(Cancelled):
        timer.run_cancellable_task(wait_for_lock)
    assert not lock.locked()


def test_run_with_cancelled_checks_is_not_converged(monkeypatch, expire_time_limit, tmp_path):
    def block(*_):
        loop_forever(expire_time_limit())

    monkeypatch.setattr(CompiledSampler, "find_exploration_problems", block)
    build_model().sample(checkpoint=tmp_path / "fit.nc", **KEYWORDS)
    fit = gs.load(tmp_path / "fit.nc")
    assert fit.draws
    assert not fit.converged


def test_burn_in_is_not_skipped_if_setup_uses_up_limit(uninterrupted_fit, monkeypatch):
    monkeypatch.setattr("gibbsmith.sampling.run_setup._MIN_SETUP_TIMEOUT_SECONDS", np.inf)
    fit = build_model().sample(time_limit=1e-9, **KEYWORDS)
    assert fit.record.status == "time_limit"
    assert_draws_equal(fit.extend(time_limit=300), uninterrupted_fit)
