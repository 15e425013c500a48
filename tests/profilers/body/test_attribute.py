"""Requests keep their own work, however a server's timers behave under Valgrind."""

import numpy as np
import pytest

from dslc.errors import DslcError
from dslc.model.fields import MS
from dslc.profilers.body.attribute import Roles, attribute
from dslc.profilers.harness.calls import Call, Turn
from dslc.profilers.valgrind.records import SEGMENT
from dslc.profilers.valgrind.session import Phase
from dslc.profilers.valgrind.trace import Trace


def attributed(happenings, timer_group):
    """Each happening is a turn of one call, 10 ms after the last: its phase, thread, group, activity and work."""
    phases, threads, groups, activities, work = zip(*happenings, strict=True)
    calls = [Call(1, thread, "write", (0,) * 6, 1, 0, 10 * MS * at, b".") for at, thread in enumerate(threads)]
    segments = np.zeros(len(calls), SEGMENT)
    segments["thread"], segments["phase"], segments["counters"][:, 0] = threads, phases, work
    trace = Trace(calls, np.array(phases), np.zeros(len(calls)), segments, np.arange(len(calls)))
    turns = [Turn(group, (at,), {activities[at]: 1}) for at, group in enumerate(groups)]
    roles = Roles(("query",), (), {"tick": (timer_group, 20 * MS)}, ("tick",) * (timer_group == "helpers"))
    return attribute(trace, turns, {0: {("mix", "alu.add"): 1.0}}, roles)


def test_threads_that_wake_less_often_than_their_period_take_no_work_from_requests():
    busy = [
        each
        for at in range(400)
        for each in ((Phase.LOADED, 1, "loop", "query", 30_000), (Phase.LOADED, 2 + at % 30, "helpers", "tick", 50_000))
    ]
    found = attributed([*busy, *[(Phase.IDLE, 2, "helpers", "tick", 50_000)] * 20], "helpers")
    assert (found.main, found.occurrences["tick"]) == ("query", 1)
    assert [found.figures[name]["instructions"] for name in ("query", "tick")] == pytest.approx([30e3, 50e3], rel=0.01)


def test_a_timer_that_cannot_have_run_in_a_busy_loop_is_refused():
    happenings = [(Phase.LOADED, 1, "loop", "query", 30_000)] * 400 + [(Phase.IDLE, 1, "loop", "tick", 500_000)] * 20
    with pytest.raises(DslcError, match="timers would do more work than the whole server"):
        attributed(happenings, "loop")
