"""What one machine measured, kept apart from a service's machine-independent facts."""

from __future__ import annotations

from dslc.model.distributions import Distribution
from dslc.model.fields import NUMBER, Name, Quantity, Reference, Table, Text, Varying, block, setting

_MISSES = Table(Quantity("size", 64), NUMBER, weights=False)
_BY_COUNT = Table(Quantity("count"), NUMBER, weights=False)


@block("observed")
class Observed:
    """What the original measured, per request. `dslc validate` checks a clone against it."""

    load: str | None = setting(Reference("load"), "The load that it was under.", None)
    round: int | None = setting(
        Quantity("count", 2, 10**9),
        "If that load's requests came sorted by handler, how many made one pass through the handlers.",
        None,
    )
    machine: str | None = setting(Text(), "Where. Times hold only on a like machine.", None)
    cpus: int = setting(Quantity("count", 1, 4096), "The CPUs that it ran on.", 1)
    caches: dict[int, int] | None = setting(
        Table(Quantity("count", 1, 8), Quantity("size", 64), weights=False),
        "The effective size of each level of its data caches, as `dslc probe` finds it.",
        None,
    )
    fingerprint: str | None = setting(Text(), "A digest of the service as profiled, to tell an edited one.", None)
    load_fingerprint: str | None = setting(Text(), "A digest of its load as profiled, to tell an edited one.", None)
    instructions: float | None = setting(NUMBER, "User-space instructions.", None)
    loads: float | None = setting(NUMBER, "Reads of memory.", None)
    stores: float | None = setting(NUMBER, "Writes to memory.", None)
    branches: float | None = setting(NUMBER, "Conditional and indirect branches.", None)
    branch_misses: float | None = setting(NUMBER, "Those that the simulated predictor missed.", None)
    taken_branches: float | None = setting(NUMBER, "Branches that were taken, with jumps, calls and returns.", None)
    direction_misses: dict[int, float] | None = setting(
        _BY_COUNT, "Mispredicted conditional branches, by the outcomes of history.", None
    )
    target_misses: dict[int, float] | None = setting(
        _BY_COUNT, "Mispredicted indirect jumps and calls, by the taken branches of history.", None
    )
    site_misses: dict[int, float] | None = setting(_BY_COUNT, "Expected misses in an 8-way BTB, by its entries.", None)
    forwarded_loads: float | None = setting(NUMBER, "Reads of a word that one of the last 32 stores wrote.", None)
    code_misses: dict[int, float] | None = setting(_MISSES, "Simulated instruction misses by cache size.", None)
    data_misses: dict[int, float] | None = setting(_MISSES, "Simulated data misses by cache size.", None)
    unified_misses: dict[int, float] | None = setting(
        _MISSES, "Simulated misses in a cache for both, behind split ones of 32KiB, by its size.", None
    )
    exposed_code_misses: dict[int, float] | None = setting(
        _MISSES, "Those of `code_misses` that are not on the line after the one fetched before.", None
    )
    exposed_data_misses: dict[int, float] | None = setting(
        _MISSES, "Those of `data_misses` that keep no stride and continue no stream.", None
    )
    code_page_misses: dict[int, float] | None = setting(
        _MISSES, "Simulated instruction misses in an 8-way TLB, by the size of the pages that it holds.", None
    )
    data_page_misses: dict[int, float] | None = setting(_MISSES, "The same for data.", None)
    code_misses_4way: dict[int, float] | None = setting(_MISSES, "As `code_misses`, with four ways for eight.", None)
    data_misses_4way: dict[int, float] | None = setting(_MISSES, "As `data_misses`, with four ways for eight.", None)
    data_misses_by_connections: dict[int, float] | None = setting(
        Table(Quantity("count", 1, 10**7), NUMBER, weights=False),
        "The data misses in 32KiB at other numbers of connections, had there been as many wakeups and timers.",
        None,
    )
    wakeups: float | None = setting(NUMBER, "Returns from wait calls while the above were simulated.", None)
    accepts: float | None = setting(NUMBER, "Connections that were opened while they were.", None)
    simulated_throughput: float | None = setting(
        Quantity("rate"),
        "Requests a second while they were, as the timers kept time. It sets the timers' part of them.",
        None,
    )
    syscalls: dict[str, float] | None = setting(Table(Name(), NUMBER, weights=False), "System calls.", None)
    wire_bytes: float | None = setting(NUMBER, "Bytes of requests and replies.", None)
    throughput: float | None = setting(Quantity("rate"), "Requests served a second.", None)
    cpu_time: int | None = setting(Quantity("time"), "CPU time, user and kernel.", None)
    user_time: int | None = setting(Quantity("time"), "CPU time in user space.", None)
    latency: Distribution | None = setting(Varying(Quantity("time")), "From a request to its reply.", None)
