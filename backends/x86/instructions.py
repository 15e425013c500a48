"""The x86-64 instructions for each op, in encodings of exactly the size that the IR gives it."""

from __future__ import annotations

import functools
from itertools import zip_longest

from dslc.ir.bodies import program as ir
from dslc.ir.bodies.operations import OPERATIONS, STRINGS, VALUES
from dslc.ir.bodies.program import BodyProgram, Op, Path
from dslc.model.instructions import CLUSTERS, EXTENSIONS

REGISTER_USE = """\
# rbx  the own block    rax  the object, or a target    rbp  the chain    r12  the pattern
# r13  coins            r14  credit                     r15  a loop's trips to go"""
_SAVED = ("rbx", "rbp", "r12", "r13", "r14", "r15")
_REGISTERS = {
    "integer": ("rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11"),
    "vector": tuple(f"xmm{number}" for number in range(VALUES["vector"])),
    "float": tuple(f"xmm{VALUES['vector'] + number}" for number in range(VALUES["float"])),
}
_BASES = {"own": "%rbx", "object": "%rax"}
_BITS = {"pattern": "%r12", "coin": "%r13"}

# `{0}` and so on are the op's values, and `{m}` its address. Where there are several forms, they take turns.
_FORMS = {
    "load.plain": ("mov {m}, {0}",),
    "load.alu": ("add {m}, {0}", "xor {m}, {0}"),
    "store.plain": ("mov {0}, {m}",),
    "store.update": ("add {0}, {m}",),
    "lock": ("lock add {0}, {m}",),
    "alu.add": ("add {1}, {0}", "sub {1}, {0}"),
    "alu.logic": ("xor {1}, {0}", "or {1}, {0}", "and {1}, {0}"),
    "alu.compare": ("cmp {1}, {0}",),
    "alu.shift": ("shr $3, {0}", "shl $2, {0}", "sar $13, {0}"),
    "alu.address": ("lea 8({1},{2}), {0}",),
    "alu.select": ("cmovne {1}, {0}",),
    "alu.count": ("popcnt {1}, {0}",),
    "alu.crc": ("crc32q {1}, {0}",),
    "move.register": ("mov {1}, {0}",),
    "move.constant": ("rex mov $93, {e}",),
    "move.nop": ("nopl (%rax)",),
    "mul": ("imul {1}, {0}",),
    "load.wide": ("vmovups {m}, {y}",),
    "store.wide": ("vmovups {y}, {m}",),
    "simd.wide": ("vpaddd {y1}, {y2}, {y}",),
    "simd.sha": ("sha256rnds2 {1}, {0}",),
    "simd.vaes": ("vaesenc {y1}, {y}, {y}",),
    "simd.avx512": ("vpaddd {z1}, {z2}, {z}",),
    "save": ("rex push {0}",),
    "restore": ("rex pop {0}",),
    "div": ("mov {0}, %rax\n\txor %edx, %edx\n\tmov $97, %ecx\n\tdiv %rcx",),
    "connection": (f"{{{{disp8}}}} mov {ir.CONNECTION}(%rbx), %rax",),
    "object.wait": ("add %rbp, %rax",),
    "chain.step": ("add %rbp, %rbp",),
    "chain.mul": ("imul %rbp, %rbp",),
    "chain.restart": ("mov $0, %ebp",),
    "coins.wait": ("xor %rbp, %r13",),
    "coins.stir": ("imul $0x2c9277b5, %r13, %r13",),
    "return": ("ret",),
}
_VECTOR_MOVES = {"load.simd": "movups {m}, {0}", "store.simd": "movups {0}, {m}"}
_VECTOR_UPDATES = {
    "float.add": ("maxsd", "minsd"),
    "float.mul": ("mulsd",),
    "float.div": ("divsd",),
    "simd.crypto": ("pmuludq",),
    "simd.mul": ("pmullw",),
    "simd.shuffle": ("punpcklbw",),
    "simd.alu": ("paddd", "pxor"),
}
# Mixing the two encodings of vector instructions would stall some CPUs.
_WITHOUT_VEX = (
    _FORMS
    | {kind: (f"rex {form}",) for kind, form in _VECTOR_MOVES.items()}
    | {kind: tuple(f"{name} {{1}}, {{0}}" for name in names) for kind, names in _VECTOR_UPDATES.items()}
)
_WITH_VEX = (
    _FORMS
    | {kind: (f"v{form}",) for kind, form in _VECTOR_MOVES.items()}
    | {kind: tuple(f"v{name} {{1}}, {{0}}, {{0}}" for name in names) for kind, names in _VECTOR_UPDATES.items()}
)
# Of the same sizes. The runtime writes them over the others on a CPU without the extension.
_STAND_INS = {
    "simd.sha": "pmuludq {1}, {0}",
    "simd.vaes": "{{vex3}} vpmuludq {y1}, {y}, {y}",
    "simd.avx512": ".byte 0x3e\n\t{{vex3}} vpaddd {y1}, {y2}, {y}",
}
_TESTS = {"branch": "test {1}, {0}", "branch.load": "test {0}, {m}"}


@functools.cache
def _with_values(form: str, kind: str, values: tuple[int, ...]) -> str:
    """The form with its registers, and `@` where its address goes."""
    names = [f"%{_REGISTERS[OPERATIONS[kind].bank][value]}" for value in values] + [""] * 3
    wide = {f"{size}{at or ''}": names[at].replace("xmm", f"{size}mm") for size in "yz" for at in range(3)}
    narrow = f"{names[0]}d" if names[0][-1:].isdigit() else names[0].replace("r", "e")
    return form.format(*names, m="@", e=narrow, **wide)


def _with_address(text: str, op: Op) -> str:
    address = f"{op.offset}({_BASES[op.base]}{',%rbp' * op.chained})"
    return ("" if op.offset else "{disp8} ") + text.replace("@", address)


def _with_stand_in(op: Op) -> list[str]:
    """The row is a `struct stand_in` of the runtime."""
    own, other = (_with_values(form, op.kind, op.values) for form in (_FORMS[op.kind][0], _STAND_INS[op.kind]))
    row = [".quad 1b", f".byte {EXTENSIONS.index(CLUSTERS[op.kind].extension)}, {op.size}", other]
    return [f"1: {own}", '.pushsection dslc_stand_ins, "a"', *row, ".p2align 4", ".popsection"]


class Encoder:
    """Of one path."""

    def __init__(self, program: BodyProgram, path: Path) -> None:
        self._program, self._path = program, path
        self._forms = _WITH_VEX if program.uses_vex else _WITHOUT_VEX
        self.stages: list[str] = []  # the labels that a lap may start at, once the first function is written

    def label(self, function: int, fragment: int = 0) -> str:
        return f".L{self._path.symbol}_{function}_{fragment}"

    def fragment(self, function: int, place: int) -> str:
        ops, lines = self._path.functions[function].fragments[place].ops, [f"{self.label(function, place)}:"]
        # Profilers attribute a sample to the symbol before it, so each fragment has one.
        symbol = f"{self._path.symbol}.{function}.{place}" if function or place else self._path.symbol
        lines.append(f".type {symbol}, @function\n{symbol}:" + ("" if function or place else f"\n\t.globl {symbol}"))
        for op, following in zip_longest(ops, ops[1:]):
            if op.chained:
                lines.append(_with_address("mov @, %rbp", op))
            elif op.kind in _STAND_INS:
                lines += _with_stand_in(op)
            elif forms := self._forms.get(op.kind):
                text = _with_values(forms[op.index % len(forms)], op.kind, op.values)
                lines.append(_with_address(text, op) if op.base else text)
            else:
                lines += self._control(op, function, following.size if following else 0)
        return "\n\t".join([*lines, f".size {symbol}, . - {symbol}"])

    def _control(self, op: Op, function: int, next_bytes: int) -> list[str]:
        """`test` clears the carry flag, so `jb` is never taken after it, and `jae` always."""
        onward, leaving = self.label(function, op.target), f".L{self._path.symbol}_leave"
        match op.kind:
            case "branch" | "branch.load":
                test = _with_values(_TESTS[op.kind], op.kind, op.values)
                jump = f"{{disp32}} jae {onward}" if op.target >= 0 else "jae . + 3\n\tint3"
                if op.way == "never":  # Valgrind decodes its target all the same, so that must be an instruction
                    jump = f"jb . + {2 + next_bytes}"
                return [_with_address(test, op) if op.base else test, jump]
            case "branch.varying":
                return [f"rol {_BITS[op.way]}", "jb . + 4", "inc %eax"]
            case "jump":
                return [f"{{disp32}} jmp {onward}" if op.target >= 0 else "jmp . + 2"]
            case "jump.indirect":
                return [f"lea {onward if op.target >= 0 else 5}(%rip), %rax", "add %rbp, %rax", "jmp *%rax"]
            case "jump.varying":
                return ["lea 9(%rip), %rax", f"rol {_BITS[op.way]}", "adc $0, %rax", "jmp *%rax", "nop"]
            case "call":
                return [f"call {self.label(op.target)}"]
            case "call.indirect":
                return [f"lea {self.label(op.target)}(%rip), %rax", "add %rbp, %rax", "call *%rax"]
            case "object" | "call.copy":
                return [*self._next_object(op.number), *["call *%rax"] * (op.kind == "call.copy")]
            case "loop.start":
                return [f"mov ${op.number}, %r15d\n{self.label(function)}_loop:"]
            case "loop.end":
                return ["dec %r15d", f"{{disp32}} jnz {self.label(function)}_loop"]
            case "pattern.set":
                return [f"movabs ${op.number:#x}, %r12"]
            case "enter":
                moves = ["mov %rdi, %rbx", "mov %rsi, %r14", "mov %rdx, %r13", "xor %ebp, %ebp"]
                return [*(f"push %{name}" for name in _SAVED), *moves]
            case "enter.floats":
                move = "vmovq" if self._program.uses_vex else "movq"
                return ["movabs $0x3ff0000000000000, %rax", *(f"{move} %rax, %{name}" for name in _REGISTERS["float"])]
            case "resume":
                return [f"jmp *.L{self._path.symbol}_stages(,%rcx,8)", self._stage_label()]
            case "stage":
                return [_paying(op), f"{{disp32}} jl {leaving}", self._stage_label()]
            case "leave":
                pops = [f"pop %{name}" for name in reversed(_SAVED)]
                return [
                    _paying(op),
                    f"{leaving}:",
                    "mov %r14, %rax",
                    *["vzeroupper"] * self._program.uses_vex,
                    *pops,
                    "ret",
                ]
        return self._string(op)

    def _stage_label(self) -> str:
        self.stages.append(f".L{self._path.symbol}_stage_{len(self.stages)}")
        return f"{self.stages[-1]}:"

    def _next_object(self, number: int) -> list[str]:
        queue = self._program.queues[number]
        return [
            f"{{disp32}} mov {queue.cursor}(%rbx), %eax",
            "add $8, %eax",
            f"and ${(queue.capacity - 1) * 8 | 1 << 30}, %eax  # the high bit only keeps the size",
            f"{{disp32}} mov %eax, {queue.cursor}(%rbx)",
            f"{{disp32}} mov {queue.items}(%rbx,%rax), %rax",
        ]

    def _string(self, op: Op) -> list[str]:
        memory, copies = self._program.memory, "move" in op.kind
        return [
            f"{{disp32}} lea {memory.strings + memory.string_bytes // 2 * copies}(%rbx), %rsi",
            f"{{disp32}} lea {memory.strings}(%rbx), %rdi",
            f"mov ${op.number}, %ecx",
            f"rep {'movs' if copies else 'stos'}{'q' if STRINGS[op.kind] == 8 else 'b'}",
        ]


def _paying(op: Op) -> str:
    return f"sub ${(op.number << ir.STAGE_BITS) - 1}, %r14"
