"""Checks the invariants that keep generated code from faulting. A failure is a fault of the compiler's."""

from __future__ import annotations

from dslc.errors import DslcError
from dslc.ir.bodies.program import HOT_LINES, ZERO, Block, BodyProgram, CodeRing, DataRing, Instruction, Op
from dslc.model.body import LINE


def verify(program: BodyProgram) -> None:
    for body in program.bodies:
        for ring in body.rings:
            _require(any(op.kind == "check" for block in ring.blocks for op in block.ops), "a ring never stops")
            _verify_loops(ring)
            for batch in ring.batches:
                site = None
                for block in batch:
                    _verify_block(block)
                    for op in block.ops:
                        site = _verify_op(op, site, program)


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise DslcError(
            f"the compiler made unsound code: {fault}", "This is a bug in dslc; please report it with the spec."
        )


def _verify_block(block: Block) -> None:
    kinds = [op.kind.startswith("leave") for op in block.ops]
    _require(kinds[-1] and not any(kinds[:-1]), "a block does not end in its one jump")
    end = block.address % LINE + sum(op.size for op in block.ops)
    _require((block.lines - 1) * LINE < end <= block.lines * LINE, "a block does not span its lines")


def _verify_loops(ring: CodeRing) -> None:
    marks = [op.kind for block in ring.blocks for op in block.ops if op.kind.startswith("loop")]
    _require(marks == ["loop_head", "loop_tail"] * (len(marks) // 2), "loops nest, and there is one counter")


def _verify_op(op: Op, site: DataRing | None, program: BodyProgram) -> DataRing | None:
    """Returns the data ring that the site register points into afterwards."""
    if op.kind == "advance":
        return program.data[op.values[0]]
    if op.kind in ("steady_branches", "leave_by_branch"):
        _require(op.instructions[0].form.flags == "logic", "a steady branch follows unknown flags")
    if op.kind in ("operation", "chained_load"):
        _verify_operand(op.instructions[0], site)
    return None if op.kind in ("check", "string", "loop_head") else site


def _verify_operand(instruction: Instruction, site: DataRing | None) -> None:
    memory = instruction.memory
    if memory is None:
        return
    _require(memory.chained == (memory.displacement % LINE == ZERO), "the chain's word may not stay zero")
    if memory.base == "thread":
        _require(-HOT_LINES * LINE <= memory.displacement < 0, "an operand is outside the hot lines")
    else:
        _require(
            site is not None and 0 <= memory.displacement < site.spread * (site.width - 1) + LINE,
            "an operand is outside its site",
        )
