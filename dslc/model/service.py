"""A service: one executable's sockets, threads, handlers and files."""

from __future__ import annotations

from dslc.model.distributions import Distribution
from dslc.model.fields import (
    SECOND,
    SHARE,
    US,
    Either,
    Flag,
    GiB,
    KiB,
    MiB,
    Name,
    Quantity,
    Reference,
    Text,
    Varying,
    argument,
    block,
    child,
    children,
    setting,
    step_list,
    words,
)
from dslc.model.heap import Heap
from dslc.model.measured import Observed
from dslc.model.protocols import PROTOCOLS, Protocol
from dslc.model.steps import MESSAGE_SIZE, TIMEOUT, Reply, Step
from dslc.model.syscalls import SOCKET_READS, SOCKET_WRITES
from dslc.model.tax import Tax
from dslc.model.tls import Tls

IO_MODELS = ("blocking", "polling", "select", "poll", "epoll")
_CONCURRENCY = Quantity("count", 1, 10**6)
_QUEUE = Quantity("count", 0, 10**6)

MOST_SYSCALL_DEPTH = 32


@block("listen")
class Listener:
    """A listening socket, and the options of its connections."""

    name: str = argument(Name(), "The listener's name.")
    port: int | None = setting(Quantity("count", 1, 65535), "Without it, `dslc run` picks one.", None)
    protocol: str = setting(words(*PROTOCOLS), "What its clients speak.")
    unix: float = setting(
        SHARE, "The share of its connections that come over a Unix socket, which it then has beside its port.", 0.0
    )
    backlog: int = setting(Quantity("count", 1, 2**20), "Connections that may wait to be accepted.", 1024)
    nodelay: bool = setting(Flag(), "`TCP_NODELAY`: send small replies at once.", True)
    keepalive: bool = setting(Flag(), "`SO_KEEPALIVE`.", False)
    reuseport: bool = setting(Flag(), "`SO_REUSEPORT`: each accepting thread has a socket of its own.", False)
    defer_accept: bool = setting(Flag(), "`TCP_DEFER_ACCEPT`: accept once data has come.", False)
    send_buffer: int | None = setting(Quantity("size", KiB, GiB), "`SO_SNDBUF`.", None)
    receive_buffer: int | None = setting(Quantity("size", KiB, GiB), "`SO_RCVBUF`.", None)
    close_after: int | None = setting(
        Quantity("count", 1, 10**9), "The server closes a connection after this many replies.", None
    )
    pings: float = setting(SHARE, "HTTP/2 and gRPC: the share of requests at which the server sends a ping.", 0.0)
    lone_pings: float = setting(SHARE, "The share of those pings that are written apart from any reply.", 0.0)
    tls: Tls | None = child(Tls, "Its encryption.")

    @property
    def speaks(self) -> Protocol:
        return PROTOCOLS[self.protocol]


@block("on")
class On:
    """Steps that a thread runs at an event: each return from its wait call, or a connection's start or end."""

    event: str = argument(words("wakeup", "accept", "close"), "The event.")
    steps: tuple[Step, ...] = step_list()


@block("every")
class Every:
    """Steps that each thread of the group runs on a timer."""

    period: int = argument(Quantity("time", 10 * US, 86400 * SECOND), "The time between runs.")
    steps: tuple[Step, ...] = step_list()


@block("threads")
class Threads:
    """A group of like threads or processes."""

    name: str = argument(Name(), "The group's name.")
    count: int | str = setting(
        Either(Quantity("count", 1, 4096), words("per_cpu", "per_connection", "per_request")),
        "How many there are. `per_cpu` follows the CPUs that the clone may use when it starts.",
        1,
    )
    multiple: int = setting(Quantity("count", 1, 256), "With `count = per_cpu`: how many for each CPU.", 1)
    kind: str = setting(words("thread", "process"), "Threads of one process, or forked workers.", "thread")
    cpus: str | None = setting(Text(), 'The CPUs that they may run on, as in `"0-3,8"`.', None)
    nice: int = setting(Quantity("count", -20, 19), "Their scheduling priority.", 0)
    serves: str | None = setting(
        Reference("listen"),
        "The listener whose connections they read. They also accept them, unless another group `accepts` it.",
        None,
    )
    accepts: str | None = setting(
        Reference("listen"),
        "The listener whose connections they accept and hand to the group that serves it.",
        None,
    )
    io: str = setting(words(*IO_MODELS), "How they wait for sockets.", "epoll")
    trigger: str = setting(words("level", "edge", "oneshot"), "How `epoll` reports a ready socket.", "level")
    timeout: int | None = setting(
        Quantity("time", 1000 * US, 86400 * SECOND), "The longest that one wait call lasts.", None
    )
    spin: int | None = setting(
        Quantity("time", US, SECOND), "How long they keep looking for work before they sleep.", None
    )
    read: str = setting(words(*SOCKET_READS), "The call that reads requests.", "read")
    read_size: int = setting(Quantity("size", 1, 64 * MiB), "The most that one call reads.", 16 * KiB)
    drain: bool = setting(Flag(), "They read a socket until it would block, even after a short read.", False)
    write: str = setting(words(*SOCKET_WRITES), "The call that sends replies.", "write")
    flush: str = setting(
        words("reply", "read", "turn"),
        "When replies are sent: each at once, those of one read together, or all at the end of the loop's turn.",
        "read",
    )
    wake: str | None = setting(
        words("condition", "eventfd", "pipe", "signal"),
        "How other threads and timers wake them; without it, `eventfd` in an event loop, else `condition`.",
        None,
    )
    schedule: str = setting(
        words("normal", "ease_contention"),
        "With `ease_contention`, a memory-heavy `compute` gives way to other work while others like it run.",
        "normal",
    )
    concurrency: int | None = setting(_CONCURRENCY, "The most requests that they run at once, together.", None)
    queue: int | None = setting(
        _QUEUE, "The most that wait for that, or else for one of the threads. Further ones are shed.", None
    )
    events: tuple[On, ...] = children(On, "Steps run at events.")
    timers: tuple[Every, ...] = children(Every, "Steps run on timers.")

    @property
    def is_fixed(self) -> bool:
        """Whether they start with the service, and last as long."""
        return isinstance(self.count, int) or self.count == "per_cpu"

    def size(self, cpus: int = 1) -> int:
        """How many there are on so many CPUs. Those that come and go count as one."""
        return self.count if isinstance(self.count, int) else self.multiple * cpus if self.is_fixed else 1

    @property
    def blocks(self) -> bool:
        """Without a descriptor to watch, threads block whatever their `io` says."""
        has_doorbell = self.wake in ("eventfd", "pipe") and self.is_fixed
        return self.io == "blocking" or not (self.serves or self.accepts or has_doorbell)


@block("handler")
class Handler:
    """One class of request."""

    name: str = argument(Name(), "The handler's name.")
    match: str | None = setting(
        Text(),
        "A command word; an HTTP method and the start of a path, where `*` is any segment; a gRPC or Thrift method; "
        "or an SQL verb, perhaps with a digest of the statement.",
        None,
    )
    traced_as: str | None = setting(Text(), "The name of its spans, where that is not its own.", None)
    request: Distribution | None = setting(
        MESSAGE_SIZE,
        "The payload of the requests that callers and `dslc load` send: an HTTP body, RESP arguments, a memcached "
        "value, a gRPC message, Thrift arguments, an SQL statement, or a whole `opaque` message.",
        None,
    )
    request_header: int | None = setting(
        Quantity("size", 0, MiB), "HTTP and gRPC: a request's bytes apart from its body. memcached: its key's.", None
    )
    request_elements: Distribution | None = setting(
        Varying(Quantity("count", 0, MiB)),
        "RESP: the arguments, which share the payload. memcached: the keys.",
        None,
    )
    columns: int | None = setting(
        Quantity("count", 0, 1664), "PostgreSQL: the columns of its rows; without it, 1 if a reply has a size.", None
    )
    null_columns: str | None = setting(Text(), 'PostgreSQL: those that are always null, as in `"2,5"`.', None)
    reply: Distribution | None = setting(MESSAGE_SIZE, "Short for a last step `reply { size = ... }`.", None)
    concurrency: int | None = setting(_CONCURRENCY, "The most of its requests that a replica runs at once.", None)
    queue: int | None = setting(_QUEUE, "The most that wait for that. Further ones are shed.", None)
    steps: tuple[Step, ...] = step_list()

    @property
    def all_steps(self) -> tuple[Step, ...]:
        """The steps, with the `reply` field as the last. A path that meets no reply sends an empty one."""
        return self.steps if self.reply is None else (*self.steps, Reply(size=self.reply))


@block("file")
class File:
    """A scratch file that the clone creates, fills and removes."""

    name: str = argument(Name(), "The file's name in the spec.")
    size: int | None = setting(
        Quantity("size", 0, 1024 * GiB),
        "Its size; without it, 1MiB. An `append` file starts empty, and again on reaching this (without it, 1GiB).",
        None,
    )
    append: bool = setting(Flag(), "Writes go to its end.", False)
    direct: bool = setting(Flag(), "`O_DIRECT`: reads and writes bypass the page cache.", False)
    sync: str = setting(words("none", "data", "all"), "`O_DSYNC` or `O_SYNC`.", "none")
    depth: int = setting(Quantity("count", 1, 32), "The path components that opening it walks.", 1)


@block("upstream")
class Upstream:
    """The pool of connections towards one service that this one calls."""

    service: str = argument(Reference("service"), "The callee.")
    connections: int | None = setting(
        Quantity("count", 1, 65536),
        "The most that each calling thread opens to each replica; without it, as many as the callee can use.",
        None,
    )
    reconnect_after: int | None = setting(
        Quantity("count", 1, 10**9), "The caller closes a connection after this many calls.", None
    )
    timeout: int | None = setting(
        TIMEOUT, "A call fails after this long; without it, 5s more than the callee's steps can take.", None
    )


@block("service")
class Service:
    """One executable."""

    name: str = argument(Name(), "The service's name.")
    resident: int | None = setting(
        Quantity("size", 0, 1024 * GiB), "Its resident memory: the summed Pss of its processes.", None
    )
    syscall_depth: int = setting(
        Quantity("count", 1, MOST_SYSCALL_DEPTH),
        "Calls that are open during a system call and return before the next one, on average. A CPU mispredicts "
        "those returns. The default is a C library's wrapper alone; Redis and nginx have 4.",
        1,
    )
    huge_pages: str = setting(
        words("none", "code", "data", "both"), "What of its bodies lies on transparent huge pages.", "none"
    )
    replicas: int = setting(Quantity("count", 1, 256), "Copies that run; callers spread their calls over them.", 1)
    external: bool = setting(
        Flag(), "It is a real service, which is not built or started. It needs only a listener and handlers.", False
    )
    traced_as: str | None = setting(Text(), "Its name in spans, where that is not its own.", None)
    inferred: bool = setting(
        Flag(), "Traces show it only in its callers' spans, so it emits none, and theirs name it.", False
    )
    listeners: tuple[Listener, ...] = children(Listener, "Its sockets.")
    files: tuple[File, ...] = children(File, "Its scratch files.")
    upstreams: tuple[Upstream, ...] = children(Upstream, "Its pools towards the services that it calls.")
    heap: Heap | None = child(Heap, "Its garbage collector.")
    threads: tuple[Threads, ...] = children(Threads, "Its thread groups.")
    handlers: tuple[Handler, ...] = children(Handler, "Its classes of request.")
    taxes: tuple[Tax, ...] = children(Tax, "The kinds of work within its bodies that can be offloaded.")
    observed: Observed | None = child(Observed, "What the original measured.")

    @property
    def cpus(self) -> int:
        """What analyses take `per_cpu` to mean: as many as the original had."""
        return self.observed.cpus if self.observed else 1

    @property
    def routines(self) -> list[tuple[Step, ...]]:
        """The steps of each handler, event and timer, and of a collection's stages."""
        events = [on.steps for group in self.threads for on in group.events]
        timers = [timer.steps for group in self.threads for timer in group.timers]
        stages = [stage.steps for stage in self.heap.stages] if self.heap else []
        return [*(handler.all_steps for handler in self.handlers), *events, *timers, *stages]
