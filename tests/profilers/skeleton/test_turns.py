"""Joining the turns in which requests overlap."""

from dslc.profilers.harness.calls import Turn
from dslc.profilers.skeleton.attribute.turns import _whole_requests


def test_overlapping_requests_are_counted_in_the_phase_of_their_work():
    turns = [Turn("loop", (2 * at, 2 * at + 1), {"work": 1}) for at in range(30)]
    always_in_flight = {2 * at: 2 * at + 2 for at in range(30)}
    phases = [1] * 19 + [2] * 41
    joined = list(_whole_requests(turns, always_in_flight, phases))
    assert [(phases[turn.calls[0]], turn.activities["work"]) for turn in joined] == [(1, 10), (2, 20)]


def test_a_blocking_threads_requests_keep_a_turn_each():
    """Each turn has the reply to one request, and ends with the read of the next."""
    turns = [Turn("sessions", (2 * at, 2 * at + 1), {"work": 1}) for at in range(30)]
    replies = {2 * at + 1: 2 * at + 2 for at in range(29)}
    assert list(_whole_requests(turns, replies, ())) == turns
