"""What the runtime itself executes for a request and for a wakeup, under callgrind."""

import re
import subprocess

import pytest

from dslc.lab.load import run_load
from tests.support.clones import needs, service_spec, serving

REQUESTS = 4000
CLIENTS = {
    "resp": ("resp", "redis-benchmark -q -p {port} -t get -r 100000 -n {requests} -c {connections}"),
    "http, ab": ("http", "ab -q -k -n {requests} -c {connections} http://127.0.0.1:{port}/page"),
    **{protocol: (protocol, None) for protocol in ("http", "memcached", "memcached_binary", "framed", "opaque")},
}
EVENTS = {"instructions": ["Ir"], "loads": ["Dr"], "stores": ["Dw"], "branches": ["Bc", "Bi"], "missed": ["Bcm", "Bim"]}


def counts(spec, client, connections, requests, folder):
    output = folder / f"{connections}-{requests}"
    options = ["--cache-sim=yes", "--branch-sim=yes", "--collect-systime=yes", f"--callgrind-out-file={output}"]
    with serving(spec, wrapper=["valgrind", "--tool=callgrind", *options]) as clone:
        if client:
            command = client.format(port=clone.port, requests=requests, connections=connections)
            subprocess.run(command.split(), check=True, capture_output=True)
        else:
            assert not run_load(spec, spec.loads[0], clone.port, requests=requests, connections=connections).errors
    rows = dict(re.findall(r"^(events|totals): (.*)$", output.read_text(), re.M))
    return dict(zip(rows["events"].split(), map(int, rows["totals"].split()), strict=False))


def per_request(spec, client, connections, folder):
    """The difference of two runs, which leaves out starting and stopping."""
    short, long = (counts(spec, client, connections, requests, folder) for requests in (100, 100 + REQUESTS))
    figures = {name: sum(long[each] - short[each] for each in events) / REQUESTS for name, events in EVENTS.items()}
    return figures, (long["sysCount"] - short["sysCount"]) / REQUESTS - 2


@needs("valgrind", "ab", "redis-benchmark")
@pytest.mark.parametrize("name", CLIENTS)
def test_an_empty_request_and_a_wakeup_are_cheap(name, tmp_path):
    protocol, client = CLIENTS[name]
    reply = "reply { size = 256B, header = 240B }" if protocol == "http" else "reply = 256B"
    spec = service_spec(reply, protocol=protocol)
    (alone, many_wakeups), (batched, few_wakeups) = (per_request(spec, client, each, tmp_path) for each in (1, 32))
    wakeup = {figure: (alone[figure] - batched[figure]) / (many_wakeups - few_wakeups) for figure in EVENTS}
    request = {figure: alone[figure] - many_wakeups * wakeup[figure] for figure in EVENTS}
    for title, figures in (("request", request), ("wakeup", wakeup)):
        print(f"\n{name:17}{title:8}", *(f"{figure} {value:.0f}" for figure, value in figures.items()), end="")
    assert request["instructions"] <= 400
    assert wakeup["instructions"] <= 100
