"""Profiling a server's bodies, and putting them into its skeleton."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from dslc.analysis.call_rates import handler_shares
from dslc.analysis.demand import CROWD, NEAR, trigger_rates
from dslc.errors import DslcError
from dslc.model.body import Body
from dslc.model.distributions import Constant
from dslc.model.measured import Observed
from dslc.model.rewriting import rewrite
from dslc.model.schema import Field, walk
from dslc.model.service import MOST_SYSCALL_DEPTH, Every, Service
from dslc.model.spec import Spec
from dslc.model.steps import Compute, Step, expected_runs
from dslc.model.units import three_digits
from dslc.profilers.body.attribute import Attribution, Roles, attribute, is_beyond_period, only_ticks
from dslc.profilers.body.cases import with_cases
from dslc.profilers.body.classes import Variety, find_variety, own_body
from dslc.profilers.body.compilers import without_late_compiling
from dslc.profilers.body.describe import describe, true_instructions
from dslc.profilers.body.fallbacks import with_native_loops
from dslc.profilers.body.parts import Division, divide
from dslc.profilers.harness.calls import without_collections
from dslc.profilers.harness.native_loops import NativeLoops
from dslc.profilers.harness.traffic.jobs import RunReader
from dslc.profilers.harness.workload import LEAST_REQUESTS, Workload
from dslc.profilers.valgrind import driving
from dslc.profilers.valgrind.counters import Figures, scaled, summed
from dslc.profilers.valgrind.first_touches import with_first_touches_spread
from dslc.profilers.valgrind.session import Phase, Session, instrumented, unanswered
from dslc.profilers.valgrind.shapes import BlockRuns, code_footprint, context_shapes
from dslc.profilers.valgrind.simulated import Simulated
from dslc.profilers.valgrind.trace import Trace, join
from dslc.progress import Progress

_BACKUP_INTERVAL = 16_384  # instructions; a shorter phase is not worth a body
_MOST_CROWDED = 1000  # connections; Valgrind leaves a server about so many descriptors
_SLOW, _MOST_PATIENCE = 10, 4.0  # requests a second, below which Valgrind's runs need longer to hold enough
_LEAST_INSTRUCTIONS = 20
_OTHER_MIX = 0.01  # of the instructions: the least difference between two mixes of requests that is corrected


@dataclass(frozen=True)
class Profiled:
    spec: Spec
    comments: dict[str, str]


def profile_bodies(
    workload: Workload,
    awaited: Callable[[], tuple[Spec, RunReader]],
    progress: Progress,
    native: NativeLoops | None = None,
    quiet_share: float | None = None,
) -> Profiled:
    """`awaited` gives the skeleton, and what finds its activities in a run's system calls. Each `compute` names one.

    It is called only once the server is set up under Valgrind, so that the two can be worked on at the same time.
    `quiet_share` is given for a server that compiles code: the share of its native time in threads that talk little.
    """
    with (
        progress.stage("Profiling the bodies under Valgrind"),
        instrumented(workload, interval=_BACKUP_INTERVAL) as session,
    ):
        skeleton, read = awaited()
        service = skeleton.services[0]
        roles = _roles(service)
        _drive(session, skeleton, roles, quiet_share)
    with progress.stage("Describing the bodies"), without_collections():
        trace = join(session.records)
        if not (shapes := context_shapes(session.records)):
            raise unanswered()
        if quiet_share is not None:
            trace = without_late_compiling(trace, quiet_share)
        if native:
            trace, shapes = with_native_loops(trace, shapes, BlockRuns(session.records), native, progress)
        run = read(trace.calls)
        following, turns = run.follow(trace.work_before_calls().tolist()), run.turns(trace.phases.tolist())
        variety = find_variety(service, trace, following, turns, progress)
        classes = {kind.activity for kinds in variety.kinds.values() for kind in kinds}
        found = attribute(trace, variety.turns, shapes, replace(roles, requests=(*roles.requests, *classes)))
        if found is None:
            raise unanswered()
        if found.requests < LEAST_REQUESTS:
            raise DslcError(
                f"a profile takes at least {LEAST_REQUESTS} requests, "
                f"and under Valgrind the load gave {found.requests:.0f}",
                "The server is many times slower there. Bound the load by a count of requests, not by time.",
            )
        division = divide(service, variety, found, trace, shapes, roles.wakeups)
        handlers = tuple(
            with_cases(handler, variety, division.parts, trace.calls, service.threads[0].write)
            if any(kind in division.parts for kind in variety.kinds.get(handler.name, ()))
            else handler
            for handler in service.handlers
        )
        observed = _observed(skeleton, trace, variety, found)
        service = replace(service, handlers=handlers, syscall_depth=_syscall_depth(trace), observed=observed)
        code_bytes, clients = code_footprint(session.records), skeleton.loads[0].connections
        bodies = _bodies(service, found, division, trace.total(Phase.LOADED), code_bytes, clients)
    spec = _with_bodies(replace(skeleton, services=(service,), bodies=bodies), found)
    return Profiled(spec, _comments(spec, found, roles, variety))


def _drive(session: Session, skeleton: Spec, roles: Roles, quiet_share: float | None) -> None:
    if (seen := skeleton.services[0].observed) and seen.throughput:
        session.patience = min(max(1.0, _SLOW / seen.throughput), _MOST_PATIENCE)
    driving.drive_loaded(session, seen.wire_bytes if seen else None, quiet_share)
    if driving.needs_run_alone(skeleton):
        driving.drive_alone(session, skeleton.services[0])
    if roles.timers:
        driving.drive_idle(session, skeleton.services[0])
    if roles.wakeups and CROWD * skeleton.loads[0].connections <= _MOST_CROWDED:
        driving.drive_crowded(session, skeleton.services[0])
    session.enter(Phase.OFF)


def _syscall_depth(trace: Trace) -> int:
    calls = sum(1 for _ in trace.during(Phase.LOADED))
    return max(1, min(MOST_SYSCALL_DEPTH, round(trace.total(Phase.LOADED)["stale_returns"] / max(1, calls))))


def _observed(skeleton: Spec, trace: Trace, variety: Variety, found: Attribution) -> Observed:
    simulated = Simulated.of(trace, Phase.LOADED, found.requests, found.wakeups)
    simulated = replace(simulated, throughput=simulated.throughput / _timers_speed(skeleton, trace, variety, found))
    lacking = _lacking(skeleton, variety, found)
    if abs(lacking["instructions"]) > _OTHER_MIX * simulated.figures["instructions"]:
        figures = {key: max(0.0, count + lacking[key]) for key, count in simulated.figures.items()}
        simulated = replace(simulated, figures=figures)
    clients = {Phase.SINGLE: 1, Phase.CROWDED: CROWD * skeleton.loads[0].connections}
    by_connections = {
        clients[phase]: three_digits(round(max(0.0, simulated.curves()["data_misses"][NEAR] + more), 2))
        for phase, more in found.more_data_misses.items()
    }
    observed = simulated.into(skeleton.services[0].observed or Observed())
    return replace(observed, data_misses_by_connections=by_connections or None)


def _timers_speed(skeleton: Spec, trace: Trace, variety: Variety, found: Attribution) -> float:
    """The work that timers did under the load, as a share of what their periods say. Under Valgrind they run late."""
    window, seen = trace.window(Phase.LOADED), Counter[str]()
    for turn in variety.turns:
        if turn.calls[0] in window:
            seen.update(turn.activities)
    seconds, due, done = trace.seconds(Phase.LOADED), 0.0, 0.0
    roles = _roles(skeleton.services[0])
    for timer, each_second in trigger_rates(skeleton, skeleton.services[0], 0.0, throughput=1.0):
        firings = each_second * seconds
        for name in _computed(timer.steps) if isinstance(timer, Every) else ():
            work = found.figures_of(name)["instructions"]
            due += work * firings
            periodic = name in roles.background or not is_beyond_period(seen[name], firings)
            shows = only_ticks(name, variety.turns, roles) or (seen[name] >= firings / 2 and periodic)
            done += work * (seen[name] if shows else firings)
    return done / due if due else 1.0


def _lacking(skeleton: Spec, variety: Variety, found: Attribution) -> Figures:
    """What the simulated run would have done more for each request, had it had the spec's mix of them."""
    service = skeleton.services[0]
    shares = handler_shares(skeleton, service)
    wanted: defaultdict[str, float] = defaultdict(float)
    for handler in service.handlers:
        kinds = [(kind.activity, kind.share) for kind in variety.kinds.get(handler.name, ())]
        for activity, share in kinds or [(own_body(handler) or "", 1.0)]:
            if found.occurrences.get(activity):
                wanted[activity] += shares[handler.name] * share
    total = sum(wanted.values()) or 1.0
    differences = {activity: rate / total - found.occurrences[activity] for activity, rate in wanted.items()}
    return summed([scaled(found.figures_of(name), rate) for name, rate in ({found.main: 0.0} | differences).items()])


def _bodies(
    service: Service, found: Attribution, division: Division, whole: Figures, code_bytes: int, clients: int
) -> tuple[Body, ...]:
    """The one that does the most work comes first."""
    threaded = any(group.serves and group.kind == "thread" and group.count != 1 for group in service.threads)
    run = {step.body for step in walk(service) if isinstance(step, Compute)}
    every = {
        name: with_first_touches_spread(figures, whole)
        for name, figures in (found.figures | division.bodies).items()
        if name in run
    }
    main = found.main if found.main in every else division.busiest
    return tuple(
        describe(name, figures, code_bytes, service.resident or 0, clients=clients, threaded=threaded)
        for name, figures in sorted(every.items(), key=lambda pair: (pair[0] != main, pair[0]))
        if true_instructions(figures) >= _LEAST_INSTRUCTIONS
    )


def _computed(steps: tuple[Step, ...]) -> list[str]:
    return [step.body for step, _ in expected_runs(steps) if isinstance(step, Compute)]


def _roles(service: Service) -> Roles:
    groups = service.threads
    return Roles(
        requests=tuple(filter(None, map(own_body, service.handlers))),
        wakeups=tuple(
            name
            for group in groups
            if group.serves
            for on in group.events
            if on.event == "wakeup"
            for name in _computed(on.steps)
        ),
        timers={
            name: (group.name, timer.period)
            for group in groups
            for timer in group.timers
            for name in _computed(timer.steps)
        },
        background=tuple(
            name for group in groups if not group.serves for timer in group.timers for name in _computed(timer.steps)
        ),
    )


def _with_bodies(spec: Spec, found: Attribution) -> Spec:
    """An activity without a body runs the first. A body that steps run at several lengths gets the first of those."""
    lengths = {body.name: body.instructions for body in spec.bodies}
    for step in reversed(list(walk(spec.services[0]))):
        if isinstance(step, Compute) and step.overrides and step.body in lengths:
            lengths[step.body] = step.overrides["instructions"]
    spec = replace(spec, bodies=tuple(replace(body, instructions=lengths[body.name]) for body in spec.bodies))

    def settled(step: Step) -> list[Step]:
        if not isinstance(step, Compute):
            return [step]
        if step.body in lengths:
            return [Compute(body=step.body) if step.overrides.get("instructions") == lengths[step.body] else step]
        count = three_digits(round(true_instructions(found.figures_of(step.body))))
        minor = Compute(body=spec.bodies[0].name, overrides={"instructions": Constant(count)})
        return [minor] * (count >= _LEAST_INSTRUCTIONS)

    def change(owner: object, field: Field, value: Any) -> Any:
        if field.name == "events":
            return tuple(event for event in value if event.steps)
        return tuple(new for step in value for new in settled(step)) if field.name == "steps" else value

    return rewrite(spec, change)


def _comments(spec: Spec, found: Attribution, roles: Roles, variety: Variety) -> dict[str, str]:
    comments = {spec.bodies[0].name: f"Bodies are in user space, from {found.requests:,.0f} requests under Valgrind."}
    for body in spec.bodies:
        if body.name in roles.wakeups:
            comments[body.name] = "What one more wakeup adds, with the misses that it causes elsewhere."
    for handler, kinds in variety.kinds.items():
        if len(kinds) > 1:
            comments[f"{spec.services[0].name}.{handler}"] = (
                f"{sum(len(kind.members) for kind in kinds):,} of its requests fell into {len(kinds)} classes, "
                "by their work. The clone picks one by chance."
            )
    return comments
