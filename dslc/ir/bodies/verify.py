"""Checks that generated code cannot fault or run away, whatever the spec said."""

from __future__ import annotations

from itertools import pairwise

from dslc.ir.bodies import program as ir
from dslc.ir.bodies.operations import OPERATIONS, STRINGS
from dslc.ir.bodies.program import BodyProgram, Fragment, Function, Op, Path
from dslc.model.body import LINE, PAGE


class InvalidProgram(AssertionError):
    """A fault of the compiler's."""


def verify(program: BodyProgram) -> None:
    pages = set(program.memory.pages)
    for path in program.paths:
        for number, function in enumerate(path.functions):
            _verify_control(path, number, function)
            for fragment in function.fragments:
                _verify_memory(program, fragment, pages)
        _require_apart([each for function in path.functions if function.copied for each in function.fragments])
    functions = [function for path in program.paths for function in path.functions if not function.copied]
    _require_apart([fragment for function in functions for fragment in function.fragments])


def _require(holds: bool, what: str) -> None:
    if not holds:
        raise InvalidProgram(what)


def _require_apart(fragments: list[Fragment]) -> None:
    for first, second in pairwise(sorted(fragments, key=lambda fragment: fragment.address)):
        _require(first.address + sum(op.size for op in first.ops) <= second.address, "two fragments overlap")


def _verify_control(path: Path, number: int, function: Function) -> None:
    for place, fragment in enumerate(function.fragments[:-1]):
        _require(fragment.ops[-1].target == place + 1, "a fragment does not lead to the next")
    kinds = [op.kind for op in function.ops]
    _require(kinds[-1] == ("return" if number else "leave"), "a function does not end")
    _require(kinds.count("save") == kinds.count("restore"), "a function leaves the stack changed")
    for callee in function.callees:
        _require(callee > number, "a function may call itself")
        _require(not number or path.functions[callee].trips == 1, "loops are nested, and have only one counter")
        _require(path.functions[callee].copied or not function.copied, "a copy calls what is not copied with it")


def _verify_memory(program: BodyProgram, fragment: Fragment, pages: set[int]) -> None:
    reach = 0  # of the object that the pointer is at
    for op in fragment.ops:
        if op.kind == "object":
            rings = {program.rings[ring].shape for ring in set(program.queues[op.number].turns)}
            reach = min(shape.extent(1) for shape in rings) * LINE
        elif op.kind == "connection":
            reach = program.memory.connection_bytes - LINE
        elif op.base == "object":
            _require(0 <= op.offset < reach, "an operand lies outside its object")
        elif op.kind != "object.wait":
            reach = 0
            _require(op.base != "own" or (op.offset - ir.SCRATCH) // PAGE in pages, "an operand lies on no page")
            _require(op.kind not in STRINGS or _string_fits(program, op), "a string is longer than its buffer")
        if op.base and OPERATIONS[op.kind].memory != "load":
            _require(op.offset % LINE in ir.STORED_WORDS, "a store may change a word that must stay zero")
        _require(not op.chained or op.offset % LINE in ir.LOADED_WORDS, "the chain may load a word that is not zero")


def _string_fits(program: BodyProgram, op: Op) -> bool:
    return op.number * STRINGS[op.kind] * (2 if "move" in op.kind else 1) <= program.memory.string_bytes
