"""Measure the CPU time of each public function and subcommand at two input sizes.

    python benchmarks/entry_points.py [SUBSTRING ...]

Runs the benchmarks whose names contain a SUBSTRING (default: all) and prints a Markdown table.
An untimed call on a small input triggers lazy imports; each size is then timed once. A subcommand
runs in a new process, so its time includes interpreter start-up.
"""

import contextlib
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np
import polars as pl
from matplotlib.figure import Figure

import gibbsmith as gs

MODEL_TEXT = """model {
  for (i in 1:length(y)) { y[i] ~ dpois(exp(a[site[i]] + slope * x[i])) }
  for (j in 1:max(site)) { a[j] ~ dnorm(mu, 1 / spread^2) }
  mu ~ dnorm(0, 0.1)
  slope ~ dnorm(0, 0.1)
  spread ~ dunif(0, 5)
}"""
SCALE_FACTOR = 10  # size of the large input relative to the small input
MAX_WARMUP_SIZE = 50  # input size of the untimed call
ROWS_PER_SITE = 10
ACCEPTED_EXIT_CODES = (0, 3)  # 3: the command finished, but the fit did not converge
SAMPLING_OPTIONS = {"seed": 1, "progress": False}
FAMILY_COLUMNS = {
    "normal": {"estimate": "effect", "se": "se"},
    "binomial": {"successes": "deaths", "trials": "cases"},
    "Poisson": {"count": "events", "exposure": "years"},
}


class ModelInput:
    """Simulated data for `MODEL_TEXT` with `row_count` rows, and its model, fit and files."""

    def __init__(self, row_count):
        rng, self.size = np.random.default_rng(row_count), row_count
        site, x = (
            rng.permutation(row_count) % (row_count // ROWS_PER_SITE),
            rng.normal(size=row_count).round(4),
        )
        y = rng.poisson(np.exp(rng.normal(1, 0.6, row_count // ROWS_PER_SITE)[site] + 0.3 * x))
        self.data = {"y": y, "site": site + 1, "x": x}

    def build_model(self):
        return gs.Model.from_bugs(MODEL_TEXT, self.data)

    def build_python_graph(self):
        y, site, x = self.data.values()
        with gs.Model() as model:
            mu, slope = gs.Normal("mu", mean=0, sd=3), gs.Normal("slope", mean=0, sd=3)
            spread = gs.Uniform("spread", lower=0, upper=5)
            a = gs.Normal("a", mean=mu, sd=spread, size=self.size // ROWS_PER_SITE)
            gs.Poisson("y", rate=np.exp(a[site - 1] + slope * x), observed=y)
        return model.graph

    @cached_property
    def fit(self):
        return self.build_model().sample(draws=1000, **SAMPLING_OPTIONS)

    def write_file(self, extension):
        """Write the file with this `extension` unless it exists, and return its path."""
        path = Path(f"model_input{self.size}.{extension}")
        if path.exists():
            return str(path)
        columns = {name: values.tolist() for name, values in self.data.items()}
        vectors = {name: f"c({str(values)[1:-1]})" for name, values in columns.items()}
        match extension:
            case "json":
                path.write_text(json.dumps(columns))
            case "R":
                path.write_text(
                    "".join(f"{name} <- {vector}\n" for name, vector in vectors.items())
                )
            case "winbugs":
                path.write_text(
                    f"list({', '.join(f'{name}={vector}' for name, vector in vectors.items())})"
                )
            case "csv":
                pl.DataFrame(self.data).write_csv(path)
            case "npz":
                np.savez(path, **self.data)
            case "nc":
                self.fit.save(path)
        return str(path)


class TableInput:
    """A simulated table of `unit_count` units of unequal sizes, with columns for each family."""

    def __init__(self, unit_count):
        rng, self.size = np.random.default_rng(unit_count), unit_count
        se, cases = rng.uniform(0.3, 2, unit_count), rng.integers(10, 900, unit_count)
        years, age = rng.uniform(1, 30, unit_count), rng.normal(size=unit_count)
        self.frame = pl.DataFrame(
            {
                "id": [f"unit {index}" for index in range(unit_count)],
                "effect": rng.normal(rng.normal(0, 1, unit_count), se),
                "se": se,
                "deaths": rng.binomial(cases, rng.beta(6, 70, unit_count)),
                "cases": cases,
                "events": rng.poisson(years * rng.gamma(5, 0.2, unit_count)),
                "years": years,
                "age": age,
                "region": np.arange(unit_count) // 100,
            }
        )

    def shrink_table(self, family="binomial", **options):
        return gs.shrink(self.frame, id="id", **FAMILY_COLUMNS[family], **options)

    @cached_property
    def result(self):
        return self.shrink_table()

    def write_file(self, extension):
        """Write the file with this `extension` unless it exists, and return its path."""
        path = Path(f"table{self.size}.{extension}")
        if not path.exists():
            getattr(self.frame, f"write_{extension.replace('xlsx', 'excel')}")(path)
        return str(path)


class CountInput(NamedTuple):
    """An input that is only a number of draws, data sets or replications."""

    size: int


class Benchmark(NamedTuple):
    """One row of the output: the time of `function(prepare_argument(input_class(size)))`."""

    name: str
    input_class: type
    size: int
    function: Callable[[Any], Any]
    prepare_argument: Callable[[Any], Any] = lambda inputs: inputs  # not timed


def run_subcommand(command_line):
    command = [sys.executable, "-m", "gibbsmith", *command_line.split()]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    if process.returncode not in ACCEPTED_EXIT_CODES:
        raise RuntimeError(
            f"`gibbsmith {command_line}` exited with code {process.returncode}: {process.stderr}"
        )


def render_plot(plot_function, *arguments):
    figure = Figure()
    plot_function(*arguments, ax=figure.subplots())
    figure.savefig(io.BytesIO(), format="png")


@cache
def get_input(input_class, size):
    return input_class(size)


def list_model_benchmarks():
    for extension in ("json", "R", "winbugs", "csv", "npz"):
        yield Benchmark(
            f"`Model.from_file`, {extension} data", ModelInput, 20_000,
            lambda path: gs.Model.from_file("model.bug", path),
            lambda inputs, extension=extension: inputs.write_file(extension),
        )  # fmt: skip
    yield Benchmark("`with gs.Model()`", ModelInput, 20_000, ModelInput.build_python_graph)
    for name, size, function in [
        ("with_data", 20_000, lambda model: model.with_data({"x": -model.data["x"]})),
        ("explain", 20_000, lambda model: str(model.explain())),
        ("prior_predictive", 500, lambda model: model.prior_predictive(seed=1)),
        ("sample", 500, lambda model: model.sample(**SAMPLING_OPTIONS)),
    ]:
        yield Benchmark(f"`model.{name}`", ModelInput, size, function, ModelInput.build_model)
    small_model = get_input(ModelInput, 50).build_model()
    yield Benchmark(
        "`model.sample_many` (data sets)", CountInput, 2,
        lambda count: small_model.sample_many([{}] * count.size, **SAMPLING_OPTIONS),
    )  # fmt: skip
    normal_model = gs.Model.from_bugs("model { m ~ dnorm(0, 1); y ~ dnorm(m, 1) }", {"y": 1})
    yield Benchmark(
        "`model.calibrate` (replications)", CountInput, 10,
        lambda count: normal_model.calibrate(max(count.size, 10), **SAMPLING_OPTIONS),
    )  # fmt: skip
    steps = {"m": lambda state, rng: rng.normal(0.5, 0.5**0.5)}
    yield Benchmark(
        "`gibbs` (draws)",
        CountInput,
        2000,
        lambda count: gs.gibbs(steps, draws=count.size, **SAMPLING_OPTIONS),
    )
    log_target, propose = lambda m: -m * m / 2, lambda m, rng: m + rng.normal()
    yield Benchmark(
        "`metropolis` (draws)", CountInput, 2000,
        lambda count: gs.metropolis(
            log_target, propose, inits=0.0, draws=count.size, **SAMPLING_OPTIONS
        ),
    )  # fmt: skip
    yield Benchmark(
        "`check_conditionals` (draws)", CountInput, 5000,
        lambda count: gs.check_conditionals(normal_model, steps, draws=max(count.size, 1000)),
    )  # fmt: skip


def list_fit_benchmarks():
    for name, function in {
        "summary": lambda fit: fit.summary().to_csv(),
        "estimate": lambda fit: fit.estimate("a", "absolute"),
        "expectation": lambda fit: fit.expectation(lambda draw: np.exp(draw["a"])),
        "probability": lambda fit: fit.probability(lambda draw: draw["a"] > draw["mu"]),
        "interval": lambda fit: fit.interval("a", kind="highest-density"),
        "posterior_predictive": lambda fit: fit.posterior_predictive(),
        "log_likelihood": lambda fit: fit.log_likelihood(),
        "waic": lambda fit: fit.waic(),
        "dic": lambda fit: fit.dic(),
        "extend": lambda fit: fit.extend(200, progress=False),
        "to_polars": lambda fit: fit.to_polars(),
        "to_pandas": lambda fit: fit.to_pandas(),
        "to_arviz": lambda fit: fit.to_arviz(),
        "write_draws": lambda fit: fit.write_draws("draws.csv"),
        "write_coda": lambda fit: fit.write_coda("coda"),
        "save": lambda fit: fit.save("saved.nc"),
        "report": lambda fit: fit.report("fit.html"),
        "plot.trace": lambda fit: render_plot(fit.plot.trace, "a"),
        "plot.ranks": lambda fit: render_plot(fit.plot.ranks, "a"),
        "plot.autocorrelation": lambda fit: render_plot(fit.plot.autocorrelation, "a"),
        "plot.density": lambda fit: render_plot(fit.plot.density, "a"),
        "plot.forest": lambda fit: render_plot(fit.plot.forest, "a"),
        "plot.pairs": lambda fit: render_plot(fit.plot.pairs, ["mu", "slope"]),
        "plot.path": lambda fit: render_plot(fit.plot.path, "mu", "slope"),
    }.items():
        yield Benchmark(f"`fit.{name}`", ModelInput, 300, function, lambda inputs: inputs.fit)
    yield Benchmark("`load`", ModelInput, 300, gs.load, lambda inputs: inputs.write_file("nc"))


def list_shrinkage_benchmarks():
    for family in FAMILY_COLUMNS:
        for options in ({}, {"method": "eb"}, {"prior": "flexible"}, {"covariates": "age"}):
            labels = (f"`{key}={value}`" for key, value in options.items())
            yield Benchmark(
                ", ".join(["`shrink`", family, *labels]), TableInput, 5000,
                lambda table, family=family, options=options: table.shrink_table(family, **options),
            )  # fmt: skip
    oracle_options = {"method": "oracle", "fixed": {"alpha": 6, "beta": 70}}
    yield Benchmark(
        "`shrink`, `method=oracle`",
        TableInput,
        5000,
        lambda table: table.shrink_table(**oracle_options),
    )
    yield Benchmark(
        "`shrink`, `method=gibbs`",
        TableInput,
        100,
        lambda table: table.shrink_table(method="gibbs", seed=1),
    )
    yield Benchmark(
        "`shrink`, `by` 100 units per group",
        TableInput,
        500,
        lambda table: table.shrink_table(by="region"),
    )
    for extension in ("csv", "parquet", "xlsx"):
        yield Benchmark(
            f"`shrink`, from {extension}", TableInput, 2000 if extension == "xlsx" else 5000,
            lambda path: gs.shrink(path, id="id", **FAMILY_COLUMNS["binomial"]),
            lambda table, extension=extension: table.write_file(extension),
        )  # fmt: skip
    yield Benchmark(
        "`result.check`", TableInput, 5000, lambda result: result.check(), TableInput.shrink_table
    )
    yield Benchmark(
        "`result.predict`", TableInput, 5000,
        lambda pair: pair[0].predict(pair[1]), lambda table: (table.result, table.frame),
    )  # fmt: skip
    plot_names = ("shrinkage", "intervals", "funnel", "marginal", "hyperparameters")
    for name, function in {
        "table": lambda result: result.table(),
        "save": lambda result: result.save("units.json"),
        "model": lambda result: result.model(),
        "report": lambda result: result.report("units.html"),
        **{
            f"plot.{plot}": lambda result, plot=plot: render_plot(getattr(result.plot, plot))
            for plot in plot_names
        },
    }.items():
        yield Benchmark(f"`result.{name}`", TableInput, 5000, function, lambda table: table.result)
    yield Benchmark(
        "`risk` (replications)", CountInput, 20,
        lambda count: gs.risk("binomial", units=20, replications=max(count.size, 10), seed=1),
    )  # fmt: skip


def list_command_benchmarks():
    columns = "--id id --successes deaths --trials cases"
    for name, input_class, size, format_command in [
        ("--help", CountInput, 1, lambda _: "--help"),
        (
            "explain",
            ModelInput,
            20_000,
            lambda inputs: f"explain model.bug --data {inputs.write_file('json')}",
        ),
        (
            "sample",
            ModelInput,
            300,
            lambda inputs: f"sample model.bug --data {inputs.write_file('json')} --seed 1",
        ),
        ("summary", ModelInput, 300, lambda inputs: f"summary {inputs.write_file('nc')}"),
        (
            "resume",
            ModelInput,
            300,
            lambda inputs: f"resume {inputs.write_file('nc')} --draws 200 --out more.nc",
        ),
        (
            "report",
            ModelInput,
            300,
            lambda inputs: f"report {inputs.write_file('nc')} --out fit.html",
        ),
        (
            "shrink",
            TableInput,
            5000,
            lambda table: f"shrink {table.write_file('csv')} {columns} --out units.csv",
        ),
        (
            "risk",
            CountInput,
            20,
            lambda count: f"risk --units 20 --replications {count.size} --seed 1",
        ),
    ]:
        yield Benchmark(f"`gibbsmith {name}`", input_class, size, run_subcommand, format_command)


def list_benchmarks():
    yield from list_model_benchmarks()
    yield from list_fit_benchmarks()
    yield from list_shrinkage_benchmarks()
    yield from list_command_benchmarks()


def get_cpu_seconds():
    """Return the CPU time of this process and its terminated children."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def measure_cpu_seconds(benchmark, size):
    argument = benchmark.prepare_argument(get_input(benchmark.input_class, size))
    start = get_cpu_seconds()
    benchmark.function(argument)
    return get_cpu_seconds() - start


def main(name_filters):
    Path("model.bug").write_text(MODEL_TEXT)
    print(f"| Entry point | Size | CPU ms | At {SCALE_FACTOR} times the size | Ratio |")
    print("|---|--:|--:|--:|--:|")
    for benchmark in list_benchmarks():
        if name_filters and not any(substring in benchmark.name for substring in name_filters):
            continue
        if benchmark.function is not run_subcommand:
            measure_cpu_seconds(benchmark, min(benchmark.size, MAX_WARMUP_SIZE))
        small_ms = 1000 * measure_cpu_seconds(benchmark, benchmark.size)
        large_ms = 1000 * measure_cpu_seconds(benchmark, SCALE_FACTOR * benchmark.size)
        timings = f"{small_ms:,.0f} | {large_ms:,.0f} | {large_ms / small_ms:.1f}"
        print(f"| {benchmark.name} | {benchmark.size:,} | {timings} |", flush=True)
    print("\nSize is the number of data rows or table units, unless given in parentheses.")
    print(f"A fit has 4 chains of 1,000 draws, and one random effect per {ROWS_PER_SITE} rows.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        main(sys.argv[1:])
