"""The rule that proposes Hamiltonian Monte Carlo as a joint update, and what it marginalises."""

from typing import NamedTuple

import numpy as np

from gibbsmith import thresholds
from gibbsmith.codegen.reverse_mode import find_nondifferentiable_addresses
from gibbsmith.conditionals.element_block import ElementBlock
from gibbsmith.conditionals.log_density import JointLogDensity
from gibbsmith.conditionals.prior_parameters import find_stale_nodes
from gibbsmith.native.memory import MemoryAllocator
from gibbsmith.planning.cost_model import marginalise_update
from gibbsmith.planning.marginalisation import (
    marginalise_block,
    marginalise_censored_blocks,
)
from gibbsmith.planning.planner import SamplingPlan
from gibbsmith.transforms.constraints import reparameterise_blocks
from gibbsmith.transforms.noncentring import select_coordinate_transforms
from gibbsmith.updates.base import Marginalisation, Update
from gibbsmith.updates.mcmc.composition import (
    CollapsedUpdate,
    ReparameterisedUpdate,
)
from gibbsmith.updates.mcmc.hmc import HamiltonianMonteCarlo
from gibbsmith.updates.proposal import (
    Candidate,
    Proposal,
    Rejection,
)


class _CollapsedTarget(NamedTuple):
    """The density `target` after `marginalisations`, and the `blocks` that HMC moves in it."""

    target: JointLogDensity
    marginalisations: list[Marginalisation]
    blocks: list[ElementBlock]


def propose_hmc(plan: SamplingPlan) -> Proposal:
    """Propose HMC on the differentiable continuous elements, marginalising others if possible."""
    # Only an attempt shows what can be marginalised, so it is made on a copy of the layout.
    trial_memory, planned_size = plan.memory.copy_layout(), plan.memory.size
    trial = _collapse_target(plan, trial_memory)
    method = HamiltonianMonteCarlo.method_name
    if not trial.blocks:
        return Rejection(plan.blocks, method, "no element is continuous and differentiable")
    if sum(block.size for block in trial.blocks) == 1 and not trial.marginalisations:
        return Rejection(trial.blocks, method, "only one element is differentiable")

    def build_update(memory: MemoryAllocator) -> Update:
        if memory is not plan.memory or memory.size != planned_size:
            return _build_hmc_update(plan, memory, _collapse_target(plan, memory))
        memory.adopt_layout(trial_memory)
        return _build_hmc_update(plan, memory, trial)

    blocks = [*trial.blocks, *_list_marginalised_blocks(trial.marginalisations)]
    return Candidate(blocks, method, build_update)


def _collapse_target(plan: SamplingPlan, memory: MemoryAllocator) -> _CollapsedTarget:
    """Marginalise censored values, then blocks of dependent states, then independent blocks."""
    assigned_blocks = plan.list_jointly_movable_blocks()
    marginalisations = list(plan.base.marginalisations) or marginalise_censored_blocks(
        plan.graph,
        plan.target,
        memory.tails,
        [block for _, block in assigned_blocks],
        find_stale_nodes(plan.graph, plan.target),
    )
    target = marginalisations[-1].target if marginalisations else plan.target
    nondifferentiable_mask = find_nondifferentiable_addresses(target)
    for update in plan.updates:
        marginalisations += marginalise_update(memory, target, update)
        target = marginalisations[-1].target if marginalisations else target
    marginalised_ids = {id(block) for block in _list_marginalised_blocks(marginalisations)}
    blocks = []
    for update, block in sorted(assigned_blocks, key=lambda pair: -pair[1].size):
        if id(block) in marginalised_ids:
            continue
        is_large_exact_block = update.is_exact and block.size >= thresholds.MIN_MARGINALISED_SIZE
        if (is_large_exact_block or block.is_integer) and (
            marginalisation := marginalise_block(memory, target, block)
        ):
            marginalisations.append(marginalisation)
            target = marginalisation.target
        elif not block.is_integer:
            is_differentiable = ~nondifferentiable_mask[block.addresses]
            if is_differentiable.all() or (is_differentiable.any() and not block.plate.constraint):
                blocks.append(block.select_elements(is_differentiable))
    return _CollapsedTarget(target, marginalisations, blocks)


def _build_hmc_update(
    plan: SamplingPlan, memory: MemoryAllocator, collapsed: _CollapsedTarget
) -> Update:
    target, marginalisations, blocks = collapsed
    target, coordinate_blocks, reparameterisations = reparameterise_blocks(memory, target, blocks)
    addresses = np.concatenate([block.addresses for block in coordinate_blocks])
    changed_mask = target.extract_subgraph(addresses).changed_mask
    stale_mask = find_stale_nodes(plan.graph, plan.target)
    for block in _list_marginalised_blocks(marginalisations):
        stale_mask[block.addresses] = True
    transforms = select_coordinate_transforms(
        plan.graph, memory, target, coordinate_blocks, changed_mask, stale_mask
    )
    update: Update = HamiltonianMonteCarlo(memory, target, coordinate_blocks, transforms)
    if reparameterisations:
        update = ReparameterisedUpdate(blocks, reparameterisations, update)
    return CollapsedUpdate(marginalisations, update) if marginalisations else update


def _list_marginalised_blocks(marginalisations: list[Marginalisation]) -> list[ElementBlock]:
    return [block for x in marginalisations for block in x.conditional_update.blocks]
