"""The compiled loop that calls the update kernels and a recorder.

The loop's kernel list holds the recorder and then the updates. Its slot table has one row for each
active update, and is found through a pointer, so a chain can switch to a longer table.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gibbsmith.algebra import random_variates as random
from gibbsmith.algebra.array_types import FloatArray
from gibbsmith.algebra.expression import ZERO, load
from gibbsmith.algebra.interval import BINARY, MAX_FINITE, Interval
from gibbsmith.algebra.primitive import clip, floor, less_equal, select
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.native.memory import MemoryAllocator
from gibbsmith.native.stores import store

_COUNT_INTERVAL = Interval(0, MAX_FINITE, is_integer=True)
_PERIOD, _COUNTDOWN, _SCAN_ORDER = range(_SLOT_WIDTH := 3)  # the columns of a slot table


class SlotTable(NamedTuple):
    """The location in chain memory of each update's period, countdown and scan position."""

    address: int
    update_count: int

    @classmethod
    def allocate_table(cls, memory: MemoryAllocator, update_count: int) -> SlotTable:
        """Allocate a table in which each of `update_count` updates runs in every sweep."""
        slots = np.ones((update_count, _SLOT_WIDTH))
        slots[:, _SCAN_ORDER] = np.arange(update_count)
        return cls(memory.allocate_array(slots.size, slots.ravel()), update_count)

    def _get_slots(self, memory: FloatArray) -> FloatArray:
        stop = self.address + self.update_count * _SLOT_WIDTH
        return memory[self.address : stop].reshape(self.update_count, _SLOT_WIDTH)

    def get_periods(self, memory: FloatArray) -> FloatArray:
        """Return the number of sweeps between calls of each update; shape (update_count,)."""
        return self._get_slots(memory)[:, _PERIOD]

    def set_periods(self, memory: FloatArray, periods: FloatArray) -> None:
        """Set the `periods`, of shape (update_count,), and restart the countdowns."""
        self._get_slots(memory)[:, [_PERIOD, _COUNTDOWN]] = periods[:, None]

    def copy_slots(self, memory: FloatArray, source: SlotTable) -> None:
        """Overwrite the first rows with those of the shorter table `source`."""
        self._get_slots(memory)[: source.update_count] = source._get_slots(memory)


class _LoopAddresses(NamedTuple):
    """The addresses of the loop's arguments, and of the row index that it gives the recorder."""

    row_count: int
    thin: int
    is_recording: int
    slot_table: int
    update_count: int
    row_index: int


@lru_cache(maxsize=64)
def _emit_sweep_loop(addresses: _LoopAddresses, is_random_scan: bool) -> KernelBuilder:
    builder = KernelBuilder(MemoryAllocator(np.zeros(0)))
    update_count = builder.bind_value(load(addresses.update_count, _COUNT_INTERVAL))
    table = builder.bind_value(load(addresses.slot_table, _COUNT_INTERVAL))
    with builder.emit_loop(load(addresses.row_count, _COUNT_INTERVAL)) as row:
        with (
            builder.emit_loop(load(addresses.thin, _COUNT_INTERVAL)),
            builder.emit_loop(update_count) as position,
        ):
            update_index = position
            if is_random_scan:  # one step of a Fisher-Yates shuffle
                swap_position = builder.bind_value(
                    position + floor(random.draw_uniform() * (update_count - position))
                )
                entry, swap_entry = (
                    load(table + _SLOT_WIDTH * index + _SCAN_ORDER, _COUNT_INTERVAL)
                    for index in (position, swap_position)
                )
                builder.emit_stores(store(entry, swap_entry), store(swap_entry, entry))
                update_index = builder.bind_value(clip(entry, 0, update_count - 1))
            slot = table + _SLOT_WIDTH * update_index
            countdown = load(slot + _COUNTDOWN)
            is_due = builder.bind_value(less_equal(countdown, 1))
            builder.emit_assignment(countdown, select(is_due, load(slot + _PERIOD), countdown - 1))
            with builder.emit_if(is_due):
                builder.emit_kernel_call(update_index + 1)
        builder.emit_assignment(load(addresses.row_index), row)
        with builder.emit_if(load(addresses.is_recording, BINARY)):
            builder.emit_kernel_call(ZERO)
    return builder


class SweepLoop:
    """The code of the sweep kernel, and its arguments, which are allocated in `memory`.

    With `is_random_scan`, each sweep calls the updates in a new random order.
    """

    def __init__(self, memory: MemoryAllocator, is_random_scan: bool) -> None:
        self._addresses = _LoopAddresses(
            *(memory.allocate_array(1) for _ in _LoopAddresses._fields)
        )
        self.row_index = load(self._addresses.row_index, _COUNT_INTERVAL)
        self.builder = _emit_sweep_loop(self._addresses, is_random_scan)

    def set_arguments(
        self, memory: FloatArray, slots: SlotTable, row_count: int, thin: int, is_recording: bool
    ) -> None:
        """Make the next call run `row_count` times `thin` sweeps of the updates in `slots`.

        Every call sets all arguments, so no address or kernel index comes from a saved chain.
        """
        start = self._addresses.row_count
        arguments = row_count, thin, is_recording, slots.address, slots.update_count
        memory[start : start + len(arguments)] = arguments
