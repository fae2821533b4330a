"""The result of replacing constrained array nodes by coordinates with only scalar bounds."""

from collections.abc import Callable
from typing import NamedTuple

from gibbsmith.algebra.array_types import FloatArray
from gibbsmith.conditionals.element_block import ElementBlock
from gibbsmith.conditionals.log_density import JointLogDensity
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.transforms.adaptation_window import AdaptationWindow


class Reparameterisation(NamedTuple):
    """Coordinates for constrained nodes, which need not be a bijection of them.

    Attributes
    ----------
    target
        The log density of the coordinates, in which the original nodes are deterministic.
    block
        The coordinates, which have no constraint other than their bounds.
    emit_unconstrain
        Emits code that draws the coordinates given the nodes, and leaves the nodes unchanged.
    unconstrain_window
        Given a chain's memory and a window, tunes the reparameterisation in that memory and returns
        the window with coordinates added to each draw.
    """

    target: JointLogDensity
    block: ElementBlock
    emit_unconstrain: Callable[[KernelBuilder], None]
    unconstrain_window: Callable[[FloatArray, AdaptationWindow], AdaptationWindow]
