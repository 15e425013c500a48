"""Figures that are known only once code is packed: what a batch costs, and how often a loop runs."""

from __future__ import annotations

from dslc.ir.bodies import sequences
from dslc.ir.bodies.plan_code import MOST_TRIPS
from dslc.ir.bodies.program import TRIP_BITS, Batch, Block, Op


def paid(batch: Batch) -> Batch:
    """Sets the cost in the batch's check, now that its instructions are known."""
    ops = [op for block in batch for op in block.ops]
    in_loop = len(ops) > 1 and ops[-2].kind == "loop_tail"
    executed = sum(op.executed for op in ops[: len(ops) - in_loop])

    def priced(op: Op) -> Op:
        return sequences.repriced(op, sequences.check(executed)) if op.kind == "check" else op

    return tuple(block._replace(ops=tuple(map(priced, block.ops))) for block in batch)


def with_trips(batches: list[Batch], trips: float) -> list[Batch]:
    def looped(block: Block) -> Block:
        ops = [sequences.repriced(op, sequences.loop_head(trips)) if op.kind == "loop_head" else op for op in block.ops]
        if any(op.kind == "loop_tail" for op in ops):  # what follows the tail runs once
            ops[-1] = ops[-1]._replace(
                instructions=tuple(step._replace(runs=1 / trips) for step in ops[-1].instructions)
            )
        return block._replace(ops=tuple(ops), trips=trips)

    return [tuple(map(looped, batch)) for batch in batches]


def fit_trips(loops: list[list[Batch]], straight: list[Batch], per_line: float) -> list[list[Batch]]:
    """Scales the loops' trips, so that a lap runs `per_line` instructions for each line of the ring."""
    looped = [block for loop in loops for batch in loop for block in batch]
    once = [block for batch in straight for block in batch]
    wanted = per_line * sum(block.lines for block in looped + once) - _executed(once)
    fitted = []
    for number, loop in enumerate(loops):
        trips = min(MOST_TRIPS, max(1.0, loop[0][0].trips * wanted / _executed(looped)))
        # With an odd sum, the fraction that loops hand on takes every value, and each gets its mean.
        steps = 2 * round(trips * (1 << TRIP_BITS) / 2) + (number == 0)
        fitted.append(with_trips(loop, steps / (1 << TRIP_BITS)))
    return fitted


def _executed(blocks: list[Block]) -> float:
    return sum(block.trips * op.executed for block in blocks for op in block.ops)
