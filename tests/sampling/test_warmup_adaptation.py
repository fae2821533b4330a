"""Warm-up adaptation of compiled chains."""

import numpy as np
import pytest

import gibbsmith as gs
from gibbsmith.sampling.compiled import schedule_policy as policy

FUNNEL_MODEL = """model {
  for (i in 1:12) { y[i] ~ dpois(exp(a + e[i])); e[i] ~ dnorm(0, pow(s, -2)) }
  a ~ dnorm(0, 0.1); s ~ dunif(0, 3)
}"""


@pytest.fixture(scope="module")
def sampler():
    return gs.Model.from_bugs(FUNNEL_MODEL, {"y": [3, 5, 4, 2, 6, 3, 9, 4, 1, 5, 4, 3]}).sampler()


def run_burn_in(sampler, batch_sizes):
    chain = sampler.start_chain(np.random.SeedSequence(1), None)
    for sweep_count in batch_sizes:
        chain.run_sweeps(sweep_count)
    chain.stop_tuning()
    return chain


def test_burn_in_batching_preserves_draws(sampler):
    unsplit_chain, split_chain = (
        run_burn_in(sampler, batch_sizes)
        for batch_sizes in ([3600], [1, 6, 193, 1499, 1, 7, 1000, 893])
    )
    draws = np.empty((2, 20, sampler.is_continuous_latent.size))
    unsplit_chain.record_draws(draws[0], 1)
    split_chain.record_draws(draws[1], 1)
    np.testing.assert_array_equal(*draws)


def test_untuned_joint_update_remains_secondary(sampler):
    *base_periods, joint_period = run_burn_in(sampler, [200]).state.periods
    assert set(base_periods) == {1}
    assert joint_period > 1
    *base_periods, joint_period = run_burn_in(sampler, [300]).state.periods
    assert max(base_periods) > 1
    assert joint_period == 1


CONJUGATE_MODEL = """model {
  for (i in 1:12) { y[i] ~ dpois(rate[i]); rate[i] ~ dgamma(shape, b) }
  b ~ dgamma(1, 0.1)
}"""


def build_conjugate_sampler(shape):
    y = [30, 51, 44, 25, 61, 38, 90, 47, 15, 52, 40, 33]
    return gs.Model.from_bugs(CONJUGATE_MODEL, {"y": y, "shape": shape}).sampler()


def test_adaptation_ends_early_only_for_well_mixing_exact_updates(sampler):
    for case_sampler, is_tuning in (
        (build_conjugate_sampler(2), False),
        (build_conjugate_sampler(5000), True),
        (sampler, True),
    ):
        chain = case_sampler.start_chain(np.random.SeedSequence(1), None)
        chain.run_sweeps(300)
        assert chain.adapter.is_tuning == is_tuning


def test_early_adaptation_end_survives_batching_and_resume():
    sampler, draws = build_conjugate_sampler(2), np.empty((2, 30, 13))
    sampler.start_chain(np.random.SeedSequence(1), None).record_draws(draws[0], 13)
    chain = sampler.start_chain(np.random.SeedSequence(1), None)
    for row in draws[1]:
        chain.run_sweeps(12)
        chain = sampler.restore_chain(chain.take_snapshot())
        chain.record_draws(row[None], 1)
    np.testing.assert_array_equal(*draws)


def build_funnel_model():
    return gs.Model.from_bugs(FUNNEL_MODEL, {"y": [3, 5, 4, 2, 6, 3, 9, 4, 1, 5, 4, 3]})


def test_changing_monitors_preserves_updates_and_tuning():
    model = build_funnel_model()
    first_sampler = model.sampler(("a", "s"))
    unchanged_chain, changed_chain = (run_burn_in(first_sampler, [400]) for _ in range(2))
    changed_chain.set_monitor(("a", "s", "y", "deviance"))
    expected, actual = np.empty((20, 2)), np.empty((10, 15))
    unchanged_chain.record_draws(expected, 1)
    changed_chain.record_draws(actual, 2)
    np.testing.assert_array_equal(actual[:, :2], expected[1::2])
    assert (actual[:, 2:14] == model.data["y"]).all()
    assert model.sampler(("e",)).compiled is first_sampler.compiled


def test_snapshot_restores_under_other_monitors_and_compilation_order():
    chain = run_burn_in(build_funnel_model().sampler(("a", "s")), [400])
    other_model = build_funnel_model()
    other_model.sampler(("e", "deviance"))
    restored_chain = other_model.sampler(("a", "s")).restore_chain(chain.take_snapshot())
    draws = np.empty((2, 20, 2))
    chain.record_draws(draws[0], 1)
    restored_chain.record_draws(draws[1], 1)
    assert restored_chain.state.schedule.joint_updates
    np.testing.assert_array_equal(*draws)


def test_secondary_updates_share_a_tenth_of_the_cost():
    base = policy.BaseStatistics(np.array([600.0, 400.0]), np.array([True, False]))
    joint_costs = np.array([1000.0, 3000.0])
    assert policy.compute_base_primary_periods(base, joint_costs).tolist() == [1, 1, 21, 61]
    periods = policy.compute_joint_primary_periods(base, joint_costs, np.array([True, False]))
    assert periods.tolist() == [2, 1, 1, 1]
