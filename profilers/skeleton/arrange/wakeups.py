"""Keeping the work of wakeups that the clone would not have by itself, such as those of a runtime's own timers.

A clone's loop wakes at most once for a request, once for each step that suspends it, and for its timers. Where the
server woke more often, the requests' sleeps are cut into as many more pieces. Without sleeps, the requests do the work.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from dslc.analysis.call_rates import handler_shares
from dslc.analysis.demand import trigger_rates
from dslc.model.distributions import Constant, Distribution, with_values
from dslc.model.fields import US
from dslc.model.rewriting import rewrite
from dslc.model.schema import Field
from dslc.model.service import Every, Service
from dslc.model.spec import Spec
from dslc.model.steps import Compute, Repeat, Sleep, Step, expected_runs, suspends
from dslc.model.units import three_digits
from dslc.profilers.harness.calls import SLEEPS
from dslc.profilers.skeleton.arrange.work import Working, part_of
from dslc.profilers.skeleton.attribute.evidence import Evidence, within
from dslc.profilers.skeleton.attribute.groups import Group
from dslc.profilers.skeleton.attribute.threads import way_of_waiting

_NOTABLE = 0.25  # of the wakeups that it has by itself
_ASLEEP = 50 * US  # a briefer wait may not have left the CPU
_SLACK = 50 * US  # by which Linux lets each timer be late
_IN_PIECES, _SHORT = 0.7, 0.05  # of a sleep's time at that rank; a queue's estimate may leave the shortest at 0


def count_sleeps(evidence: Evidence, serving: Group) -> float:
    """How often its threads slept for each request, natively. Calls to sleep are steps already."""
    calls, targets = evidence.calls, evidence.targets.of
    own = (at for thread in serving.members for at in within(thread.calls, evidence.busy))
    waits = (calls[at] for at in own if calls[at].name not in SLEEPS and way_of_waiting(calls[at], targets[at]))
    return sum(call.returned - call.entered > _ASLEEP for call in waits) / len(evidence.exchanges)


def with_wakeups(spec: Spec, service: Service, sleeps: float) -> Service:
    """Where wakeups have a body, their count is that of the run which measured it. Else it is the native `sleeps`."""
    serving, observed = service.threads[0], service.observed
    if not observed or serving.spin or serving.io == "polling":
        return service
    work = [step for on in serving.events if on.event == "wakeup" for step in on.steps if isinstance(step, Compute)]
    shares = handler_shares(spec, service)
    runs = [run for handler in service.handlers for run in expected_runs(handler.all_steps, shares[handler.name])]
    rates = trigger_rates(spec, service, 0, None if work else observed.throughput)
    own = 1 + sum(count for step, count in runs if suspends(step))
    own += sum(rate for it, rate in rates if isinstance(it, Every) and it in serving.timers)
    lacking = ((observed.wakeups or 0) if work else sleeps) - own
    if lacking < _NOTABLE * own:
        return service
    if asleep := sum(step.time.mean() * count for step, count in runs if isinstance(step, Sleep)):

        def cut(owner: object, field: Field, value: Any) -> Any:
            return _cut(spec, value, lacking / asleep, spreads=not work) if field.name == "steps" else value

        return replace(service, handlers=tuple(rewrite(handler, cut) for handler in service.handlers))
    if not work:
        return service
    more = part_of(spec, work[0], lacking)
    handlers = tuple(replace(handler, steps=(*more, *handler.steps)) for handler in service.handlers)
    return replace(service, handlers=handlers, observed=replace(observed, wakeups=three_digits(own)))


def _cut(spec: Spec, steps: tuple[Step, ...], rate: float, *, spreads: bool) -> tuple[Step, ...]:
    """`rate` is the wakeups to add for each nanosecond of sleep. The sum keeps its distribution.

    If it `spreads`, the work before a sleep is shared among the pieces, since each finds the caches cold.
    """
    done: list[Step] = []
    for step in steps:
        if not isinstance(step, Sleep) or not (count := round(rate * step.time.mean())):
            done.append(step)
            continue
        each = three_digits(round(_IN_PIECES * step.time.quantile(_SHORT) / count))
        part: tuple[Step, ...] = ()
        if spreads and done and isinstance(before := done[-1], Working):
            done[-1:] = part = part_of(spec, before, 1 / (count + 1))
        pieces = Repeat(times=Constant(count), steps=(Sleep(time=Constant(each)), *part))
        done += [pieces, Sleep(time=_shortened(step.time, count * (each + _SLACK)))]
    return tuple(done)


def _shortened(time: Distribution, by: float) -> Distribution:
    return with_values(time, lambda whole: three_digits(round(max(0, whole - by))))
