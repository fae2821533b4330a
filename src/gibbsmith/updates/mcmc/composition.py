"""Wrappers that run an update on a reparameterised or marginalised target."""

import numpy as np

from gibbsmith.algebra.array_types import FloatArray
from gibbsmith.conditionals.element_block import ElementBlock
from gibbsmith.graph.codegen import emit_components
from gibbsmith.graph.dependencies import StrongComponent, find_required_components
from gibbsmith.native.jit import Kernel
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.transforms.adaptation_window import AdaptationWindow
from gibbsmith.transforms.reparameterisation import Reparameterisation
from gibbsmith.updates.base import Marginalisation, Update, UpdateDescription


class ReparameterisedUpdate(Update):
    """An update of the constrained nodes in `blocks`, made in other coordinates.

    Each of `reparameterisations` defines coordinates u with x = T(u), and a density q(u) under
    which x has the posterior distribution. The update draws u from q(u | x), and applies
    `inner_update`, which leaves q invariant and recomputes x. Both steps preserve q, and so the
    posterior.

    References
    ----------
    Liu and Wu (1999), "Parameter expansion for data augmentation".
    """

    def __init__(
        self,
        blocks: list[ElementBlock],
        reparameterisations: list[Reparameterisation],
        inner_update: Update,
    ) -> None:
        self.blocks = blocks
        self._reparameterisations = reparameterisations
        self.inner_update = inner_update
        self.children = [inner_update]

    def describe_method(self) -> UpdateDescription:
        return self.inner_update.describe_method()

    def emit_code(self, builder: KernelBuilder) -> None:
        for reparameterisation in self._reparameterisations:
            reparameterisation.emit_unconstrain(builder)
        self.inner_update.emit_code(builder)

    def tune_parameters(self, memory: FloatArray, window: AdaptationWindow, kernel: Kernel) -> None:
        for reparameterisation in self._reparameterisations:
            window = reparameterisation.unconstrain_window(memory, window)
        self.inner_update.tune_parameters(memory, window, kernel)

    def stop_tuning(self, memory: FloatArray) -> None:
        self.inner_update.stop_tuning(memory)


class CollapsedUpdate(Update):
    """An update of a marginal distribution, followed by exact draws of the marginalised elements.

    Write p(x, z) = p(x) p(z | x). `inner_update` leaves p(x) invariant without reading z, and z is
    then drawn from p(z | x), so the pair leaves p(x, z) invariant. `marginalisations` are listed in
    the order in which they were applied, and their elements are drawn in the reverse order.

    References
    ----------
    Liu (1994), "The collapsed Gibbs sampler in Bayesian computations with applications to a gene
    regulation problem".
    """

    def __init__(self, marginalisations: list[Marginalisation], inner_update: Update) -> None:
        self.inner_update = inner_update
        self.conditional_updates = [x.conditional_update for x in reversed(marginalisations)]
        self.children = [inner_update, *self.conditional_updates]
        self.blocks = [block for update in self.children for block in update.blocks]
        # The inner update recomputes only the added plates that it affects, and no other update
        # recomputes any.
        added_plates = [plate for x in marginalisations for plate in x.plates]
        addresses = np.concatenate([block.addresses for block in inner_update.blocks])
        changed_mask = marginalisations[-1].target.extract_subgraph(addresses).changed_mask
        self._unaffected_components: list[StrongComponent] = (
            find_required_components(added_plates, ~changed_mask) if added_plates else []
        )

    def describe_method(self) -> UpdateDescription:
        blocks = [block for update in self.conditional_updates for block in update.blocks]
        return self.inner_update.describe_method()._replace(marginalised_blocks=blocks)

    def emit_code(self, builder: KernelBuilder) -> None:
        for update in self.conditional_updates:
            update.emit_marginal_setup(builder)
        emit_components(builder, self._unaffected_components)
        self.inner_update.emit_code(builder)
        for update in self.conditional_updates:
            update.emit_code(builder)

    def tune_parameters(self, memory: FloatArray, window: AdaptationWindow, kernel: Kernel) -> None:
        for update in (*self.conditional_updates, self.inner_update):
            update.tune_parameters(memory, window, kernel)

    def stop_tuning(self, memory: FloatArray) -> None:
        self.inner_update.stop_tuning(memory)
