"""Edits and neighbours move the memcached clone's CPU time and p99 as they move memcached's.

Every round runs each case on both servers and the unchanged case again, so that each ratio is of two
bursts that lie close together. Run it with `-s` and nothing else running.
"""

import contextlib
import os
from dataclasses import replace
from pathlib import Path
from statistics import median

import pytest

from dslc.backends.build import build_service
from dslc.host import processes
from dslc.lab.simulate import clone_workload
from dslc.model.loader import load_spec
from dslc.profilers import native
from dslc.profilers.recipes import read_recipe
from dslc.profilers.tracing.packets import can_capture
from tests.support.clones import EXAMPLES
from tests.support.skeletons import EXAMPLE_RECIPES, needs

ROUNDS = 9
POINTS = 10
NEIGHBOURS = {"cache neighbour": ["--cache", "1"], "CPU neighbour": ["--cpu", "1"]}
CASES = ("one thread", "two cores", *NEIGHBOURS)
FIGURES = ("CPU time", "p99")


def pin(server, cpus):
    for pid in server.family():
        for task in Path(f"/proc/{pid}/task").iterdir():
            os.sched_setaffinity(int(task.name), cpus)


def burst(server):
    """The load sends a fixed number of requests, so its total CPU time will do."""
    before = processes.cpu_time(server.family())
    times = sorted(native.measure_turnarounds(server.workload.port, server.run_load))
    return processes.cpu_time(server.family()) - before, times[int(0.99 * len(times))]


def changed_burst(case, four, one, neighbours):
    own, clients = processes.split_cpus()
    with contextlib.ExitStack() as undo:
        if case == "two cores":
            pin(four, own | clients)
            undo.callback(pin, four, own)
        if case in neighbours:
            neighbours[case].pause(False)
            undo.callback(neighbours[case].pause, True)
        return burst(one if case == "one thread" else four)


def clone_with(threads, load, folder):
    spec = load_spec(EXAMPLES / "memcached.svc", [f"memcached.workers.count={threads}"]).spec
    build_service(spec, spec.services[0], folder / str(threads))
    return clone_workload(folder / str(threads), load)


@pytest.fixture(scope="module")
def moves(tmp_path_factory):
    """For each case and figure, the original's and the clone's change, in percent."""
    folder = tmp_path_factory.mktemp("edits")
    recipe = read_recipe(EXAMPLE_RECIPES, "memcached")
    with contextlib.ExitStack() as running:
        real = running.enter_context(recipe.workload())
        single = running.enter_context(replace(recipe, server=(*recipe.server, "-t", "1")).workload())
        workloads = [(real, single), (clone_with(4, real.load, folder), clone_with(1, real.load, folder))]
        sides = [[running.enter_context(each.serving()) for each in pair] for pair in workloads]
        neighbours = {}
        for case, flags in NEIGHBOURS.items():
            argv = ["stress-ng", *flags, "--timeout", "20m"]
            neighbours[case] = running.enter_context(processes.started(argv, cpus=processes.split_cpus()[0]))
            neighbours[case].wait(1)
            neighbours[case].pause(True)
        for server in [*sides[0], *sides[1]] * 3:
            server.run_load()
        ratios = {(case, figure): ([], []) for case in CASES for figure in FIGURES}
        for _ in range(ROUNDS):
            for side, (four, one) in enumerate(sides):
                for early, late in (CASES[:2], CASES[2:]):
                    seen = {early: changed_burst(early, four, one, neighbours), "": burst(four)}
                    seen[late] = changed_burst(late, four, one, neighbours)
                    for case in (early, late):
                        for at, figure in enumerate(FIGURES):
                            ratios[case, figure][side].append(seen[case][at] / seen[""][at])
    return {key: [100 * (median(own) - 1) for own in both] for key, both in ratios.items()}


@needs("memcached", "memcaslap", "stress-ng")
@pytest.mark.skipif(not can_capture() or not processes.split_cpus()[0], reason="it needs root and two CPUs")
@pytest.mark.parametrize("figure", FIGURES)
@pytest.mark.parametrize("case", CASES)
def test_the_clone_moves_as_the_original_does(moves, case, figure):
    original, clone = moves[case, figure]
    print(f"\n{case}, {figure}: original {original:+.0f}%, clone {clone:+.0f}%")
    assert abs(clone - original) <= POINTS
