"""Fixtures for the tests of the runner."""

import pytest

from gibbsmith.execution import watchdog
from gibbsmith.sampling import run_setup, runner
from gibbsmith.sampling.draw_storage import DrawRecorder

SECONDS_PER_SWEEP = 0.001


@pytest.fixture
def simulated_clock(monkeypatch):
    """Replace the time limit's clock by one that advances `SECONDS_PER_SWEEP` per sweep."""
    sweep_count = 0
    commit_batch = DrawRecorder.commit_batch

    def commit_and_count_sweeps(recorder, batch):
        nonlocal sweep_count
        commit_batch(recorder, batch)
        sweep_count += batch.total_sweeps

    monkeypatch.setattr(DrawRecorder, "commit_batch", commit_and_count_sweeps)
    for module in (run_setup, runner, watchdog):
        monkeypatch.setattr(module, "perf_counter", lambda: sweep_count * SECONDS_PER_SWEEP)
