"""Users' text files: decoding them, pointing into them, and quoting them safely."""

from __future__ import annotations

import codecs
import re
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

# UTF-32 comes first: its little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# From the stand-ins for bytes that are not UTF-8. Those that Windows-1252 lacks keep their number.
_LEGACY = {0xDC00 + byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(128, 256)}
_LINE_END = re.compile(r"\r\n?|\n")


def decode_text(data: bytes) -> str:
    """The text of a file however it was saved, without a byte-order mark and with LF line ends.

    It never fails: bytes that are not Unicode are read as Windows-1252, the commonest legacy encoding.
    """
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), None) or _unmarked_utf16(data)
    text = data.decode(encoding, "replace") if encoding else data.decode(errors="surrogateescape").translate(_LEGACY)
    # DOS tools end a file with Ctrl-Z, and a file converted twice ends its lines with CR CR LF.
    return re.sub(r"\r\r\n|\r\n?", "\n", text.lstrip("\ufeff").removesuffix("\x1a"))


def _unmarked_utf16(data: bytes) -> str | None:
    """Text that is mostly ASCII has a zero in every other byte."""
    head = data[:512]
    for start, encoding in ((1, "utf-16-le"), (0, "utf-16-be")):
        if head[start::2].count(0) > len(head) / 4 and head[1 - start :: 2].count(0) < len(head) / 16:
            return encoding
    return None


def printable(text: str) -> str:
    """`text` with whatever a terminal would act on or hide spelled out. Line ends and tabs stay."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() or letter in "\n\t\xa0" else ascii(letter)[1:-1] for letter in text)


@dataclass(frozen=True, eq=False)
class Source:
    name: str
    text: str

    @cached_property
    def line_starts(self) -> list[int]:
        return [0, *(end.end() for end in _LINE_END.finditer(self.text))]

    def position(self, offset: int) -> tuple[int, int]:
        """The line and the column, both from zero."""
        line = bisect_right(self.line_starts, offset) - 1
        return line, offset - self.line_starts[line]

    def line(self, number: int) -> str:
        start = self.line_starts[number]
        end = _LINE_END.search(self.text, start)
        return self.text[start : end.start() if end else None]


class Span(NamedTuple):
    source: Source
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    @property
    def place(self) -> str:
        line, column = self.source.position(self.start)
        return f"{self.source.name}:{line + 1}:{column + 1}"

    def to(self, last: Span) -> Span:
        return Span(self.source, self.start, last.end)


NOWHERE = Span(Source("", ""), 0, 0)
