"""The lines and pages that the runtime touches in every lap, as far as their places are fixed.

A place is an address modulo the period, in lines, as in backends/runtime/core/places.h. The bodies' hot lines, and each
scope's rings, start at place 0.
"""

from __future__ import annotations

from dslc.ir.bodies.models import ZONE

PERIOD = 32 * ZONE
WORKER, STACK, ARENA, TABLES = 32, ZONE + 53, 2 * ZONE, 3 * ZONE
THREAD_STEP = 2 * ZONE - 5
CONNECTION_ROOM = 5  # the runtime's own lines, before the bodies' state for a connection
CONNECTION_LINES = (-CONNECTION_ROOM, 1 - CONNECTION_ROOM)  # those of them that every request touches
STACK_LINES = 5

# A worker's own fields, its events and its input.
WORKER_LINES = (WORKER, WORKER + 1, WORKER + 5, WORKER + 6, WORKER + 23)
STACK_TOP = tuple(range(STACK - 1 - STACK_LINES, STACK - 1))
SHARED_PAGES = (TABLES // ZONE, ARENA // ZONE)
_IN_TABLES, _TABLE_LINES = 0.7, 28

# backends/runtime/request.ld keeps a request's code in the first halves of a few pages.
REQUEST_PAGES = (0, 1, 2)  # that every request runs, by their sets in a TLB
_CODE_PAGES, _LINES_A_PAGE = 8, 17
_GATHERED = 0.99  # of the runtime's lines; the others are libraries'


def table_lines(count: float) -> dict[int, float]:
    """The chance that each place holds one of so many other lines of data. Most are at the start of the tables."""
    return {2 * PERIOD + TABLES + line: min(1.0, _IN_TABLES * count / _TABLE_LINES) for line in range(_TABLE_LINES)}


def code_lines(count: float) -> dict[int, float]:
    """The chance that each place holds one of so many lines of the runtime's code."""
    pages = max(1, min(_CODE_PAGES, round(count / _LINES_A_PAGE + 0.3)))
    each = min(_GATHERED * count / pages, 1.25 * _LINES_A_PAGE) / (ZONE // 2)
    return {page * ZONE + line: each for page in range(pages) for line in range(ZONE // 2)}
