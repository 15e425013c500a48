"""Measuring a server or a clone under the body profiler's simulated caches and predictor."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from dslc.errors import DslcError
from dslc.host.ports import free_port
from dslc.host.processes import split_cpus
from dslc.lab.load import LoadGenerator, LoadProgress, LoadResult
from dslc.lab.run.start import running
from dslc.lab.timer_pace import timers_in_step
from dslc.model.fields import SECOND, MiB
from dslc.model.service import Service
from dslc.profilers.harness.calls import WAIT_CALLS, Call
from dslc.profilers.harness.tracing.port_bytes import metering
from dslc.profilers.harness.workload import Server, Workload
from dslc.profilers.valgrind.counters import table
from dslc.profilers.valgrind.driving import drive_counted
from dslc.profilers.valgrind.records import ProcessRecords
from dslc.profilers.valgrind.session import Phase, Session, instrumented
from dslc.profilers.valgrind.shapes import context_mixes
from dslc.profilers.valgrind.simulated import Simulated
from dslc.profilers.valgrind.trace import Trace, join

_TIMEOUTS = {"epoll_wait": 3, "poll": 2}  # which argument it is
_PATIENCE = 60 * SECOND
_MOST_RECORDS = 150 * MiB
_UNEVEN_PACE = 5  # times as long as the warm-up's pace foretells
_LEAST_REQUESTS, _LONGEST_PHASE = 1000, 12.0  # seconds


@dataclass(frozen=True)
class Simulation:
    loaded: Simulated
    single: Simulated | None  # at one connection
    warmed_by: float  # requests; a cache that they did not fill still misses for being cold
    _records: list[ProcessRecords]
    _trace: Trace

    def mix(self) -> dict[str, float]:
        """Shares of the instructions under the load by cluster, with a `rep` once for each repeat."""
        shapes = context_mixes(self._records)
        segments = self._trace.segments[self._trace.segments["phase"] == Phase.LOADED]
        by_context: dict[int, int] = {}
        for context, count in zip(segments["context"].tolist(), segments["counters"][:, 0].tolist(), strict=True):
            by_context[context] = by_context.get(context, 0) + count
        mix: dict[str, float] = {}
        for context, count in by_context.items():
            for name, share in table(shapes.get(context, {}), "mix").items():
                mix[str(name)] = mix.get(str(name), 0.0) + share * count / sum(by_context.values())
        return mix


@dataclass(frozen=True)
class Enough:
    """The requests after which a phase ends before its time is up."""

    warming: int | None = None
    counted: int | None = None


@dataclass(frozen=True)
class Conditions:
    """What is made as it was when the original was simulated."""

    round: int | None = None  # as in `observed`; the counted phase has whole rounds, shorter ones if need be
    pace: float | None = None  # the bytes that passed its port in a second, by which timers then go


_ALL, _AS_WRITTEN = Enough(), Conditions()


@dataclass(frozen=True)
class OwnLoad:
    """The load that the original was profiled under."""

    workload: Workload
    request_bytes: float  # what its client sends for a request


@dataclass(frozen=True)
class _CloneWorkload(Workload):
    """Starts its server as every other clone is started."""

    pace: float | None = None

    @contextlib.contextmanager
    def serving(
        self, wrapper: Sequence[str] = (), *, slowdown: float = 1.0, set_up: bool = True, **options: Any
    ) -> Iterator[Server]:
        options = {"cpus": split_cpus()[0], "cwd": self.folder, "patience": self.patience * slowdown, **options}
        with contextlib.ExitStack() as stack:
            if self.pace:
                paced = stack.enter_context(timers_in_step(self.port, self.pace))
                options["environment"] = {**(options.get("environment") or {}), **paced}
            clone = stack.enter_context(running(Path(self.server[0]), port=self.port, wrapper=wrapper, **options))
            server = Server(self, clone.tree.family, clone.tree, slowdown)
            if set_up:
                server.run_setup()
            yield server


def clone_workload(executable: Path, load: str = "", folder: Path | None = None, pace: float | None = None) -> Workload:
    """A built clone in the place of a server."""
    return _CloneWorkload((str(executable.absolute()), "--port", "{port}"), free_port(), load, folder=folder, pace=pace)


def simulate_clone(
    executable: Path,
    generator: LoadGenerator,
    *,
    warm: float,
    seconds: float,
    single_seconds: float = 0.0,
    enough: Enough = _ALL,
    conditions: Conditions = _AS_WRITTEN,
) -> Simulation:
    """Under the generator's load as a closed loop, since a simulated server cannot keep a native rate."""
    with instrumented(clone_workload(executable, pace=conditions.pace)) as session:
        drive = partial(_drive, session, generator)
        began = time.monotonic()
        warmed_by = drive(Phase.WARMING, warm, requests=enough.warming)
        if conditions.round:
            fitting = max(1, round(seconds * warmed_by / (time.monotonic() - began)))
            counted = min(enough.counted or fitting, fitting)
            size = min(conditions.round, counted)
            served = drive(Phase.LOADED, _UNEVEN_PACE * seconds, requests=counted // size * size, round=size)
        else:
            served = drive(Phase.LOADED, seconds, requests=enough.counted)
        requests = {Phase.LOADED: served}
        requests[Phase.SINGLE] = drive(Phase.SINGLE, single_seconds, connections=1)
        session.enter(Phase.OFF)
    return _simulation(session, lambda _, phase: requests.get(phase, 0), warmed_by)


def simulate_service(
    service: Service,
    executable: Path,
    generator: LoadGenerator,
    *,
    warm: float,
    seconds: float,
    enough: Enough = _ALL,
    conditions: Conditions = _AS_WRITTEN,
) -> Simulation:
    if any(group.count == "per_connection" for group in service.threads) or service.listeners[0].tls:
        return simulate_connected(executable, generator, warm=warm, seconds=seconds, pace=conditions.pace)
    return simulate_clone(executable, generator, warm=warm, seconds=seconds, enough=enough, conditions=conditions)


def simulate_under(
    executable: Path, generator: LoadGenerator, own: OwnLoad, *, warm: float, enough: Enough, pace: float | None
) -> Simulation:
    """Counts as the original was counted, since misses depend on the order of requests. The generator warms it."""
    workload = clone_workload(executable, own.workload.portable_load, own.workload.folder, pace)
    with instrumented(workload) as session:
        warmed_by = _drive(session, generator, Phase.WARMING, warm, requests=enough.warming)
        with metering(workload.port) as meter:
            drive_counted(session)
            counted = meter.total().received / own.request_bytes
        session.enter(Phase.OFF)
    return _simulation(session, lambda _, phase: counted * (phase == Phase.LOADED), warmed_by)


def _drive(session: Session, generator: LoadGenerator, phase: Phase, seconds: float, **options: Any) -> int:
    if not seconds:
        return 0
    session.enter(phase)
    return _run(session, generator, duration=round(seconds * SECOND), **options).requests


def _run(session: Session, generator: LoadGenerator, **options: Any) -> LoadResult:
    port = session.server.workload.port
    return generator.run(port, cpus=split_cpus()[1], rate=0, patience=_PATIENCE, **options)


def simulate_connected(
    executable: Path, generator: LoadGenerator, *, warm: float, seconds: float, pace: float | None = None
) -> Simulation:
    """As `simulate_clone`, over connections that stay open, where each new one takes a cold worker or a handshake."""
    workload = clone_workload(executable, pace=pace)
    marks: list[LoadProgress] = []

    def follow(now: LoadProgress) -> None:
        since = marks[-1] if marks else replace(now, seconds=0.0, requests=0)
        elapsed, wanted = now.seconds - since.seconds, seconds if marks else warm
        if elapsed >= wanted and (now.requests - since.requests >= _LEAST_REQUESTS or elapsed >= _LONGEST_PHASE):
            session.enter(Phase.OFF if marks else Phase.LOADED)
            marks.append(now)
        if len(marks) == 2:
            raise _Measured

    with instrumented(workload) as session:
        session.enter(Phase.WARMING)
        limit = round((warm + seconds + 3 * _LONGEST_PHASE) * SECOND)
        with contextlib.suppress(_Measured):
            _run(session, generator, on_progress=follow, duration=limit)

    def requests(trace: Trace, phase: Phase) -> float:
        if phase != Phase.LOADED or len(marks) < 2:
            return 0
        return (marks[1].requests - marks[0].requests) / (marks[1].seconds - marks[0].seconds) * trace.seconds(phase)

    return _simulation(session, requests, marks[0].requests if marks else None)


class _Measured(Exception):
    """Ends the load."""


def simulate_workload(workload: Workload, wire_bytes: float, *, seconds: float) -> Simulation:
    """Under the workload's own client: a run to warm up and one to count, each cut off after `seconds`.

    Requests are told from the bytes that they move at the server's port, `wire_bytes` each.
    """
    moved = {}
    with instrumented(workload) as session:
        for phase, records in ((Phase.WARMING, ()), (Phase.LOADED, (_MOST_RECORDS,))):
            session.enter(phase)
            with metering(workload.port) as meter:
                session.server.run_load(until=session.limit(seconds, *records))
                moved[phase] = meter.total().moved
        session.enter(Phase.OFF)
    counted = moved[Phase.LOADED] / wire_bytes
    return _simulation(session, lambda _, phase: counted * (phase == Phase.LOADED), moved[Phase.WARMING] / wire_bytes)


def _is_glance(wait: Call) -> bool:
    """A wait that may take no time and finds nothing, as a `syscall` step makes it, runs no wakeup's body."""
    return wait.name in _TIMEOUTS and not wait.arguments[_TIMEOUTS[wait.name]] % 2**32 and not wait.result


def _simulation(session: Session, count: Callable[[Trace, Phase], float], warmed_by: float | None) -> Simulation:
    trace = join(session.records)

    def during(phase: Phase) -> Simulated | None:
        requests = count(trace, phase)
        wakeups = sum(call.name in WAIT_CALLS and not _is_glance(call) for call in trace.during(phase))
        return Simulated.of(trace, phase, requests, wakeups / requests) if requests >= 1 else None

    loaded = during(Phase.LOADED)
    if loaded is None:
        raise DslcError(
            "under Valgrind, the server answered none of the load's requests", "Check that the load fits it."
        )
    return Simulation(loaded, during(Phase.SINGLE), warmed_by or loaded.requests, session.records, trace)
