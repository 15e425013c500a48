"""Keeping a simulated clone's timers in step with its requests, however the machine's speed changes."""

from __future__ import annotations

import contextlib
import mmap
import threading
import time
from collections.abc import Iterator

from dslc.host.scratch import scratch_folder
from dslc.profilers.harness.tracing.port_bytes import metering

_GLANCE, _CATCHING_UP, _LONGEST_REQUEST = 0.04, 0.4, 0.2  # seconds
_SMOOTHING = 0.3  # the weight of the latest glance
_SLOWEST, _FASTEST = 0.02, 50.0


@contextlib.contextmanager
def timers_in_step(port: int, pace: float) -> Iterator[dict[str, str]]:
    """The environment of a clone whose timers take a second for each `pace` bytes that pass its port."""
    with scratch_folder("timers") as folder, metering(port) as meter:
        (path := folder / "speed").write_bytes(bytes(8))
        with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as page, memoryview(page).cast("d") as speed:
            speed[0], stopped = 1.0, threading.Event()

            def follow() -> None:
                usual, behind, then, moved = 1.0, 0.0, time.monotonic(), 0
                while not stopped.wait(_GLANCE):
                    now, so_far = time.monotonic(), meter.so_far().moved
                    due, passed = (so_far - moved) / pace, now - then
                    if not due and passed < _LONGEST_REQUEST:
                        continue
                    then, moved = now, so_far
                    if due > 0:  # between two loads, a timer that stood still would miss the next one's start
                        usual += _SMOOTHING * (due / passed - usual)
                        behind += due - speed[0] * passed
                        speed[0] = min(_FASTEST, max(_SLOWEST, usual / 2, usual + behind / _CATCHING_UP))

            follower = threading.Thread(target=follow, daemon=True)
            follower.start()
            try:
                yield {"DSLC_TIMER_SPEED_FILE": str(path)}
            finally:
                stopped.set()
                follower.join()
