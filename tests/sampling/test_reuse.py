"""Caches shared between fits do not affect draws or retain large arrays."""

import gc
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gibbsmith as gs
from gibbsmith.algebra.expression import load, make_column
from gibbsmith.native.host.garbage_collection import pause_garbage_collection

MODEL = """model {
  for (i in 1:6) { y[i] ~ dpois(rate[i] * x[i]); rate[i] ~ dgamma(shape, b) }
  b ~ dunif(0, top)
}"""
BASE_DATA = {"y": [3, 1, 4, 1, 5, 9], "x": [1, 2, 3, 1, 2, 3], "shape": 2, "top": 9}
CHANGES = [
    {},
    {"y": [2, 7, 1, 8, 2, 8]},
    {"y": [0] * 6},
    {"y": [3, 1, np.nan, 1, 5, 9]},
    {"x": [1] * 6},
    {"x": [1, 2, 3, 1, 2, 0], "y": [3, 1, 4, 1, 5, 0]},
    {"shape": 1},
    {"top": 0.5},
]
OPTIONS = dict(draws=20, burn_in=20, chains=1, seed=1, progress=False)
SUBPROCESS_SCRIPT = """
import pickle, sys
models, options = pickle.load(sys.stdin.buffer)
pickle.dump([model.sample(**options)["rate"] for model in models], sys.stdout.buffer)
"""


def test_draws_do_not_depend_on_fit_order():
    models = [gs.Model.from_bugs(MODEL, BASE_DATA | change) for change in CHANGES]
    reversed_output = subprocess.check_output(
        [sys.executable, "-c", SUBPROCESS_SCRIPT], input=pickle.dumps((models[::-1], OPTIONS))
    )
    for model, expected in zip(models, pickle.loads(reversed_output)[::-1], strict=True):
        np.testing.assert_array_equal(model.sample(**OPTIONS)["rate"], expected)


def test_similar_datasets_share_kernels_but_not_values():
    first, second = (gs.Model.from_bugs(MODEL, BASE_DATA | change) for change in CHANGES[:2])
    schedules = (model.sampler().compiled.base_schedule for model in (first, second))
    for first_update, second_update in zip(*(x.updates for x in schedules), strict=True):
        assert first_update.kernel.function is second_update.kernel.function
    assert (first.sample(**OPTIONS)["rate"] != second.sample(**OPTIONS)["rate"]).all()


def test_large_column_is_freed_with_last_reference():
    data = make_column(np.arange(10_000.0))
    reference, expression = weakref.ref(data), (2 * data + load(3)) ** 2
    del data, expression
    assert reference() is None


def test_released_model_is_freed_without_garbage_collection():
    model = gs.Model.from_bugs(MODEL, BASE_DATA)
    with pause_garbage_collection():
        fit = model.sample(**OPTIONS)
        reference = weakref.ref(model.graph.address_space)
        fit.model.release()
        assert reference() is None


def test_concurrent_compilation_preserves_draws():
    model = gs.Model.from_bugs(MODEL, BASE_DATA)
    with ThreadPoolExecutor(4) as pool:
        concurrent_fits = model.sample_many(2 * CHANGES, executor=pool, **OPTIONS)
    for fit, serial_fit in zip(
        concurrent_fits, model.sample_many(2 * CHANGES, **OPTIONS), strict=True
    ):
        np.testing.assert_array_equal(fit["rate"], serial_fit["rate"])


@pytest.mark.parametrize("is_enabled", [True, False])
def test_compilation_restores_garbage_collector_state(is_enabled):
    try:
        (gc.enable if is_enabled else gc.disable)()
        gs.Model.from_bugs(MODEL, BASE_DATA).sampler()
        with pytest.raises(gs.DataError):
            gs.Model.from_bugs(MODEL, BASE_DATA | {"y": [-1] * 6})
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()


@pytest.mark.parametrize(("limit", "note_count"), [({}, 0), ({"time_limit": 5}, 1)])
def test_study_reports_ignored_time_limit_at_most_once(limit, note_count, capsys):
    model = gs.Model.from_bugs("model { m ~ dnorm(0, 1); y ~ dnorm(m, 1) }", {"y": 1})
    model.calibrate(10, draws=100, seed=1, **limit)
    assert capsys.readouterr().err.count("no time limit") == note_count
