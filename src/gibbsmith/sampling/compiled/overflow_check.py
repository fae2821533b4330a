"""Detect a posterior that is cut off where one of the model's values overflows.

A state in which a value overflows has density zero, so the chains mix well below that boundary and
no other diagnostic notices it. The sign is a value that approaches the largest double while ranging
over many orders of magnitude; a value that is large because of its unit has a narrow range.
"""

from collections.abc import Sequence

import numpy as np

from gibbsmith import thresholds
from gibbsmith.algebra.array_types import FloatArray
from gibbsmith.algebra.elementary import exp, general_power
from gibbsmith.algebra.evaluation import evaluate_exprs
from gibbsmith.algebra.primitive import is_call_to
from gibbsmith.algebra.rewrite import list_nodes
from gibbsmith.native.tail_table import ExtendedEnd
from gibbsmith.sampling.compiled.chain_state import CompiledChainState
from gibbsmith.sampling.compiled.pilot_chain import PilotRunner


class OverflowCheck:
    """Tests the stored nodes and the exponentials of the log density of `runner`'s model."""

    def __init__(self, runner: PilotRunner) -> None:
        self._runner, plan = runner, runner.compiled.plan
        target = plan.base.target
        is_extended = (plan.memory.tails.get_ends(runner.addresses) & ExtendedEnd.UPPER.value) > 0
        # Blocks that are integrated out of the base target do not restrict the other elements.
        base_addresses = np.concatenate([block.addresses for block in plan.base.blocks])
        self._elements = np.flatnonzero(np.isin(runner.addresses, base_addresses) & ~is_extended)
        stored_addresses = (x.addresses for item in target.components for x in item.plates)
        self._addresses = np.concatenate([runner.addresses[self._elements], *stored_addresses])
        nodes = [x for x in list_nodes([x.value for x in target.factors]) if not x.is_constant]
        self._exponentials = [
            x for x in nodes if is_call_to(x, exp) or is_call_to(x, general_power)
        ]
        if self._exponentials:  # a square of one overflows sooner
            self._exponentials += [x for x in nodes if x.op == "pow" and x.exponent > 1]

    def find_element(self, chains: Sequence[CompiledChainState]) -> int | None:
        """Advance `chains`, and return None if no value is near overflow.

        Otherwise return the index of the latent element of the runner with the largest magnitude.
        """
        runner, elements = self._runner, self._elements
        smallest, largest = np.full(self._addresses.size, np.inf), np.zeros(self._addresses.size)
        has_overflow = False
        for chain in chains if elements.size else ():
            for _ in range(thresholds.OVERFLOW_CHECK_ROWS):
                chain.run_sweeps(thresholds.PILOT_THIN)
                row = chain.memory[runner.compiled.traced_addresses]
                has_overflow = has_overflow or self._has_overflowing_exponential(row)
                runner.load_row(row)
                magnitudes = np.abs(runner.state[self._addresses])
                np.fmin(smallest, magnitudes, out=smallest)
                np.fmax(largest, magnitudes, out=largest, where=magnitudes < np.inf)
        is_wide = smallest < largest / thresholds.MIN_OVERFLOW_RANGE
        if has_overflow or (is_wide & (largest > thresholds.NEAR_OVERFLOW)).any():
            return int(elements[largest[: elements.size].argmax()])
        return None

    def _has_overflowing_exponential(self, row: FloatArray) -> bool:
        """Return whether an exponential is large at `row`, and the density is zero at twice `row`.

        The second condition clears the exponentials that are evaluated in a stable form.
        """
        if not self._exponentials:
            return False
        runner, doubled_row = self._runner, row.copy()
        values = row[runner.columns]
        is_doubled = ~runner.is_integer & (runner.lower < 2 * values) & (2 * values < runner.upper)
        doubled_row[runner.columns[is_doubled]] *= 2
        if runner.load_row(doubled_row) > -np.inf:
            return False
        runner.load_row(row)
        return any(
            ((values > thresholds.NEAR_OVERFLOW) & (values < np.inf)).any()
            for values in evaluate_exprs(self._exponentials, runner.state)
        )
