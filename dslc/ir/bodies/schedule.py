"""The order in which a service runs its paths' laps, as far as the models need to know it."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, chain, groupby, islice, repeat
from typing import NamedTuple, TypeVar

from dslc.analysis.call_rates import handler_shares
from dslc.analysis.demand import Use
from dslc.ir.bodies.draft import Draft

_Item = TypeVar("_Item")
_SELDOM = 0.03  # of the commonest step's runs; rarer ones change no figure by much
_SHORT_TURNS, _SHORT_LAPS, _SHORT_PHASES = 34, 12, 3
_A_LAP = 0.01  # the error in a share for which one more lap is worth its time
_ROUND = 160  # turns, in which each handler has its phase


class Stretch(NamedTuple):
    """A lap, or the start of one, which is all that a borrowing handler runs."""

    path: int
    share: float = 1.0


Run = list[tuple[Stretch, float]]


class _Step(NamedTuple):
    runs: float  # for a request
    laps: dict[Stretch, float]  # in each
    use: Use


def _phases(steps: list[_Step]) -> dict[str, tuple[float, float]]:
    """The part of a round in which each handler runs."""
    every = handler_shares(steps[0].use.spec, steps[0].use.service)
    shares = {step.use.handler.name: every[step.use.handler.name] for step in steps if step.use.handler}
    edges = [0.0, *accumulate(max(share, 1 / _ROUND) for share in shares.values())]
    return {name: (edges[at] / edges[-1], edges[at + 1] / edges[-1]) for at, name in enumerate(shares)}


def _without_repeats(counted: Iterable[tuple[_Item, int]]) -> list[tuple[_Item, int]]:
    """What follows its like is the same every time, so the second of a row stands for all but the first."""
    kept = []
    for item, row in groupby(counted, key=lambda pair: pair[0]):
        first, *rest = (count for _, count in row)
        kept += [(item, first), *[(item, sum(rest))] * bool(rest)]
    return kept


class Schedule:
    def __init__(self, drafts: list[Draft]) -> None:
        self._drafts = drafts
        self._short: dict[bool, list[Run]] = {}

    def _steps(self, alone: bool) -> list[_Step]:
        """Wakeups come before their requests."""
        steps = []
        for number, draft in enumerate(self._drafts):
            target = draft.target
            for step in target.steps:
                whole, part = divmod(draft.borrowed * (step is target.steps[0]), 1)
                length = max(step.instructions, 1.0) / max(target.steps[0].instructions, 1.0) / target.span
                laps = {Stretch(0): whole, Stretch(0, part): float(part > 0)} | {Stretch(number): draft.laps * length}
                steps.append(_Step(step.runs_alone if alone else step.runs, laps, step.use))
        least = 1e-4 * max(max(step.runs for step in steps), 1.0)
        steps.sort(key=lambda step: step.use.place != "wakeup")
        return [step._replace(runs=max(step.runs, least)) for step in steps]

    def rates(self, *, alone: bool = False) -> list[float]:
        """Each path's laps for a request."""
        rates = [0.0] * len(self._drafts)
        for runs, laps, _ in self._steps(alone):
            for (path, share), count in laps.items():
                rates[path] += runs * count * share
        return rates

    def _usual_steps(self, alone: bool) -> list[_Step]:
        """With their runs for one of the commonest."""
        steps = self._steps(alone)
        most_runs = max(step.runs for step in steps)
        return [step._replace(runs=step.runs / most_runs) for step in steps if step.runs >= _SELDOM * most_runs]

    def usual(self) -> set[int]:
        """The paths that run often enough for the models to follow them."""
        return {lap.path for step in self._usual_steps(alone=False) for lap, count in step.laps.items() if count}

    @cached_property
    def _phased(self) -> bool:
        """Where the profiled load sent each handler's requests in a row, the curves hold for that order."""
        observed = self._drafts[0].target.steps[0].use.service.observed
        return bool(observed and observed.round)

    def _turns(self, alone: bool, most: float, moments: Iterable[float]) -> Iterator[Iterator[Stretch]]:
        """The laps for a run of the commonest step at each moment of a round, with at `most` so many of a path."""
        steps = self._usual_steps(alone)
        due = [(0.5 + 0.618 * number) % 1 for number in range(len(steps))]
        credit = {lap: 0.5 for step in steps for lap in step.laps}
        phases = _phases(steps) if self._phased else {}

        def turn(moment: float) -> Iterator[Stretch]:
            for index, (runs, laps, use) in enumerate(steps):
                start, end = phases.get(use.handler.name if use.handler else "", (0.0, 1.0))
                due[index] += runs / (end - start) * (start <= moment < end)
                while due[index] >= 1:
                    due[index] -= 1
                    for lap, count in laps.items():
                        whole, credit[lap] = divmod(credit[lap] + count, 1)
                        yield from repeat(lap, int(min(whole, most)))

        return map(turn, moments)

    def long(self, laps: int) -> list[Stretch]:
        moments = ((turn % _ROUND + 0.5) / _ROUND for turn in range(50 * laps))
        return list(islice(chain.from_iterable(self._turns(False, laps / 8, moments)), laps)) or [Stretch(0)]

    def round(self) -> int:
        """The laps after which the phases come again."""
        turns = self._turns(False, math.inf, ((turn + 0.5) / _ROUND for turn in range(_ROUND)))
        return max(1, sum(1 for _ in islice(chain.from_iterable(turns), _ROUND**2))) if self._phased else 1

    def short(self, *, alone: bool = False) -> list[Run]:
        """For each of the longest phases, a few laps that stand for all, with how often each happens for a request.

        A phase's first laps only warm the caches.
        """
        if alone not in self._short:
            self._short[alone] = self._runs(alone)
        return self._short[alone]

    def _runs(self, alone: bool) -> list[Run]:
        phases = list(_phases(self._usual_steps(alone)).values()) if self._phased else []
        phases = sorted(phases, key=lambda phase: phase[0] - phase[1])[: 1 if alone else _SHORT_PHASES] or [(0, 1)]
        runs = [[(lap, count * (end - start)) for lap, count in self._sample(alone, start)] for start, end in phases]
        each = self.weights(chain.from_iterable(runs), alone=alone)
        return [
            [(lap, 0.0) for lap in reversed(dict.fromkeys(lap for lap, _ in reversed(run)))]
            + [(lap, count * each[lap.path]) for lap, count in run]
            for run in runs
        ]

    def _sample(self, alone: bool, moment: float) -> Run:
        """Laps and their counts for one turn, from as many turns as have each lap in its true share."""
        turns = [tuple(turn) for turn in self._turns(alone, 50, [moment] * _ROUND)]
        shares = Counter(chain.from_iterable(turns))

        def sample(count: int) -> list[tuple[Stretch, int]]:
            counted = _without_repeats((turn, 1) for turn in turns[:count])
            return _without_repeats((lap, times) for turn, times in counted for lap in turn)

        def error(count: int) -> float:
            seen = Counter(chain.from_iterable(turns[:count]))
            worst = max((abs(seen[lap] * _ROUND / count / share - 1) for lap, share in shares.items()), default=0)
            return round(worst + _A_LAP * len(sample(count)), 6)

        fitting = [count for count in range(1, _SHORT_TURNS) if len(sample(count)) <= _SHORT_LAPS]
        best = min(fitting, key=error, default=1)
        return [(lap, times / best) for lap, times in sample(best)[:_SHORT_LAPS]] or [(Stretch(0), 1)]

    def weights(self, laps: Iterable[tuple[Stretch, float]], *, alone: bool = False) -> dict[int, float]:
        """By path, what one of so many laps must count for, so that together they are one request's."""
        totals: dict[int, float] = {}
        for (path, share), count in laps:
            totals[path] = totals.get(path, 0.0) + share * count
        rates = self.rates(alone=alone)
        return {path: rates[path] / total for path, total in totals.items()}


@dataclass(frozen=True)
class Setting:
    """The load that a service's paths are solved for."""

    schedule: Schedule
    connections: int
    pipeline: int
    threads: int  # that take turns at requests
    batch: int  # requests in one thread's turn
    resident: float  # the lines that rings may take at all
    memory: float  # and by being sparse
