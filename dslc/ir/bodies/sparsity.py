"""How thinly the rings' objects lie, which decides the misses of every TLB that the hot pages fit in.

A run long enough to fill the largest would take too long, so the misses are calculated (Che's approximation): a TLB
holds the pages that were touched within some time, which is the time that fills it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dslc.ir.bodies import curves, heap
from dslc.ir.bodies.curves import Rows
from dslc.ir.bodies.draft import Form, Stream
from dslc.ir.bodies.fitting import PAGE_CACHES
from dslc.ir.bodies.models import ZONE, Array
from dslc.ir.bodies.program import Ring, Shape
from dslc.ir.bodies.rings import APART, EVERY_SET, Corrections, Rings, Spread, shape_of
from dslc.ir.bodies.schedule import Setting
from dslc.model.body import LINE

_SPARSITIES = (1, 3, 5, 7, 11, 17, 27, 41)  # odd, so that a ring falls on all of a cache's sets
_APART = (0, 12, 22, 32, 42, 52, ZONE)
_SMALL_RINGS = 1 << 14  # lines that any service can spare
_ROUNDS, _PATIENCE = 3, 2
_HOT, _FEWEST_HOT = -1, 0.2  # in place of a path, the main one's hot pages; and their least share of its footprint
_TIMES = 2.0 ** np.arange(-9, 24, 0.5)  # in requests
_UNEVEN = 1.2  # a ring returns to a page at a few different intervals, however many heads its objects have
_SCOPES = {"own": 1, "process": 2, "code": 3, "connection": 4, "thread": 5, "hot": 6}
_SCOPE_PAGES = 2.0**32


@dataclass(frozen=True)
class _Span:
    """Pages that one path touches evenly."""

    path: int
    start: float
    pages: float
    touches: float  # a lap
    walks: float  # that pass over the pages side by side; the more, the nearer to random


@dataclass(frozen=True)
class Paging:
    streams: list[tuple[int, Stream]]  # each with its path
    rates: dict[int, float]  # of the paths that are not seldom
    setting: Setting
    footprint: float  # the pages that a lap of the main path touches, of objects and of what has a fixed address
    items: float  # the most pages that the latter can take

    def misses(self, rings: Rings) -> dict[int, Array]:
        """For each path with objects, a lap's misses on their pages in each of PAGE_CACHES."""
        return {path: own for path, own in self._misses(rings.rings, self._draws(rings))[0].items() if path != _HOT}

    def spread(self, rings: Rings, wanted: Rows, floor: float, start: Spread, excess: Array) -> Spread:
        """`rings` are dense. One choice at a time is changed for the better.

        `excess` is the misses that a long run had too many, which the calculation does not see.
        """
        draws, caches = self._draws(rings), np.array(PAGE_CACHES)
        aim, importance = curves.misses_in(wanted, caches), curves.importance(wanted, caches, floor)
        owners = {number: stream for stream, own in draws.items() for number in own if not stream.ordered}
        room = 1.1 * max(self.setting.memory, self._misses(rings.rings, draws)[1]) + _SMALL_RINGS

        def calculated(spread: Spread) -> Array | None:
            shaped = [
                replace(ring, shape=shape_of(owners[number], spread, ring.working_set / LINE))
                if number in owners
                else ring
                for number, ring in enumerate(rings.rings)
            ]
            if any(
                ring.shape.stride > max(ZONE * _pages(ring.shape), ring.shape.heads * ring.shape.width)
                for ring in shaped
            ):
                return None  # pages without any object would gain nothing
            missed, lines = self._misses(shaped, draws)
            total = sum(missed[path] * self.rates.get(max(0, path), 0.0) for path in missed)
            return np.asarray(total) if lines <= room else None

        if (before := calculated(start)) is not None:
            aim = np.where(excess > 0, np.minimum(aim, before - excess), aim)

        @functools.cache
        def error(choices: frozenset[tuple[tuple[Form, float], int]]) -> float:
            if (missed := calculated(dict(choices))) is None:
                return math.inf
            off = missed - aim
            # In the smaller TLBs, the hot pages can make more misses than one a lap.
            off = np.where(caches < min(self.footprint, self.items), np.maximum(0, off), off)
            # The last digits differ between machines.
            return round(float((off**2 * importance).sum()), 4)

        spread, least = dict(start), error(frozenset(start.items()))
        for key, options in (1 if start else _ROUNDS) * list(self._choices(rings, draws).items()):
            at = options.index(spread.get(key, options[0]))
            for onward in (options[at + 1 :], options[:at][::-1]):
                patience = _PATIENCE
                for option in onward:
                    if (tried := error(frozenset((spread | {key: option}).items()))) < least:
                        spread[key], least, patience = option, tried, _PATIENCE
                    elif not (patience := patience - 1):
                        break
        return spread

    def _choices(
        self, rings: Rings, draws: dict[Stream, dict[int, float]]
    ) -> dict[tuple[Form, float], tuple[int, ...]]:
        choices: dict[tuple[Form, float], tuple[int, ...]] = {}
        for path, stream in self.streams:
            if path in self.rates and stream.kind in ("near", "far", "code") and not stream.ordered:
                choices |= {(stream.form, APART): _APART} if stream.heads > 1 else {}
                for number in draws[stream]:
                    size = EVERY_SET if stream.kind == "code" else rings.rings[number].working_set / LINE
                    choices[stream.form, size] = _SPARSITIES
        return dict(sorted(choices.items(), key=lambda pair: (pair[0][0], pair[0][1] != APART, -pair[0][1])))

    def making_up(self, rings: Rings) -> Corrections:
        """For the draws that find a line warm, because another ring lies over theirs."""
        flows = np.zeros(len(rings.rings))
        for path, stream in self.streams:
            for number, count in rings.draws(stream).items() if stream.queued else ():
                flows[number] += self.rates.get(path, 0.0) * count * stream.lines
        sizes = [ring.working_set / LINE for ring in rings.rings]
        whole = curves.summed({size: flow} for size, flow in zip(sizes, flows.tolist(), strict=True))
        shared = list(heap.shared_lines(rings.rings))
        moved = curves.summed(
            {sizes[upper]: -share * flows[lower], sizes[lower]: share * flows[lower]} for upper, lower, share in shared
        )
        factors = {size: count / whole[size] for size, count in moved.items() if whole[size]}
        return Corrections({size: 1 / (1 - part) if part > 0 else max(0.2, 1 + part) for size, part in factors.items()})

    def _draws(self, rings: Rings) -> dict[Stream, dict[int, float]]:
        return {stream: rings.draws(stream) for _, stream in self.streams if stream.queued}

    def _misses(self, rings: Sequence[Ring], draws: dict[Stream, dict[int, float]]) -> tuple[dict[int, Array], float]:
        """Also gives the lines that the rings take."""
        used = [ring for ring in rings if ring.working_set]  # the others come last
        starts, spans, ends = heap.offsets(used), [], dict.fromkeys(_SCOPES, 0)
        for ring, first in zip(used, starts, strict=True):
            ends[ring.scope] = max(ends[ring.scope], first + heap.extent(ring))
        for path, stream in self.streams:
            if not stream.queued:
                spans.append(self._unqueued(path, stream))
            for number, count in draws.get(stream, {}).items():
                ring = rings[number]
                start, pages = _SCOPES[ring.scope] * _SCOPE_PAGES + starts[number] / ZONE, _pages(ring.shape)
                # Objects in address order stay on a page until it is done.
                touches = count * (ring.shape.stride / ZONE if stream.ordered else pages)
                spans.append(_Span(path, start, heap.extent(ring) / ZONE + 1, touches, _UNEVEN))
        drawn = sum(min(span.pages, span.touches) for span in spans if span.path == 0)
        hot = max(1.0, min(self.items, max(_FEWEST_HOT * self.footprint, self.footprint - drawn)))
        spans.append(_Span(_HOT, _SCOPES["hot"] * _SCOPE_PAGES, hot, hot, _UNEVEN))
        missed: dict[int, Array] = {}
        for span, chances in zip(spans, self._chances(spans), strict=True):
            missed[span.path] = missed.get(span.path, 0) + span.touches * (
                chances if max(0, span.path) in self.rates else chances**0
            )
        return missed, sum(ends.values())

    def _unqueued(self, path: int, stream: Stream) -> _Span:
        start, setting = _SCOPES[stream.kind] * _SCOPE_PAGES, self.setting
        if stream.kind == "thread":
            return _Span(path, start, setting.threads * stream.heads, stream.heads / setting.batch, _UNEVEN)
        pages = _pages(Shape(1, stream.width))
        return _Span(path, start, setting.connections * pages, pages / setting.pipeline, _UNEVEN)

    def _chances(self, spans: list[_Span]) -> Array:
        """That a touch of each span misses, in each of PAGE_CACHES."""
        start, pages, walks = (
            np.array([getattr(span, name) for span in spans]) for name in ("start", "pages", "walks")
        )
        rate = np.array([span.touches * self.rates.get(max(0, span.path), 0.0) for span in spans]) / pages
        edges = np.unique([start, start + pages])
        lengths, middles = np.diff(edges), (edges[1:] + edges[:-1]) / 2
        covers = ((start < middles[:, None]) & (middles[:, None] < start + pages)).astype(float)
        # Logarithms of the chance that one walk has not touched a page within each time.
        idle = np.log(np.maximum(1e-30, 1 - np.outer(rate / walks, _TIMES)))
        untouched = covers @ (idle * walks[:, None])
        held = (lengths * covers.any(axis=1)) @ (1 - np.exp(untouched))
        held += 1e-9 * np.arange(len(_TIMES))  # it must rise
        # The walk that touches a page now is known not to have done so within its own period.
        missed = ((covers.T * lengths) @ np.exp(untouched)) / pages[:, None] * np.exp(-idle) * (idle > -50)
        return np.array([np.interp(PAGE_CACHES, held, row, right=0) for row in missed])


def _pages(shape: Shape) -> float:
    """Those of one object."""
    return 1 + ((shape.heads - 1) * min(ZONE, shape.hop - shape.width + 1) + shape.heads * (shape.width - 1)) / ZONE
