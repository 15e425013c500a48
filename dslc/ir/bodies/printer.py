"""The IR of bodies as text, for `--emit ir`."""

from __future__ import annotations

from dslc.ir.bodies.program import BodyCode, BodyProgram, CodeRing, DataRing, Instruction, Op
from dslc.ir.bodies.shortfalls import executed_mix
from dslc.model.instructions import coarsen
from dslc.model.units import format_size


def print_bodies(program: BodyProgram) -> str:
    lines = [_data_ring(index, ring) for index, ring in enumerate(program.data)]
    for body in program.bodies:
        lines += ["", *_body(body)]
    return "\n".join(lines) + "\n"


def _data_ring(index: int, ring: DataRing) -> str:
    purpose = f"working set {format_size(ring.working_set)}" if ring.working_set else "state"
    order = "scattered" if ring.scattered else "sequential"
    shape = f"{ring.segments} segments x {ring.steps} steps x {ring.width} lines"
    return f"data d{index}: {purpose}, of the {ring.scope}, {order}, {shape}"


def _body(body: BodyCode) -> list[str]:
    mix = ", ".join(f"{name} {share:.1%}" for name, share in coarsen(executed_mix(body.rings)).items())
    lines = [f"body {body.name} as {body.symbol}", f"  executes {mix}"]
    for ring in body.rings:
        lines += _code_ring(ring)
    return lines


def _code_ring(ring: CodeRing) -> list[str]:
    shape = f"{ring.copies} x {ring.lines} lines, {ring.lap_length:.0f} instructions a lap"
    lines = [f"  ring: working set {format_size(ring.working_set)}, {shape}, {ring.share:.2%} of the body"]
    for block in ring.blocks:
        trips = f", {block.trips:.2f} times a lap" if block.trips > 1 else ""
        lines.append(f"    block at {block.address:#x}, {block.lines} lines{trips}")
        lines += [f"      {_op(op)}" for op in block.ops]
    return lines


def _op(op: Op) -> str:
    if op.kind == "advance":
        return f"advance d{op.values[0]} by {op.values[1]}"
    if op.kind in ("operation", "chained_load"):
        return _operation(op.instructions[0])
    return " ".join([op.kind, *(str(int(value)) for value in op.values)])


def _operation(instruction: Instruction) -> str:
    roles = {"d": "writes", "u": "updates", "s": "reads", "t": "reads"}
    parts = [f"{roles[operand]} {register}" for operand, register in instruction.registers]
    if memory := instruction.memory:
        parts.append(f"at {memory.base}{memory.displacement:+}{' after the chain' if memory.chained else ''}")
    return f"{instruction.cluster} {', '.join(parts)}".rstrip()
