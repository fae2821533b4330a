"""Selection of the joint updates, which a chain enables if its base updates mix slowly."""

from collections.abc import Callable

from gibbsmith.planning.elliptical_rules import (
    propose_gradient_free_update,
    propose_marginal_elliptical_slice,
)
from gibbsmith.planning.hmc_rule import propose_hmc
from gibbsmith.planning.planner import SamplingPlan
from gibbsmith.updates.base import Update
from gibbsmith.updates.proposal import Candidate, Proposal, Rejection

type JointRule = Callable[[SamplingPlan], Proposal]

# Each row lists alternatives in order of preference, and contributes at most one update.
JOINT_RULES: tuple[tuple[JointRule, ...], ...] = (
    (propose_marginal_elliptical_slice, propose_gradient_free_update, propose_hmc),
)


def build_joint_updates(plan: SamplingPlan) -> dict[Update, list[Rejection]]:
    """Return the joint updates for `plan`, allocated in its memory.

    Each is mapped to the rejections of the alternatives that would have been preferred.
    """
    updates = {}
    for alternatives in JOINT_RULES:
        rejections: list[Rejection] = []
        for proposal in (rule(plan) for rule in alternatives):
            if isinstance(proposal, Candidate):
                updates[proposal.build(plan.memory)] = rejections
                break
            if proposal:
                rejections.append(proposal)
    return updates
