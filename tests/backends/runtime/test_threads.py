"""Every way to wait, to multiply and to pass work on."""

import os
import signal
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest

from dslc.lab.load import run_load
from tests.support.clones import GET, bulk, connect, converse, eventually, needs, receive, service_spec, serving, traced

ACCEPTOR = "threads door { accepts = main, %s }"
HANDOFF = "handoff pool { lock a { stripes = 2, busy 1us }, reply { size = 3B } }"
SHAPES = {
    "edge": {"threads": "trigger = edge, read_size = 30B, count = 2", "listen": "reuseport = true"},
    "oneshot": {"threads": "trigger = oneshot, flush = turn", "handler": "sleep 100us, reply = 3B"},
    "poll": {
        "threads": "io = poll, count = 2, kind = process, drain = true",
        "handler": "reply { size = 3B }, sleep 100us",
    },
    "select": {"threads": "io = select, read = readv, write = sendmsg", "handler": "sleep 100us, reply = 3B"},
    "polling": {"threads": "io = polling, flush = reply"},
    "prefork": {"threads": "io = blocking, count = 8, kind = process, every 10ms { busy 1us }"},
    "thread each": {"threads": "io = blocking, count = per_connection", "handler": "sleep 100us, reply = 3B"},
    "process each": {"threads": "count = per_connection, kind = process, on close { sleep 1ms }"},
    "acceptor": {"threads": "count = 3, wake = pipe", "more": ACCEPTOR % "io = blocking, timeout = 10ms"},
    "acceptor to processes": {"threads": "count = 2, kind = process, wake = signal", "more": ACCEPTOR % "io = poll"},
    "acceptor to pool": {"threads": "io = blocking, count = 8", "more": ACCEPTOR % "kind = process"},
    "own acceptor": {"threads": "count = 2, accepts = main"},
    "pool": {"handler": HANDOFF, "more": "threads pool { count = 2, every 1ms { busy 1us } }"},
    "pool of processes": {"handler": HANDOFF, "more": "threads pool { count = 2, kind = process, wake = signal }"},
    "pool of loops": {"handler": HANDOFF, "more": "threads pool { count = 2, wake = eventfd, io = poll }"},
    "thread a request": {"handler": HANDOFF, "more": "threads pool { count = per_request }"},
    "process a request": {"handler": HANDOFF, "more": "threads pool { count = per_request, kind = process }"},
    "nested": {
        "threads": "count = per_connection, kind = process, io = blocking",
        "handler": "handoff pool { sleep 10us, handoff disk { choose { "
        + "case 50% { reply { size = 3B } }\n" * 2
        + "} } }",
        "more": "threads pool { count = 2 }, threads disk { wake = pipe, io = blocking }",
    },
}


@pytest.mark.parametrize("shape", SHAPES)
def test_it_serves_and_leaves_nothing(shape):
    spec = service_spec(**SHAPES[shape], load="connections = 4, pipeline = 3, reconnect_after = 20")
    with serving(spec) as clone:
        assert converse(clone.port, GET * 50) == bulk(3) * 50
        result = run_load(spec, spec.loads[0], clone.port, requests=300)
        assert (result.requests, result.errors, result.bytes_received) == (300, 0, 300 * len(bulk(3)))
        family = clone.tree.family()
        os.kill(clone.tree.pid, signal.SIGTERM)
        assert clone.tree.wait(20).status == 0
        eventually(lambda: not any(Path(f"/proc/{pid}/fd/0").exists() for pid in family))


def calls_for(requests, **shape):
    """The names of the calls that a clone makes for requests that come one at a time, after a first."""
    with traced(service_spec(**shape)) as (clone, calls), connect(clone.port) as client:
        for _ in range(requests + 2):
            client.sendall(GET)
            assert receive(client, len(bulk(3))) == bulk(3)
    reads = [index for index, (_, _, rest) in enumerate(calls) if "GET" in rest]
    return Counter(name for _, name, _ in calls[reads[1] : reads[-1]])


@needs("strace")
@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ({}, "epoll_wait read write"),
        ({"threads": "flush = turn, every 1000s { busy 1us }, timeout = 100s"}, "epoll_wait read write"),
        ({"threads": "trigger = edge, read = recvfrom, write = writev"}, "epoll_wait recvfrom writev"),
        ({"threads": "trigger = oneshot, read = recvmsg, write = sendto"}, "epoll_wait recvmsg sendto epoll_ctl"),
        (
            {"threads": "io = poll", "handler": "reply { size = 3B, via = sendmsg, writes = 2 }"},
            "poll read sendmsg sendmsg",
        ),
        ({"threads": "io = select"}, "select read write"),
    ],
)
def test_a_request_makes_only_the_stated_calls(shape, expected):
    assert calls_for(20, **shape) == Counter(expected.split() * 20)


@needs("strace")
@pytest.mark.parametrize(("flush", "writes"), [("reply", 8), ("read", 1), ("turn", 1)])
def test_flush_decides_how_many_writes_a_pipeline_takes(flush, writes):
    with traced(service_spec(threads=f"flush = {flush}")) as (clone, calls):
        assert converse(clone.port, GET * 8) == bulk(3) * 8
    assert sum(name == "write" for _, name, _ in calls) == writes


def test_a_reply_does_not_wait_for_the_steps_after_it():
    with serving(service_spec("reply { size = 3B }, block 1000s")) as clone, connect(clone.port) as client:
        client.sendall(GET)
        assert receive(client, len(bulk(3))) == bulk(3)


def test_sleep_suspends_only_its_request():
    with (
        serving(service_spec(more='handler slow { match = "SLOW", sleep 1000s }')) as clone,
        connect(clone.port) as slow,
    ):
        slow.sendall(b"SLOW\r\n" + GET)
        assert converse(clone.port, GET) == bulk(3)


def test_loops_that_share_a_listener_share_its_connections():
    with serving(service_spec(threads="count = 2, kind = process")) as clone, ExitStack() as stack:
        master, *workers = clone.tree.family()

        def idle():
            return all(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "S" for pid in workers)

        for _ in range(8):
            eventually(idle)
            client = stack.enter_context(connect(clone.port))
            client.sendall(GET)
            receive(client, 1)
        assert len({len(list(Path(f"/proc/{pid}/fd").iterdir())) for pid in workers}) == 1
        assert Path(f"/proc/{master}/syscall").read_text().startswith("130 ")  # rt_sigsuspend


def test_threads_have_their_cpus_and_priority():
    cpu = max(os.sched_getaffinity(0))
    with serving(service_spec(threads=f'cpus = "{cpu}", nice = 19', more='threads far { cpus = "4095" }')) as clone:
        converse(clone.port, GET)
        assert os.sched_getaffinity(clone.tree.pid) == {cpu}
        assert os.getpriority(os.PRIO_PROCESS, clone.tree.pid) == 19
        assert "`cpus` of threads `far`" in eventually(lambda: clone.warnings)[0]
