"""Validate the keyword arguments of a run."""

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gibbsmith.errors import GibbsmithError, LimitError, suggest_name
from gibbsmith.execution.progress import print_note
from gibbsmith.files.model_data.data_file import DataFile
from gibbsmith.files.reading import FilePath
from gibbsmith.posterior.run_state import DEFAULT_TIME_LIMIT, SamplingSettings
from gibbsmith.posterior.selection import split_selectors

type DataSource = Mapping[str, Any] | FilePath
type DataSources = DataSource | Sequence[DataSource] | None

MAX_CHAINS = 1024  # an arbitrary bound that catches mistyped arguments
MAX_SWEEPS = 10**15  # below 2**53, so that float64 counters are exact
_MAX_THIN = 10**9  # sweeps; an arbitrary bound
_MAX_SEED = 2**128  # the size of the entropy pool of NumPy's SeedSequence


def validate_settings(**keywords: Any) -> SamplingSettings:
    """Return validated settings from `keywords` of `Model.sample`, with a seed filled in."""
    for name in keywords:
        if name not in SamplingSettings._fields:
            raise GibbsmithError(
                f"Unknown keyword {name}.", hint=suggest_name(name, SamplingSettings._fields)
            )
    requested = SamplingSettings(**{"seed": None, **keywords})  # type: ignore[arg-type]
    if requested.scan not in ("fixed", "random"):
        raise GibbsmithError(f'scan must be "fixed" or "random", not {requested.scan!r}.')
    is_unlimited = requested.time_limit is None or requested.time_limit == math.inf
    return SamplingSettings(
        seed=validate_seed(requested.seed),
        draws=None if requested.draws is None else validate_integer("draws", requested.draws, 1),
        burn_in=None
        if requested.burn_in is None
        else validate_integer("burn_in", requested.burn_in, 0),
        thin=validate_integer("thin", requested.thin, 1, _MAX_THIN),
        chains=validate_integer("chains", requested.chains, 1, MAX_CHAINS),
        monitor=None
        if requested.monitor is None
        else split_selectors("monitor", requested.monitor),
        scan=requested.scan,
        target_ess=validate_positive_number("target_ess", requested.target_ess),
        time_limit=None
        if is_unlimited
        else validate_positive_number("time_limit", requested.time_limit),
        memory_gb=None
        if requested.memory_gb is None
        else validate_positive_number("memory_gb", requested.memory_gb),
    )


def warn_if_time_limit_ignored(settings: SamplingSettings) -> bool:
    """Print a note and return True if `settings` has both `draws` and a custom `time_limit`."""
    if is_ignored := bool(settings.draws) and settings.time_limit not in (None, DEFAULT_TIME_LIMIT):
        print_note("Note: no time limit applies when draws is given.")
    return is_ignored


def validate_seed(seed: Any) -> int:
    """Return `seed` as a non-negative integer, or a random 31-bit seed if it is None."""
    if seed is None:
        return int.from_bytes(os.urandom(4)) >> 1
    return validate_integer("seed", seed, 0, _MAX_SEED)


def validate_cores(cores: Any) -> int:
    """Return the thread count `cores`, or the number of usable CPUs if it is None."""
    if cores is not None:
        return validate_integer("cores", cores, 1)
    return os.process_cpu_count() or 1


def validate_integer(name: str, value: Any, minimum: int, maximum: int = MAX_SWEEPS) -> int:
    """Return `value`, the argument `name`, as an integer in [`minimum`, `maximum`]."""
    if not _is_finite_number(value) or value < minimum or value != int(value):
        raise GibbsmithError(f"{name} must be an integer of at least {minimum}, not {value!r}.")
    if value > maximum:
        raise LimitError(f"{name} is {value:,}, which exceeds the limit of {maximum:,}.")
    return int(value)


def validate_positive_number(name: str, value: Any) -> float:
    """Return `value`, the argument `name`, as a finite positive float."""
    if not _is_finite_number(value) or value <= 0:
        raise GibbsmithError(f"{name} must be a positive number, not {value!r}.")
    return float(value)


def broadcast_inits(inits: Any, chain_count: int) -> list[Any]:
    """Return `chain_count` sets of starting values, from one set or a list of one per chain.

    A single file may hold such a list.
    """
    if not isinstance(inits, list | tuple):
        inits = [inits]
    if len(inits) == 1 and isinstance(inits[0], str | os.PathLike):
        inits = DataFile.from_path(inits[0]).split_chains()
    if len(inits) not in (1, chain_count):
        raise GibbsmithError(
            f"There are {len(inits)} sets of inits for {chain_count} chains.",
            hint=f"Give one set for all chains or one for each, or set chains to {len(inits)}.",
        )
    return list(inits) * (chain_count // len(inits))


def _is_finite_number(value: Any) -> bool:
    if isinstance(value, float | np.floating):
        return math.isfinite(value)
    return isinstance(value, int | np.integer) and not isinstance(value, bool)
