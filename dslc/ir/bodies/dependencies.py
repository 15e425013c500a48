"""Pass 7: the values that ops read and write.

Ordinary values depend on each other at the spec's distances, in chains that stay short. The long chains of real code
run through loads whose address another load gave. Here one value, the chain, makes those: it is always zero, and a
chained load adds it to its address and loads the next zero into it. A cipher or a hash has few loads, and its long
chain runs through its rounds. There the slow vector ops make the chain, in a value that no other op touches.
"""

from __future__ import annotations

from bisect import bisect
from collections.abc import Callable
from itertools import accumulate
from random import Random

from dslc.analysis.core import core_demand
from dslc.analysis.prediction import between
from dslc.ir.bodies.draft import Draft
from dslc.ir.bodies.operations import OPERATIONS, VALUES, Bank
from dslc.ir.bodies.program import LOADED_WORDS, Op
from dslc.model.body import LINE

_LOAD_LATENCY = OPERATIONS["load.plain"].latency
_BESIDE_CHAIN = 5.0  # cycles by which some short chain lengthens the long one in any window
_LENGTHS = (32, 64, 128, 256, 1 << 20)  # instructions between two restarts; one as long as every window has none
_LINKS = {"alu.add": "chain.step", "mul": "chain.mul"}  # where loads are too few for the chain
_RESTART = "chain.restart"
_TRIALS, _NEARLY = 4, 0.97
_ROUNDS = ("simd.sha", "simd.vaes", "simd.crypto")
_WINDOW = 128  # instructions, within which one stretch of the chain can make up for another
_CHASE_REACH = 512  # instructions within which a core could overlap two misses


def assign_values(draft: Draft) -> None:
    body, random = draft.target.body, draft.random("values")
    cycles, length = _fit_chain(core_demand(body).critical_path)
    if not (rounds := _chained_rounds(draft, cycles)):
        _thread_chain(draft, cycles, length)
    counts = VALUES | {"vector": VALUES["vector"] - bool(rounds)}
    given = body.dependencies.critical_path
    deepest = between(given, 32) if given else float("inf")
    raw, war, waw = (
        _distances(table, random) for table in (body.dependencies.raw, body.dependencies.war, body.dependencies.waw)
    )
    written = {bank: [-9 - value for value in range(count)] for bank, count in counts.items()}
    read = {bank: list(times) for bank, times in written.items()}
    depths = {bank: [0.0] * count for bank, count in counts.items()}

    def source(bank: Bank, now: int, avoid: int = -1) -> int:
        value = _nearest(written[bank], now - raw(), avoid) if raw else 0
        if depths[bank][value] >= deepest:
            value = depths[bank].index(min(depths[bank]))
        return value

    for now, op in enumerate(draft.ops):
        operation = OPERATIONS[op.kind]
        if not operation.operands or op.chained:
            continue
        bank, depth, result = operation.bank, 0.0, -1
        if op in rounds:
            op.values = counts[bank], source(bank, now)
            continue
        values: list[int] = []
        for role in operation.operands:
            if role != "d":
                value = source(bank, now, values[-1] if values else -1)
                read[bank][value], depth = now, max(depth, depths[bank][value])
            elif war and (not waw or now % 2):
                value = _nearest(read[bank], now - war(), -1)
            else:
                times = written[bank]
                value = _nearest(times, now - waw(), -1) if waw else times.index(min(times))
            result = value if role in "du" else result
            values.append(value)
        if result >= 0:
            written[bank][result], depths[bank][result] = now, depth + operation.latency
        op.values = tuple(values)


def _distances(table: dict[int, float] | None, random: Random) -> Callable[[], int] | None:
    if not table:
        return None
    distances, limits = list(table), list(accumulate(table.values()))
    return lambda: distances[min(len(limits) - 1, bisect(limits, random.random()))]


def _nearest(times: list[int], wanted: int, avoid: int) -> int:
    """An op on one value twice, such as its `xor` with itself, would depend on nothing."""
    gaps = [abs(time - wanted) for time in times]
    if avoid >= 0:
        gaps[avoid] = 1 << 60
    return gaps.index(min(gaps))


def _chained_rounds(draft: Draft, cycles: float) -> set[Op]:
    """None unless they can make a longer chain than loads and integer arithmetic can."""

    def most(kinds: tuple[str, ...]) -> float:
        ran = zip(draft.ops, draft.runs, strict=True)
        return sum(OPERATIONS[op.kind].latency * runs for op, runs in ran if op.kind in kinds)

    chosen: set[Op] = set()
    if (possible := most(_ROUNDS)) > most(("load.plain", *_LINKS)):
        share, owed = cycles * draft.work.instructions / possible, 0.5
        for op in (op for op in draft.ops if op.kind in _ROUNDS):
            if (owed := owed + share) >= 1:
                owed -= 1
                chosen.add(op)
    return chosen


def _thread_chain(draft: Draft, cycles: float, length: int) -> None:
    chased = sum(runs for op, runs in zip(draft.ops, draft.runs, strict=True) if op.chained)
    if chased * _CHASE_REACH > 2 * draft.work.instructions:  # a restart would let one chase overlap the next
        length = _LENGTHS[-1]
    wanted, rate, tried = cycles * draft.work.instructions, cycles, []
    for _ in range(_TRIALS):  # stretches without a possible link leave more for the others to do
        links = _links(draft, rate, length)
        made = sum(OPERATIONS[kind].latency * draft.runs[op.index] for op, kind in links.items() if kind != _RESTART)
        tried.append((abs(made - wanted), links))
        if made >= _NEARLY * wanted:
            break
        rate *= min(2.0, wanted / max(1.0, made))
    for op, kind in min(tried, key=lambda trial: trial[0])[1].items():
        op.kind, op.chained = kind, op.chained or kind == "load.plain"


def _links(draft: Draft, cycles: float, length: int) -> dict[Op, str]:
    """The ops that add so many cycles an instruction to the chain, or restart it, and what they become."""
    links, owed, since, most_owed = {}, 0.0, 0.0, max(4.0 * _LOAD_LATENCY, cycles * _WINDOW)
    for op in draft.ops:
        slots = len(OPERATIONS[op.kind].clusters)
        owed, since = min(owed + cycles * slots, most_owed), since + slots
        zero = op.offset % LINE in LOADED_WORDS
        if op.chained or (owed >= _LOAD_LATENCY and op.kind == "load.plain" and op.base == "own" and zero):
            links[op], owed = op.kind, max(owed - _LOAD_LATENCY, -4.0 * _LOAD_LATENCY)
            if op.chained and draft.aims[op][0].kind == "far":  # what follows a chase waits for it
                since = length - _CHASE_REACH
        elif owed >= 2 * _LOAD_LATENCY and op.kind in _LINKS:
            links[op], owed = _LINKS[op.kind], owed - OPERATIONS[op.kind].latency
        elif since >= length and op.kind in ("move.constant", "move.register"):
            links[op], since = _RESTART, 0
    return links


def _fit_chain(paths: dict[int, float]) -> tuple[float, int]:
    """The chain's cycles for each instruction, and its length, that come nearest to the critical paths."""
    fits = []
    for length in _LENGTHS:
        # Each window's share of the chain, and what it lacks without it, both relative to its critical path.
        rows = [
            (min(window, length) / max(1.0, path), 1 - _BESIDE_CHAIN / max(1.0, path)) for window, path in paths.items()
        ]
        cycles = max(0.0, sum(span * lack for span, lack in rows) / sum(span * span for span, _ in rows))
        fits.append((sum((cycles * span - lack) ** 2 for span, lack in rows), cycles, length))
    return min(fits)[1:]
