"""The tables from which runtime/body.c sets up a service's working sets, whichever back end made its code."""

from __future__ import annotations

from typing import NamedTuple

from dslc.ir.bodies.program import POSITION_BITS, BodyProgram, slot_bytes, string_offset
from dslc.model.fields import MiB

_SCOPES = ("thread", "connection", "process")
_LARGEST_IN_FILE = 8 * MiB


class RingStart(NamedTuple):
    """Where a code ring first runs: `entry` bytes into `symbol`, which is `size` bytes a copy."""

    symbol: str
    entry: int
    size: int
    copies: int


def copied_at_start(size: int, copies: int) -> bool:
    """A very large ring stands in the file once, and the clone copies it when it starts."""
    return size * copies > _LARGEST_IN_FILE


def body_tables(program: BodyProgram, starts: list[RingStart]) -> str:
    lines = [
        '\n\t.section .data.rel.ro,"aw"',
        "\t.p2align 3",
        "# extent, segment stride, segments, span, scope",
        ".Ldata_rings:",
    ]
    for ring in program.data:
        span = ring.steps << POSITION_BITS if ring.segments > 1 else 0
        lines.append(
            f"\t.quad {ring.extent}, {ring.segment_stride}, {ring.segments}, {span}, {_SCOPES.index(ring.scope)}"
        )
    lines += ["# code, entry, size, copies to make", ".Lcode_rings:"]
    for start in starts:
        copies = start.copies if copied_at_start(start.size, start.copies) else 0
        lines.append(f"\t.quad {start.symbol}, {start.entry}, {start.size}, {copies}")
    fixed = string_offset(len(program.data)) + program.string_bytes
    lines += [
        "\t.globl dslc_bodies",
        "dslc_bodies:",
        f"\t.quad .Ldata_rings, {len(program.data)}, .Lcode_rings, {len(starts)}, {fixed}, {slot_bytes(program)}",
        '\t.section .note.GNU-stack,"",@progbits',
    ]
    return "\n".join(lines)
