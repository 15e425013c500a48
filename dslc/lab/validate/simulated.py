"""Judging a clone's simulated figures: counts, and misses in the caches and other parts of a typical core."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from dslc.analysis.core_figures import CORE_COUNTS, CORE_POINTS, CoreFigures, point_on
from dslc.analysis.demand import connections, service_demand, uses
from dslc.analysis.sampling_error import work_deviation
from dslc.errors import DslcError
from dslc.lab.expect import Expected, as_observed, as_shown, as_written, of_runs
from dslc.lab.load import LoadGenerator
from dslc.lab.simulate import Conditions, Enough, OwnLoad, Simulation, simulate_service, simulate_under
from dslc.lab.validate.intervals import NORMAL_REACH, Estimate, mean_of
from dslc.lab.validate.runtime_cost import RuntimeCost, measure_runtime, spins
from dslc.lab.validate.verdicts import Validation, compare, skip
from dslc.model.body import LINE, PAGE, Body
from dslc.model.fields import SECOND, KiB, MiB
from dslc.model.instructions import coarsen
from dslc.model.service import Service
from dslc.model.spec import Spec
from dslc.profilers.harness.workload import LEAST_REQUESTS
from dslc.profilers.valgrind.build import find_valgrind
from dslc.profilers.valgrind.simulated import COUNTS, Simulated
from dslc.progress import Progress

CACHES = {
    "l1i_misses": ("code_misses", 32 * KiB),
    "l1d_misses": ("data_misses", 32 * KiB),
    "l2_misses": ("unified_misses", 512 * KiB),
    "llc_misses": ("unified_misses", 4 * MiB),
}
_SIMULATED = (*COUNTS, *CACHES, *CORE_COUNTS, *CORE_POINTS)
# Misses an instruction; rarer ones are judged against this. The cheap ones cost some 20 cycles at most.
_RARE, _RARE_AND_CHEAP = 2e-4, 1e-3
_CHEAP = ("btb_misses", "itlb_misses", "dtlb_misses", "direction_misses", "target_misses")
# For a figure whose structure takes long to fill: the misses that fill it, and how many.
_FILLED_BY = {name: (name, size // LINE) for name, (_, size) in CACHES.items()}
_FILLED_BY |= {"exposed_l2_misses": _FILLED_BY["l2_misses"]}
_FILLED_BY |= {"stlb_misses": ("stlb_misses", CORE_POINTS["stlb_misses"][1] // PAGE)}
_LEAST_WARMING, _LEAST_COUNTED = 2000, 6000  # requests
_SPARE_WARMING = 1.5
_LUCK = 0.005  # the error in the instructions that the draws of a counted run may leave
_COLD = "the warm-up was too short to fill a cache of that size"
_LONGER = 4  # times, for a second simulation
_IDLE_CLIENT = 0.15  # of the time under Valgrind, spent thinking
_PART_OF_A_FIRING = 0.8  # by which 95% of runs are off at most
_NOTABLE_TIMERS = 0.005  # of the instructions
_MOST_RUNS = 4  # of a live original


def can_simulate(validation: Validation) -> bool:
    """If not, the simulated figures are marked as skipped."""
    try:
        find_valgrind()
    except DslcError as error:
        skip_simulated(validation, error.cause)
        return False
    return True


def skip_simulated(validation: Validation, reason: str) -> None:
    for name in _SIMULATED:
        validation.add(skip(name, reason))


def judge_by_spec(
    validation: Validation,
    spec: Spec,
    service: Service,
    executable: Path,
    generator: LoadGenerator,
    progress: Progress,
    seconds: float,
    own: OwnLoad | None = None,
) -> None:
    """A spec as profiled is held to `observed`, and any other to its own definitions.

    The clone warms up and is counted, each for enough requests or else for `seconds`; a large working set may
    warm up for longer. If that leaves a figure undecided, it is simulated once more for longer. With the
    original's `own` load, that is what is counted.
    """
    by_definitions = (
        validation.edited or validation.load_edited or not (service.observed and service.observed.instructions)
    )
    excuse = "a `busy` step spins for a time, which gives no count" if by_definitions and spins(service) else None
    with progress.stage("Simulating the clone"):
        runtime = measure_runtime(spec, service, generator) if by_definitions and not excuse else RuntimeCost()
        if runtime.counts:
            validation.notes.append(
                f"The original's counts include the runtime's {runtime.counts['instructions']:,.0f} instructions. "
                "Its own work may or may not miss, so rows of misses show the allowed value nearest the clone's."
            )
        observed = None if by_definitions else service.observed
        if (
            observed
            and generator.load.think.mean() * (observed.simulated_throughput or math.inf) < _IDLE_CLIENT * SECOND
        ):
            # Valgrind slows an original's writes, so its client kept up. A clone's are quicker, and would outrun it.
            generator = replace(generator, thinks=False)
        pace = _pace_to_match(spec, service) if observed else None
        in_bytes = pace * observed.wire_bytes if pace and observed and observed.wire_bytes else None
        counted, enough = seconds, _enough(spec, service)
        warm = seconds if enough.warming == _LEAST_WARMING else _LONGER * seconds

        def simulate() -> Simulation:
            if own:
                return simulate_under(executable, generator, own, warm=warm, enough=enough, pace=in_bytes)
            like = Conditions(observed.round if observed else None, in_bytes)
            return simulate_service(
                service, executable, generator, warm=warm, seconds=counted, enough=enough, conditions=like
            )

        for _ in range(2):
            clone = simulate()
            if in_bytes and pace:  # by its timers' clock
                clone = replace(clone, loaded=replace(clone.loaded, throughput=pace))
            expected = _expected(spec, service, clone.loaded, by_definitions)
            validation.original.mix, validation.original.curves = _written_mix(spec, service, clone), expected.curves
            wanted = runtime.added_to(_figures(expected), _figures(_shown(clone)), clone.loaded.wakeups, _RARE)
            margins = _by_one_firing(spec, service, clone.loaded)
            estimates = {name: Estimate(it).widened(margins.get(name, 0.0)) for name, it in wanted.items()}
            _judge(validation, spec, service, estimates, [clone], excuse)
            reasons = _undecided(validation) & {_COLD} if own else _undecided(validation)
            if warm > seconds and clone.warmed_by < (enough.warming or 0):
                reasons -= {_COLD}  # it has had all the time that there is
            if not reasons:
                break
            if _COLD in reasons:
                warm, enough = _LONGER * seconds, replace(enough, warming=None)
            if reasons - {_COLD}:
                counted, enough = (
                    _LONGER * counted,
                    replace(enough, counted=enough.counted and _LONGER * enough.counted),
                )


def _expected(spec: Spec, service: Service, run: Simulated, by_definitions: bool) -> Expected:
    written = as_written(spec, service, run)
    if not by_definitions and (observed := as_observed(spec, service, run)):
        return Expected({name: written.counts[name] for name in COUNTS} | observed.counts, observed.curves)
    return written


def _by_one_firing(spec: Spec, service: Service, run: Simulated) -> dict[str, float]:
    """The margin of each figure, as a run holds a whole number of each timer's firings."""
    groups = [
        replace(group, timers=tuple(replace(it, period=_once_more(it.period, run)) for it in group.timers))
        for group in service.threads
    ]
    usual, other = (_figures(as_written(spec, it, run)) for it in (service, replace(service, threads=tuple(groups))))
    return {name: abs(other[name] - usual[name]) for name in usual}


def _once_more(period: int, run: Simulated) -> int:
    """The period at which a run would hold one more firing, as far as chance may go."""
    return max(1, round(1 / (1 / period + _PART_OF_A_FIRING * run.throughput / run.requests / SECOND)))


def _pace_to_match(spec: Spec, service: Service) -> float | None:
    """The original's, if its timers matter: what their work finds in a cache depends on the requests in between."""
    observed = service.observed
    timed = sum(use.body.instructions.mean() * use.per_request for use in uses(spec, service) if use.place == "timer")
    if not observed or timed <= _NOTABLE_TIMERS * (observed.instructions or 0):
        return None
    return observed.simulated_throughput


def _enough(spec: Spec, service: Service) -> Enough:
    """The requests that fill every judged cache, and those that leave little to chance."""
    demand = service_demand(spec, service)
    fills = [
        size / LINE / max(demand.data_misses(size), smaller / 2)
        for size in (CACHES["llc_misses"][1] >> halvings for halvings in range(8))
        if (smaller := demand.data_misses(size // 2)) > _RARE * demand.instructions / 4
    ]
    warming = max(_LEAST_WARMING, round(_SPARE_WARMING * max(fills, default=0)))
    draws = (work_deviation(spec, service) / max(1.0, demand.instructions) / _LUCK) ** 2
    firings = [use.body.instructions.mean() * use.per_visit for use in uses(spec, service) if use.place == "timer"]
    to_hide_a_firing = max(firings, default=0) / max(1.0, demand.instructions) / _LUCK
    return Enough(warming, max(_LEAST_COUNTED, round(draws), round(to_hide_a_firing)))


def judge_by_original(
    validation: Validation,
    spec: Spec,
    service: Service,
    simulate_original: Callable[[], Simulation],
    simulate_copy: Callable[[], Simulation],
) -> None:
    """Both run again while their spread leaves a figure undecided."""
    originals, clones = [simulate_original()], []
    validation.original.mix, validation.original.curves = coarsen(originals[0].mix()), _shown(originals[0]).curves
    while len(originals) < _MOST_RUNS:
        originals.append(simulate_original())
        clones.append(simulate_copy())
        runs = [_figures(_shown(each)) for each in originals]
        wanted = {name: mean_of([run[name] for run in runs]) for name in runs[0]}
        _judge(validation, spec, service, wanted, clones, None, beside=originals)
        if not _undecided(validation) - {_COLD}:
            break


def _undecided(validation: Validation) -> set[str | None]:
    """The reasons for which simulated figures are."""
    return {figure.reason for figure in validation.undecided if figure.name in _SIMULATED}


def _luck(spec: Spec, service: Service, requests: float) -> dict[str, float]:
    """By how much the cases that the clone happened to draw move each figure. A rare one may make most misses."""
    bodies = {use.body.name: use.body for use in uses(spec, service)}
    figures = {name: _figures(of_runs([(body, 1)], connections(spec, service))) for name, body in bodies.items()}

    def share(figure: str, body: Body) -> float:
        return figures[body.name].get(figure, 0.0) / max(1.0, bodies[body.name].instructions.mean())

    return {name: work_deviation(spec, service, partial(share, name)) / requests**0.5 for name in _SIMULATED}


def _judge(
    validation: Validation,
    spec: Spec,
    service: Service,
    wanted: dict[str, Estimate],
    clones: Sequence[Simulation],
    excuse: str | None,
    beside: Sequence[Simulation] = (),
) -> None:
    validation.clone.curves, validation.clone.mix = _shown(clones[0]).curves, coarsen(clones[0].mix())
    runs = [_figures(_shown(clone)) for clone in clones]
    warmed_by = min(each.warmed_by for each in (*clones, *beside))
    requests = min(each.loaded.requests for each in (*clones, *beside))
    luck, instructions = _luck(spec, service, clones[0].loaded.requests), wanted["instructions"].value
    most = {
        name: max(statistics.fmean(run[name] for run in runs), wanted.get(name, Estimate(0)).value) for name in runs[0]
    }
    for name in runs[0]:
        rare = instructions * (_RARE_AND_CHEAP if name in _CHEAP else _RARE)
        values, original = [run[name] for run in runs], wanted.get(name)
        # Two runs give too wide an interval to be of use, and the errors that are known beforehand follow.
        estimate = mean_of(values) if len(values) > 2 else Estimate(statistics.fmean(values))
        counting = math.sqrt(estimate.value / requests)
        estimate = estimate.widened(NORMAL_REACH * math.hypot(luck[name], counting))
        filling, entries = _FILLED_BY.get(name, (name, 0))
        doubt = _COLD if most[name] > rare and most[filling] * warmed_by < entries else None
        if requests < LEAST_REQUESTS:
            doubt = f"under Valgrind there was time for fewer than {LEAST_REQUESTS} requests"
        figure = compare(
            name,
            original.value if original else None,
            estimate.widened(original.above if original else 0.0),
            floor=rare if name.endswith("_misses") or name in CORE_COUNTS else 0.0,
            excuse=excuse,
            doubt=doubt,
        )
        validation.add(figure)


def _shown(simulation: Simulation) -> Expected:
    return as_shown(simulation.loaded)


def _figures(expected: Expected) -> dict[str, float]:
    found = CoreFigures(expected.counts, expected.curves).points()
    for name, (curve, size) in CACHES.items():
        # Definitions give no unified curve. So large a cache misses about what two of its size would.
        parts = [curve] if curve in expected.curves or curve != "unified_misses" else ["code_misses", "data_misses"]
        points = [point_on(expected.curves.get(part, {}), size) for part in parts]
        if None not in points:
            found[name] = sum(point or 0.0 for point in points)
    return found


def _written_mix(spec: Spec, service: Service, clone: Simulation) -> dict[str, float]:
    """With a `rep` once for each repeat, as the simulator has it."""
    counts: defaultdict[str, float] = defaultdict(float)
    for use in uses(spec, service, clone.loaded.wakeups, clone.loaded.throughput):
        for family, share in coarsen(use.body.mix).items():
            repeats = 1 + use.body.repeats.mean() if family == "rep" else 1
            counts[family] += share * repeats * use.body.instructions.mean() * use.per_request
    total = sum(counts.values())
    return {family: count / total for family, count in counts.items()} if total else {}
