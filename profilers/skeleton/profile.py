"""Profiling a server's skeleton: all of its spec but the bodies."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from dslc.errors import DslcError
from dslc.host.processes import allowed_cpus, huge_pages, resident_memory
from dslc.model.distributions import Distribution
from dslc.model.fields import MiB
from dslc.model.printer import CALLEE_COMMENTS
from dslc.model.service import Threads
from dslc.model.spec import Spec
from dslc.model.units import round_size
from dslc.profilers.harness.calls import Call, without_collections
from dslc.profilers.harness.loading import WarmUp, warm_up
from dslc.profilers.harness.native_loops import NativeLoops, find_native_loops
from dslc.profilers.harness.runtimes import Collected, Runtime, find_runtime
from dslc.profilers.harness.traffic.jobs import Run
from dslc.profilers.harness.workload import LEAST_REQUESTS, Server, Workload
from dslc.profilers.skeleton.arrange.arrangement import Arrangement
from dslc.profilers.skeleton.arrange.dispatch import find_dispatch
from dslc.profilers.skeleton.arrange.heap import Collecting, summarise_collections
from dslc.profilers.skeleton.arrange.page_faults import Faulting
from dslc.profilers.skeleton.arrange.wakeups import count_sleeps
from dslc.profilers.skeleton.arrange.work import handler_times, with_times
from dslc.profilers.skeleton.attribute.evidence import Evidence, gather_evidence
from dslc.profilers.skeleton.attribute.turns import TurnCutter
from dslc.profilers.skeleton.declare.load import LOAD, declare_load
from dslc.profilers.skeleton.declare.observed import declare_observed, figures_of, requests_in, require_counted
from dslc.profilers.skeleton.declare.pools import following_cpus, per_cpu, scheduled
from dslc.profilers.skeleton.declare.service import Draft, draft_service
from dslc.profilers.skeleton.observe import recording, timing
from dslc.profilers.skeleton.observe.anew import readable_trace, with_secrets_of_load
from dslc.profilers.skeleton.observe.restarts import Pools, count_pools, log_collections
from dslc.profilers.skeleton.observe.timing import Runs, measure_runs
from dslc.profilers.summaries.distributions import typical
from dslc.progress import Progress

_GROWING = 1.05


@dataclass(frozen=True)
class Skeleton:
    """A spec in which each `compute` names a body that is still to be profiled. Callees follow the server."""

    spec: Spec
    comments: dict[str, str]
    requests: int  # in the traced run of the load
    _cutter: TurnCutter
    _times: dict[str, tuple[Distribution, float]]
    _arrangement: Arrangement

    def read(self, calls: list[Call]) -> Run:
        """Takes all calls of another run, from the server's start; start-up ends at the first accept."""
        return self._cutter.read(calls)

    def arranged(self, filled: Spec) -> Spec:
        """Adds the locks, the dispatcher and the heap to this spec, once it has its bodies."""
        return self._arrangement.applied_to(filled)

    def without_bodies(self) -> Spec:
        """A spec that builds as it is: each handler is `busy` for its own user time."""
        server, *callees = self.spec.services
        return self.arranged(replace(self.spec, services=(with_times(server, self._times), *callees)))


@dataclass(frozen=True)
class Observation:
    """All that is needed of the running server."""

    workload: Workload
    runs: Runs
    trace: recording.Trace
    warmed: WarmUp
    runtime: Runtime | None
    allowed: int  # the CPUs that it started with
    huge_pages: str
    resident: int  # after the last run, as a server's own caches may still have been filling
    pools: Pools | None = None
    native_loops: NativeLoops | None = None
    collections: timing.Run[list[Collected]] | None = None


def profile_skeleton(workload: Workload, progress: Progress) -> Skeleton:
    return find_skeleton(observe_server(workload, progress), progress)


def profile_running(workload: Workload, pid: int, progress: Progress) -> Skeleton:
    """Attaches to a server that runs, and leaves it running."""
    server = workload.attach(pid)
    server.run_setup()
    return find_skeleton(_observe(server, None, progress), progress)


def observe_server(workload: Workload, progress: Progress, while_idle: recording.Chore | None = None) -> Observation:
    """Starts the server, and stops it again."""
    trace = None
    if not recording.can_capture(workload):
        with progress.stage("Tracing system calls with strace"):
            trace = recording.trace_from_start(workload)
    with contextlib.ExitStack() as running:
        with progress.stage("Starting the server"):
            server = running.enter_context(workload.serving())
        seen = _observe(server, trace, progress, while_idle)
        seen = replace(seen, native_loops=find_native_loops(server, seen.runs.places))
    seen = replace(seen, trace=readable_trace(workload, seen.trace, progress))
    if seen.runtime:
        with progress.stage("Logging the collections"):
            seen = replace(seen, collections=log_collections(workload, seen.runtime))
    if seen.runtime and seen.runtime.schedules:
        return seen
    with progress.stage("Counting the threads on one CPU"):
        return replace(seen, pools=count_pools(workload, seen.trace))


def _observe(
    server: Server, trace: recording.Trace | None, progress: Progress, while_idle: recording.Chore | None = None
) -> Observation:
    allowed = len(allowed_cpus(server.family()))
    with progress.stage("Warming up"):
        warmed = warm_up(server)
    with progress.stage("Timing the server"):
        runs = measure_runs(server)
    if trace is None:  # last, since a server's caches may take several runs to fill
        with progress.stage("Tracing system calls"):
            with_perf = partial(recording.trace_with_perf, server, while_idle)
            with_strace = partial(recording.trace_with_strace, server)
            trace = with_secrets_of_load(
                server.workload, with_perf if recording.can_capture(server.workload) else with_strace
            )
    pids = server.family()
    return Observation(
        server.workload, runs, trace, warmed, find_runtime(pids), allowed, huge_pages(pids), resident_memory(pids)
    )


def find_skeleton(seen: Observation, progress: Progress) -> Skeleton:
    workload, runs = seen.workload, seen.runs
    with progress.stage("Finding the skeleton"), without_collections():
        evidence = _evidence(seen.trace, workload)
        draft = draft_service(evidence, workload.name, workload.around)
        dispatch = find_dispatch(evidence, draft.groups, draft.work)
        sleeps = count_sleeps(evidence, draft.groups[0])
    if workload.socket:
        require_counted(runs, evidence)
    figures = figures_of(runs, evidence)
    user_time, collecting = max(1.0, figures.cpu * runs.user_share), None
    if logged := seen.collections:
        collecting = summarise_collections(logged.figure, requests_in(logged, evidence), user_time)
    for warning in (*draft.warnings, *_unsteady(seen, collecting)):
        progress.warn(warning)
    service = replace(
        draft.service,
        threads=_sized(seen, evidence, draft),
        resident=round_size(seen.resident),
        huge_pages=seen.huge_pages,
        observed=declare_observed(runs, evidence, LOAD, seen.warmed.cpus),
    )
    handlers = [handler.name for handler in service.handlers]
    load = declare_load(evidence, service.name, handlers, figures)
    groups = [group.without_calls() for group in draft.groups]
    return Skeleton(
        Spec(services=(service, *(callee.service for callee in draft.callees)), loads=(load,)),
        _comments(evidence, draft, runs, collecting),
        len(evidence.exchanges),
        TurnCutter(
            groups, draft.classes, evidence.parser, workload.request_bytes, bool(draft.callees), workload.keys.secrets
        ),
        handler_times(draft.work, user_time, varied=not seen.runtime),  # else pauses would count twice
        Arrangement(draft.locks, dispatch, collecting, _faulting(runs, evidence), sleeps),
    )


def _faulting(runs: Runs, evidence: Evidence) -> Faulting:
    """The fewer of the last two runs', as earlier ones may still have grown the server."""
    faults = min(run.faults / requests_in(run, evidence) for run in (runs.times[-1], runs.user_times[-1]))
    return Faulting(faults, len(evidence.targets.connections) / len(evidence.exchanges))


def _sized(seen: Observation, evidence: Evidence, draft: Draft) -> tuple[Threads, ...]:
    serving, *others = threads = draft.service.threads
    if seen.runtime and seen.runtime.schedules:
        limits = [each.running for each in seen.collections.figure if each.running] if seen.collections else []
        return scheduled(serving, typical(limits, seen.allowed), seen.allowed), *others
    multiples = following_cpus(evidence, draft.groups, seen.pools, seen.allowed) if seen.pools else {}
    return tuple(per_cpu(each, multiples[each.name]) if each.name in multiples else each for each in threads)


def _unsteady(seen: Observation, collecting: Collecting | None) -> Iterator[str]:
    """Warnings of what changed while the server was measured, or too seldom to be."""
    sizes = seen.runs.times[-1].figure.resident, seen.resident
    if sizes[-1] > _GROWING * sizes[0] + MiB // 2:
        yield (
            f"the server's memory still grew in the last runs, from {sizes[0] // MiB} to {sizes[-1] // MiB} MiB, "
            "and a clone's stays as it is; fill the server in the set-up"
        )
    if not seen.warmed.settled:
        yield (
            f"the server still compiled code after {seen.warmed.compiling:.0f} s of load, so its figures are not "
            "yet steady; warm it up in the set-up"
        )
    elif seen.warmed.compiling:
        yield (
            f"the server went on compiling code for {seen.warmed.compiling:.1f} s after the set-up and one load; "
            "the spec is of the warm server, so warm the original as long before you compare it with its clone"
        )
    if seen.runtime and not collecting:
        cause = "logged too few collections under the load" if seen.collections else "was not started with its log on"
        yield f"{seen.runtime.name} {cause}, so the spec has no `heap`, and its clone never pauses"


def _evidence(trace: recording.Trace, workload: Workload) -> Evidence:
    evidence = gather_evidence(trace, workload.request_bytes)
    if len(evidence.exchanges) < LEAST_REQUESTS:
        raise DslcError(
            f"a profile takes at least {LEAST_REQUESTS} requests, and the traced load gave {len(evidence.exchanges)}",
            "Have it send more; a few thousand are best.",
        )
    return evidence


def _comments(evidence: Evidence, draft: Draft, runs: Runs, collecting: Collecting | None) -> dict[str, str]:
    name = draft.service.name
    comments = {
        name: f"Sockets, threads, sizes and system calls come from a trace of {len(evidence.exchanges):,} requests.",
        f"{name}.observed": "For each request, from runs of the original apart from the traced one.",
        LOAD: "The profiled load, as the server saw it.",
    }
    if runs.turnarounds:
        comments[f"{name}.observed.latency"] = "On the wire, so without the time that the client takes to notice."
    if collecting:
        comments[f"{name}.heap"] = (
            f"From a log of {collecting.count:,} collections. Handlers allocate in proportion to their work."
        )
    for callee in draft.callees:
        comments[callee.service.name] = CALLEE_COMMENTS[callee.service.external]
    for group in draft.groups:
        if group.role == "helps" and not group.period and not group.dispatches:
            comments[f"{name}.{group.name}"] = "Never woke while the server was traced."
    return comments
