"""A clone does the work of all the wakeups that its original had."""

import pytest

from dslc.analysis.demand import service_demand
from dslc.frontend.loader import parse_spec
from dslc.model.fields import MS, US
from dslc.model.steps import Compute, Sleep, expected_runs
from dslc.profilers.skeleton.arrange.wakeups import with_wakeups

SPEC = """svc 1
service s {{
  listen main {{ protocol = http }}
  threads loop {{ serves = main, on wakeup {{ compute turn }} }}
  handler get {{ compute turn {{ instructions = 5000 }}, {steps} reply = 8B }}
  observed {{ wakeups = {wakeups} }}
}}
body turn {{ instructions = 1000 }}
"""


def arranged(wakeups, steps=""):
    spec = parse_spec(SPEC.format(wakeups=wakeups, steps=steps)).spec
    return spec, with_wakeups(spec, spec.services[0], sleeps=0)


def test_a_sleep_is_cut_so_that_the_loop_wakes_as_often():
    _, service = arranged(30, "sleep uniform(100ms, 200ms),")
    sleeps = [
        (step.time.mean(), runs) for step, runs in expected_runs(service.handlers[0].steps) if type(step) is Sleep
    ]
    assert 1 + sum(runs for _, runs in sleeps) == 30
    assert sum((time + 50 * US) * runs for time, runs in sleeps) == pytest.approx(150 * MS, rel=0.01)


def test_without_a_body_for_wakeups_the_native_sleeps_count_and_share_the_requests_work():
    text = SPEC.format(wakeups=0, steps="sleep 100ms,").replace(", on wakeup { compute turn }", "")
    spec = parse_spec(text).spec
    runs = expected_runs(with_wakeups(spec, spec.services[0], sleeps=11).handlers[0].steps)
    work = [(step.overrides["instructions"].mean(), count) for step, count in runs if type(step) is Compute]
    assert 1 + sum(count for step, count in runs if type(step) is Sleep) == 11
    assert work == [(500, 1), (500, 9)]


def test_without_a_sleep_the_request_does_that_work():
    spec, service = arranged(3)
    assert service.observed.wakeups == 1
    assert service_demand(spec, service, wakeups=1).instructions == pytest.approx(5000 + 3 * 1000)


def test_wakeups_that_requests_share_stay_as_they_are():
    spec, service = arranged(0.3)
    assert service == spec.services[0]
