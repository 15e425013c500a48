"""Counting the bytes that a client and a server exchange, through a relay that needs no privilege."""

from __future__ import annotations

import asyncio
import bisect
import contextlib
import socket
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field

_CHUNK = 2**18


@dataclass
class Tally:
    port: int  # the relay's
    sent: int = 0  # by the client
    moved: int = 0  # both ways
    _marks: list[tuple[int, int]] = field(default_factory=list)  # both, before each thing that the client sent

    def moved_for(self, sent: int) -> int:
        """What had moved when the client had sent so much and was about to send more."""
        at = bisect.bisect_left(self._marks, (sent, 0))
        if at == len(self._marks):
            return self.moved
        return self._marks[at][1] - (self._marks[at][0] - sent)

    def add(self, size: int, *, by_client: bool) -> None:
        if by_client:
            self._marks.append((self.sent, self.moved))
            self.sent += size
        self.moved += size


@contextlib.contextmanager
def tallying(server_port: int) -> Iterator[Tally]:
    with socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN) as listener:
        tally, ended = Tally(listener.getsockname()[1]), threading.Event()
        relay = threading.Thread(target=asyncio.run, args=[_relay(listener, server_port, tally, ended)], daemon=True)
        relay.start()
        try:
            yield tally
        finally:
            ended.set()
            relay.join()


async def _relay(listener: socket.socket, server_port: int, tally: Tally, ended: threading.Event) -> None:
    async def pump(source: asyncio.StreamReader, sink: asyncio.StreamWriter, by_client: bool) -> None:
        with contextlib.suppress(OSError):
            while data := await source.read(_CHUNK):
                tally.add(len(data), by_client=by_client)
                sink.write(data)
                await sink.drain()
        with contextlib.suppress(OSError):
            sink.write_eof()

    async def link(from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        # asyncio would log a link that is cancelled at the end as an error.
        with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(to_client):
            to_client.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            from_server, to_server = await asyncio.open_connection("localhost", server_port)
            with contextlib.closing(to_server):
                await asyncio.gather(pump(from_client, to_server, True), pump(from_server, to_client, False))

    with contextlib.closing(await asyncio.start_server(link, sock=listener, backlog=socket.SOMAXCONN)):
        await asyncio.to_thread(ended.wait)
