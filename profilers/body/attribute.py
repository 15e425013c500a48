"""Splits a server's work among its activities: wakeups, requests of each class, timers and so on.

Work for each request depends on how many requests share a wakeup, and so do misses, since each kind
of work evicts the others. So every figure is regressed on the activities of each turn, and the
wakeup's part is then set so that the sums hold under the load, and come closest at fewer and more connections.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dslc.analysis.demand import NEAR
from dslc.errors import DslcError
from dslc.model.fields import SECOND, KiB
from dslc.profilers.body.regression import are_told_apart, regress
from dslc.profilers.harness.calls import Turn
from dslc.profilers.valgrind.chains import SAMPLED
from dslc.profilers.valgrind.counters import Figures, Key, scaled
from dslc.profilers.valgrind.driving import TELLING_REQUESTS
from dslc.profilers.valgrind.records import LADDERS, PATTERNS, PREDICTORS, Rows
from dslc.profilers.valgrind.session import Phase
from dslc.profilers.valgrind.sums import Summer
from dslc.profilers.valgrind.trace import Trace, turn_of_calls

_MINOR_SHARE = 0.015  # of all instructions; such an activity runs the main body
_TYPICAL_SHARE = 0.25  # of all requests; such ones make the median latency, however little work they are
_ENOUGH_EXPIRIES = 5
_GROWTH_UNDER_LOAD = 1.5
_MOST_OF_WAKEUPS = 0.9  # of any figure; a burst of other work in the short run at one connection can suggest more
_DENSEST_MISSES = 0.22  # an instruction: a body can make no more
_DISTINCT_BATCHING = 0.15  # wakeups a request by which two loads must differ to tell anything
_OTHER_LOADS = (Phase.SINGLE, Phase.CROWDED)
_DATA_LADDERS = ("data", "connection", "unified", "exposed_data", "data_pages")
_FAR = 256 * KiB
# What each figure or table counts some of, and how large a part of that it can be.
_WHOLES: dict[str, tuple[float, tuple[Key, ...]]] = {
    "taken_conditionals": (1, (("mix", "branch"),)),
    "directions": (0.5, (("mix", "branch"),)),
    "targets": (1, (("mix", "jump.indirect"), ("mix", "call.indirect"))),
    "sites": (1, ("taken_branches",)),
    "code_pages": (1, ("visits",)),
    "data_pages": (1, ("loads", "stores")),
    "forwarded": (1, ("loads", "updates")),
}


@dataclass(frozen=True)
class Roles:
    requests: tuple[str, ...]  # one activity for each handler, or for each of its classes
    wakeups: tuple[str, ...]
    timers: dict[str, tuple[str, int]]  # the group and the period of each
    background: tuple[str, ...]  # the timers of threads that serve nobody


@dataclass(frozen=True)
class Attribution:
    figures: dict[str, Figures]  # for one occurrence of each activity that gets a body
    main: str
    minor: dict[str, float]  # the others' instructions, as multiples of the main one's
    requests: float
    wakeups: float  # a request
    more_data_misses: dict[Phase, float]  # a request, in a first-level cache, than these figures make of other loads
    occurrences: dict[str, float]  # of each activity, for each request under the load

    def figures_of(self, activity: str) -> Figures:
        return self.figures.get(activity) or scaled(self.figures[self.main], self.minor.get(activity, 0.0))


class _Run(NamedTuple):
    """For each request of one phase: how often each activity happened, and every figure."""

    counts: Rows
    work: Rows


def attribute(trace: Trace, turns: list[Turn], shapes: dict[int, Figures], roles: Roles) -> Attribution | None:
    """None if the load made no request that the skeleton knows."""
    turns = [turn for turn in turns if _phase_of(turn, trace) >= Phase.LOADED]
    names = sorted({name for turn in turns for name in turn.activities} | set(roles.timers))
    phases = np.array([_phase_of(turn, trace) for turn in turns])
    counts = np.array([[turn.activities.get(name, 0) for name in names] for turn in turns], float).reshape(
        len(turns), len(names)
    )
    is_request, is_wakeup, is_timer = (np.isin(names, it) for it in (roles.requests, roles.wakeups, [*roles.timers]))
    if not counts[phases == Phase.LOADED][:, is_request].sum():
        return None
    unsteady = [name for name in roles.background if _ticks_follow_load(counts, names, phases, name, trace, roles)]
    keep = _add_unseen_expiries(counts, names, phases, turns, trace, roles) | (phases != Phase.IDLE)
    # A crowd's connections evict each other, which no activity is to blame for. But it may be all that shares wakeups.
    if are_told_apart(counts[keep & (phases != Phase.CROWDED)], is_wakeup):
        keep &= phases != Phase.CROWDED
    costly = _with_costs_of_their_own(counts[keep], is_request, is_wakeup)
    sums = _summer(trace, turns, shapes)
    keys = sums.keys
    selections = np.array([phases == phase for phase in (Phase.LOADED, *_OTHER_LOADS)], float).T
    happened, work = selections.T @ counts, sums(selections)
    loaded, single, _ = happened

    # Background threads that work off what requests leave drop out of the regression, so requests bear their work.
    for name in roles.background:
        own = counts[:, names.index(name)] > 0
        if name in unsteady:
            keep &= ~own
        elif _grows_under_load(own, phases == Phase.IDLE, sums, keys.index("instructions")):
            keep = np.where(own, phases == Phase.IDLE, keep)

    kept, instructions = counts * keep[:, None] * costly, keys.index("instructions")
    cost = regress(kept, sums(kept), instructions)[:, instructions]
    _refuse_impossible_timers(float((cost * loaded) @ is_timer), work[0, instructions])
    main = int(np.argmax(cost * loaded * ~is_wakeup * ~is_timer))  # timers weigh more under Valgrind
    minor = (cost * loaded < _MINOR_SHARE * (cost @ loaded)) & ~(
        is_wakeup & (cost * single > _MINOR_SHARE * (cost @ single))
    )
    minor &= ~(is_request & (loaded >= _TYPICAL_SHARE * (loaded @ is_request)))
    minor[main] = False
    folding = np.eye(len(names))
    folding[minor] = 0
    folding[minor, main] = cost[minor] / cost[main]
    only_minor_timers = minor[is_timer].all()
    folded = (kept * ~(only_minor_timers & (phases == Phase.IDLE))[:, None]) @ folding
    each = regress(folded, sums(folded), instructions)
    requests = happened @ is_request
    runs = {
        phase: _Run(happened[at] @ folding / requests[at], work[at] / requests[at])
        for at, phase in enumerate((Phase.LOADED, *_OTHER_LOADS))
        if not at or requests[at] >= TELLING_REQUESTS
    }
    is_bearer = is_request & ~minor if (is_request & ~minor).any() else np.arange(len(names)) == main
    each = _balance(each, is_wakeup & ~minor, is_bearer, runs, keys)
    near = [keys.index((ladder, NEAR)) for ladder in ("data", "connection")]
    return Attribution(
        figures={
            name: dict(zip(keys, each[at].tolist(), strict=True)) for at, name in enumerate(names) if not minor[at]
        },
        main=names[main],
        minor={name: float(folding[at, main]) for at, name in enumerate(names) if minor[at]},
        requests=float(requests[0]),
        wakeups=float(loaded[is_wakeup].sum() / requests[0]),
        more_data_misses={
            phase: float((run.work - run.counts @ each)[near].sum())
            for phase, run in runs.items()
            if phase != Phase.LOADED
        },
        occurrences=dict(zip(names, (loaded / requests[0]).tolist(), strict=True)),
    )


def _with_costs_of_their_own(counts: Rows, is_request: Rows, is_wakeup: Rows) -> Rows:
    """A wakeup or a close gets its own cost only if its count varies apart from the requests'. Else they pay."""
    costly = np.ones_like(is_request)
    others = np.eye(len(costly), dtype=bool)[~is_request & ~is_wakeup]
    for chosen in (is_wakeup, *others):
        if not are_told_apart(counts[:, is_request | chosen], chosen[is_request | chosen]):
            costly &= ~chosen
    return costly


def _phase_of(turn: Turn, trace: Trace) -> int:
    """A load's last turn may hold many requests, and its closing wait returns only in the next phase."""
    return int(trace.phases[turn.calls[(len(turn.calls) - 1) // 2]])


def _add_unseen_expiries(
    counts: Rows, names: list[str], phases: Rows, turns: list[Turn], trace: Trace, roles: Roles
) -> Rows:
    """A busy loop's timer shows in no system call. Its expiries are then spread over the group's turns,
    and its cost comes from idle turns. Likewise where requests set timers of their own, which look the same.
    Returns the turns that are needed for that."""
    needed = np.zeros(len(turns), bool)
    groups = np.array([turn.group for turn in turns])
    for name, (group, period) in roles.timers.items():
        column = counts[:, names.index(name)]
        if column[phases != Phase.IDLE].sum() < _ENOUGH_EXPIRIES:
            needed |= groups == group
        if only_ticks(name, turns, roles):
            continue
        for phase in (Phase.LOADED, *_OTHER_LOADS):
            own = np.flatnonzero((phases == phase) & (groups == group))
            ends = [trace.calls[turns[at].calls[-1]] for at in own]
            if ends:
                expiries = len({call.thread for call in ends}) * (ends[-1].returned - ends[0].returned) / period
                if column[own].sum() < expiries / 2:
                    column[own] += (expiries - column[own].sum()) / len(own)
                    needed |= groups == group
                elif name not in roles.background and is_beyond_period(column[own].sum(), expiries):
                    column[own] = np.diff(np.round(column[own].cumsum() * expiries / column[own].sum()), prepend=0)
                    needed |= groups == group
    return needed


def only_ticks(timer: str, turns: list[Turn], roles: Roles) -> bool:
    """Whether its threads do nothing else, so that each expiry shows, however seldom they wake under Valgrind."""
    group = roles.timers[timer][0]
    return timer in roles.background and all(turn.activities.keys() <= {timer} for turn in turns if turn.group == group)


def is_beyond_period(seen: float, due: float) -> bool:
    """Whether so many waits ran out of time that a periodic timer cannot be their cause."""
    return seen > 2 * due + _ENOUGH_EXPIRIES


def _ticks_follow_load(counts: Rows, names: list[str], phases: Rows, name: str, trace: Trace, roles: Roles) -> bool:
    """Whether a thread woke much less often than its period says, now that requests came more slowly or not at all."""
    idle = [trace.calls[at].returned for at in np.flatnonzero(trace.phases == Phase.IDLE)] or [0]
    for phase, time in ((Phase.LOADED, trace.seconds(Phase.LOADED) * SECOND), (Phase.IDLE, max(idle) - min(idle))):
        due = time / roles.timers[name][1]
        if due >= _ENOUGH_EXPIRIES and counts[phases == phase, names.index(name)].sum() < due / 2:
            return True
    return False


def _grows_under_load(own: Rows, idle: Rows, sums: Summer, instructions: int) -> bool:
    ticks = np.array([own & ~idle, own & idle], float).T
    busy, resting = sums(ticks)[:, instructions] / np.maximum(1, ticks.sum(axis=0))
    return bool(ticks[:, 0].sum() >= _ENOUGH_EXPIRIES and busy > _GROWTH_UNDER_LOAD * resting)


def _summer(trace: Trace, turns: list[Turn], shapes: dict[int, Figures]) -> Summer:
    turn_of = turn_of_calls(turns, len(trace.calls))[trace.leads_to]
    inside = np.flatnonzero(turn_of >= 0)
    return Summer(trace, shapes, len(turns), turn_of[inside], inside, np.ones(len(inside)))


def _refuse_impossible_timers(timed: float, measured: float) -> None:
    """A busy loop's expiries are inferred. Were they wrong by so much, requests would be left with no work."""
    if timed > measured:
        raise DslcError(
            "at their cost when idle, the server's timers would do more work than the whole server did under the load",
            "dslc cannot tell them from the requests. Turn off work that the server does only while it is idle.",
        )


def _balance(each: Rows, is_wakeup: Rows, is_request: Rows, runs: dict[Phase, _Run], keys: list[Key]) -> Rows:
    """Scales the wakeups' figures and the others', so that the sums are as measured. The load's sum comes first."""
    each, at = each.copy(), keys.index("instructions")
    each[is_wakeup | is_request] += 1e-9  # so that a figure which the regression left out can still be scaled up

    def parts(counts: Rows) -> tuple[Rows, Rows]:
        return (counts * is_wakeup) @ each, (counts * ~is_wakeup) @ each

    loaded = runs[Phase.LOADED]
    (waking, working), total = parts(loaded.counts), loaded.work
    if is_wakeup.any():
        # A crowd's data misses come from its connections, and say nothing of wakeups.
        of_data = np.array([isinstance(key, tuple) and key[0] in _DATA_LADDERS for key in keys])
        products, squares = np.zeros_like(total), np.zeros_like(total)
        for phase, run in runs.items():
            if abs((run.counts - loaded.counts) @ is_wakeup) > _DISTINCT_BATCHING:
                waking_there, working_there = parts(run.counts)
                lever = (waking_there - waking * working_there / working) * ~(of_data & (phase == Phase.CROWDED))
                products += lever * (run.work - total * working_there / working)
                squares += lever**2
        factor = np.divide(products, squares, out=np.ones_like(total), where=squares > 0)
        factor = np.clip(np.nan_to_num(factor), 0, _MOST_OF_WAKEUPS * total / np.maximum(waking, 1e-30))
        is_miss = np.array([key == "visits" or (isinstance(key, tuple) and key[0] in LADDERS) for key in keys])
        densest = _DENSEST_MISSES * factor[at] * waking[at] / np.maximum(waking, 1e-30)
        factor = np.where(is_miss, np.minimum(factor, densest), factor)
        # The difference between two loads is too small a part of either for samples to show it.
        factor[[isinstance(key, tuple) and key[0] in SAMPLED for key in keys]] = factor[at]
        measured = dict(zip(keys, total.tolist(), strict=True))
        for row in np.flatnonzero(is_wakeup):
            possible = _made_possible(dict(zip(keys, (each[row] * factor).tolist(), strict=True)), measured)
            each[row] = [possible[key] for key in keys]
        total = total - parts(loaded.counts)[0]
    # What is too much comes off in proportion. What is lacking, the regression could not place: it goes by length.
    each[~is_wakeup] *= np.clip(total / working, 0, 1)
    lengths = each[:, at] * is_request
    each += np.outer(lengths / (loaded.counts @ lengths), np.maximum(0, total - working))
    return each


def _made_possible(fitted: Figures, total: Figures) -> Figures:
    """Figures fitted one by one may describe no code at all. What a body then left out, requests would lack."""
    figures = dict(fitted)
    for name, sizes in (LADDERS | {"sites": PREDICTORS["sites"]}).items():
        for smaller, larger in reversed(list(pairwise(sizes))):
            figures[name, smaller] = max(figures[name, smaller], figures[name, larger])
    for key in figures:
        if bound := _WHOLES.get(key if isinstance(key, str) else key[0]):
            figures[key] = min(figures[key], bound[0] * sum(figures.get(whole, 0.0) for whole in bound[1]))

    # The kinds of miss are in the same proportions as in all of the work.
    for size in LADDERS["exposed_code"]:
        exposed = total["exposed_code", size] / max(1e-30, total["code", size])
        figures["exposed_code", size] = exposed * figures["code", size]
    near, far = (
        [sum(each[ladder, size] for ladder in ("data", "connection")) for each in (figures, total)]
        for size in (NEAR, _FAR)
    )
    of_far, of_near = far[0] / max(1e-30, far[1]), min(1.0, (near[0] - far[0]) / max(1e-30, near[1] - far[1]))
    figures["clusters"] = of_far * total["clusters"]
    for name in PATTERNS:
        figures[f"far_{name}"] = of_far * total[f"far_{name}"]
        figures[name] = figures[f"far_{name}"] + of_near * (total[name] - total[f"far_{name}"])
    return figures
