"""The burn-in draws from which updates and transforms estimate their tuning parameters."""

from collections.abc import Iterable, Iterator

import numpy as np

from gibbsmith.algebra.array_types import FloatArray, IntArray
from gibbsmith.conditionals.element_block import ElementBlock
from gibbsmith.native.memory import make_aligned_copy

# Empirical settings of the autocorrelation estimate.
_MAX_EXAMINED_ELEMENTS = 200  # per block
_MIN_AUTOCORRELATION_DRAWS = 8
_AUTOCORRELATION_LAGS = (1, 4)  # draws


class AdaptationWindow:
    """Draws of one chain over an interval of burn-in.

    Parameters
    ----------
    addresses
        The sorted addresses that were recorded, shape (address_count,).
    draws
        Their values, shape (draw_count, address_count).
    """

    def __init__(self, addresses: IntArray, draws: FloatArray) -> None:
        self.addresses = addresses
        self.draws = draws

    def get_values(self, addresses: IntArray) -> FloatArray:
        """Return a copy of the draws at `addresses`, shape (draw_count, addresses.size)."""
        return self.draws[:, np.searchsorted(self.addresses, addresses)]

    def estimate_autocorrelation_time(self, blocks: Iterable[ElementBlock]) -> float:
        """Return the largest autocorrelation time, in draws, of a continuous element of `blocks`.

        This is the AR(1) value (1 + r) / (1 - r), where r is the largest autocorrelation, corrected
        for selection bias and converted to lag 1. A window that is too short, or in which an
        element never changes, gives its number of draws.
        """
        examined_addresses = [
            block.addresses[:: -(-block.size // _MAX_EXAMINED_ELEMENTS)]
            for block in blocks
            if not block.is_integer
        ]
        if not examined_addresses:
            return 1.0
        values = self.get_values(np.concatenate(examined_addresses))
        block_sizes = np.array([addresses.size for addresses in examined_addresses])
        values -= values.mean(axis=0)
        draw_count = len(values)
        sums_of_squares = np.einsum("ij,ij->j", values, values)
        if draw_count < _MIN_AUTOCORRELATION_DRAWS or not sums_of_squares.all():
            return float(draw_count)
        # The maximum of n estimates exceeds their mean by about sqrt(2 log n) standard errors.
        selection_bias = np.sqrt(2 * np.log(block_sizes) / draw_count)
        decay_rate = 0.0
        for lag in _AUTOCORRELATION_LAGS:
            correlations = np.einsum("ij,ij->j", values[lag:], values[:-lag]) / sums_of_squares
            block_maxima = np.maximum.reduceat(correlations, block_sizes.cumsum() - block_sizes)
            # The root amplifies noise at longer lags, so they lose two more standard errors.
            margin = selection_bias + (lag > 1) * 2 / draw_count**0.5
            block_maxima -= margin * (1 - block_maxima**2)
            max_correlation = float(np.fmax.reduce(block_maxima, initial=0))
            decay_rate = max(decay_rate, max_correlation ** (1 / lag))
        return (1 + decay_rate) / (1 - decay_rate)

    def add_columns(self, addresses: IntArray, values: FloatArray) -> AdaptationWindow:
        """Return a new window that also has `values`, shape (draw_count, n), at n `addresses`."""
        all_addresses = np.append(self.addresses, addresses)
        order = np.argsort(all_addresses)
        return AdaptationWindow(all_addresses[order], np.hstack([self.draws, values])[:, order])

    def iterate_states(self, memory: FloatArray, max_count: int) -> Iterator[FloatArray]:
        """Yield the chain's `memory` set to each of at most `max_count` evenly spaced draws.

        Every iteration overwrites and yields the same copy of `memory`.
        """
        state = make_aligned_copy(memory)
        for draw in self.draws[:: -(-len(self.draws) // max_count)]:
            state[self.addresses] = draw
            yield state
