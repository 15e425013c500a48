"""Misses in a cache of any size and ways."""

from __future__ import annotations

import math
from typing import NamedTuple

from dslc.analysis.demand import misses
from dslc.model.body import LINE, MEASURED_WAYS, WIDER_CACHES, WIDER_WAYS
from dslc.model.units import format_size

_SPREAD = (0.5625, 0.6875, 0.8125, 0.9375)  # a working set S spans S/2 to S


class Cache(NamedTuple):
    size: int
    ways: int = MEASURED_WAYS

    def __str__(self) -> str:
        return format_size(self.size) + self._suffix

    @property
    def key(self) -> str:
        """In JSON."""
        return f"{self.size}{self._suffix}"

    @property
    def _suffix(self) -> str:
        return "" if self.ways == MEASURED_WAYS else f":{self.ways}"

    def misses(self, working_sets: dict[int, float]) -> float:
        """Those measured, and the conflicts that other ways add or spare if lines fall on sets at random."""

        if self.size in WIDER_CACHES and self.ways == WIDER_WAYS:
            return misses(working_sets, self.size)

        def change(size: int) -> float:
            loads = [part * (size - LINE) / self.size for part in _SPREAD]
            return sum(_evicted(it, self.ways) - _evicted(it, MEASURED_WAYS) for it in loads) / len(loads)

        changed = misses(working_sets, self.size) + sum(count * change(size) for size, count in working_sets.items())
        return min(sum(working_sets.values()), max(misses(working_sets, 2 * self.size), changed))


def _evicted(load: float, ways: int) -> float:
    """The chance that a line's set has filled, once `load` times the cache's size has been touched."""
    mean = load * ways
    if mean <= 0:
        return 0.0
    return 1 - sum(math.exp(count * math.log(mean) - mean - math.lgamma(count + 1)) for count in range(ways))
