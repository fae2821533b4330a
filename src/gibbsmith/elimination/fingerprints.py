"""64-bit fingerprints of multisets, with which equal subcircuits and states are merged.

Two of n distinct multisets collide with probability about n^2 / 2^65.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gibbsmith.algebra.array_types import IntArray

type FingerprintArray = NDArray[np.uint64]

# The finaliser of SplitMix64: Steele, Lea and Flood (2014), "Fast splittable pseudorandom number
# generators".
_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))


def hash_columns(*columns: NDArray[Any]) -> FingerprintArray:
    """Return a fingerprint of each row of the integer `columns`, which have one shape."""
    state: FingerprintArray = np.zeros(columns[0].shape, np.uint64)
    for column in columns:
        state += column.astype(np.uint64)
        state += _INCREMENT
        for shift, multiplier in _ROUNDS:
            state ^= state >> np.uint64(shift)
            state *= np.uint64(multiplier)
    return state


def hash_groups(groups: IntArray, members: FingerprintArray, group_count: int) -> FingerprintArray:
    """Return a fingerprint of each group's `members`, which ignores their order."""
    sums: FingerprintArray = np.zeros(group_count, np.uint64)
    np.add.at(sums, groups, members)
    return sums
