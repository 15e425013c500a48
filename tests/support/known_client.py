"""The load of known_server.c: `known_client.py PORT ROUNDS [PAUSE]`.

In each round, each of four connections sends a request; one round in four writes, the others read.
"""

import socket
import sys
import time

port, rounds = map(int, sys.argv[1:3])
connections = [socket.create_connection(("127.0.0.1", port)) for _ in range(4)]
for number in range(rounds):
    request, reply_bytes = (b"r", 200) if number % 4 else (b"w", 8)
    speaking = [connections] if number % 3 else [[connection] for connection in connections]
    for together in speaking:
        for connection in together:
            connection.sendall(request + b"SECRET".ljust(15))
        for connection in together:
            assert len(connection.recv(reply_bytes, socket.MSG_WAITALL)) == reply_bytes
    time.sleep(float(sys.argv[3]) if sys.argv[3:] else 0)
