"""What the runtime executes around generated code, which that code must leave out.

The figures are measured; tests/backends/test_overhead.py holds the runtime to them.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from dslc.analysis.demand import Use
from dslc.model.body import LINE, PAGE
from dslc.model.distributions import Constant
from dslc.model.fields import KiB
from dslc.model.protocols import PROTOCOLS
from dslc.model.schema import walk
from dslc.model.service import Handler, Service, Threads
from dslc.model.steps import Compute, Handoff, Lock, Outgoing, Reply, Step, Syscall, expected_runs
from dslc.model.syscalls import SYSCALLS
from dslc.model.tls import Tls
from dslc.model.weights import summed


@dataclass(frozen=True)
class Cost:
    instructions: float = 0.0
    loads: float = 0.0
    stores: float = 0.0
    branches: float = 0.0
    branch_misses: float = 0.0
    code_lines: float = 0.0  # distinct ones
    data_lines: float = 0.0
    calls: float = 0.0
    taken: float = 0.0  # conditional branches and jumps
    forwarded: float = 0.0
    code_pages: float = 0.0
    data_pages: float = 0.0
    crypto: float = 0.0  # of the instructions: rounds of AES and carry-less multiplications
    vector: float = 0.0  # and other arithmetic on vectors
    loose_lines: float = 0.0  # those of the code's that backends/runtime/request.ld does not place
    descending: float = 0.0  # the distinct calls and returns that lead to a system call
    copied: float = 0.0  # bytes, by `rep movsb`; they are not among the instructions

    def __add__(self, other: Cost) -> Cost:
        return Cost(*(ours + theirs for ours, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))

    def __mul__(self, times: float) -> Cost:
        return Cost(*(figure * times for figure in vars(self).values()))


Share = Callable[[Use], Cost]

# A request of one element, with a reply that is the same every time unless the protocol repeats a key or id in it.
REQUEST = Cost(305, 83, 34, 49, 0.3, 26, 20, calls=3, taken=15, forwarded=27, code_pages=3, data_pages=3)
_BY_PROTOCOL = {
    "http": Cost(290, 83, 30, 44, 0.3, 25, 11, calls=3, taken=14, forwarded=30, code_pages=3, data_pages=3),
    "memcached": Cost(395, 105, 64, 52, 0.3, 50, 24, calls=4, taken=21, forwarded=39, code_pages=4, data_pages=4),
    "memcached_binary": Cost(320, 88, 49, 41, 0.3, 28, 18, calls=4, taken=14, forwarded=36, code_pages=4, data_pages=4),
    "framed": Cost(275, 84, 48, 35, 0.3, 23, 16, calls=4, taken=10, forwarded=38, code_pages=4, data_pages=4),
    "thrift": Cost(465, 118, 84, 64, 0.3, 45, 28, calls=8, taken=28, forwarded=54, code_pages=4, data_pages=4),
    "grpc": Cost(12800, 3500, 2050, 2180, 60, 900, 400, 390, 1000, 1300, 30, 30, loose_lines=870),
    "http2": Cost(12150, 3280, 1920, 2040, 60, 850, 380, 370, 950, 1190, 30, 30, loose_lines=820),
    "postgres": Cost(1750, 315, 240, 265, 3, 105, 40, 22, 130, 128, code_pages=6, data_pages=7, loose_lines=80),
    "opaque": Cost(200, 59, 23, 27, 0.3, 17, 12, calls=3, taken=8, forwarded=22, code_pages=4, data_pages=3),
}
_HEADER_BYTE = Cost(165, 30, 0, 15, data_lines=8, taken=15) * (1 / 500)
_REQUEST_ELEMENT = Cost(37, 5, 1, 9, taken=2, forwarded=1)
_WRITTEN_REPLY = Cost(160, 20, 26, 10, 0, 18, 7, calls=1, taken=7, forwarded=8, code_pages=1, data_pages=1)
# More for a command whose reply has a layout of its own, such as a map or scores.
_SHAPED_REPLY = Cost(720, 180, 120, 95, 1, 42, 28, calls=13, taken=50, forwarded=110, code_pages=3, data_pages=1)
_SENDFILE = Cost(130, 35, 25, 14, 0, 10, 4, calls=3, taken=6, forwarded=20, code_pages=1, data_pages=0.4)
_REPLY_ELEMENT = Cost(38, 0, 6, 2, 0, 3, 0.5, taken=1.5)

# OpenSSL 3 opening or sealing a record, apart from its bytes, and its side of a caller's handshake.
_RECORD = Cost(6100, 1450, 980, 1110, 30, calls=200, taken=450, forwarded=565)
_OPENSSL = Cost(code_lines=850, data_lines=350, code_pages=70, data_pages=40, loose_lines=850)
_FURTHER_RECORD = 0.75  # of that, in one read or write
_HANDSHAKE = Cost(4e6, 780e3, 490e3, 450e3, 1e4, 12e3, 12e3, 7e4, 2e5, 380e3, 300, 300, loose_lines=12e3)
_CIPHER_BYTE = {
    "aes_128_gcm": Cost(2.55, 0.56, 0.3, 0.07, taken=0.05, forwarded=0.18, crypto=0.85, vector=0.55),
    "aes_256_gcm": Cost(2.86, 0.6, 0.3, 0.07, taken=0.05, forwarded=0.2, crypto=1.1, vector=0.55),
    "chacha20": Cost(5.16, 0.67, 0.23, 0.08, taken=0.07, forwarded=0.22, vector=2.2),
}
_LONGEST_RECORD = 16 * KiB
_COPIED_BY_REP = 8 * KiB  # by the C library, from this size up
_BUFFERS = 3  # that a reply passes through

# What a serving group's settings add to each request, and to each wakeup.
_VECTORED = Cost(15, 1, 5, 1, 0, 2, 0.5, calls=1, taken=2, forwarded=1)
_BY_SETTING: dict[tuple[str, object], Cost] = {
    ("drain", True): Cost(95, 23, 14, 11, 0, 11, 1, calls=2, taken=7, forwarded=13, code_pages=1),
    ("trigger", "oneshot"): Cost(
        185, 39, 32, 22, 0, 18, 3, calls=5, taken=15, forwarded=25, code_pages=3, loose_lines=12
    ),
    ("flush", "turn"): Cost(45, 16, 11, 4, 0, 0, 1, calls=1, taken=3, forwarded=14),
    **dict.fromkeys([("read", "readv"), ("read", "recvmsg"), ("write", "writev"), ("write", "sendmsg")], _VECTORED),
}
_BY_IO = {
    "poll": Cost(112, 27, 14, 16, 0, 11, 5, calls=2, taken=8, forwarded=12, code_pages=1, data_pages=1),
    "select": Cost(218, 46, 25, 33, 0, 17, 9, calls=3, taken=16, forwarded=23, code_pages=2, data_pages=2),
}

WAKEUP = Cost(48, 15, 3, 9, 0, 7, 2, calls=0.6, taken=3, forwarded=4)
_FLUSHING = Cost(code_lines=5)  # its instructions are charged to each request
_TIMING = Cost(25, 6, 4, 4, 0, 4, 2, calls=2, taken=1, forwarded=3, code_pages=1)  # looking at the clock
TRIGGER = Cost(40, 12, 8, 6, 1, 4, 2, calls=1, taken=2, forwarded=5, data_pages=1)
_PLAIN_CALL = Cost(17, 1, 2, 0, 0, 2, 0, calls=0.5, taken=1, forwarded=1)
_CALL_ON_FILE = Cost(42, 9, 5, 2.5, 0, 3.3, 2, calls=1.3, taken=1, forwarded=4.5, data_pages=0.3)
_TRANSFER = Cost(88, 25, 12, 9, 0, 7.5, 3, calls=3, taken=3, forwarded=10, data_pages=0.7)
CALL = Cost(1290, 345, 252, 172, 2.5, 75, 25, 25, 60, 130, code_pages=3, data_pages=4, loose_lines=75)
HANDOFF = Cost(625, 156, 122, 82, 0.3, 55, 40, 20, 43, 73, code_pages=4, data_pages=12, loose_lines=55)
LOCK = Cost(15, 4, 3, 2, 0.2, 1, 1, taken=0.5, forwarded=0.5, data_pages=0.5)
OF_THREAD = 0.7  # of a request's data, the share that each thread has its own of

# A standalone program's request and trigger.
DEALT = Cost(58, 15, 8, 5, 0.1, 5, 4, calls=1, taken=2, forwarded=2, code_pages=3, data_pages=2)
PACED = Cost(25, 9, 5, 3, 0, 2, 1, calls=1, taken=1, forwarded=1)

COMPUTE = Cost(15, 4, 3, 1, 0, 1.5, 1, calls=1, forwarded=2)
LAP = Cost(15, 1, 2, 0.5, 0, 1, 3, calls=0.5, forwarded=1, data_pages=2)
RESUME = Cost(25, 7, 7, 3)  # a `compute` that goes on where the last one stopped
QUEUE = Cost(33, 16, 9, 1, 0, 0.8, 3, calls=1, forwarded=7, data_pages=0.08)  # each lap
DRAW = Cost(30, 8, 3, 1, 0, 0, 0.6, taken=1)


def _serving(service: Service) -> list[Threads]:
    """The first listener's group, if there is one."""
    return [group for group in service.threads if group.serves][:1]


def descent(service: Service) -> int:
    """The calls that make up the `syscall_depth`. A step has one of its own, and so have most ways to write."""
    stepping = any(isinstance(step, Syscall) for handler in service.handlers for step in walk(handler))
    writing = any(group.flush != "turn" or ("write", group.write) in _BY_SETTING for group in _serving(service))
    return max(1, service.syscall_depth - (stepping or writing))


def _descending(use: Use, steps: list[tuple[Step, float]]) -> Cost:
    """For the system calls of that place and its steps."""
    count, depth = 1.0, descent(use.service)
    if use.handler:
        load = use.spec.first_load(use.service)
        count = (2 + any(group.drain for group in _serving(use.service))) / (load.pipeline if load else 1)
        count += _uncharged_wakeups(use.service)
    count += sum(runs * (isinstance(step, Syscall) + 2 * isinstance(step, Outgoing | Handoff)) for step, runs in steps)
    each = Cost(2 + 2 * depth, depth, depth, calls=depth, forwarded=depth)
    return each * count + Cost(code_lines=0.5 + depth / 10, descending=2 * depth) * bool(use.handler)


def _wakeup_cost(service: Service) -> Cost:
    cost = WAKEUP
    for group in _serving(service):
        cost += _BY_IO.get(group.io, Cost()) + _FLUSHING * (group.flush == "turn") + _TIMING * bool(group.timers)
    return cost


def _uncharged_wakeups(service: Service) -> float:
    """For each request. Where a profile has no body for them, their work is in the requests' bodies."""
    for group in _serving(service):
        steps = (step for on in group.events if on.event == "wakeup" for step in on.steps)
        if service.observed and not group.blocks and not any(isinstance(step, Compute) for step in steps):
            return min(1.0, service.observed.wakeups or 0.0)
    return 0.0


def _call_cost(step: Syscall) -> Cost:
    return _TRANSFER if SYSCALLS[step.name].moves else _CALL_ON_FILE if step.file else _PLAIN_CALL


def request_cost(handler: Handler, service: Service) -> Cost:
    """Of reading one request and writing its reply."""
    protocol = PROTOCOLS[service.listeners[0].protocol] if service.listeners else None
    cost = _BY_PROTOCOL.get(protocol.name, REQUEST) if protocol else REQUEST
    for group in _serving(service):
        cost = sum((more for (name, value), more in _BY_SETTING.items() if getattr(group, name) == value), cost)
    if protocol and protocol.routing == "path":
        cost += _HEADER_BYTE * (handler.request_header or 0)
    if handler.request_elements:
        cost += _REQUEST_ELEMENT * max(0.0, handler.request_elements.mean() - 1)
    shaped = bool(protocol and (handler.match or "").lower().encode() in protocol.shapes)
    cost += _SHAPED_REPLY * shaped
    for step, runs in expected_runs(handler.all_steps):
        if isinstance(step, Reply) and protocol:
            written = shaped or step.via == "sendfile"
            written |= not all(isinstance(each, Constant | None) for each in (step.size, step.elements))
            if protocol.constant_replies:
                elements = step.elements.mean() if step.elements else 0.0
                cost += (_WRITTEN_REPLY + _REPLY_ELEMENT * elements) * (runs * written)
            if step.via == "sendfile":
                cost += _SENDFILE * runs
            elif written or not protocol.constant_replies:  # its end may lie on a further page
                cost += Cost(data_pages=min(1.0, step.size.mean() / PAGE)) * runs
    return cost


def sealing_cost(handler: Handler, tls: Tls, per_read: int = 1, per_write: int = 1) -> Cost:
    """Of TLS for one request and its reply, at either end, when so many share a read and a write."""
    replies = [(step, runs) for step, runs in expected_runs(handler.all_steps) if isinstance(step, Reply)]
    sent = sum(runs * (step.size.mean() + (step.header or 0)) for step, runs in replies)
    received = (handler.request.mean() if handler.request else 0) + (handler.request_header or 0)
    records = sum(
        (1 + _FURTHER_RECORD * (size * together // _LONGEST_RECORD)) / together
        for size, together in ((received, per_read), (sent, per_write))
    )
    copied = sent * (sent * per_write >= _COPIED_BY_REP)
    buffers = Cost(data_lines=_BUFFERS * min(sent, _LONGEST_RECORD) / LINE, copied=copied)
    return _OPENSSL + _RECORD * records + _CIPHER_BYTE[tls.cipher] * (sent + received) + buffers


def _tls_cost(use: Use) -> Cost:
    """A profile leaves the handshakes of the server's own clients out of its bodies, but not those of its calls."""
    cost, listeners = Cost(), use.service.listeners
    if use.handler and listeners and listeners[0].tls:
        load = use.spec.first_load(use.service)
        batch, each_alone = load.pipeline if load else 1, any(it.flush == "reply" for it in use.service.threads)
        cost += sealing_cost(use.handler, listeners[0].tls, batch, 1 if each_alone else batch)
    lifetimes = {pool.service: pool.reconnect_after for pool in use.service.upstreams}
    for step, runs in expected_runs(use.siblings):
        if isinstance(step, Outgoing) and (tls := use.spec.service(step.service).listeners[0].tls):
            handshakes = 1 / (lifetimes.get(step.service) or math.inf)
            cost += (sealing_cost(use.spec.handler(step.target), tls) + _HANDSHAKE * handshakes) * runs
    return cost


def runtime_share(use: Use) -> Cost:
    """The part of its handler's or trigger's runtime cost that one run of this `compute` bears."""
    if not use.per_visit:
        return Cost()
    steps = expected_runs(use.siblings)
    place = _wakeup_cost(use.service) if use.handler or use.place == "wakeup" else TRIGGER
    if use.handler:
        place = request_cost(use.handler, use.service) + place * _uncharged_wakeups(use.service)
    outgoing = sum(runs for step, runs in steps if isinstance(step, Outgoing))
    computes = sum(runs for step, runs in steps if isinstance(step, Compute))
    place += HANDOFF * sum(runs for step, runs in steps if isinstance(step, Handoff))
    place += LOCK * sum(runs for step, runs in steps if isinstance(step, Lock))
    calls = summed(((step.name, _call_cost(step)), runs) for step, runs in steps if isinstance(step, Syscall))
    place = sum((_repeated(cost, runs) for (_, cost), runs in calls.items()), place)
    place += _descending(use, list(steps))
    return (place + _tls_cost(use) + _repeated(CALL, outgoing)) * (1 / max(1.0, computes))


def standalone_share(use: Use) -> Cost:
    """The same in a standalone program, whose bodies make up for the sockets' code too."""
    computes = sum(runs for step, runs in expected_runs(use.siblings) if isinstance(step, Compute))
    return (DEALT if use.handler else PACED) * (bool(use.per_visit) / max(1.0, computes))


def _repeated(cost: Cost, runs: float) -> Cost:
    """The same step again runs the same code, on the same data."""
    footprint = Cost(**{name: value for name, value in vars(cost).items() if name.endswith(("_lines", "_pages"))})
    return cost * runs + footprint * -max(0.0, runs - 1)


def included(use: Use, share: Share = runtime_share) -> Cost:
    """What the body's own figures pay for."""
    return COMPUTE + (share(use) if use.body.includes_runtime else Cost())
