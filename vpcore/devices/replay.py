"""CUDA graphs. A recurrent model's step is thousands of small kernels, which take longer to launch
one by one than to run."""

import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Any]
    outputs: Any


class Replay:
    """Calls a function of CUDA tensors twice, then records its kernels, and from then on replays.

    Other shapes, or other values of the arguments that are no tensors, get a recording of their
    own. A function that waits for the device cannot be recorded, and is simply called.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.stream = torch.cuda.Stream()
        self.calls: Counter[Hashable] = Counter()
        self.recordings: dict[Hashable, _Recording] = {}
        self.waits = False
        self.pool = torch.cuda.graph_pool_handle()

    def __call__(self, *arguments: Any) -> Any:
        leaves, structure = tree_flatten(arguments)
        key = repr(structure), *((x.shape, x.dtype) if isinstance(x, Tensor) else x for x in leaves)
        self.calls[key] += 1
        # The first call fills caches and tunes cuDNN, so only the second is like the rest.
        if self.waits or self.calls[key] == 1:
            return self.function(*arguments)
        if self.calls[key] == 2:
            with self._noting_waits():
                return self.function(*arguments)
        if key not in self.recordings:
            self.recordings[key] = self._record(arguments)
        graph, inputs, outputs = self.recordings[key]
        for recorded, given in zip(inputs, leaves, strict=True):
            if isinstance(recorded, Tensor):
                recorded.copy_(given)
        graph.replay()
        return tree_map_only(Tensor, torch.clone, outputs)  # the next replay overwrites them

    def _record(self, arguments: Any) -> _Recording:
        graph, inputs = torch.cuda.CUDAGraph(), tree_map_only(Tensor, torch.clone, arguments)
        # Another thread pins the next batches meanwhile.
        with torch.cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local"):
            outputs = self.function(*inputs)
        return _Recording(graph, tree_leaves(inputs), outputs)

    @contextmanager
    def _noting_waits(self) -> Iterator[None]:
        before = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                yield
            finally:
                torch.cuda.set_sync_debug_mode(before)
        self.waits = any("called a synchronizing" in str(x.message) for x in caught or ())
