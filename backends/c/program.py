"""A skeleton as the tables of the runtime's core/program.h, and a load as those of loadgen/load.h."""

from __future__ import annotations

import json
from dataclasses import replace

from dslc.backends.c.calls import request_template, span_label, upstream_row
from dslc.backends.c.routines import define_routine, group_address
from dslc.backends.c.source import Source, padded, record, string
from dslc.backends.c.tls import tls_settings
from dslc.ir.skeleton import program as ir
from dslc.ir.skeleton.routes import literal_length, tag_bits
from dslc.model.protocols import PROTOCOLS, Protocol
from dslc.model.service import Listener

_NO_SECOND_READ = 2**32 - 1


def service_source(skeleton: ir.Skeleton, *, anonymous: bool = False) -> str:
    """An `anonymous` clone holds only the names that its requests carry."""
    source = Source(anonymous)
    source.add(f"DESCENT(globl, {skeleton.descent});")
    source.add(f"static struct group groups[{len(skeleton.groups)}];")
    files = _named_array(source, "file", [_file(source, file) for file in skeleton.files])
    listeners = _named_array(source, "listener", [_listener(source, skeleton, each) for each in skeleton.listeners])
    upstreams = _named_array(source, "upstream", [upstream_row(source, each) for each in skeleton.upstreams])
    rows = [_group(source, skeleton, index) for index in range(len(skeleton.groups))]
    groups = _named_array(source, "group", rows, "static")
    traced = [
        f"{{{_symbol(index, number)}, {span_label(source, routine.span)}}}"
        for index, group in enumerate(skeleton.groups)
        for number, routine in enumerate(group.routines)
        if routine.span
    ]
    routines = [routine for group in skeleton.groups for routine in group.routines]
    calls = any(isinstance(operation, ir.Call) for operation in skeleton.operations)
    return _with_program(
        source,
        tuple(_without_names(skeleton, load) for load in skeleton.loads) if anonymous else skeleton.loads,
        name=string(source.flag_name("service", skeleton.name)),
        seed=skeleton.seed,
        resident=skeleton.resident,
        isa_level=skeleton.isa_level,
        slots=max((routine.slots for routine in routines), default=0),
        mutexes=skeleton.mutexes,
        gates=skeleton.gates,
        start_gates=skeleton.gates and "gates_start",
        heap_size=skeleton.heap,
        collector=skeleton.heap and group_address(skeleton, ir.COLLECTOR),
        start_heap=skeleton.heap and "heap_start",
        start_syscalls=calls and "syscalls_start",
        listeners=listeners,
        listener_count=len(skeleton.listeners),
        groups=groups,
        group_count=len(skeleton.groups),
        files=files,
        file_count=len(skeleton.files),
        place=skeleton.place,
        calling=upstreams and "&calling",
        upstreams=upstreams,
        upstream_count=len(skeleton.upstreams),
        timeouts=len(skeleton.timeouts),
        traced_name=string(json.dumps(source.flag_name("service", skeleton.traced_as))),
        handlers=source.array("traced_handler", traced),
        handler_count=len(traced),
        inferred=skeleton.inferred,
        phases=skeleton.phases,
        start_easing=skeleton.phases and "easing_start",
    )


def _without_names(skeleton: ir.Skeleton, load: ir.Traffic) -> ir.Traffic:
    """A handler without a `match` is asked for by its name, where any word as long would do."""
    if PROTOCOLS[load.protocol].routing in ("method", "statement"):
        return load
    commands = (command for protocol in PROTOCOLS.values() for command in protocol.opcodes)
    unmatched = {group.fallback for group in skeleton.groups}.difference(commands)

    def blanked(request: ir.RequestClass) -> ir.RequestClass:
        name = request.handler.encode()
        is_named = request.handler in unmatched and request.text.lower().endswith(name.lower())
        return replace(request, text=request.text[: -len(name)] + b"_" * len(name)) if is_named else request

    return replace(load, classes=tuple(map(blanked, load.classes)))


def load_source(load: ir.Traffic) -> str:
    return _with_program(Source(), (load,))


def _with_program(source: Source, loads: tuple[ir.Traffic, ...], **members: object) -> str:
    table = source.array("load", [_load(source, load) for load in loads])
    source.add(f"const struct program program = {record(**members, loads=table, load_count=len(loads))};")
    return source.text()


def _named_array(source: Source, kind: str, rows: list[str], storage: str = "static const") -> str | None:
    """One that routines and other tables refer to by index."""
    if not rows:
        return None
    body = "".join(f"    {row},\n" for row in rows)
    source.add(f"{storage} struct {kind} {kind}s[] = {{\n{body}}};")
    return f"{kind}s"


def _file(source: Source, scratch: ir.ScratchFile) -> str:
    file = scratch.file
    folders, slash, name = scratch.path.rpartition("/")
    return record(
        path=string(folders + slash + source.name("file", name)),
        size=scratch.size,
        append=file.append,
        direct=file.direct,
        sync_data=file.sync == "data",
        sync_all=file.sync == "all",
        written=scratch.written,
        blank=scratch.blank,
    )


def _listener(source: Source, skeleton: ir.Skeleton, listener: Listener) -> str:
    names = [group.threads.name for group in skeleton.groups if group.threads.serves == listener.name]
    servers = ", ".join(group_address(skeleton, name) for name in names)
    return record(
        name=string(source.flag_name("listen", listener.name)),
        protocol=string(listener.protocol),
        port=listener.port,
        local=listener.unix > 0,
        backlog=listener.backlog,
        send_buffer=listener.send_buffer,
        receive_buffer=listener.receive_buffer,
        nodelay=listener.nodelay,
        keepalive=listener.keepalive,
        reuseport=listener.reuseport,
        defer_accept=listener.defer_accept,
        context_in_lines=listener.speaks.trace_context == "lines",
        close_after=listener.close_after,
        pings=_threshold(listener.pings),
        lone_pings=_threshold(listener.lone_pings),
        tls=tls_settings(source, listener.tls, listener.protocol),
        servers=f"(const struct group *const[]){{{servers}, NULL}}",
    )


def _threshold(share: float) -> str | None:
    return f"{min(round(share * 2**64), 2**64 - 1)}u" if share else None


def _symbol(group: int, routine: int) -> str:
    return f"routine_{group}_{routine}"


def _group(source: Source, skeleton: ir.Skeleton, index: int) -> str:
    group = skeleton.groups[index]
    threads, protocol = group.threads, skeleton.protocol_of(group)
    symbols = {id(routine): _symbol(index, number) for number, routine in enumerate(group.routines)}
    for routine in group.routines:
        define_routine(source, skeleton, routine, symbols[id(routine)])
    handlers = {name: symbols[id(routine)] for name, routine in group.handlers.items()}
    listeners = {listener.name: f"&listeners[{number}]" for number, listener in enumerate(skeleton.listeners)}
    mask = _cpu_mask(threads.cpus) if threads.cpus else []
    at_edge = threads.read_size if threads.trigger == "edge" else _NO_SECOND_READ
    return record(
        parse=protocol and source.protocol_symbol(protocol.name, "parse_request"),
        routes=protocol and source.array("route", _routes(group, protocol, handlers)),
        timeout=threads.timeout or "NEVER",
        read_size=threads.read_size,
        reread_at=1 if threads.drain else at_edge,
        read_call=f"SYS_{threads.read}",
        write_call=f"SYS_{threads.write}",
        io=f"IO_{threads.io.upper()}",
        sleeps_in_epoll=threads.io == "epoll" and not threads.spin,
        defers_replies=threads.flush == "turn" and threads.io != "blocking",
        precise=group.precise,
        ordered=not (protocol and protocol.out_of_order),
        forks=threads.kind == "process",
        listens=group.listens,
        trigger=f"TRIGGER_{threads.trigger.upper()}",
        wake=threads.wake and f"WAKE_{threads.wake.upper()}",
        lifetime="FIXED" if threads.is_fixed else str(threads.count).upper(),
        name=string(source.name("threads", threads.name)),
        count=threads.size(),
        per_cpu=threads.count == "per_cpu",
        spin=threads.spin,
        nice=threads.nice,
        cpus=mask and f"(const uint64_t[]){{{', '.join(map(hex, mask))}}}",
        cpus_size=8 * len(mask),
        serves=threads.serves and listeners[threads.serves],
        accepts=threads.accepts and listeners[threads.accepts],
        timers=source.array("timer", [f"{{{period}, {symbols[id(each)]}}}" for period, each in group.timers]),
        timer_count=len(group.timers),
        end_session=protocol and protocol.session and source.protocol_symbol(protocol.name, "end_session"),
        starts_traces=group.starts_traces,
        **{f"on_{event}": symbols[id(routine)] for event, routine in group.events.items()},
    )


def _routes(group: ir.Group, protocol: Protocol, symbols: dict[str, str]) -> list[str]:
    if protocol.routing == "number":
        bits = tag_bits(len(group.routes))
        tagged = [symbols[route.handler] for route in group.routes]
        return [f"{{NULL, {bits}, {symbol}}}" for symbol in tagged + ["NULL"] * (2**bits - len(tagged))]
    length = literal_length if protocol.routing == "path" else len
    plain: list[str] = []
    shaped: list[str] = []  # a table of their own, which a plain request never scans; the shape follows the text
    for route in group.routes:
        shape = protocol.shapes.get(route.text.lower(), b"")
        text = route.text + shape + group.shapes.get(route.handler, b"")
        row = f"{{{padded(text)}, {length(route.text)}, {symbols[route.handler]}}}"
        (shaped if shape else plain).append(row)
    rows = group.shapes.get(group.fallback or "")
    unmatched = record(text=rows and padded(rows), routine=group.fallback and symbols[group.fallback])
    return [*plain, unmatched, *([*shaped, "{0}"] if protocol.shapes else [])]


def _cpu_mask(cpus: str) -> list[int]:
    mask = 0
    for part in cpus.split(","):
        first, _, last = part.partition("-")
        mask |= (2 << int(last or first)) - (1 << int(first))
    return [mask >> shift & (2**64 - 1) for shift in range(0, mask.bit_length(), 64)]


def _load_phase(source: Source, phase: ir.LoadPhase) -> str:
    return record(
        duration=phase.duration,
        first_rate=phase.first_rate,
        last_rate=phase.last_rate,
        burst_factor=phase.burst_factor,
        burst_gap=phase.burst_gap and source.distribution(phase.burst_gap),
        burst_length=phase.burst_length and source.distribution(phase.burst_length),
    )


def _load(source: Source, load: ir.Traffic) -> str:
    classes = [
        record(
            name=string(source.name("handler", each.handler)),
            template=request_template(each, load.tag_bits),
            size=source.distribution(each.size),
            elements=source.distribution(each.elements),
            refusals=each.refusals,
        )
        for each in load.classes
    ]
    return record(
        name=string(source.flag_name("load", load.name)),
        protocol="&" + source.protocol_symbol(load.protocol, "client"),
        tls=tls_settings(source, load.tls, load.protocol),
        local=load.local,
        classes=source.array("request_class", classes),
        choice=source.distribution(load.choice),
        gap=source.distribution(load.gap),
        phases=source.array("load_phase", [_load_phase(source, phase) for phase in load.phases]),
        phase_count=len(load.phases),
        class_count=len(classes),
        seed=load.seed,
        connections=load.connections,
        pipeline=load.pipeline,
        reconnect_after=load.reconnect_after,
        think=load.think and source.distribution(load.think),
        pause=load.pause and source.distribution(load.pause),
        keys=load.keys and source.distribution(load.keys),
        duration=load.duration,
    )
