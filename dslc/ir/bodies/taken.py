"""Pass 8: which of the steady branches are taken."""

from __future__ import annotations

import math
from random import Random

import numpy as np

from dslc.analysis.prediction import between
from dslc.ir.bodies.draft import ALWAYS_TAKEN, Draft, pick
from dslc.ir.bodies.fitting import RARE_SITE_MISS, SITE_CACHES, SITE_WEIGHTS, relative_error, runtime_sites
from dslc.ir.bodies.models import Array, Models, expected_misses
from dslc.ir.bodies.program import Op
from dslc.ir.bodies.schedule import Schedule, Stretch

_LEANINGS = (0.0, -0.5, 0.5, -1.0, 1.0, -1.5, -2.0, -3.0, 3.0)


def take_branches(drafts: list[Draft], schedule: Schedule, models: Models) -> None:
    """Makes steady branches taken until there are enough. Whether those run seldom or often fits the BTB's curve."""
    # So few laps cannot tell when a lesser path's copies come round, so its own misses are left out.
    laps = [
        (lap, weight * (not lap.path or not drafts[lap.path].copies)) for run in schedule.short() for lap, weight in run
    ]
    works = [(drafts[lap.path].work, weight * lap.share) for lap, weight in laps]
    wanted = [(work.site_misses, weight) for work, weight in works if work.site_misses]
    aim = np.array([sum(weight * between(misses, size) for misses, weight in wanted) for size in SITE_CACHES])
    floor = RARE_SITE_MISS * sum(weight * work.instructions for work, weight in works)

    def error(leaning: float) -> float:
        sites = {lap: _sites(drafts[lap.path], lap, leaning) for lap in dict(laps)}
        distances = models.distances(np.concatenate([_anew(sites[lap], at) for at, (lap, _) in enumerate(laps)]))
        ends = np.cumsum([len(sites[lap]) for lap, _ in laps])
        parts = zip(np.split(distances, ends[:-1]), laps, strict=True)
        missed = sum(expected_misses(part, SITE_CACHES) * weight for part, (_, weight) in parts)
        return relative_error(np.asarray(missed), aim, floor, SITE_WEIGHTS)

    leaning = min(_LEANINGS, key=error) if any(weight for _, weight in wanted) else 0.0
    for draft in drafts:
        taken = set(_taken(draft, leaning, draft.random("taken")))
        for op in draft.ops:
            if op.kind in ("branch", "branch.load") and not op.way:
                op.way = "always" if op in taken else "never"


def _taken_already(draft: Draft) -> Array:
    """The chance that each op is taken."""
    return np.where([op.kind in ALWAYS_TAKEN or op.way == "always" for op in draft.ops], 1.0, draft.chances())


def _taken(draft: Draft, leaning: float, random: Random) -> list[Op]:
    """The copied functions get their part first, since each of their sites stands for many."""
    work, already = draft.work.less(draft.driving), _taken_already(draft) * draft.runs
    owner = {op: function for function in draft.functions for op in function.ops}
    free = [op for op in draft.ops if op.kind in ("branch", "branch.load") and not op.way]
    free.sort(key=lambda op: -math.log(1 - random.random()) * draft.runs[op.index] ** -leaning / owner[op].branchy ** 2)

    def first_of(ops: list[Op], count: float) -> list[Op]:
        return pick(ops, [draft.runs[op.index] for op in ops], count)

    loop_ends = sum(function.runs / function.trips for function in draft.functions if function.trips > 1)
    lacking = work.taken - float(already.sum()) + loop_ends
    copies = [function for function in draft.functions if function.copied]
    theirs = sum(each.instructions * each.runs * each.branchy for each in copies) * work.taken / work.instructions
    theirs -= sum(already[op.index] for each in copies for op in each.ops)
    taken = first_of([op for op in free if owner[op].copied], min(lacking, theirs))
    lacking -= sum(draft.runs[op.index] for op in taken)
    rest = [op for op in free if not owner[op].copied] + [op for op in free if owner[op].copied and op not in taken]
    return taken + first_of(rest, lacking)


def _sites(draft: Draft, lap: Stretch, leaning: float) -> Array:
    """A lap's taken branches, with the runtime's. Those of a copy are negative."""
    chances = _taken_already(draft)
    chances[[op.index for op in _taken(draft, leaning, draft.random("taken"))]] = 1
    names = np.arange(len(draft.ops)) + 1 + (lap.path << 24)
    if (copies := draft.copies) and sum(copies.rows.values()) > copies.sites * copies.lines / 2:
        names[[op.index for function in draft.functions if function.copied for op in function.ops]] *= -1
    order = draft.order[: round(lap.share * len(draft.order))]
    taken = order[chances[order] > np.arange(len(order)) * 0.618 % 1]
    return np.concatenate([names[taken], np.arange(runtime_sites(draft)) + (lap.path + 1 << 40)])


def _anew(sites: Array, lap: int) -> Array:
    return np.where(sites < 0, sites - (lap << 40) - (np.arange(len(sites)) // 256 << 48), sites)
