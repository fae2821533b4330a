"""The interface between an update and the planner, the compiler and warm-up adaptation."""

from collections.abc import Sequence
from typing import NamedTuple

from gibbsmith.algebra.array_types import FloatArray
from gibbsmith.conditionals.element_block import ElementBlock
from gibbsmith.conditionals.log_density import JointLogDensity
from gibbsmith.graph.plates import Plate
from gibbsmith.native.jit import Kernel
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.native.memory import MemoryAllocator
from gibbsmith.transforms.adaptation_window import AdaptationWindow


class UpdateDescription(NamedTuple):
    """What `explain` reports about an update.

    Attributes
    ----------
    method
        The name of the algorithm.
    distribution
        The distribution that an exact update draws from, if it has a name.
    marginalised_blocks
        The elements that the update sums or integrates out, and then redraws.
    noncentred_blocks
        The elements that it moves in partially non-centred coordinates.
    variants
        The names of the optional code paths that it uses.
    """

    method: str
    distribution: str | None = None
    marginalised_blocks: Sequence[ElementBlock] = ()
    noncentred_blocks: Sequence[ElementBlock] = ()
    variants: Sequence[str] = ()


class Marginalisation(NamedTuple):
    """The result of summing or integrating some elements out of a log density.

    Attributes
    ----------
    target
        The marginal log density.
    plates
        The plates that were added to compute it.
    conditional_update
        The exact draw of the marginalised elements given the others.
    """

    target: JointLogDensity
    plates: Sequence[Plate]
    conditional_update: Update


class Update:
    """A Markov transition that leaves the posterior invariant for any fixed tuning parameters.

    The constructor allocates the tuning parameters, and `emit_code` only working storage.

    Attributes
    ----------
    blocks
        The elements that the update changes.
    method_name
        The name of the algorithm.
    is_exact
        Whether the update draws from the full conditional of its elements.
    children
        The updates that this one runs as its parts.
    """

    blocks: Sequence[ElementBlock]
    method_name: str
    is_exact = False
    children: Sequence[Update] = ()

    def describe_method(self) -> UpdateDescription:
        """Return what `explain` reports about this update."""
        return UpdateDescription(self.method_name)

    def marginalise_blocks(
        self, memory: MemoryAllocator, target: JointLogDensity
    ) -> Marginalisation | None:
        """Sum all of `blocks` out of `target`, if this update knows how, allocating in `memory`."""
        return None

    def emit_marginal_setup(self, builder: KernelBuilder) -> None:
        """As a `conditional_update`, emit what must run before the marginal density is used."""

    def emit_code(self, builder: KernelBuilder) -> None:
        """Emit one transition into `builder`, allocating any working storage in its memory."""
        raise NotImplementedError

    @property
    def has_tuning_parameters(self) -> bool:
        """Whether `tune_parameters` has any effect."""
        return type(self).tune_parameters is not Update.tune_parameters

    def tune_parameters(self, memory: FloatArray, window: AdaptationWindow, kernel: Kernel) -> None:
        """Estimate tuning parameters from burn-in draws.

        Parameters
        ----------
        memory
            The chain's memory, shape (memory_size,), to which the parameters are written.
        window
            Recent draws of the chain. The first window contains only the initial state.
        kernel
            The compiled code of this update.
        """

    def stop_tuning(self, memory: FloatArray) -> None:
        """Disable any adaptation that the compiled code performs on a chain's `memory`."""
