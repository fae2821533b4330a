"""Results do not depend on the number of BLAS threads, and the user's number is restored."""

import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import gibbsmith as gs
from gibbsmith.native.host.blas import limit_blas_threads

MODEL_DIRECTORY = Path(__file__).parents[2] / "benchmarks/peers/models/poisson_glmm"
TIMEOUT_SECONDS = 60

PRINT_DIGESTS = """
import hashlib, json, os, sys
import numpy as np
import gibbsmith as gs
from distributed import Client

def hash_arrays(*arrays):
    return hashlib.sha256(b"".join(np.asarray(array).tobytes() for array in arrays)).hexdigest()

def hash_fit(fit):
    return hash_arrays(*dict(fit).values())

digests = {}
rng = np.random.default_rng(1)
root = rng.integers(-3, 4, size=(150, 150))
matrices = gs.Model.from_bugs(
    "model { e <- mexp(A / 3000); v <- inverse(A); m ~ dnorm(sum(e), sum(v * v)) }",
    {"A": root @ root.T + np.eye(150)},
)
digests["set_up"] = hash_fit(matrices.sample(draws=10, seed=1, monitor="m"))
digests["prior"] = hash_arrays(*matrices.prior_predictive(2, seed=1).values())

model = gs.Model.from_file(*sys.argv[1:])
options = dict(seed=9, draws=100, chains=2)
digests["one_core"] = hash_fit(model.sample(cores=1, **options))
digests["threads"] = hash_fit(model.sample(cores=2, **options))
digests["many"] = hash_fit(model.sample_many([{}], **options)[0])

table = {f"x{index}": rng.normal(size=12_000) for index in range(3)}
columns = dict(estimate="y", covariates=list(table), method="eb")
table["y"] = 2 * rng.normal(size=12_000) + table["x0"]
digests["shrink"] = hash_arrays(gs.shrink(table, **columns).units["mean"])
digests["risk"] = str(gs.risk(units=[20], replications=10, seed=1).table.rows())

worker_environment = {"OPENBLAS_NUM_THREADS": os.environ["OPENBLAS_NUM_THREADS"]}
cluster = dict(n_workers=1, threads_per_worker=2, dashboard_address=None, env=worker_environment)
with Client(**cluster) as client:
    digests["dask"] = hash_fit(model.sample(executor=client, **options))
    digests["dask_many"] = hash_fit(model.sample_many([{}], executor=client, **options)[0])
    digests["dask_shrink"] = hash_arrays(gs.shrink(table, executor=client, **columns).units["mean"])
print(json.dumps(digests))
"""


def compute_digests(thread_count):
    files = MODEL_DIRECTORY / "model.bug", MODEL_DIRECTORY / "data.json"
    environment = os.environ | {"OPENBLAS_NUM_THREADS": str(thread_count)}
    command = [sys.executable, "-c", PRINT_DIGESTS, *files]
    process = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def get_thread_counts():
    return {info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"}


def test_blas_thread_count_does_not_affect_results():
    digests = compute_digests(2)
    assert digests == compute_digests(1)
    assert digests["one_core"] == digests["threads"] == digests["dask"]
    assert digests["many"] == digests["dask_many"]
    assert digests["shrink"] == digests["dask_shrink"]


def test_blas_limit_restores_thread_count_after_error():
    with threadpool_limits(3, "blas"):
        with pytest.raises(ZeroDivisionError), limit_blas_threads():
            assert get_thread_counts() == {1}
            raise ZeroDivisionError
        assert get_thread_counts() == {3}


def test_blas_limit_applies_on_worker_thread():
    with threadpool_limits(3, "blas"), ThreadPoolExecutor(1) as pool:
        assert pool.submit(limit_blas_threads()(get_thread_counts)).result() == {1}
        assert get_thread_counts() == {3}


def test_last_overlapping_run_restores_thread_count():
    second_started, first_finished = threading.Event(), threading.Event()
    observed_counts = set()

    def draw_after_first_run(state, rng):
        second_started.set()
        assert first_finished.wait(TIMEOUT_SECONDS)
        observed_counts.update(get_thread_counts())
        return rng.normal()

    options = dict(draws=5, burn_in=0, chains=1, seed=1, progress=False)
    with threadpool_limits(3, "blas"), ThreadPoolExecutor(1) as pool:
        with limit_blas_threads():
            second_run = pool.submit(gs.gibbs, {"x": draw_after_first_run}, **options)
            assert second_started.wait(TIMEOUT_SECONDS)
        first_finished.set()
        second_run.result()
        assert observed_counts == {1}
        assert get_thread_counts() == {3}
