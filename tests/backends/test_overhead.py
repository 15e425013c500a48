"""The runtime costs what the compiler subtracts for it."""

import pytest

from dslc.analysis.demand import uses
from dslc.compile import build_service
from dslc.frontend.loader import parse_spec
from dslc.ir.bodies import overhead
from dslc.lab.load import load_generator
from dslc.lab.run.callees import callees_running
from dslc.lab.simulate import Enough, simulate_clone
from dslc.progress import Progress
from tests.support.clones import needs

SERVICE = """svc 1
service s {{
  listen main {{ protocol = {protocol} }}
  file f {{ size = 4KiB }}
  threads loop {{ serves = main, {settings} on wakeup {{ compute plain {{ instructions = 0 }} }} }}
  threads pool {{ io = blocking, count = 2 }}
  handler get {{ {handler}, compute plain }}
}}
service t {{ listen main {{ protocol = resp }}, threads loop {{ serves = main }}, handler get {{ reply = 256B }} }}
body plain {{ instructions = {instructions}, includes_runtime = true, data = {{ 1KiB: 90%, 128KiB: 5%, 1MiB: 5% }} }}
load test {{ target = s, connections = 16 }}
"""
ENOUGH = Enough(warming=200, counted=2000)  # so many that opening the connections does not show
CASES = {
    "resp": ("resp", 'match = "GET", reply = 256B'),
    "elements": (
        "resp",
        'match = "Z", request = 40B, request_elements = 6, reply { size = uniform(49B, 50B), elements = 4 }',
    ),
    "shaped": (
        "resp",
        'match = "ZRANGEBYSCORE", request = 30B, request_elements = 6, reply { size = 50B, elements = 4 }',
    ),
    "calling": ("resp", 'match = "GET", reply = 256B, repeat 2 { call t.get }'),
    "pooled": ("resp", 'match = "GET", reply = 256B, handoff pool { syscall getpid }'),
    "locking": ("resp", 'match = "GET", reply = 256B, repeat 8 { lock one {} }'),
    "http": ("http", "request_header = 400B, reply = 1KiB, syscall pread64 { file = f }, syscall getpid"),
    "sendfile": ("http", "request_header = 100B, reply { size = 4KiB, via = sendfile, file = f }"),
    "http2": ("http2", "request_header = 40B, reply { size = 1KiB, header = 120B }"),
    "postgres": ("postgres", "request = 60B, columns = 2, reply { size = 90B, header = 60B, elements = 1 }"),
    "tls": ("resp, tls { cipher = aes_256_gcm }", 'match = "GET", reply = 2KiB'),
    "memcached": ("memcached", 'match = "get", request_header = 30B, reply = 1KiB'),
    **{name: (name, "reply = 256B") for name in ("memcached_binary", "framed", "thrift", "opaque", "grpc")},
}
SETTINGS = {
    "draining": "drain = true, write = writev,",
    "selecting": "io = select, flush = turn,",
    "oneshot": "trigger = oneshot,",
}
CASES |= dict.fromkeys(SETTINGS, CASES["resp"])


def simulated(case, instructions, folder, field=""):
    protocol, handler = CASES[case]
    text = SERVICE.format(
        protocol=protocol, handler=handler, instructions=instructions, settings=SETTINGS.get(case, "")
    )
    text = text.replace("service s {", f"service s {{ {field}")
    text = text.replace("connections = 16", "connections = 1") if case == "tls" else text  # or handshakes would show
    with (
        callees_running(parse_spec(text).spec, "s", Progress()) as spec,
        load_generator(spec, spec.loads[0]) as generator,
    ):
        build_service(spec, spec.services[0], folder / "clone")
        return spec, simulate_clone(folder / "clone", generator, warm=20, seconds=20, enough=ENOUGH).loaded


@needs("valgrind")
@pytest.mark.parametrize("case", CASES)
def test_requests_and_wakeups(case, tmp_path):
    spec, run = simulated(case, 0, tmp_path)
    every = uses(spec, spec.services[0], run.wakeups)
    stated = sum((overhead.included(use) * use.per_request for use in every), overhead.Cost())
    for name in ("instructions", "loads", "stores", "branches"):
        assert run.figures[name] == pytest.approx(getattr(stated, name), rel=0.2), name


@needs("valgrind")
def test_a_body_with_its_draws_is_as_long_as_it_says(tmp_path):
    _, run = simulated("resp", 3000, tmp_path)
    assert run.figures["instructions"] == pytest.approx(
        3000 + (overhead.WAKEUP + overhead.COMPUTE).instructions * run.wakeups, rel=0.02
    )


@needs("valgrind")
@pytest.mark.parametrize("case", ["resp", "http"])
def test_system_calls_are_made_as_deep_as_the_spec_says(case, tmp_path):
    spec, run = simulated(case, 3000, tmp_path, "syscall_depth = 6")
    calls = 2 + run.wakeups + 2 * (case == "http")
    assert run.figures["stale_returns"] / calls == pytest.approx(6, abs=0.5)
    waking = [overhead.included(use) for use in uses(spec, spec.services[0]) if use.place == "wakeup"]
    assert run.figures["instructions"] == pytest.approx(3000 + waking[0].instructions * run.wakeups, rel=0.02)
