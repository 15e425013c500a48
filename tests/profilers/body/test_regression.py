import numpy as np
import pytest

from dslc.profilers.body.regression import are_told_apart, regress

WAKEUP = np.array([True, False])
COSTS = np.array([[400.0, 30.0], [1000.0, 5.0]])  # instructions and misses, of a wakeup and of a request


def turns(requests):
    return np.column_stack([np.ones(len(requests)), requests])


def test_costs_come_back_where_wakeups_share_requests():
    counts = turns(np.random.default_rng(1).integers(1, 9, 500))
    assert are_told_apart(counts, WAKEUP)
    assert regress(counts, counts.T @ counts @ COSTS, 0) == pytest.approx(COSTS, rel=0.01)


@pytest.mark.parametrize("seed", range(5))
def test_what_the_turns_cannot_divide_goes_by_instructions(seed):
    counts = turns([1] * 4999 + [2])
    assert not are_told_apart(counts, WAKEUP)
    figures = counts @ COSTS * np.random.default_rng(seed).uniform([0.99, 0.5], [1.01, 1.5], (5000, 2))
    found = regress(counts, counts.T @ figures, 0)
    assert found.sum(axis=0) == pytest.approx(COSTS.sum(axis=0), rel=0.02)
    wakeup, request = found[:, 1] / found[:, 0]
    assert wakeup == pytest.approx(request, rel=0.2)
