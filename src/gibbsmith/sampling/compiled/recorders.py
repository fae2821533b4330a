"""Recorders: kernels that copy values from a chain's memory to one row of an output array."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gibbsmith.algebra.array_types import IntArray
from gibbsmith.native.jit import Kernel
from gibbsmith.planning.planner import SamplingPlan


class Recorder(NamedTuple):
    """A `kernel` that writes rows of `column_count` values."""

    kernel: Kernel
    column_count: int


def find_traced_spans(plan: SamplingPlan) -> list[tuple[int, int]]:
    """Return disjoint (start, stop) address ranges that cover all state that `plan` updates."""
    address_arrays = [block.addresses for block in plan.blocks]
    address_arrays += [
        plate.addresses for component in plan.target.components for plate in component.plates
    ]
    spans: list[tuple[int, int]] = []
    for start, stop in sorted(
        (int(addresses.min()), int(addresses.max()) + 1) for addresses in address_arrays
    ):
        if spans and start <= spans[-1][1]:
            start, stop = spans[-1][0], max(spans.pop()[1], stop)
        spans.append((start, stop))
    return spans


def expand_spans(spans: Sequence[tuple[int, int]]) -> IntArray:
    """Return the addresses in the (start, stop) ranges `spans`, in order."""
    return np.concatenate([np.zeros(0, int), *(np.arange(*span) for span in spans)])
