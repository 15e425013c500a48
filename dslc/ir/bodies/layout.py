"""Pass 8: gives every block its address.

A ring's batches lie in the order in which they run, so any stretch of it is even over a cache's sets.
Within a batch the blocks are shuffled, or the prefetcher would hide every miss. Blocks of the rings
that run all the time are also dealt over several banks, whose distance keeps each block in its sets:
real code is spread over many more pages than its lines would fill.
"""

from __future__ import annotations

from dataclasses import replace
from random import Random

from dslc.ir.bodies.program import BodyCode, CodeRing
from dslc.model.body import LINE
from dslc.model.fields import KiB

_BANK_ALIGNMENT = 64 * KiB  # a multiple of the way size of first- and most second-level caches
_BANKS = 8
# Every other bank is shifted by this. A cache with longer ways, such as 64KiB in four, then has sets
# that overflow by chance, as it has under real code.
_SKEW = 8 * KiB


def lay_out(bodies: list[BodyCode], stalls: float, random: Random) -> tuple[BodyCode, ...]:
    """Rings with one copy share an address space. Each repeated ring has its own, from zero."""
    single = sum(ring.lines * LINE for body in bodies for ring in body.rings if ring.copies == 1)
    bank_bytes = -(-(single + _SKEW) // _BANK_ALIGNMENT) * _BANK_ALIGNMENT
    banks = 2 * max(1, round(_BANKS / 2 * 2 ** min(0.0, stalls)))
    start = 0
    placed = []
    for body in bodies:
        rings = []
        for ring in body.rings:
            if ring.copies == 1:
                rings.append(
                    _place(ring, start, [bank * bank_bytes + bank % 2 * _SKEW for bank in range(banks)], random)
                )
                start += ring.lines * LINE
            else:
                rings.append(_place(ring, 0, [0], random))
        placed.append(replace(body, rings=tuple(rings)))
    return tuple(placed)


def _place(ring: CodeRing, start: int, banks: list[int], random: Random) -> CodeRing:
    position = start + LINE
    batches = []
    for batch in ring.batches:
        blocks = list(batch)
        for index in random.sample(range(len(blocks)), len(blocks)):
            block = blocks[index]
            blocks[index] = block._replace(address=random.choice(banks) + position + block.address)
            position += block.lines * LINE
        batches.append(tuple(blocks))
    return replace(ring, batches=tuple(batches), leaf_address=start)
