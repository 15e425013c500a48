"""Addresses for code whose sizes LLVM chose, as near to the IR's as they allow.

A fragment keeps its first line, and moves within it so as to keep its number of lines. One that has outgrown its lines
pushes the next along, and a later one that fits in fewer lines makes up for it.
"""

from __future__ import annotations

from dataclasses import replace

from dslc.ir.bodies.program import Fragment, Shape
from dslc.model.body import LINE


def lay_out(sizes: dict[Fragment, int], origin: int = 0, unit: int = 1) -> dict[Fragment, int]:
    """By fragment, in rising order, its address less `origin`. Sizes and addresses are multiples of `unit`."""
    addresses, end, surplus = {}, 0, 0
    for fragment in sorted(sizes, key=lambda fragment: fragment.address):
        size, (line, offset) = sizes[fragment], divmod(fragment.address - origin, LINE)
        lines = fragment.lines - (surplus > 0)
        offset = min(max(offset, (lines - 1) * LINE + 1 - size), lines * LINE - size)
        address = addresses[fragment] = max(end, line * LINE + min(max(offset, 0), LINE - 1) // unit * unit)
        end = address + size
        surplus += -(-end // LINE) - address // LINE - fragment.lines
    return addresses


def _drawn_in(addresses: dict[Fragment, int], sizes: dict[Fragment, int], end: int) -> dict[Fragment, int]:
    """Closes gaps so as to stop by `end`, if that can be done. A wider head would spread all copies over more pages."""
    moved = {}
    for fragment, address in reversed(addresses.items()):
        end = moved[fragment] = min(address, end - sizes[fragment])
    return dict(reversed(moved.items())) if end >= 0 else addresses


def lay_out_copied(sizes: dict[Fragment, int], shape: Shape, unit: int = 1) -> tuple[dict[Fragment, int], Shape, int]:
    """Each head is laid out by itself, and may grow into the gap after it. Also gives the lines of the widest."""
    hop = shape.hop * LINE
    heads = [
        lay_out(
            {fragment: size for fragment, size in sizes.items() if fragment.address // hop == head}, head * hop, unit
        )
        for head in range(shape.heads)
    ]
    heads = [_drawn_in(head, sizes, shape.width * shape.sparsity * LINE) for head in heads]
    widest = -(-max(address + sizes[fragment] for head in heads for fragment, address in head.items()) // LINE)
    if widest > shape.width * shape.sparsity:
        shape = replace(shape, width=widest | 1)  # an odd stride spreads the copies over a cache's sets
    return (
        {
            fragment: number * shape.hop * LINE + address
            for number, head in enumerate(heads)
            for fragment, address in head.items()
        },
        shape,
        max(widest, shape.width),
    )
