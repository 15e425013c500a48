"""The runtime costs what the compiler subtracts for it."""

import pytest

from dslc.backends.build import build_service
from dslc.ir.bodies import overhead
from dslc.lab.load import load_generator
from dslc.lab.simulate import simulate_clone
from dslc.model.loader import parse_spec
from tests.support.clones import needs

EMPTY = """svc 1
service s {
  listen main { protocol = resp }
  threads loop { serves = main, on wakeup { compute nothing } }
  handler get { match = "GET", reply = 256B, compute nothing }
}
body nothing { instructions = 0 }
load test { target = s, connections = 16 }
"""


@needs("valgrind")
def test_request_and_wakeup(tmp_path):
    spec = parse_spec(EMPTY).spec
    build_service(spec, spec.services[0], tmp_path / "clone")
    with load_generator(spec, spec.loads[0]) as generator:
        runs = simulate_clone(tmp_path / "clone", generator, warm=0.1, seconds=0.4, single_seconds=0.4)
    for run in (runs.loaded, runs.single):
        stated = overhead.REQUEST + overhead.WAKEUP * run.wakeups
        for name in ("instructions", "loads", "stores", "branches"):
            assert run.figures[name] == pytest.approx(getattr(stated, name), rel=0.2), name
