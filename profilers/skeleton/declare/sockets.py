"""How the server uses its sockets: the listener's options, and each group's way to wait, read and write."""

from __future__ import annotations

import select
import socket
from collections import Counter
from dataclasses import replace
from itertools import pairwise

from dslc.errors import DslcError
from dslc.model.fields import MS, SECOND, KiB, MiB
from dslc.model.service import Listener, Threads
from dslc.model.syscalls import SOCKET_WRITES
from dslc.model.units import significant
from dslc.profilers.harness.tracing.survey import options_of
from dslc.profilers.harness.traffic.descriptors import READS, WRITES, Descriptor
from dslc.profilers.skeleton.attribute.evidence import Evidence, within
from dslc.profilers.skeleton.attribute.groups import Group, is_forked
from dslc.profilers.skeleton.attribute.spinning import timeout_of
from dslc.profilers.summaries.distributions import commonest, typical

LISTENER = "main"
_RARE_PINGS = 0.01  # for each request
_DEFAULTS = Threads(name="")


def declare_listener(evidence: Evidence) -> Listener:
    listener = Listener(name=LISTENER, protocol=evidence.protocol.name, close_after=_close_after(evidence))
    listener = _with_pings(evidence, replace(listener, tls=evidence.tls, unix=_local_share(evidence)))
    if not (listening := evidence.survey.listener):
        return _options_from_calls(evidence, listener)
    connected = commonest(evidence.survey.connections.elements(), listening)
    with socket.socket() as fresh:
        untouched = options_of(fresh)
    traced = _options_from_calls(evidence, listener)

    def chosen(size: int, default: int) -> int | None:
        return None if size == default else size // 2  # the kernel doubles what it is asked for

    return replace(
        listener,
        backlog=max(1, listening.backlog),
        nodelay=connected.nodelay or traced.nodelay,
        keepalive=connected.keepalive or traced.keepalive,
        reuseport=listening.reuseport and not _share_one_socket(evidence),
        defer_accept=listening.defer_accept,
        send_buffer=chosen(listening.send_buffer, untouched.send_buffer),
        receive_buffer=chosen(listening.receive_buffer, untouched.receive_buffer),
    )


def _share_one_socket(evidence: Evidence) -> bool:
    """Whether several threads serve what one socket accepts. With `reuseport`, chance would load a clone's unevenly."""
    sockets = sum(kind == "listener" for kind in evidence.survey.kinds_at_start.values())
    return sockets == 1 and sum(thread.role == "serves" for thread in evidence.threads.values()) > 1


def _local_share(evidence: Evidence) -> float:
    """By requests, since `dslc load` gives all its connections the same."""
    local = sum(exchange.connection.local for exchange in evidence.exchanges)
    return local and max(0.01, round(local / len(evidence.exchanges), 2))


def _with_pings(evidence: Evidence, listener: Listener) -> Listener:
    pings = len(evidence.pings)
    if pings < _RARE_PINGS * len(evidence.exchanges):
        return listener
    replying = {index for exchange in evidence.exchanges for index in exchange.writes}
    lone = sum(index not in replying for index in evidence.pings)
    return replace(listener, pings=round(min(1, pings / len(evidence.exchanges)), 2), lone_pings=round(lone / pings, 2))


def _options_from_calls(evidence: Evidence, listener: Listener) -> Listener:
    """A trace shows which options are set on connections, but not to what; they are taken to be turned on."""
    calls = (evidence.calls[index] for connection in evidence.targets.connections for index in connection.calls)
    options = {call.arguments[1:3] for call in calls if call.name == "setsockopt"}
    return replace(
        listener,
        nodelay=(socket.IPPROTO_TCP, socket.TCP_NODELAY) in options or not evidence.survey.listener,
        keepalive=(socket.SOL_SOCKET, socket.SO_KEEPALIVE) in options,
    )


def _close_after(evidence: Evidence) -> int | None:
    """The requests after which the server hangs up, unasked, on most connections."""
    served = Counter(exchange.connection for exchange in evidence.exchanges)
    asked = {exchange.connection for exchange in evidence.exchanges if exchange.request.last}
    counts = Counter(served[each] for each in served.keys() - asked if _server_hung_up(evidence, each))
    count, connections = counts.most_common(1)[0] if counts else (0, 0)
    return count if connections > max(len(served) / 2, 2) and count == max(served.values()) else None


def _server_hung_up(evidence: Evidence, connection: Descriptor) -> bool:
    for index in reversed(connection.calls):
        call = evidence.calls[index]
        if call.name in WRITES:
            return evidence.calls[connection.calls[-1]].name == "close"
        if call.name in READS and call.result >= 0 and not _shut_before(evidence, connection, index):
            return False
    return False


def _shut_before(evidence: Evidence, connection: Descriptor, index: int) -> bool:
    return any(evidence.calls[at].name == "shutdown" for at in connection.calls[-6:] if at < index)


def declare_group(evidence: Evidence, group: Group) -> Threads:
    """All but its steps."""
    facts = [evidence.survey.threads[each.id] for each in group.members if each.id in evidence.survey.threads]
    forked = sum(is_forked(evidence, thread) for thread in group.members) > len(group.members) / 2
    first = evidence.survey.threads[evidence.survey.first_process]
    cpus = frozenset().union(*(each.cpus for each in facts))
    declared = Threads(
        name=group.name,
        count=group.count,
        kind="process" if forked else "thread",
        cpus=",".join(map(str, sorted(cpus))) if cpus and cpus != first.cpus else None,
        nice=max(-20, min(19, typical((each.nice for each in facts), first.nice) - first.nice)),
        serves=LISTENER if group.role == "serves" else None,
        accepts=LISTENER if group.role == "accepts" else None,
        io=group.io,
        spin=group.spinning.time,
        wake=_wake(evidence, group),
    )
    if declared.blocks and declared.io != Threads.io:  # it waited for something that its clone lacks
        declared = replace(declared, io="blocking")
    if group.role in ("serves", "accepts") and group.multiplexes:
        declared = replace(declared, timeout=_timeout(evidence, group))
    return _with_transfers(evidence, group, declared) if group.role == "serves" else declared


def _wake(evidence: Evidence, group: Group) -> str | None:
    if group.role == "accepts" or group.count == "per_request":
        return None
    if group.role == "helps":
        return "signal" if group.members[0].waits_by == "signal" else None
    calls, targets = evidence.calls, evidence.targets.of
    heard = (targets[at] for thread in group.members for at in thread.calls if calls[at].name in READS)
    return commonest((each.kind for each in heard if each and each.kind in ("eventfd", "pipe")), None)


def _timeout(evidence: Evidence, group: Group) -> int | None:
    """A wait with a timeout costs the kernel a timer. One that the group's own timer explains is not repeated."""
    waits = [wait for each in group.waits(evidence, evidence.busy) for wait in each]
    limit = typical(filter(None, map(timeout_of, waits)))
    if group.period or not 0 < limit < 2**31:
        return None
    return min(significant(limit * MS, 2), 86400 * SECOND)


def _with_transfers(evidence: Evidence, group: Group, declared: Threads) -> Threads:
    calls = evidence.calls
    reads = [calls[index] for index in {exchange.reads[-1] for exchange in evidence.exchanges}]
    first_writes = (calls[exchange.writes[0]].name for exchange in evidence.exchanges if exchange.writes)
    read = commonest((call.name for call in reads), "read")
    asked = [call.arguments[2] for call in reads if call.name in ("read", "recvfrom")]
    # Servers that read exactly what a header announces have no buffer size to speak of.
    exact = sum(call.result == call.arguments[2] for call in reads) > len(reads) / 2
    largest = max(call.result for call in reads)
    fitting = max(_DEFAULTS.read_size, 1 << largest.bit_length())
    return replace(
        declared,
        trigger=_trigger(evidence) if group.io == "epoll" else _DEFAULTS.trigger,
        read=read,
        read_size=min(64 * MiB, _tidy(typical(asked)) if asked and not exact else fitting),
        drain=group.multiplexes and _drains(evidence, group),
        write=commonest((name for name in first_writes if name in SOCKET_WRITES), "write"),
        flush=_flush(evidence, group),
    )


def _tidy(size: int) -> int:
    """Buffers that grow give sizes such as 20,474."""
    return size if size < 4 * KiB else round(size / KiB) * KiB


def _trigger(evidence: Evidence) -> str:
    """`level` also stands for a server that closes each connection before epoll has to watch it."""
    on_connections = (
        call
        for call, target in zip(evidence.calls, evidence.targets.of, strict=True)
        if target and target.kind == "connection"
    )
    if not evidence.trace.epoll_flags and any(call.name == "epoll_ctl" for call in on_connections):
        raise DslcError(
            "the server's connections closed too quickly for dslc to read whether epoll is edge- or level-triggered",
            "Use a load that keeps its connections open, and write `{port}` where it names the port.",
        )
    events = commonest(evidence.trace.epoll_flags, 0)
    return "oneshot" if events & select.EPOLLONESHOT else "edge" if events & select.EPOLLET else "level"


def _drains(evidence: Evidence, group: Group) -> bool:
    """Whether a short read is followed by another before the thread waits again."""
    completing = {exchange.reads[-1] for exchange in evidence.exchanges}
    again = stopped = 0
    for thread in group.members:
        unfinished: set[Descriptor] = set()
        for index in within(thread.calls, evidence.busy):
            call, target = evidence.calls[index], evidence.targets.of[index]
            if group.is_wait(thread, call, target):
                stopped += len(unfinished)
                unfinished.clear()
            elif target and call.name in READS:
                again += target in unfinished
                unfinished.discard(target)
                if index in completing and call.result != call.arguments[2]:
                    unfinished.add(target)
    return again > 4 * stopped


def _flush(evidence: Evidence, group: Group) -> str:
    calls = evidence.calls
    latest: dict[int, list[tuple[int, int, Descriptor]]] = {}
    for exchange in evidence.exchanges:
        if exchange.writes:
            span = (exchange.reads[-1], exchange.writes[0], exchange.connection)
            latest.setdefault(calls[span[0]].thread, []).append(span)
    together = apart = held = sent = 0
    for thread in group.members:
        waits = [at for at in thread.calls if group.is_wait(thread, calls[at], None)] if group.multiplexes else []
        for (read, write, connection), (next_read, next_write, other) in pairwise(latest.get(thread.id, [])):
            if read == next_read:
                together += write == next_write
                apart += write != next_write
            elif evidence.callees and within(waits, range(read, write)):
                continue  # the reply waited for a call, not for the turn's end
            elif waits and connection is not other and not within(waits, range(read, next_read)):
                held += write > next_read
                sent += write < next_read
    if held > sent:
        return "turn"
    return "reply" if apart > together else "read"
