"""The models that the generator solves against, and its two searches. `dslc.backends.solver` implements them.

Both searches climb a hill: they try a small change at random, and keep it unless the error grows. The error is the
sum over caches of `importance` times the square of what the misses lack of `wanted`.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from dslc.model.body import MEASURED_WAYS

Array = NDArray[Any]

WAYS = (4, 6, 8, 12)  # of the caches that a placement is tried in
DEEPEST = max(WAYS)
ZONE = 64  # the lines of a page
LAP_END, OTHER_END = -1, -2
_DENSITY = 0.6  # of the runtime's lines, the share that a request touches
_BUCKETS = np.arange(192)
# The middle of each bucket of reuse distances. There are eight to a doubling.
_DISTANCES = 2.0 ** (_BUCKETS // 8) * (1 + (_BUCKETS % 8 + 0.5) / 8) - 1


@dataclass(frozen=True)
class Grouping:
    """Which items should be one and the same to a cache, so that a lap's touches miss as wanted?"""

    item: Array  # of each touch
    size: Array  # of each item
    capacity: int  # of a group, in those sizes
    unit: float  # the entries of the cache that a group takes
    flow: float  # other entries, touched evenly over the lap
    resident: float  # those of them that lie between any two touches
    away: float  # other entries, touched between two laps
    steady: float  # those of the others whose own misses count
    footprint: float  # the entries that all groups should take together; 0 for any
    missed: Array  # from `miss_chances`
    wanted: Array
    importance: Array
    moves: int
    seed: int


@dataclass(frozen=True)
class Placement:
    """Where in its zone should each item lie, so that caches of `first_sets`, and twice as many, ... miss as wanted?

    The runtime's lines are `strangers`. Most fall on sets that the compiler cannot know, and are a matter of chance.
    """

    item: Array  # of each touch, or else LAP_END or OTHER_END
    line: Array  # of each touch, from its item's first
    weight: Array  # of each touch in each figure
    zone: Array
    length: Array
    first_sets: int
    strangers: Array  # from `stranger_chances`
    residents: Array  # likewise, for those of them that lie between any two touches
    others: Array  # likewise, for the lines that a lap with an OTHER_END touches instead
    steady: float  # the share of the strangers that stay in their sets, so that their misses count and vary
    wanted: Array  # by figure, count of sets and count of ways
    importance: Array
    moves: int
    seed: int


@dataclass(frozen=True)
class Prediction:
    """A lap's branches, for a predictor of directions by the latest outcomes, or of targets by the taken branches."""

    site: Array  # of each event
    kind: Array  # of each event: a sum of those below
    varies: Array  # whether each site tests the pattern's next bit
    pattern: Array  # that each site sets
    length: Array  # of each history
    of_targets: bool


TAKEN, INDIRECT, ENDS_LOOP, SETS_PATTERN = 1, 2, 4, 8


class Models(Protocol):
    def distances(self, trace: Array) -> Array:
        """For each touch, the other items that were touched since the last of its own; huge for a first touch."""

    def group(self, problem: Grouping) -> Array:
        """Each item's group, numbered from 0."""

    def place(self, problem: Placement, positions: Array) -> tuple[Array, Array]:
        """Better positions, and the misses that they give."""

    def predict(self, problem: Prediction) -> Array:
        """A lap's misses for each length of history, once they have been learnt."""


@functools.cache
def miss_chances(caches: tuple[float, ...], ways: int = MEASURED_WAYS) -> Array:
    """By bucket of distance and by cache, if lines fall on sets at random."""
    mean = _DISTANCES[:, None] * ways / np.array(caches)[None, :]
    held = sum(np.exp(count * np.log(mean) - mean - math.lgamma(count + 1)) for count in range(ways))
    return np.asarray(np.round(1 - held, 6))  # the last digits differ between machines


def expected_misses(
    distances: Array, caches: tuple[float, ...], ways: int = MEASURED_WAYS, weights: Array | None = None
) -> Array:
    """Of touches with those reuse distances, in each cache."""
    buckets = ((distances + 1.0).astype(np.float32).view(np.int32) >> 20) - 127 * 8
    counts = np.bincount(np.minimum(buckets, _BUCKETS[-1]), weights, len(_BUCKETS))
    return np.asarray((counts[:, None] * miss_chances(caches, ways)).sum(axis=0))


def stranger_chances(lines: float, sets: list[int], known: dict[int, float], stretches: int) -> Array:
    """For each count of sets and each set of a page, the chance that it holds 0, 1, ... of so many lines.

    `known` has the chance that one of them is in each place. The others lie in one stretch and so many more.
    """
    chances, whole = np.zeros((len(sets), ZONE, DEEPEST + 1)), min(1.0, lines / max(1e-9, sum(known.values())))
    others = max(0.0, lines - sum(known.values()))
    for level, count in enumerate(sets):
        draws = min(DEEPEST, max(1, math.ceil(others / _DENSITY / count) + stretches))
        share = min(1.0, others / count / draws)
        for held in range(draws + 1):
            chances[level, :, held] = math.comb(draws, held) * share**held * (1 - share) ** (draws - held)
        for place, chance in known.items():
            row, here = chances[level, place % min(count, ZONE)], whole * chance * min(1.0, ZONE / count)
            row[:] = (1 - here) * row + here * np.concatenate([[0], row[:-2], [row[-2:].sum()]])
    return np.round(chances, 6)
