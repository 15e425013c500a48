"""Compiles the models on first use, and calls them."""

from __future__ import annotations

import functools
import platform
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from cffi import FFI

from dslc.host.cache import cached_build
from dslc.host.tools import run_tool
from dslc.ir.bodies.models import Array, Grouping, Placement, Prediction

_FOLDER = Path(__file__).parent
_SOURCES = sorted(_FOLDER.glob("*.c"))
_ELEMENTS = {
    "int32_t *": np.int32,
    "int64_t *": np.int64,
    "uint64_t *": np.uint64,
    "float *": np.float32,
    "double *": np.float64,
}
# Fused arithmetic would round differently from one machine to the next.
_FLAGS = ("-std=c11", "-O2", "-ffp-contract=off", *(["-mpopcnt"] if platform.machine() == "x86_64" else []))


def compile_models(folder: Path, *flags: str) -> None:
    run_tool(["cc", *_FLAGS, *flags, "-shared", "-fPIC", *_SOURCES, "-o", folder / "solver.so"], "compile the solver")


@functools.cache
def _library() -> tuple[FFI, Any]:
    folder = cached_build("solver", [*_SOURCES, *sorted(_FOLDER.glob("*.h")), *_FLAGS], compile_models)
    ffi = FFI()
    ffi.cdef((_FOLDER / "solver.h").read_text(encoding="utf-8"))
    return ffi, ffi.dlopen(str(folder / "solver.so"))


class NativeModels:
    def distances(self, trace: Array) -> Array:
        known, items = np.unique(trace, return_inverse=True)
        found = np.empty(len(trace), np.int32)
        _library()[1].reuse_distances(_buffer(items, "int32_t *"), len(trace), len(known), _buffer(found, "int32_t *"))
        return found

    def group(self, problem: Grouping) -> Array:
        groups = np.empty(len(problem.size), np.int32)
        counts = {"touches": len(problem.item), "items": len(problem.size), "caches": len(problem.wanted)}
        _call("group", "grouping", problem, counts, _buffer(groups, "int32_t *"))
        return np.unique(groups, return_inverse=True)[1]

    def place(self, problem: Placement, positions: Array) -> tuple[Array, Array]:
        moved, misses = positions.astype(np.int32), np.empty(problem.wanted.shape)
        figures, levels = problem.wanted.shape[:2]
        counts = {"touches": len(problem.item), "items": len(moved), "zones": int(problem.zone.max()) + 1}
        counts |= {"figures": figures, "levels": levels}
        weight = np.zeros((len(problem.item), _library()[1].MOST_FIGURES), np.float32)
        weight[:, :figures] = problem.weight.reshape(-1, figures)
        problem = replace(problem, weight=weight)
        _call("place", "placement", problem, counts, _buffer(moved, "int32_t *"), _buffer(misses, "double *"))
        return moved, misses

    def predict(self, problem: Prediction) -> Array:
        missed = np.empty(len(problem.length))
        _call("predict", "prediction", problem, {"events": len(problem.site)}, _buffer(missed, "double *"))
        return missed


def _buffer(array: Array, pointer: str) -> Any:
    return _library()[0].from_buffer(pointer, np.ascontiguousarray(array, _ELEMENTS[pointer]))


def _call(
    function: str, struct: str, problem: Grouping | Placement | Prediction, counts: dict[str, int], *results: Any
) -> None:
    """The C struct has the problem's fields under the same names, and the `counts` besides."""
    ffi, library = _library()
    kinds = {name: member.type.cname for name, member in ffi.typeof(f"struct {struct}").fields}
    values = {field.name: getattr(problem, field.name) for field in fields(problem)}
    values = {name: _buffer(value, kinds[name]) if "*" in kinds[name] else value for name, value in values.items()}
    getattr(library, function)(ffi.new(f"struct {struct} *", values | counts), *results)
