"""One optimiser step."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from vpcore.components import Batch, Callback, Dataset, ParameterGroups
from vpcore.data import Clips, move
from vpcore.devices import Hardware, ProcessGroup, Replay
from vpcore.errors import UserError
from vpcore.graph import Graph, Noise, Objective, build_graph
from vpcore.graph.model import note_random_nodes
from vpcore.graph.sizes import cropped_streams
from vpcore.graph.torch_noise import seeded
from vpcore.spec import Spec, TrainOptions
from vpcore.training.batches import Batches
from vpcore.training.replaying import capturable, replays
from vpcore.training.schedules import Settings


class _Pass(NamedTuple):
    """The clips of one forward and backward pass, in a form that `Replay` can see into."""

    streams: dict[str, Tensor]
    lengths: Tensor | None
    noise_keys: Tensor


class Learner:
    """A model at the size that it trains at, with its data and its optimiser."""

    def __init__(self, spec: Spec, dataset: Dataset, group: ProcessGroup) -> None:
        self.options = options = spec.train
        self.group = group
        if options.batch_size < group.size * options.accumulate:
            raise UserError(
                f"train.batch_size ({options.batch_size}) cannot be split among {group.size} "
                f"processes of {options.accumulate} passes each. Raise it, or use fewer."
            )
        self.hardware = hardware = Hardware.choose(options.device, options.precision)
        self.graph = build_graph(spec, cropped_streams(spec, dataset.streams)).to(hardware.device)
        self.train_clips = Clips(dataset, "train", self.graph.window())
        self.batches = Batches(self.train_clips, options, group, hardware.device)
        self.objective = Objective(self.graph, spec)
        optimizer, groups = spec.optimizer, _parameter_groups(self.graph, options)
        self.optimiser = optimizer.cls(optimizer.options).create(
            groups, options.betas, hardware.dtype
        )
        self.lr_factors = [group["lr"] / options.lr for group in groups]
        self.callbacks: list[Callback] = []
        self.compiled_last_step = False
        """Whether the last step had a new shape or plan, and so spent its time compiling."""
        self._compiled: set[tuple[object, ...]] = set()
        self._model: Any = None
        self.replay = Replay(self._learn) if replays(spec, hardware, group) else None

    def close(self) -> None:
        """End the workers, and free the memory of any CUDA graphs."""
        self.batches.close()
        self.replay = None

    def _start(self) -> None:
        """Try the model once, and wrap it. This waits until the weights are loaded."""
        has_idle_parameters = self._probe()
        if self.options.compile:
            compiled = torch.compile(self.objective.planned, dynamic=False)
            self.objective.planned = compiled  # type: ignore[method-assign]
        self._model = self.objective
        if self.group.size > 1:
            self._model = DistributedDataParallel(
                self.objective, find_unused_parameters=has_idle_parameters
            )

    def _probe(self) -> bool:
        """Find the nodes that draw from torch's generators. Says if a weight gets no gradient."""
        graph, device = self.graph.train(), self.hardware.device
        clips = range(min(2, self.options.batch_size))
        batch = move(self.train_clips.drawn(clips, self.options.seed, crop=True), device)
        invoke, found = self.objective.invoke, set[str]()
        self.objective.invoke = partial(note_random_nodes, found)
        with _buffers_kept(graph), seeded(0, device):
            with self.hardware.autocast():
                loss, _ = self.objective(batch, Noise.of(0, 0, clips).to(device))
            if self.group.size > 1:
                loss.backward()
        self.objective.invoke = invoke
        graph.random_in_training = found
        idle = any(p.grad is None for p in graph.parameters() if p.requires_grad)
        graph.zero_grad()
        return idle

    def step(self, step: int, settings: Settings) -> dict[str, Tensor]:
        """Learn from this step's batch. Returns this process's part of the loss and its terms."""
        if self._model is None:
            self._start()
        seed, device = self.options.seed, self.hardware.device
        self.compiled_last_step = False
        # This seed serves compiled code, and whatever else draws outside the rollout.
        with seeded(hash((seed, step, self.group.rank)), device):
            passes = []
            for positions, batch in self.batches.passes(step):
                noise = Noise.of(seed, step + 1, positions).to(device)
                seeds = [hash((seed, step, position)) for position in positions]
                for callback in self.callbacks:
                    batch = callback.on_batch(batch, seeds)
                passes.append(_Pass(batch.streams, batch.lengths, noise.keys))
            if self.replay:
                return self.replay(passes, settings.to(device))
            return self._learn(passes, settings)

    def _learn(self, passes: list[_Pass], settings: Settings) -> dict[str, Tensor]:
        options = self.options
        totals: dict[str, Any] = defaultdict(float)
        for number, (streams, lengths, keys) in enumerate(passes, 1):
            fraction = len(keys) / options.batch_size
            syncs = self.group.size == 1 or number == len(passes)
            with nullcontext() if syncs else self._model.no_sync():
                terms = self._backward(Batch(streams, lengths), Noise(keys), settings, fraction)
            for name, term in terms.items():
                totals[name] = totals[name] + term * fraction
        if options.clip:
            nn.utils.clip_grad_norm_(self.graph.parameters(), options.clip)
        for group, factor in zip(self.optimiser.param_groups, self.lr_factors, strict=True):
            group["lr"] = settings.lr * factor
        with capturable(self.optimiser) if self.replay else nullcontext():
            self.optimiser.step()
        self.optimiser.zero_grad()
        return dict(totals)

    def _backward(
        self, batch: Batch, noise: Noise, settings: Settings, fraction: float
    ) -> dict[str, Tensor]:
        with self.hardware.autocast(), self._compiling(batch, settings):
            loss, terms = self._model(batch, noise, settings.kl_weight, settings.forcing)
        with _buffers_kept(self.graph) if self.options.recompute else nullcontext():
            # DistributedDataParallel averages over processes, where we want their sum.
            (loss * (fraction * self.group.size)).backward()
        return {"loss": loss.detach(), **terms}

    def _compiling(self, batch: Batch, settings: Settings) -> AbstractContextManager[object]:
        if not self.options.compile:
            return nullcontext()
        shapes = tuple((x.shape, x.dtype) for x in batch.streams.values())
        signature = (self.objective.request(settings.forcing), shapes, batch.lengths is None)
        self.compiled_last_step |= signature not in self._compiled
        self._compiled.add(signature)
        # By default the backward pass is compiled under the forward's autocast.
        return torch._functorch.config.patch(backward_pass_autocast="off")


def _parameter_groups(graph: Graph, options: TrainOptions) -> ParameterGroups:
    """One group for each learning rate and weight decay. Biases and norms do not decay."""
    groups: dict[tuple[float, float], list[Tensor]] = defaultdict(list)
    seen: set[Tensor] = set()
    for name, node in graph.nodes.items():
        for parameter in node.parameters():
            if parameter.requires_grad and parameter not in seen:
                seen.add(parameter)
                decay = options.weight_decay if parameter.ndim > 1 else 0.0
                groups[options.node_lr.get(name, options.lr), decay].append(parameter)
    if not groups:
        raise UserError("every weight of this model is frozen, so there is nothing to train")
    return [{"params": own, "lr": lr, "weight_decay": decay} for (lr, decay), own in groups.items()]


@contextmanager
def _buffers_kept(model: nn.Module) -> Iterator[None]:
    """A pass that is made twice must count once in batch norm's running statistics."""
    before = [buffer.clone() for buffer in model.buffers()]
    yield
    for buffer, old in zip(model.buffers(), before, strict=True):
        buffer.copy_(old)
