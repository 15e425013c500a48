import os
import signal
import subprocess
import sys
import time

import pytest

from dslc.errors import DslcError
from dslc.host import processes
from dslc.host.ports import free_port, is_listening, wait_for_port

# A child in a session of its own that ignores SIGTERM and whose parent ends, as a daemon's does.
DAEMON = ["sh", "-c", "setsid sh -c 'trap \"\" TERM; echo ready; exec sleep 60' & exit 0"]


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("interruption", [KeyboardInterrupt, DslcError])
def test_a_stubborn_daemon_is_stopped_on_any_exit(interruption):
    with pytest.raises(interruption), processes.started(DAEMON, grace=0.1) as tree:
        assert tree.wait().status == 0
        eventually(lambda: "ready" in tree.output())
        (daemon,) = tree.family()
        raise interruption("stop")
    assert not processes.family(daemon)


def test_the_tree_ends_when_dslc_is_killed():
    script = "from dslc.host.processes import started\nwith started(['sleep', '60']) as tree:\n"
    script += "    print(tree.pid, flush=True); tree.wait()"
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as dslc:
        sleeper = int(dslc.stdout.readline())
        dslc.send_signal(signal.SIGKILL)
    eventually(lambda: not processes.family(sleeper))


def test_settings_reach_the_program(tmp_path):
    cpu = max(os.sched_getaffinity(0))
    script = "ulimit -Sn; pwd; echo $WORD; grep Cpus_allowed_list /proc/self/status; exit 3"
    settings = {"cpus": [cpu], "environment": {"WORD": "hello"}, "open_files": 99, "cwd": tmp_path}
    with processes.started(["sh", "-c", script], **settings) as tree:
        assert str(tree.wait()) == "exited with status 3"
        assert tree.output().split() == ["99", str(tmp_path), "hello", "Cpus_allowed_list:", str(cpu)]


def test_the_tail_is_short_and_holds_no_escape_sequence():
    with processes.started(["sh", "-c", r"seq 1000; printf '\033[31mred\007\n'"]) as tree:
        tree.wait()
        assert tree.tail().endswith("| 1000\n  | red")
        assert len(tree.tail().splitlines()) == 13


def test_a_missing_program_is_named():
    with pytest.raises(DslcError, match="cannot start `no-such-program`"), processes.started(["no-such-program"]):
        pass


def test_cpu_time_memory_and_port_of_a_family():
    port = free_port()
    script = "import socket, time\nheld = b'x' * 2**25\nwhile time.process_time() < 0.2: pass\n"
    script += f"server = socket.create_server(('127.0.0.1', {port})); server.accept()"
    with processes.started(["sh", "-c", '"$0" -c "$1"; true', sys.executable, script]) as tree:
        assert wait_for_port(port, 30, tree.alive)
        family = tree.family()
        assert len(family) == 2
        assert 0.2e9 <= processes.cpu_time(family) < 0.5e9
        assert 2**25 < processes.resident_memory(family) < 2**26
    assert not is_listening(port)
