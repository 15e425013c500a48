"""Arithmetic on working sets. A row of size S counts the touches that hit in a cache of S, and miss in one of S/2.

Sizes here are in a cache's entries, which are lines or pages.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable

import numpy as np

from dslc.ir.bodies.models import Array

Rows = dict[float, float]

_EDGES = np.concatenate([[0], np.outer(2.0 ** np.arange(40), 1 + np.arange(16) / 16).ravel()])
_REPEATING = 0.8  # of a footprint: a measured cache of that size misses about all of it
_WITHIN_ROW = 0.5 + (np.arange(8) + 0.5) / 16


def in_entries(working_sets: dict[int, float], entry_bytes: int, factor: float = 1.0) -> Rows:
    return {size / entry_bytes: count * factor for size, count in working_sets.items() if count > 0}


def misses(rows: Rows, cache: float) -> float:
    return sum(count * min(1.0, max(0.0, 2 - 2 * cache / size)) for size, count in rows.items())


def misses_in(rows: Rows, caches: Array | tuple[float, ...]) -> Array:
    sizes = np.asarray(caches, float)
    return np.asarray(sum((count * np.clip(2 - 2 * sizes / size, 0, 1) for size, count in rows.items()), 0 * sizes))


def scaled(rows: Rows, factor: float) -> Rows:
    return {size: count * factor for size, count in rows.items()}


def summed(parts: Iterable[Rows]) -> Rows:
    total: Rows = {}
    for rows in parts:
        for size, count in rows.items():
            total[size] = total.get(size, 0.0) + count
    return total


def without(rows: Rows, spent: Rows) -> Rows:
    """What one row cannot give comes out of the next smaller one."""
    left: Rows = {}
    debt = 0.0
    for size in sorted({*rows, *spent}, reverse=True):
        count = rows.get(size, 0.0) - spent.get(size, 0.0) - debt
        debt = max(0.0, -count)
        if count > 0:
            left[size] = count
    return left


def mean_size(rows: Rows) -> float:
    """The harmonic mean, so that the small rows decide."""
    return sum(rows.values()) / sum(count / size for size, count in rows.items())


def footprint(rows: Rows, away: float = 0.0) -> float:
    """The distinct entries that one lap touches, if so many others are touched between two laps.

    An entry that comes round after d others takes a d-th of any cache's sets. A lap's first touches are the farthest,
    and there are as many as fill the sets once.
    """
    entries, room = 0.0, 1.0
    for size in sorted((size for size in rows if size >= away), reverse=True):
        taken = min(rows[size], room * 0.75 * size)
        entries, room = entries + taken, room - taken / (0.75 * size)
    return entries


def repeating_footprint(rows: Rows) -> float:
    """The same for a lap that is one of many like parts of a run. Each of its entries comes round after all others."""
    return min(footprint(rows), float(_EDGES[misses_in(rows, _REPEATING * _EDGES) >= _EDGES].max()))


def fill_times(rows: Rows, caches: Array) -> Array:
    """How long an empty cache of each size takes to fill, which is also the time between two touches that far apart."""
    return np.asarray(np.interp(caches, _EDGES, _fill_times(tuple(rows.items()))))


def filled_in(rows: Rows, time: float) -> float:
    """The distinct entries that are touched in so many laps."""
    return min(max(rows, default=0.0), float(np.interp(time, _fill_times(tuple(rows.items())), _EDGES)))


@functools.lru_cache(maxsize=64)
def _fill_times(rows: tuple[tuple[float, float], ...]) -> Array:
    rates = np.maximum(misses_in(dict(rows), (_EDGES[1:] + _EDGES[:-1]) / 2), 1e-12)
    return np.concatenate([[0], np.cumsum(np.diff(_EDGES) / rates)])


def period(rows: Rows, size: float) -> float:
    """The mean time between two touches of a line in the row of that size."""
    return float(fill_times(rows, size * _WITHIN_ROW).sum()) / len(_WITHIN_ROW)


def held(rows: Rows, cache: float) -> float:
    """The entries of a cache, at any moment, that will be touched again before they leave it."""
    return sum(count * period(rows, size) for size, count in rows.items() if size <= cache)


def importance(rows: Rows, caches: Array | tuple[float, ...], floor: Array | float) -> Array:
    """Makes errors relative. Just past a steep fall no cache is exact, so the misses before the fall count a little."""
    sizes = np.asarray(caches, float)
    return np.asarray(1 / (misses_in(rows, sizes) + 0.02 * misses_in(rows, sizes / 2) + floor) ** 2)
