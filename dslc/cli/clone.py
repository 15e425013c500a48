"""`dslc clone`: from a real server to a spec, a tuned clone and a report on it."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dslc.cli import console, workloads
from dslc.cli.embedded import embedded_text
from dslc.cli.profile import PidOption
from dslc.cli.validate import print_validation, write_report
from dslc.errors import DslcError
from dslc.host.files import require_writable, write_whole
from dslc.model.loader import parse_spec
from dslc.model.spec import Spec
from dslc.progress import Progress

if TYPE_CHECKING:
    from dslc.profilers.workload import Workload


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
    no_tune: Annotated[bool, typer.Option("--no-tune", help="Build the clone as it was profiled.")] = False,
) -> None:
    """Profile a server, then tune, build and validate its clone. `-o X.svc` gives X.svc, X and X.html."""
    from dslc.backends.build import build_service

    if output.suffix != ".svc":
        raise typer.BadParameter("it must end in .svc, as the clone takes its name without that", param_hint="-o")
    executable, report = output.with_suffix(""), output.with_suffix(".html")
    for path in (output, executable, report):
        require_writable(path)
    _require_clone_or_nothing(executable)
    progress = console.ConsoleProgress()
    with workloads.chosen_workload(
        context, server=server, port=port, load=load, setup=setup, recipe=recipe, recipes=recipes, running=bool(pid)
    ) as workload:
        text = _profiled(workload, pid, progress)
        write_whole(output, text)  # at once, so that a later failure loses nothing
        console.err(f"Wrote {output} ({len(text.splitlines())} lines)")
        spec = parse_spec(text, path=output).spec
        if spec.bodies and not no_tune:
            text = _tuned(text, spec, workload, progress)
            spec = parse_spec(text, path=output).spec
            write_whole(output, text)
        with progress.stage(f"Building {executable}"):
            for warning in build_service(spec, spec.services[0], executable):
                progress.warn(warning)
        try:
            # A server that still runs has had its set-up.
            _validate(spec, output, replace(workload, setup="") if pid else workload, pid, progress)
        except DslcError as error:
            progress.warn(f"the clone is built, but its validation failed: {error.cause}\n  {error.remedy}".strip())
            console.err(f"Wrote {output} and {executable}")
        else:
            console.err(f"Wrote {output}, {executable} and {report}")


def _require_clone_or_nothing(executable: Path) -> None:
    """The user did not name this file, and it may well be the server itself."""
    try:
        replaceable = not executable.exists() or embedded_text(executable) is not None
    except DslcError:
        replaceable = False
    if not replaceable:
        raise DslcError(f"the clone would replace {executable}, which is no clone", "Give -o another name.")


def _profiled(workload: Workload, pid: int | None, progress: Progress) -> str:
    from dslc.lab.profile import profile
    from dslc.model.printer import print_spec
    from dslc.profilers.skeleton.profile import profile_running

    if pid:
        skeleton = profile_running(workload, pid, progress)
        return print_spec(skeleton.without_bodies(), skeleton.comments)
    profiled = profile(workload, progress)
    return print_spec(profiled.spec, profiled.comments)


def _tuned(text: str, spec: Spec, workload: Workload, progress: Progress) -> str:
    from dslc.lab.tune import tune
    from dslc.model.editing import with_tuning

    service = spec.services[0]
    try:
        tuned = tune(spec, service, progress, workload)
    except DslcError as error:
        progress.warn(f"the clone is not tuned: {error.cause}\n  {error.remedy}".strip())
        return text
    for figure in tuned.unconverged:
        progress.warn(f"tuning did not converge in {figure}")
    return with_tuning(text, service.name, tuned.tuning)


def _validate(spec: Spec, output: Path, workload: Workload, pid: int | None, progress: Progress) -> None:
    from dslc.lab.load import takes_real_clients
    from dslc.lab.validate.live import BRIEF, validate_live
    from dslc.lab.validate.observed import validate_observed

    executable, service = output.with_suffix(""), spec.services[0]
    if takes_real_clients(service):
        validation = validate_live(spec, service, executable, workload, progress, effort=BRIEF, pid=pid)
    else:
        validation = validate_observed(spec, service, executable, progress, seconds=BRIEF.pairing)
    write_report(validation, spec, executable, output, output.with_suffix(".html"), progress)
    print_validation(validation)
    if not validation.passed:
        progress.warn(f"the clone is {validation.summary()}. `dslc validate` measures for longer.")
