"""The llvm back end makes sound code that does what the direct back end's does."""

import re
import subprocess
from collections import Counter
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import llvmlite.binding as llvm
import pytest
from elftools.elf.elffile import ELFFile

from dslc.backends.link import compile_tables, runtime_library
from dslc.backends.llvm import emit
from dslc.backends.llvm.compile import compile_bodies, compile_module
from dslc.backends.llvm.symbols import read_symbols
from dslc.backends.solver.native import NativeModels
from dslc.compile import _body_objects
from dslc.errors import DslcError
from dslc.ir.bodies.lower import lower_bodies
from dslc.ir.bodies.operations import OPERATIONS
from dslc.model.body import LINE, PAGE, Body, Branches, Dependencies
from dslc.model.distributions import Constant, Uniform
from dslc.model.fields import KiB, MiB
from dslc.model.instructions import CLUSTERS
from tests.support.backends import serving_spec
from tests.support.bodies import extreme_body
from tests.support.clones import needs
from tests.support.commands import ROOT, in_process

KV = ROOT / "examples/kv.svc"
EXTENDED = {name for name, cluster in CLUSTERS.items() if cluster.extension}
PORTABLE = [name for name in CLUSTERS if name not in EXTENDED]
CHASING = "object.wait"  # a chase takes the place of other ops, so it has a test of its own
EVERYTHING = Body(
    name="b",
    instructions=Uniform(3000, 9000),
    mix=dict.fromkeys(PORTABLE, 0.3 / len(PORTABLE))
    | {
        "alu": 0.23,
        "mul": 0.02 + 0.3 / len(PORTABLE),
        "load": 0.15,
        "store": 0.08,
        "move": 0.08,
        "branch": 0.11,
        "call": 0.03,
    },
    repeats=Constant(9),
    code={MiB: 0.1, 8 * KiB: 0.5, KiB: 0.4},
    data={4 * KiB: 0.9, MiB: 0.1},
    per_connection=0.01,
    branches=Branches(targets={0: 0.2}),
    dependencies=Dependencies(critical_path={32: 11, 128: 20, 512: 36}),  # a longer one would take every `mul`
)


def lowered(body):
    spec = serving_spec(body)
    return lower_bodies(spec, spec.services[0], NativeModels())


def built(program, backend, folder):
    folder.mkdir(exist_ok=True)
    main = compile_tables(folder, Path(__file__).with_name("run_body.c").read_text(), "main")
    objects = [main, *_body_objects(folder, program, backend), runtime_library() / "runtime.a"]
    subprocess.run(["cc", "-static", "-pthread", *objects, "-o", folder / "body"], check=True)
    return folder / "body"


def traced(executable):
    """Each instruction from the body's first on, as its address, its size and its accesses."""
    flags = ["--tool=lackey", "--trace-mem=yes", "--px-default=allregs-at-each-insn"]
    flags += ["--px-file-backed=allregs-at-each-insn", "--vex-guest-chase=no"]
    text = subprocess.run(
        ["valgrind", *flags, executable, "5000", "6"], check=True, capture_output=True, text=True
    ).stderr
    with executable.open("rb") as file:
        symbols = {each.name: each["st_value"] for each in ELFFile(file).get_section_by_name(".symtab").iter_symbols()}
    text = text[text.index(f"I  {symbols['dslc_body_0']:08x},") : text.index(f"I  {symbols['exit']:08x},")]
    steps = []
    for kind, address, size in re.findall(r"^ ?([ILSM]) +(\w+),(\d+)$", text, re.M):
        if kind == "I":
            steps.append((int(address, 16), int(size), []))
        else:
            steps[-1][2].append((kind, int(address, 16)))
    return steps, symbols


def figures(steps):
    kinds = Counter(kind for _, _, accesses in steps for kind, _ in accesses)
    lines = {at // LINE for address, size, _ in steps for at in (address, address + size - 1)}
    return {
        "instructions": len(steps),
        "loads": kinds["L"] + kinds["M"],
        "stores": kinds["S"] + kinds["M"],
        "taken": sum(after not in (address, address + size) for (address, size, _), (after, _, _) in pairwise(steps)),
        "lines": len(lines),
        "pages": len({line * LINE // PAGE for line in lines}),
    }


def mapped(steps, symbols):
    """The accesses beyond the executable and below the stack."""
    accesses = [access for _, _, accesses in steps for access in accesses]
    stack = max(address for _, address in accesses) - MiB
    return [(kind, address) for kind, address in accesses if symbols["_end"] <= address < stack]


@pytest.fixture(scope="module")
def everything():
    program = lowered(EVERYTHING)
    kinds = {op.kind for function in program.paths[0].functions for op in function.ops}
    assert len(set(OPERATIONS) - kinds - EXTENDED - {CHASING}) <= 4, "the body no longer has nearly every op"
    return program


@needs("valgrind")
def test_a_trace_has_the_direct_back_ends_addresses_and_counts(everything, tmp_path):
    traces = [traced(built(everything, backend, tmp_path / backend[:4])) for backend in ("direct", "llvm")]
    theirs, ours = (figures(steps) for steps, _ in traces)
    for name, count in theirs.items():
        assert ours[name] == pytest.approx(count, rel=0.05 if name in ("lines", "pages") else 0.02), name

    assert len(mapped(*traces[0])) > 5000
    assert mapped(*traces[1]) == mapped(*traces[0])


@needs("valgrind")
def test_a_chase_through_wide_objects_has_the_direct_back_ends_addresses(tmp_path):
    program = lowered(replace(EVERYTHING, code={KiB: 1.0}, far_pattern={"sequential": 0.5, "chase": 0.5}))
    assert any(op.kind == CHASING for function in program.paths[0].functions for op in function.ops)
    theirs, ours = (mapped(*traced(built(program, backend, tmp_path / backend))) for backend in ("direct", "llvm"))
    assert len(theirs) > 5000
    assert ours == theirs


@pytest.mark.parametrize("seed", range(4))
def test_code_never_faults(seed, tmp_path):
    program = lowered(replace(extreme_body(seed), instructions=Constant([1, 50, 3000, 3000][seed])))
    subprocess.run([built(program, "llvm", tmp_path), "100000", "30"], check=True, timeout=60)


def test_the_module_holds_real_operations_and_no_assembly(everything):
    text = emit.emit_llvm(everything)
    module = llvm.parse_assembly(text)
    module.verify()
    opcodes = {step.opcode for function in module.functions for block in function.blocks for step in block.instructions}
    assert opcodes >= {"add", "udiv", "fmul", "shufflevector", "load", "store", "atomicrmw", "icmp", "br", "indirectbr"}
    assert set(re.findall(r'asm sideeffect "([^"]*)"', text)) == {""}


def test_the_same_body_gives_the_same_bytes(tmp_path):
    first, again = (compile_bodies(tmp_path, lowered(Body(name="b")))[0].read_bytes() for _ in range(2))
    assert first == again


def test_emit_prints_a_valid_module(capfd):
    module = llvm.parse_assembly(in_process(capfd, "build", KV, "--emit", "llvm").out)
    module.verify()
    assert module.get_function("dslc_path_0")


@pytest.mark.parametrize(("backend", "form"), [("direct", "llvm"), ("llvm", "asm")])
def test_a_back_end_does_not_emit_the_text_of_the_other(capfd, backend, form):
    assert in_process(capfd, "build", KV, "--backend", backend, "--emit", form).status == 2


def test_too_much_code_is_refused_before_llvm_runs(everything, monkeypatch):
    monkeypatch.setattr(emit, "MOST_OPS", 100)
    with pytest.raises(DslcError, match="limit of the llvm back end is 100"):
        emit.emit_llvm(everything)


def test_a_failure_of_llvm_is_an_error_and_not_our_exit(tmp_path):
    text = 'target triple = "x86_64"\ndefine void @f() { call i64 asm "", "={nonsense}"()\nret void }'
    with pytest.raises(DslcError, match=r"(?s)LLVM.*nonsense"):
        compile_module(text, tmp_path / "out.o")


def test_code_that_calls_a_library_is_refused(tmp_path):
    text = (
        'target triple = "x86_64"\ndeclare void @memset()\ndefine void @f() nounwind { call void @memset()\nret void }'
    )
    with pytest.raises(DslcError, match="in f that needs memset"):
        read_symbols(compile_module(text, tmp_path / "out.o"))
