"""Tuning native user time, through the one knob that moves no simulated figure."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise
from pathlib import Path

from dslc.host.processes import split_cpus
from dslc.lab.load import LoadGenerator
from dslc.lab.pairing import alternate, ratio
from dslc.lab.simulate import clone_workload
from dslc.lab.tune.slicing import user_costs
from dslc.model.fields import SECOND
from dslc.profilers import native
from dslc.profilers.skeleton.recording import warm_up
from dslc.profilers.workload import Server, Workload

FARTHEST = 4.0  # the knob's range, in doublings either way
_GENERATOR_BURST = SECOND // 5

# What clones are timed against: given so many seconds, each one's user time as a multiple of the original's.
Reference = Callable[[Sequence[Path], float], list[float]]


@contextlib.contextmanager
def _serving(executables: Sequence[Path], load: str = "", folder: Path | None = None) -> Iterator[list[Server]]:
    with contextlib.ExitStack() as running:
        yield [running.enter_context(clone_workload(path, load, folder).serving()) for path in executables]


def live_reference(original: Workload) -> Reference:
    """The original and the clones take turns under the user's own client. Each start of it differs a little."""

    def compare(executables: Sequence[Path], seconds: float) -> list[float]:
        with original.serving() as server, _serving(executables, original.portable_load, original.folder) as clones:
            warm_up(server)
            first, *others = user_costs([server, *clones], seconds)
        return [cost / max(first, 1e-9) for cost in others]

    return compare


def observed_reference(generator: LoadGenerator, user_time: int) -> Reference:
    """The clones run under the spec's load, against the time that the original once took."""

    def burst(server: Server) -> float:
        results = []

        def client() -> None:
            results.append(generator.run(server.workload.port, cpus=split_cpus()[1], duration=_GENERATOR_BURST))

        return native.measure_user_time(server.family, client) / max(1, results[0].requests)

    def compare(executables: Sequence[Path], seconds: float) -> list[float]:
        with _serving(executables) as clones:
            readings = alternate(clones, burst, seconds=seconds, least=3)
        return [ratio(own, [user_time] * len(own)).median for own in readings]

    return compare


def crossing(points: dict[float, float]) -> float:
    """The knob's position where the ratio is one, from ratios at some positions; time never falls as it rises."""
    positions = sorted(points)
    logs = [math.log(max(points[position], 1e-3)) for position in positions]
    rising = list(accumulate(logs, max))
    falling = list(accumulate(reversed(logs), min))[::-1]
    smooth = [(low + high) / 2 for low, high in zip(rising, falling, strict=True)]
    for (left, below), (right, above) in pairwise(zip(positions, smooth, strict=True)):
        if below <= 0 < above:
            return left - below * (right - left) / (above - below)
    slope = max(0.03, (smooth[-1] - smooth[0]) / (positions[-1] - positions[0]))
    end = 0 if smooth[0] > 0 else -1
    return max(-FARTHEST, min(FARTHEST, positions[end] - smooth[end] / slope))
