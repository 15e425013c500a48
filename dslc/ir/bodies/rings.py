"""The rings that streams draw from, and the objects that their draws give.

A ring has as many objects as are drawn from it while a cache of its working set's size fills. How long that takes
follows from the whole service's curve, so rings that evict each other all come out right.
"""

from __future__ import annotations

import functools
import math
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import accumulate, compress, islice, product
from typing import Literal

import numpy as np

from dslc.ir.bodies import curves
from dslc.ir.bodies.curves import Rows
from dslc.ir.bodies.draft import SHARED_LINES, Draft, Form, Stream
from dslc.ir.bodies.models import Array
from dslc.ir.bodies.plan_laps import NEAR_LINES
from dslc.ir.bodies.program import Ring, Shape
from dslc.ir.bodies.schedule import Setting
from dslc.model.body import LINE

# By a stream's form and working set, how sparse its rings are. With APART for the set, the fewest lines between heads.
Spread = dict[tuple[Form, float], int]
APART, EVERY_SET = -1.0, 0.0

# Other lines share its sets unevenly, so a ring that only just fitted a cache would partly miss in it.
_FILL = 0.96
_ORDERED_STEPS = (0.78, 1.0, 1.18)  # rings that keep to address order cannot spread their distances, so there are three
_TURNS, _ROUNDING = (32, 64, 128, 256, 512, 1024, 2048), 0.02
_UNNOTICED = 3e-6  # misses an instruction
_MOST_FACTOR, _LEAST_FITTED = 4.0, 0.6
# A measured request nearly fills a first-level cache. Hot lines can add misses there, and nothing could take any away.
_SOONER = 0.6
_RESTRAINT = 1e-3  # keeps a small row from being bent for errors that are not its own
_LEAST_MIRRORED, _EARLY, _STEPS_TRIED = 16, 0.15, 100
_EVEN = 8192  # lines; in a smaller cache, chance spreads the distances about as much as is wanted


@dataclass(frozen=True)
class Corrections:
    """Factors by working set."""

    draws: Rows = field(default_factory=dict)
    objects: Rows = field(default_factory=dict)
    seldom: Rows = field(default_factory=dict)  # for the draws of paths that the long run does not follow


@dataclass(frozen=True)
class Rings:
    rings: tuple[Ring, ...]
    turns: dict[Stream, tuple[int, ...]]
    again: dict[Stream, int]

    def draws(self, stream: Stream) -> dict[int, float]:
        """A lap's, by ring, without those that give the last object again."""
        turns = Counter(self.turns[stream])
        return {ring: own / turns.total() * stream.sites for ring, own in turns.items() if ring != self.again[stream]}


@dataclass(frozen=True)
class _Key:
    """Streams with the same key share a ring, as a server's handlers share its heap."""

    size: float
    step: float
    shape: Shape
    lines: float
    scope: Literal["own", "process", "code"]
    ordered: bool
    path: int  # -1 for any


def shape_of(stream: Stream, spread: Spread, size: float = EVERY_SET) -> Shape:
    """Code addresses the heads of a stream's objects, so they lie alike in all of its rings."""
    code = stream.kind == "code"
    sparsity = 1 if stream.ordered else spread.get((stream.form, EVERY_SET if code else size), 1)
    unit = sparsity if code else 1  # the gap after a copy's head stays whole, for a back end that needs more room
    least = max(spread.get((stream.form, APART), 0), stream.width + 2)  # a neighbouring line would be prefetched
    # With a common factor, objects would overlap, or all heads of one would share a set.
    first = math.ceil(least / (stream.width * unit))
    step = next(each for each in range(first, first + 2 * stream.heads) if math.gcd(each, 2 * stream.heads) == 1)
    return Shape(stream.heads, stream.width, sparsity, unit * step if stream.heads > 1 else 1)


def plan_rings(
    streams: list[tuple[int, Stream]], drafts: list[Draft], setting: Setting, spread: Spread, corrections: Corrections
) -> Rings:
    """`streams` are all of code or all of data, each with its path's number."""
    code = any(stream.kind == "code" for _, stream in streams)
    rates, room = setting.schedule.rates(), setting.resident
    hot = [draft.code if code else draft.data for draft in drafts]
    followed = setting.schedule.usual()
    together = [not draft.seldom for draft in drafts]
    flows = [curves.scaled(each.whole, rate) for each, rate in zip(hot, rates, strict=True)]
    usual, every = curves.summed(compress(flows, together)), curves.summed(flows)

    @functools.cache
    def beside_ring(size: float) -> Rows:
        """What fills the cache while a usual ring comes round: with those seldom paths that run in that time."""
        period = curves.period(usual, size)
        return curves.summed(
            flow
            for flow, draft in zip(flows, drafts, strict=True)
            if not draft.seldom or draft.target.runs() * period > 1
        )

    objects: dict[_Key, float] = {}
    least: dict[_Key, float] = {}
    shares: dict[Stream, dict[_Key, float]] = {}
    for number, stream in streams:
        path = -1 if together[number] and not code else number
        factors = corrections.draws if number in followed else corrections.seldom if drafts[number].seldom else {}
        draws = {size: lines * factors.get(size, 1) / stream.lines for size, lines in stream.rows.items() if lines}
        draws = curves.scaled(draws, min(1.0, stream.sites / max(1e-9, sum(draws.values()))))
        steps, shares[stream] = _ORDERED_STEPS if stream.ordered else (1.0,), {}
        for size, step in product(sorted(draws, reverse=True), steps):
            shape = shape_of(stream, spread, size)
            key, count = _Key(size, step, shape, stream.lines, _scope(stream, size), stream.ordered, path), draws[size]
            shares[stream][key] = count / len(steps) / stream.sites
            total = beside_ring(size) if together[number] else every
            served = rates[number] * count * curves.period(total, size) * step / len(steps)
            served *= _SOONER if size <= NEAR_LINES and drafts[number].target.body.includes_runtime else 1
            if drafts[number].seldom and not code:
                served = _in_whole_runs(served, count * drafts[number].laps / len(steps))
            objects[key] = objects.get(key, 0.0) + served
            if stream.kind == "shared":
                objects[key] = max(SHARED_LINES / stream.lines, count * drafts[number].laps)
            # Within one run of a seldom body, it is that body's own curve that fills the cache.
            within = count * min(drafts[number].laps, curves.period(hot[number].whole, size) * step) / len(steps)
            least[key] = max(least.get(key, 0.0), within * (stream.kind != "shared"))
    objects = {key: max(count, least[key]) for key, count in objects.items()}
    filled = curves.summed({key.size: count * key.lines} for key, count in objects.items())
    # The largest working set was rounded up when it was measured, and gives way if the memory would not hold it.
    largest = max(filled, default=0)
    fitting = max(_LEAST_FITTED, min(1.0, 1 - (sum(filled.values()) - room) / max(1.0, filled.get(largest, 0.0))))
    rings = []
    for key, count in objects.items():
        beside = sum(lines for size, lines in filled.items() if size < key.size) + hot[0].steady
        beside += curves.footprint(hot[0].rows) * (key.size > max(hot[0].rows, default=0))
        factor = corrections.objects.get(key.size, 1) if key.path < 0 or key.path in followed else 1.0
        factor *= fitting if key.size == largest else 1
        if key.path >= 0 and not code and drafts[key.path].target.body.includes_runtime:
            rings.append(_seldom_ring(key, count * min(1.0, factor)))
        else:
            rings.append(_ring(key, count, filled[key.size], beside, factor))
    numbers, turns, again = {key: number for number, key in enumerate(objects)}, {}, {}
    for path, stream in streams:
        own, unnoticed = shares[stream], _UNNOTICED * drafts[path].work.instructions / stream.sites / stream.lines
        unnoticed *= drafts[path].target.body.includes_runtime  # a written curve is meant sharply
        again[stream] = len(rings)
        rings.append(replace(rings[numbers[next(iter(own))]], working_set=0, objects=1, scatter=1, parts=0))
        turns[stream] = _turns({numbers[key]: share for key, share in own.items()}, again[stream], unnoticed)
    return Rings(tuple(rings), turns, again)


def corrected(
    before: Corrections, rows: Rows, wanted: Rows, caches: Array, errors: Array, importance: Array
) -> Corrections:
    """For rings that bring those `rows`, in a service that had `errors` more misses than `wanted` in those caches."""
    draws, objects = dict(before.draws), dict(before.objects)
    for size in 10 * list(rows):  # least squares, one row at a time
        effect, factor = curves.misses_in({size: rows[size]}, caches), draws.get(size, 1.0)
        pull = (importance * effect * errors).sum() + _RESTRAINT * (factor - 1)
        change = -pull / ((importance * effect**2).sum() + _RESTRAINT)
        draws[size] = min(_MOST_FACTOR, max(0.0, factor + change))
        errors = errors + (draws[size] - factor) * effect
    # What is left may be a ring that still misses at its size, or already hits at half of it.
    for size in (size for size in rows if size <= caches[-1]):
        below, half, whole, above = np.interp([size / 4, size / 2, size, 2 * size], caches, errors)
        late = max(0.0, whole - max(0.0, above)) / (curves.misses(wanted, size) + 0.002 * rows[size])
        early = max(0.0, min(0.0, below) - half) / curves.misses(wanted, size / 2)
        objects[size] = objects.get(size, 1.0) * (1 - min(0.06, late / 2) + min(0.05, early / 2))
    return replace(before, draws=draws, objects=objects)


def _in_whole_runs(objects: float, each: float) -> float:
    """A ring that lasted for part of one more run would have some of its objects wait for all of that."""
    return objects if objects <= each else math.floor(objects / each + _EARLY) * each


def _scope(stream: Stream, size: float) -> Literal["own", "process", "code"]:
    return "code" if stream.kind == "code" else "own" if size <= stream.private else "process"


def _seldom_ring(key: _Key, wanted: float) -> Ring:
    """Its size tells how often it comes round in a run, which a few objects fewer or a mirrored round would upset."""
    objects = max(1, round(wanted))
    scatter = 1 if key.ordered else _scatter(objects)
    return Ring(round(key.size * LINE), key.scope, key.shape, objects, scatter, path=key.path)


def _ring(key: _Key, wanted: float, filled: float, hot: float, factor: float) -> Ring:
    """`filled` is the lines of all rings of its working set, and `hot` those that any cache keeps beside them."""
    even = key.size >= _EVEN and (key.scope != "code" or key.size > 2 * _EVEN)
    parts = 0 if key.ordered or wanted < _LEAST_MIRRORED else (2 if filled > 0.8 * key.size else 4) * (1 if even else 2)
    # Where its distances are not spread over the whole row, they lie about its middle.
    most = (key.size - hot) * (_FILL if parts == 2 else 0.8 if even else 0.75)
    most *= key.lines / (key.shape.heads * key.shape.width)  # a copy's unused lines fall unevenly
    # In a small cache, the runtime's lines may take a few ways of some sets.
    most = max(0.55 * key.size, min(most, key.size - hot - 7.5 * math.sqrt(key.size)) if parts != 2 else most)
    objects = max(1, round(wanted * min(factor * (_FILL if even else 0.9), min(1.0, factor) * most / max(1.0, filled))))
    ring = Ring(round(key.size * LINE), key.scope, key.shape, objects, path=key.path)
    if key.ordered:
        return ring
    parts *= objects >= 5 * parts
    objects -= objects % parts if parts else 0
    return replace(ring, objects=objects, scatter=_scatter(objects), parts=parts)


@functools.lru_cache(maxsize=1024)
def _scatter(objects: int) -> int:
    """The step that is least like a simple fraction of the ring, which would soon return to the same page."""

    def largest_quotient(step: int) -> int:
        rest, largest = objects, 0
        while step:
            largest, rest, step = max(largest, rest // step), step, rest % step
        return largest

    steps = (step for step in range(max(1, int(objects * 0.382)), 2 * objects) if math.gcd(step, objects) == 1)
    return min(islice(steps, _STEPS_TRIED), key=largest_quotient)


def _turns(shares: dict[int, float], again: int, unnoticed: float) -> tuple[int, ...]:
    """Each ring's turns, evenly spaced. As few as keep the misses in every cache right, from the largest down.

    The table takes lines and pages itself, so it is no longer for a share that is `unnoticed`.
    """
    sums = [total for total in accumulate(shares.values()) if total > 1 / _TURNS[-1]]
    exact = (
        count
        for count in _TURNS
        if all(abs(round(total * count) / count - total) < max(_ROUNDING * total, unnoticed) for total in sums)
    )
    length, turns, reached = next(exact, _TURNS[-1]), [], 0
    for ring, total in zip((*shares, again), (*accumulate(shares.values()), 1.0), strict=True):
        count = min(length, round(total * length)) - reached
        turns += [((turn + (0.618 * ring) % 1) / count, ring) for turn in range(count)]
        reached += count
    return tuple(ring for _, ring in sorted(turns))


def drawn(ring: Ring, draws: Array) -> Array:
    """The object that each of a ring's draws gives, as the runtime finds it."""
    rounds, places = np.divmod(draws, ring.objects)
    if ring.parts:
        part = ring.objects // ring.parts
        places = np.where(rounds % 2, places + part - 1 - 2 * (places % part), places)
    return np.asarray(places * ring.scatter % ring.objects)
