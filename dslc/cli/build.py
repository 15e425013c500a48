"""`dslc build`: compiles a spec."""

from __future__ import annotations

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from dslc.cli import console
from dslc.cli.options import SeedOption, SetOption, SpecArgument, read_spec
from dslc.errors import DslcError
from dslc.host.files import write_whole
from dslc.model.instructions import ISA_LEVELS
from dslc.model.spec import Spec


class Form(str, Enum):
    ir = "ir"
    asm = "asm"
    llvm = "llvm"


class Backend(str, Enum):
    direct = "direct"
    llvm = "llvm"


def command(
    path: SpecArgument,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="OUT", help="The executable; a folder for several services."),
    ] = None,
    backend: Annotated[
        Backend | None, typer.Option(help="What makes the bodies' machine code.", show_default="direct")
    ] = None,
    emit: Annotated[
        Form | None, typer.Option(help="Write this text in place of an executable; without -o, print it.")
    ] = None,
    static: Annotated[bool, typer.Option("--static", help="Link the C library in.")] = False,
    isa: Annotated[
        str | None, typer.Option(metavar="LEVEL", help=f"The most that the code may need: {', '.join(ISA_LEVELS)}.")
    ] = None,
    no_embed: Annotated[bool, typer.Option("--no-embed", help="Leave the spec's text out of the executable.")] = False,
    sets: SetOption = None,
    seed: SeedOption = None,
) -> None:
    """Compile a spec into a server that needs neither Python nor dslc."""
    if isa is not None and isa not in ISA_LEVELS:
        raise typer.BadParameter(f"choose from {', '.join(ISA_LEVELS)}", param_hint="--isa")
    if output is None and emit is None:
        raise typer.BadParameter("name the executable to write", param_hint="-o")
    if emit and (static or no_embed):
        raise typer.BadParameter("--static and --no-embed are for executables", param_hint="--emit")
    if (backend, emit) in ((Backend.direct, Form.llvm), (Backend.llvm, Form.asm)):
        raise typer.BadParameter("the direct back end emits asm, and the llvm back end llvm", param_hint="--emit")
    spec = read_spec(path, sets, seed)
    from dslc.backends.build import build_service, emit_service

    suffix = {None: "", Form.ir: ".ir", Form.asm: ".s", Form.llvm: ".ll"}[emit]
    for service, target in zip(spec.services, _targets(spec, path, output, suffix), strict=True):
        if emit:
            text, warnings = emit_service(spec, service, emit.value, isa=isa)
            console.out_file(text) if target is None else write_whole(target, text)
        elif target:
            with console.ConsoleProgress().stage(f"Building {target}"):
                warnings = build_service(
                    spec,
                    service,
                    target,
                    static=static,
                    isa=isa,
                    embed=not no_embed,
                    backend=(backend or Backend.direct).value,
                )
        for warning in warnings:
            console.warn(warning)


def _targets(spec: Spec, path: Path, output: Path | None, suffix: str) -> list[Path | None]:
    if not spec.services:
        raise DslcError(f"{path} has no service to build", "Add `service NAME { }`, or start from `dslc new`.")
    if output is None:
        return [None] * len(spec.services)
    if output.exists() and (output.samefile(path) or output.suffix == ".svc"):
        raise DslcError(f"the output would replace the spec {output}", "Give -o another name.")
    if len(spec.services) == 1:
        return [output]
    if output.exists() and not output.is_dir():
        raise DslcError(f"{output} is a file, and several services need a folder", "Give -o a folder.")
    output.mkdir(exist_ok=True)
    return [output / f"{service.name}{suffix}" for service in spec.services]
