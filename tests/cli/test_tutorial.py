"""The tutorial's files are saved and its commands run, and they print what it shows."""

import re
import shlex
import socket
import subprocess
from contextlib import ExitStack

from tests.support.clones import eventually, needs
from tests.support.commands import DSLC, ROOT


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@needs("redis-cli")
def test_the_tutorial(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    page = (ROOT / "docs/tutorial.md").read_text().replace("7000", str(port))
    for name, text in re.findall(r"```svc (\S+)\n(.*?)```", page, re.DOTALL):
        (tmp_path / name).write_text(text)
    sessions = "".join(re.findall(r"```console\n(.*?)```", page, re.DOTALL))
    with ExitStack() as stack:
        for entry in f"\n{sessions}".split("\n$ ")[1:]:
            line, _, shown = entry.partition("\n")
            words = shlex.split(line)
            if words[-1] == "&":
                server = stack.enter_context(subprocess.Popen(words[:-1], cwd=tmp_path))
                stack.callback(server.kill)
                eventually(lambda: is_listening(port))
            elif words[0] == "kill":
                server.terminate()
                assert server.wait(30) == 0
            else:
                command = [*DSLC, *words[1:]] if words[0] == "dslc" else words
                done = subprocess.run(
                    command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
                )
                pattern = ".*".join(re.escape(part.strip()) for part in shown.split("..."))
                assert re.fullmatch(pattern, done.stdout.strip(), re.DOTALL), f"{line}\n{done.stdout}"
                assert done.returncode == int("error[" in shown or "differences" in shown), done.stdout
