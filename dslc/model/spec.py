"""A whole spec, with its imports, parameters, templates and amendments resolved."""

from __future__ import annotations

from dataclasses import dataclass

from dslc.model.body import Body
from dslc.model.fields import (
    SECOND,
    US,
    Name,
    Quantity,
    Reference,
    Table,
    Text,
    argument,
    block,
    child,
    children,
    setting,
    words,
)
from dslc.model.service import Service

FORMAT_VERSION = 1


@block("load")
@dataclass(frozen=True, kw_only=True)
class Load:
    """Traffic for `dslc load`: open loop where it has a `rate`, else closed loop."""

    name: str = argument(Name(), "The load's name.")
    target: str = setting(Reference("service"), "The service that it drives, at its first listener.")
    connections: int = setting(Quantity("count", 1, 10**6), "Connections held open.", 1)
    rate: float | None = setting(Quantity("rate", 0.001, 10**9), "Requests a second, over all connections.", None)
    arrivals: str = setting(words("poisson", "even"), "How an open loop spaces its requests.", "poisson")
    pipeline: int = setting(Quantity("count", 1, 4096), "Requests that a connection sends together.", 1)
    think: int = setting(
        Quantity("time", 0, 3600 * SECOND), "CPU time that a closed loop's client spends on each request.", 0
    )
    reconnect_after: int | None = setting(
        Quantity("count", 1, 10**9), "The client opens a new connection after this many requests.", None
    )
    duration: int = setting(Quantity("time", 1000 * US, 86400 * SECOND), "How long it runs.", 10 * SECOND)
    requests: dict[str, float] | None = setting(
        Table(Reference("handler")), "Requests by handler; without it, equal shares.", None
    )


@block("provenance")
@dataclass(frozen=True, kw_only=True)
class Provenance:
    """How the spec was made."""

    dslc: str | None = setting(Text(), "The version of dslc that made it.", None)
    seed: int = setting(Quantity("count", 0, 2**63 - 1), "The seed that builds it, unless `--seed` is given.", 0)


@dataclass(frozen=True, kw_only=True)
class Spec:
    """Everything that a `.svc` file and its imports declare."""

    services: tuple[Service, ...] = children(Service, "The services.")
    bodies: tuple[Body, ...] = children(Body, "The bodies.")
    loads: tuple[Load, ...] = children(Load, "The loads.")
    provenance: Provenance = child(Provenance, "How it was made.", Provenance())

    def body(self, name: str) -> Body:
        return next(body for body in self.bodies if body.name == name)

    def service(self, name: str) -> Service:
        return next(service for service in self.services if service.name == name)

    def first_load(self, service: Service) -> Load | None:
        return next((load for load in self.loads if load.target == service.name), None)

    def handler_shares(self, service: Service) -> dict[str, float]:
        """Each handler's share of the service's requests under its first load."""
        load = self.first_load(service)
        if load and load.requests:
            return {handler.name: load.requests.get(handler.name, 0.0) for handler in service.handlers}
        return {handler.name: 1 / len(service.handlers) for handler in service.handlers}
