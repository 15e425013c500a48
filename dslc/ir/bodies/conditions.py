"""Conditions for varying branches: which random or counter bits each one tests."""

from __future__ import annotations

from random import Random

from dslc.ir.bodies import sequences
from dslc.ir.bodies.plan_branches import Varying
from dslc.ir.bodies.program import TICK, Op
from dslc.ir.bodies.quotas import Dither

_MASK_BITS = 31  # a positive 32-bit immediate
_CYCLE_BITS = 3


class Conditions:
    def __init__(self, usually_taken: float, learnable: float, chased: bool, random: Random) -> None:
        self._random, self._chased = random, chased
        self._taken = Dither(usually_taken)
        # A short cycle defeats a small predictor as chance does, but a real one learns it.
        self._learnable = Dither(learnable)
        self._used = 0

    def restart(self) -> None:
        """Code that runs on its own, as a loop does, must draw its own bits."""
        self._used = _MASK_BITS

    def branch(self, varying: Varying, skipped: Op, tick_bits: int) -> list[Op]:
        """The counter moves about 2**tick_bits between two runs of this branch."""
        ones = (1 << varying.bits) - 1
        if varying.period:
            shift = min(TICK.bit_length() - 1 + tick_bits + varying.period, _MASK_BITS - varying.bits)
            return [sequences.varying_branch("ticks", ones << shift, self._taken(), skipped)]
        if self._learnable():
            bits = self._random.sample(range(max(_CYCLE_BITS, varying.bits)), varying.bits)
            return [sequences.varying_branch("ticks", sum(TICK << bit for bit in bits), self._taken(), skipped)]
        ops = []
        if self._used + varying.bits > _MASK_BITS:
            ops.append(sequences.stir(after_chain=self._chased))
            self._used = 0
        ops.append(sequences.varying_branch("random", ones << self._used, self._taken(), skipped))
        self._used += varying.bits
        return ops
