"""Packs a batch's ops into blocks that each span a planned number of cache lines."""

from __future__ import annotations

import math
from itertools import pairwise
from random import Random

from dslc.ir.bodies.program import Batch, Block, Instruction, Op
from dslc.model.body import LINE

_MOST_PREFIXES = 4  # more would slow some decoders
_LONGEST = 15
# Small predictors share counters between branches whose addresses end alike. With one usual
# direction for each ending, sharing does no harm, and misses come only from where they are planned.
_ENDINGS = {"either": (0,), "taken": (1, 3), "untaken": (2,)}


def blocks_wanted(lines: int, instructions: float, jumps: int) -> int:
    """As many blocks as there are jumps to end them, within what the lines' bytes allow."""
    per_line = instructions / lines
    most = lines if per_line <= 9 else lines // 2 if per_line <= 11.5 else lines // 4
    # Only a block's first and last lines can be partly empty.
    fullest = per_line * (3 + _MOST_PREFIXES) * 0.85
    longest = lines if fullest >= LINE else max(1, int((2 * LINE - 24) / (LINE - fullest)))
    return max(1, math.ceil(lines / longest), min(most, jumps))


def pack(ops: list[Op], leaves: list[Op], lines: int, random: Random) -> Batch:
    """Each of `leaves` ends one block."""
    blocks: list[Block] = []
    total = sum(op.executed for op in ops)
    position, used, executed = 0, 0, 0.0
    for number, leave in enumerate(leaves, 1):
        span = max(1, round(lines * number / len(leaves)) - used)
        start, room = position, span * LINE - leave.size - 2.0
        if number == len(leaves):
            position = len(ops)
        # A loop's tail must end its last block.
        while position < len(ops) - 1 and executed + ops[position].executed / 2 <= total * (used + span) / lines:
            room -= ops[position].size + sum(1.2 for step in ops[position].instructions if step.direction)
            if room < 0 and position > start:
                break
            executed += ops[position].executed
            position += 1
        blocks.append(_block([*ops[start:position], leave], span, random))
        used += blocks[-1].lines
    return tuple(blocks)


def _block(ops: list[Op], lines: int, random: Random) -> Block:
    instructions = [instruction for op in ops for instruction in op.instructions]
    # The first instruction stays within its line: simulators count one that straddles two as one miss.
    first = next(instruction.size for instruction in instructions if instruction.size)
    latest = (LINE - first - _MOST_PREFIXES) // 4 * 4
    padding = _filling(instructions, (lines - 1) * LINE - latest + 4)
    size = _align(instructions, padding)
    lines = min(max(lines, -(-size // LINE)), -(-(size + latest) // LINE))
    earliest = max(0, (lines - 1) * LINE - size + 1)
    offset = 4 * random.randint(-(-earliest // 4), min(latest, lines * LINE - size) // 4)
    pads = iter(padding)
    padded = tuple(
        op._replace(
            instructions=tuple(step._replace(padding=pad) if (pad := next(pads)) else step for step in op.instructions)
        )
        for op in ops
    )
    return Block(padded, lines, address=offset)


def _filling(instructions: list[Instruction], least: int) -> list[int]:
    """Prefixes, evenly spread, that stretch the instructions towards `least` bytes."""
    padding = [0] * len(instructions)
    lacking = least - sum(instruction.size for instruction in instructions)
    if lacking <= 0:
        return padding
    sized = [index for index, instruction in enumerate(instructions) if instruction.size]
    before_branch = {index for index, following in pairwise(sized) if instructions[following].direction}
    free = [
        index for index in sized if index not in before_branch and not instructions[index].cluster.startswith("rep")
    ]
    for prefixes in range(1, _MOST_PREFIXES + 1):
        for index in free:
            if lacking > 0 and instructions[index].size + prefixes <= _LONGEST:
                padding[index] = prefixes
                lacking -= 1
    return padding


def _align(instructions: list[Instruction], padding: list[int]) -> int:
    """Pads what precedes each branch, so that its address ends as its direction asks. Returns the bytes in all."""
    position, previous = 0, None
    for index, instruction in enumerate(instructions):
        if instruction.direction and previous is not None:
            shift = min((ending - position) % 4 for ending in _ENDINGS[instruction.direction])
            padding[previous] += shift
            position += shift
        if instruction.size:
            position += instruction.size + padding[index]
            previous = index
    return position
