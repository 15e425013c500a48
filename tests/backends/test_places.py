"""The runtime's hot code and data lie where the compiler expects it, in a trace that shares no code with dslc."""

import subprocess
from collections import Counter

import pytest

from dslc.compile import build_service
from dslc.frontend.loader import parse_spec
from dslc.ir.bodies import places
from dslc.ir.bodies.models import ZONE
from dslc.lab.run.start import running
from tests.support.clones import needs

SPEC = """svc 1
service s {
  listen main { protocol = resp }
  threads loop { serves = main, flush = turn }
  handler get { match = "GET", reply = 256B, compute work }
}
body work { instructions = 600, data = { 1KiB: 100% } }
"""
REQUESTS = 200


def traced(text, command, tmp_path):
    spec, log = parse_spec(text).spec, tmp_path / "log"
    build_service(spec, spec.services[0], tmp_path / "clone")
    with running(
        tmp_path / "clone", wrapper=["valgrind", "--tool=lackey", "--trace-mem=yes", f"--log-file={log}"]
    ) as it:
        before = log.stat().st_size
        load = ["redis-benchmark", "-q", "-c", "1", "-n", str(REQUESTS), "-p", str(it.port), *command.split()]
        subprocess.run(load, check=True, capture_output=True)
        return log.read_text()[before:].splitlines()[1:-1]


@needs("valgrind", "redis-benchmark")
@pytest.mark.parametrize("command", ["GET key", "ZRANGEBYSCORE key 0 9 LIMIT 0 4"])
def test_the_runtimes_code_keeps_off_the_upper_half_of_the_sets(command, tmp_path):
    rows = traced(SPEC.replace("GET", command.split()[0]), command, tmp_path)
    fetches = Counter(int(row[3:].partition(",")[0], 16) >> 6 for row in rows if row.startswith("I"))
    symbols = subprocess.check_output(["nm", tmp_path / "clone"], text=True).split()
    paths = int(symbols[symbols.index("dslc_paths") - 2], 16) >> 6
    generated = {int(symbols[at - 2], 16) >> 12 for at, name in enumerate(symbols) if name.startswith("body.")}
    hot = [line for line, count in fetches.items() if count > 0.9 * REQUESTS and line // ZONE not in generated]
    assert paths % ZONE == 0
    assert len(hot) > 25
    assert sum(line % ZONE >= ZONE // 2 for line in hot) <= 0.1 * len(hot)


@needs("valgrind", "redis-benchmark")
def test_a_request_touches_the_known_places_and_few_other_pages(tmp_path):
    rows = traced(SPEC, "GET key", tmp_path)
    touches = Counter(int(row[3:].partition(",")[0], 16) >> 6 for row in rows if row.startswith(" "))
    symbols = subprocess.check_output(["nm", tmp_path / "clone"], text=True).split()
    origin = (int(symbols[symbols.index("dslc_tables") - 2], 16) >> 6) - places.TABLES
    hot = [line for line, count in touches.items() if count > 0.9 * REQUESTS]
    found = {(line - origin) % places.PERIOD for line in hot}
    assert {places.WORKER_LINES[0], places.WORKER_LINES[-1], places.STACK_TOP[-1]} <= found
    # The stack, the worker, the connection, the own block's header and the shared ones.
    assert len({line // ZONE for line in hot}) <= 5 + len(places.SHARED_PAGES)
    assert {*places.SHARED_PAGES, places.PERIOD // ZONE - 1} <= {place // ZONE for place in found}
