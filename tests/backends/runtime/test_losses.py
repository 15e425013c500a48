"""No request is carried out twice, no queue grows without end, and a tier tells of all that it loses."""

import re
import socket
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import grpc
import pytest

from dslc.lab.load import run_load
from dslc.model.fields import KiB, MiB
from dslc.model.protocols import PROTOCOLS
from tests.support.clones import connect, eventually
from tests.support.tiers import front, get, tier, tiers

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
SENDS = "repeat 4 { send b.get { request = 8MiB } }"


def told(clone):
    """Stops it, and returns its totals by callee and cause. What it shed of its own work is under None."""
    clone.tree.stop()
    lines = re.findall(r"warning: (?:failed calls to `(\w+)`|overloaded) so far: (.*)", clone.tree.output())
    return {name or None: {cause: int(n) for n, cause in re.findall(r"(\d+) ([^,]+)", text)} for name, text in lines}


def peak_memory(clone):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{clone.tree.pid}/status").read_text())[1]) * KiB


def reset(peer):
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    peer.close()


@contextmanager
def listening(serve):
    """A port at which each connection gets a thread that runs `serve`."""

    def attend(peer):
        with peer, suppress(OSError):
            serve(peer)

    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=attend, args=[listener.accept()[0]], daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        try:
            yield listener.getsockname()[1]
        finally:
            listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_request_that_the_server_has_read_is_never_sent_again(protocol):
    """A relay before the callee takes each request that is large, and then breaks the connection."""
    taken, endings = [], [socket.socket.close, reset]

    def relay(peer):
        def answer():
            with suppress(OSError):
                while data := callee.recv(9999):
                    peer.sendall(data)

        with connect(port) as callee:
            threading.Thread(target=answer, daemon=True).start()
            while data := peer.recv(9999):
                if len(data) > 1000 or (served.is_set() and protocol != "grpc"):
                    taken.append(data)
                    served.clear()
                    return endings[len(taken) % 2](peer)
                callee.sendall(data)

    served = threading.Event()
    large = front(large="call b.get { request = 2000B }")
    callers = [
        tier(io, "call b.get", protocol="http", threads=f"io = {io}", more=large) for io in ("epoll", "blocking")
    ]
    with tiers(*callers, tier("b", protocol=protocol)) as app, listening(relay) as relay_port:
        port = app.start("b").port
        for name in ("epoll", "blocking"):
            taken.clear()
            caller = app.start(name, b=relay_port)
            for _ in endings:
                # HTTP/2 acknowledges the callee's settings after the first reply. The second request follows that.
                assert [get(caller.port), get(caller.port)] == [200, 200]
                served.set()
                assert get(caller.port, "/large") == 500
            assert (len(taken), told(caller)) == (2, {"b": {"lost the connection": 2}})


@pytest.mark.parametrize("ending", [socket.socket.close, reset])
def test_the_load_generator_sends_nothing_twice(ending):
    seen = []

    def answer_one_of_two(peer):
        for first in (True, False):
            if request := peer.recv(999):
                seen.append(request)
            peer.sendall(OK * first)
        ending(peer)

    with tiers(tier("s", protocol="http"), "load test { target = s }") as app, listening(answer_one_of_two) as port:
        result = run_load(app.spec, app.spec.loads[0], port, requests=10)
    assert (len(seen), result.requests, result.error_kinds["dropped"]) == (10, 5, 5)


@pytest.mark.parametrize("ending", [socket.socket.close, reset])
def test_a_connection_that_was_closed_while_idle_costs_nothing(ending):
    """Neither sender looks at its connection between the close and its next request."""
    seen = []

    def close_once_idle(peer):
        if request := peer.recv(999):
            seen.append(request)
            peer.sendall(OK)
            time.sleep(0.01)
            ending(peer)

    a = tier("a", "call b.get, block 200ms, call b.get", protocol="http")
    load = "load test { target = b, think = 200ms }"
    with tiers(a, tier("b", protocol="http"), load) as app, listening(close_once_idle) as port:
        caller = app.start("a", b=port)
        assert (get(caller.port), len(seen), told(caller)) == (200, 2, {})
        result = run_load(app.spec, app.spec.loads[0], port, requests=2)
        assert (result.requests, result.errors, len(seen)) == (2, 0, 4)


def test_a_server_that_reads_on_after_closing_its_side_gets_no_call_twice():
    seen = []

    def answer_one_and_read_on(peer):
        seen.append(peer.recv(999))
        peer.sendall(OK)
        time.sleep(0.01)
        peer.shutdown(socket.SHUT_WR)
        seen.append(peer.recv(999))
        done.wait()

    done, a = threading.Event(), tier("a", "call b.get, block 200ms, call b.get", protocol="http")
    with tiers(a, tier("b", protocol="http")) as app, listening(answer_one_and_read_on) as port:
        status = get(app.start("a", b=port).port)
        eventually(lambda: len(seen) >= 2)
        done.set()
    assert (status, len(seen)) == (500, 2)


def test_calls_that_a_grpc_server_declines_as_it_goes_away_are_sent_on_a_new_connection():
    seen = []
    methods = {"get": grpc.unary_unary_rpc_method_handler(lambda request, _: seen.append(request) or b"")}
    handlers = [grpc.method_handlers_generic_handler("b", methods)]
    server = grpc.server(ThreadPoolExecutor(2), handlers, options=[("grpc.max_connection_idle_ms", 100)])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    a = tier("a", "call b.get, block 400ms, call b.get", protocol="http")
    try:
        with tiers(a, tier("b", protocol="grpc"), "load test { target = b, think = 400ms }") as app:
            caller = app.start("a", b=port)
            assert (get(caller.port), len(seen), told(caller)) == (200, 2, {})
            result = run_load(app.spec, app.spec.loads[0], port, requests=2)
            assert (result.requests, result.errors, len(seen)) == (2, 0, 4)
    finally:
        server.stop(0).wait()


@pytest.mark.parametrize("threads", ["", "io = blocking", "count = 2, kind = process"])
def test_a_tier_tells_of_failed_calls_that_its_clients_never_see(threads):
    calls = "call b.get { on_error = continue }, call b.slow { timeout = 5ms, on_error = continue }"
    a = tier("a", f"{calls}, call c.get {{ on_error = continue }}", protocol="http", threads=threads)
    with tiers(a, tier("b", "fail", more="handler slow { sleep 100s }"), tier("c")) as app, socket.socket() as absent:
        absent.bind(("127.0.0.1", 0))
        caller = app.start("a", b=app.start("b").port, c=absent.getsockname()[1])
        assert [get(caller.port) for _ in range(7)] == [200] * 7
        assert "a: failed calls to `b` so far: 1 got an error reply" in caller.warnings
        assert told(caller) == {"b": {"timed out": 7, "got an error reply": 7}, "c": {"could not connect": 7}}


@pytest.mark.parametrize(
    ("io", "protocol", "size"),
    [
        ("epoll", "framed", "16KiB"),
        ("epoll", "grpc", "16KiB"),
        ("epoll", "http", "8MiB"),
        ("blocking", "framed", "16KiB"),
    ],
)
def test_sends_to_a_slow_callee_hold_little_and_leave_room_for_other_calls(io, protocol, size):
    flood = f"repeat 70000 {{ send slow.get {{ request = {size} }} }}, call well.get"
    a = tier("a", flood, protocol="http", threads=f"io = {io}", more="upstream slow { timeout = 100s }")
    with tiers(a, tier("slow", "block 100s", protocol=protocol), tier("well")) as app:
        caller = app.start("a", slow=app.start("slow").port, well=app.start("well").port)
        assert get(caller.port) == 200
        assert peak_memory(caller) < 64 * MiB
        assert 30000 < told(caller)["slow"]["shed as too many were waiting"] <= 70000 - 2**15


@pytest.mark.parametrize("protocol", ["framed", "grpc", "http"])
def test_a_burst_of_sends_reaches_a_healthy_callee_whole(protocol):
    a = tier(
        "a", "repeat 300 { send b.get { request = 256KiB } }", protocol="http", more="upstream b { timeout = 60s }"
    )
    with tiers(a, tier("b", protocol=protocol)) as app:
        caller = app.start("a", b=app.start("b", traced=True).port)
        assert get(caller.port) == 200
        eventually(lambda: len(app.spans()) == 300)
        assert peak_memory(caller) < 32 * MiB and not told(caller)


@pytest.mark.parametrize(
    ("threads", "steps", "protocol", "callee"),
    [
        ("io = blocking", SENDS, "framed", ""),
        ("io = blocking", SENDS, "grpc", "io = blocking, count = 1"),
        ("io = blocking, count = per_connection, kind = process", SENDS, "grpc", ""),
        ("", f"handoff pool {{ {SENDS} }}", "http", "io = blocking, count = 1"),
    ],
)
def test_a_blocking_thread_finishes_its_sends_though_it_never_calls_again(threads, steps, protocol, callee):
    more = "threads pool {}, upstream b { timeout = 60s }"
    a = tier("a", steps, protocol="http", threads=threads, more=more)
    with tiers(a, tier("b", protocol=protocol, threads=callee)) as app:
        frozen = app.start("b", traced=True)
        caller = app.start("a", b=frozen.port)
        frozen.tree.pause(True)
        assert get(caller.port) == 200
        frozen.tree.pause(False)
        eventually(lambda: len(app.spans()) == 4)
        assert not told(caller)


def test_a_trigger_that_starts_faster_than_it_ends_is_skipped():
    with tiers(tier("a", protocol="http", threads="io = polling, on wakeup { sleep 1000s }")) as app:
        clone = app.start("a")
        eventually(lambda: clone.warnings)
        assert get(clone.port) == 200 and peak_memory(clone) < 32 * MiB
        assert told(clone)[None]["runs of triggers skipped as too many had not ended"] > 0


def test_many_clients_that_send_faster_than_their_requests_end_are_made_to_wait():
    with tiers(tier("a", "reply { size = 0B }, sleep 1000s", protocol="resp")) as app:
        clone = app.start("a")
        clients = [connect(clone.port) for _ in range(40)]
        for client in clients:
            client.sendall(b"GET\r\n" * 10000)
        assert all(client.recv(1) for client in clients)
        with connect(clone.port) as latecomer:
            latecomer.sendall(b"GET\r\n")
            assert latecomer.recv(1)
        assert peak_memory(clone) < 32 * MiB
        for client in clients:
            client.close()
