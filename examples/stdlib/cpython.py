"""A tiny HTTP server that gives CPython one kind of work for each request. Usage: cpython.py WORK PORT"""

import json
import random
import socket
import sys

draw = random.Random(1)
ORDERS = [
    [
        {"id": draw.randrange(10**6), "user": f"user{draw.randrange(50)}", "price": draw.randrange(10**4) / 100}
        | {"paid": draw.random() < 0.8, "tags": draw.sample(["new", "gift", "bulk", "late"], draw.randrange(3))}
        for _ in range(32)
    ]
    for _ in range(64)
]
DOCUMENTS = [json.dumps(orders) for orders in ORDERS]


def price_of(order):
    return order["price"] * (0.9 if "bulk" in order["tags"] else 1.0)


def interpreter():
    totals = {}
    for order in draw.choice(ORDERS):
        if order["paid"]:
            totals[order["user"]] = totals.get(order["user"], 0.0) + price_of(order)
    return [user.upper() for user, total in totals.items() if total > 50]


def parsing():
    return json.loads(draw.choice(DOCUMENTS))


def serve(work, port):
    with socket.create_server(("127.0.0.1", port)) as listener:
        while True:
            with listener.accept()[0] as client:
                while client.recv(256):
                    work()
                    client.send(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")


if __name__ == "__main__":
    serve({"interpreter": interpreter, "parsing": parsing}[sys.argv[1]], int(sys.argv[2]))
