"""Edits to a spec's text that leave the rest of it as its author wrote it."""

from __future__ import annotations

from dslc.model.measured import Tuning
from dslc.model.printer import LAYOUT, block_node
from dslc.model.values import flat_name
from dslc.syntax import tree
from dslc.syntax.diagnostics import Report
from dslc.syntax.layout import INDENT
from dslc.syntax.parser import parse
from dslc.syntax.source import Source


def with_tuning(text: str, service_name: str, tuning: Tuning) -> str:
    """`text` with this `tuning` block for the service, in an `amend` if the service is imported."""
    report = Report()
    blocks = _blocks(parse(Source("<spec>", text), report).items)
    report.stop_if_failed()
    newline = "\r\n" if "\r\n" in text else "\n"
    node = block_node(tuning)

    def laid_out(block: tree.Block, margin: str) -> str:
        return LAYOUT.text((block,), margin).strip().replace("\n", newline)

    # An amendment wins over the declaration wherever it stands, and a later one over an earlier.
    owners = [
        block for keyword in ("service", "amend") for block in blocks if _is(block, keyword, service_name)
    ]
    tuned = [(owner, old) for owner in owners for old in _blocks(owner.items) if old.keyword == node.keyword]
    if tuned:
        owner, old = tuned[-1]
    elif owners and owners[-1].braces:
        owner, old = owners[-1], None
    else:
        owner = old = None
    inside = f"{service_name}_{node.keyword.text}"
    overruled = any(
        _is(block, "amend", inside, dotted_below=True)
        and (owner is None or owner.keyword.text == "service" or block.span.start > owner.span.start)
        for block in blocks
    )
    if owner is None or overruled:
        path = _path(service_name, blocks)
        amendment = tree.Block(tree.Name("amend"), tree.Name(path), tree.Braces((node,)))
        return text + newline * (1 if text.endswith("\n") else 2) + laid_out(amendment, "") + newline
    if old is not None:
        return text[: old.span.start] + laid_out(node, INDENT) + text[old.span.end :]
    close = owner.span.end - 1
    before = text[:close]
    gap = newline * (1 if before.rstrip(" \t").endswith("\n") else 2)
    return before + gap + INDENT + laid_out(node, INDENT) + newline + text[close:]


def _blocks(items: tuple[tree.Item, ...]) -> list[tree.Block]:
    return [item for item in items if isinstance(item, tree.Block)]


def _is(block: tree.Block, keyword: str, name: str, *, dotted_below: bool = False) -> bool:
    if block.keyword.text != keyword or not isinstance(block.argument, tree.Name):
        return False
    path = block.argument.text
    return flat_name(path) == name or (dotted_below and flat_name(path.rpartition(".")[0]) == name)


def _path(service_name: str, blocks: list[tree.Block]) -> str:
    """`lib.cache` for `lib_cache`, where the file imports something as `lib`."""
    for block in blocks:
        for item in block.items if block.keyword.text == "import" else ():
            alias = (
                item.value.text
                if isinstance(item, tree.Setting) and isinstance(item.value, tree.Name)
                else ""
            )
            if alias and service_name.startswith(f"{alias}_"):
                return f"{alias}.{service_name[len(alias) + 1 :]}"
    return service_name
