"""Reads what the Valgrind tool wrote. tool/tool.h declares the same records."""

from __future__ import annotations

import struct
from collections import defaultdict
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dslc.analysis.prediction import HISTORIES, PATHS
from dslc.model.body import WIDER_CACHES
from dslc.model.fields import KiB

Rows = NDArray[Any]

# The caches that each ladder of a segment counts hits in; its last element counts misses of them all.
CODE_CACHES = tuple(sorted((*WIDER_CACHES, *(KiB << level for level in range(15)))))
DATA_CACHES = tuple(sorted((*WIDER_CACHES, *(KiB << level for level in range(21)))))
UNIFIED_CACHES = tuple(256 * KiB << level for level in range(9))
PATTERNS = ("sequential", "scattered", "chased")
FOOTPRINT_UNIT = 64 * KiB  # of `lines_before` and `pages_before`

SCALARS = (
    *("instructions", "loads", "stores", "branches", "branch_misses", "visits"),
    *("connection_lines", "shared", "foreign", "foreign_misses", "stale_returns", "updates", "forwarded"),
    *("taken_branches", "taken_conditionals", *PATTERNS, *(f"far_{name}" for name in PATTERNS), "clusters"),
    *("lines_before", "pages_before"),
)
# These arrays count misses as they are, by outcomes of history or by entries.
PREDICTORS = {"directions": HISTORIES, "targets": PATHS, "sites": tuple(32 << level for level in range(12))}
LADDERS = {
    "code": CODE_CACHES,
    "data": DATA_CACHES,
    "connection": DATA_CACHES,
    "unified": UNIFIED_CACHES,
    "exposed_code": tuple(8 * KiB << level for level in range(6)),
    "exposed_data": tuple(32 * KiB << level for level in range(10)),
    "code_pages": tuple(32 * KiB << level for level in range(11)),
    "data_pages": tuple(32 * KiB << level for level in range(16)),
    "returns": (2, 4, 6, 8, 10, 12, 14, 16, 20, 24, 28, 32, 48, 64, 128),
}
_COUNTERS = len(SCALARS) + sum(map(len, PREDICTORS.values())) + sum(len(caches) + 1 for caches in LADDERS.values())
_PLACE = [("thread", "<u4"), ("serial", "<u4")]
SEGMENT = np.dtype([*_PLACE, ("phase", "<u4"), ("context", "<u4"), ("counters", "<u4", _COUNTERS)])
_CALL = np.dtype(
    [
        *_PLACE,
        *[("phase", "<u4"), ("number", "<u4"), ("arguments", "<i8", 6)],
        *[(name, "<i8") for name in ("result", "entered", "returned", "payload", "cpu_time")],
    ]
)
_COUNT = np.dtype([("block", "<u4"), ("context", "<u4"), ("runs", "<u8")])
_EVENT = np.dtype([(name, "<u4") for name in ("kind", "place", "subject", "words")])
_SEGMENTS, _CALLS, _PAYLOADS, _CODE, _COUNTS, _SAMPLES = range(6)


class Event(IntEnum):
    """The kinds of row in the samples; see tool/samples.c."""

    STARTS = 0
    RUNS = 1
    READS = 2
    WRITES = 3


@dataclass(frozen=True)
class Code:
    """A block of guest code; or, with `ends_repeat`, a stand-in that runs when the block's `rep` ends."""

    address: int
    text: bytes
    ends_repeat: bool


@dataclass(frozen=True)
class ProcessRecords:
    pid: int
    segments: Rows
    calls: Rows
    payloads: bytes
    code: dict[int, Code]  # by block number
    counts: Rows
    samples: Rows


def read_records(folder: Path) -> list[ProcessRecords]:
    return [_read(path) for path in sorted(folder.glob("records.*"))]


def _read(path: Path) -> ProcessRecords:
    pieces: defaultdict[int, list[bytes]] = defaultdict(list)
    with path.open("rb") as file:
        while len(head := file.read(8)) == 8:
            stream, length = struct.unpack("<II", head)
            pieces[stream].append(file.read(length))
    streams = defaultdict(bytes, {stream: b"".join(pieces.pop(stream)) for stream in list(pieces)})

    def rows(stream: int, layout: np.dtype[Any]) -> Rows:
        """A process that was killed leaves part of a record."""
        return np.frombuffer(streams[stream], layout, len(streams[stream]) // layout.itemsize)

    return ProcessRecords(
        pid=int(path.name.split(".")[1]),
        segments=rows(_SEGMENTS, SEGMENT),
        calls=rows(_CALLS, _CALL),
        payloads=streams[_PAYLOADS],
        code=_code(streams[_CODE]),
        counts=rows(_COUNTS, _COUNT),
        samples=rows(_SAMPLES, _EVENT),
    )


def _code(stream: bytes) -> dict[int, Code]:
    blocks, position = {}, 0
    while position + 32 <= len(stream):
        number, address, length, stand_in = struct.unpack_from("<4Q", stream, position)
        position += 32 + length
        blocks[number] = Code(address, stream[position - length : position], bool(stand_in))
    return blocks
