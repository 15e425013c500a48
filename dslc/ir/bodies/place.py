"""Gives addresses to hot lines and rings, of code or of data, so that caches and TLBs of all sizes miss as wanted.

The searches see only what has a fixed address. A long run of the whole service, with its objects, then shows what
they left out, and the rings and the searches' aims are corrected by that.
"""

from __future__ import annotations

import copy
from dataclasses import dataclass, replace
from functools import partial
from random import Random

import numpy as np

from dslc.ir.bodies import curves
from dslc.ir.bodies.colouring import Colouring, Ends, Lap, colour, measured_caches, simulate
from dslc.ir.bodies.curves import Rows
from dslc.ir.bodies.draft import Draft, Hot
from dslc.ir.bodies.far_rings import FarRun
from dslc.ir.bodies.fitting import PAGE_CACHES, RARE_MISS, RARE_PAGE_MISS, group_pages
from dslc.ir.bodies.models import WAYS, ZONE, Array, Models
from dslc.ir.bodies.plan_laps import NEAR_LINES
from dslc.ir.bodies.refining import refined
from dslc.ir.bodies.rings import Corrections, Rings, Spread, corrected, plan_rings
from dslc.ir.bodies.schedule import Setting
from dslc.ir.bodies.sparsity import Paging
from dslc.ir.bodies.touches import LongRun, Touches
from dslc.model.body import MEASURED_WAYS

_LINE_SETS, _PAGE_SETS = [16, 32, 64, 128, 256], [2, 4, 8, 16, 32]
_LONG_SETS = [16 << level for level in range(8)]
_LONG_CACHES, _TLBS = measured_caches(_LONG_SETS, pages=False), measured_caches(_PAGE_SETS, pages=True)
_PAGE_COLOURS = _PAGE_SETS[-1]
_CODE_EFFORT = (2, 10)  # for written code and for measured, whose crowded sets are hard to fit
_CLOSE_ENOUGH = 1e-3  # a sum of squared relative errors
_NOTABLE, _MOST_REFINED = 0.15, 4  # of the misses at its row, and rows
_PAGES_CLOSE_ENOUGH = 0.08  # a relative error, in any one TLB
_COLOURS_CLOSE_ENOUGH, _RECOLOURINGS = 0.03, 2
_SMALLEST_TLB = 32  # of real ones
_PAGE_TRIALS = (True, False, True, False)  # whether each spreads the rings anew


@dataclass(frozen=True)
class Space:
    """One path's code, or its data."""

    touches: Touches
    lengths: Array  # of each item, in lines
    lines: Hot
    pages: Hot  # its rows count objects' pages too
    sequential: float | None  # the share of misses that should follow the line before


@dataclass(frozen=True)
class Placed:
    lines: list[Array]  # where each item of each path starts
    rings: Rings
    spread: Spread


def place(drafts: list[Draft], spaces: list[Space], setting: Setting, models: Models, random: Random) -> Placed:
    placer = _Placer(drafts, spaces, setting, models, random)
    placer = _with_pages(placer)
    placer.spread_lines()
    if placer.streams:
        placer.colour_lines(effort=1)
        placer.correct_rings(rounds=3)
        placer.recolour(pages=False)
        placer.correct_rings(rounds=5, refining=True)
        placer.correct_far_rings()
    placer.recolour(pages=True)  # after those, as a few objects more or fewer take other pages
    placer = _with_closer_rings(placer)
    if not placer.streams:
        placer.colour_lines(effort=1)
    placer.recolour(pages=False)  # a page's colour moves its lines in the larger caches
    return Placed(np.split(placer.addresses(), placer.first[1:-1]), placer.rings, placer.spread)


def _with_pages(placer: _Placer) -> _Placer:
    """What a long run shows is made up for by the hot pages, and where they cannot take misses away, by the rings."""
    tried, excess = [], np.zeros(len(PAGE_CACHES))
    for spreads in _PAGE_TRIALS:
        placer = copy.copy(placer)
        if spreads:
            placer.corrections = Corrections()
            placer.spread_rings(excess)
        placer.group_pages(excess * (not spreads))
        placer.colour_pages(effort=1)
        if not placer.streams:
            return placer
        errors, relative = placer.coloured_errors(pages=True)
        tried.append((round(float(relative @ relative), 4), placer))
        if abs(relative).max() < _PAGES_CLOSE_ENOUGH:
            break
        excess = _excess(errors, relative)
    return min(tried, key=lambda trial: trial[0])[1]


def _with_closer_rings(placer: _Placer) -> _Placer:
    """For rings that the corrections of their lines have given too many pages."""
    errors, relative = placer.coloured_errors(pages=True)
    if not placer.streams or relative.max() < 2 * _PAGES_CLOSE_ENOUGH:
        return placer
    closer = copy.copy(placer)
    closer.page_error = 0.0 * _TLBS
    closer.spread_rings(_excess(errors, relative))
    closer.correct_rings(rounds=2)
    closer.recolour(pages=True)
    return min(placer, closer, key=_Placer.whole_error)


def _excess(errors: Array, relative: Array) -> Array:
    """In each of PAGE_CACHES."""
    noticed = abs(relative) > _PAGES_CLOSE_ENOUGH / 2
    return np.asarray(np.interp(PAGE_CACHES, _TLBS, errors * noticed, left=0, right=0))


class _Placer:
    def __init__(
        self, drafts: list[Draft], spaces: list[Space], setting: Setting, models: Models, random: Random
    ) -> None:
        self.drafts, self.spaces, self.setting, self.models, self.random = drafts, spaces, setting, models, random
        self.first = np.cumsum([0, *(len(space.lengths) for space in spaces)])  # of each path's items
        self.lengths = np.concatenate([space.lengths for space in spaces]).astype(int)
        self.streams = [(number, stream) for number, space in enumerate(spaces) for stream in space.touches.streams]
        touches = [space.touches for space in spaces]
        self.run = LongRun(touches, self.first, setting)
        self.simulated: dict[object, Array] = {}  # its misses, by what was placed where
        self.instructions = sum(drafts[number].work.instructions * rate for number, rate in self.run.rates.items())

        self.measured = drafts[0].target.body.includes_runtime
        self.spread: Spread = {}
        self.corrections = Corrections()
        self.rings = self._rings(self.spread)
        self.ring_pages = [np.zeros(len(PAGE_CACHES)) for _ in spaces]  # a lap's misses on objects' pages
        self.page = np.zeros(len(self.lengths), int)  # of each item
        self.position = np.zeros(len(self.lengths), int)  # of each item in its page
        self.colour = np.zeros(1, int)  # of each page: its set in the largest TLB that it is tried in
        self.line_error, self.page_error = 0.0 * measured_caches(_LINE_SETS, pages=False), 0.0 * _TLBS

    def _rings(self, spread: Spread, corrections: Corrections | None = None) -> Rings:
        drawn = [(number, stream) for number, stream in self.streams if stream.queued]
        return plan_rings(drawn, self.drafts, self.setting, spread, corrections or self.corrections)

    def _wanted(self, *, pages: bool) -> Rows:
        """In the long run, for each request."""
        hot = [space.pages if pages else space.lines for space in self.spaces]
        return curves.summed(curves.scaled(hot[number].whole, rate) for number, rate in self.run.rates.items())

    def spread_rings(self, excess: Array) -> None:
        if not self.streams:
            return
        main, floor = self.spaces[0], RARE_MISS * self.instructions
        items = len(main.lengths) + main.pages.steady
        paging = Paging(self.streams, self.run.rates, self.setting, main.pages.footprint, items)
        self.ring_pages = list(self.ring_pages)
        self.spread = paging.spread(self._rings({}), self._wanted(pages=True), floor, self.spread, excess)
        if self.corrections == Corrections():
            self.corrections = paging.making_up(self._rings(self.spread))
        self.rings = self._rings(self.spread)
        for number, missed in paging.misses(self.rings).items():
            self.ring_pages[number] = missed

    def _hot_pages(self, number: int) -> Hot:
        pages = self.spaces[number].pages
        return replace(pages, passing=pages.passing + self.ring_pages[number][0])

    def group_pages(self, excess: Array) -> None:
        pages, self.page = 0, 0 * self.page
        for number, (draft, space) in enumerate(zip(self.drafts, self.spaces, strict=True)):
            if len(space.lengths):
                trace = space.touches.item[space.touches.item >= 0]
                trace = trace[_changes(trace)]
                hot, rings = self._hot_pages(number), self.ring_pages[number]
                rings = rings + excess / self.run.rates.get(0, 1.0) * (number == 0)
                groups = group_pages(self.models, trace, space.lengths, hot, rings, self.random, draft=draft)
                self.page[self.first[number] : self.first[number + 1]] = pages + groups
                pages += int(groups.max()) + 1
        self.colour = np.arange(max(1, pages)) % _PAGE_COLOURS

    def colour_pages(self, effort: float) -> None:
        laps = []
        for number, (draft, space) in enumerate(zip(self.drafts, self.spaces, strict=True)):
            own = space.touches.item >= 0
            pages = self.page[space.touches.item[own] + self.first[number]]
            pages, moment = pages[_changes(pages)], space.touches.moment[own][_changes(pages)]
            rings = np.interp(np.outer(_PAGE_SETS, WAYS), PAGE_CACHES, self.ring_pages[number])
            floor = RARE_PAGE_MISS * draft.work.instructions
            laps.append(Lap(pages, 0 * pages, 0 * pages, moment, self._hot_pages(number), rings, floor))
        every = np.arange(len(self.colour))
        task = Colouring(laps, _PAGE_SETS, every, 0 * every + 1, True, self.page_error, None, self.measured)
        self.colour = self._search(task, self.colour, effort) % _PAGE_COLOURS

    def _page_numbers(self) -> Array:
        """The lowest that have the pages' colours."""
        numbers, used = np.zeros(len(self.colour), int), [0] * _PAGE_COLOURS
        for page, each in enumerate(self.colour.tolist()):
            numbers[page], used[each] = each + _PAGE_COLOURS * used[each], used[each] + 1
        return numbers

    def addresses(self) -> Array:
        return np.asarray(self._page_numbers()[self.page] * ZONE + self.position)

    def spread_lines(self) -> None:
        """Each item where the sets are emptiest, the longest first. One that finds no room gets a page of its own."""
        crowds, taken = np.zeros((4, ZONE)), np.zeros((len(self.colour) + len(self.page), ZONE))
        colours = self.colour.tolist()
        for number in range(len(self.spaces)):
            for item in sorted(range(self.first[number], self.first[number + 1]), key=lambda at: -self.lengths[at]):
                page, span = self.page[item], np.ones(self.lengths[item])
                if np.convolve(taken[page], span, "valid").min():
                    page = self.page[item] = len(colours)
                    colours.append(page % _PAGE_COLOURS)
                quarter = colours[page] % 4  # of the sets of a cache that has 256
                cost = 2 * crowds.sum(axis=0) + 2 * crowds[quarter] + crowds[quarter ^ 2] + 1e9 * taken[page]
                costs = np.convolve(cost, span, "valid")
                best = np.flatnonzero(costs == costs.min())
                start = self.position[item] = best[self.random.randrange(len(best))]
                taken[page, start : start + len(span)] = 1
                crowds[quarter, start : start + len(span)] += 1
        self.colour = np.array(colours)

    def colour_lines(self, effort: float) -> None:
        laps = []
        for number, (draft, space) in enumerate(zip(self.drafts, self.spaces, strict=True)):
            touches, own = space.touches, space.touches.item >= 0
            item, floor = touches.item[own] + self.first[number], RARE_MISS * draft.work.instructions
            columns = touches.line[own], touches.exposed[own], touches.moment[own]
            laps.append(Lap(item, *columns, space.lines, np.zeros(1), floor))
        zones = self._page_numbers()[self.page]
        task = Colouring(
            laps, _LINE_SETS, zones, self.lengths, False, self.line_error, self._sequential(), self.measured
        )
        effort *= 1 if task.sequential is None else _CODE_EFFORT[self.measured]
        self.position = self._search(task, self.position, effort)

    def _sequential(self) -> float | None:
        """Of all paths' misses in a first-level cache, or else of the main one's."""
        if self.spaces[0].sequential is None:
            return None
        missed = {
            at: rate * curves.misses(self.spaces[at].lines.rows, NEAR_LINES) for at, rate in self.run.rates.items()
        }
        missed[0] = missed.get(0, 0.0) + 1e-6
        return sum(count * (self.spaces[at].sequential or 0) for at, count in missed.items()) / sum(missed.values())

    def _search(self, task: Colouring, positions: Array, effort: float) -> Array:
        return colour(task, positions, self.setting.schedule, self.models, self.random.getrandbits(64), effort)

    def coloured_errors(self, *, pages: bool) -> tuple[Array, Array]:
        """The long run's in each cache that colouring aims at, in misses and relative to the wanted."""
        caches, rare = (_TLBS, RARE_PAGE_MISS) if pages else (_LONG_CACHES[: len(self.line_error)], RARE_MISS)
        errors = self._errors(pages=pages)[0][: len(caches)]
        importance = curves.importance(self._wanted(pages=pages), caches, rare * self.instructions)
        unreal = caches < (_SMALLEST_TLB if pages else NEAR_LINES)
        return errors, errors * np.sqrt(importance) * np.where(unreal, 0.4, 1)

    def whole_error(self) -> float:
        parts = [self.coloured_errors(pages=pages)[1] * (0.5 if pages else 1) for pages in (False, True)]
        return round(sum(float(each @ each) for each in parts), 4)

    def recolour(self, *, pages: bool) -> None:
        """Aims off by what the long run shows. The search does not see the objects, so a trial may be for the worse."""
        tried = []
        while True:
            errors, relative = self.coloured_errors(pages=pages)
            tried.append((round(float(relative @ relative), 4), self.colour, self.position))
            if abs(relative).max() < _COLOURS_CLOSE_ENOUGH or len(tried) > _RECOLOURINGS:
                break
            if pages:
                self.page_error = self.page_error + errors / len(tried)
                self.colour_pages(effort=0.5)
            else:
                self.line_error = self.line_error + errors / len(tried)
                self.colour_lines(effort=0.5)
        _, self.colour, self.position = min(tried, key=lambda trial: trial[0])

    def correct_rings(self, rounds: int, *, refining: bool = False) -> None:
        """Rounding makes each round's outcome a little uncertain, so the best is kept."""
        drawn = [
            (stream, self.run.rates.get(number, 0.0)) for number, stream in self.streams if stream.kind != "shared"
        ]
        rows = curves.summed(curves.scaled(stream.rows, rate) for stream, rate in drawn)
        rows = {size: count for size, count in rows.items() if count and size > _LONG_CACHES[0]}
        if not any(size <= _LONG_CACHES[-1] for size in rows):
            return
        wanted = self._wanted(pages=False)
        importance = curves.importance(wanted, _LONG_CACHES, RARE_MISS * self.instructions)
        importance *= np.where(_LONG_CACHES < NEAR_LINES, 0.1, 1)  # those are the hot lines' business
        importance *= np.where(np.log2(_LONG_CACHES) % 1 > 0, 1 if self.measured else 0.1, 1)  # within a written row
        tried = []
        for _ in range(rounds):
            errors, seen = self._errors(pages=False)
            tried.append((float(errors**2 @ importance), self.corrections, self.rings))
            if tried[-1][0] < _CLOSE_ENOUGH:
                break
            visible = {size: count for size, count in rows.items() if size <= 2 * _LONG_CACHES[seen].max(initial=0)}
            self.corrections = corrected(
                self.corrections, visible, wanted, _LONG_CACHES[seen], errors[seen], importance[seen]
            )
            self.rings = self._rings(self.spread)
        _, self.corrections, self.rings = min(tried, key=lambda trial: trial[0])

        def errors_of(corrections: Corrections) -> Array:
            self.corrections = corrections
            self.rings = self._rings(self.spread)
            return np.asarray(self._errors(pages=False)[0] * np.sqrt(importance))

        if refining:
            notable = [size for size in rows if rows[size] > _NOTABLE * curves.misses(wanted, size / 2)]
            largest = min(_LONG_CACHES[-1], 2 * _LONG_CACHES[seen].max(initial=0))  # a larger ring would only fit noise
            sizes = sorted(size for size in notable if size <= largest)[:_MOST_REFINED]
            self.corrections = refined(self.corrections, sizes, errors_of, measured=self.measured)
            self.rings = self._rings(self.spread)

    def correct_far_rings(self) -> None:
        streams = [(number, stream) for number, stream in self.streams if stream.queued and stream.kind != "code"]
        if self.measured and streams:
            run = FarRun(self.drafts, streams, self.setting.schedule.rates(), self.run.laps_drawn(), self.models)
            self.corrections = run.corrected(self.corrections, partial(self._rings, self.spread))
            self.rings = self._rings(self.spread)

    def _errors(self, *, pages: bool) -> tuple[Array, Array]:
        """The long run's misses less the wanted in each cache, and whether it was long enough to fill that one."""
        sets, rows = _PAGE_SETS if pages else _LONG_SETS, self._wanted(pages=pages)
        hot = [space.pages if pages else space.lines for space in self.spaces]
        addresses, caches = self.addresses(), _TLBS if pages else _LONG_CACHES
        # A cache that the whole working set fits in never fills, and is warm once that has come round.
        times = curves.fill_times(rows, np.minimum(caches, 0.9 * max(rows, default=1)))
        seen = (1.2 * times < self.run.warming) | (not self.streams)
        largest = min(caches[seen].max(initial=0), np.inf if self.streams else _LINE_SETS[-1] * max(WAYS))
        sets = [count for count in sets if count == sets[0] or count * MEASURED_WAYS <= largest]
        key = pages, self.rings.rings, tuple(self.rings.turns.values()), addresses.tobytes()
        if key not in self.simulated:
            ends = Ends.of(hot, self.setting.schedule)
            touches = self.run.touches(self.rings, addresses, ends, pages=pages)
            unseen = max(0.0, hot[0].passing - (0 if pages else self.spaces[0].touches.object_lines))
            self.simulated[key] = simulate(touches, sets, hot[0], ends, unseen, self.models, pages=pages)
        missed, errors = self.simulated[key], 0.0 * caches
        errors[: len(missed)] = missed - curves.misses_in(rows, caches[: len(missed)])
        return errors * seen, seen


def _changes(trace: Array) -> Array:
    return np.asarray(np.diff(trace, prepend=-1) != 0)
