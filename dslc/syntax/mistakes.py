"""What to tell a person whose text does not parse."""

from __future__ import annotations

import re
import unicodedata

from dslc.syntax.diagnostics import Diagnostic
from dslc.syntax.source import Span

_QUOTES = "'`“”„‘’«»"  # noqa: RUF001
_DASHES = "−–—‐‑"  # noqa: RUF001
_GROUPED_DIGITS = re.compile(r"(?<![\w.])\d+(?:(?:[,'’.]|[^\S\n])\d{3}(?!\d))+")  # noqa: RUF001
_DECIMAL_COMMA = re.compile(r"(?<![\w.])\d+,\d+")
_HYPHENATED = re.compile(r"\b[^\W\d]\w*(?:-\w+)+")
_SHAPES = "a statement is `name = value` or `keyword argument { ... }`, and ends at a newline or a comma"


def number_hint(text: str) -> str:
    """The right spelling, if `text` holds a number written as in a spreadsheet."""
    grouped = _GROUPED_DIGITS.search(text)
    if grouped and not grouped[0].startswith("0") and not re.fullmatch(r"\d+\.\d+", grouped[0]):
        plain = re.sub(r"\D", "", grouped[0])
        return f"write `{plain}` for `{grouped[0]}`; the decimal mark is a point"
    if decimal := _DECIMAL_COMMA.search(text):
        return f"write `{decimal[0].replace(',', '.')}` for `{decimal[0]}`"
    return ""


def explain(span: Span) -> Diagnostic:
    """The error for the token at `span`, which the grammar does not allow there."""
    number, column = span.source.position(span.start)
    line = span.source.line(number)
    found = span.text
    if not found.strip():
        what = "end of line" if found else "end of file"
    elif len(found) == 1 and not found.isascii():
        what = f"character `{found}` ({unicodedata.name(found, 'unnamed').lower()})"
    else:
        what = f"`{found[:40]}`"
    hint = _hint(found, line[:column][-200:], line[column:][:200].partition("#")[0])
    return Diagnostic("syntax", span, f"unexpected {what}", hint)


def _hint(found: str, before: str, rest: str) -> str:
    if found and found in _QUOTES:
        inside = re.split(f'[{_QUOTES}"]', rest)[1]
        return f'strings take straight double quotes: `"{inside}"`'
    if found == '"':
        return 'end the string with a straight `"` on the same line'
    if found and found in _DASHES:
        return "write a plain `-`"
    if rest.startswith(("//", "/*")):
        return "a comment starts with `#`"
    if found == ";":
        return "a statement ends at a newline or a comma"
    if found == "{" and not before.strip():
        return "put the `{` at the end of the line before"
    if found in ("[", "]"):
        return "a table is written `{ key: value, key: value }`"
    if not found.strip() and before.rstrip().endswith(("=", ":")):
        return "give it a value, on the same line"
    if hint := number_hint(before[-20:] + rest[:20]):
        return hint
    if hyphenated := _HYPHENATED.search(before + rest):
        return f"names take `_`, not `-`: `{hyphenated[0].replace('-', '_')}`"
    return _SHAPES
