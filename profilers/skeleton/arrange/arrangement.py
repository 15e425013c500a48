"""All that is laid over a profiled service, in its order."""

from __future__ import annotations

from dataclasses import dataclass, replace

from dslc.model.spec import Spec
from dslc.profilers.skeleton.arrange.dispatch import Dispatch, Scheduler, with_dispatcher, with_even_loads
from dslc.profilers.skeleton.arrange.heap import Collecting, with_heap
from dslc.profilers.skeleton.arrange.locks import with_locks
from dslc.profilers.skeleton.arrange.page_faults import Faulting, with_page_faults
from dslc.profilers.skeleton.arrange.wakeups import with_wakeups
from dslc.profilers.skeleton.attribute.locks import Section


@dataclass(frozen=True)
class Arrangement:
    locks: list[Section]
    dispatch: Dispatch | Scheduler | None
    collecting: Collecting | None
    faulting: Faulting
    sleeps: float = 0.0  # of the serving threads, for each request

    def applied_to(self, spec: Spec) -> Spec:
        """The first service is the profiled one, and its work is in place."""
        service, *callees = spec.services
        service = with_locks(spec, service, self.locks)
        if isinstance(self.dispatch, Scheduler):
            service = with_even_loads(service)
        elif self.dispatch:
            service = with_dispatcher(spec, service, self.dispatch)
        if self.collecting:
            service = with_heap(spec, service, self.collecting)
        service = with_wakeups(spec, service, self.sleeps)
        service = with_page_faults(spec, service, self.faulting)
        return replace(spec, services=(service, *callees))
