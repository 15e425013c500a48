from collections import defaultdict

import pytest

from dslc.frontend.loader import parse_spec
from dslc.lab.expect import as_observed
from dslc.profilers.valgrind.simulated import Simulated

SPEC = """svc 1
service db {
  listen main { protocol = resp }
  threads loop {
    serves = main
    on accept { compute work { instructions = 1000000 } }
  }
  handler get { match = "GET", compute work }
  observed { instructions = 12000, %s }
}
body work { instructions = 10000 }
"""


@pytest.mark.parametrize(
    ("recorded", "accepts", "expected"),
    [("accepts = 0.002", 0, 10_000), ("accepts = 0.002", 0.005, 15_000), ("wakeups = 1", 0.005, 12_000)],
)
def test_the_original_is_charged_for_as_many_new_connections_as_the_clone_had(recorded, accepts, expected):
    spec = parse_spec(SPEC % recorded).spec
    run = Simulated(defaultdict(float), requests=1000, wakeups=1, throughput=1000, accepts=accepts)
    assert as_observed(spec, spec.services[0], run).counts["instructions"] == pytest.approx(expected)
