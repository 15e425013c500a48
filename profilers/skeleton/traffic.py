"""The load as the server saw it, and the original's native figures under it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import accumulate
from statistics import fmean, median
from typing import TypeVar

from dslc.model.fields import SECOND, US
from dslc.model.measured import Observed
from dslc.model.spec import Load
from dslc.model.units import three_digits
from dslc.profilers import native
from dslc.profilers.skeleton.evidence import Evidence
from dslc.profilers.skeleton.recording import can_use_perf, time_limit, traffic_meter
from dslc.profilers.skeleton.summaries import quantiles_of, shares, typical
from dslc.profilers.workload import Server

LOAD = "profiled"
_Figure = TypeVar("_Figure")
_RUN_SECONDS = 5.0
_REPEAT_FOR = 3 * SECOND
_MOST_REPEATS = 5
_SAME_TRAFFIC = 0.03
_RARE_CALL = 0.001  # for each request
_CLIENT_OVERHEAD = 5 * US  # about what `dslc load` itself spends on a request, in the kernel mostly


@dataclass(frozen=True)
class Figures:
    """For each request, in nanoseconds."""

    wall: float
    cpu: float
    client_cpu: float
    user: float
    resident: int
    turnarounds: list[int]
    syscalls: dict[str, float]


def measure_figures(server: Server, evidence: Evidence) -> Figures:
    port, traced = server.workload.port, len(evidence.exchanges)

    def run(measure: Callable[[native.Client], _Figure]) -> tuple[_Figure, float]:
        """A figure, and the requests of the run that gave it: a load may be bounded by time, not by count."""
        ended = []

        def client() -> object:
            ended.append(server.run_load(until=time_limit(port, _RUN_SECONDS)))
            return ended[0]

        with traffic_meter(port) as meter:
            figure, traffic = measure(client), meter()
        return figure, _requests(evidence, traffic, bool(ended and ended[0]))

    def repeated(measure: Callable[[native.Client], _Figure], times: int) -> list[tuple[_Figure, float]]:
        return [run(measure) for _ in range(times)]

    runs = repeated(lambda client: native.measure_times(server.family, client), 1)
    repeats = max(1, min(_MOST_REPEATS, _REPEAT_FOR // runs[0][0].wall))
    runs += repeated(lambda client: native.measure_times(server.family, client), repeats - 1)
    users = repeated(lambda client: native.measure_user_time(server.family, client), (repeats + 1) // 2)
    counts, requests = Counter(evidence.calls[index].name for index in evidence.busy), float(traced)
    turnarounds = []
    if can_use_perf():
        counted, requests = run(lambda client: native.count_system_calls(server.family, client))
        counts = counted or counts
        turnarounds, _ = run(lambda client: native.measure_turnarounds(port, client))
    return Figures(
        wall=median(times.wall / requests for times, requests in runs),
        cpu=median(times.cpu / requests for times, requests in runs),
        client_cpu=median(times.client_cpu / requests for times, requests in runs),
        user=sum(time for time, _ in users) / sum(requests for _, requests in users),
        resident=runs[-1][0].resident,
        turnarounds=turnarounds,
        syscalls={name: count / requests for name, count in counts.items()},
    )


def _requests(evidence: Evidence, traffic: int, complete: bool) -> float:
    trace, traced = evidence.trace, len(evidence.exchanges)
    if complete and trace.complete and abs(traffic - trace.traffic) <= _SAME_TRAFFIC * trace.traffic:
        return traced / (1 - evidence.unseen_share)
    return max(1.0, traffic * traced / (1 - evidence.unseen_share) / max(1, trace.traffic))


def declare_observed(evidence: Evidence, figures: Figures) -> Observed:
    return Observed(
        load=LOAD,
        machine=native.describe_machine(),
        syscalls={name: three_digits(rate) for name, rate in figures.syscalls.items() if rate >= _RARE_CALL},
        wire_bytes=round(fmean(each.request_bytes + each.answer_bytes for each in evidence.exchanges), 1),
        throughput=three_digits(SECOND / figures.wall),
        cpu_time=three_digits(round(figures.cpu)),
        user_time=three_digits(round(min(figures.user, figures.cpu))),
        latency=quantiles_of(figures.turnarounds),
    )


def declare_load(evidence: Evidence, service: str, handlers: list[str], figures: Figures) -> Load:
    found = evidence.exchanges
    served = Counter(exchange.connection for exchange in found)
    connections = _concurrency(evidence)
    mix = Counter(exchange.handler for exchange in found if exchange.handler in handlers)
    load = Load(
        name=LOAD,
        target=service,
        connections=connections,
        pipeline=_pipeline(evidence),
        reconnect_after=round(len(found) / len(served)) if len(served) > 4 * connections + 8 else None,
        requests=shares({name: count for name, count in mix.items() if count >= 1e-4 * len(found)}),
    )
    if _is_paced(evidence, figures, connections):
        return replace(load, rate=three_digits(SECOND / figures.wall))
    return replace(load, think=three_digits(max(0, round(figures.client_cpu - _CLIENT_OVERHEAD / load.pipeline))))


def _concurrency(evidence: Evidence) -> int:
    """The connections that were open when the typical request was read."""
    changes = [0] * (len(evidence.calls) + 1)
    for connection in {exchange.connection for exchange in evidence.exchanges}:
        changes[connection.calls[0]] += 1
        changes[connection.calls[-1] + 1] -= 1
    open_at = list(accumulate(changes))
    return max(1, typical(open_at[exchange.reads[-1]] for exchange in evidence.exchanges))


def _pipeline(evidence: Evidence) -> int:
    together = Counter(exchange.reads[-1] for exchange in evidence.exchanges)
    return min(4096, typical(together[exchange.reads[-1]] for exchange in evidence.exchanges))


def _is_paced(evidence: Evidence, figures: Figures, connections: int) -> bool:
    """Whether the client held back: neither side was busy, and connections mostly had no request out."""
    calls = evidence.calls
    inside = sum(
        calls[each.writes[-1]].returned - calls[each.reads[0]].returned for each in evidence.exchanges if each.writes
    )
    return figures.cpu + figures.client_cpu < 0.3 * figures.wall and inside < 0.3 * evidence.busy_time
