"""A port's bytes are counted exactly, whatever else passes over loopback, and without root too."""

import os
import socket
import struct
import time

import pytest

from dslc.profilers.harness.loading import traffic_meter
from dslc.profilers.harness.tracing import packets
from dslc.profilers.harness.tracing.port_bytes import metering


@pytest.fixture
def unprivileged():
    user = os.geteuid()
    os.seteuid(user or 65534)
    yield
    os.seteuid(user)


def connected(listener):
    client = socket.socket()
    client.connect(listener.getsockname())
    return client, listener.accept()[0]


def exchange(client, server, asked, answered):
    client.sendall(bytes(asked))
    server.recv(asked, socket.MSG_WAITALL)
    server.sendall(bytes(answered))
    client.recv(answered, socket.MSG_WAITALL)


def visit(listener, asked, answered):
    client, server = connected(listener)
    with client, server:
        exchange(client, server, asked, answered)


@pytest.mark.usefixtures("unprivileged")
@pytest.mark.parametrize("connections", [3, 3000])  # the second overflows the buffer for announcements
def test_open_and_ended_connections_count_and_other_ports_do_not(connections):
    with socket.create_server(("127.0.0.1", 0)) as ours, socket.create_server(("127.0.0.1", 0)) as other:
        client, server = connected(ours)
        with client, server:
            exchange(client, server, 7000, 7000)
            with metering(ours.getsockname()[1]) as meter:
                exchange(client, server, 500, 900)
                for _ in range(connections):
                    visit(ours, 1000, 3000)
                    visit(other, 5000, 5000)
                traffic = meter.total()
    assert traffic.received == pytest.approx(500 + 1000 * connections, rel=0.002)
    assert traffic.sent == pytest.approx(900 + 3000 * connections, rel=0.002)


def test_a_connection_counts_that_was_reset_and_that_a_slow_server_has_not_closed():
    with socket.create_server(("127.0.0.1", 0)) as ours, metering(ours.getsockname()[1]) as meter:
        client, server = connected(ours)
        with server:
            exchange(client, server, 500, 900)
            time.sleep(1)
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            client.close()
            assert meter.total() == (500, 900)


def test_without_root_the_profiler_counts_only_its_servers_traffic(monkeypatch):
    monkeypatch.setattr(packets, "can_capture", lambda: False)
    with socket.create_server(("127.0.0.1", 0)) as ours, socket.create_server(("127.0.0.1", 0)) as other:
        client, server = connected(ours)
        with client, server, traffic_meter(ours.getsockname()[1]) as meter:
            exchange(client, server, 100, 200)
            visit(other, 5000, 5000)
            assert meter() == 300
