"""Sends requests one after another over one connection. Usage: client.py REQUESTS PORT"""

import socket
import sys

with socket.create_connection(("127.0.0.1", int(sys.argv[2]))) as server:
    for _ in range(int(sys.argv[1])):
        server.sendall(b"GET /work HTTP/1.1\r\nHost: localhost\r\n\r\n")
        if not server.recv(256):
            sys.exit("the server closed the connection")
