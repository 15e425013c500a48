"""Lowers a service, apart from its bodies, to the skeleton's IR."""

from __future__ import annotations

from dataclasses import replace

from dslc.analysis.call_rates import called_services, handler_shares
from dslc.errors import DslcError
from dslc.ir.bodies.overhead import descent
from dslc.ir.bodies.program import BodyProgram
from dslc.ir.skeleton.gates import Gates
from dslc.ir.skeleton.phases import Phases
from dslc.ir.skeleton.program import COLLECTOR, Group, ScratchFile, Skeleton, Traffic
from dslc.ir.skeleton.routes import fallback_handler, lower_routes, row_shapes
from dslc.ir.skeleton.routines import ServiceContext, lower_handler, lower_trigger
from dslc.ir.skeleton.traffic import lower_traffic
from dslc.ir.skeleton.upstreams import Callees
from dslc.model.fields import MS, GiB, MiB
from dslc.model.heap import Heap
from dslc.model.protocols import HTTP
from dslc.model.schema import label, walk
from dslc.model.service import File, Listener, Service, Threads
from dslc.model.spec import Spec
from dslc.model.steps import Block, Call, Handoff, Lock, Reply, Sleep, Step, Syscall, expected_runs
from dslc.model.syscalls import SYSCALLS

_COARSE_PERIOD = 10 * MS  # from here up, a wait call's whole milliseconds will do


def lower_skeleton(spec: Spec, service: Service, bodies: BodyProgram) -> Skeleton:
    if not service.threads:
        raise DslcError(f"service `{service.name}` is external, and has no threads", "Profile it to get its clone.")
    gates = Gates(service)
    warnings: list[str] = []
    callees = Callees(spec, service, warnings)
    context = ServiceContext(service, bodies.entry, gates, callees, Phases(spec), warnings)
    groups = [_group(spec, threads, context) for threads in (*_implied_acceptors(service), *service.threads)]
    groups += [_collector(service.heap, context)] if service.heap else []
    _warn_of_unreachable(service, groups, context.warnings)
    if not context.phases:
        eased = [threads.name for threads in service.threads if threads.schedule != Threads.schedule]
        warnings += [f"{name}: `schedule` has no effect, as no `compute` is long enough to time" for name in eased]
    return Skeleton(
        name=service.name,
        seed=spec.provenance.seed,
        resident=service.resident or 0,
        descent=descent(service),
        isa_level=bodies.level,
        listeners=service.listeners,
        files=tuple(_scratch_file(service, file) for file in service.files),
        groups=tuple(groups),
        mutexes=gates.mutexes,
        gates=gates.count or None,
        heap=service.heap.size if service.heap else None,
        phases=len(context.phases) or None,
        loads=tuple(_loads(spec, service, context.warnings)),
        upstreams=tuple(context.callees.upstreams.values()),
        place=next((place for place, each in enumerate(spec.services) if each.name == service.name), 0),
        traced_as=service.traced_as or service.name,
        inferred=service.inferred,
        warnings=tuple(dict.fromkeys(context.warnings)),
    )


def _implied_acceptors(service: Service) -> list[Threads]:
    """Threads that are started for a connection need someone to accept it first."""
    waiting = {threads.serves for threads in service.threads if threads.count == "per_connection"}
    waiting -= {threads.accepts for threads in service.threads}
    names = [listener.name for listener in service.listeners if listener.name in waiting]
    return [Threads(name=f"{name}.acceptor", accepts=name, io="blocking") for name in names]


def _group(spec: Spec, declared: Threads, context: ServiceContext) -> Group:
    service = context.service
    acceptors = (*_implied_acceptors(service), *service.threads)
    fed = declared.serves is not None and any(other.accepts == declared.serves for other in acceptors)
    own_steps = [step for on in declared.events for step in on.steps]
    own_steps += [step for timer in declared.timers for step in timer.steps]
    own_steps += [step for handler in service.handlers if declared.serves for step in handler.steps]
    handed = [step for step in walk(service) if isinstance(step, Handoff) and step.threads == declared.name]
    runs = [step for step, _ in expected_runs((*own_steps, *(step for handoff in handed for step in handoff.steps)))]
    queues = any(isinstance(step, Lock) and step.wait == "suspend" for step in runs)
    queues |= bool(declared.serves) and any([context.gates.of(declared), *map(context.gates.of, service.handlers)])
    threads = _with_io_and_wake(declared, fed, runs, bool(handed), queues, context.warnings)

    listener = next((each for each in service.listeners if each.name == threads.serves), None)
    routes = lower_routes(service, listener.speaks, handler_shares(spec, service)) if listener else ()
    fallback = fallback_handler(service, listener.speaks) if listener else None
    reached = {route.handler for route in routes}
    return Group(
        threads=threads,
        listens=listener is not None and not fed,
        precise=any(map(_is_timed, runs))
        or any(timer.period < _COARSE_PERIOD and timer.period % MS for timer in threads.timers),
        starts_traces=listener is not None and _starts_traces(spec, service, listener),
        routes=routes,
        fallback=fallback.name if fallback else None,
        shapes=row_shapes(service) if listener and listener.speaks.routing == "statement" else {},
        handlers={
            handler.name: lower_handler(handler, threads, listener, context)
            for handler in service.handlers
            if listener and (handler.name in reached or handler is fallback)
        },
        events={
            on.event: lower_trigger(f"{threads.name}.{on.event}", on.steps, threads, context) for on in threads.events
        },
        timers=tuple(
            (timer.period, lower_trigger(f"{threads.name}.timer{index}", timer.steps, threads, context))
            for index, timer in enumerate(threads.timers if threads.count != "per_request" else ())
        ),
    )


def _collector(heap: Heap, context: ServiceContext) -> Group:
    """It has threads only for concurrent work: so many that collections can overlap as the CPUs allow."""
    threads = Threads(name=COLLECTOR, count="per_cpu" if heap.concurrent else 0, io="blocking", wake="condition")
    events = {label(it): lower_trigger(f"heap.{label(it)}", it.steps, threads, context) for it in heap.stages}
    return Group(
        threads=threads,
        listens=False,
        precise=True,
        starts_traces=False,
        routes=(),
        fallback=None,
        shapes={},
        handlers={},
        events=events,
        timers=(),
    )


def _is_timed(step: Step) -> bool:
    return isinstance(step, Sleep | Block) or (isinstance(step, Call) and bool(step.hedge or step.backoff.mean()))


def _starts_traces(spec: Spec, service: Service, listener: Listener) -> bool:
    """Where the protocol has no room for context, a call from another service looks like a client's request."""
    if listener.speaks.trace_context or listener != service.listeners[0] or spec.first_load(service):
        return True
    return service.name not in called_services(spec)


def _with_io_and_wake(
    threads: Threads, fed: bool, runs: list[Step], takes_handoffs: bool, queues: bool, warnings: list[str]
) -> Threads:
    """With `io` and `wake` as they will be. `wake` stays None where nothing ever wakes the threads."""
    has_sockets, fixed = bool(threads.serves or threads.accepts), threads.is_fixed
    on_descriptor = threads.wake in ("eventfd", "pipe") and fixed
    io = threads.io if has_sockets or on_descriptor else "blocking"
    if io != threads.io and threads.io != Threads.io:
        warnings.append(f"{threads.name}: `io` has no effect without a socket, or a `wake` of `eventfd` or `pipe`")
    if io == "polling" and threads.timeout:
        warnings.append(f"{threads.name}: `timeout` has no effect with `io = polling`, which never waits")
    hands_off = any(isinstance(step, Handoff) for step in runs)
    woken = hands_off or (queues and io != "blocking") or (fixed and (fed or takes_handoffs or not has_sockets))
    wake = threads.wake or (("condition" if io == "blocking" else "eventfd") if woken else None)
    if threads.count == "per_request":
        wake = "condition" if woken else None
    elif woken and not fixed and wake in ("eventfd", "pipe") and threads.kind == "process":
        # A descriptor that is made after the fork is unknown to every other process.
        wake = "condition" if io == "blocking" else "signal"
        if threads.wake:
            warnings.append(f"{threads.name}: workers that are forked for a connection are woken by {wake}")
    return replace(threads, io=io, wake=wake, trigger=threads.trigger if io == "epoll" else "level")


def _scratch_file(service: Service, file: File) -> ScratchFile:
    steps = [step for step in walk(service) if isinstance(step, Syscall | Reply) and step.file == file.name]
    size = (GiB if file.append else MiB) if file.size is None else file.size
    if any(isinstance(step, Reply) for step in steps) and (file.append or not size):
        raise DslcError(
            f"`sendfile` cannot send from `{file.name}`, which starts empty",
            "Send from a file that has a `size` and is not `append`.",
        )
    calls = [SYSCALLS[step.name] for step in steps if isinstance(step, Syscall)]
    written = any(call.moves == "out" or call.resizes for call in calls)
    speaks_http = any(listener.speaks is HTTP for listener in service.listeners)
    blank = speaks_http and any(isinstance(step, Reply) and step.is_json for step in steps)
    # Folders end in a dot, which no name in a spec does, so a file never collides with one.
    return ScratchFile(file, "d./" * (file.depth - 1) + file.name[:200], size, written, blank)


def _warn_of_unreachable(service: Service, groups: list[Group], warnings: list[str]) -> None:
    reached = {name for group in groups for name in group.handlers}
    warnings += [f"{each.name}: no request can match it" for each in service.handlers if each.name not in reached]


def _loads(spec: Spec, service: Service, warnings: list[str]) -> list[Traffic]:
    """A load that cannot be sent does not keep the service from being built."""
    loads = []
    for load in spec.loads:
        try:
            loads += [lower_traffic(spec, load, warnings)] if load.target == service.name else []
        except DslcError as error:
            warnings.append(f"load {load.name} is left out of `--drive`: {error.cause}")
    return loads
