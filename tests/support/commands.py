"""Running the `dslc` command."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
DSLC = [sys.executable, "-m", "dslc"]


@dataclass(frozen=True)
class Result:
    status: int
    out: str
    err: str


def in_process(capture, *arguments):
    """Quicker than a process of its own; `capture` is pytest's `capfd`."""
    from dslc.cli.main import run

    capture.readouterr()
    status = run([str(argument) for argument in arguments])
    return Result(status or 0, *capture.readouterr())


def as_process(*arguments, timeout=120, **options):
    done = subprocess.run([*DSLC, *map(str, arguments)], capture_output=True, text=True, timeout=timeout, **options)
    return Result(done.returncode, done.stdout, done.stderr)
