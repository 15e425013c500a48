"""Pass 4: the ops of each function.

Calls, loops and objects come first, and are charged to the mix. What is left of it is dealt among the functions, the
most often run first, so that those which run once make up for the others' rounding.
"""

from __future__ import annotations

import math
from random import Random

from dslc.analysis.prediction import PATHS
from dslc.ir.bodies import overhead
from dslc.ir.bodies.draft import Draft, Stream, pick
from dslc.ir.bodies.operations import OPERATIONS, PLAIN, STRINGS
from dslc.ir.bodies.plan_laps import string_bytes
from dslc.ir.bodies.program import STAGE_BITS, Fragment, Function, Op
from dslc.ir.bodies.work import Work, settled, spent_by

Block = list[Op]  # ops that stay together

_LINES_A_POINTER = 8  # of the connection's state
_USUAL_BYTES = 4.2  # of an instruction
_LONGEST_FRAGMENT = 120  # instructions
_MOST_SAVES = 3  # for each call
_CALLS_A_PATTERN = 4
_SLOTS = {kind: len(operation.clusters) for kind, operation in OPERATIONS.items()} | {"save": 2}
_LOADS, _STORES = ([kind for kind in PLAIN if kind.startswith(family)] for family in ("load.", "store."))


def select(draft: Draft) -> None:
    selector = _Selector(draft)
    selector.add_calls()
    selector.add_wrappers()
    for stream in draft.streams:
        if stream.kind != "code":
            selector.add_sites(stream)
    selector.add_strings()
    selector.fill()
    draft.unroll()


class _Selector:
    def __init__(self, draft: Draft) -> None:
        self.draft, self.random = draft, draft.random("select")
        self.work: Work = draft.work.less(draft.driving)
        self.owed = dict(self.work.mix)
        self.functions = draft.functions
        self.calls: dict[Function, list[Block]] = {function: [] for function in self.functions}  # in order
        self.sites: dict[Function, list[Block]] = {function: [] for function in self.functions}
        self.room = {function: function.instructions for function in self.functions}
        self.chases: dict[Stream, float] = {}  # those that a lap is still owed
        self.ends: dict[Function, tuple[Block, Block]] = {}

    def charge(self, function: Function, block: Block, runs: float | None = None) -> Block:
        for op in block:
            for cluster in OPERATIONS[op.kind].clusters:
                self.owed[cluster] = self.owed.get(cluster, 0.0) - (function.runs if runs is None else runs)
                self.room[function] -= 1 if runs is None else runs / function.runs
        return block

    def add_calls(self) -> None:
        first, draft = self.functions[0], self.draft
        copies = draft.copies
        plain: list[tuple[Function, Op]] = []
        for function in self.functions:
            for callee in function.callees:
                op = Op("call", target=callee)
                self.calls[function].append([op])
                if copies and self.functions[callee].copied and not function.copied:
                    op.kind, op.number = "call.copy", copies.number
                else:
                    plain.append((function, op))
        self.random.shuffle(plain)
        wanted = self.owed.get("call.indirect", 0.0) - (copies.sites if copies else 0)
        for _, op in pick(plain, [function.runs for function, _ in plain], wanted):
            op.kind = "call.indirect"
        self._add_stages()
        for function in self.functions:
            for block in self.calls[function]:
                self.charge(function, block)
            start, end = [], [Op("return")]
            if function is first:
                floats = [Op("enter.floats")] * bool(self.work.count("float"))
                staged = any(op.kind == "stage" for block in self.calls[first] for op in block)
                start, end = [Op("enter"), *floats, *[Op("resume")] * staged, Op("pattern.set")], [Op("leave")]
                self.charge(function, start[-1:])
            elif function.trips > 1:
                start, end = [Op("loop.start", function.trips)], [*self.charge(function, [Op("loop.end")]), *end]
            once = [op for op in start + end if op.kind not in ("loop.end", "pattern.set")]
            self.charge(function, once, function.runs / function.trips)
            self.ends[function] = start, end

    def add_wrappers(self) -> None:
        """Units that start with an indirect jump, whose target the caller alone can decide."""
        roots = [self.functions[unit] for unit in dict.fromkeys(self.functions[0].callees)]
        roots = [root for root in roots if root.runs > 1 and root.trips == 1 and not root.copied]
        self.random.shuffle(roots)
        by_caller = self.work.target_misses[0] - self.work.target_misses[PATHS[1]]
        wanted = min(2.5 * by_caller, 0.7 * self.owed.get("jump.indirect", 0.0))
        for root in pick(roots, [root.runs for root in roots], wanted):
            self.ends[root][0].extend(self.charge(root, [Op("jump.indirect")]))

    def _add_stages(self) -> None:
        """A lap may start at any stage, so each sets the pattern anew."""
        first, stage = self.functions[0], self.draft.stage
        lengths: dict[int, float] = {}
        for function in self.functions:
            root = self.functions[function.unit]
            lengths[function.unit] = lengths.get(function.unit, 0.0) + function.instructions * root.trips
        since, stages = 0.0, 1
        for number, block in enumerate(self.calls[first][:-1]):
            since += lengths[block[0].target]
            if stage and since >= 0.7 * stage and stages < (1 << STAGE_BITS) - 1:
                block += [Op("stage"), Op("pattern.set")]
                since, stages = 0.0, stages + 1
            elif not stage and number % _CALLS_A_PATTERN == _CALLS_A_PATTERN - 1:
                block.append(Op("pattern.set"))

    def add_sites(self, stream: Stream) -> None:
        if stream.kind == "connection":
            self._add_connection(stream)
            return
        slots, left, placed = stream.lines + _SLOTS["object"], stream.sites, 0
        order = self.random.sample(self.functions[1:], len(self.functions) - 1)
        if self.draft.lends and stream.kind == "far":
            order = list(dict.fromkeys(self._evenly_spaced(order, stream.sites, slots / 2) + order))
        while left > 0:
            roomy = [function for function in order if function.runs <= left and self.room[function] >= slots / 2]
            if not roomy:  # the first function has the fewest runs, but no room for many
                least = min(order, key=lambda function: (function.runs, -self.room[function]))
                roomy = [self.functions[0] if left < max(0.6 * least.runs, min(4, least.runs)) else least]
            for function in roomy:
                if function.runs <= left or len(roomy) == 1:
                    lines = [(head, line) for head in range(stream.heads) for line in range(stream.width)]
                    self._add_site(function, Op("object", stream.number), stream, lines)
                    left, placed = left - function.runs, placed + function.runs
        extra = overhead.DRAW * (placed - stream.sites)
        for cluster, count in spent_by(extra).items():
            self.owed[cluster] = self.owed.get(cluster, 0.0) - count
        stream.sites, self.draft.driving = placed, self.draft.driving + extra

    def _evenly_spaced(self, functions: list[Function], count: int, room: float) -> list[Function]:
        """Of those that run once, so that any start of the lap has its share of them."""
        units = self.functions[0].callees
        once = [each for each in functions if each.runs == 1 and self.room[each] >= room]
        moments = [(number + 0.5) / count * len(units) for number in range(count * bool(once))]
        return [min(once, key=lambda each: abs(units.index(each.unit) - moment)) for moment in moments]

    def _add_connection(self, stream: Stream) -> None:
        """Each line once a lap, so in the functions that run least."""
        sequential, offsets = self.draft.target.body.pattern.get("sequential", 0.0), [0]
        for _ in range(stream.width - 1):
            offsets.append(offsets[-1] + (1 if self.random.random() < sequential else 2))
        order = sorted(self.random.sample(self.functions, len(self.functions)), key=lambda function: function.runs)
        order = [function for function in order if function.runs == order[0].runs]
        each = min(_LINES_A_POINTER, max(2, math.ceil(len(offsets) / len(order))))
        for number, start in enumerate(range(0, len(offsets), each)):
            lines = [(0, line) for line in offsets[start : start + each]]
            self._add_site(order[number % len(order)], Op("connection"), stream, lines)
        stream.width = offsets[-1] + 1

    def _add_site(self, function: Function, pointer: Op, stream: Stream, lines: list[tuple[int, int]]) -> None:
        block = self.charge(function, [pointer])
        serial = self._serial_heads(stream, function.runs)
        for head, line in lines:
            chained = not line and head < serial
            op = Op("load.plain" if chained else self._access(stream, first=not line), base="object", chained=chained)
            self.draft.aims[op] = stream, head, line
            # What a chase has found says how much of it to read. Only a prefetcher can ask for that sooner.
            block += self.charge(function, [op, *[Op("object.wait")] * (chained and stream.width > 1)])
        self.sites[function].append(block)

    def _serial_heads(self, stream: Stream, runs: int) -> int:
        """Those of an object that miss one after the other: the chased ones, and the one that they start from."""
        owed = self.chases.get(stream, 0.0) + stream.chased * stream.heads * runs
        chased = max(0, min(stream.heads, round(owed / runs)))
        self.chases[stream] = owed - chased * runs
        return min(stream.heads, chased + bool(chased))

    def _access(self, stream: Stream, *, first: bool) -> str:
        """Stores to lines that all cores read would make them fight, where the spec says nothing of that."""
        loads, stores = (sum(max(0.0, self.owed.get(kind, 0.0)) for kind in kinds) for kinds in (_LOADS, _STORES))
        may_store = stream.kind == "connection" or (not first and max(stream.rows) <= stream.private)
        stored = loads < stores / 4 or (may_store and self.random.random() * (loads + stores) < stores)
        kinds = _STORES if stream.kind == "shared" or stored else _LOADS
        weights = [max(0.0, self.owed.get(kind, 0.0)) + 1e-9 * (kind == kinds[0]) for kind in kinds]
        return self.random.choices(kinds, weights)[0]

    def add_strings(self) -> None:
        room = string_bytes(self.work)
        counts = {name: self.owed.pop(name) for name in STRINGS if self.owed.get(name, 0.0) > 0}
        if not room:
            return
        order = self.random.sample(self.functions, len(self.functions))
        total = sum(counts.values())
        # A kind that is too rare for one run a lap gives its repeats to the commonest.
        kept = {name: count for name, count in counts.items() if count >= min(0.2 * total, max(counts.values()))}
        for name, count in kept.items():
            repeats = self.work.repeats * count / sum(kept.values())
            longest = room // (2 if "move" in name else 1) // STRINGS[name]
            wanted = min(max(1, round(count), math.ceil(repeats / longest)), self.work.instructions / 4)
            chosen: list[Function] = []
            while (left := wanted - sum(function.runs for function in chosen)) >= 0.5:
                chosen += pick(order, [function.runs for function in order], left) or self.functions[:1]
            runs = sum(function.runs for function in chosen)
            for function in chosen:
                op = Op(name, min(longest, round(repeats / runs)))
                self.sites[function].append(self.charge(function, [op]))

    def fill(self) -> None:
        quotas = self._quotas()
        mass = sum(max(0.0, self.room[function]) * function.runs for function in self.functions)
        jumping = sum(max(0.0, self.room[function]) * function.runs * function.branchy for function in self.functions)
        breaks = _Breaks(self.draft, self.work, quotas)
        for function in sorted(self.functions, key=lambda function: (-function.runs, function is self.functions[0])):
            own = max(0.0, self.room[function]) * function.runs
            share, mass = own / mass if mass > own else 1.0, mass - own
            own *= function.branchy
            of_jumps, jumping = own / jumping if jumping > own else 1.0, jumping - own
            # Real code has few indirect jumps, and runs each often: a library's stubs, and dispatchers.
            counts = self._deal(quotas, share, {"jump": of_jumps, "jump.indirect": 2 * of_jumps}, function)
            start, end = self.ends[function]
            saves = counts.pop("save", 0)
            start, end = [*start, *(Op("save") for _ in range(saves))], [*(Op("restore") for _ in range(saves)), *end]
            ends = breaks.take(function, counts, self.random)
            blocks = [[Op(kind)] for kind, count in counts.items() for _ in range(count)] + self.sites[function]
            self.random.shuffle(blocks)
            calls = self.calls[function]
            free = len(blocks)
            for number, block in enumerate(calls):
                blocks.insert(number + int((number + self.random.random()) * (free + 1) / len(calls)), block)
            function.fragments = _cut([start, *blocks, end], ends, self.random)

    def _quotas(self) -> dict[str, float]:
        """The runs of each kind of op that a lap still needs."""
        owed, work = self.owed, self.work
        for name in ("call.direct", "call.indirect", "call.return"):
            owed["alu.add"] = owed.get("alu.add", 0.0) + owed.pop(name, 0.0)
        owed["alu.add"] -= work.direction_misses[0]  # about as many fillers as varying branches will run
        owed = settled(owed)
        # Only jumps vary their targets, so they stand in for the indirect calls that would.
        varying = min(owed.get("jump.direct", 0.0), max(0.0, 2 * work.target_misses[0] - owed.get("jump.indirect", 0)))
        branches = owed.get("branch", 0.0)
        loading = min(max(0.0, branches - owed.get("alu.compare", 0.0)), 0.6 * owed.get("load.alu", 0.0))
        calls = work.count("call") / 2
        quotas = {
            "branch": branches - loading,
            "branch.load": loading,
            "jump": owed.get("jump.direct", 0.0) - varying,
            "jump.indirect": owed.get("jump.indirect", 0.0) + varying,
            "div": owed.get("div", 0.0),
            "save": min(
                max(0.0, 0.75 * (work.forwarded - calls)),
                _MOST_SAVES * calls,
                *(0.7 * owed.get(name, 0.0) for name in ("store.plain", "load.plain")),
            ),
        }
        for kind, runs in [*quotas.items(), ("restore", quotas["save"])]:
            for cluster in OPERATIONS[kind].clusters:
                owed[cluster] = owed.get(cluster, 0.0) - runs
        total = sum(self.owed.values())
        quotas |= {name: count for name, count in settled(owed).items() if name in PLAIN}
        slots = sum(count * _SLOTS[kind] for kind, count in quotas.items())
        factor = min(1.0, max(0.0, total) / slots) if slots else 0.0
        return {kind: count * factor for kind, count in quotas.items() if count > 0}

    def _deal(
        self, quotas: dict[str, float], share: float, apart: dict[str, float], function: Function
    ) -> dict[str, int]:
        """That `share` of each quota or the one set `apart`, rounded to its length. Rare kinds go by chance."""
        runs, counts, parts, slots = function.runs, {}, [], 0.0
        plain = function.trips == 1 and function is not self.functions[0]
        for kind, quota in quotas.items():
            if quota > 0 and (plain or kind != "save"):
                exact = quota * min(1.0, apart.get(kind, share)) / runs
                counts[kind] = int(exact)
                slots += (exact - counts[kind]) * _SLOTS[kind]
                parts.append(((exact - counts[kind]) / (self.random.random() + 1e-9), kind))
        slots = min(slots, 2 * function.instructions)
        for _, kind in sorted(parts, reverse=True):
            if slots >= _SLOTS[kind] - 0.5 and quotas[kind] - counts[kind] * runs > runs / 2:
                counts[kind] += 1
                slots -= _SLOTS[kind]
        for kind, count in counts.items():
            quotas[kind] -= count * runs
        if slots >= 0.5:  # nothing else is owed as much as one more would give
            counts["alu.add"] = counts.get("alu.add", 0) + round(slots)
            quotas["alu.add"] = quotas.get("alu.add", 0.0) - round(slots) * runs
        return counts


class _Breaks:
    """Chooses the jumps and branches that end fragments. There are as many as leave the misses wanted in sequence."""

    def __init__(self, draft: Draft, work: Work, quotas: dict[str, float]) -> None:
        self._scattered = 1 - draft.target.body.code_sequential
        wanted = sum(max(0.0, self._fragments(function) - 1) * function.runs for function in draft.functions)
        jumps = quotas.get("jump", 0.0) + quotas.get("jump.indirect", 0.0) - 2 * work.target_misses[0]
        conditional = work.taken - work.count("call", "jump") - work.direction_misses[0]
        self._share = min(1.0, max(0.0, jumps + conditional) / wanted) if wanted else 0.0
        self._indirect = max(0.0, 1 - 2.5 * work.target_misses[0] / max(1e-9, quotas.get("jump.indirect", 0.0)))
        self._owed = 0.0

    def _fragments(self, function: Function) -> float:
        unfilled = function.lines - function.instructions * _USUAL_BYTES / 64
        return min(function.lines * self._scattered * min(1.0, function.branchy), 2 * unfilled)

    def take(self, function: Function, counts: dict[str, int], random: Random) -> list[Op]:
        unfilled = function.lines - function.instructions * _USUAL_BYTES / 64
        self._owed += max(0.0, (self._fragments(function) - 1) * self._share, unfilled / 1.4 - 1)
        needed = int(function.instructions / _LONGEST_FRAGMENT)
        ends: list[Op] = []
        for kind in ("jump", "jump.indirect", "branch.load", "branch"):
            share = self._indirect if kind == "jump.indirect" else 1.0
            for _ in range(min(int(counts.get(kind, 0) * share + random.random()), counts.get(kind, 0))):
                if len(ends) < max(needed, self._owed - 0.5):
                    ends.append(Op(kind, way="always" if "branch" in kind else ""))
                    counts[kind] -= 1
        while len(ends) < max(needed, unfilled / 1.9 - 1.5):  # the mix has too few, and the lines come first
            ends.append(Op("jump"))
            commonest = max(counts, key=counts.__getitem__, default=None)
            if commonest and counts[commonest]:
                counts[commonest] -= 1
        self._owed = min(2.0, max(-2.0, self._owed - len(ends)))
        random.shuffle(ends)
        return ends


def _cut(blocks: list[Block], ends: list[Op], random: Random) -> list[Fragment]:
    """Into fragments of about the same length. One that is too long gets a jump, as objects may lengthen it."""
    total, done = sum(map(len, blocks)), 0
    cuts = [(number + 0.6 + 0.8 * random.random()) * total / (len(ends) + 1) for number in range(len(ends))]
    fragments = [Fragment([])]

    def end_with(op: Op) -> None:
        op.target = len(fragments)
        fragments[-1].ops.append(op)
        fragments.append(Fragment([]))

    for block in blocks[:-1]:
        fragments[-1].ops += block
        done += len(block)
        if cuts and done >= cuts[0]:
            cuts.pop(0)
            end_with(ends.pop())
        elif len(fragments[-1].ops) > _LONGEST_FRAGMENT:
            end_with(Op("jump"))
    for op in ends:
        end_with(op)
    fragments[-1].ops += blocks[-1]
    return fragments
