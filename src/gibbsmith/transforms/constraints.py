"""Selection of the reparameterisation for each array constraint."""

from gibbsmith.conditionals.element_block import ElementBlock
from gibbsmith.conditionals.log_density import JointLogDensity
from gibbsmith.native.memory import MemoryAllocator
from gibbsmith.transforms.cholesky import build_cholesky_reparameterisation
from gibbsmith.transforms.reparameterisation import Reparameterisation
from gibbsmith.transforms.simplex import SimplexExpansion
from gibbsmith.transforms.zero_sum import ZeroSumExpansion


def reparameterise_block(
    memory: MemoryAllocator, target: JointLogDensity, block: ElementBlock
) -> Reparameterisation:
    """Return `target` in coordinates that remove the constraint of `block`.

    The block holds positive definite matrices, simplexes or zero-sum vectors. Its coordinates are
    allocated in `memory`, and have only scalar bounds, so updates for scalars apply to them.
    """
    if block.plate.constraint == "symmetric":
        return build_cholesky_reparameterisation(memory, target, block)
    if block.plate.constraint == "simplex":
        return SimplexExpansion(memory, block).build_reparameterisation(target)
    return ZeroSumExpansion(memory, block).build_reparameterisation(target)


def reparameterise_blocks(
    memory: MemoryAllocator, target: JointLogDensity, blocks: list[ElementBlock]
) -> tuple[JointLogDensity, list[ElementBlock], list[Reparameterisation]]:
    """Return `target` and `blocks` with constrained nodes replaced by coordinates, and the maps."""
    reparameterisations, coordinate_blocks = [], []
    for block in blocks:
        if block.plate.constraint:
            reparameterisations.append(reparameterise_block(memory, target, block))
            target, block = reparameterisations[-1].target, reparameterisations[-1].block
        coordinate_blocks.append(block)
    return target, coordinate_blocks, reparameterisations
