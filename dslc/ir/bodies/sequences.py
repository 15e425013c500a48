"""The ops that bodies are made of, with the instructions that each costs.

Fixed registers: rbx the thread, rsi the current site, r13 the chain (always zero), r14 random bits,
r15 the ring's instruction credit, ecx the counters, rax scratch within one op. No op leaves flags or
rax for another, so they may stand in any order.
"""

from __future__ import annotations

from typing import Literal

from dslc.ir.bodies.program import (
    CONNECTION,
    CREDIT_BITS,
    CURSOR_BASE,
    POSITION_BITS,
    REFILL,
    TICK,
    TRIP_BITS,
    DataRing,
    Instruction,
    Memory,
    Op,
    cursor_offset,
)
from dslc.model.body import LINE
from dslc.model.instructions import CLUSTERS, Form

Direction = Literal["", "taken", "untaken", "either"]

_HERE = Instruction("", Form("1:", 0))
_DEAD = Instruction("", Form("int3", 1))
_CHAINED_LOAD = Form("mov {m}, %r13", 3)
_LEAST_WIDE = 128  # an immediate this large keeps its size when it is corrected after packing
STIR_ADDEND, STIR_ROTATION = 0x5D588B65, 29  # with a multiplication by nine, none of which loses state
_STRINGS = {
    "rep.move": ("rep movsb", 2, 1),
    "rep.move_words": ("rep movsq", 3, 8),
    "rep.fill": ("rep stosb", 2, 1),
    "rep.fill_words": ("rep stosq", 3, 8),
}


def _plain(cluster: str, text: str, size: int, runs: float = 1.0) -> Instruction:
    return Instruction(cluster, Form(text, size), runs=runs)


def _immediate(cluster: str, text: str, value: int, size: int, memory: Memory | None = None) -> Instruction:
    """`size` is with a one-byte immediate, which the assembler picks wherever it fits."""
    return Instruction(cluster, Form(text.replace("#", f"${value}"), size + 3 * (not -128 <= value < 128)), memory)


def _branch(text: str, size: int, direction: Direction) -> Instruction:
    return Instruction("branch", Form(text, size), direction=direction)


def _own(displacement: int) -> Memory:
    return Memory("thread", displacement)


def operation(cluster: str, form: Form, memory: Memory | None = None) -> Op:
    return Op("operation", (Instruction(cluster, form, memory),))


def chained_load(memory: Memory) -> Op:
    return Op("chained_load", (Instruction("load.plain", _CHAINED_LOAD, memory._replace(chained=True)),))


def advance(index: int, ring: DataRing, step: float = 1.0) -> Op:
    """Moves a data ring's cursor, and points the site at it. Values: the ring, and the step in fixed point."""
    position, base = _own(cursor_offset(index)), _own(cursor_offset(index) + CURSOR_BASE)
    if ring.scope == "connection":
        base = _own(CONNECTION)
    amount = max(_LEAST_WIDE, round(step * (1 << POSITION_BITS)))
    add_base = Instruction("load.alu", Form("add {m}, %rsi", 3), base)
    load_position = Instruction("load.plain", Form("mov {m}, %esi", 2), position)
    if ring.segments > 1:
        refills = step / ring.steps
        scatter = [_immediate("mul", "imul #, %esi, %esi", ring.multiplier, 3)] if ring.multiplier > 1 else []
        instructions = [
            _immediate("store.update", "addl #, {m}", amount, 3, position),
            _branch("js 1f", 2, "taken"),
            Instruction("alu.address", Form("lea {m}, %rdi", 3), position, refills),
            Instruction("call.indirect", Form("call *{m}", 2), _own(REFILL), refills),
            _HERE,
            load_position,
            _plain("alu.shift", f"shr ${POSITION_BITS}, %esi", 3),
            *scatter,
            _immediate("alu.logic", "and #, %esi", ring.steps - 1, 3),
            _scale(ring.stride),
            add_base,
        ]
    elif ring.steps > 1:
        instructions = [
            load_position,
            _immediate("alu.add", "sub #, %esi", ring.stride, 3),
            Instruction("alu.address", Form("lea {m}, %eax", 2), Memory("site", ring.steps * ring.stride)),
            _plain("alu.select", "cmovs %eax, %esi", 3),
            Instruction("store.plain", Form("mov %esi, {m}", 2), position),
            add_base,
        ]
    else:
        instructions = [Instruction("load.plain", Form("mov {m}, %rsi", 3), base)]
    return Op("advance", tuple(instructions), (index, amount))


def _scale(stride: int) -> Instruction:
    if stride & (stride - 1):
        return _immediate("mul", "imul #, %rsi, %rsi", stride, 4)
    return _plain("alu.shift", f"shl ${stride.bit_length() - 1}, %rsi", 4)


def steady_branches(setter: Op, directions: tuple[bool, ...], *, leaves: bool = False) -> Op:
    """Branches that always go one way, on the overflow flag that a logic operation clears.

    Values: whether each is taken. With `leaves`, the last is taken, and goes to the next block.
    """
    instructions = list(setter.instructions)
    for taken in directions[: len(directions) - leaves]:
        instructions += [_branch("jno 1f", 2, "taken"), _DEAD, _HERE] if taken else [_branch("jo .", 2, "untaken")]
    if leaves:
        instructions.append(_branch("{{disp32}} jno {next}", 6, "taken"))
    return Op("leave_by_branch" if leaves else "steady_branches", tuple(instructions), tuple(map(int, directions)))


def varying_branch(source: Literal["random", "ticks"], mask: int, usually_taken: bool, skipped: Op) -> Op:
    """Goes its rarer way when the masked bits are all clear. Values: the mask, and whether it is usually taken."""
    rarer = 0.5 ** mask.bit_count()
    direction: Direction = "either" if rarer >= 0.25 else "taken" if usually_taken else "untaken"
    test = (f"test ${mask:#x}, %r14d", 7) if source == "random" else (f"test ${mask:#x}, %ecx", 6)
    instructions = (
        _plain("alu.compare", *test),
        _branch("jnz 1f" if usually_taken else "jz 1f", 2, direction),
        skipped.instructions[0]._replace(runs=rarer if usually_taken else 1 - rarer),
        _HERE,
    )
    return Op(f"branch_on_{source}", instructions, (mask, usually_taken))


def stir(*, after_chain: bool) -> Op:
    """Draws new random bits. Values: whether they wait for the chain, as branches on loaded data do."""
    wait = (_plain("alu.add", "add %r13, %r14", 3),) if after_chain else ()
    mix = (
        _plain("alu.address", f"lea {STIR_ADDEND}(%r14,%r14,8), %r14", 8),
        _plain("alu.shift", f"rol ${STIR_ROTATION}, %r14", 4),
    )
    return Op("stir", (*wait, *mix), (after_chain,))


def jump(*, leaves: bool = False) -> Op:
    if leaves:
        return Op("leave_by_jump", (_plain("jump.direct", "{{disp32}} jmp {next}", 5),))
    return Op("jump", (_plain("jump.direct", "jmp 1f", 2), _DEAD, _HERE))


def indirect_jump() -> Op:
    load = _plain("alu.address", "lea 1f(%rip), %rax", 7)
    return Op("indirect_jump", (load, _plain("jump.indirect", "jmp *%rax", 2), _DEAD, _HERE))


def call(way: Literal["direct", "indirect", "through_stub"]) -> Op:
    """Calls the ring's leaf, which returns at once; a stub is an indirect jump on the way, as in a linkage table."""
    load = _plain("alu.address", "lea {leaf}(%rip), %rax", 7)
    if way == "direct":
        return Op("call", (_plain("call.direct", "call {leaf}", 5),), (), ("call.return",))
    if way == "indirect":
        return Op("indirect_call", (load, _plain("call.indirect", "call *%rax", 2)), (), ("call.return",))
    return Op("stub_call", (load, _plain("call.direct", "call {stub}", 5)), (), ("jump.indirect", "call.return"))


def divide() -> Op:
    """The thread pointer is a divisor that is never zero, and with rdx clear no quotient overflows."""
    dividend = Instruction("move.register", Form("mov {s}, %rax", 3))
    return Op("divide", (dividend, _plain("alu.logic", "xor %edx, %edx", 2), _plain("div", "div %rbx", 3)))


def string_bytes(cluster: str, repeats: int) -> int:
    """The buffer that one such instruction covers."""
    return repeats * _STRINGS[cluster][2] * (2 if "move" in cluster else 1)


def string(cluster: str, repeats: int, buffer: int, gate: int = 0) -> Op:
    """A `rep` in the thread's buffer, whenever a count of its passes has no bit of `gate` set.

    Values: the repeats, the offsets of its destination and source, and the gate. It overwrites the site.
    The counts are in the line before the buffer.
    """
    text, size, width = _STRINGS[cluster]
    source = buffer + -(-repeats * width // LINE) * LINE
    runs = 0.5 ** gate.bit_count()
    work = [
        _plain("move.register", "mov %ecx, %edx", 2),
        _plain("move.constant", f"mov ${repeats}, %ecx", 5),
        Instruction("alu.address", Form("lea {m}, %rdi", 3), _own(buffer)),
        *([Instruction("alu.address", Form("lea {m}, %rsi", 3), _own(source))] if "move" in cluster else []),
        _plain(cluster, text, size),
        _plain("move.register", "mov %edx, %ecx", 2),
    ]
    if gate:
        count = _own(buffer - LINE + 4 * list(_STRINGS).index(cluster))
        test = [
            Instruction("store.update", Form("incl {m}", 2), count),
            Instruction("load.alu", Form(f"testl ${gate:#x}, {{m}}", 6), count),
        ]
        work = [*test, _branch("jnz 1f", 2, "taken"), *(step._replace(runs=runs) for step in work), _HERE]
    return Op("string", tuple(work), (repeats, buffer, source, gate))


def check(cost: float) -> Op:
    """Pays for the instructions up to the next check, and stops the ring once its credit is spent. Values: the cost."""
    amount = min(2**31 - 1, max(_LEAST_WIDE, round(cost * (1 << CREDIT_BITS))))
    resume = _plain("alu.address", "lea 1f(%rip), %rax", 7)
    pay = _immediate("alu.add", "sub #, %r15", amount, 4)
    return Op("check", (resume, pay, _branch("{{disp32}} jle {leaf}", 6, "untaken"), _HERE), (amount,))


def loop_head(trips: float) -> Op:
    """Values: the trips in fixed point. The fraction that one loop leaves over goes to the next."""
    amount = round(trips * (1 << TRIP_BITS))
    add = _plain("alu.add", f"add ${amount}, %cx", 5, 1 / trips)
    return Op("loop_head", (add, Instruction("", Form("{loop}:", 0))), (amount,))


def loop_tail(trips: float) -> Op:
    count = _plain("alu.add", f"add ${-1 << TRIP_BITS}, %cx", 4)
    return Op("loop_tail", (count, _branch("{{disp32}} jg {loop}", 6, "taken" if trips > 3 else "either")))


def tick() -> Op:
    return Op("tick", (_immediate("alu.add", "add #, %ecx", TICK, 3),))


def with_vex(form: Form) -> Form:
    """The AVX spelling of an SSE form, since mixing the two stalls some CPUs."""
    if form.bank == "integer" or form.text.startswith("v"):
        return form
    return Form("v" + form.text.replace("{u}", "{u}, {u}"), max(form.size, 4), form.bank)


def forms_of(cluster: str, *, vex: bool) -> tuple[Form, ...]:
    return tuple(with_vex(form) if vex else form for form in CLUSTERS[cluster].forms)


def repriced(packed: Op, fresh: Op) -> Op:
    """`fresh`, which differs from `packed` only in its figures, in the same bytes."""
    pairs = zip(packed.instructions, fresh.instructions, strict=True)
    return fresh._replace(instructions=tuple(new._replace(padding=old.padding) for old, new in pairs))


def string_end(op: Op) -> int:
    """The offset in the thread's block that a string op stays below."""
    _, destination, source, _ = op.values
    return 2 * source - destination
