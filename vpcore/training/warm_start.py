"""The weights that a new run starts with."""

from vpcore.errors import UserError, some
from vpcore.graph import Graph
from vpcore.progress import say
from vpcore.runs import Run
from vpcore.runs.tensors import misfits, present_name, stored_weights


def load_first_weights(run: Run, graph: Graph) -> None:
    """Published weights, and over them those of `train.start_from` that fit."""
    if not run.spec.train.start_from:
        graph.load_pretrained()
        return
    source = Run.open(run.spec.train.start_from, run.spec.plugins)
    path = source.weights(source.available("best"))
    stored = {present_name(graph, name): x for name, x in stored_weights(path).items()}
    own = graph.state_dict()
    fresh = misfits(graph, stored)
    if len(fresh) == len(own):
        raise UserError(
            f"train.start_from: none of the weights in {path} fits this model. Nodes are matched "
            "by name and weights by shape. Keep some of them, or remove this key."
        )
    for node in _by_node(fresh):
        graph.nodes[node].load_pretrained()
    graph.load_state_dict({k: x for k, x in stored.items() if k not in fresh}, strict=False)
    if fresh:
        names = [name.removeprefix("node_") for name in fresh]
        say(f"Not loaded, being new or of another shape than in {source.path}: {some(names, 12)}.")
    if unused := _by_node([name for name in stored if name not in own]):
        say(f"Not used from {source.path}: weights of {some(unused)}.")


def _by_node(names: list[str]) -> list[str]:
    return list(dict.fromkeys(name.removeprefix("node_").partition(".")[0] for name in names))
