"""Measured misses become rows that give them back."""

import pytest

from dslc.analysis.demand import body_demand, misses
from dslc.frontend.loader import parse_spec
from dslc.model.fields import KiB, MiB
from dslc.profilers.body.describe import _beside_connections, _working_sets
from dslc.profilers.valgrind.records import DATA_CACHES

CURVES = {  # by KiB of cache, until none is left
    "a cliff just past 32 KiB": {16: 188, 32: 22, 48: 0},
    "a long slope": {16: 796, 32: 661, 48: 368, 64: 122, 96: 2, 128: 0},
    "even rows": {16: 300, 32: 200, 48: 150, 64: 100, 96: 50, 128: 0},
}


@pytest.mark.parametrize("name", CURVES)
def test_caches_between_the_powers_of_two(name):
    given = {size * KiB: count for size, count in CURVES[name].items()}
    measured = {size: given.get(size, 1000 * (size < 16 * KiB)) for size in DATA_CACHES}
    rows = {size: 5000 * share for size, share in _working_sets(measured, 5000, MiB, 15_000).items()}
    assert {size: misses(rows, size) for size in given} == pytest.approx(given, rel=0.02, abs=2)
    assert (48 * KiB in rows) == (name != "even rows")


def test_data_makes_the_misses_that_the_connections_leave_at_the_edge_of_a_cache():
    """The figures are lighttpd's, whose eight connections just overfill 32 KiB."""
    text = "instructions = 8000, mix = { load: 37.5%, alu: 62.5% }, per_connection = 1.5%, data = { 1KiB: 100% }"
    body = parse_spec(f"svc 1\nbody b {{ {text} }}").spec.bodies[0]
    given = {1: 410, 2: 260, 4: 175, 8: 104, 16: 46, 32: 16.8, 48: 0.54}
    measured = {size: given.get(size // KiB, 0.0) for size in DATA_CACHES}
    found = body_demand(_beside_connections(body, measured, 3000, MiB, clients=8), 8)
    assert found.data_misses(32 * KiB) == pytest.approx(16.8, rel=0.05)
