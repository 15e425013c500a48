"""Lowers a service's bodies to the IR. They are solved together, since they share the caches."""

from __future__ import annotations

import math
from dataclasses import replace

from dslc.analysis.demand import connections, thread_count
from dslc.ir.bodies import overhead
from dslc.ir.bodies.branches import vary_branches
from dslc.ir.bodies.dependencies import assign_values
from dslc.ir.bodies.entries import balance_moves, borrow_stages, plan_entries, price_stages, trim_length
from dslc.ir.bodies.layout import lay_out
from dslc.ir.bodies.memory import plan_header, plan_memory
from dslc.ir.bodies.models import Models
from dslc.ir.bodies.operands import bind_operands
from dslc.ir.bodies.plan_calls import plan_calls
from dslc.ir.bodies.plan_laps import plan_laps
from dslc.ir.bodies.program import BodyProgram, Path
from dslc.ir.bodies.schedule import Schedule, Setting
from dslc.ir.bodies.select import select
from dslc.ir.bodies.shortfalls import shortfalls
from dslc.ir.bodies.taken import take_branches
from dslc.ir.bodies.targets import find_targets
from dslc.ir.bodies.verify import verify
from dslc.ir.limits import check_bodies
from dslc.model.body import LINE
from dslc.model.fields import MiB
from dslc.model.instructions import CLUSTERS, ISA_LEVELS, has_extensions
from dslc.model.schema import walk
from dslc.model.service import Service
from dslc.model.spec import Spec
from dslc.model.steps import Compute, Handoff

_RESIDENT_SHARE, _OPENSSL_BYTES = 0.9, 5 * MiB
_FEWEST_WAKEUPS = 1e-4  # a request
_SPARSE_SHARE, _SPARSE_BYTES = 0.7, 32 * MiB  # that sparse rings may take: of `resident`, or without it


def lower_bodies(
    spec: Spec,
    service: Service,
    models: Models,
    isa: str | None = None,
    *,
    usual_isa: str | None = None,
    standalone: bool = False,
    portable: bool = False,
) -> BodyProgram:
    """`usual_isa` holds where the user gave no `isa`, and warns only where it replaces an extension.

    `portable` code, which LLVM compiles for any machine, has no extensions.
    """
    check_bodies(spec)
    most = isa or usual_isa
    share = overhead.standalone_share if standalone else overhead.runtime_share
    targets = find_targets(spec, service, ISA_LEVELS.index(most) if most else None, share, portable=portable)
    if usual_isa and not isa:
        targets = [each if has_extensions(each.body.mix) else replace(each, warnings=()) for each in targets]
    if not targets:
        return BodyProgram()
    seed = spec.provenance.seed
    drafts = plan_laps(targets, seed)
    setting = _setting(spec, service, Schedule(drafts))
    for draft in drafts:
        borrow_stages(draft, drafts[0])
        plan_calls(draft, models)
        select(draft)
        vary_branches(draft, models)
        trim_length(draft)
        balance_moves(draft)
        bind_operands(draft, models)
        assign_values(draft)
        price_stages(draft)
    take_branches(drafts, setting.schedule, models)
    header = plan_header(drafts)
    data, code = lay_out(drafts, header, setting, models, seed)
    queues, rings, memory = plan_memory(drafts, header, data, code, _working_threads(service))
    walks, entries = plan_entries(drafts)

    paths = tuple(
        Path(
            name=draft.target.body.name,
            symbol=f"dslc_path_{number}",
            functions=tuple(draft.functions),
            queues=tuple(stream.number for stream in draft.streams if stream.queued),
            stages=len(draft.stages),
            cost=draft.stages[-1],
            mix=draft.executed(),
        )
        for number, draft in enumerate(drafts)
    )
    level = max(CLUSTERS[name].level for path in paths for name in path.mix)
    warnings = tuple(dict.fromkeys(shortfalls(drafts)))
    program = BodyProgram(paths, queues, rings, memory, tuple(walks), tuple(entries), level, warnings)
    verify(program)
    return program


def _setting(spec: Spec, service: Service, schedule: Schedule) -> Setting:
    load = spec.first_load(service)
    libraries = _OPENSSL_BYTES * any(listener.tls for listener in service.listeners)
    left = max(service.resident - libraries, service.resident / 4) if service.resident else math.inf
    memory = _SPARSE_SHARE * left if service.resident else _SPARSE_BYTES
    resident = _RESIDENT_SHARE * left / LINE
    helping = {step.threads for step in walk(service) if isinstance(step, Handoff)}
    pooled = sum(thread_count(spec, service, group) for group in service.threads if group.name in helping)
    threads = pooled or sum(thread_count(spec, service, group) for group in service.threads if group.serves)
    wakeups = (service.observed and service.observed.wakeups) or 1
    batch = 1 if pooled else max(1, round(1 / max(wakeups, _FEWEST_WAKEUPS)))
    pipeline = load.pipeline if load else 1
    return Setting(schedule, connections(spec, service), pipeline, threads, batch, resident, memory / LINE)


def _working_threads(service: Service) -> int:
    """The threads and processes that may run bodies, or 0 if there is no limit to them."""
    helping = {step.threads for step in walk(service) if isinstance(step, Handoff)}
    counts = [
        group.count
        for group in service.threads
        if group.serves or group.name in helping or any(isinstance(step, Compute) for step in walk(group))
    ]
    counts += ["per_cpu"] if service.heap else []  # any thread may come to collect
    return 0 if any(isinstance(count, str) for count in counts) else max(1, sum(map(int, counts)))
