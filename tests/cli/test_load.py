"""`dslc load` against `dslc run`."""

import json
import signal
import socket
import subprocess

import pytest

from tests.support.clones import EXAMPLES
from tests.support.commands import DSLC, in_process

KV = EXAMPLES / "kv.svc"


@pytest.fixture(scope="module")
def port():
    with subprocess.Popen([*DSLC, "run", KV, "--port", "0"], stdout=subprocess.PIPE, text=True) as run:
        try:
            name, _, number = run.stdout.readline().rpartition(":")
            assert name == "cache.main: resp on 127.0.0.1"
            yield int(number)
        finally:
            run.send_signal(signal.SIGTERM)
        assert run.wait(60) == 0
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", int(number)))


def test_it_reports_as_json(port, capfd):
    arguments = ["--host", "localhost", "--port", port, "--requests", 300, "--rate", "0", "--connections", 2]
    result = in_process(capfd, "load", KV, *arguments, "--json")
    figures = json.loads(result.out)
    assert (result.status, figures["requests"], figures["errors"]) == (0, 300, 0)
    assert 0 < figures["latency_ms"]["p50"] <= figures["latency_ms"]["p99"] <= figures["latency_ms"]["max"]


def test_errors_fail_the_command(port, capfd):
    result = in_process(capfd, "load", KV, "--port", port, "--duration", "50ms", "--set", 'cache.get.match="NOPE"')
    assert result.status == 1 and "error reply" in result.err and "latency" in result.out


def test_it_sweeps(port, capfd, tmp_path):
    arguments = ["--port", port, "--sweep", "--duration", "100ms", "--plot", tmp_path / "curve.svg", "--json"]
    figures = json.loads(in_process(capfd, "load", KV, *arguments).out)
    rates = [point["rate"] for point in figures["points"]]
    assert rates == sorted(rates) and figures["knee"] in rates
    assert "<svg" in (tmp_path / "curve.svg").read_text()


def test_run_names_a_port_in_use(port, capfd):
    result = in_process(capfd, "run", KV, "--port", port)
    assert result.status == 1 and "Address already in use" in result.err


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--duration", "1x"], 2, "not a unit"),
        (["--rate", "5ms"], 2, "expected a rate"),
        (["--sweep", "--rate", "5"], 2, "chooses the rates"),
        (["--plot", "a.svg"], 2, "add --sweep"),
        (["--name", "nothing"], 1, "It has: steady"),
    ],
)
def test_mistakes(arguments, status, message, capfd):
    result = in_process(capfd, "load", KV, *arguments)
    assert result.status == status and message in result.err
