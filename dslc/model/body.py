"""A body: the statistical description of user-space code."""

from __future__ import annotations

from dslc.model.distributions import Constant, Distribution
from dslc.model.fields import (
    NUMBER,
    SHARE,
    Flag,
    GiB,
    KiB,
    MiB,
    Name,
    Quantity,
    Table,
    Varying,
    Word,
    argument,
    block,
    child,
    setting,
    words,
)
from dslc.model.instructions import MIX_NAMES

LINE = 64
PAGE = 4 * KiB
MEASURED_WAYS = 8  # of the caches that working sets are measured in
WIDER_CACHES, WIDER_WAYS = (48 * KiB, 96 * KiB), 12  # two more for lines, as current cores have them
PATTERNS = ("sequential", "scattered", "chase")
_DISTANCES = Table(Quantity("count", 1, 1024))
_BY_HISTORY = Table(Quantity("count", 0, 1024), SHARE, weights=False)
_PAGES = Table(Quantity("size", PAGE, 64 * GiB))
_TYPICAL = "Without it, as in a typical server."


@block("branches")
class Branches:
    """How branches behave."""

    history: dict[int, float] | None = setting(
        _BY_HISTORY,
        f"Conditional branches that are still mispredicted, given so many of the latest outcomes. {_TYPICAL}",
        None,
    )
    targets: dict[int, float] | None = setting(
        _BY_HISTORY,
        f"Indirect jumps and calls that are still mispredicted, given so many of the latest taken branches. {_TYPICAL}",
        None,
    )
    sites: dict[int, float] | None = setting(
        Table(Quantity("count", 1, 2**24), SHARE, weights=False),
        f"Taken branches, jumps, calls and returns that miss in an 8-way BTB of so many entries. {_TYPICAL}",
        None,
    )
    taken: dict[float, float] | None = setting(
        Table(Quantity("share", 0, 0.5)),
        "Executed branches by the rate of their rarer direction. Rates under 0.4% are built as never.",
        None,
    )
    transitions: dict[float, float] | None = setting(
        Table(SHARE),
        "Executed branches by how often they change direction; paired with `taken` by rank. "
        "Without it, outcomes are independent.",
        None,
    )
    usually_taken: float = setting(SHARE, "Executed conditional branches that are taken.", 0.4)
    mispredicted: float | None = setting(
        Quantity("share", 0, 0.5),
        "Conditional and indirect branches that a small two-level predictor misses. It wins over the tables.",
        None,
    )


@block("dependencies")
class Dependencies:
    """What instructions wait for. Distances are in instructions."""

    critical_path: dict[int, float] | None = setting(
        Table(Quantity("count", 1, 4096), NUMBER, weights=False),
        "The mean longest chain through registers and memory in windows of so many instructions, in nominal cycles: "
        "4 for a load, 3 for a multiplication or floating point, 14 for a division, "
        f"0 for a copy, constant, store or move of the stack pointer, and otherwise 1. {_TYPICAL}",
        None,
    )
    forwarded: float | None = setting(
        SHARE,
        "Loads, with pops, returns and the reads of updates, whose 8-byte word one of the last 32 stores wrote. "
        + _TYPICAL,
        None,
    )
    raw: dict[int, float] = setting(
        _DISTANCES, "From a write to a read of its value.", {1: 0.3, 2: 0.2, 4: 0.2, 8: 0.15, 16: 0.15}
    )
    war: dict[int, float] | None = setting(_DISTANCES, "From a read to the next write.", None)
    waw: dict[int, float] | None = setting(_DISTANCES, "From a write to the next write.", None)


@block("body")
class Body:
    """A statistical description of user-space code, which `compute` steps run."""

    name: str = argument(Name(), "The body's name.")
    instructions: Distribution = setting(
        Varying(Quantity("count", 0, 10**12)),
        "Executed per `compute`, with the generator's own arithmetic. A `rep` counts once.",
        Constant(10_000),
    )
    includes_runtime: bool = setting(
        Flag(), "The figures are a whole server's, so the compiler subtracts what its runtime spends.", False
    )
    mix: dict[str, float] = setting(
        Table(Word(MIX_NAMES)),
        "Executed instructions by class.",
        {"load": 0.25, "store": 0.12, "branch": 0.15, "alu": 0.33, "move": 0.15},
    )
    repeats: Distribution = setting(
        Varying(Quantity("count", 0, MiB)), "How often a `rep` instruction repeats.", Constant(64)
    )
    code: dict[int, float] = setting(
        Table(Quantity("size", LINE, GiB)),
        "Instructions by working set: those at size S hit in an LRU cache of S, and miss in one of S/2.",
        {4 * KiB: 1.0},
    )
    code_pages: dict[int, float] | None = setting(
        _PAGES,
        "Visits to lines of code by their working set of pages: those at size S hit in an 8-way LRU TLB "
        f"of S/4KiB entries, and miss in one of half as many. {_TYPICAL}",
        None,
    )
    code_sequential: float = setting(SHARE, "Code misses that fall on the line after the one fetched before.", 0.5)
    call_depth: int | None = setting(
        Quantity("count", 1, 256), f"The smallest return stack that predicts nearly all returns. {_TYPICAL}", None
    )
    instructions_per_line: float = setting(
        Quantity("number", 1, 64), "Instructions run per visit to a 64-byte line of code.", 10.0
    )
    data: dict[int, float] = setting(
        Table(Quantity("size", LINE, 64 * GiB)),
        "Memory accesses by working set: those at size S hit in an LRU cache of S, and miss in one of S/2.",
        {4 * KiB: 1.0},
    )
    data_pages: dict[int, float] | None = setting(
        _PAGES, f"All loads and stores by their working set of pages, as in `code_pages`. {_TYPICAL}", None
    )
    pattern: dict[str, float] = setting(
        Table(words(*PATTERNS)),
        "Data misses in 32KiB that hit in 256KiB: in a stride or stream that a prefetcher follows, in no order, "
        "or each waiting for the last.",
        {"scattered": 1.0},
    )
    far_pattern: dict[str, float] | None = setting(
        Table(words(*PATTERNS)), "The same for those that miss in 256KiB too. Without it, `pattern` covers both.", None
    )
    burst: float = setting(
        Quantity("number", 1, 1024),
        "Misses in 256KiB, other than sequential ones, in the mean cluster: each within 128 instructions of the last.",
        1.0,
    )
    private: float | None = setting(
        SHARE,
        "Accesses that go to a core's own copy, from the smallest working set up. "
        "Without it, the working sets up to 32KiB are private.",
        None,
    )
    private_misses: float | None = setting(
        SHARE,
        "Of the accesses to working sets above 32KiB, those that are private, from the smallest such set up. "
        "Without it, those that `private` reaches.",
        None,
    )
    per_connection: float = setting(
        SHARE,
        "Accesses that each touch another line of the connection's own state; `data` describes the rest.",
        0.0,
    )
    shared: float = setting(SHARE, "Accesses to lines that other threads write.", 0.0)
    branches: Branches = child(Branches, "How branches behave.", Branches())
    dependencies: Dependencies = child(Dependencies, "What instructions wait for.", Dependencies())
