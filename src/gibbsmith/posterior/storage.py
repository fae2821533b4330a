"""Reading and writing of saved fits.

Format 1 is a NetCDF-4 (HDF5) file in ArviZ's layout, with one internal group. All names below are
part of the format, and must not follow renamings in the code. The fixtures in
tests/posterior/format_1 check that existing files still open.

The root attribute `gibbsmith_format` is the format version. The groups are:

    posterior          Monitored variables, shaped (chain, draw, *shape).
    posterior_thinned  Monitored large variables, which have fewer draws.
    observed_data      Observations, with NaN for missing elements.
    constant_data      Other data, including any that differ from their observed values.
    gibbsmith          The JSON attribute `header`, and the arrays a0, a1, ...

Empty groups other than `posterior` are omitted. The keys of `header` are:

    version       The version of gibbsmith that started the run.
    status        running, interrupted, time_limit, hopeless or finished.
    goal          `RunState.target_sweep_count`.
    most_rows     `RunState.max_row_count`.
    tuning        `RunState.is_adapting`.
    discarded     `RunState.discarded_sweep_count`.
    exploration   `RunState.exploration_problems`; optional.
    timings       Seconds spent in compile, burn_in and sampling.
    settings      The fields of `SamplingSettings`, by name.
    variables     For each variable: [name, shape, start column, is monitored, is discrete,
                  labels, dims].
    series        [sweep stride, sweep count] for each buffer: trace (the burn-in), main and,
                  if there are large variables, sparse (`Draws.thinned`).
    trace_rows    The row capacity of the buffer trace.
    sparse_rows   The row capacity of the buffer sparse, or 0.
    source        The fields of `ModelSource`, where `data` lists only the names; null for a
                  hand-written sampler. `variable_info` has, for each variable, the fields of
                  `VariableInfo` that differ from their defaults. Early files lack it.
    stored_names  For each ArviZ group, the NetCDF name of each variable.
    arrays        The keys of a0, a1, ..., in order.

The keys of the arrays are:

    must_move                 The (column,) mask `DrawLayout.is_continuous_latent`.
    trace, main, sparse       (chain, row, column): the buffer's columns that no ArviZ group
                              contains.
    <buffer>_columns          The layout columns of a buffer that stores only some.
    moments, counts           `RunningMoments.sums` and `.counts`, if sparse exists.
    snapshot/<chain>/<key>    A chain's state, under keys that the sampler defines.
    inits/<chain>/<variable>  The user's initial values.

Chains are numbered from 0. Snapshots and initial values are omitted if `source` is null. A Boolean
array is stored as unsigned bytes with the attribute `boolean`. The verdict is not stored, but
recomputed from the draws and `exploration`.

The HDF5 data are followed by the bytes `gibbsmith-crc32:` and their big-endian CRC-32.
"""

import io
import json
import math
import os
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from gibbsmith.errors import DataError
from gibbsmith.files.atomic_write import write_atomically
from gibbsmith.files.reading import FilePath
from gibbsmith.posterior.arviz_groups import LIBRARY_ATTRIBUTES, ArvizGroup, build_standard_groups
from gibbsmith.posterior.draw_layout import (
    DrawLayout,
    FloatArray,
    IndexArray,
    PosteriorVariable,
    escape_label,
)
from gibbsmith.posterior.draws import DrawBuffer, Draws, RunningMoments
from gibbsmith.posterior.run_state import TERMINAL_STATUSES, ModelSource, RunState, SamplingSettings
from gibbsmith.posterior.source_format import decode_source, encode_source

FORMAT_VERSION = 1

_INTERNAL_GROUP_NAME = "gibbsmith"
_CHECKSUM_PREFIX = b"gibbsmith-crc32:"
_TRAILER_BYTES = len(_CHECKSUM_PREFIX) + 4
_CHUNK_SIZE = 1 << 21  # bytes per read for the checksum, and values per copy of an array
_HEADER_KEY_TO_ATTRIBUTE = {
    "version": "version",
    "goal": "target_sweep_count",
    "most_rows": "max_row_count",
    "tuning": "is_adapting",
    "discarded": "discarded_sweep_count",
    "status": "status",
    "timings": "timings",
}


def write_fit(
    path: FilePath,
    run_state: RunState,
    source: ModelSource | None,
    observed: Mapping[str, FloatArray],
) -> None:
    """Write `run_state`, the model `source` and its `observed` arrays to `path` atomically.

    If `source` is None, the run cannot be resumed, so its chain states are omitted.
    """
    import h5netcdf

    groups = build_standard_groups(run_state.draws, source, observed)
    for name, group in groups.items():
        # NetCDF makes a dimension of length 0 unlimited, and h5netcdf takes quadratic time to
        # create variables on such a dimension.
        if name.startswith("posterior") and not any(
            draws.size for _, draws in group.arrays.values()
        ):
            group.arrays.clear()
            group.stored_names.clear()
    arrays = _collect_internal_arrays(run_state, source is not None)
    header = _build_header(run_state, source)
    header["stored_names"] = {name: group.stored_names for name, group in groups.items()}
    header["arrays"] = list(arrays)
    with (
        write_atomically(path) as temporary_path,
        _DeferredErrorFile(temporary_path, "r+") as raw_file,
    ):
        with h5netcdf.File(raw_file, "w") as file:
            file.attrs.update(LIBRARY_ATTRIBUTES | {"gibbsmith_format": FORMAT_VERSION})
            for name, group in groups.items():
                _write_group(file.create_group(name), group)
            internal_group = file.create_group(_INTERNAL_GROUP_NAME)
            internal_group.attrs["header"] = json.dumps(header)
            for index, values in enumerate(arrays.values()):
                dims = {f"a{index}_{axis}": size for axis, size in enumerate(values.shape)}
                internal_group.dimensions.update(dims)
                _write_array(internal_group, f"a{index}", tuple(dims), values)
        raw_file.write(
            _CHECKSUM_PREFIX + _compute_checksum(raw_file, raw_file.seek(0, os.SEEK_END))
        )
        if raw_file.deferred_error:
            raise raw_file.deferred_error


def read_fit(path: FilePath) -> tuple[RunState, ModelSource | None]:
    """Return the run state and model source saved at `path`, or raise `DataError`."""
    if not isinstance(path, str | os.PathLike):
        raise DataError(f"Expected the path of a saved fit, not {type(path).__name__}.")
    name = os.path.expanduser(path)
    if not os.path.isfile(name):
        raise DataError(f"There is no file called {name}.")
    try:
        _verify_checksum(name)
        # Through a file object, HDF5 takes no lock and shares nothing with other readers.
        with open(name, "rb") as raw_file, h5py.File(raw_file, "r") as file:
            if "gibbsmith_format" not in file.attrs:
                raise DataError(f"{name} is a NetCDF or HDF5 file, but not a saved gibbsmith fit.")
            if (version := int(np.ravel(file.attrs["gibbsmith_format"])[0])) > FORMAT_VERSION:
                raise DataError(
                    f"{name} has format version {version}, newer than the supported "
                    f"version {FORMAT_VERSION}.",
                    hint="Upgrade gibbsmith to read it.",
                )
            return _read_run_state(file)
    except PermissionError:
        raise DataError(f"Cannot read {name}: permission denied.") from None
    except (OSError, LookupError, ValueError, TypeError, ArithmeticError, RuntimeError) as error:
        raise DataError(f"{name} is damaged, or is not a saved fit: {error}") from None


def is_unfinished_run(path: FilePath) -> bool:
    """Return whether `path` is a saved fit that `resume` would continue."""
    try:
        with open(path, "rb") as raw_file, h5py.File(raw_file, "r") as file:
            return _read_header(file)["status"] not in TERMINAL_STATUSES
    except OSError, LookupError, ValueError:
        return False


class _DeferredErrorFile(io.FileIO):
    """A file that defers write errors, such as a full disk, because they can crash HDF5."""

    deferred_error: OSError | None = None

    def write(self, data: Any) -> int:
        remaining_bytes = memoryview(data).cast("B")
        size = len(remaining_bytes)
        try:
            while remaining_bytes and not self.deferred_error:
                remaining_bytes = remaining_bytes[super().write(remaining_bytes) :]
        except OSError as error:
            self.deferred_error = error
        return size

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.deferred_error = self.deferred_error or error
            return 0


def _compute_checksum(file: io.FileIO, size: int) -> bytes:
    """Return the CRC-32 of the first `size` bytes, and leave the file position at `size`."""
    file.seek(0)
    checksum = 0
    for start in range(0, size, _CHUNK_SIZE):
        checksum = zlib.crc32(file.read(min(_CHUNK_SIZE, size - start)), checksum)
    return checksum.to_bytes(4)


def _verify_checksum(name: str) -> None:
    """Verify the checksum if there is one. A file rewritten by another program has none."""
    with io.FileIO(name) as file:
        size = file.seek(max(os.path.getsize(name) - _TRAILER_BYTES, 0))
        trailer = file.read()
        if trailer.startswith(_CHECKSUM_PREFIX) and trailer != _CHECKSUM_PREFIX + _compute_checksum(
            file, size
        ):
            raise ValueError("its checksum does not match")


def _iterate_chunk_indices(shape: tuple[int, ...]) -> Iterator[tuple[Any, ...]]:
    """Yield indices that cover an array of `shape` in chunks that are cheap to copy."""
    if (size := math.prod(shape)) <= _CHUNK_SIZE or len(shape) < 2:
        yield from [(...,)] * (size > 0)
        return
    rows_per_chunk = max(1, _CHUNK_SIZE // math.prod(shape[2:]))
    for outer in range(shape[0]):
        yield from (
            (outer, slice(start, start + rows_per_chunk))
            for start in range(0, shape[1], rows_per_chunk)
        )


def _write_array(group: Any, name: str, dims: tuple[str, ...], values: NDArray[Any]) -> None:
    if values.dtype.kind == "U":
        labels = np.array([escape_label(label) for label in values.tolist()], dtype=object)
        group.create_variable(name, dims, h5py.string_dtype())[:] = labels
        return
    variable = group.create_variable(name, dims, "u1" if values.dtype == bool else values.dtype)
    if values.dtype == bool:
        variable.attrs["boolean"] = 1
    for chunk_index in _iterate_chunk_indices(values.shape):
        variable[chunk_index] = values[chunk_index]


def _write_group(target: Any, group: ArvizGroup) -> None:
    target.attrs.update(LIBRARY_ATTRIBUTES)
    coords = {escape_label(dim): coord for dim, coord in group.coords.items()}
    target.dimensions.update({dim: len(coord) for dim, coord in coords.items()})
    for dim, coord in coords.items():
        _write_array(target, dim, (dim,), coord)
    for name, (dims, values) in group.arrays.items():
        _write_array(target, escape_label(name), tuple(map(escape_label, dims)), values)


def _get_buffers_by_key(run_state: RunState) -> dict[str, DrawBuffer]:
    buffers = {
        "trace": run_state.burn_in_trace,
        "main": run_state.draws.main,
        "sparse": run_state.draws.thinned,
    }
    return {name: buffer for name, buffer in buffers.items() if buffer}


def _get_arviz_variables(draws: Draws, buffer: DrawBuffer) -> list[PosteriorVariable]:
    """Return the variables of `buffer` that are saved in ArviZ groups."""
    return [
        variable
        for variable in draws.layout.monitored_variables.values()
        if draws.get_buffer(variable) is buffer
    ]


def _find_internal_columns(draws: Draws, buffer: DrawBuffer) -> IndexArray:
    """Return the indices of the columns of `buffer` that no ArviZ group contains."""
    is_internal = np.ones(buffer.buffer.shape[2], dtype=bool)
    for variable in _get_arviz_variables(draws, buffer):
        is_internal[buffer.get_buffer_indices(variable.columns)] = False
    return np.flatnonzero(is_internal)


def _collect_internal_arrays(run_state: RunState, is_resumable: bool) -> dict[str, NDArray[Any]]:
    draws = run_state.draws
    arrays: dict[str, NDArray[Any]] = {"must_move": draws.layout.is_continuous_latent}
    for name, buffer in _get_buffers_by_key(run_state).items():
        internal_columns = _find_internal_columns(draws, buffer)
        is_all_internal = len(internal_columns) == buffer.buffer.shape[2]
        arrays[name] = buffer.values if is_all_internal else buffer.values[:, :, internal_columns]
        if buffer.columns is not None:
            arrays[f"{name}_columns"] = buffer.columns
    if draws.moments:
        arrays |= {"moments": draws.moments.sums, "counts": draws.moments.counts}
    if is_resumable:
        for kind, chains in (("snapshot", run_state.snapshots), ("inits", run_state.inits)):
            for chain, chain_arrays in enumerate(chains):
                arrays |= {
                    f"{kind}/{chain}/{key}": np.asarray(chain_arrays[key]) for key in chain_arrays
                }
    return arrays


def _build_header(run_state: RunState, source: ModelSource | None) -> dict[str, Any]:
    header = {key: getattr(run_state, name) for key, name in _HEADER_KEY_TO_ATTRIBUTE.items()}
    layout = run_state.draws.layout
    run_state.run_deferred_check()
    header["exploration"] = run_state.exploration_problems
    header["settings"] = run_state.settings._asdict()
    header["variables"] = [
        [
            name,
            list(map(int, shape)),
            int(start),
            bool(is_monitored),
            bool(is_discrete),
            labels,
            dims,
        ]
        for name, shape, start, is_monitored, is_discrete, labels, dims in layout.variables
    ]
    header["series"] = {
        name: [buffer.sweep_stride, buffer.sweep_count]
        for name, buffer in _get_buffers_by_key(run_state).items()
    }
    header["trace_rows"] = run_state.burn_in_trace.buffer.shape[1]
    header["sparse_rows"] = (
        run_state.draws.thinned.buffer.shape[1] if run_state.draws.thinned else 0
    )
    header["source"] = source and encode_source(source)
    return header


def _read_array(dataset: Any) -> NDArray[Any]:
    if dataset.dtype.kind not in "fiu" or dataset.id.get_storage_size() < dataset.nbytes:
        raise ValueError(f"{dataset.name} is not a completely stored numeric array")
    return np.asarray(dataset[...], dtype=bool if "boolean" in dataset.attrs else None)


def _read_header(file: Any) -> Any:
    text = file[_INTERNAL_GROUP_NAME].attrs["header"]
    return json.loads(text if isinstance(text, str | bytes) else text[0])


def _read_run_state(file: Any) -> tuple[RunState, ModelSource | None]:
    header = _read_header(file)
    arrays = {
        key: _read_array(file[_INTERNAL_GROUP_NAME][f"a{index}"])
        for index, key in enumerate(header["arrays"])
    }
    datasets = {
        group: {name: file[group][escape_label(stored_name)] for name, stored_name in names.items()}
        for group, names in header["stored_names"].items()
    }
    monitor = header["settings"].pop("monitor")
    settings = SamplingSettings(**header["settings"], monitor=monitor and tuple(monitor))
    variables = (
        PosteriorVariable(
            name, tuple(shape), start, is_monitored, is_discrete, tuple(labels), tuple(dims)
        )
        for name, shape, start, is_monitored, is_discrete, labels, dims in header["variables"]
    )
    layout = DrawLayout(variables, arrays["must_move"])

    buffers = {}
    for name, (sweep_stride, sweep_count) in header["series"].items():
        columns = arrays.get(f"{name}_columns")
        column_count = layout.column_count if columns is None else len(columns)
        chain_count, row_count, _ = arrays[name].shape
        storage = np.empty((chain_count, header.get(f"{name}_rows", row_count), column_count))
        buffers[name] = DrawBuffer(storage, sweep_stride, columns, sweep_count)
    moments = RunningMoments(arrays["moments"], arrays["counts"]) if "sparse" in buffers else None
    draws = Draws(layout, buffers["main"], buffers.get("sparse"), moments)
    arviz_datasets = datasets["posterior"] | datasets.get("posterior_thinned", {})
    for name, buffer in buffers.items():
        buffer.values[:, :, _find_internal_columns(draws, buffer)] = arrays.pop(name)
        for variable in _get_arviz_variables(draws, buffer):
            target = buffer.get_variable_view(variable)
            for chunk_index in _iterate_chunk_indices(target.shape):
                target[chunk_index] = arviz_datasets[variable.name][chunk_index]

    run_state = RunState(settings, draws, buffers["trace"], header["goal"])
    for key, name in _HEADER_KEY_TO_ATTRIBUTE.items():
        setattr(run_state, name, header[key])
    run_state.exploration_problems = [
        (str(element), str(cause)) for element, cause in header.get("exploration", ())
    ]
    run_state.snapshots, run_state.inits = (
        _group_arrays_by_chain(arrays, kind, settings.chains) for kind in ("snapshot", "inits")
    )
    if not (fields := header["source"]):
        return run_state, None
    data_datasets = datasets.get("observed_data", {}) | datasets.get("constant_data", {})
    data = {name: _read_array(data_datasets[name]) for name in fields["data"]}
    return run_state, decode_source(fields, data)


def _group_arrays_by_chain(
    arrays: Mapping[str, NDArray[Any]], kind: str, chain_count: int
) -> list[dict[str, Any]]:
    chains: list[dict[str, Any]] = [{} for _ in range(chain_count)]
    for key, values in arrays.items():
        if key.startswith(f"{kind}/"):
            _, chain, name = key.split("/", 2)
            chains[int(chain)][name] = values
    return chains if any(chains) else []
