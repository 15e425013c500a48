"""One round of tuning against simulated figures: how far off a clone is, and the factors that should mend it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dslc.lab.expect import Expected, as_observed, as_written, is_as_profiled
from dslc.lab.simulate import Simulation
from dslc.model.body import LINE
from dslc.model.demand import NEAR, Demand, body_demand, correction_groups, total, uses
from dslc.model.fields import KiB
from dslc.model.measured import Tuning
from dslc.model.service import Service
from dslc.model.spec import Spec
from dslc.model.units import format_size, three_digits
from dslc.profilers.body.records import Rows
from dslc.profilers.body.simulated import COUNTS, Simulated

_RARE = 2e-4  # misses an instruction; rarer ones are judged against this
_SMALLEST_CACHE = 16 * KiB  # no CPU has a smaller one
_TOLERANCE = {"instructions": 0.007, "loads": 0.02, "stores": 0.02, "branches": 0.02, "branch_misses": 0.03}
_CURVE_TOLERANCE, _NARROW_TOLERANCE = 0.025, 0.08
_NARROW_CACHE = 64 * KiB  # where four ways are common
_MOST_DATA_CONFLICTS = 0.1
_BETWEEN_LEVELS = (64 * KiB, 128 * KiB)
_OTHER_LOADS = 2  # times the tolerance
_LARGEST_AT_OTHER_LOADS = 64 * KiB  # what a larger cache holds depends on the time between timers
_CORRECTIONS = ("timers", "wakeups", "work")
_RELUCTANCE = 0.03  # the error that moving a factor by one must mend, to be worth it
_LEAST_TELLING = 0.1  # of a figure; wakeups that make less of it are not blamed for what one connection lacks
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
        name = self.name.replace("_4way", " with four ways").replace("_", " ")
        return f"{name}{where}: {self.measured:.4g} for {self.wanted:.4g} ({self.error:+.1%})"


@dataclass(frozen=True)
class Round:
    tuning: Tuning
    runs: list[tuple[Simulated, list[Gap]]]  # the spec's own load first
    batched: bool  # wakeups have bodies, so that the spec also says what one connection must show

    @property
    def loaded(self) -> list[Gap]:
        return self.runs[0][1]

    @property
    def _excesses(self) -> list[float]:
        others = [gap.excess / _OTHER_LOADS for _, gaps in self.runs[1:2] for gap in gaps] if self.batched else []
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
    batched = "wakeups" in correction_groups(uses(spec, service)).values()
    return Round(tuning, [(run, own) for (run, _), own in zip(runs, gaps, strict=True)], batched)


def _gaps(run: Simulated, expected: Expected, warmed_by: float) -> list[Gap]:
    floor = _RARE * expected.counts["instructions"]
    gaps = [
        Gap(name, 0, run.figures[name], expected.counts[name], floor, _TOLERANCE[name])
        for name in COUNTS
        if name in expected.counts
    ]
    curves, unified_sizes = run.curves(), expected.curves.get("unified_misses", {})
    for name in ("code_misses", "data_misses"):
        for size, own in expected.curves.get(name, {}).items():
            # Caches of the larger sizes hold code too. That is what must match, where data makes most of its misses.
            unified = name == "data_misses" and size in unified_sizes and own > unified_sizes[size] / 2
            source = "unified_misses" if unified else name
            measured, wanted = curves[source][size], expected.curves[source][size]
            # A cache that the warm-up could not fill twice over still misses for being cold.
            warm = size <= 64 * KiB or expected.curves[name].get(size // 2, 0.0) * warmed_by * LINE > 2 * size
            # Code that all but fits a cache larger than any first level is left to the unified curve.
            settled = name == "code_misses" and size > _NARROW_CACHE and wanted < floor
            if size < _SMALLEST_CACHE or not warm or settled:
                continue
            tolerance = _CURVE_TOLERANCE * (4 if size < NEAR or size in _BETWEEN_LEVELS else 1)
            gaps.append(Gap(name, size, measured, wanted, floor, tolerance))
        if _NARROW_CACHE in (narrow := expected.curves.get(f"{name}_4way", {})):
            measured = curves[f"{name}_4way"][_NARROW_CACHE]
            gaps.append(Gap(f"{name}_4way", _NARROW_CACHE, measured, narrow[_NARROW_CACHE], floor, _NARROW_TOLERANCE))
    return gaps


def corrected(spec: Spec, service: Service, latest: Round, gain: float) -> Tuning:
    """Each figure is linear in its factors, and runs under different loads tell those apart. `gain` damps the step."""
    parts = [_by_correction(spec, service, run) for run, _ in latest.runs]
    gaps = [{(gap.name, gap.size): gap for gap in own} for _, own in latest.runs]
    corrections = {name: getattr(latest.tuning, name) for name in _CORRECTIONS}
    for gap in latest.loaded:
        if gap.name.endswith("_4way"):
            continue
        rows = [
            (own[gap.name, gap.size], part)
            for own, part in zip(gaps, parts, strict=True)
            if (gap.name, gap.size) in own
        ]
        scales = np.array([max(each.wanted, each.floor) * (1 if each is gap else _OTHER_LOADS) for each, _ in rows])
        asked = np.array([[_asked(part[name], gap) for name in _CORRECTIONS] for _, part in rows])
        lacking = gain * np.array([each.wanted - each.measured for each, _ in rows])
        steps = _least_squares(asked / scales[:, None], lacking / scales)
        left = lacking[0]
        for column, name in enumerate(_CORRECTIONS):
            # The last takes up whatever the spec's own load still lacks.
            step = steps[column] if name != "work" else left / max(asked[0, column], 1e-9)
            if asked[:, column].max() > 0.05 * gap.floor:
                corrections[name], step = _stepped(corrections[name], gap, float(step))
                left -= step * asked[0, column]
    corrections["work"] = _first_level_first(corrections["work"], parts[0]["work"])
    return replace(latest.tuning, **corrections, **_conflicts(latest, gain))


def _first_level_first(correction: Any, demand: Demand) -> Any:
    """No cache can miss less than a larger one, so sizes that few CPUs have give way to the commonest."""
    factors = dict(correction.data)
    most = demand.data_misses(NEAR) * factors.get(NEAR, 1.0)
    for size in _BETWEEN_LEVELS:
        if size in factors and demand.data_misses(size) * factors[size] > most:
            factors[size] = three_digits(round(most / demand.data_misses(size), 3))
    return replace(correction, data=factors)


def _least_squares(effects: Rows, lacking: Rows) -> Rows:
    """A step for each correction. The first row is the spec's own load, and the others have one connection."""
    reluctance = _RELUCTANCE * np.eye(len(_CORRECTIONS))
    # One connection also differs in ways that no factor explains, such as one thread at work; that is no timer's fault.
    offset = np.array([0.0] + [1.0] * (len(effects) - 1) + [0.0] * len(_CORRECTIONS) + [_RELUCTANCE / _LEAST_TELLING])
    system = np.column_stack([np.vstack([effects, reluctance, np.zeros(len(_CORRECTIONS))]), offset])
    steps: Rows = np.linalg.lstsq(system, np.append(lacking, [0] * (len(_CORRECTIONS) + 1)), rcond=None)[0]
    return steps


def _conflicts(latest: Round, gain: float) -> dict[str, Any]:
    """Each knob adds misses with four ways. What eight ways lack too is left to the factors."""
    gaps = {(gap.name, gap.size): gap for gap in latest.loaded}
    run = latest.runs[0][0]
    curves = run.curves()
    reaches = {
        "code": (curves["code_misses_4way"][_NARROW_CACHE // 2] - curves["code_misses"][_NARROW_CACHE], 1.0),
        "data": (run.figures["loads"] + run.figures["stores"], _MOST_DATA_CONFLICTS),
    }
    knobs = {}
    for name, (reach, most) in reaches.items():
        narrow, wide = (gaps.get((f"{name}_misses{ways}", _NARROW_CACHE)) for ways in ("_4way", ""))
        if narrow and wide:
            lacking = narrow.wanted - narrow.measured - max(0.0, wide.wanted - wide.measured)
            moved = getattr(latest.tuning, f"{name}_conflicts") + gain * lacking / max(reach, narrow.floor)
            knobs[f"{name}_conflicts"] = three_digits(round(min(most, max(0.0, moved)), 5))
    return knobs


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
    # More misses in a cache below any first level would crowd the first level itself.
    largest = 1.0 if 0 < gap.size < NEAR else _LARGEST_FACTOR.get(knob, _ANY_FACTOR)
    after = three_digits(round(min(largest, max(0.0 if gap.name.endswith("misses") else 0.25, before + step)), 3))
    value = dict(sorted({**current, gap.size: after}.items())) if gap.size else after
    return replace(correction, **{knob: value}), after - before
