"""What the compiler refuses at once, rather than after exhausting the machine."""

from __future__ import annotations

from dslc.errors import DslcError
from dslc.model.demand import uses
from dslc.model.spec import Spec

MOST_BODIES = 256  # in one service; steps that differ only in `instructions` share one
MOST_WORKING_SETS = 32  # in one table


def check_bodies(spec: Spec) -> None:
    for service in spec.services:
        shapes = set()
        for use in uses(spec, service):
            overrides = {name: value for name, value in use.step.overrides.items() if name != "instructions"}
            shapes.add((use.body.name, repr(overrides)))
            for field, table in (("code", use.body.code), ("data", use.body.data)):
                if len(table) > MOST_WORKING_SETS:
                    raise DslcError(
                        f"body {use.body.name} has {len(table)} sizes in `{field}`; the limit is {MOST_WORKING_SETS}",
                        "Sizes a factor of two apart are as fine as a cache can tell.",
                    )
        if len(shapes) > MOST_BODIES:
            raise DslcError(
                f"service {service.name} runs {len(shapes)} different bodies; the limit is {MOST_BODIES}",
                "Let steps share a body: overriding only `instructions` makes no new code.",
            )
