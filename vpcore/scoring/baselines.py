"""The baselines that plugins offer: which apply, what they learn, and their forecasts."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import torch
from torch import Tensor

from vpcore.components import Baseline, Task
from vpcore.discovery import Plugins
from vpcore.errors import UserError
from vpcore.scoring.scorer import MODEL, POSTERIOR, Source

Learnt = dict[str, dict[str, Tensor]]
"""By head, then by the baseline's own names."""


class Baselines:
    """Those that apply to each head. `wanted` names them; by default all are tried."""

    def __init__(
        self, plugins: Plugins, tasks: Mapping[str, Task], wanted: Sequence[str] | None = None
    ) -> None:
        names = [entry.name for entry in plugins.entries("baseline")] if wanted is None else wanted
        found = {name: plugins.load("baseline", name) for name in names}
        for name, cls in found.items():
            if not (isinstance(cls, type) and issubclass(cls, Baseline)):
                raise UserError(f"the baseline {name!r} must be a subclass of Baseline")
            if name in (MODEL, POSTERIOR):
                raise UserError(f"a baseline cannot be named {name!r}. Rename it.")
        self.classes: dict[str, type[Baseline]] = dict(
            sorted(found.items(), key=lambda item: item[1].order)
        )
        self.instances = {
            name: {head: cls(task) for head, task in tasks.items() if cls.applies(task)}
            for name, cls in self.classes.items()
        }
        self.learnt: dict[str, Learnt] = {name: {} for name in self.classes}
        self.wanted = wanted

    def ready(self, name: str) -> dict[str, Baseline]:
        """By head, where a baseline has learnt what it needs."""
        return {
            head: baseline
            for head, baseline in self.instances[name].items()
            if baseline.is_ready(self.learnt[name].get(head, {}))
        }

    def notes(self) -> list[str]:
        """A sentence for each baseline that was asked for by name, and is not scored."""
        return [
            f"The baseline {name} does not apply to this data, or has no training data."
            for name in self.wanted or ()
            if not self.ready(name)
        ]

    def to(self, device: torch.device) -> None:
        """Move what they have learnt."""
        for learnt in self.learnt.values():
            for head, tensors in learnt.items():
                learnt[head] = {key: x.to(device) for key, x in tensors.items()}

    def sources(self, contexts: Mapping[str, Tensor], phases: Tensor | None) -> Iterator[Source]:
        """Their forecasts of one batch, from each head's context."""
        for name in self.classes:
            for head, baseline in self.ready(name).items():
                members = baseline.forecast(contexts[head], phases, self.learnt[name].get(head, {}))
                yield Source(name, _as_forecasts(name, head, baseline.task, members))


def _as_forecasts(
    name: str, head: str, task: Task, members: Iterable[Tensor]
) -> Iterator[dict[str, Tensor]]:
    shape = (len(task.times), *task.signal.shape)
    for member in members:
        if member.shape[1:] != shape:
            raise UserError(
                f"the baseline {name!r} must give a list of tensors [batch, "
                f"{', '.join(map(str, shape))}], but gave one of {list(member.shape)}"
            )
        yield {head: member}
