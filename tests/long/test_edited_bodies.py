"""After random edits of a profiled spec, its clone misses as `dslc show` says, also in caches of odd sizes."""

import random
from dataclasses import replace

import pytest

from dslc.analysis.demand import service_demand
from dslc.frontend.loader import load_spec
from dslc.model.fields import KiB, MiB
from tests.support.bodies import gets_under_callgrind
from tests.support.clones import EXAMPLES, needs

pytestmark = needs("valgrind", "redis-benchmark")
RARE = 2e-4
CACHES = [(24 * KiB, 6), (32 * KiB, 8), (48 * KiB, 12), (96 * KiB, 12), (160 * KiB, 10), (640 * KiB, 10), (MiB, 8)]
MISSED = {
    1: "19% too few code misses and 12% too few data misses in 48 KiB",
    5: "26% too few data misses in 48 KiB",
}


@pytest.mark.parametrize(
    "seed",
    [pytest.param(n, marks=[pytest.mark.xfail(reason=MISSED[n])] if n in MISSED else []) for n in range(8)],
)
def test_random_edits(seed, tmp_path):
    draw = random.Random(seed)
    edits = [f"redis.{field}*={draw.choice([1, 1.5, 2, 3, 4])}" for field in ("code", "data")]
    edits.append(f"redis.instructions*={draw.choice([1, 1, 2])}")
    spec, (cache, ways) = load_spec(EXAMPLES / "redis.svc", edits).spec, draw.choice(CACHES)
    # Under Valgrind a timer's part would depend on the machine's speed.
    threads = tuple(replace(group, timers=()) for group in spec.services[0].threads)
    service = replace(spec.services[0], threads=threads)
    spec = replace(spec, services=(service,), loads=(replace(spec.loads[0], requests={"get": 1.0}),))
    seen, _ = gets_under_callgrind(spec, tmp_path, cache, ways=ways, requests=8000, pipeline=1, connections=8)
    asked = service_demand(spec, service, wakeups=service.observed.wakeups)
    figures = {
        "code": (seen["I1mr"], asked.code_misses(cache)),
        "data": (seen["D1mr"] + seen["D1mw"], asked.data_misses(cache)),
    }
    print(f"\n{edits} in {cache // KiB} KiB:", *(f"{name} {a:.1f} for {b:.1f}" for name, (a, b) in figures.items()))
    for made, shown in figures.values():
        assert made == pytest.approx(shown, rel=0.1, abs=0.1 * RARE * asked.instructions)
