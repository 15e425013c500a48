"""The lines that laps touch, in order, as the models read them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dslc.ir.bodies import places
from dslc.ir.bodies.colouring import Ends
from dslc.ir.bodies.draft import Stream
from dslc.ir.bodies.heap import offsets
from dslc.ir.bodies.models import ZONE, Array, Models
from dslc.ir.bodies.program import Ring
from dslc.ir.bodies.rings import Rings, drawn
from dslc.ir.bodies.schedule import Setting

_ALWAYS_HITS = 10  # a reuse distance that no modelled cache misses at
_LONG_TOUCHES, _LONG_LAPS = 400_000, 3000
_SHORT_LAPS = 600  # without objects, every lap of a path is the same
_WARMING, _MOST_COUNTED = 0.5, 0.8  # of the long run
_SCOPES = {"own": 1 << 34, "process": 2 << 34, "code": 3 << 34}  # first lines, which only have to lie apart
_CONNECTIONS, _THREADS = 4 << 34, 5 << 34
_THREAD_HOP = places.PERIOD + places.STACK_TOP[0] - places.WORKER  # from a thread's worker to its stack, and so on


@dataclass(frozen=True)
class Touches:
    """Of one lap. A touch is of an item that has a fixed address, or of the latest object of one of the `streams`."""

    streams: list[Stream]
    item: Array  # or -1 less the stream's index
    head: Array
    line: Array  # within the item or the head
    draws: Array  # whether it is the first of a new object
    moment: Array  # the share of the lap that comes before it
    exposed: Array  # whether it does not follow the line before

    @classmethod
    def of(
        cls, streams: list[Stream], item: Array, head: Array, line: Array, draws: Array, moment: Array, models: Models
    ) -> Touches:
        """Leaves out those that hit in any cache."""
        names = ((np.where(item < 0, -np.cumsum(draws) * 16, 0) + item) * 64 + head) * 1024 + line
        before = np.roll(names, 1)
        kept = draws | (models.distances(names) >= _ALWAYS_HITS)
        return cls(streams, *(column[kept] for column in (item, head, line, draws, moment, names != before + 1)))

    @property
    def object_lines(self) -> int:
        return int((self.item < 0).sum())


def first_lines(rings: Sequence[Ring]) -> list[int]:
    return [_SCOPES[ring.scope] + line for ring, line in zip(rings, offsets(rings), strict=True)]


def connection_lines(width: int) -> int:
    """From one connection's state to the next. As in a real server, no two share a page or all their sets."""
    return max(places.CONNECTION_ROOM + width, ZONE) + 2 | 1


class LongRun:
    """As many of the service's laps as the models can afford. The first of them only warm the caches."""

    def __init__(self, laps: list[Touches], first: Array, setting: Setting) -> None:
        self._setting, schedule = setting, setting.schedule
        self._streams = [stream for lap in laps for stream in lap.streams]
        stretches = schedule.long(_LONG_LAPS if self._streams else _SHORT_LAPS)
        reached = {each: int((laps[each.path].moment < each.share).sum()) for each in set(stretches)}
        lengths = np.array([reached[each] + 1 for each in stretches])
        lengths = lengths[: max(4, int(np.searchsorted(np.cumsum(lengths), _LONG_TOUCHES)))]
        stretches, rounds = stretches[: len(lengths)], max(1, round(len(lengths) * (1 - _WARMING) / schedule.round()))
        whole = rounds * schedule.round()  # or one phase would count for too much
        warm = len(lengths) - whole if whole < _MOST_COUNTED * len(lengths) else int(len(lengths) * _WARMING)
        counted, rates = schedule.weights(Counter(stretches[warm:]).items()), schedule.rates()
        self.rates = {number: rates[number] for number in counted}  # of the paths that it holds
        self.warming = sum(each.share for each in stretches[:warm]) / sum(self.rates.values())  # in requests
        self._order = order = np.array([each.path for each in stretches])

        # Each path's touches once, with a last one for the end of its lap, and then an index into those.
        earlier = np.cumsum([0, *(len(lap.streams) for lap in laps)])
        items = [
            np.where(lap.item < 0, lap.item - 1 - earlier[at], lap.item + first[at]) for at, lap in enumerate(laps)
        ]
        starts, ends = np.cumsum([0, *(len(lap.item) + 1 for lap in laps)]), np.cumsum(lengths)
        index = np.arange(ends[-1]) + np.repeat(starts[order] - (ends - lengths), lengths)
        index[ends - 1] = starts[order + 1] - 1
        self._item = np.concatenate([np.append(item, -1) for item in items])[index]
        self._line = np.concatenate([np.append(lap.line, 0) for lap in laps])[index]
        lap_of = np.repeat(np.arange(len(order)), lengths)
        weights = np.array([counted.get(number, 0.0) for number in range(len(laps))])
        self._weight = np.where(lap_of >= warm, weights[order[lap_of]], 0).astype(np.float32)

        self._objects = np.flatnonzero(self._item < -1)
        self._head = np.concatenate([np.append(lap.head, 0) for lap in laps])[index[self._objects]]
        self._draws = np.concatenate([np.append(lap.draws, False) for lap in laps])[index[self._objects]]
        self._stream = -2 - self._item[self._objects]

    def laps_drawn(self) -> dict[Stream, float]:
        """The laps' worth of objects that each stream gives for a request. A borrowed part may not have its share."""
        draws = np.bincount(self._stream, self._weight[self._objects] * self._draws, len(self._streams))
        return {
            stream: count / stream.sites for stream, count in zip(self._streams, draws.tolist(), strict=True) if count
        }

    def _object_lines(self, rings: Rings) -> Array:
        """The address of each touch of an object."""
        streams, draws = self._stream, self._draws
        ring_of, site_of = np.full(int(draws.sum()), -1), np.zeros(len(streams), int)
        sites = np.cumsum(draws) - 1
        starts, hops = np.zeros(len(ring_of), np.int64), np.zeros(len(ring_of), np.int64)
        for number, stream in enumerate(self._streams):
            own = streams == number
            taken = sites[own & draws]
            site_of[own] = taken[np.cumsum(draws[own]) - 1]
            if stream.queued:
                ring_of[taken] = np.resize(rings.turns[stream], len(taken))
        for number, (ring, first) in enumerate(zip(rings.rings, first_lines(rings.rings), strict=True)):
            taken = np.flatnonzero(ring_of == number)
            starts[taken], hops[taken] = first + drawn(ring, np.arange(len(taken))) * ring.shape.stride, ring.shape.hop
        for stream, again in rings.again.items():
            taken = sites[(streams == self._streams.index(stream)) & draws]
            fresh = np.where(ring_of[taken] == again, 0, np.arange(len(taken)))
            starts[taken] = starts[taken[np.maximum.accumulate(fresh)]]
        setting, kinds = self._setting, np.array([stream.kind for stream in self._streams])[streams[draws]]
        width = max((stream.width for stream in self._streams if stream.kind == "connection"), default=0)
        taken = np.flatnonzero(kinds == "connection")
        owners = np.arange(len(taken)) // setting.pipeline % setting.connections
        # The first is for no connection.
        starts[taken] = _CONNECTIONS + places.CONNECTION_ROOM + (1 + owners) * connection_lines(width)
        taken = np.flatnonzero(kinds == "thread")
        owners = np.arange(len(taken)) // setting.batch % setting.threads
        starts[taken] = _THREADS + places.WORKER + owners * (64 * places.PERIOD + places.THREAD_STEP)
        hops[taken] = _THREAD_HOP
        return np.asarray(starts[site_of] + hops[site_of] * self._head + self._line[self._objects])

    def touches(self, rings: Rings, addresses: Array, ends: Ends, *, pages: bool) -> tuple[Array, Array, Array]:
        """The items, lines and weights of a `Placement` in which nothing can move."""
        lines = np.append(addresses, 0)[np.maximum(self._item, -1)] + self._line
        if self._streams:
            lines[self._objects] = self._object_lines(rings)
        last = self._item == -1
        item, weight = np.zeros(len(lines), np.int32), self._weight.copy()
        item[last] = ends.kind[self._order]
        weight[last] *= ends.weight[self._order]
        return item, lines // ZONE if pages else lines, weight
