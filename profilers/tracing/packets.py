"""Capturing the TCP segments of one port on the loopback device, which takes root.

The kernel keeps them in the socket's buffer until the run is over, so nothing wakes meanwhile.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import socket
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

_ALL_PROTOCOLS = 3
_SOL_PACKET, _STATISTICS, _IGNORE_OUTGOING = 263, 6, 23
_ATTACH_FILTER, _FORCE_BUFFER, _TIMESTAMP_NS = 26, 33, 35
_SYN = 2
_WHOLE = 2**18


class Segment(NamedTuple):
    client_port: int
    inbound: bool
    sequence: int
    opens: bool
    payload: bytes
    time: int


@dataclass
class Stream:
    """What passed over one connection."""

    inbound: bytearray = field(default_factory=bytearray)
    outbound: bytearray = field(default_factory=bytearray)


@functools.cache
def can_capture() -> bool:
    try:
        with capturing(1, 0):
            return True
    except OSError:
        return False


class Capture:
    """The segments of a port that open a connection or carry data."""

    def __init__(self, tap: socket.socket, port: int) -> None:
        self._tap = tap
        self._port = port
        self._seen: int = 0
        self._dropped: int = 0

    def count(self) -> int:
        """The segments so far, including those for which the buffer had no room."""
        seen, dropped = map(int, struct.unpack("II", self._tap.getsockopt(_SOL_PACKET, _STATISTICS, 8)))
        self._seen += seen
        self._dropped += dropped
        return self._seen

    def full(self) -> bool:
        self.count()
        return self._dropped > 0

    def streams(self) -> list[Stream]:
        """The connections that opened during the capture, in that order, each up to its first gap."""
        streams: list[Stream] = []
        directions: dict[tuple[int, bool], tuple[bytearray, int]] = {}
        by_port: dict[int, Stream] = {}
        for port, inbound, sequence, opens, payload, _ in self._segments():
            known = directions.get((port, inbound))
            if opens and (known is None or known[1] != sequence + 1):
                if inbound:
                    streams.append(Stream())
                    by_port[port] = streams[-1]
                if stream := by_port.get(port):
                    directions[port, inbound] = (stream.inbound if inbound else stream.outbound, sequence + 1)
            elif known and (offset := (sequence - known[1]) % 2**32) <= len(known[0]):
                known[0].extend(payload[len(known[0]) - offset :])
        return streams

    def turnarounds(self) -> list[int]:
        """Nanoseconds from each request's last segment to the first of its reply."""
        asked: dict[int, int] = {}
        times = []
        for segment in self._segments():
            if segment.opens:
                asked.pop(segment.client_port, None)
            elif segment.inbound:
                asked[segment.client_port] = segment.time
            elif segment.client_port in asked:
                times.append(segment.time - asked.pop(segment.client_port))
        return times

    def _segments(self) -> Iterator[Segment]:
        buffer = bytearray(_WHOLE)
        header = struct.Struct("!HHI4xBB")
        # Only those captured so far: traffic that goes on must not keep us reading.
        for _ in range(self.count() - self._dropped):
            size, notes, _, _ = self._tap.recvmsg_into([buffer], 64)
            start = (buffer[0] & 15) * 4 if buffer[0] >> 4 == 4 else 40
            source, destination, sequence, words, flags = header.unpack_from(buffer, start)
            seconds, nanoseconds = struct.unpack("qq", notes[0][2])
            inbound = destination == self._port
            payload = bytes(buffer[start + (words >> 4) * 4 : size])
            port = source if inbound else destination
            yield Segment(port, inbound, sequence, bool(flags & _SYN), payload, seconds * 10**9 + nanoseconds)


@contextlib.contextmanager
def capturing(port: int, room: int) -> Iterator[Capture]:
    """Keeps segments until they fill `room` bytes of kernel memory. With no room it only counts them."""
    with socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, 0) as tap:
        program = _filter(port)
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
        tap.setsockopt(socket.SOL_SOCKET, _ATTACH_FILTER, struct.pack("HP", len(program), ctypes.addressof(code)))
        tap.setsockopt(socket.SOL_SOCKET, _FORCE_BUFFER, room // 2)  # the kernel doubles it
        tap.setsockopt(socket.SOL_SOCKET, _TIMESTAMP_NS, int(room > 0))
        tap.setsockopt(_SOL_PACKET, _IGNORE_OUTGOING, 1)  # loopback shows each segment twice
        tap.bind(("lo", _ALL_PROTOCOLS))
        yield Capture(tap, port)


def _filter(port: int) -> list[tuple[int, int, int, int]]:
    """Classic BPF, as (operation, lines skipped if true, if false, operand). X holds the TCP header's offset."""
    return [
        (0x30, 0, 0, 0),  # A = the IP version and header length
        (0x35, 3, 0, 0x60),  # IPv6?
        (0xB1, 0, 0, 0),  # X = IPv4's header length
        (0x30, 0, 0, 9),  # A = its protocol
        (0x05, 0, 0, 2),
        (0x01, 0, 0, 40),  # X = IPv6's header length
        (0x30, 0, 0, 6),  # A = its protocol
        (0x15, 0, 14, socket.IPPROTO_TCP),
        (0x48, 0, 0, 0),  # A = the source port
        (0x15, 2, 0, port),
        (0x48, 0, 0, 2),  # A = the destination port
        (0x15, 0, 10, port),
        (0x50, 0, 0, 13),  # A = the flags
        (0x45, 7, 0, _SYN),
        (0x50, 0, 0, 12),  # X += the TCP header's length
        (0x54, 0, 0, 0xF0),
        (0x74, 0, 0, 2),
        (0x0C, 0, 0, 0),
        (0x07, 0, 0, 0),
        (0x80, 0, 0, 0),  # A = the packet's length
        (0x2D, 0, 1, 0),  # is there a payload?
        (0x06, 0, 0, _WHOLE),
        (0x06, 0, 0, 0),
    ]
