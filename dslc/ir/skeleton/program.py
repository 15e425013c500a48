"""The skeleton's IR.

A routine is a flat list of operations. All its state is its place and a few numbered slots in the request's
frame, so it can stop at a `Sleep`, `Await`, `Leave` or `Return` and go on later, in another thread if need be.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from dslc.ir.skeleton.draws import Draw
from dslc.model.protocols import Protocol
from dslc.model.service import File, Listener, Threads
from dslc.model.tls import Tls


@dataclass(frozen=True)
class Label:
    label: int


@dataclass(frozen=True)
class Jump:
    label: int


@dataclass(frozen=True)
class JumpUnlessChance:
    share: float
    label: int


@dataclass(frozen=True)
class JumpUnlessEqual:
    slot: int
    value: int
    label: int


@dataclass(frozen=True)
class JumpIfReplied:
    label: int


@dataclass(frozen=True)
class Set:
    slot: int
    value: Draw


@dataclass(frozen=True)
class CountDown:
    """Jumps if the slot is 0, and else lowers it."""

    slot: int
    label: int


@dataclass(frozen=True)
class Compute:
    symbol: str
    instructions: Draw


@dataclass(frozen=True)
class Phase:
    """A body whose behaviour is forecast, for `schedule = ease_contention`."""

    number: int
    far: bool  # it reaches beyond a core's own caches


@dataclass(frozen=True)
class JumpIfAdmitted:
    """Jumps if the phase may begin. It keeps its attempts in `ATTEMPT_SLOTS` slots, of which the first starts as 0."""

    phase: int
    slot: int
    label: int


ATTEMPT_SLOTS = 2


@dataclass(frozen=True)
class RunPhase:
    symbol: str
    instructions: Draw
    phase: int
    far: bool


@dataclass(frozen=True)
class Busy:
    time: Draw


@dataclass(frozen=True)
class Spin:
    """What stands for `Busy` where there is no clock."""

    trips: Draw


@dataclass(frozen=True)
class PageFaults:
    count: Draw


@dataclass(frozen=True)
class Allocate:
    """Waits out a pause, and runs the collector's routines if the heap is used up."""

    size: Draw


@dataclass(frozen=True)
class Block:
    time: Draw


@dataclass(frozen=True)
class Sleep:
    time: Draw


@dataclass(frozen=True)
class Call:
    """A system call. A call to a service is a `StartCall`."""

    name: str
    file: str | None
    size: Draw
    offset: int | str


@dataclass(frozen=True)
class Lock:
    """Takes one of the mutexes from `first` on, and notes which in the slot."""

    first: int
    stripes: int
    slot: int


@dataclass(frozen=True)
class Unlock:
    slot: int


ANY_NUMBER = 2**32 - 1
TICKET_SLOTS = 5


@dataclass(frozen=True)
class GateUse:
    """As the runtime's `gate_use`."""

    first: int
    stripes: int
    places: int
    wanted: int
    queue: int
    suspends: bool


@dataclass(frozen=True)
class EnterGate:
    """Waits for its places, with a ticket in TICKET_SLOTS slots. If the queue is full, it sets `shed` and jumps."""

    use: GateUse
    slot: int
    shed: int | None = None
    label: int | None = None


@dataclass(frozen=True)
class LeaveGate:
    slot: int


@dataclass(frozen=True)
class Leave:
    """Moves to a worker of another group, and notes the way back in the slot."""

    group: str
    slot: int


@dataclass(frozen=True)
class Return:
    slot: int


@dataclass(frozen=True)
class OpenJoin:
    """Starts to count, in JOIN_SLOTS slots, calls that are awaited together."""

    slot: int


JOIN_SLOTS = 2


@dataclass(frozen=True)
class CallSite:
    upstream: str
    request: RequestClass
    timeout: int
    tolerant: bool  # its failure is not the request's
    span: str
    peer: str | None  # for its span, if the callee will add none of its own
    retries: int | None = None
    backoff: Draw | None = None
    backoff_factor: float | None = None
    hedge: int | None = None
    failures: int | None = None  # the slot that counts them


@dataclass(frozen=True)
class StartCall:
    """Without a join, nothing waits for it."""

    site: CallSite
    join: int | None


@dataclass(frozen=True)
class Await:
    """Until at most so many of the join's calls are in flight."""

    join: int
    most: int = 0


@dataclass(frozen=True)
class JumpIfFailed:
    join: int
    label: int


@dataclass(frozen=True)
class MarkFailed:
    """For the request's span."""


@dataclass(frozen=True)
class CountError:
    """For `--stats`."""


@dataclass(frozen=True)
class CountReply:
    """Towards the listener's `close_after`."""


@dataclass(frozen=True)
class WriteReply:
    """Adds a reply to those that wait to be sent. With a file, its payload goes by `sendfile` at once."""

    protocol: str
    form: str
    size: Draw
    elements: Draw
    status: int = 200
    header: int = 0
    file: str | None = None
    file_pieces: int = 1
    # Its bytes are always the same, so they may be sent at once from a copy: if it is the `last` of its read,
    # or `always`.
    from_image: str | None = None
    start: bytes = b""  # the framing before its size
    json: bool = False
    structs: int = 0  # Thrift's, around the payload


@dataclass(frozen=True)
class MarkReplied:
    """The connection's next request need not wait for this one any longer."""


@dataclass(frozen=True)
class Send:
    """Sends the waiting replies; with `if_last`, only if no other request came in the same read."""

    call: str
    pieces: int = 1
    if_last: bool = False


Operation = (
    Label | Jump | JumpUnlessChance | JumpUnlessEqual | JumpIfReplied | Set | CountDown
    | Compute | JumpIfAdmitted | RunPhase | Busy | Spin | Block | Sleep | Call | Lock | Unlock | Leave | Return
    | OpenJoin | StartCall | Await | JumpIfFailed | MarkFailed | Allocate | EnterGate | LeaveGate | CountError
    | CountReply | WriteReply | MarkReplied | Send | PageFaults
)  # fmt: skip


@dataclass(frozen=True)
class Routine:
    name: str  # as a path in the spec
    operations: tuple[Operation, ...]
    slots: int
    span: str | None = None  # a handler's name in traces


@dataclass(frozen=True)
class Route:
    text: bytes
    handler: str


@dataclass(frozen=True)
class Group:
    """A `threads` block, with what the rest of the service implies for it."""

    threads: Threads
    listens: bool  # it accepts the connections that it serves
    precise: bool  # it has waits that milliseconds are too coarse for
    starts_traces: bool  # a request without a trace's context comes from outside the application
    routes: tuple[Route, ...]
    fallback: str | None
    shapes: dict[str, bytes]  # PostgreSQL: by handler, what follows its route's text
    handlers: dict[str, Routine]
    events: dict[str, Routine]
    timers: tuple[tuple[int, Routine], ...]

    @property
    def routines(self) -> list[Routine]:
        return [*self.handlers.values(), *self.events.values(), *(routine for _, routine in self.timers)]


@dataclass(frozen=True)
class ScratchFile:
    file: File
    path: str
    size: int
    written: bool
    blank: bool  # it holds only white space, as JSON replies are sent from it


@dataclass(frozen=True)
class RequestClass:
    """The requests that a client sends for one handler."""

    handler: str
    text: bytes
    header: int
    size: Draw
    elements: Draw
    tag: int  # under `opaque`
    answered: bool
    lead: tuple[bytes, ...] = ()  # RESP: fixed arguments before the drawn ones
    refusals: float = 0.0  # the share, at most, that gets an error by design
    key_at: int = 0  # as in the runtime's `request_template`


@dataclass(frozen=True)
class Upstream:
    name: str
    protocol: str
    tls: Tls | None
    local: bool  # a clone of this machine is called at its Unix socket
    port: int | None  # called only while a clone listens there
    given: str | None  # addresses that dslc or its user chose, in place of `port`
    connections: int  # from one thread to one replica
    most_calls: int  # on one connection; 0 for any number
    multiplexed: bool
    tag_bits: int


@dataclass(frozen=True)
class LoadPhase:
    duration: int
    first_rate: float
    last_rate: float
    burst_factor: float | None = None
    burst_gap: Draw | None = None
    burst_length: Draw | None = None


@dataclass(frozen=True)
class Traffic:
    """A `load` block, with the requests that it sends."""

    name: str
    protocol: str
    tls: Tls | None
    local: float  # the share of the connections that go to the Unix socket of a clone of this machine
    classes: tuple[RequestClass, ...]
    choice: Draw  # of an index into `classes`
    gap: Draw  # between arrivals; its mean is GAP_UNIT
    tag_bits: int
    phases: tuple[LoadPhase, ...]  # none in a closed loop
    connections: int
    pipeline: int
    reconnect_after: int
    think: Draw | None
    pause: Draw | None
    keys: Draw | None
    duration: int
    seed: int


GAP_UNIT = 2**24
COLLECTOR = "heap.collector"


@dataclass(frozen=True)
class Skeleton:
    name: str
    seed: int
    resident: int
    descent: int  # the calls within which it makes each system call
    isa_level: int
    listeners: tuple[Listener, ...]
    files: tuple[ScratchFile, ...]
    groups: tuple[Group, ...]
    mutexes: int
    gates: int | None
    heap: int | None  # its size; the group COLLECTOR then has the routines of a collection
    phases: int | None
    loads: tuple[Traffic, ...]
    upstreams: tuple[Upstream, ...]
    place: int  # among the spec's services
    traced_as: str
    inferred: bool
    warnings: tuple[str, ...]

    @cached_property
    def operations(self) -> list[Operation]:
        return [operation for group in self.groups for routine in group.routines for operation in routine.operations]

    @cached_property
    def timeouts(self) -> list[int]:
        return sorted({operation.site.timeout for operation in self.operations if isinstance(operation, StartCall)})

    def protocol_of(self, group: Group) -> Protocol | None:
        return next((each.speaks for each in self.listeners if each.name == group.threads.serves), None)
