"""One optimiser step."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from vpcore.components import Dataset
from vpcore.data import Clips, move
from vpcore.devices import Hardware, ProcessGroup
from vpcore.errors import UserError
from vpcore.graph import Noise, Objective, build_graph
from vpcore.graph.summary import outline
from vpcore.spec import Spec
from vpcore.training.optimisers import make_optimiser
from vpcore.training.schedules import Settings


class Learner:
    """A model with its data and its optimiser."""

    def __init__(self, spec: Spec, dataset: Dataset, group: ProcessGroup) -> None:
        self.spec, self.options, self.group = spec, spec.train, group
        if self.options.batch_size < group.size * self.options.accumulate:
            raise UserError(
                f"train.batch_size ({self.options.batch_size}) cannot be split among {group.size} "
                f"processes of {self.options.accumulate} passes each. Raise it, or use fewer."
            )
        self.hardware = Hardware.choose(self.options.device, self.options.precision)
        torch.manual_seed(self.options.seed)
        self.graph = build_graph(spec, dataset.streams).to(self.hardware.device)
        self.optimiser = make_optimiser(self.graph, self.options, self.hardware.dtype)
        self.train_clips = Clips(dataset, "train", self.graph.window())
        objective: Any = Objective(self.graph, spec)
        if self.options.compile:
            mode = "reduce-overhead" if self.hardware.device.type == "cuda" else None
            objective.planned = torch.compile(objective.planned, mode=mode, dynamic=False)
        self._shared = objective
        if group.size > 1:
            idle = self._has_idle_parameters()
            self._shared = DistributedDataParallel(objective, find_unused_parameters=idle)

    def _has_idle_parameters(self) -> bool:
        """Whether a step leaves some without a gradient. If so, every step must look for them."""
        graph, meta = outline(self.spec, self.graph.streams), torch.device("meta")
        Objective(graph, self.spec)(move(self.train_clips.batch([0, 0]), meta))[0].backward()
        return any(p.grad is None for p in graph.parameters() if p.requires_grad)

    def step(self, step: int, settings: Settings) -> dict[str, Tensor]:
        """Learn from this step's batch. Returns this process's share of the loss and its terms."""
        options, device = self.options, self.hardware.device
        # Plugins that draw from torch's own generator, for dropout say, then resume exactly too.
        torch.manual_seed(hash((options.seed, step, self.group.rank)))
        mine = self.group.shard(range(step * options.batch_size, (step + 1) * options.batch_size))
        shares: dict[str, Any] = defaultdict(float)
        self.graph.train()
        for part in range(options.accumulate):
            positions = mine[part :: options.accumulate]
            batch = move(self.train_clips.drawn(positions, options.seed), device)
            noise = Noise.of(options.seed, step + 1, positions).to(device)
            share = len(positions) / options.batch_size
            holds_back = self.group.size > 1 and part < options.accumulate - 1
            with self._shared.no_sync() if holds_back else nullcontext():
                with self.hardware.autocast():
                    loss, terms = self._shared(batch, noise, settings.kl_weight, settings.forcing)
                with _buffers_kept(self.graph) if options.recompute else nullcontext():
                    # DistributedDataParallel averages over processes, where we want their sum.
                    (loss * (share * self.group.size)).backward()
            for name, term in {"loss": loss.detach(), **terms}.items():
                shares[name] = shares[name] + term * share
        if options.clip:
            nn.utils.clip_grad_norm_(self.graph.parameters(), options.clip)
        for parameters in self.optimiser.param_groups:
            parameters["lr"] = settings.lr
        self.optimiser.step()
        self.optimiser.zero_grad()
        return shares


@contextmanager
def _buffers_kept(model: nn.Module) -> Iterator[None]:
    """A recomputed pass would otherwise count twice in batch norm's running statistics."""
    before = [buffer.clone() for buffer in model.buffers()]
    yield
    for buffer, old in zip(model.buffers(), before, strict=True):
        buffer.copy_(old)
