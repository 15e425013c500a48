"""Both back ends build every example, execute the mix of every example and standard body, and agree with each other.

Run with `-s` to see the figures.
"""

import pytest

from dslc.compile import build_service
from dslc.frontend.loader import load_spec
from dslc.lab.load import load_generator
from dslc.lab.run.start import running
from dslc.model.fields import KiB
from tests.support.backends import MIX_POINTS, mix_errors, serving_spec, simulated
from tests.support.bodies import extreme_body
from tests.support.clones import needs
from tests.support.commands import ROOT, as_process

EXAMPLES = sorted((ROOT / "examples").glob("*.svc"))
BODIES = {}
for path in [*sorted((ROOT / "stdlib").glob("*.svc")), *EXAMPLES]:
    for body in load_spec(path).spec.bodies:
        if body not in BODIES.values():
            BODIES[f"{path.stem}.{body.name}"] = body
# Their objects and varying branches take more arithmetic than the mix has. In points, with the direct back end.
CROWDED = {
    "bodies.btree_search": "alu +5.0",
    "bodies.copying": "move -2.2",
    "bodies.decompression": "mul +2.2",
    "bodies.sorting": "move -5.5",
    "tax.tax_data_movement": "load +10.9",
    "jvm.get_work_3": "move -2.7",
    "kv.lookup": "alu -4.7",
    "kv-what-if.lookup": "alu -4.8",
    "memcached.workers_wakeup": "alu +7.8",
    "postgres.sessions_wakeup": "jump +5.0",
    "redis.loop_timer": "move -5.5",
    "redis.loop_wakeup": "call +6.8",
}


@pytest.mark.parametrize("backend", MIX_POINTS)
@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_examples_build(path, backend, tmp_path):
    result = as_process("build", path, "--backend", backend, "-o", tmp_path / "out")
    assert result.status == 0, result.err


@needs("valgrind")
@pytest.mark.parametrize("backend", MIX_POINTS)
@pytest.mark.parametrize("name", BODIES)
def test_mix(name, backend, tmp_path):
    spec = serving_spec(BODIES[name])
    simulation = simulated(spec, backend, tmp_path, 0.5)
    errors = mix_errors(spec, simulation)
    worst = max(errors, key=lambda family: abs(errors[family]))
    print(f"\n{name} {backend}: {worst} {errors[worst]:+.1f}")
    if name in CROWDED and abs(errors[worst]) > MIX_POINTS[backend]:
        pytest.xfail(CROWDED[name])
    assert abs(errors[worst]) <= MIX_POINTS[backend]


def figures(simulation):
    loaded = simulation.loaded
    misses, core = loaded.curves(), loaded.core_curves()
    return {
        **{name: loaded.figures[name] for name in ("instructions", "loads", "stores", "branches")},
        **loaded.core_counts(),
        **{name: misses[name][32 * KiB] for name in ("code_misses", "data_misses")},
        "direction_misses": core["direction_misses"][0],
        **{name: core[name][128 * KiB] for name in ("code_page_misses", "data_page_misses")},
    }


@needs("valgrind")
@pytest.mark.parametrize("name", ["redis", "nginx", "kv"])
def test_the_back_ends_agree(name, tmp_path):
    """On the example's first body alone, since the share of timers and wakeups would differ from run to run."""
    spec = serving_spec(load_spec(ROOT / f"examples/{name}.svc").spec.bodies[0])
    theirs, ours = (figures(simulated(spec, backend, tmp_path, 1.5)) for backend in ("direct", "llvm"))
    print(f"\n{name}:", *(f"{key} {100 * (ours[key] / max(theirs[key], 1e-9) - 1):+.1f}%;" for key in theirs))
    for key, count in theirs.items():
        assert ours[key] == pytest.approx(count, rel=0.1 if "misses" in key else 0.05, abs=1), key


@pytest.mark.parametrize("seed", range(30))
def test_llvms_code_for_any_body_serves(seed, tmp_path):
    spec = serving_spec(extreme_body(seed))
    build_service(spec, spec.services[0], tmp_path / "clone", backend="llvm")
    with load_generator(spec, spec.loads[0]) as generator, running(tmp_path / "clone") as clone:
        result = generator.run(clone.port, duration=3 * 10**8)
    assert result.requests > 0
    assert result.errors == 0
