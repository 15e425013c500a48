"""Errors, limits and verdicts."""

import pytest

from dslc.lab.validate.verdicts import Validation, compare, skip
from dslc.model.fields import MiB


@pytest.mark.parametrize(
    ("name", "original", "clone", "options", "error", "verdict"),
    [
        ("instructions", 1000, 1039, {}, 0.039, "pass"),
        ("instructions", 1000, 959, {}, -0.041, "fail"),
        ("cpu_time", 100, 125, {"noise": 13}, 0.25, "pass"),
        ("cpu_time", 100, 125, {"noise": 12}, 0.25, "fail"),
        ("cpu_time", 100, 125, {"noise": 50}, 0.25, "unjudged"),
        ("cpu_time", 100, 300, {"noise": 50}, 2, "fail"),
        ("l1i_misses", 0.01, 0.11, {"floor": 1}, 0.1, "pass"),
        ("resident", 2 * MiB, 3 * MiB, {}, 1 / 16, "pass"),
        ("resident", 20 * MiB, 30 * MiB, {}, 0.5, "fail"),
        ("syscalls", 0, 2, {}, 1, "fail"),
        ("syscalls", 0, 0, {}, 0, "pass"),
        ("p99", 100, 900, {"excuse": "another machine"}, 8, "unjudged"),
        ("p99", None, 900, {}, None, "unjudged"),
    ],
)
def test_verdict(name, original, clone, options, error, verdict):
    figure = compare(name, original, clone, **options)
    assert (figure.error, figure.verdict) == (pytest.approx(error), verdict)


def test_judging_nothing_is_no_pass():
    validation = Validation("s", "observed", "here", edited=False)
    validation.add(skip("loads", "no Valgrind"))
    validation.add(skip("stores", "no Valgrind"))
    assert not validation.passed
    assert validation.remarks() == ["Skipped (loads, stores): no Valgrind."]


def test_a_limit_that_noise_widened_is_pointed_out():
    validation = Validation("s", "live", "here", edited=False)
    validation.add(compare("cpu_time", 100, 125, noise=20))
    assert validation.passed
    assert validation.remarks()[0].startswith("Noise widened the limit (CPU time)")
