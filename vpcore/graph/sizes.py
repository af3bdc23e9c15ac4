"""One set of weights at another height and width."""

from collections.abc import Mapping

import numpy as np

from vpcore.errors import UserError, some
from vpcore.graph.build import build_graph
from vpcore.graph.model import Graph
from vpcore.signals import Signal
from vpcore.spec import Spec


def resized_streams(streams: Mapping[str, Signal], size: tuple[int, int]) -> dict[str, Signal]:
    """The streams, with the first grid at this size and any others in proportion."""
    grids = [signal.size for signal in streams.values() if signal.size]
    resized = dict(streams)
    for name, signal in streams.items():
        if signal.size:
            height, width = (
                max(1, round(side * new / old))
                for side, new, old in zip(signal.size, size, grids[0], strict=True)
            )
            resized[name] = signal.resized((height, width))
    return resized


def cropped_streams(spec: Spec, streams: Mapping[str, Signal]) -> dict[str, Signal]:
    """The streams as training sees them."""
    crop = spec.data.options.crop
    if not crop:
        return dict(streams)
    place, sizes = spec.document.place("data", "crop"), {s.size for s in streams.values() if s.size}
    if len(sizes) != 1:
        raise UserError(
            f"{place}: needs streams on one grid, and this data has {len(sizes)}. Remove it."
        )
    (size,) = sizes
    if crop[0] > size[0] or crop[1] > size[1]:
        raise UserError(f"{place}: {list(crop)} is larger than the frames, {list(size)}. Lower it.")
    return resized_streams(streams, crop)


def zoom_graph(graph: Graph, spec: Spec, streams: Mapping[str, Signal]) -> Graph:
    """`resize_graph` for a trained model. Pictures of another size show its scenes at that size."""
    first = graph.topology.inputs[0]
    trained, now = graph.data_streams[first], streams[first]
    zoom = min(np.divide(now.shape[1:], trained.shape[1:])) if trained.is_picture else 1
    return resize_graph(graph, spec, streams, float(zoom))


def resize_graph(graph: Graph, spec: Spec, streams: Mapping[str, Signal], zoom: float = 1) -> Graph:
    """The same model, with a copy of its weights, for streams of another size."""
    resized = build_graph(spec, streams, random=graph.topology.random, zoom=zoom)
    weights = graph.state_dict()
    if odd := [name for name, x in resized.state_dict().items() if x.shape != weights[name].shape]:
        old, new = (next(s.size for s in g.streams.values() if s.size) for g in (graph, resized))
        raise UserError(
            f"this model's weights are made for frames of {old}, and do not fit {new}, at "
            f"{some(odd, 3)}. Keep to one size, or use a convolutional model."
        )
    resized.load_state_dict(weights)
    return resized.to(graph.device).train(graph.training)
