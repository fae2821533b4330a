"""Choice between equivalent marginal densities, by their estimated instruction counts."""

from gibbsmith.conditionals.log_density import JointLogDensity
from gibbsmith.graph.plates import DeterministicPlate
from gibbsmith.native.host.cpu import get_vector_width
from gibbsmith.native.instruction_cost import estimate_row_cost
from gibbsmith.native.memory import MemoryAllocator
from gibbsmith.planning.marginalisation import marginalise_block
from gibbsmith.updates.base import Marginalisation, Update
from gibbsmith.updates.exact.enumeration import has_few_outcomes

_ADJOINT_COST = 3  # instructions per load and row, to scatter its derivative; empirical


def estimate_gradient_cost(target: JointLogDensity) -> float:
    """Return the approximate instruction count of `target` and its gradient."""
    loops = [(factor.value, factor.row_count) for factor in target.factors]
    loops += [
        (plate.value, plate.row_count)
        for component in target.components
        for plate in component.plates
        if isinstance(plate, DeterministicPlate)
    ]
    return sum(
        row_count
        * (
            estimate_row_cost([value], get_vector_width())
            + _ADJOINT_COST * sum(node.is_varying for node in value.loads)
        )
        for value, row_count in loops
    )


def marginalise_update(
    memory: MemoryAllocator, target: JointLogDensity, update: Update
) -> list[Marginalisation]:
    """Sum the blocks of `update` out of `target` in the cheaper way, allocating in `memory`.

    The update may sum them out jointly. If they are nested shallowly, summing out one block at a
    time gives a single formula, which needs no intermediate nodes. Returns [] if neither applies.
    """
    joint_memory, nested_memory = memory.copy_layout(), memory.copy_layout()
    if (joint := update.marginalise_blocks(joint_memory, target)) is None:
        return []
    nested = _marginalise_one_by_one(nested_memory, target, update)
    if nested and estimate_gradient_cost(nested[-1].target) < estimate_gradient_cost(joint.target):
        memory.adopt_layout(nested_memory)
        return nested
    memory.adopt_layout(joint_memory)
    return [joint]


def _marginalise_one_by_one(
    memory: MemoryAllocator, target: JointLogDensity, update: Update
) -> list[Marginalisation]:
    marginalisations = []
    for block in sorted(update.blocks, key=lambda block: -block.size):
        if not has_few_outcomes(block) or not (result := marginalise_block(memory, target, block)):
            return []
        marginalisations.append(result)
        target = result.target
    return marginalisations
