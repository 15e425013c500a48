"""The shell around the commands: help, signals and progress."""

import os
import pty
import signal
import subprocess
import sys

import pytest

from dslc.cli.main import COMMANDS
from dslc.version import VERSION
from tests.support.commands import DSLC, in_process

STAGES = """
from dslc.cli.console import ConsoleProgress
progress = ConsoleProgress()
with progress.stage("Outer [bold]"), progress.stage("Inner"):
    progress.note("[/red] \\x1b]0;title")
    progress.warn("careful")
"""


def test_version(capfd):
    assert in_process(capfd, "--version").out == f"dslc {VERSION}\n"


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(capfd, name):
    result = in_process(capfd, name, "--help")
    assert (result.status, result.out.startswith(f"Usage: dslc {name}")) == (0, True)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_a_command_without_a_traceback(tmp_path, number):
    fifo = tmp_path / "slow.svc"
    os.mkfifo(fifo)
    command = [*DSLC, "check", fifo]
    restored = {"preexec_fn": lambda: signal.signal(number, signal.SIG_DFL)}  # the tests may run under nohup
    # Opening the pipe returns once the command is reading it.
    with subprocess.Popen(command, stderr=subprocess.PIPE, **restored) as process, fifo.open("w"):
        process.send_signal(number)
        assert (process.wait(30), process.stderr.read().strip()) == (128 + number, b"")


def test_progress_is_plain_lines_in_a_pipe():
    lines = subprocess.run([sys.executable, "-c", STAGES], capture_output=True, text=True).stderr.splitlines()
    assert lines == ["Outer [bold] ...", "Inner ...", "[/red] \\x1b]0;title", "warning: careful"]


def test_progress_on_a_terminal_keeps_text_as_text():
    screen, terminal = pty.openpty()
    environment = {**os.environ, "TERM": "xterm"}
    subprocess.run([sys.executable, "-c", STAGES], stderr=terminal, env=environment, check=True, timeout=60)
    os.close(terminal)
    shown = ""
    while "Outer [bold] (" not in shown:
        shown += os.read(screen, 4096).decode(errors="replace")
    os.close(screen)
    assert "[/red] \\x1b]0;title" in shown
    assert "careful" in shown
