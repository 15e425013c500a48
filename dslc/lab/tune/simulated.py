"""One round of tuning against simulated figures: how far off a clone is, and the factors that should mend it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dslc.lab.expect import Expected, as_observed, as_written, is_as_profiled
from dslc.lab.simulate import Simulation
from dslc.model.body import LINE
from dslc.model.demand import Demand, body_demand, correction_groups, total, uses
from dslc.model.fields import KiB
from dslc.model.measured import Correction, Tuning
from dslc.model.service import Service
from dslc.model.spec import Spec
from dslc.model.units import format_size, three_digits
from dslc.profilers.body.simulated import COUNTS, Simulated

_RARE = 2e-4  # misses an instruction; rarer ones are judged against this
_SMALLEST_CACHE = 16 * KiB  # no CPU has a smaller one
_TOLERANCE = {"instructions": 0.007, "loads": 0.02, "stores": 0.02, "branches": 0.02, "branch_misses": 0.03}
_CURVE_TOLERANCE = 0.025
_OTHER_LOADS = 2  # times the tolerance
_LARGEST_AT_OTHER_LOADS = 64 * KiB  # what a larger cache holds depends on the time between timers
_CORRECTIONS = ("timers", "wakeups", "work")
_RELUCTANCE = 0.03  # the error that moving a factor by one must mend, to be worth it
_KNOBS = {"branch_misses": "mispredicted", "code_misses": "code", "data_misses": "data"}
_LARGEST_FACTOR = {"instructions": 2.0}
_ANY_FACTOR = 4.0


@dataclass(frozen=True)
class Gap:
    """One figure of a clone, and what it should be."""

    name: str
    size: int  # of the cache, for a point on a curve
    measured: float
    wanted: float
    floor: float
    tolerance: float

    @property
    def error(self) -> float:
        return (self.measured - self.wanted) / max(self.wanted, self.floor, 1e-9)

    @property
    def excess(self) -> float:
        """In tolerances."""
        return abs(self.error) / self.tolerance

    def __str__(self) -> str:
        where = f" at {format_size(self.size)}" if self.size else ""
        return f"{self.name.replace('_', ' ')}{where}: {self.measured:.4g} for {self.wanted:.4g} ({self.error:+.1%})"


@dataclass(frozen=True)
class Round:
    tuning: Tuning
    runs: list[tuple[Simulated, list[Gap]]]  # the spec's own load first

    @property
    def loaded(self) -> list[Gap]:
        return self.runs[0][1]

    @property
    def _excesses(self) -> list[float]:
        others = [gap.excess / _OTHER_LOADS for _, gaps in self.runs[1:2] for gap in gaps]
        return [gap.excess for gap in self.loaded] + others

    @property
    def score(self) -> float:
        """Square errors in tolerances; large ones count less, so that one figure out of reach does not decide."""
        return sum(math.log1p(excess**2) for excess in self._excesses) / len(self.loaded)

    @property
    def converged(self) -> bool:
        return max(self._excesses) <= 1


def judge_round(spec: Spec, service: Service, tuning: Tuning, simulation: Simulation) -> Round:
    """A spec as profiled is held to the original's figures, and an edited one to its own definitions."""
    loaded = simulation.loaded
    observed = as_observed(spec, service, loaded) if is_as_profiled(spec, service) else None
    runs = [(loaded, observed or as_written(spec, service, loaded))]
    runs += [(run, as_written(spec, service, run, 1)) for run in (simulation.single, simulation.sparse) if run]
    gaps = [_gaps(run, expected, simulation.warmed_by) for run, expected in runs]
    gaps[1:] = [[gap for gap in others if gap.size <= _LARGEST_AT_OTHER_LOADS] for others in gaps[1:]]
    return Round(tuning, [(run, own) for (run, _), own in zip(runs, gaps, strict=True)])


def _gaps(run: Simulated, expected: Expected, warmed_by: float) -> list[Gap]:
    floor = _RARE * expected.counts["instructions"]
    gaps = [
        Gap(name, 0, run.figures[name], expected.counts[name], floor, _TOLERANCE[name])
        for name in COUNTS
        if name in expected.counts
    ]
    curves = run.curves()
    for name in ("code_misses", "data_misses"):
        for size, wanted in expected.curves.get(name, {}).items():
            # A cache that the warm-up could not fill twice over still misses for being cold.
            warm = size <= 64 * KiB or expected.curves[name].get(size // 2, 0.0) * warmed_by * LINE > 2 * size
            if size < _SMALLEST_CACHE or not warm:
                continue
            measured = curves[name][size]
            if name == "data_misses" and size in expected.curves.get("unified_misses", {}):
                # Caches of these sizes hold code too, so that is what must match.
                measured, wanted = curves["unified_misses"][size], expected.curves["unified_misses"][size]
            gaps.append(Gap(name, size, measured, wanted, floor, _CURVE_TOLERANCE * (3 if size < 32 * KiB else 1)))
    return gaps


def corrected(spec: Spec, service: Service, latest: Round, gain: float) -> Tuning:
    """Each figure is linear in its factors, and runs under different loads tell those apart. `gain` damps the step."""
    parts = [_by_correction(spec, service, run) for run, _ in latest.runs]
    gaps = [{(gap.name, gap.size): gap for gap in own} for _, own in latest.runs]
    corrections = {name: getattr(latest.tuning, name) for name in _CORRECTIONS}
    for gap in latest.loaded:
        rows = [
            (own[gap.name, gap.size], part)
            for own, part in zip(gaps, parts, strict=True)
            if (gap.name, gap.size) in own
        ]
        scales = np.array([max(each.wanted, each.floor) * (1 if each is gap else _OTHER_LOADS) for each, _ in rows])
        asked = np.array([[_asked(part[name], gap) for name in _CORRECTIONS] for _, part in rows])
        lacking = gain * np.array([each.wanted - each.measured for each, _ in rows])
        system = np.vstack([asked / scales[:, None], _RELUCTANCE * np.eye(len(_CORRECTIONS))])
        steps = np.linalg.lstsq(system, np.append(lacking / scales, [0] * len(_CORRECTIONS)), rcond=None)[0]
        left = lacking[0]
        for column, name in enumerate(_CORRECTIONS):
            # The last takes up whatever the spec's own load still lacks.
            step = steps[column] if name != "work" else left / max(asked[0, column], 1e-9)
            if asked[:, column].max() > 0.05 * gap.floor:
                corrections[name], step = _stepped(corrections[name], gap, float(step))
                left -= step * asked[0, column]
    return replace(latest.tuning, **corrections)


def timers_matter(spec: Spec, service: Service) -> bool:
    return "timers" in correction_groups(uses(spec, service)).values()


def _by_correction(spec: Spec, service: Service, run: Simulated) -> dict[str, Demand]:
    every = uses(spec, service, run.wakeups, run.throughput)
    groups = correction_groups(every)
    return {
        name: total([(body_demand(use.body), use.per_request) for use in every if groups[use.body.name] == name])
        for name in _CORRECTIONS
    }


def _asked(demand: Demand, gap: Gap) -> float:
    figure = getattr(demand, gap.name)
    return float(figure(gap.size) if gap.size else figure)


def _stepped(correction: Any, gap: Gap, step: float) -> tuple[Any, float]:
    """The correction with this figure's factor moved, and how far it could go."""
    knob = _KNOBS.get(gap.name, gap.name)
    current = getattr(correction, knob)
    before = current.get(gap.size, 1.0) if gap.size else current
    largest = _LARGEST_FACTOR.get(knob, _ANY_FACTOR)
    after = three_digits(round(min(largest, max(0.0 if gap.name.endswith("misses") else 0.25, before + step)), 3))
    value = dict(sorted({**current, gap.size: after}.items())) if gap.size else after
    assert isinstance(correction, Correction)
    return replace(correction, **{knob: value}), after - before
