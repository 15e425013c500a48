"""Memory operands: which line each load and store of a batch falls on."""

from __future__ import annotations

from random import Random

from dslc.ir.bodies import sequences
from dslc.ir.bodies.plan_data import DataShare
from dslc.ir.bodies.program import HOT_LINES, INTEGER_OFFSETS, VECTOR_OFFSET, ZERO, DataRing, Memory, Op
from dslc.ir.bodies.quotas import Dither
from dslc.model.body import LINE
from dslc.model.instructions import Form

Access = tuple[str, Form]  # a cluster, and the form chosen for it


class Operands:
    def __init__(self, rings: tuple[DataRing, ...], share: DataShare, stalls: float, random: Random) -> None:
        self._rings, self._random = rings, random
        self._depths, self._weights = list(share.hot), list(share.hot.values())
        self._recent = list(range(HOT_LINES))
        self._chase = Dither(share.chased)
        self._chain = Dither(max(0.0, stalls) / 4)

    def place(self, sites: list[int], accesses: list[Access]) -> list[Op]:
        """Ops in the order in which they must run. There are at least as many accesses as the sites cover."""
        self._random.shuffle(accesses)
        stretches = [self._site(index, accesses) for index in sorted(sites, key=lambda i: self._rings[i].writable)]
        stretches += [[] for _ in accesses]
        self._random.shuffle(stretches)
        return [op for stretch in stretches for op in stretch or [self._hot(accesses.pop())]]

    def _site(self, index: int, accesses: list[Access]) -> list[Op]:
        ring = self._rings[index]
        chased = ring.scattered and self._chase()
        ops = [sequences.advance(index, ring)]
        for line in range(ring.width):
            suitable = (
                position
                for position, (cluster, _) in enumerate(accesses)
                if cluster.startswith("load") or (ring.writable and not chased)
            )
            access = accesses.pop(next(suitable, 0))
            ops.append(self._operation(access, Memory("site", line * ring.spread), chained=chased))
        return ops

    def _hot(self, access: Access) -> Op:
        line = self._recent.pop(self._random.choices(self._depths, self._weights)[0])
        self._recent.insert(0, line)
        chained = access[0] == "load.plain" and self._chain()
        return self._operation(access, Memory("thread", -LINE * (line + 1)), chained=chained)

    def _operation(self, access: Access, line: Memory, *, chained: bool) -> Op:
        cluster, form = access
        if chained and cluster.startswith("load"):
            return sequences.chained_load(Memory(line.base, line.displacement + ZERO))
        offset = self._random.choice(INTEGER_OFFSETS) if form.bank == "integer" else VECTOR_OFFSET
        return sequences.operation(cluster, form, Memory(line.base, line.displacement + offset))
