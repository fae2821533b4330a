"""Slice sampling of a simplex, a covariance matrix or a zero-sum vector, in free coordinates."""

from functools import partial

from gibbsmith import thresholds
from gibbsmith.native.memory import MemoryAllocator
from gibbsmith.transforms.constraints import reparameterise_block
from gibbsmith.updates.base import Update
from gibbsmith.updates.mcmc.composition import ReparameterisedUpdate
from gibbsmith.updates.proposal import BlockAnalysis, Candidate, Proposal
from gibbsmith.updates.slice_sampling import SliceSampler


def propose_constrained_slice(analysis: BlockAnalysis) -> Proposal:
    """Propose the update for any block of constrained nodes."""
    if not analysis.block.plate.constraint:
        return None
    return Candidate(
        [analysis.block],
        SliceSampler.method_name,
        partial(_build_update, analysis),
        thresholds.SLICE_DENSITY_EVALUATIONS,
        thresholds.SLICE_AUTOCORRELATION_TIME,
    )


def _build_update(analysis: BlockAnalysis, memory: MemoryAllocator) -> Update:
    reparameterisation = reparameterise_block(memory, analysis.target, analysis.block)
    coordinates = reparameterisation.block
    density = BlockAnalysis(reparameterisation.target, coordinates).chromatic_density
    slice_update = SliceSampler(memory, coordinates, density)
    return ReparameterisedUpdate([analysis.block], [reparameterisation], slice_update)
