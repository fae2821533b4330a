"""Saving, loading and exporting fits."""

import errno
import os
import shutil
import subprocess
import sys

import h5py
import numpy as np
import polars
import pytest

import gibbsmith as gs
from gibbsmith.files import atomic_write

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

CONDITIONALS = {
    "mu": lambda state, rng: rng.normal(),
    "theta": lambda state, rng: rng.normal(size=(2, 3)),
    "draw": lambda state, rng: rng.normal(),
    "hidden": lambda state, rng: rng.normal(),
}


@pytest.fixture(scope="module")
def fit():
    monitor = ["mu", "theta", "draw"]
    return gs.gibbs(CONDITIONALS, monitor=monitor, draws=50, burn_in=20, thin=2, chains=2, seed=1)


@pytest.fixture
def path(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


def test_saved_fit_survives_round_trip(fit, path):
    loaded = gs.load(path)
    assert (loaded.settings, loaded.timings, str(loaded)) == (fit.settings, fit.timings, str(fit))
    np.testing.assert_array_equal(loaded.record.draws.main.values, fit.record.draws.main.values)
    np.testing.assert_array_equal(loaded.burn_in_trace("mu").values, fit.burn_in_trace("mu").values)
    with pytest.raises(gs.GibbsmithError, match="contains no code"):
        loaded.extend(5)


def test_arviz_and_xarray_open_saved_fit(fit, path):
    az, xarray = pytest.importorskip("arviz"), pytest.importorskip("xarray")
    with xarray.open_dataset(path, group="posterior") as posterior:
        assert posterior["theta"].dims == ("chain", "draw", "theta_dim_0", "theta_dim_1")
        np.testing.assert_array_equal(posterior["theta"], gs.load(path)["theta"])
    for source in (az.from_netcdf(path), fit.to_arviz()):
        mean = az.summary(source, round_to="none").loc["theta[2, 1]", "mean"]
        assert mean == pytest.approx(fit.summary()["theta[2,1]"]["mean"])


def test_corrupted_file_raises_data_error(path):
    original = path.read_bytes()
    damaged = [b"", b"model {}", original[: len(original) // 2]]
    for offset in range(0, len(original) - 30, len(original) // 40):
        damaged.append(
            original[:offset] + bytes([original[offset] ^ 0x10]) + original[offset + 1 :]
        )
    for content in damaged:
        path.write_bytes(content)
        with pytest.raises(gs.DataError, match="damaged"):
            gs.load(path)


def test_newer_foreign_and_missing_files_raise_distinct_errors(path):
    with h5py.File(path, "r+") as file:
        file.attrs["gibbsmith_format"] = 99
    with pytest.raises(gs.DataError, match="version 99, newer"):
        gs.load(path)
    h5py.File(path, "w").close()
    with pytest.raises(gs.DataError, match="not a saved gibbsmith fit"):
        gs.load(path)
    with pytest.raises(gs.DataError, match="no file called"):
        gs.load(path.with_name("other.nc"))


FULL_DISK_SCRIPT = """
import resource, sys, gibbsmith as gs
for limit in (100, 5000, 20_000, 100_000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    fit = gs.gibbs({"x": lambda s, rng: rng.normal(size=20)}, draws=500, checkpoint=sys.argv[1])
    print(fit.draws, fit.save_error)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs RLIMIT_FSIZE")
def test_full_disk_preserves_previous_file_and_draws(path):
    before = path.read_bytes()
    command = [sys.executable, "-B", "-c", FULL_DISK_SCRIPT, path]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert output == f"500 Cannot write {path}: File too large.\n" * 4
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX modes and symbolic links")
def test_save_follows_symlink_and_preserves_mode(fit, path):
    path.chmod(0o600)
    (link := path.with_name("link.nc")).symlink_to(path)
    fit.save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600


def test_save_rejects_directory(fit, tmp_path):
    with pytest.raises(gs.GibbsmithError, match="not a file"):
        fit.save(tmp_path)


@pytest.fixture
def reader(path, monkeypatch):
    """An open handle that blocks replacing `path`: natively on Windows, simulated elsewhere."""
    replace = os.replace

    def replace_unless_open(source, target):
        if not file.closed:
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(source, target)

    if sys.platform != "win32":
        monkeypatch.setattr(os, "replace", replace_unless_open)
    with open(path, "rb") as file:
        yield file


def test_save_retries_until_reader_closes(fit, path, reader, monkeypatch):
    monkeypatch.setattr(atomic_write.time, "sleep", lambda seconds: reader.close())
    fit.extend(5).save(path)
    assert reader.closed
    assert gs.load(path).draws == 55
    assert list(path.parent.iterdir()) == [path]


def test_locked_checkpoint_falls_back_to_sibling_file(fit, path, reader, monkeypatch):
    monkeypatch.setattr(atomic_write, "_RETRY_DELAYS", (0,))
    extended_fit = fit.extend(5, checkpoint=path)
    [kept_path] = [
        other
        for other in path.parent.iterdir()
        if other.name in str(extended_fit.save_error) and other != path
    ]
    assert (gs.load(path).draws, gs.load(kept_path).draws) == (50, 55)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_draw_export_preserves_precision(fit, tmp_path, suffix):
    fit.write_draws(tmp_path / f"draws.{suffix}")
    table = getattr(polars, f"read_{suffix}")(tmp_path / f"draws.{suffix}")
    assert table.equals(fit.to_polars())
    assert table["chain"].to_list() == [1] * 50 + [2] * 50
    np.testing.assert_array_equal(table["theta[2,1]"], fit["theta"][:, :, 1, 0].ravel())
    np.testing.assert_array_equal(fit.to_pandas()["draw_"], fit["draw"].ravel())


def test_coda_files_index_each_element(fit, tmp_path):
    (tmp_path / "CODAchain3.txt").write_text("from an earlier run")
    fit.write_coda(tmp_path)
    assert (tmp_path / "CODAindex.txt").read_text().splitlines()[2] == "theta[2,1] 101 150"
    sweeps, values = np.loadtxt(tmp_path / "CODAchain2.txt")[100:150].T
    np.testing.assert_array_equal(sweeps, np.arange(22, 121, 2))
    np.testing.assert_array_equal(values, fit["theta"][1, :, 1, 0])
    assert not (tmp_path / "CODAchain3.txt").exists()


def skip_unless_ci(reason):
    """Skip the test locally, but fail it in CI, which must install every dependency."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def test_r_reads_coda_files(fit, tmp_path):
    script = """
    if (!requireNamespace("coda", quietly = TRUE)) quit(status = 77)
    x <- coda::read.coda("CODAchain2.txt", "CODAindex.txt", quiet = TRUE)
    cat(start(x), coda::thin(x), sprintf("%.15g", mean(x[, "theta[2,1]"])))
    """
    if not shutil.which("Rscript"):
        skip_unless_ci("R is not installed")
    fit.write_coda(tmp_path)
    process = subprocess.run(
        ["Rscript", "-e", script], cwd=tmp_path, capture_output=True, text=True
    )
    if process.returncode == 77:
        skip_unless_ci("R's coda is not installed")
    assert process.returncode == 0, process.stderr
    expected = [22, 2, fit["theta"][1, :, 1, 0].mean()]
    assert list(map(float, process.stdout.split())) == pytest.approx(expected)
