"""Every planned update leaves the posterior invariant. invariance.py describes the method."""

import numpy as np
import pytest
from invariance import InvarianceChecker
from small_models import MODELS

from gibbsmith.codegen import colouring
from gibbsmith.conditionals.families import FullConditional
from gibbsmith.conditionals.log_density import JointLogDensity
from gibbsmith.planning import huge_shapes
from gibbsmith.transforms.interval import IntervalTransform
from gibbsmith.updates.slice_sampling import SliceSampler


def get_update_features(update):
    """Return the names of the classes and code paths that `update` uses."""
    feature_names = {type(update).__name__, *update.describe_method().variants}
    return feature_names.union(*map(get_update_features, update.children))


@pytest.mark.usefixtures("without_variable_elimination")
@pytest.mark.parametrize("model", MODELS)
def test_planned_updates_preserve_posterior(model):
    text, data, expected_updates, _ = MODELS[model]
    checker = InvarianceChecker(text, data)
    for name, expected_features in expected_updates.items():
        update = checker.joint_updates[0] if name == "joint" else checker.get_update(name)
        assert set(expected_features.split()) <= get_update_features(update), name
    assert checker.plan.updates
    for update in [*checker.plan.updates, *checker.joint_updates]:
        checker.check_update(update)


@pytest.mark.parametrize(("model", "name"), [("paired comparisons", "a"), ("a recursion", "r")])
def test_colouring_fallback_preserves_posterior(model, name, monkeypatch):
    monkeypatch.setattr(colouring, "_MAX_INCIDENCE_PAIRS", 0)
    checker = InvarianceChecker(*MODELS[model][:2])
    checker.check_update(checker.get_update(name))


@pytest.mark.parametrize("scan", ["fixed", "random"])
def test_full_sweep_preserves_posterior(scan):
    checker = InvarianceChecker(*MODELS["a mixture"][:2])
    chain = checker.model.sampler(None, scan).start_chain(np.random.SeedSequence(1), None)
    chain.run_sweeps(1000)
    chain.stop_tuning()
    assert np.array_equal(checker.live_addresses, checker.free_addresses)
    after = checker.before.copy()
    for state in after:
        chain.state.memory[checker.free_addresses] = state[checker.free_addresses]
        chain.run_sweeps(1)
        state[checker.free_addresses] = chain.state.memory[checker.free_addresses]
    checker.compare_states(after, checker.free_addresses)


def test_invariance_check_detects_wrong_shape_parameter(monkeypatch):
    original = FullConditional.compute_parameters
    monkeypatch.setattr(
        FullConditional, "compute_parameters", lambda *x: (original(*x)[0] + 0.25, original(*x)[1])
    )
    checker = InvarianceChecker(*MODELS["normal and gamma"][:2])
    with pytest.raises(AssertionError, match="not invariant"):
        checker.check_update(checker.get_update("tau"))


def test_invariance_check_detects_missing_jacobian(monkeypatch):
    monkeypatch.setattr(IntervalTransform, "log_det_jacobian", lambda self, u: 0 * u)
    # Use a plate, because the scalar slice sampler's code is cached for the whole process.
    checker = InvarianceChecker(*MODELS["every kind of bound"][:2])
    assert isinstance(checker.get_update("x"), SliceSampler)
    with pytest.raises(AssertionError, match="not invariant"):
        checker.check_update(checker.get_update("x"))


def test_invariance_check_detects_stale_unread_components(monkeypatch):
    original = JointLogDensity.__init__
    monkeypatch.setattr(JointLogDensity, "__init__", lambda *args: original(*args[:4]))
    checker = InvarianceChecker(*MODELS["simplex components that nothing reads"][:2])
    with pytest.raises(AssertionError, match=r"almost never changed|outside the support"):
        checker.check_update(checker.get_update("p"))


def test_invariance_check_detects_unenforced_distant_bounds(monkeypatch):
    monkeypatch.setattr(IntervalTransform, "compute_support_penalty", lambda self, u: 0 * u)
    checker = InvarianceChecker(*MODELS["bounds far from zero"][:2])
    with pytest.raises(AssertionError, match="not invariant"):
        checker.check_update(checker.get_update("x"))


def test_invariance_check_detects_wrong_huge_shape_marginal(monkeypatch):
    original = huge_shapes.log_rising_factorial
    monkeypatch.setattr(huge_shapes, "log_rising_factorial", lambda a, n: original(a, n + 0.2))
    checker = InvarianceChecker(*MODELS["a gamma shape that can be huge"][:2])
    with pytest.raises(AssertionError, match="not invariant"):
        checker.check_update(checker.get_update("u"))
