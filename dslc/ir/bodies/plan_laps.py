"""Pass 2: how long a lap is, what it touches every time, and what comes from rings."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from dslc.analysis.demand import NEAR
from dslc.analysis.prediction import PATHS
from dslc.ir.bodies import curves, overhead, seldom
from dslc.ir.bodies.curves import Rows
from dslc.ir.bodies.draft import SHARED_LINES, Draft, Hot, Stream
from dslc.ir.bodies.models import expected_misses
from dslc.ir.bodies.operations import OPERATIONS, STRINGS
from dslc.ir.bodies.overhead import Cost
from dslc.ir.bodies.places import STACK_LINES
from dslc.ir.bodies.program import SCRATCH_LINES
from dslc.ir.bodies.schedule import Schedule
from dslc.ir.bodies.targets import Target
from dslc.ir.bodies.work import Work
from dslc.model.body import LINE, Body
from dslc.model.distributions import Constant

LONGEST_STRING = 4096  # bytes; longer ones are cut into several
NEAR_LINES, FAR_LINES = NEAR // LINE, 8 * NEAR // LINE
# Instructions, for a written body and a profiled one. Rings keep to a written row sharply. But a real program's lines
# come round at all distances, which caches and the BTB see alike only if one lap holds those lines.
_LONGEST_LAP, _USUAL_LAP, _SHORT_LAP = (45_000, 130_000), (20_000, 65_000), 4000
_SHORTEST_STAGE, _STAGES = 120, 16
_SMALLEST_RING = 128  # lines. No real cache is so small that less would matter
# Misses an instruction that are not worth a queue. A profiled body's are of the whole service's instructions.
_NEGLIGIBLE, _NEGLIGIBLE_PROFILED = 5e-6, 2e-5
_SPARE, _SPARE_CODE = 1.2, 1.1  # draws, so that the solver can ask for more misses than it planned
_USUAL_DRAWING, _MOST_DRAWING, _MOST_STOPPING = 0.05, 0.12, 0.3  # of the instructions
_MOST_OBJECT_LINES, _MOST_CONNECTION_LINES = 63, 256
_MOST_OBJECT_OPERANDS = 0.6  # of the instructions
_COPIED_LINES, _UNNOTICED_DRAWS = (4, 128), 2e-4  # the latter an instruction
_NEARLY_WHOLE = 0.9  # of a lap
_DRIVING_LINES = 30
# For a few lines of written code, and of measured. A measured tail comes of crowded sets, and in a cache that also
# holds data it hits, where a ring would miss.
_CROWDED_CODE = (2.0, 3.5)
_MOST_CROWDED = 1024  # lines; the search could not move enough of a larger footprint
_CROWDING = 1.1  # a row that starts within so many footprints needs no ring


def plan_laps(targets: list[Target], seed: int) -> list[Draft]:
    targets = seldom.without_evictions(targets)
    drafts = [_draft(target, f"{seed}/{target.body.name}", targets) for target in targets]
    for draft in drafts:
        draft.borrowed = draft.target.borrowed * drafts[0].laps
        drafts[0].lends |= 0 < draft.borrowed < _NEARLY_WHOLE
        draft.code.away = sum(draft.evicted_by(other) * other.code.footprint for other in drafts)
        draft.data.away = sum(draft.evicted_by(other) * other.data.footprint for other in drafts)
        draft.code.beside = curves.summed(curves.scaled(other.code.whole, draft.between(other)) for other in drafts)
        draft.data.beside = curves.summed(curves.scaled(other.data.whole, draft.between(other)) for other in drafts)
    instructions = sum(target.runs() * target.work.instructions for target in targets)
    usual = Schedule(drafts).usual()
    for number, draft in enumerate(drafts):
        draft.seldom = number not in usual and not draft.target.serves
        negligible = _NEGLIGIBLE * draft.work.instructions
        if draft.target.body.includes_runtime:
            share = max(0.05, draft.target.runs() * draft.target.work.instructions / instructions)
            negligible = _NEGLIGIBLE_PROFILED * draft.work.instructions / share
        _plan_code(draft, 4 * negligible)
        _plan_data(draft, negligible)
        _charge_runtime(draft)
        _charge_stops(draft)
    for number, stream in enumerate(each for draft in drafts for each in draft.streams if each.queued):
        stream.number = number
    return drafts


def _draft(target: Target, seed: str, targets: list[Target]) -> Draft:
    """A lap is the whole `compute`, unless that is very long or goes over the same code many times."""
    length, lines = target.work.instructions, max(1.0, curves.footprint(target.work.code))
    rounds = curves.misses(target.work.code, lines / 2) // lines
    longest, usual = (lengths[target.body.includes_runtime] for lengths in (_LONGEST_LAP, _USUAL_LAP))
    laps = int(max(1, math.ceil(length / usual) * (length > longest), min(length // _SHORT_LAP, rounds)))
    work = target.work * (1 / laps)
    parts = [step.instructions for step in target.steps[1:]]
    if not isinstance(target.steps[0].use.body.instructions, Constant):
        parts.append(length)
    if target is targets[0]:
        parts += [each.borrowed * length / 2 for each in targets if each.borrowed]
    stage = max(_SHORTEST_STAGE, work.instructions / 100, min(*parts, work.instructions) / _STAGES) if parts else 0.0
    footprint = curves.footprint if laps == 1 else curves.repeating_footprint
    code = Hot(whole=work.code, footprint=footprint(work.code), stretches=0)
    data = Hot(whole=curves.summed([work.data, work.connection]), footprint=footprint(work.data))
    data.resident = SCRATCH_LINES + STACK_LINES
    return Draft(target, seed, laps, work, stage, code, data)


def _split(rows: Rows, hot: Hot, reach: float) -> tuple[Rows, Rows]:
    """The rows that a lap's own lines can make, and the rest. Crowded sets take a few lines `reach` times as far."""
    distance = hot.footprint + hot.away
    fixed = dict(rows)
    rotating: Rows = {}
    for size in sorted(rows, reverse=True):
        cache = 2.0 ** math.ceil(math.log2(size / 2))  # the largest power of two that the row misses in
        by_chance = float(expected_misses(np.array([distance]), (cache,))[0])
        few = curves.misses(fixed, cache) < hot.footprint * min(0.25, 0.05 + 1.5 * by_chance)
        few |= hot.away > hot.footprint
        # Where most of a lap comes from rings, few of its own lines could come round at just the right moment.
        swamped = sum(rotating.values()) > hot.footprint / 2 and size > NEAR_LINES / 2
        if not swamped and (size / 2 < distance * (reach if few else _CROWDING) or size <= _SMALLEST_RING):
            break
        rotating[size] = fixed.pop(size)
    return fixed, rotating


def _plan_code(draft: Draft, negligible: float) -> None:
    """Which copy comes next is unpredictable, so there are only as many draws as the spec has such branches."""
    work, measured = draft.work, draft.target.body.includes_runtime and draft.laps == 1
    reach = _CROWDED_CODE[measured] if draft.code.footprint < _MOST_CROWDED else _CROWDING
    draft.code.rows, rotating = _split(work.code, draft.code, reach)
    lines = min(sum(rotating.values()), work.instructions / 2.5)
    if lines < negligible:
        draft.code.rows = work.code
        return
    # A ring of very few copies could not have its size.
    least, most = _COPIED_LINES[0], min(_COPIED_LINES[1], curves.mean_size(rotating) / 12)
    sites = max(
        math.ceil(lines / most), min(round(work.target_misses[PATHS[-1]]), int(lines / _COPIED_LINES[1] * 4)), 1
    )
    draft.streams.append(Stream("code", 1, 1, rotating, max(least, _SPARE_CODE * lines / sites), sites))
    draft.code.passing += max(lines, least)


def _plan_data(draft: Draft, negligible: float) -> None:
    work, body = draft.work, draft.target.body
    strings = string_bytes(work) / LINE
    shared = min(work.shared, work.count("store", "lock"))
    between = _between_shared(shared, draft)
    rows = curves.without(work.data, {2.0 ** math.ceil(math.log2(draft.data.footprint + 1)): strings})
    rows = curves.without(rows, {between: shared}) if between > SHARED_LINES else rows
    fixed, rotating = _split(rows, draft.data, reach=_CROWDING)
    draft.data.rows = _within_operands(fixed, draft)
    # Rings keep to a row more sharply than hot lines do, and a row that both shared would suit neither.
    for size, count in fixed.items():
        if size > _SMALLEST_RING and not (body.includes_runtime and draft.data.rows[size] > 0.8 * count):
            rotating[size] = count
            del draft.data.rows[size]

    if draft.seldom and body.includes_runtime:
        held = sum(count * curves.period(work.data, size) for size, count in draft.data.rows.items())
        fixed_lines = min(held, curves.footprint(draft.data.rows)) + _DRIVING_LINES
        rotating = seldom.ring_rows(rotating, work.data, draft.laps, fixed_lines, draft.data.away)

    own = min(round(sum(work.connection.values())), _MOST_CONNECTION_LINES, int(work.operands / 2))
    wanted, most = sum(rotating.values()), min(sum(work.data.values()), _MOST_OBJECT_OPERANDS * work.instructions)
    rotating = curves.scaled(rotating, min(1.0, max(0.0, most - own) / max(wanted, 1e-9)))
    near = {size: count for size, count in rotating.items() if size <= FAR_LINES}
    far = {size: count for size, count in rotating.items() if size > FAR_LINES}
    streams = [
        *_streams(Stream("near", 1, 1, near, 1, 0), body.pattern, negligible),
        *_streams(Stream("far", round(body.burst), 1, far, 1, 0), body.far_pattern or body.pattern, negligible),
        *[Stream("shared", 1, 1, {between: shared}, 1, 0)] * (shared > negligible),
    ]
    _size_objects(streams, work, lends=draft.lends)
    for stream in streams:
        stream.private = 0 if stream.kind == "shared" else _private_up_to(body, work.data)
    draft.streams += streams
    if own:
        draft.streams.append(Stream("connection", 1, own, {}, own, 1))
    draft.data.passing += strings + own + sum(max(stream.lines, sum(stream.rows.values())) for stream in streams)


def _between_shared(shared: float, draft: Draft) -> float:
    """The working set of shared lines. A `compute` writes each once, so the next finds them all changed."""
    if shared * draft.laps <= SHARED_LINES:
        return SHARED_LINES
    lines = curves.filled_in(draft.data.whole, draft.laps) + shared * draft.laps
    return min(FAR_LINES, 2.0 ** math.ceil(math.log2(lines)))


def string_bytes(work: Work) -> int:
    """Of the buffer that string operations work in. A copy needs a source and a destination."""
    counts = {name: work.mix[name] for name in STRINGS if work.mix.get(name)}
    if not counts or (work.repeats < 1e-3 * work.instructions and sum(counts.values()) < 0.5):
        return 0
    repeats = work.repeats / max(1.0, sum(counts.values()))
    return max(
        math.ceil(min(LONGEST_STRING, 2 * repeats * STRINGS[name] + 8) / LINE) * LINE * (2 if "move" in name else 1)
        for name in counts
    )


def _within_operands(rows: Rows, draft: Draft) -> Rows:
    """An operand has one fixed address, so its line comes round when its instruction does, or sooner."""
    each = 0.6 * draft.work.operands / max(1.0, sum(draft.work.code.values()))
    # All copies of a function have the same operands.
    repeated = sum(max(0.0, sum(copies.rows.values()) - copies.lines) for copies in draft.streams)
    farthest = 1.5 * (each * max(12.0, draft.code.footprint - repeated) + draft.data.away)
    reachable = curves.summed(
        {max(1.0, min(farthest, size * each)): count * each} for size, count in draft.work.code.items()
    )
    fixed: Rows = {}
    for size in sorted(rows, reverse=True):
        fixed[size] = min(rows[size], max(0.0, curves.misses(reachable, 0.55 * size) - sum(fixed.values())))
    return fixed


def _streams(whole: Stream, pattern: dict[str, float], negligible: float) -> list[Stream]:
    """One of single lines and one of stretches, whose lines after the first a prefetcher hides."""
    lines = sum(whole.rows.values())
    if lines < negligible:
        return []
    sequential = pattern.get("sequential", 0.0)
    chased = pattern.get("chase", 0.0) / max(1e-9, 1 - sequential)
    width, ordered = (4 if sequential <= 0.7 else 16), sequential > 0.9
    hidden = 1 - 1 / (width * (1 + ordered))  # a prefetcher seldom still follows the last object when the next comes
    wide = min(1.0, sequential / hidden)
    if min(wide, 1 - wide) * lines < 15 * negligible and min(wide, 1 - wide) < 0.3:
        wide = round(wide)
    # What hits in a first-level cache needs no prefetcher, and stretches are the cheaper to draw.
    stretches = {size: count * (wide if size > NEAR_LINES else 1) for size, count in whole.rows.items()}
    singles = {size: count - stretches[size] for size, count in whole.rows.items()}
    heads = max(1, min(whole.heads, round(sum(singles.values())), _MOST_OBJECT_LINES))
    streams = [
        replace(whole, rows=singles, heads=heads, chased=chased),
        replace(whole, rows=stretches, heads=1, width=width, ordered=ordered, chased=0.0 if ordered else chased),
    ]
    return [stream for stream in streams if sum(stream.rows.values()) > 1e-9]


def _size_objects(streams: list[Stream], work: Work, *, lends: bool) -> None:
    """Where misses are dense, one draw serves more lines."""
    each = overhead.DRAW.instructions + len(OPERATIONS["object"].clusters)
    spare = _SPARE if sum(sum(stream.rows.values()) for stream in streams) < work.operands / 2 else 1.0
    while True:
        for stream in streams:
            stream.lines = stream.heads * stream.width
            more = spare if stream.kind == "near" or lends else 1  # a borrowed part may lack its share of the sites
            stream.sites = math.ceil(sum(stream.rows.values()) * more / stream.lines)
        drawing = each * sum(stream.sites for stream in streams) / work.instructions
        # How many far misses come together decides how long they take, so those objects grow last.
        growing = [
            stream
            for stream in streams
            if drawing > (_MOST_DRAWING if stream.kind == "far" or stream.lines >= 16 else _USUAL_DRAWING)
            and stream.sites > 2
            and stream.lines + stream.width <= _MOST_OBJECT_LINES
        ]
        if not growing:
            return
        stream = max(growing, key=lambda stream: stream.sites)
        if stream.ordered or stream.kind == "shared":
            stream.width = min(2 * stream.width, _MOST_OBJECT_LINES)
        else:
            stream.heads = min(2 * stream.heads, _MOST_OBJECT_LINES // stream.width)


def _private_up_to(body: Body, rows: Rows) -> float:
    """The largest working set, in lines, whose accesses are mostly private."""
    if body.private is None and body.private_misses is None:
        return NEAR_LINES
    share, largest = body.private, 0.0
    if body.private_misses is not None:
        rows = {size: count for size, count in rows.items() if size > NEAR_LINES}
        share, largest = body.private_misses, NEAR_LINES
    left = (share or 0.0) * sum(rows.values())
    for size, count in sorted(rows.items()):
        largest = size if left >= count / 2 else largest
        left -= count
    return largest


def _charge_runtime(draft: Draft) -> None:
    drawn = [stream for stream in draft.streams if stream.queued]
    draft.driving = overhead.LAP + overhead.QUEUE * len(drawn) + overhead.DRAW * sum(stream.sites for stream in drawn)
    runtime = draft.target.runtime * (1 / draft.laps)
    counted, uncounted = (runtime, Cost()) if draft.target.body.includes_runtime else (Cost(), runtime)
    if draft.target.borrowed:  # the path that it borrows from has counted those lines
        counted = Cost()
    cursors = 0.75 * sum(len(stream.rows) for stream in drawn)  # draws beyond these find their ring's line hot
    spared = max(0.0, overhead.DRAW.data_lines * sum(stream.sites for stream in drawn) - cursors) * 0.75
    draft.code.steady = (counted + draft.driving).code_lines
    draft.code.apart = bool(draft.target.borrowed) or not draft.target.serves
    draft.data.steady = (
        (counted + draft.driving).data_lines - spared + STACK_LINES * draft.target.serves * (not draft.target.borrowed)
    )
    draft.code.passing += uncounted.code_lines
    draft.data.passing += uncounted.data_lines


def _charge_stops(draft: Draft) -> None:
    """Where steps stop within a lap, the lap is shorter by what that costs, or it would run, and miss, too seldom."""
    target = draft.target
    if target.span > 1 or not isinstance(target.steps[0].use.body.instructions, Constant):
        stops = sum(step.runs * min(1.0, step.instructions / draft.stage) for step in target.steps if draft.stage)
        cost = draft.stopping() * (stops / target.runs() / draft.laps)
        draft.work = draft.work.less(
            cost * min(1.0, _MOST_STOPPING * draft.work.instructions / max(1.0, cost.instructions))
        )
