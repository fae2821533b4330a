"""The Gibbs update of scalar elements whose full conditional is normal, gamma or beta."""

from gibbsmith.algebra.array_types import FloatArray
from gibbsmith.algebra.evaluation import evaluate_rows
from gibbsmith.algebra.expression import ONE, ZERO, Expr, make_column
from gibbsmith.algebra.interval import BINARY, MAX_FINITE, MIN_POSITIVE
from gibbsmith.algebra.primitive import (
    clamp,
    drop_interval,
    is_between,
    less,
    less_equal,
    logical_all,
    logical_and,
    logical_not,
)
from gibbsmith.codegen.collected_density import (
    CollectedLogDensity,
    emit_coefficients,
    emit_element_sums,
)
from gibbsmith.codegen.loops import allocate_row_array
from gibbsmith.conditionals.element_block import ElementBlock
from gibbsmith.conditionals.families import (
    NORMAL_FAMILY,
    FullConditional,
)
from gibbsmith.errors import ModelError
from gibbsmith.native.jit import Kernel
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.native.memory import MemoryAllocator
from gibbsmith.native.stores import store, store_add
from gibbsmith.transforms.adaptation_window import AdaptationWindow
from gibbsmith.updates.base import Update, UpdateDescription
from gibbsmith.updates.exact.extended_draws import (
    Draws,
    can_reach_end,
    draw_with_excess,
    store_valid_draws,
)
from gibbsmith.updates.proposal import BlockAnalysis, Candidate, Proposal, Rejection
from gibbsmith.updates.slice_sampling import SliceSampler

_FALLBACK_PROBABILITY = _EXTENDED_DRAW_PROBABILITY = 0.1  # empirical; only for the cost estimate
_MIN_BRANCHED_SIZE = 8  # elements; for fewer, two versions of a draw do not repay their code


def make_improper_posterior_error(block: ElementBlock, reason: str) -> ModelError:
    """Return the error that reports an improper posterior for `block`, with the clause `reason`."""
    return ModelError(
        f"the posterior of {block.plate.name} is improper: {reason}",
        block.plate.statement.location,
        "Give it a proper prior, or data that inform it.",
    )


def is_family_truncated(block: ElementBlock, conditional: FullConditional) -> bool:
    """Return whether the support of `block` is smaller than that of its `conditional`'s family."""
    assert conditional.family is not None
    lower, upper, _ = conditional.family.support
    is_bounded = (block.lower > lower).any() or (block.upper < upper).any()
    return bool(is_bounded or conditional.has_conditions)


class ConjugateUpdate(Update):
    """An exact draw of each element of `block` from its full `conditional`.

    The log density is a sum of coefficients times sufficient statistics, which determine the
    family:

        a x^2 + b x                 Normal(mean -b / (2 a), precision -2 a)
        a log x + b x               Gamma(shape a + 1, rate -b); likewise for a power of x
        a log x + b log(1 - x)      Beta(a + 1, b + 1)

    A scale mixture of normals is first conditioned on freshly drawn auxiliary variables. A draw
    from the full conditional leaves the posterior invariant.

    If bounds or conditions truncate the family, a draw that violates them is rejected. This is an
    independence Metropolis step with acceptance probability 0 or 1. A slice update follows any
    rejection, which is valid because rejection does not depend on the current value. For a scale
    mixture it does, through the auxiliary variables, so the slice update always follows.

    Attributes
    ----------
    is_truncated
        Whether the support is smaller than that of the family.

    References
    ----------
    Gelfand and Smith (1990), "Sampling-based approaches to calculating marginal densities".
    """

    method_name = "exact draw"
    is_exact = True

    def __init__(
        self, memory: MemoryAllocator, block: ElementBlock, conditional: FullConditional
    ) -> None:
        assert conditional.family is not None
        self.blocks = [block]
        self.conditional = conditional
        self._family = conditional.family
        self._excess = (
            None if self._family is NORMAL_FAMILY else memory.tails.load_excess(block.value)
        )
        self.is_truncated = is_family_truncated(block, conditional)
        if self.is_truncated:
            self.children = [SliceSampler(memory, block, CollectedLogDensity(block, conditional))]

    def describe_method(self) -> UpdateDescription:
        family, conditional = self._family, self.conditional
        power = "" if family.power == 1 else f" for its power {family.power:g}"
        flags = {
            "truncated": self.is_truncated,
            "conditions": conditional.has_conditions,
            "extended": self._excess is not None,
            "auxiliary": conditional.is_scale_mixture,
        }
        return UpdateDescription(
            self.method_name,
            f"{'truncated ' * self.is_truncated}{family.name} distribution{power}",
            variants=[name for name, is_set in flags.items() if is_set],
        )

    def emit_code(self, builder: KernelBuilder) -> None:
        [block], conditional = self.blocks, self.conditional
        coefficients = emit_coefficients(builder, block, conditional, augmented=True)
        parameters = conditional.compute_parameters(coefficients)
        positive_parameters = parameters[-self._family.positive_parameter_count :]
        if not self.is_truncated and any(
            parameter.is_constant and (evaluate_rows(parameter, block.size) <= 0).any()
            for parameter in positive_parameters
        ):
            raise make_improper_posterior_error(
                block, "its full conditional does not have a finite integral"
            )
        if not self._excess:
            self._emit_draws(builder, {block.value: self._draw_value(parameters)}, parameters)
            return
        draw, excess = draw_with_excess(self._family, *parameters)
        extended_draws = {block.value: draw, self._excess: excess}
        if self.is_truncated or block.size < _MIN_BRANCHED_SIZE:
            self._emit_draws(builder, extended_draws, parameters)
            return
        # The draw on the log scale is slower, and most parameter values do not need it.
        risk_count = builder.memory.allocate_scalar()
        builder.emit_assignment(risk_count, 0)
        builder.emit_row_loop(
            block.size, store_add(risk_count, can_reach_end(self._family, *parameters))
        )
        with builder.emit_if(less(0, risk_count), probability=_EXTENDED_DRAW_PROBABILITY):
            self._emit_draws(builder, extended_draws, parameters)
        with builder.emit_if(less(risk_count, 1), probability=1 - _EXTENDED_DRAW_PROBABILITY):
            plain_draws = {block.value: self._draw_value(parameters), self._excess: ZERO}
            self._emit_draws(builder, plain_draws, parameters)

    def _draw_value(self, parameters: tuple[Expr, Expr]) -> Expr:
        assert self._family.distribution is not None
        draw = self._family.distribution.draw_scalar(*parameters)
        if self._family.power == 1:
            return draw
        return clamp(draw ** (1 / self._family.power), MIN_POSITIVE, MAX_FINITE)

    def _emit_draws(
        self, builder: KernelBuilder, draws: Draws, parameters: tuple[Expr, Expr]
    ) -> None:
        """Emit code that stores those `draws` that are in bounds and have valid `parameters`."""
        [block] = self.blocks
        draw = draws[block.value]
        positive_parameters = parameters[-self._family.positive_parameter_count :]
        is_in_bounds = is_between(
            make_column(block.lower), drop_interval(draw), make_column(block.upper)
        )
        is_valid = logical_all(
            *(less(0, parameter) for parameter in positive_parameters), is_in_bounds
        )
        if self.is_truncated:
            self._emit_truncated_draw(builder, draws, is_valid)
        else:
            builder.emit_row_loop(block.size, *store_valid_draws(draws, is_valid))

    def _emit_truncated_draw(self, builder: KernelBuilder, draws: Draws, is_valid: Expr) -> None:
        [block], conditional = self.blocks, self.conditional
        rejection_count = builder.memory.allocate_scalar()
        builder.emit_assignment(rejection_count, 0)
        if conditional.has_conditions:
            is_valid, previous_values = self._emit_condition_check(builder, draws, is_valid)
            stores = store_valid_draws(previous_values, logical_not(is_valid))
        else:
            stores = store_valid_draws(draws, is_valid)
        builder.emit_row_loop(
            block.size, *stores, store_add(rejection_count, logical_not(is_valid))
        )
        needs_fallback = ONE if conditional.is_scale_mixture else less(0, rejection_count)
        with builder.emit_if(needs_fallback, probability=_FALLBACK_PROBABILITY):
            self.children[0].emit_code(builder)

    def _emit_condition_check(
        self, builder: KernelBuilder, draws: Draws, is_valid: Expr
    ) -> tuple[Expr, Draws]:
        """Store the valid `draws`. Return whether the conditions hold, and the previous values."""
        [block] = self.blocks
        previous_values = {x: allocate_row_array(builder.memory, block.size) for x in draws}
        was_valid = allocate_row_array(builder.memory, block.size, BINARY)
        builder.emit_row_loop(
            block.size,
            *(store(previous_value, x) for x, previous_value in previous_values.items()),
            store(was_valid, is_valid),
            *store_valid_draws(draws, is_valid),
        )
        log_indicator_sum = emit_element_sums(
            builder, block, list(self.conditional.iterate_current_terms("conditions"))
        )
        return logical_and(was_valid, less_equal(0, log_indicator_sum)), previous_values

    @property
    def has_tuning_parameters(self) -> bool:
        return self.is_truncated

    def tune_parameters(self, memory: FloatArray, window: AdaptationWindow, kernel: Kernel) -> None:
        for fallback_update in self.children:
            fallback_update.tune_parameters(memory, window, kernel)


def propose_conjugate_draw(analysis: BlockAnalysis) -> Proposal:
    """Propose the update for independent continuous elements whose family can be drawn from."""
    block, method = analysis.block, "conjugate draw"
    if block.is_integer or block.plate.constraint:
        return None
    if (conditional := analysis.conditional) is None:
        return Rejection([block], method, analysis.dependence_reason)
    if conditional.family is None or conditional.family.distribution is None:
        return Rejection([block], method, "its terms match no family with an exact draw")
    return Candidate([block], method, lambda memory: ConjugateUpdate(memory, block, conditional))
