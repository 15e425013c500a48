"""Writes measured figures as a body, rounded as a person would."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from dslc.analysis.demand import NEAR, body_demand
from dslc.analysis.demand import misses as misses_of
from dslc.model.body import PAGE, WIDER_CACHES, Body, Branches, Dependencies
from dslc.model.distributions import Constant
from dslc.model.fields import KiB, MiB
from dslc.model.instructions import CLUSTERS
from dslc.model.units import round_size, significant, three_digits
from dslc.profilers.valgrind.counters import Figures, curve, mispredictions, table
from dslc.profilers.valgrind.records import PATTERNS
from dslc.profilers.valgrind.shapes import REPEATS_ENDED

_Key = TypeVar("_Key")
_RARE_CLUSTER = 2e-4
_COSTLY = ("div", "float.div", "lock", "rep")  # kept however rare
_RARE_MISS = 4e-6  # an instruction; a working set with fewer joins its neighbour
_FEW_MISSES, _WORTH_A_ROW = 2e-5, 0.05  # an instruction; and of the misses at its size
_FILL_OF_RESIDENT = 0.8
_MOST_REPEATS = 16_000  # longer ones are written as more and shorter, or a short run would see too few
_SPARSENESS = 8  # the size of code's pages over that of its lines, at most
_FEW_CODE_MISSES = 2e-4  # an instruction; with fewer in 32KiB, those in 8KiB say more of their order
_RARE_RETURN_MISS = 1 / 20_000  # an instruction
_ONCE = 0.95  # a run, less what the regression may be off by
_RARE_SITE_MISS = 0.001  # of taken branches; the curve ends below it
_ROUNDS = 8  # for `data` and the reach of the connections' state, which depend on each other


def true_instructions(figures: Figures) -> float:
    """With each `rep` counted once."""
    return figures["instructions"] - _repeats(figures)


def _repeats(figures: Figures) -> float:
    strings = sum(count for name, count in table(figures, "mix").items() if str(name).startswith("rep"))
    return max(0.0, min(strings - figures.get(REPEATS_ENDED, 0.0), 0.99 * figures["instructions"]))


def describe(name: str, figures: Figures, code_bytes: int, resident: int, *, clients: int, threaded: bool) -> Body:
    """`code_bytes` and `resident` are the whole server's, and bound its working sets. It had so many `clients`."""
    count = max(1.0, true_instructions(figures))
    mix, repeats = _mix(figures, count)
    accesses = max(1.0, figures["loads"] + figures["stores"])
    own = min(figures["connection_lines"], accesses / 2)
    code = curve(figures, "code")
    visits = min(count, max(figures["visits"], code[KiB], count / 64))
    most_code, most_data = max(4 * KiB, 2 << code_bytes.bit_length()), _footprint(resident)
    optional = _patterns(figures, count)
    if repeats:
        optional["repeats"] = Constant(three_digits(round(repeats)))
    if own > 0.2:
        optional["per_connection"] = three_digits(own / accesses)
    if threaded:
        optional["private"] = round(max(0.0, 1 - figures["foreign"] / accesses), 4)
        if (far := figures["data", NEAR]) > _RARE_MISS * count:
            optional["private_misses"] = round(max(0.0, 1 - figures["foreign_misses"] / far), 2)
        optional["shared"] = significant(min(1.0, figures["shared"] / accesses), 2)
    body = Body(
        name=name,
        instructions=Constant(three_digits(round(count))),
        includes_runtime=True,
        mix=mix,
        code=_working_sets(code, visits, most_code, count),
        code_pages=_working_sets(curve(figures, "code_pages"), visits, max(16 * PAGE, _SPARSENESS * most_code), count),
        code_sequential=_code_sequential(figures, count),
        call_depth=_call_depth(figures, count),
        instructions_per_line=three_digits(count / visits),
        data=_working_sets(curve(figures, "data"), accesses - own, most_data, count),
        data_pages=_working_sets(curve(figures, "data_pages"), accesses, most_data, count),
        branches=_branches(figures),
        dependencies=_dependencies(figures),
        **optional,
    )
    return _beside_connections(body, curve(figures, "data", "connection"), accesses, most_data, clients)


def _beside_connections(body: Body, misses: dict[int, float], accesses: float, largest: int, clients: int) -> Body:
    """With the `data` that makes those misses, together with the ones that `per_connection` stands for."""
    rest, count = None, body.instructions.mean()
    for _ in range(_ROUNDS):
        served, alone = body_demand(body, clients), body_demand(body)
        lacking = {size: each - served.data_misses(size) + alone.data_misses(size) for size, each in misses.items()}
        # Half a step at a time, since a whole one can overshoot by as much as it mends.
        rest = {size: (each + rest[size]) / 2 for size, each in lacking.items()} if rest else lacking
        body = replace(body, data=_working_sets(rest, accesses * (1 - body.per_connection), largest, count))
    return body


def _patterns(figures: Figures, count: float) -> dict[str, Any]:
    words = dict(zip(PATTERNS, ("sequential", "scattered", "chase"), strict=True))
    far = {word: figures[f"far_{name}"] for name, word in words.items()}
    near = {word: max(0.0, figures[name] - far[word]) for name, word in words.items()}
    told = [_shares(misses, 0.01, 2) for misses in (near, far) if sum(misses.values()) > _RARE_MISS * count]
    fields: dict[str, Any] = dict(zip(("pattern", "far_pattern"), told, strict=False))
    if figures["clusters"] > _RARE_MISS * count:
        fields["burst"] = significant(min(1024.0, max(1.0, (far["scattered"] + far["chase"]) / figures["clusters"])), 2)
    return fields


def _code_sequential(figures: Figures, count: float) -> float:
    exposed = 1 - Body.code_sequential
    for size, prior in ((8 * KiB, _RARE_MISS * count), (NEAR, _FEW_CODE_MISSES * count)):
        exposed = (figures["exposed_code", size] + prior * exposed) / (figures["code", size] + prior)
    return round(max(0.0, 1 - exposed), 2)


def _call_depth(figures: Figures, count: float) -> int:
    """Each entry that a stack lacks costs a nest one miss, so the misses are linear between the measured stacks."""
    missed = {0: figures.get(("mix", "call.return"), 0.0)} | curve(figures, "returns")
    depths = np.arange(1, max(missed) + 1)
    enough = np.interp(depths, list(missed), list(missed.values())) < max(_ONCE, _RARE_RETURN_MISS * count)
    return int(depths[enough][0] if enough.any() else depths[-1])


def _shares(counts: dict[_Key, float], least: float, digits: int = 3) -> dict[_Key, float]:
    """Rounded shares; the largest takes up what is dropped and rounded away, so that they sum to one."""
    total = sum(counts.values())
    shares = {key: significant(count / total, digits) for key, count in counts.items() if count / total > least}
    largest = max(shares, key=shares.__getitem__)
    shares[largest] = round(shares[largest] + 1 - sum(shares.values()), digits)
    return shares


def _mix(figures: Figures, count: float) -> tuple[dict[str, float], float]:
    measured = table(figures, "mix")
    mix = {name: measured.get(name, 0.0) for name in CLUSTERS}
    # A body has one mean for its repeats, so each kind of `rep` gets its share of the repeats, not of the instructions.
    strings = {name: mix[name] for name in mix if name.startswith("rep")}
    repeats, ended = _repeats(figures), figures.get(REPEATS_ENDED, 0.0)
    ended = max(ended, repeats / _MOST_REPEATS)
    mix |= {name: ended * runs / (sum(strings.values()) or 1.0) for name, runs in strings.items()}
    repeats = repeats / ended if ended else 0.0
    mix["move.register"] += 1e-6 * count
    mix = {name: share / sum(mix.values()) for name, share in mix.items()}

    # Some loads and stores belong to other classes, as a jump through memory does. Plain ones stand in for them.
    demand = body_demand(Body(name="", instructions=Constant(count), mix=mix, repeats=Constant(repeats)))
    for name, lacking in (
        ("load.plain", figures["loads"] - demand.loads),
        ("store.plain", figures["stores"] - demand.stores),
    ):
        donor = max(("move.register", "alu.add", "alu.compare"), key=mix.__getitem__)
        moved = max(-mix[name], min(mix[donor], lacking / count))
        mix[name] += moved
        mix[donor] -= moved
    kept = {name: share for name, share in mix.items() if share > _RARE_CLUSTER or name.startswith(_COSTLY)}
    if repeats * ended < _RARE_CLUSTER * count:
        kept, repeats = {name: share for name, share in kept.items() if not name.startswith("rep")}, 0.0
    return _shares(kept, 1e-6 if not repeats else 1e-8), repeats


def _footprint(resident: int) -> int:
    """The largest working set. The compiler fills most of it, and that must fit the resident memory."""
    return max(MiB, round_size(min(1 << (resident - 1).bit_length(), resident / _FILL_OF_RESIDENT), 2))


def _working_sets(misses: dict[int, float], accesses: float, largest: int, instructions: float) -> dict[int, float]:
    """What misses in every cache, as a stream of new data does, goes to the largest set."""
    counts: dict[int, float] = {}
    placed = 0.0
    sizes = [size for size in misses if size < largest and size not in WIDER_CACHES]
    for size, smaller in zip([largest, *reversed(sizes)], reversed(sizes), strict=False):
        beyond = min(accesses, misses[smaller]) - placed
        if beyond > max(_RARE_MISS * instructions, 0.02 * placed):
            counts[size] = beyond
            placed += beyond
    counts[sizes[0]] = accesses - placed
    for size in reversed(WIDER_CACHES):
        if size in misses:
            counts = _with_row_between(counts, size, misses[size], _FEW_MISSES * instructions)
    return _shares(dict(sorted(counts.items())), 1e-9)


def _with_row_between(counts: dict[int, float], size: int, missed: float, few: float) -> dict[int, float]:
    """Where misses fall sooner than the row around `size` says, part of that row becomes one that ends there.

    The new row starts below the smaller power of two, so a third of it comes out of that one's.
    """
    smaller, larger = size * 2 // 3, size * 4 // 3
    too_many = misses_of(counts, size) - missed
    moved = min(2 * too_many, counts.get(larger, 0.0), 2 * counts.get(smaller, 0.0))
    if moved / 2 < max(few, _WORTH_A_ROW * missed):
        return counts
    return counts | {smaller: counts[smaller] - moved / 2, size: 1.5 * moved, larger: counts[larger] - moved}


def _executed(figures: Figures, *clusters: str) -> float:
    return sum(figures.get(("mix", name), 0.0) for name in clusters)


def _missed_shares(figures: Figures, predictor: str, executed: float) -> dict[int, float] | None:
    if executed < _RARE_MISS * figures["instructions"] or not executed:
        return None
    return {
        size: three_digits(round(min(1.0, misses / executed), 5))
        for size, misses in mispredictions(figures, predictor).items()
    }


def _branches(figures: Figures) -> Branches:
    conditional, indirect = _executed(figures, "branch"), _executed(figures, "jump.indirect", "call.indirect")
    taken = min(conditional, figures["taken_conditionals"])
    always_taken = indirect + _executed(figures, "jump.direct", "call.direct", "call.return")
    if sites := _missed_shares(figures, "sites", taken + always_taken):
        last = min((entries for entries, share in sites.items() if share < _RARE_SITE_MISS), default=math.inf)
        sites = {entries: share for entries, share in sites.items() if entries <= last}
    return Branches(
        history=_missed_shares(figures, "directions", conditional),
        targets=_missed_shares(figures, "targets", indirect),
        sites=sites,
        usually_taken=three_digits(taken / conditional) if conditional else Branches.usually_taken,
    )


def _dependencies(figures: Figures) -> Dependencies:
    reads = figures["loads"] + figures["updates"]
    found = Dependencies(forwarded=three_digits(round(min(1.0, figures["forwarded"] / reads), 4)) if reads else None)
    raw = {int(distance): count for distance, count in sorted(table(figures, "raw").items())}
    if sum(raw.values()) > 1e-6:
        found = replace(found, raw=_shares(raw, 0.005, 2))
    path, longest = {}, 0.0
    for window, cycles in sorted(table(figures, "path").items()):
        path[int(window)] = longest = max(longest, three_digits(cycles / figures["instructions"]))
    return replace(found, critical_path=path) if longest else found
