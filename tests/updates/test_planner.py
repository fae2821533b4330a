"""The planner compares the proposals of registered rules, which have no side effects."""

import pytest
from small_models import MODELS

import gibbsmith as gs
from gibbsmith.planning import joint_update, registry
from gibbsmith.planning.planner import SamplingPlan
from gibbsmith.updates.exact.enumeration import SequentialEnumeration
from gibbsmith.updates.proposal import BlockAnalysis, Candidate, PlanningContext
from gibbsmith.updates.slice_sampling import SliceSampler, propose_slice_sampling

COUNT_MODEL = "model { k ~ dbin(0.5, n); y ~ dnorm(k, 1) }"


def build_plan(text, data):
    return SamplingPlan(gs.Model.from_bugs(text, data).graph)


@pytest.mark.parametrize(("n", "expected"), [(11, SequentialEnumeration), (12, SliceSampler)])
def test_planner_selects_lowest_cost_per_effective_draw(n, expected):
    [update] = build_plan(COUNT_MODEL, {"n": n, "y": 3}).updates
    assert type(update) is expected


def test_explain_reports_rejections():
    text = str(gs.Model.from_bugs(COUNT_MODEL, {"n": 99, "y": 3}).explain())
    assert "slice sampling, because enumeration would cost about 8 times as much" in text
    assert "forward filtering: it has too many states" in text


def test_registered_rule_competes_with_existing_rules(monkeypatch):
    def propose_cheap_slice(analysis):
        return propose_slice_sampling(analysis)._replace(cost=0.01)

    monkeypatch.setattr(registry, "BLOCK_RULES", (*registry.BLOCK_RULES, propose_cheap_slice))
    [update] = build_plan(COUNT_MODEL, {"n": 3, "y": 3}).updates
    assert type(update) is SliceSampler


@pytest.mark.parametrize("name", ["a mixture", "a hidden Markov chain", "gamma and Poisson"])
def test_proposals_allocate_no_memory(name):
    text, data = MODELS[name][:2]
    plan = build_plan(f"model {{\n{text}\n}}", data)
    expected_size = plan.memory.size
    context = PlanningContext(plan.graph, plan.target, plan.sum_constraints)
    proposals = [x for rule in registry.MULTI_BLOCK_RULES for x in rule(context, plan.blocks)]
    proposals += [
        rule(BlockAnalysis(plan.target, block))
        for rule in registry.BLOCK_RULES
        for block in plan.blocks
    ]
    proposals += [rule(plan) for rules in joint_update.JOINT_RULES for rule in rules]
    assert sum(isinstance(proposal, Candidate) for proposal in proposals) > len(plan.blocks)
    assert plan.memory.size == expected_size


def test_schedule_runs_several_joint_updates(monkeypatch):
    monkeypatch.setattr(joint_update, "JOINT_RULES", 2 * joint_update.JOINT_RULES)
    text = "model { a ~ dnorm(0, 1); b ~ dt(a, 100, 50); y ~ dt(b, 1, 50) }"
    model = gs.Model.from_bugs(text, {"y": 2})
    fit = model.sample(seed=1, progress=False)
    assert len(model.sampler().compiled.get_joint_schedule().joint_updates) == 2
    assert "joint_memory" in fit.record.snapshots[0]
    assert fit.converged
    assert fit["a"].mean() == pytest.approx(1, abs=0.1)
    assert fit.extend(5).draws == fit.draws + 5
