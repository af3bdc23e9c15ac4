"""Work out which task runs at which ticks, and batch those into as few calls as can be."""

from collections import defaultdict, deque
from collections.abc import Iterable
from itertools import chain

import attrs

from vpcore.graph.demand import Demand, Ref, Request, Series, Task
from vpcore.graph.topology import Topology

Item = tuple[Task, int]


@attrs.frozen
class Call:
    """One task, run for some ticks at once."""

    task: Task
    ticks: tuple[int, ...]
    arguments: tuple[Series, ...]
    keep: int
    """How many of the last ticks have outputs that are read."""
    learns: bool = False
    """Whether it calls `training_forward`, with the truth as its last argument."""
    release: tuple[Item, ...] = ()
    """What nothing reads after this call."""


@attrs.frozen
class Plan:
    """A rollout as a fixed list of calls."""

    calls: tuple[Call, ...]
    fork: int
    """The calls before this one are the same for all samples of a clip."""
    outputs: dict[str, Series]
    kl_ticks: dict[str, tuple[int, ...]]
    """For each latent model, the ticks at which both its distributions are kept."""
    loss_inputs: dict[str, tuple[Series, ...]]
    """For each loss node, its arguments."""

    def needed_for_kl(self) -> tuple[Call, ...]:
        """The calls up to the last one of a latent model."""
        jobs = [call.task.job in ("prior", "posterior") for call in self.calls]
        return self.calls[: len(jobs) - jobs[::-1].index(True)]

    def ticks(self, job: str, vertex: str) -> list[int]:
        """Every tick at which a vertex does a job."""
        calls = [call for call in self.calls if call.task[:2] == (job, vertex)]
        return sorted(tick for call in calls for tick in call.ticks)


def make_plan(topology: Topology, request: Request) -> Plan:
    """Plan what the request needs, and nothing else."""
    demand = Demand(topology, request)
    needs = _Needs(demand)
    outputs = {head: demand.output(head) for head in request.heads}
    needs.keep(chain.from_iterable(outputs.values()))
    loss_inputs, kl_ticks = {}, {}
    if request.losses:
        loss_inputs = {loss: demand.loss_inputs(loss) for loss in topology.losses}
        needs.keep(ref for inputs in loss_inputs.values() for ref in chain(*inputs))
        needs.keep([Ref(task, tick) for task, tick in needs.arguments if demand.learns(task)])
        kl_ticks = needs.kl_ticks()
    for latent, ticks in kl_ticks.items():
        needs.keep(Ref(Task(job, latent), t) for job in ("prior", "posterior") for t in ticks)
    scheduler = _Scheduler(needs)
    shared = scheduler.schedule(random=False) if request.forks else []
    calls = shared + scheduler.schedule(random=True)
    return Plan(_with_releases(calls, needs.kept), len(shared), outputs, kl_ticks, loss_inputs)


def encoding_calls(topology: Topology) -> list[Call]:
    """The calls that compute, for the last context frame, all that depends on that frame alone."""
    needs = _Needs(Demand(topology, Request(heads=(), horizon=1)))
    for vertex in topology.upstream(*topology.heads):
        if all(source.role == "observed" for source in topology.upstream(vertex.name)):
            needs.keep([Ref(Task("read" if vertex.kind == "stream" else "apply", vertex.name), 0)])
    return _Scheduler(needs).schedule(random=False)


class _Needs:
    """Every item that the results depend on, with its arguments."""

    def __init__(self, demand: Demand) -> None:
        self.demand = demand
        self.arguments: dict[Item, tuple[Series, ...]] = {}
        self.kept: set[Item] = set()
        self.read: set[Item] = set()

    def keep(self, refs: Iterable[Ref]) -> None:
        stack = [ref[:2] for ref in refs]
        self.kept.update(stack)
        self.read.update(stack)
        while stack:
            item = stack.pop()
            if item in self.arguments:
                continue
            self.arguments[item] = self.demand.arguments(*item)
            sources = self.sources(item)
            self.read.update(sources)
            stack += sources
            if previous := self.demand.previous(*item):
                stack.append(previous[:2])

    def sources(self, item: Item) -> list[Item]:
        return [ref[:2] for series in self.arguments[item] for ref in series]

    def kl_ticks(self) -> dict[str, tuple[int, ...]]:
        ticks = defaultdict(list)
        for task, tick in sorted(self.arguments):
            vertex = self.demand.topology.vertices[task.vertex]
            if task.job == "sample" and (tick >= 0 or vertex.context_loss):
                ticks[task.vertex].append(tick)
        return {latent: tuple(found) for latent, found in ticks.items()}


class _Scheduler:
    """Always runs the most upstream task that can run, for as many ticks as it can.

    So a task outside any loop waits until all its inputs are there, and runs once.
    """

    def __init__(self, needs: _Needs) -> None:
        self.needs = needs
        self.done: set[Item] = set()
        self.pending: dict[Task, deque[int]] = defaultdict(deque)
        upstream: dict[Task, set[Task]] = {}
        for task, tick in sorted(needs.arguments):
            self.pending[task].append(tick)
            upstream.setdefault(task, {task}).update(t for t, _ in needs.sources((task, tick)))
        for via, further in upstream.items():
            for tasks in upstream.values():
                if via in tasks:
                    tasks |= further
        position = {name: index for index, name in enumerate(needs.demand.topology.vertices)}
        self.order = sorted(upstream, key=lambda t: (len(upstream[t]), position[t.vertex]))

    def schedule(self, *, random: bool) -> list[Call]:
        """All that can run; without `random`, only what all samples of a clip share."""
        calls = []
        while call := next(filter(None, (self._call(t, random) for t in self.order)), None):
            calls.append(call)
        return calls

    def _call(self, task: Task, random: bool) -> Call | None:
        needs, pending = self.needs, self.pending[task]
        whole = needs.demand.is_whole(task)
        ticks: list[int] = []
        while pending and self.done.issuperset(needs.sources((task, pending[0]))):
            if not random and needs.demand.is_random(task, pending[0]):
                break
            # In a call of its own, what a `last:` wire gives is the same at every tick.
            if ticks and pending[0] == 0 and needs.demand.freezes(task):
                break
            if (
                whole
                and ticks
                and needs.arguments[task, pending[0]] != needs.arguments[task, ticks[0]]
            ):
                break
            ticks.append(pending.popleft())
        if not ticks:
            return None
        self.done.update((task, tick) for tick in ticks)
        steps = [needs.arguments[task, tick] for tick in (ticks[:1] if whole else ticks)]
        arguments = tuple(tuple(chain(*series)) for series in zip(*steps, strict=True))
        first_read = next((i for i, tick in enumerate(ticks) if (task, tick) in needs.read), None)
        keep = 1 if first_read is None else len(ticks) - first_read
        return Call(task, tuple(ticks), arguments, keep, needs.demand.learns(task))


def _with_releases(calls: list[Call], kept: set[Item]) -> tuple[Call, ...]:
    last_use: dict[Item, int] = {}
    for index, call in enumerate(calls):
        last_use |= {(call.task, tick): index for tick in call.ticks}
        last_use |= {ref[:2]: index for series in call.arguments for ref in series}
    releases = defaultdict(list)
    for item, index in last_use.items():
        if item not in kept:
            releases[index].append(item)
    return tuple(attrs.evolve(call, release=tuple(releases[i])) for i, call in enumerate(calls))
