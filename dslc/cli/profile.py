"""`dslc profile`: from a real server to a spec."""

from __future__ import annotations

from typing import Annotated

import typer

from dslc.cli import console, workloads
from dslc.host.files import require_writable, write_whole

PidOption = Annotated[
    int | None,
    typer.Option("--pid", metavar="PID", min=1, help="Profile a server that runs, in all but its bodies."),
]


def command(
    context: typer.Context,
    output: workloads.OutputOption,
    server: workloads.ServerArgument = None,
    port: workloads.PortOption = None,
    load: workloads.LoadOption = None,
    setup: workloads.SetupOption = None,
    recipe: workloads.RecipeOption = None,
    recipes: workloads.RecipesOption = None,
    pid: PidOption = None,
) -> None:
    """Start a server, profile it under a load, and write its spec."""
    from dslc.model.printer import print_spec

    require_writable(output)
    progress = console.ConsoleProgress()
    with workloads.chosen_workload(
        context, server=server, port=port, load=load, setup=setup, recipe=recipe, recipes=recipes, running=bool(pid)
    ) as workload:
        if pid:
            from dslc.profilers.skeleton.profile import profile_running

            skeleton = profile_running(workload, pid, progress)
            text = print_spec(skeleton.without_bodies(), skeleton.comments)
        else:
            from dslc.lab.profile import profile

            profiled = profile(workload, progress)
            text = print_spec(profiled.spec, profiled.comments)
    write_whole(output, text)
    console.err(f"Wrote {output} ({len(text.splitlines())} lines)")
