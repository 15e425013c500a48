"""How long `dslc build` takes, beside gcc, and how it grows with its input."""

import re
import subprocess
import sys
import time
from itertools import cycle, islice

from dslc.frontend.loader import load_spec
from dslc.ir.bodies.operations import OPERATIONS
from tests.benchmarks.test_front_end import PEAK_MEMORY, best_run
from tests.support.bodies import bodies_of
from tests.support.commands import DSLC, ROOT, as_process


def spec_with(bodies, code="192KiB"):
    handlers = "\n".join(f"handler h{n} {{ compute b{n} }}" for n in range(bodies))
    described = "\n".join(
        f"body b{n} {{ instructions = 20000, code = {{ {code}: 100% }}, data = {{ 1KiB: 99%, 1MiB: 1% }} }}"
        for n in range(bodies)
    )
    service = f"service s {{\nlisten main {{ protocol = framed }}\nthreads loop {{ serves = main }}\n{handlers}\n}}"
    return f"svc 1\n{service}\n{described}\n"


def generated(path):
    """The instructions at distinct addresses in the running clone, which copies some functions as it starts."""
    spec = load_spec(path).spec
    program = bodies_of(spec, spec.services[0])
    count = 0
    for number, each in enumerate(program.paths):
        copies = sum(ring.objects for ring in program.rings if ring.scope == "code" and ring.path == number)
        for function in each.functions:
            size = sum(len(OPERATIONS[op.kind].clusters) for op in function.ops)
            count += size * (copies if function.copied else 1)
    return count


def test_the_redis_spec(tmp_path):
    seconds, _ = best_run([*DSLC, "build", ROOT / "examples/redis.svc", "-o", tmp_path / "redis"], tmp_path, 3)
    print(f"\nbuild of the Redis spec: {seconds:.2f} s")
    assert seconds <= 3


def test_a_million_instructions_beside_gcc(tmp_path):
    (path := tmp_path / "a.svc").write_text(spec_with(56, "16MiB"))
    count = generated(path)
    ours, _ = best_run([*DSLC, "build", path, "-o", tmp_path / "a"], tmp_path, 1)
    # Branches and labels are left out, which can only help gcc.
    plain = re.findall(r"^\t((?:mov|add|sub|xor|test) [^{\\\n]*%r\w+\)?)$", assembly(path), re.M)
    statements = "".join(f'__asm__ volatile("{line}");\n' for line in islice(cycle(plain), count))
    (tmp_path / "a.c").write_text(f"void body(void) {{\n{statements}}}\n")
    began = time.perf_counter()
    subprocess.run(["gcc", "-c", "a.c"], cwd=tmp_path, check=True)
    theirs = time.perf_counter() - began
    print(f"\n{count:,} distinct instructions: dslc {ours:.1f} s, gcc {theirs:.1f} s")
    assert count >= 1_000_000
    assert ours < theirs


def assembly(path):
    return as_process("build", path, "--emit", "asm").out


def test_ten_times_the_bodies_cost_at_most_twelve_times_as_much(tmp_path):
    costs = []
    for bodies in (3, 30):
        (path := tmp_path / "a.svc").write_text(spec_with(bodies))
        command = [sys.executable, "-c", PEAK_MEMORY, "build", path, "-o", tmp_path / "a"]
        seconds, kibibytes = best_run(command, tmp_path, int(bodies < 10))
        costs.append((seconds, int(kibibytes.split()[-1])))
        print(f"\n{bodies} bodies, {generated(path):,} distinct: {seconds:.1f} s, {costs[-1][1] // 1024} MiB")
    assert all(large <= 12 * small for small, large in zip(*costs, strict=True))
