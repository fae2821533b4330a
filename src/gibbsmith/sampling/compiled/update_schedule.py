"""The compiled updates of a model, which all its chains and monitor sets share.

Chain memory is divided into regions, so that a snapshot does not depend on what is recorded:

- The base region starts at address 0. It holds the model's state and what the base updates use.
- The joint region is allocated when a chain first enables the joint updates.
- Each recorder has a region of scratch arrays, before or after that, which is never saved.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from time import perf_counter
from typing import NamedTuple

import numpy as np

from gibbsmith.algebra.array_types import FloatArray, IntArray
from gibbsmith.graph.graph import Graph
from gibbsmith.native.host.garbage_collection import pause_garbage_collection
from gibbsmith.native.jit import Kernel, compile_kernels, optimise_kernels
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.native.memory import get_address, make_aligned_copy
from gibbsmith.planning.permutation_updates import plan_permutations
from gibbsmith.planning.planner import SamplingPlan
from gibbsmith.sampling.compiled.monitors import MonitorSet
from gibbsmith.sampling.compiled.recorders import Recorder, expand_spans, find_traced_spans
from gibbsmith.sampling.compiled.sweep_loop import SlotTable, SweepLoop
from gibbsmith.sampling.initialisation.initialiser import Initialiser
from gibbsmith.updates.base import Update


class ScheduledUpdate(NamedTuple):
    """An update, its kernel, and the address at which the kernel accumulates its cost."""

    update: Update
    kernel: Kernel
    cost_address: int


class UpdateSchedule(NamedTuple):
    """The updates that a chain runs: the base updates, and then any number of joint updates.

    Each chain keeps the updates' periods in `slots`. `regions` are the slices of chain memory that
    determine its future draws.
    """

    base_updates: Sequence[ScheduledUpdate]
    joint_updates: Sequence[ScheduledUpdate]
    slots: SlotTable
    regions: Sequence[slice]

    @property
    def updates(self) -> list[ScheduledUpdate]:
        return [*self.base_updates, *self.joint_updates]

    @property
    def cost_addresses(self) -> IntArray:
        return np.array([scheduled.cost_address for scheduled in self.updates], int)


class CompiledUpdates:
    """The plan of `graph` in machine code. `scan` is "fixed" or "random".

    Kernels are compiled in batches, because each LLVM module has a fixed cost. The recorder for
    `monitor` is part of the first batch.
    """

    def __init__(self, graph: Graph, scan: str, monitor: tuple[str, ...] | None) -> None:
        start_time = perf_counter()
        self.plan = plan = SamplingPlan(graph)
        self.permutations = list(plan_permutations(plan))
        monitors = MonitorSet(graph, monitor, self.permutations)
        self.sweep_loop = SweepLoop(plan.memory, scan == "random")
        self.initialiser = Initialiser(plan)

        spans = find_traced_spans(plan)
        self.traced_addresses = expand_spans(spans)
        trace_builder = KernelBuilder(plan.memory)
        trace_builder.emit_output_copy(self.sweep_loop.row_index, spans)
        update_builders, cost_addresses = self._emit_updates(plan.updates)
        slots = SlotTable.allocate_table(plan.memory, len(plan.updates))
        base_region = slice(0, plan.memory.size)

        *kernels, trace_kernel, guess_kernel, density_kernel = compile_kernels(
            [self.sweep_loop.builder, self._emit_recorder(monitors), *update_builders],
            [trace_builder, *self.initialiser.builders],
        )
        self.sweep_kernel, draw_kernel, *update_kernels = kernels
        self.initialiser.kernels = [guess_kernel, density_kernel]
        self.density_cost = density_kernel.cost
        self.trace_recorder = Recorder(trace_kernel, self.traced_addresses.size)
        base_updates = list(
            map(ScheduledUpdate, plan.updates, update_kernels, cost_addresses, strict=True)
        )
        self.base_schedule = UpdateSchedule(base_updates, [], slots, [base_region])
        self._joint_schedule: UpdateSchedule | None = None
        self._recorders = {monitor: (monitors, Recorder(draw_kernel, monitors.column_count))}
        self._memory_template = plan.memory.create_vector()
        self._lock = threading.Lock()
        self.compile_seconds = perf_counter() - start_time

    def _emit_updates(self, updates: Sequence[Update]) -> tuple[list[KernelBuilder], list[int]]:
        """Return the code of each of `updates`, and the address of its cost counter."""
        memory = self.plan.memory
        cost_counters = [memory.allocate_scalar() for _ in updates]
        builders = [KernelBuilder(memory, cost_counter) for cost_counter in cost_counters]
        for update, builder in zip(updates, builders, strict=True):
            update.emit_code(builder)
        return builders, list(map(get_address, cost_counters))

    def _emit_recorder(self, monitors: MonitorSet) -> KernelBuilder:
        builder = KernelBuilder(self.plan.memory)
        monitors.emit_recorder(builder, self.sweep_loop.row_index)
        return builder

    @contextmanager
    def _time_compilation(self) -> Iterator[None]:
        start_time = perf_counter()
        with pause_garbage_collection():
            yield
        self.compile_seconds += perf_counter() - start_time

    def _compile_extension[Result](self, compile_code: Callable[[], Result]) -> Result:
        """Return `compile_code()`, and add its allocations to chain memory unless it raises."""
        memory = self.plan.memory
        previous_layout = memory.copy_layout()
        try:
            with self._time_compilation():
                result = compile_code()
                template = memory.create_vector()
        except BaseException:
            memory.adopt_layout(previous_layout)
            raise
        self._memory_template = template
        return result

    def get_recorder(self, monitor: tuple[str, ...] | None) -> tuple[MonitorSet, Recorder]:
        """Return the variables recorded for `monitor` and their recorder, compiling it once."""
        with self._lock:
            if monitor not in self._recorders:
                self._recorders[monitor] = self._compile_extension(
                    partial(self._compile_recorder, monitor)
                )
            return self._recorders[monitor]

    def _compile_recorder(self, monitor: tuple[str, ...] | None) -> tuple[MonitorSet, Recorder]:
        monitors = MonitorSet(self.plan.graph, monitor, self.permutations)
        [kernel] = compile_kernels([self._emit_recorder(monitors)])
        return monitors, Recorder(kernel, monitors.column_count)

    def get_joint_schedule(self) -> UpdateSchedule:
        """Return the schedule with the joint updates, planning and compiling them once.

        It equals `base_schedule` if no joint update applies.
        """
        with self._lock:
            if self._joint_schedule is None:
                self._joint_schedule = self._compile_extension(self._compile_joint_schedule)
            return self._joint_schedule

    def _compile_joint_schedule(self) -> UpdateSchedule:
        from gibbsmith.planning.joint_update import build_joint_updates

        memory, base = self.plan.memory, self.base_schedule
        start_address = memory.start_region()
        if not (updates := list(build_joint_updates(self.plan))):
            return base
        builders, cost_addresses = self._emit_updates(updates)
        slots = SlotTable.allocate_table(memory, len(base.base_updates) + len(updates))
        return UpdateSchedule(
            base.base_updates,
            list(
                map(
                    ScheduledUpdate, updates, compile_kernels(builders), cost_addresses, strict=True
                )
            ),
            slots,
            [*base.regions, slice(start_address, memory.size)],
        )

    def create_memory(self, previous: FloatArray | None = None) -> FloatArray:
        """Return a chain memory for all code compiled so far, which extends `previous` if given."""
        with self._lock:
            if previous is None:
                return make_aligned_copy(self._memory_template)
            if previous.size == self._memory_template.size:
                return previous
            return self.plan.memory.create_vector(previous)

    def record_kernel_calls(self, call_counts: Sequence[tuple[Kernel, float]]) -> None:
        """Add each kernel's number of calls, and optimise those called often enough to benefit."""
        with self._lock:
            if hot_kernels := [
                kernel for kernel, count in call_counts if kernel.record_calls(count)
            ]:
                with self._time_compilation():
                    optimise_kernels(hot_kernels)
