"""The process that stands between dslc and a program it starts, so that no descendant is ever lost.

As a child subreaper it inherits whatever daemonises. It stops all its descendants once the socket to
dslc closes, which also happens when dslc is killed. It runs as a script, so it imports nothing of dslc.
It reports, a line each: `started PID` or `failed ERRNO`, then `ended STATUS WALL CPU USER`, with times in nanoseconds.
"""

import os
import sys
import time

_SET_CHILD_SUBREAPER = 36


def descendants(root: int) -> list[int]:
    """The living processes below `root`, parents before their children."""
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208 (pathlib is slow to import)
        fields = stat_fields(f"/proc/{name}/stat")
        # A process whose first thread has ended shows as a zombie while the others run on.
        if fields and (fields[0] != "Z" or fields[17] != "1"):
            children.setdefault(int(fields[1]), []).append(int(name))
    found = sorted(children.get(root, []))
    for pid in found:
        found += sorted(children.get(pid, []))
    return found


def stat_fields(path: str) -> list[str]:
    """A `stat` file of /proc from its third field, the state, on; empty once the process is gone."""
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            return file.read().rpartition(b")")[2].decode().split()
    except OSError:
        return []


def _keep(channel: int, grace: float, cpus: list[int], open_files: int, argv: list[str]) -> None:
    import _thread
    import contextlib
    import ctypes
    import resource
    import signal

    def report(line: str) -> None:
        with contextlib.suppress(OSError):
            os.write(channel, f"{line}\n".encode())

    def signal_all(number: int) -> None:
        for pid in descendants(os.getpid()):
            with contextlib.suppress(OSError):
                os.kill(pid, number)

    def stop_when_told() -> None:
        with contextlib.suppress(OSError):
            os.read(channel, 1)
        signal_all(signal.SIGTERM)
        signal_all(signal.SIGCONT)
        time.sleep(grace)
        while True:
            signal_all(signal.SIGKILL)
            time.sleep(0.02)

    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    os.set_inheritable(channel, False)
    defaults = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGTERM, signal.SIGQUIT)
    try:
        if cpus:
            os.sched_setaffinity(0, cpus)
        if open_files:
            hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(open_files, hard), hard))
        began = time.monotonic_ns()
        child = os.posix_spawnp(argv[0], argv, os.environ, setsid=True, setsigdef=defaults, setsigmask=())
    except OSError as error:
        report(f"failed {error.errno}")
        return
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):  # meant for dslc, whose end closes the socket
        signal.signal(number, signal.SIG_IGN)
    report(f"started {child}")
    _thread.start_new_thread(stop_when_told, ())
    with contextlib.suppress(ChildProcessError):
        while True:
            pid, status, usage = os.wait4(-1, 0)
            if pid == child:
                wall, cpu = time.monotonic_ns() - began, round((usage.ru_utime + usage.ru_stime) * 1e9)
                report(f"ended {os.waitstatus_to_exitcode(status)} {wall} {cpu} {round(usage.ru_utime * 1e9)}")


if __name__ == "__main__":
    _channel, _grace, _cpus, _open_files, *_argv = sys.argv[1:]
    _keep(int(_channel), float(_grace), list(map(int, _cpus.split())), int(_open_files), _argv)
    os._exit(0)
