"""A running server's native figures, each over one run of a client.

Times have a run of their own, since sampling and counting disturb them. `family` gives the
server's processes and `client` runs the load once. Times are nanoseconds, and totals over the run.
"""

from __future__ import annotations

import contextlib
import os
import platform
import re
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from dslc.host import processes
from dslc.host.processes import Ending
from dslc.profilers.harness.tracing import perf, strace
from dslc.profilers.harness.tracing.turnarounds import timing_replies

Family = Callable[[], list[int]]
Client = Callable[[], object]

_GENERATION = ("cpu family", "model", "CPU implementer", "CPU part")  # x86-64's keys in cpuinfo, then Arm's
_SAMPLE_PERIOD = 100_000
_USER_CLOCK = ("-e", f"cpu-clock/period={_SAMPLE_PERIOD}/u")


@dataclass(frozen=True)
class Times:
    wall: int
    cpu: int
    client_cpu: int
    client_user: int
    resident: int  # the summed Pss afterwards, in bytes
    turnarounds: Sequence[int] = ()  # from each request to the start of its reply, on the loopback device


def measure_times(family: Family, client: Client, port: int | None = None) -> Times:
    """If `client` returns its `Ending`, the cost of starting it is left out. With `port`, root also times replies."""
    with timing_replies(port) if port else contextlib.nullcontext(()) as turnarounds:
        cpu, ours, began = processes.cpu_time(family()), os.times(), time.monotonic_ns()
        ending = client()
        wall, pids = time.monotonic_ns() - began, family()
        cpu = processes.cpu_time(pids) - cpu
    client_cpu = round((sum(os.times()[2:4]) - sum(ours[2:4])) * 1e9)
    client_user = round((os.times().children_user - ours.children_user) * 1e9)
    if isinstance(ending, Ending):
        wall, client_cpu, client_user = ending.wall_time, ending.cpu_time, ending.user_time
    return Times(wall, cpu, client_cpu, client_user, processes.resident_memory(pids), turnarounds)


def measure_user_time(family: Family, client: Client, places: Counter[int] | None = None) -> int:
    """Sampled by perf where it may; else the kernel's estimate, which needs seconds of CPU to be good.

    The samples' addresses are added to `places`.
    """
    if not perf.perf_can_trace():
        before = processes.user_time(family())
        client()
        return processes.user_time(family()) - before
    with perf.recording(family(), _USER_CLOCK) as samples:
        client()
    if places is not None:
        places.update(samples.addresses())
    return samples.user_samples() * _SAMPLE_PERIOD


def measure_user_time_and_calls(family: Family, client: Client) -> tuple[int, Counter[str]]:
    """In one run, which takes a perf that may trace."""
    with perf.recording(family(), [*perf.ENTRIES, *_USER_CLOCK]) as samples:
        client()
    return samples.user_samples() * _SAMPLE_PERIOD, samples.call_counts()


def count_system_calls(family: Family, client: Client) -> Counter[str] | None:
    """By name. Without root, strace slows the server, which then waits less often; None if it cannot attach."""
    if perf.perf_can_trace():
        with perf.recording(family(), perf.ENTRIES) as entries:
            client()
        return entries.call_counts()
    return strace.count_calls(family(), client)


def describe_machine() -> str:
    """The processor and the kernel's series, without the host's name."""
    series = ".".join(platform.release().split(".")[:2])
    return f"{name_processor(Path('/proc/cpuinfo').read_text())}, {os.cpu_count()} CPUs, Linux {series}"


def name_processor(cpuinfo: str) -> str:
    """With its numbers, since a virtual machine may give every generation one name."""
    fields = {key: " ".join(value.split()) for key, value in re.findall(r"^(.*?)\s*:(.*)$", cpuinfo, re.M)}
    numbers = [f"{key.split()[-1]} {fields[key]}" for key in _GENERATION if key in fields]
    return fields.get("model name", platform.machine()) + f" ({', '.join(numbers)})" * bool(numbers)
