"""The front end from end to end: parse, import, expand, resolve, check."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dslc.model.expansion import Expansion
from dslc.model.imports import Importer, read_source
from dslc.model.resolving import Resolver
from dslc.model.spec import Spec
from dslc.syntax.diagnostics import Diagnostic, Report, SpecError
from dslc.syntax.source import Source, Span

__all__ = ["Loaded", "SpecError", "load_source", "load_spec", "parse_spec"]


@dataclass(frozen=True)
class Loaded:
    spec: Spec
    warnings: tuple[Diagnostic, ...]


def load_spec(path: Path | str, sets: Sequence[str] = ()) -> Loaded:
    """Reads a file. `sets` are `PATH=VALUE` strings. Raises `SpecError` with every error that it finds."""
    return load_source(read_source(Path(path)), Path(path), sets)


def parse_spec(text: str, sets: Sequence[str] = (), path: Path | None = None) -> Loaded:
    """Reads text as if it were the file `path`; without one, imports are relative to the current folder."""
    return load_source(Source(str(path or "<spec>"), text), path, sets)


def load_source(source: Source, path: Path | None, sets: Sequence[str] = ()) -> Loaded:
    report = Report()
    importer = Importer(report)
    importer.add(source, path)
    expansion = Expansion(Span(source, 0, 0), report)
    expansion.root.damaged = not importer.complete
    expansion.run(importer.statements, sets)
    resolver = Resolver(expansion.root, report)
    spec = Spec(**resolver.sound_blocks())
    report.stop_if_failed()
    return Loaded(spec, report.diagnostics)
