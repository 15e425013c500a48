"""Whole applications, each cloned by one command. The figures are printed, as times depend on the machine."""

import os
import shutil
import subprocess

import pytest

from dslc.analysis.call_rates import calls_made
from dslc.analysis.demand import service_demand
from dslc.frontend.loader import load_spec
from dslc.model.schema import walk
from dslc.model.steps import Lock
from tests.support.commands import ROOT, as_process
from tests.support.skeletons import needs


def cloned(name, folder):
    """The spec, and the calls that a request of each service makes to each other."""
    flags = ("--recipes", ROOT / f"examples/{name}.toml", "--recipe", name, "-o", folder / "app.svc", "--seconds", 0)
    result = as_process("clone", *flags, timeout=2400)
    print(f"\n{result.out}")
    assert "Latency against load" in (folder / "app.html").read_text(), result.err
    spec = load_spec(folder / "app.svc").spec
    assert all(service.observed and not service.external for service in spec.services)
    return spec, calls_made(spec)


def per_service(calls):
    return {target.partition(".")[0]: count for target, count in calls.items()}


@needs("nginx", "redis-server", "redis-benchmark", "wrk", "valgrind")
def test_nginx_an_application_and_redis(tmp_path):
    spec, calls = cloned("tiers", tmp_path)
    assert {service.name for service in spec.services} == {"web", "app", "cache"} and spec.loads[0].target == "web"
    for handler in spec.service("app").handlers:
        assert sum(calls[f"app.{handler.name}"].values()) == pytest.approx(2, rel=0.05)


@needs("go", "ab", "valgrind")
def test_hotrod(tmp_path, monkeypatch):
    if not shutil.which("hotrod"):
        subprocess.run(["sh", ROOT / "examples/recipes/build-hotrod.sh", tmp_path], check=True)
        monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    spec, calls = cloned("hotrod", tmp_path)
    (dispatch,) = spec.service("frontend").handlers
    expected = {"customer": 1, "driver": 1, "route": 10}
    assert per_service(calls[f"frontend.{dispatch.name}"]) == pytest.approx(expected, rel=0.1)
    # The driver's timers are its requests' own, so their work must not be left to a periodic one.
    driver = spec.service("driver")
    work = service_demand(spec, driver, throughput=driver.observed.throughput).instructions
    assert work == pytest.approx(driver.observed.instructions, rel=0.3)
    assert any(
        isinstance(it, Lock) and (it.wait, it.holders) == ("suspend", 1) for it in walk(spec.service("customer"))
    )
