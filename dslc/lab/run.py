"""Starting built clones, and stopping them whatever happens."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from dslc.backends.build import build_service
from dslc.errors import DslcError
from dslc.host.processes import Tree, started
from dslc.model.service import Service
from dslc.model.spec import Spec
from dslc.progress import Progress

LOOPBACK = "127.0.0.1"
_LISTENS = re.compile(r": `(.+)` listens for \w+ on \S+ port (\d+)$", re.M)
_READY = re.compile(r"^\S+: ready$", re.M)
_WARNING = re.compile(r"^(\S+): warning: (.*)$", re.M)
_GRACE = 30.0  # seconds; removing a large scratch file can take several


@dataclass(frozen=True)
class Clone:
    """A clone that listens."""

    tree: Tree
    ports: dict[str, int]  # by listener

    @property
    def port(self) -> int:
        """The first listener's."""
        return next(iter(self.ports.values()))

    @property
    def warnings(self) -> list[str]:
        return [f"{service}: {text}" for service, text in _WARNING.findall(self.tree.output())]


@contextmanager
def running(
    executable: Path,
    *,
    port: int | None = 0,
    host: str = LOOPBACK,
    data_dir: Path | None = None,
    cpus: Collection[int] | None = None,
    wrapper: Sequence[str | Path] = (),
    open_files: int | None = None,
) -> Iterator[Clone]:
    """Waits until the clone is ready. Port 0 is any free one, and None the spec's."""
    argv = [*wrapper, executable.absolute(), "--host", host]
    argv += [] if port is None else ["--port", str(port)]
    argv += [] if data_dir is None else ["--data-dir", data_dir]
    with started(argv, cpus=cpus, open_files=open_files, grace=_GRACE) as tree:
        while not _READY.search(tree.output()):
            if ending := tree.wait(0.005):
                raise DslcError(f"{executable.name} {ending} before it was ready{tree.tail()}")
        yield Clone(tree, {name: int(number) for name, number in _LISTENS.findall(tree.output())})


def entry_service(spec: Spec) -> Service | None:
    """The one that clients reach: the first load's target, or else the first that listens."""
    listening = (service for service in spec.services if service.listeners)
    return spec.service(spec.loads[0].target) if spec.loads else next(listening, None)


@contextmanager
def running_spec(
    spec: Spec, progress: Progress, *, port: int | None = None, host: str = LOOPBACK, data_dir: Path | None = None
) -> Iterator[dict[str, Clone]]:
    """Builds and starts every service. `port` is for the entry service's first listener."""
    entry = entry_service(spec)
    with tempfile.TemporaryDirectory(prefix="dslc-run-") as folder, ExitStack() as stack:
        clones = {}
        for service in spec.services:
            executable = Path(folder, service.name)
            with progress.stage(f"Building {service.name}"):
                warnings = build_service(spec, service, executable)
            with progress.stage(f"Starting {service.name}"):
                start = running(executable, port=port if service is entry else None, host=host, data_dir=data_dir)
                clones[service.name] = stack.enter_context(start)
            for warning in (*warnings, *clones[service.name].warnings):
                progress.warn(warning)
        yield clones
