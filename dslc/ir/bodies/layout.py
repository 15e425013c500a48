"""Pass 8: gives every block its address.

A ring's batches lie in the order in which they run, so any stretch of it is even over a cache's sets.
Within a batch the blocks are shuffled, or the prefetcher would hide every miss. Blocks of the rings
that run all the time are also dealt over several banks, whose distance keeps each block in its sets:
real code is spread over many more pages than its lines would fill.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from random import Random

from dslc.ir.bodies.program import BodyCode, CodeRing
from dslc.ir.bodies.targets import Target
from dslc.model.body import LINE
from dslc.model.fields import KiB

_BANK_ALIGNMENT = 64 * KiB  # a multiple of the way size of first- and most second-level caches
_BANKS = 6
_SKEW = 8 * KiB  # of every other bank: the way size of 64KiB in eight ways
_MOST_CROWDED = 64 * KiB  # larger working sets miss there anyway


def lay_out(bodies: list[BodyCode], target: Target, conflicts: float, random: Random) -> tuple[BodyCode, ...]:
    """Rings with one copy share an address space. Each repeated ring has its own, from zero.

    A cache with twice the sets and half the ways splits each set in two. In the share `conflicts` of
    the sets, all blocks are put into the same half, so that they overflow it as real code does by chance.
    """
    single = sum(ring.lines * LINE for body in bodies for ring in body.rings if ring.copies == 1)
    bank_bytes = -(-(single + _SKEW) // _BANK_ALIGNMENT) * _BANK_ALIGNMENT
    pairs = max(1, round(_BANKS * 2 ** min(0.0, target.stalls)))

    def bank_for(ring: CodeRing, position: int) -> int:
        crowded = ring.working_set <= _MOST_CROWDED and position % _SKEW < conflicts * _SKEW
        skewed = crowded and position // _SKEW % 2
        return (2 * random.randrange(pairs) + skewed) * bank_bytes + skewed * _SKEW

    def order(blocks: int) -> Sequence[int]:
        return range(blocks) if random.random() < target.ease else random.sample(range(blocks), blocks)

    start = 0
    placed = []
    for body in bodies:
        rings = []
        for ring in body.rings:
            if ring.copies == 1:
                rings.append(_place(ring, start, partial(bank_for, ring), order))
                start += ring.lines * LINE
            else:
                rings.append(_place(ring, 0, lambda _: 0, order))
        placed.append(replace(body, rings=tuple(rings)))
    return tuple(placed)


def _place(
    ring: CodeRing, start: int, bank_at: Callable[[int], int], order: Callable[[int], Sequence[int]]
) -> CodeRing:
    position = start + LINE
    batches = []
    for batch in ring.batches:
        blocks = list(batch)
        for index in order(len(blocks)):
            block = blocks[index]
            blocks[index] = block._replace(address=bank_at(position) + position + block.address)
            position += block.lines * LINE
        batches.append(tuple(blocks))
    return replace(ring, batches=tuple(batches), leaf_address=start)
