"""Corrects the rings of data that only second-level caches hold.

A measured curve is blurred by the original's crowded sets, and rings that follow it blur it once more. A run of whole
laps is too short to show that, so this one has the large rings' objects alone. All other lines just take up room.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from dslc.ir.bodies import curves
from dslc.ir.bodies.colouring import measured_caches, simulate_beside
from dslc.ir.bodies.curves import Rows
from dslc.ir.bodies.draft import Draft, Stream
from dslc.ir.bodies.fitting import RARE_MISS
from dslc.ir.bodies.models import Array, Models
from dslc.ir.bodies.rings import Corrections, Rings, corrected, drawn
from dslc.ir.bodies.touches import first_lines
from dslc.model.body import LINE

_SETS = [1024, 2048, 4096, 8192]
_CACHES = measured_caches(_SETS, pages=False)
_TOUCHES, _ROUNDS = 240_000, 4
_STEP = 0.7  # of the error: more draws also make a ring larger
_CLOSE_ENOUGH = 1.5e-3  # a sum of squared relative errors


@dataclass(frozen=True)
class FarRun:
    drafts: list[Draft]
    streams: list[tuple[int, Stream]]  # each with its path
    rates: list[float]  # of the paths
    laps: dict[Stream, float]  # for a request, where a long run has shown them
    models: Models

    def corrected(self, corrections: Corrections, plan: Callable[[Corrections], Rings]) -> Corrections:
        """The requests' rings and the timers' each keep to their own curves, as their shares vary with the load."""
        rows = [self._rows(seldom) for seldom in (False, True)]
        wanted = [self._wanted(seldom) for seldom in (False, True)]
        instructions = sum(draft.work.instructions * rate for draft, rate in zip(self.drafts, self.rates, strict=True))
        caches = np.append(_CACHES[0] / 2, _CACHES)  # every draw misses in the first
        importance = curves.importance(curves.summed(wanted), caches, RARE_MISS * instructions / 2)
        tried = []
        for _ in range(_ROUNDS * bool(rows[0])):
            rings = plan(corrections)
            missed, warming = self._misses(rings)
            seen = 1.2 * curves.fill_times(wanted[0], np.minimum(_CACHES, 0.9 * max(wanted[0]))) < warming
            errors = [np.append(0, (missed[at] - curves.misses_in(wanted[at], _CACHES)) * seen) for at in (0, 1)]
            errors[0][0] = self._drawn(rings) - sum(self._rows(False, math.inf).values())
            tried.append((round(float(sum(each**2 @ importance for each in errors)), 5), corrections))
            if tried[-1][0] < _CLOSE_ENOUGH:
                break
            timers = corrected(Corrections(corrections.seldom), rows[1], wanted[1], caches, errors[1], importance)
            usual = corrected(corrections, rows[0], wanted[0], caches, _STEP * errors[0], importance)
            corrections = replace(usual, seldom=timers.draws)
        return min(tried, key=lambda trial: trial[0], default=(0, corrections))[1]

    def _drawn(self, rings: Rings) -> float:
        """The lines that a request takes from the usual paths' large rings."""
        return sum(
            count * stream.lines * self.laps.get(stream, self.rates[path])
            for path, stream in self.streams
            for ring, count in rings.draws(stream).items()
            if not self.drafts[path].seldom and rings.rings[ring].working_set >= _CACHES[0] * LINE
        )

    def _rows(self, seldom: bool, largest: float = 2 * _CACHES[-1]) -> Rows:
        parts = (
            curves.scaled(it.rows, self.rates[path]) for path, it in self.streams if self.drafts[path].seldom == seldom
        )
        return {size: count for size, count in curves.summed(parts).items() if count and _CACHES[0] <= size <= largest}

    def _wanted(self, seldom: bool) -> Rows:
        pairs = zip(self.drafts, self.rates, strict=True)
        return curves.summed(curves.scaled(draft.data.whole, rate) for draft, rate in pairs if draft.seldom == seldom)

    def _misses(self, rings: Rings) -> tuple[Array, float]:
        """Of the usual paths and of the seldom ones, for a request; and the requests that warmed the caches."""
        large = np.array([ring.working_set >= _CACHES[0] / 2 * LINE for ring in rings.rings])
        followed = {
            stream: (large | self.drafts[path].seldom) & (np.arange(len(large)) != rings.again[stream])
            for path, stream in self.streams
        }
        flows = [followed[it][list(rings.turns[it])].mean() * it.sites * self.rates[path] for path, it in self.streams]
        flow = sum(each * stream.lines for each, (_, stream) in zip(flows, self.streams, strict=True))
        requests = _TOUCHES / max(flow, 0.05)
        parts = [self._draws(path, stream, rings, followed[stream], requests) for path, stream in self.streams]
        moment, ring, weight = (np.concatenate(column) for column in zip(*parts, strict=True))

        lines, moments, weights = [], [], []
        for number, (each, first) in enumerate(zip(rings.rings, first_lines(rings.rings), strict=True)):
            own = np.flatnonzero(ring == number)
            own = own[np.argsort(moment[own], kind="stable")]
            within = (np.arange(each.shape.heads)[:, None] * each.shape.hop + np.arange(each.shape.width)).ravel()
            lines.append((first + drawn(each, np.arange(len(own)))[:, None] * each.shape.stride + within).ravel())
            moments.append(np.repeat(moment[own], len(within)))
            weights.append(np.repeat(weight[own], len(within), axis=0))
        order = np.argsort(np.concatenate(moments), kind="stable")
        small = [each for each, is_large in zip(rings.rings, large, strict=True) if not is_large and each.path < 0]
        held = self.drafts[0].data.footprint + sum(it.objects * it.shape.heads * it.shape.width for it in small)
        touches = np.concatenate(lines)[order], np.concatenate(weights)[order]
        return simulate_beside(*touches, held, _SETS, self.models), requests / 2

    def _draws(self, path: int, stream: Stream, rings: Rings, followed: Array, requests: float) -> tuple[Array, ...]:
        """The moment, ring and weights of each. The first half of the laps only warm the caches."""
        rate = self.laps.get(stream, self.rates[path])
        laps = 2 * max(1, round(requests * rate / 2))
        turns = np.array(rings.turns[stream])
        kept = np.flatnonzero(followed[turns])
        draws = (np.arange(0, laps * stream.sites, len(turns))[:, None] + kept).ravel()
        draws = draws[draws < laps * stream.sites]
        lap, site = np.divmod(draws, stream.sites)
        weight = np.zeros((len(draws), 2), np.float32)
        weight[lap >= laps // 2, int(self.drafts[path].seldom)] = rate / (laps // 2)
        # A run of several laps comes all at once.
        together = self.drafts[path].laps
        moment = (lap // together + 0.5) * together * requests / laps + (
            lap % together + site / stream.sites
        ) / together
        return moment, turns[draws % len(turns)], weight
