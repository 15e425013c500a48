"""A path while the passes work on it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Literal, TypeVar

import numpy as np

from dslc.ir.bodies.curves import Rows
from dslc.ir.bodies.models import Array
from dslc.ir.bodies.operations import OPERATIONS
from dslc.ir.bodies.overhead import LAP, QUEUE, RESUME, Cost
from dslc.ir.bodies.program import Function, Op
from dslc.ir.bodies.targets import Target
from dslc.ir.bodies.work import Work, spent_by

_Item = TypeVar("_Item")
Form = tuple[str, int, int]  # streams of one form may share their rings
PATTERN_BITS = 64
CALLS = ("call", "call.indirect", "call.copy")
SHARED_LINES = 16  # the fewest that threads write by turns
ALWAYS_TAKEN = (*CALLS, "jump.indirect", "jump.varying", "jump", "return", "loop.end", "resume", "leave")


@dataclass(eq=False)
class Stream:
    """The objects of one shape that a path takes from one queue."""

    kind: Literal["near", "far", "shared", "code", "connection", "thread"]
    heads: int
    width: int
    rows: Rows  # the lines that it brings in a lap, by working set
    lines: float  # of one object
    sites: int  # the objects that a lap takes. Those beyond the rows' needs are the last one again
    ordered: bool = False  # by address
    chased: float = 0.0  # the share of heads that wait for the one before
    private: float = 0.0  # the largest working set of which each core has its own copy
    number: int = -1  # of its queue

    @property
    def form(self) -> Form:
        return self.kind, self.heads, self.width

    @property
    def queued(self) -> bool:
        """The others' objects are the state of the connection, and the runtime's for the thread."""
        return self.kind not in ("connection", "thread")


@dataclass
class Hot:
    """What a lap touches at fixed addresses, of code or of data."""

    rows: Rows = field(default_factory=dict)
    whole: Rows = field(default_factory=dict)  # with what its objects add
    beside: Rows = field(default_factory=dict)  # the other paths', among whose misses its own errors are felt
    footprint: float = 0.0
    steady: float = 0.0  # the runtime's lines whose misses count as the body's
    known: dict[int, float] = field(default_factory=dict)  # the chance that one of them has each place
    apart: bool = False  # whether they are others than the main path's
    resident: float = 0.0  # those of them that are touched all through a lap, as the stack is
    known_residents: tuple[int, ...] = ()
    stretches: int = 5  # that the others lie in, beyond one
    passing: float = 0.0  # other lines that it has no say in
    away: float = 0.0  # what other paths touch between two of its laps


@dataclass(eq=False)
class Draft:
    target: Target
    seed: str
    laps: int  # in a `compute`
    work: Work  # of a lap, with the runtime's
    stage: float  # instructions; 0 if it only ever runs whole laps
    code: Hot = field(default_factory=Hot)
    data: Hot = field(default_factory=Hot)
    lends: bool = False  # another handler runs the start of its lap
    seldom: bool = False  # it serves no request, and the models do not follow it
    streams: list[Stream] = field(default_factory=list)
    driving: Cost = field(default_factory=Cost)  # the runtime's work for a lap
    functions: list[Function] = field(default_factory=list)
    aims: dict[Op, tuple[Stream, int, int]] = field(default_factory=dict)  # an object's head and line, by operand
    lines: dict[Op, int] = field(default_factory=dict)  # the hot line, by operand
    ops: list[Op] = field(default_factory=list)
    order: Array = field(default_factory=lambda: np.empty(0, int))  # a lap, as indices into `ops`
    runs: list[int] = field(default_factory=list)  # of each op in a lap
    stages: list[int] = field(default_factory=list)  # the instructions up to the end of each
    borrowed: float = 0.0  # the main path's laps that its first step runs too, by their ops
    credit: int = 0  # and in instructions

    @property
    def copies(self) -> Stream | None:
        """The stream of its copied function."""
        return next((stream for stream in self.streams if stream.kind == "code"), None)

    def random(self, purpose: str) -> Random:
        """Each pass has its own, so that a change in one reshuffles nothing in the others."""
        return Random(f"{self.seed}/{purpose}")

    def between(self, other: Draft) -> float:
        """The chance that the other path runs between two laps of this one."""
        return 0.0 if other is self or self.laps > 1 else min(1.0, other.target.runs() / self.target.runs())

    def evicted_by(self, other: Draft) -> float:
        """The same, as far as this one's curves count it. A profile charges all such misses to the lighter path."""
        lighter = (
            other.target.runs() * other.target.work.instructions < self.target.runs() * self.target.work.instructions
        )
        return 0.0 if lighter and self.target.body.includes_runtime else self.between(other)

    def stopping(self) -> Cost:
        """Of stopping within a lap: the code is entered once more, and every queue is looked at."""
        entering = Cost(sum(len(OPERATIONS[kind].clusters) for kind in ("enter", "resume", "leave")))
        return LAP + RESUME + QUEUE * sum(stream.queued for stream in self.streams) + entering

    def unroll(self) -> None:
        """Numbers the ops, and lists them as a lap runs them."""
        self.ops = [op for function in self.functions for op in function.ops]
        for index, op in enumerate(self.ops):
            op.index = index
        unrolled: dict[int, list[int]] = {}
        for number, function in reversed(list(enumerate(self.functions))):  # callees come after their callers
            order = unrolled[number] = []
            for op in function.ops:
                order.append(op.index)
                if op.kind in CALLS:
                    order += unrolled[op.target]
                elif op.kind == "loop.end":
                    order += order[1:] * (function.trips - 1)
        self.order = np.array(unrolled[0])
        self.runs = np.bincount(self.order, minlength=len(self.ops)).tolist()

    def chances(self) -> Array:
        """That each op which varies takes its branch, and so skips the filler after it."""
        ones = self.pattern_bits([op for op in self.ops if op.way == "pattern"])
        shares = np.bincount(self.order, ones, len(self.ops)) / np.maximum(1, self.runs)
        return np.where([op.way == "coin" for op in self.ops], 0.5, shares)

    def pattern_bits(self, testing: list[Op]) -> Array:
        """The bit that each op of a lap finds, if just those test the pattern. It is 0 for the others."""
        tests = np.isin(self.order, [op.index for op in testing])
        patterns = np.array([op.number * (op.kind == "pattern.set") for op in self.ops], np.uint64)[self.order]
        sets = np.array([op.kind == "pattern.set" for op in self.ops])[self.order]
        last, used = np.maximum.accumulate(np.arange(len(sets)) * sets), np.cumsum(tests)
        places = np.asarray((used[last] - used) % PATTERN_BITS, np.uint64)  # the highest comes first
        return np.asarray(np.right_shift(patterns[last], places).astype(np.uint8) & tests)

    def fillers(self) -> Array:
        """How many each op runs."""
        return np.where([op.kind.endswith(".varying") for op in self.ops], 1 - self.chances(), 0)

    def executed(self) -> dict[str, float]:
        """A lap's instructions by cluster, with the runtime's for it."""
        kinds: dict[str, int] = {}
        for op, runs in zip(self.ops, self.runs, strict=True):
            kinds[op.kind] = kinds.get(op.kind, 0) + runs
        mix = spent_by(self.driving)
        mix["alu.add"] += round(float(self.fillers() @ self.runs), 6)
        for kind, runs in kinds.items():
            for cluster in OPERATIONS[kind].clusters:
                mix[cluster] = mix.get(cluster, 0) + runs
        return mix


def pick(candidates: Sequence[_Item], weights: Sequence[float], total: float) -> list[_Item]:
    """The first candidates whose weights fit into `total`, and one more if that comes closer."""
    chosen, nearest = [], None
    for candidate, weight in zip(candidates, weights, strict=True):
        if weight <= total:
            chosen.append(candidate)
            total -= weight
        elif nearest is None or weight < nearest[0]:
            nearest = weight, candidate
    return [*chosen, nearest[1]] if nearest and nearest[0] < 2 * total else chosen
