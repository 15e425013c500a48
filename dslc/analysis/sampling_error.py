"""How far the mean of some requests can be from a spec's, since a clone draws its cases and lengths by chance."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import pvariance

from dslc.analysis.call_rates import handler_shares
from dslc.model.body import Body
from dslc.model.distributions import Constant, Distribution, Weighted, with_values
from dslc.model.service import Service
from dslc.model.spec import Spec
from dslc.model.steps import Call, Chance, Choose, Compute, Repeat, Reply, Step, branches

_RANKS = 200
_Amount = Callable[[Step], Distribution | None]  # what a step adds to a request's sum


@dataclass(frozen=True)
class _Moments:
    mean: float
    variance: float


def work_deviation(spec: Spec, service: Service, each: Callable[[Body], float] = lambda body: 1.0) -> float:
    """The standard deviation of a request's instructions, or of a figure of which `each` of a body's has so much."""

    def amount(step: Step) -> Distribution | None:
        if not isinstance(step, Compute):
            return None
        body = step.applied_to(spec.body(step.body))
        return with_values(body.instructions, lambda length: length * each(body))

    shares = handler_shares(spec, service)
    return float(
        _mixture((shares[it.name], _of_steps(it.all_steps, amount)) for it in service.handlers).variance ** 0.5
    )


def reply_deviation(spec: Spec, service: Service) -> float:
    """The standard deviation of a reply's payload, where the client chooses the handler."""
    shares = handler_shares(spec, service)
    return float(sum(shares[it.name] * _of_steps(it.all_steps, _reply).variance for it in service.handlers) ** 0.5)


def exchange_deviation(spec: Spec, service: Service) -> float:
    """The standard deviation of a request's payload and its reply's together, where the handler is drawn too."""
    shares, cases = handler_shares(spec, service), []
    for handler in service.handlers:
        request, reply = handler.request or Constant(0), _of_steps(handler.all_steps, _reply)
        both = _Moments(reply.mean + request.mean(), reply.variance + _variance(request))
        cases.append((shares[handler.name], both))
    return float(_mixture(cases).variance ** 0.5)


def _reply(step: Step) -> Distribution | None:
    return step.size if isinstance(step, Reply) else None


def _of_steps(steps: tuple[Step, ...], amount: _Amount) -> _Moments:
    parts = [_of_step(step, amount) for step in steps]
    return _Moments(sum(part.mean for part in parts), sum(part.variance for part in parts))


def _of_step(step: Step, amount: _Amount) -> _Moments:
    if added := amount(step):
        return _Moments(added.mean(), _variance(added))
    match step:
        case Choose():
            return _mixture((case.share, _of_steps(case.steps, amount)) for case in step.cases)
        case Call():
            return _of_steps((), amount)  # a `fallback` is rare
        case Chance():
            return _mixture([(step.share, _of_steps(step.steps, amount))])
        case Repeat():
            inner, times = _of_steps(step.steps, amount), step.times.mean()
            return _Moments(times * inner.mean, times * inner.variance + _variance(step.times) * inner.mean**2)
    return _of_steps(tuple(inner for branch in branches(step) for inner in branch.steps), amount)


def _mixture(weighted: Iterable[tuple[float, _Moments]]) -> _Moments:
    """The share that the cases leave adds nothing."""
    cases = list(weighted)
    mean = sum(share * case.mean for share, case in cases)
    return _Moments(mean, max(0.0, sum(share * (case.variance + case.mean**2) for share, case in cases) - mean**2))


def _variance(drawn: Distribution) -> float:
    if isinstance(drawn, Constant):
        return 0.0
    if isinstance(drawn, Weighted):
        return sum(share * (value - drawn.mean()) ** 2 for value, share in drawn.rows)
    return pvariance([drawn.quantile((rank + 0.5) / _RANKS) for rank in range(_RANKS)])
