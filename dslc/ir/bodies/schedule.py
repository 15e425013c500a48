"""The order in which a service runs its paths' laps, as far as the models need to know it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, chain, cycle, groupby, islice, repeat
from typing import NamedTuple

from dslc.analysis.call_rates import handler_shares
from dslc.analysis.demand import Use
from dslc.ir.bodies.draft import Draft

_SELDOM = 0.03  # of the commonest step's runs; rarer ones change no figure by much
_SHORT_REQUESTS, _SHORT_LAPS = 10, 12
_ROUND = 80  # turns, in which each handler has its phase


class Stretch(NamedTuple):
    """A lap, or the start of one, which is all that a borrowing handler runs."""

    path: int
    share: float = 1.0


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


class Schedule:
    def __init__(self, drafts: list[Draft]) -> None:
        self._drafts = drafts

    def _steps(self, alone: bool) -> list[_Step]:
        """Wakeups come before their requests."""
        steps = []
        for number, draft in enumerate(self._drafts):
            target = draft.target
            for step in target.steps:
                whole, part = divmod(target.borrowed * (step is target.steps[0]) * self._drafts[0].laps, 1)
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

    def _turns(self, alone: bool, most: float = float("inf"), *, phased: bool = False) -> Iterator[Iterator[Stretch]]:
        """The laps for each run of the commonest step, with at `most` so many of one path in a row."""
        steps = self._usual_steps(alone)
        due = [(0.5 + 0.618 * number) % 1 for number in range(len(steps))]
        credit = {lap: 0.5 for step in steps for lap in step.laps}
        phases = _phases(steps) if phased else {}

        def turn(moment: float) -> Iterator[Stretch]:
            for index, (runs, laps, use) in enumerate(steps):
                start, end = phases.get(use.handler.name if use.handler else "", (0.0, 1.0))
                due[index] += runs / (end - start) * (start <= moment < end)
                while due[index] >= 1:
                    due[index] -= 1
                    for lap, count in laps.items():
                        whole, credit[lap] = divmod(credit[lap] + count, 1)
                        yield from repeat(lap, int(min(whole, most)))

        for moment in cycle(range(_ROUND)):
            yield turn((moment + 0.5) / _ROUND)

    def long(self, laps: int) -> list[Stretch]:
        """Where the profiled load sent each handler's requests in a row, the curves hold for that order."""
        observed = self._drafts[0].target.steps[0].use.service.observed
        turns = islice(self._turns(alone=False, most=laps / 8, phased=bool(observed and observed.round)), 50 * laps)
        return list(islice(chain.from_iterable(turns), laps)) or [Stretch(0)]

    def short(self, *, alone: bool = False) -> list[tuple[Stretch, float]]:
        """A few laps that stand for all, each with how often it happens for a request. The first only warm the caches.

        A lap that follows one of its own path is the same every time, so one stands for a whole row of them.
        """
        turns = islice(self._turns(alone, most=50), 2 if alone else _SHORT_REQUESTS)
        laps: list[tuple[Stretch, int]] = []
        for lap, row in groupby(chain.from_iterable(turns)):
            repeats = len(list(row)) - 1
            laps += [(lap, 1), *[(lap, repeats)] * bool(repeats)]
        laps = laps[:_SHORT_LAPS] or [(Stretch(0), 1)]
        each = self.weights(laps, alone=alone)
        warming = reversed(dict.fromkeys(lap for lap, _ in reversed(laps)))
        return [(lap, 0.0) for lap in warming] + [(lap, count * each[lap.path]) for lap, count in laps]

    def weights(self, laps: Iterable[tuple[Stretch, int]], *, alone: bool = False) -> dict[int, float]:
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
