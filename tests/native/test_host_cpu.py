"""The description of the host, and the resume check that depends on it."""

import sys
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from llvmlite import binding

import gibbsmith as gs
from gibbsmith.execution import memory_limits
from gibbsmith.native.host import cpu
from gibbsmith.sampling.compiled import sampler


@pytest.mark.parametrize(
    ("triple", "features", "expected"),
    [
        ("arm64-apple-darwin24.0.0", "", True),
        ("aarch64-unknown-linux-gnu", "+neon", True),
        ("x86_64-pc-windows-msvc", "+avx,+fma", True),
        ("x86_64-unknown-linux-gnu", "+avx,-fma", False),
    ],
)
def test_cpu_detects_fused_multiply_add(monkeypatch, triple, features, expected):
    monkeypatch.setattr(binding, "get_process_triple", lambda: triple)
    monkeypatch.setattr(cpu, "detect_cpu", lambda: ("generic", features))
    assert cpu.has_fused_multiply_add.__wrapped__() is expected


def test_platform_description_names_operating_system():
    assert cpu.describe_platform().startswith(f"{sys.platform} {cpu.get_architecture()}")


@pytest.fixture(scope="module")
def fit():
    model = gs.Model.from_bugs("model { m ~ dnorm(0, 1); y ~ dnorm(m, 1) }", {"y": 1})
    return model.sample(draws=20, seed=1, progress=False)


def test_resume_restarts_chains_from_other_platform(fit, tmp_path, monkeypatch, capsys):
    fit.save(tmp_path / "fit.nc")
    monkeypatch.setattr(sampler, "describe_platform", lambda: "darwin aarch64 with FMA, mocked")
    loaded = gs.load(tmp_path / "fit.nc")
    np.testing.assert_array_equal(loaded["m"], fit["m"])
    assert loaded.extend(5).draws == 25
    assert f"saved on {sys.platform} " in capsys.readouterr().err


def test_memory_limit_equals_physical_memory_on_windows(monkeypatch):
    assert 0 < memory_limits.get_system_memory_bytes() <= psutil.virtual_memory().total
    monkeypatch.setattr(memory_limits, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(memory_limits, "_read_cgroup_limits", list)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=64 * 10**9))
    assert memory_limits.get_system_memory_bytes() == 64 * 10**9
