"""Addressed randomness for nodes that draw from torch's own generators, as dropout does."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

_lock = threading.RLock()
"""The generators belong to the whole process, and threads can share a model."""


def _generators(device: torch.device) -> tuple[torch.Generator, ...]:
    """The CPU's, and that of the device if it has one."""
    if device.type == "cuda":
        index = device.index or 0
        return torch.default_generator, *torch.cuda.default_generators[index : index + 1]
    if device.type == "mps":
        return torch.default_generator, torch.mps._get_default_mps_generator()
    return (torch.default_generator,)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the generators of the CPU and of a device, and put them back as they were."""
    generators = _generators(device)
    with _lock:
        states = {generator: generator.get_state() for generator in generators}
        try:
            for generator in generators:
                generator.manual_seed(seed)
            yield
        finally:
            for generator, state in states.items():
                generator.set_state(state)


def uses_generators(function: Callable[[], Any], device: torch.device) -> tuple[Any, bool]:
    """A function's result, and whether it drew from the generators of the CPU or of a device."""
    generators = _generators(device)
    states = {generator: generator.get_state() for generator in generators}
    result = function()
    return result, any(not torch.equal(g.get_state(), state) for g, state in states.items())


class AddressedDraws(TorchDispatchMode):
    """Runs each random operation once for each clip, with a seed of that clip's.

    A clip's share of a tensor is every `len(seeds)`th entry of its first axis, which is how both
    `[batch, ...]` and `layers.fold` have it. A tensor without such an axis is drawn whole. Either
    way the numbers have the distribution that the node asked for.
    """

    def __init__(self, seeds: Sequence[int], device: torch.device) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.seeds, self.device, self.count = seeds, device, 0

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded not in func.tags or kwargs.get("generator"):
            return func(*args, **kwargs)
        self.count += 1
        seeds = [hash((seed, self.count)) for seed in self.seeds]
        with seeded(seeds[0], self.device):
            length = _first_axis(func, args)
            if not length or length % len(seeds) or "out" in kwargs:
                return func(*args, **kwargs)
            parts = []
            for row, seed in enumerate(seeds):
                for generator in _generators(self.device):
                    generator.manual_seed(seed)
                parts.append(func(*_shard(func, args, length, row, len(seeds)), **kwargs))
        result = tree_map(lambda *rows: torch.stack(rows, dim=1).flatten(0, 1), *parts)
        return args[0].copy_(result) if func._schema.is_mutable else result


_ELEMENTWISE = {
    *("bernoulli", "binomial", "cauchy", "exponential", "geometric", "log_normal", "multinomial"),
    *("native_dropout", "normal", "poisson", "rand", "rand_like", "randint", "randint_like"),
    *("randn", "randn_like", "random", "uniform", "_sample_dirichlet", "_standard_gamma"),
}
"""The operations whose results for two clips are independent. Fused attention is not among them."""


def _size_index(func: Any) -> int | None:
    names = [argument.name for argument in func._schema.arguments]
    return names.index("size") if "size" in names else None


def _first_axis(func: Any, args: Sequence[Any]) -> int:
    """The length of the first axis of an operation's result, or 0 if it cannot be split there."""
    name = func.overloadpacket.__name__.rstrip("_")
    if name not in _ELEMENTWISE:
        return 0
    if (index := _size_index(func)) is not None:
        return next(iter(args[index]), 0)
    shape = torch.broadcast_shapes(*(x.shape for x in tree_leaves(args) if isinstance(x, Tensor)))
    # The last axis of these two is the classes, which belong together.
    fewest_axes = 2 if name in ("multinomial", "_sample_dirichlet") else 1
    return shape[0] if len(shape) >= fewest_axes else 0


def _shard(func: Any, args: Sequence[Any], length: int, row: int, rows: int) -> list[Any]:
    """An operation's arguments for one clip."""
    if (index := _size_index(func)) is not None:
        return [*args[:index], [length // rows, *args[index][1:]], *args[index + 1 :]]
    ndim = max(x.ndim for x in tree_leaves(args) if isinstance(x, Tensor))

    def shard(x: Tensor) -> Tensor:
        # torch draws other numbers for other strides, so each clip gets a contiguous copy.
        own = x[row::rows] if x.ndim == ndim and len(x) == length else x
        return own.clone(memory_format=torch.contiguous_format)

    return list(tree_map_only(Tensor, shard, args))
