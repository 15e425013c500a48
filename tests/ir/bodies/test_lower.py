"""What the IR promises, checked without running it."""

from collections import Counter
from dataclasses import replace
from itertools import pairwise, takewhile
from random import Random

import numpy as np
import pytest

from dslc.backends.solver.native import NativeModels
from dslc.errors import DslcError
from dslc.frontend.loader import load_spec, parse_spec
from dslc.ir.bodies.lower import lower_bodies
from dslc.ir.bodies.operations import OPERATIONS
from dslc.ir.bodies.plan_calls import _trips
from dslc.ir.bodies.plan_laps import plan_laps
from dslc.ir.bodies.printer import print_bodies
from dslc.ir.bodies.program import Ring, Shape
from dslc.ir.bodies.rings import drawn
from dslc.ir.bodies.schedule import Schedule, Stretch
from dslc.ir.bodies.targets import find_targets
from dslc.ir.bodies.verify import InvalidProgram, verify
from dslc.model.body import Body, Branches, Dependencies
from dslc.model.fields import GiB, KiB, MiB
from dslc.model.instructions import coarsen
from tests.support.bodies import bodies_of, lowered, ordinary_body
from tests.support.clones import EXAMPLES

PLAIN = Body(name="plain", code={4 * KiB: 0.5, 32 * KiB: 0.5}, data={KiB: 0.98, MiB: 0.02})


def ops(program):
    return [op for function in program.paths[0].functions for op in function.ops]


def runs(program, wanted):
    return sum(function.runs for function in program.paths[0].functions for op in function.ops if wanted(op))


@pytest.mark.parametrize("seed", range(6))
def test_the_mix_is_met_or_the_shortfall_is_told(seed):
    body = ordinary_body(seed)
    program = lowered(body)
    mix = program.paths[0].mix
    reached = coarsen({name: count / sum(mix.values()) for name, count in mix.items()})
    for family in ("load", "store", "branch", "call", "mul", "simd", "float"):
        told = any(f"% {family}" in warning for warning in program.warnings)
        assert told or reached.get(family, 0) == pytest.approx(body.mix.get(family, 0), abs=0.035)


def test_misses_that_no_instruction_could_make_are_told():
    program = lowered(replace(PLAIN, instructions_per_line=1, code={MiB: 1.0}))
    assert any("`code` asks for" in warning and "reachable" in warning for warning in program.warnings)


@pytest.mark.parametrize("distance", [1, 4])
def test_reads_follow_the_raw_table(distance):
    mix, dependencies = {"alu.address": 0.5, "move.register": 0.5}, Dependencies(raw={distance: 1.0})
    written, seen = {}, Counter()
    for now, op in enumerate(ops(lowered(replace(PLAIN, mix=mix, dependencies=dependencies)))):
        values = dict(zip(OPERATIONS[op.kind].operands, op.values, strict=False))
        if values.get("s") in written:
            seen[1 << (now - written[values["s"]] - 1).bit_length()] += 1
        if "d" in values:
            written[values["d"]] = now
    assert seen[distance] / seen.total() > 0.75


def test_a_longer_critical_path_chains_more_loads():
    def chained(cycles):
        return runs(
            lowered(replace(PLAIN, dependencies=Dependencies(critical_path={512: cycles}))), lambda op: op.chained
        )

    assert chained(205) == pytest.approx(4 * chained(55), rel=0.15)


def objects_of(program):
    """The ops that follow each draw, as far as they use its object."""
    listed = ops(program)
    rests = (listed[at + 1 :] for at, op in enumerate(listed) if op.kind == "object")
    return [list(takewhile(lambda op: op.base == "object" or op.kind == "object.wait", rest)) for rest in rests]


@pytest.mark.parametrize(("chase", "serial"), [(0.0, 0), (0.4, 3), (0.8, 5), (1.0, 5)])
def test_a_chase_waits_for_the_miss_that_it_starts_from(chase, serial):
    pattern = {name: share for name, share in (("scattered", 1 - chase), ("chase", chase)) if share}
    program = lowered(replace(PLAIN, data={KiB: 0.99, 8 * MiB: 0.01}, far_pattern=pattern, burst=5))
    assert {tuple(op.chained for op in each) for each in objects_of(program)} == {tuple(at < serial for at in range(5))}


def test_the_rest_of_a_chased_object_waits_for_its_head():
    program = lowered(replace(PLAIN, data={KiB: 0.99, 8 * MiB: 0.01}, far_pattern={"sequential": 0.6, "chase": 0.4}))
    wide = [each for each in objects_of(program) if len(each) > 1]
    assert wide
    assert all(each[0].chained and each[1].kind == "object.wait" for each in wide)


def test_a_hash_loop_chains_its_arithmetic_and_needs_hardly_a_load():
    mix = {"store.update": 0.15, "branch": 0.15, "alu.add": 0.3, "alu.shift": 0.25, "mul": 0.15}
    chain = Dependencies(critical_path={32: 22, 128: 77, 512: 296})
    program = lowered(replace(PLAIN, mix=mix, data={32 * KiB: 1.0}, pattern={"scattered": 1.0}, dependencies=chain))
    cycles = runs(program, lambda op: op.kind == "chain.step") + 3 * runs(program, lambda op: op.kind == "chain.mul")
    assert cycles / program.paths[0].cost == pytest.approx(296 / 512, rel=0.2)
    assert runs(program, lambda op: op.kind.startswith("load")) < 0.02 * program.paths[0].cost


def test_only_what_no_history_predicts_is_a_coin():
    def ways(history):
        program = lowered(replace(PLAIN, branches=Branches(history=history)))
        branches = program.paths[0].mix["branch"]
        return [runs(program, lambda op, way=way: op.way == way) / branches for way in ("pattern", "coin")]

    assert ways({0: 0.05, 256: 0.05}) == pytest.approx([0, 0.1], abs=0.015)
    patterns, coins = ways({0: 0.05, 4: 0.04, 16: 0.01, 64: 0.0})
    assert patterns > 0.03 and coins == 0


def test_mispredicted_wins_over_the_tables():
    def coins(branches):
        return runs(lowered(replace(PLAIN, code={4 * KiB: 1.0}, branches=branches)), lambda op: op.way == "coin")

    lively = Branches(taken={0.5: 0.8, 0.0: 0.2})
    assert coins(replace(lively, mispredicted=0.04)) == pytest.approx(coins(lively) / 10, rel=0.3)


@pytest.mark.parametrize("depth", [8, 24])
def test_calls_go_as_deep_as_the_spec_says(depth):
    mix = {"load": 0.3, "alu": 0.5, "branch": 0.12, "call": 0.08}
    functions = lowered(replace(PLAIN, mix=mix, call_depth=depth, instructions_per_line=13)).paths[0].functions

    def height(function):
        return 1 + max((height(functions[callee]) for callee in function.callees), default=0)

    assert depth - 4 <= height(functions[0]) <= depth


def test_a_lower_isa_replaces_and_says_so():
    body = replace(PLAIN, mix={"simd.wide": 0.2, "load": 0.3, "alu": 0.4, "branch": 0.1})
    assert lowered(body).level == 2
    program = lowered(body, "x86-64-v2")
    assert program.level == 0
    assert any("`simd.alu` replaces" in warning for warning in program.warnings)


def test_an_edit_of_the_branches_moves_no_function():
    def outline(body):
        return [(function.callees, function.trips) for function in lowered(body).paths[0].functions]

    assert outline(PLAIN) == outline(replace(PLAIN, branches=Branches(usually_taken=0.2)))


def test_a_profiled_handler_shares_the_main_path_and_builds_the_same_twice():
    spec = load_spec(EXAMPLES / "memcached.svc").spec
    program = bodies_of(spec, spec.services[0])
    assert any(len(walk.fixed) + (walk.resumed is not None) == 2 for walk in program.walks)
    assert print_bodies(program) == print_bodies(bodies_of(spec, spec.services[0]))


def test_a_service_that_hardly_ever_wakes_builds():
    text = "service s { listen main { protocol = resp }, threads loop { serves = main }, handler get { compute b }"
    body = "body b { instructions = 1000, data = { 1MiB: 100% } }"
    spec = parse_spec(f"svc 1\n{text}, observed {{ wakeups = 1e-30 }} }}\n{body}").spec
    assert lower_bodies(spec, spec.services[0], NativeModels()).rings


def test_the_models_run_only_the_start_of_a_borrowed_lap_as_the_clone_does():
    spec = load_spec(EXAMPLES / "memcached.svc").spec
    drafts = plan_laps(find_targets(spec, spec.services[0], None), seed=0)
    borrower = next(number for number, draft in enumerate(drafts) if draft.target.borrowed)
    laps = Schedule(drafts).long(500)
    before = {first for first, second in pairwise(laps) if second.path == borrower}
    assert before == {Stretch(0, drafts[borrower].target.borrowed)}


@pytest.mark.parametrize(("field", "unit", "limit"), [("code", GiB // 8, "4GiB"), ("data", 8 * GiB, "256GiB")])
def test_too_much_code_or_data_is_refused_at_once(field, unit, limit):
    with pytest.raises(DslcError, match=f"the limit is {limit}"):
        lowered(replace(PLAIN, **{field: {unit * count: 1 / 8 for count in range(1, 9)}}))


def test_the_verifier_refuses_an_operand_without_its_object():
    program = lowered(PLAIN)
    next(op for op in ops(program) if op.kind == "object").kind = "move.nop"
    with pytest.raises(InvalidProgram, match="outside its object"):
        verify(program)


def test_a_mirrored_ring_spreads_its_distances_evenly_over_its_row():
    ring = Ring(0, "process", Shape(1, 1), objects=1000, scatter=383, parts=2)
    distances = NativeModels().distances(drawn(ring, np.arange(5000)))[1000:]
    assert np.percentile(distances, [0, 25, 50, 75, 100]) == pytest.approx([500, 625, 750, 875, 1000], abs=2)


def test_reuse_distances_are_those_of_a_plain_stack():
    trace, stack, expected = np.random.default_rng(1).zipf(1.2, 12_000) % 6000, [], []
    for item in trace.tolist():
        expected.append(stack.index(item) if item in stack else 2**31 - 1)
        if item in stack:
            stack.remove(item)
        stack.insert(0, item)
    assert NativeModels().distances(trace).tolist() == expected


def test_a_chain_that_grows_with_every_window_never_restarts_and_has_its_cycles():
    paths = Dependencies(critical_path={32: 21, 128: 69, 512: 261})
    program = lowered(replace(PLAIN, mix={"mul": 0.2, "alu": 0.6, "move": 0.2}, data={KiB: 1.0}, dependencies=paths))
    cycles = runs(program, lambda op: op.kind == "chain.step") + 3 * runs(program, lambda op: op.kind == "chain.mul")
    assert not runs(program, lambda op: op.kind == "chain.restart")
    assert cycles == pytest.approx(program.paths[0].cost / 2, rel=0.1)


@pytest.mark.parametrize(("missed", "spare", "trips"), [(0.0, 3, 1), (0.0, 9, 4), (0.1, 3, 2)])
def test_a_loop_runs_just_twice_only_if_the_spec_has_misses_for_its_alternating_branch(missed, spare, trips):
    body = f"body b {{ instructions = 4000, branches {{ history = {{ 0: {missed:.0%}, 4: 0% }} }} }}"
    text = "service s { listen main { protocol = resp }, threads loop { serves = main }, handler get { compute b } }"
    spec = parse_spec(f"svc 1\n{text}\n{body}").spec
    (draft,) = plan_laps(find_targets(spec, spec.services[0], None), seed=0)
    assert _trips(Counter({0: 3}), spare, draft, Random(0)) == {0: trips}
