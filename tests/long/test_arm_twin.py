"""Under QEMU, an Arm clone of Redis serves its real client and does the work of its x86-64 twin."""

import os
import re
import select
import subprocess
from collections import Counter

import numpy as np
import pytest

import dslc
from dslc.backends.targets import AARCH64, X86_64
from dslc.backends.trace.decoders import DECODERS
from dslc.backends.trace.execution import batches, tapped
from dslc.lab.run.start import running
from tests.support.arm import needs_arm
from tests.support.clones import EXAMPLES, needs

pytestmark = needs_arm
REQUESTS = 400


def served_counts(spec, target, folder):
    """For each of redis-benchmark's requests over one connection, so that each has a wakeup."""
    clone = dslc.build(spec, folder / target.name, target=target.name, static=True)
    with tapped(target.machine) as tap, running(clone, wrapper=tap.command, data_dir=folder) as server:

        def stream():
            with tap.gate.open("r+b") as gate:
                gate.write(b"\1")
            command = ["redis-benchmark", "-p", server.port, "-t", "set,get", "-c", 1, "-n", REQUESTS // 2, "-q"]
            with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as client:
                while select.select([tap.pipe], [], [], 0.05)[0] or client.poll() is None:
                    yield os.read(tap.pipe, 2**18) if select.select([tap.pipe], [], [], 0)[0] else b""
                report = client.stdout.read()
            assert (client.returncode, report.count("requests per second"), "rror" in report) == (0, 2, False)
            with tap.gate.open("r+b") as gate:
                gate.write(b"\0")

        return counted(stream(), target)


def counted(stream, target):
    """An `ldp` or `stp` does the work of two pops or pushes, and is two accesses to Valgrind."""
    decode, is_pair, counts = DECODERS[target.name](), [], Counter()

    def noting_pairs(code):
        is_pair.append(target is AARCH64 and code[3] & 0x3A == 0x28)
        return decode(code)

    for batch in batches(stream, noting_pairs):
        is_branch = [each.control in ("branch", "indirect jump", "indirect call") for each in batch.known]
        counts.update(instructions=len(batch.decoded), branches=int(np.array(is_branch)[batch.decoded].sum()))
        for name, accesses in (("loads", batch.loads), ("stores", batch.stores)):
            pairs = int(np.array(is_pair)[batch.decoded[accesses.rows]].sum())
            counts.update({name: len(accesses.rows) + pairs, f"pairs of {name}": pairs})
    return counts


@needs("redis-benchmark")
def test_redis_benchmark_drives_the_clone_of_redis_which_does_what_its_twin_does(tmp_path):
    # A timer's share of a request would depend on the emulator's speed.
    text = re.sub(r"every [\d.]+m?s", lambda found: f"every {found.start()}s", (EXAMPLES / "redis.svc").read_text())
    (tmp_path / "redis.svc").write_text(text)
    spec = dslc.read(tmp_path / "redis.svc")
    theirs, ours = (served_counts(spec, target, tmp_path) for target in (X86_64, AARCH64))
    print({name: f"{ours[name] / REQUESTS:,.0f} for {count / REQUESTS:,.0f}" for name, count in theirs.items()})
    assert theirs["instructions"] > 4000 * REQUESTS
    for name in ("loads", "stores", "branches"):
        assert ours[name] == pytest.approx(theirs[name], rel=0.1), name
