"""Running accounts of what a body's code still owes to its targets."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping

_LEAST_ROOM, _MOST_ROOM = 0.08, 0.12  # of a region's instructions


class Quotas:
    """The account of one region: code whose instructions all run equally often.

    What a region cannot place, since instructions come whole, goes to `carried`. Regions that run
    less often make up for it as far as they can without losing their own shape.
    """

    def __init__(
        self,
        shares: Mapping[Hashable, float],
        carried: dict[Hashable, float],
        instructions: float,
        runs: float,
        *,
        looped: bool,
    ) -> None:
        self.looped = looped
        self._shares, self._carried = shares, carried
        self._instructions = 0.0
        self.rate: dict[Hashable, float] = {}
        for key, share in shares.items():
            # Clusters go by name. The rest are sites and varying branches, which like a `rep` matter more than shape.
            shapes = isinstance(key, str) and not key.startswith("rep")
            limit = (0.3 * share if shapes else min(max(4 * share, _LEAST_ROOM), _MOST_ROOM)) * instructions + 1
            self.rate[key] = max(0.0, share + max(-limit, min(limit, carried.get(key, 0.0) / runs)) / instructions)
        self.placed: defaultdict[Hashable, float] = defaultdict(float)

    @property
    def room_for_rare(self) -> float:
        """How much of one site's or branch's kind a region of this length takes on for others."""
        return _LEAST_ROOM * self._instructions

    def grow(self, instructions: float) -> None:
        self._instructions += instructions

    def owed(self, *keys: Hashable) -> float:
        return sum(self.rate.get(key, 0.0) * self._instructions - self.placed[key] for key in keys)

    def furthest_behind(self, names: Iterable[str]) -> str:
        return min(names, key=lambda name: (self.placed[name] + 0.5) / (self.rate[name] + 1e-12))

    def close(self, runs: float) -> None:
        for key, share in self._shares.items():
            missing = share * self._instructions - self.placed[key]
            self._carried[key] = self._carried.get(key, 0.0) + missing * runs


class Dither:
    """Says yes to a share of the questions, evenly spaced."""

    def __init__(self, share: float) -> None:
        self._share, self._sum = share, 0.5

    def __call__(self) -> bool:
        self._sum += self._share
        due = self._sum >= 1
        self._sum -= due
        return due
