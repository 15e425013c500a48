"""The table of operations: what each executes, by the clusters of the mix, and the bytes that it takes.

Sizes are those of a machine with instructions of variable length. A back end that keeps them keeps every line of code.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Bank = Literal["integer", "vector", "float"]
VALUES: dict[Bank, int] = {"integer": 8, "vector": 4, "float": 4}


@dataclass(frozen=True)
class Operation:
    clusters: tuple[str, ...]
    size: int  # without its address
    operands: str = ""  # `d` is a value that it writes, `u` one that it updates, and `s` and `t` ones that it reads
    memory: Literal["", "load", "store", "update"] = ""
    bank: Bank = "integer"
    latency: int = 1  # nominal cycles, as `critical_path` counts them


def _one(
    cluster: str,
    size: int,
    operands: str,
    memory: Literal["", "load", "store", "update"] = "",
    bank: Bank = "integer",
    latency: int = 1,
) -> tuple[str, Operation]:
    return cluster, Operation((cluster,), size, operands, memory, bank, latency)


# One for each cluster that is a single instruction.
PLAIN = dict(
    [
        _one("load.plain", 3, "d", "load", latency=4),
        _one("load.alu", 3, "u", "load"),
        _one("load.simd", 4, "d", "load", "vector", 4),
        _one("load.wide", 4, "d", "load", "vector", 4),
        _one("store.plain", 3, "s", "store"),
        _one("store.update", 3, "s", "update"),
        _one("store.simd", 4, "s", "store", "vector"),
        _one("store.wide", 4, "s", "store", "vector"),
        _one("lock", 4, "s", "update"),
        _one("alu.add", 3, "us"),
        _one("alu.logic", 3, "us"),
        _one("alu.compare", 3, "st"),
        _one("alu.shift", 4, "u"),
        _one("alu.address", 5, "dst"),
        _one("alu.select", 4, "us"),
        _one("alu.count", 5, "ds"),
        _one("alu.crc", 6, "us", latency=3),
        _one("move.register", 3, "ds", latency=0),
        _one("move.constant", 6, "d", latency=0),
        _one("move.nop", 3, ""),
        _one("mul", 4, "us", latency=3),
        # These hold 1.0 and keep it, since denormal numbers would stall the CPU.
        _one("float.add", 4, "us", bank="float", latency=3),
        _one("float.mul", 4, "us", bank="float", latency=3),
        _one("float.div", 4, "us", bank="float", latency=14),
        _one("simd.sha", 4, "us", bank="vector", latency=4),
        _one("simd.vaes", 5, "us", bank="vector", latency=4),
        _one("simd.avx512", 6, "dst", bank="vector"),
        _one("simd.crypto", 4, "us", bank="vector", latency=3),
        _one("simd.mul", 4, "us", bank="vector", latency=3),
        _one("simd.shuffle", 4, "us", bank="vector"),
        _one("simd.alu", 4, "us", bank="vector"),
        _one("simd.wide", 4, "dst", bank="vector"),
    ]
)

STRINGS = {"rep.move": 1, "rep.move_words": 8, "rep.fill": 1, "rep.fill_words": 8}  # the bytes of one repeat
_NEXT_OBJECT = ("load.plain", "alu.add", "alu.logic", "store.plain", "load.plain")
_SAVED_REGISTERS = 6

# `program.Op` says what their `number` and `target` are.
OPERATIONS = PLAIN | {
    # Points the object operands that follow at the next object of a queue, or at the connection's state.
    "object": Operation(_NEXT_OBJECT, 28),
    "connection": Operation(("load.plain",), 4),
    "object.wait": Operation(("alu.add",), 3),  # for the chain
    # A value that a function keeps on the stack for its caller.
    "save": Operation(("store.plain",), 2, "s"),
    "restore": Operation(("load.plain",), 2, "d", latency=4),
    "div": Operation(("move.constant", "move.constant", "move.register", "div"), 13, "s", latency=14),
    **{
        name: Operation(("alu.address", "alu.address", "move.constant", name), 21 + size // 8)
        for name, size in STRINGS.items()
    },
    # The chain is a value that is always zero, and that loads add to their address so as to wait for each other.
    "chain.step": Operation(("alu.add",), 3),
    "chain.mul": Operation(("mul",), 4, latency=3),
    "chain.restart": Operation(("move.constant",), 5),
    # Coins are random bits, and the pattern is bits that are the same in every lap.
    "coins.wait": Operation(("alu.logic",), 3),  # for the chain, as a branch on loaded data does
    "coins.stir": Operation(("mul",), 7),
    "pattern.set": Operation(("move.constant",), 10),
    "branch": Operation(("alu.compare", "branch"), 5, "st"),
    "branch.load": Operation(("load.alu", "branch"), 5, "s", "load"),
    # A branch or jump that varies either skips one instruction, its filler, or runs it.
    "branch.varying": Operation(("alu.shift", "branch"), 7),
    "jump": Operation(("jump.direct",), 2),
    # These add the chain to their target, or a binary translator such as Valgrind would make them direct.
    "jump.indirect": Operation(("alu.address", "alu.add", "jump.indirect"), 12),
    "jump.varying": Operation(("alu.address", "alu.shift", "alu.add", "jump.indirect"), 17),
    "call": Operation(("call.direct",), 5),
    "call.indirect": Operation(("alu.address", "alu.add", "call.indirect"), 12),
    "call.copy": Operation((*_NEXT_OBJECT, "call.indirect"), 30),
    "return": Operation(("call.return",), 1),
    "loop.start": Operation(("move.constant",), 6),
    "loop.end": Operation(("alu.add", "branch"), 9),
    # Only in a path's first function. `stage` takes its cost off the credit, and leaves if that is spent.
    "enter": Operation(("store.plain",) * _SAVED_REGISTERS + ("move.register",) * 3 + ("move.constant",), 21),
    "enter.floats": Operation(("move.constant", *("move.register",) * VALUES["float"]), 30),
    "resume": Operation(("jump.indirect",), 7),
    "stage": Operation(("alu.add", "branch"), 13),
    "leave": Operation(("alu.add", "move.register") + ("load.plain",) * _SAVED_REGISTERS + ("call.return",), 24),
}
