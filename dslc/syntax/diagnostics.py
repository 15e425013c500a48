"""Errors and warnings about a spec: one record, how it prints, and the report that gathers a run's."""

from __future__ import annotations

import difflib
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from dslc.errors import DslcError
from dslc.syntax.source import Span, printable

MAX_ERRORS = 100
_CONTEXT = 100  # characters of a long line that are shown on each side of the fault


@dataclass(frozen=True)
class Diagnostic:
    code: str
    span: Span
    cause: str
    hint: str = ""
    severity: Literal["error", "warning"] = "error"

    def render(self) -> str:
        number, column = self.span.source.position(self.span.start)
        line = self.span.source.line(number)
        end = column + min(self.span.end - self.span.start, _CONTEXT)
        before, marked, after = (
            printable(part).replace("\t", "  ")
            for part in (line[:column][-_CONTEXT:], line[column:end], line[end:][:_CONTEXT])
        )
        margin = " " * len(str(number + 1))
        lines = [
            f"{self.severity}[{self.code}]: {_one_line(self.cause)}",
            f"{margin}--> {_one_line(self.span.place)}",
            f"{number + 1} | {before}{marked}{after}".rstrip(),
            f"{margin} | {' ' * _width(before)}{'^' * max(1, _width(marked))}",
        ]
        return "\n".join([*lines, f"{margin} = hint: {_one_line(self.hint)}"] if self.hint else lines)


def _one_line(text: str) -> str:
    shown = printable(text).replace("\n", "\\n")
    return shown if len(shown) <= 600 else f"{shown[:400]} ... {shown[-150:]}"


def _width(text: str) -> int:
    return sum(
        0 if unicodedata.combining(letter) else 1 + (unicodedata.east_asian_width(letter) in "WF") for letter in text
    )


class SpecError(DslcError):
    """A spec cannot be used; `diagnostics` holds every reason found, and the warnings."""

    def __init__(self, diagnostics: Sequence[Diagnostic]) -> None:
        super().__init__("\n\n".join(diagnostic.render() for diagnostic in diagnostics))
        self.diagnostics = tuple(diagnostics)


class Fault(Exception):
    """Gives up on one value or statement. Whoever catches it adds it to the report and goes on."""

    def __init__(self, code: str, span: Span, cause: str, hint: str = "") -> None:
        super().__init__(cause)
        self.diagnostic = Diagnostic(code, span, cause, hint)


class Report:
    """The diagnostics of one run. A place gets each code once, however many copies of a template meet it."""

    def __init__(self) -> None:
        self._found: dict[tuple[str, Span, str], Diagnostic] = {}
        self.errors = 0  # counts repeats too, so that a caller can tell whether its own work failed

    def add(self, diagnostic: Diagnostic) -> None:
        self._found.setdefault((diagnostic.code, diagnostic.span, diagnostic.cause), diagnostic)
        if diagnostic.severity == "error":
            self.errors += 1
            if self.errors >= MAX_ERRORS:
                self.stop_if_failed()

    def error(self, code: str, span: Span, cause: str, hint: str = "") -> None:
        self.add(Diagnostic(code, span, cause, hint))

    def warn(self, code: str, span: Span, cause: str, hint: str = "") -> None:
        self.add(Diagnostic(code, span, cause, hint, "warning"))

    def catch(self) -> Report:
        """`with report.catch():` records a `Fault` and goes on after the statement."""
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, Fault):
            self.add(error.diagnostic)
        return isinstance(error, Fault)

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        return tuple(sorted(self._found.values(), key=lambda it: (it.span.source.name, it.span.start)))

    def stop_with_only(self, error: Diagnostic) -> None:
        """For an error that makes all others misleading."""
        self._found.clear()
        self.add(error)
        self.stop_if_failed()

    def stop_if_failed(self) -> None:
        if self.errors:
            raise SpecError(self.diagnostics)


def closest(word: str, known: Iterable[str]) -> str | None:
    by_lower = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower()[:100], by_lower, 1, 0.65)
    return by_lower[close[0]] if close else None


def suggest(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """A hint for a word that is not among `known`: the likeliest one, or else the list."""
    names = list(dict.fromkeys(known))
    if meant := closest(word, names):
        return f"did you mean `{meant}`?"
    return f"choose from {listed(names)}" if names and not otherwise else otherwise


def listed(names: Iterable[str], most: int = 24) -> str:
    quoted = [f"`{name}`" for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if len(quoted) > most else "")
