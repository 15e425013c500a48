"""Pass 3: a path's functions, their sizes, and who calls whom.

The first function calls one *unit* after another: a function with its callees, of a few lines in all. How soon each
unit is called again makes the code's curve, and the search decides that. Instructions that the curve leaves over run
in loops around whole units.
"""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

import numpy as np

from dslc.analysis.core import core_demand
from dslc.analysis.prediction import between
from dslc.ir.bodies import curves
from dslc.ir.bodies.draft import Draft, Stream
from dslc.ir.bodies.fitting import RARE_MISS, RARE_SITE_MISS, SMALLEST_CACHE, group_lines, site_error
from dslc.ir.bodies.models import Models
from dslc.ir.bodies.program import Function

_DENSEST, _SPARSEST = 13.0, 2.5  # instructions in a line
_USUAL_TRIPS = 5
_MOST_CALLS = 250  # from the first function
_RUNTIME_DEPTH = 4
_ENTRY_INSTRUCTIONS = 20
_BRANCHINESS = (1.0, 0.5, 0.7, 0.85, 1.2, 1.4, 1.7, 2.0, 2.5, 3.0)
_LEANINGS = (0.0, 0.15, 0.3, 0.5, 0.7, 1.0, 1.4, -0.15, -0.3, -0.5)
_DENSER = (1.0, 1.2, 1.45, 1.75)
_BRANCHIEST = 1.6  # the mix has too few branches for more
_FEW_COPIED = 0.25  # of a lap's lines
_CLOSE_ENOUGH = 0.02  # a sum of squared relative errors


@dataclass(frozen=True)
class _Outline:
    density: float  # instructions in a line
    unit: float  # lines
    calls: int  # of units, by the first function
    first: float  # instructions, of the first function
    inside: float  # instructions a lap, of the units


class _Plan(NamedTuple):
    outline: _Outline
    order: list[int]  # the unit of each call
    trips: dict[int, int]
    runs: dict[int, int]


def plan_calls(draft: Draft, models: Models) -> None:
    random, work = draft.random("calls"), draft.work.less(draft.driving)
    copies = draft.copies
    sites, copied_lines = (copies.sites, copies.lines) if copies else (0, 0.0)
    outline, order, trips, runs = plan = _fitting_plan(draft, sites, sites * copied_lines, random, models)
    first, called = Function(outline.first, outline.first / outline.density, unit=0, runs=1), Counter(order)
    size, copied = outline.inside / sum(runs.values()), sites * copied_lines * outline.density
    of_copies = _branchiness_of_copies(draft, copies, outline) if copies else 1.0
    left = max(0.3, 1 - (of_copies - 1) * copied / outline.inside)
    branchy = [left * each for each in _branchiness(plan, left, draft, models)[1]]

    # The mix's other calls are made within units, as densely in each. One is a chain as deep as the spec's calls go.
    functions, roots = [first], {}
    density = max(0.0, work.count("call") / 2 - outline.calls - sites) / (outline.inside + copied)
    owed, unspent = density * outline.inside * left, outline.inside * left
    deep = min(called, key=runs.__getitem__) if len(called) > 3 else None
    for unit in sorted(called, key=lambda unit: (unit != deep, -runs[unit])):
        weight = size * branchy[unit]
        count = min(1 + int(owed * weight / max(1.0, unspent) + random.random()), math.ceil(0.8 * outline.unit))
        if unit == deep:
            count = min(core_demand(draft.target.body).call_depth - _RUNTIME_DEPTH, int(owed / 2 / runs[unit]))
        count = max(1, min(count, int(size / 4)))
        owed, unspent = owed - (count - 1) * runs[unit], unspent - weight * runs[unit]
        roots[unit] = _add_unit(functions, size, outline.unit, count, runs[unit], random, chain=unit == deep)
        functions[roots[unit]].trips = trips[unit]
        for function in functions[roots[unit] :]:
            function.branchy = branchy[unit]
    first.callees = [roots[unit] for unit in order]
    if sites:
        count = max(1, min(round(1 + density * of_copies * copied / sites), int(0.8 * copied_lines)))
        root = _add_unit(functions, copied / sites, copied_lines, count, sites, random, chain=False)
        for function in functions[root:]:
            function.copied, function.branchy = True, of_copies
        for site in range(sites):
            first.callees.insert(round(site + (site + 0.5) * outline.calls / sites), root)
    draft.functions = functions


def _fitting_plan(draft: Draft, copied_calls: int, copied_lines: float, random: Random, models: Models) -> _Plan:
    """A request may visit a line several times, and run other instructions of it each time. A measured BTB's curve
    tells how much so: the lines are made denser, and the loops shorter, until they have room for its branches."""
    floor, tried = RARE_MISS * draft.work.less(draft.driving).instructions, []
    for denser in _DENSER:
        outline = _outline(draft, copied_calls, copied_lines, denser)
        calls, extra = np.arange(outline.calls), outline.first / outline.density
        order = group_lines(models, calls, draft.code, floor, random, unit=outline.unit, extra=extra, draft=draft)
        called = Counter(order.tolist())
        trips = _trips(called, outline.inside / (outline.unit * outline.density) - outline.calls, draft, random)
        plan = _Plan(outline, order.tolist(), trips, {unit: count * trips[unit] for unit, count in called.items()})
        if not draft.target.body.includes_runtime or copied_lines > _FEW_COPIED * draft.code.footprint:
            return plan
        tried.append((round(_branchiness(plan, 1, draft, models, _BRANCHIEST)[0], 4), plan))
        if tried[-1][0] < _CLOSE_ENOUGH or tried[-1][0] > tried[0][0]:
            break
    return min(tried, key=lambda trial: trial[0])[1]


def _outline(draft: Draft, copied_calls: int, copied_lines: float, denser: float) -> _Outline:
    work, hot = draft.work.less(draft.driving), draft.code
    calls, length = work.count("call") / 2, work.instructions - _ENTRY_INSTRUCTIONS
    # Returning to a line is a visit too, but needs no more code.
    visits = max(1.0, sum(work.code.values()) - 0.9 * calls) * length / draft.work.instructions
    # The visits that loops cannot make. Many of a large program's nearest are returns, which come by themselves.
    nearest = max(SMALLEST_CACHE, min(2 * SMALLEST_CACHE, hot.footprint / 8))
    outer = max(0.0, curves.misses(hot.rows, nearest) - hot.steady)
    density = max(_SPARSEST, min(_DENSEST, denser * length / visits, length / max(1.0, outer + copied_lines)))
    left = max(0.0, length - copied_lines * density)

    # Small units follow the curve more closely, and large ones need fewer calls.
    footprint = max(12.0, min(hot.footprint - copied_lines, outer))
    spacing = length / density / max(calls, 0.005 * length)
    unit = max(min(max(2.0, min(12.0, footprint / 12), spacing), footprint / 2.5, 32.0), outer / _MOST_CALLS)
    gap = min(density, 0.15 * footprint * density * unit / max(outer, unit)) + (3 if draft.stage else 1)
    wanted = max(outer / (unit + gap / density), left / draft.stage if draft.stage else 0.0)
    count = max(1, round(min(wanted, left / (unit * density + gap), _MOST_CALLS)))
    first = gap * (count + copied_calls)
    return _Outline(density, unit, count, first + _ENTRY_INSTRUCTIONS, max(count * 3.0, left - first))


def _trips(called: Counter[int], spare: float, draft: Draft, random: Random) -> dict[int, int]:
    """Loops that add so many runs of units. A short history misses each loop's end, so there are no more than that."""
    trips = dict.fromkeys(called, 1)
    ends = min(spare / (_USUAL_TRIPS - 1), max(1.0, 0.8 * draft.work.direction_misses[16]))
    looping: list[int] = []
    entered = 0
    for unit in random.sample(sorted(called), len(called)):
        if entered < ends and (entered + called[unit] <= 1.5 * ends or not looping):
            looping.append(unit)
            entered += called[unit]
    for unit in sorted(looping, key=lambda unit: -called[unit]):
        trips[unit] += max(0, round(spare / entered))
        if trips[unit] == 2 and 2 * called[unit] > draft.work.direction_misses[0]:
            trips[unit] = 1  # its branch would alternate, and a counter miss it both times
        spare, entered = spare - (trips[unit] - 1) * called[unit], entered - called[unit]
    return trips


def _branchiness_of_copies(draft: Draft, copies: Stream, outline: _Outline) -> float:
    """A cache and a BTB that are full at the same time miss in the same code, which tells its branches in a line."""
    work, sizes = draft.work, [size / 2 for size, count in copies.rows.items() if count]
    if not work.site_misses or not work.taken:
        return 1.0
    missed, floor = curves.misses_in(work.code, tuple(sizes)), RARE_SITE_MISS * work.instructions

    def error(factor: float) -> float:
        each = factor * outline.density * work.taken / work.instructions
        wanted = np.array([between(work.site_misses, each * lines) for lines in sizes])
        return float((np.log((each * missed + floor) / (wanted + floor)) ** 2).sum())

    return min(_BRANCHINESS, key=lambda factor: round(error(factor), 6))


def _branchiness(
    plan: _Plan, share: float, draft: Draft, models: Models, most: float = math.inf
) -> tuple[float, list[float]]:
    """The error that is left, and each unit's. The more taken branches lie in seldom units, the more a BTB keeps."""
    outline, order, _, runs = plan
    counts, taken = np.array([runs[unit] for unit in range(len(runs))]), draft.work.taken / draft.work.instructions

    def leaning_by(power: float) -> list[float]:
        return list(np.round(counts**-power * counts.sum() / (counts ** (1 - power)).sum(), 6))

    def error(factors: list[float]) -> float:
        first = np.array_split(-1 - np.arange(round(outline.first * taken) + outline.calls), outline.calls)
        each = outline.inside / counts.sum() * taken * share
        units = [(unit << 16) + np.arange(round(each * factors[unit] + unit * 0.618 % 1 - 1.5)) for unit in order]
        return site_error(
            np.concatenate([part for pair in zip(first, units, strict=True) for part in pair]), draft, models
        )

    if not draft.work.site_misses or draft.code.away >= draft.code.footprint:
        return 0.0, leaning_by(0.0)
    tried = [(error(factors), factors) for factors in map(leaning_by, _LEANINGS) if max(factors) <= most]
    return min(tried, key=lambda trial: trial[0])


def _add_unit(
    functions: list[Function], size: float, lines: float, count: int, runs: int, random: Random, *, chain: bool
) -> int:
    """Returns the index of its first function. In a `chain`, each calls the next."""
    root = len(functions)
    shares = [1 + 2 * random.random() ** 2 for _ in range(count)]
    for number, share in enumerate(shares):
        part = share / sum(shares)
        functions.append(Function(size * part, lines * part, unit=root, runs=runs))
        if number:
            functions[root + (number - 1 if chain else random.randrange(number))].callees.append(root + number)
    return root
