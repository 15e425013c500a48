"""Poses the placement search its problems: on which sets of a cache lines should fall, and on which of a TLB pages.

Real programs miss in part because their lines fall unevenly on the sets. So the search may crowd some, and that is how
a path which is the same in every lap comes to have a smooth curve.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dslc.ir.bodies import curves
from dslc.ir.bodies.draft import Hot
from dslc.ir.bodies.models import (
    LAP_END,
    OTHER_END,
    WAYS,
    ZONE,
    Array,
    Models,
    Placement,
    expected_misses,
    stranger_chances,
)
from dslc.ir.bodies.schedule import Run, Schedule
from dslc.model.body import LINE, MEASURED_WAYS, WIDER_CACHES, WIDER_WAYS

_MEASURED = WAYS.index(MEASURED_WAYS)
_WIDER, _WITHIN_ROW = 0.7, 0.03  # the importance of measured caches with more ways, and of those that are not measured
_SMALLEST, _ALONE, _EXPOSED = 0.3, 0.2, 0.7  # the importance of the smallest caches, and of those figures
_TOUCHES_TRIED = 5_000_000  # by one search
_FRESH_ZONE = 1 << 24


@dataclass(frozen=True)
class Lap:
    """One path's touches of things that the search can move."""

    item: Array
    line: Array
    exposed: Array
    moment: Array
    hot: Hot
    others: Array  # misses that its `hot.rows` count and that objects make, by sets and ways
    floor: float  # misses, below which errors are not relative

    def start(self, share: float) -> Lap:
        end = int((self.moment < share).sum())
        return replace(self, item=self.item[:end], line=self.line[:end], exposed=self.exposed[:end])


@dataclass(frozen=True)
class Colouring:
    laps: list[Lap]
    sets: list[int]
    zone: Array
    length: Array
    pages: bool  # or else lines
    error: Array  # what a long run had too many, in each of the `measured_caches`
    sequential: float | None  # the share of misses that should follow the line before
    measured: bool  # whether the curves are a real program's


@dataclass(frozen=True)
class Ends:
    """How the models see the runtime's lines that each path's lap touches."""

    kind: Array
    weight: Array  # its lines, as a multiple of those that its kind stands for
    others: Hot  # of the commonest lap with an OTHER_END

    @classmethod
    def of(cls, hot: list[Hot], schedule: Schedule) -> Ends:
        apart = np.array([bool(number and each.apart) for number, each in enumerate(hot)])
        steady = np.array([each.steady for each in hot])
        usual = np.isin(np.arange(len(hot)), list(schedule.usual()))
        flows = steady * apart * usual * schedule.rates()
        others = hot[int(flows.argmax())] if flows.any() else Hot()
        lines = np.maximum(1e-9, np.where(apart, others.steady, steady[0]))
        return cls(np.where(apart, OTHER_END, LAP_END), steady / lines, others)

    def chances(self, sets: list[int]) -> Array:
        return stranger_chances(self.others.steady, sets, self.others.known, self.others.stretches)


def measured_caches(sets: list[int], *, pages: bool) -> Array:
    """Their sizes in entries, in order."""
    return np.asarray(np.outer(sets, WAYS)[_is_measured(sets, pages)])


def _is_measured(sets: list[int], pages: bool) -> Array:
    """By sets and ways."""
    ways = np.array(WAYS)
    wider = np.isin(np.outer(sets, ways) * LINE, WIDER_CACHES) & (ways == WIDER_WAYS)
    return np.asarray((ways == MEASURED_WAYS) | (wider & (not pages)))


def colour(task: Colouring, positions: Array, schedule: Schedule, models: Models, seed: int, effort: float) -> Array:
    """Aims at the misses under the spec's load, at those in its lesser phases and with a wakeup for each request, and
    at those that are exposed."""
    phases = schedule.short()
    alone = schedule.short(alone=True)[:1] if schedule.rates() != schedule.rates(alone=True) else []
    # Each figure's laps, as indices into the runs.
    runs, counted = (
        [*phases, *alone],
        [range(len(phases)), range(1, len(phases)), range(len(phases), len(phases + alone))],
    )
    counted = [each for each in counted if each]
    loads = [[lap for at in each for lap in runs[at]] for each in counted]
    figures, main = len(loads) + (task.sequential is not None), task.laps[0].hot
    ends = Ends.of([lap.hot for lap in task.laps], schedule)
    # A few passing lines are a matter of chance in each set. Many are certain, also between near touches.
    flowing = main.passing > 2 * task.sets[0]
    parts, fresh = [], 0
    for run, order in enumerate(runs):
        for (number, share), rate in order:
            lap = task.laps[number].start(share)
            weight = np.zeros((len(lap.item) + 1, figures))
            weight[:, : len(loads)] = [rate * (run in each) for each in counted]
            weight[-1] *= ends.weight[number]
            if task.sequential is not None:
                weight[:, -1] = weight[:, 0] * np.append(lap.exposed, 1 - task.sequential)
            count = round(lap.hot.passing * share) * flowing
            at = (np.arange(count) + 0.5) * len(lap.item) // max(1, count)
            item = np.insert(np.append(lap.item, ends.kind[number]), at.astype(int), len(task.zone))
            line = np.insert(np.append(lap.line, 0), at.astype(int), fresh + np.arange(count))
            parts.append((item, line, np.insert(weight, at.astype(int), 0, axis=0)))
            fresh += count
    item, line, weight = map(np.concatenate, zip(*parts, strict=True))
    strangers = main.steady + main.passing * (not flowing)
    distances = models.distances(item * _FRESH_ZONE + line)
    distances = distances * (1 + strangers / max(1.0, main.footprint))
    by_chance = [_by_chance(distances[item >= 0], weight[item >= 0, at], task.sets) for at in range(len(loads))]
    wanted, importance = map(list, zip(*map(partial(_aim, task), loads, by_chance), strict=True))
    importance[1:] = [each * _ALONE for each in importance[1:]]
    if task.sequential is not None:
        wanted.append(wanted[0] * (1 - task.sequential))
        importance.append(importance[0] * _EXPOSED / max(0.2, 1 - task.sequential) ** 2)
    problem = Placement(
        item=item,
        line=line + _FRESH_ZONE * ZONE * (item == len(task.zone)),
        weight=weight,
        zone=np.append(task.zone, task.zone.max(initial=0) + 1),
        length=np.append(task.length, ZONE),  # the passing lines' item, which is too long to move
        first_sets=task.sets[0],
        strangers=stranger_chances(strangers, task.sets, main.known, main.stretches),
        residents=_residents(main, task.sets),
        others=ends.chances(task.sets),
        steady=main.steady / max(1e-9, strangers),
        wanted=np.array(wanted),
        importance=np.array(importance),
        moves=int(effort * min(25 * (len(np.unique(item)) - 1), _TOUCHES_TRIED // len(item))),
        seed=seed,
    )
    return models.place(problem, np.append(positions, 0))[0][:-1]


def _residents(hot: Hot, sets: list[int]) -> Array:
    return stranger_chances(min(hot.steady, hot.resident), sets, dict.fromkeys(hot.known_residents, 1.0), stretches=1)


def _by_chance(distances: Array, weights: Array, sets: list[int]) -> Array:
    """The misses by sets and ways, if lines fell on sets at random."""
    caches = [tuple(float(count * ways) for count in sets) for ways in WAYS]
    return np.column_stack([expected_misses(distances, *each, weights) for each in zip(caches, WAYS, strict=True)])


def _aim(task: Colouring, order: Run, by_chance: Array) -> tuple[Array, Array]:
    caches = np.outer(task.sets, WAYS)
    laps = [(task.laps[number], share * rate) for (number, share), rate in order]
    wanted = np.asarray(sum((curves.misses_in(lap.hot.rows, caches) - lap.others) * rate for lap, rate in laps))
    whole = curves.summed(curves.scaled(lap.hot.whole, rate) for lap, rate in laps)
    floor: Array | float = sum(lap.floor * rate for lap, rate in laps)
    known = _is_measured(task.sets, task.pages)
    if task.measured:
        # The curve says nothing of other ways. There a real program misses as chance has it, and so should this one.
        ratios = (np.maximum(0, wanted[known]) + floor) / (by_chance[known] + floor)
        natural = (by_chance + floor) * np.interp(caches, caches[known], ratios) - floor
        floor, wanted = floor + np.maximum(0, natural - wanted), natural
    importance = curves.importance(whole, caches, floor)
    weights = np.where(np.array(WAYS) == MEASURED_WAYS, 1.0, np.where(known & task.measured, _WIDER, _WITHIN_ROW))
    weights = weights * np.where(caches <= caches[0, _MEASURED], _SMALLEST, 1)
    return np.maximum(0, wanted - np.interp(caches, caches[known], task.error)), importance * weights


def simulate(
    touches: tuple[Array, Array, Array],
    sets: list[int],
    hot: Hot,
    ends: Ends,
    passing: float,
    models: Models,
    *,
    pages: bool,
) -> Array:
    """The misses of items, lines and weights that stay where they are, in each of the `measured_caches`."""
    nothing, steady = np.zeros((1, len(sets), len(WAYS))), hot.steady / max(1e-9, hot.steady + passing)
    strangers = stranger_chances(hot.steady + passing, sets, hot.known, hot.stretches)
    unknown = strangers, _residents(hot, sets), ends.chances(sets), steady
    item, line, weight = touches
    problem = Placement(item, line, weight, np.zeros(1), np.ones(1), sets[0], *unknown, nothing, nothing, 0, 0)
    return np.asarray(models.place(problem, np.zeros(1))[1][0][_is_measured(sets, pages)])


def simulate_beside(lines: Array, weights: Array, held: float, sets: list[int], models: Models) -> Array:
    """By figure, the misses of those touches in the `measured_caches`, which also keep so many other lines."""
    nothing, none = np.zeros((weights.shape[1], len(sets), len(WAYS))), stranger_chances(0, sets, {}, 0)
    unknown = none, stranger_chances(held, sets, {}, Hot.stretches), none, 0.0
    problem = Placement(0 * lines, lines, weights, np.zeros(1), np.ones(1), sets[0], *unknown, nothing, nothing, 0, 0)
    return np.asarray(models.place(problem, np.zeros(1))[1][:, _is_measured(sets, pages=False)])
