"""What each stage costs, and how each `compute` walks the paths."""

from __future__ import annotations

from dataclasses import replace
from itertools import accumulate

import numpy as np

from dslc.ir.bodies.draft import Draft, pick
from dslc.ir.bodies.models import Array
from dslc.ir.bodies.operations import OPERATIONS, PLAIN
from dslc.ir.bodies.program import Entry, Op, Walk
from dslc.model.distributions import Constant
from dslc.model.instructions import coarsen
from dslc.model.steps import Compute

_EXACT = 0.01  # how near to whole laps a `compute` must be to run just those
_PASSES = 24
_FILLERS = ("alu.add", "alu.logic", "alu.address", "move.register")
_SPARED = tuple(PLAIN)


def trim_length(draft: Draft) -> None:
    """Adds or removes plain arithmetic until a lap is as long as it should be."""
    lacking = draft.work.instructions - sum(draft.executed().values())
    random = draft.random("length")
    order = random.sample(draft.functions, len(draft.functions))
    for attempt in range(_PASSES):
        for function in order if abs(lacking) >= 0.5 else ():
            ops = random.choice(function.fragments).ops
            # A lap that is still too long has no arithmetic left to lose.
            kinds = _SPARED if lacking < 0 and attempt >= _PASSES / 2 else _FILLERS
            places = [at for at, op in enumerate(ops) if op.kind in kinds and not op.base]
            if places and function.runs <= abs(lacking) + 0.5:
                at = random.choice(places)
                ops[at : at + 1] = [ops[at], Op(ops[at].kind)] if lacking > 0 else []
                lacking -= function.runs if lacking > 0 else -function.runs
    draft.unroll()


def balance_moves(draft: Draft) -> None:
    """What branches and objects need came out of both moves and arithmetic. This restores the share of each."""
    asked, random = coarsen(draft.work.mix), draft.random("moves")
    reached = coarsen(draft.executed())
    lacking = [asked.get(family, 0.0) - reached.get(family, 0.0) for family in ("move", "alu")]
    owed = (lacking[0] - lacking[1]) / 2
    given, taken = (_FILLERS[:-1], "move.register") if owed > 0 else (_FILLERS[-1:], "alu.add")
    spare = [op for op in draft.ops if op.kind in given and not op.base]
    random.shuffle(spare)
    for op in pick(spare, [draft.runs[op.index] for op in spare], abs(owed)):
        op.kind = taken


def price_stages(draft: Draft) -> None:
    """Gives each stage its instructions, with its part of the runtime's."""
    slots = np.array([len(OPERATIONS[op.kind].clusters) for op in draft.ops]) + draft.fillers()
    done, ends = np.cumsum(slots[draft.order]), _stage_ends(draft)
    sums = np.round(done[ends] * (1 + draft.driving.instructions / done[-1])).astype(int)
    for index, cost in zip(draft.order[ends].tolist(), np.diff(sums, prepend=0).tolist(), strict=True):
        draft.ops[index].number = max(1, cost)
    draft.stages = list(accumulate(draft.ops[index].number for index in draft.order[ends].tolist()))


def _stage_ends(draft: Draft) -> Array:
    return np.flatnonzero(np.array([op.kind in ("stage", "leave") for op in draft.ops])[draft.order])


def borrow_stages(draft: Draft, main: Draft) -> None:
    """A handler runs whole stages of the main path, and its own path makes up the difference.

    The models must know just where it stops, since one line more can make a whole set of a cache miss.
    """
    if not draft.target.borrowed:
        return
    asked, sums = draft.target.borrowed * main.laps * main.stages[-1], [0, *main.stages]
    whole, rest = divmod(asked, sums[-1])
    count = min(range(len(sums)), key=lambda each: abs(sums[each] - rest))
    draft.credit = int(whole) * sums[-1] + sums[count]
    draft.borrowed = whole + (int(_stage_ends(main)[count - 1]) + 1 if count else 0) / len(main.order)
    more = (asked - draft.credit) / draft.laps / draft.target.span
    if abs(more) < draft.work.instructions / 2:
        draft.work = replace(draft.work, mix=(draft.work * (1 + more / draft.work.instructions)).mix)


def plan_entries(drafts: list[Draft]) -> tuple[list[Walk], list[tuple[Compute, Entry]]]:
    """A constant length that is whole laps starts at the first stage, so a predictor knows where it will end."""
    walks: dict[tuple[tuple[tuple[int, int], ...], int | None], Walk] = {}
    entries = []
    for number, draft in enumerate(drafts):
        for step in draft.target.steps:
            borrowed = draft.credit * (step is draft.target.steps[0])
            length, cost = step.use.body.instructions, draft.stages[-1]
            fixed, resumed = ((0, borrowed),) * bool(borrowed), None
            laps = round((step.instructions - borrowed) / cost)
            if (
                isinstance(length, Constant)
                and laps
                and abs(laps * cost + borrowed - step.instructions) <= _EXACT * step.instructions
            ):
                fixed += ((number, laps * cost),)
            else:
                resumed = number
            walk = walks.setdefault((fixed, resumed), Walk(f"dslc_body_{len(walks)}", fixed, resumed))
            offset = -step.included.instructions - borrowed
            offset -= draft.stopping().instructions * min(1.0, step.instructions * len(draft.stages) / cost)
            entries.append((step.use.step, Entry(walk.symbol, length, 1.0, offset)))
    return list(walks.values()), entries
