"""Pass 9: the addresses of data and code."""

from __future__ import annotations

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import accumulate
from random import Random

import numpy as np

from dslc.ir.bodies import curves, places
from dslc.ir.bodies.curves import Rows
from dslc.ir.bodies.draft import Draft, Hot, Stream
from dslc.ir.bodies.memory import Header, header_lines
from dslc.ir.bodies.models import ZONE, Array, Models
from dslc.ir.bodies.overhead import OF_THREAD, Cost
from dslc.ir.bodies.place import Placed, Space, place
from dslc.ir.bodies.program import SCRATCH, SCRATCH_LINES, Fragment
from dslc.ir.bodies.rings import shape_of
from dslc.ir.bodies.schedule import Setting
from dslc.ir.bodies.touches import Touches
from dslc.model.body import LINE, PAGE

_MOST_HEADS, _LONGEST_HOT_OBJECT = 24, 8
_RESIDENT_PAGES = 2  # the stack's, and the start of the own block
_FULL = 0.8  # emptier heads would fill the sets unevenly, so all goes into one


def lay_out(drafts: list[Draft], header: Header, setting: Setting, models: Models, seed: int) -> tuple[Placed, Placed]:
    """The data and the code, each on a CPU of its own.

    The code needs only the instructions' sizes, and an offset that the data's search can move is long wherever it ends.
    """
    hot = [_hot_objects(draft, models) for draft in drafts]
    spaces = [_data_space(draft, drafts, own, setting, models) for draft, own in zip(drafts, hot, strict=True)]
    spaces[0] = _with_known_places(spaces[0], drafts[0], header, setting)
    for draft in drafts:
        for op in draft.lines:
            op.offset += SCRATCH + header.hot_lines
        for op, (stream, head, line) in draft.aims.items():
            op.offset += (head * shape_of(stream, {}).hop + line) * LINE
    with ThreadPoolExecutor(1) as meanwhile:
        placing = meanwhile.submit(_lay_out_code, drafts, setting, models, Random(f"{seed}/code"))
        data = place(drafts, spaces, setting, models, Random(f"{seed}/data"))
        code = placing.result()
    for draft, lines, own in zip(drafts, data.lines, hot, strict=True):
        for op, line in draft.lines.items():
            op.offset += int(lines[own[line, 0]] + own[line, 1]) * LINE
        for op, (stream, head, _) in draft.aims.items():
            op.offset += head * (shape_of(stream, data.spread).hop - shape_of(stream, {}).hop) * LINE
    return data, code


def _with_known_places(space: Space, draft: Draft, header: Header, setting: Setting) -> Space:
    """Where threads take turns, their stacks and workers are objects instead."""
    stack, worker = (places.STACK_TOP, places.WORKER_LINES) if setting.threads == 1 else ((), ())
    known = header_lines(header, draft)
    known |= {places.PERIOD + line: 1.0 for line in (*stack, *worker * (draft.laps == 1))}
    known |= places.table_lines(max(0.0, space.lines.steady - sum(known.values())))
    lines = replace(space.lines, known=known, known_residents=(*range(SCRATCH_LINES), *stack))
    residents = (-header.hot_lines // PAGE, *{line // ZONE for line in stack})
    others = (*{line // ZONE for line in worker}, *places.SHARED_PAGES)
    known = dict.fromkeys((*residents, *others)[: max(len(residents), round(space.pages.steady))], 1.0)
    return replace(space, lines=lines, pages=replace(space.pages, known=known, known_residents=residents))


def _hot_objects(draft: Draft, models: Models) -> Array:
    """Each hot line's item, and its place in that. Lines that miss in a row are neighbours as `pattern` says."""
    lines = np.full(len(draft.ops), -1)
    lines[[op.index for op in draft.lines]] = list(draft.lines.values())
    trace = lines[draft.order][lines[draft.order] >= 0]
    distances = models.distances(np.tile(trace, 2))[len(trace) :]
    farthest = np.zeros(lines.max() + 1, int)  # of each line's touches
    farthest[trace[np.argsort(distances, kind="stable")]] = np.argsort(distances, kind="stable")
    slots, items, owed = np.zeros((len(farthest), 2), int), 0, 0.0
    latest: dict[int, int] = {}  # by the size of cache that it misses in
    for at in np.sort(farthest).tolist():
        line, size = trace[at], int(distances[at] + draft.data.passing + draft.data.away).bit_length()
        owed += draft.target.body.pattern.get("sequential", 0.0)
        if owed >= 1 and size in latest and slots[latest[size], 1] + 1 < _LONGEST_HOT_OBJECT:
            slots[line], owed = slots[latest[size]] + (0, 1), owed - 1
        else:
            slots[line], items = (items, 0), items + 1
        latest[size] = line
    return slots


def _data_space(draft: Draft, drafts: list[Draft], hot: Array, setting: Setting, models: Models) -> Space:
    streams = [stream for stream in draft.streams if stream.kind != "code"]
    unused = -len(streams) - 1
    item, head, line = np.full(len(draft.ops), unused), np.zeros(len(draft.ops), int), np.zeros(len(draft.ops), int)
    fixed = [op.index for op in draft.lines]
    item[fixed], line[fixed] = hot[list(draft.lines.values())].T
    for op, (stream, own_head, own_line) in draft.aims.items():
        item[op.index], head[op.index], line[op.index] = -1 - streams.index(stream), own_head, own_line
    used = np.flatnonzero(item[draft.order] != unused)
    order, moment = draft.order[used], used / len(draft.order)
    item, head, line = item[order], head[order], line[order]
    draws = (item < 0) & (head == 0) & (line == 0)
    lines, pages = draft.data, _pages(draft, [each.work.data_pages for each in drafts], drafts, "data_pages")
    for number in (-1 - number for number, stream in enumerate(streams) if stream.kind == "connection"):
        draws = np.where(item == number, np.cumsum(item == number) == 1, draws)  # one for the whole lap
        if draft.target.serves and draft.target.body.includes_runtime and draft.laps == 1 and not draft.borrowed:
            count = len(places.CONNECTION_LINES)
            item, head, draws = (
                np.append(each, [value] * count) for each, value in ((item, number), (head, 0), (draws, False))
            )
            line, moment = np.append(line, places.CONNECTION_LINES), np.append(moment, [moment[-1]] * count)
            lines = replace(lines, steady=lines.steady - count, passing=lines.passing + count)
    own = draft.target.runtime * OF_THREAD
    if setting.threads > 1 and draft.target.serves and draft.laps == 1 and lines.steady > own.data_lines:
        count, spread = (
            round(own.data_lines),
            1 + max(1, round(draft.target.runtime.data_pages) - len(places.SHARED_PAGES)),
        )
        streams.append(Stream("thread", spread, 1, {}, count, 1))
        at = np.arange(count)
        item, draws = np.append(0 * at - len(streams), item), np.append(at == 0, draws)
        head, line, moment = np.append(at % spread, head), np.append(at // spread, line), np.append(0 * at, moment)
        lines = replace(lines, steady=lines.steady - count, passing=lines.passing + count)
        pages = replace(pages, steady=max(0.0, pages.steady - spread))
    touches = Touches.of(streams, item, head, line, draws, moment, models)
    return Space(touches, np.bincount(hot[:, 0]), lines, pages, sequential=None)


def _pages(draft: Draft, rows: list[Rows], drafts: list[Draft], kind: str) -> Hot:
    own = rows[drafts.index(draft)]
    runtime = draft.target.runtime * (1 / draft.laps)
    counted, uncounted = (runtime, Cost()) if draft.target.body.includes_runtime else (Cost(), runtime)
    steady = 0.0 if draft.target.borrowed else getattr(counted + draft.driving, kind)
    away = sum(draft.evicted_by(other) * curves.footprint(theirs) for other, theirs in zip(drafts, rows, strict=True))
    beside = curves.summed(
        curves.scaled(theirs, draft.between(other)) for other, theirs in zip(drafts, rows, strict=True)
    )
    hot = Hot(own, own, beside, curves.footprint(own), steady, passing=getattr(uncounted, kind), away=away)
    return replace(hot, resident=_RESIDENT_PAGES * (kind == "data_pages"))


def _lay_out_code(drafts: list[Draft], setting: Setting, models: Models, random: Random) -> Placed:
    spaces, fixed, copied = [], [], []
    for draft in drafts:
        _fit_lines(draft)
        fixed.append([each for function in draft.functions if not function.copied for each in function.fragments])
        copied.append(_pack_copied(draft))
        spaces.append(_code_space(draft, drafts, fixed[-1], copied[-1], models))
    placed = place(drafts, spaces, setting, models, random)
    for draft, fragments, lines, segments in zip(drafts, fixed, placed.lines, copied, strict=True):
        for fragment, line in zip(fragments, lines.tolist(), strict=True):
            fragment.address += line * LINE
        for fragment, (head, line) in segments.items():
            fragment.address += (head * shape_of(_copies(draft)[0], placed.spread).hop + line) * LINE
    return placed


def _copies(draft: Draft) -> list[Stream]:
    return [stream for stream in draft.streams if stream.kind == "code"]


def _fit_lines(draft: Draft) -> None:
    """Where a fragment starts within a line decides whether it reaches into one more."""
    random, owed = draft.random("lines"), 0.0
    for function in draft.functions:
        sizes = [sum(op.size for op in fragment.ops) for fragment in function.fragments]
        for fragment, size in zip(function.fragments, sizes, strict=True):
            fewest = math.ceil(size / LINE)
            slack = fewest * LINE - size
            owed += function.lines * (size + LINE / 2) / (sum(sizes) + len(sizes) * LINE / 2) - fewest
            more = owed >= 0.5 and slack < LINE - 1
            fragment.address = random.randint(slack + 1, LINE - 1) if more else random.randint(0, slack)
            fragment.lines, owed = fewest + more, max(-8.0, min(8.0, owed - more))


def _pack_copied(draft: Draft) -> dict[Fragment, tuple[int, int]]:
    """The head and line of each fragment of the copied function. Each head may lie on a page of its own."""
    fragments = [each for function in draft.functions if function.copied for each in function.fragments]
    if not fragments:
        return {}
    stream, work = _copies(draft)[0], draft.work
    stream.lines = sum(fragment.lines for fragment in fragments)
    pages = curves.misses(work.code_pages, 16) / max(1.0, curves.misses(work.code, 96))
    # Full heads whose width is a power of two fall on all sets alike, however thinly they are spread.
    least = max(stream.lines / _MOST_HEADS, 0.75 / max(pages, 0.1), *(fragment.lines for fragment in fragments))
    stream.width, stream.heads, slots = 1 << (math.ceil(least) - 1).bit_length(), 0, {}
    while fragments:
        own, room = [], stream.width
        for fragment in fragments[: 2 * stream.width]:
            if fragment.lines <= room:
                own.append(fragment)
                room -= fragment.lines
        line, unused = 0, stream.heads % len(own)
        # Backwards, so that none happens to follow the one before it. The unused lines lie elsewhere in each head.
        for number, fragment in enumerate(own[:1] + own[:0:-1]):
            line += room * (number == unused)
            slots[fragment], line = (stream.heads, line), line + fragment.lines
        fragments, stream.heads = [each for each in fragments if each not in slots], stream.heads + 1
    if stream.lines > _FULL * stream.heads * stream.width:
        return slots
    backwards = list(slots)[:1] + list(slots)[:0:-1]
    stream.heads, stream.width = 1, int(stream.lines) | 1
    starts = accumulate((fragment.lines for fragment in backwards), initial=0)
    return {fragment: (0, line) for fragment, line in zip(backwards, starts, strict=False)}


def _code_space(
    draft: Draft, drafts: list[Draft], fixed: list[Fragment], copied: dict[Fragment, tuple[int, int]], models: Models
) -> Space:
    numbers = {fragment: number for number, fragment in enumerate(fixed)}
    columns: list[tuple[int, int, int, int]] = []
    for function in draft.functions:
        for fragment in function.fragments:
            item, (head, line) = numbers.get(fragment, -1), copied.get(fragment, (0, 0))
            at = line * LINE + fragment.address
            for op in fragment.ops:
                columns.append((item, head, at // LINE, ((at := at + op.size) - 1) // LINE))
    order = np.roll(draft.order, 1)  # a lap that stops early runs its last op too
    table = np.array(columns)[order]
    called = np.roll(np.array([op.kind == "call.copy" for op in draft.ops])[order], 1)
    items, heads, lines = np.repeat(table[:, 0], 2), np.repeat(table[:, 1], 2), table[:, 2:].ravel()
    draws = np.column_stack([called, np.zeros_like(called)]).ravel()
    moved = draws | (np.diff((items * ZONE + heads) * 1024 + lines, prepend=-1 << 40) != 0)
    moments, runtime = np.maximum(0, np.flatnonzero(moved) - 2) / len(moved), draft.target.runtime * (1 / draft.laps)
    gathered = (draft.driving + runtime * (not draft.target.borrowed)).code_lines - runtime.loose_lines
    pages = _pages(draft, [each.work.code_pages for each in drafts], drafts, "code_pages")
    known = dict.fromkeys(places.REQUEST_PAGES * (not draft.code.apart), 1.0)
    return Space(
        touches=Touches.of(_copies(draft), items[moved], heads[moved], lines[moved], draws[moved], moments, models),
        lengths=np.array([fragment.lines for fragment in fixed]),
        lines=replace(draft.code, known=places.code_lines(max(0.0, gathered))),
        pages=replace(pages, known=known, apart=draft.code.apart, stretches=1),
        sequential=draft.target.body.code_sequential,
    )
