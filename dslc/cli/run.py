"""`dslc run`: builds a spec's services and serves until it is stopped."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from dslc.cli import console
from dslc.cli.options import SeedOption, SetOption, SpecArgument, read_spec
from dslc.errors import DslcError


def command(
    path: SpecArgument,
    port: Annotated[
        int | None, typer.Option(metavar="N", min=0, max=65535, help="The entry service's port; 0 picks a free one.")
    ] = None,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    data_dir: Annotated[Path | None, typer.Option(metavar="DIR", help="Where to make scratch folders.")] = None,
    sets: SetOption = None,
    seed: SeedOption = None,
) -> None:
    """Build and start every service, until Ctrl-C or SIGTERM."""
    spec = read_spec(path, sets, seed)
    from dslc.lab.run import entry_service, running_spec

    if not spec.services:
        raise DslcError(f"{path} has no service to run", "Add `service NAME { }`, or start from `dslc new`.")
    if port is not None and entry_service(spec) is None:
        raise typer.BadParameter("no service of the spec listens", param_hint="--port")
    address = f"[{host}]" if ":" in host else host
    with (
        running_spec(spec, console.ConsoleProgress(), port=port, host=host, data_dir=data_dir) as clones,
        suppress(KeyboardInterrupt),
    ):
        for service in spec.services:
            for listener in service.listeners:
                number = clones[service.name].ports[listener.name]
                console.out(f"{service.name}.{listener.name}: {listener.protocol} on {address}:{number}")
        console.err("Ready. Ctrl-C stops it.")
        while True:
            for name, clone in clones.items():
                if ending := clone.tree.wait(0.2 / len(clones)):
                    raise DslcError(f"service {name} {ending}{clone.tree.tail()}")
