"""What the runtime executes on top of written bodies, so that it is not held against their clone.

It depends on the protocol, the sizes and the steps, so it is measured: on the same service with empty bodies.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from dslc.analysis.core_figures import CORE_COUNTS, CORE_POINTS
from dslc.analysis.demand import uses
from dslc.compile import build_service
from dslc.host.scratch import scratch_folder
from dslc.ir.bodies import overhead
from dslc.lab.expect import as_shown
from dslc.lab.load import LoadGenerator
from dslc.lab.simulate import simulate_service
from dslc.model.rewriting import rewrite
from dslc.model.schema import Field, walk
from dslc.model.service import Service
from dslc.model.spec import Spec
from dslc.model.steps import Busy, Compute
from dslc.profilers.valgrind.simulated import COUNTS

_WARM_SECONDS, _COUNTED_SECONDS = 0.3, 1.0
_SHARED = ("direction_misses", "target_misses", "btb_misses", "itlb_misses", "dtlb_misses")  # with the bodies


@dataclass(frozen=True)
class RuntimeCost:
    """For each request."""

    counts: dict[str, float] = field(default_factory=dict)
    wakeups: float = 0.0  # in the run that gave them
    most: dict[str, float] = field(default_factory=dict)  # misses, in the smallest predictor, BTB or TLB

    def added_to(
        self, written: dict[str, float], clone: dict[str, float], wakeups: float, rare: float
    ) -> dict[str, float]:
        """What a clone should show. Where the bodies overflow a cache, the runtime's lines may miss in it too."""
        if not self.counts:
            return written
        more_wakeups = overhead.WAKEUP * (wakeups - self.wakeups)
        wanted = {name: written[name] + max(0.0, self.counts[name] + getattr(more_wakeups, name)) for name in COUNTS}
        scale = (wanted["instructions"] - written["instructions"]) / (self.counts["instructions"] or 1.0)
        touched = overhead.REQUEST * (self.counts["instructions"] / overhead.REQUEST.instructions)
        lines = {"l1i_misses": touched.code_lines, "l1d_misses": touched.data_lines}
        wanted |= {name: written[name] + self.counts[name] * scale for name in CORE_COUNTS}
        for name in written.keys() - wanted.keys():
            overflows = written[name] > rare * written["instructions"]
            most = self.most.get(name, 0.0) + overflows * lines.get(name.removeprefix("exposed_"), 0.0)
            wanted[name] = min(max(clone[name], written[name]), written[name] + most)
        return wanted


def spins(service: Service) -> bool:
    return any(isinstance(step, Busy) for step in walk(service))


def measure_runtime(spec: Spec, service: Service, generator: LoadGenerator) -> RuntimeCost:
    """Nothing where the bodies' figures include the runtime's."""
    every = uses(spec, service)
    if every and all(use.body.includes_runtime for use in every):
        return RuntimeCost()

    def without_bodies(owner: object, field: Field, value: Any) -> Any:
        return tuple(step for step in value if not isinstance(step, Compute)) if field.name == "steps" else value

    empty = rewrite(service, without_bodies)
    services = tuple(empty if each.name == service.name else each for each in spec.services)
    with scratch_folder("runtime") as folder:
        build_service(replace(spec, services=services), empty, folder / "empty", embed=False)
        run = simulate_service(empty, folder / "empty", generator, warm=_WARM_SECONDS, seconds=_COUNTED_SECONDS).loaded
    profiled = (use for use in uses(spec, service, run.wakeups) if use.body.includes_runtime)
    included = sum((overhead.runtime_share(use) * use.per_request for use in profiled), overhead.Cost())
    shown = as_shown(run).counts  # as the clone's will be
    counts = {name: max(0.0, shown[name] - getattr(included, name)) for name in COUNTS}
    left = counts["instructions"] / run.figures["instructions"]
    curves = run.core_curves()
    return RuntimeCost(
        counts | {name: left * count for name, count in run.core_counts().items()},
        run.wakeups,
        {name: max(curves[CORE_POINTS[name][0][0]].values()) for name in _SHARED},
    )
