"""Short distributions that keep the mean of what was measured."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import median_low
from typing import TypeVar

from dslc.model.distributions import Constant, Distribution, Quantiles, Weighted
from dslc.model.units import three_digits

_Key = TypeVar("_Key")
_MOST_ROWS = 6
_NEGLIGIBLE = 1e-4  # a row that moves the mean less than this share of it is not worth its line


def commonest(values: Iterable[_Key], default: _Key) -> _Key:
    counts = Counter(values)
    return counts.most_common(1)[0][0] if counts else default


def typical(values: Iterable[int], default: int = 0) -> int:
    return median_low(list(values) or [default])


def shares(counts: Mapping[_Key, float]) -> dict[_Key, float]:
    total = sum(counts.values())
    return {key: three_digits(count / total) for key, count in counts.items()}


def summarise(values: Iterable[int]) -> Distribution:
    """Exact for a few distinct values; else neighbours are merged at their mean, the most alike first."""
    counts = Counter(values)
    total = counts.total()
    mean = sum(value * count for value, count in counts.items()) / total
    usual = counts.most_common(1)[0][0]
    if abs(usual - mean) <= _NEGLIGIBLE * mean and counts[usual] > 0.99 * total:
        return Constant(usual)
    coarse: dict[float, tuple[float, int]] = {}
    for value, count in sorted(counts.items()):
        key = float(f"{value:.1e}") if len(counts) > _MOST_ROWS else value
        coarse[key] = _merged(coarse.get(key, (0, 0)), (value, count))
    rows = list(coarse.values())
    while len(rows) > _MOST_ROWS:
        at = min(range(len(rows) - 1), key=lambda at: _merge_cost(rows[at], rows[at + 1]))
        rows[at : at + 2] = [_merged(rows[at], rows[at + 1])]
    rounded: Counter[float] = Counter()
    for value_mean, count in rows:
        rounded[round(value_mean)] += count
    return Weighted(tuple(shares(rounded).items())) if len(rounded) > 1 else Constant(next(iter(rounded)))


def _merged(first: tuple[float, int], second: tuple[float, int]) -> tuple[float, int]:
    count = first[1] + second[1]
    return (first[0] * first[1] + second[0] * second[1]) / count, count


def _merge_cost(low: tuple[float, int], high: tuple[float, int]) -> float:
    """Ward's criterion, on relative differences."""
    return low[1] * high[1] / (low[1] + high[1]) * ((high[0] - low[0]) / (high[0] + low[0])) ** 2


def whole_numbers_averaging(mean: float) -> Distribution:
    low, fraction = int(mean), round(mean % 1, 3 if mean < 10 else 1)
    if fraction in (0, 1) or mean >= 100:
        return Constant(round(mean))
    return Weighted(((low, round(1 - fraction, 3)), (low + 1, fraction)))


def quantiles_of(times: Sequence[int]) -> Distribution | None:
    ordered = sorted(times)
    ranks = (0.5, 0.9, 0.99) if ordered else ()
    points = tuple((rank, round(three_digits(ordered[int(rank * len(ordered))]))) for rank in ranks)
    return Quantiles(points) if points else None
