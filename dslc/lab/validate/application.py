"""Comparing a whole application with its clone, as the load rises.

Both run at once, and take turns under the original's own client. A relay holds that to a rate, with the same random
arrivals for both. The rates are shares of the original's *capacity*: what it serves when the client is not held back.
"""

from __future__ import annotations

import contextlib
import statistics
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property

from dslc.backends.wiring import Wiring
from dslc.errors import DslcError
from dslc.host.processes import cpu_time
from dslc.lab.load import takes_real_clients
from dslc.lab.run.application import relay_warnings, running_application
from dslc.lab.validate.intervals import mean_ratio
from dslc.lab.validate.verdicts import Figure, Verdict, compare
from dslc.model.fields import MS, SECOND
from dslc.model.spec import Spec
from dslc.profilers.harness.loading import compiles_code, keep_loaded, settle
from dslc.profilers.harness.native import describe_machine
from dslc.profilers.harness.pacing import run_paced
from dslc.profilers.harness.recipes import Application
from dslc.profilers.harness.tiers import serving_in_order
from dslc.profilers.harness.workload import LEAST_REQUESTS, Server
from dslc.progress import Progress

LOADS = (0.25, 0.5, 0.8)
_LIMITS = {"p50": 0.1, "p99": 0.2}
_LEAST_ROUNDS = 3
_LIGHT, _SLOW = 0.1, 10  # of a core, and requests a second: two such applications hardly disturb each other
_BURST_SECONDS, _FIRST_SECONDS, _COMPILING_SECONDS = 0.5, 2.0, 20.0

_Key = tuple[float, str, str]  # as a row's load, figure and tier


@dataclass(frozen=True)
class Row:
    load: float  # of the capacity; 0 for the client's own pace
    tier: str  # empty for the whole application
    figure: Figure

    def cells(self) -> tuple[str, ...]:
        title, *rest = self.figure.cells()
        where = f"{self.load:.0%} load" if self.load else "at capacity"
        return (f"{where}: {title}{self.tier and ' of '}{self.tier}", *rest)


@dataclass(frozen=True)
class Comparison:
    machine: str
    capacity: float  # requests a second, of which the loads are shares
    rounds: int
    rows: list[Row]

    @cached_property
    def counts(self) -> dict[Verdict, int]:
        verdicts: tuple[Verdict, ...] = ("fail", "unjudged", "pass")
        return {verdict: sum(row.figure.verdict == verdict for row in self.rows) for verdict in verdicts}

    @property
    def verdict(self) -> Verdict:
        return next(verdict for verdict, count in self.counts.items() if count)

    def summary(self) -> str:
        """To follow "the clone"."""
        head = {"pass": "passed", "fail": "failed", "unjudged": "is unjudged"}[self.verdict]
        words = zip(self.counts.values(), ("failed", "undecided", "passed"), strict=True)
        return f"{head}. Of {len(self.rows)} figures: {', '.join(f'{n} {word}' for n, word in words if n)}"

    def method(self) -> str:
        return (
            f"Loads are shares of the original's capacity under its client, {self.capacity:,.1f} requests a second. "
            f"The figures are from {self.rounds} rounds, and latency runs from when a request was due."
        )


@dataclass(frozen=True)
class _Side:
    entry: Server
    tiers: dict[str, list[Server]]  # the replicas of each service

    def burst(self, load: float, capacity: float, seed: int) -> dict[_Key, float]:
        rate, spent = load * capacity, [self.spent()]
        seconds = max(_BURST_SECONDS, LEAST_REQUESTS / (rate or capacity))
        paced = run_paced(self.entry, rate, seconds, seed, lambda: spent.append(self.spent()))
        time.sleep(min(paced.p99_ms / 1000, seconds))  # for the requests that the client has left behind
        settle(self.entry)
        for server in (server for replicas in self.tiers.values() for server in replicas):
            server.require_alive("during the load")
        if not load:
            return {(load, "wall_time", ""): SECOND / paced.throughput}
        times = {(load, "cpu_time", it): (now - spent[0][it]) / paced.requests for it, now in spent[-1].items()}
        return {(load, "p50", ""): paced.p50_ms * MS, (load, "p99", ""): paced.p99_ms * MS} | times

    def spent(self) -> dict[str, int]:
        return {name: sum(cpu_time(it.family()) for it in replicas) for name, replicas in self.tiers.items()}


def compare_application(
    spec: Spec, application: Application, services: Mapping[str, str], wiring: Wiring, seconds: int, progress: Progress
) -> Comparison:
    """`services` has the profiled tiers' names in the spec, by recipe. It goes on for `seconds` while undecided."""
    entry = services[application.tiers[0].name]
    if not takes_real_clients(spec.service(entry)):
        raise DslcError(f"`{entry}` has the protocol `opaque`, so the original's client cannot drive its clone")
    with (
        _both_serving(spec, application, services, wiring, progress) as sides,
        progress.stage("Timing the application and its clone by turns"),
    ):
        original, clone = sides
        if any(compiles_code(replicas[0]) for replicas in original.tiers.values()):
            keep_loaded(original.entry, lambda: False, _COMPILING_SECONDS)
        for side in (clone, original):
            roughly = run_paced(side.entry, 0, _FIRST_SECONDS).throughput
        spent, began = sum(original.spent().values()), time.monotonic()
        capacity = run_paced(original.entry, 0, max(_FIRST_SECONDS, LEAST_REQUESTS / roughly)).throughput
        is_light = sum(original.spent().values()) - spent < _LIGHT * (time.monotonic() - began) * SECOND
        rounds: list[list[dict[_Key, float]]] = []
        began = time.monotonic()
        while True:
            rounds.append([{}, {}])
            for load in (0, *LOADS):
                bursts = _bursts(sides, load, capacity, len(rounds), at_once=is_light and capacity < _SLOW)
                rounds[-1] = [earlier | new for earlier, new in zip(rounds[-1], bursts, strict=True)]
            if len(rounds) >= _LEAST_ROUNDS:
                result = Comparison(describe_machine(), capacity, len(rounds), _judged(rounds))
                if not result.counts["unjudged"] or time.monotonic() - began > seconds:
                    return result


def _bursts(
    sides: tuple[_Side, _Side], load: float, capacity: float, round_: int, *, at_once: bool
) -> list[dict[_Key, float]]:
    """The original's and the clone's. By turns, each goes first in every other round."""
    if not at_once:
        order = 1 if round_ % 2 else -1
        return [side.burst(load, capacity, round_) for side in sides[::order]][::order]
    with ThreadPoolExecutor(1) as pool:
        clone = pool.submit(sides[1].burst, load, capacity, round_)
        return [sides[0].burst(load, capacity, round_), clone.result()]


def _judged(rounds: list[list[dict[_Key, float]]]) -> list[Row]:
    rows = []
    for key in (key for key in rounds[0][0] if all(original[key] and key in clone for original, clone in rounds)):
        load, name, tier = key
        base = statistics.median(original[key] for original, _ in rounds)
        estimate = mean_ratio([clone[key] / original[key] for original, clone in rounds]).times(base)
        rows.append(Row(load, tier, compare(name, base, estimate, limit=_LIMITS.get(name))))
    return rows


@contextlib.contextmanager
def _both_serving(
    spec: Spec, application: Application, services: Mapping[str, str], wiring: Wiring, progress: Progress
) -> Iterator[tuple[_Side, _Side]]:
    """A tier that was profiled on one CPU is kept to it, on both sides."""
    tiers = {services[tier.name]: tier for tier in application.tiers if tier.name in services}
    entry = next(iter(tiers))
    # The spec's ports are the original's.
    moved = (replace(it, listeners=tuple(replace(each, port=None) for each in it.listeners)) for it in spec.services)
    with (
        serving_in_order(application.servers, {}) as servers,
        running_application(replace(spec, services=tuple(moved)), progress, wiring=wiring) as running,
    ):
        if entry not in running.replicas:
            raise DslcError(f"`{entry}` takes the load, so it must run as a clone", "Drop its --upstream.")
        originals = {name: [servers[tier.service]] for name, tier in tiers.items()}
        clones = {
            name: [
                Server(replace(originals[name][0].workload, port=each.port), each.tree.family, each.tree)
                for each in running.replicas[name]
            ]
            for name in tiers.keys() & running.replicas.keys()
        }
        for name, replicas in (*originals.items(), *clones.items()):
            for server in replicas if spec.service(name).cpus == 1 else ():
                server.keep_to_one_cpu()
        yield _Side(originals[entry][0], originals), _Side(clones[entry][0], clones)
        relay_warnings(running, progress)
