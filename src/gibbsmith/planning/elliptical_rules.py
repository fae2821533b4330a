"""Rules that propose elliptical slice sampling as the joint update of a few parameters."""

from functools import partial

import numpy as np

from gibbsmith import thresholds
from gibbsmith.codegen.reverse_mode import find_nondifferentiable_addresses
from gibbsmith.conditionals.element_block import ElementBlock, find_block_nodes
from gibbsmith.graph.dependencies import find_ancestors, mark_read_addresses
from gibbsmith.graph.plates import RoutinePlate
from gibbsmith.native.memory import MemoryAllocator
from gibbsmith.planning.planner import SamplingPlan
from gibbsmith.transforms.constraints import reparameterise_blocks
from gibbsmith.updates.base import Update
from gibbsmith.updates.exact.gaussian_block import GaussianBlockUpdate
from gibbsmith.updates.mcmc.composition import CollapsedUpdate, ReparameterisedUpdate
from gibbsmith.updates.mcmc.elliptical_slice import EllipticalSlice
from gibbsmith.updates.proposal import (
    Candidate,
    Proposal,
    Rejection,
)

_METHOD = EllipticalSlice.method_name


def propose_marginal_elliptical_slice(plan: SamplingPlan) -> Proposal:
    """Propose to marginalise the largest Gaussian block of `plan` and move its parameters.

    This applies if they are few, no element is discrete, and all other base updates are exact.
    """
    gaussian_updates = [x for x in plan.updates if isinstance(x, GaussianBlockUpdate)]
    if not gaussian_updates:
        return None
    gaussian = max(gaussian_updates, key=lambda update: update.addresses.size)
    reject = partial(Rejection, gaussian.blocks, f"{_METHOD} without the normal block")
    assigned_blocks = plan.list_jointly_movable_blocks()
    if any(block.is_integer for _, block in assigned_blocks):
        return reject("the model has discrete unknowns")
    ancestor_mask = np.zeros_like(gaussian.subgraph.changed_mask)
    mark_read_addresses(ancestor_mask, (factor.value for factor in gaussian.subgraph.factors))
    find_ancestors(plan.target.components, ancestor_mask)
    hyperparameters = []
    for update, block in assigned_blocks:
        if update is gaussian:
            continue
        if ancestor_mask[block.addresses].any():
            hyperparameters.append(block)
        elif not update.is_exact:
            return reject("another variable has no exact draw")
    dimension = sum(map(_count_free_dimensions, hyperparameters))
    if not 0 < dimension <= thresholds.MAX_ELLIPTICAL_DIMENSION:
        return reject(f"the block depends on {dimension} parameters")
    blocks = [*hyperparameters, *gaussian.blocks]

    def build_update(memory: MemoryAllocator) -> Update:
        target, coordinate_blocks, reparameterisations = reparameterise_blocks(
            memory, plan.target, hyperparameters
        )
        update = EllipticalSlice(memory, target, coordinate_blocks, gaussian)
        if reparameterisations:
            return ReparameterisedUpdate(blocks, reparameterisations, update)
        return update

    return Candidate(blocks, _METHOD, build_update)


def _count_free_dimensions(block: ElementBlock) -> int:
    """Return the number of coordinates of `block`: n (n + 1) / 2 for an n by n symmetric matrix."""
    if block.plate.constraint != "symmetric":
        return block.size
    diagonal_size = np.sqrt(block.plate.target_array.size[find_block_nodes(block)]).sum()
    return int(block.size + diagonal_size) // 2


def propose_gradient_free_update(plan: SamplingPlan) -> Proposal:
    """Propose to move all of a small continuous model whose gradient is incomplete or expensive."""
    blocks, target = plan.blocks, plan.target
    if plan.sum_constraints or any(block.is_integer or block.plate.constraint for block in blocks):
        return None
    if not 1 < sum(block.size for block in blocks) <= thresholds.MAX_ELLIPTICAL_DIMENSION:
        return None
    if any(isinstance(update, CollapsedUpdate) for update in plan.updates):
        return Rejection(blocks, _METHOD, "a variable must be integrated out")
    has_matrix_routines = any(
        isinstance(plate, RoutinePlate)
        for component in target.components
        for plate in component.plates
    )
    addresses = ElementBlock.from_blocks(blocks).addresses
    if not (has_matrix_routines or find_nondifferentiable_addresses(target)[addresses].any()):
        return Rejection(blocks, _METHOD, "the gradient is available")
    return Candidate(blocks, _METHOD, lambda memory: EllipticalSlice(memory, target, blocks))
