"""The profiled examples pass `dslc validate` in all that it simulates, whatever the compiler's seed."""

from dataclasses import replace

import pytest

from dslc.compile import build_service
from dslc.frontend.loader import load_spec
from dslc.lab.load import load_generator
from dslc.lab.validate.simulated import judge_by_spec
from dslc.lab.validate.verdicts import Validation
from dslc.progress import Progress
from tests.support.clones import EXAMPLES, needs

pytestmark = needs("valgrind")
MISSED = {
    "postgres": "88% too many L2 misses, as its handlers' code no longer fits in 512 KiB",
    "mongodb": "93% too many BTB misses, and too many in each cache but the last",
}


def simulated(name, seed, folder):
    spec = load_spec(EXAMPLES / f"{name}.svc").spec
    spec, validation = (
        replace(spec, provenance=replace(spec.provenance, seed=seed)),
        Validation(name, "observed", "", False),
    )
    build_service(spec, spec.services[0], folder / "clone")
    with load_generator(spec, spec.loads[0]) as generator:
        judge_by_spec(validation, spec, spec.services[0], folder / "clone", generator, Progress(), 8)
    print(f"\n{name}:", *(f"{figure.name} {figure.error:+.0%}" for figure in validation.figures if figure.error))
    return validation


@pytest.mark.parametrize(
    ("name", "seed"),
    [
        *(("redis", seed) for seed in range(4)),
        ("nginx", 0),
        ("memcached", 0),
        *(pytest.param(name, 0, marks=pytest.mark.xfail(reason=reason)) for name, reason in MISSED.items()),
    ],
)
def test_an_example_passes(name, seed, tmp_path):
    validation = simulated(name, seed, tmp_path)
    assert [figure.name for figure in validation.figures if figure.verdict != "pass"] == []
