"""The parsers under AddressSanitizer and UBSan, on seeded mutations of real messages."""

import os
import random
import struct
import subprocess

from dslc.backends.link import LANGUAGE, RUNTIME
from tests.backends.runtime.test_protocols import CASES, LISTENERS

SOURCES = "http resp memcached memcached_binary framed opaque canvas connection output poller belongings files system"
TOKENS = [b"\r\n", b"\n", b"\r", b" ", b"\0", b"\xff", b"0", b"9" * 20, b"-1", b"$", b"*", b"4294967296", b"x" * 300]


def mutated(generator, seeds):
    data = bytearray(b"".join(generator.choices(seeds, k=generator.randint(1, 3))))
    for _ in range(generator.randint(0, 4)):
        at = generator.randint(0, len(data))
        patch = generator.choice([generator.choice(TOKENS), generator.randbytes(1), generator.choice(seeds)[:9], b""])
        data[at : at + generator.choice([0, 1, 1, 5])] = patch
    return bytes(data)


def test_parsers_survive_and_do_not_depend_on_how_input_is_cut(tmp_path):
    target = tmp_path / "fuzz"
    sanitizers = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-g1", "-no-pie"]
    sources = [__file__.replace("test_fuzz.py", "fuzz.c"), *(RUNTIME / f"{name}.c" for name in SOURCES.split())]
    options = [*LANGUAGE, *sanitizers, "-ffunction-sections", "-Wl,--gc-sections", "-I", RUNTIME]
    subprocess.run(["cc", *options, *sources, "-o", target], check=True)
    generator, inputs = random.Random(1), []
    for _ in range(30000):
        choice = generator.randrange(2 * len(LISTENERS))
        seeds = [case[1 + choice % 2] for case in CASES if case[0] == LISTENERS[choice // 2]]
        inputs.append(bytes([choice, generator.choice([0, 0, 2, 16])]) + mutated(generator, seeds))
    stream = b"".join(struct.pack("<I", len(each)) + each for each in inputs)
    # The leak checker needs ptrace, which containers often forbid.
    done = subprocess.run(
        [target], input=stream, capture_output=True, env={**os.environ, "ASAN_OPTIONS": "detect_leaks=0"}
    )
    passed = len(done.stdout.split())
    assert passed == len(inputs), f"{inputs[passed]!r}\n{done.stderr.decode()}"
