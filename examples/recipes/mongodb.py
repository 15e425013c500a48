"""The set-up and the load of the `mongodb` recipe: `mongodb.py PORT fill`, then `mongodb.py PORT read`."""

import random
import sys
from concurrent.futures import ThreadPoolExecutor

from pymongo import MongoClient

DOCUMENTS, DOCUMENT_BYTES, BATCH = 150_000, 4000, 1000
CONNECTIONS, READS = 4, 2500


def fill(collection):
    """Goes on where an earlier run stopped, as the server is started several times on one folder."""
    for first in range(collection.estimated_document_count(), DOCUMENTS, BATCH):
        numbers = range(first, first + BATCH)
        collection.insert_many({"_id": number, "data": random.randbytes(DOCUMENT_BYTES)} for number in numbers)
    collection.database.client.admin.command("fsync")


def read(collection):
    def one_connection(_):
        for _ in range(READS):
            if collection.find_one({"_id": random.randrange(DOCUMENTS)}) is None:
                sys.exit("a document is missing; run `fill` first")

    with ThreadPoolExecutor(CONNECTIONS) as threads:
        list(threads.map(one_connection, range(CONNECTIONS)))


if __name__ == "__main__":
    port, action = sys.argv[1:]
    with MongoClient("127.0.0.1", int(port), directConnection=True, serverMonitoringMode="poll") as client:
        {"fill": fill, "read": read}[action](client.bench.documents)
