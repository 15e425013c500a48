"""The runs of the load that a server under Valgrind goes through.

After one uninstrumented load for the server's own state, one warms the simulated caches, so that first touches are not
taken for a large working set, and one is counted. A run with one connection at a time then shows what a wakeup costs
apart from the requests that share it, an idle stretch what timers cost, and four copies of the load how data misses
grow with the connections.
"""

from __future__ import annotations

import contextlib
import threading
import time
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait

from dslc.analysis.demand import CROWD
from dslc.host import processes
from dslc.model.fields import SECOND, MiB
from dslc.model.schema import walk
from dslc.model.service import Service
from dslc.model.spec import Spec
from dslc.model.steps import Handoff, Outgoing
from dslc.profilers.harness.loading import keep_loaded, settle
from dslc.profilers.harness.quiet_threads import quiet_threads, talk_so_far
from dslc.profilers.harness.relay import can_relay, relay_before
from dslc.profilers.harness.tracing.port_bytes import metering
from dslc.profilers.valgrind.session import Phase, Session

_WARM_SECONDS = 20
_LOADED_SECONDS, _LOADED_BYTES = 25, 150 * MiB
_ENOUGH_REQUESTS, _LONGER = 500, 3  # a run with fewer takes up to so many times as long
_TOO_FEW = 0.2  # of those; a load that ends with fewer runs again
_COMPILING_SECONDS, _ROUND_SECONDS, _STILL_COMPILING = 60, 5, 0.05  # of CPU; of each look; and of the work
_SINGLE_SECONDS, _SINGLE_BYTES = 4, 40 * MiB
_ENOUGH_ALONE = 6000  # requests, for the cost of a wakeup
TELLING_REQUESTS, _SPARE = 200, 1.1  # a run with fewer says nothing of it
_SLOW_REQUEST = 0.25  # seconds, after which the next connection may speak
# For a server with a pool or callees, where only the run with one connection shows whose work is whose.
_FOLLOWING_SECONDS, _SLOWEST_REQUEST = 8, 1.0
_CONNECTING_SECONDS, _CROWDED_SECONDS = 0.8, 2.5
_ENOUGH_CONNECTING, _ENOUGH_CROWDED = 1500, 3000  # requests
_IDLE_SECONDS = 2.5
_LIGHT_LOAD = 0.2  # of a core, at native speed; under Valgrind, a heavier one makes a queue by itself
_BEAT_SECONDS, _GLANCE_SECONDS = 0.003, 0.05


def drive_loaded(session: Session, wire_bytes: float | None = None, quiet_share: float | None = None) -> None:
    """With a request's `wire_bytes`, slow runs last longer. `quiet_share` is given for a server that compiles code."""
    if quiet_share is None:
        session.server.run_load(until=session.limit(_WARM_SECONDS))  # for the server's own state; this one is quick
    else:
        _drive_until_compiled(session, quiet_share)
    wire_bytes = None if session.server.workload.socket else wire_bytes  # the kernel does not count those
    for phase, seconds in ((Phase.WARMING, _WARM_SECONDS), (Phase.LOADED, _LOADED_SECONDS)):
        session.enter(phase)
        _drive_enough(session, seconds, _ENOUGH_REQUESTS * (wire_bytes or 0))


def _drive_enough(session: Session, seconds: float, least_bytes: float) -> None:
    due, overdue = session.limit(seconds), session.limit(_LONGER * seconds, _LOADED_BYTES)
    with metering(session.server.workload.port) as meter:
        # A load that is bounded by time may end before Valgrind has translated the code.
        while session.server.run_load(until=lambda: overdue() or (due() and meter.so_far().moved >= least_bytes)):
            if due() or meter.so_far().moved >= _TOO_FEW * least_bytes:
                return


def _drive_until_compiled(session: Session, quiet_share: float) -> None:
    """Until its quiet threads do hardly more than natively. The load goes on, or a JVM would drop its queue."""
    server, overdue = session.server, session.limit(_LONGER * _COMPILING_SECONDS)
    last = processes.cpu_time(server.family()) + _COMPILING_SECONDS * SECOND
    while processes.cpu_time(server.family()) < last and not overdue():
        talk, work = talk_so_far(server.family()), processes.thread_times(server.family())
        keep_loaded(server, session.limit(_ROUND_SECONDS), _ROUND_SECONDS)
        quiet = quiet_threads(talk_so_far(server.family()) - talk, processes.thread_times(server.family()) - work)
        if quiet.share < quiet_share + _STILL_COMPILING:
            return


def drive_counted(session: Session) -> None:
    session.enter(Phase.LOADED)
    session.server.run_load(until=session.limit(_LOADED_SECONDS, _LOADED_BYTES))


def needs_run_alone(skeleton: Spec) -> bool:
    """Whether requests may share a wakeup or a pool."""
    service = skeleton.services[0]
    wakes = any(on.event == "wakeup" for group in service.threads if group.serves for on in group.events)
    pooled = any(isinstance(step, Handoff) for step in walk(service))
    return (wakes or pooled) and skeleton.loads[0].connections > 1


def drive_alone(session: Session, service: Service) -> None:
    """Through a relay that lets one connection speak at a time."""
    if not can_relay(session.server):
        return
    session.enter(Phase.SINGLE)
    waits = any(isinstance(step, Handoff | Outgoing) for step in walk(service))
    seconds, patience = (_FOLLOWING_SECONDS, _SLOWEST_REQUEST) if waits else (_SINGLE_SECONDS, _SLOW_REQUEST)
    with relay_before(session.server, take_turns=patience) as relay:
        due, overdue = session.limit(seconds), session.limit(_LONGER * seconds, _SINGLE_BYTES)

        def is_over() -> bool:
            if not due():
                return overdue() or (not waits and relay.requests >= _ENOUGH_ALONE)
            return overdue() or not TELLING_REQUESTS / _LONGER < relay.requests < TELLING_REQUESTS * _SPARE

        session.server.run_load(relay.port, until=is_over)


def drive_idle(session: Session, service: Service) -> None:
    """A background thread's timer shows under load too, so one that is too slow to be waited for is not."""
    periods = [(timer.period / SECOND, group.serves) for group in service.threads for timer in group.timers]
    longest = max((period for period, serves in periods if serves or period < _IDLE_SECONDS), default=0)
    settle(session.server)
    session.enter(Phase.IDLE)
    time.sleep(min(_IDLE_SECONDS, 6 * longest))


def drive_crowded(session: Session, service: Service) -> None:
    """Counts while all copies of the load run. A load that cannot run beside itself only leaves no figures.

    Copies of a light load would still wake the server one by one, so a relay gathers their requests.
    """
    # Where a connection can be read only from its start, that must be recorded too.
    listener = service.listeners[0]
    session.enter(Phase.CROWDED if listener.tls or listener.speaks.session else Phase.WARMING)
    port, over = session.server.workload.port, threading.Event()
    each = service.observed and service.observed.wire_bytes
    with contextlib.ExitStack() as running:
        meter = running.enter_context(metering(port))
        if _is_lightly_loaded(service):
            port = running.enter_context(relay_before(session.server, beat=_BEAT_SECONDS)).port
        pool = running.enter_context(ThreadPoolExecutor(CROWD))
        running.callback(over.set)
        copies = [pool.submit(session.server.run_load, port, until=over.is_set) for _ in range(CROWD)]

        def all_last(requests: int, seconds: float) -> bool:
            overdue, start = session.limit(seconds, _SINGLE_BYTES), meter.so_far().moved
            while not wait(copies, _GLANCE_SECONDS, FIRST_COMPLETED).done:
                if overdue() or (each and meter.so_far().moved - start >= requests * each):
                    return True
            return False

        if all_last(_ENOUGH_CONNECTING, _CONNECTING_SECONDS):
            session.enter(Phase.CROWDED)
            all_last(_ENOUGH_CROWDED, _CROWDED_SECONDS)
            session.enter(Phase.WARMING)


def _is_lightly_loaded(service: Service) -> bool:
    seen = service.observed
    return bool(seen and seen.throughput and seen.cpu_time and seen.throughput * seen.cpu_time < _LIGHT_LOAD * SECOND)
