"""The IR of a service's bodies.

A body is an endless stream of instructions, of which each `compute` runs a stretch. It is made of
*code rings*, one for each large working set: a ring is a cycle of blocks that resumes where it last
stopped, so its lines come round again only after its whole length. Small working sets are loops
inside a ring. The body's driver deals a `compute`'s instructions among its rings.

Data lives in *data rings*, which all bodies of the process share. A *site* moves a ring's cursor one
step, and the next few memory operands fall on that step's lines. All other operands fall on a few
hot lines of the thread's own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

from dslc.model.body import LINE
from dslc.model.distributions import Distribution
from dslc.model.instructions import AVX_LEVEL, Form
from dslc.model.steps import Compute

# A thread's block, by offset from the thread pointer. backends/runtime/body.c mirrors it.
HOT_LINES = 12  # below the pointer
RANDOM, LEFT, ROUND, SLOT, CONNECTION, REFILL, CPU_OFFSET, SLOTS = range(0, 64, 8)
CURSORS, CURSOR_BYTES = 64, 16
CURSOR_BASE = 8  # within a cursor: the address of its ring, or of its current segment

# A code ring's state, kept for each CPU.
CREDIT, RESUME, COUNTERS, STATE_BYTES = 0, 8, 16, 24

# Within any data line. Nothing is ever stored at ZERO, so a load from it can feed the next address.
INTEGER_OFFSETS, ZERO, VECTOR_OFFSET = (0, 8, 16), 24, 32

# Fixed-point fraction bits: of a ring's instruction credit, a cursor's position and a loop's trips.
CREDIT_BITS, POSITION_BITS, TRIP_BITS = 17, 18, 7
TICK = 1 << 16  # the counters' upper half counts laps and trips; the lower holds a loop's trips to go


class Memory(NamedTuple):
    base: Literal["thread", "site"]
    displacement: int
    chained: bool = False  # it waits for the last chained load


class Instruction(NamedTuple):
    cluster: str  # empty for a label or dead bytes
    form: Form
    memory: Memory | None = None
    runs: float = 1.0  # executions each time that its op runs
    direction: Literal["", "taken", "untaken", "either"] = ""  # a conditional branch's usual way
    registers: tuple[tuple[str, str], ...] = ()  # by operand
    padding: int = 0  # redundant prefixes

    @property
    def size(self) -> int:
        memory = self.memory
        if memory is None:
            return self.form.size + self.padding
        displacement = 0 if memory.displacement == 0 else 1 if -128 <= memory.displacement < 128 else 4
        return self.form.size + self.padding + displacement + memory.chained


class Op(NamedTuple):
    """Instructions that stay together. `sequences.py` has one builder for each kind, which says what `values` hold."""

    kind: str
    instructions: tuple[Instruction, ...]
    values: tuple[int, ...] = ()
    elsewhere: tuple[str, ...] = ()  # the clusters that it runs in its ring's leaf line

    @property
    def executed(self) -> float:
        return sum(instruction.runs for instruction in self.instructions if instruction.cluster) + len(self.elsewhere)

    @property
    def size(self) -> int:
        return sum(instruction.size for instruction in self.instructions)


class Block(NamedTuple):
    """Ops that run in address order; the last goes on to the ring's next block."""

    ops: tuple[Op, ...]
    lines: int
    trips: float = 1.0  # executions a lap
    address: int = 0  # until layout, the offset within its first line


Batch = tuple[Block, ...]  # neighbours, which layout may shuffle


@dataclass(frozen=True)
class CodeRing:
    working_set: int
    batches: tuple[Batch, ...]
    copies: int  # a large ring is one stretch of code many times over
    share: float  # of the instructions that the driver deals
    leaf_address: int = 0  # of the line that holds its `ret` and its indirect jump

    @property
    def blocks(self) -> Iterator[Block]:
        return (block for batch in self.batches for block in batch)

    @property
    def lines(self) -> int:
        """Of one copy."""
        return 1 + sum(block.lines for block in self.blocks)

    @cached_property
    def lap(self) -> dict[str, float]:
        """The instructions executed in one pass over one copy, by cluster."""
        executed: dict[str, float] = {}
        for block in self.blocks:
            tally(executed, block.ops, block.trips)
        return executed

    @property
    def lap_length(self) -> float:
        return sum(self.lap.values())

    def with_ops(self, change: Callable[[Op], Op]) -> CodeRing:
        """Applies `change` to every op, in the order in which they run."""
        batches = tuple(
            tuple(block._replace(ops=tuple(map(change, block.ops))) for block in batch) for batch in self.batches
        )
        return replace(self, batches=batches)


def tally(counts: dict[Any, float], ops: Iterable[Op], weight: float = 1.0) -> None:
    """Adds what `ops` execute to `counts`, by cluster."""
    for op in ops:
        for instruction in op.instructions:
            if instruction.cluster:
                counts[instruction.cluster] = counts.get(instruction.cluster, 0) + weight * instruction.runs
        for cluster in op.elsewhere:
            counts[cluster] = counts.get(cluster, 0) + weight


@dataclass(frozen=True)
class DataRing:
    """Step `i` of segment `j` covers the lines at `j * segment_stride + i * stride + k * spread`, for k below `width`.

    A ring with one segment is swept by each thread on its own. Of a larger one, each thread takes the next
    segment from a cursor that all share, and visits its steps in the order `i * multiplier` modulo `steps`.
    """

    working_set: int
    scope: Literal["thread", "connection", "process"]
    writable: bool
    width: int
    steps: int
    stride: int
    spread: int = LINE
    segments: int = 1
    segment_stride: int = 0
    scattered: bool = False

    @property
    def multiplier(self) -> int:
        return int(self.steps * 0.618) | 1 if self.scattered else 1

    @property
    def lines(self) -> int:
        return self.width * self.steps * self.segments

    @property
    def extent(self) -> int:
        last = (self.segments - 1) * self.segment_stride + (self.steps - 1) * self.stride
        return last + (self.width - 1) * self.spread + LINE


@dataclass(frozen=True)
class BodyCode:
    name: str
    symbol: str
    rings: tuple[CodeRing, ...]
    round: int  # the most instructions that the driver deals at a time
    first_state: int  # index of its first ring's state

    def uses(self, *clusters: str) -> bool:
        return any(name.startswith(clusters) for ring in self.rings for name in ring.lap)


@dataclass(frozen=True)
class Entry:
    """How a `compute` calls its body: with `max(0, draw * scale + offset)` instructions."""

    symbol: str
    instructions: Distribution
    scale: float
    offset: float


@dataclass(frozen=True)
class BodyProgram:
    bodies: tuple[BodyCode, ...]
    data: tuple[DataRing, ...]
    string_bytes: int  # the buffer that `rep` instructions work in, after the thread's cursors
    entries: tuple[tuple[Compute, Entry], ...]
    level: int  # index into ISA_LEVELS
    warnings: tuple[str, ...]

    @property
    def uses_vex(self) -> bool:
        return self.level >= AVX_LEVEL

    def entry(self, step: Compute) -> Entry:
        """Equal steps can stand in places with different overheads, so the very object is looked for first."""
        same = (entry for known, entry in self.entries if known is step)
        return next(same, None) or next(entry for known, entry in self.entries if known == step)


def cursor_offset(ring: int) -> int:
    return CURSORS + ring * CURSOR_BYTES


def string_offset(rings: int) -> int:
    """Where a thread's string buffer starts, given the number of data rings."""
    return -(-cursor_offset(rings) // LINE) * LINE


def slot_bytes(program: BodyProgram) -> int:
    """The state of all code rings for one CPU, in whole lines."""
    return -(-sum(len(body.rings) for body in program.bodies) * STATE_BYTES // LINE) * LINE
