"""Cutting another run of the same server into turns, and counting the spec's activities in each.

A turn is a thread's work from one wait to the next. An activity is what gets a body: a wakeup, an accept, a close,
a timer, or a request of one class.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from dslc.profilers.harness.calls import Call, Turn
from dslc.profilers.harness.protocols.messages import Parser
from dslc.profilers.harness.tls.key_log import Secrets
from dslc.profilers.harness.tls.unsealing import unseal
from dslc.profilers.harness.tracing.survey import Survey
from dslc.profilers.harness.traffic.conversations import Conversation, conversations, exchanges, requests
from dslc.profilers.harness.traffic.descriptors import ACCEPTS, READS, WRITES, Targets, resolve_targets
from dslc.profilers.harness.traffic.jobs import Following, Run
from dslc.profilers.skeleton.attribute.classes import Classes
from dslc.profilers.skeleton.attribute.following import follow
from dslc.profilers.skeleton.attribute.groups import Group, timed_out
from dslc.profilers.skeleton.attribute.threads import Thread, distance, threads_of

_MOST_JOINED = 64  # reads; a loop that always has a request in flight is cut after so many


@dataclass(frozen=True)
class TurnCutter:
    """What the native run taught about the server."""

    groups: list[Group]  # the serving one first
    classes: Classes
    parser: Parser | None
    marks: tuple[int, ...]
    calls_others: bool = False
    secrets: Callable[[], Secrets] = dict  # of the TLS connections so far

    def read(self, calls: list[Call]) -> Run:
        targets = resolve_targets(calls, Survey())
        start = next((at for at, call in enumerate(calls) if call.name in ACCEPTS and call.result >= 0), len(calls))
        threads = {thread: self._group_of(thread, targets) for thread in threads_of(calls, targets, start).values()}
        talks, secrets = conversations(calls, targets), self.secrets()
        for talk in talks:
            unseal(talk, secrets)
        handshakes = {call for talk in talks for call in talk.handshake}
        return _Run(self, calls, targets, threads, [talk for talk in talks if talk.inbound.calls], handshakes)

    def _group_of(self, thread: Thread, targets: Targets) -> Group:
        serving = self.groups[0]
        if thread.role != "helps":
            return next((group for group in self.groups if group.role == thread.role), serving)
        helpers = [group for group in self.groups if group.role in ("helps", "works")]
        touches = any(target and target.kind == "connection" for target in map(targets.of.__getitem__, thread.calls))
        if touches and all(group.role != "works" for group in helpers):
            return serving

        def remoteness(group: Group) -> tuple[float, bool]:
            trees = {member.tree for member in group.members}
            nearest = min((distance(thread.tree, tree) for tree in trees), default=2.0)
            return nearest, not group.period and group.role != "works"  # it made calls, so it is not idle

        return min([*helpers, serving], key=remoteness)


@dataclass(frozen=True, repr=False)
class _Run:
    """The calls of another run, read with the groups and classes that the native run found."""

    cutter: TurnCutter
    calls: list[Call]
    targets: Targets
    threads: dict[Thread, Group]
    conversations: list[Conversation]
    handshakes: set[int]  # their reads and writes

    def turns(self, phases: Sequence[int] = ()) -> list[Turn]:
        events = self._events()
        replies = {read: at for read, at in _replies(self.calls, self.targets).items() if read in events}
        if not self.cutter.calls_others:  # a pool's work has turns of its own
            replies = {read: at for read, at in replies.items() if self.calls[read].thread == self.calls[at].thread}
        turns: list[Turn] = []
        for thread, group in self.threads.items():
            own = _cut(thread, group, self.calls, self.targets, events)
            if self.handshakes:
                own = _without(set(self._ends_of_handshake_work(thread, group)), own)
            turns += _whole_requests(own, replies, phases) if replies else own
        return sorted(turns, key=lambda turn: turn.calls[-1])

    def _ends_of_handshake_work(self, thread: Thread, group: Group) -> Iterator[int]:
        """The calls that such work leads up to. A clone makes real handshakes, so its bodies must leave them out."""
        stretch: list[int] = []
        after_handshake = False
        for index in thread.calls:
            call, target = self.calls[index], self.targets.of[index]
            stretch.append(index)
            moves = target and target.kind == "connection" and (call.name in READS or call.name in WRITES)
            if moves or group.is_wait(thread, call, target):
                is_handshake = index in self.handshakes
                yield from stretch if after_handshake or (is_handshake and call.name in WRITES) else ()
                stretch, after_handshake = [], is_handshake and call.name in READS

    def follow(self, work: Sequence[float]) -> Following:
        cutter = self.cutter
        found = [each for talk in self.conversations for each in exchanges(talk, cutter.parser, cutter.marks)]
        for exchange in found:
            kind = cutter.classes.of(exchange.request.word)
            exchange.handler = kind.name if kind else ""
        return follow(self.calls, self.targets, self.threads, found, work)

    def _events(self) -> dict[int, list[str]]:
        """The activities that each call shows to have begun."""
        calls, targets, cutter = self.calls, self.targets, self.cutter
        groups = {thread.id: group for thread, group in self.threads.items()}
        events: defaultdict[int, list[str]] = defaultdict(list)
        serving = cutter.groups[0]
        for conversation in self.conversations:
            for word, read in requests(conversation, cutter.parser, cutter.marks):
                kind = cutter.classes.of(word)
                events[read] += [kind.body] if kind and kind.body else []
        for connection in targets.connections:
            served = [at for at in connection.calls if groups.get(calls[at].thread) is serving]
            if connection.accepted is not None and (group := groups[calls[connection.accepted].thread]) is not serving:
                events[connection.accepted].append(group.body("accept"))
            if served:
                events[served[0]].append(serving.body("accept"))
                last = calls[served[-1]]
                if last.name in ("close", "shutdown") or serving.count == "per_connection":
                    events[served[-1]].append(serving.body("close"))
        return events


def _cut(
    thread: Thread, group: Group, calls: list[Call], targets: Targets, events: dict[int, list[str]]
) -> Iterator[Turn]:
    """A turn ends with a wait, whose outcome starts the next."""
    wakeup, timer = group.body("wakeup"), group.body("timer")
    only_ticks = group.role == "helps" and not group.dispatches
    # A busy scheduler seldom waits, and then amid preempted requests and collections, which would pass for the cost
    # of a wakeup. So its turns end at each request too, and requests bear all of its work.
    scheduled = group.shares_connections and group.multiplexes
    # A connection's own thread may wait several times during a login, whose work is the accept's and no wakeup's.
    shown = (index for index in thread.calls if index in events)
    logs_in_until = next(islice(shown, 1, None), -1) if group.count == "per_connection" and group.multiplexes else -1
    own: list[int] = []
    counts: Counter[str] = Counter()
    resumed = False
    for index in thread.calls:
        call, target = calls[index], targets.of[index]
        own.append(index)
        resumed |= bool(target and target.kind == "upstream" and call.name in READS and call.result > 0)
        waits = index > logs_in_until and group.is_wait(thread, call, target)
        if (waits and (group.role != "serves" or group.multiplexes)) or ((waits or scheduled) and index in events):
            yield _turn(group, own, counts, resumed)
            own, counts, resumed = [], Counter(), False
            if group.role == "works":
                counts[group.body("handoff")] = int(not timed_out(call))
            elif group.period and (only_ticks or (timed_out(call) and not group.timer_marker)):
                counts[timer] = 1
            if group.multiplexes and group.role in ("serves", "accepts") and not group.dispatches:
                counts[wakeup] = int(not scheduled)
        elif group.period and (
            call.name == group.timer_marker or (target and target.kind == "timer" and call.name == "read")
        ):
            counts[timer] = 1
        if index in events:
            counts.update(events[index])
    if group.count == "per_request":
        yield Turn(group.name, tuple(own), {group.body("handoff"): 1})
    elif own:
        yield _turn(group, own, counts, resumed)


def _without(calls: set[int], turns: Iterable[Turn]) -> Iterator[Turn]:
    kept = (replace(turn, calls=tuple(at for at in turn.calls if at not in calls)) for turn in turns)
    return (turn for turn in kept if turn.calls)


def _turn(group: Group, own: list[int], counts: Counter[str], resumed: bool) -> Turn:
    only_woke = counts.keys() == {group.body("wakeup")} and not resumed
    return Turn(group.name, tuple(own), {} if group.empty_turns and only_woke else dict(+counts))


def _replies(calls: list[Call], targets: Targets) -> dict[int, int]:
    """For each read of a request, the next write on its connection."""
    found = {}
    for connection in targets.connections:
        writes = [at for at in connection.calls if calls[at].name in WRITES]
        for at in connection.calls:
            if calls[at].name in READS and calls[at].result > 0 and (later := bisect_right(writes, at)) < len(writes):
                found[at] = writes[later]
    return found


def _whole_requests(turns: Iterable[Turn], replies: dict[int, int], phases: Sequence[int]) -> Iterator[Turn]:
    """A request that waits for calls, or is put off by its loop, works in several turns. Those are joined.

    Joining ends with a phase, or up to `_MOST_JOINED` requests would be counted in another than their work.
    """
    own: list[int] = []
    counts: Counter[str] = Counter()
    awaited: list[int] = []
    woken_by = -1  # a read that ends a turn brings the next one's request
    for turn in turns:
        own += turn.calls
        counts.update(turn.activities)
        awaited += (replies[at] for at in (woken_by, *turn.calls[:-1]) if at in replies)
        woken_by = turn.calls[-1]
        phase_ends = phases and phases[own[0]] != phases[own[-1]]
        if max(awaited, default=0) <= own[-1] or len(awaited) >= _MOST_JOINED or phase_ends:
            yield Turn(turn.group, tuple(own), dict(counts))
            own, counts, awaited = [], Counter(), []
    if own:
        yield Turn(turn.group, tuple(own), dict(counts))
