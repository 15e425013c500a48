"""Corrects rings by what they are seen to do, where that is far from what their rows stand for.

A ring whose working set is only a few laps' lines misses over a wider range of caches than its row. Each ring is
nudged once in its draws and once in its objects, and a step of Gauss and Newton's method follows from the effects.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from dslc.ir.bodies.models import Array
from dslc.ir.bodies.rings import Corrections

_FAR_OFF = (0.012, 0.003)  # a sum of squared relative errors, for a written curve and a measured one
_STEPS = 2
_NUDGE, _LONGEST_STEP = -0.2, 0.5  # logarithms of factors
_RESTRAINT = 0.01


def refined(
    start: Corrections, sizes: list[float], errors_of: Callable[[Corrections], Array], *, measured: bool
) -> Corrections:
    """`sizes` are the rows to correct, and `errors_of` gives a long run's relative errors."""
    knobs = [(field, size) for size in sizes for field in ("draws", "objects")]
    best, errors = start, errors_of(start)
    for _ in range(_STEPS):
        if _sum(errors) < _FAR_OFF[measured] or not knobs:
            break
        effects = np.array([errors_of(_moved(best, [(knob, _NUDGE)])) - errors for knob in knobs]) / _NUDGE
        step = np.linalg.solve(effects @ effects.T + _RESTRAINT * np.eye(len(knobs)), -effects @ errors)
        step = np.clip(step, -_LONGEST_STEP, _LONGEST_STEP)
        # The last digits differ between machines.
        tried = [_moved(best, zip(knobs, np.round(step * part, 2).tolist(), strict=True)) for part in (1, 0.5)]
        better, left = min(((each, errors_of(each)) for each in tried), key=lambda trial: _sum(trial[1]))
        if _sum(left) >= _sum(errors):
            break
        best, errors = better, left
    return best


def _sum(errors: Array) -> float:
    return round(float(errors @ errors), 5)


def _moved(corrections: Corrections, steps: Iterable[tuple[tuple[str, float], float]]) -> Corrections:
    for (field, size), step in steps:
        factors = getattr(corrections, field)
        corrections = replace(corrections, **{field: factors | {size: factors.get(size, 1.0) * math.exp(step)}})
    return corrections
