"""A server's simulated figures for each request, under one load."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from dslc.model.fields import KiB, MiB
from dslc.model.measured import Observed
from dslc.model.units import three_digits
from dslc.profilers.harness.traffic.descriptors import ACCEPTS
from dslc.profilers.valgrind.counters import Figures, curve, mispredictions
from dslc.profilers.valgrind.first_touches import with_first_touches_spread
from dslc.profilers.valgrind.session import Phase
from dslc.profilers.valgrind.trace import Trace

COUNTS = ("instructions", "loads", "stores", "branches", "branch_misses")
_OBSERVED_CACHES = range(8 * KiB, 256 * MiB + 1)


@dataclass(frozen=True)
class Simulated:
    figures: Figures
    requests: float
    wakeups: float  # a request
    throughput: float
    accepts: float = 0.0  # a request

    @classmethod
    def of(cls, trace: Trace, phase: Phase, requests: float, wakeups: float) -> Simulated:
        figures = {key: count / requests for key, count in trace.total(phase).items()}
        accepted = sum(call.name in ACCEPTS and call.result >= 0 for call in trace.during(phase))
        throughput = requests / trace.seconds(phase)
        return cls(with_first_touches_spread(figures, figures), requests, wakeups, throughput, accepted / requests)

    def curves(self) -> dict[str, dict[int, float]]:
        """Misses by cache size, under the names that `observed` gives them."""
        return {
            "code_misses": curve(self.figures, "code"),
            "data_misses": curve(self.figures, "data", "connection"),
            "unified_misses": curve(self.figures, "unified"),
        }

    def core_curves(self) -> dict[str, dict[int, float]]:
        """What the other parts of a core miss, by their size or history, likewise."""
        return {
            "direction_misses": mispredictions(self.figures, "directions"),
            "target_misses": mispredictions(self.figures, "targets"),
            "site_misses": mispredictions(self.figures, "sites"),
            "exposed_code_misses": curve(self.figures, "exposed_code"),
            "exposed_data_misses": curve(self.figures, "exposed_data"),
            "code_page_misses": curve(self.figures, "code_pages"),
            "data_page_misses": curve(self.figures, "data_pages"),
        }

    def core_counts(self) -> dict[str, float]:
        return {"taken_branches": self.figures["taken_branches"], "forwarded_loads": self.figures["forwarded"]}

    def into(self, observed: Observed) -> Observed:
        rounded: dict[str, Any] = {name: three_digits(count) for name, count in self.core_counts().items()}
        for name, misses in self.curves().items():
            rounded[name] = _shortened({size: misses[size] for size in misses if size in _OBSERVED_CACHES}, 32 * KiB)
        rounded |= {name: _shortened(misses) for name, misses in self.core_curves().items()}
        return replace(
            observed,
            instructions=round(self.figures["instructions"]),
            loads=round(self.figures["loads"]),
            stores=round(self.figures["stores"]),
            branches=round(self.figures["branches"]),
            branch_misses=three_digits(self.figures["branch_misses"]),
            wakeups=three_digits(self.wakeups),
            accepts=three_digits(self.accepts),
            simulated_throughput=three_digits(self.throughput),
            **rounded,
        )


def _shortened(misses: dict[int, float], shortest: int = 0) -> dict[int, float]:
    """A curve ends where it has become flat for good."""
    rounded = {size: three_digits(round(count, 2)) for size, count in misses.items()}
    last = min(size for size, count in rounded.items() if count == rounded[max(rounded)])
    return {size: count for size, count in rounded.items() if size <= max(last, shortest)}
