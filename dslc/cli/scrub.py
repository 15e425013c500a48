"""`dslc scrub`."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Annotated

import typer

from dslc.cli import console
from dslc.cli.options import JsonOption, SeedOption, SetOption, SpecArgument, read_spec
from dslc.errors import DslcError
from dslc.host.files import require_writable, write_whole
from dslc.model.loader import SpecError, parse_spec
from dslc.model.printer import print_spec
from dslc.model.scrubbing import remaining_strings, scrub


def command(
    path: SpecArgument,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write here, not to standard output.")
    ] = None,
    name_map: Annotated[
        Path | None, typer.Option("--map", metavar="FILE", help="Write the private map back to the old names.")
    ] = None,
    digits: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=6, help="Round figures to so many significant digits.")
    ] = None,
    keep_machine: Annotated[
        bool, typer.Option("--keep-machine", help="Keep the profiled machine's description and its times.")
    ] = False,
    sets: SetOption = None,
    seed: SeedOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make a spec fit to publish, and list the strings that remain in it."""
    if as_json and output is None:
        raise typer.BadParameter("it needs -o, as the report takes standard output", param_hint="--json")
    targets = [target for target in (output, name_map) if target]
    if len({os.path.realpath(each) for each in (path, *targets)}) <= len(targets):
        raise DslcError("the spec, the output and the map must be different files", "Choose another name.")
    for target in targets:
        require_writable(target)
    scrubbed = scrub(read_spec(path, sets, seed), digits=digits, keep_machine=keep_machine)
    text = print_spec(scrubbed.spec)
    try:
        public = parse_spec(text).spec
    except SpecError as error:
        cause = f"the scrubbed spec would not be valid: {error.diagnostics[0].cause}"
        raise DslcError(cause, "Keep more --digits." if digits else "Make the spec smaller.") from None
    if name_map:
        _write_private(name_map, {"version": 1, "names": scrubbed.names, "paths": scrubbed.paths})
    if output:
        write_whole(output, text)
    else:
        console.out_file(text)
    _list_strings(list(remaining_strings(public)), as_json, to_stdout=output is not None)


def _write_private(path: Path, data: object) -> None:
    mask = os.umask(0o077)
    try:
        write_whole(path, json.dumps(data, indent=2) + "\n")
    finally:
        os.umask(mask)


def _list_strings(strings: list[tuple[str, str]], as_json: bool, *, to_stdout: bool) -> None:
    if as_json:
        console.out_json({"version": 1, "strings": [{"path": path, "text": text} for path, text in strings]})
        return
    rows = [(path, json.dumps(text, ensure_ascii=False)) for path, text in strings]
    listing = f"Strings that remain:\n{console.columns(rows, indent='  ')}" if rows else "No strings remain."
    (console.out if to_stdout else console.err)(listing)
