"""Measure the time and memory of `gibbsmith shrink` on large CSV and Parquet files.

    python benchmarks/shrink_streaming.py [ROW_COUNT [UNIT_COUNT]]

The rows are in random order. Memory is the command's peak resident set, including mapped files.
"""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

ROWS_PER_CHUNK = 1_000_000


def write_tables(directory, row_count, unit_count):
    import numpy as np
    import polars as pl

    rng = np.random.default_rng(1)
    rates = rng.gamma(5, 1 / 4, unit_count)
    with open(directory / "long.csv", "wb") as file:
        for start in range(0, row_count, ROWS_PER_CHUNK):
            unit_indices = rng.integers(unit_count, size=min(ROWS_PER_CHUNK, row_count - start))
            hours = rng.uniform(0.1, 2, len(unit_indices)).round(2)
            columns = {
                "unit": unit_indices,
                "events": rng.poisson(rates[unit_indices] * hours),
                "hours": hours,
            }
            chunk = pl.DataFrame(columns).with_columns(unit=pl.format("unit-{}", "unit"))
            chunk.write_csv(file, include_header=start == 0)
    pl.scan_csv(directory / "long.csv").sink_parquet(directory / "long.parquet")


def main(row_count=50_000_000, unit_count=1_000_000):
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        # Simulate in a subprocess, because the timed child inherits this process's peak memory.
        with ProcessPoolExecutor(1, get_context("spawn")) as executor:
            executor.submit(write_tables, directory, row_count, unit_count).result()
        for table_path in (directory / "long.csv", directory / "long.parquet"):
            command = [sys.executable, "-m", "gibbsmith", "shrink", table_path, "--id", "unit"]
            command += ["--count", "events", "--exposure", "hours"]
            command += ["--out", directory / "out.parquet"]
            process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            if status:
                sys.exit(f"`gibbsmith shrink {table_path.name}` failed with wait status {status}")
            print(
                f"{table_path.name}: {row_count:,} rows, {unit_count:,} units, "
                f"{table_path.stat().st_size / 1024**3:.2f} GB on disk; "
                f"{usage.ru_utime + usage.ru_stime:.1f} CPU seconds, "
                f"peak {usage.ru_maxrss / 1024**2:.2f} GB"
            )


if __name__ == "__main__":
    main(*(int(float(argument)) for argument in sys.argv[1:]))
