"""Poses the grouping search its problems: which calls go to one unit, operands to one line, or lines to one page."""

from __future__ import annotations

from random import Random

import numpy as np

from dslc.analysis.prediction import between
from dslc.ir.bodies import curves
from dslc.ir.bodies.draft import Draft, Hot
from dslc.ir.bodies.models import Array, Grouping, Models, expected_misses, miss_chances
from dslc.model.body import MEASURED_WAYS

SMALLEST_CACHE = 16  # lines
RARE_MISS, RARE_PAGE_MISS, RARE_SITE_MISS = 2e-4, 5e-4, 5e-4  # an instruction; errors are relative to at least so many
LINE_CACHES = tuple(float(size << level) for level in range(9) for size in (16, 24))
PAGE_CACHES = tuple(float(size << level) for level in range(10) for size in (8, 12))
SITE_CACHES = tuple(float(64 << level) for level in range(7))
SITE_WEIGHTS = np.minimum(1, np.array(SITE_CACHES) / 512) ** 1.5  # few real BTBs are smaller
_PAGE_CAPACITY = 40  # lines; the rest is room to move them in
_TOUCHES_TRIED = 4_000_000  # by one search
_SHARP_WAYS = 32
_SITES_A_LINE = 0.75


def group_lines(
    models: Models, trace: Array, hot: Hot, floor: float, random: Random, *, unit: float, extra: float, draft: Draft
) -> Array:
    """`extra` lines are touched once a lap, beside those that the search decides on."""
    count, steady = int(trace.max()) + 1, hot.steady + extra
    footprint = _footprint(hot, steady, draft)
    # With the footprint known, what misses in larger caches is a matter of placement.
    beyond = np.array(LINE_CACHES) > (1.15 * (footprint + steady + hot.passing + hot.away) if footprint else np.inf)
    problem = Grouping(
        item=trace,
        size=np.ones(count),
        capacity=count,
        unit=unit,
        flow=steady + hot.passing,
        resident=min(steady, hot.resident),
        away=hot.away,
        steady=steady,
        footprint=footprint,
        missed=_missed(LINE_CACHES, draft),
        wanted=curves.misses_in(hot.rows, LINE_CACHES),
        importance=_importance(hot, LINE_CACHES, floor, small=96) * np.where(beyond, 0.03, 1),
        moves=_moves(trace, count),
        seed=random.getrandbits(64),
    )
    return models.group(problem)


def group_pages(
    models: Models, trace: Array, lengths: Array, hot: Hot, rings: Array, random: Random, *, draft: Draft
) -> Array:
    """`hot` is in pages, and `rings` is the misses that objects make in each of PAGE_CACHES."""
    problem = Grouping(
        item=trace,
        size=lengths,
        capacity=_PAGE_CAPACITY,
        unit=1,
        flow=hot.steady + hot.passing,
        resident=min(hot.steady, hot.resident),
        away=hot.away,
        steady=hot.steady,
        footprint=0,
        missed=_missed(PAGE_CACHES, draft),
        wanted=np.maximum(0, curves.misses_in(hot.rows, PAGE_CACHES) - rings),
        importance=_importance(hot, PAGE_CACHES, RARE_PAGE_MISS * draft.work.instructions, small=12),
        moves=_moves(trace, len(lengths)),
        seed=random.getrandbits(64),
    )
    return models.group(problem)


def runtime_sites(draft: Draft) -> int:
    """The runtime's distinct taken branches in a lap. It has loops, and fewer such branches than lines."""
    runtime = draft.target.runtime * (1 / draft.laps) + draft.driving
    draws = sum(stream.sites for stream in draft.streams)  # these are all one branch
    return max(
        0,
        round(min(runtime.taken + 2 * runtime.calls - draws, _SITES_A_LINE * runtime.code_lines + runtime.descending)),
    )


def site_error(sites: Array, draft: Draft, models: Models) -> float:
    """How far a lap with those taken branches, beside the runtime's and the copies', is from the BTB's curve."""
    steady = np.arange(runtime_sites(draft)) + (1 << 40)
    passing = np.arange(round(draft.code.passing * draft.work.taken / sum(draft.work.code.values()))) + (2 << 40)
    lap = np.concatenate([sites, steady, passing])
    distances = models.distances(np.concatenate([lap, lap + (lap >= 2 << 40) * len(passing)]))[len(lap) :]
    wanted = np.array([between(draft.work.site_misses, entries) for entries in SITE_CACHES])
    floor = RARE_SITE_MISS * draft.work.instructions
    return relative_error(expected_misses(distances, SITE_CACHES), wanted, floor, SITE_WEIGHTS)


def relative_error(missed: Array, wanted: Array, floor: float, weights: Array | float = 1.0) -> float:
    return float((weights * ((missed - wanted) / (wanted + 0.1 * np.append(0, wanted[:-1]) + floor)) ** 2).sum())


def _footprint(hot: Hot, steady: float, draft: Draft) -> float:
    """A measured curve is smooth because sets are crowded, and more lines make it than an even spread would need."""
    rotating = sum(hot.whole.values()) - sum(hot.rows.values())
    lines = (curves.footprint(hot.whole, hot.away) if draft.laps == 1 else hot.footprint) - rotating - steady
    return lines if draft.target.body.includes_runtime and lines > steady else 0.0


def _missed(caches: tuple[float, ...], draft: Draft) -> Array:
    """A measured curve is blurred by the sets that the original's lines fell on. A written one is meant sharply."""
    return miss_chances(caches, MEASURED_WAYS if draft.target.body.includes_runtime else _SHARP_WAYS)


def _importance(hot: Hot, caches: tuple[float, ...], floor: float, small: float) -> Array:
    """Every second size lies within a row, where the spec says less. No real cache is `small`."""
    rows = curves.summed([hot.whole, curves.scaled(hot.beside, 0.3)])
    weights = np.resize([1.0, 0.2], len(caches)) * np.where(np.array(caches) <= min(small, hot.footprint / 4), 0.03, 1)
    return np.asarray(curves.importance(rows, caches, floor) * weights)


def _moves(trace: Array, items: int) -> int:
    return min(12 * items + 300, max(_TOUCHES_TRIED // len(trace), items))
