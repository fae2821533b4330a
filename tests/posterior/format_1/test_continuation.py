"""Continue fits that the release at commit 6360626 saved, whose chains must be restarted."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import gibbsmith as gs
from gibbsmith.cli import main
from gibbsmith.sampling.compiled import monitors
from gibbsmith.sampling.compiled.sampler import CompiledSampler
from gibbsmith.sampling.draw_storage import DrawRecorder
from gibbsmith.sampling.layout_matching import build_matching_sampler

DIRECTORY = Path(__file__).parent


@pytest.fixture
def recorded_inits(monkeypatch):
    """Return the list of the starting values that `start_chain` has accepted."""
    accepted_inits, start_chain = [], CompiledSampler.start_chain

    def start_and_record(sampler, seed, inits):
        chain = start_chain(sampler, seed, inits)
        accepted_inits.append(inits)
        return chain

    monkeypatch.setattr(CompiledSampler, "start_chain", start_and_record)
    return accepted_inits


@pytest.mark.parametrize(
    "name", ["bugs_model", "python_model", "unfinished_run", "large_variable", "inits"]
)
def test_released_fit_restarts_once_and_then_continues_exactly(name, tmp_path, capsys):
    fit = gs.load(DIRECTORY / f"{name}.nc")
    extended_fit = fit.extend(5, checkpoint=tmp_path / "fit.nc")
    assert "saved by gibbsmith 0.1.0" in capsys.readouterr().err
    assert (extended_fit.variables, extended_fit.draws) == (fit.variables, fit.draws + 5)
    assert extended_fit.burn_in >= fit.burn_in + 250
    np.testing.assert_array_equal(
        extended_fit.record.draws.main.values[:, : fit.draws], fit.record.draws.main.values
    )

    twice_extended_fit = gs.load(tmp_path / "fit.nc").extend(5)
    assert "Continuing the chains exactly" in capsys.readouterr().err
    np.testing.assert_array_equal(
        twice_extended_fit.record.draws.main.values, fit.extend(10).record.draws.main.values
    )


def test_appended_draws_follow_posterior():
    fit = gs.load(DIRECTORY / "bugs_model.nc")
    reference = fit.model.sample(seed=2, target_ess=4000)
    extended_fit = fit.extend(3000)
    for name in ("mu", "tau"):
        actual, expected = extended_fit.expectation(name), reference.expectation(name)
        assert actual.value == pytest.approx(
            expected.value, abs=4 * np.hypot(actual.mcse, expected.mcse)
        )


@pytest.mark.parametrize("source", ["memory", "invalid_memory", "no_snapshot"])
def test_chains_restart_at_last_values(source, recorded_inits):
    fit = gs.load(DIRECTORY / "python_model.nc")
    if source == "no_snapshot":
        fit.record.snapshots = []
    elif source == "invalid_memory":
        for snapshot in fit.record.snapshots:
            snapshot["memory"][:] = -1
    fit.extend(1)
    assert len(recorded_inits) == fit.chains
    for chain, inits in enumerate(recorded_inits):
        np.testing.assert_array_equal(inits["centre"], fit["centre"][chain, -1])
        np.testing.assert_array_equal(inits["component.from1"], fit["component"][chain, -1] + 1)


def test_run_interrupted_in_new_burn_in_resumes_exactly(tmp_path, monkeypatch):
    fit = gs.load(DIRECTORY / "bugs_model.nc")
    plan_batch = DrawRecorder.plan_batch

    def plan_or_interrupt(recorder, max_sweeps):
        if recorder.sweep_count:
            raise KeyboardInterrupt
        return plan_batch(recorder, max_sweeps)

    with monkeypatch.context() as patch:
        patch.setattr(DrawRecorder, "plan_batch", plan_or_interrupt)
        assert fit.extend(5, checkpoint=tmp_path / "fit.nc").draws == fit.draws
    np.testing.assert_array_equal(gs.load(tmp_path / "fit.nc").extend()["mu"], fit.extend(5)["mu"])


def test_resume_command_continues_released_fit(tmp_path, capsys):
    path = shutil.copy(DIRECTORY / "bugs_model.nc", tmp_path)
    assert main(["resume", path, "--draws", "700"]) == 0
    assert "restart from their saved values" in capsys.readouterr().err
    assert gs.load(path).draws == 1000


def test_sampler_omits_variables_that_saved_fit_lacks():
    model = gs.load(DIRECTORY / "bugs_model.nc").model
    samplers = (
        model.sampler(("tau",)),
        build_matching_sampler(model, ("tau",), "fixed", [("tau", (), 0)]),
    )
    draws = [np.empty((5, sampler.is_continuous_latent.size)) for sampler in samplers]
    for sampler, out in zip(samplers, draws, strict=True):
        sampler.start_chain(np.random.SeedSequence(1), None).record_draws(out, 1)
    assert draws[0].shape[1] > draws[1].shape[1] == 1
    np.testing.assert_array_equal(draws[1], draws[0][:, :1])


def test_fit_without_implicit_monitors_continues(monkeypatch):
    model = gs.load(DIRECTORY / "bugs_model.nc").model
    with monkeypatch.context() as patch:
        patch.setattr(monitors, "_find_top_level_parameters", lambda graph: [])
        fit = gs.Model.from_source(model.source).sample(monitor="tau", draws=10, seed=1)
    assert fit.record.draws.layout.column_count == 1
    assert gs.Fit(fit.record, model).extend(2000).converged
