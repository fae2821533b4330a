"""The mutable state of one compiled chain, and the call that advances it."""

import numpy as np

from gibbsmith.algebra.array_types import FloatArray
from gibbsmith.sampling.compiled.recorders import Recorder
from gibbsmith.sampling.compiled.update_schedule import CompiledUpdates, UpdateSchedule

_CALL_COUNT_INTERVAL_SWEEPS = 100  # between call-count updates for tiered compilation; empirical


class CompiledChainState:
    """A chain's `memory`, random `generator` and active `schedule` of the updates in `compiled`."""

    def __init__(
        self,
        compiled: CompiledUpdates,
        schedule: UpdateSchedule,
        memory: FloatArray,
        generator: np.random.Generator,
    ) -> None:
        self.compiled, self.memory, self.generator = compiled, memory, generator
        self._set_schedule(schedule)
        self._unreported_sweeps = 0

    def _set_schedule(self, schedule: UpdateSchedule) -> None:
        self.schedule = schedule
        self._update_kernels = [scheduled.kernel for scheduled in schedule.updates]

    @property
    def periods(self) -> FloatArray:
        """The number of sweeps between calls of each update of `schedule`."""
        return self.schedule.slots.get_periods(self.memory)

    def set_periods(self, periods: FloatArray) -> None:
        """Set one period for each update of `schedule`."""
        self.schedule.slots.set_periods(self.memory, periods)

    def enable_joint_updates(self) -> None:
        """Append the model's joint updates, if it has any, to the schedule."""
        schedule = self.compiled.get_joint_schedule()
        self.memory = self.compiled.create_memory(self.memory)
        schedule.slots.copy_slots(self.memory, self.schedule.slots)
        self._set_schedule(schedule)

    def run_sweeps(self, sweep_count: int) -> None:
        """Run `sweep_count` sweeps without recording."""
        self._call_sweep_kernel(1, sweep_count, self.compiled.trace_recorder, None)

    def record_rows(self, recorder: Recorder, out: FloatArray, thin: int) -> None:
        """Fill each row of `out`, of shape (row_count, column_count), after `thin` more sweeps."""
        if not out.flags.c_contiguous or out.shape[1] != recorder.column_count:
            raise ValueError(
                f"out must be C-contiguous with {recorder.column_count} columns, "
                f"but has shape {out.shape} and strides {out.strides}"
            )
        self._call_sweep_kernel(len(out), thin, recorder, out)

    def _call_sweep_kernel(
        self, row_count: int, thin: int, recorder: Recorder, out: FloatArray | None
    ) -> None:
        compiled = self.compiled
        self._unreported_sweeps += row_count * thin
        if self._unreported_sweeps >= _CALL_COUNT_INTERVAL_SWEEPS:
            update_calls = (self._unreported_sweeps / self.periods).tolist()
            compiled.record_kernel_calls(
                [
                    (compiled.sweep_kernel, sum(update_calls)),
                    (recorder.kernel, 0 if recorder is compiled.trace_recorder else row_count),
                    *zip(self._update_kernels, update_calls, strict=True),
                ]
            )
            self._unreported_sweeps = 0
        compiled.sweep_loop.set_arguments(
            self.memory, self.schedule.slots, row_count, thin, out is not None
        )
        compiled.sweep_kernel(
            self.memory, self.generator, out, [recorder.kernel, *self._update_kernels]
        )
