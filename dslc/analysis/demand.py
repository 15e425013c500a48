"""What a spec's definitions ask of a machine for each request, without building anything."""

from __future__ import annotations

from dataclasses import dataclass, field

from dslc.analysis.call_rates import handler_shares
from dslc.analysis.prediction import branch_counts, small_predictor_misses
from dslc.model.body import LINE, Body
from dslc.model.fields import SECOND, KiB
from dslc.model.heap import Concurrent, Pause
from dslc.model.instructions import coarsen, refine
from dslc.model.schema import label
from dslc.model.service import Every, Handler, On, Service, Threads
from dslc.model.spec import ASSUMED_THROUGHPUT, Spec
from dslc.model.steps import Allocate, Compute, Step, expected_runs
from dslc.model.weights import summed

CROWD = 4  # times the profiled connections: the busiest load that a server is profiled under
INSTRUCTIONS_PER_NS = 2.0  # wherever work must stand for time, or time for work
NEAR = 32 * KiB  # working sets up to this size are too small for prefetching or sharing to matter
# Where in its row the connections' distance lies. A profile's `data` can make up for too few misses, but not too many.
_WITHIN_ROW, _STEP = 0.9, 0.25

Trigger = On | Every | Pause | Concurrent


@dataclass(frozen=True)
class Use:
    """One `compute` step, and how often it runs."""

    step: Compute
    body: Body  # with the step's overrides
    place: str  # "request", "wakeup", "accept", "close", "timer", "pause" or "concurrent"
    siblings: tuple[Step, ...]  # all the steps of its handler or trigger
    per_visit: float  # runs each time that its handler or trigger does
    per_request: float
    service: Service
    handler: Handler | None
    spec: Spec = field(compare=False, repr=False)


@dataclass(frozen=True)
class Demand:
    """User-space work, with a `rep` counted once per repeat, as simulators count it."""

    instructions: float
    loads: float
    stores: float
    branches: float
    branch_misses: float
    code: dict[int, float]  # visits to lines, by working set
    data: dict[int, float]  # accesses, by working set

    def code_misses(self, cache: int) -> float:
        return misses(self.code, cache)

    def data_misses(self, cache: int) -> float:
        return misses(self.data, cache)


def misses(working_sets: dict[int, float], cache: int) -> float:
    """A working set S spans S/2 to S, so a cache between the two holds part of it."""
    return sum(count * min(1.0, max(0.0, 2 * (size - cache) / size)) for size, count in working_sets.items())


def uses(
    spec: Spec, service: Service, wakeups: float = 1.0, throughput: float | None = None, accepts: float | None = None
) -> list[Use]:
    """Every `compute` of the service, under its first load with so many `wakeups` and `accepts` a request."""
    shares = handler_shares(spec, service)
    places: list[tuple[str, tuple[Step, ...], float, Handler | None]] = [
        ("request", handler.all_steps, shares[handler.name], handler) for handler in service.handlers
    ]
    places += [
        ("timer" if isinstance(trigger, Every) else label(trigger), trigger.steps, rate, None)
        for trigger, rate in trigger_rates(spec, service, wakeups, throughput, accepts)
    ]
    return [
        Use(step, step.applied_to(spec.body(step.body)), place, steps, runs, runs * rate, service, handler, spec)
        for place, steps, rate, handler in places
        for step, runs in expected_runs(steps)
        if isinstance(step, Compute)
    ]


def trigger_rates(
    spec: Spec, service: Service, wakeups: float, throughput: float | None, accepts: float | None = None
) -> list[tuple[Trigger, float]]:
    """How often each runs for a request."""
    load = spec.first_load(service)
    # A profiled body's working sets were measured with timers as frequent as they were in the simulation.
    profiled = service.observed.simulated_throughput if service.observed else None
    throughput = throughput or profiled or (load.mean_rate if load else None) or ASSUMED_THROUGHPUT
    lifetimes = [load.reconnect_after if load else None, *(listener.close_after for listener in service.listeners)]
    turnover = max((1 / requests for requests in lifetimes if requests), default=0.0) if accepts is None else accepts
    rates: list[tuple[Trigger, float]] = []
    for group in service.threads:
        waking = wakeups if group.serves else turnover
        rates += [(on, waking if on.event == "wakeup" else turnover) for on in group.events]
        members = thread_count(spec, service, group)
        rates += [(timer, members * SECOND / timer.period / throughput) for timer in group.timers]
    if heap := service.heap:
        shares = handler_shares(spec, service)
        routines = [(each.steps, shares[each.name]) for each in service.handlers]
        routines += [(trigger.steps, rate) for trigger, rate in rates]
        collections = sum(
            runs * min(1.0, step.size.mean() / heap.size)
            for steps, rate in routines
            for step, runs in expected_runs(steps, rate)
            if isinstance(step, Allocate)
        )
        rates += [(stage, collections) for stage in heap.stages]
    return rates


def connections(spec: Spec, service: Service) -> int:
    load = spec.first_load(service)
    return load.connections if load else 1


def thread_count(spec: Spec, service: Service, group: Threads) -> int:
    return group.size(service.cpus) if group.is_fixed else connections(spec, service)


def usual_wakeups(service: Service) -> float:
    """For each request: as many as `observed` says, else one."""
    return service.observed.wakeups if service.observed and service.observed.wakeups is not None else 1.0


def service_demand(
    spec: Spec,
    service: Service,
    wakeups: float | None = None,
    throughput: float | None = None,
    *,
    clients: int | None = None,
) -> Demand:
    """Per request. Without `wakeups`, there are the usual ones."""
    wakeups = usual_wakeups(service) if wakeups is None else wakeups
    clients = connections(spec, service) if clients is None else clients
    return total(
        [(body_demand(use.body, clients), use.per_request) for use in uses(spec, service, wakeups, throughput)]
    )


def total(parts: list[tuple[Demand, float]]) -> Demand:
    """The sum of demands, each times its weight."""
    return Demand(
        instructions=sum(part.instructions * weight for part, weight in parts),
        loads=sum(part.loads * weight for part, weight in parts),
        stores=sum(part.stores * weight for part, weight in parts),
        branches=sum(part.branches * weight for part, weight in parts),
        branch_misses=sum(part.branch_misses * weight for part, weight in parts),
        code=summed((size, count * weight) for part, weight in parts for size, count in part.code.items()),
        data=summed((size, count * weight) for part, weight in parts for size, count in part.data.items()),
    )


def _touched_in(runs: int, data: dict[int, float], own: float) -> float:
    """The bytes that so many runs of a body touch, each for another connection. Each miss adds a line to them."""
    touched, left = float(LINE), float(runs)
    while True:
        rate = LINE * (own + misses(data, int(touched * (1 + _STEP / 2))))
        if rate * left <= _STEP * touched:
            return touched + rate * left
        touched, left = touched * (1 + _STEP), left - _STEP * touched / rate


def body_demand(body: Body, clients: int = 0) -> Demand:
    """Per `compute`. With `clients`, `data` also holds the accesses to that many connections' state."""
    count = body.instructions.mean()
    mix = {name: share * count for name, share in refine(body.mix).items()}
    family = coarsen(mix)
    repeats = family.get("rep", 0) * body.repeats.mean()
    copied = (mix.get("rep.move", 0) + mix.get("rep.move_words", 0)) * body.repeats.mean()
    loads = family.get("load", 0) + family.get("lock", 0) + family.get("call", 0) / 2 + copied
    stores = family.get("store", 0) + family.get("lock", 0) + family.get("call", 0) / 2 + repeats
    own = (loads + stores) * body.per_connection
    data = {size: share * (loads + stores - own) for size, share in body.data.items()}
    if own and clients:
        size = int(_touched_in(clients, data, own) / _WITHIN_ROW)
        data[size] = data.get(size, 0.0) + own
    return Demand(
        instructions=count + repeats,
        loads=loads,
        stores=stores,
        branches=sum(branch_counts(body)) + repeats + family.get("rep", 0),
        branch_misses=small_predictor_misses(body),
        code={size: share * count / body.instructions_per_line for size, share in body.code.items()},
        data=data,
    )
