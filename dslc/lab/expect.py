"""What a faithful clone's simulated figures would be, under the conditions of a given run."""

from __future__ import annotations

from dataclasses import dataclass

from dslc.analysis.core_figures import core_figures
from dslc.analysis.demand import Use, body_demand, connections, total, uses, usual_wakeups
from dslc.analysis.prediction import with_short_history
from dslc.model.body import Body
from dslc.model.fingerprint import fingerprint, load_fingerprint
from dslc.model.service import Service
from dslc.model.spec import Spec
from dslc.profilers.valgrind.records import CODE_CACHES, DATA_CACHES
from dslc.profilers.valgrind.simulated import COUNTS, Simulated


@dataclass(frozen=True)
class Expected:
    counts: dict[str, float]  # by the names in COUNTS and CORE_COUNTS
    curves: dict[str, dict[int, float]]  # under the names that `observed` gives them


def is_service_edited(spec: Spec, service: Service) -> bool:
    return service.observed is not None and service.observed.fingerprint not in (None, fingerprint(spec, service))


def is_load_edited(spec: Spec, service: Service) -> bool:
    recorded = service.observed.load_fingerprint if service.observed else None
    return recorded not in (None, load_fingerprint(spec, service))


def as_written(spec: Spec, service: Service, run: Simulated) -> Expected:
    """What the spec's bodies and steps add up to, without its `observed` block."""
    return _by_history(_defined(uses(spec, service, run.wakeups, run.throughput), connections(spec, service)))


def as_shown(run: Simulated) -> Expected:
    counts = {name: run.figures[name] for name in COUNTS} | run.core_counts()
    return _by_history(Expected(counts, run.curves() | run.core_curves()))


def _by_history(figures: Expected) -> Expected:
    """Branch misses are those of a short history. Which branches share a small predictor's counters, no spec says."""
    directions, targets = (figures.curves.get(name) or {0: 0.0} for name in ("direction_misses", "target_misses"))
    return Expected(figures.counts | {"branch_misses": with_short_history(directions, targets)}, figures.curves)


def as_observed(spec: Spec, service: Service, run: Simulated) -> Expected | None:
    """The original's figures, corrected for this run having more or fewer wakeups, timers and new connections."""
    observed = service.observed
    if observed is None or observed.instructions is None:
        return None
    pace = observed.simulated_throughput or run.throughput
    now = _defined(
        uses(spec, service, run.wakeups, run.throughput, None if observed.accepts is None else run.accepts), 0
    )
    then = _defined(uses(spec, service, usual_wakeups(service), pace, observed.accepts), 0)

    def moved(name: str, size: int) -> float:
        parts = ("code_misses", "data_misses") if name == "unified_misses" else (name,)
        return sum(now.curves.get(it, {}).get(size, 0.0) - then.curves.get(it, {}).get(size, 0.0) for it in parts)

    shown = as_shown(run)
    counts = {name: getattr(observed, name) for name in shown.counts if getattr(observed, name) is not None}
    curves = {name: getattr(observed, name) for name in shown.curves if getattr(observed, name)}
    counts.pop("branch_misses", None)
    corrected = Expected(
        {name: max(0.0, count + now.counts[name] - then.counts[name]) for name, count in counts.items()},
        {
            name: {size: max(0.0, count + moved(name, size)) for size, count in rows.items()}
            for name, rows in curves.items()
        },
    )
    return _by_history(corrected) if "direction_misses" in curves else corrected


def _defined(computes: list[Use], clients: int) -> Expected:
    return of_runs([(use.body, use.per_request) for use in computes], clients)


def of_runs(runs: list[tuple[Body, float]], clients: int) -> Expected:
    """What bodies add up to that each run so often."""
    demand, core = total([(body_demand(body, clients), count) for body, count in runs]), core_figures(runs, clients)
    curves = {
        "code_misses": {size: demand.code_misses(size) for size in CODE_CACHES},
        "data_misses": {size: demand.data_misses(size) for size in DATA_CACHES},
    }
    return Expected({name: getattr(demand, name) for name in COUNTS} | core.counts, curves | core.curves)
