"""Counting the bytes that pass a server's port, from the kernel's own counters for each TCP socket.

It needs no privilege, costs the server nothing, and sees no other port's traffic. The kernel lists the open
sockets when asked, and announces each one that ends (`man 7 sock_diag`; `ss -i` and `ss -E` show the same).
"""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import socket
import struct
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

from dslc.errors import DslcError

_SOCK_DIAG, _BY_FAMILY, _DUMP, _ERROR, _DONE = 4, 20, 0x301, 2, 3
_ENDED_TCP_GROUPS = 0b101  # IPv4 and IPv6
_SOL_NETLINK, _NO_ENOBUFS = 270, 5
_ATTACH_FILTER, _FORCE_BUFFER, _MEMORY_INFO = 26, 33, 55
_CONNECTED = 0xFFF & ~(1 << 6 | 1 << 10)  # every state but TIME_WAIT and LISTEN
_TCP_INFO = 2
_PORT_AT, _COOKIE_AT, _ATTRIBUTES_AT = 20, 60, 88  # in a message
_COUNTERS = struct.Struct("=128xQ64xQQ")  # of `tcp_info`: bytes received, sent, and sent again
_ROOM = 2**26
_DRAIN_SECONDS, _DRAINS_A_LISTING = 0.02, 5
_ANNOUNCING_SECONDS = 0.03  # a kernel thread does it, just after the socket has left the list


class Traffic(NamedTuple):
    """As the server sees it. The end of a client's stream counts as one byte."""

    received: int
    sent: int

    @property
    def moved(self) -> int:
        return self.received + self.sent


class PortMeter:
    def __init__(self, port: int, endings: socket.socket) -> None:
        self._port, self._endings = port, endings
        self._lock = threading.Lock()
        self._sockets: dict[bytes, Traffic] = {}  # by cookie
        self._unannounced = Traffic(0, 0)
        self._dropped = 0
        self._before = Traffic(0, 0)
        self._before = self.so_far()

    def so_far(self) -> Traffic:
        """Since the meter started. It may lack a connection that is just ending."""
        with self._lock:
            for family in (socket.AF_INET, socket.AF_INET6):
                self._sockets.update(_open_sockets(family, self._port))
        self.drain()
        with self._lock:
            received, sent = map(sum, zip(self._unannounced, *self._sockets.values(), strict=True))
        return Traffic(received - self._before.received, sent - self._before.sent)

    def total(self) -> Traffic:
        """After a load has ended."""
        self.so_far()
        time.sleep(_ANNOUNCING_SECONDS)
        return self.so_far()

    def drain(self) -> None:
        """Without root the buffer is small. Connections that overflow it are taken to be like those that fitted."""
        with self._lock:
            ended: dict[bytes, Traffic] = {}
            with contextlib.suppress(BlockingIOError):
                while True:
                    ended.update(_counters(self._endings.recv(4096), self._port))
            if not ended:
                return
            self._sockets.update(ended)
            (dropped,) = struct.unpack("32xI", self._endings.getsockopt(socket.SOL_SOCKET, _MEMORY_INFO, 36))
            share, self._dropped = (dropped - self._dropped) / len(ended), dropped
            received, sent = (round(share * sum(column)) for column in zip(*ended.values(), strict=True))
            self._unannounced = Traffic(self._unannounced.received + received, self._unannounced.sent + sent)


@contextlib.contextmanager
def metering(port: int) -> Iterator[PortMeter]:
    with contextlib.ExitStack() as stack:
        try:
            meter = PortMeter(port, stack.enter_context(_endings(port)))
        except OSError as error:
            raise DslcError(
                f"the kernel does not tell the traffic of port {port}: {error.strerror}",
                "It takes Linux 4.19 or later with the module `tcp_diag`.",
            ) from None
        stopped = threading.Event()

        def keep_draining() -> None:
            for turn in itertools.count(1):
                if stopped.wait(_DRAIN_SECONDS):
                    return
                # A socket that its client has reset is neither listed nor announced until the server closes it.
                (meter.drain if turn % _DRAINS_A_LISTING else meter.so_far)()

        drainer = threading.Thread(target=keep_draining, daemon=True)
        drainer.start()
        stack.callback(drainer.join)
        stack.callback(stopped.set)
        yield meter


@contextlib.contextmanager
def _endings(port: int) -> Iterator[socket.socket]:
    # Classic BPF: load the local port, and keep the message only if it is ours.
    lines = [(0x28, 0, 0, _PORT_AT), (0x15, 0, 1, port), (0x06, 0, 0, 2**16), (0x06, 0, 0, 0)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in lines))
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK, _SOCK_DIAG) as endings:
        endings.setsockopt(socket.SOL_SOCKET, _ATTACH_FILTER, struct.pack("HP", len(lines), ctypes.addressof(code)))
        endings.setsockopt(_SOL_NETLINK, _NO_ENOBUFS, 1)
        endings.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _ROOM)
        with contextlib.suppress(PermissionError):
            endings.setsockopt(socket.SOL_SOCKET, _FORCE_BUFFER, _ROOM)
        endings.bind((0, _ENDED_TCP_GROUPS))
        yield endings


def _open_sockets(family: int, port: int) -> Iterator[tuple[bytes, Traffic]]:
    request = struct.pack("=BBBxI", family, socket.IPPROTO_TCP, 1 << _TCP_INFO - 1, _CONNECTED)
    request += struct.pack("!H46x", port)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _SOCK_DIAG) as kernel:
        kernel.send(struct.pack("=IHH8x", 16 + len(request), _BY_FAMILY, _DUMP) + request)
        while True:
            for message in _messages(kernel.recv(2**16)):
                kind, status = struct.unpack_from("=4xH10xi", message)
                if kind in (_ERROR, _DONE):
                    if status and family == socket.AF_INET:  # a kernel may lack IPv6
                        raise OSError(-status, "it cannot list sockets")
                    return
                yield from _counters(message, port)


def _messages(data: bytes) -> Iterator[bytes]:
    at = 0
    while at < len(data):
        (length,) = struct.unpack_from("=I", data, at)
        yield data[at : at + length]
        at += length + 3 & ~3


def _counters(message: bytes, port: int) -> Iterator[tuple[bytes, Traffic]]:
    """The socket's cookie and its traffic, if it is at this port."""
    at = _ATTRIBUTES_AT
    while at < len(message) and struct.unpack_from("!H", message, _PORT_AT) == (port,):
        length, kind = struct.unpack_from("=HH", message, at)
        if kind == _TCP_INFO and length >= 4 + _COUNTERS.size:
            received, sent, again = _COUNTERS.unpack_from(message, at + 4)
            yield message[_COOKIE_AT : _COOKIE_AT + 8], Traffic(received, sent - again)
        at += length + 3 & ~3
