"""The rules that propose base updates. A new update adds one entry here.

The joint updates have their own registry in `joint_update`, which is imported only on demand.
"""

from collections.abc import Callable, Iterable, Sequence

from gibbsmith.conditionals.element_block import ElementBlock
from gibbsmith.updates.constrained_slice import propose_constrained_slice
from gibbsmith.updates.exact.dirichlet import propose_dirichlet_draw
from gibbsmith.updates.exact.enumeration import (
    propose_sequential_enumeration,
    propose_unrolled_enumeration,
)
from gibbsmith.updates.exact.ffbs import propose_ffbs
from gibbsmith.updates.exact.gaussian_block import propose_gaussian_blocks
from gibbsmith.updates.exact.univariate import propose_conjugate_draw
from gibbsmith.updates.exact.variable_elimination import propose_variable_elimination
from gibbsmith.updates.exact.wishart import propose_wishart_draw
from gibbsmith.updates.mcmc.ancestral_metropolis import propose_ancestral_moves
from gibbsmith.updates.mcmc.fixed_sum_metropolis import propose_fixed_sum_moves
from gibbsmith.updates.proposal import BlockAnalysis, PlanningContext, Proposal
from gibbsmith.updates.slice_sampling import propose_slice_sampling

type MultiBlockRule = Callable[[PlanningContext, Sequence[ElementBlock]], Iterable[Proposal]]
type BlockRule = Callable[[BlockAnalysis], Proposal]

# Rules that move dependent elements together, in order of priority. Each is offered the elements
# that earlier ones left, and its candidates must be disjoint.
MULTI_BLOCK_RULES: tuple[MultiBlockRule, ...] = (
    propose_fixed_sum_moves,
    propose_variable_elimination,
    propose_ffbs,
    propose_gaussian_blocks,
)

# Rules for the remaining elements of one plate. The lowest cost per effective draw wins.
BLOCK_RULES: tuple[BlockRule, ...] = (
    propose_dirichlet_draw,
    propose_wishart_draw,
    propose_conjugate_draw,
    propose_unrolled_enumeration,
    propose_sequential_enumeration,
    propose_constrained_slice,
    propose_slice_sampling,
)

# Rules for updates that run in addition to those above, and are offered all elements.
SUPPLEMENTARY_RULES: tuple[MultiBlockRule, ...] = (propose_ancestral_moves,)
