"""Conditions for varying branches: which random or counter bits each one tests."""

from __future__ import annotations

from random import Random

from dslc.ir.bodies import sequences
from dslc.ir.bodies.plan_branches import Varying
from dslc.ir.bodies.program import TICK, Op
from dslc.ir.bodies.quotas import Dither

_MASK_BITS = 31  # a positive 32-bit immediate


class Conditions:
    def __init__(self, usually_taken: float, stalls: float, chased: bool, random: Random) -> None:
        self._random, self._chased = random, chased
        self._taken = Dither(usually_taken)
        # A branch that repeats an earlier one's outcome defeats a simple predictor, but not a real one.
        self._repeats = Dither(min(0.9, max(0.0, -stalls) / 3))
        self._used = 0
        self._last: dict[int, int] = {}

    def restart(self) -> None:
        """Code that runs on its own, as a loop does, must draw its own bits."""
        self._used, self._last = _MASK_BITS, {}

    def branch(self, varying: Varying, skipped: Op, tick_bits: int) -> list[Op]:
        """The counter moves about 2**tick_bits between two runs of this branch."""
        ones = (1 << varying.bits) - 1
        if varying.period:
            shift = min(TICK.bit_length() - 1 + tick_bits + varying.period, _MASK_BITS - varying.bits)
            return [sequences.varying_branch("ticks", ones << shift, self._taken(), skipped)]
        ops = []
        if varying.bits not in self._last or not self._repeats():
            if self._used + varying.bits > _MASK_BITS:
                ops.append(sequences.stir(after_chain=self._chased))
                self._used, self._last = 0, {}
            self._last[varying.bits] = ones << self._used
            self._used += varying.bits
        return [*ops, sequences.varying_branch("random", self._last[varying.bits], self._taken(), skipped)]
