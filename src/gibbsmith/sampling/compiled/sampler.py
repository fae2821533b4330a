"""The compiled `SamplerBackend` and its chains: shared updates combined with one recorder."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np

from gibbsmith import thresholds
from gibbsmith.algebra.array_types import FloatArray
from gibbsmith.files.escaping import to_printable
from gibbsmith.native.host.cpu import describe_platform, get_vector_width
from gibbsmith.native.memory import make_aligned_copy
from gibbsmith.posterior.run_state import RunState
from gibbsmith.sampling.compiled.adaptation import WarmupAdapter
from gibbsmith.sampling.compiled.chain_state import CompiledChainState
from gibbsmith.sampling.compiled.exploration import Explorer
from gibbsmith.sampling.compiled.update_schedule import CompiledUpdates
from gibbsmith.sampling.protocol import IncompatibleSnapshotError, Snapshot

_REGION_KEYS = ("memory", "joint_memory")  # the snapshot entries of `UpdateSchedule.regions`


class CompiledSampler:
    """Creates chains that run the updates of `compiled` and record the variables in `monitor`.

    `monitor` is None for the default variables. A snapshot does not depend on `monitor`, so any
    sampler of the same model and scan can restore it.
    """

    def __init__(self, compiled: CompiledUpdates, monitor: tuple[str, ...] | None) -> None:
        self.compiled, self._monitor = compiled, monitor
        monitors, _ = compiled.get_recorder(monitor)
        self._explorer = Explorer(compiled, monitor)
        self.variables = monitors.variables
        self.is_continuous_latent = monitors.is_continuous_latent
        self.min_warmup_sweeps = thresholds.MIN_WARMUP_SWEEPS if compiled.plan.updates else 0

    @property
    def compile_seconds(self) -> float:
        return self.compiled.compile_seconds

    def start_chains(
        self, seed: int, inits: Sequence[Mapping[str, Any] | None]
    ) -> list[CompiledChain]:
        seeds = np.random.SeedSequence(seed).spawn(len(inits))
        rows = [] if any(inits) else self._explorer.select_start_rows(seed)
        return list(map(self.start_chain, seeds, inits, cycle(rows or [None]), strict=False))

    def start_chain(
        self,
        seed: np.random.SeedSequence,
        inits: Mapping[str, Any] | None,
        start_row: FloatArray | None = None,
    ) -> CompiledChain:
        """Return a chain at `start_row`, shape (traced_count,), or else at generated values."""
        compiled, generator = self.compiled, np.random.Generator(np.random.SFC64(seed))
        memory, values = (
            compiled.create_memory(),
            compiled.initialiser.generate_state(generator, inits),
        )
        for addresses in (np.flatnonzero(compiled.plan.graph.free_mask), compiled.traced_addresses):
            memory[addresses] = values[addresses]
        if start_row is not None:
            memory[compiled.traced_addresses] = start_row
        state = CompiledChainState(compiled, compiled.base_schedule, memory, generator)
        chain = CompiledChain(state, self._monitor)
        chain.adapter.start_adaptation()
        return chain

    def find_exploration_problems(
        self, run_state: RunState, snapshots: Sequence[Snapshot]
    ) -> list[tuple[str, str]]:
        chains = [self.restore_chain(snapshot).state for snapshot in snapshots]
        return self._explorer.find_problems(run_state, chains)

    def restore_chain(self, snapshot: Snapshot) -> CompiledChain:
        _check_platform(snapshot)
        _check_vector_width(snapshot)
        compiled = self.compiled
        has_joint_updates = _REGION_KEYS[1] in snapshot
        schedule = compiled.get_joint_schedule() if has_joint_updates else compiled.base_schedule
        memory = compiled.create_memory()
        for key, region in zip(_REGION_KEYS, schedule.regions, strict=False):
            if snapshot[key].shape != memory[region].shape:
                raise IncompatibleSnapshotError(
                    f"a chain state has {snapshot[key].size} values, expected {memory[region].size}"
                )
            memory[region] = snapshot[key]
        # Values read from a file must never determine an address.
        compiled.plan.memory.reset_constants(memory)
        bit_generator = np.random.SFC64()
        bit_generator.state = {**bit_generator.state, "state": {"state": snapshot["generator"]}}
        state = CompiledChainState(compiled, schedule, memory, np.random.Generator(bit_generator))
        chain = CompiledChain(state, self._monitor)
        chain.adapter.restore_snapshot(snapshot)
        return chain

    def iterate_saved_inits(
        self, snapshot: Snapshot, last_draw: Mapping[str, FloatArray]
    ) -> Iterator[Mapping[str, Any]]:
        from gibbsmith.sampling.compiled.saved_values import iterate_saved_inits

        graph = self.compiled.plan.graph
        return iterate_saved_inits(graph, snapshot.get(_REGION_KEYS[0]), last_draw)


def _check_platform(snapshot: Snapshot) -> None:
    """Reject a snapshot from a platform that rounds differently."""
    saved_platform = snapshot["platform"].tobytes().decode(errors="replace")
    if saved_platform != describe_platform():
        raise IncompatibleSnapshotError(
            f"they were saved on {to_printable(saved_platform)}, and this is {describe_platform()}"
        )


def _check_vector_width(snapshot: Snapshot) -> None:
    """Reject a snapshot from a CPU with another SIMD width, which sums in another order."""
    saved_width, host_width = snapshot["vector_width"], get_vector_width()
    if saved_width != host_width:
        raise IncompatibleSnapshotError(
            f"they were saved with vector width {saved_width}, and this CPU has {host_width}"
        )


class CompiledChain:
    """A `Chain` that advances `state` and records the variables in `monitor`."""

    def __init__(self, state: CompiledChainState, monitor: tuple[str, ...] | None) -> None:
        self.state, self.adapter = state, WarmupAdapter(state)
        self.set_monitor(monitor)

    def set_monitor(self, monitor: tuple[str, ...] | None) -> None:
        """Record the variables in `monitor` from now on. The updates and their tuning are kept."""
        state = self.state
        monitors, self._recorder = state.compiled.get_recorder(monitor)
        state.memory = state.compiled.create_memory(state.memory)
        monitors.store_constant_elements(state.memory)

    def run_sweeps(self, sweep_count: int) -> None:
        self.adapter.run_sweeps(sweep_count)

    def record_draws(self, out: FloatArray, thin: int) -> None:
        row = 0
        while row < len(out) and self.adapter.is_tuning:
            self.adapter.run_sweeps(thin)
            self.state.record_rows(self._recorder, out[row : row + 1], 0)
            row += 1
        if row < len(out):
            self.state.record_rows(self._recorder, out[row:], thin)

    def stop_tuning(self) -> None:
        self.adapter.stop_adaptation()

    def take_snapshot(self) -> Snapshot:
        state = self.state
        regions = (make_aligned_copy(state.memory[region]) for region in state.schedule.regions)
        return {
            **dict(zip(_REGION_KEYS, regions, strict=False)),
            "generator": state.generator.bit_generator.state["state"]["state"].copy(),
            "vector_width": np.array(get_vector_width()),
            "platform": np.frombuffer(describe_platform().encode(), np.uint8),
            **self.adapter.take_snapshot(),
        }
